"""Say which checks the analysis applies.

New reports get every check. To verify a report of an earlier release, its verdicts must be recomputed without the
checks that were added later. This is the only module of the analysis that knows which format introduced which check.
"""

from dataclasses import dataclass

from hypotest.plan.formats import CURRENT_FORMAT
from hypotest.spec.flaws import Flaw


@dataclass(frozen=True, kw_only=True)
class ApplicableChecks:
    """The checks that apply to one computation of verdicts.

    Attributes:
        flaws_invalidate: Whether a flaw that could have produced a verdict makes it invalid.
        late_controls_void_only_support: Whether a failed control that was added after the trials could have been seen
            invalidates only a supported verdict. Otherwise it invalidates any verdict, as other controls do.
        accepted_copies_count_once: Whether seeds that are copies of each other count as one if the plan accepts
            `identical_seeds`. Otherwise each copy counts as a seed.
        newest_flaws: A format number. Flaws that a later format introduced are not looked for.
    """

    flaws_invalidate: bool
    late_controls_void_only_support: bool
    accepted_copies_count_once: bool
    newest_flaws: int

    def looks_for(self, flaw: Flaw) -> bool:
        # `since` is the format that introduced the flaw.
        return flaw.checked_since_format <= self.newest_flaws


def checks_for_format(format: int) -> ApplicableChecks:
    """Return the checks with which a report of the given format was written."""
    return ApplicableChecks(
        flaws_invalidate=format >= 2,
        late_controls_void_only_support=format >= 2,
        accepted_copies_count_once=format >= 3,
        # `Flaw.checked_since_format` starts at 2. In format 1, the same flaws appear as notes on controls and shown
        # results.
        newest_flaws=max(2, format),
    )


ALL_CHECKS = checks_for_format(CURRENT_FORMAT)
