"""Compute the identity of a trial: a key that says what the trial computes, regardless of the names in the plan.

Two trials with equal identities are the same measurement. `status` uses this to tell which trials have been seen, and
the design uses it to detect a comparison whose two sides are the same trials, so that no result could change its
outcome. Unlike a store key, an identity can be computed before the network's weights exist.
"""

import functools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from hypotest.plan.catalog import Cell
from hypotest.sources.networks.catalog import ContentHashes, NetworkCatalog
from hypotest.sources.networks.keys import architecture_key, condition_key, procedure_key, source_feature_layers
from hypotest.spec.conditions.base import Step
from hypotest.spec.conditions.swap import Swap
from hypotest.spec.custom_derivation import CustomDerivation
from hypotest.spec.measures.base import MeasureWithReference
from hypotest.spec.models import weights_key
from hypotest.spec.splits import drop_class_filters, parse_canonical_split
from hypotest.spec.unlearning.base import UnlearningMethod


class IdentifyingCatalog(NetworkCatalog):
    """A `NetworkCatalog` that can also compute the identity of a trial."""

    def trial_identity(self, cell: Cell, seed: int) -> Hashable:
        return identity_on_split(self, self.measure(cell).split, cell, seed)


def ignoring_code_changes(catalog: NetworkCatalog) -> NetworkCatalog:
    """Return a catalog that identifies Python files by their paths instead of their contents."""
    if not catalog.hashes.code and not catalog.hashes.command_revisions:
        return catalog
    return catalog.with_hashes(ContentHashes(catalog.hashes.files, code={}, command_revisions={}))


def identity_ignoring_classes(catalog: NetworkCatalog, cell: Cell, seed: int) -> Hashable:
    """Return a key that is equal for trials that differ only in which classes they score."""
    return "by class", identity_on_split(catalog, drop_class_filters(catalog.measure(cell).split), cell, seed)


def identity_ignoring_examples(catalog: NetworkCatalog, cell: Cell, seed: int) -> Hashable:
    """Return a key that is equal for trials that differ only in which training, or which test, examples they score."""
    train_or_test, _ = parse_canonical_split(catalog.measure(cell).split)
    return "by example", identity_on_split(catalog, train_or_test, cell, seed)


@functools.lru_cache(2**14)  # A trial's key is needed for each hypothesis and control that uses it.
def identity_on_split(catalog: NetworkCatalog, split: str, cell: Cell, seed: int) -> Hashable:
    """Return the identity that a trial would have if it were scored on `split`."""
    # The procedure is what is done to the network and what is measured. Its key ends with the model's feature layer
    # only if the measure can use the model's features.
    condition, measure, *optional_feature_layer = procedure_key(catalog, cell)
    measure = replace(measure, split=split)  # type: ignore[type-var]
    methods = catalog.derivation_methods(cell.model)
    source_keys = _source_model_keys(catalog, catalog.steps(cell), seed)
    while methods and _has_no_effect(catalog, methods[-1], cell):
        methods.pop()
    data_options = catalog.model_options[cell.model].data
    data = catalog.hashes.content_hash_or_key(data_options.content_key)
    if data_options.choices and catalog.measure(cell).uses_choices:  # The hash of the data does not cover its choices.
        data = data, data_options.choices
    return (
        _weights_identity(catalog, cell.model, methods, seed),
        data,
        condition,
        measure,
        *optional_feature_layer,
        *source_keys,
    )


def _weights_identity(
    catalog: NetworkCatalog, name: str, methods: Sequence[UnlearningMethod | CustomDerivation], seed: int
) -> Hashable:
    """Return a key for the weights that result from applying `methods` to the model's origin."""
    model = catalog.model_options[name]
    training_interventions = catalog.training_interventions(name)
    training = (
        condition_key(catalog, training_interventions),
        *_source_model_keys(catalog, training_interventions, seed),
        model.snapshot_epoch,
    )
    derivation = (tuple(methods), seed) if methods else ()
    return (
        architecture_key(catalog, name),
        model.data.normalize,
        _weights_provenance_key(catalog, name, seed),
        training,
        *derivation,
    )


def _weights_provenance_key(catalog: NetworkCatalog, model: str, seed: int) -> Hashable:
    """Return a key for where a network's weights come from: its training options, a checkpoint or a command.

    The key of a command includes the command's revision, unless the catalog is from `ignoring_code_changes`.
    """
    options = catalog.model_options[model]
    if not options.command:
        return catalog.hashes.content_hash_or_key(weights_key(options, seed))
    revision = catalog.hashes.command_revisions.get(catalog.origin_model(model))
    return ("command", seed, revision, options.checkpoint) if revision else ("command", seed)


def _source_model_keys(catalog: NetworkCatalog, step_list: Sequence[Step], seed: int) -> Iterator[Hashable]:
    """Yield a key for each source model on whose network these steps make images."""
    for name, feature_layer in source_feature_layers(catalog, step_list):
        weights = _weights_identity(catalog, name, catalog.derivation_methods(name), catalog.seed_of_source(name, seed))
        yield weights, catalog.hashes.content_hash_or_key(catalog.model_options[name].data.content_key), feature_layer


def _has_no_effect(catalog: NetworkCatalog, method: UnlearningMethod | CustomDerivation, cell: Cell) -> bool:
    """Return whether a derivation method cannot affect the cell's value.

    This is possible only for a placebo, which is an unlearning method that changes no weights. A placebo may still
    update the running statistics of norm layers. So it has no effect only if it leaves those alone too, or if the
    cell's condition replaces all of them before they are used.
    """
    if not (isinstance(method, UnlearningMethod) and method.is_placebo):
        return False
    if method.repair_steps:  # The method is followed by fine-tuning on the retain set, which changes the weights.
        return False
    cell_steps = catalog.steps(cell)
    layers = catalog.norm_layers_by_model[cell.model]
    first_step = cell_steps[0] if cell_steps else None
    statistics_are_replaced = isinstance(first_step, Swap) and first_step.replaces_all_statistics(layers)
    # A later step that modifies the network, its activations or its statistics might use the original statistics.
    statistics_are_replaced &= not any(
        step.modified_part in ("network", "activations", "statistics") for step in cell_steps[1:]
    )
    measure = catalog.measure(cell)
    # Even after a swap, a measure can see the network's original ("stored") running statistics in two ways.
    reads_them_directly = measure.norm_statistics_used == "stored"
    also_evaluates_reference_condition = isinstance(measure, MeasureWithReference)
    reads_own_statistics = reads_them_directly or also_evaluates_reference_condition
    leaves_statistics_unchanged = method.norm_mode == "eval" or not layers
    return leaves_statistics_unchanged or (statistics_are_replaced and not reads_own_statistics)
