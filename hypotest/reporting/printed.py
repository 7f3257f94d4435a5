"""Reading a PDF back: what its pages print, and the files inside it."""

import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pypdf

from hypotest.spec.errors import InputError


@dataclass(frozen=True)
class Page:
    text: str
    drawing: bytes
    """The page's instructions, which also hold its lines and shapes."""
    annotations: int
    """Comments, stamps and the like, which a viewer draws over the page."""


@dataclass(frozen=True)
class Printed:
    pages: tuple[Page, ...]
    attachments: dict[str, list[bytes]]
    """A PDF may hold several files under one name."""


def read_pdf(content: bytes, name: object) -> Printed:
    try:
        with _quiet():
            reader = pypdf.PdfReader(io.BytesIO(content))
            return Printed(tuple(map(_page, reader.pages)), dict(reader.attachments.items()))
    except Exception as error:  # pypdf lets errors of any type escape from a damaged file
        problem = f"this is not a PDF that can be read ({str(error).rstrip('.') or type(error).__name__})."
        raise InputError(problem, 'Give the verdict.pdf that "hypotest run" wrote, whole.', file=name) from None


def _page(page: pypdf.PageObject) -> Page:
    contents = page.get_contents()
    marks = [mark for mark in page.annotations or () if mark.get_object().get("/Subtype") != "/Link"]
    return Page(page.extract_text(), b"" if contents is None else contents.get_data(), len(marks))


@contextmanager
def _quiet() -> Iterator[None]:
    logger = logging.getLogger("pypdf")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
