"""Read and check a design's data, checkpoints and code before anything is locked or trained.

A mistake that is found here costs neither an amendment nor wasted training. Start with `checked_inputs`, which loads
everything and calls `model_context` (splits, conditions and measures against the data), `overlaps` (duplicate examples)
and `gradients` (input gradients). `dry_run` then tries the user's functions.
"""
