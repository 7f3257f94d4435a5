"""What can be told of a plan's commands without running them."""

import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hypotest.files import decode
from hypotest.plan.schema import Plan
from hypotest.registration.code import parsed
from hypotest.registration.inputs import SOURCE_SUFFIXES
from hypotest.runner.commands.environment import expanded, program
from hypotest.runner.inputs.declared import Declared, missing_entries, named_values
from hypotest.runner.inputs.project import Project
from hypotest.spec.commands import Command, placeholders
from hypotest.spec.errors import InputError, blame, suggest
from hypotest.spec.wording import family_of, listing


def check_commands(plan: Plan, project: Project, *, runs_here: bool) -> Iterator[str]:
    """Raise for what is bound to fail, and yield warnings of what is likely to."""
    folder = Path(project.folder)
    yield from missing_entries("inputs", plan.inputs, project)
    for name, (command, _, seeds) in plan.all_commands.items():
        family = family_of(name)
        with blame("models", family):
            yield from missing_entries("code", command.code, project)
            yield from missing_entries("inputs", command.inputs, project)
            with blame("command"):
                words = [expanded(word) for word in command.arguments(seeds[0], "\0")]
                scripts = list(_scripts(words, command, folder))
        executable = program(words[0], folder)
        if not executable:
            problem = f'the program "{words[0]}" of model "{family}" is not found, or may not be run.'
            remedy = "Install it, activate its environment, or name a script's interpreter in front of it."
            if runs_here:
                raise InputError(problem, remedy).at("models", family, "command")
            yield f"Here, {problem} {remedy}"
        python_scripts = [script for script in scripts if script.suffix == ".py"]
        if executable and executable.name.startswith("python") and executable.parent == Path(sys.executable).parent:
            for script in python_scripts:
                parsed(script.read_bytes(), script)
        if seeds[1:] and "seed" not in placeholders(command.command):
            yield (
                f'The command of model "{family}" does not get {{seed}}. Unless it draws a new one each time, its runs '
                "will be copies of one result."
            )
        if unknown := _unknown_flags(command, python_scripts, project):
            yield f'The script of model "{family}" does not seem to take {listing(unknown)}.'


def _scripts(words: list[str], command: Command, folder: Path) -> Iterator[Path]:
    """Yield the scripts among a command's arguments, and raise for one that does not exist."""
    declared = Declared(listed=(*command.code, *command.inputs))
    for value in (value for word in words if "\0" not in word for value in named_values(word)):
        if not value.lower().endswith(SOURCE_SUFFIXES) or not re.fullmatch(r"[^\s:*]+", value):
            continue
        if (path := folder / value).is_file():
            yield path
        elif not declared.excludes(value) and not program(value, folder):
            near = [file.name for file in path.parent.glob(f"*{path.suffix}")]
            remedy = f"Commands run in the plan's folder. {suggest(path.name, near, 'The folder has')} "
            remedy += f'If it is only there where the command runs, add code: ["!{value}"].'
            raise InputError(f"the command names {path}, which does not exist.", remedy)


def _unknown_flags(command: Command, scripts: list[Path], project: Project) -> list[str]:
    """Return the flags that a script with argparse is given, and that no Python file in the project mentions."""
    source = "\n".join(decode(script.read_bytes()) for script in scripts)
    if "add_argument(" not in source or re.search(r"parse_known_args|add_argument\((?!\s*[\"'])", source):
        return []
    words = shlex.split(command.command)
    after_script = words[next((i for i, word in enumerate(words) if word.endswith(".py")), len(words)) :]
    flags = [word.partition("=")[0] for word in after_script if re.match(r"--[a-z][\w-]*(=|$)", word)]
    unknown = [flag for flag in flags if flag.removeprefix("--no-") not in source]
    for path in project.small_files:
        if unknown and path.endswith(".py"):
            with suppress(OSError):
                text = Path(path).read_text("utf-8", errors="replace")
                unknown = [flag for flag in unknown if flag not in text]
    return unknown
