"""Resolve a plan's conditions for one network architecture.

This expands sweeps over the network's parts into one condition per member, replaces layer patterns by layers, and
follows references to other conditions (`from` and `like`). An "entry" is a key under `conditions` in the plan.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hypotest.plan.names import NameIndex, lookup_name, lookup_single_name, member_name, suggest_known_names
from hypotest.spec.conditions.ablate import Ablate
from hypotest.spec.conditions.ablation import ResolvedAblation, walk_steps
from hypotest.spec.conditions.adapt import AdaptationStep
from hypotest.spec.conditions.base import Step, source_models
from hypotest.spec.conditions.like import MatchedControl
from hypotest.spec.conditions.network_structure import NetworkStructure, SweepDescription
from hypotest.spec.conditions.swap import Swap
from hypotest.spec.errors import InputError, KeyPath
from hypotest.spec.formatting import strip_sweep_label


class ResolvedCondition(NamedTuple):
    """A condition, or one member of a sweep over the network's parts, resolved for one architecture."""

    entry: str
    """The condition's name in the plan. For a member of a sweep, this is the name of the sweep."""
    steps: tuple[Step, ...] = ()
    sweep: SweepDescription | None = None
    referenced_entries: frozenset[str] = frozenset()
    """The other entries that this condition refers to, directly or indirectly."""
    error: InputError | None = None
    """Why the condition does not fit this network. It is raised only if the condition is measured there."""


class ConditionResolver:
    """All of a plan's conditions, resolved for one architecture.

    Args:
        steps_by_entry: The steps of each of the plan's conditions, with split names already resolved.
        structure: The layers and parts of the network.
        model: The name of a model with this architecture, for error messages.

    Attributes:
        resolved: The resolved conditions by name, with one item for each member of a sweep.
        names: The same names, for lookup in predictions.
    """

    def __init__(self, steps_by_entry: Mapping[str, Sequence[Step]], structure: NetworkStructure, model: str) -> None:
        self._steps_by_entry = steps_by_entry
        self._structure = structure
        self._model = model
        self._entries = NameIndex(steps_by_entry)
        self._cache: dict[str, dict[str, ResolvedCondition]] = {}
        self.resolved: dict[str, ResolvedCondition] = {}
        for entry in steps_by_entry:
            self.resolved.update(self._resolve_entry(entry, ancestors=()))
        self.names = NameIndex(self.resolved)

    def resolve_reference(
        self, name: str, referrer: str, where: tuple[str, ...], ancestors: tuple[str, ...] = ()
    ) -> ResolvedCondition:
        """Return the single condition from which another condition or a measure takes activations or outputs.

        Args:
            name: The name of the condition that is referred to.
            referrer: The condition or measure that refers to it, as error messages should name it.
            where: The location of the reference in the plan.
            ancestors: The entries that are being resolved, which are used to detect cycles.
        """
        members = self._resolve_members(name, ancestors)
        condition = members[
            lookup_single_name(name, "condition", list(members) or self._entries, f"{referrer} draws on", where)
        ]
        if source_models(condition.steps):
            remedy = 'Draw on a condition whose attack has no "source".'
            raise InputError(
                f'{referrer} draws on "{name}", which needs another model.', remedy, code="reference_needs_source"
            ).at(*where)
        return condition

    def _resolve_members(self, name: str, ancestors: tuple[str, ...]) -> dict[str, ResolvedCondition]:
        """Return the resolved conditions of every entry that matches `name`, or else the name of its sweep."""
        entries = lookup_name(name, self._entries) or lookup_name(strip_sweep_label(name), self._entries)
        members: dict[str, ResolvedCondition] = {}
        for entry in entries.values():
            members.update(self._resolve_entry(entry, ancestors))
        for condition in members.values():
            if condition.error:
                raise condition.error
        return members

    def _resolve_entry(self, entry: str, ancestors: tuple[str, ...]) -> dict[str, ResolvedCondition]:
        """Return the conditions that an entry expands to, or one that holds the error if the entry does not fit."""
        where = "conditions", strip_sweep_label(entry)
        if entry in ancestors:
            raise InputError(
                f'condition "{entry}" draws on itself.', "Name another condition.", code="circular_condition"
            ).at(*where)
        if entry not in self._cache:
            try:
                self._cache[entry] = self._expand_entry(entry, (*ancestors, entry))
            except InputError as error:
                self._cache[entry] = {entry: ResolvedCondition(entry, error=self._locate_error(error, entry, where))}
        return self._cache[entry]

    def _locate_error(self, error: InputError, entry: str, where: KeyPath) -> InputError:
        """Add the condition, the model and the location to an error from a step, which knows none of them."""
        if error.placed:  # It already has its full location in the plan.
            return error
        problem = f'in condition "{entry}", {error.problem} in model "{self._model}".'
        return InputError(problem, error.remedy, code=error.code).at(*where, *(error.where or ()))

    def _expand_entry(self, entry: str, ancestors: tuple[str, ...]) -> dict[str, ResolvedCondition]:
        """Resolve an entry step by step. At most one sweep may occur in it, and each member becomes a condition."""
        # The keys are the labels of the sweep's members. Until a step introduces a sweep, the only key is None.
        members: dict[str | None, ResolvedCondition] = {None: ResolvedCondition(entry)}
        for step in self._steps_by_entry[entry]:
            referenced: frozenset[str] = frozenset()
            if isinstance(step, Ablate):
                step, referenced = self._resolve_patch_source(ResolvedAblation(**vars(step)), entry, ancestors)
            controls: dict[str | None, ResolvedCondition] = {}
            step_labels: Sequence[str | None] = (None,)
            if isinstance(step, MatchedControl):
                controls = self._matched_controls(step.like, step.among, entry, ancestors)
                step_labels = list(controls)
            elif isinstance(step, Swap | ResolvedAblation) and step.sweep:
                step_labels = step.sweep_labels(self._structure)
            step_is_sweep = None not in step_labels
            if step_is_sweep:
                follows_sweep = None not in members
                is_member_of_plan_sweep = entry != strip_sweep_label(entry)
                if follows_sweep or is_member_of_plan_sweep:
                    remedy = "Name single members of all but one, such as each[L0H1]."
                    raise InputError(
                        f'condition "{entry}" has two families.', remedy, code="two_sweeps_in_condition"
                    ).at("conditions", strip_sweep_label(entry))
                members = dict.fromkeys(step_labels, members[None])
            for label, partial in members.items():
                if controls:
                    added = controls.get(label) or controls[None]  # A single control serves every member.
                elif isinstance(step, ResolvedAblation):
                    ablation = step.resolve_layers(self._structure, label)
                    added = ResolvedCondition(entry, (ablation,), step.layer_sweep, referenced)
                elif isinstance(step, Swap):
                    swap = step.resolve_layers(self._structure, label, partial.steps)
                    added = ResolvedCondition(entry, (swap,) if swap else (), step.layer_sweep)
                else:
                    added = ResolvedCondition(entry, (step,))
                members[label] = ResolvedCondition(
                    entry,
                    partial.steps + added.steps,
                    partial.sweep or added.sweep,
                    partial.referenced_entries | added.referenced_entries,
                )
        for condition in members.values():
            layers_drawn_from = [
                step.control_pool_layers for step in condition.steps if isinstance(step, ResolvedAblation)
            ]
            if any(first & second for first, second in itertools.combinations(layers_drawn_from, 2)):
                raise InputError(
                    f'condition "{entry}" has two controls that draw from the same sites, and so would ablate fewer.',
                    "Name those sites in one ablation, and match that. Or match one of them: [first, like_second].",
                    code="overlapping_matched_controls",
                ).at("conditions", strip_sweep_label(entry))
        return {
            entry if label is None else member_name(entry, label): condition for label, condition in members.items()
        }

    def _resolve_patch_source(
        self, step: ResolvedAblation, entry: str, ancestors: tuple[str, ...]
    ) -> tuple[ResolvedAblation, frozenset[str]]:
        """Return the ablation with the `from` of a patch resolved, and the entries that it thereby depends on.

        A patch replaces activations by those that the network has under another condition.
        """
        name = step.from_ if step.ablate == "patch" else None
        if name is None:
            return step, frozenset()
        if not lookup_name(strip_sweep_label(name), self._entries):
            # No condition has that name. Given None, the patch takes it as the name of a data column.
            return step.with_referred_steps(None), frozenset()
        where = "conditions", strip_sweep_label(entry), "from"
        target = self.resolve_reference(name, f'condition "{entry}"', where, ancestors)
        if any(isinstance(other, AdaptationStep) for other in walk_steps(target.steps)):
            problem = f'condition "{entry}" draws on "{name}", under which the network adapts.'
            remedy = "Take the activations from another condition."
            raise InputError(problem, remedy, code="reference_adapts_network").at(*where)
        return step.with_referred_steps(target.steps), target.referenced_entries | {target.entry}

    def _matched_controls(
        self, name: str, among: Sequence[str] | None, entry: str, ancestors: tuple[str, ...]
    ) -> dict[str | None, ResolvedCondition]:
        """Return the matched control of the ablation `name`, or of each member of that sweep, keyed by label."""
        members = self._resolve_members(name, ancestors)
        where = "conditions", strip_sweep_label(entry), "like"
        chosen = lookup_name(name, members)
        if not chosen:
            remedy = suggest_known_names(name, "condition", list(members) or self._entries, "The plan's")
            raise InputError(
                f'condition "{entry}" is like "{name}", which is not a condition.', remedy, code="unknown_condition"
            ).at(*where)
        controls = {}
        for label, target_name in chosen.items():
            target = members[target_name]
            ablations = [step for step in target.steps if isinstance(step, ResolvedAblation)]
            # Only a matched control has `pools`, the layers from which it draws its sites.
            is_control_itself = any(ablation.pools for ablation in ablations)
            if not ablations or is_control_itself:
                problem = f'condition "{entry}" is like "{name}", which is no ablation of particular sites.'
                raise InputError(problem, 'Name a condition that has "ablate".', code="control_without_ablation").at(
                    *where
                )
            control_steps = tuple(
                step.to_matched_control(self._structure, among) if isinstance(step, ResolvedAblation) else step
                for step in target.steps
            )
            controls[label] = ResolvedCondition(
                entry,
                control_steps,
                None if label is None else target.sweep,
                target.referenced_entries | {target.entry},
            )
        return controls
