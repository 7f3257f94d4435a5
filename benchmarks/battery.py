"""The engine against a script written by hand, on one ResNet-20: class statistics, five swaps, and each single layer.

Without --data and --checkpoint, images and weights are made up.
"""

from setting import parser_for, read

from hypotest.selfcheck import speed
from hypotest.selfcheck.fixtures import build_benchmark_network, describe_machine, make_synthetic_dataset

RESNET20_FLOPS = 2 * 40.55e6
"""In a forward pass of one image: two for each multiply-add of its convolutions."""


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--data", help="a folder with CIFAR-10")
    parser.add_argument("--checkpoint", help="the weights of a ResNet-20")
    parser.add_argument(
        "--images", type=int, default=10_000, help="made-up test images; training has five times as many"
    )
    given = parser.parse_args()
    data = (
        read(given.data, given.device)
        if given.data
        else make_synthetic_dataset(given.device, 5 * given.images, given.images)
    )
    network = build_benchmark_network(data, given.checkpoint)
    print(describe_machine(given.device))
    found, names = speed.benchmark_swaps(network, data), list(speed.build_swap_conditions(network))
    print(describe_machine(given.device))
    passes = len(data.train) + len(names) * found.n_test_images
    print(f"{'':8}{'statistics':>12}{f'{len(names)} conditions':>16}{'in all':>10}{'images/s':>10}{'GFLOP/s':>9}")
    for name, (first, second, _) in (("script", found.baseline_timing), ("engine", found.hypotest_timing)):
        rate = passes / (first + second)
        times = f"{first:10.1f} s{second:14.1f} s{first + second:8.1f} s"
        print(f"{name:8}{times}{rate:10.0f}{rate * RESNET20_FLOPS / 1e9:9.0f}")
    print(f"The engine is {found.speedup:.2f} times as fast. Its rates count the layers that it reused.")
    print(
        ", ".join(
            f"{name} {value:.4f}" for name, value in zip(names[:6], found.hypotest_timing.accuracies, strict=False)
        )
    )
    print(
        f"The largest difference in accuracy is {found.max_difference_in_correct_images} of "
        f"{found.n_test_images:,} images."
    )
    raise SystemExit(not found.agrees)


if __name__ == "__main__":
    main()
