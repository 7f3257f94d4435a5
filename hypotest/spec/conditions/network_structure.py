"""A torch-free description of a network's layers, against which the names and globs in a plan are resolved.

The lock stores this description, so that the analysis and `hypotest verify` do not need torch.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import NamedTuple

from hypotest.spec.errors import InputError, suggest_choices
from hypotest.spec.options import stored_as

ALL_ATTENTION_LAYERS = "(attention layers)"
"""An entry of `SweptLayers.positions` that, in place of a name or glob, selects all attention layers."""


class SweepDescription(NamedTuple):
    """How to plot a sweep that has one member per layer, head, channel or token position of a network.

    Attributes:
        caption: The part of the figure's caption that says what each member does.
        is_one_at_a_time: Whether each member acts on a single part, and not on all parts up to or from it.
        axis: The label of the x axis, which is the noun for one part, such as "layer" or "head". It is
            "position" for every sweep over token positions, even if that covers layers too.
    """

    caption: str
    is_one_at_a_time: bool
    axis: str


class SweptLayers(NamedTuple):
    """The names or globs of the layers that have to be inspected to list the members of a plan's sweeps.

    Attributes:
        channels: The layers whose channels are to be counted.
        positions: The layers whose token positions are to be listed.
    """

    channels: Sequence[str]
    positions: Sequence[str]


@dataclass(frozen=True)
class ModuleInfo:
    """One callable module of a network.

    Attributes:
        name: The module's dotted name within the network.
        class_name: The name of its class.
        head_count: Its number of attention heads, or 0 if it is not an attention layer.
        channel_count: The number of channels in its output. It is 0 unless the plan sweeps over its channels.
        token_positions: The positions that a sweep over its tokens covers. Empty unless the plan has such a sweep.
    """

    name: str
    # `stored_as` gives the key under which the lock stores a field.
    class_name: str = field(metadata=stored_as("kind"))
    head_count: int = field(default=0, metadata=stored_as("heads"))
    channel_count: int = field(default=0, metadata=stored_as("channels"))
    token_positions: tuple[int, ...] = ()


@dataclass(frozen=True)
class NetworkStructure:
    """The layers of one network.

    Attributes:
        norm_layer_names: The names of the layers that hold running statistics, in the order in which they are called.
        modules: All modules, in the order of their definition. Empty if the plan has no ablation.
    """

    norm_layer_names: tuple[str, ...]
    modules: tuple[ModuleInfo, ...] = ()

    @cached_property
    def modules_by_name(self) -> dict[str, ModuleInfo]:
        return {module.name: module for module in self.modules}

    @cached_property
    def attention_layers(self) -> tuple[str, ...]:
        """The names of the attention layers."""
        return tuple(module.name for module in self.modules if module.head_count)

    def match_layers(self, patterns: Sequence[str], key: str) -> tuple[str, ...]:
        """Return the names of the modules that match any of the names or globs, in network order.

        If a glob matches both a module and its submodules, only the outer module is selected. If a pattern matches
        nothing, an `InputError` is raised. It points to `key`, the plan's option that holds the patterns.
        """
        selected: set[str] = set()
        for index, pattern in enumerate(patterns):
            is_exact = pattern in self.modules_by_name
            matches = [pattern] if is_exact else [name for name in self.modules_by_name if fnmatchcase(name, pattern)]
            if not matches:
                remedy = suggest_choices(pattern, self.modules_by_name, "The model's layers are")
                if any(name.startswith(f"{pattern}.") for name in self.modules_by_name):
                    remedy = f'"{pattern}" is a container of layers, and has no output of its own. Write "{pattern}.*".'
                raise InputError(f'"{pattern}" matches no layer', remedy, code="unknown_layer", where=(key, index))
            for name in matches:
                parent = name.rpartition(".")[0]
                if not is_within(parent, matches):
                    selected.add(name)
        return tuple(name for name in self.modules_by_name if name in selected)


def is_within(name: str, layers: Sequence[str]) -> bool:
    """Return whether the module `name` is one of `layers` or a submodule of one."""
    return any(name == layer or name.startswith(f"{layer}.") for layer in layers)
