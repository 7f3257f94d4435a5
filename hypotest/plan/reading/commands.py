"""Read a model's `command`, and reject command lines that would not do what their author expects.

A command line may contain placeholders in braces: `{seed}`, `{out}` for the run's output folder, and `{NAME}` for each
of the model's `options`. Commands run without a shell, so most of the checks look for shell syntax.
"""

import itertools
import json
import re
import shlex
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

from hypotest.plan.reading.validation import require_mapping, validate_options
from hypotest.spec.commands import STANDARD_OUTPUT_PATH, CommandOptions, find_placeholders
from hypotest.spec.errors import InputError, locate_errors_under, suggest_choices

COMMAND_KEYS = ("command", "options", "code", "inputs", "timeout")
_SHELL_OPERATOR = re.compile(r"[|&;]{1,2}|[12&]?>{1,2}(&[12])?|<")
_SHELLS = ("sh", "bash", "zsh", "dash", "ksh", "fish")


def read_command(entry: dict[str, Any], output_path: str, entry_phrase: str) -> tuple[CommandOptions, dict[str, Any]]:
    """Read the command of a model's entry.

    Args:
        entry: The model's entry in the plan, as it was parsed from YAML.
        output_path: The path from which the command's results or checkpoint will be read.
        entry_phrase: How messages refer to the model.

    Returns:
        The command, and the entry's `options` for which the command line has no placeholder.

    Raises:
        InputError: If the command line is malformed, or does not agree with the options or with `output_path`.
    """
    with locate_errors_under("command"):
        words = _split_command(entry["command"], entry_phrase)
    with locate_errors_under("options"):
        # With `keys=None`, the options may have any names.
        options = require_mapping(entry.get("options"), keys=None, entry_phrase=f'"options" of {entry_phrase}')
    reserved_names = options.keys() & {"seed", "out"}
    if reserved_names:
        name = next(iter(reserved_names))
        raise InputError(
            f'"{name}" cannot be an option, because hypotest fills in {{{name}}} itself.',
            "Rename or remove this option.",
            code="reserved_option_name",
            where=("options", name),
        )
    placeholder_names = dict.fromkeys(name for word in words for name in find_placeholders(word))
    undefined_names = [name for name in placeholder_names if name not in (*options, "seed", "out")]
    if undefined_names:
        name = undefined_names[0]
        remedy = (
            suggest_choices(name, ["seed", "out", *options], "The available placeholders are")
            + ' Define others under "options:".'
        )
        problem = f"the command of {entry_phrase} contains the placeholder {{{name}}}, which has no value."
        raise InputError(
            problem,
            f"{remedy} For literal braces, write {{{{{name}}}}}.",
            code="undefined_placeholder",
            where=("command",),
        )
    for flag, word in itertools.pairwise(words):
        # An argument is left out of the command line if it has a placeholder whose option is null.
        is_left_out = any(name in options and options[name] is None for name in find_placeholders(word))
        if re.fullmatch(r"--?[\w-]+", flag) and is_left_out:
            problem = (
                f'in the command of {entry_phrase}, "{word}" is left out because its option is null, but the "{flag}" '
                "before it remains."
            )
            remedy = f'If they belong together, write {flag}={word}. Otherwise, move "{word}" to another position.'
            raise InputError(problem, remedy, code="flag_without_value", where=("command",))
    starts_in_output_folder = output_path.replace("\\", "/").startswith("{out}/")
    # `STANDARD_OUTPUT_PATH` is in {out} too, but hypotest writes that file itself, from what the command prints.
    command_writes_to_folder = "{out}" in output_path and output_path != STANDARD_OUTPUT_PATH
    if command_writes_to_folder and not ("out" in placeholder_names and starts_in_output_folder):
        problem = (
            f'{entry_phrase} reads "{output_path}", but its command does not contain {{out}}, or the path does not '
            "start with {out}/."
        )
        remedy = (
            "Pass the output folder to the program, as in --out {out}, or give the path that the program writes to on "
            "its own."
        )
        raise InputError(problem, remedy, code="output_folder_not_passed", where=("command",))
    used_options = {name: value for name, value in options.items() if name in placeholder_names}
    unused_options = {name: value for name, value in options.items() if name not in placeholder_names}
    command_fields = {key: entry[key] for key in COMMAND_KEYS if key in entry}
    command_fields |= {"command": _join_command(words), "options": used_options}
    command = validate_options(CommandOptions, command_fields, entry_phrase)
    return command, unused_options


def complete_results_entry(results: Any) -> Any:
    """Return a model's `results` as parsed from YAML, with a default for its `path` where there is one.

    The key `line` holds a pattern for the lines of a text log. If it is given without a `path`, the log is taken to be
    the file in which hypotest saves what the command prints.

    Raises:
        InputError: If the entry has the key `beside`, which names a file of settings next to each result file. The
            store keeps and checks a run's result files, but would not do so for that file.
    """
    if not isinstance(results, dict):
        return results
    if "beside" in results:
        raise InputError(
            '"results" cannot have "beside", because hypotest already knows the model and the seed of each run.',
            'Remove "beside". To vary a setting, pass it to the command under "options".',
            code="role_set_by_run",
            where=("beside",),
        )
    return {"path": STANDARD_OUTPUT_PATH} | results if "line" in results else results


def reject_unused_options(options: Iterable[str], entry_phrase: str) -> None:
    """Given the names of the options that the command does not use, raise `InputError` if there are any."""
    name = next(iter(options), None)
    if name is not None:
        problem = f"the command of {entry_phrase} does not contain {{{name}}}, so that option would have no effect."
        raise InputError(
            problem,
            f"Add it to the command, as in --{name} {{{name}}}, or remove the option.",
            code="unused_command_option",
            where=("options", name),
        )


def _list_item_to_argument(item: Any) -> str:
    """Convert one item of a command that is written as a YAML list to text."""
    if isinstance(item, dict) and list(item.values()) == [None]:  # YAML reads an unquoted {seed} as a mapping.
        return f"{{{next(iter(item))}}}"
    return item if isinstance(item, str) else json.dumps(item)


def _split_command(command: Any, entry_phrase: str) -> list[str]:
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
                f"a quote in the command of {entry_phrase} is never closed.",
                "Add the closing quote.",
                code="unclosed_quote",
            ) from None
        for word in words:
            if _SHELL_OPERATOR.fullmatch(word) and word in command.split():  # A quoted operator is a plain argument.
                remedy = (
                    "Put the commands into a script, and run that script. Everything that the program prints is "
                    "already saved in a log."
                )
                raise InputError(
                    f'the command of {entry_phrase} contains the shell operator "{word}", but it runs without a shell.',
                    remedy,
                    code="shell_operator_in_command",
                )
    else:
        words = []
    if not words or any("\0" in word for word in words):
        raise InputError(
            f"{entry_phrase} has no command.",
            "Write the command as you would type it, such as python train.py --seed {seed}.",
            code="empty_command",
        )
    if re.match(r"\w+=", words[0]):
        problem = (
            f"the command of {entry_phrase} starts by setting an environment variable, but it runs without a shell."
        )
        raise InputError(problem, f'Put "env" in front: env {words[0]} ...', code="command_starts_with_variable")
    # Look for `sh -c SCRIPT` with a placeholder in the script.
    for shell, flag, script in zip(words, words[1:], words[2:], strict=False):
        runs_inline_script = PurePath(shell).name in _SHELLS and re.fullmatch(r"-[a-z]*c", flag)
        if runs_inline_script and find_placeholders(script):
            # In the suggested command, the lone "-" becomes the script's $0, so that the seed becomes $1.
            remedy = (
                f"Pass the values as arguments, as in {shell} -c 'train \"$1\"' - {{seed}}, or put the commands into "
                "a script."
            )
            raise InputError(
                f"the command of {entry_phrase} has a placeholder inside a shell script, where the shell would run "
                "its value as code.",
                remedy,
                code="placeholder_in_shell_script",
            )
    return words


def _join_command(words: list[str]) -> str:
    """Join arguments into a command line. Unlike `shlex.join`, this does not put quotes around placeholders."""
    return " ".join(word if re.fullmatch(r"""[^\s'"\\]+""", word) else shlex.quote(word) for word in words)
