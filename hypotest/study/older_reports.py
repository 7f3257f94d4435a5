"""Judge the trials of an older report, both by the rules of the release that wrote it and by the current ones.

`verify` needs the former to confirm the report as it was written, and the latter to tell the reader what has changed.
"""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

from hypotest.plan.formats import with_current_defaults
from hypotest.registration.status import Statuses
from hypotest.sources import get_source
from hypotest.sources.networks.legacy_status import compute_statuses_ignoring_split_overlap
from hypotest.sources.networks.source import NetworkSource
from hypotest.sources.tables.status import compute_statuses_from_lock_order
from hypotest.spec.format_history import FormatFeatures
from hypotest.spec.notes import Note
from hypotest.study.judged_run import JudgedRun

if TYPE_CHECKING:
    from hypotest.analysis.results import Verdicts
    from hypotest.reporting.context import ReportContext


def compute_statuses_under_format(judged: JudgedRun, features: FormatFeatures) -> Statuses:
    """Return the statuses under the rules of the release that wrote a report with these features."""
    run_entry = judged.entry  # The lock's entry for the run that produced the trials.
    is_pilot = run_entry.kind != "run"
    is_network_run = isinstance(judged.source, NetworkSource) and not is_pilot
    if is_network_run and not features.overlapping_splits_count_as_seen:
        return compute_statuses_ignoring_split_overlap(judged.lock, run_entry)
    if judged.design.plan.table and not features.confirmatory_table_needs_fixed_sample_size:
        return compute_statuses_from_lock_order(judged.lock, run_entry)
    return judged.statuses


def find_outdated_verdicts(context: "ReportContext") -> list[Note]:
    """Describe each verdict or status in an older report that this release would decide differently.

    The trials are judged again under the decision rule of the report's plan.
    """
    judged = JudgedRun(get_source(context.design.plan), context.lock, context.run, context.design, context.measurements)
    differences = []
    # The robustness models are Bayesian fits (Student-t and hierarchical) that never affect a verdict.
    for reported, current in zip(context.verdicts, judged.compute_verdicts(fit_robustness_models=False), strict=True):
        if current.verdict != reported.verdict:
            reason = f" {current.reasons[0]}" if current.verdict == "invalid" else ""
            differences.append(
                Note(
                    "outdated_verdict",
                    f'This release of hypotest judges "{current.name}" to be {current.verdict}, not '
                    f"{reported.verdict}.{reason}",
                )
            )
        if current.status != reported.status:
            order_of_events = judged.statuses.notes[0]  # These notes say in which order the study's events happened.
            differences.append(
                Note(
                    "outdated_status",
                    f'This release of hypotest judges "{current.name}" to be {current.status}, not '
                    f"{reported.status}. {order_of_events}",
                )
            )
    return differences


def compare_with_default_rule(judged: JudgedRun, statuses: Statuses, reported_verdicts: "Verdicts") -> Iterator[Note]:
    """Yield a note for each verdict that would differ under the current default decision rule.

    A plan keeps the rule that it was locked with, so these notes only inform the reader. A further note
    says so if the current rule needs scores for individual examples, which the report does not have.
    """
    analysis = judged.design.plan.analysis
    plan = dataclasses.replace(judged.design.plan, analysis=with_current_defaults(analysis))
    under_defaults = dataclasses.replace(judged, design=dataclasses.replace(judged.design, plan=plan))
    current_verdicts = under_defaults.compute_verdicts(fit_robustness_models=False, statuses=statuses)
    for reported, current in zip(reported_verdicts, current_verdicts, strict=True):
        if current.verdict not in (reported.verdict, "invalid"):
            yield Note(
                "default_rule_differs",
                f'Under the current default decision rule, "{current.name}" would be {current.verdict}, not '
                f"{reported.verdict}.",
            )
    # "examples: fixed" treats the test set as given, and not as a random sample. Such a study does not store
    # the scores of its examples, even if its source could have provided them.
    if analysis.examples == "fixed" and analysis.unit == "seed" and judged.design.catalog.has_per_example_scores:
        yield Note(
            "default_rule_samples_examples",
            "The current default decision rule also includes the uncertainty from the choice of test examples. That "
            "cannot be computed here, because this report has no scores for individual examples.",
        )
