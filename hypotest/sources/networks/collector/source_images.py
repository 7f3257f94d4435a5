"""Generate images with source models, and keep them in the store.

A source model is attacked in order to get adversarial images for other models, as in a transfer attack. Such
images do not depend on the model that is measured, so they are made once and shared.
"""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

from hypotest.lab.data.dataset import Dataset, Split
from hypotest.lab.device import describe_device
from hypotest.lab.models.network import Network
from hypotest.lab.runner_services import AttackResult
from hypotest.runner.store import compute_store_key
from hypotest.sources.networks.collector.artifacts import TensorStore
from hypotest.sources.networks.collector.inputs import NetworkInputs
from hypotest.sources.networks.keys import condition_key, source_feature_layers
from hypotest.spec.conditions.base import Step, source_models
from hypotest.spec.conditions.corruption import Corruption
from hypotest.spec.progress import ProgressReporter


class SourceWeights(Protocol):
    """The part of `NetworkWeights` that this module uses.

    Importing that class would be circular. It needs this module, because a model may be trained on images from a source
    model.
    """

    key_parts: tuple[object, ...]
    """The values that identify the network in a store key."""
    digest: str | None
    """The hash of the weights, or None if they are not stored yet."""
    diverged: bool

    def refresh(self) -> None:
        """Look up the weights in the store again, since another process may have added them."""

    def get_network(self, version_hash: str, progress: ProgressReporter) -> Network: ...


class SourceModels:
    """The source models that some steps need for one seed.

    Everything that is computed with them is keyed by the hashes of their weights.
    """

    def __init__(
        self,
        steps: Iterable[Step],
        seed: int,
        inputs: NetworkInputs,
        make_weights: Callable[[str, int], SourceWeights],
    ):
        self.seed = seed
        self.inputs = inputs
        names = dict.fromkeys(source_models(steps))
        # A source model that is a single checkpoint serves every seed, so its own seed may differ from `seed`.
        self.weights = {name: make_weights(name, inputs.catalog.seed_of_source(name, seed)) for name in names}

    def refresh(self) -> None:
        """Look up the source models' weights in the store again."""
        for weights in self.weights.values():
            weights.refresh()

    def ensure_weights(self, version_hash: str, progress: ProgressReporter) -> None:
        """Train or derive the source models whose weights are not stored."""
        for weights in self.weights.values():
            if not weights.digest:
                weights.get_network(version_hash, progress)

    def have_diverged(self, steps: Iterable[Step]) -> bool:
        """Return whether a source model of these steps has NaN weights."""
        return any(self.weights[name].diverged for name in source_models(steps))

    def key_parts(self, steps: Iterable[Step]) -> list[object] | None:
        """Return what identifies these steps' source models in a store key, or None if one has no weights yet."""
        # A `match_features` step optimises images towards given features of the source model, so the layer that
        # provides those features is part of the key. For an ordinary attack, the layer is None.
        used = [(self.weights[name], layer) for name, layer in source_feature_layers(self.inputs.catalog, steps)]
        if not all(weights.digest for weights, _ in used):
            return None
        return [(weights.key_parts, weights.digest, feature_layer) for weights, feature_layer in used]


@dataclass(frozen=True)
class StoreBackedServices:
    """Gives the steps of a condition access to source models' networks, stored images and corrupted images.

    This implements the `RunnerServices` protocol of the `lab` package, for one dataset and seed.

    Attributes:
        version_hash: The hash of the plan's version, which is stored with new images.
        label: The name of the network that needs the images, for progress messages.
    """

    source_models: SourceModels
    data: Dataset
    store: TensorStore
    version_hash: str
    progress: ProgressReporter
    label: str

    def load_network(self, source: str) -> Network:
        network = self.source_models.weights[source].get_network(self.version_hash, self.progress)
        self.progress.begin(f"{self.label}: generating images on the source model {source}")
        return network

    def load_or_compute(
        self, image_steps: tuple[Step, ...], split: str, positions: range, make_images: Callable[[], AttackResult]
    ) -> AttackResult:
        """Return the stored images for a part of a split, or make and store them if no other worker is doing so.

        `image_steps` are the steps that produce the images, and `positions` are the images' indices in the split.
        """

        def current_key() -> str:
            key_parts = (
                condition_key(self.source_models.inputs.catalog, image_steps),
                self.source_models.key_parts(image_steps),
            )
            return compute_store_key(
                "images", self.data.digest, self.source_models.seed, *key_parts, split, positions.start, positions.stop
            )

        stored = self.store.get(current_key())
        if not stored:
            on_wait = functools.partial(
                self.progress.begin, f"{self.label}: waiting for another worker to generate images"
            )
            with self.store.exclusive_access(current_key(), on_wait):
                stored = self.store.get(current_key())
                if not stored:
                    # Making the images may train the source model again, which changes the key. So the key is computed
                    # again afterwards.
                    images = make_images()
                    stored = self.store.put(current_key(), images, self.version_hash, describe_device(self.data.device))
        return stored.tensors

    def load_corrupted_split(self, step: Corruption, data: Dataset) -> Split:
        """Return the corrupted test images that the step reads from a file, such as one of CIFAR-10-C."""
        return self.source_models.inputs.load_corrupted(step).get_split(step.severity, data)
