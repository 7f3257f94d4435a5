"""Resolve the split names in a plan to canonical definitions.

A canonical definition is a string that starts at `train` or `test`, its "root", and lists the selections applied to it.
It contains no names from the plan, so it can be used in store keys.
"""

from collections.abc import Mapping
from dataclasses import replace

from hypotest.plan.names import lookup_name, suggest_known_names
from hypotest.spec.errors import InputError
from hypotest.spec.splits import ROOT_SPLITS, SplitSelection, parse_canonical_split

MAX_SPLIT_DEPTH = 100


class SplitResolver:
    """The splits of one plan. The constructor validates all of them."""

    def __init__(self, selections: Mapping[str, SplitSelection]) -> None:
        self._selections = selections
        for name in selections:
            if name in ROOT_SPLITS:
                problem = f'the split "{name}" always exists, and cannot be defined again.'
                raise InputError(
                    problem, f"Give this one another name: mine: {{of: {name}, ...}}.", code="reserved_split_name"
                ).at("splits", name)
        self.definitions = {name: self.resolve(name) for name in (*ROOT_SPLITS, *selections)}
        """The canonical definition of each split, by name."""

    def resolve(self, name: str, *where: str) -> str:
        """Return a split's canonical definition. `where` is the location in the plan that names the split."""
        return self._resolve(name, where, ancestors=())

    def _resolve(self, name: str, where: tuple[str, ...], ancestors: tuple[str, ...]) -> str:
        """Resolve a split recursively. `ancestors` are the splits that are being resolved, to detect cycles."""
        if name in ROOT_SPLITS:
            return name
        # The result holds a single entry under None, and the members of a sweep under their labels.
        split_name = lookup_name(name, list(self._selections)).get(None)
        if split_name is None:
            remedy = suggest_known_names(name, "split", [*ROOT_SPLITS, *self._selections], "The plan's")
            raise InputError(f'"{name}" is not a split.', remedy, code="unknown_split").at(*where)
        if split_name in ancestors:
            raise InputError(
                f'the split "{split_name}" is taken from itself.', "Start from train or test.", code="circular_split"
            ).at(*where)
        if len(ancestors) > MAX_SPLIT_DEPTH:
            raise InputError(
                f"splits are nested over {MAX_SPLIT_DEPTH} deep.",
                "Start from train or test.",
                code="splits_nested_too_deep",
            ).at(*where)
        selection = self._selections[split_name]
        ancestors = (*ancestors, split_name)
        parent = self._resolve(selection.of, ("splits", split_name, "of"), ancestors)
        if selection.without:
            left_out = self._resolve(selection.without, ("splits", split_name, "without"), ancestors)
            root, _ = parse_canonical_split(parent)
            left_out_root, left_out_selections = parse_canonical_split(left_out)
            if left_out_root != root:
                problem = f'the split "{split_name}" holds {root} images, and "{selection.without}" has none of those.'
                raise InputError(problem, f"Leave out a split of {root}.", code="split_roots_differ").at(
                    "splits", split_name, "without"
                )
            # Write the removal of whole classes as a selection of classes, so that the same images get the same key.
            if len(left_out_selections) == 1 and (left_out_selections[0].classes or left_out_selections[0].except_):
                removed = left_out_selections[0]
                complement = SplitSelection(of=parent, classes=removed.except_, except_=removed.classes)
                parent = complement.canonical_name(parent)
                left_out = ""
            selection = replace(selection, without=left_out or None)
        return selection.canonical_name(parent)

    def name_of(self, definition: str) -> str:
        """Return the plan's name for a split, for messages. A split made by a measure's `class` option gives ""."""
        return next((name for name, other in self.definitions.items() if other == definition), "")
