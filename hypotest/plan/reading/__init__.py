"""Read a plan's YAML file into a `Plan`, with error messages that point to the line of each mistake.

Start with `load_plan` in `loading.py`. It takes a `PlanFile` (`file.py`), which has parsed the YAML into plain values
and remembers the line of each one. `sections.py` reads one section of named entries, expanding sweeps and using
`validation.py` to check each entry against its options class.

The other modules read particular entries: `kinds.py` conditions and measures, `derivation.py` derived models,
`dependencies.py` the references between models and conditions, `commands.py` commands, and `results.py` the plans that
take their results from files.

Throughout the package, error messages refer to the entry that is being read by a phrase that the caller passes in, such
as `model "bn"`.
"""
