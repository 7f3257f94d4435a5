"""The report's text for a study that reads a table of results. It mainly explains how rows became trials."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PureWindowsPath
from typing import ClassVar

from hypotest.plan.catalog import Cell
from hypotest.plan.schema import Plan
from hypotest.registration.changes import format_flow_style
from hypotest.registration.entries import PlanVersion
from hypotest.registration.lock import Lock
from hypotest.reporting.benchmark_names import shorten_model_list
from hypotest.reporting.blocks import ReportBlock, definition_list, heading
from hypotest.reporting.context import NameDefinitions, ReportContext, SourceWording
from hypotest.reporting.numbers import format_seeds
from hypotest.spec.formatting import InlineText, code_span, format_count, format_list, format_number
from hypotest.spec.tables import ExcludedValues, TableMeasure, TableOptions
from hypotest.spec.task_scale import ReferenceScores, TaskScale
from hypotest.trials.manifest import TableRecord


class TableWording(SourceWording):
    """Writes the parts of a report that are specific to tables."""

    status_meanings: ClassVar = {
        "confirmatory": "locked before the table of results existed at its path",
        "exploratory": "not fully locked before the table existed, or its values changed later",
        "retrospective": "the results existed, or were known, before the plan was locked",
    }
    # The report uses these phrases in "Table read under version 1" and "... when the table was first read".
    run_event = "Table read"
    first_results_event = "the table was first read"

    def describe_study(self, context: ReportContext) -> str:
        """Return the report's one-line summary of where the trials came from."""
        table, record = _table_and_record(context)
        left_out = (
            f" The plan’s filter left out {format_count(record.n_filtered_rows, 'row')}."
            if record.n_filtered_rows
            else ""
        )
        name = PureWindowsPath(table.path).name  # A Windows path splits at both kinds of slash.
        files = f"{record.n_files:,} files {name}" if record.n_files > 1 else f"the table {name}"
        summary = f"Results from {files} ({format_count(record.n_rows, 'row')}), written by another program."
        summary += " The claims use the names in the table."
        return summary + left_out + describe_examples(table)

    def define_names(self, context: ReportContext, cells: Sequence[Cell]) -> NameDefinitions:
        """Define the measures that the plan declares. The other names are the table's, so their meaning is unknown."""
        # `compared` is for definitions of the conditions or models that the hypotheses compare.
        return NameDefinitions(compared={}, others=define_measures(context.design.plan, cells))

    def build_methods(self, context: ReportContext) -> Iterator[ReportBlock]:
        """Yield the methods section for a table that has been read."""
        design = context.design
        yield heading("Table", 2)
        yield definition_list(describe_table_options(*_table_and_record(context)))
        yield heading("Models", 2)
        # Models with the same seeds share a line. The key is (a text for the seeds, whether the plan lists them), and
        # the value is a dict that serves as an ordered set of model names.
        models_by_seeds = defaultdict[tuple[str, bool], dict[str, None]](dict)
        for cell in design.cells:
            seeds = design.seeds_of(cell)
            is_paired = design.plan.analysis.paired
            seeds_text = format_seeds(seeds) if is_paired and len(seeds) > 1 else format_count(len(seeds), "run")
            name = cell.model if is_paired or not cell.condition else f"{cell.model}.{cell.condition}"
            models_by_seeds[seeds_text, design.catalog.seeds_are_declared(cell.model)][name] = None
        yield definition_list(
            (
                "Planned seeds" if declared else "Seeds found",
                [code_span(format_list(shorten_model_list(models, design), max_items=200)), f": {seeds_text}."],
            )
            for (seeds_text, declared), models in models_by_seeds.items()
        )
        yield heading("Measures", 2)
        measures = dict.fromkeys(cell.measure for cell in design.cells)
        declared_measures = design.plan.table_measures
        yield definition_list(
            (code_span(name), describe_measure(name, declared_measures.get(name, TableMeasure()))) for name in measures
        )

    def build_planned_methods(self, version: PlanVersion) -> Iterator[ReportBlock]:
        """Yield the methods section from the plan alone, for use before the table is read."""
        plan = version.plan
        assert plan.table
        seeds = (
            f"The table must have {_describe_seeds(plan.seeds, plan)}."
            if plan.seeds
            else "The plan accepts whichever seeds the table has."
        )
        yield heading("Table", 2)
        yield definition_list([*describe_table_options(plan.table, record=None), ("Seeds", seeds)])
        listed_models = plan.table_models
        if listed_models:
            yield heading("Models", 2)
            yield definition_list(
                (code_span(name), _describe_seeds(model.seeds, plan) if model.seeds else "The plan’s seeds.")
                for name, model in listed_models.items()
            )
        declared_measures = plan.table_measures
        if declared_measures:
            yield heading("Measures", 2)
            yield definition_list(
                (code_span(name), describe_measure(name, measure)) for name, measure in declared_measures.items()
            )

    def list_limitations(self, context: ReportContext) -> Iterator[str]:
        """Yield what the report cannot establish about a table that another program wrote."""
        yield (
            "Another program wrote the table. This report cannot tell how its values were measured, whether its "
            "seeds are independent runs, or whether other results were seen first."
        )
        plan = context.design.plan
        if plan.has_per_example_scores:
            table, _ = _table_and_record(context)
            if not table.examples:
                yield (
                    "The plan does not state the number of examples, "
                    "so one that is missing from the table goes unnoticed."
                )
        if plan.fixes_sample_size:
            return
        is_single_run_of_examples = plan.has_per_example_scores and context.design.hypotheses[0].max_seeds == 1
        if not is_single_run_of_examples:
            yield "The plan does not list every model’s seeds, so a run that is missing from the table goes unnoticed."

    def describe_amendment_timing(self, lock: Lock, version: PlanVersion) -> str:
        """Say whether a version was locked before or after the table existed."""
        return f"{'before' if version.locked_before_table else 'after'} the table existed"

    def describe_state_at_lock(self, version: PlanVersion) -> str:
        return f" The table {'did not exist yet' if version.locked_before_table else 'existed'}."

    def describe_prior_knowledge(self, version: PlanVersion) -> str:
        return "" if version.locked_before_table else " The table of results existed when this version was locked."


def describe_examples(table: TableOptions) -> str:
    """Return a sentence that names the column of the examples or clusters, or "" if the table has neither."""
    if table.cluster:
        return f" Examples with the same “{table.cluster}” form a cluster, and each cluster counts as one observation."
    return f" The column “{table.example}” identifies the examples." if table.example else ""


def _describe_seeds(seeds: tuple[int, ...], plan: Plan) -> str:
    seeds_only_count_runs = not plan.analysis.paired and seeds == tuple(range(len(seeds)))
    if seeds_only_count_runs:
        return f"{format_count(len(seeds), 'run')} of each model and condition"
    # If the plan gives only the number of seeds, the table may number them from 0 or from 1.
    alternative_numbering = f", or 1 to {len(seeds):,}" if plan.table and plan.table.seeds_given_as_count else ""
    return format_seeds(seeds) + alternative_numbering


def _table_and_record(context: ReportContext) -> tuple[TableOptions, TableRecord]:
    """Return the plan's table options, and the manifest's record of what was read."""
    table = context.design.plan.table
    record = context.measurements.manifest.table
    assert table and record
    return table, record


def describe_table_options(table: TableOptions, record: TableRecord | None) -> Iterator[tuple[InlineText, InlineText]]:
    """Yield a label and a description for each option that controls how the table is read.

    `record` supplies the row counts. It is None if the table has not been read yet.
    """
    files_text = f"{format_count(record.n_files, 'file')} with " if record and record.n_files > 1 else "with "
    yield "File", [code_span(table.path), f", {files_text}{format_count(record.n_rows, 'row')}." if record else ""]
    if table.examples:
        yield "Examples", f"There must be {' or '.join(f'{count:,}' for count in table.examples)}."
    if table.tasks:
        yield "Tasks", f"Every model must have {format_list(table.tasks, 200)}. Other tasks are left out."
    if table.where:
        filter_text = "; ".join(f"{column}: {_describe_filter(values)}" for column, values in table.where.items())
        left_out = f", which left out {format_count(record.n_filtered_rows, 'row')}" if record else ""
        yield "Rows kept", ["Those with ", code_span(filter_text), f"{left_out}."]
    if record and record.n_unlabelled_rows:  # The number of rows that belong to no trial.
        yield (
            "Rows skipped",
            f"{format_count(record.n_unlabelled_rows, 'row')} without a seed or a name.",
        )
    for option_name in (
        "sheet",  # This chooses the sheet of a workbook.
        "rows",  # This is the key of the list of rows inside a JSON document.
        "line",  # This is the form of the lines of a text log that are rows, such as "step {step} loss {loss}".
        "beside",  # This names a settings file next to each result file, whose keys are further columns.
        "model",
        "task",
        "seed",
        "example",
        "cluster",
        "condition",
        "measure",
        "value",
    ):
        if pattern := getattr(table, option_name):
            yield option_name.capitalize(), code_span(pattern)
    merged = f" This merged or dropped {format_count(record.n_merged_rows, 'value')}." if record else ""
    if table.best:
        lowest_or_highest = "lowest" if table.best.min else "highest"
        yield (
            "Best row",
            [
                f"If a trial has several rows, the one with the {lowest_or_highest} ",
                code_span(table.best.column),
                f" counts.{merged}",
            ],
        )
    elif table.repeats != "error":
        order = "" if table.repeats == "mean" else f", by {table.order or 'the order of the file'}"
        yield "Repeats", f"If a trial has several values, the {table.repeats} counts{order}.{merged}"


def _describe_filter(values: tuple[str, ...] | ExcludedValues) -> str:
    listed = values.not_ if isinstance(values, ExcludedValues) else values
    return ("not " if isinstance(values, ExcludedValues) else "") + " or ".join(value or "empty" for value in listed)


def define_measures(plan: Plan, cells: Sequence[Cell]) -> dict[str, InlineText]:
    """Return a definition of each measure of `cells` for which the plan sets an option, such as `column` or `scale`.

    Any other measure is simply the table's column of the same name, and needs no definition.
    """
    declared = plan.table_measures
    names = dict.fromkeys(cell.measure for cell in cells)
    return {
        name: describe_measure(name, declared[name])
        for name in names
        if declared.get(name, TableMeasure()) != TableMeasure()
    }


def describe_measure(name: str, measure: TableMeasure) -> InlineText:
    """Describe the column that a measure reads, and how its values are converted."""
    scale_clause = f", times {format_number(measure.scale)}" if measure.scale != 1 else ""
    range_clause = (
        f", between {format_number(measure.range[0])} and {format_number(measure.range[1])}" if measure.range else ""
    )
    # `measure.values` maps grades to numbers, and `measure.missing` is the score that replaces a missing value.
    return [
        _describe_metric(name, measure),
        [", with ", code_span(format_flow_style(measure.values))] if measure.values else "",
        f"{scale_clause}{range_clause}.",
        "" if measure.missing is None else f" A failed sample or run scores {format_number(measure.missing)}.",
        _describe_task_scale(measure.task_scale),
    ]


def _describe_metric(name: str, measure: TableMeasure) -> InlineText:
    """Return the start of a sentence that says what a measure computes, and from which columns."""
    column: InlineText = ["the results’ column ", code_span(measure.get_value_column(name))]
    if measure.metric is None:
        return ["The results’ column ", code_span(measure.column or name)]
    if measure.counts_attempts:
        # `pass_at` is the k of pass@k. `pass_all` is the k of the stricter measure for which all k must succeed.
        how_many = f"at least one of {measure.pass_at:,}" if measure.pass_at else f"each of {measure.pass_all:,}"
        return [f"The chance that {how_many} attempts at an example succeeds, estimated from ", column]
    parts: list[InlineText] = [f"The {measure.metric.title} of ", column]
    for words, text in (
        (" against ", measure.label_column),
        (", for the class ", measure.positive),
        # If the plan names a metric, as in `measure: perplexity`, it is computed per unit of the weight, such as per
        # token. If the plan gives only a weight, the metric is the weighted mean of the scores.
        (", per unit of " if measure.named_metric else ", weighted by ", measure.weight),
    ):
        if text:
            parts += [words, code_span(text)]
    return parts


def _describe_reference_score(score: str | float) -> InlineText:
    return ["the column ", code_span(score)] if isinstance(score, str) else format_number(score)


def _describe_task_scale(scale: TaskScale | None) -> InlineText:
    if isinstance(scale, ReferenceScores):
        low, high = _describe_reference_score(scale.low), _describe_reference_score(scale.high)
        return [" It is normalised on each task, so that ", low, " becomes 0 and ", high, " becomes 1."]
    if scale == "log":
        return " Its natural logarithm is used, so its thresholds and results are logarithms too."
    return ""
