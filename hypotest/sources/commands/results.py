"""Read the result files that commands have written, with the same code that reads tables."""

import dataclasses
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from hypotest.plan.design import Design
from hypotest.plan.patterns import Match
from hypotest.plan.predictions.mentions import entries_of, mentions, writes
from hypotest.registration.workspace import Workspace
from hypotest.runner.commands.running import Commands
from hypotest.runner.executors.assignment import Task
from hypotest.sources.tables.claims import column_of, rows_key
from hypotest.sources.tables.collector.layout import wanted_by
from hypotest.sources.tables.collector.placing import Placed, place
from hypotest.sources.tables.collector.values import scores_of
from hypotest.sources.tables.formats.joining import read_sheet
from hypotest.spec.errors import InputError, placing, suggest
from hypotest.spec.wording import family_of, listing
from hypotest.trials.measurements import trial_name

_STAYS_CONFIRMATORY = "As there is no other to choose, that correction keeps the hypotheses confirmatory."


@contextmanager
def reading_results() -> Iterator[None]:
    """Add a hint to any `InputError` in this block that correcting the plan does not repeat the runs."""
    try:
        yield
    except InputError as error:
        error.remedy += '\nThe finished runs are kept. After "hypotest amend", "hypotest run" reads them again.'
        raise


class ResultReader:
    """Reads the results of finished runs, and reports columns and files that the plan misnames."""

    def __init__(self, space: Workspace, design: Design, commands: Commands) -> None:
        self._space = space
        self._design = design
        self._commands = commands
        self.misnamings: dict[tuple[Literal["column", "file"], str], str] = {}
        """For each name in the plan that no run has, the only column or file that the runs did write."""

    def parts(self, tasks: Sequence[Task]) -> list[Placed]:
        """Return the results of the finished runs among `tasks`, as one table for each layout."""
        with reading_results():
            return list(self._read_tables(tasks))

    def check_first(self, task: Task) -> None:
        """Read a model's first run, so that a mistake in the plan is reported before the other runs start."""
        if not self._commands.finished(task):
            self._require_result_file(task)
            return
        try:
            tables = list(self._read_tables([task]))
        except InputError as error:
            if error.file is not None and error.where is None:  # A damaged file fails only its own run.
                return
            with reading_results():
                raise
        cells = [cell for cell in self._design.cells if cell.model == task.model]
        self._require_columns([cell.measure for cell in cells], tables, f"the first run ({task}) does not have")

    def require_columns(self, design: Design, tables: Sequence[Placed]) -> None:
        """Raise if a column that the design needs is in no run's results, provided that every model has results."""
        models = {model for table in tables for model in table.rows["model"].unique()}
        if models.issuperset(design.models):
            self._require_columns([cell.measure for cell in design.cells], tables, "no run has")

    def values(self, task: Task) -> dict[str, str]:
        """Return every value that the plan takes from a finished run, including per-example scores, by name."""
        requested = [table.asked(self._design)[0] for table in self._read_tables([task])]
        scores = scores_of(requested, self._design.plan).rows
        return {trial_name(row): repr(row["value"]) for row in scores.iter_rows(named=True)}

    def _require_columns(self, measures: Sequence[str], tables: Sequence[Placed], message_start: str) -> None:
        columns = sorted({name for table in tables for name in table.found})
        for measure in dict.fromkeys(measures):
            column = column_of(measure, self._design.plan)[0]
            if column in columns:
                continue
            remedy = suggest(column, columns, "They have")
            remedy += f" Name it under measures: {{{family_of(measure)}: {{column: ...}}}}."
            if len(columns) == 1:
                self.misnamings["column", column] = columns[0]
                remedy += f" {_STAYS_CONFIRMATORY}"
            with reading_results():
                raise InputError(f'{message_start} "{column}" among its results.', remedy).at(
                    "measures", family_of(measure)
                )

    def _require_result_file(self, task: Task) -> None:
        """Raise if a run wrote its results under another name than the plan gives."""
        attempt = self._commands.last_attempt(task)
        expected_path = self._design.plan.results[task.model].path
        if not attempt or not expected_path.startswith("{out}") or not attempt.files():
            return
        written_paths = [f"{{out}}/{path.relative_to(attempt.out).as_posix()}" for path in attempt.files()]
        remedy = f'It wrote {listing(written_paths, 6)}. Name the right one under "results".'
        if len(written_paths) == 1:
            self.misnamings["file", expected_path] = written_paths[0]
            remedy += f" {_STAYS_CONFIRMATORY}"
        problem = f'the first run ({task}) did not write "{expected_path}".'
        with reading_results():
            raise InputError(problem, remedy).at("models", family_of(task.model), "results")

    def _read_tables(self, tasks: Sequence[Task]) -> Iterator[Placed]:
        """Yield one table for each group of runs whose files have the same layout.

        A run whose file is damaged is marked as failed. If all runs of a group are damaged, the first error is raised.
        """
        known_files: list[Match] = []
        for files in self._group_files(tasks):
            yield self._read_group(files, known_files)

    def _group_files(self, tasks: Sequence[Task]) -> list[list[tuple[Task, Match]]]:
        """Return the result files of the finished runs, each with its run, grouped by layout."""
        plan = self._design.plan
        is_named = writes(plan)
        files_by_layout: dict[Hashable, list[tuple[Task, Match]]] = defaultdict(list)
        for task in tasks:
            attempt = self._commands.finished(task)
            if not attempt:
                continue
            table = plan.results[task.model]
            for file in self._commands.recipes[task].within(attempt.out).matches(is_named):
                captures = file.captures | {"model": task.model, "seed": str(task.seed)}
                labelled_file = Match(file.path, f"{file.name} ({task})", captures)
                files_by_layout[rows_key(table), table.decimal].append((task, labelled_file))
        return list(files_by_layout.values())

    def _read_group(self, files: list[tuple[Task, Match]], known_files: list[Match]) -> Placed:
        """Read files of one layout as one table, leaving out the runs that have a damaged file."""
        plan = self._design.plan
        first_task, _ = files[0]
        model = first_task.model
        table_plan = dataclasses.replace(plan, table=plan.results[model])
        errors: dict[Task, InputError] = {}

        def record_error(file: Match, error: InputError) -> bool:
            errors[Task(file.captures["model"], int(file.captures["seed"]))] = error
            return True

        with placing("models", family_of(model), "results"):
            request = wanted_by(table_plan, mentions(entries_of(plan)))
            label = Path(plan.results[model].path)
            sheet = read_sheet(label, [file for _, file in files], request, record_error, known_files)
            if errors:
                intact_files = [file for task, file in files if task not in errors]
                if not intact_files:
                    raise next(iter(errors.values()))
                for task, error in errors.items():
                    self._commands.reject(task, "wrote a damaged result")
                    self._space.tell("Reading the results", str(error))
                sheet = read_sheet(label, intact_files, request, known=known_files)
            return place(sheet, table_plan)
