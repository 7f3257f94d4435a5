"""The version number. The build reads it from here, and it is raised whenever a stored format changes."""

__version__ = "0.3.0"
