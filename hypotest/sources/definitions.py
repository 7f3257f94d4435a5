"""Reduce a hypothesis to its definition: the parts that an amendment must not change.

A hypothesis keeps its status through an amendment only if its definition stays the same. `define_hypothesis` says what
that definition consists of. Each comparison enters it as a key: a hashable value that is equal for two comparisons if
they compare the same things. The keys are normally built from a resolved design, by `build_definitions`. For a table
that does not exist yet there is no design, so that source builds them from the text of the plan.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence

from hypotest.plan.catalog import Cell
from hypotest.plan.comparisons import Comparison, LinearCombination
from hypotest.plan.design import Design
from hypotest.plan.schema import Hypothesis, Plan
from hypotest.registration.status import GIVEN_CONTROL_NAME, HypothesisDefinition
from hypotest.spec.analysis import canonical_comparison


def define_hypothesis(
    plan: Plan,
    name: str,
    hypothesis: Hypothesis,
    *,
    comparisons: Iterable[Hashable],
    given: Iterable[Hashable],
    controls: Iterable[tuple[Hashable, str]],
    trials: frozenset[Hashable],
) -> HypothesisDefinition:
    """Return a hypothesis's definition: its comparisons, analysis options, accepted flaws and preconditions.

    Args:
        plan: The plan that states the hypothesis.
        name: The hypothesis's name.
        hypothesis: The hypothesis as the plan states it.
        comparisons: The key of each comparison in its prediction. Their order does not matter, but repeats do.
        given: The key of each comparison in its `given`.
        controls: The key of each comparison in the controls that apply to it, with the name of the control.
        trials: Keys that identify its trials. If an earlier run produced a trial with one of these keys, the author is
            assumed to have seen the hypothesis's results.
    """
    comparison_counts = frozenset(Counter(comparisons).items())
    prediction_key = comparison_counts, plan.analysis, plan.accepted_flaws(hypothesis)
    # This maps each comparison to the name of its control. Comparisons under `given` share one placeholder name.
    preconditions = dict.fromkeys(given, GIVEN_CONTROL_NAME) | dict(controls)
    return HypothesisDefinition(name, hypothesis, prediction_key, preconditions, trials)


def build_definitions(
    design: Design,
    seen_trial_keys: Callable[[Sequence[Cell]], frozenset[Hashable]],
    terms_key: Callable[[Comparison, LinearCombination], Hashable] | None = None,
) -> list[HypothesisDefinition]:
    """Return the definition of each hypothesis of a design, in a form that is independent of the names in the plan.

    Args:
        design: The design.
        seen_trial_keys: A function that takes a hypothesis's cells, and returns the keys that identify their trials.
        terms_key: A function that returns a key for the weighted cells on one side of a comparison. By default, cells
            are recognised by the identity that the catalog gives their trials.
    """

    def side_key(comparison: Comparison, side: LinearCombination) -> Hashable:
        if terms_key:
            terms = terms_key(comparison, side)
        else:
            # Each cell's coefficient is keyed by what its trials measure, so that a renamed cell keeps its key.
            terms = frozenset(side.weights_by_identity(design.catalog).items())
        # `nonlinear_statistics` tells `iqm(a)` from `mean(a)`, which have the same weighted cells.
        return terms, side.constant, side.nonlinear_statistics

    def comparison_key(comparison: Comparison) -> Hashable:
        left, right = side_key(comparison, comparison.left), side_key(comparison, comparison.right)
        # `canonical_comparison` gives the same key for `a < b` and `b > a`.
        return canonical_comparison(left, comparison.relation, right), comparison.margin, comparison.seeds

    controls = [
        (comparison, comparison_key(comparison), name)
        for name, control_comparisons in design.controls.items()
        for comparison in control_comparisons
    ]
    return [
        define_hypothesis(
            design.plan,
            claim.name,
            claim.hypothesis,
            comparisons=map(comparison_key, claim.comparisons),
            given=map(comparison_key, claim.given),
            controls=[(key, name) for comparison, key, name in controls if claim.depends_on(comparison)],
            trials=seen_trial_keys(claim.cells),
        )
        for claim in design.hypotheses
    ]
