"""Match file paths and column headers against patterns such as `{model}/seed_{seed}/*.json`.

`*` matches any text within one path component, and `**/` matches any number of folders. `{name}` matches like `*`, but
must not be empty, and captures the text under that name.
"""

import functools
import glob
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hypotest.plan.names import natural_sort_key
from hypotest.plan.paths import expand_variables, resolve_path
from hypotest.spec.errors import InputError

MAX_MATCHING_FILES = 200_000
# Matches `**/` at the start of a path component, one or more `*`, or a `{name}` that is not part of `${VAR}`.
_WILDCARD = re.compile(r"((?<![^/])\*\*/|\*+|(?<!\$)\{[^{}/]+\})")

Captures = dict[str, str]
"""The captured text for each `{name}` of a pattern."""
NamePredicate = Callable[[str], bool]
"""A function that returns whether the plan mentions a name. It is used to resolve ambiguous matches."""


class FileMatch(NamedTuple):
    """A file that matches a pattern.

    Attributes:
        path: The path of the file.
        relative_path: Its path relative to the last folder of the pattern that precedes any wildcard.
        captures: The text that each `{name}` in the pattern matched.
    """

    path: Path
    relative_path: str
    captures: Captures


class PathPattern(NamedTuple):
    """A path that may contain wildcards.

    Attributes:
        base_folder: The folder before the first path component that has a wildcard.
        relative_pattern: The rest of the pattern. If there is no wildcard, this is the file name.
    """

    base_folder: Path
    relative_pattern: str

    @classmethod
    def parse(cls, raw_pattern: str, folder: Path) -> "PathPattern":
        """Parse a pattern relative to the plan's `folder`. The name of an existing file is taken literally."""
        text = raw_pattern.replace("\\", "/")
        wildcard = _WILDCARD.search(text)
        if not wildcard or resolve_path(raw_pattern, folder).is_file():
            path = resolve_path(raw_pattern, folder)
            return cls(path.parent, path.name)
        wildcard_component_start = text.rfind("/", 0, wildcard.start()) + 1
        return cls(
            resolve_path(text[:wildcard_component_start], folder), expand_variables(text[wildcard_component_start:])
        )

    @property
    def path(self) -> Path:
        return self.base_folder / self.relative_pattern

    @property
    def has_wildcards(self) -> bool:
        return bool(_WILDCARD.search(self.relative_pattern)) and not self.path.is_file()

    def glob_names(self) -> Iterator[str]:
        """Yield the relative paths of the files that match when every capture is treated as `*`.

        Hidden files are skipped, and so are the `~$` lock files that Excel creates for open workbooks.
        """
        pieces = []
        for index, part in enumerate(_WILDCARD.split(self.relative_pattern)):
            is_literal = index % 2 == 0
            if is_literal:
                pieces.append(glob.escape(part))
            else:
                pieces.append(part if part == "**/" else "\0")  # The null character stands in for "*".
        # Adjacent wildcards must become a single "*", because "**" would be recursive.
        query = re.sub("\0+", "*", "".join(pieces))
        for name in glob.iglob(query, root_dir=self.base_folder, recursive=True):  # noqa: PTH207 (Path.glob finds hidden files)
            path = self.base_folder / name
            if not path.name.startswith("~$") and path.is_file():
                yield name.replace(os.sep, "/")

    def find_paths(self) -> list[Path]:
        """Return the matching files in natural order, without working out their captures."""
        if not self.has_wildcards:
            return [self.path] if self.path.is_file() else []
        return [self.base_folder / name for name in sorted(self.glob_names(), key=natural_sort_key)]

    def find_matches(self, is_mentioned_in_plan: NamePredicate = lambda name: False) -> list[FileMatch]:
        """Return the matching files with their captures, in natural order.

        A file that is reached twice with the same captures, for example through a `latest` symlink, is listed once.
        """
        if not self.has_wildcards:
            return [FileMatch(self.path, self.relative_pattern, {})] if self.path.exists() else []
        names = list(itertools.islice(self.glob_names(), MAX_MATCHING_FILES + 1))
        if len(names) > MAX_MATCHING_FILES:
            problem = f"over {MAX_MATCHING_FILES:,} files match {self.path}."
            raise InputError(
                problem, "Use a narrower pattern, or merge the files into fewer.", code="too_many_matching_files"
            )
        unique_matches: dict[object, FileMatch] = {}
        for name, captures in match_captures(
            self.relative_pattern, sorted(names, key=natural_sort_key), is_mentioned_in_plan, separator="/"
        ).items():
            path = self.base_folder / name
            status = path.stat()
            # Some file systems report every inode number as 0.
            identity = (status.st_dev, status.st_ino or name, *captures.values())
            unique_matches.setdefault(identity, FileMatch(path, name, captures))
        return list(unique_matches.values())


def capture_names(pattern: str) -> list[str]:
    """Return the names of the `{name}` captures in a pattern."""
    return [part[1:-1].strip() for part in _WILDCARD.findall(pattern) if part.startswith("{")]


def match_captures(
    pattern: str, texts: Sequence[str], is_mentioned_in_plan: NamePredicate, separator: str = "\0"
) -> dict[str, Captures]:
    """Match texts against a pattern and return their captures.

    A text may match in several ways, which are called parses. For example, `{model}_{condition}` can split `a_b_c` at
    either underscore. The first preference is a parse in which `{seed}` is a whole number, the second is one that
    captures names that the plan mentions, and the third is one that leaves the least text to `*`.

    Args:
        pattern: A pattern with `*`, `**/` and `{name}` wildcards.
        texts: The paths or headers to match.
        is_mentioned_in_plan: Returns whether the plan mentions a name.
        separator: A character that neither `*` nor a capture can match. The default occurs in no text.

    Returns:
        The captures of each text that matches.

    Raises:
        InputError: If the equally good parses of a text disagree on the seed, or on more than one capture.
    """
    parts = _WILDCARD.split(pattern)
    is_mentioned_in_plan = functools.cache(is_mentioned_in_plan)

    def mentioned_length(parse: Captures) -> int:
        """Return the total length of the captured values that the plan mentions."""
        return sum(len(value) for name, value in parse.items() if name != "seed" and is_mentioned_in_plan(value))

    parses_by_text = {}
    for text in texts:
        parses = _find_parses(parts, text, separator, integer_seed=True) or _find_parses(parts, text, separator)
        if parses:
            parses_by_text[text] = parses
    any_text_has_plan_name = any(mentioned_length(parse) for parses in parses_by_text.values() for parse in parses)

    captures_by_text = {}
    for text, parses in parses_by_text.items():
        best_length = max(map(mentioned_length, parses))
        candidates = [parse for parse in parses if mentioned_length(parse) == best_length]
        # The parse that captures the most text leaves the least to `*`.
        best_parse, *other_parses = sorted(candidates, key=lambda parse: -len("".join(parse.values())))
        ambiguous_names = {name for parse in other_parses for name in parse if parse[name] != best_parse[name]}
        is_ambiguous = len(ambiguous_names) > 1 or "seed" in ambiguous_names
        # If other texts contain names from the plan and this one has none, the plan does not use this text.
        may_be_used = best_length > 0 or not any_text_has_plan_name
        if is_ambiguous and may_be_used:
            remedy = (
                "Replace a wildcard in the pattern with literal text, or rename the file or column so that it matches "
                "in only one way."
            )
            problem = (
                f'"{text}" matches the pattern "{pattern}" in more than one way: with {_format_parse(best_parse)}, '
                f"or with {_format_parse(other_parses[0])}."
            )
            raise InputError(problem, remedy, code="ambiguous_pattern")
        captures_by_text[text] = best_parse
    return captures_by_text


def _format_parse(parse: Captures) -> str:
    return ", ".join(f'{name} "{value}"' for name, value in parse.items())


def _find_parses(parts: Sequence[str], text: str, separator: str, integer_seed: bool = False) -> list[Captures]:
    """Return the captures of every way in which `text` matches a pattern.

    `parts` is the pattern split into alternating literals and wildcards, starting and ending with a literal. With
    `integer_seed`, `{seed}` matches only a whole number, with no further digit on either side.
    """
    if not (text.startswith(parts[0]) and text.endswith(parts[-1])):
        return []
    # A state is a position in the text and the captures made so far. The dict serves as an ordered set.
    states: dict[tuple[int, tuple[tuple[str, str], ...]], None] = {(len(parts[0]), ()): None}
    for wildcard, literal in zip(parts[1::2], parts[2::2], strict=True):
        name = wildcard[1:-1].strip() if wildcard.startswith("{") else ""
        min_length = 1 if name else 0
        previous_states = states
        states = {}
        for start, captures in previous_states:
            end = text.find(literal, start + min_length)
            while end >= 0:
                value = text[start:end]
                if name == "seed" and integer_seed:
                    has_adjacent_digit = text[start - 1 : start].isdigit() or text[end : end + 1].isdigit()
                    fits = value.isdigit() and not has_adjacent_digit
                elif wildcard == "**/":
                    fits = not value or value.endswith("/")
                else:
                    fits = separator not in value
                # A name that occurs twice in the pattern must capture the same text both times.
                if fits and dict(captures).get(name, value) == value:
                    new_captures = (*captures, (name, value)) if name else captures
                    states[end + len(literal), new_captures] = None
                end = text.find(literal, end + 1)
    return [dict(captures) for end, captures in states if end == len(text)]
