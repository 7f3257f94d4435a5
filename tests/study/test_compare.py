"""`hypotest.compare`: its inputs, its agreement with a plan and with SciPy, its errors, and the table of results."""

import dataclasses
import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import hypotest
from hypotest.analysis.gate import find_gate_failures
from hypotest.registration.status import RegisteredVerdict, WithdrawnHypothesis
from hypotest.spec.compare_options import get_compare_options
from hypotest.spec.options import writable_fields
from hypotest.spec.tables import TableMeasure, TableOptions
from tests.checks import find_note, raises, states
from tests.study.results import claim, write_plan

OURS = [76.9, 76.5, 77.2, 76.8, 77.0, 76.7]
BASE = [76.1, 75.8, 76.0, 75.7, 76.2, 75.6]
RUNS = {"ours": OURS, "base": BASE}
ROWS = [{"method": name, "seed": seed, "acc": acc} for name in RUNS for seed, acc in enumerate(RUNS[name])]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("hypotest.stats.mcmc.is_installed", lambda: False)  # The fits are slow.


def benchmark():
    """Return runs in which `ours` and `twin` are equally good, and `base` is far worse, on each of six tasks."""
    rng = np.random.default_rng(0)
    gains = {"base": 0, "ours": 5, "twin": 5}
    rows = [
        (method, f"task{task}", seed, 60 + 4 * task + gain + rng.normal(0, 0.3))
        for method, gain in gains.items()
        for task in range(6)
        for seed in range(8)
    ]
    return pd.DataFrame(rows, columns=["method", "dataset", "seed", "acc"])


def entries_of(markdown):
    """Return a Markdown table's entries by the first entry of their row and by their heading."""
    headings, _, *rows = (line[2:-2].split(" | ") for line in markdown.splitlines() if line.startswith("|"))
    return {(row[0], heading): entry for row in rows for heading, entry in zip(headings[1:], row[1:], strict=True)}


def item_scores(n_only_old, n_only_new, n_both):
    counts = [n_only_old, n_only_new, n_both]
    scores = {"old": np.repeat([1, 0, 1], counts), "new": np.repeat([0, 1, 1], counts)}
    return pl.DataFrame(scores).with_row_index("item")


@pytest.mark.parametrize(
    ("paired", "expected"),
    [
        (None, stats.ttest_ind(OURS, BASE, equal_var=False, alternative="greater")),
        (True, stats.ttest_rel(OURS, BASE, alternative="greater")),
    ],
)
def test_lists_are_unpaired_unless_said_otherwise(paired, expected):
    (hypothesis,) = hypotest.compare(RUNS, predict="ours > base", paired=paired).verdicts
    assert (hypothesis.verdict, hypothesis.status) == ("supported", "retrospective")
    assert hypothesis.p == pytest.approx(expected.pvalue)


def as_file():
    pl.DataFrame(ROWS).write_csv("runs.csv")
    return Path("runs.csv")


def as_listed_files():
    for name in ("ours", "base", "unlisted"):
        pl.DataFrame(ROWS).filter(method=name.replace("unlisted", "ours")).write_csv(f"{name}.csv")
    return ["ours.csv", "base.csv"]


@pytest.mark.parametrize(
    "make_results",
    [
        as_file,
        as_listed_files,
        lambda: pl.DataFrame(ROWS),
        lambda: pl.DataFrame(ROWS).with_columns(tags=pl.lit(["a", "b"])),
        lambda: pd.DataFrame(ROWS).sample(frac=1, random_state=0),
        lambda: pd.DataFrame(ROWS).set_index(["method", "seed"]),
    ],
)
def test_every_kind_of_table_gives_the_paired_t_test_and_leaves_no_file(make_results, tmp_path_factory, monkeypatch):
    scratch = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    results = make_results()
    files_before = set(Path().rglob("*"))
    (hypothesis,) = hypotest.compare(results, model="method", measure="acc", predict="ours > base").verdicts
    assert hypothesis.p == pytest.approx(stats.ttest_rel(OURS, BASE, alternative="greater").pvalue)
    assert set(Path().rglob("*")) == files_before and not list(scratch.iterdir())


@pytest.mark.parametrize("make_results", [as_file, lambda: pd.DataFrame(ROWS)])
def test_the_saved_plan_and_the_report_give_the_same_verdicts(make_results):
    options = {"model": "method", "measure": "acc", "margin": 0.2, "predict": ["ours > base", "ours ~ base"]}
    result = hypotest.compare(make_results(), save="plans/mine.yaml", pdf="mine.pdf", **options)
    assert [hypothesis.verdict for hypothesis in result.verdicts] == ["supported", "refuted"]
    assert hypotest.run("plans/mine.yaml").verdicts.to_json() == result.verdicts.to_json()
    assert hypotest.verify("mine.pdf").passed
    with raises("save_would_overwrite", "mine.yaml"):
        hypotest.compare(make_results(), save="plans/mine.yaml", **options)


@pytest.mark.parametrize(("predict", "direction"), [("ours > base", 1), ("ours < base - 0.5", -1), ("ours != base", 1)])
def test_the_smallest_effect_is_where_the_verdict_changes(predict, direction):
    text = str(hypotest.compare(RUNS, predict=predict))
    limit = float(re.search(r"takes an estimate \w+ (\S+)\.\n", text)[1].replace("−", "-"))
    centred = np.array(OURS) - np.mean(OURS) + np.mean(BASE)
    for step, is_supported in ((0.01, True), (-0.01, False)):
        shifted = {"ours": centred + limit + direction * step, "base": BASE}
        assert hypotest.compare(shifted, predict=predict).is_supported is is_supported


def test_an_inconclusive_gate_fails_and_names_a_number_of_items_that_decides_it():
    def judge(times):
        scores = item_scores(6 * times, 6 * times, 188 * times)
        return hypotest.compare(scores, example="item", predict="new > old - 0.01")

    result = judge(1)
    (hypothesis,) = result.verdicts
    assert hypothesis.verdict == "inconclusive" and not result and not result.is_supported
    needed = int(re.search(r"[\d,]{3,}", find_note(hypothesis.reasons, "more_examples_needed"))[0].replace(",", ""))
    assert needed > (stats.norm.ppf(0.95) * np.sqrt(0.06) / 0.01) ** 2  # What a plain z test would need.
    assert judge(int(1.1 * needed / 200)).is_supported and not judge(int(0.85 * needed / 200)).is_supported


@pytest.mark.parametrize(("registered", "passes"), [("supported", True), ("inconclusive", False), (None, False)])
def test_amending_a_hypothesis_does_not_get_it_through_the_gate(registered, passes):
    verdict = registered and RegisteredVerdict(verdict=registered, n=3, p_value=0.04)
    withdrawn = WithdrawnHypothesis("claim", ("ours > base",), 0.0, "altered", verdict)
    verdicts = dataclasses.replace(hypotest.compare(RUNS, predict="ours > base").verdicts, withdrawn=(withdrawn,))
    assert (not find_gate_failures(verdicts)) is passes


def test_null_and_alternative_are_worded_from_the_prediction_unless_given():
    (worded,) = hypotest.compare(RUNS, predict="70<base<ours", margin=0.1).verdicts
    assert worded.alternative == "70 is lower than base by more than 0.1 and base is lower than ours by more than 0.1."
    assert worded.null == f"It is not the case that {worded.alternative}"
    (given,) = hypotest.compare(RUNS, predict="ours > base", null="No gain.").verdicts
    assert (given.null, given.alternative) == ("No gain.", "ours is higher than base.")


def test_a_missing_value_makes_the_verdict_invalid():
    result = hypotest.compare({"ours": [*OURS, None], "base": BASE}, predict="ours > base")
    assert result.verdicts["ours > base"].verdict == "invalid"
    assert entries_of(result.to_markdown())["ours", "value"].endswith("(6 of 7 runs)")


@pytest.mark.parametrize(
    ("results", "options", "code", "facts"),
    [
        (pl.DataFrame(ROWS), {}, "missing_role_column", ["method  ours, base", 'model="COLUMN"', 'measure="COLUMN"']),
        (pl.DataFrame(ROWS), {"model": "metod", "measure": "acc"}, "unknown_column", ['"method"']),
        (pl.DataFrame(ROWS), {"modle": "method"}, "unknown_option", ['"model"']),
        (pl.DataFrame(ROWS).drop("seed"), {"model": "method"}, "missing_role_column", ["paired=False"]),
        ({"ours": ["high", "low"]}, {}, "not_a_list_of_numbers", ["'high'"]),
        ({"ours": 76.9, "base": 76.1}, {}, "not_a_list_of_numbers", ['"ours"']),
        ([1, 2], {}, "unsupported_results", ["list"]),
        (RUNS, {"pdf": "runs.csv"}, "not_a_pdf_name", ["runs.csv"]),
    ],
)
def test_a_mistake_is_explained_without_the_plan_or_the_temporary_folder(results, options, code, facts):
    with raises(code, *facts) as caught:
        hypotest.compare(results, predict="ours > base", **options)
    assert "compare.yaml" not in str(caught.value) and "hypotest-" not in str(caught.value)


def test_every_key_of_a_table_and_of_a_measure_is_an_option():
    offered = {(option.part, option.key) for option in get_compare_options().values()} | {("table", "path")}
    for part, options_class in {"table": TableOptions, "measure": TableMeasure}.items():
        assert {(part, field.name.removesuffix("_")) for field in writable_fields(options_class)} <= offered


@pytest.mark.parametrize(("lower_is_better", "bold"), [(None, {"ours", "twin"}), (True, {"base"})])
def test_the_table_of_results_bolds_the_best_and_those_not_shown_to_be_worse(lower_is_better, bold):
    runs = benchmark()
    result = hypotest.compare(runs, model="method", task="dataset", measure="acc", lower_is_better=lower_is_better)
    assert [hypothesis.verdict for hypothesis in result.verdicts] == ["supported", "supported", "inconclusive"]
    entries = entries_of(result.to_markdown())
    assert len(entries) == 3 * 7
    for (task, method), entry in entries.items():  # With seven columns, the table is transposed.
        assert entry.startswith("**") == (method in bold)
        scores = runs.acc[(runs.method == method) & ((runs.dataset == task) | (task == "mean"))]
        expected = [scores.mean()] if task == "mean" else [scores.mean(), scores.std()]
        assert list(map(float, entry.strip("*").split(" ± "))) == pytest.approx(expected, abs=0.0051)
    friedman = stats.friedmanchisquare(*runs.pivot_table("acc", "method", "dataset").to_numpy())
    assert states(str(result), f"Q = {friedman.statistic:.3g} ", f"p = {friedman.pvalue:.2g}")
    assert result.to_latex().count(r"\textbf") == 7 * len(bold)


def test_a_log_scale_shows_the_measured_values_and_their_geometric_mean():
    runs = benchmark().query("dataset < 'task3' and method != 'twin'").rename(columns={"acc": "rmse"})
    result = hypotest.compare(runs, model="method", task="dataset", measure="rmse", task_scale="log")
    entries, base = entries_of(result.to_markdown()), runs.query("method == 'base'")
    assert entries["base", "task0"].startswith(f"**{base.rmse[base.dataset == 'task0'].mean():.2f} ")
    assert entries["base", "geometric mean"] == f"**{stats.gmean(base.rmse):.2f}**"


def test_export_writes_the_table_of_results():
    hypotest.compare(RUNS, predict="ours > base", pdf="mine.pdf")
    entries = entries_of(hypotest.export("mine.pdf", lower_is_better=["value"]).results_markdown.read_text("utf-8"))
    assert entries == {("ours", "value"): "76.85 ± 0.24", ("base", "value"): "**75.90 ± 0.24**"}
    with raises("unknown_measure", "value"):
        hypotest.export("mine.pdf", lower_is_better=["loss"])


def test_a_minimised_metric_under_a_neutral_name_has_its_lowest_value_in_bold():
    rows = [
        {"model": model, "id": example, "label": example, "prediction": example + error * (1 + example % 2)}
        for model, error in (("close", 0.1), ("far", 3.0))
        for example in range(60)
    ]
    pl.DataFrame(rows).write_csv("results.csv")
    table, measures = {"path": "results.csv", "example": "id"}, {"quality": {"measure": "rmse"}}
    plan = write_plan(Path.cwd(), {"claim": claim("close < far")}, table=table, measures=measures)
    exported = hypotest.export(hypotest.run(plan).pdf)
    entries = entries_of(exported.results_markdown.read_text("utf-8"))
    assert [method for (method, _), entry in entries.items() if entry.startswith("**")] == ["close"]


def test_a_notebook_shows_the_table_and_a_figure_with_names_as_text():
    html = hypotest.compare({"<i>ours": OURS, "base": BASE})._repr_html_()
    assert states(html, "<table>", "<img ", "<b>76.85 ± 0.24</b>", "&lt;i&gt;ours") and "<i>" not in html


def predictions_by_method():
    """Return 40 labels, with a column of predictions for `ours` (36 are right) and for `base` (20 are right)."""
    labels = ["[music]", "[loud noise]"] * 20
    columns = {name: labels[:right] + labels[right:][::-1] for name, right in {"ours": 36, "base": 20}.items()}
    return pd.DataFrame({"id": range(40), "label": labels, **columns})


@pytest.mark.parametrize("is_wide", [False, True])
def test_a_prediction_in_brackets_is_a_class_and_not_a_curve(is_wide):
    frame = predictions_by_method()
    if not is_wide:
        frame = frame.melt(["id", "label"], var_name="model", value_name="prediction")
    prediction = "{model}" if is_wide else None
    result = hypotest.compare(frame, metric="accuracy", prediction=prediction, example="id", predict="ours > base")
    assert result.is_supported
    entries = entries_of(result.to_markdown())
    assert float(entries["ours", "accuracy"].strip("*")) == 36 / 40
    assert float(entries["base", "accuracy"].strip("*")) == 20 / 40


def test_a_list_of_texts_is_refused_as_a_prediction_instead_of_being_split_into_steps():
    rows = [(name, number, ["the cat sat"], "the cat sat") for name in RUNS for number in range(100)]
    frame = pd.DataFrame(rows, columns=["model", "id", "prediction", "label"])
    with raises("list_instead_of_text"):
        hypotest.compare(frame, metric="wer", example="id", repeats="last", predict="ours < base")


def test_the_columns_of_labels_and_weights_are_not_methods():
    frame = predictions_by_method()
    by_metric = hypotest.compare(frame, metric="accuracy", prediction="{model}", example="id")
    scores = frame[["ours", "base"]].eq(frame["label"], axis=0).assign(id=frame["id"], words=frame["id"] % 3 + 1)
    by_weight = hypotest.compare(scores, measure="{model}", weight="words", example="id")
    for result in (by_metric, by_weight):
        assert [hypothesis.name for hypothesis in result.verdicts] == ["base != ours"]


def test_paired_series_whose_indexes_are_in_different_orders_are_refused():
    with raises("series_in_different_order"):
        hypotest.compare({"ours": pd.Series(OURS), "base": pd.Series(BASE).sort_values()}, paired=True)
    # Series that were cut from one long frame have different row numbers, and are paired by position.
    series = {name: pd.DataFrame(ROWS).query(f"method == {name!r}")["acc"] for name in ("base", "ours")}
    assert str(hypotest.compare(series, paired=True)) == str(hypotest.compare(RUNS, paired=True))


def test_the_error_for_a_wide_frame_shows_the_option_that_reads_it():
    frame = pd.DataFrame(RUNS).rename_axis("seed")
    with pytest.raises(hypotest.InputError, match=re.escape('measure="{model}"')):
        hypotest.compare(frame)
    assert hypotest.compare(frame, measure="{model}").is_supported


@pytest.mark.parametrize(
    "columns",
    [
        {"ours": [*OURS[:5], np.nan], "base": BASE},
        {"seed": range(7), "ours": [*OURS, np.nan], "base": [*BASE, np.nan]},
        {"ours": [np.nan, *OURS], "base": [np.nan, *BASE]},
        {"model": ["ours", "base"]} | {f"seed_{i}": [[*OURS[:5], np.nan][i], BASE[i]] for i in range(6)},
    ],
)
def test_a_nan_that_may_be_padding_or_a_diverged_run_is_asked_about(columns):
    with raises("ambiguous_missing_runs", "dropna()"):
        hypotest.compare(pd.DataFrame(columns), predict="ours > base", paired=False)


def test_groups_of_unequal_size_are_compared_and_a_diverged_last_run_is_invalid(tmp_path):
    def judge(results):
        return hypotest.compare(results, predict="ours > base", paired=False, skew=0)

    frame = pd.DataFrame({"ours": [*OURS[:5], np.nan], "base": BASE})
    frame.to_csv(tmp_path / "padded.csv", index=False)
    welch = stats.ttest_ind(OURS[:5], BASE, equal_var=False, alternative="greater").pvalue
    as_lists = judge({name: frame[name].dropna() for name in frame})
    assert as_lists.verdicts["ours > base"].p_value == pytest.approx(welch)
    for padded in (tmp_path / "padded.csv", pl.from_dict({"ours": [*OURS[:5], None], "base": BASE})):
        result = judge(padded)
        assert result.verdicts["ours > base"].p_value == pytest.approx(welch)
        find_note(result.warnings, "trailing_empty_entries", '"ours"')
    assert judge({name: frame[name] for name in frame}).verdicts["ours > base"].verdict == "invalid"


def test_a_pivot_of_groups_with_their_own_seeds_has_no_missing_runs():
    frame = pd.DataFrame({"seed": range(12), "ours": OURS + [np.nan] * 6, "base": [np.nan] * 6 + BASE})
    result = hypotest.compare(frame, predict="ours > base", paired=False)
    assert result.is_supported and not result.warnings
