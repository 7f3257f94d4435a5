"""How the engine's time and memory grow with images, conditions and classes, on a ResNet-20 and made-up data.

Each size runs in a process of its own, for the sake of its peak memory. Needs Linux or macOS.
"""

import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor

import torch
from setting import parser_for

from hypotest.lab.intervened_model import IntervenedModel
from hypotest.selfcheck.fixtures import (
    build_benchmark_network,
    compute_accuracies,
    describe_machine,
    make_synthetic_dataset,
    time_call,
)
from hypotest.spec.conditions import UnchangedCondition
from hypotest.spec.conditions.swap import Swap

SIZES = ((10_000, 2), (100_000, 2), (1_000, 25), (1_000, 250))
"""Images and conditions. The usual numbers are 10,000 and 25; the other one is kept small for the time."""


def sweep(device: torch.device, images: int, conditions: int) -> tuple[float, float]:
    """Seconds and peak gigabytes. The conditions are blends, which share nothing but the first convolution."""
    data = make_synthetic_dataset(device, 1000, images)
    plain, tables = IntervenedModel(build_benchmark_network(data), data, 0), {}
    blends = [Swap(swap="same_class", blend=step / conditions) for step in range(conditions)]
    compute_accuracies(
        IntervenedModel(plain.network, make_synthetic_dataset(device, 1000, 64), 0), blends[:1], tables
    )  # the statistics
    seconds, _ = time_call(device, lambda: compute_accuracies(plain, blends, tables))
    if device.type == "cuda":
        return seconds, torch.cuda.max_memory_allocated(device) / 1e9
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def many_classes(device: torch.device, images: int) -> tuple[float, float]:
    """The seconds of a plain pass and of a swapped one at 1,000 classes: the best of five each, taken in turns."""
    data = make_synthetic_dataset(device, 2000, images, n_classes=1000)
    plain, tables = IntervenedModel(build_benchmark_network(data), data, 0), {}
    pair = UnchangedCondition(), Swap(swap="same_class")

    def seconds(condition: UnchangedCondition | Swap) -> float:
        return time_call(
            device, lambda: compute_accuracies(IntervenedModel(plain.network, data, 0), [condition], tables)
        )[0]

    first, second = zip(*([seconds(condition) for condition in pair] for _ in range(5)), strict=True)
    return min(first), min(second)


def main() -> None:
    parser = parser_for(__doc__)
    device = parser.parse_args().device
    print(describe_machine(device))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for images, conditions in SIZES:
            seconds, peak = pool.submit(sweep, device, images, conditions).result()
            print(f"{images:8,} images, {conditions:4} conditions: {seconds:7.1f} s, {peak:.2f} GB", flush=True)
        plain, swapped = pool.submit(many_classes, device, 5000).result()
    print(
        f"1,000 classes: a plain pass takes {plain:.2f} s, a swapped one {swapped:.2f} s: {swapped / plain:.2f} times"
    )


if __name__ == "__main__":
    main()
