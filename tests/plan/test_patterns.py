import pytest

from hypotest.plan.patterns import PathPattern, match_captures
from tests.checks import raises


@pytest.mark.parametrize(
    ("pattern", "text", "captures"),
    [
        ("{model}_{seed}.json", "my_net_12.json", {"model": "my_net", "seed": "12"}),
        ("{seed}_{model}.json", "12_my_net.json", {"seed": "12", "model": "my_net"}),
        ("{model}{seed}.json", "mixup10.json", {"model": "mixup", "seed": "10"}),
        ("samples_{task}_*.jsonl", "samples_arc_easy_2026-01.jsonl", {"task": "arc_easy"}),
        ("{model}_{task}.csv", "base_arc_easy.csv", {"model": "base", "task": "arc_easy"}),
        ("{model}_{task}.csv", "base_v2_arc.csv", {"model": "base_v2", "task": "arc"}),
        ("{model}/{model}.csv", "a/a.csv", {"model": "a"}),
        ("{model}/{model}.csv", "a/b.csv", None),
        ("**/{seed}.csv", "a/b/3.csv", {"seed": "3"}),
        ("**/{seed}.csv", "3.csv", {"seed": "3"}),
        ("*/r.csv", "a/b/r.csv", None),
    ],
)
def test_captures(pattern, text, captures):
    assert match_captures(pattern, [text], {"base", "base_v2"}.__contains__, "/").get(text) == captures


def test_a_name_that_matches_in_two_ways_is_refused():
    with raises("ambiguous_pattern", '"a_b_c"'):
        match_captures("{task}_{split}", ["a_b_c"], lambda name: False)


def test_matches_are_in_natural_order_and_skip_hidden_files_and_duplicate_symlinks(tmp_path):
    folder = tmp_path / "odd [1] {name}"
    for name in ("run10/r.csv", "run2/r.csv", ".ipynb_checkpoints/r.csv", "run2/._r.csv", "run2/~$r.csv"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("")
    (folder / "zlatest").symlink_to("run2")
    assert [file.relative_path for file in PathPattern.parse("*/*.csv", folder).find_matches()] == [
        "run2/r.csv",
        "run10/r.csv",
    ]


def test_the_name_of_an_existing_file_is_not_read_as_a_pattern(tmp_path):
    (tmp_path / "r{1}.csv").write_text("")
    assert [file.captures for file in PathPattern.parse("r{1}.csv", tmp_path).find_matches()] == [{}]
