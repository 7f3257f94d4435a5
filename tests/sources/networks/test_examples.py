"""The choice of test examples as a part of the uncertainty, from whole runs."""

import numpy as np
import polars as pl
import pytest
import torch
from scipy import stats

import hypotest
from tests.checks import find_note, raises
from tests.lab.toys import CLASS_MEASURES
from tests.sources.networks.studies import MODEL, write_plan
from tests.study.results import claim, page_texts, text_of

CODE = """
from torch import nn

def build(classes=10):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.BatchNorm1d(32), nn.Linear(32, 10))

def top(outputs):
    return outputs.amax(1)

def percent(outputs):
    return 100.0 * outputs.isfinite().all(1)

def level(outputs):
    return float(outputs.amax(1).mean())
"""
CONDITIONS = {"global": {}, "same": {"swap": "same_class"}, "all": {"swap": {"from": "train"}}}
DATA = {"path": "data.npz", "normalize": "none"}
SAVED = {"net": {"architecture": "own.py:build", "checkpoint": "net.pt"}}
SPLITS = {"low": {"of": "test", "classes": [0, 1, 2]}}


@pytest.fixture
def study(tmp_path):
    """Runs a plan about one small checkpoint, on so many test images."""
    (tmp_path / "own.py").write_text(CODE)
    exec(CODE, functions := {})
    torch.manual_seed(0)
    torch.save(functions["build"]().state_dict(), tmp_path / "net.pt")

    def run(predict, images=80, name="study", measure="nll", **entries):
        random = np.random.default_rng(0)
        x, y = random.integers(0, 256, (300 + images, 1, 8, 8), dtype=np.uint8), np.arange(300 + images) % 10
        np.savez(tmp_path / "data.npz", x_train=x[:300], y_train=y[:300], x_test=x[300:], y_test=y[300:])
        usual = {"data": DATA, "seeds": None, "models": SAVED, "conditions": CONDITIONS, "show": None}
        hypotheses = {"h": claim(predict, measure=measure)}
        plan = write_plan(tmp_path, hypotheses=hypotheses, **usual | {"show": {}} | entries)
        return hypotest.run(plan.rename(tmp_path / f"{name}.yaml"), tmp_path)

    return run


def scores_of(study, **options):
    """Each image's score under both conditions, from a study of its own."""
    result = study("same > global", name="singly", analysis={"unit": "example"}, **options)
    rows = pl.read_parquet(result.trials.with_name("examples.parquet")).sort("example")
    return rows.filter(condition="same")["value"].to_numpy(), rows.filter(condition="global")["value"].to_numpy()


def test_one_checkpoint_needs_no_unit_and_its_copies_give_the_same(study):
    one, copies = study("same > global"), study("same > global", name="copies", seeds=4)
    expected = stats.ttest_rel(*scores_of(study), alternative="greater")
    for result in (one, copies):
        (found,) = result.verdicts["h"].comparisons
        assert (found.n, found.p, found.uncertainty.n_blocks) == (1, pytest.approx(expected.pvalue), 80)
        assert "these trained models on new examples" in page_texts(result.pdf)[0]
    assert copies.verdicts["h"].comparisons[0].bounds == one.verdicts["h"].comparisons[0].bounds
    assert "count as one" in text_of(copies.pdf) and hypotest.verify(copies.pdf).complete


def test_an_exact_test_of_one_checkpoint_flips_single_examples(study):
    options = {"images": 250, "measure": "accuracy"}
    result = study("same > global", analysis={"test": "permutation"}, **options)
    same, plain = scores_of(study, **options)
    won, lost = int((same > plain).sum()), int((same < plain).sum())
    assert result.verdicts["h"].p == pytest.approx(stats.binomtest(won, won + lost, alternative="greater").pvalue)


def test_overlapping_splits_of_unequal_blocks_have_the_cluster_robust_error(study):
    measures = {"all": {"measure": "nll"}, "some": {"measure": "nll", "split": "low"}}
    result = study("some(same) > all(global)", 250, measure="all", splits=SPLITS, measures=measures)
    same, plain = scores_of(study, images=250)
    low, blocks = np.arange(250) % 10 < 3, np.random.RandomState(0).permutation(250) % 100
    parts = (np.where(low, same - same[low].mean(), 0) / low.sum(), (plain - plain.mean()) / 250)
    counts = (len(set(blocks[low])), 100)
    left, right = (np.bincount(blocks, part) * np.sqrt(b / (b - 1)) for part, b in zip(parts, counts, strict=True))
    (found,) = result.verdicts["h"].comparisons
    assert found.estimate == pytest.approx(same[low].mean() - plain.mean())
    assert (found.uncertainty.examples, found.uncertainty.n_blocks) == (
        pytest.approx(np.linalg.norm(left - right)),
        counts[0],
    )


def test_every_measure_takes_in_its_examples_and_only_block_sums_are_attached(study):
    built_in = [name for name, measure in CLASS_MEASURES.items() if not measure.trains_network]
    measures = {"top": {"measure": "own.py:top"}, "predictiveness": {"measure": "predictiveness", "batch": 32}}
    measures["membership_tpr"] = {"measure": "membership_tpr", "fpr": 0.05}
    result = study("same != all", 400, measure=[*built_in[:-1], "top"], measures=measures, accept=["label_leak"])
    errors = {c.label: c.uncertainty.examples for c in result.verdicts["h"].comparisons}
    assert len(errors) == len(built_in) and [label for label, error in errors.items() if not error] == []
    batches = study("global > 0.001", name="batches", measure="predictiveness", measures=measures)
    assert batches.verdicts["h"].comparisons[0].uncertainty.n_blocks == 8
    assert len(pl.read_parquet(result.trials.with_name("blocks.parquet"))) == 100 * 2 * len(built_in)
    assert not result.trials.with_name("examples.parquet").exists() and hypotest.verify(result.pdf).complete


def test_a_measure_of_one_number_is_about_this_test_set_and_cannot_judge_one_network(study):
    options = {"measure": "level", "measures": {"level": {"measure": "own.py:level"}}}
    with raises("measure_lacks_example_scores"):
        study("same > global", **options)
    copies = study("same > global", name="copies", seeds=3, **options)
    find_note(copies.verdicts["h"].reasons[:1], "identical_seeds", "accept: [identical_seeds]")
    trained = study("same > global", name="trained", seeds=2, models={"net": MODEL}, **options)
    assert trained.verdicts["h"].comparisons[0].uncertainty is None
    assert "on this test set only" in page_texts(trained.pdf)[0]


def test_seeds_and_examples_widen_the_interval_and_leave_the_papers_test_alone(study):
    options = {"seeds": 2, "models": {"net": MODEL}}
    sampled = study("global > 1", **options)
    fixed = study("global > 1", name="fixed", analysis={"examples": "fixed"}, **options)
    (wide,), (narrow,) = (result.verdicts["h"].comparisons for result in (sampled, fixed))
    parts = wide.uncertainty
    half = np.hypot(stats.t.isf(0.025, 1) * parts.seeds, stats.t.isf(0.025, 79) * parts.examples)
    assert (wide.ci[1] - wide.estimate, parts.seeds) == pytest.approx((half, stats.sem(wide.left.values)))
    assert wide.against_zero == narrow.against_zero and narrow.uncertainty is None
    assert "% of the variance" in text_of(sampled.pdf)


def test_edited_block_sums_are_noticed(study, tmp_path):
    path = study("same > global").trials.with_name("blocks.parquet")
    pl.read_parquet(path).with_columns(value=pl.col("value").mean().over("condition")).write_parquet(path)
    result = hypotest.report(tmp_path / "study.yaml", tmp_path).verdicts["h"]
    assert result.verdict == "invalid"
    find_note(result.reasons[:1], "altered_trials", '"same" for seed 0')


def test_a_fixed_checkpoint_stands_beside_trained_seeds_without_pairing(study):
    models = SAVED | {"new": MODEL | {"seeds": [3, 8, 9]}}
    result = study("new.global < net.global", models=models, analysis={"paired": False})
    (found,) = result.verdicts["h"].comparisons
    assert found.runs == (3, 1) and found.uncertainty.examples > 0
    assert found.against_zero.p == pytest.approx(stats.ttest_1samp(found.left.values, found.right.mean).pvalue)


@pytest.mark.parametrize("predict", ["global > 99", "0.5 * global + 0.5 * all > 99"])
def test_no_error_among_80_examples_does_not_show_99_percent_in_any_unit_or_mean(study, predict):
    result = study(predict, measure="percent", measures={"percent": {"measure": "own.py:percent"}}).verdicts["h"]
    assert (result.verdict, result.p_skew) == ("inconclusive", pytest.approx(0.99**80))


def test_ranks_of_right_and_wrong_against_a_margin_are_refused(study):
    with raises("ranks_of_binary_scores"):
        study("global > 0.3", measure="accuracy", analysis={"test": "wilcoxon"})


def test_check_counts_examples_where_the_seeds_are_bound_to_be_copies(study, tmp_path):
    study("global > 0.3", measure="accuracy", seeds=4)
    (power,) = hypotest.check(tmp_path / "study.yaml", tmp_path, effect=0.1, spread=0.4).power
    assert (power.unit, power.n) == ("example", 80)
