"""Resolve the names of a plan's models, conditions and measures to concrete options for each network.

The same condition can mean different things on different networks, because layer patterns and sweeps depend on the
architecture. `NetworkCatalog` answers such questions for one cell at a time, without importing torch.

A source model is another model against whose network adversarial images are generated, as in a transfer attack. The
`source` option of an attack names it.

A cell that tests robustness has a "clean accuracy cell": a hidden cell that measures the same model's accuracy without
the attack or corruption.
"""

import copy
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

from hypotest.plan.catalog import Catalog, Cell, LayerSweep, MeasureInfo, Seeding
from hypotest.plan.design import Design
from hypotest.plan.names import NameIndex
from hypotest.plan.schema import Plan
from hypotest.registration.user_code import CodeFile, replace_paths_with_digests
from hypotest.sources.networks.conditions import ConditionResolver, ResolvedCondition
from hypotest.sources.networks.splits import SplitResolver
from hypotest.spec.analysis import TaskScaleName
from hypotest.spec.conditions import Condition, steps
from hypotest.spec.conditions.ablation import ResolvedAblation, walk_steps
from hypotest.spec.conditions.adapt import AdaptationStep
from hypotest.spec.conditions.attack import Attack
from hypotest.spec.conditions.base import InputOptimizationStep, Step, source_models
from hypotest.spec.conditions.match_features import MatchFeatures
from hypotest.spec.conditions.network_structure import ModuleInfo, NetworkStructure
from hypotest.spec.conditions.shuffle import Shuffle
from hypotest.spec.conditions.swap import Swap
from hypotest.spec.custom_derivation import CustomDerivation
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError, locate_errors_at
from hypotest.spec.formatting import format_list, strip_sweep_label
from hypotest.spec.kinds import SplitLookup
from hypotest.spec.measures import BUILT_IN_MEASURES
from hypotest.spec.measures.base import Measure, MeasureWithReference
from hypotest.spec.measures.score import OutputScore
from hypotest.spec.models import ModelOptions
from hypotest.spec.notes import Note
from hypotest.spec.splits import WHOLE_SPLITS, parse_canonical_split
from hypotest.spec.unlearning.base import UnlearningMethod

LayersByModel = Mapping[str, Sequence[str]]
"""For each model, the names of its layers that hold running statistics, in call order."""

CLEAN_ACCURACY_PREFIX = "`"
"""The prefix of the condition and measure of a clean accuracy cell. No name in a plan can start with it."""


class ContentHashes(NamedTuple):
    """The hashes that identify a plan's files and commands in keys, instead of their paths.

    A file that was moved then counts as the same file, and a file that was overwritten does not.

    Attributes:
        files: The hashes of the datasets and checkpoints that runs have read. Each is stored under a key made from the
            options that name the file (`DataOptions.content_key` or `weights_key`).
        code: For the path of each of the user's Python files, its hash, plus a suffix that changes when the inputs that
            it reads are amended.
        command_revisions: For each model that has a command, a hash that identifies the command and its inputs.
    """

    files: Mapping[Hashable, str]
    code: Mapping[str, str]
    command_revisions: Mapping[str, str]

    def data_hash(self, data: DataOptions) -> str | None:
        """Return the hash of a dataset's contents, or None if no run has read it."""
        return self.files.get(data.content_key)

    def content_hash_or_key(self, key: Hashable) -> Hashable:
        """Return the hash of a file's contents if a run has read it, and otherwise `key` itself."""
        return self.files.get(key, key)

    def with_files(self, file_hashes: Mapping[Hashable, str]) -> Self:
        """Return a copy that also has these hashes of files."""
        return self._replace(files={**self.files, **file_hashes})


class NetworkCatalog(Catalog):
    """The catalog of a plan that runs its trials on networks.

    The options that it returns contain no names from the plan: split names are replaced by their definitions, and layer
    patterns by lists of layers. Renaming something in the plan therefore changes no store key.

    Args:
        plan: The plan.
        norm_layers_by_model: The names of each model's norm layers.
        file_hashes: The hashes of the datasets and checkpoints that runs have read (see `ContentHashes.files`).
        code_files: The user's Python files.
        command_revisions: For each model that has a command, a hash that identifies the command and its inputs.
        modules_by_model: Each model's modules, which are needed to resolve ablations.
    """

    plan_or_table_possessive = "The plan's"  # Starts messages such as "The plan's models are ...".
    is_single_precision = True  # The trials are computed in float32.
    has_per_example_scores = True

    def __init__(
        self,
        plan: Plan,
        norm_layers_by_model: LayersByModel,
        file_hashes: Mapping[Hashable, str] | None = None,
        code_files: Iterable[CodeFile] = (),
        command_revisions: Mapping[str, str] | None = None,
        modules_by_model: Mapping[str, tuple[ModuleInfo, ...]] | None = None,
    ) -> None:
        self.plan = plan
        self.norm_layers_by_model = norm_layers_by_model
        self.splits = SplitResolver(plan.splits)
        code_hashes = {file.path: file.revision_label for file in code_files}
        self.hashes = ContentHashes(file_hashes or {}, code_hashes, command_revisions or {})
        # A measure or sweep in the plan hides a built-in measure of the same name. The exception is a sweep called
        # "accuracy" over the train and test splits. In existing locks with such a sweep, "accuracy" without a label
        # means the built-in measure.
        accuracies_on_whole_splits = [OutputScore(measure="accuracy", split=split) for split in WHOLE_SPLITS]
        shadowed_measure_names = {
            strip_sweep_label(name)
            for name, options in plan.measures.items()
            if strip_sweep_label(name) != "accuracy" or options not in accuracies_on_whole_splits
        }
        measures = {
            name: measure for name, measure in BUILT_IN_MEASURES.items() if name not in shadowed_measure_names
        } | plan.measures
        self.measure_options = {
            name: options.canonicalize(self._split_resolver("measures", name)) for name, options in measures.items()
        }
        self._task_scales = {name: options.task_scale for name, options in measures.items() if options.task_scale}
        self.model_options = {name: self._resolve_model(name, model) for name, model in plan.models.items()}
        self.models = NameIndex(plan.models)
        # The plan's own measures come first, because a message lists only the first few names.
        self.measures = NameIndex(plan.measures | self.measure_options)
        # For each measure, add a hidden measure of the accuracy on the same split, for use in clean accuracy cells.
        self.measure_options |= {
            CLEAN_ACCURACY_PREFIX + name: OutputScore(measure="accuracy", split=measure.split)
            for name, measure in self.measure_options.items()
        }
        steps_by_condition = {
            name: [
                step.canonicalize(self._split_resolver("conditions", name))
                for step in steps(condition)
                if not step.is_no_op
            ]
            for name, condition in plan.conditions.items()
        }
        self._steps_by_condition = steps_by_condition
        self._has_test_time_adaptation = any(
            isinstance(step, AdaptationStep) for step_list in steps_by_condition.values() for step in step_list
        )

        # Models with the same architecture share their resolved conditions. Messages name the first of them.
        structures = {
            model: NetworkStructure(tuple(norm_layers_by_model[model]), (modules_by_model or {}).get(model, ()))
            for model in plan.models
        }
        first_model_by_structure = {structure: model for model, structure in reversed(structures.items())}
        # Which sites at a given token position can affect the output depends on the length of the text. With
        # `draws_by_text_length`, a matched control allows for this when it draws its random sites.
        resolvers = {
            structure: ConditionResolver(
                steps_by_condition, structure, model, draws_by_text_length=plan.analysis.controls_draw_by_text_length
            )
            for structure, model in first_model_by_structure.items()
        }
        self._resolver_by_model = {model: resolvers[structure] for model, structure in structures.items()}

        # A condition that applies to none of the networks raises its error now. One that applies to some of them raises
        # it later, and only if it is measured on a network to which it does not apply.
        for name in steps_by_condition:
            conditions = [resolver.resolved.get(name) for resolver in reversed(resolvers.values())]
            errors = [condition.error for condition in conditions if condition and condition.error]
            if errors and len(errors) == len(conditions):
                raise errors[0]
        all_layers = list(dict.fromkeys(layer for model in plan.models for layer in norm_layers_by_model[model]))
        for name, condition in plan.conditions.items():
            _check_swap_layer_names(name, condition, all_layers, "any model")

    def seeds(self, model: str) -> tuple[int, ...]:
        """Return the model's seeds. If the current look uses only the first `seed_limit` of them, return those."""
        return self.plan.models[model].seeds[: self.seed_limit]

    def is_same_for_all_seeds(self, cell: Cell) -> bool:
        models = (self.plan.models[name] for name in self.dependency_models(cell))
        is_random = self.measure(cell).is_random or any(step.is_random for step in self.steps(cell))
        return not is_random and all(model.seeds_share_weights and not model.derivation for model in models)

    def seeding(self, cell: Cell) -> Seeding:
        """Return how the cell's trials relate to their seeds.

        The result is "run" if hypotest applies the seed itself, "reported" if only the author's word links a network
        to its seed, and "none" if the seed has no effect.
        """
        model = self.plan.models[cell.model]
        if self.is_same_for_all_seeds(cell) or (model.command and not model.command.takes_seed):
            return "none"
        return "run" if model.is_trained_by_plan or model.seeds_share_weights else "reported"

    def is_single_network(self, model: str) -> bool:
        return self.plan.models[model].seeds_share_weights

    def model_and_bases(self, model: str) -> tuple[str, ...]:
        """Return the model, then its base model (the plan key `from`), then the base of that model, and so on."""
        base = self.plan.models[model].from_
        return (model, *self.model_and_bases(base)) if base else (model,)

    def origin_model(self, model: str) -> str:
        """Return the trained or loaded model from which `model` is derived, or `model` itself if it is not derived."""
        return self.model_and_bases(model)[-1]

    def derivation_methods(self, model: str) -> list[UnlearningMethod | CustomDerivation]:
        """Return the unlearning methods and functions that derive the model, in the order in which they are applied.

        The paths of the user's Python files in them are replaced by the hashes of those files.
        """
        derivations = (self.model_options[name].derivation for name in reversed(self.model_and_bases(model)))
        return [replace_paths_with_digests(method, self.hashes.code) for method in derivations if method]

    def training_interventions(self, model: str) -> tuple[Step, ...]:
        """Return the steps that are applied to the images and labels on which the model's origin is trained."""
        train = self.plan.models[model].train
        return tuple(self._steps_by_condition[train.condition_name]) if train and train.condition_name else ()

    def source_models(self, cell: Cell) -> tuple[str, ...]:
        """Return the source models that a cell needs, for its condition or for its model's training images."""
        return self.with_training_sources(source_models((*self.steps(cell), *self.training_interventions(cell.model))))

    def with_training_sources(self, models: Iterable[str]) -> tuple[str, ...]:
        """Return `models`, each preceded by the source models on which its training images are made."""
        ordered: list[str] = []
        for model in models:
            ordered += self.with_training_sources(source_models(self.training_interventions(model)))
            ordered.append(model)
        return tuple(dict.fromkeys(ordered))

    def seed_of_source(self, source: str, seed: int) -> int:
        """Return the seed of the source model's network on which the images for `seed` are made.

        This is `seed` itself, unless the source model is a single checkpoint, which is then used for every seed.
        """
        model = self.plan.models[source]
        if seed not in model.seeds and not model.seeds_share_weights:
            problem = (
                f'the images for seed {seed} are made on model "{source}", but that model does not have this seed.'
            )
            remedy = (
                "Give it the same seeds as the models that use its images. "
                f"Its seeds are now {format_list(model.seeds, max_items=6)}."
            )
            raise InputError(problem, remedy, code="source_lacks_seed").at("models", source)
        return seed if seed in model.seeds else model.seeds[0]

    def clean_accuracy_cell(self, cell: Cell) -> Cell | None:
        """For a cell that tests robustness, return the cell for the accuracy without attack or corruption.

        That accuracy is measured and recorded, but does not count as a trial. For any other cell, and for data
        without classes, return None.
        """
        if self.plan.models[cell.model].data.targets != "classes":
            return None
        if (
            any(step.tests_robustness for step in self.steps(cell))
            or self.measure_options[cell.measure].uses_input_gradient
        ):
            return Cell(cell.model, CLEAN_ACCURACY_PREFIX + cell.condition, CLEAN_ACCURACY_PREFIX + cell.measure)
        return None

    def with_clean_accuracy_cells(self, cells: Sequence[Cell]) -> list[Cell]:
        """Return the cells, followed by the cells that give their clean accuracies."""
        return [*cells, *filter(None, map(self.clean_accuracy_cell, cells))]

    def conditions(self, model: str) -> NameIndex:
        return self._resolver_by_model[model].names

    def condition_name_in_plan(self, cell: Cell) -> str:
        """Return the plan's key for a cell's condition. For a member of a layer sweep, this is the sweep's name."""
        return self._resolved_condition(cell).name_in_plan

    def used_condition_names(self, cells: Iterable[Cell]) -> set[str]:
        """Return the plan's keys for these cells' conditions, and for conditions that they or the measures refer to."""
        names: set[str] = set()
        for cell in cells:
            for resolved in (self._resolved_condition(cell), self._reference_condition(cell)):
                if resolved:
                    names.add(resolved.name_in_plan)
                    names.update(resolved.referenced_names)
        return names

    def steps_as_written(self, cell: Cell) -> tuple[Step, ...]:
        """Return the steps of a cell's condition as the plan writes them."""
        return steps(self.plan.conditions[self.condition_name_in_plan(cell)])

    def steps(self, cell: Cell) -> tuple[Step, ...]:
        """Return the steps of a cell's condition on its model, without those that cannot affect its measure.

        Raises:
            InputError: If the condition does not fit the model, or cannot be combined with the measure.
        """
        resolved = self._resolved_condition(cell)
        if resolved.error:
            raise resolved.error
        condition_name = resolved.name_in_plan
        _check_swap_layer_names(
            condition_name,
            self.plan.conditions[condition_name],
            self.norm_layers_by_model[cell.model],
            f'model "{cell.model}"',
        )
        measure = self.measure_options[cell.measure]
        cell_steps: list[Step] = []
        for position, step in enumerate(resolved.steps):
            if isinstance(step, Attack) and self._is_made_on_attacked_network(
                cell.model, step, resolved.steps[:position]
            ):
                step = step.with_source(None)  # An attack that is made on the attacked network is a white-box attack.
            cell_steps.append(step)
        if cell.condition.startswith(CLEAN_ACCURACY_PREFIX):
            # Clean accuracy is measured without attacks and corruptions, and with the true labels.
            cell_steps = [step for step in cell_steps if not step.tests_robustness and step.modified_part != "labels"]
        _check_measure_fits_steps(cell.measure, measure, condition_name, cell_steps)
        if measure.ignores_temperature:
            # Temperature scaling cannot change this measure directly. It is kept only before a white-box attack, which
            # sees the scaled outputs.
            last_attack = max((position for position, step in enumerate(cell_steps) if step.is_white_box), default=0)
            cell_steps = cell_steps[:last_attack] + [
                step for step in cell_steps[last_attack:] if step.modified_part != "outputs"
            ]
        return tuple(cell_steps)

    def measure(self, cell: Cell) -> Measure:
        """Return a cell's measure, resolved for the layers of its model."""
        measure = self.measure_options[cell.measure].resolve_layers(
            self.norm_layers_by_model[cell.model], cell.measure, cell.model
        )
        if not isinstance(measure, MeasureWithReference):
            return measure
        reference = self._reference_condition(cell)
        return measure.with_reference_steps(reference.steps if reference else ())

    def all_steps(self, cell: Cell) -> tuple[Step, ...]:
        """Return the steps of a cell's condition, and of every condition that it or the measure refers to."""
        return tuple(walk_steps((*self.steps(cell), *self.measure(cell).reference_steps)))

    def is_clustered(self, cell: Cell) -> bool:
        return bool(self.plan.models[cell.model].data.cluster)

    def adaptation_batch_size(self, cells: Iterable[Cell]) -> int:
        """Return the batch size of the cells' test-time adaptation, or 0 if they use none.

        Under adaptation, the examples of a batch depend on each other, so a block must consist of whole batches. If the
        cells use several batch sizes, the result is their least common multiple.
        """
        if not self._has_test_time_adaptation:
            return 0
        sizes = {step.batch for cell in cells for step in self.all_steps(cell) if isinstance(step, AdaptationStep)}
        return math.lcm(*sizes) if sizes else 0

    def can_be_scored_in_parts(self, cell: Cell) -> bool:
        """Return whether a subset of the cell's examples can be scored on its own, as an interim analysis needs.

        The scores must be the same as in a pass over the whole split, and must cost proportionally less to compute.
        """
        if not self.measure(cell).can_be_scored_in_parts:
            return False
        cell_steps = self.all_steps(cell)
        # What these steps do to an example depends on which other examples are in its split.
        if any(isinstance(step, AdaptationStep | MatchFeatures) for step in cell_steps):
            return False
        # These take inputs from anywhere in a split, all of which would have to be attacked again for every part.
        draws_other_inputs = any(
            isinstance(step, Shuffle) or (isinstance(step, ResolvedAblation) and step.ablate == "resample")
            for step in cell_steps
        )
        return not (draws_other_inputs and any(isinstance(step, InputOptimizationStep) for step in cell_steps))

    def scored_data(self, cell: Cell) -> tuple[Hashable, str]:
        """Return a key for the data that a cell is scored on, and the name of the split.

        If both are equal for two cells, those cells are scored on the same examples.
        """
        data = self.plan.models[cell.model].data
        split = self.measure_options[cell.measure].split
        _, selections = parse_canonical_split(split)
        is_selected_by_index = all(selection.examples for selection in selections)
        # `labels_of` names the Hugging Face model whose tokens or class names the labels refer to.
        is_encoded_for_a_model = bool(data.tokenizer or data.labels_of)
        if is_encoded_for_a_model and is_selected_by_index:
            # The split is a whole one or lists its examples by index, so it has the same rows under any encoding.
            return replace(data, tokenizer=None, labels_of=None, truncate=None, chat=False).content_key, split
        return self.hashes.content_hash_or_key(data.content_key), split

    def with_hashes(self, hashes: ContentHashes) -> Self:
        """Return a copy of the catalog that identifies files by other hashes."""
        updated = copy.copy(self)
        updated.hashes = hashes
        return updated

    def too_few_seeds_remedy(self, model: str) -> str:
        needed = "a checkpoint for each of several seeds" if self.is_single_network(model) else "several seeds"
        return (
            f"Give the model {needed}. Or, to test a single network across its test examples, add "
            '"analysis: {examples: sampled}".'
        )

    def allows_any_blocks(self, cell: Cell) -> bool:
        """Return whether the cell's block sums can be computed for any grouping of its examples, such as by batch."""
        return self.measure(cell).allows_any_blocks

    def is_mean_of_scores(self, cell: Cell) -> bool:
        return self.measure(cell).is_mean_of_scores

    def notes(self, cell: Cell) -> Iterator[Note]:
        """Yield a warning if a transfer attack in the cell's condition is made on the attacked network itself."""
        written_sources = source_models(step for step in self.steps_as_written(cell) if not step.is_no_op)
        # `steps` removes the source of an attack if it is the very network that is attacked.
        remaining_sources = source_models(self.steps(cell))
        if len(written_sources) > len(remaining_sources):
            yield Note(
                "source_is_target",
                f'Condition "{cell.condition}" makes its attack on the same network as model "{cell.model}". For that '
                "model it is therefore a white-box attack, and says nothing about transfer.",
            )

    def layer_sweep(self, cell: Cell) -> LayerSweep | None:
        resolved = self._resolved_condition(cell)
        sweep = resolved.sweep
        if not sweep:
            return None
        return LayerSweep(
            name=resolved.name_in_plan, caption=sweep.caption, is_one_at_a_time=sweep.is_one_at_a_time, axis=sweep.axis
        )

    def has_matched_control(self, cell: Cell) -> bool:
        """Return whether a matched control, `{like: CONDITION}`, could be built for the cell's condition and model."""
        return self._resolver_by_model[cell.model].has_matched_control(strip_sweep_label(cell.condition))

    def task_scale(self, measure: str) -> TaskScaleName | None:
        return self._task_scales.get(measure)

    def measure_info(self, measure: str) -> MeasureInfo:
        options = self.measure_options[measure]
        is_rescaled = self.is_rescaled(measure)  # Whether a task scale, such as the logarithm, changes its values.
        value_range = None if is_rescaled else options.value_range
        # Only the measure `membership_auc` has a `rare_change` above zero. Earlier versions of the decision rule did
        # not use it.
        rare_change = options.rare_change if self.plan.analysis.allows_for_rare_examples_in_membership_auc else 0.0
        return MeasureInfo(
            value_range=value_range,
            reliable_range=value_range,  # The range is certain, because the measure itself declares it.
            is_range_guessed=False,
            is_bounded=value_range is not None and all(map(math.isfinite, value_range)),
            is_binary=options.is_binary and not is_rescaled,
            is_accuracy_like=options.has_chance_level and not is_rescaled,
            better_direction=options.better_direction,
            rare_change=rare_change,
            kind_name=options.measure,
        )

    def _resolved_condition(self, cell: Cell) -> ResolvedCondition:
        return self._resolver_by_model[cell.model].resolved[cell.condition.removeprefix(CLEAN_ACCURACY_PREFIX)]

    def _reference_condition(self, cell: Cell) -> ResolvedCondition | None:
        """Return the condition that the cell's measure compares against, if it has one."""
        measure = self.measure_options[cell.measure]
        name = measure.reference_condition_name if isinstance(measure, MeasureWithReference) else None
        if name is None:
            return None
        where = "measures", strip_sweep_label(cell.measure), "from"
        return self._resolver_by_model[cell.model].resolve_reference(name, f'measure "{cell.measure}"', where)

    def _is_made_on_attacked_network(self, model: str, step: Attack, earlier_steps: Sequence[Step]) -> bool:
        """Return whether the step is a transfer attack whose source is the same network that it attacks."""
        if not step.source or any(other.acts_on_network for other in earlier_steps):
            return False

        def weights_recipe(name: str) -> tuple[object, ...]:
            return self.origin_model(name), self.model_options[name].snapshot_epoch, self.derivation_methods(name)

        is_same_network = weights_recipe(model) == weights_recipe(step.source)
        return is_same_network and set(self.seeds(model)) <= set(self.seeds(step.source))

    def _split_resolver(self, *key_path: str) -> SplitLookup:
        """Return a function that resolves split names, and reports errors at this location in the plan."""
        return lambda split, *keys: self.splits.resolve(split, *key_path, *keys)

    def _resolve_model(self, name: str, model: ModelOptions) -> ModelOptions:
        """Return the model's options with split names resolved, and without the name of its training condition."""
        if model.unlearn:
            model = replace(model, unlearn=model.unlearn.canonicalize(self._split_resolver("models", name, "unlearn")))
        # `apply` names a function of the user's that derives the model from its base.
        if model.apply:
            with locate_errors_at("models", strip_sweep_label(name), "apply"):
                model = replace(model, apply=model.apply.canonicalize(self._split_resolver("models", name)))
        if model.train is None:
            return model
        split = self.splits.resolve(model.train.split, "models", name, "train", "split")
        # `under` is the name of the condition that is applied to the training examples.
        return replace(model, train=replace(model.train, split=split, under=None))


def get_network_catalog(design: Design) -> NetworkCatalog:
    """Return the design's catalog, which must be a `NetworkCatalog`."""
    assert isinstance(design.catalog, NetworkCatalog)
    return design.catalog


def list_networks(design: Design) -> list[tuple[str, int]]:
    """Return the (model, seed) of every network that is needed. Those of source models come first."""
    catalog = get_network_catalog(design)
    seeds_by_source = {source: set[int]() for source in design.source_models}
    for cell in design.cells:
        for source in catalog.source_models(cell):
            seeds_by_source[source].update(catalog.seed_of_source(source, seed) for seed in design.seeds_of(cell))
    source_networks = [(source, seed) for source, seeds in seeds_by_source.items() for seed in sorted(seeds)]
    measured_networks = [(cell.model, seed) for cell, seed in design.trials()]
    return list(dict.fromkeys(source_networks + measured_networks))


def _check_swap_layer_names(condition_name: str, condition: Condition, layers: Sequence[str], model_label: str) -> None:
    for step in steps(condition):
        if isinstance(step, Swap):
            step.check_layer_names(condition_name, layers, model_label)


def _check_measure_fits_steps(
    measure_name: str, measure: Measure, condition_name: str, cell_steps: Sequence[Step]
) -> None:
    """Raise an `InputError` if the measure cannot be computed under a condition with these steps."""
    if measure.trains_network and any(
        step.reads_label or isinstance(step, AdaptationStep) or step.modified_part == "activations"
        for step in cell_steps
    ):
        problem = (
            f'measure "{measure_name}" trains a copy of the network, which is not possible under condition '
            f'"{condition_name}".'
        )
        remedy = "Use a condition that has no label-dependent step (such as a class swap), ablation or adaptation."
        raise InputError(problem, remedy, code="measure_needs_one_network").at("conditions", condition_name)
    # "batch" means that the measure normalises by each batch's own statistics.
    if measure.norm_statistics_used == "batch" and any(step.modified_part == "statistics" for step in cell_steps):
        problem = (
            f'measure "{measure_name}" trains with batch statistics, so the swap in condition "{condition_name}" '
            "would have no effect."
        )
        remedy = "Use this measure under a condition that has no swap."
        raise InputError(problem, remedy, code="measure_ignores_swap").at("conditions", condition_name)
    # "given" means that the measure uses the statistics that the condition gives the network.
    if measure.norm_statistics_used in ("batch", "given") and any(
        step.modified_part == "activations" for step in cell_steps
    ):
        problem = f'measure "{measure_name}" cannot be computed under the ablation in condition "{condition_name}".'
        remedy = "Use this measure under a condition that has no ablation."
        raise InputError(problem, remedy, code="measure_under_ablation").at("conditions", condition_name)
