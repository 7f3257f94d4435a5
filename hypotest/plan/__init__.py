"""Turn a plan's YAML file into a design: the cells to measure and the comparisons to test.

There are two stages. First, `reading` parses and validates the file into a `Plan` (`schema.py`), which is what a lock
stores. Then `predictions` resolves the plan's predictions against a source's `Catalog` (`catalog.py`), which gives a
`Design` (`design.py`). `flaws.py` checks the design before anything runs.

`formats.py`, `pilots.py` and `timestamp_seeds.py` adjust a plan for older locks, for pilots and for seeds that come
from a timestamp. `reference.py` and `json_schema.py` generate documentation from the options classes. The remaining
modules are helpers for names, numbers and paths. Nothing in this package imports torch.
"""
