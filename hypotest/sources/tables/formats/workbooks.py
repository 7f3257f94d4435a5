"""The sheets of a workbook. Each is read as delimited text is, with its titles, stacked headers and notes."""

import dataclasses
import io
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress

import fastexcel
import polars as pl

from hypotest.plan.patterns import Match, captured
from hypotest.sources.tables.formats.archives import Archive
from hypotest.sources.tables.formats.delimited import read_delimited
from hypotest.sources.tables.formats.sheets import NoRowsError, Sheet, Wanted, folded
from hypotest.spec.errors import InputError, suggest
from hypotest.spec.wording import listing

_ROWS_TO_HEADER = 100
_UNCALCULATED = rb'<c r="\1" t="str"><v>a formula that was never calculated: open the workbook and save it</v></c>'
_CELL = re.compile(rb'<c r="([A-Z]+)\d+"([^>]*?/>|.*?</c>)', re.DOTALL)


def sheets_of(file: Match, content: bytes, wanted: Wanted) -> Iterator[tuple[Match, Sheet]]:
    try:
        book = fastexcel.read_excel(content)
        chosen = _named(file, book.sheet_names, wanted) if wanted.sheet else {_only(file, book, wanted): {}}
        texts = {name: _text(book, name) for name in chosen}
    except fastexcel.FastExcelError as error:
        problem = f"this workbook is damaged or has a password: {str(error).splitlines()[0]}."
        raise InputError(problem, "Save it again, without a password, or as CSV.", file=file.path) from None
    for name, captures in chosen.items():
        own = file
        if len(book.sheet_names) > 1:
            own = Match(
                file.path.with_name(f"{file.path.name}#{name}"), f"{file.name}#{name}", file.captures | captures
            )
        if texts[name].strip(",\n"):
            sheet = read_delimited(own.path, texts[name], wanted.expected, wanted.possible)
            yield own._replace(captures=file.captures | captures), dataclasses.replace(sheet, typed=True, delimiter="")
        elif len(chosen) == 1:
            raise NoRowsError(f'the sheet "{name}" is empty.', "Export the results again.", file=file.path)


def first_rows(content: bytes) -> dict[str, tuple[str, ...]]:
    """There are none in a damaged workbook, which is refused once it is read."""
    with suppress(fastexcel.FastExcelError):
        book = fastexcel.read_excel(content)
        tops = {name: _cells(book, name, "string", _ROWS_TO_HEADER).rows() for name in book.sheet_names}
        return {name: row for name, top in tops.items() for row in list(filter(any, top))[:1]}
    return {}


def _named(file: Match, names: list[str], wanted: Wanted) -> dict[str, dict[str, str]]:
    assert wanted.sheet
    found: dict[str, dict[str, str]] = {name: {} for name in names if folded(name) == folded(wanted.sheet)}
    if found := found or captured(wanted.sheet, names, wanted.may_name):
        return found
    remedy = suggest(wanted.sheet, names, "Its sheets are")
    raise InputError(f'{file.path} has no sheet "{wanted.sheet}".', remedy, where=("sheet",))


def _only(file: Match, book: fastexcel.ExcelReader, wanted: Wanted) -> str:
    """The one sheet that is filled, or else the one that holds names of the plan."""
    tops = {name: _cells(book, name, "string", _ROWS_TO_HEADER) for name in book.sheet_names}
    words = {name: {cell for row in top.iter_rows() for cell in row if cell} for name, top in tops.items()}
    filled = [name for name in words if words[name]] or book.sheet_names[:1]
    fitting = [name for name in filled if any(map(wanted.may_name, words[name]))] or filled
    if len(fitting) != 1:
        remedy = 'Name one under "table", with "sheet". For a sheet a model, write sheet: "{model}".'
        raise InputError(f"{file.path} has the sheets {listing(fitting, 12)}.", remedy, where=())
    return fitting[0]


def _text(book: fastexcel.ExcelReader, name: str) -> str:
    """Read as text, a number keeps only nine decimals. So the cells are also read as numbers."""
    texts, numbers = _cells(book, name, "string"), _cells(book, name, "float")
    exact = (
        number.cast(pl.String).zip_with((text.cast(pl.Float64, strict=False) != number).fill_null(False), text)
        for text, number in zip(texts, numbers, strict=True)
    )
    cells = pl.DataFrame(list(exact)).with_columns(pl.all().str.replace_all(r"[\r\n]+", " "))
    return cells.write_csv(include_header=False) if cells.width else ""


def _cells(book: fastexcel.ExcelReader, name: str, kind: fastexcel.DType, rows: int | None = None) -> pl.DataFrame:
    return book.load_sheet(name, header_row=None, skip_rows=0, n_rows=rows, dtypes=kind).to_polars()


def as_shown(archive: Archive, content: bytes) -> bytes:
    """The workbook with its merged labels written into each of their rows, and without the zeros that libraries store
    for formulas, which they cannot calculate.
    """
    names = archive.namelist()
    is_uncalculated = "xl/workbook.xml" in names and b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
    changed = {}
    for name in (name for name in names if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name)):
        sheet = _unmerged(stored := archive.read(name))
        if is_uncalculated and set(re.findall(rb"</f><v>([^<]*)</v>", sheet)) == {b"0"}:
            sheet = re.sub(rb'<c r="(\w+)"[^>]*><f[^>]*>[^<]*</f><v>0</v></c>', _UNCALCULATED, sheet)
        if sheet != stored:
            changed[name] = sheet
    if not changed:
        return content
    with Archive(buffer := io.BytesIO(), "w") as shown:
        for name in names:
            shown.writestr(name, changed.get(name) or archive.read(name))
    return buffer.getvalue()


def _unmerged(sheet: bytes) -> bytes:
    """Headers are left as they are, and so are numbers, but for those of an index at the left."""
    merged = re.findall(rb'<mergeCell ref="([A-Z]+)(\d+):([A-Z]+)(\d+)"', sheet)
    headers = {first for left, first, right, _ in merged if left != right} | {
        *re.findall(rb'<row r="(\d+)"', sheet)[:1]
    }
    ends = {(left, int(first)): int(last) for left, first, _, last in merged if first not in headers}
    index = set(itertools.takewhile({column for column, _ in ends}.__contains__, (bytes([c]) for c in b"ABCDEF")))
    if not ends:
        return sheet
    labels: dict[bytes, tuple[int, bytes]] = {}

    def filled(row: re.Match[bytes]) -> bytes:
        number = int(row[1])
        added = [b'<c r="%b%d"%b' % (column, number, rest) for column, (last, rest) in labels.items() if number <= last]
        cells = (cell for cell in _CELL.finditer(row[0]) if (cell[1], number) in ends)
        cells = (cell for cell in cells if cell[1] in index or re.search(rb' t="(s|str|inlineStr)"', cell[2]))
        labels.update({cell[1]: (ends[cell[1], number], cell[2]) for cell in cells})
        return b"".join([row[0], *added])

    return re.sub(rb'(?s)<row r="(\d+)"[^>]*(?<!/)>.*?(?=</row>)', filled, sheet)
