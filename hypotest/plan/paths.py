"""Resolve the file paths that a plan contains."""

import os
import re
from pathlib import Path

from hypotest.spec.errors import InputError


def resolve_path(raw_path: str, folder: Path) -> Path:
    """Expand `${VAR}` and `~` in a path from the plan, and resolve a relative path against the plan's `folder`."""
    text = expand_variables(raw_path)
    if not (folder / text).exists():
        text = text.replace("\\", "/")  # The plan may have been written on Windows.
    return folder / os.path.expanduser(text)  # noqa: PTH111 (Path.expanduser raises on an unknown user)


def expand_variables(raw_path: str) -> str:
    """Replace each `${VAR}` with the environment variable's value. Raise `InputError` if it is unset or empty."""

    def substitute(match: re.Match[str]) -> str:
        variable = match[1]
        if not os.environ.get(variable):
            problem = f'"{raw_path}" uses the environment variable {variable}, which is not set.'
            raise InputError(
                problem,
                f'Set it with "export {variable}=...", or write the full path in the plan.',
                code="unset_environment_variable",
            )
        return os.environ[variable]

    if "\0" in raw_path:
        raise InputError(
            "this path contains a null character.", "Write it without backslash escapes.", code="null_character_in_path"
        )
    return re.sub(r"\$\{(\w+)\}", substitute, raw_path)
