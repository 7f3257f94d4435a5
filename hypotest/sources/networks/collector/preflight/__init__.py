"""Read and check a design's data, checkpoints and code before anything is locked or trained.

A mistake that is found here can be fixed without an amendment, and before any training time is spent. Start with
`checked_inputs`, which loads everything and checks that a network can be differentiated where the plan needs gradients
with respect to its inputs. It calls `model_context` to check splits, conditions and measures against the data, and to
find duplicate examples. `dry_run` then tries the user's functions.
"""
