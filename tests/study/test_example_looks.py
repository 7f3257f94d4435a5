"""Looks over the examples of networks that have one seed."""

import dataclasses
import json

import numpy as np
import polars as pl
import pytest
import torch
from scipy import special, stats

import hypotest
from hypotest.analysis.evaluation import compute_verdicts
from hypotest.cli.results import show_result
from hypotest.lab import measures
from hypotest.registration.workspace import Workspace
from hypotest.spec.execution import ExecutionOptions
from hypotest.study import compute_nodes, pipeline
from hypotest.trials.example_looks import read_scored_looks, select_look
from hypotest.trials.measurements import load_measurements
from tests.checks import find_note, raises
from tests.sources.networks import studies
from tests.study.results import claim, text_of

N_TEST = 1200
LOOKS = (100, 400)
PLACES = np.random.RandomState(0).permutation(N_TEST)
"""Each example's place in the documented order."""

ORACLE = """
import torch

class Oracle(torch.nn.Module):
    '''Predicts the class that the first feature gives, or that the feature `column` does.'''
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(()))
        self.column = 0
    def forward(self, x):
        return self.scale * torch.stack([-x[:, self.column], x[:, self.column]], 1)

def build():
    return Oracle()

def use(module, column):
    module.column = column
"""


def write_oracle(folder, hypotheses, analysis=None, **entries):
    """A plan on data sorted by class, and whether the network gets each example right under each condition."""
    random = np.random.default_rng(3)
    labels = np.repeat([0, 1], N_TEST // 2)
    base = random.random(N_TEST) < 0.9
    correct = {"base": base, "far": base & (random.random(N_TEST) < 0.4), "near": base & (random.random(N_TEST) < 0.95)}
    correct["tie"] = random.permutation(base)
    signs = np.stack([np.where(right == labels.astype(bool), 1, -1) for right in correct.values()], axis=1)
    features = (signs * random.uniform(1, 2, signs.shape)).astype(np.float32)
    folder.mkdir(exist_ok=True)
    train = {"x_train": features[::100] * 3, "y_train": labels[::100], "group_train": -1 - np.arange(N_TEST // 100)}
    np.savez(folder / "data.npz", x_test=features, y_test=labels, group_test=np.arange(N_TEST) // 4, **train)
    (folder / "oracle.py").write_text(ORACLE)
    torch.save({"scale": torch.ones(())}, folder / "weights.pt")
    conditions = {name: {"modify": "oracle.py:use", "options": {"column": i}} for i, name in enumerate(correct)}
    plan = {
        "format": 1,
        "title": "Looks",
        "data": {"path": "data.npz", "normalize": "none"},
        "models": {"net": {"architecture": "oracle.py:build", "checkpoint": "weights.pt"}},
        "conditions": conditions | {"base": {}},
        "hypotheses": {name: {"measure": "accuracy"} | entry for name, entry in hypotheses.items()},
        "analysis": {"looks": LOOKS} | (analysis or {}),
    }
    (folder / "study.yaml").write_text(json.dumps(plan | entries, indent=1))
    return folder / "study.yaml", correct


THREE = {"clear": claim("far < base"), "slow": claim("near < base"), "open": claim("tie != base")}


def judge(plan, progress=None):
    """The judged run and its verdicts, without a report."""
    workspace = Workspace(plan, plan.parent, progress, ExecutionOptions(device="cpu"))
    judged, _ = pipeline.judge_without_storing(workspace)
    return judged, judged.compute_verdicts(fit_robustness_models=False)


def scored(measurements):
    return {
        (cell.condition, cell.measure): looks.latest_size for cell, looks in read_scored_looks(measurements).items()
    }


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("looks")
    plan, correct = write_oracle(
        folder,
        {"clear": THREE["clear"], "slow": THREE["slow"]},
        controls={"works": {"measure": "accuracy", "predict": "base > 0.5"}},
        show={"all": {"measure": "accuracy", "terms": ["tie", "far"]}},
    )
    updates = []
    return plan, correct, hypotest.run(plan, folder, device="cpu", progress=updates.append), updates


def test_each_hypothesis_uses_the_first_examples_of_the_shuffled_order(study):
    _, correct, result, _ = study
    for name, condition, size in (("clear", "far", 100), ("slow", "near", 400)):
        verdict, used = result.verdicts[name], size > PLACES
        (comparison,) = verdict.comparisons
        assert (verdict.verdict, comparison.uncertainty.n_examples) == ("supported", size)
        assert comparison.estimate == pytest.approx(correct[condition][used].mean() - correct["base"][used].mean())
        assert verdict.example_looks.sizes == (100, 400, N_TEST)
    assert [(term.n_examples, term.mean) for term in result.verdicts.show["all"]] == [
        (400, pytest.approx(correct[name][PLACES < 400].mean())) for name in ("tie", "far")
    ]
    assert set(scored(load_measurements(result.trials.parent)).values()) == {400}


def test_the_report_says_how_many_examples_were_used_and_verifies(study):
    _, _, result, _ = study
    text = text_of(result.pdf)
    assert "Stopped at 100 of 1,200 examples" in text and "tends to be too large" in text
    assert "Scored on 400 examples." in text and "in a fixed shuffled order" in text
    assert not hypotest.verify(result.pdf).problems


def test_the_terminal_says_that_a_hypothesis_stopped_early(study, capsys):
    _, _, result, _ = study
    show_result(result)
    assert "Stopped at 400 of 1,200 examples" in capsys.readouterr().out


def test_progress_counts_towards_the_whole_split(study):
    *_, updates = study
    fractions = [update.fraction for update in updates if update.fraction is not None]
    assert fractions == sorted(fractions)
    # Each of the four conditions was scored on a third of the examples, and all might have been needed.
    assert fractions[-1] == pytest.approx(1 / 3)
    assert all(update.may_stop_early for update in updates if update.fraction is not None)


@pytest.mark.slow
def test_a_reproduction_scores_the_same_examples(study, tmp_path):
    plan, _, result, _ = study
    reproduction = hypotest.reproduce(result.pdf, project=plan.parent, out=tmp_path, device="cpu", yes=True)
    assert reproduction.outcome == "identical"


def test_trials_that_stop_too_early_give_no_verdict(tmp_path):
    judged, verdicts = judge(write_oracle(tmp_path, {"slow": THREE["slow"]})[0])
    assert verdicts["slow"].verdict == "supported"
    details = judged.measurements.details
    first_look = select_look(judged.measurements, 100, min_size=100)
    reached = details.filter((pl.col("part") == "split_size") | ((pl.col("part") == "look") & (pl.col("index") == 100)))

    def verdict_with(rows, design=judged.design):
        measurements = dataclasses.replace(first_look, details=rows).with_hashes()
        inspector = judged.source.make_inspector(design, measurements)
        return compute_verdicts(inspector, judged.statuses, fit_robustness_models=False)["slow"]

    assert (verdict_with(reached).verdict, verdict_with(reached).next_look) == ("inconclusive", 400)
    assert verdict_with(None).verdict == "invalid"
    analysis = dataclasses.replace(judged.design.plan.analysis, looks=())
    without_looks = dataclasses.replace(judged.design, plan=dataclasses.replace(judged.design.plan, analysis=analysis))
    assert verdict_with(reached, without_looks).verdict == "invalid"


def test_p_values_are_those_of_pococks_boundary_and_holms_method(tmp_path):
    plan, correct = write_oracle(tmp_path, THREE, {"unit": "example", "skew": 0})
    judged, verdicts = judge(plan)
    differences = correct["near"].astype(float) - correct["base"]
    slow = verdicts["slow"]
    p = [stats.ttest_1samp(differences[look.n > PLACES], 0, alternative="less").pvalue for look in slow.looks]
    assert [look.p for look in slow.looks] == pytest.approx(p)
    sizes = (*LOOKS, N_TEST)
    correlations = np.sqrt(np.minimum.outer(sizes, sizes) / np.maximum.outer(sizes, sizes))
    level = slow.looks[0].level
    crossing = 1 - stats.multivariate_normal(cov=correlations, seed=0).cdf([stats.norm.isf(level)] * 3)
    assert crossing == pytest.approx(0.05 / 2, abs=1e-4)  # "clear" has been decided, which leaves two.
    assert [verdict.comparisons[0].n for verdict in verdicts] == [100, 400, N_TEST]
    assert list(scored(judged.measurements).values()) == [100, N_TEST, 400, N_TEST]


def test_a_control_passes_early_only_if_it_is_clear_and_fails_only_on_the_whole_split(tmp_path):
    _, correct = write_oracle(tmp_path, THREE)
    early, whole = correct["tie"][PLACES < 100].mean(), correct["tie"].mean()
    assert abs(early - whole) > 0.005
    between = (early + whole) / 2
    holds, fails = (">", "<") if whole > early else ("<", ">")
    for relation, verdict in ((holds, "supported"), (fails, "invalid")):
        controls = {"loose": "near > 0.3", "tight": f"tie {relation} {between}"}
        controls = {name: {"measure": "accuracy", "predict": text} for name, text in controls.items()}
        show = {"both": {"measure": "accuracy", "terms": ["tie", "far"]}}
        plan, _ = write_oracle(tmp_path / verdict, {"clear": THREE["clear"]}, controls=controls, show=show)
        judged, verdicts = judge(plan)
        assert [term.n_examples for term in verdicts.show["both"]] == [100, 100]
        assert verdicts["clear"].verdict == verdict
        assert [control.checks[0].n_examples for control in verdicts.controls] == [100, N_TEST]
        assert list(scored(judged.measurements).values()) == [100, N_TEST, 100, 100]


def write_late_effect(folder, hypotheses, **entries):
    """A plan whose conditions "late" and "late_transform" change none of the examples of the first look."""
    conditions = {
        "base": {},
        "late": {"modify": "oracle.py:use", "options": {"column": 1}},
        "late_transform": {"transform": "oracle.py:copy_column"},
    }
    plan, _ = write_oracle(folder, hypotheses, conditions=conditions, **entries)
    arrays = dict(np.load(folder / "data.npz"))
    is_first = LOOKS[0] > PLACES
    arrays["x_test"][is_first, 1] = arrays["x_test"][is_first, 0]
    np.savez(folder / "data.npz", **arrays)
    (folder / "oracle.py").write_text(ORACLE + "def copy_column(x):\n    return x[[1, 1, 2, 3]]\n")
    return plan


@pytest.mark.parametrize("skew", ["auto", 0])
def test_a_condition_that_changes_no_example_of_a_look_is_judged_on_more(tmp_path, skew):
    hypotheses = {
        "harms": claim("late_transform < base"),
        "harmless": claim("late ~ base", margin=0.01),
    }
    _, verdicts = judge(write_late_effect(tmp_path, hypotheses, analysis={"skew": skew}))
    assert [[look.verdict for look in verdict.looks] for verdict in verdicts] == [
        ["inconclusive", "supported"],
        ["inconclusive", "refuted"],
    ]


def test_a_control_does_not_pass_early_on_differences_that_do_not_vary(tmp_path):
    controls = {"harmless": {"measure": "accuracy", "predict": "late ~ base", "margin": 0.01}}
    _, verdicts = judge(
        write_late_effect(tmp_path, {"good": claim("base > 0.5")}, controls=controls, analysis={"skew": 0})
    )
    assert verdicts["good"].verdict == "invalid"


def test_a_function_that_changes_no_example_at_all_is_still_a_flaw(tmp_path):
    plan = write_late_effect(tmp_path, {"harms": claim("late_transform < base")})
    (tmp_path / "oracle.py").write_text(ORACLE + "def copy_column(x):\n    return x\n")
    verdict = judge(plan)[1]["harms"]
    assert (verdict.verdict, verdict.reasons[0].code, verdict.looks[-1].n) == ("invalid", "idle_condition", N_TEST)


@pytest.mark.parametrize("unit", ["seed", "example"])
def test_a_look_that_misses_a_few_extreme_scores_decides_nothing(tmp_path, unit):
    """The network is a little surer under "far" than under "base", but is badly wrong on one example in 100."""
    hypotheses = {"nll": claim("far < base", measure="nll"), "confidence": claim("far > base", measure="confidence")}
    plan, _ = write_oracle(tmp_path, hypotheses, {"unit": unit})
    arrays = dict(np.load(tmp_path / "data.npz"))
    random, signs = np.random.default_rng(0), 2 * arrays["y_test"] - 1
    is_extreme = PLACES >= N_TEST - 12
    margins = random.uniform(2, 3, N_TEST)
    arrays["x_test"][:, 0] = signs * margins
    arrays["x_test"][:, 1] = signs * np.where(is_extreme, -0.01, margins + random.uniform(0, 0.2, N_TEST))
    np.savez(tmp_path / "data.npz", **arrays)
    base, far = special.expit(2 * signs * arrays["x_test"][:, :2].T)  # The probability of the label.
    assert np.log(far).mean() < np.log(base).mean() and far.mean() < base.mean()  # Both predictions are false.
    _, verdicts = judge(plan)
    assert [(verdict.verdict == "supported", verdict.looks[-1].n) for verdict in verdicts] == [(False, N_TEST)] * 2


def test_a_measure_that_needs_the_whole_split_is_judged_once_as_without_looks(tmp_path):
    hypotheses = {"clear": THREE["clear"], "f1": claim("near < base", measure="macro_f1")}
    plan, _ = write_oracle(tmp_path / "looks", hypotheses, {"correction": "none"})
    find_note(hypotest.check(plan, plan.parent).warnings, "needs_whole_split", '"f1"')
    _, verdicts = judge(plan)
    _, plain = judge(write_oracle(tmp_path / "plain", hypotheses, {"correction": "none", "looks": []})[0])
    assert verdicts["f1"].p_value == plain["f1"].p_value and verdicts["f1"].example_looks.sizes == (N_TEST,)
    assert verdicts["clear"].comparisons[0].uncertainty.n_examples == 100


@pytest.mark.slow
def test_each_split_counts_its_own_examples(tmp_path):
    options = {
        "splits": {"few": {"of": "test", "examples": list(range(0, N_TEST, 8))}},
        "measures": {"on_few": {"measure": "accuracy", "split": "few"}, "ones": {"measure": "accuracy", "class": 1}},
    }
    hypotheses = {"few": claim("tie != base", measure="on_few"), "ones": claim("far < base", measure="ones")}
    plan, correct = write_oracle(tmp_path, hypotheses, **options)
    _, verdicts = judge(plan)
    assert [verdict.example_looks.sizes for verdict in verdicts] == [(100, 150), (100, 400, 600)]
    assert verdicts["few"].comparisons[0].uncertainty.n_examples == 150
    first_ones = 600 + np.argsort(PLACES[600:])[:100]
    assert verdicts["ones"].comparisons[0].left.mean == pytest.approx(correct["far"][first_ones].mean())


def test_clusters_are_counted_and_never_divided(tmp_path):
    data = {"path": "data.npz", "normalize": "none", "cluster": "group"}
    plan, correct = write_oracle(tmp_path, {"clear": THREE["clear"]}, data=data)
    verdict = judge(plan)[1]["clear"]
    assert (verdict.example_looks.sizes, verdict.example_looks.unit) == ((100, 300), "cluster")
    used = np.repeat(np.random.RandomState(0).permutation(300) < 100, 4)
    assert verdict.comparisons[0].uncertainty.n_examples == 400
    assert verdict.comparisons[0].left.mean == pytest.approx(correct["far"][used].mean())


@pytest.mark.slow
def test_keeping_the_runs_replays_the_examples_that_were_scored(tmp_path):
    plan, _ = write_oracle(tmp_path, {"slow": THREE["slow"]})
    hypotest.run(plan, tmp_path, device="cpu")
    (tmp_path / "oracle.py").write_text(ORACLE.replace("module.column = column", "module.column = column - 1"))
    with pytest.raises(hypotest.InputError, match="is now"):
        hypotest.amend(plan, reason="Another column.", keep_runs=True)
    (tmp_path / "oracle.py").write_text(ORACLE + "print('Loaded.')")
    hypotest.amend(plan, reason="Logging.", keep_runs=True)
    result = hypotest.run(plan, tmp_path, device="cpu")
    assert (result.verdicts["slow"].status, result.runs.made) == ("confirmatory", 0)


def test_an_interrupted_run_resumes_and_scores_each_example_once(tmp_path, monkeypatch):
    plan, _ = write_oracle(tmp_path, THREE)
    take_measure, counts = measures.take_measure, []

    def count_examples(*arguments):
        if len(counts) == 6:
            counts.append(0)
            raise KeyboardInterrupt
        result = take_measure(*arguments)
        counts.append(len(result["scores"]))
        return result

    monkeypatch.setattr(measures, "take_measure", count_examples)
    monkeypatch.setattr(pipeline, "find_missing_libraries", lambda: ["typst"])  # This spares the report.
    with pytest.raises(KeyboardInterrupt):
        hypotest.run(plan, tmp_path, device="cpu")
    with pytest.raises(hypotest.TrialsOnly):
        hypotest.run(plan, tmp_path, device="cpu")
    assert sum(counts) == 100 + 400 + 2 * N_TEST


@pytest.mark.slow
def test_an_amendment_of_the_looks_needs_a_run_and_is_exploratory(tmp_path):
    plan, _ = write_oracle(tmp_path, {"clear": THREE["clear"]})
    hypotest.run(plan, tmp_path, device="cpu")
    write_oracle(tmp_path, {"clear": THREE["clear"]}, {"looks": []})
    hypotest.amend(plan, reason="All examples.")
    with raises("trials_not_run", "how many examples"):
        hypotest.report(plan, tmp_path)
    assert hypotest.check(plan, tmp_path).standing.status == {"clear": "exploratory"}


def test_check_gives_the_expected_examples_and_work(tmp_path):
    plan, _ = write_oracle(tmp_path, {"clear": THREE["clear"]})
    result = hypotest.check(plan, tmp_path, effect=0.5, spread=0.5)
    assert (result.power[0].expected, result.power[0].chances["supported"]) == (100, 1)
    assert (result.work.images, result.work.images_at_first_look, result.work.expected_images) == (2400, 200, 200)


@pytest.mark.parametrize(
    ("analysis", "entries", "code"),
    [
        ({"looks": [5, 10]}, {}, "look_too_small"),
        ({"test": "sign"}, {}, "incompatible_analysis_options"),
        ({"unit": "class"}, {}, "incompatible_analysis_options"),
        ({}, {"seeds": 3}, "look_beyond_budget"),
    ],
)
def test_looks_that_cannot_count_examples_are_refused(tmp_path, analysis, entries, code):
    with raises(code):
        hypotest.check(write_oracle(tmp_path, THREE, analysis, **entries)[0], tmp_path)


CONDITIONS = {
    "global": {},
    "twin": {},
    "random": {"swap": "random_class"},
    "noise": {"corruption": "gaussian_noise", "severity": 3},
    "attack": {"attack": "pgd", "ball": {"linf": 0.03}, "steps": 1, "start": "random"},
    "mean": {"ablate": "mean", "from": "test", "layers": ["layer3.0.bn2"], "channels": [0, 1, 2]},
    "donor": {"ablate": "resample", "from": "test", "layers": ["layer3.0.bn2"], "channels": [0, 1, 2]},
    "others": {"like": "donor"},
    "patched": {"ablate": "patch", "from": "noise", "layers": ["layer1.0.bn2"]},
    "shuffled": {"shuffle": "images"},
    "relabelled": {"relabel": "random"},
    "scaled": {"temperature": {"from": "tune"}},
    "adapted": {"adapt": "batch", "batch": 16},
}


def test_an_example_has_the_same_score_as_without_looks(tmp_path, monkeypatch):
    calls = studies.count_work(monkeypatch)
    results = []
    for name, analysis in (("plain", {}), ("looks", {"looks": [30, 100]})):
        plan = studies.write_plan(
            tmp_path / name,
            seeds=1,
            splits={"tune": {"of": "test", "part": [0, 0.2]}, "held": {"of": "test", "part": [0.8, 1]}},
            measures={"loss": {"measure": "nll", "split": "held"}, "linear": {"measure": "ligs", "split": "held"}},
            conditions=CONDITIONS,
            hypotheses={"open": claim("global != twin", measure="linear")},
            show={
                "all": {"measure": "loss", "terms": list(CONDITIONS)},
                "gradients": {"measure": "linear", "terms": ["global"]},
            },
            analysis={"unit": "example"} | analysis,
        )
        results.append(judge(plan)[0].measurements)
    plain, looks = results
    assert calls["estimate_statistics"] == 2  # Once in each study.
    assert {len(each.example_count_by_look_size) for each in read_scored_looks(looks).values()} == {1, 3}
    for table in ("example_scores", "details"):
        expected = getattr(plain, table)
        joined = expected.join(getattr(looks, table), on=expected.drop("value").columns)
        assert len(joined) == len(expected)
        np.testing.assert_allclose(joined["value_right"], joined["value"], rtol=1e-4, atol=1e-5)


@pytest.mark.slow
def test_workers_and_a_compute_node_give_the_same_verdicts(tmp_path, monkeypatch):
    options = {"controls": {"works": {"measure": "accuracy", "predict": "base > 0.5"}}}
    _, expected = judge(write_oracle(tmp_path / "here", THREE, **options)[0])
    plan, _ = write_oracle(tmp_path / "workers", THREE, **options)
    by_workers = hypotest.run(plan, plan.parent, device="cpu", workers=2).verdicts
    plan, _ = write_oracle(tmp_path / "node", THREE, **options)
    for _ in range(3):
        with monkeypatch.context() as patch, raises("missing_library", "next look", kind=hypotest.TrialsOnly):
            patch.setattr(compute_nodes, "_ANALYSIS_LIBRARIES", ("a_library_that_is_absent",))
            hypotest.run(plan, plan.parent, device="cpu")
        on_node = hypotest.report(plan, plan.parent).verdicts
    for verdicts in (by_workers, on_node):
        assert [verdict.looks for verdict in verdicts] == [verdict.looks for verdict in expected]


def test_progress_names_no_look_that_is_larger_than_the_data(tmp_path):
    plan, _ = write_oracle(tmp_path, {"far": claim("far < base")}, {"looks": [2 * N_TEST]})
    progress = []
    hypotest.run(plan, tmp_path, progress=progress.append)
    assert {step.task for step in progress if "look" in step.task} == {
        "Running the trials for the last look, on all examples"
    }
