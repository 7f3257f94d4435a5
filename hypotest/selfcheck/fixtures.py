"""Synthetic data, networks and timing helpers that the self-check and the benchmarks share."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

from hypotest.lab.conditions.base import StepContext
from hypotest.lab.conditions.statistics import estimate_statistics
from hypotest.lab.data.dataset import Dataset
from hypotest.lab.device import compute_settings, describe_device
from hypotest.lab.functions import UserCodeLoader
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.measures.score import compute_scores
from hypotest.lab.models.building import build_network
from hypotest.lab.models.network import Network
from hypotest.lab.models.weights.checkpoints import read_checkpoint
from hypotest.lab.shared_passes import run_conditions
from hypotest.lab.substitutions import NormStatistics
from hypotest.spec.conditions import Condition
from hypotest.spec.conditions.statistics import StatisticsRequest
from hypotest.spec.data import DataOptions, Normalize
from hypotest.spec.measures.score import OutputScore
from hypotest.spec.models import ModelOptions

T = TypeVar("T")

IMAGENET_NORMALIZATION = Normalize(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
NO_USER_CODE = UserCodeLoader(resolve_path=Path)
"""A placeholder for functions that require a `UserCodeLoader`, when no user-defined function will be called."""


def make_synthetic_dataset(device: torch.device, n_train: int, n_test: int, n_classes: int = 10) -> Dataset:
    """Return a dataset of random images with CIFAR's shape. The pixel values do not affect any layer's speed."""
    generator = np.random.default_rng(0)
    train_arrays, test_arrays = [
        (generator.integers(256, size=(n, 3, 32, 32), dtype=np.uint8), generator.permutation(n) % n_classes)
        for n in (n_train, n_test)
    ]
    return Dataset.from_arrays(train_arrays, test_arrays, device)


def build_benchmark_network(
    data: Dataset, checkpoint: str | None = None, architecture: str = "resnet20", width: float = 1
) -> Network:
    """Build a network for `data`, with the weights of `checkpoint` or else with random ones."""
    # "given" is a placeholder. The data and the weights are passed directly, so neither path is read.
    options = DataOptions(path="given", normalize=IMAGENET_NORMALIZATION)
    model = ModelOptions(architecture=architecture, width=width, checkpoint="given", data=options, seeds=(0,))
    return build_network(model, data, seed=0, weights=read_checkpoint(Path(checkpoint)) if checkpoint else None)


def normalize_pixels(pixels: torch.Tensor) -> torch.Tensor:
    """Normalise images in [0, 1] with the ImageNet mean and standard deviation."""
    mean = torch.tensor(IMAGENET_NORMALIZATION.mean, device=pixels.device).view(3, 1, 1)
    std = torch.tensor(IMAGENET_NORMALIZATION.std, device=pixels.device).view(3, 1, 1)
    return (pixels - mean) / std


def compute_accuracies(
    unmodified_model: IntervenedModel,
    conditions: list[Condition],
    statistics_cache: dict[StatisticsRequest, NormStatistics],
) -> list[float]:
    """Return the test accuracy under each condition, computed as in a real study.

    `statistics_cache` keeps the estimated normalisation statistics between calls, as the store does in a real study.
    """

    def get_statistics(
        intervened_model: IntervenedModel, request: StatisticsRequest, _earlier_steps: object
    ) -> NormStatistics:
        if request not in statistics_cache:
            statistics_cache[request] = estimate_statistics(intervened_model, request)
        return statistics_cache[request]

    with compute_settings(threads=None, device=unmodified_model.data.device):
        splits_by_condition = dict.fromkeys(conditions, ("test",))
        context = StepContext(NO_USER_CODE, get_statistics)
        # This applies each condition to the network, and yields the condition with the resulting model.
        intervened_models = run_conditions(unmodified_model, splits_by_condition, context)
        return [
            compute_scores(intervened_model, OutputScore(measure="accuracy")).cpu().double().mean().item()
            for _, intervened_model in intervened_models
        ]


def time_call(device: torch.device, work: Callable[[], T]) -> tuple[float, T]:
    """Call `work`, and return the elapsed seconds and its result. The device is synchronised before and after."""

    def now() -> float:
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        return time.perf_counter()

    start = now()
    result = work()
    return now() - start, result


def describe_machine(device: torch.device) -> str:
    """Describe the device and its float32 matrix multiplication speed, taking the best of five timings."""
    size = 2048 if device.type == "cpu" else 8192
    matrix = torch.rand(size, size, device=device)

    def time_product() -> float:
        seconds, _ = time_call(device, lambda: matrix @ matrix)
        return seconds

    best_seconds = min(time_product() for _ in range(5))
    n_operations = 2 * size**3
    return (
        f"{describe_device(device)}, torch {torch.__version__}: "
        f"matrix multiplication at {n_operations / best_seconds / 1e9:.0f} GFLOP/s"
    )
