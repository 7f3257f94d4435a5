"""Build keys that identify a trial by what it computes, regardless of the names in the plan.

Equal keys mean the same measurement. They decide whether a hypothesis's results had been seen before it was locked, and
whether a comparison holds by construction because both of its sides are the same trials.

A model's "origin" is the trained or loaded model from which it is derived, or else the model itself.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from hypotest.plan.catalog import Cell
from hypotest.sources.networks.catalog import NetworkCatalog
from hypotest.spec.conditions.base import Step
from hypotest.spec.conditions.swap import Swap
from hypotest.spec.custom_derivation import CustomDerivation
from hypotest.spec.splits import drop_class_filters, parse_canonical_split
from hypotest.spec.unlearning.base import UnlearningMethod


class IdentifyingCatalog(NetworkCatalog):
    """A `NetworkCatalog` that can also compute the identity of a trial."""

    def trial_identity(self, cell: Cell, seed: int) -> Hashable:
        return _trial_key(self, self.measure(cell).split, cell, seed)


def identity_ignoring_classes(catalog: NetworkCatalog, cell: Cell, seed: int) -> Hashable:
    """Return a key that is equal for trials that differ only in which classes they score."""
    return "by class", _trial_key(catalog, drop_class_filters(catalog.measure(cell).split), cell, seed)


def identity_ignoring_examples(catalog: NetworkCatalog, cell: Cell, seed: int) -> Hashable:
    """Return a key that is equal for trials that differ only in which training, or which test, examples they score."""
    train_or_test, _ = parse_canonical_split(catalog.measure(cell).split)
    return "by example", _trial_key(catalog, train_or_test, cell, seed)


def _trial_key(catalog: NetworkCatalog, split: str, cell: Cell, seed: int) -> Hashable:
    """Return the identity that a trial would have if it were scored on `split`."""
    condition, measure, *feature_layer = catalog.procedure_key(cell)  # The layer is there only if it is used.
    measure = replace(measure, split=split)  # type: ignore[type-var]
    methods = catalog.derivation_methods(cell.model)
    source_keys = _source_model_keys(catalog, catalog.steps(cell), seed)
    while methods and _has_no_effect(catalog, methods[-1], cell):
        methods.pop()
    data = catalog.hash_or_key(catalog.model_options[cell.model].data.content_key)
    return _weights_identity(catalog, cell.model, methods, seed), data, condition, measure, *feature_layer, *source_keys


def _weights_identity(
    catalog: NetworkCatalog, name: str, methods: Sequence[UnlearningMethod | CustomDerivation], seed: int
) -> Hashable:
    """Return a key for the weights that result from applying `methods` to the model's origin."""
    model = catalog.model_options[name]
    training_steps = catalog.training_steps(name)
    training = (
        catalog.condition_key(training_steps),
        *_source_model_keys(catalog, training_steps, seed),
        model.snapshot_epoch,
    )
    derivation = (tuple(methods), seed) if methods else ()
    return (
        catalog.architecture_key(name),
        model.data.normalize,
        catalog.weights_origin(name, seed),
        training,
        *derivation,
    )


def _source_model_keys(catalog: NetworkCatalog, step_list: Sequence[Step], seed: int) -> Iterator[Hashable]:
    """Yield a key for each source model on whose network these steps make images."""
    for name, feature_layer in catalog.source_feature_layers(step_list):
        weights = _weights_identity(catalog, name, catalog.derivation_methods(name), catalog.seed_of_source(name, seed))
        yield weights, catalog.hash_or_key(catalog.model_options[name].data.content_key), feature_layer


def _has_no_effect(catalog: NetworkCatalog, method: UnlearningMethod | CustomDerivation, cell: Cell) -> bool:
    """Return whether a derivation method cannot affect the cell's value.

    That holds for a placebo, which changes no weights, if it also leaves the running statistics alone or if the cell's
    condition replaces all of them.
    """
    if not (isinstance(method, UnlearningMethod) and method.is_placebo) or method.repair_steps:  # Repair trains it.
        return False
    cell_steps = catalog.steps(cell)
    layers = catalog.layers[cell.model]
    first_step = cell_steps[0] if cell_steps else None
    statistics_are_replaced = isinstance(first_step, Swap) and first_step.replaces_all_statistics(layers)
    statistics_are_replaced &= not any(
        step.changes in ("network", "activations", "statistics") for step in cell_steps[1:]
    )
    measure = catalog.measure(cell)
    reads_own_statistics = measure.norm_statistics_used == "stored" or measure.compares_conditions
    return method.norm_mode == "eval" or not layers or (statistics_are_replaced and not reads_own_statistics)
