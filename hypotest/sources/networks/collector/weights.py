"""One network's weights: loaded or trained, then changed by each step between its origin and itself."""

import functools
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext

import torch

from hypotest.lab.applying import apply
from hypotest.lab.conditions import training_images
from hypotest.lab.conditions.kind import Means
from hypotest.lab.device import describe_device
from hypotest.lab.memory import needing_memory
from hypotest.lab.models.network import Network
from hypotest.lab.randomness import of_replica
from hypotest.lab.subjects import Subject
from hypotest.lab.training.loop import train
from hypotest.lab.training.snapshots import epochs_of
from hypotest.lab.unlearning import unlearn
from hypotest.runner.store import recipe_key
from hypotest.sources.networks.collector.artifacts import Artifact, TensorStore
from hypotest.sources.networks.collector.costs import image_work, step_cost
from hypotest.sources.networks.collector.images import ImageCache, SourceModels
from hypotest.sources.networks.collector.inputs import Inputs
from hypotest.spec.conditions.kind import Step
from hypotest.spec.errors import placing
from hypotest.spec.measures.kind import Costs
from hypotest.spec.options import Arguments
from hypotest.spec.progress import Gauge
from hypotest.spec.wording import family_of
from hypotest.trials.manifest import model_warnings


class Weights:
    """An unlearned model's are keyed by the digest of its base's, so they never outlive a base that was trained anew.

    Those of an epoch are stored as the training passes it.
    """

    def __init__(self, model: str, seed: int, inputs: Inputs, store: TensorStore, user: str | None = None) -> None:
        """`user` is the model that these weights are needed for, if it is another: one that is derived from this."""
        self._model, self._seed, self._user = model, seed, user or model
        self._inputs, self._store = inputs, store
        self._options = inputs.catalog.model_options[model]
        self._data = inputs.dataset(self._user)
        base = self._options.from_ if self._options.derivation else None
        self._base = Weights(base, seed, inputs, store, self._user) if base else None
        self._origin = inputs.catalog.lineage(model)[-1]
        self._under = () if base else inputs.catalog.under(model)
        self._sources = self.sources_of(self._under)
        made = inputs.made.get((self._origin, seed))
        self.recipe: tuple[object, ...] = (
            *inputs.catalog.build(model),
            *([Arguments(made.earlier_key)] if made and made.earlier_key else []),
            self._data.digest,
            self._options.data.normalize,
            seed,
            *filter(None, [inputs.digests[self._user].settings, self._data.table_digest]),
        )
        self.digest = None if base else inputs.digest_of(self._user, seed)
        self.diverged = False
        self.made_on = ""

    @property
    def equals_base(self) -> bool:
        """A base that was loaded has the digest of its file's tensors, which are mostly the same."""
        return self._base is not None and self.digest == self._base.digest

    def sources_of(self, listed: Iterable[Step]) -> SourceModels:
        """The networks on which these steps make images for this one."""
        weights = functools.partial(Weights, inputs=self._inputs, store=self._store)
        return SourceModels(listed, self._seed, self._inputs, weights)

    def put(
        self, key: str | None, tensors: Mapping[str, torch.Tensor], version: str, replace: bool = False
    ) -> Artifact:
        """Store what was made with this network, and on which device."""
        assert key
        return self._store.put(key, tensors, version, describe_device(self._data.device), replace=replace)

    def look_up(self) -> None:
        self._sources.look_up()
        if self._base:
            self._base.look_up()
            self.digest = None
        if stored := self._store.get(self._key()):
            self._note(stored)

    def work(self, sizes: Mapping[str, int]) -> Costs:
        """What is still to do. The sources' own jobs count their training."""
        if self.digest:
            return {}
        if self._base:
            method = self._options.unlearn
            cost = method.cost(sizes[method.forget], sizes.get(method.retain, 0)) if method else 0
            return self._base.work(sizes) | {(self._model, self._seed): cost}
        options, snapshot = self._options.train, self._store.get(self._training_key("training"))
        assert options
        epochs = options.epochs - (epochs_of(snapshot.tensors) if snapshot else 0)
        once = tuple(step for step in self._under if not step.is_white_box)
        training = step_cost(options, self._under) * epochs * sizes[options.split]
        return image_work(once, [options.split], sizes, self._seed, None) | {
            (self.recipe, options, self._under): training
        }

    def network(self, version: str, gauge: Gauge) -> Network:
        """The network with these weights, which are made and stored if need be."""
        if not (self._base or self._options.train):
            return self._inputs.loaded(self._user, self._seed)
        stored = self._store.get(self._key())
        if stored is None:
            stored = self._derive(self._base, version, gauge) if self._base else self._train(version, gauge)
        if not self._base and self._options.stop is None:
            self._store.discard(str(self._training_key("training")))
        self._note(stored)
        return self._inputs.network(self._user, self._seed, stored.tensors)

    @property
    def _name(self) -> str:
        return f"{self._model}, seed {self._seed}"

    def _key(self) -> str | None:
        if self._base:
            method = self._inputs.catalog.methods(self._model)[-1]
            return recipe_key("weights", self.recipe, self._base.digest, method) if self._base.digest else None
        return self._training_key("weights", self._options.stop) if self._options.train else None

    def _training_key(self, kind: str, stop: int | None = None) -> str | None:
        start, sources = self._inputs.starts.get(self._user), self._sources.ingredients(self._under)
        more: list[object] = [start.digest] if start else []
        more += [self._inputs.catalog.pinned(self._under), sources] if self._under else []
        more += [] if stop is None else ["epoch", stop]
        return None if sources is None else recipe_key(kind, self.recipe, self._options.train, *more)

    def _note(self, stored: Artifact) -> None:
        self.digest, self.made_on = stored.digest, stored.device
        self.diverged = any(tensor.isnan().any() for tensor in stored.tensors.values())

    def _turn(self, key: str | None, gauge: Gauge) -> AbstractContextManager[None]:
        """A source is needed by the workers of other models too."""
        design, catalog = self._inputs.design, self._inputs.catalog
        if not (key and any(catalog.lineage(source)[-1] == self._origin for source in design.sources)):
            return nullcontext()
        return self._store.turn(key, functools.partial(gauge.begin, f"{self._name}: waiting for another worker"))

    def _train(self, version: str, gauge: Gauge) -> Artifact:
        self._sources.make(version, gauge)
        with self._turn(self._training_key("weights"), gauge):
            if stored := self._store.get(self._key()):
                return stored
            made = self._run_training(self._missing_stops(), version, gauge)
            self._store.discard(str(self._training_key("training")))
        return made[self._options.stop]

    def _missing_stops(self) -> set[int | None]:
        """The epochs of this run that the design needs and the store lacks. None is for the last."""
        catalog = self._inputs.catalog
        kin = [name for name in self._inputs.design.models if catalog.lineage(name)[-1] == self._origin]
        stops = {None, *(catalog.model_options[name].stop for name in kin)}
        return {self._options.stop} | {
            stop for stop in stops if not self._store.get(self._training_key("weights", stop))
        }

    def _run_training(self, missing: set[int | None], version: str, gauge: Gauge) -> dict[int | None, Artifact]:
        options, made = self._options.train, dict[int | None, Artifact]()
        assert options
        cost, name = step_cost(options, self._under), f"{self._origin}, seed {self._seed}"

        def tick(images: int) -> None:
            gauge.advance(cost * images)

        def warn(warning: str) -> None:
            gauge.warn(*model_warnings({self._origin: [warning]}))

        def reached(epochs: int) -> bool:
            if (stop := None if epochs == options.epochs else epochs) in missing:
                made[stop] = self.put(self._training_key("weights", stop), network.module.state_dict(), version)
            return len(made) < len(missing)

        stored = self._store.get(self._training_key("training"))
        passed = stored and any(stop is not None and stop < epochs_of(stored.tensors) for stop in missing)
        resume = stored.tensors if stored and not passed else None
        training = f"{name}: training" + (f", from epoch {epochs_of(resume) + 1}" if resume else "")
        gauge.begin(training)
        network, seed = self._inputs.network(self._user, self._seed), of_replica(self._seed, self._options.replica)
        self._inputs.check_start(self._user)
        key, device = self._training_key("training"), describe_device(self._data.device)
        assert key
        outside, code = (
            ImageCache(self._sources, self._data, self._store, version, gauge, name),
            self._inputs.cache.code,
        )
        with needing_memory(name, "training"), placing("models", self._origin):
            plain = Subject(network, self._data, self._seed)
            images, attack = training_images(
                self._under, options.split, plain, Means(code, None, gauge.advance, outside)
            )
            if self._under:  # which may have told of making images
                gauge.begin(training)
            with self._store.replacing_behind(key, version, device) as keep:
                train(network, images, options, seed, tick, resume, keep, warn, attack, reached)
        return made

    def _derive(self, base: "Weights", version: str, gauge: Gauge) -> Artifact:
        network, options, code = base.network(version, gauge), self._options, self._inputs.cache.code
        with self._turn(key := self._key(), gauge):
            if stored := self._store.get(key):  # by another worker, or before the base had to be made again
                return stored
            if options.unlearn:
                gauge.begin(f"{self._name}: unlearning")
                with needing_memory(self._name, "unlearning"), placing("models", self._model, "unlearn"):
                    unlearn(network, self._data, options.unlearn, self._seed, code, gauge.advance)
            elif options.apply:
                gauge.begin(f"{self._name}: {options.apply.apply}")
                with needing_memory(self._name), placing("models", family_of(self._model), "apply"):
                    apply(network, self._data, options.apply, self._seed, code)
            return self.put(key, network.module.state_dict(), version)
