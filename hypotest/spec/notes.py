"""The type of the remarks that hypotest makes about a study: notes, warnings and the reasons for a verdict."""

from typing import Self


class Note(str):
    """A message for the user, together with a code that names its kind.

    A note is a string, so it can be printed and searched like one. Programs, tests and the report tell kinds of notes
    apart by `code`, because the wording may change. Joining or formatting a note gives a plain string without a code.

    Attributes:
        code: A short name that all notes of one kind share, such as `"identical_seeds"`.
    """

    code: str

    def __new__(cls, code: str, text: str) -> Self:
        """Create a note of the kind `code`."""
        note = super().__new__(cls, text)
        note.code = code
        return note

    def __getnewargs__(self) -> tuple[str, str]:  # type: ignore[override]
        # Notes are pickled when worker processes send them back.
        return self.code, str(self)
