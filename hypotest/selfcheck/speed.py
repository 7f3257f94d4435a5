"""Time the lab against plain PyTorch scripts, on swaps of BatchNorm statistics and on training.

In names and labels, "engine" means hypotest's lab, and "script" or "loop" means the code in `baselines`.
"""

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

_SAME_CLASS_SWAP = Swap(swap="same_class", estimator="ema")


class Timing(NamedTuple):
    """The seconds spent estimating statistics and evaluating conditions, and the accuracy under each condition."""

    statistics: float
    conditions: float
    accuracies: list[float]


class Battery(NamedTuple):
    """The timings of the baseline script and of the lab on the same conditions, with the number of test images."""

    script: Timing
    engine: Timing
    images: int

    @property
    def ratio(self) -> float:
        """How many times faster the lab is than the script."""
        return (self.script.statistics + self.script.conditions) / (self.engine.statistics + self.engine.conditions)

    @property
    def gap(self) -> int:
        """The largest difference between the script's and the lab's number of correct images under any condition."""
        pairs = zip(self.script.accuracies, self.engine.accuracies, strict=True)
        return max(
            round(abs(script_accuracy - engine_accuracy) * self.images) for script_accuracy, engine_accuracy in pairs
        )

    @property
    def agrees(self) -> bool:
        """Whether the accuracies differ by at most one image, or by one in 2,000 for a large test set."""
        return self.gap <= max(1, self.images // 2000)


def conditions_for(network: Network) -> dict[str, Condition]:
    """Return the unchanged network, five swaps of all layers, and a same-class swap of each single layer."""
    swaps = {
        "same": _SAME_CLASS_SWAP,
        "wrong": replace(_SAME_CLASS_SWAP, swap="wrong_class"),
        "random": replace(_SAME_CLASS_SWAP, swap="random_class"),
        "mean": replace(_SAME_CLASS_SWAP, only="mean"),
        "variance": replace(_SAME_CLASS_SWAP, only="variance"),
    }
    return {
        "global": Unchanged(),
        **swaps,
        **{site: replace(_SAME_CLASS_SWAP, layers=(site,)) for site in network.sites},
    }


def battery(network: Network, data: Dataset) -> Battery:
    """Time the script and the lab on estimating class statistics and evaluating `build_swap_conditions`.

    Both use the moving-average estimator, the same images in the same order, the same random classes and full float32,
    so their accuracies must agree. The script runs first, so that it sees a fresh memory allocator as it would on its
    own.
    """
    base_model = Subject(network, data, 0)
    conditions = list(conditions_for(network).values())
    with tensor_cores(False):
        script_timing = script(network, data, conditions)
    with working(None, data.device):
        statistics_seconds, table = timed(data.device, lambda: estimate_table(base_model, _SAME_CLASS_SWAP.estimate))
    engine_timing = Timing(
        statistics_seconds,
        *timed(data.device, lambda: accuracies(base_model, conditions, {_SAME_CLASS_SWAP.estimate: table})),
    )
    return Battery(script_timing, engine_timing, len(data.splits["test"]))


def script(network: Network, data: Dataset, conditions: list[Condition]) -> Timing:
    """Time the baseline script on estimating class statistics and evaluating the conditions."""
    model, test = copy.deepcopy(network.module), data.splits["test"]
    train_images, test_images = (normalised(split.pixels(slice(None))) for split in (data.train, test))
    classes = samples(data, per_class=True, seed=0)
    by_hand.accuracy(model, test_images[:256], test.labels[:256])  # Warm up the kernels.
    statistics_seconds, table = timed(data.device, lambda: by_hand.class_statistics(model, train_images, classes))

    def accuracy(swap: Condition) -> float:
        if not isinstance(swap, Swap):
            return by_hand.accuracy(model, test_images, test.labels)
        return by_hand.accuracy(
            model, test_images, test.labels, rows(swap, data, 0, test), table, swap.layers, swap.only
        )

    return Timing(statistics_seconds, *timed(data.device, lambda: list(map(accuracy, conditions))))


def training(
    data: Dataset, architecture: str, width: float = 1, loaders: int = 2, repeats: int = 3
) -> dict[str, float]:
    """Return the training throughput in images per second, for each `DataLoader` loop and each precision of the lab.

    All variants use batches of 128 with random crops and flips, and report the best of `repeats` epochs. The loops run
    first, with no worker processes and with `loaders` of them.
    """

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

    full_precision = Train(epochs=1, augment="crop_flip")
    variants: dict[str, Callable[[], float]] = {f"loop, {n} loaders": functools.partial(loop, n) for n in (0, loaders)}
    variants["engine, full"] = functools.partial(engine, full_precision)
    if data.device.type == "cuda":
        variants["engine, tf32"] = functools.partial(engine, full_precision, tf32=True)
    variants["engine, mixed"] = functools.partial(engine, replace(full_precision, precision="mixed"))
    return {name: len(data.train) / min(run() for _ in range(repeats)) for name, run in variants.items()}
