"""What a plan's names and globs can mean in one network. A lock holds it, so that no later stage needs torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

from hypotest.spec.errors import InputError, suggest


@dataclass(frozen=True)
class Part:
    """A module that can be called."""

    name: str
    kind: str
    """The name of its class."""
    heads: int = 0
    """The number of its heads, if it is an attention layer."""
    channels: int = 0
    """The width of its output. It is looked up only where a sweep needs it."""


@dataclass(frozen=True)
class Anatomy:
    norms: tuple[str, ...]
    """The layers that hold running statistics, in the order of their calls."""
    parts: tuple[Part, ...] = ()
    """All modules in the order of their definition, if the plan ablates any."""

    @cached_property
    def named(self) -> dict[str, Part]:
        return {part.name: part for part in self.parts}

    @cached_property
    def attention(self) -> tuple[str, ...]:
        return tuple(part.name for part in self.parts if part.heads)

    def matching(self, patterns: Sequence[str], key: str) -> tuple[str, ...]:
        """The modules that names or globs pick. A glob leaves out what lies inside another of its matches."""
        found: set[str] = set()
        for index, pattern in enumerate(patterns):
            own = [pattern] if pattern in self.named else [name for name in self.named if fnmatchcase(name, pattern)]
            if not own:
                remedy = suggest(pattern, self.named, "Its layers are")
                if any(name.startswith(f"{pattern}.") for name in self.named):
                    remedy = f'That is a list of layers, and has no output of its own. Write "{pattern}.*".'
                raise InputError(f'"{pattern}" matches no layer', remedy, where=(key, index))
            found.update(name for name in own if not lies_in(name.rpartition(".")[0], own))
        return tuple(name for name in self.named if name in found)


def lies_in(name: str, layers: Sequence[str]) -> bool:
    """Whether the module is one of these, or a part of one."""
    return any(name == layer or name.startswith(f"{layer}.") for layer in layers)
