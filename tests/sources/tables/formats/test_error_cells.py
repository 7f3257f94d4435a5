"""A formula that failed, such as #DIV/0!, never removes a row or a value without saying so."""

import io
import math
import zipfile

import pytest
import xlsxwriter

from tests.checks import raises
from tests.sources.tables.studies import by_run, delimited, read, verdicts

ERRORS = ["#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"]
UNPAIRED = {"analysis": {"paired": False}}
SIDE_BY_SIDE = [["a", "b"], [0.91, 0.51], [0.92, 0.53], [0.94, 0.52], [0.93, 0.55]]
RUNS = [["model", "seed", "accuracy"], ["a", 0, 0.91], ["a", 1, 0.93], ["b", 0, 0.51], ["b", 1, 0.54]]


def xlsx(rows):
    """The rows start at C3, so that an error's position in the worksheet differs from its position in the table."""
    with xlsxwriter.Workbook(content := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        for line, row in enumerate(rows, 2):
            for column, value in enumerate(row, 2):
                if value in ERRORS:
                    sheet.write_formula(line, column, "=1/0", None, value)
                else:
                    sheet.write(line, column, value)
    return content.getvalue()


def ods(rows, error_attributes='office:value-type="float" office:value="0"'):
    def cell(value):
        attributes = f'table:formula="of:=1/0" {error_attributes}' if value in ERRORS else 'office:value-type="string"'
        return f"<table:table-cell {attributes}><text:p>{value}</text:p></table:table-cell>"

    body = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr(
            "content.xml", f'<office:spreadsheet><table:table table:name="x">{body}</table:table></office:spreadsheet>'
        )
    return content.getvalue()


WRITERS = {"r.xlsx": xlsx, "r.ods": ods, "r.csv": delimited}
each_format = pytest.mark.parametrize("name", WRITERS)


def read_rows(folder, name, rows, table=None, **entries):
    return read(folder, {name: WRITERS[name](rows)}, {"path": name, **(table or {})}, **entries)


def non_finite_runs(imported):
    return [run for run, value in by_run(imported).items() if not math.isfinite(value)]


@each_format
@pytest.mark.parametrize("error", ERRORS)
def test_an_error_is_not_finite(tmp_path, name, error):
    assert non_finite_runs(read_rows(tmp_path, name, [*RUNS[:-1], ["b", 1, error]])) == [("b", 1)]


@pytest.mark.parametrize(
    "attributes",
    ['office:value-type="string" office:string-value="" calcext:value-type="error"', 'office:value-type="error"'],
)
def test_an_error_in_ods_is_not_finite_whatever_value_is_stored(tmp_path, attributes):
    files = {"r.ods": ods([*RUNS[:-1], ["b", 1, "#DIV/0!"]], attributes)}
    assert non_finite_runs(read(tmp_path, files, "r.ods")) == [("b", 1)]


@each_format
@pytest.mark.parametrize("last_row", [["#DIV/0!"], [0.9, "#DIV/0!"], ["#N/A", "#N/A"]])
def test_an_error_at_the_end_of_a_column_of_runs_makes_the_verdict_invalid(tmp_path, name, last_row):
    imported = read_rows(tmp_path, name, [*SIDE_BY_SIDE, last_row], **UNPAIRED)
    assert verdicts(imported)["claim"].verdict == "invalid"


@each_format
@pytest.mark.parametrize("error", ["#DIV/0!", "#N/A"])
def test_an_error_in_the_last_epoch_is_not_replaced_by_an_earlier_epoch(tmp_path, name, error):
    rows = [[*RUNS[0], "epoch"], *([*run, 1] for run in RUNS[1:]), *([*run[:2], error, 2] for run in RUNS[1:])]
    assert len(non_finite_runs(read_rows(tmp_path, name, rows, {"repeats": "last"}))) == 4


@each_format
def test_a_filter_of_empty_values_keeps_an_error(tmp_path, name):
    table = {"where": {"accuracy": {"not": None}}}
    imported = read_rows(
        tmp_path, name, [*RUNS, ["a", 2, 0.92], ["b", 2, "#NUM!"]], table, predict="accuracy(a) > accuracy(b)"
    )
    assert non_finite_runs(imported) == [("b", 2)]


@each_format
@pytest.mark.parametrize(("row", "column"), [(["#REF!", 2, 0.1], "model"), (["a", "#REF!", 0.1], "seed")])
def test_an_error_in_a_name_or_seed_is_refused(tmp_path, name, row, column):
    with raises("spreadsheet_error", "#REF!", f'"{column}"'):
        read_rows(tmp_path, name, [*RUNS, row], **UNPAIRED)


@each_format
def test_an_error_in_the_header_is_refused(tmp_path, name):
    with raises("spreadsheet_error", "#REF!"):
        read_rows(tmp_path, name, [["model", "seed_0", "seed_1", "#REF!"], ["a", 0.9, 0.8, 0.1], ["b", 0.5, 0.4, 0.9]])


@each_format
def test_an_error_in_a_filtered_column_is_refused_unless_another_filter_removes_its_row(tmp_path, name):
    rows = [[*RUNS[0], "split"], *([*run, "test"] for run in RUNS[1:]), ["a", 2, 0.1, "#N/A"]]
    with raises("spreadsheet_error", "#N/A", '"split"'):
        read_rows(tmp_path, name, rows, {"where": {"split": "test"}})
    assert len(by_run(read_rows(tmp_path, name, rows, {"where": {"split": "test", "seed": {"not": 2}}}))) == 4


@each_format
def test_an_error_in_a_summary_row_or_an_unused_column_is_harmless(tmp_path, name):
    rows = [[*RUNS[0], "ratio"], *([*run, "#DIV/0!"] for run in RUNS[1:]), ["a", "Mean", "#DIV/0!", "#DIV/0!"]]
    assert by_run(read_rows(tmp_path, name, rows)) == {(model, seed): value for model, seed, value in RUNS[1:]}
