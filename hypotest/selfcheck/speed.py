"""Time hypotest against the plain PyTorch scripts in `baselines`, on swaps of BatchNorm statistics and on training."""

import copy
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from hypotest.lab.conditions.statistics import draw_training_samples, estimate_statistics
from hypotest.lab.conditions.swap import assign_statistics_rows
from hypotest.lab.data.dataset import Dataset
from hypotest.lab.device import compute_settings, use_tf32
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.models.network import Network
from hypotest.lab.training.loop import train
from hypotest.selfcheck import baselines
from hypotest.selfcheck.fixtures import (
    IMAGENET_NORMALIZATION,
    build_benchmark_network,
    compute_accuracies,
    normalize_pixels,
    time_call,
)
from hypotest.spec.conditions import Condition, UnchangedCondition
from hypotest.spec.conditions.swap import Swap
from hypotest.spec.models import TrainOptions

BASELINE_PREFIX = "loop, "
HYPOTEST_PREFIX = "hypotest, "
"""The keys that `benchmark_training` returns start with one of these two prefixes.

The first marks the baseline's training loop, and is followed by the number of `DataLoader` workers: "loop, 2 loaders".
The second marks training by hypotest's `lab` package, and is followed by the numerical precision: "hypotest, full".
"""

_SAME_CLASS_SWAP = Swap(swap="same_class", estimator="ema")


class SwapTiming(NamedTuple):
    """The seconds spent estimating statistics and evaluating conditions, and the accuracy under each condition."""

    statistics_seconds: float
    conditions_seconds: float
    accuracies: list[float]

    @property
    def total_seconds(self) -> float:
        return self.statistics_seconds + self.conditions_seconds


class SwapBenchmark(NamedTuple):
    """The timings of the baseline script and of hypotest on the same conditions, with the number of test images."""

    baseline_timing: SwapTiming
    hypotest_timing: SwapTiming
    n_test_images: int

    @property
    def speedup(self) -> float:
        """How many times faster hypotest is than the script."""
        return self.baseline_timing.total_seconds / self.hypotest_timing.total_seconds

    @property
    def max_difference_in_correct_images(self) -> int:
        """The largest difference between the script's and hypotest's number of correct images in any condition."""
        pairs = zip(self.baseline_timing.accuracies, self.hypotest_timing.accuracies, strict=True)
        return max(
            round(abs(baseline_accuracy - hypotest_accuracy) * self.n_test_images)
            for baseline_accuracy, hypotest_accuracy in pairs
        )

    @property
    def agrees(self) -> bool:
        """Whether the accuracies differ by at most one image, or by one in 2,000 for a large test set."""
        return self.max_difference_in_correct_images <= max(1, self.n_test_images // 2000)


def build_swap_conditions(network: Network) -> dict[str, Condition]:
    """Return the unchanged network, five swaps of all layers, and a same-class swap of each single layer."""
    swaps = {
        "same": _SAME_CLASS_SWAP,
        "wrong": replace(_SAME_CLASS_SWAP, swap="wrong_class"),
        "random": replace(_SAME_CLASS_SWAP, swap="random_class"),
        "mean": replace(_SAME_CLASS_SWAP, only="mean"),
        "variance": replace(_SAME_CLASS_SWAP, only="variance"),
    }
    return {
        "global": UnchangedCondition(),  # It keeps the running statistics from training, which cover all classes.
        **swaps,
        **{layer_name: replace(_SAME_CLASS_SWAP, layers=(layer_name,)) for layer_name in network.norm_layer_names},
    }


def benchmark_swaps(network: Network, data: Dataset) -> SwapBenchmark:
    """Time the script and hypotest on estimating class statistics and evaluating `build_swap_conditions`.

    Both use the moving-average estimator, the same images in the same order, the same random classes and full float32,
    so their accuracies must agree. The script runs first, because hypotest tunes the memory allocator, which would
    affect the script's time.
    """
    unmodified_model = IntervenedModel(network, data, seed=0)
    conditions = list(build_swap_conditions(network).values())
    with use_tf32(False):
        baseline_timing = time_baseline_swaps(network, data, conditions)
    request = _SAME_CLASS_SWAP.statistics_request  # Says which statistics to estimate, and how. All swaps share it.
    with compute_settings(threads=None, device=data.device):
        statistics_seconds, class_statistics = time_call(
            data.device, lambda: estimate_statistics(unmodified_model, request)
        )
    conditions_seconds, accuracies = time_call(
        data.device,
        lambda: compute_accuracies(unmodified_model, conditions, {request: class_statistics}),
    )
    hypotest_timing = SwapTiming(statistics_seconds, conditions_seconds, accuracies)
    return SwapBenchmark(baseline_timing, hypotest_timing, len(data.splits["test"]))


def time_baseline_swaps(network: Network, data: Dataset, conditions: list[Condition]) -> SwapTiming:
    """Time the baseline script on estimating class statistics and evaluating the conditions."""
    model, test = copy.deepcopy(network.module), data.splits["test"]
    train_images, test_images = (normalize_pixels(split.inputs(slice(None))) for split in (data.train, test))
    seed = 0
    indices_by_class = draw_training_samples(data, per_class=True, seed=seed)
    baselines.compute_accuracy(model, test_images[:256], test.labels[:256])  # Warm up the kernels.
    statistics_seconds, class_statistics = time_call(
        data.device, lambda: baselines.estimate_class_statistics(model, train_images, indices_by_class)
    )

    def accuracy(condition: Condition) -> float:
        if not isinstance(condition, Swap):
            return baselines.compute_accuracy(model, test_images, test.labels)
        # For each image, this is the class whose statistics it gets.
        assigned_classes = assign_statistics_rows(condition, data, seed, test)
        return baselines.compute_accuracy(
            model,
            test_images,
            test.labels,
            assigned_classes,
            class_statistics,
            layers=condition.layers,
            only_statistic=condition.only,
        )

    conditions_seconds, accuracies = time_call(data.device, lambda: list(map(accuracy, conditions)))
    return SwapTiming(statistics_seconds, conditions_seconds, accuracies)


def benchmark_training(
    data: Dataset, architecture: str, width: float = 1, loader_workers: int = 2, repeats: int = 3
) -> dict[str, float]:
    """Return the training throughput in images per second, for several variants of the baseline and of hypotest.

    The baseline is timed first, with a `DataLoader` that has no worker processes and with one that has
    `loader_workers`. hypotest is then timed at each numerical precision. All variants use batches of 128 with random
    crops and flips, and report the best of `repeats` epochs.
    """

    def time_baseline(workers: int) -> float:
        model = build_benchmark_network(data, architecture=architecture, width=width).module
        pixels = data.train.inputs(slice(None)).mul_(255).round_().byte().cpu()
        images = baselines.AugmentedImages(
            pixels, data.train.labels.cpu(), IMAGENET_NORMALIZATION.mean, IMAGENET_NORMALIZATION.std
        )
        seconds, _ = time_call(data.device, lambda: baselines.train_one_epoch(model, images, data.device, workers))
        return seconds

    def time_hypotest(options: TrainOptions, tf32: bool = False) -> float:
        network = build_benchmark_network(data, architecture=architecture, width=width)
        network.tf32 = tf32
        with compute_settings(threads=None, device=data.device):
            seconds, _ = time_call(data.device, lambda: train(network, data.train, options, seed=0))
        return seconds

    full_precision = TrainOptions(epochs=1, augment="crop_flip")
    variants: dict[str, Callable[[], float]] = {
        f"{BASELINE_PREFIX}{workers} loaders": functools.partial(time_baseline, workers)
        for workers in (0, loader_workers)
    }
    variants[f"{HYPOTEST_PREFIX}full"] = functools.partial(time_hypotest, full_precision)
    if data.device.type == "cuda":
        variants[f"{HYPOTEST_PREFIX}tf32"] = functools.partial(time_hypotest, full_precision, tf32=True)
    variants[f"{HYPOTEST_PREFIX}mixed"] = functools.partial(time_hypotest, replace(full_precision, precision="mixed"))
    return {name: len(data.train) / min(run() for _ in range(repeats)) for name, run in variants.items()}
