"""A plan of networks, looked over and ready to run."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from hypotest.analysis.pairing import MissingTrialsError, Pairing
from hypotest.analysis.power.effect_sizes import Pilot
from hypotest.lab.device import repeatable
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design, Reach
from hypotest.plan.formats import FORMAT
from hypotest.plan.pilots import seeds_of, with_seeds
from hypotest.registration.changes import changes
from hypotest.registration.code import CodeFile, code_files
from hypotest.registration.lock import Lock, Run, Version
from hypotest.registration.revisions import revised, unrecorded
from hypotest.registration.workspace import PILOT, Workspace
from hypotest.sources.networks.collector.cache import Cache
from hypotest.sources.networks.collector.experiment import Experiment
from hypotest.sources.networks.collector.preflight.checked_inputs import CheckedInputs
from hypotest.sources.networks.collector.preflight.rehearsal import rehearse
from hypotest.sources.networks.files import absent_files, data_of, is_there
from hypotest.sources.networks.flaws import network_flaws, one_network
from hypotest.sources.networks.status import network_design, unexplained
from hypotest.sources.source import Prepared, Trial, Work
from hypotest.spec.wording import counted, listing
from hypotest.trials.measurements import MANIFEST, Measurements, load


def prepare(space: Workspace, pilot_seeds: Sequence[int]) -> "PreparedNetworks":
    execution = space.execution
    device = execution.device if execution and not execution.slurm else "cpu"  # a login node has no GPU
    plan, folder = space.plan, space.path.parent
    cache = Cache(folder, device, space.tell, may_download=space.will_run)
    plan, code = with_seeds(plan, pilot_seeds) if pilot_seeds else plan, code_files(plan, folder)
    with cache.running_code(plan), repeatable():
        version = Version(kind="draft" if pilot_seeds else "register", plan=plan, layers=cache.survey(plan), code=code)
        design = network_design(version)
        downloads = (cache.absent(data) for data in data_of(design) if data.well_known)
        missing = (
            [] if space.will_run else list(dict.fromkeys([*absent_files(design, folder), *filter(None, downloads)]))
        )
        inputs = None if missing else CheckedInputs(design, cache)
        flaws = (*inputs.flaws, *rehearse(inputs)) if inputs else ()
    locked = space.lock.versions[-1:]
    is_settled = any(v.format == FORMAT and not v.unchecked and not changes(v.plan, plan) for v in locked)
    seen = {file: cache.reads.of(cache.file_of(file.path)) if inputs else None for file in code}
    version = dataclasses.replace(
        version,
        code=tuple(revised(file, seen[file], space.lock, folder, is_settled=is_settled) for file in code),
        checkpoints=tuple(
            name
            for name, model in plan.models.items()
            if model.pretrained
            or (model.checkpoint and any(is_there(model.checkpoint_of(s), folder) for s in model.seeds))
        ),
        unchecked=bool(missing),
    )
    absent = f"Not there yet, so not checked: {listing(missing, 6)}. Paths start at the plan's folder."
    return PreparedNetworks(
        space=space,
        version=version,
        design=design,
        warnings=tuple(inputs.warnings()) if inputs else (absent,),
        flaws=(*network_flaws(design), *flaws),
        foreseen=tuple(one_network(design)),
        inputs=inputs,
    )


@dataclass(frozen=True, kw_only=True)
class PreparedNetworks(Prepared):
    design: Design
    inputs: CheckedInputs | None
    """They are None while a file is missing."""

    @cached_property
    def experiment(self) -> Experiment:
        assert self.inputs
        code = tuple(dataclasses.replace(file, reads=(), revision="") for file in self.version.code)
        return Experiment(dataclasses.replace(self.version, code=code), self.inputs, self.space.trials / "store")

    def work(self) -> Work:
        design = self.design
        models = design.plan.models
        networks = {(name, seed) for own, seed in design.networks for name in design.catalog.lineage(own)}
        origins = [(name, models[name], seed) for name, seed in networks if not models[name].from_]
        work = Work(
            trials=sum(1 for _ in design.trials()),
            networks_to_train=sum(1 for _, model, _ in origins if model.train),
            epochs=sum(model.train.epochs for _, model, _ in origins if model.train),
            networks_to_load=len({(name, m.shares_weights or (seed,)) for name, m, seed in origins if not m.train}),
            networks_to_derive=sum(1 for name, _ in networks if models[name].unlearn),
        )
        if not self.inputs:
            return work
        return dataclasses.replace(work, trials_stored=len(self.experiment.stored()), images=self.experiment.cost())

    def sizes(self) -> dict[str, int]:
        sizes = self.seed_counts()
        for claim in (claim for claim in self.design.claims if self.design.unit_of(claim) != "seed"):
            del sizes[claim.name]
            if self.inputs:
                sizes[claim.name] = min(map(self.inputs.units, claim.cells))
        return sizes

    def example_counts(self) -> dict[Cell, int]:
        cells = self.design.in_blocks | self.design.by_example
        return {cell: self.inputs.examples(cell) for cell in cells} if self.inputs else {}

    def entry(self, lock: Lock, version: str, lost: Sequence[Trial]) -> Run:
        """The entry lists the trials that the run finds, and of which the lock knows no run."""
        run = Run(
            kind="pilot" if self.version.kind == "draft" else "run",
            version=version,
            inputs=self.experiment.inputs.digests,
        )
        foreign = [trial for trial, under in self.experiment.stored().items() if under != version]
        gone = {(Cell(*cell), seed) for *cell, seed in lost}
        seen = [*unexplained(lock, run, foreign), *(trial for trial in self.design.trials() if trial in gone)]
        return dataclasses.replace(run, found=tuple((*cell, seed) for cell, seed in dict.fromkeys(seen)))

    def collect(self, run: Run, reach: Reach | None) -> Measurements:
        assert self.space.execution
        return self.experiment.run(run.version, run.hash, reach, self.space.listener, self.space.execution)

    def later_reads(self, lock: Lock, run: Run) -> tuple[CodeFile, ...]:
        """Some files are first read by a trial, as by an unlearning method."""
        return tuple(unrecorded(lock.version_of(run).code, self.experiment.reads(), lock)) if run.kind == "run" else ()

    def pilot(self) -> tuple[Pilot | None, list[str]]:
        space, version = self.space, self.version
        pilots = [run for run in space.lock.runs if run.kind == "pilot"]
        if space.plan.analysis.unit != "seed" or not pilots:
            return None, []
        folder = space.trials / PILOT
        measurements = load(folder) if (folder / MANIFEST).exists() else None
        run = next((run for run in pilots if measurements and run.hash == measurements.manifest.run), None)
        if measurements is None or run is None:
            return None, [
                f"The lock notes {counted(len(pilots), 'pilot')}, but none is stored in {folder}. Give its --out."
            ]
        warnings = [f"Pilot: {warning}" for warning in measurements.warnings()]
        then = network_design(space.lock.version_of(run))
        seeds, pairing = seeds_of(then.plan), Pairing(then, measurements)
        now = network_design(dataclasses.replace(version, plan=with_seeds(version.plan, seeds)))
        measured = {then.catalog.identity(cell, seeds[0]): cell for cell in then.cells}
        values, blocks = {}, {}
        for cell in now.cells:
            if origin := measured.get(now.catalog.identity(cell, seeds[0])):
                try:
                    values[cell] = pairing.by_seed([origin], seeds)[origin]
                except MissingTrialsError as gap:
                    warnings.append(f"Pilot: {gap}")
                if self.design.takes_examples and (own := pairing.blocks(origin, seeds)):
                    blocks[cell] = own
        return Pilot(values, blocks), warnings
