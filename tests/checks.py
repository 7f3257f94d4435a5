"""Assertions on errors and notes by their code and the facts that they state, so that their wording is free to change.

A fact is a name, number, path or option that the message must contain. A compiled pattern is searched for.
"""

import re
from contextlib import contextmanager

import pytest

import hypotest


def states(text, *facts):
    """Return whether the text contains every fact."""
    return all(fact.search(text) if isinstance(fact, re.Pattern) else str(fact) in text for fact in facts)


@contextmanager
def raises(code, *facts, kind=hypotest.InputError):
    """Require that the block raises an error with this code and these facts. Yields pytest's `ExceptionInfo`."""
    with pytest.raises(kind) as caught:
        yield caught
    assert caught.value.code == code, f"{caught.value.code}: {caught.value}"
    assert states(str(caught.value), *facts), f"{facts} are not all in: {caught.value}"


def codes(notes):
    """Return the codes of the notes, in order."""
    return [note.code for note in notes]


def find_note(notes, code, *facts):
    """Require a note with this code and these facts, and return the first one."""
    notes = list(notes)
    matching = [note for note in notes if note.code == code and states(note, *facts)]
    assert matching, f"no {code} note with {facts} among {[(note.code, str(note)) for note in notes]}"
    return matching[0]
