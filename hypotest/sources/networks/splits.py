"""Resolve the split names in a plan to canonical split names.

A canonical name starts with `train` or `test`, and lists the selections that are applied to it, such as
`test/classes 0 1`. It serves as the split's definition. It contains no names from the plan, so it can be used in store
keys.
"""

from collections.abc import Mapping
from dataclasses import replace

from hypotest.plan.names import lookup_name, suggest_known_names
from hypotest.spec.errors import InputError
from hypotest.spec.splits import WHOLE_SPLITS, SplitSelection, parse_canonical_split

MAX_SPLIT_DEPTH = 100


class SplitResolver:
    """The splits of one plan. The constructor validates all of them."""

    def __init__(self, selections: Mapping[str, SplitSelection]) -> None:
        self._selections = selections
        for name in selections:
            if name in WHOLE_SPLITS:
                problem = f'the split "{name}" is built in, and cannot be redefined.'
                raise InputError(
                    problem, f'Use another name, as in "my_split: {{of: {name}, ...}}".', code="reserved_split_name"
                ).at("splits", name)
        self.canonical_names = {name: self.resolve(name) for name in (*WHOLE_SPLITS, *selections)}
        """The canonical name of each split, keyed by the plan's name for it."""

    def resolve(self, name: str, *where: str) -> str:
        """Return a split's canonical name. `where` is the location in the plan that names the split."""
        return self._resolve(name, where, splits_in_progress=())

    def _resolve(self, name: str, where: tuple[str, ...], splits_in_progress: tuple[str, ...]) -> str:
        """Resolve a split recursively. If it is already among `splits_in_progress`, its definition is circular."""
        if name in WHOLE_SPLITS:
            return name
        # `lookup_name` returns an exact match under the key None, and the members of a sweep under their labels.
        split_name = lookup_name(name, list(self._selections)).get(None)
        if split_name is None:
            remedy = suggest_known_names(name, "split", [*WHOLE_SPLITS, *self._selections], possessive="The plan's")
            raise InputError(f'"{name}" is not a split.', remedy, code="unknown_split").at(*where)
        if split_name in splits_in_progress:
            raise InputError(
                f'the split "{split_name}" is defined in terms of itself.',
                'Start it from "of: train" or "of: test".',
                code="circular_split",
            ).at(*where)
        if len(splits_in_progress) > MAX_SPLIT_DEPTH:
            raise InputError(
                f"splits are nested more than {MAX_SPLIT_DEPTH} levels deep.",
                'Define this split directly, with "of: train" or "of: test".',
                code="splits_nested_too_deep",
            ).at(*where)
        selection = self._selections[split_name]
        splits_in_progress = (*splits_in_progress, split_name)
        # A selection takes its examples from the parent split named by `of`, minus those of the split `without`. Its
        # canonical name is that of the parent, followed by the selection's own filters.
        canonical_parent = self._resolve(selection.of, ("splits", split_name, "of"), splits_in_progress)
        if selection.without:
            left_out = self._resolve(selection.without, ("splits", split_name, "without"), splits_in_progress)
            train_or_test, _ = parse_canonical_split(canonical_parent)
            left_out_train_or_test, left_out_selections = parse_canonical_split(left_out)
            if left_out_train_or_test != train_or_test:
                problem = (
                    f'the split "{split_name}" is taken from {train_or_test}, but it leaves out "{selection.without}", '
                    f"which is taken from {left_out_train_or_test}."
                )
                remedy = f'Under "without", name a split that is also taken from {train_or_test}.'
                raise InputError(problem, remedy, code="split_roots_differ").at("splits", split_name, "without")
            # If the left-out split consists of whole classes, use a class filter instead. Leaving out a split of
            # class 3 then gives the same canonical name as `except: [3]`, so the two share their stored results.
            if len(left_out_selections) == 1 and (left_out_selections[0].classes or left_out_selections[0].except_):
                class_selection = left_out_selections[0]
                other_classes = SplitSelection(
                    of=canonical_parent, classes=class_selection.except_, except_=class_selection.classes
                )
                canonical_parent = other_classes.canonical_name(canonical_parent)
                left_out = ""
            selection = replace(selection, without=left_out or None)
        return selection.canonical_name(canonical_parent)

    def name_of(self, canonical_name: str) -> str:
        """Return the plan's name for the split with this canonical name, for use in messages.

        Return an empty string if the split has no name, such as one that a measure's `class` option selects.
        """
        return next(
            (
                name
                for name, other_canonical_name in self.canonical_names.items()
                if other_canonical_name == canonical_name
            ),
            "",
        )
