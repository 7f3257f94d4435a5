"""What can be told of a plan's commands without running them."""

import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from hypotest.files import decode
from hypotest.plan.schema import Plan
from hypotest.registration.code import Scripts
from hypotest.runner.commands.environment import expanded, program
from hypotest.runner.commands.scripts import Finder
from hypotest.spec.commands import placeholders
from hypotest.spec.errors import InputError
from hypotest.spec.wording import family_of, listing


def look_over(plan: Plan, scripts: Scripts, finder: Finder, *, runs_here: bool) -> Iterator[str]:
    """Raises for what is bound to fail, and yields warnings of what is likely to."""
    paths = [(finder.folder / file.path).resolve() for file in scripts.files if file.path.endswith(".py")]
    source = "\n".join(decode(path.read_bytes()) for path in paths)
    commands = plan.all_commands
    for word, file in finder.follower.unfound.items():
        yield f'{file.name} names {word}, which was not found, and is not locked. If it is yours, list it under "code".'
    if not scripts.files:
        yield f'No file is locked for model "{family_of(scripts.models[0])}". If it has code, list that under "code".'
    for name in scripts.models:
        (command, _, seeds), family = commands[name], family_of(name)
        words = command.arguments(seeds[0], "")
        if not (found := program(start := expanded(words[0]), finder.folder)):
            problem = f'the program "{start}" of model "{family}" is not found, or may not be run.'
            remedy = "Install it, activate its environment, or name a script's interpreter in front of it."
            if runs_here:
                raise InputError(problem, remedy).at("models", family, "command")
            yield f"Here, {problem} {remedy}"
        for path, error in finder.follower.unread.items():
            is_own_python = found and found.name.startswith("python") and found.parent == Path(sys.executable).parent
            if is_own_python and path.name in (Path(word).name for word in words):
                raise error
            yield f"This Python cannot read {path.name}, so all Python files beside it are locked with it."
        if seeds[1:] and "seed" not in placeholders(command.command):
            yield (
                f'The command of model "{family}" does not get {{seed}}. Unless it draws a new one each time, its runs '
                "will be copies of one result."
            )
        if "add_argument(" in source and not re.search(r"parse_known_args|add_argument\((?!\s*[\"'])", source):
            own = shlex.split(command.command)
            after = own[next((i for i, word in enumerate(own) if word.endswith(".py")), len(own)) :]
            flags = (word.partition("=")[0] for word in after if re.match(r"--[a-z][\w-]*(=|$)", word))
            if unknown := [flag for flag in flags if flag.removeprefix("--no-") not in source]:
                yield f'The script of model "{family}" does not seem to take {listing(unknown)}.'
