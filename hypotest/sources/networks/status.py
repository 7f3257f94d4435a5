"""The statuses of a plan that runs its own trials: read from the order of versions and runs in the lock."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design
from hypotest.plan.predictions.resolution import resolve
from hypotest.plan.schema import Plan
from hypotest.registration.entries import InputDigests, Run, Version
from hypotest.registration.lock import Lock
from hypotest.registration.status import Definition, Exposure, Statuses
from hypotest.sources.exposure import definitions, statuses_after
from hypotest.sources.networks.catalog import catalog_of, other_data
from hypotest.sources.networks.identity import IdentifyingCatalog, across_classes, across_examples
from hypotest.spec.models import weights_key
from hypotest.spec.wording import named


def network_design(version: Version, contents: dict[Hashable, str] | None = None) -> Design:
    catalog = IdentifyingCatalog(version.plan, version.layers, contents, version.code, version.revisions, version.parts)
    return resolve(version.plan, catalog)


def storage_design(version: Version, contents: dict[Hashable, str] | None = None) -> Design:
    """Return the design that gives the store's keys. They hold no revision, so unaffected work outlasts a change."""
    code = tuple(replace(file, revision="") for file in version.code)
    return network_design(replace(version, code=code, revisions={}), contents)


def network_statuses(lock: Lock, last: Run | None = None) -> Statuses:
    """The current hypotheses' statuses. Paths mean the files that `last` read, by default the latest run."""
    exposures = []
    contents: dict[Hashable, str] = {}
    seen = lock.seen_runs
    for run in lock.runs:
        contents = contents | _contents(lock, run)
        design = network_design(lock.version_of(run), contents)
        exposures.append(Exposure(frozenset(design.catalog.identity(Cell(*cell), seed) for *cell, seed in run.found)))
        if run in seen:  # A pilot commits the author to nothing, but its trials have been seen all the same.
            exposures.append(Exposure(_seen(design), _definitions(design) if run.kind == "run" else ()))
    if last:
        contents = contents | _contents(lock, last)
    design = network_design(lock.versions[-1], contents)

    def define(version: Version, run: Run | None) -> list[Definition]:
        as_read = contents | _contents(lock, run) if run else contents
        is_current = version is lock.versions[-1] and as_read == contents
        return current if is_current else _definitions(network_design(version, as_read))

    current = _definitions(design)
    notes = list(_notes(lock))
    if any(run.kind == "run" for run in lock.runs) and any(key not in contents for key in _files(design)):
        notes.append(
            "The plan names files that no run has read yet. If they hold what earlier runs read under another path, "
            "the next run counts those trials as seen, and the statuses may change."
        )
    return statuses_after(lock, exposures, define, last, notes)


def unexplained(lock: Lock, run: Run, stored: Sequence[tuple[Cell, int]]) -> list[tuple[Cell, int]]:
    """The trials that `run` finds stored, and that no earlier run in the lock accounts for."""
    known: set[Hashable] = set()
    for earlier in lock.runs:
        design = network_design(lock.version_of(earlier), _contents(lock, earlier))
        known |= _identities(design, (*design.cells, *design.clean.values()))
    catalog = network_design(lock.version_of(run), _contents(lock, run)).catalog
    return [trial for trial in stored if catalog.identity(*trial) not in known]


def seen_in(other: Lock, version: Version, inputs: Mapping[str, InputDigests]) -> set[tuple[Cell, int]]:
    """Return the trials of a version that the runs of another plan's lock have shown. `inputs` are its files."""
    seen: set[Hashable] = set()
    origins = _origins(version.plan)
    for run in (run for run in other.seen_runs if not origins.isdisjoint(_origins(other.version_of(run).plan))):
        # Where this plan's files are not here, their paths have to stand for them.
        seen |= _seen(storage_design(other.version_of(run), _contents(other, run) if inputs else {}))
    if not seen:
        return set()
    design = storage_design(version, _digests(version.plan, inputs))
    catalogs = catalog_of(design), catalog_of(design).whatever_the_code()
    return {trial for trial in design.trials() if any(catalog.identity(*trial) in seen for catalog in catalogs)}


def _origins(plan: Plan) -> set[Hashable]:
    """Return a rough key for each network. Plans that share none share no trial, which is quick to tell."""
    return {
        (model.architecture if model.is_built_in else "", model.train and (model.train.epochs, seed))
        for model in plan.models.values()
        for seed in model.seeds
    }


def _notes(lock: Lock) -> Iterator[str]:
    runs = [run for run in lock.runs if run.kind == "run"]
    yield from _earlier_weights(lock)
    contents = [_contents(lock, run) for run in runs]
    if any(later.get(key, digest) != digest for a, later in combinations(contents, 2) for key, digest in a.items()):
        yield "A data set or checkpoint had other contents in another run of this plan."


def _earlier_weights(lock: Lock) -> Iterator[str]:
    """Whoever had the weights could have measured them. A version counts for the checkpoints that it first names."""
    first: dict[Hashable, bool | None] = {}
    for version in lock.versions:
        for name, model in version.plan.models.items():
            existed = None if version.checkpoints is None else name in version.checkpoints
            first.setdefault(weights_key(model, model.seeds[0]), existed)
    loaded = {
        name: model for name, model in lock.versions[-1].plan.models.items() if not (model.is_made or model.from_)
    }
    for existed, told in ((True, "existed"), (None, "may have existed")):
        if names := [name for name, model in loaded.items() if first[weights_key(model, model.seeds[0])] is existed]:
            yield (
                f"The weights of {named('model', names, 6)} {told} before the plan was locked. The lock cannot show "
                "that the author had not measured them by other means."
            )


def _files(design: Design) -> Iterator[Hashable]:
    """The keys of the data folders and checkpoints that a design reads."""
    for name in design.models:
        model = design.plan.models[name]
        if model.data.path or model.data.function:
            yield model.data.source
        if model.checkpoint and not model.command:
            yield from (weights_key(model, seed) for seed in model.seeds)
    yield from (data.source for _, _, data in catalog_of(design).read_for(design.cells) if not data.well_known)


def _definitions(design: Design) -> list[Definition]:
    return definitions(design, lambda design, cells: _glimpses(design, cells, cells, cells))


def _identities(design: Design, cells: Sequence[Cell]) -> frozenset[Hashable]:
    return frozenset(design.catalog.identity(cell, seed) for cell, seed in design.trials(cells))


def _seen(design: Design) -> frozenset[Hashable]:
    """What a run brings out. With the score of each class or image, any choice among them is seen too."""
    cells = *design.cells, *design.clean.values()
    return _glimpses(design, cells, design.shown_by_class | design.by_example, design.by_example)


def _glimpses(
    design: Design, cells: Iterable[Cell], by_class: Iterable[Cell], by_example: Iterable[Cell]
) -> frozenset[Hashable]:
    """Every way in which trials can have been seen: as they are, and before an edit of the code, whole or in parts."""
    found: set[Hashable] = set()
    for catalog in (own := catalog_of(design), own.whatever_the_code()):
        for way, chosen in (
            (type(catalog).identity, cells),
            (across_classes, by_class),
            (across_examples, by_example),
        ):
            found.update(way(catalog, *trial) for trial in design.trials(chosen))
    return frozenset(found)


def _contents(lock: Lock, run: Run) -> dict[Hashable, str]:
    return _digests(lock.version_of(run).plan, run.inputs)


def _digests(plan: Plan, by_model: Mapping[str, InputDigests]) -> dict[Hashable, str]:
    models, others = plan.models, other_data(plan)
    contents = {}
    for name, inputs in by_model.items():
        contents[models[name].data.source] = inputs.data
        contents.update({others[key].source: digest for key, digest in inputs.others.items()})
        contents.update({weights_key(models[name], seed): digest for seed, digest in inputs.weights.items()})
    return contents
