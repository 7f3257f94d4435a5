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
    """Return the keys of all trials whose results count as seen after a run of the design.

    If a run stored the score of each example, the same trial on any other subset of the training or the test set counts
    as seen. If it stored only a mean, a trial on other examples counts as unseen, even if the two splits overlap.

    `run` and `other_splits` are unused. They are part of the signature because the current rule needs them.
    """
    cells = get_network_catalog(design).with_clean_accuracy_cells(design.cells)
    cells_with_example_scores = design.cells_with_example_scores
    # These cells also count as seen on any subset of their classes.
    cells_with_class_scores = design.cells_shown_by_class | cells_with_example_scores
    return seen_trial_keys(design, cells, by_class=cells_with_class_scores, by_example=cells_with_example_scores)
