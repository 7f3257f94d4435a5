"""Compute descriptive results for the terms of a plan's `show` entries. They never affect a verdict.

`series` summarises one term over its seeds. `examples` then adds the results that need per-example scores.
"""
