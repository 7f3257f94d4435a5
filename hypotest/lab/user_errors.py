"""Report exceptions in the user's code as input errors that point to the user's own line."""

import functools
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hypotest.lab.memory import is_out_of_memory
from hypotest.spec.errors import HypotestError, InputError


@contextmanager
def report_user_errors(
    description: object, remedy: str = "Fix the code, or the options that the plan passes to it."
) -> Iterator[None]:
    """Turn an exception in the user's code into an `InputError` that names the file and line.

    hypotest's own errors and out-of-memory errors pass through unchanged.

    Args:
        description: What is being run. The message starts with "<description> failed".
        remedy: The advice to give, unless the type of exception calls for more specific advice.
    """
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, HypotestError) or is_out_of_memory(error):
            raise
        user_frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_user_file(frame.filename)]
        location = f" at {user_frames[-1].filename}:{user_frames[-1].lineno}" if user_frames else ""
        message = str(error).strip()
        if isinstance(error, SyntaxError) and error.filename:
            location = f" at {error.filename}:{error.lineno}"
            message = error.msg
        if isinstance(error, ModuleNotFoundError):
            remedy = (
                "Install that package in the same Python environment as hypotest. If it is your own module, put it "
                "in the same folder as the file that imports it."
            )
        if isinstance(error, SystemExit):
            remedy = 'If the file is also a script, move the script\'s code under if __name__ == "__main__":.'
        raise InputError(
            f"{description} failed{location}: {type(error).__name__}: {message}", remedy, code="user_code_failed"
        ) from error


@functools.cache  # Every imported module is checked each time that the user's code runs.
def is_user_file(file: str) -> bool:
    """Return whether the file is outside the standard library, installed packages and hypotest."""
    path = Path(file)
    is_installed = {"site-packages", "dist-packages"} & set(path.parts)
    hypotest_folder = Path(__file__).parents[1]
    is_stdlib_or_hypotest = path.is_relative_to(sysconfig.get_path("stdlib")) or path.is_relative_to(hypotest_folder)
    return path.is_absolute() and not (is_installed or is_stdlib_or_hypotest)
