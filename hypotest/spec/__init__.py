"""Define the options that a plan can set, as frozen dataclasses that do not depend on torch.

Each field of an options class is a YAML key. Start with `options.py`, which shows how an option is declared, and
`kinds.py`, which explains how the subpackages `conditions`, `measures` and `unlearning` define their kinds. The
sections of a plan are in `data.py`, `splits.py`, `models.py`, `commands.py`, `tables.py` and `analysis.py`. Some
options have modules of their own: `custom_derivation.py`, `functions.py`, `table_metrics.py`,
`targets.py` and `task_scale.py`. `compare_options.py` maps the options of `hypotest compare` to a plan's keys.

This package sits at the bottom of the import graph, so it also holds what every stage shares:

- `errors.py`, `flaws.py` and `notes.py` define the three kinds of messages, and `formatting.py` helps to word them.
- `execution.py` has the settings for devices and workers, and `progress.py` reports the progress of a run.
- `blocks.py` assigns examples to blocks, and `trial_diagnostics.py` names what is recorded beside a trial's value.
- `format_history.py` says what each format of the stored files had or lacked.
"""
