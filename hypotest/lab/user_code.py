"""Telling an exception in the user's code as their mistake, with their line."""

import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hypotest.lab.memory import is_out_of_memory
from hypotest.spec.errors import HypotestError, InputError


@contextmanager
def user_code(what: object, remedy: str = "Correct the code, or the options that the plan gives it.") -> Iterator[None]:
    """Turn an exception in the user's code into an input error that names the line of theirs that raised it."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, HypotestError) or is_out_of_memory(error):
            raise
        own = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users(frame.filename)]
        place = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
        text = str(error).strip()
        if isinstance(error, SyntaxError) and error.filename:
            place, text = f" at {error.filename}:{error.lineno}", error.msg
        if isinstance(error, ModuleNotFoundError):
            remedy = "Install that package where hypotest is installed, or put its file beside the one that imports it."
        if isinstance(error, SystemExit):
            remedy = 'Put what the file does as a script under if __name__ == "__main__":.'
        raise InputError(f"{what} failed{place}: {type(error).__name__}: {text}", remedy) from error


def is_users(file: str) -> bool:
    """Whether the file belongs neither to Python, nor to an installed package, nor to hypotest."""
    path = Path(file)
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    ours = path.is_relative_to(sysconfig.get_path("stdlib")) or path.is_relative_to(Path(__file__).parents[1])
    return path.is_absolute() and not (installed or ours)
