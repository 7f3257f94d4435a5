"""Reading a PDF back: what its pages print, and the files inside it."""

import hashlib
import threading
from collections import defaultdict
from dataclasses import dataclass

import pypdfium2 as pdfium

from hypotest.spec.errors import InputError

_PIXELS = 842
"""Along a page's longer side: one for each point of A4."""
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


def read_pdf(content: bytes, name: object, *, looks: bool = True) -> Printed:
    try:
        with _PDFIUM:
            document = pdfium.PdfDocument(content)
            try:
                return Printed(tuple(_page(page, looks) for page in document), _attachments(document))
            finally:
                document.close()
    except (pdfium.PdfiumError, ValueError) as error:
        problem = f"this is not a PDF that can be read. {error}"
        raise InputError(problem, 'Give the verdict.pdf that "hypotest run" wrote, whole.', file=name) from None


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
