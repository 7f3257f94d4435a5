"""What the kinds of condition, measure and unlearning method share, and how their files are found.

A kind is two files of one name: its options, traits and sentence under `spec`, and its torch half under `lab`.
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

from hypotest.spec.functions import function_of
from hypotest.spec.options import Options
from hypotest.spec.wording import Inline

K = TypeVar("K", bound="Kind")

Meaning = Callable[..., str]
"""Spells out the split that a plan names. After the name come the keys that lead to it, for messages."""


class Kind(Options, ABC):
    """A frozen dataclass of options. Its docstring and their descriptions become `hypotest list` and the schema."""

    key: ClassVar[str]
    """The option that tells the kind in a plan."""
    is_own: ClassVar[bool] = False
    """Whether that option names a function of the user's, whose arguments are then under `options`."""
    is_in_plans: ClassVar[bool] = True
    """Whether a plan can write it. Others are bases, or the forms that a kind takes once its names are looked up."""

    def __post_init__(self) -> None:
        if self.is_own:
            function_of(getattr(self, self.key), self.key)
            self._freeze_arguments()

    @classmethod
    def choices(cls) -> tuple[str, ...]:
        """The values of `key` that name this kind, where they are a fixed list."""
        hint = typing.get_type_hints(cls)[cls.key]
        return typing.get_args(hint) if typing.get_origin(hint) is Literal else ()

    @abstractmethod
    def sentence(self) -> Inline:
        """What the report's methods say of it."""

    def refuse_idle_options(self) -> None:
        """Raise for an option that is set and does nothing. A plan that is locked already is not asked."""


def import_all(package: str) -> list[ModuleType]:
    folders = importlib.import_module(package).__path__
    return [importlib.import_module(f"{package}.{module.name}") for module in pkgutil.iter_modules(folders)]


def kinds_in(package: str, base: type[K], first: Sequence[str]) -> tuple[type[K], ...]:
    """The kinds that the package's files define. Lists of them start with the files in `first`."""
    files = {module.__name__.rpartition(".")[2]: module for module in import_all(package)}
    return tuple(
        value
        for module in (files[name] for name in dict.fromkeys([*first, *files]))
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, base) and value.__module__ == module.__name__
        if module is not files["kind"] and value.is_in_plans
    )


def union_of(kinds: Iterable[type]) -> Any:
    """The type by which pydantic reads any of them from a lock."""
    return functools.reduce(operator.or_, kinds)


def require_halves(package: str, kinds: Iterable[type[Kind]], registered: Container[type]) -> None:
    """Import the torch halves in `package`, and raise unless each kind is then among the `registered`."""
    import_all(package)
    for kind in kinds:
        if kind not in registered:
            file = f"{package}.{kind.__module__.rpartition('.')[2]}"
            raise NotImplementedError(f"{kind.__name__} has no torch half. Register one in {file}.")
