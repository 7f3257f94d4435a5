"""Load a checkpoint's tensors into a module, tolerating differences in naming but nothing else.

Training wrappers add prefixes to tensor names, and some checkpoints hold the network next to other things. This module
finds the network's part. It raises an error rather than load only some of the module's tensors.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

from hypotest.lab.models.weights.checkpoints import Weights, have_same_values, select_prefix, strip_common_prefixes
from hypotest.lab.user_errors import report_user_errors
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_list
from hypotest.spec.notes import Note

_BATCH_COUNTER = "num_batches_tracked"
_PROFILER_BUFFERS = ("total_ops", "total_params")
"""The buffers that FLOP counters such as thop add to every layer."""
_WRAPPER_NAMES = ("module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
_LOSS_OR_METRIC_NAME = re.compile(r"loss|criteri|metric|(^|_)acc(uracy)?($|_)|^n_averaged$", re.IGNORECASE)
"""Matches the names of losses, metrics and counters that training frameworks save with a network."""
_MISMATCH_REMEDY = (
    'Check that the architecture, its "norm" and the data match those that the checkpoint was trained with.'
)


class StateDictMatch(NamedTuple):
    """The correspondence between a checkpoint's tensors and a module's.

    Attributes:
        prefix: The prefix under which the checkpoint holds the network.
        tensors: The checkpoint's matching tensors, under the module's names.
        missing: The module's names that the checkpoint lacks.
        unexpected: The checkpoint's names under the prefix that the module lacks.
        unrelated: The checkpoint's names outside the prefix, and those of losses and metrics.
    """

    prefix: str
    tensors: Weights
    missing: list[str]
    unexpected: list[str]
    unrelated: list[str]


def load_weights(module: nn.Module, weights: Weights, checkpoint_path: object) -> tuple[Note, ...]:
    """Load weights into a module. Only counters such as `num_batches_tracked` may be missing from them.

    Args:
        module: The module to fill.
        weights: The checkpoint's tensors.
        checkpoint_path: Where the weights came from, for messages.

    Returns:
        Notes for the report about tensors in the checkpoint that were not used.

    Raises:
        InputError: If names, shapes or dtypes do not match, or the checkpoint has other layers besides the network's.
    """
    module_state = get_storable_state(module)
    match = match_state_dict(module, weights, checkpoint_path)
    tensors = match.tensors
    mismatches = {
        "the checkpoint lacks": match.missing,
        "the architecture has no": match.unexpected,
        "the shapes differ for": [
            f"{name} ({tuple(tensors[name].shape)} in the checkpoint, {tuple(module_state[name].shape)} in the model)"
            for name in tensors
            if tensors[name].shape != module_state[name].shape
        ],
        "the dtypes differ for": [
            f"{name} ({tensors[name].dtype} in the checkpoint, {module_state[name].dtype} in the model)"
            for name in tensors
            if module_state[name].is_floating_point() and not tensors[name].is_floating_point()
        ],
        "the architecture shares one tensor, but the checkpoint has different values, for": [
            " and ".join(names)
            for names in _find_tied_names(module_state)
            if names[0] in tensors and not all(_equal_with_nan(tensors[name], tensors[names[0]]) for name in names)
        ],
    }
    problems = [f"{text} {format_list(names, max_items=3)}" for text, names in mismatches.items() if names]
    if problems:
        raise InputError(
            f"{checkpoint_path} does not match the model: {'; '.join(problems)}.",
            _MISMATCH_REMEDY,
            code="checkpoint_mismatch",
        )
    notes = _check_unused_tensors(match, weights, checkpoint_path)
    # Start from the module's own state dict, whose metadata holds the layers' versions. Without those, some layers
    # reject or convert the weights.
    state = module.state_dict()
    state.update(tensors)
    with report_user_errors(f"loading {checkpoint_path}", _MISMATCH_REMEDY):
        module.load_state_dict(state)
    return notes


def get_storable_state(module: nn.Module) -> Weights:
    """Return the module's state dict, or raise an `InputError` if it holds anything but unquantised tensors."""
    state = module.state_dict(keep_vars=True)
    unstorable = [name for name, value in state.items() if not isinstance(value, torch.Tensor) or value.is_quantized]
    if unstorable:
        raise InputError(
            "the network's state dict cannot be saved or loaded, because these entries are not plain tensors: "
            f"{format_list(unstorable, max_items=3)}.",
            "Use a version of the network that is not quantised and does not define get_extra_state.",
            code="state_not_storable",
        )
    return state


def match_state_dict(module: nn.Module, weights: Weights, checkpoint_path: object) -> StateDictMatch:
    """Return the part of the checkpoint whose tensor names match the module's or, failing that, come closest.

    Raises:
        InputError: If several parts with different values match, so that the user must choose.
    """
    module_state = get_storable_state(module)
    unprefixed = _match_under_prefix(module_state, weights, "")
    if not (unprefixed.missing or unprefixed.unexpected):
        return unprefixed
    matches = [
        unprefixed,
        *(
            _match_under_prefix(module_state, weights, prefix)
            for prefix in _find_candidate_prefixes(weights, module_state)
        ),
    ]
    complete_matches: list[StateDictMatch] = []
    for match in sorted(matches, key=lambda match: len(match.unexpected)):
        if not match.missing and not any(
            have_same_values(match.tensors, other_match.tensors) for other_match in complete_matches
        ):
            complete_matches.append(match)
    if len(complete_matches) > 1:
        prefixes = [match.prefix.removesuffix(".") for match in complete_matches]
        prefix_list = format_list(prefix or "no prefix" for prefix in prefixes)
        example_prefix = next((prefix for prefix in prefixes if prefix), "")
        raise InputError(
            f"{checkpoint_path} contains weights for this network {len(complete_matches)} times, under {prefix_list}.",
            "Choose one by adding its prefix to the path, as in "
            f"{_format_checkpoint_part(checkpoint_path, example_prefix)}. Or save only the weights that you want.",
            code="checkpoint_ambiguous",
        )
    if complete_matches:
        return complete_matches[0]
    return min(matches, key=lambda match: (len(match.missing), len(match.unexpected)))


def _find_candidate_prefixes(weights: Weights, module_state: Weights) -> Iterator[str]:
    """Return the prefixes of tensor names under which the checkpoint could hold the network.

    A prefix qualifies if the checkpoint has at least a third as many tensors under it as the module has.
    """
    tensor_counts = Counter(name[: dot.end()] for name in weights for dot in re.finditer(r"\.", name))
    n_module_tensors = len({id(tensor) for tensor in module_state.values()})
    return (prefix for prefix, n_tensors in tensor_counts.items() if 3 * n_tensors >= n_module_tensors)


def _match_under_prefix(module_state: Weights, weights: Weights, prefix: str) -> StateDictMatch:
    """Match the checkpoint's tensors under `prefix` to the module's.

    Wrappers such as DataParallel add parts to tensor names, as in "features.module.0.weight". The names are first
    compared as they are, and then with more and more such parts removed. A comparison is skipped if it would give two
    tensors the same name.
    """
    weights = {name: tensor for name, tensor in weights.items() if not name.endswith(_PROFILER_BUFFERS)}
    candidates = select_prefix(weights, prefix)  # Their names no longer have the prefix.
    unrelated = [name for name in weights if not name.startswith(prefix)]
    matches = []
    # The first round (None) compares the names as they are. The second (no wrappers) removes only prefixes that all
    # names share, and unifies the spellings of weight_norm. The last two also remove wrappers from the middle of names.
    for ignored_wrappers in (None, (), _WRAPPER_NAMES, (*_WRAPPER_NAMES, "model")):
        module_names = _normalise_names(module_state, ignored_wrappers)
        saved_names = _normalise_names(candidates, ignored_wrappers)
        if len(module_names) < len(module_state) or len(saved_names) < len(candidates):
            continue
        tensors = {name: candidates[saved_names[key]] for key, name in module_names.items() if key in saved_names}
        # A safetensors file stores tied tensors under only one of their names.
        for names in _find_tied_names(module_state):
            present = [tensors[name] for name in names if name in tensors]
            if present:
                tensors = dict.fromkeys(names, present[0]) | tensors
        optional_suffixes = (_BATCH_COUNTER, *_PROFILER_BUFFERS)
        missing = [name for name in module_state if name not in tensors and not name.endswith(optional_suffixes)]
        unexpected = [
            prefix + name
            for key, name in saved_names.items()
            if key not in module_names and not name.endswith(_BATCH_COUNTER)
        ]
        in_module_order = {name: tensors[name] for name in module_state if name in tensors}
        matches.append(StateDictMatch(prefix, in_module_order, missing, unexpected, unrelated))
        if not (missing or unexpected):
            break
    best = min(matches, key=lambda match: (len(match.missing), len(match.unexpected)))
    # If the training wrapper is itself the network, as in Lightning, its loss and metrics are saved among the layers.
    top_level_layers = {name.partition(".")[0] for name in module_state}
    losses_and_metrics = []
    for name in best.unexpected:
        local_name = name.removeprefix(prefix)
        if local_name.partition(".")[0] not in top_level_layers and _is_loss_or_metric(local_name):
            losses_and_metrics.append(name)
    unexpected = [name for name in best.unexpected if name not in losses_and_metrics]
    return StateDictMatch(best.prefix, best.tensors, best.missing, unexpected, unrelated + losses_and_metrics)


def _normalise_names(named: Weights, ignored_wrappers: tuple[str, ...] | None) -> dict[str, str]:
    """Map each normalised name to the original name. If `ignored_wrappers` is None, names are not normalised."""
    if ignored_wrappers is None:
        return {name: name for name in named}
    original_names = {}
    # Only the keys lose their shared wrapper prefixes, which gives, for example, {"fc.weight": "module.fc.weight"}.
    for normalised, name in strip_common_prefixes({name: name for name in named}).items():
        # The newer weight_norm names its tensors original0 and original1. Use the older names, `*_g` and `*_v`.
        normalised = re.sub(r"parametrizations\.(\w+)\.original0$", r"\1_g", normalised)
        normalised = re.sub(r"parametrizations\.(\w+)\.original1$", r"\1_v", normalised)
        *path, last = normalised.split(".")
        original_names[".".join([*(part for part in path if part not in ignored_wrappers), last])] = name
    return original_names


def _find_tied_names(module_state: Weights) -> list[list[str]]:
    """Return the groups of names that refer to the same tensor."""
    names = defaultdict(list)
    for name, tensor in module_state.items():
        names[id(tensor)].append(name)
    return [group for group in names.values() if len(group) > 1]


def _equal_with_nan(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.shape == second.shape and bool(((first == second) | (first.isnan() & second.isnan())).all())


def _is_loss_or_metric(name: str) -> bool:
    return bool(_LOSS_OR_METRIC_NAME.search(name.partition(".")[0]))


def _check_unused_tensors(match: StateDictMatch, weights: Weights, checkpoint_path: object) -> tuple[Note, ...]:
    """Return notes about the checkpoint's tensors that are not part of the network.

    If those tensors include whole layers, an `InputError` is raised instead. Such layers, like a classification head,
    may have been trained together with the network, so only the user can decide to drop them.
    """
    used = {(tensor.data_ptr(), tensor.shape) for tensor in match.tensors.values()}
    unused = [name for name in match.unrelated if (weights[name].data_ptr(), weights[name].shape) not in used]
    # A running mean or a weight matrix shows that there is a whole layer.
    layer_tensor_names = [
        name
        for name in unused
        if name.endswith("running_mean") or (weights[name].dim() > 1 and "weight" in name.split(".")[-1])
    ]
    prefix = match.prefix.removesuffix(".")
    other_layers = [name for name in layer_tensor_names if not _is_loss_or_metric(name.removeprefix(match.prefix))]
    if other_layers:
        raise InputError(
            f'{checkpoint_path} contains this network under "{prefix}", but it also contains other layers: '
            f"{format_list(other_layers, max_items=3)}.",
            "If those layers do not affect the network's outputs, give the checkpoint as "
            f"{_format_checkpoint_part(checkpoint_path, prefix)}. Otherwise, add them to the architecture.",
            code="checkpoint_has_other_layers",
        )
    names_to_report = [
        name for name in unused if name in layer_tensor_names or not _is_loss_or_metric(name.removeprefix(match.prefix))
    ]
    if not names_to_report:
        return ()
    text = (
        f"{Path(str(checkpoint_path)).name} contains tensors that are not part of the network: "
        f"{format_list(names_to_report, max_items=3)}. They are ignored, so any effect that they had in the training "
        "code is missing here."
    )
    return (Note("checkpoint_has_unused_tensors", text),)


def _format_checkpoint_part(checkpoint_path: object, part: str) -> str:
    """Return the text with which a plan selects `part` within the checkpoint, such as `model.pt#ema`.

    If the path already selects a part, `part` lies inside that one, as in `model.pt#ema.backbone`.
    """
    name = Path(str(checkpoint_path)).name
    return f"{name}{'.' if '#' in name else '#'}{part}"
