"""Trials that another program wrote into a table."""
