"""Finding out, by running it, where a module has its statistics, features and outputs, and what rules it out."""
