"""Which hypotheses are confirmatory, given what stood in the plan each time that trials could be seen."""

from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from hypotest.plan.schema import Hypothesis
from hypotest.spec.analysis import Verdict
from hypotest.spec.wording import listing

Status = Literal["confirmatory", "exploratory", "retrospective"]

GIVEN = ""
"""Stands for a hypothesis's own `given` among the names of controls."""


@dataclass(frozen=True, kw_only=True)
class Registered:
    """The verdict that a hypothesis got while it was confirmatory, before seeds were added or runs were made again."""

    verdict: Verdict
    n: int
    p_value: float | None
    """The corrected p-value that its report printed. An invalid verdict has none."""


@dataclass(frozen=True)
class Withdrawn:
    """A hypothesis that was confirmatory when a trial ran, and no longer stands as it did. It counts as p = 1."""

    name: str
    predict: tuple[str, ...]
    margin: float
    fate: Literal["dropped", "altered"]
    registered: Registered | None = None


@dataclass(frozen=True)
class Statuses:
    status: dict[str, Status]
    withdrawn: tuple[Withdrawn, ...] = ()
    notes: tuple[str, ...] = ()
    """What else a reader should know about the order of events."""
    late: dict[str, frozenset[str]] = field(default_factory=dict)
    """For each hypothesis, the controls that it got after its trials could be seen. They can void only its support."""

    def registered(self, name: str) -> Registered | None:
        """Return the first verdict of a hypothesis that has been altered since."""
        return next((claim.registered for claim in self.withdrawn if claim.name == name and claim.registered), None)


@dataclass(frozen=True)
class Definition:
    """A hypothesis, and what it comes to without its names and prose."""

    name: str
    hypothesis: Hypothesis
    prediction: Hashable
    controls: Mapping[Hashable, str]
    """What each comparison of its controls comes to, with the control's name."""
    trials: frozenset[Hashable]

    def keeps(self, earlier: "Definition") -> bool:
        """Whether this is still the earlier claim. Added controls do not count."""
        return self.prediction == earlier.prediction and self.controls.keys() >= earlier.controls.keys()


@dataclass(frozen=True)
class Exposure:
    """A moment from which the author may have seen `trials`, and the claims that stood before it."""

    trials: frozenset[Hashable]
    claims: Sequence[Definition] = ()

    def holds(self, definition: Definition) -> bool:
        """Whether the definition is still one of these claims."""
        return any(map(definition.keeps, self._by_prediction.get(definition.prediction, ())))

    @cached_property
    def _by_prediction(self) -> dict[Hashable, list[Definition]]:
        found = defaultdict(list)
        for claim in self.claims:
            found[claim.prediction].append(claim)
        return found


def statuses(
    current: Sequence[Definition],
    exposures: Sequence[Exposure],
    notes: Sequence[str] = (),
    known_before: Container[Hashable] = (),
) -> Statuses:
    """Return the statuses of the current hypotheses. `known_before` are predictions about trials seen elsewhere."""

    def confirmatory(definition: Definition) -> bool:
        if definition.prediction in known_before:
            return False
        first = next((exposure for exposure in exposures if not exposure.trials.isdisjoint(definition.trials)), None)
        return first is None or first.holds(definition)

    # A claim that stays through several runs is one member of the family; one stated twice in a version is two.
    family: list[Definition] = []
    for exposure in exposures:
        family += _unmatched(list(filter(confirmatory, exposure.claims)), family)[0]
    status: dict[str, Status] = {d.name: "confirmatory" if confirmatory(d) else "exploratory" for d in current}
    withdrawn = tuple(
        Withdrawn(d.name, d.hypothesis.predict, d.hypothesis.margin, "altered" if d.name in status else "dropped")
        for d in _unmatched([d for d in current if status[d.name] == "confirmatory"], family)[1]
    )
    others = [d for exposure in exposures for d in exposure.claims if not confirmatory(d)]
    return Statuses(status, withdrawn, (*notes, *dropped_note(others, current)))


def late_controls(current: Iterable[Definition], judged: Iterable[Definition]) -> dict[str, frozenset[str]]:
    """The controls that each current claim lacked when it was first judged. `judged` are in the order of time."""
    first: dict[Hashable, Definition] = {}
    for definition in judged:
        first.setdefault((definition.prediction, definition.name), definition)
        first.setdefault(definition.prediction, definition)
    late = {}
    for now in current:
        then = first.get((now.prediction, now.name)) or first.get(now.prediction, now)
        if added := frozenset(name for meaning, name in now.controls.items() if meaning not in then.controls):
            late[now.name] = added
    return late


def dropped_note(judged: Sequence[Definition], current: Sequence[Definition]) -> list[str]:
    """`judged` were not confirmatory, so they leave the correction when they leave the plan. A reader should know."""
    names, predictions = {d.name for d in current}, {d.prediction for d in current}
    gone = dict.fromkeys(d.name for d in judged if d.name not in names and d.prediction not in predictions)
    if not gone:
        return []
    return [
        f"Judged in an earlier run, then removed from the plan: {listing(gone)}. Only confirmatory hypotheses stay in "
        "the correction when they are removed, so the remaining verdicts had an easier test."
    ]


def _unmatched(later: Sequence[Definition], earlier: Sequence[Definition]) -> tuple[list[Definition], list[Definition]]:
    """Pair each later claim with an earlier one that it keeps. Returns what is left over on each side."""
    new, left = [], dict(enumerate(earlier))
    alike = defaultdict(list)
    for position, other in left.items():
        alike[other.prediction].append(position)
    for definition in later:
        if fits := [i for i in alike[definition.prediction] if i in left and definition.keeps(left[i])]:
            del left[max(fits, key=lambda i: (len(left[i].controls), left[i].name == definition.name))]
        else:
            new.append(definition)
    return new, list(left.values())
