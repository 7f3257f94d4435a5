"""Turning the cells of an outside table into the trials of a plan."""
