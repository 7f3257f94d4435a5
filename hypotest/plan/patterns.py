"""Patterns over paths and headers: `*` stands for anything, and `{name}` captures it."""

import functools
import glob
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hypotest.plan.names import natural
from hypotest.plan.paths import expand, with_variables
from hypotest.spec.errors import InputError

MOST_FILES = 200_000
_WILD = re.compile(r"((?<![^/])\*\*/|\*+|(?<!\$)\{[^{}/]+\})")

Captures = dict[str, str]
IsNamed = Callable[[str], bool]
"""Whether the plan writes this name."""


class Match(NamedTuple):
    path: Path
    name: str
    """Its path from the last folder that the pattern spells out."""
    captures: Captures


class PathPattern(NamedTuple):
    """`tail` is the part that starts with the first wildcard's folder or file. Without one, it is the file's name."""

    root: Path
    tail: str

    @classmethod
    def of(cls, written: str, folder: Path) -> "PathPattern":
        wild = _WILD.search(text := written.replace("\\", "/"))
        if not wild or expand(written, folder).is_file():
            path = expand(written, folder)
            return cls(path.parent, path.name)
        start = text.rfind("/", 0, wild.start()) + 1
        return cls(expand(text[:start], folder), with_variables(text[start:]))

    @property
    def path(self) -> Path:
        return self.root / self.tail

    @property
    def is_wild(self) -> bool:
        return bool(_WILD.search(self.tail)) and not self.path.is_file()

    def names(self) -> Iterator[str]:
        """The files that may match, without hidden ones and the lock files of open workbooks."""
        parts = _WILD.split(self.tail)
        wild = "".join((p if p == "**/" else "\0") if i % 2 else glob.escape(p) for i, p in enumerate(parts))
        wild = re.sub("\0+", "*", wild)
        for name in glob.iglob(wild, root_dir=self.root, recursive=True):  # noqa: PTH207 (Path.glob takes hidden ones)
            if not (path := self.root / name).name.startswith("~$") and path.is_file():
                yield name.replace(os.sep, "/")

    def paths(self) -> list[Path]:
        """The files that match, whatever their captures."""
        if not self.is_wild:
            return [self.path] if self.path.is_file() else []
        return [self.root / name for name in sorted(self.names(), key=natural)]

    def matches(self, is_named: IsNamed = lambda name: False) -> list[Match]:
        """The files in the order of their names. One that a link leads to again, such as `latest`, counts once."""
        if not self.is_wild:
            return [Match(self.path, self.tail, {})] if self.path.exists() else []
        if len(names := list(itertools.islice(self.names(), MOST_FILES + 1))) > MOST_FILES:
            problem = f"over {MOST_FILES:,} files match {self.path}."
            raise InputError(problem, "Narrow the pattern, or join the files into fewer.")
        found: dict[object, Match] = {}
        for name, captures in captured(self.tail, sorted(names, key=natural), is_named, "/").items():
            status = (path := self.root / name).stat()
            found.setdefault((status.st_dev, status.st_ino or name, *captures.values()), Match(path, name, captures))
        return list(found.values())


def capture_names(pattern: str) -> list[str]:
    return [part[1:-1].strip() for part in _WILD.findall(pattern) if part.startswith("{")]


def captured(pattern: str, texts: Sequence[str], is_named: IsNamed, separator: str = "\0") -> dict[str, Captures]:
    """The captures of each text that matches. None of them holds the `separator`.

    Where a text can be parted in several ways, a seed is a whole number, a name that the plan writes is taken as one,
    and a capture takes what it can from a `*`.
    """
    parts, is_named = _WILD.split(pattern), functools.cache(is_named)

    def length_named(way: Captures) -> int:
        return sum(len(value) for name, value in way.items() if name != "seed" and is_named(value))

    ways = {
        text: own for text in texts if (own := _ways(parts, text, separator, True) or _ways(parts, text, separator))
    }
    is_about_names = any(length_named(way) for own in ways.values() for way in own)
    found = {}
    for text, own in ways.items():
        most = max(map(length_named, own))
        first, *others = sorted((w for w in own if length_named(w) == most), key=lambda w: -len("".join(w.values())))
        open_names = {name for way in others for name in way if way[name] != first[name]}
        if (len(open_names) > 1 or "seed" in open_names) and (most or not is_about_names):
            one, other = (", ".join(f'{name} "{value}"' for name, value in way.items()) for way in (first, others[0]))
            remedy = "Spell more of it out in the pattern, or rename it so that only one way is left."
            raise InputError(f'under "{pattern}", "{text}" may have {one}, or {other}.', remedy)
        found[text] = first
    return found


def _ways(parts: Sequence[str], text: str, separator: str, whole_seed: bool = False) -> list[Captures]:
    """`parts` are plain text and wildcards in turn."""
    if not (text.startswith(parts[0]) and text.endswith(parts[-1])):
        return []
    reached: dict[tuple[int, tuple[tuple[str, str], ...]], None] = {(len(parts[0]), ()): None}
    for wild, after in zip(parts[1::2], parts[2::2], strict=True):
        name, before, reached = wild[1:-1].strip() if wild.startswith("{") else "", reached, {}
        for start, way in before:
            end = text.find(after, start + bool(name))
            while end >= 0:
                value = text[start:end]
                fits = value[-1:] in ("", "/") if wild == "**/" else separator not in value
                if name == "seed" and whole_seed:
                    fits = value.isdigit() and not (text[start - 1 : start].isdigit() or text[end : end + 1].isdigit())
                if fits and dict(way).get(name, value) == value:
                    reached[end + len(after), (*way, (name, value)) if name else way] = None
                end = text.find(after, end + 1)
    return [dict(way) for end, way in reached if end == len(text)]
