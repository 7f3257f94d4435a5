"""Options of the statistical analysis, and the one-sided tests that make up a comparison."""

import itertools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from hypotest.spec.errors import InputError
from hypotest.spec.options import Options, option

Unit = Literal["seed", "example", "class"]
"""What supplies one paired difference to a statistical test."""
TestName = Literal["t", "wilcoxon", "permutation"]
Relation = Literal["<", ">", "~", "!="]
Verdict = Literal["supported", "refuted", "inconclusive", "invalid"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
MAX_SKEW = 3
MAX_LOOKS = 20

_INCOMPATIBLE_OPTIONS = {
    ("folds", "paired"): "the corrected t test pairs by fold",
    ("folds", "test"): "only the t test has a correction for folds",
    ("folds", "looks"): "folds share their data, and are no sequence of new runs",
    ("folds", "unit"): "each fold gives one difference",
    ("paired", "test"): "unpaired runs are compared by Welch's t test",
    ("paired", "unit"): "that unit pairs one network's scores",
    ("looks", "unit"): "looks count seeds, and that unit serves one network",
}
"""Pairs of options that cannot both be set, each with the reason that the error message gives."""


@dataclass(frozen=True, kw_only=True)
class AnalysisOptions(Options):
    """The rule by which hypotheses are decided."""

    alpha: float = option("A corrected p must be below this", 0.05, gt=0, lt=0.5)
    correction: Literal["holm", "bonferroni", "none"] = option("How p is corrected over the hypotheses", "holm")
    test: TestName = option("The one-sided paired test of each link", "t")
    posterior: float = option("A posterior probability must reach this", 0.95, ge=0.5, lt=1)
    prior_scale: float = option("Scale of the Cauchy prior on the standardised effect", 0.70710678, ge=1e-3, le=1e3)
    unit: Unit = option("What gives one difference", "seed")
    examples: Literal["sampled", "fixed"] = option(
        "Whether a claim is about new examples like the test set's, or about that test set alone", "sampled"
    )
    skew: float | Literal["auto"] = option(
        "The skewness that a verdict allows for: auto, or from 0 (symmetry) to 3", "auto"
    )
    looks: tuple[int, ...] = option("The numbers of seeds at which verdicts are taken; seeds is the last", ())
    spending: Literal["pocock", "obrien_fleming"] = option("How alpha is spread over the looks", "pocock")
    paired: bool = option("Whether runs pair by seed; if not, Welch's test compares the sets of runs", True)
    folds: int | None = option("K, if a table's seeds are the folds of K-fold cross-validation", None, ge=2)
    round_off: float | None = option(
        "Differences within this share of the values are equal; by default what their precision allows",
        None,
        ge=0,
        lt=1,
    )

    def __post_init__(self) -> None:
        if self.skew != "auto" and not 0 <= self.skew <= MAX_SKEW:
            problem = f"a skewness of {self.skew:g} cannot be allowed for."
            raise InputError(
                problem,
                f'Write "skew: auto", or a number from 0 to {MAX_SKEW}.',
                code="skew_out_of_range",
                where=("skew",),
            )
        if len(self.looks) > MAX_LOOKS or any(a >= b for a, b in itertools.pairwise((1, *self.looks))):
            problem = f"looks must be at most {MAX_LOOKS} rising numbers of seeds, from 2 up."
            raise InputError(problem, 'Write "looks: [5, 10, 20]".', code="invalid_looks", where=("looks",))
        if self.spending != "pocock" and not self.looks:
            raise InputError(
                '"spending" does nothing without "looks".',
                "Add those, or remove it.",
                code="option_has_no_effect",
                where=("spending",),
            )
        self._reject_incompatible_options()

    def look_schedule(self, seeds: int) -> tuple[int, ...]:
        """Return the number of seeds at each look, for a hypothesis that has `seeds` seeds in total."""
        interim_looks = [look for look in self.looks if look < seeds]
        return (*interim_looks, seeds)

    def _reject_incompatible_options(self) -> None:
        # Each option as the plan writes it, or None if the option is at its default.
        settings = {
            "folds": f"folds: {self.folds}" if self.folds else None,
            "paired": None if self.paired else "paired: false",
            "looks": "looks" if self.looks else None,
            "unit": None if self.unit == "seed" else f"unit: {self.unit}",
            "test": None if self.test == "t" else f"test: {self.test}",
        }
        for (first, second), reason in _INCOMPATIBLE_OPTIONS.items():
            if settings[first] and settings[second]:
                problem = f'"{settings[first]}" and "{settings[second]}" do not go together: {reason}.'
                raise InputError(
                    problem, "Remove one of the two.", code="incompatible_analysis_options", where=(first,)
                )


class OneSidedTest(NamedTuple):
    """A test of whether the mean difference lies on one side of a boundary.

    Attributes:
        side: 1 if the mean is predicted to lie above the boundary, and -1 if below.
        boundary: The value that the mean difference is tested against.
    """

    side: Literal[1, -1]
    boundary: float


def one_sided_tests_for(relation: Relation, margin: float) -> tuple[OneSidedTest, ...]:
    """Return the one-sided tests that make up a comparison with this relation and margin.

    All of the tests must pass, except for `!=`, where one is enough.
    """
    # Unlike `-margin`, the subtraction does not give -0.0 for a margin of 0.
    low, high = 0.0 - margin, margin
    tests_by_relation: dict[Relation, tuple[OneSidedTest, ...]] = {
        "<": (OneSidedTest(side=-1, boundary=low),),
        ">": (OneSidedTest(side=1, boundary=high),),
        "~": (OneSidedTest(side=1, boundary=low), OneSidedTest(side=-1, boundary=high)),
        "!=": (OneSidedTest(side=-1, boundary=low), OneSidedTest(side=1, boundary=high)),
    }
    return tests_by_relation[relation]


def canonical_comparison(left: Hashable, relation: str, right: Hashable) -> Hashable:
    """Return a key that is equal for equivalent comparisons, such as `a < b` and `b > a`, or `a ~ b` and `b ~ a`."""
    if relation == "<":
        return "<", left, right
    if relation == ">":
        return "<", right, left
    return relation, frozenset({left, right})
