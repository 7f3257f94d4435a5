"""The functions with which the torch half of each unlearning method registers."""

import functools

from hypotest.lab.functions import Code
from hypotest.lab.unlearning.student import Student
from hypotest.spec.unlearning.kind import Method


@functools.singledispatch
def forget(options: Method, student: Student) -> None:
    """Change the student's network in place. Every method registers here."""
    raise NotImplementedError(f"{type(options).__name__} has no torch half.")


@functools.singledispatch
def check(options: Method, code: Code) -> None:
    """Raise for a mistake that shows before any network is trained."""
