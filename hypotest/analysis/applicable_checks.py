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
        late_controls_invalidate_only_supported: Whether a failed control that was added after the trials could have
            been seen invalidates only a supported verdict. Otherwise it invalidates any verdict, as other controls do.
        accepted_copies_count_once: Whether seeds that are copies of each other count as one if the plan accepts
            `identical_seeds`. Otherwise each copy counts as a seed.
        latest_flaw_format: The latest format whose flaws are looked for. Flaws that were introduced later are ignored.
    """

    flaws_invalidate: bool
    late_controls_invalidate_only_supported: bool
    accepted_copies_count_once: bool
    latest_flaw_format: int

    def looks_for(self, flaw: Flaw) -> bool:
        return flaw.checked_since_format <= self.latest_flaw_format


def checks_for_format(format: int) -> ApplicableChecks:
    """Return the checks with which a report of the given format was written."""
    return ApplicableChecks(
        flaws_invalidate=format >= 2,
        late_controls_invalidate_only_supported=format >= 2,
        accepted_copies_count_once=format >= 3,
        # The first flaws were introduced in format 2. Reports of format 1 already mentioned the same problems, as
        # notes on their controls and `show` entries. To reproduce those notes, the flaws are looked for there too.
        latest_flaw_format=max(2, format),
    )


ALL_CHECKS = checks_for_format(CURRENT_FORMAT)
