"""Keep the codes of notes when they are written to a file, and give a code to notes that were stored without one."""

import zlib
from typing import Annotated

from pydantic import PlainSerializer, PlainValidator

from hypotest.spec.notes import Note

_DERIVED_CODE_PREFIX = "uncoded_"


def derive_note(text: str) -> Note:
    """Return a note for a text that has no code. Texts that end in the same sentence get the same code."""
    last_sentence = text.rpartition(". ")[2]
    checksum = zlib.crc32(last_sentence.encode(errors="backslashreplace"))
    return Note(f"{_DERIVED_CODE_PREFIX}{checksum:08x}", text)


def reword_note(note: Note, text: str) -> Note:
    """Return a note of the same kind with another text.

    A code from `derive_note` is derived again, so that it reveals nothing about words that were removed from the text,
    as they are for an anonymous report.
    """
    return derive_note(text) if note.code.startswith(_DERIVED_CODE_PREFIX) else Note(note.code, text)


def note_to_json(note: Note) -> dict[str, str]:
    """Return the JSON object that stands for a note in a manifest."""
    return {"code": note.code, "text": str(note)}


def _note_from_json(value: object) -> Note:
    match value:
        case {"code": str(code), "text": str(text)}:
            return Note(code, text)
    raise ValueError("A note needs a code and a text.")


StoredNote = Annotated[Note, PlainValidator(_note_from_json), PlainSerializer(note_to_json)]
"""A text that is written as `{"code": ..., "text": ...}`, and is read back as a `Note`."""
