"""Data sets and their splits, and what turns the findings of the `readers` into one."""
