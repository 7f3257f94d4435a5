"""Load the data and networks of a design, and check them against the hashes that the run recorded in the lock."""

from functools import cached_property
from pathlib import Path

import torch

from hypotest.lab.data.dataset import Dataset
from hypotest.lab.data.readers.corrupted import CorruptedFile
from hypotest.lab.digests import tensor_digest
from hypotest.lab.hub import Repository
from hypotest.lab.models.building import build_network
from hypotest.lab.models.network import Network
from hypotest.lab.models.weights.checkpoints import Weights, read_checkpoint
from hypotest.plan.design import Design
from hypotest.registration.entries import InputDigests
from hypotest.sources.networks.catalog import NetworkCatalog, catalog_of
from hypotest.sources.networks.collector.assignment import Made, Start
from hypotest.sources.networks.collector.cache import Cache
from hypotest.spec.conditions.corruption import Corruption
from hypotest.spec.data import HUB, Data
from hypotest.spec.errors import RunError, blame


def start_of(network: Network) -> Start:
    """Return the exact hash of a network's weights, and a summary of each tensor that tolerates rounding.

    The summary is the projection of the normalised tensor on a fixed pseudo-random vector, plus its log norm.
    """
    state = network.module.state_dict()
    projections = []
    for tensor in state.values():
        values = tensor.cpu().flatten().double().nan_to_num(0, 0, 0)
        norm = values.norm() + 1e-6
        projections.append(float(values @ torch.arange(len(values)).double().square().sin() / norm + norm.log()))
    return Start(tensor_digest(state), tuple(projections))


class Inputs:
    """The datasets and networks of a design's models.

    Files are read on first use, so a worker reads only those of its own models. A file that no longer matches its hash
    raises `RunError`.
    """

    def __init__(
        self, design: Design, cache: Cache, digests: dict[str, InputDigests], starts: dict[str, Start]
    ) -> None:
        self.design = design
        self._catalog = catalog_of(design)
        self.cache = cache
        self.digests = digests
        """The hashes of each model's data and checkpoints when the run began."""
        self.starts = starts
        """The fingerprint of each user-defined network that hypotest trains."""
        self.made: dict[tuple[str, int], Made] = {}
        """The checkpoints that commands have written, keyed by the model that has the command and by seed."""

    @cached_property
    def catalog(self) -> NetworkCatalog:
        """The catalog, with auxiliary datasets identified by their contents, as store keys require."""
        auxiliary = self._catalog.other_data
        contents = {}
        for model_hashes in self.digests.values():
            for key, digest in model_hashes.others.items():
                contents[auxiliary[key].source] = digest
        return self._catalog.knowing(contents)

    def other_data(self, options: Data) -> Dataset:
        """Return a dataset that a condition reads besides the model's own."""
        data = self.cache.data(options)
        self._require_unchanged(options, data.digest)
        return data

    def corrupted(self, step: Corruption) -> CorruptedFile:
        """Return the file of corrupted images that a step names."""
        assert step.other_data
        file = self.cache.corrupted(step.other_data.path)
        self._require_unchanged(step.other_data, file.digest)
        return file

    def _require_unchanged(self, options: Data, digest: str) -> None:
        if digest != self.catalog.content_of(options):
            raise RunError(f"The data {options.title} changed during the run. Run the command again once it is final.")

    def dataset(self, model: str) -> Dataset:
        """Return a model's dataset."""
        with blame("models", model, "data"):
            data = self.cache.data(self.design.plan.models[model].data)
        expected = self.digests.get(model)
        if expected and (data.digest, data.table_digest) != (expected.data, expected.columns):
            raise RunError(
                f'The data of model "{model}" is not what it was when the run began: its files changed, or it comes '
                "out differently each time that it is read. Run the command again once it is fixed."
            )
        return data

    def network(self, model: str, seed: int, weights: Weights | None = None, source: object = "") -> Network:
        """Build a model's network with `weights`, or else with the architecture's own initial or pretrained weights.

        `source` says where the weights came from, for error messages.
        """
        options = self.design.plan.models[model]
        return build_network(options, self.dataset(model), seed, weights, source, self.cache.code)

    def revision(self, model: str) -> str:
        """Return the revision of the model's Hugging Face repository, or "" if it has none."""
        options = self.design.plan.models[model]
        is_from_hub = options.architecture.startswith(HUB)
        return Repository(options.architecture, self.cache.locate, options.options).revision if is_from_hub else ""

    def check_start(self, model: str) -> None:
        """Raise `RunError` if a user-defined network gets other initial weights than when the run began."""
        expected = self.starts.get(model)
        if not expected:
            return
        actual = start_of(self.network(model, 0)).sketch
        pairs = zip(actual, expected.sketch, strict=False)
        if len(actual) != len(expected.sketch) or any(abs(now - before) > 1e-4 for now, before in pairs):
            raise RunError(
                f'The initial weights of model "{model}" are not those that the run began with. A file that its '
                "function reads may have changed. Run the command again once that is final."
            )

    def digest_of(self, model: str, seed: int) -> str | None:
        """Return the hash of the weights that the model or its origin loads, or None if it loads none."""
        checkpoint = self.made.get((self._catalog.lineage(model)[-1], seed))
        return checkpoint.digest if checkpoint else self.digests[model].weights.get(seed)

    def loaded(self, model: str, seed: int) -> Network:
        """Load a network that the preflight checked. It is read again so that only one is in memory at a time."""
        network, digest, source = self._load(model, seed)
        if digest != self.digest_of(model, seed):
            raise RunError(f"{source} changed during the run. Run the command again once it is final.")
        return network

    def _load(self, name: str, seed: int) -> tuple[Network, str, Path | str]:
        """Load a network that hypotest does not train. Return it, the hash of its weights, and their origin."""
        model = self.design.plan.models[name]
        if model.pretrained:
            network = self.network(name, seed)
            return network, tensor_digest(network.module.state_dict()), model.architecture
        checkpoint = self.made.get((self._catalog.lineage(name)[-1], seed))
        path = checkpoint.path if checkpoint else self.cache.locate(model.checkpoint_of(seed))
        weights = read_checkpoint(path)
        return self.network(name, seed, weights, path), tensor_digest(weights), path
