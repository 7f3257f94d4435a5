"""Check controls and preconditions, which show whether the experiment itself worked.

They are checked directly on the measured values, without a statistical test.
"""

from typing import Literal

import numpy as np

from hypotest.analysis.pairing import MissingTrialsError, TrialLookup, evaluate_linear
from hypotest.analysis.results import CheckResult
from hypotest.plan.design import Comparison
from hypotest.spec.analysis import AnalysisOptions
from hypotest.spec.formatting import format_list, format_noun_list
from hypotest.spec.notes import Note


def check_comparison_holds(comparison: Comparison, lookup: TrialLookup, analysis: AnalysisOptions) -> CheckResult:
    """Check one comparison of a control or of a hypothesis's `given`.

    A comparison with a constant must hold in every seed. Any other comparison, and any comparison on a single network,
    must hold on the mean. A missing trial fails the check.
    """
    every_seed = comparison.is_against_constant and analysis.unit == "seed" and not comparison.unpaired

    def result(passed: bool, **fields: object) -> CheckResult:
        return CheckResult(
            label=comparison.label,
            models=tuple(dict.fromkeys(cell.model for cell in comparison.cells)),
            margin=comparison.margin,
            rule="every seed" if every_seed else "mean",
            seeds=len(comparison.seeds) if analysis.looks else None,
            passed=passed,
            by_construction=comparison.is_constant,
            **fields,  # type: ignore[arg-type]
        )

    try:
        values = {}
        # There is one group of runs, or with `paired: false` one for each independent sample.
        for runs in comparison.run_groups:
            values.update(lookup.values_by_seed(runs.cells, runs.seeds))
        if comparison.unpaired:
            values = {cell: cell_values.mean(keepdims=True) for cell, cell_values in values.items()}
        differences = lookup.differences(comparison, values)
        # A side without weights is a plain number.
        measured = comparison.left if comparison.left.weights else comparison.right
        observed = evaluate_linear(measured, values) if comparison.is_against_constant else differences.values
    except MissingTrialsError as error:
        return result(passed=False, problem=str(error))
    if every_seed:
        checked = differences.values
    else:
        checked = np.array([differences.mean])
        observed = observed.mean(keepdims=True)
    # A value that equals its bound must not pass through round-off. The slack is capped at half the margin, so that a
    # control with a tiny margin can still pass.
    slack = min(differences.tolerance, comparison.margin / 2) if comparison.margin else differences.tolerance
    # `side` is 1 if the difference must lie above the boundary, and -1 if below. "!=" needs only one of its two tests.
    inequalities = np.array([test.side * (checked - test.boundary) > slack for test in comparison.one_sided_tests])
    holds = inequalities.any(axis=0) if comparison.relation == "!=" else inequalities.all(axis=0)
    failed: tuple[int, ...] = ()
    if every_seed:
        failed = tuple(seed for seed, passed in zip(comparison.seeds, np.ravel(holds), strict=True) if not passed)
    return result(
        passed=bool(holds.all()), observed=(float(observed.min()), float(observed.max())), failed_seeds=failed
    )


def describe_failed_check(result: CheckResult, owner: str, kind: Literal["control", "given"]) -> Note:
    """Return a sentence that explains a failed check. `owner` is its subject, such as `The control "trained"`."""
    if result.problem:
        return Note(f"{kind}_not_checked", f"{owner} cannot be checked: {result.problem}")
    seeds = result.failed_seeds
    where = f"in {format_noun_list('seed', seeds, 10)}" if seeds else "on the mean"
    return Note(
        f"{kind}_failed",
        f'{owner} failed for model {format_list(result.models)}: "{result.label}" does not hold {where}.',
    )
