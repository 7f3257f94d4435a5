"""Collecting a plan's trials look by look, so that no more are made than its undecided hypotheses need."""

from collections import defaultdict
from collections.abc import Mapping

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design, Reach, cells_of
from hypotest.registration.entries import Run
from hypotest.sources import source_of
from hypotest.sources.source import Prepared
from hypotest.study.nodes import missing_libraries, reported_looks
from hypotest.trials.measurements import Measurements


def collect(found: Prepared, run: Run) -> Measurements:
    """The trials up to the looks that end each hypothesis.

    Every run starts at the first look, and finds what is stored. So one that was killed takes the same path again.
    """
    design, space = found.design, found.space
    if not design or not (looks := design.plan.analysis.looks):
        return found.collect(run, None)
    source, reach = source_of(space.plan), dict.fromkeys(design.cells, looks[0])
    if missing_libraries():
        return found.collect(run, _widened(design, reach, reported_looks(space, design) if run.kind == "run" else {}))

    from hypotest.analysis.judging import awaited_looks

    statuses = source.statuses(space.lock, run)
    most = max(claim.budget for claim in design.claims)
    while True:
        space.tell(f"Making the trials for the look at {min(max(reach.values()), most):,} of at most {most:,} seeds")
        measurements = found.collect(run, reach)
        space.tell("Judging the trials so far")
        awaited = awaited_looks(source.inspector(design, measurements), statuses)
        if (wider := _widened(design, reach, awaited)) == reach:
            return measurements
        reach = wider


def _widened(design: Design, reach: Reach, awaited: Mapping[int, int]) -> dict[Cell, int]:
    """The reach of the awaited looks, with their controls. Shown terms follow as far as their networks are made."""
    wider, made = dict(reach), defaultdict[str, int](int)
    for position, seeds in awaited.items():
        for cell in cells_of(design.needed_by(design.claims[position])):
            wider[cell] = max(wider[cell], seeds)
    for cell, seeds in wider.items():
        for model in design.catalog.behind(cell):
            made[model] = max(made[model], seeds)
    for series in (series for show in design.shows.values() for series in show):
        behind = (model for cell in series.cells for model in design.catalog.behind(cell))
        seeds = min(made[model] for model in behind if not design.catalog.is_snapshot(model))
        wider |= {cell: max(wider[cell], seeds) for cell in series.cells}
    return wider
