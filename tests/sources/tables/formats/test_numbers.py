"""Numbers and seeds in the ways that they are written, and the decimal mark."""

import math

import pytest

from tests.sources.tables.studies import assert_refusal, delimited


def column(texts, delimiter=","):
    return delimited([["seed", "a"], *enumerate(texts)], delimiter)


CLAIM = "measure: latency, predict: a > 0"


@pytest.mark.parametrize(
    ("text", "number"),
    [
        (".5", 0.5),
        ("+5.", 5),
        ("−0.5", -0.5),
        ("1E-3", 0.001),
        ("1,5e2", 150),
        ("0.30000000000000004", 0.1 + 0.2),
        ("0,125", 0.125),
        ("1,234.5", 1234.5),
        ("1.234,5", 1234.5),
        ("1,234,567", 1234567),
        ("1\u202f234,5", 1234.5),
        ("1'234.5", 1234.5),
        ("'0.5", 0.5),
        ('="0.5"', 0.5),
        ("91,5 %", 0.915),
        ("np.float64(1.234)", 1.234),
        ("tensor(0.9120, device='cuda:0')", 0.912),
    ],
)
def test_spellings(study, text, number):
    assert study.values(column([text, text]), CLAIM) == [number, number]


@pytest.mark.parametrize("text", ["0.91 ± 0.02", "<0.001", "10²", "1.2.3", "12 ms", "03-Jan", "yes", "1_000", "(3)"])
def test_what_is_not_a_number(study, text):
    facts = ['"latency"', '"model"', '"a"', "seed 1", f'"{text}"']
    assert_refusal(study.refusal(column(["1", text]), CLAIM), "not_a_number", *facts, at="results.csv:3")


@pytest.mark.parametrize("text", ["nan", "NaN", "-inf", "Infinity", "#DIV/0!", "1e999", "tensor(nan)"])
def test_what_is_not_finite(study, text):
    assert not math.isfinite(study.values(column(["1", text]), CLAIM)[1])


@pytest.mark.parametrize(
    ("texts", "delimiter", "table", "values"),
    [
        (["1.234", "2"], ",", "", [1.234, 2]),
        (["1.234", "2"], "\t", "", [1.234, 2]),
        (["1.234", "2.5"], ";", "", [1.234, 2.5]),
        (["1,234", "2,5"], ";", "", [1.234, 2.5]),
        (["1,234", "1,250.5"], ",", "", [1234, 1250.5]),
        (["1.234", "1.250,5"], ";", "", [1234, 1250.5]),
        (["1,234", "987"], ";", "decimal: comma", [1.234, 987]),
        (["1,234", "987"], ";", "decimal: point", [1234, 987]),
        (["1.234", "987"], ";", "decimal: comma", [1234, 987]),
    ],
)
def test_a_mark_before_three_digits_is_settled(study, texts, delimiter, table, values):
    assert study.values(column(texts, delimiter), CLAIM, table=table) == values


@pytest.mark.parametrize(
    ("texts", "delimiter"),
    [
        (["987", "1,234"], ","),
        (["987", "1,234"], ";"),
        (["987", "1.234"], ";"),
        (["1,3", "1.234"], ","),
        (["1.3", "1,234"], ","),
    ],
)
def test_a_mark_before_three_digits_is_not_guessed(study, texts, delimiter):
    message = study.refusal(column(texts, delimiter), CLAIM)
    assert_refusal(message, "ambiguous_decimal_mark", f'"{texts[1]}"', "decimal: comma", at="results.csv:3")


def test_other_columns_show_the_mark(study):
    assert study.values("seed;a;other\n0;1,234;0,5\n1;2,345;0,6\n", CLAIM) == [1.234, 2.345]
    message = study.refusal("seed\ta\tother\n0\t1.234\t0,5\n1\t987\t0,6\n", CLAIM)
    assert_refusal(message, "ambiguous_decimal_mark", "1.234", "1234")


def test_a_number_against_the_declared_mark(study):
    message = study.refusal(column(["1.234", "0.9"]), CLAIM, table="decimal: comma")
    assert_refusal(message, "decimal_mark_mismatch", '"0.9"', '"decimal: comma"', at="results.csv:3")


def test_json_numbers_always_have_a_point(study):
    content = '{"seed": 0, "a": 1.234}\n{"seed": 1, "a": "0,5"}\n'
    assert study.values(content, CLAIM) == study.values(content, CLAIM, table="decimal: comma") == [1.234, 0.5]


@pytest.mark.parametrize(
    ("texts", "seeds"),
    [
        (["007", "42.0"], [7, 42]),
        (["42", "1,024"], [42, 1024]),
        (["0.000", "1.000"], [0, 1]),
        (["run-1", "Run-2"], [1, 2]),
        (["9007199254740992", "9007199254740993"], [2**53, 2**53 + 1]),
    ],
)
def test_seeds(study, texts, seeds):
    content = delimited([["seed", "a"], *([text, 1] for text in texts)])
    assert [trial[1] for trial in study.trials(content, CLAIM)] == seeds


@pytest.mark.parametrize("text", ["1.5", "1.23457E+09", "abc", "9" * 20])
def test_what_is_not_a_seed(study, text):
    message = study.refusal(f"seed,a,b\n0,1,2\n1,1,2\n{text},1,2\n")
    assert_refusal(message, "seed_not_integer", f'"{text}"', at="results.csv:4")


def test_a_table_without_one_whole_seed(study):
    assert_refusal(study.refusal("seed,condition,value\nx,a,1\ny,b,2\n"), "seed_not_integer", '"x"', at="results.csv:2")
