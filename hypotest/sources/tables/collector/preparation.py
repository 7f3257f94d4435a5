"""Prepare a plan that reads its trials from a table for locking or running, whether or not the table exists yet."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hypotest.plan.catalog import Cell
from hypotest.plan.design import TrialBudget
from hypotest.plan.patterns import FileMatch
from hypotest.plan.predictions.resolution import DesignTooLargeError, resolve_design
from hypotest.plan.task_scales import find_unequal_task_levels
from hypotest.registration.entries import PlanVersion, RunEntry
from hypotest.registration.user_code import hash_file
from hypotest.registration.workspace import Workspace
from hypotest.sources.base import PreparedPlan, Source, TrialKey, WorkEstimate, count_sample_sizes
from hypotest.sources.tables import files
from hypotest.sources.tables.catalog import TableCatalog, get_table_catalog, inventory_from_plan
from hypotest.sources.tables.collector.importer import ImportedTable, import_table
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_list
from hypotest.spec.notes import Note
from hypotest.trials.measurements import CELL_COLUMNS, Measurements


def prepare_table(source: Source, workspace: Workspace) -> "PreparedTable":
    """Validate the plan, and import its table if the table exists or the plan is about to be run.

    If the table does not exist yet, it is assumed to hold exactly the models, conditions and measures that the plan
    mentions. Most errors then become warnings, because the real table may resolve them.

    Raises:
        InputError: If the plan or the table has a mistake.
    """
    plan = workspace.plan
    earlier_versions = workspace.lock.versions
    assert plan.table
    pattern = files.table_pattern(plan, workspace.path.parent)
    files.reject_table_that_run_would_overwrite(workspace, pattern.path)
    table_files = files.find_table_files(plan, workspace.path.parent, workspace)
    # Once a table has existed for any version of the plan, its results may have been seen.
    table_has_existed = (
        bool(table_files)
        or any(run.table for run in workspace.lock.runs)
        or not all(earlier.locked_before_table for earlier in earlier_versions)
        or any(files.find_files_for_version(workspace, earlier.plan) for earlier in earlier_versions)
    )
    # There are no networks, and so no layers to record.
    # The kind "register" marks a first version of a plan, as opposed to an amendment or a draft.
    version = PlanVersion(
        kind="register", plan=plan, norm_layers_by_model={}, locked_before_table=not table_has_existed
    )
    if table_files or workspace.will_run:
        table = _import_with_advice(workspace, table_files)
        trial_values = table.measurements.trials.select(*CELL_COLUMNS, "value").iter_rows()
        return PreparedTable(
            source=source,
            workspace=workspace,
            version=version,
            design=table.design,
            # The author-only warnings stay out of the report.
            warnings=(*table.measurements.warnings(), *table.author_only_warnings),
            flaws=table.measurements.manifest.flaws,
            # A mean over tasks is flawed if the size of the values differs greatly between the tasks.
            # A predicted flaw prevents the plan from being locked. Once the plan is locked, such a flaw counts only if
            # the analysis finds it in the trials.
            predicted_flaws=tuple(find_unequal_task_levels(table.design, trial_values)),
            table=table,
            predates_lock=files.table_predates_lock(pattern, table_files, workspace.lock),
        )
    # The results may already exist under a similar file name. Record the hashes of such files, so that it is noticed
    # if one of them is later moved to the table's path.
    similar_files = files.find_similar_tables(pattern)
    version = dataclasses.replace(version, similar_table_digests=tuple(filter(None, map(hash_file, similar_files))))
    design = None
    warnings = [files.missing_table_warning(pattern, similar_files)]
    try:
        with workspace.file.locate_errors():
            design = resolve_design(plan, TableCatalog(plan, inventory_from_plan(plan)))
    except DesignTooLargeError:
        raise
    except InputError as error:
        # The error may go away once the table supplies its names and seeds. But an error in the plan's `analysis`
        # section will remain if the plan already fixes the number of seeds.
        is_analysis_error = error.where and error.where[0] == "analysis"
        if is_analysis_error and (plan.lists_seeds or plan.analysis.looks):
            raise
        warnings.append(
            Note("possible_plan_mistake", f"This will be an error unless the table's contents resolve it:\n{error}")
        )
    return PreparedTable(source=source, workspace=workspace, version=version, design=design, warnings=tuple(warnings))


@dataclass(frozen=True, kw_only=True)
class PreparedTable(PreparedPlan):
    """A prepared plan whose trials come from a table.

    Attributes:
        table: The imported table, or None if its files do not exist yet.
        predates_lock: Whether the table existed under another path before the plan was locked.
    """

    table: ImportedTable | None = None
    predates_lock: bool = False

    def estimate_work(self) -> WorkEstimate | None:
        if not self.design or not self.sample_sizes():
            return None
        return WorkEstimate(trials=sum(1 for _ in self.design.trials()))

    def sample_sizes(self) -> dict[str, int]:
        if not self.design:
            return {}
        if self.table:
            # `unit_counts` holds each cell's number of clusters, or of examples if there are no clusters.
            return count_sample_sizes(self.design, self.table.unit_counts)
        plan = self.design.plan
        # Without a table, the size is known only if the plan states its seeds or its number of examples, and any tasks.
        is_size_known = plan.fixes_sample_size and (plan.lists_tasks or not plan.analysis.tasks)
        return count_sample_sizes(self.design, self.example_counts()) if is_size_known else {}

    def example_counts(self) -> dict[Cell, int]:
        if not self.design:
            return {}
        observed_counts = self.table.unit_counts if self.table else None
        return get_table_catalog(self.design).planned_example_counts(self.design, observed_counts)

    def make_run_entry(self, version_hash: str, unrecorded_trials: Sequence[TrialKey]) -> RunEntry:
        """Return the lock's entry for a new run of the study.

        `unrecorded_trials` are trials that are already in the output folder, although no run in the lock made them.
        """
        assert self.table
        return RunEntry(
            kind="run",
            version=version_hash,
            table=self.table.inventory,
            table_predates_lock=self.predates_lock,
            unrecorded_trials=tuple(unrecorded_trials),
        )

    def collect_trials(self, run: RunEntry, trial_budget: TrialBudget | None) -> Measurements:
        assert self.table
        measurements = self.table.measurements
        return dataclasses.replace(
            measurements, manifest=dataclasses.replace(measurements.manifest, run_entry_hash=run.hash)
        )

    def preview_run_entry(self, version_hash: str) -> RunEntry | None:
        return self.make_run_entry(version_hash, ()) if self.table else None

    def missing_trial_warnings(self) -> Iterator[Note]:
        if not self.table:
            return
        design = self.table.design
        if design.plan.analysis.looks:
            design = design.at_look(design.plan.analysis.looks[0])
        trial_hashes = self.table.inventory.trial_digests
        present_trials = {(model, condition, measure, seed) for model, condition, measure, seed, _ in trial_hashes}
        causes = self.table.measurements.manifest.cause_by_missing_trial()
        for claim in design.hypotheses:
            run_groups = (
                group
                for comparison in design.comparisons_with_givens_and_controls(claim)
                for group in comparison.run_groups
            )
            needed = dict.fromkeys((cell, seed) for group in run_groups for cell in group.cells for seed in group.seeds)
            missing = [(cell, seed) for cell, seed in needed if (*cell, seed) not in present_trials]
            if missing:
                names = format_list((cell.describe_trial(seed) for cell, seed in missing), 2)
                first_cell, first_seed = missing[0]
                cause = causes.get((*first_cell, first_seed), "")
                text = f'Hypothesis "{claim.name}" is invalid until the table has a value of {names}. {cause}'
                yield Note("missing_trials", text.rstrip())


def _import_with_advice(workspace: Workspace, table_files: Sequence[FileMatch]) -> ImportedTable:
    """Import the table. If it does not match a plan that was locked earlier, advise against amending the plan."""
    try:
        # Under `paired: false`, the lock records which seeds each model and condition had. Pass on the latest record.
        unpaired_seeds_by_run = [run.table.unpaired_seeds for run in workspace.lock.runs if run.table]
        return import_table(
            workspace.plan,
            workspace.path.parent,
            unpaired_seeds_by_run[-1] if unpaired_seeds_by_run else None,
            table_files,
        )
    except InputError as error:
        is_located_in_plan = error.where is not None
        if is_located_in_plan and workspace.lock.versions and workspace.lock.versions[-1].locked_before_table:
            error.remedy += (
                "\nThis plan was locked before its table existed. If only a name differs, rename the file or its "
                "column instead of amending the plan, because an amendment would make the hypotheses exploratory."
            )
        raise
