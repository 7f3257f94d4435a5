"""Synthetic data, networks and timing helpers that the self-check and the benchmarks share."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

from hypotest.lab.battery import battery
from hypotest.lab.conditions.kind import Means
from hypotest.lab.conditions.statistics import estimate_table
from hypotest.lab.data.dataset import Dataset
from hypotest.lab.device import describe_device, working
from hypotest.lab.functions import Code
from hypotest.lab.measures.score import scores
from hypotest.lab.models.building import build_network
from hypotest.lab.models.network import Network
from hypotest.lab.models.weights.checkpoints import read_checkpoint
from hypotest.lab.subjects import Subject
from hypotest.lab.substitutions import Table
from hypotest.spec.conditions import Condition
from hypotest.spec.conditions.statistics import Estimate
from hypotest.spec.data import Data, Normalize
from hypotest.spec.measures.score import Score
from hypotest.spec.models import Model

T = TypeVar("T")

NORMALIZE = Normalize(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
NO_CODE = Code(Path)


def made_up(device: torch.device, train: int, test: int, classes: int = 10) -> Dataset:
    """Return a dataset of random images with CIFAR's shape. The pixel values do not affect any layer's speed."""
    random = np.random.default_rng(0)
    splits = [
        (random.integers(256, size=(n, 3, 32, 32), dtype=np.uint8), random.permutation(n) % classes)
        for n in (train, test)
    ]
    return Dataset.from_arrays(splits[0], splits[1], device)


def network_for(
    data: Dataset, checkpoint: str | None = None, architecture: str = "resnet20", width: float = 1
) -> Network:
    """Build a network for `data`, with the weights of `checkpoint` or else with random ones."""
    options = Data(path="given", normalize=NORMALIZE)
    model = Model(architecture=architecture, width=width, checkpoint="given", data=options, seeds=(0,))
    return build_network(model, data, 0, read_checkpoint(Path(checkpoint)) if checkpoint else None)


def normalised(pixels: torch.Tensor) -> torch.Tensor:
    """Normalise images in [0, 1] with the ImageNet mean and standard deviation."""
    mean, std = (torch.tensor(values, device=pixels.device).view(3, 1, 1) for values in (NORMALIZE.mean, NORMALIZE.std))
    return (pixels - mean) / std


def accuracies(base_model: Subject, conditions: list[Condition], tables: dict[Estimate, Table]) -> list[float]:
    """Return the test accuracy under each condition, computed as in a real run.

    `tables` caches the estimated normalisation statistics, as the store does in a real run.
    """

    def table(intervened: Subject, estimate: Estimate, _: object) -> Table:
        if estimate not in tables:
            tables[estimate] = estimate_table(intervened, estimate)
        return tables[estimate]

    with working(None, base_model.data.device):
        intervened_models = battery(base_model, dict.fromkeys(conditions, ("test",)), Means(NO_CODE, table))
        return [
            scores(intervened, Score(measure="accuracy")).cpu().double().mean().item()
            for _, intervened in intervened_models
        ]


def timed(device: torch.device, work: Callable[[], T]) -> tuple[float, T]:
    """Call `work`, and return the elapsed seconds and its result. The device is synchronised before and after."""

    def now() -> float:
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        return time.perf_counter()

    start = now()
    result = work()
    return now() - start, result


def machine(device: torch.device) -> str:
    """Describe the device and its float32 matrix multiplication speed, taking the best of five attempts."""
    size = 2048 if device.type == "cpu" else 8192
    matrix = torch.rand(size, size, device=device)
    seconds = min(timed(device, lambda: matrix @ matrix)[0] for _ in range(5))
    return (
        f"{describe_device(device)}, torch {torch.__version__}: matrices at {2 * size**3 / seconds / 1e9:.0f} GFLOP/s"
    )
