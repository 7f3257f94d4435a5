"""Decide the statuses of a network plan as the releases did that ignored whether splits overlap.

This rule is used only to verify the reports of those releases. `status.py` has the current rule.
"""

from collections.abc import Collection, Hashable

from hypotest.plan.design import Design
from hypotest.registration.entries import RunEntry
from hypotest.registration.lock import Lock
from hypotest.registration.status import Statuses
from hypotest.sources.networks.catalog import get_network_catalog
from hypotest.sources.networks.status import compute_network_statuses, seen_trial_keys


def compute_statuses_ignoring_split_overlap(lock: Lock, judged_run: RunEntry) -> Statuses:
    """Return the statuses of the hypotheses in the latest version of the plan, under the earlier rule."""
    return compute_network_statuses(lock, judged_run, find_revealed_keys=_find_revealed_keys)


def _find_revealed_keys(run: RunEntry, design: Design, other_splits: Collection[str]) -> frozenset[Hashable]:
    """Return the keys of all trials that a run of the design reveals, whichever other splits are scored.

    Scores by example reveal the result on every other part of the training or the test set, and a mean reveals none.
    """
    cells = get_network_catalog(design).with_clean_accuracy_cells(design.cells)
    by_example = design.cells_with_example_scores
    return seen_trial_keys(design, cells, by_class=design.cells_shown_by_class | by_example, by_example=by_example)
