"""Seeds and examples, Welch's test and folds, against SciPy and plain implementations of their formulas."""

import dataclasses
import math

import numpy as np
import pingouin
import pytest
from scipy import optimize, stats

from hypotest.analysis.comparison_result import run_two_sided_test
from hypotest.spec.analysis import AnalysisOptions
from hypotest.stats import samples
from hypotest.stats.rule import DecisionRule
from hypotest.stats.samples import RareExampleAllowance
from tests.stats.known_answers import MEDIUM, posterior_above


def support(sample, margin=0.0, **analysis):
    found = DecisionRule(AnalysisOptions(**analysis)).test(sample, ">", margin).support
    return type(found)(*map(float, found))


def of_matrix(matrix):
    means = matrix.mean(axis=1)
    return samples.add_example_variance(
        samples.summarize_paired(means, 1e-9 * abs(matrix).max()), [matrix - means[:, None]], matrix.shape[1]
    )


def drawn(n, blocks, seed=0, by_block=1.0, mean=0.6):
    random = np.random.default_rng(seed)
    return mean + random.normal(0, 0.3, (n, 1)) + random.normal(0, by_block, blocks) + random.normal(size=(n, blocks))


def plain_p(matrix, boundary=0.0):
    n, blocks = matrix.shape
    rows, columns, mean = matrix.mean(axis=1), matrix.mean(axis=0), matrix.mean()
    residual = ((matrix - rows[:, None] - columns + mean) ** 2).sum() / ((n - 1) * (blocks - 1))
    seeds, examples = rows.var(ddof=1) / n, max(0, n * columns.var(ddof=1) - residual) / (n * blocks)

    def half_width(level):
        return math.sqrt(stats.t.isf(level, n - 1) ** 2 * seeds + stats.t.isf(level, blocks - 1) ** 2 * examples)

    p = optimize.brentq(lambda level: half_width(level) - abs(mean - boundary), 1e-30, 0.5, xtol=1e-40)
    return p if mean > boundary else 1 - p


@pytest.mark.parametrize("by_block", [0, 1])
@pytest.mark.parametrize(("n", "blocks"), [(2, 6), (5, 8), (5, 100), (30, 100)])
@pytest.mark.parametrize("margin", [0, 1])
def test_p_is_the_level_at_which_both_parts_reach_the_boundary(n, blocks, by_block, margin):
    matrix = drawn(n, blocks, n, by_block)
    assert support(of_matrix(matrix), margin).p == pytest.approx(plain_p(matrix, margin), rel=1e-6)


@pytest.mark.parametrize("unit", [2.0**-600, 2.0**600])
def test_units_change_nothing(unit):
    assert support(of_matrix(unit * drawn(5, 20))) == pytest.approx(support(of_matrix(drawn(5, 20))))


def test_one_seed_is_a_t_test_over_its_blocks_and_copies_add_nothing():
    matrix = drawn(1, 12)
    t, p = stats.ttest_1samp(matrix[0], 0, alternative="greater")
    one = support(of_matrix(matrix))
    assert (one.p, one.posterior) == pytest.approx((p, posterior_above(t, 12)))
    assert support(of_matrix(np.repeat(matrix, 10, axis=0))) == pytest.approx(one)


def test_the_posterior_takes_in_the_examples():
    sample = of_matrix((matrix := drawn(10, 8, by_block=3)) - matrix.mean() + 1)
    assert support(sample).posterior < 0.99 < support(sample.without_example_variance).posterior


@pytest.mark.parametrize("by_block", [0, 5])
def test_an_exact_test_has_the_larger_of_its_own_p_and_the_combined_t(by_block):
    matrix = drawn(6, 30, by_block=by_block, mean=2)
    assert support(of_matrix(matrix), test="permutation").p == pytest.approx(max(2**-6, plain_p(matrix)))


@pytest.mark.parametrize("examples", [100, 400])
def test_no_error_in_so_many_examples_is_worth_what_the_binomial_says(examples):
    sample = dataclasses.replace(of_matrix(np.ones((1, 100))), rare_allowance=RareExampleAllowance(1, examples))
    found = support(sample, 0.99)
    assert (found.p, found.deciding_p) == pytest.approx((2.0**-100, 0.99**examples))
    assert support(sample, 0.99, skew=0).deciding_p == 2.0**-100


def test_welchs_test_is_scipys():
    random = np.random.default_rng(0)
    left, right = random.normal(1, 1, 5), random.normal(0, 0.2, 9)
    sample = samples.summarize_independent([samples.summarize_paired(left), samples.summarize_paired(-right)])
    expected = stats.ttest_ind(left - 0.1, right, equal_var=False, alternative="greater")
    assert (support(sample, 0.1).p, sample.df) == pytest.approx((expected.pvalue, expected.df))


def test_equal_groups_of_equal_spread_have_the_two_sample_bayes_factor():
    left = np.array([1.0, 2.5, 1.7, 3.1, 2.2, 0.9])
    zero = run_two_sided_test(
        samples.summarize_independent([samples.summarize_paired(left), samples.summarize_paired(1.1 - left)]), MEDIUM
    )
    assert (zero.df, 10**zero.log10_bf10) == pytest.approx((10, pingouin.bayesfactor_ttest(zero.t, 6, 6, r=MEDIUM)))


def test_one_fixed_value_beside_runs_is_a_constant():
    runs = np.array([1.0, 2.5, 1.7, 3.1])
    sample = samples.summarize_independent([samples.summarize_paired(runs), samples.summarize_paired(np.array([-1.0]))])
    assert support(sample) == pytest.approx(support(samples.summarize_paired(runs - 1)))


def test_folds_have_nadeau_and_bengios_variance():
    values = np.random.default_rng(0).normal(0.6, 1, 30)
    t = values.mean() / math.sqrt((1 / 30 + 1 / 9) * values.var(ddof=1))
    found = support(samples.summarize_paired(values, folds=10))
    assert found.p == pytest.approx(stats.t.sf(t, 29))
    assert 0.5 < found.posterior < 1 - found.p  # the prior draws it towards the boundary


@pytest.mark.parametrize(("relation", "shift"), [(">", 0.3), ("<", -0.2)])
def test_a_verdict_must_survive_the_least_favourable_bias(relation, shift):
    values = np.array([0.5, 0.7, 0.9, 1.1, 0.6]) * (1 if relation == ">" else -1)
    sample = dataclasses.replace(samples.summarize_paired(values), bias_range=(-0.2, 0.3))
    tested = DecisionRule(AnalysisOptions(skew=0)).test(sample, relation, 0)
    expected = stats.ttest_1samp(values, shift, alternative="greater" if relation == ">" else "less")
    assert tested.support.deciding_p == pytest.approx(expected.pvalue)
