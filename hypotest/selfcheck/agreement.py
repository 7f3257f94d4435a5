"""Each kind of condition, measure and method, and training, on a device against the CPU."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from hypotest.lab.battery import battery
from hypotest.lab.conditions.kind import Means
from hypotest.lab.conditions.statistics import estimate_table
from hypotest.lab.data.dataset import Dataset, Split
from hypotest.lab.device import working
from hypotest.lab.functions import Code
from hypotest.lab.measures import take
from hypotest.lab.models.building import build_network
from hypotest.lab.models.network import Network
from hypotest.lab.outside import Made
from hypotest.lab.subjects import Subject
from hypotest.lab.training.loop import train
from hypotest.lab.unlearning import unlearn
from hypotest.spec.conditions import Condition, Unchanged
from hypotest.spec.conditions.ablation import Ablation
from hypotest.spec.conditions.adapt import Adapt, OwnAdapt
from hypotest.spec.conditions.attack import Attack, Ball
from hypotest.spec.conditions.corruption import CORRUPTIONS, Corruption
from hypotest.spec.conditions.kind import Step
from hypotest.spec.conditions.match_features import MatchFeatures
from hypotest.spec.conditions.modify import Modify
from hypotest.spec.conditions.relabel import Relabel
from hypotest.spec.conditions.shuffle import Shuffle
from hypotest.spec.conditions.statistics import Sample
from hypotest.spec.conditions.swap import Swap
from hypotest.spec.conditions.temperature import HeldOut, Temperature
from hypotest.spec.conditions.transform import Transform
from hypotest.spec.data import Data
from hypotest.spec.measures import BUILT_IN
from hypotest.spec.measures.kind import Measure
from hypotest.spec.measures.own import OwnMeasure
from hypotest.spec.measures.relearning import Relearning
from hypotest.spec.models import Model, Regulariser, Train
from hypotest.spec.unlearning import METHODS
from hypotest.spec.unlearning.kind import Method
from hypotest.spec.unlearning.own import OwnMethod

TOLERANCE = 2e-3
"""How far a result may lie from the CPU's, as a share of the CPU's largest value or change."""

_CPU, _BALL = torch.device("cpu"), Ball(l2=0.3)
_TRAIN = Train(epochs=2, batch=32, lr=0.01, augment="crop_flip")
_HEAD: dict[str, Any] = {"heads": {"attention": (1,)}}
_SPLITS: dict[str, Any] = {"forget": "train/classes 0", "retain": "train/except 0", "norm_mode": "train"}
_OPTIONS: dict[str, dict[str, Any]] = {"weight_noise": {"scale": 0.1}, "ssd": {"select": 1}}
_ATTACKS: tuple[Any, ...] = "pgd", "mi_fgsm", "di_fgsm", "ti_fgsm"

CONDITIONS: dict[str, Condition] = {
    "none": Unchanged(),
    "swap, same_class": Swap(swap="same_class", blend=0.3),
    "swap, random_class": Swap(swap="random_class", only="mean", estimator="ema"),
    "swap, from a split": Swap(swap=Sample(from_="test")),
    "ablate, zero": Ablation(ablate="zero", position=(0,), **_HEAD),
    "ablate, mean": Ablation(ablate="mean", from_="train", layers=("body.1",), channels=(0, 3)),
    "ablate, resample": Ablation(ablate="resample", from_="train", **_HEAD),
    "ablate, patch": Ablation(ablate="patch", from_="condition", referred=(Shuffle(shuffle="images"),), **_HEAD),
    "like": Ablation(ablate="zero", layers=("body.1",), channels=(0,), pools=((1, ("body.1",)),)),
    "adapt, batch": Adapt(adapt="batch", batch=16),
    "adapt, tent": Adapt(adapt="tent", batch=16),
    "adapt, your own": OwnAdapt(adapt="functions.py:by_batch", batch=16),
    "shuffle": Shuffle(shuffle="images"),
    "temperature": Temperature(temperature=HeldOut(from_="train")),
    "transform": Transform(transform="functions.py:dimmed"),
    "modify": Modify(modify="functions.py:doubled"),
    **{f"attack, {kind}": Attack(attack=kind, ball=_BALL, steps=2, start="random", keep="last") for kind in _ATTACKS},
    "attack, match_features": MatchFeatures(attack="match_features", source="itself", steps=2),
    **{f"corruption, {name}": Corruption(corruption=name, severity=3) for name in CORRUPTIONS},
    "relabel": Relabel(relabel="random"),
}
MEASURES: dict[str, Measure] = {
    **BUILT_IN,
    "relearning": Relearning(measure="relearning", steps=2),
    "your own": OwnMeasure(measure="functions.py:largest"),
}
UNLEARNING: dict[str, Method] = {
    **{name: kind(method=name, **_SPLITS, **_OPTIONS.get(name, {"steps": 2})) for name, kind in METHODS.items()},
    "your own": OwnMethod(method="functions.py:ascend", **_SPLITS),
}
TRAINING: dict[str, tuple[Train, Attack | None]] = {
    "sgd": (_TRAIN, None),
    "adversarial, with ligs": (
        replace(_TRAIN, epochs=1, ligs=Regulariser(weight=1)),
        Attack(attack="fgsm", ball=_BALL),
    ),
}


class Finding(NamedTuple):
    mark: str
    name: str
    detail: str


def findings(device: torch.device) -> Iterator[Finding]:
    benches = _Bench(_CPU), _Bench(device)
    for group, way, cases in (
        ("condition", _Bench.under, CONDITIONS),
        ("measure", _Bench.measured, MEASURES),
        ("method", _Bench.unlearned, UNLEARNING),
        ("training", _Bench.trained, TRAINING),
    ):
        for name, case in cases.items():
            yield _compared(f"{group}: {name}", way, case, benches)
    yield Finding("skipped", "condition: text", "it only chooses tokens, on the host")


def _compared(name: str, way: Callable[..., torch.Tensor], case: object, benches: tuple["_Bench", "_Bench"]) -> Finding:
    def result(bench: _Bench) -> torch.Tensor:
        with working(None, bench.data.device):
            return way(bench, case).detach().cpu().double()

    try:
        expected, found, again = map(result, (*benches, benches[1]))
    except ModuleNotFoundError as error:
        return Finding("skipped", name, f"it needs {error.name}")
    except Exception as error:  # whatever a device's kernels raise is the finding
        return Finding("FAILED", name, f"{type(error).__name__}: {str(error).strip().splitlines()[:1]}")
    gap = float((found - expected).abs().max() / expected.abs().max().clamp(min=1e-6))
    if not gap <= TOLERANCE:
        return Finding("FAILED", name, f"differs from the CPU by {gap:.1e}")
    if not torch.equal(found, again):
        return Finding("FAILED", name, "gives other bits the second time")
    return Finding("ok", name, f"within {gap:.0e} of the CPU")


class _Bench:
    """The same made-up images and the same initial weights, on one device."""

    def __init__(self, device: torch.device) -> None:
        random, labels = np.random.default_rng(0), np.arange(64) % 4
        parts = [(random.normal(90 + 25 * labels[:, None, None, None], 40, (64, 3, 9, 9)), labels) for _ in range(2)]
        known, new = ((images.clip(0, 255).astype(np.uint8), own) for images, own in parts)
        self.data, self._code = Dataset.from_arrays(known, new, device), Code(Path(__file__).with_name)

    def under(self, condition: Condition) -> torch.Tensor:
        """The outputs and labels, from a sweep that other conditions share."""
        subject = self._subjects([*list(CONDITIONS.values())[:6], condition])[condition]
        return torch.cat([subject.outputs("test"), subject.view("test").labels[:, None]], 1)

    def measured(self, measure: Measure) -> torch.Tensor:
        condition = CONDITIONS["none" if measure.statistics == "batch" or measure.trains else "swap, same_class"]
        outcome = take(self._subjects([condition])[condition], measure, self._code)
        return outcome["scores" if "scores" in outcome else "value"]

    def unlearned(self, method: Method) -> torch.Tensor:
        return self._change(network := self.network(), lambda: unlearn(network, self.data, method, 0, self._code))

    def trained(self, case: tuple[Train, Attack | None]) -> torch.Tensor:
        """Of a built-in network, which takes faster paths than a user's."""
        options, attack = case
        model = Model(
            architecture="resnet8", activation="softplus", train=options, data=Data(name="digits"), seeds=(0,)
        )
        network = build_network(model, self.data, 0)
        return self._change(network, lambda: train(network, self.data.train, options, 0, attack=attack))

    def network(self, source: str = "") -> Network:
        model = Model(architecture="functions.py:Network", train=_TRAIN, data=Data(name="digits"), seeds=(0,))
        return build_network(model, self.data, 0, code=self._code)

    def kept(self, listed: tuple[Step, ...], split: str, part: range, make: Callable[[], Made]) -> Made:
        return make()

    def corrupted(self, step: Corruption, data: Dataset) -> Split:
        raise NotImplementedError("No case reads a file of corrupted images.")

    def _subjects(self, conditions: list[Condition]) -> dict[Condition, Subject]:
        means = Means(self._code, lambda subject, estimate, _: estimate_table(subject, estimate), outside=self)
        return dict(battery(Subject(self._plain, self.data, 0), dict.fromkeys(conditions, ("test",)), means))

    @functools.cached_property
    def _plain(self) -> Network:
        return self.network()

    def _change(self, network: Network, work: Callable[[], None]) -> torch.Tensor:
        def values() -> torch.Tensor:
            return torch.cat([own.flatten() for own in network.module.state_dict().values() if own.is_floating_point()])

        before = values()
        work()
        return values() - before
