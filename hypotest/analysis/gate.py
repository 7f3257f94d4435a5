"""Decide whether a study's verdicts pass a gate, such as a check in CI that requires them all to be supported."""

from hypotest.analysis.results import Verdicts

_MAX_QUOTED_REASONS = 2


def find_gate_failures(verdicts: Verdicts) -> list[str]:
    """Return a sentence for each hypothesis that is not supported. The gate is passed if there is none.

    A hypothesis that was altered or dropped after its results were seen must also have been supported as it was
    registered. Otherwise, amending the plan would be a way to pass.
    """
    failures = []
    for hypothesis in verdicts:
        if hypothesis.verdict != "supported":
            failures.append(
                " ".join([f'"{hypothesis.name}" is {hypothesis.verdict}.', *hypothesis.reasons[:_MAX_QUOTED_REASONS]])
            )
    for withdrawn in verdicts.withdrawn:
        # `registered` is the verdict that the hypothesis got while it was confirmatory, or None if the lock has none.
        registered_verdict = withdrawn.registered.verdict if withdrawn.registered else "not supported"
        if registered_verdict != "supported":
            failures.append(
                f'"{withdrawn.name}" was {registered_verdict} as registered, '
                f"and was then {withdrawn.altered_or_dropped}."
            )
    return failures
