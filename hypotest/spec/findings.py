"""Names of the diagnostics that are recorded next to a trial's value.

Each diagnostic is one number, stored under its name in the table of trial details. The analysis reads them to detect
flaws such as masked gradients.
"""

ATTACKED = "attacked"
"""The number of images given to the last attack of the condition."""
ZERO_GRADIENT = "zero_gradient"
"""The number of images on which the attack failed and the gradient was zero or not finite at some step."""
ONE_STEP = "one_step"
"""The number of images on which a single attack step of the full radius succeeds."""
ALL_STEPS = "all_steps"
"""The number of images on which the full attack succeeds."""
VANISHED = "vanished"
"""The number of images whose local input gradient similarity (LIGS) is undefined: a gradient is zero or not finite."""
CLEAN = "clean"
"""The network's accuracy on the same images without any attack or corruption."""
IDLE_HOOKS = "idle_hooks"
"""The number of hooks that a user-defined function added to the network but that never ran."""
IDLE_STEPS = "idle_steps"
"""The number of user-defined steps in the condition that changed neither the images nor the outputs when tried."""

FINDINGS = (ATTACKED, ZERO_GRADIENT, ONE_STEP, ALL_STEPS, VANISHED, CLEAN, IDLE_HOOKS, IDLE_STEPS)
