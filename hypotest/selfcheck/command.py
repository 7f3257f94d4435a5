"""The self-check as a user sees it."""

import functools

from hypotest.lab.device import choose_device
from hypotest.selfcheck import speed as timing
from hypotest.selfcheck.agreement import findings
from hypotest.selfcheck.setting import machine, made_up, network_for
from hypotest.spec.wording import counted


def check_device(name: str, *, speed: bool = True) -> bool:
    """Check every kind of condition, measure and method on a device against the CPU, and time it."""
    device, say = choose_device(name), functools.partial(print, flush=True)
    say(machine(device))
    if device.type == "cpu":
        say("This is the CPU itself, so only that each kind runs and repeats itself is checked.")
    marks = []
    for finding in findings(device):
        marks.append(finding.mark)
        say(f"{finding.mark:<9}{finding.name:<40}{finding.detail}")
    if speed:
        images = 200 if device.type == "cpu" else 10_000
        data = made_up(device, 5 * images, images)
        battery = timing.battery(network_for(data), data)
        say(f"The battery of swaps on {images:,} images runs {battery.ratio:.1f} times as fast as a plain script.")
        marks.append("ok" if battery.agrees else "FAILED")
        say(f"{marks[-1]:<9}{'its accuracies':<40}differ by at most {counted(battery.gap, 'image')}")
        rates = timing.training(made_up(device, 640 if device.type == "cpu" else 25_600, 10), "resnet20", repeats=2)
        loop = max(rate for way, rate in rates.items() if way.startswith("loop"))
        for way in (way for way in rates if way.startswith("engine")):
            precision = way.removeprefix("engine, ")
            say(f"Training ({precision}) runs {rates[way] / loop:.1f} times as fast as a DataLoader loop.")
    failed, skipped = marks.count("FAILED"), marks.count("skipped")
    verdict = "Do not trust results from this device." if failed else "No check failed."
    say(f"{marks.count('ok')} passed, {failed} failed, {skipped} skipped. {verdict}")
    return not failed
