"""Load and validate all the data and checkpoints of a design, before anything is locked or trained.

This includes checking that a user-defined network provides the input gradients that the plan needs.
"""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import torch

from hypotest.lab.attacks.gradients import compute_input_gradient
from hypotest.lab.blocks import assign_blocks
from hypotest.lab.conditions.base import hash_extra_data
from hypotest.lab.data.dataset import Dataset
from hypotest.lab.hub import HubRepository
from hypotest.lab.measures.ligs import compute_ligs_penalty
from hypotest.lab.models.building import check_seeds_vary_weights
from hypotest.lab.models.inspection.tracing import find_norm_layers
from hypotest.lab.models.network import Network, probe_indices
from hypotest.lab.models.transformers import hash_model_config
from hypotest.lab.randomness import make_generator
from hypotest.lab.token_scores import get_prompts, get_scored_tokens
from hypotest.lab.user_errors import report_user_errors
from hypotest.plan.catalog import Cell
from hypotest.plan.comparisons import ResolvedHypothesis
from hypotest.plan.design import Design
from hypotest.registration.entries import InputDigests
from hypotest.sources.networks.catalog import get_network_catalog
from hypotest.sources.networks.collector.cache import ResourceCache
from hypotest.sources.networks.collector.inputs import NetworkInputs, fingerprint_weights
from hypotest.sources.networks.collector.preflight import model_context
from hypotest.sources.networks.collector.preflight.model_context import ModelDataContext
from hypotest.sources.networks.collector.weight_records import CommandCheckpoint
from hypotest.sources.networks.files import auxiliary_data_for
from hypotest.sources.networks.flaws import reject_too_small_margins
from hypotest.sources.networks.target_types import check_target_types
from hypotest.spec.conditions import steps as steps_of_condition
from hypotest.spec.conditions.attack import Attack
from hypotest.spec.conditions.base import InputOptimizationStep, Step
from hypotest.spec.conditions.match_features import MatchFeatures
from hypotest.spec.conditions.swap import Swap
from hypotest.spec.data import HUB_PREFIX, Normalize
from hypotest.spec.errors import InputError, locate_errors_under
from hypotest.spec.flaws import Flaw
from hypotest.spec.formatting import format_list, strip_sweep_label
from hypotest.spec.models import weights_key
from hypotest.spec.notes import Note
from hypotest.spec.unlearning.base import UnlearningMethod
from hypotest.trials.manifest import format_model_warnings


class CheckedInputs(NetworkInputs):
    """The inputs of a design, all loaded and validated by the constructor.

    Each mapping by model has an entry for every model that is measured or is needed as a source model.

    Attributes:
        data: Each model's dataset.
        normalize: The input normalisation of each model's network.
        model_contexts: Each model's `ModelDataContext`.
        warnings_by_model: The warnings about each model, as an ordered set.
        flaws: The flaws that were found, as an ordered set.

    Raises:
        InputError: At the first mistake in the data, the checkpoints or the plan's use of them.
    """

    def __init__(self, design: Design, cache: ResourceCache) -> None:
        # `self.hashes` and `self.initial_weights` start empty, and are filled in below.
        super().__init__(design, cache, hashes={}, initial_weights={})
        check_target_types(design)
        self.data: dict[str, Dataset] = {}
        self.normalize: dict[str, Normalize] = {}
        self.model_contexts: dict[str, ModelDataContext] = {}
        self.warnings_by_model: dict[str, dict[Note, None]] = {name: {} for name in design.models}
        self.flaws: dict[Flaw, None] = {}
        self._cells_by_model: dict[str, list[Cell]] = {name: [] for name in design.models}
        for cell in design.cells:
            self._cells_by_model[cell.model].append(cell)
        for name in design.models:
            options = design.plan.models[name].data
            with locate_errors_under("models", name, "data"):
                data = self.data[name] = cache.load_dataset(options)
                data.resolve_normalization(options.normalize)
            context = self.model_contexts[name] = ModelDataContext(name, data, self._catalog, cache)
            weight_hashes = self._check_weights(name)
            model = design.plan.models[name]
            is_from_hub = model.architecture.startswith(HUB_PREFIX)
            hub_config_hash = (
                hash_model_config(HubRepository(model.architecture, cache.resolve_path, model.options))
                if is_from_hub
                else ""
            )
            self.hashes[name] = InputDigests(
                data=data.digest,
                weights=weight_hashes,
                auxiliary_data=self._check_auxiliary_data(name),
                hub_config=hub_config_hash,
                all_text_columns=data.table_digest,  # For texts, this is the hash of all columns of their table.
                initial_weights=self.initial_weights[name].digest if name in self.initial_weights else "",
            )
            context.check_training()
            self._record_flaws_and_warnings(name, context.check_unlearning())
        for name, context in self.model_contexts.items():
            self._record_flaws_and_warnings(name, context.check_training_condition(self._cells_by_model[name]))
        for cell in design.cells:
            self._record_flaws_and_warnings(cell.model, self.model_contexts[cell.model].check_cell(cell))
            # Look for scored examples that also occur in the training data, or that are duplicates of each other.
            self._record_flaws_and_warnings(
                cell.model,
                model_context.check_scored_examples_are_unseen(cell, self.model_contexts[cell.model], design),
            )
        for claim in design.hypotheses:
            unit = design.sampling_unit(claim)
            has_clusters = design.includes_example_uncertainty and any(map(self._catalog.is_clustered, claim.cells))
            if (has_clusters or unit in ("example", "class")) and min(map(self.count_units, claim.cells)) < 2:
                noun = "cluster" if has_clusters else unit
                problem = f'hypothesis "{claim.name}" is scored on only one {noun}, but a test needs at least two.'
                remedy = f'Use a larger split, or choose another "{"cluster" if has_clusters else "unit"}".'
                raise InputError(problem, remedy, code="too_few_units").at("hypotheses", claim.name)
            self._require_several_batches(claim)
        self._reject_clusters_in_batches()
        reject_too_small_margins(design, self.count_examples)

    def warnings(self) -> list[Note]:
        return format_model_warnings(self.warnings_by_model)

    def count_units(self, cell: Cell) -> int:
        """Return the number of classes, clusters or examples that a cell is scored on, whichever is the test's unit."""
        context, split = self.model_contexts[cell.model], self._catalog.measure(cell).split
        if self.design.plan.analysis.unit == "class":
            return context.count_classes(split)
        return context.view(split).num_clusters  # If the plan defines no clusters, each example counts as one.

    def count_examples(self, cell: Cell) -> int:
        n_examples_by_split = self.model_contexts[cell.model].sizes
        return n_examples_by_split[self._catalog.measure(cell).split]

    def has_duplicates(self, cell: Cell) -> bool:
        """Return whether some of the examples that a cell is scored on are duplicates of others."""
        return self.model_contexts[cell.model].view(self._catalog.measure(cell).split).num_duplicates > 0

    def add_command_checkpoint(
        self, origin: str, seed: int, path: Path, legacy_key_parts: dict[str, str] | None
    ) -> None:
        """Validate the checkpoint that a model's command wrote, and add it to `command_checkpoints`.

        `origin` is the model that has the command. `legacy_key_parts` is None unless the command was locked before
        file format 3. Store keys then included some extra values, which are needed to find the results stored under
        them.
        """
        # `_load_network_with_hash` takes the path from this entry.
        self.command_checkpoints[origin, seed] = CommandCheckpoint(path, digest="")
        try:
            for name in self.design.models:
                if self._catalog.origin_model(name) != origin:
                    continue
                with locate_errors_under("models", strip_sweep_label(origin), "checkpoint"):
                    network, digest, _weights_location = self._load_network_with_hash(name, seed)
                    self._check_network(name, network)
                self.command_checkpoints[origin, seed] = CommandCheckpoint(path, digest, legacy_key_parts)
        except InputError:
            del self.command_checkpoints[origin, seed]
            raise

    def _reject_clusters_in_batches(self) -> None:
        """Raise `InputError` if the plan combines clustered examples with test-time adaptation.

        A block of examples may split neither a cluster nor a batch of adaptation, and it cannot keep both whole.
        """
        # These are the cells that use test-time adaptation, or are compared with a cell that does.
        for cell, _batch_size in sorted(self.design.cells_with_batch_sums):
            if self._catalog.is_clustered(cell):
                raise InputError(
                    '"cluster" cannot be combined with test-time adaptation, because each batch mixes the examples of '
                    "many clusters, so that no part of the data is independent of the rest.",
                    'Keep one example of each cluster. Or remove "cluster", and add "analysis: {examples: fixed}" to '
                    "make claims about this test set alone.",
                    code="clusters_with_adaptation",
                ).at("models", cell.model, "data", "cluster")

    def _require_several_batches(self, claim: ResolvedHypothesis) -> None:
        """Raise `InputError` if test-time adaptation puts all examples of a comparison in one batch.

        Examples that are adapted together depend on each other, so a batch counts as one observation. The uncertainty
        from the choice of examples cannot be estimated from a single observation.
        """
        if not self.design.includes_example_uncertainty:
            return
        for comparison in claim.comparisons:
            batch_size = self._catalog.adaptation_batch_size(comparison.cells)
            views = (
                self.model_contexts[cell.model].view(self._catalog.measure(cell).split) for cell in comparison.cells
            )
            if batch_size and any(len(assign_blocks(view, batch_size).unique()) < 2 for view in views):
                raise InputError(
                    f'in "{comparison.label}", all examples are adapted together in one batch of {batch_size:,}, but a '
                    "test needs at least two batches.",
                    "Choose a smaller batch size. If you compare two batch sizes, make one a multiple of the other.",
                    code="too_few_batches",
                ).at("hypotheses", claim.name)

    def _check_network(self, name: str, network: Network) -> None:
        """Record a network's warnings and flaws, and raise if it cannot support the plan's conditions and measures."""
        self.normalize[name] = network.normalize
        self.warnings_by_model[name] |= dict.fromkeys(network.warnings)  # The warnings from building it.
        model = self.design.plan.models[name]
        data = self.data[name]
        if any(
            isinstance(method, UnlearningMethod) and method.norm_mode == "train"
            for method in self._catalog.derivation_methods(name)
        ):
            layers = find_norm_layers(network.module)
            # A norm layer without a `momentum` has no rule for updating its running statistics.
            frozen_layers = [layer for layer in network.norm_layer_names if not hasattr(layers.get(layer), "momentum")]
            if frozen_layers:
                warning = Note(
                    "frozen_norm_layers",
                    '"norm_mode: train" cannot update the running statistics of these frozen layers: '
                    f"{format_list(frozen_layers, 3)}.",
                )
                self.warnings_by_model[name][warning] = None
        self._record_network_flaws(name, (*network.flaws, *data.flaws, *self._ambiguous_scale_flaws(name, network)))
        self._record_network_flaws(name, check_input_gradient(name, network, self))
        if not model.train:
            self._record_network_flaws(name, self._guessed_preprocessing_flaws(name, network))
        conditions = self.design.plan.conditions.values()
        plan_steps = (step for condition in conditions for step in steps_of_condition(condition))
        if any(isinstance(step, MatchFeatures) and step.source == name for step in plan_steps):
            network.require_features()
        # A measure that scores tokens on data without prompts is not an error here. Validating the cell rejects it.
        scored_tokens = (get_scored_tokens(self._catalog.measure(cell), data) for cell in self._cells_by_model[name])
        if get_prompts(data) and any(scored_tokens):
            network.require_causal()  # The language model must not see the tokens that it is to predict.
        for cell in self._cells_by_model[name]:
            measure = self._catalog.measure(cell)
            # `all_steps` lists the steps of the condition, and of any condition that it or the measure refers to.
            # If the network has no norm layer that can be swapped, `all_steps` omits the swap, because its layers
            # match nothing. The swap would then appear to have no effect. To report an error instead, the steps are
            # also checked as the plan writes them.
            swaps_statistics = any(
                isinstance(step, Swap)
                for step in (*self._catalog.steps_as_written(cell), *self._catalog.all_steps(cell))
            )
            # "given" means the statistics in effect under the condition, and "stored" the network's original ones too.
            reads_running_statistics = measure.norm_statistics_used in ("given", "stored")
            if reads_running_statistics or swaps_statistics:
                network.require_swappable()  # Raises unless all running statistics can be estimated and replaced.
            if measure.reads_features:
                network.require_features()

    def _ambiguous_scale_flaws(self, name: str, network: Network) -> Iterator[Flaw]:
        """Yield a flaw if the loader had to guess the scale of the images, and the guess affects the network's inputs.

        Images that are not stored as 8-bit integers may or may not hold pixel levels from 0 to 255. The loader has then
        either divided them by 255 ("unknown_divided") or left them as they are ("unknown_unchanged"). The guess does
        not matter if the inputs are then normalised with the data's own mean and standard deviation.
        """
        model = self.design.plan.models[name]
        data = self.data[name]
        if data.pixel_scale == "unknown_divided":
            changes_inputs = model.data.normalize == "none" and not model.train
        else:
            # `resolve_normalization(None)` is the default for the data.
            has_custom_normalization = (
                model.data.normalize != "none" and network.normalize != data.resolve_normalization(None)
            )
            changes_inputs = (
                data.pixel_scale == "unknown_unchanged"
                and has_custom_normalization
                # Such a small mean and standard deviation imply that the network expects values from 0 to 1.
                and max(*network.normalize.mean, *network.normalize.std) <= 2
            )
        if changes_inputs:
            yield Flaw(
                "The images have values up to 255 but are not stored in 8 bits, and only the author knows which scale "
                "the network expects.",
                'Under "data", add "values: pixels" to divide them by 255, or "values: numbers" to keep them as is.',
                where=("data",),
                code="ambiguous_pixel_scale",
            )

    def _guessed_preprocessing_flaws(self, name: str, network: Network) -> Iterator[Flaw]:
        """Yield a flaw for each choice about the data that hypotest had to guess for a network trained elsewhere."""
        model = self.design.plan.models[name]
        data = self.data[name]
        # Values that are already normalised, and dicts of tensors ("records"), need no `normalize`.
        is_unspecified = model.data.normalize is None and data.value_kind not in ("normalized", "records")
        if is_unspecified and (model.checkpoint or network.normalize == data.resolve_normalization(None)):
            yield Flaw(
                'The plan gives no "normalize", and only the author knows which inputs the checkpoint was trained on.',
                'Under "data", add "normalize: {mean: [...], std: [...]}" with the values that were used in training, '
                'or "normalize: none".',
                where=("data",),
                code="unspecified_normalization",
            )
        if data.is_image_size_guessed:
            problem = "The images have several sizes, and only the author knows which the network was trained on."
            yield Flaw(
                problem,
                'Under "data", add the "size" that was used in training, and "resize" if the images were resized.',
                where=("data",),
                code="unspecified_image_size",
            )
        if model.checkpoint and data.test_split_type == "drawn":  # hypotest drew the test split at random.
            yield Flaw(
                "The data has no test split, so hypotest drew one. The checkpoint may have been trained on it.",
                "Use data that has its own test split. If the checkpoint was trained on none of this data, add "
                '"test_share: 1".',
                accept_name="own_split",  # A plan tolerates this flaw by listing this name under `accept`.
                where=("data",),
            )

    def _record_network_flaws(self, name: str, flaws: Iterable[Flaw]) -> None:
        """Record each flaw of a model's network with the cells that it affects. A flaw that affects none is dropped."""
        for flaw in flaws:
            dependent_cells = (
                cell for cell in self.design.cells if name in (cell.model, *self._catalog.source_models(cell))
            )
            cells = tuple(cell for cell in dependent_cells if self._affects(flaw, cell, name))
            if cells:
                problem = f'Model "{name}": {flaw.problem}'
                where = "models", name, *flaw.where
                self.flaws[replace(flaw, problem=problem, cells=cells, where=where)] = None

    def _affects(self, flaw: Flaw, cell: Cell, name: str) -> bool:
        """Return whether a flaw of model `name` affects a cell that measures it or uses it as a source model."""
        measure = self._catalog.measure(cell)
        cell_steps = self._catalog.steps(cell)
        # An attack uses the network's outputs whatever the measure is. A source model is treated as attacked too.
        is_source_model = cell.model != name
        is_attacked = is_source_model or any(isinstance(step, Attack) for step in cell_steps)
        if flaw.accept_name == "spare_outputs":  # The network has more outputs than the data has classes.
            return is_attacked or measure.uses_class_outputs
        if flaw.accept_name == "sigmoid_outputs":  # The outputs appear to have passed through a sigmoid already.
            return is_attacked or measure.treats_outputs_as_logits
        return True

    def _check_auxiliary_data(self, name: str) -> dict[str, str]:
        """Validate the auxiliary data sets that the model's conditions read, such as one that a swap samples from.

        These are the data sets besides the model's own, which a step calls its `extra_data`. Their hashes are returned
        under keys of the form "CONDITION/STEP_INDEX".
        """
        digests = {}
        for key, step, _ in auxiliary_data_for(self._catalog, self._cells_by_model[name]):
            condition, _, _step_index = key.rpartition("/")
            with locate_errors_under("conditions", condition, *step.extra_data_key_path):
                digests[key] = hash_extra_data(step, self.model_contexts[name])
        return digests

    def _record_flaws_and_warnings(self, name: str, issues: Iterable[Note | Flaw]) -> None:
        """Record flaws, and warnings about the model `name`."""
        for issue in issues:
            if isinstance(issue, Flaw):
                self.flaws[issue] = None
            else:
                self.warnings_by_model[name][issue] = None

    def _check_weights(self, name: str) -> dict[int, str]:
        """Validate a model's network, and return the hash of the weights that each seed loads, if it loads any."""
        model = self.design.plan.models[name]
        if model.train:
            with locate_errors_under("models", name):
                self._record_network_flaws(name, check_seeds_vary_weights(model, self.data[name], self.cache.user_code))
                network = self.create_network(name, seed=0)
                self._check_network(name, network)
            if not model.is_built_in:
                self.initial_weights[name] = fingerprint_weights(network)
            return {}
        if model.command:  # Its checkpoints are validated after the command has written them.
            with locate_errors_under("models", name, "architecture"):
                self._check_network(name, self.create_network(name, seed=0))
            return {}
        digests: dict[Hashable, str] = {}
        first_seed_by_digest: dict[str, int] = {}
        with locate_errors_under("models", name, "checkpoint" if model.checkpoint else "architecture"):
            seeds = model.seeds[:1] if model.seeds_share_weights else model.seeds
            for seed in seeds:
                network, digest, _weights_location = self._load_network_with_hash(name, seed)
                self._check_network(name, network)
                # `weights_key` identifies where the weights come from, so seeds that share a checkpoint share a key.
                digests[weights_key(model, seed)] = digest
                first_seed_by_digest.setdefault(digest, seed)
                if first_seed_by_digest[digest] != seed:
                    raise InputError(
                        f"the checkpoints of seeds {first_seed_by_digest[digest]} and {seed} have identical weights.",
                        "Give each seed its own network. Otherwise one network would count as two observations.",
                        code="identical_checkpoints",
                    )
        return {seed: digests[weights_key(model, seed)] for seed in model.seeds}


def check_input_gradient(name: str, network: Network, inputs: NetworkInputs) -> Iterator[Flaw]:
    """Yield a flaw if the plan relies on a network's input gradient, and that gradient is zero.

    The flaw is yielded only for three uses of the gradient: adversarial training, optimising images to match a target's
    features (`MatchFeatures`), and training with the LIGS (local input gradient similarity) regulariser. Nothing else
    would notice a zero gradient there. An attack that is measured needs no flaw here, because its trials record any
    zero gradients, and the inspector reports them.

    Raises:
        InputError: If the inputs cannot have gradients, or the regulariser's second derivative fails.
    """
    if network.is_built_in:
        return
    design = inputs.design
    catalog = get_network_catalog(design)
    train = design.plan.models[name].train
    measured_steps = [(cell.model, step) for cell in design.cells for step in catalog.steps(cell)]
    # These are the steps that have no trials to record a zero gradient.
    unmonitored_steps = [(model, step) for model in design.models for step in catalog.training_interventions(model)]
    unmonitored_steps += [(model, step) for model, step in measured_steps if isinstance(step, MatchFeatures)]

    def any_uses_gradient(model_steps: list[tuple[str, Step]]) -> bool:
        """Return whether any of the steps takes gradients of the model `name`, as its own or as its source model."""
        return any(
            isinstance(step, InputOptimizationStep) and (step.source or model) == name for model, step in model_steps
        )

    trains_with_ligs = bool(train and train.ligs)
    measure_uses_gradient = any(
        cell.model == name and catalog.measure(cell).uses_input_gradient for cell in design.cells
    )
    if not (trains_with_ligs or measure_uses_gradient or any_uses_gradient(measured_steps + unmonitored_steps)):
        return
    if not network.input_format.has_input_gradients:
        problem = "the plan needs gradients with respect to the inputs, but the inputs are tokens or dicts of tensors."
        remedy = "Use attacks and LIGS only with data in which each example is a single float tensor."
        raise InputError(problem, remedy, code="inputs_lack_gradients")
    data = inputs.load_dataset(name)
    example_indices = probe_indices(len(data.train), data.device)
    images = data.train.inputs(example_indices)
    labels = data.train.targets(example_indices)
    if train:  # Perturb the weights, because a zero-initialised layer blocks gradients only until it is trained.
        network = network.copy()
        for weight in network.module.parameters():
            weight.data += 0.01 * torch.randn(weight.shape, generator=make_generator(0, "self-check")).to(weight.device)
    gradient = compute_input_gradient(
        lambda pixels: data.target_type.example_losses(network(pixels), labels), images
    ).gradient
    if not gradient.any():
        if trains_with_ligs or any_uses_gradient(unmonitored_steps):
            yield Flaw(
                "The network's gradient with respect to its inputs is zero, so adversarial training, a gradient "
                "regulariser, or generating training data from that gradient has no effect.",
                "Remove rounding, detach() and no_grad() from the network's forward pass.",
                accept_name="masked_gradients",
            )
    elif trains_with_ligs:
        with report_user_errors("the network's second derivative", 'Remove "ligs" from its training.'):
            perturbation = torch.full_like(images, 0.01)
            compute_ligs_penalty(network, images, labels, perturbation).backward()
