"""Check that the examples on which a cell is scored were not trained on, and are not duplicates of each other.

Examples are compared by content, because files often repeat a row or contain it in both splits.
"""

from collections.abc import Iterator

from hypotest.lab.data.splits import SplitView
from hypotest.lab.model_context import SPLIT_TEST_SET_REMEDY
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design
from hypotest.sources.networks.catalog import get_network_catalog
from hypotest.sources.networks.collector.preflight.model_context import ModelDataContext
from hypotest.spec.flaws import Flaw
from hypotest.spec.formatting import format_count, strip_sweep_label
from hypotest.spec.notes import Note

TOLERATED_FRACTION = 0.01
"""A smaller overlap gives only a warning, because well-known datasets overlap by less than this fraction."""


def check_overlaps(cell: Cell, context: ModelDataContext, design: Design) -> Iterator[Note | Flaw]:
    """Yield the flaws and warnings about the examples on which a cell is scored."""
    scored = context.view(get_network_catalog(design).measure(cell).split)
    if scored.root.name == "test":  # `root` is the whole split from which the examples are taken.
        yield from _check_train_test_overlap(cell, scored, context, design)
    if scored.num_duplicates:
        yield from _check_duplicates(cell, scored, design)


def _check_train_test_overlap(
    cell: Cell, scored: SplitView, context: ModelDataContext, design: Design
) -> Iterator[Note | Flaw]:
    """Yield flaws or warnings for test examples that the network or a probe was also trained on.

    A probe is a classifier that a measure fits on the network's features.
    """

    def make_flaw(problem: str, remedy: str, option: str) -> Flaw:
        return Flaw(
            f'Model "{cell.model}": {problem}', remedy, "seen_images", (cell,), where=("models", cell.model, option)
        )

    train = context.train
    data = context.data
    if data.split_origin == "same":  # Both splits hold the same examples.
        yield make_flaw("Its test split is its training split over again.", "Give it images of its own.", "data")
        return
    n_shared = context.view(train.split).count_shared(scored) if train else 0
    if n_shared:
        problem = (
            f'It is trained on {n_shared:,} of the test images that "{strip_sweep_label(cell.measure)}" is scored on.'
        )
        yield make_flaw(problem, f"{SPLIT_TEST_SET_REMEDY}. Train on the one, and score the other.", "train")
        return
    training_splits = {train.split: "training split"} if train else {}
    if design.plan.models[cell.model].checkpoint and data.has_predefined_splits:
        training_splits["train"] = "training split"
    probe_split = get_network_catalog(design).measure(cell).classifier_split
    if probe_split:
        training_splits.setdefault(probe_split, "split that the probe is fitted on")
    for split, description in training_splits.items():
        n_seen = context.count_overlap(scored.split, split)
        if n_seen:
            problem = (
                f"{n_seen:,} of the {format_count(len(scored), f'test {data.example_noun}')} are also in "
                f"the {description}."
            )
            is_tolerated = n_seen < TOLERATED_FRACTION * len(scored)
            if is_tolerated:
                yield Note("small_train_test_overlap", problem)
            else:
                yield make_flaw(problem, "Remove them from one of the two.", "data")


def _check_duplicates(cell: Cell, scored: SplitView, design: Design) -> Iterator[Note | Flaw]:
    """Yield a warning or a flaw for duplicates among the scored examples.

    Duplicates are normally put in the same block, so that they count as one cluster. That is impossible if the unit of
    analysis is the single example, or if blocks follow the batches of test-time adaptation.
    """
    problem = f"{scored.num_duplicates:,} of the {len(scored):,} examples that it is scored on repeat another's input."
    is_by_batch = any(batched_cell == cell for batched_cell, _ in design.cells_with_batch_sums)
    counts_duplicates_separately = is_by_batch or design.plan.analysis.unit == "example"
    if design.resamples_examples and not is_by_batch:
        yield Note("duplicates_clustered", f"{problem} Copies count as one cluster.")
    elif counts_duplicates_separately and scored.num_duplicates >= TOLERATED_FRACTION * len(scored):
        remedy = "Keep each once." if is_by_batch else 'Keep each once, or remove "unit", which makes them one cluster.'
        where = "models", cell.model, "data"
        yield Flaw(f'Model "{cell.model}": {problem}', remedy, "repeated_examples", (cell,), where=where)
    else:
        yield Note("duplicate_examples", problem)
