"""What an xlsx file shows a person, and the reader of cells does not see."""

import io
import itertools
import re

from hypotest.sources.tables.formats.archives import Archive

_UNCALCULATED = rb'<c r="\1" t="str"><v>a formula that was never calculated: open the workbook and save it</v></c>'
_CELL = re.compile(rb'<c r="([A-Z]+)\d+"([^>]*?/>|.*?</c>)', re.DOTALL)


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
