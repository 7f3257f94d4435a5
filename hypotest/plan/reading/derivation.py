"""Read models that are derived from another model, with `from:` and one of `unlearn:`, `apply:` and `epoch:`."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from hypotest.plan.names import lookup_single_name
from hypotest.plan.reading.file import ERROR_IS_IN_KEY_NAME
from hypotest.plan.reading.validation import describe_value, require_mapping, validate_options
from hypotest.spec.custom_derivation import CustomDerivation
from hypotest.spec.errors import InputError, locate_errors_under, suggest_choices
from hypotest.spec.formatting import format_list, strip_sweep_label
from hypotest.spec.models import ModelOptions
from hypotest.spec.options import Options, option
from hypotest.spec.unlearning import METHODS_BY_NAME
from hypotest.spec.unlearning.base import UnlearningMethod
from hypotest.spec.unlearning.custom import CustomMethod


class DerivedEntry(NamedTuple):
    """The entry of a derived model, before the name of its base has been looked up.

    Exactly one of `unlearn` (an unlearning method), `epoch` (an epoch of the base's training) and `apply` (a
    user-defined function that changes the weights) says how the model is derived.
    """

    base: str
    unlearn: UnlearningMethod | None
    seeds: tuple[int, ...] | None
    epoch: int | None = None
    apply: CustomDerivation | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class _SnapshotOptions(Options):
    """The `epoch` key, in a class of its own so that it can be validated separately."""

    epoch: int = option("The number of epochs of training after which the base model's network is taken", ge=0)


def read_derived_model(entry: dict[str, Any], seeds: tuple[int, ...] | None, entry_phrase: str) -> DerivedEntry:
    """Read the entry of a derived model.

    Args:
        entry: The model's raw options in the plan.
        seeds: The entry's own seeds, or None if it inherits those of its base.
        entry_phrase: How messages refer to the entry, such as `model "pruned"`.
    """
    operation = next((key for key in ("unlearn", "apply", "epoch") if key in entry), "unlearn")
    operation_keys = ("apply", "options", "split") if operation == "apply" else (operation,)
    missing_keys = {"from", operation} - entry.keys()
    if missing_keys:
        key = min(missing_keys)
        remedy = "Define the base model as an entry of its own. Then write {from: base, unlearn: {method: ...}}"
        raise InputError(
            f'{entry_phrase} lacks "{key}".',
            remedy + ', {from: base, apply: "mine.py:prune"} or {from: base, epoch: 2}.',
            code="missing_key",
            where=(),  # The empty key path makes the error point to the model's entry as a whole.
        )
    extra_keys = entry.keys() - {"from", *operation_keys, "seeds"}
    if extra_keys:
        key = min(extra_keys)
        remedy = (
            "Remove that key. A derived model inherits the architecture and data of its base, and takes one of "
            '"unlearn", "apply" and "epoch".'
        )
        raise InputError(
            f'{entry_phrase} is derived from another model, so it cannot have "{key}".',
            remedy,
            code="key_not_for_derived",
            where=(key, ERROR_IS_IN_KEY_NAME),  # The error points to the key itself instead of its value.
        )
    if not isinstance(entry["from"], str):
        problem = f'"from" of {entry_phrase} must be the name of a model, but is {describe_value(entry["from"])}.'
        raise InputError(
            problem,
            "To derive from several models, write sweep: {from: [one, other]}.",
            code="invalid_value",
            where=("from",),
        )
    if operation == "apply":
        apply_options = validate_options(
            CustomDerivation, {key: entry[key] for key in operation_keys if key in entry}, entry_phrase
        )
        return DerivedEntry(base=entry["from"], unlearn=None, seeds=seeds, apply=apply_options)
    if operation == "epoch":
        snapshot = validate_options(_SnapshotOptions, {"epoch": entry["epoch"]}, entry_phrase)
        return DerivedEntry(base=entry["from"], unlearn=None, seeds=seeds, epoch=snapshot.epoch)
    with locate_errors_under("unlearn"):
        method = _read_unlearning_method(entry["unlearn"], f'"unlearn" of {entry_phrase}')
    return DerivedEntry(base=entry["from"], unlearn=method, seeds=seeds)


def resolve_derived_models(entries: Mapping[str, ModelOptions | DerivedEntry]) -> dict[str, ModelOptions]:
    """Turn each `DerivedEntry` into a full model.

    A derived model inherits all options of its base, so its `train` or `checkpoint` says where the original weights
    come from.
    """

    def resolve_entry(name: str, descendants: tuple[str, ...]) -> ModelOptions:
        """Resolve one model. `descendants` are the derived models that are waiting for it, to detect cycles."""
        entry = entries[name]
        where = ("models", strip_sweep_label(name))
        if isinstance(entry, ModelOptions):
            return entry
        base_name = lookup_single_name(
            entry.base, "model", list(entries), f'model "{name}" is derived from', (*where, "from")
        )
        if base_name in (*descendants, name):
            raise InputError(
                f'model "{name}" is derived from itself.',
                'Name another model under "from".',
                code="circular_derivation",
            ).at(*where, "from")  # `at` gives the error its key path.
        base = resolve_entry(base_name, (*descendants, name))
        seeds = entry.seeds or base.seeds
        missing_seeds = sorted(set(seeds) - set(base.seeds))
        # A base with one set of weights for all seeds, such as a single checkpoint, can be used with any seed.
        if missing_seeds and not base.seeds_share_weights:
            problem = (
                f'model "{name}" has the seeds {format_list(missing_seeds, 6)}, for which its base has no network.'
            )
            raise InputError(
                problem, 'Use only seeds that the base model has, or remove "seeds".', code="seeds_missing_from_base"
            ).at(*where, "seeds")
        obstacle = None if entry.epoch is None else _find_obstacle_to_snapshot(base, entry.epoch)
        if obstacle:
            reason, remedy = obstacle
            problem = f'model "{name}" is taken from epoch {entry.epoch} of "{base_name}", {reason}.'
            raise InputError(problem, remedy, code="invalid_snapshot").at(*where, "epoch")
        epoch = base.epoch if entry.epoch is None else entry.epoch
        return dataclasses.replace(
            base, from_=base_name, unlearn=entry.unlearn, apply=entry.apply, epoch=epoch, seeds=seeds
        )

    return {name: resolve_entry(name, descendants=()) for name in entries}


def _find_obstacle_to_snapshot(base: ModelOptions, epoch: int) -> tuple[str, str] | None:
    """Return the reason and the remedy if the base's network cannot be taken at this epoch, and otherwise None."""
    base_is_derived = bool(base.from_)
    if base_is_derived or not base.train:
        return "but that model is not trained directly by hypotest", 'Under "from", name a model that has "train".'
    if epoch > base.train.epochs:
        return (
            f"but the training of that model ends with epoch {base.train.epochs}",
            f"Choose an epoch from 0 to {base.train.epochs}.",
        )
    return None


def _read_unlearning_method(entry: Any, entry_phrase: str) -> UnlearningMethod:
    name = require_mapping(entry, keys=None, entry_phrase=entry_phrase).get("method")  # Any keys are allowed.
    if isinstance(name, str) and (name in METHODS_BY_NAME or ".py" in name):
        return validate_options(METHODS_BY_NAME.get(name, CustomMethod), entry, entry_phrase)
    remedy = suggest_choices(name, METHODS_BY_NAME, "The methods are") + " For your own method, write file.py:function."
    if name is None:
        raise InputError(f'{entry_phrase} lacks "method".', remedy, code="missing_key", where=())
    raise InputError(
        f'"method" of {entry_phrase} is "{name}", which is not an unlearning method.',
        remedy,
        code="invalid_choice",
        where=("method",),
    )
