"""The generic functions that each unlearning method implements, dispatched on the type of its options."""

import functools

from hypotest.lab.functions import UserCodeLoader
from hypotest.lab.unlearning.context import UnlearningContext
from hypotest.spec.unlearning.base import UnlearningMethod


@functools.singledispatch
def apply_unlearning(options: UnlearningMethod, context: UnlearningContext) -> None:
    """Apply the method to the context's network in place. Every method registers an implementation."""
    raise NotImplementedError(f"{type(options).__name__} has no implementation of apply_unlearning.")


@functools.singledispatch
def validate_method(options: UnlearningMethod, user_code: UserCodeLoader) -> None:
    """Raise `InputError` for a mistake in the options that can be detected before any network is trained."""
