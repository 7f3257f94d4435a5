"""Which hypotheses are confirmatory: read from the order of versions and runs in the lock."""

import dataclasses
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

from hypotest.plan.catalog import Catalog, Cell, LabCatalog, data_key, weights_key
from hypotest.plan.design import Claim, Comparison, Design
from hypotest.plan.lock import Lock, Run, Version
from hypotest.plan.resolution import resolve

Status = Literal["confirmatory", "exploratory", "retrospective"]


@dataclass(frozen=True)
class Withdrawn:
    """A hypothesis that was confirmatory when a trial ran, and no longer stands as it did. It counts as p = 1."""

    name: str
    predict: tuple[str, ...]
    margin: float
    fate: Literal["dropped", "altered"]


@dataclass(frozen=True)
class Standing:
    status: dict[str, Status]
    withdrawn: tuple[Withdrawn, ...] = ()
    notes: tuple[str, ...] = ()
    """What else a reader should know about the order of events."""


@dataclass(frozen=True)
class Definition:
    """A claim without its names and prose."""

    prediction: Hashable
    controls: frozenset[Hashable]
    trials: frozenset[Hashable]

    def keeps(self, earlier: "Definition") -> bool:
        """Whether this is still the earlier claim. Added controls do not count."""
        return self.prediction == earlier.prediction and self.controls >= earlier.controls


@dataclass(frozen=True)
class Exposure:
    """A moment from which the author may have seen `trials`, and the claims that stood before it."""

    trials: frozenset[Hashable]
    claims: Sequence[tuple[Claim, Definition]] = ()


def lab_standing(lock: Lock, last: Run | None = None) -> Standing:
    """The current hypotheses' standing. Paths mean the files that `last` read, by default the latest run."""
    exposures = []
    contents: dict[Hashable, str] = {}
    for run in lock.runs:
        contents = contents | _contents(lock, run)
        design = lab_design(lock.version_of(run), contents)
        found = frozenset(design.catalog.identity(Cell(*cell), seed) for *cell, seed in run.found)
        exposures += [Exposure(found), Exposure(_identities(design), definitions(design))]
    if last:
        contents = contents | _contents(lock, last)
    return dataclasses.replace(standing(lab_design(lock.versions[-1], contents), exposures), notes=tuple(_notes(lock)))


def _notes(lock: Lock) -> Iterator[str]:
    if any(run.found for run in lock.runs):
        yield (
            "Some trials were already stored when this lock first asked for them, from a run that it does not record. "
            "Hypotheses that use them are exploratory."
        )
    contents = [_contents(lock, run) for run in lock.runs]
    if any(later.get(key, digest) != digest for a, later in combinations(contents, 2) for key, digest in a.items()):
        yield "A data set or checkpoint had other contents in another run of this plan."


def lab_design(version: Version, contents: dict[Hashable, str] | None = None) -> Design:
    return resolve(version.plan, LabCatalog(version.plan, version.layers, contents))


def unexplained(lock: Lock, run: Run, stored: Sequence[tuple[Cell, int]]) -> list[tuple[Cell, int]]:
    """Those of the trials that `run` finds stored which no earlier run in the lock accounts for."""
    known: set[Hashable] = set()
    for earlier in lock.runs:
        known |= _identities(lab_design(lock.version_of(earlier), _contents(lock, earlier)))
    catalog = lab_design(lock.version_of(run), _contents(lock, run)).catalog
    return [trial for trial in stored if catalog.identity(*trial) not in known]


def standing(design: Design, exposures: Sequence[Exposure]) -> Standing:
    def confirmatory(definition: Definition) -> bool:
        first = next((exposure for exposure in exposures if exposure.trials & definition.trials), None)
        return first is None or any(definition.keeps(stood) for _, stood in first.claims)

    # A claim that stays through several runs is one member of the family; one stated twice in a version is two.
    family: list[tuple[Claim, Definition]] = []
    for exposure in exposures:
        family += _unmatched([pair for pair in exposure.claims if confirmatory(pair[1])], family)[0]
    current = definitions(design)
    kept = [pair for pair in current if confirmatory(pair[1])]
    status: dict[str, Status] = {claim.name: "exploratory" for claim, _ in current}
    status.update({claim.name: "confirmatory" for claim, _ in kept})
    withdrawn = tuple(
        Withdrawn(c.name, c.hypothesis.predict, c.hypothesis.margin, "altered" if c.name in status else "dropped")
        for c, _ in _unmatched(kept, family)[1]
    )
    return Standing(status, withdrawn)


def definitions(design: Design) -> list[tuple[Claim, Definition]]:
    catalog = design.catalog
    controls = [(c, _meaning(c, catalog)) for control in design.controls.values() for c in control]
    result = []
    for claim in design.claims:
        comparisons = frozenset(Counter(_meaning(c, catalog) for c in claim.comparisons).items())
        guards = [meaning for c, meaning in controls if claim.depends_on(c)]
        guards += [_meaning(c, catalog) for c in claim.given]
        trials = _identities(design, claim.cells)
        result.append((claim, Definition((comparisons, design.plan.analysis), frozenset(guards), trials)))
    return result


def _unmatched(
    later: Sequence[tuple[Claim, Definition]], earlier: Sequence[tuple[Claim, Definition]]
) -> tuple[list[tuple[Claim, Definition]], list[tuple[Claim, Definition]]]:
    """Pair each later claim with an earlier one that it keeps. Returns what is left over on each side."""
    new, left = [], list(earlier)
    for claim, definition in later:
        fits = [pair for pair in left if definition.keeps(pair[1])]
        if fits:
            left.remove(max(fits, key=lambda pair: (len(pair[1].controls), pair[0].name == claim.name)))
        else:
            new.append((claim, definition))
    return new, left


def _meaning(comparison: Comparison, catalog: Catalog) -> Hashable:
    left, right = ((frozenset(s.meaning(catalog).items()), s.constant) for s in (comparison.left, comparison.right))
    ordered = {"<": ("<", left, right), ">": ("<", right, left)}
    form = ordered.get(comparison.relation, (comparison.relation, frozenset({left, right})))
    return form, comparison.margin, comparison.seeds


def _identities(design: Design, cells: Sequence[Cell] | None = None) -> frozenset[Hashable]:
    return frozenset(design.catalog.identity(cell, seed) for cell, seed in design.trials(cells))


def _contents(lock: Lock, run: Run) -> dict[Hashable, str]:
    models = lock.version_of(run).plan.models
    contents = {}
    for name, inputs in run.inputs.items():
        contents[data_key(models[name].data)] = inputs.data
        contents.update({weights_key(models[name], seed): digest for seed, digest in inputs.weights.items()})
    return contents
