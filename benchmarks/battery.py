"""The engine against a script written by hand, on one ResNet-20: class statistics, five swaps, and each single layer.

Both use the paper's estimator, the same images in the same order, and the same random classes, so their accuracies
must agree. Without --data and --checkpoint, images and weights are made up.
"""

import copy

import by_hand
import torch
from setting import accuracies, machine, made_up, network_for, normalised, parser_for, read, timed

from hypotest.lab.conditions.statistics import estimate_table, samples
from hypotest.lab.conditions.swap import rows
from hypotest.lab.data.dataset import Dataset
from hypotest.lab.device import working
from hypotest.lab.models.network import Network
from hypotest.lab.subjects import Subject
from hypotest.spec.conditions import Condition, Unchanged
from hypotest.spec.conditions.swap import Swap

RESNET20_FLOPS = 2 * 40.55e6
"""In a forward pass of one image: two for each multiply-add of its convolutions."""


def conditions_for(network: Network) -> dict[str, Condition]:
    swaps = {name: {"swap": f"{name}_class"} for name in ("same", "wrong", "random")}
    swaps |= {only: swaps["same"] | {"only": only} for only in ("mean", "variance")}
    swaps |= {site: swaps["same"] | {"layers": (site,)} for site in network.sites}
    return {"global": Unchanged()} | {name: Swap(estimator="ema", **options) for name, options in swaps.items()}


def script(network: Network, data: Dataset, conditions: list[Condition]) -> tuple[float, float, list[float]]:
    model, test = copy.deepcopy(network.module), data.splits["test"]
    train_images, test_images = (normalised(split.pixels(slice(None))) for split in (data.train, test))
    classes = samples(data, per_class=True, seed=0)
    by_hand.accuracy(model, test_images[:256], test.labels[:256])  # loads the kernels
    first, table = timed(data.device, lambda: by_hand.class_statistics(model, train_images, classes))

    def accuracy(swap: Condition) -> float:
        how = (rows(swap, data, 0, test), table, swap.layers, swap.only) if isinstance(swap, Swap) else ()
        return by_hand.accuracy(model, test_images, test.labels, *how)

    return first, *timed(data.device, lambda: list(map(accuracy, conditions)))


def engine(network: Network, data: Dataset, conditions: list[Condition]) -> tuple[float, float, list[float]]:
    plain, estimate = Subject(network, data, 0), conditions[-1].estimate
    with working(None, data.device):
        first, table = timed(data.device, lambda: estimate_table(plain, estimate))
    return first, *timed(data.device, lambda: accuracies(plain, conditions, {estimate: table}))


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--data", help="a folder with CIFAR-10")
    parser.add_argument("--checkpoint", help="the weights of a ResNet-20")
    parser.add_argument(
        "--images", type=int, default=10_000, help="made-up test images; training has five times as many"
    )
    given = parser.parse_args()
    data = read(given.data, given.device) if given.data else made_up(given.device, 5 * given.images, given.images)
    network, images = network_for(data, given.checkpoint), len(data.splits["test"])
    conditions = conditions_for(network)
    torch.backends.cudnn.allow_tf32 = False  # for the script too, or the accuracies would not be the same

    print(machine(given.device))
    # The script goes first, so that it meets the memory allocator as a script of its own would.
    results = {run.__name__: run(network, data, list(conditions.values())) for run in (script, engine)}
    print(machine(given.device))
    passes = len(data.train) + len(conditions) * images
    print(f"{'':8}{'statistics':>12}{f'{len(conditions)} conditions':>16}{'in all':>10}{'images/s':>10}{'GFLOP/s':>9}")
    for name, (first, second, _) in results.items():
        rate = passes / (first + second)
        times = f"{first:10.1f} s{second:14.1f} s{first + second:8.1f} s"
        print(f"{name:8}{times}{rate:10.0f}{rate * RESNET20_FLOPS / 1e9:9.0f}")
    (*slow, expected), (*fast, found) = results.values()
    print(f"The engine is {sum(slow) / sum(fast):.2f} times as fast. Its rates count the layers that it reused.")
    print(", ".join(f"{name} {value:.4f}" for name, value in list(zip(conditions, found, strict=True))[:6]))
    gap = max(round(abs(one - other) * images) for one, other in zip(expected, found, strict=True))
    print(f"The largest difference in accuracy is {gap} of {images:,} images.")
    raise SystemExit(gap > max(1, images // 5000))


if __name__ == "__main__":
    main()
