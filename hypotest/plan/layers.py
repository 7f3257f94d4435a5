"""The layers that a condition's swaps choose on one network: globs and layer sweeps, written out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from hypotest.plan.names import member
from hypotest.spec.conditions import Condition, Step, Swap, steps
from hypotest.spec.errors import InputError, suggest


def _matches(layer: str, pattern: str) -> bool:
    return fnmatchcase(layer, pattern) or layer.startswith(f"{pattern}.")


def check_patterns(name: str, condition: Condition, layers: Sequence[str], whose: str) -> None:
    for step in steps(condition) if layers else ():
        for index, pattern in enumerate(step.layers or () if isinstance(step, Swap) else ()):
            if not any(_matches(layer, pattern) for layer in layers):
                raise InputError(
                    f'condition "{name}" swaps "{pattern}", which matches no norm layer of {whose}.',
                    suggest(pattern, layers, "The norm layers are"),
                ).at("conditions", name, "layers", index)


def write_out(conditions: Mapping[str, list[Step]], layers: Sequence[str]) -> dict[str, tuple[str, list[Step]]]:
    """Every condition and member of a layer sweep on one network, each with the name of its entry in the plan."""
    result = {}
    for name, listed in conditions.items():
        swept = next((step for step in listed if isinstance(step, Swap) and step.sweep), None)
        labels = _chosen(swept, layers) if swept else (None,)
        for label in labels:
            result[name if label is None else member(name, label)] = name, _on(listed, layers, label)
    return result


def _chosen(swap: Swap, layers: Sequence[str]) -> tuple[str, ...]:
    return tuple(layer for layer in layers if any(_matches(layer, pattern) for pattern in swap.layers or ("*",)))


def _on(listed: list[Step], layers: Sequence[str], label: str | None) -> list[Step]:
    """The steps, with each swap's layers named one by one, less those that can do nothing. `label` is a sweep's."""
    result: list[Step] = []
    swapped: set[str] = set()
    for step in listed:
        if not isinstance(step, Swap):
            result.append(step)
            continue
        chosen = _chosen(step, layers)
        if step.sweep and label:
            i = chosen.index(label)
            chosen = {"each_layer": (label,), "first_layers": chosen[: i + 1], "last_layers": chosen[i:]}[step.sweep]
        # A full blend still puts the stored statistics back where an earlier swap replaced them.
        if chosen and (step.blend < 1 or swapped.intersection(chosen)):
            result.append(replace(step, layers=chosen, sweep=None))
            swapped.update(chosen)
    return result
