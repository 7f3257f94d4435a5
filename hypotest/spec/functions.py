"""How a plan names a user's own code: `file.py:function`."""

import re
from typing import NamedTuple

from hypotest.spec.errors import InputError

_FORM = re.compile(r"(.+\.py):([^\W\d]\w*(?:\.[^\W\d]\w*)*)")


class Function(NamedTuple):
    file: str
    """The path as the plan writes it."""
    name: str


def is_function(text: str) -> bool:
    return bool(_FORM.fullmatch(text))


def function_of(text: str, key: str = "") -> Function:
    """The parts of `file.py:function`. `key` is the option that holds it, for the message."""
    if match := _FORM.fullmatch(text):
        return Function(match[1], match[2])
    remedy = (
        'Write the file, a colon and the name, without brackets: "my_code.py:build". Arguments go under "options:".'
    )
    raise InputError(f'"{text}" does not name a function in a Python file.', remedy, where=(key,) if key else None)
