"""Read the files that commands have written, as one would read a table."""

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

_IS_FREE = "As there is no other to choose, that correction keeps the hypotheses confirmatory."


@contextmanager
def reading_results() -> Iterator[None]:
    """Add to an error about the results that mending the plan does not repeat the runs."""
    try:
        yield
    except InputError as error:
        error.remedy += '\nThe finished runs are kept. After "hypotest amend", "hypotest run" reads them again.'
        raise


class ResultReader:
    def __init__(self, space: Workspace, design: Design, commands: Commands) -> None:
        self._space, self._design, self._commands = space, design, commands
        self.misnamings: dict[tuple[Literal["column", "file"], str], str] = {}
        """The names in the plan that no run has, each with the only column or file that the runs did write."""

    def parts(self, tasks: Sequence[Task]) -> list[Placed]:
        with reading_results():
            return list(self._read(tasks))

    def check_first(self, task: Task) -> None:
        """Read a model's first run at once, so that a slip in the plan shows before the others have been made."""
        if not self._commands.finished(task):
            self._require_result_file(task)
            return
        try:
            parts = list(self._read([task]))
        except InputError as error:
            if error.file is not None and error.where is None:  # A damaged file is one run's failure.
                return
            with reading_results():
                raise
        cells = [cell for cell in self._design.cells if cell.model == task.model]
        self._require_columns([cell.measure for cell in cells], parts, f"the first run ({task}) does not have")

    def require_columns(self, design: Design, parts: Sequence[Placed]) -> None:
        """Raise for a column that no run has, once every model has run."""
        models = {model for part in parts for model in part.rows["model"].unique()}
        if models.issuperset(design.models):
            self._require_columns([cell.measure for cell in design.cells], parts, "no run has")

    def values(self, task: Task) -> dict[str, str]:
        """Return every value that the plan takes from a finished run, the scores of single examples too, by name."""
        asked = [part.asked(self._design)[0] for part in self._read([task])]
        scores = scores_of(asked, self._design.plan).rows
        return {trial_name(row): repr(row["value"]) for row in scores.iter_rows(named=True)}

    def _require_columns(self, measures: Sequence[str], parts: Sequence[Placed], lacking: str) -> None:
        written = sorted({name for part in parts for name in part.found})
        for measure in dict.fromkeys(measures):
            if (column := column_of(measure, self._design.plan)[0]) in written:
                continue
            remedy = suggest(column, written, "They have")
            remedy += f" Name it under measures: {{{family_of(measure)}: {{column: ...}}}}."
            if len(written) == 1:
                self.misnamings["column", column] = written[0]
                remedy += f" {_IS_FREE}"
            with reading_results():
                raise InputError(f'{lacking} "{column}" among its results.', remedy).at("measures", family_of(measure))

    def _require_result_file(self, task: Task) -> None:
        """Raise if a run has written its results under another name than the plan gives."""
        attempt, named = self._commands.last_attempt(task), self._design.plan.results[task.model].path
        if not attempt or not named.startswith("{out}") or not attempt.files():
            return
        written = [f"{{out}}/{path.relative_to(attempt.out).as_posix()}" for path in attempt.files()]
        remedy = f'It wrote {listing(written, 6)}. Name the right one under "results".'
        if len(written) == 1:
            self.misnamings["file", named] = written[0]
            remedy += f" {_IS_FREE}"
        problem = f'the first run ({task}) did not write "{named}".'
        with reading_results():
            raise InputError(problem, remedy).at("models", family_of(task.model), "results")

    def _read(self, tasks: Sequence[Task]) -> Iterator[Placed]:
        """One table for the runs that are read alike. A run with a damaged file among sound ones has failed."""
        plan, known, is_named = self._design.plan, list[Match](), writes(self._design.plan)
        alike: dict[Hashable, list[tuple[Task, Match]]] = defaultdict(list)
        for task in tasks:
            if attempt := self._commands.finished(task):
                for file in self._commands.recipes[task].within(attempt.out).matches(is_named):
                    captures = file.captures | {"model": task.model, "seed": str(task.seed)}
                    own = Match(file.path, f"{file.name} ({task})", captures)
                    alike[rows_key(plan.results[task.model]), plan.results[task.model].decimal].append((task, own))
        for files in alike.values():
            model, faults = files[0][0].model, dict[Task, InputError]()
            as_table = dataclasses.replace(plan, table=plan.results[model])

            def note(file: Match, error: InputError, faults: dict[Task, InputError] = faults) -> bool:
                faults[Task(file.captures["model"], int(file.captures["seed"]))] = error
                return True

            with placing("models", family_of(model), "results"):
                wanted, label = wanted_by(as_table, mentions(entries_of(plan))), Path(plan.results[model].path)
                sheet = read_sheet(label, [file for _, file in files], wanted, note, known)
                if faults and not (files := [(task, file) for task, file in files if task not in faults]):
                    raise next(iter(faults.values()))
                for task, error in faults.items():
                    self._commands.reject(task, "wrote a damaged result")
                    self._space.tell("Reading the results", str(error))
                if faults:
                    sheet = read_sheet(label, [file for _, file in files], wanted, known=known)
                part = place(sheet, as_table)
            yield part
