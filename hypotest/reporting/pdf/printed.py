"""Reading a PDF back: what its pages print, and the files inside it."""

import hashlib
import re
import threading
import zlib
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import pypdfium2 as pdfium

from hypotest.files import read_at_most
from hypotest.spec.errors import InputError

MOST_BYTES = 500_000_000
MOST_UNPACKED = 1_000_000_000
"""The bytes to which all of a PDF's pages and attachments may unpack."""
MOST_PAGES = 20_000
_WHOLE = 'Give the verdict.pdf that "hypotest run" wrote, whole.'
_PIXELS = 842
"""The pixels along a page's longer side: one for each point of A4."""
_LINE_END_HYPHENS = str.maketrans(dict.fromkeys("\ufffe\x02", "-"))  # as PDFium marks them
_PDFIUM = threading.Lock()  # which serves one thread at a time


@dataclass(frozen=True)
class Page:
    text: str
    look: str
    """A digest of the page as a picture, if that was asked for."""
    annotations: int
    """Comments, stamps and the like, which a viewer draws over the page."""


@dataclass(frozen=True)
class Printed:
    pages: tuple[Page, ...]
    attachments: dict[str, list[bytes]]
    """A PDF may hold several files under one name."""


def open_pdf(path: Path, *, looks: bool = True) -> Printed:
    """A file from anywhere. One past the limits is refused before it is unpacked."""
    try:
        content = read_at_most(path, MOST_BYTES, "a report", _WHOLE)
    except OSError as error:
        raise InputError(f"this file cannot be read: {error.strerror}.", _WHOLE, file=path) from None
    room = MOST_UNPACKED
    for stream in re.finditer(rb"(?<!end)stream\r?\n", content):
        if (room := room - _unpacked_size(memoryview(content)[stream.end() :], room)) < 0:
            raise InputError(f"this PDF unpacks to over {MOST_UNPACKED // 10**9} GB.", _WHOLE, file=path)
    return read_pdf(content, path, looks=looks)


def _unpacked_size(packed: memoryview, limit: int) -> int:
    """The size of a stream, counted in steps and no further than past `limit`.

    PDFium would unpack all of it at once.
    """
    inflater, size, step = zlib.decompressobj(), 0, 2**14
    try:
        for start in range(0, len(packed), step):
            size += len(inflater.decompress(packed[start : start + step]))
            if inflater.eof or size > limit:
                break
    except zlib.error:  # it is not packed
        pass
    return size


def read_pdf(content: bytes, name: object, *, looks: bool = True) -> Printed:
    try:
        with _PDFIUM:
            document = pdfium.PdfDocument(content)
            try:
                if len(document) > MOST_PAGES:
                    raise InputError(f"this PDF has over {MOST_PAGES:,} pages.", _WHOLE, file=name)
                return Printed(tuple(_page(page, looks) for page in document), _attachments(document))
            finally:
                document.close()
    except (pdfium.PdfiumError, ValueError) as error:
        problem = f"this is not a PDF that can be read. {error}"
        raise InputError(problem, _WHOLE, file=name) from None


def _page(page: pdfium.PdfPage, looks: bool) -> Page:
    text = page.get_textpage().get_text_range().translate(_LINE_END_HYPHENS).replace("\r\n", "\n")
    look = hashlib.sha256(page.render(_PIXELS / max(page.get_size())).buffer).hexdigest() if looks else ""
    return Page(text, look, pdfium.raw.FPDFPage_GetAnnotCount(page))


def _attachments(document: pdfium.PdfDocument) -> dict[str, list[bytes]]:
    found = defaultdict(list)
    for attachment in map(document.get_attachment, range(document.count_attachments())):
        try:
            content = bytes(attachment.get_data())
        except pdfium.PdfiumError:  # it is empty
            content = b""
        found[attachment.get_name()].append(content)
    return dict(found)
