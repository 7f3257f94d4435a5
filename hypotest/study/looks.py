"""Collect trials one look (interim analysis) at a time, so that only undecided hypotheses get more seeds."""

from collections import defaultdict
from collections.abc import Mapping

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design, SeedBudget, collect_cells
from hypotest.registration.entries import RunEntry
from hypotest.sources.base import PreparedPlan
from hypotest.study.compute_nodes import find_missing_libraries, read_reported_looks
from hypotest.trials.measurements import Measurements


def collect_by_looks(prepared: PreparedPlan, run: RunEntry) -> Measurements:
    """Collect the plan's trials, stopping for each hypothesis at the look that decides it.

    A plan without looks gets all its trials at once. Otherwise every call starts at the first look and reuses stored
    trials, so a study that was interrupted makes the same stopping decisions when it resumes.
    """
    source, design, workspace = prepared.source, prepared.design, prepared.space
    if not design or not design.plan.analysis.looks:
        return prepared.collect_trials(run, reach=None)  # None requests all trials.
    # The budget is the number of seeds to collect for each cell. `looks` holds the number of seeds at each look.
    budget = dict.fromkeys(design.cells, design.plan.analysis.looks[0])
    if find_missing_libraries():  # Nothing can be judged here, so go as far as the last report asks.
        awaited_by_report = read_reported_looks(workspace, design) if run.kind == "run" else {}
        return prepared.collect_trials(run, _extend_budget(design, budget, awaited_by_report))

    from hypotest.analysis.evaluation import find_pending_looks

    statuses = source.compute_statuses(workspace.lock, run)
    max_seeds = max(claim.max_seeds for claim in design.hypotheses)
    while True:
        workspace.report_progress(
            f"Making the trials for the look at {min(max(budget.values()), max_seeds):,} of at most {max_seeds:,} seeds"
        )
        measurements = prepared.collect_trials(run, budget)
        workspace.report_progress("Judging the trials so far")
        awaited_seeds = find_pending_looks(source.make_inspector(design, measurements), statuses)
        next_budget = _extend_budget(design, budget, awaited_seeds)
        if next_budget == budget:
            return measurements
        budget = next_budget


def _extend_budget(design: Design, budget: SeedBudget, awaited_seeds: Mapping[int, int]) -> dict[Cell, int]:
    """Return how many seeds each cell needs for the next looks.

    A hypothesis's controls get as many seeds as the hypothesis. Cells under `show` get more seeds only where their
    networks are built anyway.

    Args:
        design: The study's design.
        budget: The number of seeds that each cell has so far.
        awaited_seeds: The number of seeds at the next look, keyed by the index of the hypothesis.
    """
    next_budget = dict(budget)
    seeds_per_model = defaultdict[str, int](int)
    for position, seeds in awaited_seeds.items():
        for cell in collect_cells(design.required_comparisons(design.hypotheses[position])):
            next_budget[cell] = max(next_budget[cell], seeds)
    for cell, seeds in next_budget.items():
        for model in design.catalog.dependency_models(cell):
            seeds_per_model[model] = max(seeds_per_model[model], seeds)
    # A series is one group of cells that a `show` describes together.
    for series in (series for show in design.shows.values() for series in show):
        models = (model for cell in series.cells for model in design.catalog.dependency_models(cell))
        # A snapshot is saved while its base model trains, so it costs nothing and does not limit the seeds.
        seeds = min(seeds_per_model[model] for model in models if not design.catalog.is_snapshot(model))
        next_budget |= {cell: max(next_budget[cell], seeds) for cell in series.cells}
    return next_budget
