"""Check controls and givens in a study whose interim analyses (looks) use more and more test examples.

A *check* is one comparison of a control or a given. It compares the measured values without a statistical test, so on a
few hundred examples it would often pass or fail by chance. Each check therefore has looks of its own. It passes at the
first look at which it holds and also has a p-value below the significance level `EARLY_CHECK_LEVEL`. It can fail only
on the whole split.
"""

import dataclasses
from collections.abc import Callable

from hypotest.analysis.hypothesis_tests import check_comparison_holds
from hypotest.analysis.inspector import Inspector
from hypotest.analysis.pairing import pair_comparison
from hypotest.analysis.results import CheckResult
from hypotest.analysis.trial_lookup import MissingTrialsError, TrialLookup
from hypotest.plan.catalog import Cell
from hypotest.plan.comparisons import Comparison
from hypotest.plan.design import ALL_EXAMPLES
from hypotest.spec.analysis import EARLY_CHECK_LEVEL
from hypotest.stats.rule import DecisionRule


class EarlyChecks:
    """Finds the look that settles each check of a design.

    Args:
        inspector: The source's inspector, which holds the design and all its measurements.
        inspector_at: Returns the inspector for the look of a given size.
    """

    def __init__(self, inspector: Inspector, inspector_at: Callable[[int], Inspector]) -> None:
        self._design = inspector.design
        self._lookup = inspector.lookup
        self._inspector_at = inspector_at
        # A comparison cannot be hashed, so these are keyed by its identity.
        self._look_size_by_check = {
            id(comparison): self._find_look(comparison) for comparison in self._design.control_and_given_comparisons
        }

    def pending_cells(self) -> dict[Cell, int]:
        """Return the cells that a check needs more examples of, each with the size of the look that it must reach."""
        pending: dict[Cell, int] = {}
        for comparison in self._design.control_and_given_comparisons:
            size = self._look_size_by_check[id(comparison)]
            if not self._lookup.has_reached(comparison.cells, size):
                pending |= {cell: max(size, pending.get(cell, 0)) for cell in comparison.cells}
        return pending

    def check(self, comparison: Comparison) -> CheckResult:
        """Return the result of one of the design's checks. It fails if it needs examples that were not scored."""
        size = self._look_size_by_check[id(comparison)]
        lookup = self._inspector_at(size).lookup
        result = check_comparison_holds(comparison, lookup, self._design.plan.analysis)
        if not result.problem and not self._lookup.has_reached(comparison.cells, size):
            problem = "the examples that were scored are too few to settle it."
            return dataclasses.replace(result, passed=False, observed=None, failed_seeds=(), problem=problem)
        return dataclasses.replace(result, n_examples=lookup.count_scored_examples(comparison.cells))

    def _find_look(self, comparison: Comparison) -> int:
        """Return the size of the first look that settles the check, or that its trials have not reached."""
        if self._design.can_stop_early([comparison]):
            for size in self._design.plan.analysis.looks:
                if not self._lookup.has_reached(comparison.cells, size):
                    return size
                if self._holds_clearly(comparison, self._inspector_at(size).lookup):
                    return size
        return ALL_EXAMPLES

    def _holds_clearly(self, comparison: Comparison, lookup: TrialLookup) -> bool:
        analysis = self._design.plan.analysis
        if not check_comparison_holds(comparison, lookup, analysis).passed:
            return False
        if comparison.is_constant:  # The trials cancel out, so no further example can change the result.
            return True
        try:
            data = pair_comparison(lookup, comparison)
        except MissingTrialsError:  # The terms cannot be paired example by example.
            return False
        if data.has_no_uncertainty:  # The look may hold none of the examples that a condition affects.
            return False
        evidence_that_it_holds = (
            DecisionRule(analysis).test(data.sample, comparison.relation, comparison.margin).support
        )
        return bool(evidence_that_it_holds.deciding_p < EARLY_CHECK_LEVEL)
