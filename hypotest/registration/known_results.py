"""Keep a hypothesis retrospective once any locked version of the plan has said `known: true` of it.

With `known: true`, the author declares that they knew the result before locking. That remains a fact, so an amendment
that removes the declaration must not make the hypothesis confirmatory. Neither may one that renames the hypothesis or
changes its margin.
"""

import re
from collections.abc import Hashable
from dataclasses import replace

from hypotest.plan.schema import Hypothesis
from hypotest.registration.entries import PlanVersion
from hypotest.registration.lock import Lock
from hypotest.registration.recorded_verdicts import with_verdicts_of_withdrawn
from hypotest.registration.status import Statuses, WithdrawnHypothesis
from hypotest.spec.formatting import format_list
from hypotest.spec.notes import Note

_NAME = re.compile(r"(?:`[^`]*`|(?<![\w.])[^\W\d]\w*|\[[^\]]*\]|\.(?=[^\W\d]|`)\w*)+")
"""Matches a name in a prediction, together with its model and sweep label, such as `net[wide].clean`."""


def with_known_results(statuses: Statuses, lock: Lock) -> Statuses:
    """Return the statuses, changed to retrospective for each hypothesis that any version declared as known.

    Applying this a second time changes nothing.
    """
    declared_in = _find_declarations(lock)
    if not declared_in:
        return statuses
    status, withdrawn, notes = dict(statuses.status), list(statuses.withdrawn), list(statuses.notes)
    made_retrospective = []
    current_keys: set[Hashable] = set()
    for name, hypothesis in lock.versions[-1].plan.hypotheses.items():
        keys = _identifying_keys(name, hypothesis)
        current_keys.update(keys)
        declaring_versions = [declared_in[key] for key in keys if key in declared_in]
        if not declaring_versions or status[name] == "retrospective":
            continue
        # A hypothesis that was confirmatory when its results appeared must stay in the correction for multiple
        # hypotheses. Otherwise, declaring a failed one as known would make the others easier to support.
        declared_before_results = any(_precedes_results(version, lock) for version in declaring_versions)
        if status[name] == "confirmatory" and not declared_before_results:
            # It counts as "altered" and not as "dropped", because its name is still in the plan.
            withdrawn.append(WithdrawnHypothesis(name, hypothesis.predict, hypothesis.margin, fate="altered"))
        status[name] = "retrospective"
        made_retrospective.append(name)
    if made_retrospective:
        text = (
            f"The result of {format_list(made_retrospective, max_items=6)} counts as known beforehand, because a "
            'locked version of the plan says "known: true" of this hypothesis, or of one that compares the same things.'
        )
        notes.append(Note("known_in_locked_version", text))
    if removed := _find_removed_names(lock, current_keys):
        text = (
            f"An earlier version of the plan declared the result of {format_list(removed, max_items=6)} as known. "
            "An amendment removed or rewrote that hypothesis."
        )
        notes.append(Note("known_hypothesis_removed", text))
    updated = replace(statuses, status=status, withdrawn=tuple(withdrawn), notes=tuple(dict.fromkeys(notes)))
    # Look up in the lock the verdict that each withdrawn hypothesis had while it was confirmatory.
    return with_verdicts_of_withdrawn(updated, lock)


def _identifying_keys(name: str, hypothesis: Hypothesis) -> tuple[Hashable, Hashable]:
    """Return the two ways to recognise a hypothesis in another version: by its name, and by what it compares."""
    terms = frozenset(term.replace("`", "") for text in hypothesis.predict for term in _NAME.findall(text))
    return name, (terms, frozenset(hypothesis.model), frozenset(hypothesis.measure))


def _find_declarations(lock: Lock) -> dict[Hashable, PlanVersion]:
    """Map the keys of each known hypothesis to the version that first declared it as known.

    Each hypothesis has two keys: its name, and what it compares. If either key belongs to a known hypothesis, both are
    recorded as known. A hypothesis is thus still recognised if one amendment renames it and the next rewrites it.
    """
    declared_in: dict[Hashable, PlanVersion] = {}
    for version in lock.versions:
        # Visit the hypotheses with `known: true` first, so that the others in this version can be matched with them.
        known_first = sorted(version.plan.hypotheses.items(), key=lambda item: not item[1].known)
        for name, hypothesis in known_first:
            keys = _identifying_keys(name, hypothesis)
            earlier = next((declared_in[key] for key in keys if key in declared_in), None)
            if earlier or hypothesis.known:
                for key in keys:
                    declared_in.setdefault(key, earlier or version)
    return declared_in


def _find_removed_names(lock: Lock, current_keys: set[Hashable]) -> list[str]:
    """Return the names of the hypotheses that were declared as known, and that match none in the latest version."""
    names = [
        name
        for version in lock.versions
        for name, hypothesis in version.plan.hypotheses.items()
        if hypothesis.known and current_keys.isdisjoint(_identifying_keys(name, hypothesis))
    ]
    return list(dict.fromkeys(names))


def _precedes_results(version: PlanVersion, lock: Lock) -> bool:
    """Return whether a version was locked before any result could be seen."""
    # If the plan reads a table of results, they could be seen as soon as the table's file existed.
    return version.locked_before_table if version.plan.table else lock.precedes_results(version)
