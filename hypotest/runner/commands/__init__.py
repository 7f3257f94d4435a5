"""Users' commands: the files that they use, running them, and what they leave in the store."""
