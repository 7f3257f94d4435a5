"""From the names that a plan gives its splits to what they are."""

from collections.abc import Mapping

from hypotest.plan.lookup import select, unknown
from hypotest.spec.errors import InputError
from hypotest.spec.splits import ROOTS, Selection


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
        chain: dict[str, Selection] = {}
        while name not in ROOTS:
            found = select(name, list(self._named)).get(None)
            if found is None:
                remedy = unknown(name, "split", [*ROOTS, *self._named], "The plan's")
                raise InputError(f'"{name}" is not a split.', remedy).at(*where)
            if found in chain:
                raise InputError(f'the split "{found}" is taken from itself.', "Start from train or test.").at(*where)
            chain[found] = self._named[found]
            name, where = chain[found].of, ("splits", found, "of")
        for selection in reversed(chain.values()):
            name = selection.applied_to(name)
        return name

    def name(self, meaning: str) -> str:
        """What the plan calls a split, for messages. One that a measure's `class` makes has no name."""
        return next((name for name, other in self.meanings.items() if other == meaning), "")
