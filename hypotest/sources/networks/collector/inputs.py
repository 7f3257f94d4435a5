"""The data and networks of a design's models, held to the digests that the run noted in the lock."""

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
from hypotest.sources.networks.collector.cache import Cache
from hypotest.sources.networks.collector.start import Made, Start
from hypotest.spec.conditions.corruption import Corruption
from hypotest.spec.data import HUB, Data
from hypotest.spec.errors import RunError, blame


def start_of(network: Network) -> Start:
    state, sketch = network.module.state_dict(), []
    for tensor in state.values():
        values = tensor.cpu().flatten().double().nan_to_num(0, 0, 0)
        size = values.norm() + 1e-6
        sketch.append(float(values @ torch.arange(len(values)).double().square().sin() / size + size.log()))
    return Start(tensor_digest(state), tuple(sketch))


class Inputs:
    """Files are read when they are first asked for, so a worker reads only those of its own models."""

    def __init__(
        self, design: Design, cache: Cache, digests: dict[str, InputDigests], starts: dict[str, Start]
    ) -> None:
        self.design = design
        self._catalog = catalog_of(design)
        self.cache = cache
        self.digests = digests
        self.starts = starts
        """The initial weights of the user's networks that are trained here."""
        self.made: dict[tuple[str, int], Made] = {}
        """The checkpoints that commands have written, by the model that has the command, and by seed."""

    @cached_property
    def catalog(self) -> NetworkCatalog:
        """It knows the other data sets that conditions read by their contents, as the store's keys must."""
        drawn = self._catalog.other_data
        return self._catalog.knowing({drawn[k].source: d for i in self.digests.values() for k, d in i.others.items()})

    def other_data(self, options: Data) -> Dataset:
        self._require_unchanged(options, (data := self.cache.data(options)).digest)
        return data

    def corrupted(self, step: Corruption) -> CorruptedFile:
        assert step.other_data
        self._require_unchanged(step.other_data, (file := self.cache.corrupted(step.other_data.path)).digest)
        return file

    def _require_unchanged(self, options: Data, digest: str) -> None:
        if digest != self.catalog.content_of(options):
            raise RunError(f"The data {options.title} changed during the run. Run the command again once it is final.")

    def dataset(self, model: str) -> Dataset:
        with blame("models", model, "data"):
            data = self.cache.data(self.design.plan.models[model].data)
        if (known := self.digests.get(model)) and (data.digest, data.table_digest) != (known.data, known.columns):
            raise RunError(
                f'The data of model "{model}" is not what it was when the run began: its files changed, or it comes '
                "out differently each time that it is read. Run the command again once it is fixed."
            )
        return data

    def network(self, model: str, seed: int, weights: Weights | None = None, source: object = "") -> Network:
        """The network with `weights`, or else with those that the architecture comes with."""
        options = self.design.plan.models[model]
        return build_network(options, self.dataset(model), seed, weights, source, self.cache.code)

    def revision(self, model: str) -> str:
        options = self.design.plan.models[model]
        is_from_hub = options.architecture.startswith(HUB)
        return Repository(options.architecture, self.cache.locate, options.options).revision if is_from_hub else ""

    def check_start(self, model: str) -> None:
        if expected := self.starts.get(model):
            found = start_of(self.network(model, 0)).sketch
            pairs = zip(found, expected.sketch, strict=False)
            if len(found) != len(expected.sketch) or any(abs(one - other) > 1e-4 for one, other in pairs):
                raise RunError(
                    f'The initial weights of model "{model}" are not those that the run began with. A file that its '
                    "function reads may have changed. Run the command again once that is final."
                )

    def digest_of(self, model: str, seed: int) -> str | None:
        """That of the weights which the model, or its origin, loads."""
        made = self.made.get((self._catalog.lineage(model)[-1], seed))
        return made.digest if made else self.digests[model].weights.get(seed)

    def loaded(self, model: str, seed: int) -> Network:
        """The network that was checked at the start, read again so that only one is held at a time."""
        network, digest, source = self._load(model, seed)
        if digest != self.digest_of(model, seed):
            raise RunError(f"{source} changed during the run. Run the command again once it is final.")
        return network

    def _load(self, name: str, seed: int) -> tuple[Network, str, Path | str]:
        """A network that is not trained here, the digest of its weights, and where they are from."""
        model = self.design.plan.models[name]
        if model.pretrained:
            network = self.network(name, seed)
            return network, tensor_digest(network.module.state_dict()), model.architecture
        made = self.made.get((self._catalog.lineage(name)[-1], seed))
        path = made.path if made else self.cache.locate(model.checkpoint_of(seed))
        weights = read_checkpoint(path)
        return self.network(name, seed, weights, path), tensor_digest(weights), path
