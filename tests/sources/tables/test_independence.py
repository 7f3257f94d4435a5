"""What counts as an independent observation in a table: its items, and its seeds."""

import numpy as np
import pytest
from scipy import stats

import hypotest
from tests.checks import find_note
from tests.sources.tables.studies import delimited, read, verdicts
from tests.study.results import claim, write_plan

RANDOM = np.random.default_rng(0)
A, B = RANDOM.random(12), RANDOM.random(12)


def items(header, text, copies=5):
    """Twelve items, each repeated under new ids."""
    rows = [
        (m, 100 * copy + i, text(i, copy, m), s[i])
        for m, s in (("a", A), ("b", B))
        for i in range(12)
        for copy in range(copies)
    ]
    return delimited([("model", "id", header, "value"), *rows])


@pytest.mark.parametrize("header", ["question", "doc.problem", "Frage"])
def test_items_with_one_text_are_one_cluster(study, header):
    content = items(header, lambda i, copy, model: f"What is {i} plus one, please?")
    result = study.verdict(content, table="example: id")
    assert result.p == pytest.approx(stats.ttest_rel(A, B, alternative="greater").pvalue)
    find_note(study.notes(content, table="example: id"), "duplicate_examples", "48 examples")


@pytest.mark.parametrize(
    ("header", "text"),
    [
        ("question", lambda i, copy, model: f"What is {i} plus {copy}?"),
        ("subject", lambda i, copy, model: f"high school history of europe {i}"),
        ("target", lambda i, copy, model: "ABCD"[i % 4]),
        ("text", lambda i, copy, model: f"The answer of model {model} is {i}"),
        ("prompt", lambda i, copy, model: "Describe the picture."),
    ],
    ids=["other texts", "a category", "a label", "the model's output", "a template"],
)
def test_equal_scores_alone_make_no_copies(study, header, text):
    result = study.verdict(items(header, text), table="example: id")
    assert result.p == pytest.approx(stats.ttest_rel(A.repeat(5), B.repeat(5), alternative="greater").pvalue)


def test_one_question_about_several_images_is_several_items(study):
    rows = [(m, i, f"Is there a cat {i % 2}?", f"{i}.png", s[i]) for m, s in (("a", A), ("b", B)) for i in range(12)]
    content = delimited([("model", "id", "question", "image", "value"), *rows])
    assert study.verdict(content, table="example: id").comparisons[0].uncertainty.n_blocks == 12


def test_a_plan_may_accept_repeated_items(study):
    content = items("question", lambda i, copy, model: f"What is {i} plus one?")
    result = study.verdict(content, table="example: id", top="accept: [repeated_examples]")
    assert result.comparisons[0].uncertainty.n_blocks == 60


def test_a_report_with_copies_among_its_items_verifies(tmp_path):
    (tmp_path / "results.csv").write_text(items("question", lambda i, copy, model: f"What is {i} plus one?"))
    plan = write_plan(tmp_path, {"h": claim("a > b")}, table={"path": "results.csv", "example": "id"})
    assert hypotest.verify(hypotest.run(plan, tmp_path).pdf).complete


def test_the_names_of_items_change_no_statistic(study):
    a, b = RANDOM.random((2, 3000)) < [[0.62], [0.6]]
    results = []
    for names in (range(3000), RANDOM.permutation(3000)):
        rows = [(m, name, int(s)) for m, own in (("a", a), ("b", b)) for name, s in zip(names, own, strict=True)]
        result = study.verdict(delimited([("model", "id", "value"), *rows]), table="example: id")
        results.append([result.p, result.p_skew, result.posterior_probability, *result.comparisons[0].bounds])
    assert results[0] == pytest.approx(results[1], rel=1e-6)
    assert results[0][0] == pytest.approx(stats.ttest_rel(a * 1, b * 1, alternative="greater").pvalue)


def numbered(seeds):
    return delimited([("seed", "a", "b"), *((seed, 0.8 + A[seed] / 50, 0.5 + B[seed] / 50) for seed in seeds)])


@pytest.mark.parametrize(
    ("planned", "seeds", "verdict"),
    [
        ("5", [1, 2, 3, 4, 5], "supported"),
        ("5", [0, 1, 2, 3, 4], "supported"),
        ("5", [2, 3, 4, 5, 6], "invalid"),
        ("5", [1, 2, 3, 4, 5, 6], "invalid"),
        ("5", [0, 1, 2, 4, 5], "invalid"),
        ("5", [1, 2, 4, 5], "invalid"),
        ("[0, 1, 2, 3, 4]", [1, 2, 3, 4, 5], "invalid"),
    ],
)
def test_a_count_of_seeds_starts_at_0_or_at_1(study, planned, seeds, verdict):
    assert study.verdict(numbered(seeds), top=f"seeds: {planned}").verdict == verdict


@pytest.mark.parametrize(("first", "status"), [([1, 2, 3], "confirmatory"), ([0, 1, 2, 3, 4], "exploratory")])
def test_a_table_may_grow_to_seeds_from_1_but_not_swap_seed_0_for_another(tmp_path, first, status):
    hypotest.register(plan := write_plan(tmp_path, {"h": claim("a > b")}, seeds=5))
    for seeds in (first, [1, 2, 3, 4, 5]):
        (tmp_path / "results.csv").write_text(numbered(seeds))
        result = hypotest.run(plan, tmp_path).verdicts["h"]
    assert (result.verdict, result.status) == ("supported", status)


@pytest.mark.parametrize(("word", "is_flawed"), [("checkpoint-", True), ("fold_", True), ("run", False)])
def test_folds_and_checkpoints_are_no_independent_seeds(tmp_path, word, is_flawed):
    files = {f"{m}/{word}{n}.json": {"acc": s[n]} for m, s in (("a", A), ("b", B)) for n in range(5)}
    found = read(tmp_path, files, {"path": f"{{model}}/{word}{{part}}.json", "seed": "part"}, measures={"acc": {}})
    assert (verdicts(found)["claim"].verdict == "invalid") is is_flawed


@pytest.mark.parametrize("count", [4, 12])
def test_a_group_of_tasks_does_not_count_beside_its_own_tasks(tmp_path, count):
    tasks = [f"mmlu_{number}" for number in range(count)]

    def results(scores):
        by_task = dict(zip(tasks, scores, strict=False)) | {"mmlu": scores[:count].mean(), "piqa": scores[0] / 2}
        return {
            "results": {task: {"acc": s} for task, s in by_task.items()},
            "group_subtasks": {"mmlu": tasks, "piqa": []},
        }

    files, measures = {"a.json": results(A), "b.json": results(B)}, {"acc": {"column": "results.{example}.acc"}}
    (flaw,) = read(tmp_path, files, {"path": "{model}.json"}, measures=measures).measurements.manifest.flaws
    assert "where: {example: {not: [mmlu]}}" in flaw.remedy
    for where in ({"not": "mmlu"}, ["mmlu", "piqa"]):
        found = read(tmp_path, files, {"path": "{model}.json", "where": {"example": where}}, measures=measures)
        assert not found.measurements.manifest.flaws
