"""Read a plan's YAML file into a `Plan`, with error messages that point to the line of each mistake.

Start with `load_plan` in `loading.py`. It takes a `PlanFile` (`file.py`), which has parsed the YAML into plain values
and remembers where each one stands. `sections.py` reads one section of named entries, expanding sweeps and using
`validation.py` to check each entry against its options class.

The other modules read particular entries: `kinds.py` conditions and measures, `derivation.py` derived models,
`dependencies.py` the references between models and conditions, `commands.py` commands, and `results.py` the plans that
take their results from files.

Throughout the package, a parameter named `owner` is the phrase by which messages refer to the entry being read, such as
`model "bn"`.
"""
