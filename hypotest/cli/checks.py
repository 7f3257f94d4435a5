"""Print the result of `hypotest check`: the plan's state, the work ahead, and the power of each hypothesis."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.console import Console

from hypotest.cli.console import make_console, print_warnings
from hypotest.reporting.sentences import UNIT_PLURALS, WITHDRAWAL_EFFECT_PHRASE
from hypotest.sources.base import WorkEstimate
from hypotest.spec.analysis import VERDICTS
from hypotest.spec.formatting import format_count, format_list
from hypotest.study.plan_check import Check

if TYPE_CHECKING:
    from hypotest.analysis.power.simulation import Power

_POWER_BASIS_LABELS = {"given": "--effect", "plan": "expect", "pilot": "pilot"}
"""The label in the power table for each place that the assumed effect size can come from.

"given" means the command line, "plan" the hypothesis's `expect`, and "pilot" the results of a pilot.
"""


def show_check(check: Check) -> None:
    """Print the result of checking a plan."""
    console = make_console()
    console.print(check.title, style="bold")
    console.print(f"The plan is valid, and {'is locked' if check.locked else 'is not locked in its current form'}.")
    if check.work:
        console.print(f"Work: {'; '.join(_describe_work(check.work))}.")
    if check.work and check.work.files_to_lock:
        files = format_list(check.work.files_to_lock, max_items=12)
        console.print(f"Inputs known so far: {files}. Any other files that the runs read will be added.")
    for prediction in check.predictions:
        console.print(prediction)
    statuses = check.standing  # The statuses that the hypotheses would have if the plan were locked now.
    status_by_hypothesis = statuses.status
    for status in dict.fromkeys(status_by_hypothesis.values()):
        names = [name for name, other in status_by_hypothesis.items() if other == status]
        console.print(f"{status.capitalize()}: {', '.join(names)}.")
    for withdrawn in statuses.withdrawn:
        # The phrase says that the hypothesis still counts as p = 1 in the correction for multiple hypotheses.
        console.print(
            f"Withdrawn: {withdrawn.name} was {withdrawn.altered_or_dropped} after its results were seen. "
            f"It {WITHDRAWAL_EFFECT_PHRASE}."
        )
    # `basis` says where the assumed effect size comes from. It is None if there is none, and so no power estimate.
    if any(power.basis for power in check.power):
        _show_power(console, check)
    if not all(power.basis for power in check.power):
        pilot_advice = ', or run "hypotest run PLAN --pilot 5"' if _can_pilot(check) else ""
        console.print(
            "\nThe power of a hypothesis can be estimated only from an expected effect size. Give --effect and "
            f'--spread, or add "expect: {{effect: 0.02, spread: 0.01}}" to the hypothesis{pilot_advice}. '
            "A hypothesis without one counts as p = 1 when the power of the others is estimated."
        )
    print_warnings(console, (*statuses.notes, *check.warnings))


def _can_pilot(check: Check) -> bool:
    """Return whether a pilot is possible, which requires that new seeds give new networks or runs."""
    work = check.work
    return bool(work and (work.networks_to_train or work.commands_to_run) and not work.networks_to_load)


def _describe_work(work: WorkEstimate) -> Iterator[str]:
    if work.commands_to_run:
        yield f"{format_count(work.commands_to_run, 'run')} of commands"
    if work.networks_to_train:
        epochs = format_count(work.epochs, "epoch")
        yield f"{format_count(work.networks_to_train, 'network')} to train ({epochs} in total)"
    if work.networks_to_load:
        yield f"{format_count(work.networks_to_load, 'checkpoint')} to load"
    if work.networks_to_derive:
        yield f"{format_count(work.networks_to_derive, 'network')} to derive"
    yield format_count(work.trials, "trial") + (
        f", {work.trials_stored:,} of them finished" if work.trials_stored else ""
    )
    # The fields with "images" in their names measure the remaining work, in forward passes of one example of any type.
    if work.images:
        text = f"the remaining work takes about as long as evaluating {_round_work(work.images)} examples"
        if work.images_at_first_look is not None:
            first_look_work = _round_work(work.images_at_first_look)
            text += f" if nothing stops early, and {first_look_work} if everything stops at the first look"
        yield text
    if work.expected_images is not None:
        # This continues the sentence above. It is the work if each hypothesis stops at its median look, given the
        # effect sizes that the power analysis assumes.
        yield f"at the expected effects, about {_round_work(work.expected_images)}"


def _round_work(n_examples: int) -> str:
    """Format a number of examples with two significant digits."""
    return f"{float(f'{n_examples:.2g}'):,.0f}"


def _show_power(console: Console, check: Check) -> None:
    """Print a table with the probability of each verdict, for the hypotheses that have an assumed effect size."""
    # These modules import SciPy, which would slow down every other command.
    from hypotest.analysis.power.draws import N_SIMULATED_STUDIES
    from hypotest.analysis.power.simulation import TARGET_POWER

    estimates = [(power, _POWER_BASIS_LABELS[power.basis]) for power in check.power if power.basis]
    mean_sizes_at_stopping = [power.expected for power, _ in estimates]  # These are None unless the plan has looks.
    has_looks = any(mean_sizes_at_stopping)
    header = ["hypothesis", "from", "n", *VERDICTS, f"n for {TARGET_POWER:.0%}"]
    if has_looks:
        header.append("expected n")
    rows = [header]
    for power, basis_label in estimates:
        row = [power.name, basis_label, *_format_power_row(power)]
        rows.append(row[: len(header)])  # Without looks, the column for the expected n is dropped.
    plural_by_unit = UNIT_PLURALS | ({"example": "clusters of examples"} if check.has_clusters else {})
    units = " or ".join(dict.fromkeys(plural_by_unit[power.unit] for power, _ in estimates))
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    console.print(
        f"\nProbability of each verdict in {N_SIMULATED_STUDIES:,} simulated studies. n is the number of {units}."
    )
    for name, *fields in rows:
        console.print("  ".join([name.ljust(name_width), *map(str.rjust, fields, widths)]))
    if has_looks:
        console.print(
            "The study may stop early at a look, so n and the work listed above are maximums. "
            "For other values of n, the looks are assumed to be at the same fractions of n."
        )
    # `lacks_examples` means that the simulation had no estimate of the variance from sampling the test examples.
    ignores_example_variance = any(power.lacks_examples for power in check.power)
    if ignores_example_variance:
        console.print(
            "These estimates ignore the variation between test examples, so the real power may be lower. "
            'To include it, run a pilot or add "example_spread" under "expect".'
        )
    if any(power.basis == "pilot" for power in check.power):
        console.print(
            "The simulation treats the pilot's means and standard deviations as exact. "
            "Estimates from a few seeds are noisy, so plan for more than the n shown."
        )
    elif _can_pilot(check):
        console.print("The simulation assumes that the controls pass. Run a pilot to estimate how likely that is.")


def _format_power_row(power: "Power") -> list[str]:
    """Return the planned n, the chance of each verdict, the n needed for the target power, and the expected n."""
    from hypotest.analysis.power.simulation import MAX_SAMPLE_SIZE

    planned_n = f"{power.n:,}" if power.n else "?"
    chances = [f"{chance:.0%}" for chance in power.chances.values()] if power.chances else ["?"] * len(VERDICTS)
    needed_n = f"{power.needed:,}" if power.needed else f"over {MAX_SAMPLE_SIZE[power.unit]:,}"
    decimals = 0 if power.unit == "example" else 1
    expected_n = f"{power.expected:,.{decimals}f}" if power.expected else ""
    return [planned_n, *chances, needed_n, expected_n]
