"""Turn a plan's YAML file into a design: the cells to measure and the comparisons to test.

There are two stages. First, `reading` parses and validates the file into a `Plan` (`schema.py`), which is what a lock
stores. Then `predictions` resolves the plan's predictions against a source's `Catalog` (`catalog.py`), which gives a
`Design` (`design.py`) of hypotheses and comparisons (`comparisons.py`).
`flaws.py` and `task_scales.py` look for flaws in the design. Start with `schema.py` and `design.py`.

`formats.py`, `pilots.py` and `timestamp_seeds.py` adjust a plan for older locks, for pilots and for seeds that come
from a timestamp. `reference.py` and `json_schema.py` generate documentation from the options classes. `patterns.py` and
`line_patterns.py` match the plan's patterns against paths, headers and the lines of logs. `names.py`, `numbers.py` and
`paths.py` have small helpers. Nothing in this package imports torch.
"""
