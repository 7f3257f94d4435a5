"""The report's text for a table study, which mainly explains how rows became trials."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import PureWindowsPath
from typing import ClassVar

from hypotest.plan.schema import Plan
from hypotest.registration.changes import flow
from hypotest.registration.entries import Version
from hypotest.registration.lock import Lock
from hypotest.reporting.blocks import Block, facts, heading
from hypotest.reporting.context import Context, Wording
from hypotest.reporting.numbers import seed_list
from hypotest.spec.tables import Column, Excluded, Table
from hypotest.spec.wording import Inline, code, counted, listing, plain
from hypotest.trials.manifest import TableRecord


class TableWording(Wording):
    """Writes the parts of a report that are specific to tables."""

    statuses: ClassVar = {
        "confirmatory": "locked before the table existed at its path",
        "exploratory": "not fixed in full before the table existed, or the table’s values for it changed",
        "retrospective": "the results existed before the plan was locked",
    }
    run_event = "Table read"
    first_event = "the table was first read"

    def study_line(self, context: Context) -> str:
        """Return the report's one-line summary of where the trials came from."""
        table, record = _table_and_record(context)
        trials = counted(len(context.measurements.trials), "trial")
        left_out = f" The plan’s filter left out {counted(record.filtered, 'row')}." if record.filtered else ""
        name = PureWindowsPath(table.path).name  # A Windows path splits at both kinds of slash.
        origin = f"{record.files:,} files {name}" if record.files > 1 else f"the table {name}"
        summary = f"{trials} from {origin} ({counted(record.rows, 'row')}), written by another program."
        return summary + left_out + sample_of(table)

    def methods(self, context: Context) -> Iterator[Block]:
        """Yield the methods section for a table that has been read."""
        design = context.design
        yield heading("Table", 2)
        yield facts(mapping_rows(*_table_and_record(context)))
        yield heading("Models", 2)
        models_by_seeds = defaultdict[tuple[str, bool], dict[str, None]](dict)
        for cell in design.cells:
            seeds = design.seeds_of(cell)
            is_paired = design.plan.analysis.paired
            seeds_text = seed_list(seeds) if is_paired and len(seeds) > 1 else counted(len(seeds), "run")
            name = cell.model if is_paired or not cell.condition else f"{cell.model}.{cell.condition}"
            models_by_seeds[seeds_text, design.catalog.seeds_are_declared(cell.model)][name] = None
        yield facts(
            ("As planned" if declared else "As found", [code(listing(models, 200)), f": {seeds_text}."])
            for (seeds_text, declared), models in models_by_seeds.items()
        )
        yield heading("Measures", 2)
        measures = dict.fromkeys(cell.measure for cell in design.cells)
        yield facts((code(name), measure_text(name, design.plan.columns.get(name, Column()))) for name in measures)

    def planned(self, version: Version) -> Iterator[Block]:
        """Yield the methods section from the plan alone, for use before the table is read."""
        plan = version.plan
        assert plan.table
        seeds = (
            f"The table must have {_describe_seeds(plan.seeds, plan)}." if plan.seeds else "Those that the table has."
        )
        yield heading("Table", 2)
        yield facts([*mapping_rows(plan.table, None), ("Seeds", seeds)])
        if plan.listed:
            yield heading("Models", 2)
            yield facts(
                (code(name), _describe_seeds(model.seeds, plan) if model.seeds else "The plan’s seeds.")
                for name, model in plan.listed.items()
            )
        if plan.columns:
            yield heading("Measures", 2)
            yield facts((code(name), measure_text(name, column)) for name, column in plan.columns.items())

    def limits(self, context: Context) -> Iterator[str]:
        """Yield what the report cannot establish about a table that another program wrote."""
        yield (
            "Another program wrote the table. This report cannot tell how its values were measured, whether its "
            "seeds are independent runs, or whether other results were seen first."
        )
        plan = context.design.plan
        if plan.has_examples:
            table, _ = _table_and_record(context)
            if not table.examples:
                yield "The plan does not count its examples, so one with no row at all in the table goes unnoticed."
        if not plan.fixes_size and not (plan.has_examples and context.design.claims[0].budget == 1):
            yield "The plan does not list every model’s seeds, so a run with no row at all in the table goes unnoticed."

    def when(self, lock: Lock, version: Version) -> str:
        """Say whether a version was locked before or after the table existed."""
        return f"{'before' if version.table_absent else 'after'} the table existed"

    def state(self, version: Version) -> str:
        return f" The table {'did not exist yet' if version.table_absent else 'existed'}."

    def foreknowledge(self, version: Version) -> str:
        return "" if version.table_absent else " The table of results existed when this version was locked."


def sample_of(table: Table) -> str:
    """Return a sentence that names the column of the examples or clusters, or "" if the table has neither."""
    if table.cluster:
        return f" Examples go together by “{table.cluster}”, and the sample is those clusters, not the single examples."
    return f" Its examples are told apart by “{table.example}”." if table.example else ""


def _describe_seeds(seeds: tuple[int, ...], plan: Plan) -> str:
    is_count = not plan.analysis.paired and seeds == tuple(range(len(seeds)))
    if is_count:
        return f"{counted(len(seeds), 'run')} of each model and condition"
    from_one = f", or 1 to {len(seeds):,}" if plan.table and plan.table.seeds_are_counted else ""
    return seed_list(seeds) + from_one


def _table_and_record(context: Context) -> tuple[Table, TableRecord]:
    """Return the plan's table options, and the manifest's record of what was read."""
    table = context.design.plan.table
    record = context.measurements.manifest.table
    assert table and record
    return table, record


def mapping_rows(table: Table, record: TableRecord | None) -> Iterator[tuple[Inline, Inline]]:
    """Yield a label and a description for each option that controls how the table is read.

    `record` supplies the row counts. It is None if the table has not been read yet.
    """
    files_text = f"{counted(record.files, 'file')} with " if record and record.files > 1 else "with "
    yield "File", [code(table.path), f", {files_text}{counted(record.rows, 'row')}." if record else ""]
    if table.examples:
        yield "Examples", f"There must be {' or '.join(f'{count:,}' for count in table.examples)}."
    if table.where:
        filter_text = "; ".join(f"{column}: {_describe_filter(values)}" for column, values in table.where.items())
        left_out = f", which left out {counted(record.filtered, 'row')}" if record else ""
        yield "Rows kept", ["Those with ", code(filter_text), f"{left_out}."]
    if record and record.unplaced:
        yield "Passed over", f"{counted(record.unplaced, 'row')} that named no trial, for want of a seed or a name."
    for role in ("sheet", "rows", "model", "seed", "example", "cluster", "condition", "measure", "value"):
        if pattern := getattr(table, role):
            yield role.capitalize(), code(pattern)
    merged = f" That merged away {counted(record.merged, 'value')}." if record else ""
    if table.best:
        end = "lowest" if table.best.min else "highest"
        yield (
            "Best row",
            [f"Of several rows for one trial, that with the {end} ", code(table.best.column), f" counts.{merged}"],
        )
    elif table.repeats != "error":
        order = "" if table.repeats == "mean" else f", by {table.order or 'the order of the file'}"
        yield "Repeats", f"Of several values for one trial, the {table.repeats} counts{order}.{merged}"


def _describe_filter(values: tuple[str, ...] | Excluded) -> str:
    listed = values.not_ if isinstance(values, Excluded) else values
    return ("not " if isinstance(values, Excluded) else "") + " or ".join(value or "empty" for value in listed)


def measure_text(name: str, column: Column) -> Inline:
    """Describe the column that a measure reads, and how its values are converted."""
    scale = f", times {plain(column.scale)}" if column.scale != 1 else ""
    span = f", between {plain(column.range[0])} and {plain(column.range[1])}" if column.range else ""
    return [
        "The table’s ",
        code(column.column or name),
        [", with ", code(flow(column.values))] if column.values else "",
        f"{scale}{span}.",
        "" if column.missing is None else f" A failed sample or run scores {plain(column.missing)}.",
    ]
