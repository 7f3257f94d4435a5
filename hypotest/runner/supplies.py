"""The data and networks of a design's models, held to the digests that the run noted in the lock."""

from pathlib import Path

from hypotest.lab.building import build_network
from hypotest.lab.data import Dataset
from hypotest.lab.digests import tensor_digest
from hypotest.lab.network import Network
from hypotest.lab.weights.checkpoints import Weights, read_checkpoint
from hypotest.plan.design import Design
from hypotest.plan.lab_catalog import LabCatalog
from hypotest.plan.lock import Inputs
from hypotest.runner.library import Library
from hypotest.spec.errors import RunError, blame


class Supplies:
    """Files are read when they are first asked for, so a worker reads only those of its own models."""

    def __init__(self, design: Design, library: Library, inputs: dict[str, Inputs], starts: dict[str, str]) -> None:
        assert isinstance(design.catalog, LabCatalog)
        self.design = design
        self.catalog = design.catalog
        self.library = library
        self.inputs = inputs
        self.starts = starts
        """For the user's networks that are trained here, a digest of initial weights, which may come from a file."""

    def dataset(self, model: str) -> Dataset:
        with blame("models", model, "data"):
            data = self.library.data(self.design.plan.models[model].data)
        if model in self.inputs and data.digest != self.inputs[model].data:
            raise RunError(
                f'The data of model "{model}" is not what it was when the run began: its files changed, or it comes '
                "out differently each time that it is read. Run the command again once it is fixed."
            )
        return data

    def network(self, model: str, seed: int, weights: Weights | None = None, source: object = "") -> Network:
        """With `weights`, or else with those that the architecture comes with."""
        options = self.design.plan.models[model]
        return build_network(options, self.dataset(model), seed, weights, source, self.library.code)

    def loaded(self, model: str, seed: int) -> Network:
        """The network that was checked at the start, read again so that only one is held at a time."""
        network, digest, source = self._load(model, seed)
        if digest != self.inputs[model].weights[seed]:
            raise RunError(f"{source} changed during the run. Run the command again once it is final.")
        return network

    def _load(self, name: str, seed: int) -> tuple[Network, str, Path | str]:
        """A network that is not trained here, the digest of its weights, and where they are from."""
        model = self.design.plan.models[name]
        if model.pretrained:
            network = self.network(name, seed)
            return network, tensor_digest(network.module.state_dict()), model.architecture
        path = self.library.locate(model.checkpoint_of(seed))
        weights = read_checkpoint(path)
        return self.network(name, seed, weights, path), tensor_digest(weights), path
