"""Keep the codes of notes when they are written to a file, and give a code to notes that were stored without one."""

import zlib
from typing import Annotated

from pydantic import PlainSerializer, PlainValidator

from hypotest.spec.notes import Note

_DERIVED_CODE_PREFIX = "uncoded_"


def note_from_uncoded_text(text: str) -> Note:
    """Return a note for a text that an earlier format stored without a code.

    The report groups notes by their code. The code is a checksum of the last sentence, so that warnings which end in
    the same advice are grouped together.
    """
    last_sentence = text.rpartition(". ")[2]
    checksum = zlib.crc32(last_sentence.encode(errors="backslashreplace"))
    return Note(f"{_DERIVED_CODE_PREFIX}{checksum:08x}", text)


def reword_note(note: Note, text: str) -> Note:
    """Return a note of the same kind with another text.

    An anonymous report removes private words from a note's text. If the note's code is a checksum of that text, it is
    computed again, because the old checksum would let a reader test guesses about the removed words.
    """
    return note_from_uncoded_text(text) if note.code.startswith(_DERIVED_CODE_PREFIX) else Note(note.code, text)


def note_to_json(note: Note) -> dict[str, str]:
    """Return the JSON object that stands for a note in a manifest."""
    return {"code": note.code, "text": str(note)}


def _note_from_json(value: object) -> Note:
    match value:
        case {"code": str(code), "text": str(text)}:
            return Note(code, text)
    raise ValueError("A note needs a code and a text.")


StoredNote = Annotated[Note, PlainValidator(_note_from_json), PlainSerializer(note_to_json)]
"""The type of a `Note` field that is written to JSON as `{"code": ..., "text": ...}`."""
