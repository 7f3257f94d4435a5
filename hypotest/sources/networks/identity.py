"""What a trial is, whatever the plan calls it. Statuses, and "by construction", follow from which trials are equal."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from hypotest.plan.catalog import Cell
from hypotest.sources.networks.catalog import NetworkCatalog
from hypotest.spec.applied import Applied
from hypotest.spec.conditions.kind import Step
from hypotest.spec.splits import steps_of, with_all_classes
from hypotest.spec.unlearning.kind import Method


class IdentifyingCatalog(NetworkCatalog):
    def identity(self, cell: Cell, seed: int) -> Hashable:
        return _scoring(self, self.measure(cell).split, cell, seed)


def across_classes(catalog: NetworkCatalog, cell: Cell, seed: int) -> Hashable:
    """A key that trials share if they differ only in the classes that they score."""
    return "by class", _scoring(catalog, with_all_classes(catalog.measure(cell).split), cell, seed)


def across_examples(catalog: NetworkCatalog, cell: Cell, seed: int) -> Hashable:
    """A key that trials share if they differ only in which of the training, or of the test, images they score."""
    return "by example", _scoring(catalog, steps_of(catalog.measure(cell).split)[0], cell, seed)


def _scoring(catalog: NetworkCatalog, split: str, cell: Cell, seed: int) -> Hashable:
    condition, measure, *tap = catalog.procedure(cell)
    measure = replace(measure, split=split)  # type: ignore[type-var]
    methods, sources = catalog.methods(cell.model), _sources(catalog, catalog.steps(cell), seed)
    while methods and _leaves_no_mark(catalog, methods[-1], cell):
        methods.pop()
    data = catalog.known(catalog.model_options[cell.model].data.source)
    return _weights(catalog, cell.model, methods, seed), data, condition, measure, *tap, *sources


def _weights(catalog: NetworkCatalog, name: str, methods: Sequence[Method | Applied], seed: int) -> Hashable:
    model, under = catalog.model_options[name], catalog.under(name)
    training = catalog.pinned(under), *_sources(catalog, under, seed), model.stop
    derivation = (tuple(methods), seed) if methods else ()
    return catalog.build(name), model.data.normalize, catalog.origin(name, seed), training, *derivation


def _sources(catalog: NetworkCatalog, listed: Sequence[Step], seed: int) -> Iterator[Hashable]:
    for name, tap in catalog.taps(listed):
        weights = _weights(catalog, name, catalog.methods(name), catalog.seed_of_source(name, seed))
        yield weights, catalog.known(catalog.model_options[name].data.source), tap


def _leaves_no_mark(catalog: NetworkCatalog, method: Method | Applied, cell: Cell) -> bool:
    """Whether the method is a placebo, and changes no statistic that the cell's condition does not replace."""
    if not (isinstance(method, Method) and method.is_placebo) or method.repair_steps:
        return False
    listed, layers = catalog.steps(cell), catalog.layers[cell.model]
    replaced = bool(listed) and listed[0].replaces_statistics(layers)
    replaced &= not any(step.changes in ("network", "activations", "statistics") for step in listed[1:])
    reads_stored = (measure := catalog.measure(cell)).statistics == "stored" or measure.compares
    return method.norm_mode == "eval" or not layers or (replaced and not reads_stored)
