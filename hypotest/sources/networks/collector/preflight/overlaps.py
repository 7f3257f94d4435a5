"""Check that a cell's examples are new evidence: not trained on, and not copies of one another.

Examples are compared by content, since files often repeat a row, or hold it in both splits.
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
"""Well-known data sets overlap by less than this share of their test set, which is therefore only noted."""


def findings(cell: Cell, setting: ModelSetting, design: Design) -> Iterator[str | Flaw]:
    """Yield the flaws and notes about the examples that a cell is scored on."""
    scored = setting.view(catalog_of(design).measure(cell).split)
    if scored.root.name == "test":
        yield from _seen_examples(cell, scored, setting, design)
    if scored.copies:
        yield from _copies(cell, scored, design)


def _seen_examples(cell: Cell, scored: View, setting: ModelSetting, design: Design) -> Iterator[str | Flaw]:
    def flaw(problem: str, remedy: str, key: str) -> Flaw:
        return Flaw(
            f'Model "{cell.model}": {problem}', remedy, "seen_images", (cell,), where=("models", cell.model, key)
        )

    train, data = setting.train, setting.data
    if data.division == "same":
        yield flaw("Its test split is its training split over again.", "Give it images of its own.", "data")
        return
    if train and (shared := setting.view(train.split).shared_with(scored)):
        problem = f'It is trained on {shared:,} of the test images that "{family_of(cell.measure)}" is scored on.'
        yield flaw(problem, f"{DIVIDE}. Train on the one, and score the other.", "train")
        return
    learned = {train.split: "training split"} if train else {}
    if design.plan.models[cell.model].checkpoint and data.has_own_splits:
        learned["train"] = "training split"
    if fit := catalog_of(design).measure(cell).fitted_on:
        learned.setdefault(fit, "split that the probe is fitted on")
    for split, words in learned.items():
        if seen := setting.overlap(scored.split, split):
            problem = f"{seen:,} of the {counted(len(scored), f'test {data.noun}')} are also in the {words}."
            is_tolerated = seen < TOLERATED_SHARE * len(scored)
            yield problem if is_tolerated else flaw(problem, "Remove them from one of the two.", "data")


def _copies(cell: Cell, scored: View, design: Design) -> Iterator[str | Flaw]:
    """Copies share a block. Single examples and the batches of adaptation cannot be clustered that way."""
    problem = f"{scored.copies:,} of the {len(scored):,} examples that it is scored on repeat another's input."
    is_by_batch = any(own == cell for own, _ in design.in_batches)
    if design.takes_examples and not is_by_batch:
        yield f"{problem} Copies count as one cluster."
    elif (is_by_batch or design.plan.analysis.unit == "example") and scored.copies >= TOLERATED_SHARE * len(scored):
        remedy = "Keep each once." if is_by_batch else 'Keep each once, or remove "unit", which makes them one cluster.'
        where = "models", cell.model, "data"
        yield Flaw(f'Model "{cell.model}": {problem}', remedy, "repeated_examples", (cell,), where=where)
    else:
        yield problem
