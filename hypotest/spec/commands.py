"""Options of a command: a program of the user's that hypotest runs once per seed."""

import json
import re
import shlex
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from hypotest.spec.options import HashableArguments, Options, option

PLACEHOLDER = re.compile(r"\{(\{[^\W\d][\w.-]*\})\}|(?<!\$)\{([^\W\d][\w.-]*)\}")
"""Matches `{name}`, and the escape `{{name}}`, which stands for the literal text `{name}`. It skips `${name}`."""
STANDARD_OUTPUT_PATH = "{out}/printed-output.txt"
"""Where hypotest saves what a command has printed, if the results are to be read from that text.

That is so if the plan's `results` for the command give a pattern for lines of text (`line`), but no file (`path`).
"""


@dataclass(frozen=True, kw_only=True)
class CommandOptions(Options):
    """Your own program, in any language. It is run once per seed, in the plan's folder, without a shell."""

    command: str = option(
        "The program and its arguments. {seed} is replaced by the seed, {out} by the run's output folder, and {NAME} "
        'by the value of NAME under "options"',
        min_length=1,
    )
    options: dict[str, Any] | None = option(
        "The values of the command's other placeholders. If a value is null, the argument that contains it is left out",
        None,
    )
    code: tuple[str, ...] = option(
        "Source files, folders or patterns to lock as inputs, even if no run is observed to read them", ()
    )
    inputs: tuple[str, ...] = option(
        'Data files, folders or patterns to lock as inputs. They need not exist yet. An entry "!NAME" excludes an '
        "input",
        (),
    )
    timeout: float | None = option(
        "The number of seconds after which a run is stopped and counts as failed", None, gt=0
    )

    def __post_init__(self) -> None:
        self._make_options_hashable()

    @property
    def identity_key(self) -> Hashable:
        """A key for what the command computes. It ignores the timeout and the lists of files to lock."""
        return self.command, HashableArguments(self.options or {})

    @property
    def takes_seed(self) -> bool:
        """Whether the command line contains `{seed}`."""
        return "seed" in find_placeholders(self.command)

    def build_argv(self, seed: int, out: str) -> list[str]:
        """Return the argument list for one run, which writes to the folder `out`.

        The command is split before placeholders are filled in, so a value with spaces stays one argument. An argument
        is dropped if the value of any of its placeholders is None.
        """
        values = self.placeholder_values(seed, out)
        argv = []
        for word in shlex.split(self.command):
            if all(values[name] is not None for name in find_placeholders(word)):
                argv.append(fill_placeholders(word, values))
        return argv

    def placeholder_values(self, seed: int, out: str) -> dict[str, Any]:
        """Return the value of each placeholder for one run."""
        return {**(self.options or {}), "seed": seed, "out": out}


def find_placeholders(text: str) -> list[str]:
    """Return the names of the `{name}` placeholders in `text`."""
    return [name for _, name in PLACEHOLDER.findall(text) if name]


def fill_placeholders(text: str, values: Mapping[str, Any]) -> str:
    """Replace the placeholders in `text` with their values.

    Values other than strings are written as JSON. A placeholder that has no value is left as it is.
    """

    def substitute(match: re.Match[str]) -> str:
        escaped_text, name = match.groups()
        replacement = values.get(name, escaped_text or match.group())
        return replacement if isinstance(replacement, str) else json.dumps(replacement, ensure_ascii=False)

    return PLACEHOLDER.sub(substitute, text)
