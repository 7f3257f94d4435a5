"""Load, train or derive the weights of one network, and keep them in the store.

One training run can serve several models, because a model may be an earlier epoch of another. The weights are therefore
stored after each epoch that some model needs. Wherever this module names such an epoch, None means the last one.
A model's option `snapshot_epoch` is the epoch whose weights it takes. It is unrelated to the *resume snapshot*, which
is the training state from which an interrupted run continues.

The `version_hash` that many methods take is the hash of the plan's version, which is recorded with whatever is stored.
"""

import functools
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext

import torch

from hypotest.lab.conditions import prepare_training_split
from hypotest.lab.conditions.base import StepContext
from hypotest.lab.device import describe_device
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.memory import explain_out_of_memory
from hypotest.lab.models.network import Network
from hypotest.lab.randomness import derive_replica_seed
from hypotest.lab.training.loop import train
from hypotest.lab.training.snapshots import completed_epochs
from hypotest.lab.unlearning import unlearn
from hypotest.lab.weight_functions import apply_weight_function
from hypotest.runner.store import compute_store_key
from hypotest.sources.networks.collector.artifacts import Artifact, TensorStore
from hypotest.sources.networks.collector.costs import attack_costs, training_cost_per_example
from hypotest.sources.networks.collector.inputs import NetworkInputs
from hypotest.sources.networks.collector.source_images import SourceModels, StoreBackedServices
from hypotest.sources.networks.keys import architecture_key, condition_key
from hypotest.spec.conditions.base import Step
from hypotest.spec.errors import locate_errors_at
from hypotest.spec.formatting import strip_sweep_label
from hypotest.spec.measures.base import CostsByKey
from hypotest.spec.notes import Note
from hypotest.spec.options import HashableArguments
from hypotest.spec.progress import ProgressReporter
from hypotest.trials.manifest import format_model_warnings


class NetworkWeights:
    """The weights of one model and seed.

    A derived model's weights, such as an unlearned model's, are keyed by the hash of its base's weights. They are
    therefore never reused after the base has been trained again with another result. The weights of an intermediate
    epoch are stored when training reaches that epoch.

    Args:
        model: The model's name.
        seed: The seed.
        inputs: The design's data and networks.
        store: The study's store.
        requesting_model: If these weights are needed as the base of a derived model, the name of that model.

    Attributes:
        key_parts: The values that start every store key of this network.
        digest: The hash of the weights, or None while they do not exist.
        diverged: Whether the stored weights contain NaN.
        device_name: The device on which the stored weights were computed.
    """

    def __init__(
        self, model: str, seed: int, inputs: NetworkInputs, store: TensorStore, requesting_model: str | None = None
    ) -> None:
        self._model = model
        self._seed = seed
        self._requesting_model = requesting_model or model
        self._inputs = inputs
        self._store = store
        self._options = inputs.catalog.model_options[model]
        self._data = inputs.load_dataset(self._requesting_model)
        # A derived model names its base under `from`. Its `derivation` is the unlearning method or the user's function
        # that turns the base's weights into its own.
        base = self._options.from_ if self._options.derivation else None
        self._base = NetworkWeights(base, seed, inputs, store, self._requesting_model) if base else None
        self._origin_model = inputs.catalog.origin_model(model)
        # The steps of the condition under which the model is trained, such as an attack.
        self._training_interventions = () if base else inputs.catalog.training_interventions(model)
        self._source_models = self.source_models_for(self._training_interventions)
        # This is set if the user's own command trained the origin model and wrote its weights.
        checkpoint = inputs.command_checkpoints.get((self._origin_model, seed))
        key_parts = list(architecture_key(inputs.catalog, model))
        # If a command that writes checkpoints was locked by an earlier release, its results are stored under keys with
        # some extra values. These must still be added for the results to be found.
        if checkpoint and checkpoint.legacy_key_parts:
            key_parts.append(HashableArguments(checkpoint.legacy_key_parts))
        key_parts += [self._data.digest, self._options.data.normalize, seed]
        # These are the hashes of a transformers model's configuration and of the table that text data was read from.
        # Empty hashes are left out, so that other networks have the same keys as in earlier releases.
        key_parts += filter(None, [inputs.hashes[self._requesting_model].hub_config, self._data.table_digest])
        self.key_parts: tuple[object, ...] = tuple(key_parts)
        self.digest = None if base else inputs.loaded_weights_hash(self._requesting_model, seed)
        self.diverged = False
        self.device_name = ""

    @property
    def equals_base(self) -> bool:
        """Whether the weights have the same hash as the base model's.

        This can be False although the weights are equal. If the base was loaded from a checkpoint, its hash is that of
        the file's tensors, which may differ from the module's state dict, for example in their names.
        """
        return self._base is not None and self.digest == self._base.digest

    def source_models_for(self, steps: Iterable[Step]) -> SourceModels:
        """Return the source models on which these steps compute attacks or derived data for this network."""
        make_weights = functools.partial(NetworkWeights, inputs=self._inputs, store=self._store)
        return SourceModels(steps, self._seed, self._inputs, make_weights)

    def put(
        self, key: str | None, tensors: Mapping[str, torch.Tensor], version_hash: str, replace: bool = False
    ) -> Artifact:
        """Store tensors that were computed with this network, and record the device."""
        assert key
        return self._store.put(key, tensors, version_hash, describe_device(self._data.device), replace=replace)

    def refresh(self) -> None:
        """Look up these weights, and the weights that they depend on, in the store."""
        self._source_models.refresh()
        if self._base:
            self._base.refresh()
            self.digest = None
        stored = self._store.get(self._weights_key())
        if stored:
            self._set_attributes_from(stored)

    def remaining_costs(self, split_sizes: Mapping[str, int]) -> CostsByKey:
        """Return the costs of the remaining training or unlearning. Source models are counted separately.

        Each cost has a key that identifies the work, so that work which several models share is counted once.
        """
        if self.digest:
            return {}
        if self._base:
            method = self._options.unlearn
            cost = method.estimate_cost(split_sizes[method.forget], split_sizes.get(method.retain, 0)) if method else 0
            return self._base.remaining_costs(split_sizes) | {(self._model, self._seed): cost}
        options = self._options.train
        snapshot = self._store.get(self._resume_snapshot_key())
        assert options
        epochs = options.epochs - (completed_epochs(snapshot.tensors) if snapshot else 0)
        # A white-box attack is made anew on each batch, and so is part of the training cost.
        one_time_steps = tuple(step for step in self._training_interventions if not step.is_white_box)
        training_cost = (
            training_cost_per_example(options, self._training_interventions) * epochs * split_sizes[options.split]
        )
        # The remaining attacks are made on a source model, and all networks share their images. Their costs are
        # therefore not keyed by this network.
        one_time_costs = attack_costs(one_time_steps, [options.split], split_sizes, self._seed, network_key=None)
        return one_time_costs | {(self.key_parts, options, self._training_interventions): training_cost}

    def get_network(self, version_hash: str, progress: ProgressReporter) -> Network:
        """Return the network with these weights. If they are not stored, train or derive them first."""
        if not (self._base or self._options.train):
            return self._inputs.load_network(self._requesting_model, self._seed)
        stored = self._store.get(self._weights_key())
        if stored is None:
            stored = (
                self._derive(self._base, version_hash, progress) if self._base else self._train(version_hash, progress)
            )
        if not self._base and self._options.snapshot_epoch is None:
            self._store.discard(str(self._resume_snapshot_key()))  # The finished run needs no resuming.
        self._set_attributes_from(stored)
        return self._inputs.create_network(self._requesting_model, self._seed, stored.tensors)

    @property
    def _label(self) -> str:
        return f"{self._model}, seed {self._seed}"

    def _weights_key(self) -> str | None:
        """Return the store key of the weights, or None if they are loaded or depend on weights not yet made."""
        if self._base:
            # A base may itself be derived. The last method in the chain is the one that makes this model from its base.
            method = self._inputs.catalog.derivation_methods(self._model)[-1]
            return (
                compute_store_key("weights", self.key_parts, self._base.digest, method) if self._base.digest else None
            )
        return self._training_key("weights", self._options.snapshot_epoch) if self._options.train else None

    def _resume_snapshot_key(self) -> str | None:
        """Return the store key of the snapshot from which an interrupted training run resumes."""
        return self._training_key(key_prefix="training")

    def _training_key(self, key_prefix: str, epoch: int | None = None) -> str | None:
        """Return a store key for this training run, or None while one of its source models has no weights.

        `key_prefix` is "weights" for the weights after `epoch` (by default the last), or "training" for the resume
        snapshot.
        """
        # Only a network that the user's own function builds has an entry here, with the hash of its initial weights.
        initial_weights = self._inputs.initial_weights.get(self._requesting_model)
        source_model_key_parts = self._source_models.key_parts(self._training_interventions)
        extra_parts: list[object] = []
        if initial_weights:
            extra_parts.append(initial_weights.digest)
        if self._training_interventions:
            extra_parts += [condition_key(self._inputs.catalog, self._training_interventions), source_model_key_parts]
        if epoch is not None:
            extra_parts += ["epoch", epoch]
        return (
            None
            if source_model_key_parts is None
            else compute_store_key(key_prefix, self.key_parts, self._options.train, *extra_parts)
        )

    def _set_attributes_from(self, stored: Artifact) -> None:
        self.digest = stored.digest
        self.device_name = stored.device
        self.diverged = any(tensor.isnan().any() for tensor in stored.tensors.values())

    def _lock_if_shared(self, key: str | None, progress: ProgressReporter) -> AbstractContextManager[None]:
        """Return a lock on `key` if the weights belong to a source model, which other workers may need too."""
        design = self._inputs.design
        catalog = self._inputs.catalog
        if not (key and any(catalog.origin_model(source) == self._origin_model for source in design.source_models)):
            return nullcontext()
        return self._store.exclusive_access(
            key, functools.partial(progress.begin, f"{self._label}: waiting for another worker")
        )

    def _train(self, version_hash: str, progress: ProgressReporter) -> Artifact:
        self._source_models.ensure_weights(version_hash, progress)
        with self._lock_if_shared(self._training_key("weights"), progress):
            stored = self._store.get(self._weights_key())
            if stored:  # Another worker was faster.
                return stored
            weights_by_epoch = self._run_training(self._missing_epochs(), version_hash, progress)
            self._store.discard(str(self._resume_snapshot_key()))
        return weights_by_epoch[self._options.snapshot_epoch]

    def _missing_epochs(self) -> set[int | None]:
        """Return the epochs after which weights are needed but not stored. None stands for the last epoch."""
        catalog = self._inputs.catalog
        models_with_same_origin = [
            name for name in self._inputs.design.models if catalog.origin_model(name) == self._origin_model
        ]
        needed_epochs = {None, *(catalog.model_options[name].snapshot_epoch for name in models_with_same_origin)}
        return {self._options.snapshot_epoch} | {
            epoch for epoch in needed_epochs if not self._store.get(self._training_key("weights", epoch))
        }

    def _run_training(
        self, missing_epochs: set[int | None], version_hash: str, progress: ProgressReporter
    ) -> dict[int | None, Artifact]:
        """Train until the weights of all `missing_epochs` are stored, resuming from a snapshot if possible."""
        options = self._options.train
        assert options
        weights_by_epoch: dict[int | None, Artifact] = {}
        cost_per_example = training_cost_per_example(options, self._training_interventions)
        origin_label = f"{self._origin_model}, seed {self._seed}"

        def advance_progress(n_images: int) -> None:
            progress.advance(cost_per_example * n_images)

        def warn(warning: Note) -> None:
            progress.warn(*format_model_warnings({self._origin_model: [warning]}))

        def on_epoch_end(n_finished_epochs: int) -> bool:
            """Store the weights if this epoch is needed, and return whether to go on training."""
            epoch = None if n_finished_epochs == options.epochs else n_finished_epochs
            if epoch in missing_epochs:
                weights_by_epoch[epoch] = self.put(
                    self._training_key("weights", epoch), network.module.state_dict(), version_hash
                )
            return len(weights_by_epoch) < len(missing_epochs)

        snapshot = self._store.get(self._resume_snapshot_key())
        # Training cannot resume from a snapshot that is later than an epoch whose weights are still needed.
        snapshot_is_too_late = snapshot is not None and any(
            epoch is not None and epoch < completed_epochs(snapshot.tensors) for epoch in missing_epochs
        )
        resume_state = snapshot.tensors if snapshot and not snapshot_is_too_late else None
        progress_label = f"{origin_label}: training" + (
            f", from epoch {completed_epochs(resume_state) + 1}" if resume_state else ""
        )
        progress.begin(progress_label)
        network = self._inputs.create_network(self._requesting_model, self._seed)
        # A replica is an independent repetition of the training under the same seed, so it needs a seed of its own.
        training_seed = derive_replica_seed(self._seed, self._options.replica)
        # This raises if a user-defined network now gets other initial weights than when the study's run began.
        self._inputs.check_initial_weights(self._requesting_model)
        resume_snapshot_key = self._resume_snapshot_key()
        device = describe_device(self._data.device)
        assert resume_snapshot_key
        # Through this object, the training steps reach the source models and the images that are already stored.
        services = StoreBackedServices(
            self._source_models, self._data, self._store, version_hash, progress, origin_label
        )
        user_code = self._inputs.cache.user_code  # This loads the user's Python files and calls their functions.
        with (
            explain_out_of_memory(origin_label, advise_smaller_batch_for="training"),
            locate_errors_at("models", self._origin_model),
        ):
            unmodified = IntervenedModel(network, self._data, self._seed)
            images, attack = prepare_training_split(
                self._training_interventions,
                options.split,
                unmodified,
                StepContext(user_code, on_progress=progress.advance, services=services),
            )
            if self._training_interventions:  # Making the training images may have changed the progress message.
                progress.begin(progress_label)
            with self._store.background_writer(resume_snapshot_key, version_hash, device) as save_snapshot:
                train(
                    network,
                    images,
                    options,
                    training_seed,
                    on_progress=advance_progress,
                    resume=resume_state,
                    save_snapshot=save_snapshot,
                    warn=warn,
                    attack=attack,
                    on_epoch=on_epoch_end,
                )
        return weights_by_epoch

    def _derive(self, base: "NetworkWeights", version_hash: str, progress: ProgressReporter) -> Artifact:
        """Apply the model's unlearning method or function to its base network, and store the weights."""
        network = base.get_network(version_hash, progress)
        options = self._options
        user_code = self._inputs.cache.user_code
        key = self._weights_key()
        with self._lock_if_shared(key, progress):
            # Another worker may have stored the derived weights. They may also remain from an earlier run, if the base
            # has just been trained again with the same result.
            stored = self._store.get(key)
            if stored:
                return stored
            if options.unlearn:
                progress.begin(f"{self._label}: unlearning")
                with (
                    explain_out_of_memory(self._label, advise_smaller_batch_for="unlearning"),
                    locate_errors_at("models", self._model, "unlearn"),
                ):
                    unlearn(network, self._data, options.unlearn, self._seed, user_code, progress.advance)
            elif options.apply:
                function_name = options.apply.function_reference
                progress.begin(f"{self._label}: {function_name}")
                with (
                    explain_out_of_memory(self._label),
                    locate_errors_at("models", strip_sweep_label(self._model), "apply"),
                ):
                    apply_weight_function(network, self._data, options.apply, self._seed, user_code)
            return self.put(key, network.module.state_dict(), version_hash)
