"""The engine against scripts written by hand: a battery of swaps on a ResNet-20, and training."""

import copy
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from hypotest.lab.conditions.statistics import estimate_table, samples
from hypotest.lab.conditions.swap import rows
from hypotest.lab.data.dataset import Dataset
from hypotest.lab.device import tensor_cores, working
from hypotest.lab.models.network import Network
from hypotest.lab.subjects import Subject
from hypotest.lab.training.loop import train
from hypotest.selfcheck import by_hand
from hypotest.selfcheck.setting import NORMALIZE, accuracies, network_for, normalised, timed
from hypotest.spec.conditions import Condition, Unchanged
from hypotest.spec.conditions.swap import Swap
from hypotest.spec.models import Train

_SAME = Swap(swap="same_class", estimator="ema")


class Timing(NamedTuple):
    """The seconds for the statistics and for the conditions, and each condition's accuracy."""

    statistics: float
    conditions: float
    accuracies: list[float]


class Battery(NamedTuple):
    script: Timing
    engine: Timing
    images: int

    @property
    def ratio(self) -> float:
        return sum(self.script[:2]) / sum(self.engine[:2])

    @property
    def gap(self) -> int:
        """The most images by which the two differ under one condition."""
        pairs = zip(self.script.accuracies, self.engine.accuracies, strict=True)
        return max(round(abs(one - other) * self.images) for one, other in pairs)

    @property
    def agrees(self) -> bool:
        return self.gap <= max(1, self.images // 2000)


def conditions_for(network: Network) -> dict[str, Condition]:
    swaps = {"same": _SAME, "wrong": replace(_SAME, swap="wrong_class"), "random": replace(_SAME, swap="random_class")}
    swaps |= {"mean": replace(_SAME, only="mean"), "variance": replace(_SAME, only="variance")}
    return {"global": Unchanged(), **swaps, **{site: replace(_SAME, layers=(site,)) for site in network.sites}}


def battery(network: Network, data: Dataset) -> Battery:
    """Class statistics, five swaps, and each single layer.

    Both use the paper's estimator, the same images in the same order, the same random classes and full float32, so
    their accuracies must agree. The script goes first, and so meets the memory allocator as a script of its own would.
    """
    plain, conditions = Subject(network, data, 0), list(conditions_for(network).values())
    with tensor_cores(False):
        slow = script(network, data, conditions)
    with working(None, data.device):
        first, table = timed(data.device, lambda: estimate_table(plain, _SAME.estimate))
    fast = Timing(first, *timed(data.device, lambda: accuracies(plain, conditions, {_SAME.estimate: table})))
    return Battery(slow, fast, len(data.splits["test"]))


def script(network: Network, data: Dataset, conditions: list[Condition]) -> Timing:
    model, test = copy.deepcopy(network.module), data.splits["test"]
    train_images, test_images = (normalised(split.pixels(slice(None))) for split in (data.train, test))
    classes = samples(data, per_class=True, seed=0)
    by_hand.accuracy(model, test_images[:256], test.labels[:256])  # loads the kernels
    first, table = timed(data.device, lambda: by_hand.class_statistics(model, train_images, classes))

    def accuracy(swap: Condition) -> float:
        if not isinstance(swap, Swap):
            return by_hand.accuracy(model, test_images, test.labels)
        return by_hand.accuracy(
            model, test_images, test.labels, rows(swap, data, 0, test), table, swap.layers, swap.only
        )

    return Timing(first, *timed(data.device, lambda: list(map(accuracy, conditions))))


def training(
    data: Dataset, architecture: str, width: float = 1, loaders: int = 2, repeats: int = 3
) -> dict[str, float]:
    """Images a second in batches of 128, cropped and flipped, at the best of some repeats. The loops go first."""

    def loop(workers: int) -> float:
        model = network_for(data, None, architecture, width).module
        pixels = data.train.pixels(slice(None)).mul_(255).round_().byte().cpu()
        images = by_hand.Augmented(pixels, data.train.labels.cpu(), NORMALIZE.mean, NORMALIZE.std)
        return timed(data.device, lambda: by_hand.train_one_epoch(model, images, data.device, workers))[0]

    def engine(options: Train, tf32: bool = False) -> float:
        network = network_for(data, None, architecture, width)
        network.tf32 = tf32
        with working(None, data.device):
            return timed(data.device, lambda: train(network, data.train, options, 0))[0]

    full = Train(epochs=1, augment="crop_flip")
    ways: dict[str, Callable[[], float]] = {f"loop, {n} loaders": functools.partial(loop, n) for n in (0, loaders)}
    ways["engine, full"] = functools.partial(engine, full)
    if data.device.type == "cuda":
        ways["engine, tf32"] = functools.partial(engine, full, tf32=True)
    ways["engine, mixed"] = functools.partial(engine, replace(full, precision="mixed"))
    return {way: len(data.train) / min(run() for _ in range(repeats)) for way, run in ways.items()}
