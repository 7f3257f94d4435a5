"""Whatever a file holds, it gives trials or an input error; and what is written is what is read."""

import contextlib
import io
import json

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hypotest.spec.errors import InputError
from tests.sources.tables.studies import Study, delimited

WORDS = ["seed", "model", "condition", "measure", "value", "line", "order", "a", "b", "A", "a[1]", "b[1]", "a[", "acc"]
NUMBERS = ["0", "1", "2", "0.5", "0,5", "1,234", "91%", "-1", "nan", "1e999", "seed_0", "seed_1", "2026-01-31", "٣"]
MARKS = ["", " ", "-", ",", ";", "\t", "\n", '"', "#", "{", "}", "[", "]", "^.*$", "mean", "\ufeff"]
CELLS = st.sampled_from(WORDS + NUMBERS + MARKS) | st.text(max_size=4)
TABLES = [
    [["seed", "a", "b"], ["0", "3", "1"], ["1", "4", "2"]],
    [["model", "seed", "acc", "order"], *([name, seed, "0.5", "1"] for name in "ab" for seed in "01")],
    [["seed", "condition", "measure", "value"], *([seed, name, "acc", "0.5"] for name in "ab" for seed in "01")],
    [["condition", "seed_0", "seed_1"], ["a", "3", "4"], ["b", "1", "2"]],
]
PLANS = st.fixed_dictionaries(
    {
        "claim": st.sampled_from(["predict: a > b", "measure: acc, predict: a > b", "model: a, predict: b > 0"]),
        "table": st.sampled_from(
            ["", "repeats: mean", "repeats: last, order: seed", "decimal: comma", "where: {seed: [0, 1]}", "model: a"]
        ),
        "top": st.sampled_from(["", "seeds: 2", "models: {a: {}, b: {}}", "measures: {acc: {scale: 0.01}}"]),
    }
)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return Study(tmp_path_factory.mktemp("tables"))


@st.composite
def edited_rows(draw):
    rows = [list(row) for row in draw(st.sampled_from(TABLES))]
    rows += map(list, draw(st.lists(st.sampled_from(rows), max_size=1)))
    for _ in range(draw(st.integers(0, 3))):
        row = rows[draw(st.integers(0, len(rows) - 1))]
        row[draw(st.integers(0, len(row) - 1))] = draw(CELLS)
    return rows


def as_parquet(rows):
    pl.DataFrame({name: cells for name, *cells in zip(*rows, strict=True)}).write_parquet(content := io.BytesIO())
    return content.getvalue()


WRITERS = st.sampled_from(
    [
        delimited,
        lambda rows: "\n".join(map(";".join, rows)),
        lambda rows: "\n".join(json.dumps(dict(zip(rows[0], row, strict=True))) for row in rows[1:]),
        as_parquet,
    ]
)


def read_or_refuse(study, content, plan):
    with contextlib.suppress(InputError):
        trials = study.read(content, **plan).measurements.trials
        assert not trials.drop("value").is_duplicated().any()
        assert not any(column.has_nulls() for column in trials)


@settings(max_examples=150)
@given(edited_rows(), WRITERS, PLANS)
def test_edited_tables(study, rows, write, plan):
    read_or_refuse(study, write(rows), plan)


@settings(max_examples=200)
@given(st.binary() | st.lists(CELLS, max_size=30).map("".join), PLANS)
def test_any_content(study, content, plan):
    read_or_refuse(study, content, plan)


@settings(max_examples=100)
@given(st.sampled_from(TABLES), WRITERS, st.floats(0, 1), st.binary(max_size=3), st.integers(0, 3), PLANS)
def test_damaged_bytes(study, rows, write, share, inserted, removed, plan):
    content = write(rows)
    content = content.encode() if isinstance(content, str) else content
    position = int(share * len(content))
    read_or_refuse(study, content[:position] + inserted + content[position + removed :], plan)


@settings(max_examples=50)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=6), st.booleans())
def test_numbers_come_back_to_the_last_bit(study, values, commas):
    content = delimited([["seed", "a"], *enumerate(values)])
    content = content.replace(",", ";").replace(".", ",") if commas else content
    assert study.values(content, "measure: loss, predict: a > 0", table="decimal: comma" * commas) == values
