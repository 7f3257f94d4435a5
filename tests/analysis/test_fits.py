import numpy as np
import polars as pl
import pytest
from scipy import special, stats

from hypotest.analysis.comparison_data import ComparisonData
from hypotest.analysis.robustness import fit_hierarchical_model, fit_robust_model
from hypotest.spec.analysis import AnalysisOptions
from hypotest.stats import mcmc
from hypotest.stats.rule import DecisionRule
from tests.stats.known_answers import comparison, hierarchy_on_a_grid, paired, sample_of, with_t

DEFAULT = AnalysisOptions()


def robust(sample, relation=">", margin=0.0, analysis=DEFAULT):
    return fit_robust_model(
        comparison(relation, margin), ComparisonData(analysis, (sample,), (), sample.values, sample.values, {})
    )


def hierarchical(samples, relation=">", supported=True):
    comparisons = {2 * i: comparison(relation, model=name) for i, name in enumerate(samples)}
    return fit_hierarchical_model(comparisons, list(samples.values()), supported, DEFAULT)


def assert_matches_the_grid(fit, samples):
    """The ends and middle of every reported interval lie at their levels of the grid's posterior."""
    means, errors = (np.array([f(sample.values) for sample in samples.values()]) for f in (np.mean, stats.sem))
    unit = np.sqrt(means.var(ddof=1) + (errors**2).sum() / (len(means) - 1))  # in which the priors are set
    grid = hierarchy_on_a_grid((means - means.mean()) / unit, errors / unit, [s.n for s in samples.values()])
    mixtures = [
        (grid.mass.sum(axis=1), grid.mean, np.gradient(grid.mean) / 2),
        (grid.mass, grid.mean[:, None], grid.spread),
        *grid.effects,
    ]
    assert list(fit.models) == list(samples)
    for found, (weights, centres, widths) in zip(
        [fit.mean, fit.new_model, *fit.models.values()], mixtures, strict=True
    ):
        points = (np.array([*found.interval, found.median]) - means.mean()) / unit
        low, high, middle = ((weights * special.ndtr((x - centres) / widths)).sum() for x in points)
        assert (low, high) == pytest.approx((0.025, 0.975), abs=0.015)
        assert middle == pytest.approx(0.5, abs=0.05)
    assert grid.mass[:, grid.spread < fit.spread / unit].sum() == pytest.approx(0.5, abs=0.08)


def test_without_outliers_the_robust_fit_is_close_to_the_t_interval():
    values = 5 + stats.norm.ppf((np.arange(40) + 0.5) / 40)
    fit = robust(paired(values))
    assert fit.location.interval == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval(), abs=0.04)
    assert (fit.skipped, fit.disagrees) == (None, False)


@pytest.mark.parametrize("outlier", [-100, -1e4])
@pytest.mark.parametrize("n", [5, 10])
def test_an_outlier_that_hides_an_effect_is_resisted_and_flagged(n, outlier):
    fit = robust(paired([*np.linspace(0.9, 1.1, n - 1), outlier]))
    assert fit.location.median == pytest.approx(1, abs=0.03)
    assert fit.location.probability > 0.99
    assert fit.disagrees


def test_probabilities_that_only_straddle_the_threshold_are_no_disagreement():
    sample = with_t(2.45, 5)
    fit = robust(sample)
    assert (
        DecisionRule(DEFAULT).test(sample_of(sample), ">", 0.0).support.posterior
        < 0.95
        < 0.96
        < fit.location.probability
    )
    assert not fit.disagrees


def test_disagreement_about_the_negation_is_flagged_too():
    fit = robust(paired([*np.linspace(0.9, 1.1, 9), -100]), "<")
    assert fit.location.probability < 0.01
    assert fit.disagrees


@pytest.mark.parametrize(
    ("relation", "margin", "probability"),
    [(">", 0, 1), (">", 1, 0.5), ("<", 0, 0), ("~", 1, 0.5), ("~", 2, 1), ("!=", 0, 1), ("!=", 2, 0)],
)
def test_the_sampled_probability_follows_the_links(relation, margin, probability):
    fit = robust(paired(np.linspace(0.9, 1.1, 10)), relation, margin)  # symmetric about 1
    assert fit.location.probability == pytest.approx(probability, abs=0.04)
    assert not fit.disagrees


@pytest.mark.parametrize("unit", [2.0**-600, 2.0**600])
def test_units_change_nothing(unit):
    values = np.array([1.0, 2, 4, 5, 9])
    assert robust(paired(values * unit)).location.median / unit == robust(paired(values)).location.median
    plain, scaled = (hierarchical({"a": paired(values * u), "b": paired(-values * u)}) for u in (1, unit))
    assert scaled.new_model.median / unit == plain.new_model.median


@pytest.mark.parametrize(
    ("values", "unit", "words"),
    [
        ([0.3] * 5, "seed", "all differences are equal"),
        ([1, 2], "seed", "two differences"),
        ([0.1 + 0.2, 0.3, 0.3, 0.1, 0.7], "seed", "most differences are equal"),
        ([0] * 90 + [1] * 10, "example", "most differences are equal"),
        ([-1, 0, 1] * 40, "example", "only a few values"),
    ],
)
def test_a_fit_that_would_collapse_is_skipped_with_its_reason(values, unit, words):
    fit = robust(paired(values), analysis=AnalysisOptions(unit=unit))
    assert words in fit.skipped
    assert (fit.location, fit.disagrees) == (None, False)


def test_noisy_models_shrink_towards_the_others():
    samples = {name: with_t(0, 10, mean, 0.1) for name, mean in {"a": 1.0, "b": 1.1, "c": 0.9}.items()}
    samples["noisy"] = with_t(0, 3, 2.0, 1.5)
    fit = hierarchical(samples)
    assert_matches_the_grid(fit, samples)
    assert fit.models["noisy"].median < 1.5
    assert (fit.label, fit.comparisons, fit.diagnostics.problems, fit.disagrees) == ("a > b", (0, 2, 4, 6), (), False)


@pytest.mark.parametrize("supported", [True, False])
def test_support_for_each_listed_model_need_not_carry_over_to_the_average_one(supported):
    fit = hierarchical({"a": with_t(0, 10, 0.1, 0.01), "b": with_t(0, 10, 3.0, 0.01)}, supported=supported)
    assert [model.probability for model in fit.models.values()] == [1, 1]
    assert fit.new_model.probability < fit.mean.probability < 0.9
    assert fit.disagrees is supported


def test_a_model_with_equal_differences_skips_the_hierarchy():
    fit = hierarchical({"a": with_t(3, 5), "b": paired([0.3] * 5)})
    assert "all differences are equal" in fit.skipped
    assert (fit.mean, fit.disagrees) == (None, False)


@pytest.mark.parametrize(("measure", "relation", "holds"), [("accuracy", "<", True), ("probe", ">", False)])
def test_the_four_published_architectures(reference_data, measure, relation, holds):
    table = pl.read_csv(reference_data / "published" / "benign-statistics-cifar10.csv").filter(measure=measure)
    wide = table.pivot("condition", index=["model", "seed"], values="value").sort("model", "seed")
    samples = {
        model: paired(rows["same"], rows["wrong"] if measure == "accuracy" else 0.99)
        for (model,), rows in wide.partition_by("model", as_dict=True).items()
    }
    fit = hierarchical(samples, relation, supported=holds)
    assert (len(fit.models), fit.diagnostics.problems, fit.disagrees) == (4, (), False)
    assert (fit.new_model.probability > 0.95) is holds
    assert_matches_the_grid(fit, samples)


def fit_that_disagrees():
    return hierarchical({"a": with_t(9, 10), "b": with_t(90, 10)})


def test_a_fit_that_did_not_converge_says_so_and_raises_no_flag(monkeypatch):
    assert fit_that_disagrees().disagrees
    monkeypatch.setattr(mcmc, "DRAWS", 10)
    fit = fit_that_disagrees()
    assert fit.diagnostics.problems
    assert not fit.disagrees


def test_a_sampler_that_cannot_run_costs_only_the_fit(monkeypatch):
    def broken(*values):
        raise OSError("no compiler")

    monkeypatch.setattr(mcmc, "sample_hierarchy", broken)
    assert fit_that_disagrees().skipped == "the sampler could not be run (OSError)"
    monkeypatch.setattr(mcmc, "is_installed", lambda: False)
    assert fit_that_disagrees().skipped == "PyMC is not installed"
