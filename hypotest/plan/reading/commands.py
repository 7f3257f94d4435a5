"""Read a model's `command`, and reject command lines that would not do what their author expects.

Commands run without a shell, so most of the checks look for shell syntax.
"""

import itertools
import json
import re
import shlex
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

from hypotest.plan.reading.validation import require_mapping, validate_options
from hypotest.spec.commands import CommandOptions, find_placeholders
from hypotest.spec.errors import InputError, errors_under, suggest_choices

COMMAND_KEYS = ("command", "options", "code", "inputs", "timeout")
_SHELL_OPERATOR = re.compile(r"[|&;]{1,2}|[12&]?>{1,2}(&[12])?|<")
_SHELLS = ("sh", "bash", "zsh", "dash", "ksh", "fish")


def read_command(entry: dict[str, Any], output: str, owner: str) -> tuple[CommandOptions, dict[str, Any]]:
    """Read the command of a model's entry.

    Args:
        entry: The model's raw options.
        output: The path from which the command's results or checkpoint will be read.
        owner: How messages refer to the model.

    Returns:
        The command, and the entry's `options` for which the command line has no placeholder.

    Raises:
        InputError: If the command line is malformed, or does not agree with the options or with `output`.
    """
    with errors_under("command"):
        words = _split_command(entry["command"], owner)
    with errors_under("options"):
        options = require_mapping(entry.get("options"), keys=None, owner=f'"options" of {owner}')
    reserved_names = options.keys() & {"seed", "out"}
    if reserved_names:
        name = next(iter(reserved_names))
        raise InputError(
            f'hypotest fills in "{name}" itself.',
            "Rename or remove this option.",
            code="reserved_option_name",
            where=("options", name),
        )
    placeholder_names = dict.fromkeys(name for word in words for name in find_placeholders(word))
    undefined_names = [name for name in placeholder_names if name not in (*options, "seed", "out")]
    if undefined_names:
        name = undefined_names[0]
        remedy = suggest_choices(name, ["seed", "out", *options], "It may hold") + ' Give others under "options:".'
        problem = f"the command of {owner} holds {{{name}}}, which has no value."
        raise InputError(
            problem,
            f"{remedy} For the braces themselves, write {{{{{name}}}}}.",
            code="undefined_placeholder",
            where=("command",),
        )
    for flag, word in itertools.pairwise(words):
        is_left_out = any(name in options and options[name] is None for name in find_placeholders(word))
        if re.fullmatch(r"--?[\w-]+", flag) and is_left_out:
            problem = f'in the command of {owner}, null leaves "{word}" out, but not the "{flag}" before it.'
            remedy = f'If they belong together, write {flag}={word}. Otherwise put "{word}" elsewhere.'
            raise InputError(problem, remedy, code="flag_without_value", where=("command",))
    if "{out}" in output and ("out" not in placeholder_names or not output.replace("\\", "/").startswith("{out}/")):
        problem = f'{owner} looks for "{output}", but its command does not get {{out}}, or the path starts elsewhere.'
        remedy = "Pass the folder on, as in --out {out}. Or give the path that the program writes to by itself."
        raise InputError(problem, remedy, code="output_folder_not_passed", where=("command",))
    used_options = {name: value for name, value in options.items() if name in placeholder_names}
    unused_options = {name: value for name, value in options.items() if name not in placeholder_names}
    values = {key: entry[key] for key in COMMAND_KEYS if key in entry}
    values |= {"command": _join_command(words), "options": used_options}
    return validate_options(CommandOptions, values, owner), unused_options


def reject_unused_options(options: Iterable[str], owner: str) -> None:
    """Raise `InputError` unless `options`, the names of the options that the command does not use, is empty."""
    name = next(iter(options), None)
    if name is not None:
        problem = f"the command of {owner} does not hold {{{name}}}, so that option would do nothing."
        raise InputError(
            problem,
            f"Pass it on, as in --{name} {{{name}}}, or remove it.",
            code="unused_command_option",
            where=("options", name),
        )


def _list_item_to_argument(item: Any) -> str:
    """Convert one item of a command that is written as a YAML list to text."""
    if isinstance(item, dict) and list(item.values()) == [None]:  # YAML reads an unquoted {seed} as a mapping.
        return f"{{{next(iter(item))}}}"
    return item if isinstance(item, str) else json.dumps(item)


def _split_command(command: Any, owner: str) -> list[str]:
    """Return the arguments of a command. A list is taken as it is. Text is split as by a shell, with no expansion."""
    if isinstance(command, list):
        words = [_list_item_to_argument(item) for item in command]
    elif isinstance(command, str):
        # Remove the backslashes that continue a line, including those whose line break YAML has folded into a space.
        without_continuations = re.sub(r"\\\s*\n|(?<=\s)\\(?=\s)", " ", command)
        lexer = shlex.shlex(without_continuations, posix=True)
        lexer.whitespace_split = True
        lexer.commenters = ""
        lexer.escape = ""  # A backslash is a path separator on Windows.
        try:
            words = list(lexer)
        except ValueError:
            raise InputError(
                f"a quote in the command of {owner} is never closed.", "Close it.", code="unclosed_quote"
            ) from None
        for word in words:
            if _SHELL_OPERATOR.fullmatch(word) and word in command.split():  # A quoted operator is a plain argument.
                remedy = "Put the steps into a script, and name that. What the program prints is kept in a log anyway."
                raise InputError(
                    f'the command of {owner} holds "{word}", but it runs without a shell.',
                    remedy,
                    code="shell_operator_in_command",
                )
    else:
        words = []
    if not words or any("\0" in word for word in words):
        raise InputError(
            f"{owner} has no command.",
            "Write it as you would type it: python train.py --seed {seed}.",
            code="empty_command",
        )
    if re.match(r"\w+=", words[0]):
        problem = f"the command of {owner} starts with a variable, but it runs without a shell."
        raise InputError(problem, f'Put "env" in front: env {words[0]} ...', code="command_starts_with_variable")
    # Look for `sh -c SCRIPT` with a placeholder in the script.
    for shell, flag, script in zip(words, words[1:], words[2:], strict=False):
        if PurePath(shell).name in _SHELLS and re.fullmatch(r"-[a-z]*c", flag) and find_placeholders(script):
            remedy = f"""Pass them as arguments: {shell} -c 'train "$1"' - {{seed}}. Or put the steps into a script."""
            raise InputError(
                f"the command of {owner} fills values into text that a shell would run.",
                remedy,
                code="placeholder_in_shell_script",
            )
    return words


def _join_command(words: list[str]) -> str:
    """Join arguments into a command line. Unlike `shlex.join`, this does not put quotes around placeholders."""
    return " ".join(word if re.fullmatch(r"""[^\s'"\\]+""", word) else shlex.quote(word) for word in words)
