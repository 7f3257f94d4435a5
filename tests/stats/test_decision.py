"""The rule for symmetric differences. test_skew.py has the allowance for skew."""

import functools
import math
import re
from collections import namedtuple

import numpy as np
import pingouin
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from hypotest.analysis.comparison_result import to_evidence_result
from hypotest.analysis.inconclusive import describe_unmet_threshold
from hypotest.spec.analysis import AnalysisOptions
from hypotest.stats import samples
from hypotest.stats.decision import HypothesisFamily
from hypotest.stats.differences import Differences
from hypotest.stats.evidence import PredictionEvidence, StatisticalEvidence, combine_comparisons
from hypotest.stats.rule import DecisionRule
from tests.stats.known_answers import SLEEP_X, SLEEP_Y, paired, posterior_above, sample_of, with_t

symmetric = functools.partial(AnalysisOptions, skew=0)
DEFAULT = symmetric()
SLEEP = paired(SLEEP_X, SLEEP_Y)  # its 90% interval is -2.29 to -0.87
Decided = namedtuple("Decided", "verdict p_adjusted p_negation_adjusted family_size")


def weigh(*comparisons, analysis=DEFAULT):
    """The case for a prediction, from (differences, relation, margin) of each comparison."""
    return combine_comparisons([DecisionRule(analysis).test(sample_of(own), *rest) for own, *rest in comparisons])


def family_of(cases, confirmatory, withdrawn, analysis):
    return HypothesisFamily(cases, confirmatory, withdrawn, DecisionRule(analysis))


def decide(cases, confirmatory, withdrawn, analysis):
    """Each hypothesis's verdict, with its corrected p-values and the size of its family."""
    family = family_of(cases, confirmatory, withdrawn, analysis)
    results = []
    for position, decision in enumerate(family.decisions):
        support, negation = family.corrected_p_values(position)
        results.append(Decided(decision.verdict, support.p, negation.p, family.family_size(position)))
    return results


def verdict(*comparisons, analysis=DEFAULT):
    return decide([weigh(*comparisons, analysis=analysis)], [True], 0, analysis)[0].verdict


def case(p=1.0, p_negation=1.0, posterior=0.999):
    sides = ((each, math.log10(each), posterior if each < 0.5 else 0.1, each) for each in (p, p_negation))
    return PredictionEvidence(*(StatisticalEvidence(*np.array(side, dtype=float)) for side in sides))


def numbers(evidence):
    evidence = to_evidence_result(evidence)
    assert 10**evidence.log10_p == pytest.approx(evidence.p)
    return evidence.p, evidence.posterior


@pytest.mark.parametrize(
    ("relation", "margin", "expected"),
    [
        ("<", 0, "supported"),
        ("<", 0.5, "supported"),
        ("<", 0.8, "inconclusive"),  # p is 0.038, but the posterior falls short
        ("<", 1.5, "inconclusive"),
        ("<", 3, "refuted"),  # lower, but by less than matters
        (">", 0, "refuted"),
        ("~", 3, "supported"),
        ("~", 2, "inconclusive"),
        ("~", 0.5, "refuted"),
        ("!=", 0, "supported"),
        ("!=", 0.5, "supported"),
        ("!=", 2, "inconclusive"),
        ("!=", 3, "refuted"),
    ],
)
def test_verdicts_on_the_sleep_data(relation, margin, expected):
    assert verdict((SLEEP, relation, margin)) == expected


@pytest.mark.parametrize("scale", [0.2, 1.5])
@pytest.mark.parametrize(("relation", "side", "alternative"), [("<", -1, "less"), (">", 1, "greater")])
def test_a_link_is_tested_and_has_its_prior_at_its_own_boundary(relation, side, alternative, scale):
    found = weigh((SLEEP, relation, 1.0), analysis=symmetric(prior_scale=scale))
    t, p = stats.ttest_1samp(SLEEP.values, side * 1.0, alternative=alternative)
    posterior = posterior_above(side * t, 10, scale)
    assert numbers(found.support) == pytest.approx((p, posterior))
    assert numbers(found.negation) == pytest.approx((1 - p, 1 - posterior))


@pytest.mark.parametrize(("test", "p"), [("wilcoxon", 7 / 32), ("permutation", 6 / 32)])
def test_other_tests_change_p_but_not_the_posterior(test, p):
    # Beyond the margin of 1 lie 0, 2, 3, 4, -5 and 9. The zero drops out. A sum at least as large has these
    # negative: none, one of the first four, or 2 and 3. By ranks also the ranks 1 and 3 together.
    sample = paired([1, 3, 4, 5, -4, 10])
    found = weigh((sample, ">", 1.0), analysis=symmetric(test=test))
    assert numbers(found.support) == (p, weigh((sample, ">", 1.0)).support.posterior)


def test_a_link_says_when_its_p_was_sampled():
    analysis = symmetric(test="permutation")
    small, large = (DecisionRule(analysis).test(sample_of(with_t(1, n)), ">", 0.01) for n in (10, 60))
    assert not small.one_sided_results[0].is_monte_carlo
    assert large.one_sided_results[0].is_monte_carlo


def test_a_chain_is_as_weak_as_its_weakest_link_and_falls_with_it():
    found = weigh(*((with_t(t, 10), ">", 0) for t in (5, -2.2, 3)))
    assert numbers(found.support) == pytest.approx((stats.t.sf(-2.2, 9), posterior_above(-2.2, 10)))
    assert numbers(found.negation) == pytest.approx((3 * stats.t.sf(2.2, 9), posterior_above(2.2, 10)))
    assert (found.weakest_index, found.refuting_index) == (1, 1)


def test_a_chains_largest_p_and_smallest_posterior_may_come_from_different_links():
    few, many = (stats.t.isf(0.029, 2), 3), (stats.t.isf(0.03, 29), 30)
    found = weigh((with_t(*few), ">", 0), (with_t(*many), ">", 0))
    assert numbers(found.support) == pytest.approx((0.03, posterior_above(*few)))


def test_a_negation_has_the_posterior_of_its_smallest_p_not_the_largest_posterior():
    few, many = (stats.t.isf(0.019, 2), 3), (stats.t.isf(0.02, 29), 30)
    assert posterior_above(*few) < posterior_above(*many)
    found = weigh((with_t(*few), "<", 0), (with_t(*many), "<", 0))
    assert numbers(found.negation) == pytest.approx((0.038, posterior_above(*few)))


def test_links_whose_p_underflows_are_still_told_apart():
    found = weigh(*((with_t(t, 1320), ">", 0) for t in (200, 100)))
    # By arbitrary-precision arithmetic, two-sided.
    assert (found.weakest_index, found.support.log10_p) == (1, pytest.approx(-617.316377 - math.log10(2)))


def test_the_order_of_links_with_the_same_exact_p_changes_nothing():
    links, analysis = [(with_t(t, 7), "<", 0) for t in (4, 9)], symmetric(test="wilcoxon")
    forward, backward = weigh(*links, analysis=analysis), weigh(*links[::-1], analysis=analysis)
    assert forward.negation.p == 2 / 2**7
    assert (forward.support, forward.negation) == (backward.support, backward.negation)


@pytest.mark.parametrize("margin", [0.5, 2, 3])
@pytest.mark.parametrize(("left", "right"), [(SLEEP_X, SLEEP_Y), (SLEEP_Y, SLEEP_X)])
def test_equivalence_has_the_larger_p_with_bounds_in_raw_units(left, right, margin):
    expected = pingouin.tost(left, right, bound=margin, paired=True)["pval"].item()
    assert weigh((paired(left, right), "~", margin)).support.p == pytest.approx(expected)


@pytest.mark.parametrize("margin", [0.5, 2, 3])
def test_inequality_is_the_negation_of_equivalence(margin):
    alike, unlike = weigh((SLEEP, "~", margin)), weigh((SLEEP, "!=", margin))
    assert (unlike.support, unlike.negation) == (alike.negation, alike.support)
    assert unlike.support.p == pytest.approx(
        min(1, 2 * stats.ttest_1samp(SLEEP.values, -margin, alternative="less")[1])
    )


def test_inequality_without_a_margin_is_two_sided_and_never_refuted():
    assert weigh((SLEEP, "!=", 0)).support.p == pytest.approx(0.0028328902)  # R's t.test
    for sample in (with_t(0, 1000), paired([0.0] * 1000)):
        assert verdict((sample, "!=", 0), analysis=symmetric(alpha=0.49, posterior=0.5)) == "inconclusive"


def test_only_a_link_that_can_refute_counts_towards_the_negation():
    found = weigh((with_t(0, 10), "!=", 0), (SLEEP, ">", 0))
    assert (found.refuting_index, found.negation.p) == (1, pytest.approx(0.0028328902 / 2))


@pytest.mark.parametrize("test", ["t", "wilcoxon", "permutation"])
@pytest.mark.parametrize(
    ("left", "right", "relation", "margin", "p", "p_negation", "expected"),
    [
        ([0.3] * 10, [0.6] * 10, "<", 0, 2**-10, 1, "supported"),
        ([0.3] * 10, [0.6] * 10, ">", 0, 1, 2**-10, "refuted"),
        ([0.3] * 10, [0.6] * 10, "<", 0.4, 1, 2**-10, "refuted"),
        ([0.3] * 10, [0.6] * 10, "!=", 0, 2**-9, 1, "supported"),
        ([0.3] * 10, [0.6] * 10, "~", 0.1, 1, 2**-9, "refuted"),
        ([0.3] * 10, [0.3] * 10, "~", 0.1, 2**-10, 1, "supported"),
        ([0.3] * 10, [0.3] * 10, "<", 0, 1, 1, "inconclusive"),
        ([0.4] * 10, [0.3] * 10, ">", 0.1, 1, 1, "inconclusive"),  # 0.4 - 0.3 > 0.1, but only by round-off
        ([0.4] * 10, [0.3] * 10, "~", 0.1, 1, 1, "inconclusive"),
        ([0.3] * 5, [0.6] * 5, "<", 0, 1 / 32, 1, "supported"),
        ([0.3] * 4, [0.6] * 4, "<", 0, 1 / 16, 1, "inconclusive"),
        ([4.33, 4.39], [4.28, 4.34], ">", 0, 1 / 4, 1, "inconclusive"),
        ([1] * 2000, [0] * 2000, ">", 0, 0, 1, "supported"),
    ],
)
def test_equal_differences_are_decided_by_their_side(left, right, relation, margin, p, p_negation, expected, test):
    compared, analysis = (paired(left, right), relation, margin), symmetric(test=test)
    found = weigh(compared, analysis=analysis)
    assert (numbers(found.support), numbers(found.negation)) == ((p, None), (p_negation, None))
    assert verdict(compared, analysis=analysis) == expected


def test_equal_differences_do_not_excuse_the_other_links_of_a_chain():
    equal, strict = (paired([0.3] * 10), ">", 0), symmetric(posterior=0.999)
    assert verdict(equal, (SLEEP, "<", 0)) == "supported"
    assert verdict(equal, (SLEEP, "<", 0), analysis=strict) == "inconclusive"  # BayesFactor's posterior is 0.9971
    assert verdict((paired([0.0] * 10), ">", 0), (SLEEP, "<", 0)) == "inconclusive"


@pytest.mark.parametrize(
    ("p", "posterior", "met"), [(0.0499, 0.95, True), (0.05, 0.99, False), (0.001, 0.9499, False), (0.04, None, True)]
)
def test_p_must_be_below_alpha_and_the_posterior_reach_its_threshold(p, posterior, met):
    found = [decide([each], [True], 0, DEFAULT)[0].verdict for each in (case(p, 1, posterior), case(1, p, posterior))]
    assert found == (["supported", "refuted"] if met else ["inconclusive"] * 2)


@pytest.mark.parametrize(("n", "rate"), [(3, 0.027), (5, 0.033), (10, 0.037)])  # simulated with a prototype of the rule
def test_the_chance_of_support_on_the_boundary(n, rate):
    below, above = (with_t(stats.t.isf(chance, n - 1), n) for chance in (rate + 0.001, rate - 0.001))
    assert [verdict((sample, ">", 0)) for sample in (below, above)] == ["inconclusive", "supported"]


def test_holm_runs_over_the_predictions_and_again_over_their_negations():
    decisions = decide([case(0.01), case(0.015), case(1, 0.012), case(1, 0.02)], [True] * 4, 0, DEFAULT)
    assert [d.p_adjusted for d in decisions] == pytest.approx([4 * 0.01, 3 * 0.015, 1, 1])
    assert [d.p_negation_adjusted for d in decisions] == pytest.approx([1, 1, 4 * 0.012, 3 * 0.02])
    assert [d.verdict for d in decisions] == ["supported", "supported", "refuted", "inconclusive"]


@pytest.mark.parametrize(
    ("cases", "confirmatory", "withdrawn", "adjusted", "sizes"),
    [
        ([case(0.02)], [True], 2, [0.06], [3]),  # dropping failed hypotheses gains nothing
        (
            [case(0.02), PredictionEvidence(), PredictionEvidence()],
            [True] * 3,
            0,
            [0.06, 1, 1],
            [3, 3, 3],
        ),  # nor do invalid ones
        ([case(0.02), case(0.03), case(0.025)], [True, False, False], 0, [0.02, 0.06, 0.06], [1, 3, 3]),
        ([case(0.001), case(0.02)], [False, True], 3, [0.002, 0.08], [2, 4]),
        ([], [], 1, [], []),
    ],
)
def test_the_confirmatory_family_and_the_whole_plan(cases, confirmatory, withdrawn, adjusted, sizes):
    decisions = decide(cases, confirmatory, withdrawn, DEFAULT)
    assert [d.p_adjusted for d in decisions] == pytest.approx(adjusted)
    assert [d.family_size for d in decisions] == sizes
    mirrored = decide(
        [PredictionEvidence(each.negation, each.support) for each in cases], confirmatory, withdrawn, DEFAULT
    )
    assert [d.p_negation_adjusted for d in mirrored] == pytest.approx(adjusted)


@pytest.mark.parametrize(
    ("found", "withdrawn", "words"),
    [
        (case(0.04, 1, 0.9), 0, "p-value favours the prediction, but its posterior"),
        (case(1, 0.04, 0.9), 0, "p-value favours the negation, but its posterior"),
        (case(0.06, 1, 0.96), 0, "probability favours the prediction, but its p-value is not below"),
        (case(1, 0.04, 0.96), 1, "favour the negation.* correction for 2 hypotheses"),
        (case(0.04, 1, 0.9), 1, "favour the prediction.* after the correction"),
        (case(0.3, 0.7, 0.7), 0, "too close to the predicted threshold"),
        (case(1 / 8, 1, None), 0, "equal .* the prediction.* too few"),
        (case(1, 1 / 32, None), 1, "equal .* the negation.* too few"),
        (PredictionEvidence(), 0, "too close to the predicted threshold"),
    ],
)
def test_an_inconclusive_verdict_says_why(found, withdrawn, words):
    family = family_of([found], [True], withdrawn, DEFAULT)
    assert family.decisions[0].verdict == "inconclusive"
    assert re.search(words, describe_unmet_threshold(family, 0))


@given(
    values=st.lists(st.integers(-5, 20), min_size=2, max_size=9),
    relations=st.sampled_from([("<", ">"), (">", "<"), ("~", "~"), ("!=", "!=")]),
    margin=st.integers(1, 12),
    unit=st.sampled_from([2.0**-600, 0.01, 1 / 3, 2.0**600]),
    test=st.sampled_from(["t", "wilcoxon", "permutation"]),
)
def test_order_units_and_swapping_sides_change_nothing(values, relations, margin, unit, test):
    analysis, values = symmetric(test=test), np.array(values, dtype=float)
    plain = weigh((Differences(values, 20), relations[0], margin), analysis=analysis)
    other = weigh((Differences(-unit * values[::-1], 20 * unit), relations[1], unit * margin), analysis=analysis)
    assert numbers(other.support) == pytest.approx(numbers(plain.support))
    assert numbers(other.negation) == pytest.approx(numbers(plain.negation))


# The rule once more, from its wording, sharing no code with the package. A claim's evidence is (p, posterior).


def plain_link(values, side, boundary):
    distances = side * (values - boundary)
    if len(set(values)) == 1:
        return (0.5 ** len(values) if distances[0] > 0 else 1), None
    t = distances.mean() / distances.std(ddof=1) * math.sqrt(len(values))
    # Beyond 30 the posterior clears every threshold used here, and the reference integral grows hard.
    return stats.t.sf(t, len(values) - 1), posterior_above(np.clip(t, -30, 30), len(values))


def plain_all(claims):
    return max(p for p, _ in claims), min((q for _, q in claims if q is not None), default=None)


def plain_any(claims):
    p, posterior = min(claims, key=lambda claim: claim[0], default=(1, None))
    return min(1, p * max(1, len(claims))), posterior


def plain_prediction(comparisons):
    needs, refutations = [], []
    for values, relation, margin in comparisons:
        links = {"<": [(-1, -margin)], ">": [(1, margin)]}.get(relation, [(1, -margin), (-1, margin)])
        hold, fail = ([plain_link(values, sign * side, boundary) for side, boundary in links] for sign in (1, -1))
        if relation == "!=":
            hold, fail = [plain_any(fail)], [plain_all(hold)] if margin else []
        needs, refutations = needs + hold, refutations + fail
    return plain_all(needs), plain_any(refutations)


def plain_holm(p, family):
    family = sorted(family)
    return min(1, max(other * (len(family) - rank) for rank, other in enumerate(family) if other <= p))


def plain_verdicts(predictions, confirmatory, withdrawn, analysis):
    claims = [plain_prediction(prediction) for prediction in predictions]
    registered = [claim for claim, flag in zip(claims, confirmatory, strict=True) if flag]
    for claim, flag in zip(claims, confirmatory, strict=True):
        family = registered + [[(1, None)] * 2] * withdrawn if flag else claims
        ps = [plain_holm(claim[k][0], [member[k][0] for member in family]) for k in (0, 1)]
        met = [
            p < analysis.alpha and (q is None or q >= analysis.posterior) for p, (_, q) in zip(ps, claim, strict=True)
        ]
        yield "supported" if met[0] else "refuted" if met[1] else "inconclusive", *ps


def random_comparison(random, n):
    relation = str(random.choice(["<", ">", "~", "!="]))
    margin = random.choice([1, 2] if relation == "~" else [0, 0, 1])
    values = random.integers(-2, 3) + random.choice([0, 1, 1, 1, 1]) * random.normal(size=n)
    return values, relation, float(margin)


def test_random_plans_get_the_verdicts_of_a_plain_implementation():
    random, seen = np.random.default_rng(0), []
    for _ in range(120):
        analysis = symmetric(alpha=random.choice([0.05, 0.2]), posterior=random.choice([0.8, 0.95, 0.99]))
        n, count, withdrawn = random.choice([3, 6, 12]), random.integers(1, 5), int(random.integers(3))
        predictions = [[random_comparison(random, n) for _ in range(random.integers(1, 3))] for _ in range(count)]
        confirmatory = (random.random(count) < 0.7).tolist()
        cases = [weigh(*((paired(v), *rest) for v, *rest in each), analysis=analysis) for each in predictions]
        expected = plain_verdicts(predictions, confirmatory, withdrawn, analysis)
        for decision, plain in zip(decide(cases, confirmatory, withdrawn, analysis), expected, strict=True):
            assert (decision.verdict, decision.p_adjusted, decision.p_negation_adjusted) == pytest.approx(plain)
            seen.append(decision.verdict)
    assert min(map(seen.count, ("supported", "refuted", "inconclusive"))) > 30


@pytest.mark.parametrize("correction", ["holm", "bonferroni", "none"])
def test_other_evidence_for_one_hypothesis_is_judged_as_the_whole_family_would_be(correction):
    analysis, seen = symmetric(correction=correction), set()
    for size in range(1, 30):
        random = np.random.default_rng(size)
        cases, flags = [case(p) for p in random.uniform(0.01, 0.3, size).round(2) ** 2], random.random(size) < 0.7
        family = family_of(cases, flags, size % 3, analysis)
        assert [d.verdict for d in family.fast_decisions()] == [d.verdict for d in family.decisions]
        for other in (case(0.05 / size), case(0.004), case(1, 0.004), case(0.04)):
            seen.add(expected := decide([*cases[:-1], other], flags, size % 3, analysis)[-1].verdict)
            assert family.decide_with(size - 1, other).verdict == expected
    assert {"supported", "refuted"} <= seen


@pytest.mark.parametrize("test", ["t", "wilcoxon", "permutation"])
def test_many_studies_at_once_get_what_each_gets_alone(test):
    analysis, values = symmetric(test=test), np.random.default_rng(0).integers(-1, 4, (40, 6)).astype(float)
    values[:3] = [[2], [0], [-2]]  # equal differences among the others
    studies = [Differences(own, 4.0) for own in values]
    together = combine_comparisons([DecisionRule(analysis).test(samples.summarize_paired(values, 4e-6), "!=", 0.5)])
    alone = [weigh((study, "!=", 0.5), analysis=analysis) for study in studies]
    for side in (0, 1):
        np.testing.assert_array_equal(np.array(together[side]).T, [np.array(each[side]) for each in alone])
