"""The networks on which images are made for other models, and those images in the store."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

from hypotest.lab.data.dataset import Dataset, Split
from hypotest.lab.device import describe_device
from hypotest.lab.models.network import Network
from hypotest.lab.outside import Made
from hypotest.runner.store import recipe_key
from hypotest.sources.networks.collector.artifacts import TensorStore
from hypotest.sources.networks.collector.inputs import Inputs
from hypotest.spec.conditions.corruption import Corruption
from hypotest.spec.conditions.kind import Step, sources
from hypotest.spec.progress import Gauge


class SourceWeights(Protocol):
    """The weights of a source, which may themselves have been trained on made images."""

    recipe: tuple[object, ...]
    digest: str | None
    diverged: bool

    def look_up(self) -> None: ...

    def network(self, version: str, gauge: Gauge) -> Network: ...


class SourceModels:
    """The source models of one seed. What is made with them is keyed by the digests of their weights."""

    def __init__(self, listed: Iterable[Step], seed: int, inputs: Inputs, weights: Callable[[str, int], SourceWeights]):
        self.seed, self.inputs = seed, inputs
        names = dict.fromkeys(sources(listed))
        self.weights = {name: weights(name, inputs.catalog.seed_of_source(name, seed)) for name in names}

    def look_up(self) -> None:
        for weights in self.weights.values():
            weights.look_up()

    def make(self, version: str, gauge: Gauge) -> None:
        """Train or derive those that are not stored."""
        for weights in self.weights.values():
            if not weights.digest:
                weights.network(version, gauge)

    def have_diverged(self, listed: Iterable[Step]) -> bool:
        return any(self.weights[name].diverged for name in sources(listed))

    def ingredients(self, listed: Iterable[Step]) -> list[object] | None:
        """What a key holds of these steps' sources. None while one of them is still to be made."""
        used = [(self.weights[name], tap) for name, tap in self.inputs.catalog.taps(listed)]
        return [(w.recipe, w.digest, tap) for w, tap in used] if all(w.digest for w, _ in used) else None


@dataclass(frozen=True)
class ImageCache:
    """The lab's `Outside`, for one data set and seed. `user` is how progress names the network in hand."""

    sources: SourceModels
    data: Dataset
    store: TensorStore
    version: str
    gauge: Gauge
    user: str

    def network(self, source: str) -> Network:
        network = self.sources.weights[source].network(self.version, self.gauge)
        self.gauge.begin(f"{self.user}: making images on {source}")
        return network

    def kept(self, listed: tuple[Step, ...], split: str, part: range, make: Callable[[], Made]) -> Made:
        def key() -> str:
            steps = self.sources.inputs.catalog.pinned(listed), self.sources.ingredients(listed)
            return recipe_key("images", self.data.digest, self.sources.seed, *steps, split, part.start, part.stop)

        if not (stored := self.store.get(key())):
            waiting = functools.partial(self.gauge.begin, f"{self.user}: waiting for images that another worker makes")
            with self.store.turn(key(), waiting):
                if not (stored := self.store.get(key())):
                    made = make()  # before the key, as it may have to make the source's weights again
                    stored = self.store.put(key(), made, self.version, describe_device(self.data.device))
        return stored.tensors

    def corrupted(self, step: Corruption, data: Dataset) -> Split:
        return self.sources.inputs.corrupted(step).split(step.severity, data)
