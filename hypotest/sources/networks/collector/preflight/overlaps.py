"""Check that the examples on which a cell is scored were not trained on, and are not duplicates of each other.

Examples are compared by content, because files often repeat a row or contain it in both splits.
"""

from collections.abc import Iterator

from hypotest.lab.data.splits import View
from hypotest.lab.setting import DIVIDE
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design
from hypotest.sources.networks.catalog import catalog_of
from hypotest.sources.networks.collector.preflight.setting import ModelSetting
from hypotest.spec.flaws import Flaw
from hypotest.spec.wording import counted, family_of

TOLERATED_SHARE = 0.01
"""A smaller overlap gives only a warning, because well-known datasets overlap by less than this fraction."""


def findings(cell: Cell, context: ModelSetting, design: Design) -> Iterator[str | Flaw]:
    """Yield the flaws and warnings about the examples on which a cell is scored."""
    scored = context.view(catalog_of(design).measure(cell).split)
    if scored.root.name == "test":
        yield from _check_train_test_overlap(cell, scored, context, design)
    if scored.copies:
        yield from _check_duplicates(cell, scored, design)


def _check_train_test_overlap(cell: Cell, scored: View, context: ModelSetting, design: Design) -> Iterator[str | Flaw]:
    """Yield flaws or warnings for test examples that the network or a probe was also trained on."""

    def make_flaw(problem: str, remedy: str, key: str) -> Flaw:
        return Flaw(
            f'Model "{cell.model}": {problem}', remedy, "seen_images", (cell,), where=("models", cell.model, key)
        )

    train = context.train
    data = context.data
    if data.division == "same":
        yield make_flaw("Its test split is its training split over again.", "Give it images of its own.", "data")
        return
    n_shared = context.view(train.split).shared_with(scored) if train else 0
    if n_shared:
        problem = f'It is trained on {n_shared:,} of the test images that "{family_of(cell.measure)}" is scored on.'
        yield make_flaw(problem, f"{DIVIDE}. Train on the one, and score the other.", "train")
        return
    training_splits = {train.split: "training split"} if train else {}
    if design.plan.models[cell.model].checkpoint and data.has_own_splits:
        training_splits["train"] = "training split"
    probe_split = catalog_of(design).measure(cell).fitted_on
    if probe_split:
        training_splits.setdefault(probe_split, "split that the probe is fitted on")
    for split, description in training_splits.items():
        n_seen = context.overlap(scored.split, split)
        if n_seen:
            problem = f"{n_seen:,} of the {counted(len(scored), f'test {data.noun}')} are also in the {description}."
            is_tolerated = n_seen < TOLERATED_SHARE * len(scored)
            yield problem if is_tolerated else make_flaw(problem, "Remove them from one of the two.", "data")


def _check_duplicates(cell: Cell, scored: View, design: Design) -> Iterator[str | Flaw]:
    """Yield a warning or a flaw for duplicates among the scored examples.

    Duplicates are normally put in the same block, so that they count as one cluster. That is impossible if the unit of
    analysis is the single example, or if blocks follow the batches of test-time adaptation.
    """
    problem = f"{scored.copies:,} of the {len(scored):,} examples that it is scored on repeat another's input."
    is_by_batch = any(batched_cell == cell for batched_cell, _ in design.in_batches)
    if design.takes_examples and not is_by_batch:
        yield f"{problem} Copies count as one cluster."
    elif (is_by_batch or design.plan.analysis.unit == "example") and scored.copies >= TOLERATED_SHARE * len(scored):
        remedy = "Keep each once." if is_by_batch else 'Keep each once, or remove "unit", which makes them one cluster.'
        where = "models", cell.model, "data"
        yield Flaw(f'Model "{cell.model}": {problem}', remedy, "repeated_examples", (cell,), where=where)
    else:
        yield problem
