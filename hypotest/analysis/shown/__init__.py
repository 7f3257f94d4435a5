"""Compute descriptive results for the terms of a plan's `show` entries. They never affect a verdict.

Start at `series`, which summarises one term over its seeds. `examples` then adds the results that need per-example
scores. `task_scores` summarises the methods of a benchmark on each task.
"""
