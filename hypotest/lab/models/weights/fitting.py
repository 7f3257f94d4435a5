"""Matching a checkpoint's tensors with a module's, strictly: each of the module's is filled, or none is."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

from hypotest.lab.models.weights.checkpoints import Weights, same_values, under_prefix, without_common_prefixes
from hypotest.lab.user_code import user_code
from hypotest.spec.errors import InputError
from hypotest.spec.wording import listing

_COUNTER = "num_batches_tracked"
_PROFILED = ("total_ops", "total_params")
"""The buffers that a FLOP counter such as thop leaves on every layer."""
_WRAPPERS = ("module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
_BOOKKEEPING = re.compile(r"loss|criteri|metric|(^|_)acc(uracy)?($|_)|^n_averaged$", re.IGNORECASE)
_CHECK = "Check that the architecture, its norm and the data are those that the checkpoint was trained with."


class Match(NamedTuple):
    prefix: str
    found: Weights
    """The checkpoint's tensors under the module's names."""
    lacking: list[str]
    unknown: list[str]
    """Names under the prefix that the module does not have."""
    beside: list[str]
    """Names outside the prefix, and those of losses and metrics."""


def load_weights(module: nn.Module, weights: Weights, source: object) -> tuple[str, ...]:
    """Fill `module`, and say what was left over. Only counters, which no output depends on, may be absent."""
    wanted, match = state_of(module), best_match(module, weights, source)
    found = match.found
    misfits = {
        "it lacks": match.lacking,
        "the architecture has no": match.unknown,
        "the shapes differ at": [
            f"{name} ({tuple(found[name].shape)} in the file, {tuple(wanted[name].shape)} wanted)"
            for name in found
            if found[name].shape != wanted[name].shape
        ],
        "the kinds of number differ at": [
            f"{name} ({found[name].dtype} in the file, {wanted[name].dtype} wanted)"
            for name in found
            if wanted[name].is_floating_point() and not found[name].is_floating_point()
        ],
        "the architecture has one tensor where the file has different ones, at": [
            " and ".join(names)
            for names in _tied(wanted)
            if names[0] in found and not all(_alike(found[name], found[names[0]]) for name in names)
        ],
    }
    if problems := [f"{text} {listing(names, 3)}" for text, names in misfits.items() if names]:
        raise InputError(f"{source} does not fit the model: {'; '.join(problems)}.", _CHECK)
    cautions = _left_over(match, weights, source)
    # The module's own state dict carries the versions of its layers, without which some refuse or convert weights.
    state = module.state_dict()
    state.update(found)
    with user_code(f"loading {source}", _CHECK):
        module.load_state_dict(state)
    return cautions


def state_of(module: nn.Module) -> Weights:
    state = module.state_dict(keep_vars=True)
    if odd := [name for name, value in state.items() if not isinstance(value, torch.Tensor) or value.is_quantized]:
        raise InputError(
            f"the network's state cannot be stored or loaded, as it holds more than tensors: {listing(odd, 3)}.",
            "Use the network as it was before quantisation, and without get_extra_state.",
        )
    return state


def best_match(module: nn.Module, weights: Weights, source: object) -> Match:
    """The part of the checkpoint that is this network, by names alone; failing that, the part that is nearest."""
    wanted = state_of(module)
    plain = _match(wanted, weights, "")
    if not (plain.lacking or plain.unknown):
        return plain
    matches = [plain, *(_match(wanted, weights, prefix) for prefix in _prefixes(weights, wanted))]
    copies: list[Match] = []
    for match in sorted(matches, key=lambda match: len(match.unknown)):
        if not match.lacking and not any(same_values(match.found, other.found) for other in copies):
            copies.append(match)
    if len(copies) > 1:
        places = [match.prefix.removesuffix(".") for match in copies]
        raise InputError(
            f"{source} holds this network {len(copies)} times, under {listing(p or 'no prefix' for p in places)}.",
            f"Name the one that you mean after the file: {_with_part(source, max(places, key=bool))}. "
            "Or save its weights alone.",
        )
    return copies[0] if copies else min(matches, key=lambda match: (len(match.lacking), len(match.unknown)))


def _prefixes(weights: Weights, wanted: Weights) -> Iterator[str]:
    """The prefixes that have enough tensors under them to be worth a look."""
    sizes = Counter(name[: dot.end()] for name in weights for dot in re.finditer(r"\.", name))
    return (prefix for prefix, size in sizes.items() if 3 * size >= len({id(tensor) for tensor in wanted.values()}))


def _match(wanted: Weights, weights: Weights, prefix: str) -> Match:
    """Names are compared as they are, then without ever more wrappers, while that leaves them distinct."""
    weights = {name: tensor for name, tensor in weights.items() if not name.endswith(_PROFILED)}
    given = under_prefix(weights, prefix)
    beside = [name for name in weights if not name.startswith(prefix)]
    matches = []
    for dropped in (None, (), _WRAPPERS, (*_WRAPPERS, "model")):
        ours, theirs = _spellings(wanted, dropped), _spellings(given, dropped)
        if len(ours) < len(wanted) or len(theirs) < len(given):
            continue
        found = {name: given[theirs[key]] for key, name in ours.items() if key in theirs}
        for names in _tied(wanted):  # safetensors files hold a shared tensor once
            if present := [found[name] for name in names if name in found]:
                found = dict.fromkeys(names, present[0]) | found
        lacking = [name for name in wanted if name not in found and not name.endswith((_COUNTER, *_PROFILED))]
        unknown = [prefix + name for key, name in theirs.items() if key not in ours and not name.endswith(_COUNTER)]
        matches.append(Match(prefix, {name: found[name] for name in wanted if name in found}, lacking, unknown, beside))
        if not (lacking or unknown):
            break
    best = min(matches, key=lambda match: (len(match.lacking), len(match.unknown)))
    # A training module that is itself the network keeps its loss and metrics among the layers.
    layers = {name.partition(".")[0] for name in wanted}
    spare = [
        n
        for n in best.unknown
        if n.removeprefix(prefix).partition(".")[0] not in layers and _is_bookkeeping(n.removeprefix(prefix))
    ]
    return best._replace(unknown=[name for name in best.unknown if name not in spare], beside=beside + spare)


def _spellings(named: Weights, dropped: tuple[str, ...] | None) -> dict[str, str]:
    """A mapping from each name as it is compared to the name itself."""
    if dropped is None:
        return {name: name for name in named}
    spellings = {}
    for short, name in without_common_prefixes({name: name for name in named}).items():
        # weight_norm has called its two tensors by two sets of names.
        short = re.sub(r"parametrizations\.(\w+)\.original([01])$", lambda m: f"{m[1]}_{'gv'[int(m[2])]}", short)
        *path, last = short.split(".")
        spellings[".".join([*(step for step in path if step not in dropped), last])] = name
    return spellings


def _tied(wanted: Weights) -> list[list[str]]:
    names = defaultdict(list)
    for name, tensor in wanted.items():
        names[id(tensor)].append(name)
    return [group for group in names.values() if len(group) > 1]


def _alike(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one.shape == other.shape and bool(((one == other) | (one.isnan() & other.isnan())).all())


def _is_bookkeeping(name: str) -> bool:
    return bool(_BOOKKEEPING.search(name.partition(".")[0]))


def _left_over(match: Match, weights: Weights, source: object) -> tuple[str, ...]:
    """Layers beside the network may have been trained with it, as a head is, so only the user may drop them."""
    used = {(tensor.data_ptr(), tensor.shape) for tensor in match.found.values()}
    rest = [name for name in match.beside if (weights[name].data_ptr(), weights[name].shape) not in used]
    layers = [n for n in rest if n.endswith("running_mean") or (weights[n].dim() > 1 and "weight" in n.split(".")[-1])]
    place = match.prefix.removesuffix(".")
    if others := [name for name in layers if not _is_bookkeeping(name.removeprefix(match.prefix))]:
        raise InputError(
            f'{source} holds this network under "{place}", but other layers beside it: {listing(others, 3)}.',
            f"If they have no part in its outputs, write {_with_part(source, place)}. "
            "Otherwise add them to the architecture.",
        )
    doubtful = [name for name in rest if name in layers or not _is_bookkeeping(name.removeprefix(match.prefix))]
    if not doubtful:
        return ()
    return (
        f"{Path(str(source)).name} holds more than the network: {listing(doubtful, 3)}. "
        "Whatever the training code did with that is not done here.",
    )


def _with_part(source: object, part: str) -> str:
    name = Path(str(source)).name
    return f"{name}{'.' if '#' in name else '#'}{part}"
