"""Check that a device computes the same results as the CPU, and time the lab on it.

Start at `command.check_device`. `agreement` runs every built-in kind on both devices, with the user-defined functions
in `functions`. `speed` times the lab against the plain PyTorch scripts in `baselines`, using the helpers in `fixtures`.
The package needs only torch and NumPy.
"""
