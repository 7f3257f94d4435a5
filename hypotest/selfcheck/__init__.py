"""Check that a device computes the same results as the CPU, and measure how fast hypotest runs on it.

Start at `command.check_device`. `agreement` runs every built-in step, measure and unlearning method on both devices.
Where one needs a user-defined function, it takes an example from `functions`, and the cases on texts use
`language_model`. `speed` times hypotest against the plain PyTorch scripts in `baselines`, on the data and networks that
`fixtures` builds. The package needs only torch and NumPy.
"""
