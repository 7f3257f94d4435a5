"""The inputs that a plan declares: the paths among a command's arguments, and the files that it lists.

A plan lists files, folders and glob patterns under its keys `code` and `inputs`.
"""

import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hypotest.plan.patterns import PathPattern
from hypotest.plan.schema import Plan
from hypotest.registration.credentials import mask_credentials
from hypotest.runner.commands.environment import VARIABLE_PATTERN, expand_argument
from hypotest.runner.inputs.project import Project, is_within
from hypotest.spec.commands import CommandOptions
from hypotest.spec.errors import InputError, locate_errors_under
from hypotest.spec.notes import Note

_OUT_PLACEHOLDER = "\0"
"""Substituted for {out}, so that the arguments which refer to the output folder can be recognised and skipped."""


@dataclass(frozen=True, kw_only=True)
class DeclaredInputs:
    """The inputs of one run that are known from the plan alone."""

    argument_paths: tuple[str, ...] = ()
    """The existing files and folders among the command's arguments, as absolute paths."""
    listed_entries: tuple[str, ...] = ()
    """The entries of `code` and `inputs`. An entry that starts with "!" is an exclusion."""
    variables: tuple[str, ...] = ()
    """The environment variables that those entries or the command refer to as `${NAME}`.

    The command's credentials are left out.
    """

    @classmethod
    def from_command(cls, command: CommandOptions, seed: int, plan: Plan, plan_folder: str) -> "DeclaredInputs":
        """Return the inputs of the command's run with this seed."""
        arguments = command.build_argv(seed, _OUT_PLACEHOLDER)
        input_arguments = (argument for argument in map(expand_argument, arguments) if _OUT_PLACEHOLDER not in argument)
        possible_paths = (path for argument in input_arguments for path in extract_paths(argument))
        listed = (*command.code, *command.inputs, *plan.inputs)
        paths = dict.fromkeys(os.path.normpath(os.path.join(plan_folder, path)) for path in possible_paths)
        return cls(
            argument_paths=tuple(filter(os.path.exists, paths)),
            listed_entries=listed,
            variables=_find_variable_names([mask_credentials(" ".join(arguments)), *listed]),
        )

    @classmethod
    def from_function(cls, path_in_plan: str, path: Path, plan: Plan) -> "DeclaredInputs":
        """Return the inputs of a Python file that the plan writes as `path_in_plan`, and that is located at `path`."""
        return cls(
            argument_paths=(str(path.resolve()),),
            listed_entries=plan.inputs,
            variables=_find_variable_names([path_in_plan, *plan.inputs]),
        )

    def excludes(self, name: str) -> bool:
        """Return whether an exclusion such as "!log.txt" matches the input with this name."""
        for entry in self.listed_entries:
            if entry.startswith("!"):
                pattern = entry.removeprefix("!").rstrip("/")
                if any(fnmatch.fnmatchcase(name, variant) for variant in (pattern, f"{pattern}/*", f"*/{pattern}")):
                    return True
        return False

    @property
    def exclusions(self) -> tuple[str, ...]:
        """The entries such as "!log.txt", with which the plan says that a file is not an input."""
        return tuple(entry for entry in self.listed_entries if entry.startswith("!"))

    def argument_files(self, project: Project) -> list[str]:
        """Return the files among the arguments, apart from system files, Python environments and tools' state files."""
        return [path for path in self.argument_paths if os.path.isfile(path) and project.can_be_input(path)]

    def argument_folders(self, project: Project) -> list[str]:
        """Return the folders among the arguments, except for the plan's folder and its parents.

        An argument such as "." says where to work. It does not mean that every file there is read.
        """
        folders = (
            path for path in self.argument_paths if os.path.isdir(path) and not is_within(project.plan_folder, path)
        )
        return [folder for folder in folders if project.may_hold_inputs(folder)]

    def listed_files(self, project: Project) -> dict[str, bool]:
        """Return the files that `listed_entries` match, each with whether it was matched indirectly.

        A file maps to False if an entry names it directly, and to True if it is found through a folder or a pattern.
        """
        files: dict[str, bool] = {}
        for entry in self.listed_entries:
            if entry.startswith("!"):
                continue
            is_folder_or_pattern = not os.path.isfile(PathPattern.parse(entry, Path(project.plan_folder)).path)
            files |= dict.fromkeys(_expand_entry(entry, project), is_folder_or_pattern)
        return files


def extract_paths(argument: str) -> Iterator[str]:
    """Yield the part of a command's argument that may be a path, or nothing if that part is empty.

    For example, `--config=a.yaml`, `@arguments.txt` and `nets.py:build` give `a.yaml`, `arguments.txt` and `nets.py`.
    """
    value = argument.split("=", 1)[1] if re.match(r"[-+\w.]+=", argument) else argument
    if value:
        yield re.sub(r"^@|(?<=\.py):[\w.]+$", "", value)


def check_listed_entries(key: str, entries: Sequence[str], project: Project) -> Iterator[Note]:
    """Check that each entry of the plan's `code` or `inputs` (chosen by `key`) matches a file.

    An unmatched entry of `code` raises an `InputError`. For `inputs` a warning is yielded instead, since the file may
    be created later.
    """
    for entry in entries:
        with locate_errors_under(key):
            if entry.startswith("!") or next(_expand_entry(entry, project), None):
                continue
            if key == "code":
                raise InputError(
                    f'"code" lists "{entry}", which matches no file.',
                    "Correct the path, which is relative to the plan's folder.",
                    code="file_not_found",
                )
        text = f'"inputs" lists "{entry}", which matches no file yet. Paths are relative to the plan\'s folder.'
        yield Note("listed_input_missing", text)


def _expand_entry(entry: str, project: Project) -> Iterator[str]:
    """Yield the files that an entry of `code` or `inputs` matches. The entry is a file, a folder or a glob pattern."""
    pattern = PathPattern.parse(entry, Path(project.plan_folder))
    if pattern.path.is_dir():
        yield from project.files_under(os.path.normpath(pattern.path))
    else:
        paths = (os.path.normpath(path) for path in pattern.find_paths())
        # A wildcard matches only the user's own files. `is_users_file` is false for plans, the output of studies,
        # system files, Python environments and tools' state files.
        yield from (path for path in paths if not pattern.has_wildcards or project.is_users_file(path))


def _find_variable_names(texts: Sequence[str]) -> tuple[str, ...]:
    references = (reference for text in texts for reference in VARIABLE_PATTERN.findall(text))
    return tuple(dict.fromkeys(reference.removeprefix("${").removesuffix("}") for reference in references))
