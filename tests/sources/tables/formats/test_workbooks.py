import io

import pandas as pd
import xlsxwriter

from tests.checks import raises
from tests.sources.tables.studies import by_run, read

RUNS = [["model", "seed", "accuracy"], ["a", 0, 0.5], ["a", 1, 0.25], ["b", 0, 1 / 3], ["b", 1, 2e-11]]
VALUES = {(model, seed): value for model, seed, value in RUNS[1:]}


def workbook(**sheets):
    with xlsxwriter.Workbook(content := io.BytesIO()) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row, book.add_format({"num_format": "0%"}))
    return {"r.xlsx": content.getvalue()}


def test_numbers_keep_their_digits_among_titles_summaries_and_other_sheets(tmp_path):
    rows = [[], ["Results,\nfinal"], [], *RUNS, ["a", "Std. dev.", 0.1], ["a", "Mean ± SD", "0.4 ± 0.1"]]
    assert by_run(read(tmp_path, workbook(Notes=[["Hello"]], Runs=rows, Blank=[]), "r.xlsx")) == VALUES


def test_a_mistake_names_the_sheet_and_its_row(tmp_path):
    with raises("not_a_number", "r.xlsx#Runs:7:", "crashed"):
        read(tmp_path, workbook(Notes=[["Hello"]], Runs=[[], *RUNS, ["b", 2, "crashed"]]), "r.xlsx")


def test_of_several_sheets_of_results_the_plan_names_one_or_all(tmp_path):
    files = workbook(old=RUNS[:2], new=RUNS)
    with raises("ambiguous_sheet", "old, new"):
        read(tmp_path, files, "r.xlsx")
    assert by_run(read(tmp_path, files, {"path": "r.xlsx", "sheet": "New"})) == VALUES
    sheets = {name: [row[1:] for row in RUNS if row[0] in (name, "model")] for name in "ab"}
    assert by_run(read(tmp_path, workbook(**sheets), {"path": "r.xlsx", "sheet": "{model}"})) == VALUES


def test_labels_that_pandas_merges_stand_in_each_of_their_rows(tmp_path):
    pd.DataFrame(RUNS[1:], columns=RUNS[0]).set_index(["model", "seed"]).to_excel(tmp_path / "r.xlsx")
    assert by_run(read(tmp_path, {}, "r.xlsx")) == VALUES


def test_a_formula_that_was_never_calculated_is_no_zero(tmp_path):
    assert by_run(read(tmp_path, workbook(Runs=[*RUNS, ["a", "Mean", "=AVERAGE(D2:D3)"]]), "r.xlsx")) == VALUES
    with raises("not_a_number", "r.xlsx:6:", "calculated"):
        read(tmp_path, workbook(Runs=[*RUNS, ["a", 2, "=4/5"]]), "r.xlsx")


def test_merged_headers_and_merged_results_are_not_filled_in(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "r.xlsx") as book:
        sheet = book.add_worksheet()
        for cells, text in {"A1:A2": "model", "B1:B2": "seed", "C1:D1": "plain", "A3:A4": "a", "A5:A6": "b"}.items():
            sheet.merge_range(cells, text)
        sheet.write_row("C2", ["accuracy", "loss"])
        sheet.merge_range("C5:C6", 0.7)
        for number, row in enumerate([[0, 0.5, 1], [1, 0.25, 2], [0, 0.7, 3], [1, None, 4]], 2):
            sheet.write_row(number, 1, row)
    found = read(tmp_path, {}, "r.xlsx", "accuracy(a.plain) > accuracy(b.plain)")
    assert by_run(found) == {("a", 0): 0.5, ("a", 1): 0.25, ("b", 0): 0.7}
