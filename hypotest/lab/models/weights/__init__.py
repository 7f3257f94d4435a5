"""Read checkpoints without running any code in them, and load them strictly into a module.

`checkpoints.read_checkpoint` finds the weights in a file, and `state_dict.load_weights` matches them to a module.
`unpickling` reads the files that `torch.load(weights_only=True)` refuses.
"""
