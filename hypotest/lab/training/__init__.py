"""Train one network, reproducibly and resumably.

Start with `loop.train`. `augmentation` crops and flips batches, `snapshots` saves and restores the state between
epochs, and `divergence` detects weights that are no longer finite.
"""
