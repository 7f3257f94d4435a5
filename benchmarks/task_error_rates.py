"""The sections of `error_rates.py` for claims over the tasks of a benchmark.

Each function takes the folder of the reference data. If that is None, it leaves out the real runs.
"""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import real_runs
import task_studies
from populations import NOISES, Floats, Population, already_drawn
from real_runs import ATARI_PAIRS
from simulation import ALPHA, SINGLE_TEST, TARGET_POWER, ErrorRates, Simulation, print_header, print_row
from task_studies import draw_networks, draw_runs, summarize_fixed, summarize_sampled, summarize_seed_means, true_value

from hypotest.plan.comparisons import TaskStatistic
from hypotest.stats.samples import SampleSummary

SEED_COUNTS = (3, 5, 10)
STATISTICS: tuple[TaskStatistic, ...] = ("mean", "iqm", "improvement")
N_SUBSETS = 10
"""The number of random subsets of the games that are tried as smaller benchmarks."""

Summarize = Callable[[TaskStatistic, Floats, Floats, float], SampleSummary]


def _on_all_tasks(
    run: Simulation, summarize: Summarize, statistic: TaskStatistic, pair: Sequence[Floats], n: int
) -> Population:
    """Return studies with `n` runs of both methods on each of their tasks, and the true value as the boundary."""
    random = run.random_generator(n)
    first, second = (draw_runs(random, scores, run.studies, n) for scores in pair)
    return already_drawn(summarize(statistic, first, second, true_value(statistic, *pair)))


def _on_sampled_tasks(
    run: Simulation, statistic: TaskStatistic, pair: Sequence[Floats], n: int, n_tasks: int
) -> Population:
    """Return studies that draw `n_tasks` tasks with replacement, and then `n` new runs of both methods on each."""
    random = run.random_generator(n)
    n_all_tasks, n_runs = pair[0].shape
    tasks = random.integers(n_all_tasks, size=(run.studies, n_tasks, 1))
    first, second = (scores[tasks, random.integers(n_runs, size=(run.studies, n_tasks, n))] for scores in pair)
    return already_drawn(summarize_sampled(statistic, first, second, true_value(statistic, *pair)))


def _format_cell(run: Simulation, rates: Sequence[ErrorRates], gaps: Sequence[float]) -> str:
    return f"{run.format_rate(np.max(rates))} [{', '.join(f'{gap:.2f}' for gap in gaps)}]"


def _rule_cell(run: Simulation, designs: Sequence[Population], n: int) -> str:
    """Return the worst error rate of the designs in either direction, and the gap that each finds with 80% power."""
    rates = [run.rates(SINGLE_TEST, design, n) for design in designs]
    return _format_cell(run, rates, [run.detectable_effect(design, n, largest=4) for design in designs])


def _bootstrap_cells(run: Simulation, scores: dict[str, Floats], n: int) -> dict[TaskStatistic, str]:
    """Return the same as `_rule_cell` for one-sided percentile intervals of the stratified bootstrap."""
    random = run.random_generator(n)
    resamples = {
        agent: task_studies.stratified_bootstrap(random, draw_runs(random, runs, run.studies, n))
        for agent, runs in scores.items()
    }
    cells: dict[TaskStatistic, str] = {}
    for statistic in ("mean", "iqm"):
        rates, gaps = [], []
        for first, second in ATARI_PAIRS:
            differences = resamples[first][statistic] - resamples[second][statistic]
            truth = true_value(statistic, scores[first], scores[second])
            lower, upper = np.quantile(differences, [ALPHA, 1 - ALPHA], axis=1)
            rates.append(ErrorRates(supported=(lower > truth).mean(), refuted=(upper < truth).mean()))
            gaps.append(np.quantile(truth - lower, TARGET_POWER))
        cells[statistic] = _format_cell(run, rates, gaps)
    return cells


def print_atari(run: Simulation, data: Path | None) -> None:
    """The 26 games of Atari 100k under each rule for tasks, beside the stratified bootstrap."""
    if not data:
        return
    scores = real_runs.atari_scores(data)
    pairs = [(scores[first], scores[second]) for first, second in ATARI_PAIRS]
    pair_names = ", ".join(f"{first} over {second}" for first, second in ATARI_PAIRS)
    print(f"\nThe worst error rate, and in brackets the gaps that are found with 80% power for {pair_names}.")
    print_header("Rule", "Statistic", *(f"{n} seeds" for n in SEED_COUNTS))
    rules = [("`tasks: fixed`", summarize_fixed, statistic) for statistic in STATISTICS]
    rules.append(("Each seed's mean over the games", summarize_seed_means, "mean"))
    for title, summarize, statistic in rules:
        cells = [
            _rule_cell(run, [_on_all_tasks(run, summarize, statistic, pair, n) for pair in pairs], n)
            for n in SEED_COUNTS
        ]
        print_row(title, f"`{statistic}`", *cells)
    bootstrap_cells = [_bootstrap_cells(run, scores, n) for n in SEED_COUNTS]
    for statistic in ("mean", "iqm"):
        print_row("Stratified bootstrap", f"`{statistic}`", *(cells[statistic] for cells in bootstrap_cells))
    for statistic in ("mean", "improvement"):
        cells = [
            _rule_cell(run, [_on_sampled_tasks(run, statistic, pair, n, n_tasks=26) for pair in pairs], n)
            for n in SEED_COUNTS
        ]
        print_row("`tasks: sampled`", f"`{statistic}`", *cells)


def print_few_tasks(run: Simulation, data: Path | None) -> None:
    """Benchmarks of only five or ten Atari games. Each cell has the worst error rate in either direction."""
    if not data:
        return
    scores = real_runs.atari_scores(data)
    pairs = [np.stack([scores[first], scores[second]]) for first, second in ATARI_PAIRS]
    print_header("Rule", "Statistic", "Games", *(f"{n} seeds" for n in SEED_COUNTS))
    for statistic, n_games in itertools.product(STATISTICS, (5, 10)):
        random = run.random_generator(n_games)
        subsets = [random.choice(pairs[0].shape[1], n_games, replace=False) for _ in range(N_SUBSETS)]
        cells = []
        for n in SEED_COUNTS:
            benchmarks = (pair[:, games] for pair in pairs for games in subsets)
            designs = (_on_all_tasks(run, summarize_fixed, statistic, benchmark, n) for benchmark in benchmarks)
            cells.append([np.max([run.rates(SINGLE_TEST, design, n) for design in designs])])
        run.row(["`tasks: fixed`", f"`{statistic}`", str(n_games)], cells)
    for statistic, n_games in itertools.product(("mean", "improvement"), (5, 10)):
        cells = []
        for n in SEED_COUNTS:
            designs = (_on_sampled_tasks(run, statistic, pair, n, n_games) for pair in pairs)
            cells.append([np.max([run.rates(SINGLE_TEST, design, n) for design in designs])])
        run.row(["`tasks: sampled`", f"`{statistic}`", str(n_games)], cells)


def print_shared_networks(run: Simulation, data: Path | None) -> None:
    """One network scored on all 30 tasks under `tasks: fixed`, so that its scores rise and fall together."""
    random = np.random.default_rng(run.seed)
    # Two tasks' scores have a correlation of one half.
    correlated = NOISES["Normal"](random, (1, 10000)) + NOISES["Normal"](random, (30, 10000))
    benchmarks = {"Normal": correlated}
    if data:
        benchmarks["HANS"] = real_runs.hans_accuracies(data).T
    seed_counts = (2, *SEED_COUNTS)
    claims = [(statistic, "Another method") for statistic in STATISTICS] + [("mean", "A constant")]
    print_header("Scores", "Statistic", "Compared with", *(f"{n} seeds" for n in seed_counts))
    for (name, scores), (statistic, opponent) in itertools.product(benchmarks.items(), claims):
        opponent_scores = scores if opponent == "Another method" else np.zeros_like(scores)
        truth = true_value(statistic, scores, opponent_scores)
        cells = []
        for n in seed_counts:
            random = run.random_generator(n)
            first, second = (draw_networks(random, side, run.studies, n) for side in (scores, opponent_scores))
            cells.append(run.rates(SINGLE_TEST, already_drawn(summarize_fixed(statistic, first, second, truth)), n))
        run.row([name, f"`{statistic}`", opponent], cells)
