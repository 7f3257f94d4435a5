"""The errors that hypotest raises, and helpers that tie an error to a location in the plan.

Code that finds a mistake usually knows only the nearest key. As the error propagates, each enclosing
`locate_errors_under` block prepends its own keys. `PlanFile` finally turns the full key path into a file name and line
number.
"""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from hypotest.spec.formatting import format_list

KeyPath = tuple[str | int, ...]
"""A location in a plan, as the keys that lead to it, such as `("hypotheses", "asymmetry", "predict")`."""


class SourceExcerpt(NamedTuple):
    """A line of text to print under an error message, with the characters from `start` to `end` underlined."""

    text: str
    start: int
    end: int


class HypotestError(Exception):
    """Base class of every error that hypotest raises on purpose.

    Catch this class to handle `InputError`, `RunError` and `TrialsOnly` together. The string form of each is a message
    meant for the user.

    Args:
        message: The message.
        code: A short name for this kind of error, such as `"unknown_condition"`.

    Attributes:
        code: The kind of error. Programs should test this, because the wording of messages may change.

    Examples:
        >>> import hypotest
        >>> try:
        ...     hypotest.check("missing.yaml")
        ... except hypotest.HypotestError as error:
        ...     print(error.code)
        file_not_found
    """

    def __init__(self, message: str, *, code: str = "error") -> None:
        super().__init__(message)
        self.code = code


class RunError(HypotestError):
    """The plan is valid, but the work could not be finished.

    The command line prints the message and exits with status 1.
    """


class TrialsOnly(HypotestError):
    """The trials were run and stored, but the libraries needed to analyse them are not installed.

    This is not a failure. Copy the trials folder, the plan and its lock to a full installation, and run `hypotest
    report` there (or `hypotest check` after a pilot). The command line exits with status 0.
    """


class InputError(HypotestError):
    """The plan, or a file that it names, contains a mistake.

    The string form gives the file and line, the problem, the offending text and the remedy. The command line prints it
    and exits with status 2.

    Args:
        problem: A sentence that says what is wrong.
        remedy: One or more sentences that say how to fix it.
        code: A short name for this kind of mistake.
        where: The keys that lead to the mistake in the plan. `file` and `line` are looked up from them.
        quote: The offending line, and the part of it to underline.
        file: The file that contains the mistake, if it is known already.
        line: The line number in that file, counted from 1.

    Attributes:
        problem: What is wrong.
        remedy: How to fix it. May be empty.
        where: The keys that lead to the mistake, or None if it has no location in the plan.
        quote: The offending line, or None.
        file: The path of the file, or None.
        line: The line number, or None.
        placed: Whether `where` is complete, which means that it starts at the top level of the plan.

    Examples:
        >>> import pathlib
        >>> import hypotest
        >>> _ = pathlib.Path("typo.yaml").write_text("{format: 1, titel: My study}")
        >>> try:
        ...     hypotest.check("typo.yaml")
        ... except hypotest.InputError as error:
        ...     print(error.code, "on line", error.line)
        unknown_key on line 1
    """

    def __init__(
        self,
        problem: str,
        remedy: str = "",
        *,
        code: str = "error",
        where: KeyPath | None = None,
        quote: SourceExcerpt | None = None,
        file: object = None,
        line: int | None = None,
    ) -> None:
        super().__init__(problem, code=code)
        self.problem = problem
        self.remedy = remedy
        self.where = where
        self.quote = quote
        self.file = None if file is None else str(file)
        self.line = line
        self.placed = False  # This becomes True once `where` is the full key path from the top of the plan.

    def at(self, *where: str | int) -> "InputError":
        """Set the full key path of the error and return the error. `locate_errors_under` will not change it."""
        self.where = where
        self.placed = True
        return self

    def __str__(self) -> str:
        location = "".join(f"{part}:" for part in (self.file, self.line) if part is not None)
        lines = [f"{location} {self.problem}".lstrip()]
        if self.quote:
            text, start, end = self.quote
            lines += [f"  {text}", "  " + " " * start + "^" * max(1, end - start)]
        return "\n".join([*lines, self.remedy]).rstrip()


@contextmanager
def locate_errors_under(*where: str | int) -> Iterator[None]:
    """Prepend the keys `where` to the key path of any `InputError` raised in the block, unless it is complete."""
    try:
        yield
    except InputError as error:
        if not error.placed:
            error.where = (*where, *(error.where or ()))
        raise


@contextmanager
def locate_errors_at(*where: str | int) -> Iterator[None]:
    """Like `locate_errors_under`, but also mark the key path as complete, so that enclosing blocks do not extend it."""
    try:
        yield
    except InputError as error:
        if not error.placed:
            error.at(*where, *(error.where or ()))
        raise error from None


def suggest_choices(unknown_name: object, choices: Iterable[str], introduction: str) -> str:
    """Return a remedy for an unknown name: "Did you mean ...?" if a choice is close, then the list of choices."""
    names = list(dict.fromkeys(choices))
    by_lowercase = {name.casefold(): name for name in names}
    close_matches = difflib.get_close_matches(str(unknown_name).casefold(), by_lowercase, n=1)
    guess = f'Did you mean "{by_lowercase[close_matches[0]]}"? ' if close_matches else ""
    return f"{guess}{introduction}: {format_list(names) or 'none'}."
