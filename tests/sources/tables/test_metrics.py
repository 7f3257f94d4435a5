"""Measures that are computed from predictions, weights or attempts. Expected values come from other libraries."""

import json
import math
import sys

import numpy as np
import polars as pl
import pypdf
import pytest
from scipy import stats
from sklearn import metrics

import hypotest
from tests.checks import codes, find_note, raises
from tests.sources.tables.studies import by_run, imported, verdicts
from tests.study.results import claim, text_of, write_plan

TABLE = {"path": "results.csv", "example": "id"}
CLASSES = np.array(["NA", "None", "nan"])
"""Names that would mean a missing value in a column of scores."""


def classified(n=120, seeds=1, classes=CLASSES, offset=0):
    """Return the rows of two classifiers, of which `a` is better, with a score and a number for each example."""
    random = np.random.default_rng(offset)
    index = random.permutation(n) % len(classes)
    return pl.concat(
        pl.DataFrame(
            {
                "model": model,
                "seed": seed,
                "id": range(n),
                "label": classes[index],
                "prediction": classes[np.where(random.random(n) < skill, index, random.integers(len(classes), size=n))],
                "truth": index,
                "score": index + random.normal(0, 1.2 - skill, n),
            }
        )
        for model, skill in (("a", 0.9), ("b", 0.2))
        for seed in range(seeds)
    )


def plan_for(folder, rows, measure, predict="a > b", table=(), **entries):
    rows.write_csv(folder / "results.csv")
    return write_plan(folder, {"claim": claim(predict)}, table=TABLE | dict(table), measures={"m": measure}, **entries)


def read(*arguments, **entries):
    return imported(plan_for(*arguments, **entries))


def flaws(found):
    return [flaw.to_note(str(flaw)) for flaw in found.measurements.manifest.flaws]


def changed(rows, column, value, *conditions):
    """Return the rows with `value` in a column wherever the conditions hold for model `b`."""
    is_changed = pl.all_horizontal(pl.col("model") == "b", *conditions)
    return rows.with_columns(pl.when(is_changed).then(value).otherwise(column).alias(column))


NUMBERS = {"prediction": "score", "label": "truth"}


@pytest.mark.parametrize(
    ("measure", "expected"),
    [
        ({"measure": "accuracy"}, lambda r: metrics.accuracy_score(r["label"], r["prediction"])),
        ({"measure": "macro_f1"}, lambda r: metrics.f1_score(r["label"], r["prediction"], average="macro")),
        ({"measure": "f1", "positive": "NA"}, lambda r: metrics.f1_score(r["label"] == "NA", r["prediction"] == "NA")),
        (
            {"measure": "auroc", "prediction": "score", "positive": "nan"},
            lambda r: metrics.roc_auc_score(r["label"] == "nan", r["score"]),
        ),
        ({"measure": "spearman", **NUMBERS}, lambda r: stats.spearmanr(r["score"], r["truth"]).statistic),
        ({"measure": "rmse", **NUMBERS}, lambda r: math.sqrt(metrics.mean_squared_error(r["truth"], r["score"]))),
        ({"column": "score", "weight": "id"}, lambda r: np.average(r["score"], weights=r["id"])),
    ],
)
def test_each_seed_has_the_value_of_the_whole_set(tmp_path, measure, expected):
    rows = classified(seeds=3)
    found = read(tmp_path, rows.sample(fraction=1, shuffle=True, seed=0), measure)
    runs = rows.partition_by("model", "seed", as_dict=True)
    assert by_run(found) == pytest.approx({run: expected(part) for run, part in runs.items()})
    assert not flaws(found) and verdicts(found)["claim"].verdict != "invalid"


@pytest.mark.parametrize("name", ["bleu", "chrf", "wer"])
def test_texts_are_scored_as_they_are(tmp_path, name):
    library = pytest.importorskip("jiwer" if name == "wer" else "sacrebleu")
    references = [f'The cat, "Tom", sat on {i} mats' for i in range(100)]
    outputs = {"a": ["", "NA", "1.0", *references[3:]], "b": [text.lower() for text in references]}
    rows = pl.concat(
        pl.DataFrame({"model": model, "id": range(100), "label": references, "prediction": texts})
        for model, texts in outputs.items()
    )
    found = read(tmp_path, rows, {"measure": name})
    for model, texts in outputs.items():
        if name == "wer":
            expected = library.wer(references, texts)
        else:
            expected = getattr(library, f"corpus_{name}")(texts, [references]).score
        assert by_run(found)[model, 0] == pytest.approx(expected)
    find_note(found.measurements.warnings(), "empty_predictions", "1 row of a")


def test_lists_of_references_are_not_scored_as_text(tmp_path):
    rows = [{"model": model, "id": i, "prediction": "x", "label": ["x", "y"]} for model in "ab" for i in range(3)]
    (tmp_path / "t.json").write_text(json.dumps(rows))
    with raises("list_instead_of_text", "labels"):
        read(tmp_path, classified(), {"measure": "bleu"}, table={"path": "t.json"})


def test_perplexity_per_token_from_losses(tmp_path):
    rows = classified().with_columns(loss=pl.col("score").abs(), tokens=pl.col("id") % 7 + 1)
    rows = changed(rows, "tokens", 9)
    found = read(tmp_path, rows, {"measure": "perplexity", "log_likelihood": "loss", "weight": "tokens", "scale": -1})
    assert by_run(found)["b", 0] == pytest.approx(math.exp(rows.filter(model="b")["loss"].mean() / 9))
    find_note(found.measurements.warnings(), "weights_differ", '"m"')
    find_note(
        flaws(read(tmp_path, rows, {"measure": "perplexity", "log_likelihood": "loss"})), "positive_log_likelihood"
    )


def attempts(n=40):
    """Example i has i % 6 successes in 5 attempts."""
    rows = [(model, i, attempt < i % 6) for model in "ab" for i in range(n) for attempt in range(5)]
    return pl.DataFrame(rows, ["model", "id", "m"], orient="row")


def test_pass_at_k_and_pass_all_k(tmp_path):
    any_of_two = np.mean([1 - math.comb(5 - i % 6, 2) / 10 for i in range(40)])
    both = np.mean([math.comb(i % 6, 2) / 10 for i in range(40)])
    assert by_run(read(tmp_path, attempts(), {"pass_at": 2}))["a", 0] == pytest.approx(any_of_two)
    assert by_run(read(tmp_path, attempts(), {"pass_all": 2}))["a", 0] == pytest.approx(both)
    find_note(flaws(read(tmp_path, attempts(), {"pass_at": 6})), "too_few_attempts", "6 attempts")
    find_note(read(tmp_path, attempts()[1:], {"pass_at": 2}).measurements.warnings(), "unequal_attempts", "4 and 5")
    with raises("attempts_not_binary", "0.5"):
        read(tmp_path, attempts().with_columns(m=0.5), {"pass_at": 2})


def test_an_attempt_without_a_score_is_not_dropped(tmp_path):
    rows = changed(attempts(6), "m", None, pl.int_range(pl.len()) == 59)
    assert verdicts(read(tmp_path, rows, {"pass_all": 5}))["claim"].verdict == "invalid"
    assert by_run(read(tmp_path, rows, {"pass_all": 5, "missing": 0})) == pytest.approx({("a", 0): 1 / 6, ("b", 0): 0})


@pytest.mark.parametrize("name", ["accuracy", "macro_f1"])
@pytest.mark.parametrize(
    ("classes", "respelled"),
    [
        (["0", "1"], pl.col("prediction") + ".0"),
        (["0", "1"], pl.col("prediction").replace({"0": "False", "1": "True"})),
        (["no", "yes"], pl.col("prediction").replace("yes", "Yes")),
        (["no", "yes"], "LABEL_" + pl.col("prediction")),
    ],
)
def test_another_spelling_of_the_classes_gives_no_verdict(tmp_path, name, classes, respelled):
    rows = classified(classes=np.array(classes))
    found = read(tmp_path, changed(rows, "prediction", respelled), {"measure": name})
    find_note(flaws(found), "class_spelled_differently", '"values"')
    assert verdicts(found)["claim"].verdict == "invalid"


def test_values_say_which_spellings_are_one_class(tmp_path):
    rows = classified(classes=np.array(["0", "1"]))
    measure = {"measure": "f1", "positive": 1}
    found = read(tmp_path, changed(rows, "prediction", pl.col("prediction") + ".0"), measure | {"values": {0: 0, 1: 1}})
    assert not flaws(found) and by_run(found) == by_run(read(tmp_path, rows, measure))


def test_classes_may_differ_only_in_case(tmp_path):
    rows = classified(classes=np.array(["a", "A"]))
    found = read(tmp_path, rows, {"measure": "macro_f1"})
    first = rows.filter(model="a")
    assert by_run(found)["a", 0] == pytest.approx(
        metrics.f1_score(first["label"], first["prediction"], average="macro")
    )
    assert not flaws(found) and "similar_labels" in codes(found.measurements.warnings())


def test_a_class_that_is_only_predicted_gets_a_note(tmp_path):
    rows = changed(classified(), "prediction", pl.lit("other"), pl.col("id") < 7)
    found = read(tmp_path, rows, {"measure": "macro_f1"})
    find_note(found.measurements.warnings(), "unknown_classes", "7 rows of b", "F1 of 0")


def test_empty_predictions_are_wrong_but_an_empty_column_is_missing(tmp_path):
    rows = changed(classified(), "prediction", pl.when(pl.col("id") >= 30).then("label"))
    found = read(tmp_path, rows, {"measure": "accuracy"})
    assert by_run(found)["b", 0] == 0.75
    find_note(found.measurements.warnings(), "empty_predictions", "30 rows of b")
    assert (
        verdicts(read(tmp_path, changed(rows, "prediction", None), {"measure": "accuracy"}))["claim"].verdict
        == "invalid"
    )
    with raises("label_or_weight_missing", '"label"'):
        read(tmp_path, changed(rows, "label", None, pl.col("id") == 50), {"measure": "accuracy"})


@pytest.mark.parametrize(
    ("measure", "column", "value"),
    [({"measure": "accuracy"}, "label", "x"), ({"measure": "rmse", **NUMBERS}, "truth", 7)],
)
def test_both_sides_need_the_same_labels(tmp_path, measure, column, value):
    plan = plan_for(tmp_path, changed(classified(), column, pl.lit(value), pl.col("id") == 3), measure)
    with raises("labels_differ", f'"{column}"', "5", "125"):
        hypotest.register(plan)


def test_a_small_class_is_refused_before_the_lock_and_invalid_after_it(tmp_path):
    classes = np.array(["Quokka", "Wombat"])
    plan = plan_for(tmp_path, classified(18, classes=classes), {"measure": "macro_f1"}, table={"examples": 18})
    with raises("too_few_in_class", "at least 10", "9 examples"):
        hypotest.register(plan)
    (tmp_path / "results.csv").unlink()
    hypotest.register(plan)
    changed(classified(18, classes=classes), "prediction", pl.lit("Numbat"), pl.col("id") == 0).write_csv(
        tmp_path / "results.csv"
    )
    result = hypotest.run(plan, tmp_path)
    assert result.verdicts["claim"].verdict == "invalid"
    attachments = [content for files in pypdf.PdfReader(result.pdf).attachments.values() for content in files]
    published = (text_of(result.pdf) + plan.with_suffix(".lock").read_text()).encode() + b"".join(attachments)
    assert not any(name in published for name in (b"Quokka", b"Wombat", b"Numbat"))


@pytest.mark.parametrize("rule", ["fixed", "sampled"])
def test_tasks_have_their_own_labels_and_scales(tmp_path, rule):
    rows = pl.concat(classified(60 + 3 * i, 2, offset=i).with_columns(data=pl.lit(f"t{i}")) for i in range(6))
    measure = {"measure": "macro_f1", "task_scale": {"low": 0.25, "high": 0.75}}
    found = read(tmp_path, rows, measure, "mean(a) > mean(b)", {"task": "data"}, analysis={"tasks": rule})
    run = rows.filter(model="b", seed=1, data="t2")
    expected = metrics.f1_score(run["label"], run["prediction"], average="macro")
    assert by_run(found)["b[t2]", 1] == pytest.approx(2 * expected - 0.5)
    assert verdicts(found)["claim"].verdict == "supported"


def test_copies_in_a_cluster_add_no_evidence(tmp_path):
    rows = classified().with_columns(group="id")
    measure = {"measure": "rmse", **NUMBERS}
    single = verdicts(read(tmp_path, rows, measure, "a < b", {"cluster": "group"}))["claim"]
    copies = pl.concat(rows.with_columns(id=copy) for copy in range(3))
    assert verdicts(read(tmp_path, copies, measure, "a < b", {"cluster": "group"}))["claim"].p == pytest.approx(
        single.p
    )


def test_a_column_of_predictions_for_each_model(tmp_path):
    rows = classified()
    expected = by_run(read(tmp_path, rows, {"measure": "macro_f1"}))
    wide = rows.pivot("model", index=["id", "label"], values="prediction")
    trials = read(tmp_path, wide, {"measure": "macro_f1"}).measurements.trials
    assert trials["value"].to_list() == pytest.approx([expected["a", 0], expected["b", 0]])
    measure = {"measure": "macro_f1", "prediction": "by_{model}"}
    assert by_run(read(tmp_path, wide.rename({"a": "by_a", "b": "by_b"}), measure)) == expected


@pytest.mark.parametrize(
    ("measure", "entries", "code"),
    [
        ({"measure": "f1"}, {}, "missing_key"),
        ({"label": "label"}, {}, "option_not_for_metric"),
        ({"measure": "macro_f1", "weight": "id"}, {}, "option_not_for_metric"),
        ({"measure": "accuracy", "label": "lable"}, {}, "unknown_column"),
        ({"measure": "accuracy", "prediction": "output"}, {}, "unknown_column"),
        ({"measure": "f1", "positive": "na"}, {}, "positive_label_absent"),
        ({"measure": "auroc", "prediction": "score"}, {}, "positive_label_absent"),
        ({"column": "truth", "weight": "score"}, {}, "invalid_label_or_weight"),
        ({"measure": "accuracy"}, {"table": {"example": None}}, "option_needs_examples"),
        ({"pass_at": 2}, {"table": {"repeats": "last"}}, "attempts_discarded"),
        ({"measure": "macro_f1"}, {"table": {"example": "truth", "repeats": "mean"}}, "repeated_rows"),
        ({"measure": "macro_f1"}, {"analysis": {"test": "wilcoxon"}}, "test_needs_example_scores"),
    ],
)
def test_mistakes_are_refused_before_the_lock(tmp_path, measure, entries, code):
    with raises(code):
        hypotest.register(plan_for(tmp_path, classified(), measure, **entries))


SCRIPT = """
import random, sys
seed, skill, out = int(sys.argv[1]), float(sys.argv[2]), sys.argv[3]
random.seed(seed)
rows = [f"{i},{i % 2},{i % 2 if random.random() < skill else 1 - i % 2}" for i in range(200)]
open(out + "/p.csv", "w").write("\\n".join(["id,label,prediction", *rows]))
"""


def test_commands_with_looks_and_an_amended_metric(tmp_path):
    (tmp_path / "predict.py").write_text(SCRIPT)
    model = {
        "command": "python -S predict.py {seed} {skill} {out}",
        "results": {"path": "{out}/p.csv", "example": "id"},
    }
    plan = tmp_path / "study.yaml"
    entries = {
        "format": 1,
        "seeds": 4,
        "analysis": {"looks": [2, 4]},
        "models": {"a": model | {"options": {"skill": 0.95}}, "b": model | {"options": {"skill": 0.55}}},
        "measures": {"f1": {"measure": "f1", "positive": 1}},
        "hypotheses": {"claim": claim("a > b")},
    }
    plan.write_text(json.dumps(entries))
    result = hypotest.run(plan, tmp_path)
    assert result.verdicts["claim"].looks[-1].verdict == "supported"
    assert hypotest.verify(result.pdf).complete
    plan.write_text(plan.read_text().replace('"positive": 1', '"positive": 0'))
    assert hypotest.amend(plan, "Score the other class.").standing.status["claim"] == "exploratory"


def test_metrics_and_plain_means_share_a_table(tmp_path):
    rows = classified(classes=np.array(["False", "True"])).with_columns(passed=pl.col("label") == pl.col("prediction"))
    measures = {
        "auc": {"measure": "auroc", "prediction": "score"},
        "right": {"measure": "accuracy"},
        "first": {"column": "passed", "pass_at": 1},
        "passed": {},
        "error": {"measure": "rmse", **NUMBERS},
        "weighted": {"column": "passed", "weight": "truth"},
    }
    rows.write_parquet(tmp_path / "t.parquet")
    hypotheses = {"claim": claim("a > b", measure=list(measures))}
    found = imported(write_plan(tmp_path, hypotheses, table=TABLE | {"path": "t.parquet"}, measures=measures))
    run = rows.filter(model="b")
    expected = dict.fromkeys(("right", "first", "passed"), run["passed"].mean()) | {
        "auc": metrics.roc_auc_score(run["truth"], run["score"]),
        "error": math.sqrt(metrics.mean_squared_error(run["truth"], run["score"])),
        "weighted": run.filter(truth=1)["passed"].mean(),
    }
    assert dict(found.measurements.trials.filter(model="b").select("measure", "value").rows()) == pytest.approx(
        expected
    )
    assert not flaws(found)


def test_a_missing_library_is_an_error_and_no_flaw_of_the_table(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "jiwer", None)
    with raises("missing_library", "pip install jiwer"):
        read(tmp_path, classified(), {"measure": "wer", "prediction": "prediction", "label": "label"})
