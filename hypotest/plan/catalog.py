"""The names that a plan's predictions may use, and what each of them stands for."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from hypotest.plan.names import member
from hypotest.plan.schema import Plan
from hypotest.spec import measures
from hypotest.spec.conditions import Condition, Swap, Unchanged
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError, suggest
from hypotest.spec.models import Model

Layers = Mapping[str, Sequence[str]]
"""For each model, the names of its layers that hold running statistics, in call order."""


class Cell(NamedTuple):
    """The trials of one model, condition and measure: one for each seed."""

    model: str
    condition: str
    measure: str

    def __str__(self) -> str:
        return f'"{self.measure}" of model "{self.model}"' + f' under "{self.condition}"' * bool(self.condition)

    def named(self, seed: int) -> str:
        """One of its trials, as a message names it."""
        return f"{self} for seed {seed}"


class Catalog(ABC):
    models: Sequence[str]
    measures: Sequence[str]
    owner: str
    """Where the names come from, for messages: "The plan's"."""
    whole_models = False
    """Whether there are no conditions, so that a model's name is a whole term."""

    @abstractmethod
    def seeds(self, model: str) -> tuple[int, ...]: ...

    def seeds_are_declared(self, model: str) -> bool:
        """False where a model's seeds are only those that happen to be in a table."""
        return True

    @abstractmethod
    def conditions(self, model: str) -> Sequence[str]: ...

    @abstractmethod
    def identity(self, cell: Cell, seed: int) -> Hashable:
        """What a trial is, whatever the plan calls it. Equal for trials that are the same measurement."""

    @abstractmethod
    def span(self, measure: str) -> tuple[float, float] | None:
        """The least and the greatest value that a measure can take, where that is known."""


class LabCatalog(Catalog):
    """The names of a plan that runs its own trials.

    `contents` holds digests of the files that runs have read, under `data_key(...)` and `weights_key(...)`. Where
    a digest is known it stands for the path, so that a moved file is the same and a replaced one is not.
    """

    owner = "The plan's"

    def __init__(self, plan: Plan, layers: Layers, contents: Mapping[Hashable, str] | None = None) -> None:
        self.plan = plan
        self.layers = layers
        self.measure_options = measures.BUILT_IN | plan.measures
        self.models = tuple(plan.models)
        self.measures = tuple(self.measure_options)
        self._contents = contents or {}
        self._conditions = {model: _write_out(plan.conditions, layers[model]) for model in plan.models}
        everywhere = list(dict.fromkeys(layer for model in plan.models for layer in layers[model]))
        for name, condition in plan.conditions.items():
            _check_patterns(name, condition, everywhere, "any model")

    def seeds(self, model: str) -> tuple[int, ...]:
        return self.plan.models[model].seeds

    def conditions(self, model: str) -> Sequence[str]:
        return tuple(self._conditions[model])

    def condition(self, cell: Cell) -> Condition:
        """A cell's condition on its model: layers named one by one, and `Unchanged` where a swap can do nothing."""
        entry, condition = self._conditions[cell.model][cell.condition]
        _check_patterns(entry, self.plan.conditions[entry], self.layers[cell.model], f'model "{cell.model}"')
        return condition

    def images(self, cell: Cell) -> Hashable:
        """Equal for cells that are scored on the same images."""
        key = data_key(self.plan.models[cell.model].data)
        return self._contents.get(key, key), self.measure_options[cell.measure].split

    def identity(self, cell: Cell, seed: int) -> Hashable:
        model = self.plan.models[cell.model]
        key = weights_key(model, seed)
        network = model.architecture, model.norm, model.data.normalize, self._contents.get(key, key)
        return network, self.images(cell), self.condition(cell), self.measure_options[cell.measure]

    def span(self, measure: str) -> tuple[float, float]:
        return self.measure_options[measure].span


def data_key(data: Data) -> Hashable:
    """The options that decide which images and labels are read."""
    return data.path, None if data.path else data.name, data.image, data.label


def weights_key(model: Model, seed: int) -> Hashable:
    """The options that decide where one network's weights come from."""
    return model.train or model.checkpoint, None if model.shares_weights else seed


def _matches(layer: str, pattern: str) -> bool:
    return fnmatchcase(layer, pattern) or layer.startswith(f"{pattern}.")


def _check_patterns(name: str, condition: Condition, layers: Sequence[str], whose: str) -> None:
    if not layers or not isinstance(condition, Swap):
        return
    for index, pattern in enumerate(condition.layers or ()):
        if not any(_matches(layer, pattern) for layer in layers):
            raise InputError(
                f'condition "{name}" swaps "{pattern}", which matches no norm layer of {whose}.',
                suggest(pattern, layers, "The norm layers are"),
            ).at("conditions", name, "layers", index)


def _write_out(conditions: Mapping[str, Condition], layers: Sequence[str]) -> dict[str, tuple[str, Condition]]:
    """Every condition and member of a layer sweep on one network, each with the name of its entry in the plan."""
    result: dict[str, tuple[str, Condition]] = {}
    for name, condition in conditions.items():
        if not isinstance(condition, Swap):
            result[name] = name, condition
            continue
        chosen = tuple(layer for layer in layers if any(_matches(layer, p) for p in condition.layers or ("*",)))
        if condition.sweep is None:
            result[name] = name, _on(condition, chosen)
            continue
        for i, layer in enumerate(chosen):
            part = {"each_layer": (layer,), "first_layers": chosen[: i + 1], "last_layers": chosen[i:]}
            result[member(name, layer)] = name, _on(condition, part[condition.sweep])
    return result


def _on(swap: Swap, layers: tuple[str, ...]) -> Condition:
    return dataclasses.replace(swap, layers=layers, sweep=None) if layers and swap.blend < 1 else Unchanged()
