"""From the names that a plan gives its splits to what they are."""

from collections.abc import Mapping
from dataclasses import replace

from hypotest.plan.lookup import select, unknown
from hypotest.spec.errors import InputError
from hypotest.spec.splits import ROOTS, Selection, steps_of

MOST_DEPTH = 100


class Splits:
    def __init__(self, named: Mapping[str, Selection]) -> None:
        self._named = named
        for name in named:
            if name in ROOTS:
                problem = f'the split "{name}" always exists, and cannot be defined again.'
                raise InputError(problem, f"Give this one another name: mine: {{of: {name}, ...}}.").at("splits", name)
        self.meanings = {name: self.meaning(name) for name in (*ROOTS, *named)}

    def meaning(self, name: str, *where: str) -> str:
        """What the split is, as `Selection.applied_to` spells it out. `where` is the place that names it."""
        return self._spelled(name, where, ())

    def _spelled(self, name: str, where: tuple[str, ...], within: tuple[str, ...]) -> str:
        if name in ROOTS:
            return name
        found = select(name, list(self._named)).get(None)
        if found is None:
            remedy = unknown(name, "split", [*ROOTS, *self._named], "The plan's")
            raise InputError(f'"{name}" is not a split.', remedy).at(*where)
        if found in within:
            raise InputError(f'the split "{found}" is taken from itself.', "Start from train or test.").at(*where)
        if len(within) > MOST_DEPTH:
            raise InputError(f"splits are nested over {MOST_DEPTH} deep.", "Start from train or test.").at(*where)
        selection, within = self._named[found], (*within, found)
        parent = self._spelled(selection.of, ("splits", found, "of"), within)
        if selection.without:
            left_out = self._spelled(selection.without, ("splits", found, "without"), within)
            if steps_of(left_out)[0] != (root := steps_of(parent)[0]):
                problem = f'the split "{found}" holds {root} images, and "{selection.without}" has none of those.'
                raise InputError(problem, f"Leave out a split of {root}.").at("splits", found, "without")
            # Whole classes are spelled as such, or the same images would pass for others.
            others = steps_of(left_out)[1]
            if len(others) == 1 and (others[0].classes or others[0].except_):
                parent = Selection(of=parent, classes=others[0].except_, except_=others[0].classes).applied_to(parent)
                left_out = ""
            selection = replace(selection, without=left_out or None)
        return selection.applied_to(parent)

    def name(self, meaning: str) -> str:
        """What the plan calls a split, for messages. One that a measure's `class` makes has no name."""
        return next((name for name, other in self.meanings.items() if other == meaning), "")
