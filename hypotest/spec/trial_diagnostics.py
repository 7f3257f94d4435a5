"""Names of the diagnostics that are recorded next to a trial's value.

Each diagnostic is one number, stored under its name in the table `Measurements.details`. The analysis reads them to
detect flaws, such as an attack that fails only because the network's gradients are masked.
"""

ATTACKED_COUNT = "attacked"
"""The number of images given to the last attack of the condition."""
ZERO_GRADIENT_COUNT = "zero_gradient"
"""The number of images on which the attack failed and the gradient was zero or not finite at some step."""
ONE_STEP_SUCCESSES = "one_step"
"""The number of images on which a single attack step of the full radius succeeds."""
FULL_ATTACK_SUCCESSES = "all_steps"
"""The number of images on which the full attack succeeds."""
VANISHED_GRADIENT_COUNT = "vanished"
"""The number of images whose local input gradient similarity (LIGS) is undefined: a gradient is zero or not finite."""
CLEAN_ACCURACY = "clean"
"""The network's accuracy on the same images without any attack or corruption."""
UNUSED_HOOK_COUNT = "idle_hooks"
"""The number of hooks that a user-defined function added to the network but that never ran."""
NO_OP_STEP_COUNT = "idle_steps"
"""The number of user-defined steps in the condition that were seen to change neither the inputs nor the outputs."""

TRIAL_DIAGNOSTICS = (
    ATTACKED_COUNT,
    ZERO_GRADIENT_COUNT,
    ONE_STEP_SUCCESSES,
    FULL_ATTACK_SUCCESSES,
    VANISHED_GRADIENT_COUNT,
    CLEAN_ACCURACY,
    UNUSED_HOOK_COUNT,
    NO_OP_STEP_COUNT,
)
