"""Read the result files that commands have written, with the same code that reads tables.

Result files have the same layout if the plan gives the same options to read them.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from hypotest.plan.design import Design
from hypotest.plan.patterns import FileMatch
from hypotest.plan.predictions.mentions import find_mentioned_names, make_name_matcher
from hypotest.registration.workspace import Workspace
from hypotest.runner.commands.command_runner import CommandRunner
from hypotest.runner.executors.assignment import Job
from hypotest.sources.tables.collector.cells import LabelledSheet, label_rows
from hypotest.sources.tables.collector.read_options import read_options_for
from hypotest.sources.tables.collector.repeats import METRIC_COLUMNS
from hypotest.sources.tables.collector.values import parse_scores
from hypotest.sources.tables.definitions import measure_column_key, table_rows_key
from hypotest.sources.tables.formats.reader import read_sheet
from hypotest.spec.errors import InputError, locate_errors_at
from hypotest.spec.formatting import format_list, strip_sweep_label
from hypotest.spec.tables import TableMeasure
from hypotest.trials.measurements import format_trial_name

# Added to an error about a wrong column or file name if the runs wrote only one column or file. The author then cannot
# pick the most favourable of several results.
_STAYS_CONFIRMATORY = "There is nothing else to choose from, so this correction keeps the hypotheses confirmatory."


@contextmanager
def add_runs_kept_hint_to_errors() -> Iterator[None]:
    """Add a hint to any `InputError` in this block, which says that correcting the plan does not repeat the runs.

    The hint also warns that the correction may make a hypothesis exploratory, unless the error says that it will not.
    """
    try:
        yield
    except InputError as error:
        error.remedy += (
            "\nThe finished runs are kept. Correct the plan and run it again to reread them. "
            'If it is locked, first run:\n  hypotest amend PLAN --reason "Correct how the results are read"'
        ) + (
            ""
            if _STAYS_CONFIRMATORY in error.remedy
            else "\nUnless this was a pilot, a hypothesis that then reads other values becomes exploratory, because "
            "its results could be seen. To keep it confirmatory, also replace the seeds with ones that have not run."
        )
        raise


class ResultReader:
    """Reads the results of finished runs, and reports columns and files that the plan misnames."""

    def __init__(self, workspace: Workspace, design: Design, commands: CommandRunner) -> None:
        self._workspace = workspace
        self._design = design
        self._commands = commands
        self.name_corrections: dict[tuple[Literal["column", "file"], str], str] = {}
        """Maps a column or file name that the plan got wrong to the right one, if the runs wrote no other."""

    def read_tables(self, jobs: Sequence[Job]) -> list[LabelledSheet]:
        """Return the results of the finished runs among `jobs`, as one table for each layout."""
        with add_runs_kept_hint_to_errors():
            return list(self._read_tables(jobs))

    def check_first_run(self, job: Job) -> None:
        """Read a model's first run, so that a mistake in the plan is reported before the other runs start."""
        if not self._commands.find_finished(job):
            self._require_result_file(job)
            return
        try:
            tables = list(self._read_tables([job]))
        except InputError as error:
            points_into_plan = error.where is not None
            is_file_damaged = error.file is not None and not points_into_plan
            if is_file_damaged:  # A damaged file fails only its own run.
                return
            with add_runs_kept_hint_to_errors():
                raise
        cells = [cell for cell in self._design.cells if cell.model == job.model]
        self._require_columns_of_measures(
            [cell.measure for cell in cells], tables, f"the first run ({job}) does not have"
        )

    def require_columns(self, design: Design, tables: Sequence[LabelledSheet]) -> None:
        """Raise if a column that the design needs is in no run's results, provided that every model has results."""
        models = {model for table in tables for model in table.rows["model"].unique()}
        if models.issuperset(design.models):
            self._require_columns_of_measures([cell.measure for cell in design.cells], tables, "no run has")

    def read_values(self, job: Job) -> dict[str, str]:
        """Return every value that the plan takes from a finished run, including per-example scores, by name."""
        # `select_entries` returns the values that the plan needs, and those of the same cells for unplanned seeds.
        selections = (table.select_entries(self._design) for table in self._read_tables([job]))
        planned_values = [planned for planned, _of_other_seeds in selections]
        scores = parse_scores(planned_values, self._design.plan).rows
        # The rows of a metric such as F1 have further columns, such as "prediction" and "label".
        columns = [column for column in ("value", *METRIC_COLUMNS) if column in scores.columns]
        return {
            format_trial_name(row): ", ".join(repr(row[column]) for column in columns if row[column] is not None)
            for row in scores.iter_rows(named=True)
        }

    def _require_columns_of_measures(
        self, measures: Sequence[str], tables: Sequence[LabelledSheet], message_start: str
    ) -> None:
        """Raise if none of the tables has a measure's column. `message_start` is a phrase such as "no run has"."""
        # A sheet's `table_measures` are the measures that it holds, whereas a plan's are the ones that it declares.
        columns = sorted({name for table in tables for name in table.table_measures})
        for measure in dict.fromkeys(measures):
            column, *_parsing_options = measure_column_key(measure, self._design.plan)
            if column in columns:
                continue
            options = self._design.plan.table_measures.get(measure, TableMeasure())
            is_metric = options.measure is not None  # The plan names a metric, as in `measure: f1`.
            # `columns` leaves out columns of text, which a metric may need.
            headers = sorted({header for table in tables for header in table.sheet.header if header})
            choices = format_list(f'"{name}"' for name in (headers if is_metric else columns)) or "none"
            remedy = f"The results have the columns: {choices}. Name the right one under measures: "
            remedy += f"{{{strip_sweep_label(measure)}: {{{options.value_column_option_name}: ...}}}}."
            if len(columns) == 1 and not is_metric:
                self.name_corrections["column", column] = columns[0]
                remedy += f" {_STAYS_CONFIRMATORY}"
            with add_runs_kept_hint_to_errors():
                raise InputError(
                    f'{message_start} the column "{column}" in its results.', remedy, code="unknown_column"
                ).at("measures", strip_sweep_label(measure))

    def _require_result_file(self, job: Job) -> None:
        """Raise if a run wrote its results under another name than the plan gives."""
        attempt = self._commands.last_attempt(job)
        expected_path = self._design.plan.command_results[job.model].path
        if not attempt or not expected_path.startswith("{out}") or not attempt.output_files():
            return
        written_paths = [
            f"{{out}}/{path.relative_to(attempt.output_folder).as_posix()}" for path in attempt.output_files()
        ]
        remedy = f'It wrote {format_list(written_paths, 6)}. Name the right one under "results".'
        if len(written_paths) == 1:
            self.name_corrections["file", expected_path] = written_paths[0]
            remedy += f" {_STAYS_CONFIRMATORY}"
        problem = f'the first run ({job}) did not write "{expected_path}".'
        with add_runs_kept_hint_to_errors():
            raise InputError(problem, remedy, code="result_file_not_written").at(
                "models", strip_sweep_label(job.model), "results"
            )

    def _read_tables(self, jobs: Sequence[Job]) -> Iterator[LabelledSheet]:
        """Yield one table for each group of runs whose files have the same layout.

        A run whose file is damaged is marked as failed. If all runs of a group are damaged, the first error is raised.
        """
        # `read_sheet` appends each file that it reads. A shared list keeps file indices distinct across tables.
        files_read: list[FileMatch] = []
        for files in self._group_files(jobs):
            yield self._read_group(files, files_read)

    def _group_files(self, jobs: Sequence[Job]) -> list[list[tuple[Job, FileMatch]]]:
        """Return the result files of the finished runs, each with its run, grouped by layout."""
        plan = self._design.plan
        is_name_in_plan = make_name_matcher(plan)
        files_by_layout: dict[Hashable, list[tuple[Job, FileMatch]]] = defaultdict(list)
        for job in jobs:
            attempt = self._commands.find_finished(job)
            if not attempt:
                continue
            table_options = plan.command_results[job.model]
            # If a path matches the pattern in several ways, the way that captures the plan's names is preferred.
            for file in (
                self._commands.recipes_by_job[job].output_pattern(attempt.output_folder).find_matches(is_name_in_plan)
            ):
                # Captures are the values that a path's placeholders matched. The run supplies the model and the seed.
                captures = file.captures | {"model": job.model, "seed": str(job.seed)}
                labelled_file = FileMatch(file.path, f"{file.relative_path} ({job})", captures)
                # The layout is the choice of rows and the roles of the columns, together with the decimal separator.
                layout = (table_rows_key(table_options), table_options.decimal)
                files_by_layout[layout].append((job, labelled_file))
        return list(files_by_layout.values())

    def _read_group(self, files: list[tuple[Job, FileMatch]], files_read: list[FileMatch]) -> LabelledSheet:
        """Read files of one layout as one table, leaving out the runs that have a damaged file.

        The files that are read are appended to `files_read`.
        """
        plan = self._design.plan
        first_job, _ = files[0]
        model = first_job.model
        # The code for tables takes its options from a plan's `table`, so the command's `results` options are put there.
        table_plan = dataclasses.replace(plan, table=plan.command_results[model])
        errors: dict[Job, InputError] = {}

        def record_and_skip(file: FileMatch, error: InputError) -> bool:
            """Record the error of a damaged file, and return True so that `read_sheet` leaves the file out."""
            errors[Job(file.captures["model"], int(file.captures["seed"]))] = error
            return True

        with locate_errors_at("models", strip_sweep_label(model), "results"):
            read_options = read_options_for(table_plan, find_mentioned_names(plan))
            path_for_messages = Path(plan.command_results[model].path)
            sheet = read_sheet(
                path_for_messages,
                [file for _, file in files],
                read_options,
                should_skip=record_and_skip,
                all_files=files_read,
            )
            if errors:
                intact_files = [file for job, file in files if job not in errors]
                if not intact_files:
                    raise next(iter(errors.values()))
                for job, error in errors.items():
                    self._commands.reject(job, failure="wrote a damaged result")  # Marks the run as failed.
                    self._workspace.report_progress("Reading the results", str(error))
                sheet = read_sheet(path_for_messages, intact_files, read_options, all_files=files_read)
            return label_rows(sheet, table_plan)
