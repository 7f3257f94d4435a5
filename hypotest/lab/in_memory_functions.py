"""Let a plan use function objects that a Python caller passed in, and not only functions that are loaded from files.

A *reference* is the string by which a plan names a function, normally `file.py:function`.
"""

from collections.abc import Callable, Mapping
from typing import Any

from hypotest.lab.device import preserve_torch_settings
from hypotest.lab.functions import PathResolver, UserCodeLoader
from hypotest.lab.user_errors import report_user_errors


class InMemoryFunctions(UserCodeLoader):
    """A loader that looks up each reference in `functions`, and loads the function from its file if it is not there."""

    def __init__(self, resolve_path: PathResolver, functions: Mapping[str, Callable[..., Any]]) -> None:
        super().__init__(resolve_path)
        self._functions = functions

    def load_function(self, reference: str) -> Callable[..., Any]:
        return self._functions[reference] if reference in self._functions else super().load_function(reference)

    def call(self, reference: str, /, *arguments: Any, **options: Any) -> Any:
        if reference not in self._functions:
            return super().call(reference, *arguments, **options)
        with preserve_torch_settings(), report_user_errors(reference):
            return self._functions[reference](*arguments, **options)
