"""What a trial is, whatever the plan calls it. Statuses, and "by construction", follow from which trials are equal."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from hypotest.plan.catalog import Cell
from hypotest.spec.conditions import Modify, Step, Swap, steps
from hypotest.spec.measures import Drift
from hypotest.spec.models import Model
from hypotest.spec.options import Arguments
from hypotest.spec.splits import steps_of, with_all_classes
from hypotest.spec.unlearning import ForwardOnly, Unlearn

if TYPE_CHECKING:
    from hypotest.plan.lab_catalog import LabCatalog


def identity(catalog: "LabCatalog", cell: Cell, seed: int) -> Hashable:
    return _scoring(catalog, catalog.measure(cell).split, cell, seed)


def across_classes(catalog: "LabCatalog", cell: Cell, seed: int) -> Hashable:
    """Equal for trials that differ only in the classes that they score."""
    return "by class", _scoring(catalog, with_all_classes(catalog.measure(cell).split), cell, seed)


def across_examples(catalog: "LabCatalog", cell: Cell, seed: int) -> Hashable:
    """Equal for trials that differ only in which of the training, or of the test, images they score."""
    return "by example", _scoring(catalog, steps_of(catalog.measure(cell).split)[0], cell, seed)


def weights_key(model: Model, seed: int) -> Hashable:
    """The options that decide where one network's weights come from."""
    origin = model.train or model.checkpoint or (model.architecture, Arguments(model.options or {}))
    return origin, None if model.shares_weights else seed


def _scoring(catalog: "LabCatalog", split: str, cell: Cell, seed: int) -> Hashable:
    condition, measure, *tap = catalog.procedure(cell)
    measure = replace(measure, split=split)  # type: ignore[type-var]
    methods, sources = catalog.methods(cell.model), _sources(catalog, steps(catalog.condition(cell)), seed)
    while methods and _leaves_no_mark(catalog, methods[-1], cell):
        methods.pop()
    return _weights(catalog, cell.model, methods, seed), catalog.images(cell)[0], condition, measure, *tap, *sources


def _weights(catalog: "LabCatalog", name: str, methods: Sequence[Unlearn], seed: int) -> Hashable:
    model, under = catalog.model_options[name], catalog.under(name)
    training = catalog.pinned(under), *_sources(catalog, under, seed), model.stop
    derivation = (tuple(methods), seed) if methods else ()
    return catalog.build(name), model.data.normalize, catalog.known(weights_key(model, seed)), training, *derivation


def _sources(catalog: "LabCatalog", listed: Sequence[Step], seed: int) -> Iterator[Hashable]:
    for name, tap in catalog.taps(listed):
        weights = _weights(catalog, name, catalog.methods(name), catalog.seed_of_source(name, seed))
        yield weights, catalog.known(catalog.model_options[name].data.source), tap


def _leaves_no_mark(catalog: "LabCatalog", method: Unlearn, cell: Cell) -> bool:
    """Whether it is a placebo, and changes no statistic that the cell's condition does not replace."""
    if not isinstance(method, ForwardOnly) or method.repair_steps:
        return False
    (first, *others), layers = steps(catalog.condition(cell)) or (None,), tuple(catalog.layers[cell.model])
    replaced = isinstance(first, Swap) and (first.layers, first.only, first.blend) == (layers, None, 0)
    replaced &= not any(isinstance(step, Modify | Swap) for step in others)
    return method.norm_mode == "eval" or not layers or (replaced and not isinstance(catalog.measure(cell), Drift))
