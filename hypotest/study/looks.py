"""Collect trials one look (interim analysis) at a time, so that only undecided hypotheses get more seeds."""

from collections import defaultdict
from collections.abc import Mapping

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design, Reach, cells_of
from hypotest.registration.entries import Run
from hypotest.sources import source_of
from hypotest.sources.source import Prepared
from hypotest.study.nodes import missing_libraries, reported_looks
from hypotest.trials.measurements import Measurements


def collect(prepared: Prepared, run: Run) -> Measurements:
    """Collect the plan's trials, stopping for each hypothesis at the look that decides it.

    A plan without looks gets all its trials at once. Otherwise every call starts at the first look and reuses stored
    trials, so a study that was interrupted makes the same stopping decisions when it resumes.
    """
    design, workspace = prepared.design, prepared.space
    if not design or not design.plan.analysis.looks:
        return prepared.collect(run, None)
    source = source_of(workspace.plan)
    budget = dict.fromkeys(design.cells, design.plan.analysis.looks[0])
    if missing_libraries():  # Nothing can be judged here, so go as far as the last report asks.
        awaited_by_report = reported_looks(workspace, design) if run.kind == "run" else {}
        return prepared.collect(run, _extend_budget(design, budget, awaited_by_report))

    from hypotest.analysis.judging import awaited_looks

    statuses = source.statuses(workspace.lock, run)
    max_seeds = max(claim.budget for claim in design.claims)
    while True:
        workspace.tell(
            f"Making the trials for the look at {min(max(budget.values()), max_seeds):,} of at most {max_seeds:,} seeds"
        )
        measurements = prepared.collect(run, budget)
        workspace.tell("Judging the trials so far")
        awaited_seeds = awaited_looks(source.inspector(design, measurements), statuses)
        next_budget = _extend_budget(design, budget, awaited_seeds)
        if next_budget == budget:
            return measurements
        budget = next_budget


def _extend_budget(design: Design, budget: Reach, awaited_seeds: Mapping[int, int]) -> dict[Cell, int]:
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
        for cell in cells_of(design.needed_by(design.claims[position])):
            next_budget[cell] = max(next_budget[cell], seeds)
    for cell, seeds in next_budget.items():
        for model in design.catalog.behind(cell):
            seeds_per_model[model] = max(seeds_per_model[model], seeds)
    for series in (series for show in design.shows.values() for series in show):
        models = (model for cell in series.cells for model in design.catalog.behind(cell))
        seeds = min(seeds_per_model[model] for model in models if not design.catalog.is_snapshot(model))
        next_budget |= {cell: max(next_budget[cell], seeds) for cell in series.cells}
    return next_budget
