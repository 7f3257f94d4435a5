"""Read the pages and attachments of a PDF.

A PDF that is being verified may come from anyone, so its size, its decompressed size and its number of pages are
limited.
"""

import hashlib
import re
import threading
import zlib
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import pypdfium2 as pdfium

from hypotest.files import read_limited
from hypotest.spec.errors import InputError

MAX_PDF_BYTES = 500_000_000
MAX_DECOMPRESSED_BYTES = 1_000_000_000
"""The maximum total size in bytes of a PDF's pages and attachments after decompression."""
MAX_PAGES = 20_000
_REMEDY = 'Give the complete, unchanged verdict.pdf that "hypotest run" wrote.'
_RENDER_PIXELS = 842
"""The number of pixels along the longer side of a rendered page, which is one per point on A4 paper."""
# PDFium extracts a hyphen at the end of a line as one of these two characters.
_LINE_END_HYPHENS = str.maketrans(dict.fromkeys("\ufffe\x02", "-"))
_PDFIUM_LOCK = threading.Lock()  # PDFium is not thread-safe.


@dataclass(frozen=True)
class PdfPage:
    """The contents of one page.

    Attributes:
        text: The text on the page.
        image_hash: A hash of the rendered page, or an empty string if the page was not rendered.
        n_annotations: The number of comments, stamps and similar items that a viewer draws over the page.
    """

    text: str
    image_hash: str
    n_annotations: int


@dataclass(frozen=True)
class PdfContents:
    """The pages and attachments of a PDF."""

    pages: tuple[PdfPage, ...]
    attachments: dict[str, list[bytes]]
    """The attached files by name. Each value is a list, because a PDF may hold several files under one name."""


def open_pdf(path: Path, *, hash_images: bool = True) -> PdfContents:
    """Read a PDF from an untrusted file, checking the size limits before it is parsed.

    Args:
        path: The file to read.
        hash_images: Whether to render each page and hash the image, which is slow.

    Returns:
        The pages and attachments.

    Raises:
        InputError: If the file cannot be read, is not a PDF, or exceeds a limit.
    """
    try:
        content = read_limited(path, MAX_PDF_BYTES, "a report", _REMEDY)
    except OSError as error:
        code = "file_not_found" if isinstance(error, FileNotFoundError) else "file_unreadable"
        raise InputError(f"this file cannot be read: {error.strerror}.", _REMEDY, code=code, file=path) from None
    bytes_left = MAX_DECOMPRESSED_BYTES
    # The keyword "stream" starts each piece of data that may be compressed, and "endstream" ends it.
    for stream in re.finditer(rb"(?<!end)stream\r?\n", content):
        bytes_left -= _decompressed_size(memoryview(content)[stream.end() :], bytes_left)
        if bytes_left < 0:
            raise InputError(
                f"this PDF unpacks to over {MAX_DECOMPRESSED_BYTES // 10**9} GB.",
                _REMEDY,
                code="pdf_unpacks_too_large",
                file=path,
            )
    return read_pdf(content, path, hash_images=hash_images)


def _decompressed_size(compressed: memoryview, limit: int) -> int:
    """Return the decompressed size of a stream, stopping as soon as it exceeds `limit`.

    The stream is decompressed in small chunks, whereas PDFium would load all of it into memory at once.
    """
    inflater = zlib.decompressobj()
    size = 0
    chunk_bytes = 2**14
    try:
        for start in range(0, len(compressed), chunk_bytes):
            size += len(inflater.decompress(compressed[start : start + chunk_bytes]))
            if inflater.eof or size > limit:
                break
    except zlib.error:  # The stream is not compressed.
        pass
    return size


def read_pdf(content: bytes, name: object, *, hash_images: bool = True) -> PdfContents:
    """Parse a PDF from bytes, like `open_pdf` but without the size checks.

    `name` is what error messages call the PDF. It is a path, or a phrase such as "the report".
    """
    try:
        with _PDFIUM_LOCK:
            document = pdfium.PdfDocument(content)
            try:
                if len(document) > MAX_PAGES:
                    raise InputError(
                        f"this PDF has over {MAX_PAGES:,} pages.", _REMEDY, code="too_many_pages", file=name
                    )
                return PdfContents(
                    tuple(_read_page(page, hash_images) for page in document), _read_attachments(document)
                )
            finally:
                document.close()
    except (pdfium.PdfiumError, ValueError) as error:
        problem = f"this file is not a PDF, or is damaged. {error}"
        raise InputError(problem, _REMEDY, code="invalid_pdf", file=name) from None


def _read_page(page: pdfium.PdfPage, hash_image: bool) -> PdfPage:
    text = page.get_textpage().get_text_range().translate(_LINE_END_HYPHENS).replace("\r\n", "\n")
    image_hash = (
        hashlib.sha256(page.render(_RENDER_PIXELS / max(page.get_size())).buffer).hexdigest() if hash_image else ""
    )
    return PdfPage(text, image_hash, pdfium.raw.FPDFPage_GetAnnotCount(page))


def _read_attachments(document: pdfium.PdfDocument) -> dict[str, list[bytes]]:
    attachments = defaultdict(list)
    for attachment in map(document.get_attachment, range(document.count_attachments())):
        try:
            content = bytes(attachment.get_data())
        except pdfium.PdfiumError:  # PDFium raises this for an empty attachment.
            content = b""
        attachments[attachment.get_name()].append(content)
    return dict(attachments)
