"""A plan's conditions on one network: sweeps written out, and the names of layers and other conditions looked up."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hypotest.plan.lookup import select, select_one, unknown
from hypotest.plan.names import Names, member
from hypotest.spec.conditions.ablate import Ablate
from hypotest.spec.conditions.ablation import Ablation
from hypotest.spec.conditions.anatomy import Anatomy
from hypotest.spec.conditions.kind import Step, Sweep, sources, with_referred
from hypotest.spec.errors import InputError, Where
from hypotest.spec.wording import family_of


class Written(NamedTuple):
    """A condition, or one member of a sweep over the network's parts."""

    entry: str
    """Its name in the plan, which for such a member is the family's."""
    steps: tuple[Step, ...] = ()
    sweep: Sweep | None = None
    uses: frozenset[str] = frozenset()
    """The other entries that it names, directly or not."""
    error: InputError | None = None
    """Why it does not fit this network. That is raised only if it is measured there."""


class Conditions:
    def __init__(self, spelled: Mapping[str, Sequence[Step]], anatomy: Anatomy, model: str) -> None:
        """`model` is one that has this network, for messages."""
        self._spelled, self._anatomy, self._model, self._entries = spelled, anatomy, model, Names(spelled)
        self._found: dict[str, dict[str, Written]] = {}
        self.written = {name: own for entry in spelled for name, own in self._entry(entry, ()).items()}
        self.names = Names(self.written)

    def referred(self, name: str, owner: str, where: tuple[str, ...], within: tuple[str, ...] = ()) -> Written:
        """The one condition from which `owner` takes activations or outputs."""
        family = self._family(name, within)
        found = family[select_one(name, "condition", list(family) or self._entries, f"{owner} draws on", where)]
        if sources(found.steps):
            remedy = 'Draw on a condition whose attack has no "source".'
            raise InputError(f'{owner} draws on "{name}", which needs another model.', remedy).at(*where)
        return found

    def _family(self, name: str, within: tuple[str, ...]) -> dict[str, Written]:
        """The conditions that have the family of this name."""
        entries = select(name, self._entries) or select(family_of(name), self._entries)
        found = {own: written for entry in entries.values() for own, written in self._entry(entry, within).items()}
        for written in found.values():
            if written.error:
                raise written.error
        return found

    def _entry(self, entry: str, within: tuple[str, ...]) -> dict[str, Written]:
        where = "conditions", family_of(entry)
        if entry in within:
            raise InputError(f'condition "{entry}" draws on itself.', "Name another condition.").at(*where)
        if entry not in self._found:
            try:
                self._found[entry] = self._write_out(entry, (*within, entry))
            except InputError as error:
                self._found[entry] = {entry: Written(entry, error=self._placed(error, entry, where))}
        return self._found[entry]

    def _placed(self, error: InputError, entry: str, where: Where) -> InputError:
        """Steps tell of a mistake in the network's parts by a clause, as they know neither its name nor their own."""
        if error.placed:
            return error
        problem = f'in condition "{entry}", {error.problem} in model "{self._model}".'
        return InputError(problem, error.remedy).at(*where, *(error.where or ()))

    def _write_out(self, entry: str, within: tuple[str, ...]) -> dict[str, Written]:
        family: dict[str | None, Written] = {None: Written(entry)}
        for step in self._spelled[entry]:
            step = Ablation(**vars(step)) if isinstance(step, Ablate) else step
            step, uses = self._linked(step, entry, within)
            controls = self._controls(*step.matches, entry, within) if step.matches else None
            labels = (None,) if (own := step.members(self._anatomy)) is None else own
            labels_now: Sequence[str | None] = list(controls) if controls else labels
            if None not in labels_now:
                if None not in family or entry != family_of(entry):
                    remedy = "Name single members of all but one, such as each[L0H1]."
                    raise InputError(f'condition "{entry}" has two families.', remedy).at(
                        "conditions", family_of(entry)
                    )
                family = dict.fromkeys(labels_now, family[None])
            for label, before in family.items():
                if controls:
                    added = controls.get(label) or controls[None]
                else:
                    placed = step.on_layers(self._anatomy, label, before.steps)
                    added = Written(entry, (placed,) if placed else (), step.swept, uses)
                family[label] = Written(
                    entry, before.steps + added.steps, before.sweep or added.sweep, before.uses | added.uses
                )
        for written in family.values():
            if any(one.drawn_from & other.drawn_from for one, other in itertools.combinations(written.steps, 2)):
                raise InputError(
                    f'condition "{entry}" has two controls that draw from the same sites, and so would ablate fewer.',
                    "Name those sites in one ablation, and match that. Or match one of them: [first, like_second].",
                ).at("conditions", family_of(entry))
        return {entry if label is None else member(entry, label): own for label, own in family.items()}

    def _linked(self, step: Step, entry: str, within: tuple[str, ...]) -> tuple[Step, frozenset[str]]:
        if (name := step.refers_to) is None:
            return step, frozenset()
        if not select(family_of(name), self._entries):
            return step.referring(None), frozenset()
        where = "conditions", family_of(entry), "from"
        found = self.referred(name, f'condition "{entry}"', where, within)
        if any(other.cluster for other in with_referred(found.steps)):
            problem = f'condition "{entry}" draws on "{name}", under which the network adapts.'
            raise InputError(problem, "Take the activations from another condition.").at(*where)
        return step.referring(found.steps), found.uses | {found.entry}

    def _controls(
        self, name: str, among: Sequence[str] | None, entry: str, within: tuple[str, ...]
    ) -> dict[str | None, Written]:
        """The matched control of the condition `name`, or of each of its members by label."""
        family, where = self._family(name, within), ("conditions", family_of(entry), "like")
        if not (chosen := select(name, family)):
            remedy = unknown(name, "condition", list(family) or self._entries, "The plan's")
            raise InputError(f'condition "{entry}" is like "{name}", which is not a condition.', remedy).at(*where)
        controls = {}
        for label, target in ((label, family[own]) for label, own in chosen.items()):
            if {step.sites_ablated == step for step in target.steps if step.sites_ablated} != {True}:
                problem = f'condition "{entry}" is like "{name}", which is no ablation of particular sites.'
                raise InputError(problem, 'Name a condition that has "ablate".').at(*where)
            listed = tuple(step.as_control(self._anatomy, among) for step in target.steps)
            controls[label] = Written(
                entry, listed, None if label is None else target.sweep, target.uses | {target.entry}
            )
        return controls
