"""Resolve a plan's conditions for one network architecture.

This expands each sweep over the network's layers or heads into one condition per member, replaces layer patterns by
layers, and follows references to other conditions. There are two such references: `from` names the condition from which
a patch takes its activations, and `like` names the ablation that a matched control imitates.

An "entry" is a key under `conditions` in the plan. For example, an entry `each` that sweeps over attention heads
resolves to the conditions `each[L0H0]` (layer 0, head 0), `each[L0H1]` and so on.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hypotest.plan.names import NameIndex, lookup_name, lookup_single_name, member_name, suggest_known_names
from hypotest.spec.conditions.ablate import Ablate
from hypotest.spec.conditions.ablation import ResolvedAblation, walk_steps
from hypotest.spec.conditions.adapt import AdaptationStep
from hypotest.spec.conditions.base import Step, source_models
from hypotest.spec.conditions.direction import DirectionStep, StepWithMatchedControl
from hypotest.spec.conditions.like import MatchedControl
from hypotest.spec.conditions.network_structure import NetworkStructure, SweepDescription
from hypotest.spec.conditions.swap import Swap
from hypotest.spec.errors import InputError, KeyPath
from hypotest.spec.formatting import strip_sweep_label


class ResolvedCondition(NamedTuple):
    """A condition, or one member of a sweep over the network's parts, resolved for one architecture."""

    name_in_plan: str
    """The condition's name in the plan. For a member of a sweep, this is the name of the sweep."""
    steps: tuple[Step, ...] = ()
    sweep: SweepDescription | None = None
    """The caption and axis label for plotting the sweep to which the condition belongs, if it belongs to one.

    A step provides this as `sweep_description`. The step's attribute `sweep` is the option as the plan writes it.
    """
    referenced_names: frozenset[str] = frozenset()
    """The other entries that this condition refers to, directly or indirectly."""
    error: InputError | None = None
    """Why the condition cannot be applied to this network. It is raised only if the plan measures that combination."""


class ConditionResolver:
    """All of a plan's conditions, resolved for one architecture.

    Args:
        steps_by_condition: The steps of each of the plan's conditions, with split names already resolved.
        structure: The layers and parts of the network.
        model: The name of a model with this architecture, for error messages.
        draws_by_text_length: Whether a matched control at fixed token positions takes each text's length into account
            when it draws its random sites. It never draws a site that cannot affect the outputs. For example, a head of
            the last block affects them at position 6 only in the texts that end there. This is false for plans that
            were locked before format 3.

    Attributes:
        resolved: The resolved conditions by name, with one item for each member of a sweep.
        names: The same names, for lookup in predictions.
    """

    def __init__(
        self,
        steps_by_condition: Mapping[str, Sequence[Step]],
        structure: NetworkStructure,
        model: str,
        *,
        draws_by_text_length: bool,
    ) -> None:
        self._steps_by_condition = steps_by_condition
        self._structure = structure
        self._model = model
        self._draws_by_text_length = draws_by_text_length
        self._entries = NameIndex(steps_by_condition)
        self._cache: dict[str, dict[str, ResolvedCondition]] = {}
        self.resolved: dict[str, ResolvedCondition] = {}
        for entry in steps_by_condition:
            self.resolved.update(self._resolve_entry(entry, entries_in_progress=()))
        self.names = NameIndex(self.resolved)

    def resolve_reference(
        self, name: str, referrer: str, where: tuple[str, ...], entries_in_progress: tuple[str, ...] = ()
    ) -> ResolvedCondition:
        """Return the single condition from which another condition or a measure takes activations or outputs.

        Args:
            name: The name of the condition that is referred to.
            referrer: The condition or measure that refers to it, as error messages should name it.
            where: The location of the reference in the plan.
            entries_in_progress: The entries whose resolution led here. Meeting one of them again means a cycle.
        """
        members = self._resolve_members(name, entries_in_progress)
        condition = members[
            lookup_single_name(name, "condition", list(members) or self._entries, f"{referrer} refers to", where)
        ]
        if source_models(condition.steps):
            remedy = 'Refer to a condition whose attack has no "source".'
            raise InputError(
                f'{referrer} refers to "{name}", whose attack is made on another model.',
                remedy,
                code="reference_needs_source",
            ).at(*where)
        return condition

    def has_matched_control(self, name: str) -> bool:
        """Return whether the condition `{like: name}` could be resolved."""
        try:
            self._expand_steps("the control", [MatchedControl(like=name)], entries_in_progress=())
        except InputError:
            return False
        return True

    def _resolve_members(self, name: str, entries_in_progress: tuple[str, ...]) -> dict[str, ResolvedCondition]:
        """Return the resolved conditions of the entries called `name`.

        If no entry has that name, as with `each[L0H1]`, the name without its label is looked up instead.
        """
        entries = lookup_name(name, self._entries) or lookup_name(strip_sweep_label(name), self._entries)
        members: dict[str, ResolvedCondition] = {}
        for entry in entries.values():
            members.update(self._resolve_entry(entry, entries_in_progress))
        for condition in members.values():
            if condition.error:
                raise condition.error
        return members

    def _resolve_entry(self, entry: str, entries_in_progress: tuple[str, ...]) -> dict[str, ResolvedCondition]:
        """Return the conditions that an entry expands to, or a single one with an `error` if it cannot be resolved."""
        where = "conditions", strip_sweep_label(entry)
        if entry in entries_in_progress:
            raise InputError(
                f'condition "{entry}" refers to itself, directly or through other conditions.',
                "Refer to a different condition.",
                code="circular_condition",
            ).at(*where)
        if entry not in self._cache:
            try:
                self._cache[entry] = self._expand_steps(
                    entry, self._steps_by_condition[entry], (*entries_in_progress, entry)
                )
            except InputError as error:
                self._cache[entry] = {entry: ResolvedCondition(entry, error=self._locate_error(error, entry, where))}
        return self._cache[entry]

    def _locate_error(self, error: InputError, entry: str, where: KeyPath) -> InputError:
        """Add the condition, the model and the location to an error from a step, which knows none of them."""
        key_path_starts_at_top_of_plan = error.placed
        if key_path_starts_at_top_of_plan:
            return error
        problem = f'in condition "{entry}", {error.problem} in model "{self._model}".'
        return InputError(problem, error.remedy, code=error.code).at(*where, *(error.where or ()))

    def _expand_steps(
        self, entry: str, step_list: Sequence[Step], entries_in_progress: tuple[str, ...]
    ) -> dict[str, ResolvedCondition]:
        """Resolve an entry step by step. At most one sweep may occur in it, and each member becomes a condition."""
        # The keys are the labels of the sweep's members. Until a step introduces a sweep, the only key is None.
        members: dict[str | None, ResolvedCondition] = {None: ResolvedCondition(entry)}
        for step in step_list:
            referenced_names: frozenset[str] = frozenset()
            if isinstance(step, Ablate):
                step, referenced_names = self._resolve_patch_reference(
                    ResolvedAblation(**vars(step)), entry, entries_in_progress
                )
            matched_controls: dict[str | None, ResolvedCondition] = {}
            step_labels: Sequence[str | None] = (None,)
            if isinstance(step, MatchedControl):
                matched_controls = self._matched_controls(step.like, step.among, entry, entries_in_progress)
                step_labels = list(matched_controls)
            elif isinstance(step, Swap | ResolvedAblation | DirectionStep) and step.sweep:
                step_labels = step.sweep_labels(self._structure)
            step_is_sweep = None not in step_labels
            if step_is_sweep:
                has_earlier_sweep = None not in members
                # A sweep over a list of values was expanded when the plan was read, so the entry has a label already.
                is_member_of_value_sweep = entry != strip_sweep_label(entry)
                if has_earlier_sweep or is_member_of_value_sweep:
                    remedy = "Keep one sweep, and name a single member of each of the others, such as each[L0H1]."
                    raise InputError(
                        f'condition "{entry}" combines two sweeps, but a condition can have only one.',
                        remedy,
                        code="two_sweeps_in_condition",
                    ).at("conditions", strip_sweep_label(entry))
                members = dict.fromkeys(step_labels, members[None])
            for label, condition_so_far in members.items():
                if matched_controls:
                    # A matched control that is not a sweep itself has the key None, and is added to every member.
                    addition = matched_controls.get(label) or matched_controls[None]
                elif isinstance(step, ResolvedAblation | DirectionStep):
                    resolved_step = step.resolve_layers(self._structure, label)
                    addition = ResolvedCondition(entry, (resolved_step,), step.sweep_description, referenced_names)
                elif isinstance(step, Swap):
                    # The result is None if the swap would have no effect on this network.
                    swap = step.resolve_layers(self._structure, label, condition_so_far.steps)
                    addition = ResolvedCondition(entry, (swap,) if swap else (), step.sweep_description)
                else:
                    addition = ResolvedCondition(entry, (step,))
                members[label] = ResolvedCondition(
                    entry,
                    condition_so_far.steps + addition.steps,
                    condition_so_far.sweep or addition.sweep,
                    condition_so_far.referenced_names | addition.referenced_names,
                )
        for condition in members.values():
            candidate_layers_by_step = [
                step.control_candidate_layers for step in condition.steps if isinstance(step, ResolvedAblation)
            ]
            if any(first & second for first, second in itertools.combinations(candidate_layers_by_step, 2)):
                raise InputError(
                    f'condition "{entry}" has two matched controls that choose from the same sites. They could choose '
                    "the same site twice, and would then ablate too few.",
                    "List all of those sites in one ablation, and match that ablation. Or match only one of the two, "
                    "as in [ablation_1, control_of_ablation_2].",
                    code="overlapping_matched_controls",
                ).at("conditions", strip_sweep_label(entry))
        return {
            entry if label is None else member_name(entry, label): condition for label, condition in members.items()
        }

    def _resolve_patch_reference(
        self, step: ResolvedAblation, entry: str, entries_in_progress: tuple[str, ...]
    ) -> tuple[ResolvedAblation, frozenset[str]]:
        """Return the ablation with the `from` of a patch resolved, and the entries that it thereby depends on.

        A patch replaces activations by those that the network has under another condition.
        """
        name = step.from_ if step.ablate == "patch" else None
        if name is None:
            return step, frozenset()
        if not lookup_name(strip_sweep_label(name), self._entries):
            # No condition has that name, so it must be a column of the data, and there are no steps to attach.
            return step.with_patch_from_steps(condition_steps=None), frozenset()
        where = "conditions", strip_sweep_label(entry), "from"
        referenced = self.resolve_reference(name, f'condition "{entry}"', where, entries_in_progress)
        if any(isinstance(other, AdaptationStep) for other in walk_steps(referenced.steps)):
            problem = f'condition "{entry}" takes activations from "{name}", which uses test-time adaptation.'
            remedy = "Take the activations from a condition without adaptation."
            raise InputError(problem, remedy, code="reference_adapts_network").at(*where)
        return step.with_patch_from_steps(referenced.steps), referenced.referenced_names | {referenced.name_in_plan}

    def _matched_controls(
        self, name: str, among: Sequence[str] | None, entry: str, entries_in_progress: tuple[str, ...]
    ) -> dict[str | None, ResolvedCondition]:
        """Return the matched control of the ablation `name`, or of each member of that sweep, keyed by label.

        `among` lists the layers from which the control may draw its sites, if the plan restricts them.
        """
        members = self._resolve_members(name, entries_in_progress)
        where = "conditions", strip_sweep_label(entry), "like"
        chosen = lookup_name(name, members)
        if not chosen:
            # `possessive` begins the sentence that lists the valid names: "The plan's conditions are ...".
            remedy = suggest_known_names(name, "condition", list(members) or self._entries, possessive="The plan's")
            raise InputError(
                f'"like" in condition "{entry}" refers to "{name}", which is not a condition.',
                remedy,
                code="unknown_condition",
            ).at(*where)
        controls = {}
        for label, referenced_name in chosen.items():
            referenced = members[referenced_name]
            ablations = [step for step in referenced.steps if isinstance(step, StepWithMatchedControl)]
            # For a matched control, `matched_step_or_self` is the step that it imitates. Any other step returns itself.
            is_control_itself = any(ablation != ablation.matched_step_or_self for ablation in ablations)
            if not ablations or is_control_itself:
                problem = f'"like" in condition "{entry}" refers to "{name}", which does not ablate specific sites.'
                raise InputError(
                    problem, 'Refer to a condition that has "ablate" or "add".', code="control_without_ablation"
                ).at(*where)
            control_steps = tuple(self._to_control_step(step, among) for step in referenced.steps)
            controls[label] = ResolvedCondition(
                entry,
                control_steps,
                None if label is None else referenced.sweep,
                referenced.referenced_names | {referenced.name_in_plan},
            )
        return controls

    def _to_control_step(self, step: Step, among: Sequence[str] | None) -> Step:
        """Return what a matched control does in place of one step of the condition that it matches."""
        if not isinstance(step, StepWithMatchedControl):
            return step
        control = step.to_matched_control(self._structure, among)
        if isinstance(control, ResolvedAblation) and self._draws_by_text_length:
            return control.with_draws_by_text_length()
        return control
