"""The inputs that a plan declares: what its commands name, and what `code` and `inputs` list."""

import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hypotest.plan.patterns import PathPattern
from hypotest.plan.schema import Plan
from hypotest.registration.credentials import without_credentials
from hypotest.runner.commands.environment import VARIABLE, expanded
from hypotest.runner.inputs.project import Project, is_within
from hypotest.spec.commands import Command
from hypotest.spec.errors import InputError, blame

_OUT = "\0"


@dataclass(frozen=True, kw_only=True)
class Declared:
    """What the plan says of one run's inputs."""

    named: tuple[str, ...] = ()
    """The files and folders among the command's arguments, as absolute paths."""
    listed: tuple[str, ...] = ()
    """The entries of `code` and `inputs`."""
    variables: tuple[str, ...] = ()

    @classmethod
    def by_command(cls, command: Command, seed: int, plan: Plan, folder: str) -> "Declared":
        words = command.arguments(seed, _OUT)
        values = (value for word in map(expanded, words) if _OUT not in word for value in named_values(word))
        listed = (*command.code, *command.inputs, *plan.inputs)
        paths = dict.fromkeys(os.path.normpath(os.path.join(folder, value)) for value in values)
        return cls(
            named=tuple(filter(os.path.exists, paths)),
            listed=listed,
            variables=_variables([without_credentials(" ".join(words)), *listed]),
        )

    @classmethod
    def by_function(cls, written: str, path: Path, plan: Plan) -> "Declared":
        return cls(named=(str(path.resolve()),), listed=plan.inputs, variables=_variables([written, *plan.inputs]))

    def excludes(self, name: str) -> bool:
        """Return whether an entry such as "!log.txt" leaves out the input of this name."""
        patterns = (entry[1:].rstrip("/") for entry in self.listed if entry.startswith("!"))
        return any(fnmatch.fnmatchcase(name, form) for text in patterns for form in (text, f"{text}/*", f"*/{text}"))

    def named_files(self, project: Project) -> list[str]:
        return [path for path in self.named if os.path.isfile(path) and project.may_be_input(path)]

    def named_folders(self, project: Project) -> list[str]:
        """Return the folders among the arguments. A "." says where to work, and not that everything is read."""
        folders = (path for path in self.named if os.path.isdir(path) and not is_within(project.folder, path))
        return [folder for folder in folders if project.may_be_input(os.path.join(folder, "file"))]

    def listed_files(self, project: Project) -> dict[str, bool]:
        """Return the listed files, each with whether it was found through a folder or a pattern."""
        files: dict[str, bool] = {}
        for entry in (entry for entry in self.listed if not entry.startswith("!")):
            is_single = os.path.isfile(PathPattern.of(entry, Path(project.folder)).path)
            files |= dict.fromkeys(_files_of(entry, project), not is_single)
        return files


def named_values(word: str) -> Iterator[str]:
    """Yield the paths that an argument may name, as in `--config=a.yaml`, `@arguments.txt` or `nets.py:build`."""
    value = word.split("=", 1)[1] if re.match(r"[-+\w.]+=", word) else word
    if value:
        yield re.sub(r"^@|(?<=\.py):[\w.]+$", "", value)


def missing_entries(key: str, entries: Sequence[str], project: Project) -> Iterator[str]:
    """Raise for an entry of `code` that matches no file. For one of `inputs`, which may come later, yield a warning."""
    for entry in entries:
        with blame(key):
            if entry.startswith("!") or next(_files_of(entry, project), None):
                continue
            if key == "code":
                raise InputError(f'"code" lists "{entry}", which holds no file.', "Paths start at the plan's folder.")
        yield f'"inputs" lists "{entry}", which holds no file yet. Paths start at the plan\'s folder.'


def _files_of(entry: str, project: Project) -> Iterator[str]:
    pattern = PathPattern.of(entry, Path(project.folder))
    if pattern.path.is_dir():
        yield from project.files_under(os.path.normpath(pattern.path))
    else:
        paths = (os.path.normpath(path) for path in pattern.paths())
        yield from (path for path in paths if not pattern.is_wild or project.is_users_file(path))


def _variables(texts: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(match[2:-1] for text in texts for match in VARIABLE.findall(text)))
