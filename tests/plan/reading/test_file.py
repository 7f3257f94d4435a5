"""Parsing a plan's YAML: values, encodings, syntax errors and paths."""

import pytest

from hypotest.plan.paths import resolve_path
from hypotest.plan.reading.file import PlanFile
from tests.checks import raises, states
from tests.plan.plans import LAB, edited, load, refusal, source


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("8/255", 8 / 255),
        ("1e-3", 0.001),
        ("−0.5", -0.5),
        ("010", 10),
        ("0x10", 16),
        ("1e3", 1000),
        ("1/0", "1/0"),
        ("1e999", "1e999"),
        ("no", "no"),
        ("2024-05-01", "2024-05-01"),
        ("1:30", "1:30"),
        ("'5'", "5"),
        ("~", None),
        ('"\\ud83d\\ude00"', "😀"),
    ],
)
def test_values_are_read_as_in_yaml_1_2_with_fractions(text, value):
    parsed = source(f"key: {text}").values["key"]
    assert (parsed, type(parsed)) == (value, type(value))


def test_null_is_a_key_like_any_other():
    assert load(LAB).hypotheses["asymmetry"].null == "No special harm."


def test_text_that_looks_like_a_number_stays_as_written():
    assert source("title: 1.10\npath: 2024/05").values == {"title": "1.10", "path": "2024/05"}


def test_own_keys_win_over_merged_ones_and_the_first_merged_over_the_second():
    text = "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {<<: [*a, *b], x: 3}"
    assert source(text).values["c"] == {"x": 3, "y": 1, "z": 2}


def test_an_alias_means_the_latest_anchor_of_its_name():
    assert source("a: &x 1\nb: &x 2\nc: *x").values["c"] == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_encodings_and_line_endings(encoding, ending):
    text = edited("A small study", "Größe – Zoë’s")
    assert load(text.replace("\n", ending).encode(encoding)) == load(text)


@pytest.mark.parametrize("text", [f"---\n{LAB}...\n", f"{LAB}---\n", LAB.replace(" ", "\xa0")])
def test_document_marks_and_no_break_spaces(text):
    assert load(text) == load(LAB)


@pytest.mark.parametrize(
    ("old", "new", "line", "code", "facts"),
    [
        ("  wrong:", "  same:", 10, "duplicate_key", ["line 9"]),
        ("seeds: 3", "seeds: 3\nseeds: 5", 5, "duplicate_key", []),
        ("    margin", "\tmargin", 18, "invalid_yaml", ["tab"]),
        ("More harm.", "More harm: much.", 16, "invalid_yaml", ["quotes"]),
        ("{swap: same_class}", "{swap: same_class", 9, "invalid_yaml", ["Close", "{"]),
        ("global > 0.9", "blend[0.5] > 0.9", 12, "invalid_yaml", ["square brackets", "quotes"]),
        ("More harm.", '"More harm.', 16, "invalid_yaml", ["quote"]),
        ("same < wrong", "`same` < wrong", 17, "invalid_yaml", ["backtick"]),
        ("digits", '{path: "C:\\Users"}', 3, "invalid_yaml", ["backslash"]),
        ("digits", '{path: "\\ud800"}', 3, "invalid_unicode_escape", []),
        ("digits", "{method}[{data}]", 3, "invalid_yaml", ["pattern"]),
        ("digits", "*data", 3, "invalid_yaml", ["anchor"]),
        ("digits", "!!python/name:os.getcwd ''", 3, "unsupported_yaml_tag", []),
        ("digits", "{[a]: 1}", 3, "key_not_a_name", []),
        ("digits", "{<<: 1}", 3, "invalid_yaml_merge", []),
        ("digits", "dig\x00its", 3, "invalid_yaml", ["plain text"]),
        ("digits", "&self [*self]", 3, "plan_too_large", ["nested"]),
        ("format: 1", "```yaml\nformat: 1", 1, "invalid_yaml", ["Markdown"]),
        ("seeds: 3", "---\nseeds: 3", 5, "several_yaml_documents", []),
        ("seeds: 3", "seeds:\n%YAML 1.3\n---", 5, "invalid_yaml", []),
        (LAB, "# nothing yet\n", 1, "empty_plan", []),
    ],
)
def test_faulty_yaml_is_named_with_its_line(old, new, line, code, facts):
    error = refusal(edited(old, new))
    assert (error.line, error.code) == (line, code) and states(str(error), *facts), str(error)


def test_aliases_that_multiply_and_deep_brackets_are_refused():
    levels = "".join(f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 10)}]\n" for i in range(9))
    error = refusal(f"a0: &a0 x\n{levels}")
    assert error.code == "plan_too_large" and states(error.problem, "200,000")
    error = refusal("- " * 2000 + "a")
    # Which check meets it first depends on the recursion limit.
    assert error.code == "plan_too_large" and states(error.problem, "nested")


def test_a_file_that_is_too_large_missing_or_unreadable_is_rejected(tmp_path):
    (tmp_path / "large").write_bytes(b"#" * 1_000_001)
    for path, code, *facts in (
        (tmp_path / "large", "file_too_large", "1 MB"),
        (tmp_path / "absent", "file_not_found"),
        (tmp_path, "file_unreadable"),
    ):
        with raises(code, *facts):
            PlanFile(path)


def test_paths_start_at_the_plan_and_expand(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("IMAGES", str(tmp_path / "images"))
    monkeypatch.delenv("UNSET", raising=False)
    assert resolve_path("data\\a", tmp_path) == tmp_path / "data" / "a"
    assert resolve_path("~/a", tmp_path / "plans") == tmp_path / "home" / "a"
    assert resolve_path("${IMAGES}/a", tmp_path / "plans") == tmp_path / "images" / "a"
    with raises("unset_environment_variable", "UNSET"):
        resolve_path("${UNSET}/a", tmp_path)
