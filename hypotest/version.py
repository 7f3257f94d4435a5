"""The version number. The build reads it from here. Increase it whenever the format of stored files changes."""

__version__ = "0.3.0"
