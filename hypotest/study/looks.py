"""Collect trials one look (interim analysis) at a time, so that only undecided hypotheses get more seeds or examples.

A *budget* gives each cell the size of the look that it must reach: a number of seeds or, under looks over examples, of
examples.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Mapping

from hypotest.plan.catalog import Cell
from hypotest.plan.comparisons import collect_cells
from hypotest.plan.design import ALL_EXAMPLES, Design
from hypotest.registration.entries import RunEntry
from hypotest.sources.base import PreparedPlan
from hypotest.spec.progress import Progress, ProgressListener, ProgressTracker
from hypotest.study.compute_nodes import find_missing_libraries, read_reported_looks
from hypotest.trials.measurements import Measurements

Budget = dict[Cell, int]


def collect_by_looks(prepared: PreparedPlan, run: RunEntry) -> Measurements:
    """Collect the plan's trials, stopping for each hypothesis at the look that decides it.

    A plan without looks gets all its trials at once. Otherwise every call starts at the first look and reuses stored
    trials, so a study that was interrupted makes the same stopping decisions when it resumes.
    """
    source, design, workspace = prepared.source, prepared.design, prepared.workspace
    if not design or not design.plan.analysis.looks:
        return prepared.collect_trials(run, None)  # Without a budget, all trials are collected.
    budget = first_budget(design)
    if find_missing_libraries():
        # This machine, such as a compute node, lacks the libraries for the analysis, so it cannot tell which
        # hypotheses are decided. Collect the trials that the last report, written on another machine, asked for.
        requested_sizes = read_reported_looks(workspace, design) if run.kind == "run" else {}  # Not in a pilot.
        return prepared.collect_trials(
            run, extend_budget(design, _with_all_examples_for_checks(design, budget), requested_sizes)
        )

    from hypotest.analysis.evaluation import find_pending_checks, find_pending_looks

    statuses = source.compute_statuses(workspace.lock, run)
    progress = _LookProgress(workspace.listener)
    undecided_indices: Iterable[int] = range(len(design.hypotheses))
    # A check is a control or a given. At the start, none of them has passed or failed yet.
    has_pending_checks = True
    activity = _describe_look(prepared, design, design.plan.analysis.looks[0])
    while True:
        workspace.report_progress(activity)
        # The largest budget is the one that is needed if no further hypothesis or control stops early.
        max_budget = _with_all_examples_for_checks(design, budget) if has_pending_checks else budget
        # `ALL_EXAMPLES` is a number that is larger than any look, so it also serves to ask for all seeds.
        max_budget = extend_budget(design, max_budget, dict.fromkeys(undecided_indices, ALL_EXAMPLES))
        progress.start_look(prepared.remaining_work(budget), prepared.remaining_work(max_budget))
        with workspace.redirect_progress(progress):
            measurements = prepared.collect_trials(run, budget)
        workspace.report_progress("Analysing the trials so far")
        inspector = source.make_inspector(design, measurements)
        # Controls come first, because no hypothesis can be judged while one of its controls is unsettled.
        sizes_for_pending_checks = find_pending_checks(inspector) if design.looks_count_examples else {}
        has_pending_checks = bool(sizes_for_pending_checks)
        next_budget = _raise_budget_to(budget, sizes_for_pending_checks)
        activity = "Scoring more examples for the controls and givens"
        if next_budget == budget:
            next_looks = find_pending_looks(inspector, statuses)  # The next look's size, by the hypothesis's index.
            undecided_indices = next_looks.keys()
            next_budget = extend_budget(design, budget, next_looks)
            activity = _describe_look(prepared, design, max(next_looks.values(), default=0))
        if next_budget == budget:
            return measurements
        budget = next_budget


def first_budget(design: Design) -> Budget:
    """Return the budget of the first look. Under looks over examples, whatever needs its whole split gets it now."""
    budget = dict.fromkeys(design.cells, design.plan.analysis.looks[0])
    if not design.looks_count_examples:
        return budget
    cells_needing_all_examples = list(design.cells_shown_by_class)  # A look may have few or no examples of a class.
    for comparisons in (
        *(claim.comparisons for claim in design.hypotheses),
        *([check] for check in design.control_and_given_comparisons),
    ):
        if not design.can_stop_early(comparisons):
            cells_needing_all_examples += collect_cells(comparisons)
    for series in (series for show in design.shows.values() for series in show):
        if not all(map(design.catalog.can_be_scored_in_parts, series.cells)):
            cells_needing_all_examples += series.cells
    return budget | dict.fromkeys(cells_needing_all_examples, ALL_EXAMPLES)


def _with_all_examples_for_checks(design: Design, budget: Budget) -> Budget:
    """Return the budget with all examples for the controls and givens, if the looks count examples."""
    return budget | dict.fromkeys(
        collect_cells(design.control_and_given_comparisons) if design.looks_count_examples else (), ALL_EXAMPLES
    )


def _raise_budget_to(budget: Budget, sizes: Mapping[Cell, int]) -> Budget:
    return budget | {cell: max(budget[cell], size) for cell, size in sizes.items()}


def extend_budget(design: Design, budget: Budget, next_looks: Mapping[int, int]) -> Budget:
    """Return the budget for the next looks.

    A hypothesis's controls get as many seeds as the hypothesis. The cells under `show` decide nothing, so they get more
    seeds only if their networks are needed for other cells anyway. Under looks over examples, they get as many examples
    as the hypothesis that needs the most.

    Args:
        design: The study's design.
        budget: The budget so far.
        next_looks: The size of the next look, keyed by the index of the hypothesis.
    """
    next_budget = dict(budget)
    for index, size in next_looks.items():
        for cell in design.cells_for_look(design.hypotheses[index]):
            next_budget[cell] = max(next_budget[cell], size)
    seeds_per_model = defaultdict[str, int](int)
    for cell, seeds in next_budget.items():
        # A cell depends on its own model, on its source models, and on the base models of these.
        for model in design.catalog.dependency_models(cell):
            seeds_per_model[model] = max(seeds_per_model[model], seeds)
    snapshots = {name for name, options in design.plan.models.items() if options.is_snapshot}
    # A series is one group of cells that a `show` describes together.
    for series in (series for show in design.shows.values() for series in show):
        if design.looks_count_examples:
            size = max(next_looks.values(), default=0)
        else:
            models = (model for cell in series.cells for model in design.catalog.dependency_models(cell))
            # A model that is an earlier epoch of another is saved while that one trains. It needs no training of its
            # own, so it does not limit the number of seeds.
            size = min(seeds_per_model[model] for model in models if model not in snapshots)
        next_budget |= {cell: max(next_budget[cell], size) for cell in series.cells}
    return next_budget


def _describe_look(prepared: PreparedPlan, design: Design, size: int) -> str:
    if not design.looks_count_examples:
        max_seeds = max(claim.max_seeds for claim in design.hypotheses)
        return f"Running the trials for the look at {min(size, max_seeds):,} of at most {max_seeds:,} seeds"
    if size not in design.plan.analysis.looks or size >= max(prepared.example_counts().values(), default=ALL_EXAMPLES):
        return "Running the trials for the last look, on all examples"
    unit = "clusters" if any(map(design.catalog.is_clustered, design.cells)) else "examples"
    return f"Running the trials for the look at {size:,} {unit}"


class _LookProgress:
    """A listener that turns the progress within each look into progress through all the work that may be needed."""

    def __init__(self, listener: ProgressListener) -> None:
        self._listener = listener
        self._tracker = ProgressTracker(listener, total=0)
        self._work_in_look = 0
        self._counted_work = 0

    def start_look(self, work: int, max_work: int) -> None:
        """Start a look that takes `work`, given that it and all later looks take at most `max_work` together."""
        self._work_in_look, self._counted_work = work, 0
        self._tracker.set_remaining_work(max_work, is_upper_bound=max_work > work)

    def __call__(self, update: Progress) -> None:
        if update.fraction is None or update.warning:
            self._listener(dataclasses.replace(update, fraction=None, seconds_left=None))
            return
        new_work = max(0, round(update.fraction * self._work_in_look) - self._counted_work)
        self._counted_work += new_work
        self._tracker.advance(new_work, update.task)  # `task` describes what is being done now.
