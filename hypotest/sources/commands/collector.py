"""Run the commands of a plan, and turn the files that they write into trials."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design, TrialBudget
from hypotest.plan.pilots import to_pilot_plan
from hypotest.registration.entries import LockEntry, MisnamingEntry, PlanVersion, RunEntry
from hypotest.registration.inputs import InputKey, TrialDigest
from hypotest.registration.lock import Lock
from hypotest.registration.workspace import Workspace
from hypotest.runner.commands.command_runner import CommandRunner
from hypotest.runner.commands.validation import check_commands
from hypotest.runner.executors.assignment import Job
from hypotest.runner.inputs.run_recorder import hash_command
from hypotest.runner.inputs.tracker import InputTracker
from hypotest.sources.base import RunCounts, TrialKey, WorkEstimate, count_sample_sizes
from hypotest.sources.commands.catalog import build_command_design, get_command_catalog
from hypotest.sources.commands.results import ResultReader, add_runs_kept_hint_to_errors
from hypotest.sources.execution import ExecutablePlan, ExecutableSource, ReplayResult, replay_commands
from hypotest.sources.tables.collector.cells import LabelledSheet
from hypotest.sources.tables.collector.importer import build_trials
from hypotest.sources.versions import load_stored_versions, merge_versions, package_versions
from hypotest.spec.flaws import Flaw
from hypotest.trials.manifest import Manifest, MissingTrial
from hypotest.trials.measurements import TRIAL_COLUMNS, TRIALS_SCHEMA, Measurements
from hypotest.version import __version__


def prepare_commands(
    source: ExecutableSource, workspace: Workspace, pilot_seeds: Sequence[int], keep_runs: bool
) -> "PreparedCommands":
    """Check a plan of commands without running any of them.

    Args:
        source: The source of the trials.
        workspace: The study's workspace.
        pilot_seeds: The seeds of a pilot, which replace the plan's. It is empty for the study itself.
        keep_runs: Whether finished runs still count after a change to their inputs.

    Returns:
        The prepared plan, with its design and warnings.

    Raises:
        InputError: If the plan or one of its commands has a mistake.
    """
    plan = to_pilot_plan(workspace.plan, pilot_seeds) if pilot_seeds else workspace.plan
    execution = workspace.execution
    tracker = InputTracker(workspace, plan, is_pilot=bool(pilot_seeds), keep_runs=keep_runs)
    will_run_on_this_machine = bool(execution and not execution.slurm)
    project_files = tracker.project  # The folders and files around the plan.
    command_warnings = dict.fromkeys(check_commands(plan, project_files, runs_here=will_run_on_this_machine))
    # hypotest loads no networks and calls no Python functions for such a plan. There are therefore no normalisation
    # layers to list, and no inputs from trying out functions.
    version = tracker.add_inputs_to_version(
        PlanVersion(kind="draft" if pilot_seeds else "register", plan=plan, norm_layers_by_model={}), dry_run_inputs={}
    )
    return PreparedCommands(
        source=source,
        workspace=workspace,
        version=version,
        design=build_command_design(version),
        warnings=tuple(command_warnings),
        tracker=tracker,
        commands=CommandRunner(workspace, version, tracker),
    )


@dataclass(frozen=True, kw_only=True)
class PreparedCommands(ExecutablePlan):
    """A plan of commands that has been validated and is ready to run."""

    _needed_jobs: dict[Job, None] = dataclasses.field(default_factory=dict)
    """An ordered set of the runs that `collect_trials` has needed so far."""

    def estimate_work(self) -> WorkEstimate:
        job_per_trial = [Job(cell.model, seed) for cell, seed in self.design.trials()]
        return WorkEstimate(
            trials=len(job_per_trial),
            trials_stored=sum(1 for job in job_per_trial if self.commands.find_finished(job)),
            commands_to_run=len(set(job_per_trial)),  # This includes the runs that are already finished.
            files_to_lock=self.tracker.known_input_files(self.version),
        )

    def sample_sizes(self) -> dict[str, int]:
        return count_sample_sizes(self.design, self.example_counts())

    def example_counts(self) -> dict[Cell, int]:
        return get_command_catalog(self.design).planned_example_counts(self.design, observed_counts=None)

    def make_run_entry(self, version_hash: str, unrecorded_trials: Sequence[TrialKey]) -> RunEntry:
        """Return the lock's entry for a run of the study.

        Some results may exist although this lock has no record of them. The entry lists their trials, because the
        author may have seen them. They are found in two places: in the output folder (`unrecorded_trials`), and in the
        store, if a command was run for a plan version that this lock does not contain.
        """
        lock = self.workspace.lock
        unrecorded_jobs = self.commands.find_runs_from_other_locks(lock) - _jobs_recorded_as_seen(lock)
        seen_jobs = unrecorded_jobs | {Job(model, seed) for model, _, _, seed in unrecorded_trials}
        seen_trials = tuple((*cell, seed) for cell, seed in self.design.trials() if (cell.model, seed) in seen_jobs)
        return RunEntry(
            kind="pilot" if self.version.kind == "draft" else "run", version=version_hash, unrecorded_trials=seen_trials
        )

    def remaining_work(self, trial_budget: TrialBudget) -> int:
        """Return the number of unfinished runs among the seeds that `trial_budget` allows for each cell."""
        trials = dataclasses.replace(self.design, trial_budget=trial_budget).trials()
        return sum(not self.commands.find_finished(job) for job in {Job(cell.model, seed) for cell, seed in trials})

    def collect_trials(self, run: RunEntry, trial_budget: TrialBudget | None) -> Measurements:
        """Run the commands that have not finished, and read the results. Missing trials are listed with their cause.

        At an interim analysis, the trial budget limits which seeds run. If it is None, all seeds run.
        """
        design = dataclasses.replace(self.design, trial_budget=trial_budget)
        jobs = list(dict.fromkeys(Job(cell.model, seed) for cell, seed in design.trials()))
        self._needed_jobs.update(dict.fromkeys(jobs))
        version_hash = run.version
        # `check_first_run` reads each model's first results, to report a mistake in the plan before the other runs.
        self.commands.run(jobs, version_hash, self._reader.check_first_run)
        self.workspace.report_progress("Reading the results")
        measurements = self._build_measurements(design, self._reader.read_tables(jobs))
        present = set(measurements.trials.select(TRIAL_COLUMNS).iter_rows())
        causes = measurements.manifest.cause_by_missing_trial()
        missing_trials = []
        for cell, seed in design.trials():
            trial = *cell, seed
            if trial not in present:
                cause = causes.get(trial) or self.commands.explain_missing_value(Job(cell.model, seed))
                missing_trials.append(MissingTrial(*trial, cause))
        manifest = dataclasses.replace(
            measurements.manifest,
            run_entry_hash=run.hash,
            missing_trials=tuple(missing_trials),
            versions=self._versions(jobs),
        )
        return dataclasses.replace(measurements, manifest=manifest)

    def _versions(self, jobs: Sequence[Job]) -> dict[str, str]:
        """Return the versions of the packages that the runs used.

        Runs that were stored in an earlier format did not record versions, so theirs come from the last manifest.
        """
        attempts = (attempt for attempt in map(self.commands.find_finished, jobs) if attempt)
        # Such runs have no entry in the journal of input records.
        has_run_without_versions = any(not attempt.record.journal_entry_id for attempt in attempts)
        fallback = load_stored_versions(self.workspace.trials_folder) if has_run_without_versions else {}
        # `original` asks for the inputs as they were when the run was made, even if it was kept after they changed.
        recorded = (package_versions(self.commands.inputs_of(job, original=True)) for job in jobs)
        return merge_versions([{"hypotest": __version__}, fallback, *recorded]) | {"hypotest": __version__}

    @functools.cached_property
    def _reader(self) -> ResultReader:
        return ResultReader(self.workspace, self.design, self.commands)

    def run_counts(self) -> RunCounts:
        finished = set(filter(self.commands.find_finished, self._needed_jobs))
        n_new = len(finished & self.commands.started_jobs)
        n_reused = len(finished) - n_new
        n_failed = len(self._needed_jobs) - len(finished)
        return RunCounts(made=n_new, reused=n_reused, failed=n_failed)

    def pending_lock_entries(self, run: RunEntry) -> Iterator[LockEntry]:
        """Yield the entries that still have to be added to the lock.

        They record the attempts to run the commands, and any column or file of results for which the plan has the wrong
        name, such as "acc" where the runs wrote "accuracy".
        """
        lock = self.workspace.lock
        yield from self.commands.find_unrecorded_attempts(lock, run.version)
        recorded = {(entry.subject, entry.name_in_plan) for entry in lock.entries_of_type(MisnamingEntry)}
        is_pilot = run.kind != "run"
        for (column_or_file, name_in_plan), actual_name in self._reader.name_corrections.items():
            if (column_or_file, name_in_plan) not in recorded and not is_pilot:
                yield MisnamingEntry(
                    version=run.version, subject=column_or_file, name_in_plan=name_in_plan, name_in_results=actual_name
                )

    def failed_in_user_code(self, run: RunEntry, error: BaseException | None) -> bool:
        return self.commands.all_failed_without_results(run.version)

    def finished_trials(self) -> set[tuple[Cell, int]]:
        return {
            (cell, seed) for cell, seed in self.design.trials() if self.commands.find_finished(Job(cell.model, seed))
        }

    def finished_runs(self) -> dict[Job, set[InputKey]]:
        return {
            job: set(self.commands.inputs_of(job))
            for job in self.commands.recipes_by_job
            if self.commands.find_finished(job)
        }

    def replay(self, jobs: Sequence[Job], folder: Path) -> ReplayResult:
        replay_runner, result = replay_commands(self.commands, jobs, self.workspace, folder)
        reader = ResultReader(self.workspace, self.design, replay_runner)
        for job in filter(replay_runner.find_finished, jobs):
            original_values = self._reader.read_values(job)
            replayed_values = reader.read_values(job)
            differing = sorted(
                name
                for name in original_values | replayed_values
                if original_values.get(name) != replayed_values.get(name)
            )
            result.differences += [
                f"{name} was {original_values.get(name, 'missing')}, and is now {replayed_values.get(name, 'missing')}"
                for name in differing
            ]
        return result

    def trials_seen_in(self, other: Lock) -> set[tuple[Cell, int]]:
        """Return the trials whose results the runs in another plan's lock have already shown.

        A run is identified by its command and its seed. It is a different run if an environment variable in the command
        had another value.
        """
        seen_commands = set()
        for version in map(other.version_of, other.runs_with_results):
            # Unlike `Plan.commands`, `all_commands` also includes the commands that train a model's networks.
            for model, (command, _output_path, seeds) in version.plan.all_commands.items():
                if not self.tracker.has_different_variables(other, version.command_revisions[model]):
                    seen_commands |= {(hash_command(command), seed) for seed in seeds}
        command_hashes = {model: hash_command(command) for model, command in self.version.plan.commands.items()}
        return {
            (cell, seed) for cell, seed in self.design.trials() if (command_hashes[cell.model], seed) in seen_commands
        }

    def _build_measurements(self, design: Design, tables: Sequence[LabelledSheet]) -> Measurements:
        if not tables:
            return Measurements(
                trials=TRIALS_SCHEMA.to_frame(),
                example_scores=None,
                manifest=Manifest(run_entry_hash="", expected_trials=design.expected_trials),
            ).with_hashes()
        self._reader.require_columns(design, tables)
        cells_with_block_sums = design.cells_with_stored_block_sums(is_pilot=self.version.kind == "draft")
        # The commands' results are imported like a table. The inventory lists the names and seeds to expect in them.
        expected_inventory = get_command_catalog(design).inventory
        # Any error from here also tells the user that the finished runs are kept if they correct the plan.
        with add_runs_kept_hint_to_errors():
            imported = build_trials(tables, design, expected_inventory, cells_with_block_sums, notes=())
        manifest = imported.measurements.manifest
        trial_digests = imported.inventory.trial_digests
        flaws = (*manifest.flaws, *self._identical_seed_flaws(design, trial_digests))
        return dataclasses.replace(imported.measurements, manifest=dataclasses.replace(manifest, flaws=flaws))

    def _identical_seed_flaws(self, design: Design, trial_digests: Sequence[TrialDigest]) -> Iterator[Flaw]:
        """Yield a flaw for each hypothesis whose seeds all give one result, if the study had a pilot.

        If the uncertainty comes from the choice of examples, identical seeds are normally allowed and count as one run.
        But if the seed has no effect, a pilot on other seeds has already revealed the study's result.
        """
        is_pilot = self.version.kind == "draft"
        had_pilot = bool(self.workspace.lock.drafts)
        if is_pilot or not (design.includes_example_uncertainty and had_pilot):
            return
        distinct_results = {(tuple(cell), digest) for *cell, _seed, digest in trial_digests}
        n_distinct = Counter(cell for cell, _ in distinct_results)
        for claim in design.hypotheses:
            if claim.max_seeds > 1 and all(n_distinct[cell] == 1 for cell in claim.cells):
                yield Flaw(
                    "Every seed gives the same result, so the pilot has already revealed it.",
                    "Check that each command includes {seed}, and that your script uses the seed.",
                    accept_name="identical_seeds",
                    hypotheses=(claim.name,),
                )


def _jobs_recorded_as_seen(lock: Lock) -> set[Job]:
    """Return the runs of commands that an earlier lock entry already lists as made outside this lock."""
    return {Job(model, seed) for run in lock.runs for model, _, _, seed in run.unrecorded_trials}
