"""Controls: did the experiment itself work? They are checked on the values, not tested."""

import numpy as np

from hypotest.analysis.pairing import MissingTrialsError, Pairing, combine
from hypotest.analysis.results import CheckResult
from hypotest.plan.design import Comparison
from hypotest.spec.analysis import Analysis
from hypotest.spec.wording import listing, named


def check(comparison: Comparison, pairing: Pairing, analysis: Analysis) -> CheckResult:
    """Against a constant a control must hold in every seed; otherwise, and for a single network, on the mean."""
    every_seed = comparison.against_constant and analysis.unit == "seed" and not comparison.unpaired

    def result(passed: bool, **found: object) -> CheckResult:
        return CheckResult(
            label=comparison.label,
            models=tuple(dict.fromkeys(cell.model for cell in comparison.cells)),
            margin=comparison.margin,
            rule="every seed" if every_seed else "mean",
            seeds=len(comparison.seeds) if analysis.looks else None,
            passed=passed,
            by_construction=comparison.by_construction,
            **found,  # type: ignore[arg-type]
        )

    try:
        values = {cell: own for r in comparison.runs for cell, own in pairing.by_seed(r.cells, r.seeds).items()}
        if comparison.unpaired:
            values = {cell: own.mean(keepdims=True) for cell, own in values.items()}
        sample = pairing.differences(comparison, values)
        measured = comparison.left if comparison.left.weights else comparison.right
        shown = combine(measured, values) if comparison.against_constant else sample.values
    except MissingTrialsError as gap:
        return result(False, problem=str(gap))
    judged, shown = (sample.values, shown) if every_seed else (np.array([sample.mean]), shown.mean(keepdims=True))
    # Round-off must not carry a value across the bound that it equals, yet a control may ask for a tiny margin.
    slack = min(sample.tolerance, comparison.margin / 2) if comparison.margin else sample.tolerance
    links = np.array([link.side * (judged - link.boundary) > slack for link in comparison.links])
    holds = links.any(axis=0) if comparison.relation == "!=" else links.all(axis=0)
    failed = (
        tuple(seed for seed, ok in zip(comparison.seeds, np.ravel(holds), strict=True) if not ok) if every_seed else ()
    )
    return result(bool(holds.all()), observed=(float(shown.min()), float(shown.max())), failed_seeds=failed)


def failure(result: CheckResult, owner: str) -> str:
    """A failed check as a reason for an invalid verdict. `owner` is `The control "trained"`."""
    if result.problem:
        return f"{owner} cannot be checked: {result.problem}"
    seeds = result.failed_seeds
    where = f"in {named('seed', seeds, 10)}" if seeds else "on the mean"
    return f'{owner} failed for model {listing(result.models)}: "{result.label}" does not hold {where}.'
