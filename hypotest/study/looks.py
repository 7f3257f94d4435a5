"""Collect trials one look (interim analysis) at a time, so that only undecided hypotheses get more seeds."""

from collections import defaultdict
from collections.abc import Mapping

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design, collect_cells
from hypotest.registration.entries import RunEntry
from hypotest.sources.base import PreparedPlan
from hypotest.study.compute_nodes import find_missing_libraries, read_reported_looks
from hypotest.trials.measurements import Measurements


def collect_by_looks(prepared: PreparedPlan, run: RunEntry) -> Measurements:
    """Collect the plan's trials, stopping for each hypothesis at the look that decides it.

    A plan without looks gets all its trials at once. Otherwise every call starts at the first look and reuses stored
    trials, so a study that was interrupted makes the same stopping decisions when it resumes.
    """
    source, design, workspace = prepared.source, prepared.design, prepared.workspace
    if not design or not design.plan.analysis.looks:
        return prepared.collect_trials(run, None)  # Without a budget of seeds, all trials are collected.
    # The budget is the number of seeds to collect for each cell.
    seeds_at_first_look = design.plan.analysis.looks[0]
    budget = dict.fromkeys(design.cells, seeds_at_first_look)
    if find_missing_libraries():
        # This machine, such as a compute node, lacks the libraries for the analysis, so it cannot tell which
        # hypotheses are decided. Collect the seeds that the last report, written on another machine, asked for.
        requested_seeds = read_reported_looks(workspace, design) if run.kind == "run" else {}  # Not in a pilot.
        return prepared.collect_trials(run, _extend_budget(design, budget, requested_seeds))

    from hypotest.analysis.evaluation import find_pending_looks

    statuses = source.compute_statuses(workspace.lock, run)
    max_seeds = max(claim.max_seeds for claim in design.hypotheses)
    while True:
        n_seeds = min(max(budget.values()), max_seeds)
        workspace.report_progress(f"Running the trials for the look at {n_seeds:,} of at most {max_seeds:,} seeds")
        measurements = prepared.collect_trials(run, budget)
        workspace.report_progress("Analysing the trials so far")
        seeds_at_next_look = find_pending_looks(source.make_inspector(design, measurements), statuses)
        next_budget = _extend_budget(design, budget, seeds_at_next_look)
        if next_budget == budget:
            return measurements
        budget = next_budget


def _extend_budget(
    design: Design, budget: Mapping[Cell, int], seeds_at_next_look: Mapping[int, int]
) -> dict[Cell, int]:
    """Return how many seeds each cell needs for the next looks.

    A hypothesis's controls get as many seeds as the hypothesis. The cells under `show` decide nothing, so they get more
    seeds only if their networks are needed for other cells anyway.

    Args:
        design: The study's design.
        budget: The number of seeds that each cell has so far.
        seeds_at_next_look: The number of seeds at the next look, keyed by the index of the hypothesis.
    """
    next_budget = dict(budget)
    seeds_per_model = defaultdict[str, int](int)
    for position, seeds in seeds_at_next_look.items():
        for cell in collect_cells(design.required_comparisons(design.hypotheses[position])):
            next_budget[cell] = max(next_budget[cell], seeds)
    for cell, seeds in next_budget.items():
        for model in design.catalog.dependency_models(cell):
            seeds_per_model[model] = max(seeds_per_model[model], seeds)
    # A series is one group of cells that a `show` describes together.
    for series in (series for show in design.shows.values() for series in show):
        models = (model for cell in series.cells for model in design.catalog.dependency_models(cell))
        # A model that is an earlier epoch of another is saved while that one trains. It needs no training of its own,
        # so it does not limit the number of seeds.
        seeds = min(seeds_per_model[model] for model in models if not design.catalog.is_snapshot(model))
        next_budget |= {cell: max(next_budget[cell], seeds) for cell in series.cells}
    return next_budget
