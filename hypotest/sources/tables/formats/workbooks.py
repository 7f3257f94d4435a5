"""Read the worksheets of an Excel or OpenDocument workbook.

Each worksheet is converted to CSV and read by `read_delimited`, so titles, notes and multi-row headers are handled as
in a CSV file. Before that, `patch_workbook` edits the XML of an XLSX or ODS file where the fastexcel library would read
something other than what a person sees.
"""

import dataclasses
import io
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import fastexcel
import polars as pl

from hypotest.plan.patterns import FileMatch, match_captures
from hypotest.sources.tables.formats.archives import Archive
from hypotest.sources.tables.formats.delimited import read_delimited
from hypotest.sources.tables.formats.numerals import is_spreadsheet_error
from hypotest.sources.tables.formats.sheets import NoRowsError, ReadOptions, Sheet, normalize_text
from hypotest.spec.errors import InputError, suggest_choices
from hypotest.spec.formatting import format_list

_MAX_ROWS_TO_HEADER = 100
"""How many rows at the top of a worksheet are searched for the header."""
_UNCALCULATED_CELL = rb'<c r="\1" t="str"><v>a formula that was never calculated: open the workbook and save it</v></c>'
"""The XML that replaces an uncalculated formula. Its text appears in the error if the plan needs that value."""
_CELL_XML = re.compile(rb'<c r="([A-Z]+)\d+"([^>]*?/>|.*?</c>)', re.DOTALL)
"""Matches a spreadsheet cell, and captures its column letters and the rest of its XML."""
_TEXT_CELL_TYPE = re.compile(rb' t="(s|str|inlineStr)"')
_ERROR_TEXT_BY_NAME = {
    "Div0": "#DIV/0!",
    "NA": "#N/A",
    "Name": "#NAME?",
    "Null": "#NULL!",
    "Num": "#NUM!",
    "Ref": "#REF!",
    "Value": "#VALUE!",
}
"""The text that Excel shows for a formula that failed, by the name under which fastexcel reports that error."""
_ODS_CELL_XML = re.compile(
    rb"<table:table-cell(?P<attributes> [^>]*)(?<!/)>(?P<content>.*?)</table:table-cell>", re.DOTALL
)


def read_worksheets(file: FileMatch, content: bytes, options: ReadOptions) -> Iterator[tuple[FileMatch, Sheet]]:
    """Yield each selected worksheet, as a `Sheet` of text, together with a `FileMatch` that says where it is from.

    A `FileMatch` holds a path and its `captures`, which are the values of placeholders such as {model} in the plan's
    patterns. If the workbook has several worksheets, the path has the form `file#worksheet`.
    """
    try:
        book = fastexcel.read_excel(content)
        # Each chosen worksheet, with the values that the `sheet` pattern captured from its name.
        chosen = (
            _select_worksheets(file, book.sheet_names, options)
            if options.sheet
            else {_choose_worksheet(file, book, options): {}}
        )
        texts = {name: _worksheet_to_csv(book, name) for name in chosen}
    except fastexcel.FastExcelError as error:
        problem = f"this workbook is damaged or protected by a password: {str(error).splitlines()[0]}."
        raise InputError(
            problem, "Save it again without a password, or export it as CSV.", code="damaged_workbook", file=file.path
        ) from None
    for name, captures in chosen.items():
        worksheet_file = file
        if len(book.sheet_names) > 1:
            worksheet_file = FileMatch(
                file.path.with_name(f"{file.path.name}#{name}"),
                f"{file.relative_path}#{name}",
                file.captures | captures,
            )
        if texts[name].strip(",\n"):
            # The names that the plan gives to columns, conditions and measures help to find the header row.
            sheet = read_delimited(
                worksheet_file.path, texts[name], options.column_names, options.conditions_and_measures
            )
            yield (
                worksheet_file._replace(captures=file.captures | captures),
                # A workbook stores numbers as numbers, so their decimal mark is known. It has no delimiter.
                dataclasses.replace(sheet, format_has_number_type=True, delimiter=""),
            )
        elif len(chosen) == 1:
            raise NoRowsError(
                f'the sheet "{name}" is empty.', "Export the results again.", code="no_rows", file=file.path
            )


def read_first_rows(content: bytes) -> dict[str, tuple[str, ...]]:
    """Return the first non-blank row of each worksheet that has one.

    A damaged workbook gives an empty result. The error is reported later, when the workbook is read.
    """
    with suppress(fastexcel.FastExcelError):
        book = fastexcel.read_excel(content)
        result = {}
        for name in book.sheet_names:
            filled_rows = [row for row in _load_worksheet(book, name, "string", _MAX_ROWS_TO_HEADER).rows() if any(row)]
            if filled_rows:
                result[name] = filled_rows[0]
        return result
    return {}


def _select_worksheets(file: FileMatch, names: list[str], options: ReadOptions) -> dict[str, dict[str, str]]:
    """Return the worksheets that the `sheet` option selects, each with the values that its pattern captured."""
    assert options.sheet
    # First look for that very name, ignoring case and spacing. If there is none, treat it as a pattern.
    selected: dict[str, dict[str, str]] = {
        name: {} for name in names if normalize_text(name) == normalize_text(options.sheet)
    }
    if not selected:
        selected = match_captures(options.sheet, names, is_mentioned_in_plan=options.matches)
    if selected:
        return selected
    remedy = suggest_choices(options.sheet, names, "Its sheets are")
    raise InputError(f'{file.path} has no sheet "{options.sheet}".', remedy, code="unknown_sheet", where=("sheet",))


def _choose_worksheet(file: FileMatch, book: fastexcel.ExcelReader, options: ReadOptions) -> str:
    """Return the only non-empty worksheet, or else the only worksheet that holds names from the plan."""
    top_rows = {name: _load_worksheet(book, name, "string", _MAX_ROWS_TO_HEADER) for name in book.sheet_names}
    texts_by_worksheet = {
        name: {cell for row in top.iter_rows() for cell in row if cell} for name, top in top_rows.items()
    }
    non_empty = [name for name in texts_by_worksheet if texts_by_worksheet[name]] or book.sheet_names[:1]
    is_mentioned_in_plan = options.matches
    candidates = [name for name in non_empty if any(map(is_mentioned_in_plan, texts_by_worksheet[name]))] or non_empty
    if len(candidates) != 1:
        remedy = (
            'Choose one by adding "sheet: NAME" under "table". If each model has its own sheet, add sheet: "{model}".'
        )
        problem = f"{file.path} has several sheets that may hold the results: {format_list(candidates, max_items=12)}."
        # The empty key path points at the enclosing section of the plan, not at one of its keys.
        raise InputError(problem, remedy, code="ambiguous_sheet", where=())
    return candidates[0]


def _worksheet_to_csv(book: fastexcel.ExcelReader, name: str) -> str:
    """Convert a worksheet to CSV text.

    fastexcel rounds numbers to nine decimals when it reads them as text. The worksheet is therefore also read as
    numbers, which replace the text wherever the two differ.
    """
    texts = _load_worksheet_with_errors(book, name)
    numbers = _load_worksheet(book, name, "float")
    exact_columns = []
    for text, number in zip(texts, numbers, strict=True):
        was_rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
        exact_columns.append(number.cast(pl.String).zip_with(was_rounded, text))
    data = pl.DataFrame(exact_columns).with_columns(pl.all().str.replace_all(r"[\r\n]+", " "))
    return data.write_csv(include_header=False) if data.width else ""


def _load_worksheet(
    book: fastexcel.ExcelReader, name: str, dtype: fastexcel.DType, max_rows: int | None = None
) -> pl.DataFrame:
    return book.load_sheet(name, header_row=None, skip_rows=0, n_rows=max_rows, dtypes=dtype).to_polars()


def _load_worksheet_with_errors(book: fastexcel.ExcelReader, name: str) -> list[pl.Series]:
    """Return a worksheet's columns as text, in which a formula that failed has a text such as `#DIV/0!`.

    fastexcel reads such a formula as empty, and lists it separately. Left empty, a failed run could be mistaken for
    the end of its column, or for a row that records something else.
    """
    worksheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
    columns = worksheet.to_polars().get_columns()
    _, unreadable = worksheet.to_arrow_with_errors()
    errors_by_column: dict[int, dict[int, str]] = defaultdict(dict)
    for error in unreadable.errors if unreadable else ():
        # The detail reads, for example, "Expected string but got 'Error(Div0)'".
        if match := re.search(r"Error\((\w+)\)", error.detail):
            row, column = error.offset_position
            errors_by_column[column][row] = _ERROR_TEXT_BY_NAME.get(match[1], "#ERROR!")
    for column, text_by_row in errors_by_column.items():
        columns[column] = columns[column].scatter(list(text_by_row), list(text_by_row.values()))
    return columns


def patch_workbook(archive: Archive, content: bytes) -> bytes:
    """Return the workbook, edited so that reading it gives what a person would see in a spreadsheet program.

    In an XLSX file, a label that is merged over several rows is copied into each of them. Libraries that write
    workbooks cannot calculate formulas and store 0 as the result, so those zeros are replaced by an explanatory text.
    In an ODS file, each formula that failed becomes the text of its error.

    fastexcel reports neither merged cells nor formulas, so this has to read the XML itself. It uses regular
    expressions, because editing a large worksheet with `xml.etree` takes longer than all the rest of reading it.
    """
    names = archive.namelist()
    # With this flag, the program that wrote the workbook asks Excel to calculate all formulas when it opens the file.
    is_uncalculated = "xl/workbook.xml" in names and b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
    patched_xml_by_name = {}
    for name in names:
        is_ods_content = name == "content.xml"
        if not (is_ods_content or re.fullmatch(r"xl/worksheets/[^/]+\.xml", name)):
            continue
        original_xml = archive.read(name)
        xml = _store_ods_errors_as_text(original_xml) if is_ods_content else _fill_merged_rows(original_xml)
        # The results of the formulas are placeholders only if all of them are 0.
        if is_uncalculated and set(re.findall(rb"</f><v>([^<]*)</v>", xml)) == {b"0"}:
            xml = re.sub(rb'<c r="(\w+)"[^>]*><f[^>]*>[^<]*</f><v>0</v></c>', _UNCALCULATED_CELL, xml)
        if xml != original_xml:
            patched_xml_by_name[name] = xml
    if not patched_xml_by_name:
        return content
    buffer = io.BytesIO()
    with Archive(buffer, "w") as patched:
        for name in names:
            patched.writestr(name, patched_xml_by_name.get(name) or archive.read(name))
    return buffer.getvalue()


def _store_ods_errors_as_text(xml: bytes) -> bytes:
    """Give each formula that failed the value that it displays, such as `#DIV/0!`.

    An ODS file stores a value beside the displayed text, and fastexcel reads only that value. For a formula that
    failed, it is 0 or empty, depending on the program that saved the file.
    """

    def replace_value(spreadsheet_cell: re.Match[bytes]) -> bytes:
        # The displayed text is the last paragraph, because a comment on the cell comes before it.
        displayed = re.search(rb"<text:p>([^<]*)</text:p>\s*$", spreadsheet_cell["content"])
        if not displayed or not is_spreadsheet_error(displayed[1].decode(errors="replace")):
            return spreadsheet_cell[0]
        other_attributes = re.sub(rb' office:[\w-]+="[^"]*"', b"", spreadsheet_cell["attributes"])
        return b'<table:table-cell office:value-type="string"%b>%b</table:table-cell>' % (
            other_attributes,
            displayed[0],
        )

    may_have_errors = re.search(rb"<text:p>(#|Err:)", xml)
    return _ODS_CELL_XML.sub(replace_value, xml) if may_have_errors else xml


def _fill_merged_rows(xml: bytes) -> bytes:
    """Copy each vertically merged label into all the rows that it spans.

    Headers are left alone. A merged number is copied only in the leftmost merged columns, where it is a label such as
    a seed. Anywhere else it may be a result, which must not count once for every row.
    """
    merged_ranges = re.findall(rb'<mergeCell ref="([A-Z]+)(\d+):([A-Z]+)(\d+)"', xml)
    # The first row is a header, and so is any row that is merged across columns.
    header_rows = {top for left, top, right, _ in merged_ranges if left != right}
    header_rows.update(re.findall(rb'<row r="(\d+)"', xml)[:1])
    last_row_by_merge_start = {
        (left, int(top)): int(bottom) for left, top, _, bottom in merged_ranges if top not in header_rows
    }
    if not last_row_by_merge_start:
        return xml
    merged_columns = {column for column, _ in last_row_by_merge_start}
    leftmost_columns = (bytes([letter]) for letter in b"ABCDEF")
    row_label_columns = set(itertools.takewhile(lambda column: column in merged_columns, leftmost_columns))
    # For each column, the last row that its current merged label spans, and the XML of that label.
    labels: dict[bytes, tuple[int, bytes]] = {}

    def fill_row(row: re.Match[bytes]) -> bytes:
        row_number = int(row["number"])
        copies = [
            b'<c r="%b%d"%b' % (column, row_number, cell_xml)
            for column, (bottom, cell_xml) in labels.items()
            if row_number <= bottom
        ]
        for column, cell_xml in _CELL_XML.findall(row[0]):
            starts_merge = (column, row_number) in last_row_by_merge_start
            if starts_merge and (column in row_label_columns or _TEXT_CELL_TYPE.search(cell_xml)):
                labels[column] = (last_row_by_merge_start[column, row_number], cell_xml)
        return b"".join([row[0], *copies])

    # Match each row that has cells, up to its closing tag, so that the copies can be appended to it.
    return re.sub(rb'(?s)<row r="(?P<number>\d+)"[^>]*(?<!/)>.*?(?=</row>)', fill_row, xml)
