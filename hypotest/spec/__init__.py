"""Define the options that a plan can set, as frozen dataclasses that do not depend on torch.

Each field of an options class is a YAML key. Start with `options.py`, which shows how an option is declared, and
`kinds.py`, which explains how the subpackages `conditions`, `measures` and `unlearning` define their kinds. The
sections of a plan are in `data.py`, `splits.py`, `models.py`, `commands.py`, `tables.py` and `analysis.py`.

This package sits at the bottom of the import graph, so it also holds the types that every stage shares: errors, flaws,
notes, progress reports, execution settings and helpers for formatting text.
"""
