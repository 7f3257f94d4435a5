"""Each metric is compared with its reference library, on the whole set and with each block left out."""

import math
import subprocess
import sys

import jiwer
import numpy as np
import pytest
import sacrebleu
from scipy import stats
from sklearn import metrics as sk

from hypotest import metrics
from hypotest.analysis.blocks import CellBlocks
from hypotest.spec.errors import InputError

N = 150
RANDOM = np.random.default_rng(0)
EQUAL = RANDOM.permutation(N) % 10
CLUSTERS = 3 * RANDOM.choice(8, N, p=np.arange(1, 9) / 36)
LABELS = RANDOM.choice(3, N, p=[0.15, 0.35, 0.5])
PREDICTIONS = np.where(RANDOM.random(N) < 0.6, LABELS, RANDOM.integers(0, 3, N))
STRAY = np.concatenate([[7], PREDICTIONS[1:]])  # Predicts a class that is never a label.
NAMES = np.array(["cat", "dog", "eel"])
SCORES = (LABELS + RANDOM.normal(size=N)).round(1)  # Rounded, so that there are ties.
PROBABILITIES = RANDOM.dirichlet(np.ones(3), N) / 1.2 + np.eye(3)[LABELS] / 6
WEIGHTS = np.ceil(RANDOM.lognormal(2, 1, N))
LOG_LIKELIHOODS = -WEIGHTS * RANDOM.gamma(9, 0.3, N)
WORDS = "the a cat dog sat ran on under mat tree , .".split()  # noqa: SIM905
REFERENCES = np.array([" ".join(RANDOM.choice(WORDS, RANDOM.integers(4, 12))) for _ in range(N)])
TEXTS = np.array(["", *(text.replace("cat", "big cow").replace("on ", "") for text in REFERENCES[1:])])

CASES = {
    "accuracy": (
        lambda b: metrics.accuracy(PREDICTIONS, LABELS, b),
        lambda k: sk.accuracy_score(LABELS[k], PREDICTIONS[k]),
    ),
    "f1": (
        lambda b: metrics.f1(NAMES[PREDICTIONS], NAMES[LABELS], b, positive="cat"),
        lambda k: sk.f1_score(LABELS[k] == 0, PREDICTIONS[k] == 0),
    ),
    "macro_f1": (
        lambda b: metrics.macro_f1(STRAY, LABELS, b),
        lambda k: sk.f1_score(LABELS[k], STRAY[k], average="macro"),
    ),
    "macro_f1 of true classes": (
        lambda b: metrics.macro_f1(STRAY, LABELS, b, only_true_classes=True),
        lambda k: sk.f1_score(LABELS[k], STRAY[k], average="macro", labels=[0, 1, 2]),
    ),
    "auroc": (
        lambda b: metrics.auroc(SCORES, LABELS, b, positive=2),
        lambda k: sk.roc_auc_score(LABELS[k] == 2, SCORES[k]),
    ),
    "macro_auroc": (
        lambda b: metrics.macro_auroc(PROBABILITIES, LABELS, b),
        lambda k: sk.roc_auc_score(LABELS[k], PROBABILITIES[k], multi_class="ovr"),
    ),
    "spearman": (lambda b: metrics.spearman(SCORES, LABELS, b), lambda k: stats.spearmanr(SCORES[k], LABELS[k])[0]),
    "rmse": (lambda b: metrics.rmse(SCORES, LABELS, b), lambda k: sk.root_mean_squared_error(LABELS[k], SCORES[k])),
    "weighted_mean": (
        lambda b: metrics.weighted_mean(SCORES, WEIGHTS, b),
        lambda k: np.average(SCORES[k], weights=WEIGHTS[k]),
    ),
    "perplexity": (
        lambda b: metrics.perplexity(LOG_LIKELIHOODS, b, tokens=WEIGHTS),
        lambda k: math.exp(-LOG_LIKELIHOODS[k].sum() / WEIGHTS[k].sum()),
    ),
    "bleu": (
        lambda b: metrics.bleu(TEXTS.tolist(), REFERENCES.tolist(), b),
        lambda k: sacrebleu.corpus_bleu(TEXTS[k].tolist(), [REFERENCES[k].tolist()]).score,
    ),
    "chrf": (
        lambda b: metrics.chrf(TEXTS.tolist(), REFERENCES.tolist(), b),
        lambda k: sacrebleu.corpus_chrf(TEXTS[k].tolist(), [REFERENCES[k].tolist()]).score,
    ),
    "wer": (
        lambda b: metrics.wer(TEXTS.tolist(), ["", "", *REFERENCES[2:].tolist()], b),
        lambda k: jiwer.wer(np.array(["", "", *REFERENCES[2:]])[k].tolist(), TEXTS[k].tolist()),
    ),
}


def as_cell(result, is_clustered=False):
    return CellBlocks(result.sums[None], result.sizes[None].astype(float), is_clustered, result.limits)


def jackknife_influences(reference, blocks):
    values = np.array([reference(blocks != block) for block in np.unique(blocks)])
    return (values.mean() - values) * math.sqrt((len(values) - 1) / len(values))


@pytest.mark.parametrize("blocks", [EQUAL, CLUSTERS], ids=["equal blocks", "clusters"])
@pytest.mark.parametrize("name", CASES)
def test_the_value_and_the_jackknife_are_those_of_the_reference_library(name, blocks):
    compute, reference = CASES[name]
    result = compute(blocks)
    assert result.value == pytest.approx(reference(np.ones(N, dtype=bool)), rel=1e-12)
    assert result.sums.sum() / N == pytest.approx(result.value, rel=1e-12)
    assert result.blocks.tolist() == sorted(set(blocks))
    influences = as_cell(result, is_clustered=blocks is CLUSTERS).influences()[0]
    assert influences == pytest.approx(jackknife_influences(reference, blocks), abs=1e-10)


@pytest.mark.parametrize("decimals", [0, 6])
def test_the_approximation_for_a_large_spearman_is_close_to_the_jackknife(decimals, monkeypatch):
    monkeypatch.setattr("hypotest.metrics.ranking._MAX_EXACT_WORK", 0)
    first, noise = np.random.default_rng(1).normal(size=(2, 2000)).round(decimals)
    second, blocks = first + noise, np.arange(2000) % 200
    expected = jackknife_influences(lambda kept: stats.spearmanr(first[kept], second[kept])[0], blocks)
    influences = as_cell(metrics.spearman(first, second, blocks)).influences()[0]
    assert np.linalg.norm(influences - expected) < 0.01 * np.linalg.norm(expected)


def test_an_example_may_have_several_references():
    second = [None if index % 2 else text for index, text in enumerate(TEXTS.tolist())]
    references = [[a] if b is None else [a, b] for a, b in zip(REFERENCES.tolist(), second, strict=True)]
    expected = sacrebleu.corpus_bleu(TEXTS.tolist(), [REFERENCES.tolist(), second]).score
    assert metrics.bleu(TEXTS.tolist(), references, EQUAL).value == pytest.approx(expected)


def test_pass_at_k_and_pass_all_k_follow_their_formulas():
    successes, attempts, blocks = [0, 1, 4, 7, 8, 1500], [8, 8, 9, 8, 8, 2000], range(6)
    pairs = list(zip(successes, attempts, strict=True))
    at_least_one = metrics.pass_at_k(successes, attempts, blocks, k=4).scores
    assert at_least_one == pytest.approx([1 - math.comb(n - c, 4) / math.comb(n, 4) for c, n in pairs])
    assert at_least_one[[0, 3]].tolist() == [0, 1]
    every = metrics.pass_all_k(successes, attempts, blocks, k=4).scores
    assert every == pytest.approx([math.comb(c, 4) / math.comb(n, 4) for c, n in pairs])


def test_weighted_metrics_count_their_blocks_as_kish_does():
    weights, blocks = np.array([1.0] * 90 + [30.0] * 10), np.arange(100)
    expected = round(390**2 / (90 + 9000))
    assert as_cell(metrics.weighted_mean(SCORES[:100], weights, blocks)).n_effective_blocks == expected
    assert as_cell(metrics.perplexity(-weights, blocks, tokens=weights)).n_effective_blocks == expected
    assert as_cell(metrics.rmse(SCORES[:100], weights, blocks)).n_effective_blocks == 100


def test_the_allowance_for_rare_examples_follows_the_metric():
    blocks, labels = np.arange(N), np.arange(N) < 12

    def allowance(result, value_range=(0, 1)):
        return as_cell(result).rare_allowance(value_range)

    assert allowance(metrics.auroc(SCORES, labels, blocks, positive=True)) == (0.5, 12)
    two_columns = np.stack([-SCORES, SCORES], axis=1)
    assert allowance(metrics.macro_auroc(two_columns, labels.astype(int), blocks)) == (0.5, 12)
    # With a fraction q of the positives missed, a perfect F1 falls to (2 - 2q) / (2 - q), which is about 1 - q / 2.
    assert allowance(metrics.f1(labels, labels, blocks, positive=True)) == pytest.approx((0.5, 12))
    kish_count = round(WEIGHTS.sum() ** 2 / (WEIGHTS**2).sum())
    assert allowance(metrics.weighted_mean(labels, WEIGHTS, blocks), None) == (1, kish_count)
    assert allowance(metrics.pass_at_k([4] + [8] * (N - 1), [8] * N, blocks, k=4)) == (1, N)
    assert allowance(metrics.weighted_mean(SCORES, WEIGHTS, blocks), None) is None
    assert allowance(metrics.spearman(SCORES, LABELS, blocks), (-1, 1)) is None
    assert allowance(metrics.spearman(SCORES, SCORES, blocks), (-1, 1)) == (2, N)


def test_binary_scores_keep_their_allowance_on_a_log_scale():
    scores = (np.arange(N) < 120).astype(float)
    logged = CellBlocks((math.log(0.8) + (scores - 0.8) / 0.8)[None], np.ones((1, N)))
    assert logged.rare_allowance_of_logarithm() == pytest.approx((1 / 0.8, N))


RARE = np.arange(N) < 9
REFUSALS = [
    ("too_few_in_class", lambda: metrics.f1(RARE, RARE, EQUAL, positive=True)),
    ("too_few_in_class", lambda: metrics.macro_f1(RARE, RARE, EQUAL)),
    ("too_few_in_class", lambda: metrics.auroc(SCORES, np.ones(N), EQUAL)),
    ("positive_label_absent", lambda: metrics.f1(NAMES[LABELS], NAMES[LABELS], EQUAL, positive="Cat")),
    ("metric_rests_on_one_block", lambda: metrics.auroc(SCORES, EQUAL == 0, EQUAL, positive=True)),
    ("too_few_examples", lambda: metrics.spearman(SCORES[:99], LABELS[:99], EQUAL[:99])),
    ("too_few_examples", lambda: metrics.bleu(["a"] * 99, ["a"] * 99, EQUAL[:99])),
    ("too_few_examples", lambda: metrics.wer(["a"] * 99, ["a"] * 99, EQUAL[:99])),
    ("too_few_examples", lambda: metrics.weighted_mean(SCORES, np.arange(N) < 29, EQUAL)),
    ("too_few_examples", lambda: metrics.accuracy(LABELS, LABELS, np.zeros(N))),
    ("constant_labels", lambda: metrics.spearman(SCORES, np.ones(N), EQUAL)),
    ("invalid_weight", lambda: metrics.weighted_mean(SCORES, -WEIGHTS, EQUAL)),
    ("positive_log_likelihood", lambda: metrics.perplexity(-LOG_LIKELIHOODS, EQUAL)),
    ("too_few_attempts", lambda: metrics.pass_at_k([1, 1], [4, 3], [0, 1], k=4)),
    ("attempts_not_binary", lambda: metrics.pass_at_k([1.5, 1], [4, 4], [0, 1], k=4)),
]


@pytest.mark.parametrize(("code", "compute"), REFUSALS)
def test_an_unsuitable_sample_is_refused(code, compute):
    with pytest.raises(InputError) as raised:
        compute()
    assert raised.value.code == code


def test_the_outputs_of_a_diverged_run_give_no_value():
    diverged = np.concatenate([[np.nan], SCORES[1:]])
    for compute in (metrics.auroc, metrics.spearman, metrics.rmse):
        assert math.isnan(compute(diverged, LABELS, EQUAL).value)
    assert math.isnan(metrics.spearman(np.ones(N), LABELS, EQUAL).value)


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "jiwer", None)
    with pytest.raises(InputError, match="pip install jiwer"):
        metrics.wer(TEXTS.tolist(), REFERENCES.tolist(), EQUAL)


def test_importing_the_metrics_loads_no_optional_library():
    code = (
        "import sys, hypotest.metrics; print(*{'torch', 'scipy', 'sklearn', 'sacrebleu', 'jiwer'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.strip() == b""
