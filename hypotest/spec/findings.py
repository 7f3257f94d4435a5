"""What is noted beside a trial's value: each is one number, and a part of the details table."""

ATTACKED = "attacked"
"""The images that the last attack of the condition was given."""
ZERO_GRADIENT = "zero_gradient"
"""The images that the attack failed on, and whose gradient was zero or not finite at some step."""
ONE_STEP, ALL_STEPS = "one_step", "all_steps"
"""The images on which a single step of the full radius succeeds, and those on which the attack does."""
VANISHED = "vanished"
"""The images that have no LIGS, as a gradient is zero or not finite."""
CLEAN = "clean"
"""The network's accuracy on the same images, neither attacked nor corrupted."""
IDLE_HOOKS = "idle_hooks"
"""The hooks that a user's function added to the network, and that never ran."""
IDLE_STEPS = "idle_steps"
"""The user's functions in the condition that left the images and outputs tried as they were."""

FINDINGS = (ATTACKED, ZERO_GRADIENT, ONE_STEP, ALL_STEPS, VANISHED, CLEAN, IDLE_HOOKS, IDLE_STEPS)
