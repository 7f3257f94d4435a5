"""`hypotest new --from` describes the results, and leaves every choice to the author."""

import shutil
from pathlib import Path

import pytest

import hypotest
from hypotest.plan.patterns import PathPattern
from hypotest.plan.reading.file import PlanFile
from tests.checks import raises
from tests.sources.tables.studies import imported, verdicts, write_files

CASES = Path(__file__).parents[2] / "cases"


def drafted(folder, files):
    write_files(folder / "results", files)
    return hypotest.new(folder / "mine.yaml", results=folder / "results")


def table_of(plan):
    return PlanFile(plan).values["table"]


def runs(path, *models):
    return {path.format(m, s): {"lr": 0.1, "rmse": 1 + i + s * s} for i, m in enumerate(models) for s in range(3)}


@pytest.mark.parametrize("case", sorted([*CASES.glob("tables/*"), *CASES.glob("results/*")]), ids=lambda c: c.name)
def test_a_draft_matches_every_file_and_is_refused_until_it_is_filled_in(case, tmp_path):
    results = shutil.copytree(case, tmp_path / "results", ignore=shutil.ignore_patterns("plan.yaml"))
    plan = hypotest.new(tmp_path / "mine.yaml", results=results)
    matched = PathPattern.parse(table_of(plan)["path"], tmp_path).find_matches(str.isdigit)
    settings = set(results.rglob(".hydra/config.yaml"))
    assert {match.path for match in matched} == {path for path in results.rglob("*") if path.is_file()} - settings
    with raises("unfilled_placeholder") as caught:
        hypotest.check(plan, tmp_path)
    assert "???" in plan.read_text().splitlines()[caught.value.line - 1]


def test_a_draft_that_is_filled_in_gives_the_right_test(tmp_path):
    plan = hypotest.new(tmp_path / "mine.yaml", results=CASES / "results/folds_in_columns/data")
    lines = [line for line in plan.read_text().splitlines() if not line.startswith("  seed: ???")]
    text = "\n".join(lines)
    for answer in ("method", '"fold_{seed}_val_acc"', "10", "No.", "Yes.", "alder > birch"):
        text = text.replace(": ???", f": {answer}", 1)
    plan.write_text(text)
    assert verdicts(imported(plan))["claim"].p == pytest.approx(0.0576, abs=5e-5)


@pytest.mark.parametrize(
    ("files", "path", "seed"),
    [
        (runs("{}_{}.json", "base", "ours_aug"), "{part1}_{part2}.json", "???"),
        (runs("{}_seed{}.json", "lr0.1", "lr0.2"), "{part1}_seed{seed}.json", "seed"),
        (runs("rank_{}/seed={}.json", 4, 8), "rank_{part1}/seed={seed}.json", "seed"),
        (runs("{}/checkpoint-{}/state.json", "a", "b"), "{part1}/checkpoint-{part2}/state.json", "???"),
        ({"r.csv": "method,run,fold,value\na,0,0,1\nb,1,1,2\n"}, "r.csv", "???"),
    ],
)
def test_only_what_is_called_seed_becomes_the_seed(tmp_path, files, path, seed):
    table = table_of(drafted(tmp_path, files))
    assert (table["path"], table["model"], table["seed"]) == (f"results/{path}", "???", seed)


def test_several_kinds_of_file_are_all_listed_and_none_is_chosen(tmp_path):
    settings = {f"{model}/seed_{seed}/config.json": {"depth": 2} for model in "ab" for seed in range(3)}
    plan = drafted(tmp_path, runs("{}/seed_{}/metrics.json", "a", "b") | settings)
    assert table_of(plan)["path"] == "???"
    assert all(f"seed_{{seed}}/{name}.json (6 files, 6 rows)" in plan.read_text() for name in ("config", "metrics"))
    chosen = hypotest.new(tmp_path / "other.yaml", results=tmp_path / "results/{model}/seed_{seed}/metrics.json")
    assert table_of(chosen)["model"] == "model"


def test_cells_stay_inside_their_comments_and_credentials_stay_out(tmp_path):
    key = "hf_" + "aB3dE5fG7hJ9kL1mN2pQ4rS6tU8vW0xYz"
    rows = [{"model": m, "seed": 0, "note": "x\nformat: 2", "api_key": "p4ssw0rd", "command": key} for m in "ab"]
    plan = drafted(tmp_path, {"r.json": rows})
    assert PlanFile(plan).values["format"] == 1
    assert "p4ssw0rd" not in plan.read_text() and key[:12] not in plan.read_text()


def test_a_folder_without_results_drafts_nothing(tmp_path):
    with raises("no_table_in_folder"):
        drafted(tmp_path, {"notes.md": "Nothing."})
    assert not (tmp_path / "mine.yaml").exists()
