"""Decide whether each hypothesis is confirmatory, exploratory or retrospective.

A hypothesis is confirmatory if it was already in the plan, with the same meaning, when the first of its trials could be
seen. Each source turns its lock into a list of `SeenResults`, and `compute_statuses` applies this rule to the list.
A hypothesis that says `known: true` is retrospective instead. It stays so even if an amendment removes that key,
which `known_results.py` ensures.
"""

from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from hypotest.plan.schema import Hypothesis
from hypotest.spec.analysis import Verdict
from hypotest.spec.formatting import format_list
from hypotest.spec.notes import Note

Status = Literal["confirmatory", "exploratory", "retrospective"]

GIVEN_CONTROL_NAME = ""
"""A hypothesis's precondition (`given`) is listed among its controls. It has no name, so it is listed under this."""


@dataclass(frozen=True, kw_only=True)
class RegisteredVerdict:
    """The verdict that a hypothesis got while it was still confirmatory.

    The hypothesis has become exploratory since, because seeds were added or runs were repeated.
    """

    verdict: Verdict
    n: int
    """The number of observations in the deciding comparison."""
    p_value: float | None
    """The corrected p-value that the report printed. An invalid verdict has none."""


@dataclass(frozen=True)
class WithdrawnHypothesis:
    """A hypothesis that was confirmatory when a trial ran, and has since been dropped or altered.

    It stays in the family of hypotheses with p = 1, so withdrawing it cannot make the others easier to support.
    """

    name: str
    predict: tuple[str, ...]
    """The formulas of its prediction, as the plan gave them under the key `predict`."""
    margin: float
    fate: Literal["dropped", "altered"]
    """It is "dropped" if its name has left the plan, and "altered" if the name is still there."""
    registered: RegisteredVerdict | None = None
    """The verdict that it got while it was confirmatory, if the lock has one."""

    @property
    def altered_or_dropped(self) -> str:
        """The word with which a message says what happened to it. verdict.json calls it `fate`."""
        return self.fate


@dataclass(frozen=True)
class Statuses:
    """The status of each hypothesis in the current plan.

    Attributes:
        status: The status of each hypothesis, by name.
        withdrawn: The formerly confirmatory hypotheses that still count in the family.
        notes: Sentences for the report about the order of events.
        late_controls: For each hypothesis, the controls that were added after its trials could be seen. If such a
            control fails, a supported verdict becomes invalid, but a refuted or inconclusive verdict stays as it is.
    """

    status: dict[str, Status]
    withdrawn: tuple[WithdrawnHypothesis, ...] = ()
    notes: tuple[Note, ...] = ()
    late_controls: dict[str, frozenset[str]] = field(default_factory=dict)

    def registered_verdict(self, name: str) -> RegisteredVerdict | None:
        """Return the verdict that an altered hypothesis got while it was still confirmatory, or None if it has none."""
        return next((old.registered for old in self.withdrawn if old.name == name and old.registered), None)


@dataclass(frozen=True)
class HypothesisDefinition:
    """A hypothesis with its meaning in a canonical form, which renaming or rewording does not change.

    Attributes:
        name: The hypothesis's name.
        hypothesis: The hypothesis as the plan states it.
        prediction: The canonical form of its prediction.
        controls: Maps the canonical form of each comparison in its controls to the name of that control.
        trials: A key for each trial that it uses. The keys do not depend on the names that the plan chose.
    """

    name: str
    hypothesis: Hypothesis
    prediction: Hashable
    controls: Mapping[Hashable, str]
    trials: frozenset[Hashable]

    def preserves(self, earlier: "HypothesisDefinition") -> bool:
        """Return whether this has the same prediction as the earlier definition, and at least the same controls."""
        return self.prediction == earlier.prediction and self.controls.keys() >= earlier.controls.keys()


@dataclass(frozen=True)
class SeenResults:
    """A moment from which the author may have seen some trials, with the hypotheses that were locked before it."""

    trials: frozenset[Hashable]
    definitions: Sequence[HypothesisDefinition] = ()

    def was_registered(self, definition: HypothesisDefinition) -> bool:
        """Return whether the definition preserves one that was locked before these trials could be seen."""
        return any(map(definition.preserves, self._definitions_by_prediction.get(definition.prediction, ())))

    @cached_property
    def _definitions_by_prediction(self) -> dict[Hashable, list[HypothesisDefinition]]:
        groups = defaultdict(list)
        for definition in self.definitions:
            groups[definition.prediction].append(definition)
        return groups


def compute_statuses(
    current: Sequence[HypothesisDefinition],
    seen_results: Sequence[SeenResults],
    notes: Sequence[Note] = (),
    seen_under_other_lock: Container[Hashable] = (),
) -> Statuses:
    """Decide the status of each current hypothesis, and find the withdrawn hypotheses.

    Args:
        current: The hypotheses of the current plan.
        seen_results: Each moment at which trials could be seen, oldest first.
        notes: Notes to include in the result.
        seen_under_other_lock: The canonical predictions whose trials were already seen under another lock. These are
            never confirmatory.

    Returns:
        The statuses, without late controls. `find_late_controls` computes those.
    """

    def is_confirmatory(definition: HypothesisDefinition) -> bool:
        if definition.hypothesis.known or definition.prediction in seen_under_other_lock:
            return False
        first_seen = next((seen for seen in seen_results if not seen.trials.isdisjoint(definition.trials)), None)
        return first_seen is None or first_seen.was_registered(definition)

    # A hypothesis that stays in the plan through several runs counts once in the family of hypotheses. One that is
    # stated twice in one version counts twice.
    family: list[HypothesisDefinition] = []
    for seen in seen_results:
        new_members, _ = _find_unmatched(list(filter(is_confirmatory, seen.definitions)), family)
        family += new_members

    status: dict[str, Status] = {}
    for definition in current:
        if definition.hypothesis.known:
            status[definition.name] = "retrospective"
        else:
            status[definition.name] = "confirmatory" if is_confirmatory(definition) else "exploratory"
    still_confirmatory = [definition for definition in current if status[definition.name] == "confirmatory"]
    _, former_members = _find_unmatched(still_confirmatory, family)
    withdrawn = tuple(
        WithdrawnHypothesis(
            member.name,
            member.hypothesis.predict,
            member.hypothesis.margin,
            "altered" if member.name in status else "dropped",
        )
        for member in former_members
    )

    non_confirmatory = [
        definition for seen in seen_results for definition in seen.definitions if not is_confirmatory(definition)
    ]
    return Statuses(status, withdrawn, (*notes, *describe_dropped_hypotheses(non_confirmatory, current)))


def find_late_controls(
    current: Iterable[HypothesisDefinition], judged: Iterable[HypothesisDefinition]
) -> dict[str, frozenset[str]]:
    """Return, for each current hypothesis, the controls that it did not have when it was first judged.

    Args:
        current: The hypotheses of the current plan.
        judged: The hypotheses that have been judged, oldest first.
    """
    # A definition with the same prediction and name is preferred. After a renaming, the prediction alone decides.
    first_by_prediction_and_name: dict[Hashable, HypothesisDefinition] = {}
    first_by_prediction: dict[Hashable, HypothesisDefinition] = {}
    for definition in judged:
        first_by_prediction_and_name.setdefault((definition.prediction, definition.name), definition)
        first_by_prediction.setdefault(definition.prediction, definition)
    late = {}
    for definition in current:
        namesake = first_by_prediction_and_name.get((definition.prediction, definition.name))
        original = namesake or first_by_prediction.get(definition.prediction, definition)
        added = frozenset(
            name for comparison, name in definition.controls.items() if comparison not in original.controls
        )
        if added:
            late[definition.name] = added
    return late


def describe_dropped_hypotheses(
    judged_non_confirmatory: Sequence[HypothesisDefinition], current: Sequence[HypothesisDefinition]
) -> list[Note]:
    """Return a note on the hypotheses in `judged_non_confirmatory` that have left the plan, or an empty list.

    An exploratory or retrospective hypothesis stops counting in the correction for multiple hypotheses when it leaves
    the plan. That makes the others easier to support, so the report has to mention it.
    """
    names = {definition.name for definition in current}
    predictions = {definition.prediction for definition in current}
    removed_names = dict.fromkeys(
        old.name for old in judged_non_confirmatory if old.name not in names and old.prediction not in predictions
    )
    if not removed_names:
        return []
    text = (
        f"These hypotheses were judged in an earlier run, then removed from the plan: {format_list(removed_names)}. "
        "They were not confirmatory, so they no longer count in the correction for multiple hypotheses, which makes "
        "the remaining ones easier to decide."
    )
    return [Note("judged_hypotheses_removed", text)]


def _find_unmatched(
    later: Sequence[HypothesisDefinition], earlier: Sequence[HypothesisDefinition]
) -> tuple[list[HypothesisDefinition], list[HypothesisDefinition]]:
    """Pair each later definition with an earlier one that it `preserves`, using each earlier one at most once.

    Returns:
        The later definitions that have no partner, and the earlier definitions that have none.
    """
    unmatched_later = []
    remaining = dict(enumerate(earlier))
    positions_by_prediction = defaultdict(list)
    for position, definition in remaining.items():
        positions_by_prediction[definition.prediction].append(position)
    for definition in later:
        positions = positions_by_prediction[definition.prediction]
        matches = [i for i in positions if i in remaining and definition.preserves(remaining[i])]
        if matches:
            # Prefer the match with the most controls, and then the match with the same name.
            best = max(matches, key=lambda i: (len(remaining[i].controls), remaining[i].name == definition.name))
            del remaining[best]
        else:
            unmatched_later.append(definition)
    return unmatched_later, list(remaining.values())
