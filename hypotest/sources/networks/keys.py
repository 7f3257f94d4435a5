"""Build the parts of a key that describe a network's architecture, a condition and a measure.

The collector combines these parts into store keys, and `identity` combines them into the identity of a trial. They hold
no names from the plan, and identify files by their hashes. Users' stores depend on them, so they must not change.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from hypotest.plan.catalog import Cell
from hypotest.registration.user_code import replace_paths_with_digests
from hypotest.sources.networks.catalog import NetworkCatalog
from hypotest.spec.conditions import Condition, condition_from_steps, steps
from hypotest.spec.conditions.ablation import ResolvedAblation
from hypotest.spec.conditions.base import ExtraDataStep, InputOptimizationStep, Step
from hypotest.spec.conditions.direction import StepWithMatchedControl
from hypotest.spec.conditions.match_features import MatchFeatures
from hypotest.spec.measures.base import MeasureWithReference
from hypotest.spec.options import HashableArguments


def architecture_key(catalog: NetworkCatalog, model: str) -> tuple[object, ...]:
    """Return the options that determine a model's module, apart from its weights."""
    options = replace_paths_with_digests(catalog.model_options[model], catalog.hashes.code)
    # Options at their defaults are left out, so that stored work keeps its keys when an option is added.
    key: list[object] = [options.architecture, options.norm]
    if options.width != 1 or options.options:
        key += [options.width, options.options]
    if options.pretrained:  # A pretrained network brings its own input normalisation.
        key.append("pretrained")
    # `replica` numbers independent copies of a model, which get other initial weights from the same seed.
    replica_and_tf32 = {name: getattr(options, name) for name in ("replica", "tf32") if getattr(options, name)}
    # `architecture_tweaks` holds the options that alter a built-in architecture, if they differ from their defaults.
    other_options = HashableArguments(options.architecture_tweaks | replica_and_tf32)
    if other_options:
        key.append(other_options)
    return tuple(key)


def procedure_key(catalog: NetworkCatalog, cell: Cell, split: str | None = None) -> tuple[object, ...]:
    """Return the part of a trial's key that says what is done to the network and what is measured.

    It holds the cell's condition and measure, followed by the model's feature layer if the measure can use one.

    User code is identified by its hash, and the names of source models are removed. If `split` is given, the key
    is that of the same measure on this split.
    """
    measure = catalog.measure(cell).without_reporting_options()
    measure = replace(measure, split=split or measure.split)
    if isinstance(measure, MeasureWithReference):
        reference_condition = condition_key(catalog, measure.reference_steps)
        measure = measure.with_reference_steps(steps(reference_condition))
    feature_layer = catalog.model_options[cell.model].features if measure.reads_features or measure.is_custom else None
    return (
        condition_key(catalog, catalog.steps(cell)),
        replace_paths_with_digests(measure, catalog.hashes.code),
        *([feature_layer] if feature_layer else []),
    )


def condition_key(catalog: NetworkCatalog, step_list: Iterable[Step]) -> Condition:
    """Return the steps as one condition, with files identified by hash and source models' names removed."""
    return condition_from_steps(tuple(_step_key(catalog, step) for step in step_list))


def source_feature_layers(catalog: NetworkCatalog, step_list: Iterable[Step]) -> Iterator[tuple[str, str | None]]:
    """Yield each step's source model, with its feature layer if the step uses the features and otherwise None."""
    for step in step_list:
        if isinstance(step, InputOptimizationStep) and step.source:
            uses_features = isinstance(step, MatchFeatures)
            yield step.source, catalog.model_options[step.source].features if uses_features else None


def _step_key(catalog: NetworkCatalog, step: Step) -> Step:
    """Return the step with its files identified by hash, and without the name of its source model."""
    if isinstance(step, ExtraDataStep):
        step = step.with_data_hash(catalog.hashes.data_hash)
    if isinstance(step, StepWithMatchedControl):
        step = step.canonical_form()
    if isinstance(step, ResolvedAblation) and step.patch_from_steps:
        # Activation patching takes its activations from another condition, whose steps need the same treatment.
        patch_from_condition = condition_key(catalog, step.patch_from_steps)
        step = step.with_patch_from_steps(steps(patch_from_condition))
    if isinstance(step, InputOptimizationStep) and step.source:
        # A fixed placeholder keeps the source model's name out of the key.
        step = step.with_source("source")
    return replace_paths_with_digests(step, catalog.hashes.code)
