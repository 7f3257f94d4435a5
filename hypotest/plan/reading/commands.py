"""A model's command, with what can be wrong in its text."""

import itertools
import json
import re
import shlex
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

from hypotest.plan.reading.validation import mapping, validate
from hypotest.spec.commands import Command, placeholders
from hypotest.spec.errors import InputError, blame, suggest

KEYS = ("command", "options", "code", "inputs", "timeout")
_OPERATOR = re.compile(r"[|&;]{1,2}|[12&]?>{1,2}(&[12])?|<")
_SHELLS = ("sh", "bash", "zsh", "dash", "ksh", "fish")


def read_command(entry: dict[str, Any], output: str, owner: str) -> tuple[Command, dict[str, Any]]:
    """The command, and those of the entry's options that neither it nor the path of its `output` names."""
    with blame("command"):
        words = _words(entry["command"], owner)
    with blame("options"):
        options = mapping(entry.get("options"), None, f'"options" of {owner}')
    for name in options.keys() & {"seed", "out"}:
        raise InputError(
            f'hypotest fills in "{name}" itself.', "Rename or remove this option.", where=("options", name)
        )
    names = dict.fromkeys(name for word in words for name in placeholders(word))
    for name in (name for name in names if name not in (*options, "seed", "out")):
        remedy = suggest(name, ["seed", "out", *options], "It may hold") + ' Give others under "options:".'
        problem = f"the command of {owner} holds {{{name}}}, which has no value."
        raise InputError(problem, f"{remedy} For the braces themselves, write {{{{{name}}}}}.", where=("command",))
    for flag, word in itertools.pairwise(words):
        if re.fullmatch(r"--?[\w-]+", flag) and any(options.get(name, "") is None for name in placeholders(word)):
            problem = f'in the command of {owner}, null leaves "{word}" out, but not the "{flag}" before it.'
            remedy = f'If they belong together, write {flag}={word}. Otherwise put "{word}" elsewhere.'
            raise InputError(problem, remedy, where=("command",))
    if "{out}" in output and ("out" not in names or not output.replace("\\", "/").startswith("{out}/")):
        problem = f'{owner} looks for "{output}", but its command does not get {{out}}, or the path starts elsewhere.'
        remedy = "Pass the folder on, as in --out {out}. Or give the path that the program writes to by itself."
        raise InputError(problem, remedy, where=("command",))
    given = {key: entry[key] for key in KEYS if key in entry}
    given |= {"command": _joined(words), "options": {name: options[name] for name in options if name in names}}
    return validate(Command, given, owner), {name: value for name, value in options.items() if name not in names}


def refuse_unused(options: Iterable[str], owner: str) -> None:
    for name in options:
        problem = f"the command of {owner} does not hold {{{name}}}, so that option would do nothing."
        raise InputError(problem, f"Pass it on, as in --{name} {{{name}}}, or remove it.", where=("options", name))


def _words(given: Any, owner: str) -> list[str]:
    """A list gives the arguments as they are. Text is parted as a shell would, and nothing else is done to it."""
    if isinstance(given, list):  # in which YAML reads a bare {seed} as a mapping
        given = [f"{{{next(iter(w))}}}" if isinstance(w, dict) and list(w.values()) == [None] else w for w in given]
        words = [word if isinstance(word, str) else json.dumps(word) for word in given]
    elif isinstance(given, str):
        lexer = shlex.shlex(re.sub(r"\\\s*\n|(?<=\s)\\(?=\s)", " ", given), posix=True)
        lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""  # backslashes part Windows' folders
        try:
            words = list(lexer)
        except ValueError:
            raise InputError(f"a quote in the command of {owner} is never closed.", "Close it.") from None
        for word in (word for word in words if _OPERATOR.fullmatch(word) and word in given.split()):
            remedy = "Put the steps into a script, and name that. What the program prints is kept in a log anyway."
            raise InputError(f'the command of {owner} holds "{word}", but it runs without a shell.', remedy)
    else:
        words = []
    if not words or any("\0" in word for word in words):
        raise InputError(f"{owner} has no command.", "Write it as you would type it: python train.py --seed {seed}.")
    if re.match(r"\w+=", words[0]):
        problem = f"the command of {owner} starts with a variable, but it runs without a shell."
        raise InputError(problem, f'Put "env" in front: env {words[0]} ...')
    for shell, flag, script in zip(words, words[1:], words[2:], strict=False):
        if PurePath(shell).name in _SHELLS and re.fullmatch(r"-[a-z]*c", flag) and placeholders(script):
            remedy = f"""Pass them as arguments: {shell} -c 'train "$1"' - {{seed}}. Or put the steps into a script."""
            raise InputError(f"the command of {owner} fills values into text that a shell would run.", remedy)
    return words


def _joined(words: list[str]) -> str:
    return " ".join(word if re.fullmatch(r"""[^\s'"\\]+""", word) else shlex.quote(word) for word in words)
