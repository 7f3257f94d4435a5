"""Many conditions on one network, arranged so that they share their work and memory stays bounded."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from hypotest.lab.conditions import under, with_others
from hypotest.lab.conditions.kind import Means, Tables
from hypotest.lab.data.splits import view
from hypotest.lab.measures.kind import scorer
from hypotest.lab.passes.ablated import Scorer
from hypotest.lab.subjects import Subject, compute_outputs
from hypotest.lab.substitutions import Table
from hypotest.spec.conditions import Condition, composed, steps
from hypotest.spec.conditions.kind import Step
from hypotest.spec.conditions.statistics import Estimate
from hypotest.spec.measures.kind import Measure

MOST_TOGETHER = 64
MOST_BYTES = 2**27
"""The most bytes of the outputs and the tables that conditions in one sweep hold between them."""

Wanted = Mapping[Condition, Collection[str]]
"""Conditions, each with the splits whose outputs will be asked for."""

Around = Callable[[Sequence[Condition]], AbstractContextManager[object]]


def battery(
    plain: Subject,
    wanted: Wanted,
    means: Means,
    around: Around = lambda _: nullcontext(),
    measures: Mapping[Condition, Sequence[Measure]] | None = None,
) -> Iterator[tuple[Condition, Subject]]:
    """Each condition with its subject, whose outputs are ready. Work is done `around` those that it is for.

    Where `measures` are all that a condition will be asked for, and each scores rows, only their scores may be ready.
    """
    streamed = {
        condition: own
        for condition, own in (measures or {}).items()
        if all(measure.scores_rows for measure in own) and _streams(condition, plain)
    }
    families, plain = defaultdict(list), with_others(plain, means)
    for condition in wanted:
        families[_groundwork(condition)].append(condition)
    for groundwork, conditions in families.items():
        with around(conditions):
            base = under(composed(groundwork), plain, means)
        for together in _portions(base, conditions, wanted, streamed):
            shared, subjects = replace(means, tables=means.tables and _Shared(means.tables)), {}
            for condition in together:
                with around([condition]):
                    subjects[condition] = under(condition, base, shared, done=len(groundwork))
            for split in dict.fromkeys(split for condition in together for split in wanted[condition]):
                asking = [condition for condition in together if split in wanted[condition]]
                with around(asking):
                    scorers: dict[Subject, dict[Hashable, Scorer]] = {
                        subjects[c]: {m: scorer(m, subjects[c], means.tick) for m in streamed[c] if m.split == split}
                        for c in asking
                        if c in streamed
                    }
                    compute_outputs([subjects[condition] for condition in asking], split, means.tick, scorers)
                    del scorers
            for condition in together:
                yield condition, subjects.pop(condition)


def _streams(condition: Condition, plain: Subject) -> bool:
    """Whether its outputs are scored batch by batch. A language model's would fill the memory."""
    return bool(plain.data.vocabulary) or any(step.changes == "activations" for step in steps(condition))


def _groundwork(condition: Condition) -> tuple[Step, ...]:
    """The steps up to the last that changes the network or the images. Conditions that agree in them can share."""
    shared = "statistics", "outputs", "activations"
    backwards = itertools.dropwhile(lambda step: step.changes in shared, reversed(steps(condition)))
    return tuple(backwards)[::-1]


def _portions(
    base: Subject, conditions: Sequence[Condition], wanted: Wanted, streamed: Container[Condition]
) -> Iterator[list[Condition]]:
    network, images = base.network, functools.cache(lambda split: len(view(base.data, split)))
    row_bytes = 8 * sum(network.stored(site, "mean").numel() for site in network.sites)
    portion: list[Condition] = []
    held: dict[object, int] = {}
    for condition in conditions:
        estimates = [step.estimate for step in steps(condition) if step.estimate]
        needs: dict[object, int] = {e: row_bytes * (len(base.data.classes) if e.per_class else 1) for e in estimates}
        needs[condition] = sum(map(images, wanted[condition])) * (
            4 * (8 if condition in streamed else network.outputs) + 8 * len(estimates)
        )
        added = sum(size for key, size in needs.items() if key not in held)
        # However large the first table is, conditions that use no other may join it.
        largest = max((size for key, size in held.items() if isinstance(key, Estimate)), default=0)
        if portion and (len(portion) == MOST_TOGETHER or sum(held.values()) - largest + added > MOST_BYTES):
            yield portion
            portion, held = [], {}
        portion.append(condition)
        held |= needs
    yield portion


class _Shared:
    """Gives the very same tensors for a table each time, by which passes know that two swaps agree in a layer."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._known: dict[object, Table] = {}

    def __call__(self, subject: Subject, estimate: Estimate, earlier: tuple[Step, ...]) -> Table:
        if (estimate, earlier) not in self._known:
            self._known[estimate, earlier] = self._tables(subject, estimate, earlier)
        return self._known[estimate, earlier]
