"""The errors that hypotest raises, and how they get their place in a plan."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from hypotest.spec.wording import listing

Where = tuple[str | int, ...]
"""A place in a plan, as the keys that lead to it: `("hypotheses", "asymmetry", "predict")`."""


class Quote(NamedTuple):
    """A line to show under a message, with the characters from `start` to `end` marked."""

    text: str
    start: int
    end: int


class HypotestError(Exception):
    """Base of every error that hypotest raises on purpose."""


class RunError(HypotestError):
    """The input was sound, but the work could not be finished. The command line exits with 1."""


class TrialsOnly(HypotestError):
    """The trials are stored, but the libraries that judge them are not here. The command line exits with 0."""


class InputError(HypotestError):
    """A plan, or a file that it names, has a mistake. The command line exits with 2.

    Code that finds the mistake gives `where`; the plan's source turns that into `file` and `line`.
    """

    def __init__(
        self,
        problem: str,
        remedy: str = "",
        *,
        where: Where | None = None,
        quote: Quote | None = None,
        file: object = None,
        line: int | None = None,
    ) -> None:
        super().__init__(problem)
        self.problem = problem
        self.remedy = remedy
        self.where = where
        self.quote = quote
        self.file = None if file is None else str(file)
        self.line = line
        self.placed = False

    def at(self, *where: str | int) -> "InputError":
        """Fix the place, counted from the top of the plan, so that `blame` leaves it alone."""
        self.where, self.placed = where, True
        return self

    def __str__(self) -> str:
        place = "".join(f"{part}:" for part in (self.file, self.line) if part is not None)
        lines = [f"{place} {self.problem}".lstrip()]
        if self.quote:
            text, start, end = self.quote
            lines += [f"  {text}", "  " + " " * start + "^" * max(1, end - start)]
        return "\n".join([*lines, self.remedy]).rstrip()


@contextmanager
def blame(*where: str | int) -> Iterator[None]:
    """Put input errors raised inside under `where`, in front of any place that they already name."""
    try:
        yield
    except InputError as error:
        if not error.placed:
            error.where = (*where, *(error.where or ()))
        raise


@contextmanager
def placing(*where: str | int) -> Iterator[None]:
    """Put input errors raised inside under `where`, counted from the top of the plan, whatever `blame` is around."""
    try:
        yield
    except InputError as error:
        raise error if error.placed else error.at(*where, *(error.where or ())) from None


def suggest(given: object, choices: Iterable[str], introduction: str) -> str:
    """A remedy for an unknown name: the nearest choice, if any is near, then all of them."""
    names = list(dict.fromkeys(choices))
    folded = {name.casefold(): name for name in names}
    near = difflib.get_close_matches(str(given).casefold(), folded, n=1)
    guess = f'Did you mean "{folded[near[0]]}"? ' if near else ""
    return f"{guess}{introduction}: {listing(names) or 'none'}."
