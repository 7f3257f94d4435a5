"""Finding the files that a plan names."""

import os
import re
from pathlib import Path

from hypotest.spec.errors import InputError


def expand(written: str, folder: Path) -> Path:
    """A path as a plan writes it: `${VAR}` and `~` expand, and what is then relative starts at the plan's folder."""
    text = with_variables(written)
    if not (folder / text).exists():
        text = text.replace("\\", "/")  # as typed on Windows
    return folder / os.path.expanduser(text)  # noqa: PTH111 (Path.expanduser raises on an unknown user)


def with_variables(written: str) -> str:
    def variable(match: re.Match[str]) -> str:
        if not os.environ.get(match[1]):
            problem = f'"{written}" uses the environment variable {match[1]}, which is not set.'
            raise InputError(problem, f"Set it (export {match[1]}=...), or write the path out.")
        return os.environ[match[1]]

    if "\0" in written:
        raise InputError("this path holds a null character.", "Write it without backslash escapes.")
    return re.sub(r"\$\{(\w+)\}", variable, written)
