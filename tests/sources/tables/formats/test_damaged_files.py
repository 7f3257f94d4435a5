"""A file whose rows or columns are in doubt is refused, with the line and the cause."""

import io

import polars as pl
import pytest

from hypotest.plan.reading.file import PlanFile
from hypotest.plan.reading.loading import load_plan
from hypotest.sources.tables.collector.importer import import_table
from tests.checks import find_note, raises
from tests.sources.tables.studies import assert_refusal

pl.DataFrame({"seed": [0], "a": 1, "b": 2}).write_parquet(PARQUET := io.BytesIO())
DAMAGED = {
    "empty": ("\n", "results.csv", "no_rows", "empty"),
    "binary": (b"seed\x00\x01\x02", "results.csv", "file_not_text"),
    "a workbook": (b"PK\x03\x04...", "results.csv", "damaged_archive"),
    "parquet cut off": (b"PAR1 and no more", "results.csv", "damaged_parquet"),
    "parquet with a damaged name": (PARQUET.getvalue().replace(b"seed", b"s\xffed"), "results.csv", "damaged_parquet"),
    "only a header": ("seed,a,b\n", "results.csv", "no_rows", "rows"),
    "unquoted decimal commas": ("seed,a,b\n0,1,2\n1,0,9,0,8\n", "results.csv:3", "too_many_fields", "5 fields"),
    "a comma spills into an empty column": (
        "seed,a,b,notes\n0,0.9,0.8,\n1,0.9,0,8,\n",
        "results.csv:3",
        "too_many_fields",
        "5 fields",
    ),
    "an open quote": ('seed,a,b,notes\n0,1,2,x\n1,1,2,"oh\n2,1,2,x\n', "results.csv:3", "unclosed_quote"),
    "an open quote above short rows": ('seed,a,b,notes\n0,1,2\n1,1,2,"oh\n2,1,2\n', "results.csv:3", "unclosed_quote"),
    "the header sorted among the rows": (
        "0,0.9,0.8\nseed,a,b\n1,0.9,0.7\n2,0.8,0.7\n",
        "results.csv:1",
        "data_above_header",
        "line 2",
    ),
    "an earlier table with fewer columns": (
        "seed,a,b\n0,1,2\nseed,a,b,value\n1,1,2,3\n2,1,2,3\n",
        "results.csv:2",
        "data_above_header",
    ),
    "a second header in another order": ("seed,a,b\n0,1,2\nseed,b,a\n1,2,1\n", "results.csv:3", "conflicting_headers"),
    "a second header with other columns": (
        "model,seed,acc\na,0,1\nb,0,1\nmodel,seed,loss\na,1,2\nb,1,2\n",
        "results.csv:4",
        "conflicting_headers",
    ),
    "two columns of one name": ("seed,a,b,a\n0,1,2,3\n1,1,2,3\n", "results.csv", "duplicate_column", "2, 4", '"a"'),
    "json cut off": ('{"seed": 0, "a": 1, "b": 2}\n{"seed": 1, "a"', "results.csv:2", "invalid_json"),
    "json without an object": ('{"seed": 0, "a": 1, "b": 2}\n\n7\n', "results.csv:3", "not_a_json_object"),
    "a json key twice": ('{"seed": 0, "a": 1, "a": 2}', "results.csv:1", "duplicate_json_key", '"a"'),
    "json nested without end": ('{"a": ' * 5000, "results.csv:1", "invalid_json"),
}


@pytest.mark.parametrize("way", DAMAGED)
def test_refusal(study, way):
    content, place, code, *facts = DAMAGED[way]
    assert_refusal(study.refusal(content), code, *facts, at=place)


def test_lines_are_counted_as_an_editor_does(study):
    content = 'A title\n\nseed,a,b,notes\n0,1,2,"two\nlines"\n\n1,oops,2,\n'
    assert_refusal(study.refusal(content), "not_a_number", at="results.csv:7")


def test_a_missing_file_is_blamed_on_the_plan(tmp_path):
    text = b"format: 1\ntable: gone.csv\nhypotheses: {h: {null: n, alternative: a, predict: a > b}}"
    source = PlanFile(tmp_path / "plan.yaml", text)
    with raises("file_not_found", "plan.yaml:2: ", "gone.csv"), source.locate_errors():
        import_table(load_plan(source), tmp_path)


def test_a_line_that_lacks_a_number_is_a_flaw_and_one_that_lacks_a_remark_is_not(study):
    find_note(study.flaw_notes("seed,a,b,c\n0,0.91,0.85,7\n1,0.92,0.86,7\n2,0.93,0.8"), "short_rows", "line 4")
    assert study.flaws("seed,a,b,remark\n0,0.91,0.85,rerun\n1,0.92,0.86\n2,0.93,0.8") == ""
