"""Measure how often the decision rule gives a wrong verdict, and which effects it can find.

In every simulated study the truth lies exactly on the boundary of the prediction, where errors are most likely. A cell
usually gives two rates. "Supported" would be wrong if the truth were just outside the predicted range, and "refuted"
would be wrong if it were just inside. Only one of them can be an error at a time, so compare each with alpha, and do
not add them. docs/explanation/error-rates.md has the results.
"""

import argparse
import os
from collections.abc import Callable
from pathlib import Path

import example_error_rates
import seed_error_rates
import sign_error_rates
import task_error_rates
from simulation import ALLOWED_STANDARD_ERRORS, Simulation


def print_metrics(run: Simulation, data: Path | None) -> None:
    import metric_error_rates  # Imported late, because only this section needs torch.

    metric_error_rates.print_tables(run)


SECTIONS: dict[str, Callable[[Simulation, Path | None], None]] = {
    "seeds": seed_error_rates.print_paired_seeds,
    "games": seed_error_rates.print_single_games,
    "looks": seed_error_rates.print_looks,
    "unpaired": seed_error_rates.print_unpaired_runs,
    "sign": sign_error_rates.print_sign_test,
    "tasks": task_error_rates.print_atari,
    "few-tasks": task_error_rates.print_few_tasks,
    "shared-networks": task_error_rates.print_shared_networks,
    "examples": example_error_rates.print_seeds_and_examples,
    "one-run": example_error_rates.print_one_run,
    "example-looks": example_error_rates.print_looks_over_examples,
    "clusters": example_error_rates.print_few_clusters,
    "metrics": print_metrics,
    "power": seed_error_rates.print_power,
}
"""The function that prints each section's tables, given the simulation and the folder of the reference data."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--section", action="append", choices=SECTIONS, help="run only this section; may be repeated (default: all)"
    )
    parser.add_argument("--studies", type=int, default=4000, help="simulated studies per cell (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="the simulation's random seed (default: %(default)s)")
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("HYPOTEST_TEST_DATA") or None,
        help="the folder of the reference data (default: $HYPOTEST_TEST_DATA)",
    )
    arguments = parser.parse_args()
    if arguments.studies < 1 or arguments.seed < 0:
        parser.error("--studies must be at least 1, and --seed at least 0")
    if arguments.data and not (arguments.data / "seeds").is_dir():
        parser.error(f'{arguments.data} has no folder "seeds". See "Reference data" in docs/development.md')

    run = Simulation(arguments.studies, arguments.seed)
    print(f"Wrongly supported / wrongly refuted, in percent of {run.studies:,} studies per cell (seed {run.seed}).")
    print(f"Bold rates are above {run.limit:.1%}, which is alpha plus {ALLOWED_STANDARD_ERRORS} standard errors.")
    if not arguments.data:
        print("Without --data, the real runs are left out, so some sections are empty.")
    for name in arguments.section or SECTIONS:
        print(f"\n## {name}", flush=True)
        SECTIONS[name](run, arguments.data)


if __name__ == "__main__":
    main()
