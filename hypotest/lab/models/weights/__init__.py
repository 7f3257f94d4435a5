"""Reading checkpoints without running their code, and fitting them strictly to a module."""
