"""Options of a command: the user's own program, which is run once for each seed."""

import json
import re
import shlex
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from hypotest.spec.options import Arguments, Options, option

PLACEHOLDER = re.compile(r"\{(\{[^\W\d][\w.-]*\})\}|(?<!\$)\{([^\W\d][\w.-]*)\}")
"""A name in braces. In double braces it stands for itself in single ones."""


@dataclass(frozen=True, kw_only=True)
class Command(Options):
    """A program of your own, in any language. It runs once a seed, in the plan's folder, without a shell."""

    command: str = option(
        "The program and its arguments, in which {seed}, {out} and options are filled in", min_length=1
    )
    options: dict[str, Any] | None = option("Values for other names in braces; null leaves the argument out", None)
    code: tuple[str, ...] = option("Source files, folders or patterns that count even if no run reads them", ())
    inputs: tuple[str, ...] = option('The same for data, which need not exist yet; "!NAME" leaves an input out', ())
    timeout: float | None = option("The seconds after which a run is stopped, and has failed", None, gt=0)

    def __post_init__(self) -> None:
        self._freeze_arguments()

    @property
    def meaning(self) -> Hashable:
        """What it does, whatever its time limit and whichever files are locked."""
        return self.command, Arguments(self.options or {})

    @property
    def takes_seed(self) -> bool:
        return "seed" in placeholders(self.command)

    def arguments(self, seed: int, out: str) -> list[str]:
        """The command is parted before values are filled in, so each stays within its argument."""
        values = self.values(seed, out)
        words = (word for word in shlex.split(self.command) if all(values[n] is not None for n in placeholders(word)))
        return [filled(word, values) for word in words]

    def values(self, seed: int, out: str) -> dict[str, Any]:
        return {**(self.options or {}), "seed": seed, "out": out}


def placeholders(text: str) -> list[str]:
    return [name for _, name in PLACEHOLDER.findall(text) if name]


def filled(text: str, values: Mapping[str, Any]) -> str:
    """The text with the values that there are. All but text are written as JSON."""

    def value(match: re.Match[str]) -> str:
        given = values.get(match[2], match[1] or match[0])
        return given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)

    return PLACEHOLDER.sub(value, text)
