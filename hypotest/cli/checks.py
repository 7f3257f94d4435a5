"""Print the result of `hypotest check`: the plan's state, the work ahead, and the power of each hypothesis."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.console import Console

from hypotest.cli.console import plain_console, warn
from hypotest.reporting.sentences import PLURALS
from hypotest.sources.source import Work
from hypotest.spec.analysis import VERDICTS
from hypotest.spec.wording import counted, listing
from hypotest.study.checking import Check

if TYPE_CHECKING:
    from hypotest.analysis.power.chances import Power

_POWER_BASIS_LABELS = {"given": "--effect", "plan": "expect", "pilot": "pilot"}
"""The label in the power table for each source of the assumed effect size."""


def show_check(check: Check) -> None:
    """Print the result of checking a plan."""
    console = plain_console()
    console.print(check.title, style="bold")
    console.print(f"The plan is valid, and {'locked' if check.locked else 'not locked as it stands'}.")
    if check.work:
        console.print(f"Work: {'; '.join(_describe_work(check.work))}.")
    if check.work and check.work.files_to_lock:
        console.print(f"Inputs known so far: {listing(check.work.files_to_lock, 12)}. Runs add what they read.")
    for status in dict.fromkeys(check.standing.status.values()):
        names = [name for name, other in check.standing.status.items() if other == status]
        console.print(f"{status.capitalize()}: {', '.join(names)}.")
    for claim in check.standing.withdrawn:
        console.print(f"{claim.fate.capitalize()}, and counted as p = 1: {claim.name}.")
    if any(power.basis for power in check.power):
        _show_power(console, check)
    if not all(power.basis for power in check.power):
        pilot = ', or run "hypotest run PLAN --pilot 5"' if _can_pilot(check) else ""
        console.print(
            '\nFor a hypothesis\'s power, give --effect and --spread, or write "expect: {effect: 0.02, spread: 0.01}" '
            f"in it{pilot}. Until then it counts as p = 1 in the power of the others."
        )
    warn(console, (*check.standing.notes, *check.warnings))


def _can_pilot(check: Check) -> bool:
    """Return whether a pilot is possible, which requires that new seeds give new networks or runs."""
    work = check.work
    return bool(work and (work.networks_to_train or work.commands_to_run) and not work.networks_to_load)


def _describe_work(work: Work) -> Iterator[str]:
    if work.commands_to_run:
        yield f"{counted(work.commands_to_run, 'run')} of commands"
    if work.networks_to_train:
        yield f"{counted(work.networks_to_train, 'network')} to train ({counted(work.epochs, 'epoch')} in all)"
    if work.networks_to_load:
        yield f"{counted(work.networks_to_load, 'checkpoint')} to load"
    if work.networks_to_derive:
        yield f"{counted(work.networks_to_derive, 'network')} to derive"
    yield counted(work.trials, "trial") + (f", {work.trials_stored:,} of them finished" if work.trials_stored else "")
    if work.images:
        rounded = float(f"{work.images:.2g}")  # Two significant digits.
        yield f"what is left takes about as long as scoring {rounded:,.0f} examples"


def _show_power(console: Console, check: Check) -> None:
    """Print a table with the probability of each verdict, for the hypotheses that have an assumed effect size."""
    # These modules import SciPy, which would slow down every other command.
    from hypotest.analysis.power.chances import TARGET
    from hypotest.analysis.power.draws import STUDIES

    estimates = [(power, _POWER_BASIS_LABELS[power.basis]) for power in check.power if power.basis]
    has_looks = any(power.expected for power, _ in estimates)
    header = ["hypothesis", "from", "n", *VERDICTS, f"n for {TARGET:.0%}"]
    if has_looks:
        header.append("expected n")
    rows = [header]
    for power, basis in estimates:
        row = [power.name, basis, *_format_power_row(power)]
        rows.append(row[: len(header)])  # Without looks, the column for the expected n is dropped.
    units = " or ".join(dict.fromkeys(PLURALS[power.unit] for power, _ in estimates))
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    console.print(f"\nThe chance of each verdict in {STUDIES:,} simulated studies; n counts {units}.")
    for name, *cells in rows:
        console.print("  ".join([name.ljust(name_width), *map(str.rjust, cells, widths)]))
    if has_looks:
        console.print(
            "n is the budget, and the work above is the most. Other budgets keep the looks at the same shares."
        )
    if any(power.lacks_examples for power in check.power):
        console.print(
            'Without a pilot or "example_spread" under "expect", a chance leaves out how the examples vary, and is the '
            "most that it can be."
        )
    if any(power.basis == "pilot" for power in check.power):
        console.print("A pilot's means and spreads are taken as the truth. From few seeds they are rough: leave room.")
    elif _can_pilot(check):
        console.print("Only a pilot can tell how likely the controls are to pass.")


def _format_power_row(power: "Power") -> list[str]:
    from hypotest.analysis.power.chances import MOST_NEEDED

    chances = [f"{chance:.0%}" for chance in power.chances.values()] if power.chances else ["?"] * len(VERDICTS)
    needed = f"{power.needed:,}" if power.needed else f"none to {MOST_NEEDED[power.unit]:,}"
    return [f"{power.n:,}" if power.n else "?", *chances, needed, f"{power.expected:.1f}" if power.expected else ""]
