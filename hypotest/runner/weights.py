"""One network's weights: loaded or trained, then changed by each unlearning step between its origin and itself."""

import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from hypotest.lab.device import describe_device
from hypotest.lab.network import Network
from hypotest.lab.snapshots import Snapshot, epochs_of
from hypotest.lab.splits import view
from hypotest.lab.training import train
from hypotest.lab.unlearning import unlearn
from hypotest.runner.shortage import needing_memory
from hypotest.runner.store import Artifact, Store, recipe_key
from hypotest.runner.supplies import Supplies
from hypotest.spec.errors import InputError
from hypotest.spec.progress import Gauge
from hypotest.tables.trials import model_warnings

TRAINING_COST = 3
"""A training step on an image takes about as long as this many forward passes."""


class Weights:
    """A derived model's are keyed by the digest of its base's, so they never outlive a base that was trained anew."""

    def __init__(self, model: str, seed: int, supplies: Supplies, store: Store, user: str | None = None) -> None:
        """`user` is the model that these weights are needed for, if it is another: one that is derived from this."""
        self._model, self._seed, self._user = model, seed, user or model
        self._supplies, self._store = supplies, store
        self._options = supplies.catalog.model_options[model]
        self._data = supplies.dataset(self._user)
        base = self._options.from_
        self._base = Weights(base, seed, supplies, store, self._user) if base else None
        self.recipe = *supplies.catalog.build(model), self._data.digest, self._options.data.normalize, seed
        self.digest = None if base else supplies.inputs[self._user].weights.get(seed)
        self.diverged = False
        self.made_on = ""

    @property
    def equals_base(self) -> bool:
        """A base that was loaded has the digest of its file's tensors, which are mostly the same."""
        return self._base is not None and self.digest == self._base.digest

    def look_up(self) -> None:
        if self._base:
            self._base.look_up()
            self.digest = None
        if (key := self._key()) and (stored := self._store.get(key)):
            self._note(stored)

    def work(self, sizes: Mapping[str, int]) -> dict[object, int]:
        """What is still to do, in forward passes of one image, under keys by which models tell what they share."""
        if self.digest:
            return {}
        if self._base and (method := self._options.unlearn):
            cost = method.cost(sizes[method.forget], sizes.get(method.retain, 0))
            return self._base.work(sizes) | {(self._model, self._seed): cost}
        options, snapshot = self._options.train, self._snapshot()
        assert options
        epochs = options.epochs - (epochs_of(snapshot) if snapshot else 0)
        return {self._key(): TRAINING_COST * epochs * sizes[options.split]}

    def network(self, version: str, gauge: Gauge) -> Network:
        """With these weights, which are made and stored if need be."""
        if not (self._base or self._options.train):
            return self._supplies.loaded(self._user, self._seed)
        stored = self._store.get(key) if (key := self._key()) else None
        if stored is None:
            stored = self._derive(self._base, version, gauge) if self._base else self._train(version, gauge)
        if not self._base:
            self._store.discard(self._training_key("training"))
        self._note(stored)
        return self._supplies.network(self._user, self._seed, stored.tensors)

    @property
    def _name(self) -> str:
        return f"{self._model}, seed {self._seed}"

    @contextmanager
    def _blamed(self, *where: str) -> Iterator[None]:
        """The place is this model's, also when its weights are made for another."""
        try:
            yield
        except InputError as error:
            raise error if error.placed else error.at("models", self._model, *where, *(error.where or ())) from None

    def _key(self) -> str | None:
        if self._base:
            method = self._supplies.catalog.methods(self._model)[-1]
            return recipe_key("weights", self.recipe, self._base.digest, method) if self._base.digest else None
        return self._training_key("weights") if self._options.train else None

    def _training_key(self, kind: str) -> str:
        start = self._supplies.starts.get(self._user)
        return recipe_key(kind, self.recipe, self._options.train, *([start.digest] if start else []))

    def _note(self, stored: Artifact) -> None:
        self.digest, self.made_on = stored.digest, stored.device
        self.diverged = any(tensor.isnan().any() for tensor in stored.tensors.values())

    def _put(self, key: str, tensors: Snapshot, version: str, replace: bool = False) -> Artifact:
        return self._store.put(key, tensors, version, describe_device(self._data.device), replace=replace)

    def _snapshot(self) -> Snapshot | None:
        stored = self._store.get(self._training_key("training"))
        return stored.tensors if stored else None

    def _train(self, version: str, gauge: Gauge) -> Artifact:
        def tick(images: int) -> None:
            gauge.advance(TRAINING_COST * images)

        def warn(warning: str) -> None:
            gauge.warn(*model_warnings(self._model, [warning]))

        options, resume = self._options.train, self._snapshot()
        assert options
        gauge.begin(f"{self._name}: training" + (f", from epoch {epochs_of(resume) + 1}" if resume else ""))
        network, images = self._supplies.network(self._user, self._seed), view(self._data, options.split)
        self._supplies.check_start(self._user)
        keep = functools.partial(self._put, self._training_key("training"), version=version, replace=True)
        with needing_memory(self._name, "training"), self._blamed():
            train(network, images, options, self._seed, tick, resume, keep, warn)
        return self._put(self._training_key("weights"), network.module.state_dict(), version)

    def _derive(self, base: "Weights", version: str, gauge: Gauge) -> Artifact:
        network = base.network(version, gauge)
        key = self._key()
        assert key and self._options.unlearn
        if stored := self._store.get(key):  # the base was made again, and came out as before
            return stored
        gauge.begin(f"{self._name}: unlearning")
        with needing_memory(self._name, "unlearning"), self._blamed("unlearn"):
            unlearn(network, self._data, self._options.unlearn, self._seed, self._supplies.library.code, gauge.advance)
        return self._put(key, network.module.state_dict(), version)
