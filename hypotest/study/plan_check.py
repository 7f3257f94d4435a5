"""Check a plan before it runs: find its mistakes, and estimate its cost and statistical power."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hypotest.plan.design import Design
from hypotest.plan.schema import Expectation
from hypotest.registration.status import Statuses
from hypotest.registration.workspace import PathLike, Workspace
from hypotest.sources.base import PreparedPlan, WorkEstimate
from hypotest.sources.execution import ExecutablePlan
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_list
from hypotest.spec.notes import Note
from hypotest.study import output_folders
from hypotest.study.preflight import prefix_hypothesis_name, prepare_study, statuses_if_locked, validate_design

if TYPE_CHECKING:
    from hypotest.analysis.power.simulation import Power


@dataclass(frozen=True, kw_only=True)
class Check:
    """The result of `check`.

    Attributes:
        title: The plan's title.
        unit: The unit of analysis: "seed", "example" or "class".
        locked: Whether the plan is locked and unchanged since.
        work: The amount of work that the plan requires, or None if that is not known yet.
        standing: The statuses that the hypotheses would have if the plan were locked as it is now.
        power: For each hypothesis, the estimated probability of each verdict, if an effect size is known.
        warnings: Problems that do not make the plan invalid, such as a file that does not exist yet.
        has_clusters: Whether the examples come in clusters. A sample size in examples then counts the clusters.
        predictions: For each hypothesis or sweep, its alternative and what its formula predicts, in words.
    """

    title: str
    unit: str
    locked: bool
    work: WorkEstimate | None
    standing: Statuses  # Whether each hypothesis is confirmatory, exploratory or retrospective.
    power: tuple["Power", ...]
    warnings: tuple[str, ...]
    has_clusters: bool = False
    predictions: tuple[str, ...] = ()


def check(plan: PathLike, out: PathLike = ".", *, effect: float | None = None, spread: float | None = None) -> Check:
    """Validate a plan, and estimate its cost and the probability of each verdict. Nothing is written.

    The power analysis uses `effect` and `spread` if they are given, otherwise a hypothesis's `expect` option, and
    otherwise the latest pilot under `out`. The result also warns of verdicts that the design cannot reach.

    Args:
        plan: The path of the plan's YAML file.
        out: The folder that contains `trials/`, in which stored trials and pilots are looked up.
        effect: The expected mean difference, in the units of the measure.
        spread: The expected standard deviation of the differences. Give it together with `effect`.

    Returns:
        The remaining work, the statuses, the power estimates and any warnings.

    Raises:
        InputError: If the plan has a mistake, or if `effect` and `spread` are not a valid pair. A file that does not
            exist yet only causes a warning.

    Examples:
        >>> import hypotest
        >>> result = hypotest.check("plan.yaml")
        >>> result.locked
        False
        >>> list(result.standing.status)  # The plan has one hypothesis, which is called "claim".
        ['claim']
    """
    expectation = _parse_expectation(effect, spread)
    workspace = Workspace(plan, out)
    with workspace.file.locate_errors():
        warnings: list[str] = []
        try:
            # Check that the output folders do not belong to another study. If they hold lock entries that the lock
            # file has lost, as after a git checkout, those are restored in memory only.
            output_folders.check_folders_and_restore_lock(workspace, write=False)
        except InputError as error:  # This is only a warning, since the plan may be run with another --out.
            warnings.append(Note(error.code, str(error)))
        prepared = validate_design(workspace, prepare_study(workspace))
        design = prepared.design
        changes = workspace.changes_since_lock(prepared.version)
        warnings += prepared.warnings
        if changes:
            changed_keys = format_list((change.dotted_path for change in changes), max_items=5)
            warnings.append(
                Note(
                    "plan_differs_from_lock",
                    f"The plan differs from its locked version ({changed_keys}). Record the change with "
                    '"hypotest amend" before you run it.',
                )
            )
        locked = bool(workspace.lock.versions) and not changes
        statuses = statuses_if_locked(workspace, prepared)
        unit = workspace.plan.analysis.unit
        result = Check(
            title=workspace.plan.title, unit=unit, locked=locked, work=None, standing=statuses, power=(), warnings=()
        )
        if design is None:  # The plan's table of results does not exist yet.
            return dataclasses.replace(result, warnings=tuple(warnings))

        from hypotest.analysis.power.feasibility import find_impossible_verdicts
        from hypotest.analysis.power.simulation import estimate_power
        from hypotest.reporting.predictions import describe_predictions
        from hypotest.sources.pilots import load_latest_pilot

        work = prepared.estimate_work()
        sample_sizes = prepared.sample_sizes()
        example_counts = prepared.example_counts()
        impossible_verdicts = find_impossible_verdicts(design, statuses, sample_sizes, example_counts)
        for claim, notes_by_verdict in zip(design.hypotheses, impossible_verdicts, strict=True):
            warnings += [prefix_hypothesis_name(claim.name, note) for note in notes_by_verdict.values()]
        pilot_results, pilot_warnings = (
            load_latest_pilot(prepared) if isinstance(prepared, ExecutablePlan) else (None, [])
        )
        warnings += [*prepared.missing_trial_warnings(), *pilot_warnings]
        power_estimates = estimate_power(design, statuses, sample_sizes, expectation, pilot_results, example_counts)
        remaining_forward_passes = work.images if work else None
        if work and remaining_forward_passes and design.looks_count_examples:
            work = _add_work_of_looks(work, prepared, design, power_estimates)
        has_clusters = any(map(design.catalog.is_clustered, design.cells))
        return dataclasses.replace(
            result,
            work=work,
            power=power_estimates,
            warnings=tuple(warnings),
            has_clusters=has_clusters,
            predictions=describe_predictions(design),
        )


def _add_work_of_looks(
    work: WorkEstimate, prepared: PreparedPlan, design: Design, power: Sequence["Power"]
) -> WorkEstimate:
    """Extend the estimate for a plan whose interim analyses ("looks") score more and more of the examples.

    In the result, `images_at_first_look` is the work up to the first look. If the power analysis predicts where each
    hypothesis will stop, `expected_images` is the work up to those points. Both count forward passes of one example.
    """
    from hypotest.study.looks import extend_budget, first_budget

    # Here, a budget says how many examples to score in each cell.
    budget = first_budget(design)
    work = dataclasses.replace(work, images_at_first_look=prepared.remaining_work(budget))
    # For each hypothesis, this is the median number of examples at which the simulated studies stop, or 0 if unknown.
    stopping_sizes = {
        position: estimate.median_stop or 0
        for position, estimate in enumerate(power)
        if design.can_stop_early(design.hypotheses[position].comparisons)
    }
    if not all(stopping_sizes.values()):
        return work
    expected_budget = extend_budget(design, budget, stopping_sizes)
    return dataclasses.replace(work, expected_images=prepared.remaining_work(expected_budget))


def _parse_expectation(effect: float | None, spread: float | None) -> Expectation | None:
    if effect is None and spread is None:
        return None
    if effect is None or spread is None or not math.isfinite(effect) or not 0 < spread < math.inf:
        raise InputError(
            "a power analysis needs both a finite expected effect and a standard deviation of the differences above 0, "
            f"but --effect is {'missing' if effect is None else effect} and --spread is "
            f"{'missing' if spread is None else spread}.",
            "Give both in the units of the measure, for example: --effect 0.02 --spread 0.01.",
            code="invalid_expectation",
        )
    return Expectation(effect=effect, spread=spread)
