"""Read a plan's YAML file into a `Plan`, with error messages that point to the line of each mistake.

Start with `load_plan` in `loading.py`. It takes a `PlanFile` (`file.py`), which has parsed the YAML into plain values
and remembers the line of each one. `sections.py` reads a section that consists of named entries, such as `models`. It
expands sweeps, and uses `validation.py` to check each entry against its options class.

The other modules each read one part of a plan:

- `kinds.py` reads conditions and measures.
- `derivation.py` reads derived models.
- `dependencies.py` resolves the references between models and conditions.
- `commands.py` reads commands.
- `results.py` reads the parts that say how to load results from files: a plan's `table`, or a command's `results`.
- `tasks.py` fills in the defaults of a plan whose table has tasks.

Throughout the package, error messages refer to the entry that is being read by a phrase that the caller passes in, such
as `model "bn"`.
"""
