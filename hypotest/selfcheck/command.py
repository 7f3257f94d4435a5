"""Run the self-check and print its results."""

import functools

from hypotest.lab.device import choose_device
from hypotest.selfcheck import speed as timing
from hypotest.selfcheck.agreement import findings
from hypotest.selfcheck.setting import machine, made_up, network_for
from hypotest.spec.wording import counted


def check_device(name: str, *, speed: bool = True) -> bool:
    """Check every kind of condition, measure and method on a device against the CPU, and time it."""
    device = choose_device(name)
    report = functools.partial(print, flush=True)
    report(machine(device))
    if device.type == "cpu":
        report("This is the CPU itself, so only that each kind runs and repeats itself is checked.")
    statuses = []
    for result in findings(device):
        statuses.append(result.mark)
        report(f"{result.mark:<9}{result.name:<40}{result.detail}")
    if speed:
        n_images = 200 if device.type == "cpu" else 10_000
        data = made_up(device, 5 * n_images, n_images)
        swap_timing = timing.battery(network_for(data), data)
        report(
            f"The battery of swaps on {n_images:,} images runs {swap_timing.ratio:.1f} times as fast as a plain script."
        )
        statuses.append("ok" if swap_timing.agrees else "FAILED")
        report(f"{statuses[-1]:<9}{'its accuracies':<40}differ by at most {counted(swap_timing.gap, 'image')}")
        rates = timing.training(made_up(device, 640 if device.type == "cpu" else 25_600, 10), "resnet20", repeats=2)
        best_loop_rate = max(rate for variant, rate in rates.items() if variant.startswith("loop"))
        for variant, rate in rates.items():
            if variant.startswith("engine"):
                precision = variant.removeprefix("engine, ")
                report(f"Training ({precision}) runs {rate / best_loop_rate:.1f} times as fast as a DataLoader loop.")
    failed, skipped = statuses.count("FAILED"), statuses.count("skipped")
    summary = "Do not trust results from this device." if failed else "No check failed."
    report(f"{statuses.count('ok')} passed, {failed} failed, {skipped} skipped. {summary}")
    return not failed
