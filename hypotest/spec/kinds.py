"""The base class of all steps, measures and unlearning methods, and the code that discovers them.

A kind is defined by two files with the same name. The file under `spec` declares its options, its properties and its
description for the report. The file under `lab` holds its torch implementation. Because of this division, plans can
be read and reports verified without importing torch.
"""

import functools
import importlib
import operator
import pkgutil
import typing
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Sequence
from types import ModuleType
from typing import Any, ClassVar, Literal, TypeVar

from hypotest.spec.formatting import InlineText
from hypotest.spec.functions import parse_function_reference
from hypotest.spec.options import Options
from hypotest.spec.targets import ONLY_CLASSES, TargetTypeName

K = TypeVar("K", bound="Kind")

SplitLookup = Callable[..., str]
"""A function `(name, *keys)` that returns the canonical name of a split that the plan refers to.

A canonical name states how the split is built, as in `test/classes 0 1`, so it does not depend on what the plan calls
the split. `keys` are the YAML keys under which the name is written, so that an error can point to its line.
"""


class Kind(Options, ABC):
    """Base class of steps, measures and unlearning methods.

    Each subclass is a frozen dataclass whose fields are YAML keys. The first paragraph of its docstring and the
    descriptions of its fields are shown to users, in `hypotest list`, the reference and the JSON schema.
    """

    selector_key: ClassVar[str]
    """The YAML key that selects this kind, such as `ablate` or `measure`."""
    is_custom: ClassVar[bool] = False
    """Whether the value under `selector_key` is a user-defined function, whose arguments are then under `options`."""
    is_usable_in_plans: ClassVar[bool] = True
    """Whether a plan can use this class directly. It is false for base classes and for internal subclasses."""

    def __post_init__(self) -> None:
        if self.is_custom:
            parse_function_reference(getattr(self, self.selector_key), self.selector_key)
            self._make_options_hashable()

    @property
    def target_types(self) -> tuple[TargetTypeName, ...]:
        """The target types with which this object works. A plan that uses it with any other is refused."""
        return ONLY_CLASSES

    @classmethod
    def selector_values(cls) -> tuple[str, ...]:
        """Return the values under `selector_key` that select this kind, or an empty tuple if they are not a fixed list.

        For example, the result is `("salun",)` for the class that a plan selects with `method: salun`.
        """
        hint = typing.get_type_hints(cls)[cls.selector_key]
        return typing.get_args(hint) if typing.get_origin(hint) is Literal else ()

    @abstractmethod
    def describe(self) -> InlineText:
        """Return the description of this object for the methods section of the report."""

    def reject_unused_options(self) -> None:
        """Raise `InputError` if an option is set but has no effect. This is not called for plans that are locked."""


def import_submodules(package: str) -> list[ModuleType]:
    """Import and return every module directly inside `package`."""
    folders = importlib.import_module(package).__path__
    return [importlib.import_module(f"{package}.{module.name}") for module in pkgutil.iter_modules(folders)]


def discover_kinds(package: str, base: type[K], listed_first: Sequence[str]) -> tuple[type[K], ...]:
    """Return the user-facing subclasses of `base` that the modules of `package` define.

    Args:
        package: The dotted name of a package with one module for each kind, such as "hypotest.spec.measures".
        base: The base class of its kinds. The module that defines it is skipped.
        listed_first: The names of the modules whose kinds come first, in this order. The others follow alphabetically.

    Returns:
        The classes, in the order in which the reference lists them.
    """
    modules = {module.__name__.split(".")[-1]: module for module in import_submodules(package)}
    kinds = []
    for name in dict.fromkeys([*listed_first, *modules]):
        module = modules[name]
        if module.__name__ == base.__module__:
            continue
        for value in vars(module).values():
            if not (isinstance(value, type) and issubclass(value, base)):
                continue
            if value.__module__ == module.__name__ and value.is_usable_in_plans:
                kinds.append(value)
    return tuple(kinds)


def make_union_type(kinds: Iterable[type]) -> Any:
    """Return the union of the classes, as a type with which pydantic can read any of them from a lock."""
    return functools.reduce(operator.or_, kinds)


def require_implementations(package: str, kinds: Iterable[type[Kind]], registered: Container[type]) -> None:
    """Check that each of `kinds` has a torch implementation in `package`.

    Importing the package's modules adds the kinds that they implement to `registered`.
    """
    import_submodules(package)
    for kind in kinds:
        if kind not in registered:
            module_name = f"{package}.{kind.__module__.split('.')[-1]}"
            raise NotImplementedError(f"{kind.__name__} has no torch implementation. Register one in {module_name}.")
