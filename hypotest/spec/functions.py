"""Parse `file.py:function`, the notation with which a plan refers to user-defined code."""

import re
from typing import NamedTuple

from hypotest.spec.errors import InputError

_REFERENCE_PATTERN = re.compile(r"(.+\.py):([^\W\d]\w*(?:\.[^\W\d]\w*)*)")


class FunctionReference(NamedTuple):
    """A parsed `file.py:function`. `file` is the path exactly as the plan writes it, and `name` may contain dots."""

    file: str
    name: str


def is_function_reference(text: str) -> bool:
    """Return whether `text` has the form `file.py:function`."""
    return bool(_REFERENCE_PATTERN.fullmatch(text))


def parse_function_reference(text: str, key: str = "") -> FunctionReference:
    """Split `file.py:function` into its two parts.

    Args:
        text: The reference, as the plan writes it.
        key: The option that holds the reference, so that an error can point to it.

    Returns:
        The file and the name of the function.

    Raises:
        InputError: If `text` does not have this form.
    """
    match = _REFERENCE_PATTERN.fullmatch(text)
    if match:
        return FunctionReference(file=match[1], name=match[2])
    remedy = (
        'Write the file, a colon and the function\'s name without brackets, as in "my_code.py:build". Arguments go '
        'under "options:".'
    )
    raise InputError(
        f'"{text}" does not name a function in a Python file.',
        remedy,
        code="invalid_function_reference",
        where=(key,) if key else None,
    )
