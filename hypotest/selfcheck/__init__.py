"""Checking a device against the CPU, and timing it against plain scripts. It needs only torch and NumPy."""
