"""Draw the seeds of a reproduction, and make their runs with the ordinary runner, in a folder of their own.

The author must not be able to choose the seeds or to supply finished runs. The draw therefore comes from the operating
system's randomness, and the folder gets a random name. Both are remembered in the reviewer's cache folder, so that an
interrupted reproduction resumes. No folder that came with the report is ever taken for a store.
"""

import hashlib
import json
import secrets
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hypotest.files import file_lock, get_cache_folder, write_atomically
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design, TrialBudget
from hypotest.plan.schema import Plan
from hypotest.registration.entries import InputDigests
from hypotest.registration.lock import Lock
from hypotest.registration.workspace import Workspace
from hypotest.sources.base import RunCounts
from hypotest.sources.execution import ExecutablePlan
from hypotest.spec.errors import InputError, RunError
from hypotest.spec.execution import ExecutionOptions
from hypotest.spec.formatting import format_count, format_list
from hypotest.spec.notes import Note
from hypotest.spec.progress import ProgressListener
from hypotest.study import input_changes
from hypotest.study.reproduction.project import ProjectFiles
from hypotest.study.reproduction.report import VerifiedReport
from hypotest.trials.example_looks import read_scored_looks
from hypotest.trials.measurements import TRIAL_COLUMNS, Measurements, save_measurements

SeedsByCell = Mapping[Cell, tuple[int, ...]]

_PLAN_FILE = "hypotest-reproduction.yaml"
_COPY_COMPLETE_MARKER = "files-copied"
"""An empty file that is created in the reproduction's folder once all the study's files have been copied there."""


@dataclass(frozen=True)
class SeedDraw:
    """A random order of a report's seeds, and the folder in which their runs are made.

    Attributes:
        order: All seeds of the report. A spot check of K seeds takes the first K.
        folder: The folder for the runs.
        record_file: The file in the cache folder that remembers both.
    """

    order: tuple[int, ...]
    folder: Path
    record_file: Path

    def save(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        write_atomically(self.record_file, json.dumps({"order": self.order, "folder": str(self.folder)}).encode())


class RerunResult(NamedTuple):
    """The reviewer's trials, how many runs were made, reused or failed, and notes on how the environment differed."""

    measurements: Measurements
    counts: RunCounts | None
    notes: list[Note]


def list_reported_seeds(report: VerifiedReport) -> dict[Cell, tuple[int, ...]]:
    """Return the seeds of each cell's trials in the report. A study that stopped at a look lacks the later ones."""
    design = report.reported_run.design
    present = set(report.reported_run.measurements.trials.select(TRIAL_COLUMNS).iter_rows())
    return {cell: tuple(seed for seed in design.seeds_of(cell) if (*cell, seed) in present) for cell in design.cells}


def draw_seeds(report: VerifiedReport, files: ProjectFiles, device: str, out: Path | None) -> SeedDraw:
    """Return the draw of an earlier call with the same report, files and device, or else a new, unsaved one."""
    reproductions_folder = get_cache_folder() / "reproductions"
    parent = out.resolve() if out else reproductions_folder
    key = hashlib.sha256(repr((report.digest, files.fingerprint, device, str(parent))).encode()).hexdigest()
    record_file = reproductions_folder / f"{key[:32]}.json"
    with suppress(OSError, ValueError, KeyError):
        saved = json.loads(record_file.read_bytes())
        if Path(saved["folder"]).is_dir():
            return SeedDraw(tuple(saved["order"]), Path(saved["folder"]), record_file)
    order = list({seed for seeds in list_reported_seeds(report).values() for seed in seeds})
    secrets.SystemRandom().shuffle(order)
    return SeedDraw(tuple(order), parent / f"reproduction-{secrets.token_hex(6)}", record_file)


def choose_seeds(design: Design, reported: SeedsByCell, order: Sequence[int], n_seeds: int | None) -> SeedsByCell:
    """Return the seeds to rerun for each cell: all of them, or the first `n_seeds` in the random order.

    Cells that are compared may have different seeds, so the cells of each comparison also get the first `n_seeds` of
    the seeds that they have in common.
    """
    if n_seeds is None:
        return reported
    rank = {seed: position for position, seed in enumerate(order)}
    cell_groups: list[Sequence[Cell]] = [[cell] for cell in reported]
    for claim in design.hypotheses:
        cell_groups += [group.cells for comparison in claim.comparisons for group in comparison.run_groups]
    chosen: dict[Cell, set[int]] = {cell: set() for cell in reported}
    for cells in filter(None, cell_groups):
        shared = set.intersection(*(set(reported[cell]) for cell in cells))
        for cell in cells:
            chosen[cell].update(sorted(shared, key=rank.__getitem__)[:n_seeds])
    return {cell: tuple(seed for seed in seeds if seed in chosen[cell]) for cell, seeds in reported.items()}


def make_runs(
    report: VerifiedReport,
    files: ProjectFiles,
    draw: SeedDraw,
    seeds: SeedsByCell,
    execution: ExecutionOptions,
    listener: ProgressListener | None,
) -> RerunResult:
    """Make the runs that are not finished yet. This runs the author's code, so the reviewer must have agreed to it.

    Raises:
        InputError: If data or a checkpoint differs from the lock, or the plan cannot run on this machine.
        RunError: If a run fails.
    """
    draw.save()
    mutex_file = draw.record_file.with_suffix(".busy")  # Keeps two processes from working in one folder at once.
    with file_lock(mutex_file):
        executable_plan = _prepare_folder_and_plan(report, files, draw.folder, execution, listener)
        # The reproduction is a study of its own, with its own NAME.lock. If an earlier call has locked the plan there,
        # compare that version with the plan and its inputs as they are now.
        if executable_plan.workspace.changes_since_lock(executable_plan.version):
            # The reviewer's environment has changed since the last call, for example by installing a package.
            (draw.folder / _COPY_COMPLETE_MARKER).unlink()
            executable_plan = _prepare_folder_and_plan(report, files, draw.folder, execution, listener)
        workspace = executable_plan.workspace
        if not workspace.lock.versions:
            workspace.append(executable_plan.version)
        # `unrecorded_trials` is for trials that are in the output folder although the lock records no run that made
        # them. There are none here, since only this reproduction writes to the folder.
        entry = executable_plan.make_run_entry(workspace.lock.versions[-1].hash, unrecorded_trials=())
        _require_same_experiment(report, executable_plan.design, entry.inputs)
        entry = workspace.record_run(entry)
        try:
            measurements = executable_plan.collect_trials(entry, _choose_trial_budget(report, seeds))
        finally:
            input_changes.record_inputs(workspace, executable_plan, entry)
        save_measurements(measurements, workspace.trials_folder)
    _require_no_failed_run(executable_plan, measurements, seeds)
    notes = [
        *_compare_environments(report.reported_run.measurements, measurements),
        *_find_new_inputs(report, workspace.lock),
    ]
    return RerunResult(measurements, executable_plan.run_counts(), notes)


def _choose_trial_budget(report: VerifiedReport, seeds: SeedsByCell) -> TrialBudget:
    """Return the trials to collect for each cell, which are normally just the given seeds.

    If the looks are over examples, a cell instead gets the number of examples that the report scored for it.
    """
    if not report.reported_run.design.looks_count_examples:
        return seeds
    scored_looks = read_scored_looks(report.reported_run.measurements)
    no_seeds = ()  # A cell whose budget is an empty tuple of seeds is not scored.
    return {
        cell: scored_looks[cell].latest_size if seeds[cell] and cell in scored_looks else no_seeds for cell in seeds
    }


class _LockedPlanWorkspace(Workspace):
    """A workspace whose plan comes from a report's lock, so that a plan of an earlier format keeps its meaning."""

    def __init__(
        self, plan: Plan, path: Path, out: Path, listener: ProgressListener | None, execution: ExecutionOptions
    ) -> None:
        self._locked_plan = plan
        super().__init__(path, out, listener, execution)

    def read_plan(self) -> Plan:
        return self._locked_plan


def _prepare_folder_and_plan(
    report: VerifiedReport,
    files: ProjectFiles,
    folder: Path,
    execution: ExecutionOptions,
    listener: ProgressListener | None,
) -> ExecutablePlan:
    """Copy the study's files into the folder, unless an earlier call has done so, and validate the plan there."""
    # The plan goes deep enough under "project" that a path such as "../../data.csv" stays inside that folder.
    plan_path = files.nested_plan_folder(folder / "project", report.plan_folder) / _PLAN_FILE
    if not (folder / _COPY_COMPLETE_MARKER).exists():
        try:
            shutil.rmtree(folder)
            files.write(plan_path.parent)
        except OSError as error:
            raise RunError(
                f"The study's files could not be copied to {folder}: {error}. Choose another folder with --out.",
                code="project_not_copied",
            ) from None
        write_atomically(plan_path, b"# The plan itself is in the lock beside this file.\ntitle: Reproduction\n")
        (folder / _COPY_COMPLETE_MARKER).touch()
    workspace = _LockedPlanWorkspace(report.version.plan, plan_path, folder, listener, execution)
    workspace.report_progress("Checking the plan and its files")
    executable_plan = report.reported_run.source.prepare(workspace)
    assert isinstance(executable_plan, ExecutablePlan)
    return executable_plan


def _require_same_experiment(report: VerifiedReport, design: Design, digests: Mapping[str, InputDigests]) -> None:
    """Raise `InputError` if the loaded data, checkpoints or layers are not those that the lock records."""
    differences = []
    if design.cell_set != report.reported_run.design.cell_set:
        differences.append("the layers of the networks")
    for model, actual in digests.items():
        model_record = report.reported_run.measurements.manifest.models.get(model)
        locked = report.reported_run.entry.inputs.get(model) or InputDigests(
            data=model_record.data_digest if model_record else ""
        )
        locked_and_actual_hashes = {
            "data": (locked.data, actual.data),
            # For a data set of texts, `data` hashes only the examples and their labels, and this hashes every column.
            "table of texts": (locked.all_text_columns, actual.all_text_columns),
            "configuration": (locked.hub_config, actual.hub_config),
            **{
                f"checkpoint for seed {seed}": (locked.weights.get(seed), digest)
                for seed, digest in actual.weights.items()
            },
            **{
                f"data for {key}": (locked.auxiliary_data.get(key), digest)
                for key, digest in actual.auxiliary_data.items()
            },
        }
        # Earlier formats lack some of these hashes.
        differences += [
            f'the {name} of "{model}"'
            for name, (before, now) in locked_and_actual_hashes.items()
            if before and before != now
        ]
    if differences:
        raise InputError(
            f"The report cannot be reproduced, because these differ from the lock: {format_list(differences)}.",
            "Ask the author for the files that the study used.",
            code="inputs_unavailable",
        )


def _require_no_failed_run(executable_plan: ExecutablePlan, measurements: Measurements, seeds: SeedsByCell) -> None:
    """Raise `RunError` if a command failed. That says nothing about the author's numbers, so it is not an outcome."""
    needed = {
        (model, seed) for cell in seeds for model in _models_needed_for(executable_plan, cell) for seed in seeds[cell]
    }
    command_jobs = executable_plan.commands.recipes_by_job.keys()  # Each (model, seed) that is run by a command.
    failed = [job for job in command_jobs if job in needed and not executable_plan.commands.find_finished(job)]
    if failed and measurements.manifest.missing_trials:
        attempt = executable_plan.commands.last_attempt(failed[0])
        log = f" The log of the first is {attempt.log}." if attempt else ""
        raise RunError(
            f"{format_count(len(failed), 'run')} failed on this machine, so the report was not compared.{log}\n"
            "Install what the code needs, and run the same command again. Only the files that the lock lists were "
            "copied, so ask the author about any file that the code cannot find.",
            code="rerun_failed",
        )


def _models_needed_for(executable_plan: ExecutablePlan, cell: Cell) -> set[str]:
    """Return the cell's model, the source models of its attacks or derived data, and the base models of these."""
    return {cell.model, *executable_plan.design.catalog.dependency_models(cell)}


def _compare_environments(reported: Measurements, rerun: Measurements) -> Iterator[Note]:
    author_versions, versions = reported.manifest.versions, rerun.manifest.versions
    differences = [
        f"{name} {version} (the author had {author_versions[name]})"
        for name, version in versions.items()
        if author_versions.get(name, version) != version
    ]
    if differences:
        yield Note("versions_differ", f"The rerun used {format_list(differences, 8)}.")
    # `with_flaws` appends only the flaws that the report lacks, so the slice holds the new ones.
    for flaw in reported.with_flaws(rerun.manifest.flaws).manifest.flaws[len(reported.manifest.flaws) :]:
        yield Note("flaw_only_in_rerun", f"The rerun found a flaw that the report does not record. {flaw}")


def _find_new_inputs(report: VerifiedReport, rerun_lock: Lock) -> Iterator[Note]:
    """Note the files that the reviewer's runs read, although the author's lock does not list them."""
    if not report.version.format_features.observes_inputs:
        return
    # The inputs that the author's lock lists for any command or Python file of this version of the plan.
    locked = report.reported_run.lock.inputs_of(report.version.all_revisions)
    # An input of the kind "files" stands for many files under one folder, and its name is that folder.
    folders = tuple(key.name.removeprefix("./") for key in locked if key.kind == "files")
    new_names = [
        key.name
        for key in rerun_lock.inputs_of(rerun_lock.versions[-1].all_revisions)
        if key.kind in ("file", "files") and key not in locked and not key.name.startswith(folders)
    ]
    if new_names:
        yield Note("unlocked_files_read", f"The rerun read files that the lock lacks: {format_list(new_names, 5)}.")
