"""Load the data and networks of a design, and check them against the hashes that the run recorded in the lock."""

from functools import cached_property
from pathlib import Path

import torch

from hypotest.lab.data.dataset import Dataset
from hypotest.lab.data.readers.corrupted import CorruptedFile
from hypotest.lab.direction_files import hash_direction
from hypotest.lab.hashing import hash_tensors
from hypotest.lab.hub import HubRepository
from hypotest.lab.models.building import build_network
from hypotest.lab.models.network import Network
from hypotest.lab.models.weights.checkpoints import Weights, read_checkpoint
from hypotest.plan.design import Design
from hypotest.registration.entries import InputDigests
from hypotest.sources.networks.catalog import NetworkCatalog, get_network_catalog
from hypotest.sources.networks.collector.cache import ResourceCache
from hypotest.sources.networks.collector.weight_records import CommandCheckpoint, InitialWeights
from hypotest.sources.networks.files import find_auxiliary_data
from hypotest.spec.conditions.corruption import Corruption
from hypotest.spec.data import HUB_PREFIX, DataOptions
from hypotest.spec.errors import RunError, locate_errors_under

_FINGERPRINT_TOLERANCE = 1e-4


def fingerprint_weights(network: Network) -> InitialWeights:
    """Return the exact hash of a network's weights, and a summary of each tensor that tolerates rounding.

    Two machines may round the same initial weights differently, which changes the hash but hardly the summaries. Each
    summary is one number: the projection of the normalised tensor on a fixed pseudo-random vector, plus its log norm.
    """
    state = network.module.state_dict()
    projections = []
    for tensor in state.values():
        values = tensor.cpu().flatten().double().nan_to_num(nan=0, posinf=0, neginf=0)
        norm = values.norm() + 1e-6
        fixed_vector = torch.arange(len(values)).double().square().sin()  # sin(i²) looks random without a seed.
        projections.append(float(values @ fixed_vector / norm + norm.log()))
    return InitialWeights(hash_tensors(state), tuple(projections))


class NetworkInputs:
    """The datasets and networks of a design's models.

    Files are read on first use, so a worker reads only those of its own models. A file that no longer matches its hash
    raises `RunError`.
    """

    def __init__(
        self,
        design: Design,
        cache: ResourceCache,
        hashes: dict[str, InputDigests],
        initial_weights: dict[str, InitialWeights],
    ) -> None:
        self.design = design
        self._catalog = get_network_catalog(design)
        """Unlike `catalog`, this identifies auxiliary datasets by their paths, so it needs no hashes."""
        self.cache = cache
        self.hashes = hashes
        """The hashes of each model's data and checkpoints when the run began."""
        self.initial_weights = initial_weights
        """The fingerprint of each user-defined network that hypotest trains."""
        self.command_checkpoints: dict[tuple[str, int], CommandCheckpoint] = {}
        """For models that the user's own command trains, the checkpoints that it wrote, keyed by model and seed."""

    @cached_property
    def catalog(self) -> NetworkCatalog:
        """The catalog, with each auxiliary dataset identified by its hash instead of its path, for use in store keys.

        An auxiliary dataset is one that a condition reads besides the model's own.
        """
        options_by_key = find_auxiliary_data(self._catalog.plan)
        # A dataset's `content_key` is made of those of its options that decide which examples and labels are read.
        digest_by_content_key = {}
        for model_hashes in self.hashes.values():
            for key, digest in model_hashes.auxiliary_data.items():
                digest_by_content_key[options_by_key[key].content_key] = digest
        hashes_with_auxiliary_data = self._catalog.hashes.with_files(file_hashes=digest_by_content_key)
        return self._catalog.with_hashes(hashes_with_auxiliary_data)

    def load_auxiliary_data(self, options: DataOptions) -> Dataset:
        """Return a dataset that a condition reads besides the model's own."""
        data = self.cache.load_dataset(options)
        self._require_unchanged(options, data.digest)
        return data

    def load_corrupted(self, step: Corruption) -> CorruptedFile:
        """Return the file of corrupted images that a step names."""
        assert step.extra_data  # These are the options of the step's auxiliary dataset, which is that file.
        file = self.cache.load_corrupted(step.extra_data.path)
        self._require_unchanged(step.extra_data, file.digest)
        return file

    def load_direction(self, path: str) -> torch.Tensor:
        """Return the vector in a file that a step names."""
        vector = self.cache.load_direction(path)
        # The catalog keeps the hash of a direction's file among those of the auxiliary datasets.
        self._require_unchanged(DataOptions(path=path), hash_direction(vector))
        return vector

    def _require_unchanged(self, options: DataOptions, digest: str) -> None:
        if digest != self.catalog.hashes.data_hash(options):
            data_name = options.title
            raise RunError(
                f"The data {data_name} changed during the run. Run the command again when the data is final.",
                code="data_changed_during_run",
            )

    def load_dataset(self, model: str) -> Dataset:
        """Return a model's dataset."""
        with locate_errors_under("models", model, "data"):
            data = self.cache.load_dataset(self.design.plan.models[model].data)
        expected = self.hashes.get(model)
        # Data that comes from a table of texts has a second hash, which covers all columns of the table.
        if expected and (data.digest, data.table_digest) != (expected.data, expected.all_text_columns):
            raise RunError(
                f'The data of model "{model}" has changed since the run began. Either its files were modified, or '
                "loading it is not deterministic. Fix the cause, and run the command again.",
                code="data_changed_during_run",
            )
        return data

    def create_network(
        self, model: str, seed: int, weights: Weights | None = None, weights_label: object = ""
    ) -> Network:
        """Build a model's network with `weights`, or else with the architecture's own initial or pretrained weights.

        `weights_label` names the weights in error messages, for example by the path of their checkpoint.
        """
        options = self.design.plan.models[model]
        return build_network(options, self.load_dataset(model), seed, weights, weights_label, self.cache.user_code)

    def hub_revision(self, model: str) -> str:
        """Return the revision of the model's Hugging Face repository, or "" if it has none."""
        architecture = self.design.plan.models[model].architecture
        if not architecture.startswith(HUB_PREFIX):
            return ""
        architecture_options = self.design.plan.models[model].options
        return HubRepository(architecture, self.cache.resolve_path, architecture_options).revision

    def check_initial_weights(self, model: str) -> None:
        """Raise `RunError` if a user-defined network gets other initial weights than when the run began."""
        expected = self.initial_weights.get(model)
        if not expected:
            return
        actual = fingerprint_weights(self.create_network(model, seed=0)).fingerprint
        pairs = zip(actual, expected.fingerprint, strict=False)
        if len(actual) != len(expected.fingerprint) or any(
            abs(now - before) > _FINGERPRINT_TOLERANCE for now, before in pairs
        ):
            raise RunError(
                f'The initial weights of model "{model}" have changed since the run began. The function that builds '
                "the network may read a file that was modified. Run the command again when that file is final.",
                code="initial_weights_changed",
            )

    def loaded_weights_hash(self, model: str, seed: int) -> str | None:
        """Return the hash of the weights that are loaded for this model or its base, or None if it is trained."""
        checkpoint = self.command_checkpoints.get((self._catalog.origin_model(model), seed))
        return checkpoint.digest if checkpoint else self.hashes[model].weights.get(seed)

    def load_network(self, model: str, seed: int) -> Network:
        """Load a network, and check that its weights are the ones that were validated before the run.

        The validated networks are not kept, so that only one network is in memory at a time.
        """
        network, digest, weights_label = self._load_network_with_hash(model, seed)
        if digest != self.loaded_weights_hash(model, seed):
            raise RunError(
                f"{weights_label} changed during the run. Run the command again when the weights are final.",
                code="weights_changed_during_run",
            )
        return network

    def _load_network_with_hash(self, name: str, seed: int) -> tuple[Network, str, Path | str]:
        """Load a network that hypotest does not train. Return it, the hash of its weights, and where they are from."""
        model = self.design.plan.models[name]
        if model.pretrained:
            network = self.create_network(name, seed)
            return network, hash_tensors(network.module.state_dict()), model.architecture
        checkpoint = self.command_checkpoints.get((self._catalog.origin_model(name), seed))
        path = checkpoint.path if checkpoint else self.cache.resolve_path(model.checkpoint_path(seed))
        weights = read_checkpoint(path)
        return self.create_network(name, seed, weights, path), hash_tensors(weights), path
