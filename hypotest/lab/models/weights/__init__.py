"""Read checkpoints without running any code in them, and load them strictly into a module.

Start at `checkpoints.read_checkpoint`, which finds the weights in a file. `state_dict.load_weights` then matches them
to a module. `unpickling` reads the files that `torch.load(weights_only=True)` refuses.
"""
