"""Describe what each format of hypotest's stored files had or lacked.

Locks, manifests and reports record the number of the format in which they were written. Other code does not compare
these numbers. It asks for the feature that it needs, as in `features_of(format).observes_inputs`.

To add a format, raise `CURRENT_FORMAT`, add a field for each change, and switch those fields off for the previous
format at the end of this module. The code that converts older contents is in `plan/formats.py` for plans,
`registration/migration.py` for locks and `trials/migration.py` for manifests.

Code that has only a plan, and not its lock, sees the plan's converted options instead of a format. The properties of
`AnalysisOptions` name what differs between the versions of the decision rule.
"""

from dataclasses import dataclass, replace

from hypotest.spec.flaws import Flaw

CURRENT_FORMAT = 3
"""The format of the lock entries, manifests and reports that this release writes."""


@dataclass(frozen=True, kw_only=True)
class ApplicableChecks:
    """The checks that apply to one computation of verdicts.

    New reports get every check. To verify a report of an earlier release, its verdicts are recomputed without the
    checks that were added later.
    """

    flaws_invalidate: bool = True
    """Whether a flaw that could have produced a verdict makes it invalid."""
    late_controls_invalidate_only_supported: bool = True
    """Whether the failure of a late control invalidates only a supported verdict, instead of any verdict. A control
    is late if it was added when the trials could already have been seen."""
    accepted_copies_count_once: bool = True
    """Whether seeds that are copies of each other count as one if the plan accepts `identical_seeds`. Otherwise each
    copy counts as a seed."""
    latest_flaw_format: int = CURRENT_FORMAT
    """The latest format whose flaws are looked for. Flaws that were introduced later are ignored."""

    def looks_for(self, flaw: Flaw) -> bool:
        return flaw.checked_since_format <= self.latest_flaw_format


ALL_CHECKS = ApplicableChecks()


@dataclass(frozen=True, kw_only=True)
class FormatFeatures:
    """What the files of one format hold, and how the release that wrote them behaved.

    The defaults describe the current format.
    """

    # How a plan is read. A plan keeps the meaning that it had in the format under which it was locked.
    has_current_analysis_defaults: bool = True
    """Whether three options of the analysis have today's defaults: `examples` (is the test set a random sample?),
    `skew` (the skew allowance) and `round_off` (the tolerance within which two values count as equal)."""
    has_current_unlearning_defaults: bool = True
    """Whether the unlearning methods have today's defaults. Otherwise each option has its original default, which
    is declared with `option(..., format_1_default=...)`."""
    clamps_margin_loss: bool = True
    """Whether an attack with the loss `cw_margin` clamps that loss by default."""
    has_task_placeholder: bool = True
    """Whether the placeholder {task} in a table's path, sheet or headers gives the task."""
    has_current_option_meanings: bool = True
    """Whether the decision rule and the options of tables, data and ablations mean what they do today. Otherwise
    `plan.formats.upgrade_plan` rewrites them."""

    # What a lock records.
    records_function_reads: bool = True
    """Whether the lock lists the files that the plan's Python functions read."""
    observes_inputs: bool = True
    """Whether the inputs of runs were observed. Otherwise the files of each command and function were guessed."""
    has_snapshot: bool = True
    """Whether each version of the plan holds a hash of each small file in the project."""
    records_verdicts: bool = True
    """Whether the lock records the verdicts of each run. Otherwise only the report has them."""

    # What a manifest holds.
    separates_flaws: bool = True
    """Whether flaws have their own list. Otherwise they are stored among the warnings."""
    notes_have_codes: bool = True
    """Whether each note is stored with its code. Otherwise it is plain text."""

    # How a report was judged.
    checks: ApplicableChecks = ALL_CHECKS
    """The checks with which the verdicts were computed."""
    confirmatory_table_needs_fixed_sample_size: bool = True
    """Whether a hypothesis about a table is confirmatory only if the plan fixed its sample size."""
    overlapping_splits_count_as_seen: bool = True
    """Whether a trial counts as seen if the same measurement was already made on an overlapping split."""


# Each format is described by how it differs from the next one.
_FORMAT_3 = FormatFeatures()
_FORMAT_2 = replace(
    _FORMAT_3,
    has_task_placeholder=False,
    has_current_option_meanings=False,
    observes_inputs=False,
    has_snapshot=False,
    records_verdicts=False,
    notes_have_codes=False,
    checks=replace(_FORMAT_3.checks, accepted_copies_count_once=False, latest_flaw_format=2),
    overlapping_splits_count_as_seen=False,
)
_FORMAT_1 = replace(
    _FORMAT_2,
    has_current_analysis_defaults=False,
    has_current_unlearning_defaults=False,
    clamps_margin_loss=False,
    records_function_reads=False,
    separates_flaws=False,
    # The first flaws were introduced in format 2. Reports of format 1 already mentioned the same problems, as notes on
    # their controls and `show` entries. To reproduce those notes, `latest_flaw_format` stays at 2.
    checks=replace(_FORMAT_2.checks, flaws_invalidate=False, late_controls_invalidate_only_supported=False),
    confirmatory_table_needs_fixed_sample_size=False,
)
_FEATURES_BY_FORMAT = {1: _FORMAT_1, 2: _FORMAT_2, 3: _FORMAT_3}

KNOWN_FORMATS = tuple(_FEATURES_BY_FORMAT)
"""The formats that this release can read."""


def features_of(format: int) -> FormatFeatures:
    """Return the features of a format, which must be one of `KNOWN_FORMATS`."""
    return _FEATURES_BY_FORMAT[format]
