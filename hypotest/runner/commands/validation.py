"""Check a plan's commands without running them, to catch mistakes before the plan is locked."""

import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hypotest.files import decode_text
from hypotest.plan.schema import Plan
from hypotest.registration.inputs import SOURCE_SUFFIXES
from hypotest.registration.user_code import parse_python
from hypotest.runner.commands.environment import expand_argument, find_program
from hypotest.runner.inputs.declarations import DeclaredInputs, check_listed_entries, extract_paths
from hypotest.runner.inputs.project import Project
from hypotest.spec.commands import CommandOptions, find_placeholders
from hypotest.spec.errors import InputError, locate_errors_under, suggest_choices
from hypotest.spec.formatting import format_list, strip_sweep_label
from hypotest.spec.notes import Note

_OUT_PLACEHOLDER = "\0"
"""Substituted for {out}, the run's output folder, which does not exist yet. No real argument has this character."""


def check_commands(plan: Plan, project: Project, *, runs_here: bool) -> Iterator[Note]:
    """Raise an error for a command that is certain to fail, and yield warnings for likely mistakes.

    Args:
        plan: The plan.
        project: The files around the plan.
        runs_here: Whether the commands will run on this machine. If not, a missing program is only a warning.

    Raises:
        InputError: If a program, a script or a file that the plan lists under `code` is missing, or if a Python script
            has a syntax error.
    """
    folder = Path(project.plan_folder)
    # Each path or glob that the plan lists under `inputs` or `code` should match a file.
    yield from check_listed_entries("inputs", plan.inputs, project)
    for name, (command, _output_path, seeds) in plan.all_commands.items():
        model = strip_sweep_label(name)
        with locate_errors_under("models", model):  # Errors raised in this block point to the model in the plan.
            yield from check_listed_entries("code", command.code, project)
            yield from check_listed_entries("inputs", command.inputs, project)
            with locate_errors_under("command"):
                argv = [expand_argument(word) for word in command.build_argv(seeds[0], _OUT_PLACEHOLDER)]
                scripts = list(_find_scripts(argv, command, folder))
        program = argv[0]
        executable = find_program(program, folder)
        if not executable:
            problem = f'the program "{program}" of model "{model}" was not found, or is not executable.'
            remedy = (
                "Install it, or activate the environment that has it. "
                'If it is a script, put its interpreter in front of it, as in "python train.py".'
            )
            if runs_here:
                raise InputError(problem, remedy, code="program_not_found").at("models", model, "command")
            yield Note("program_not_found", f"On this machine, {problem} {remedy}")
        python_scripts = [script for script in scripts if script.suffix == ".py"]
        if executable and executable.name.startswith("python") and executable.parent == Path(sys.executable).parent:
            # The scripts run on this same interpreter, so a syntax error here is one there too.
            for script in python_scripts:
                parse_python(script.read_bytes(), script)
        if len(seeds) > 1 and "seed" not in find_placeholders(command.command):
            yield Note(
                "command_without_seed",
                f'The command of model "{model}" does not contain {{seed}}. Unless it draws a random seed itself, all '
                "of its runs will give the same result.",
            )
        unknown_flags = _find_unknown_flags(command, python_scripts, project)
        if unknown_flags:
            yield Note(
                "unknown_script_flags",
                f'The script of model "{model}" does not seem to accept {format_list(unknown_flags)}.',
            )


def _find_scripts(argv: list[str], command: CommandOptions, folder: Path) -> Iterator[Path]:
    """Yield the scripts among a command's arguments, and raise for one that does not exist."""
    declared = DeclaredInputs(listed_entries=(*command.code, *command.inputs))
    possible_paths = (text for word in argv if _OUT_PLACEHOLDER not in word for text in extract_paths(word))
    for path_text in possible_paths:
        is_plain_path = re.fullmatch(r"[^\s:*]+", path_text)  # It is not inline code, a URL or a pattern.
        if not path_text.lower().endswith(SOURCE_SUFFIXES) or not is_plain_path:
            continue
        path = folder / path_text
        if path.is_file():
            yield path
        # An entry such as "!train.py" under `code` or `inputs` excludes a file, which then need not exist here.
        elif not declared.excludes(path_text) and not find_program(path_text, folder):
            similar_names = [file.name for file in path.parent.glob(f"*{path.suffix}")]
            remedy = (
                f"Commands run in the plan's folder. {suggest_choices(path.name, similar_names, 'The folder has')} "
            )
            remedy += f'If the file exists only on the machine that runs the command, add code: ["!{path_text}"].'
            raise InputError(f"the command names {path}, which does not exist.", remedy, code="file_not_found")


def _find_unknown_flags(command: CommandOptions, scripts: list[Path], project: Project) -> list[str]:
    """Return the flags that are passed to an argparse script, but appear in none of the project's Python files."""
    script_text = "\n".join(decode_text(script.read_bytes()) for script in scripts)
    # The flags cannot be checked if the script does not use argparse, accepts any flag, or computes its flags' names.
    if "add_argument(" not in script_text or re.search(r"parse_known_args|add_argument\((?!\s*[\"'])", script_text):
        return []
    words = shlex.split(command.command)
    script_index = next((index for index, word in enumerate(words) if word.endswith(".py")), len(words))
    flags = [word.partition("=")[0] for word in words[script_index:] if re.match(r"--[a-z][\w-]*(=|$)", word)]
    unknown = [flag for flag in flags if flag.removeprefix("--no-") not in script_text]
    code_and_config_files = project.small_files
    for path in code_and_config_files:  # A file that the script imports may define the flag.
        if unknown and path.endswith(".py"):
            with suppress(OSError):
                text = Path(path).read_text("utf-8", errors="replace")
                unknown = [flag for flag in unknown if flag not in text]
    return unknown
