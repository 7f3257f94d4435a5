"""Run the self-check and print its results."""

import functools

from hypotest.lab.device import choose_device
from hypotest.selfcheck.agreement import run_device_checks
from hypotest.selfcheck.fixtures import build_benchmark_network, describe_machine, make_synthetic_dataset
from hypotest.selfcheck.speed import BASELINE_PREFIX, HYPOTEST_PREFIX, benchmark_swaps, benchmark_training
from hypotest.spec.formatting import format_count


def check_device(device_name: str, *, speed: bool = True) -> bool:
    """Check that a device gives the same results as the CPU, and optionally measure its speed.

    Returns:
        Whether no check failed.
    """
    device = choose_device(device_name)
    print_line = functools.partial(print, flush=True)
    print_line(describe_machine(device))
    if device.type == "cpu":
        print_line("The device is the CPU, so this only checks that everything runs and gives the same result twice.")
    statuses = []
    for result in run_device_checks(device):
        statuses.append(result.status)
        print_line(f"{result.status:<9}{result.name:<40}{result.detail}")
    if speed:
        n_images = 200 if device.type == "cpu" else 10_000
        data = make_synthetic_dataset(device, n_train=5 * n_images, n_test=n_images)
        swap_timing = benchmark_swaps(build_benchmark_network(data), data)
        print_line(
            f"Swaps of BatchNorm statistics on {n_images:,} images run {swap_timing.speedup:.1f} times as fast "
            "as in a plain PyTorch script."
        )
        # The accuracies agree if they differ by at most one image, or by one in 2,000 for a large test set.
        swap_status = "ok" if swap_timing.agrees else "FAILED"
        statuses.append(swap_status)
        print_line(
            f"{swap_status:<9}{'accuracies under these swaps':<40}differ from the script by at most "
            f"{format_count(swap_timing.max_difference_in_correct_images, 'image')}"
        )
        images_per_second = benchmark_training(
            make_synthetic_dataset(device, n_train=640 if device.type == "cpu" else 25_600, n_test=10),
            "resnet20",
            repeats=2,
        )
        # The variants that start with BASELINE_PREFIX are plain DataLoader loops, and those with HYPOTEST_PREFIX are
        # hypotest's own training in each precision.
        best_loop_rate = max(rate for variant, rate in images_per_second.items() if variant.startswith(BASELINE_PREFIX))
        for variant, rate in images_per_second.items():
            if variant.startswith(HYPOTEST_PREFIX):
                precision = variant.removeprefix(HYPOTEST_PREFIX)
                speedup = rate / best_loop_rate
                print_line(f"Training in {precision} precision runs {speedup:.1f} times as fast as a DataLoader loop.")
    failed, skipped = statuses.count("FAILED"), statuses.count("skipped")
    summary = "Do not trust results from this device." if failed else "No check failed."
    print_line(f"{statuses.count('ok')} passed, {failed} failed, {skipped} skipped. {summary}")
    return not failed
