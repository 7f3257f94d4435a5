"""Trials that the user's own commands write. They are read as a table is."""
