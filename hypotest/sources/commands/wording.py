"""Write the parts of the report that describe a study of commands: what was run, and how the results were read."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from hypotest.plan.catalog import Cell
from hypotest.registration.entries import PlanVersion
from hypotest.reporting.blocks import ReportBlock, definition_list, heading
from hypotest.reporting.context import NameDefinitions, ReportContext, SourceWording
from hypotest.reporting.grouping import group_by
from hypotest.reporting.sections.inputs import build_commands_section, list_input_limitations, summarize_inputs
from hypotest.sources.tables.wording import define_measures, describe_examples, describe_measure, describe_table_options
from hypotest.spec.formatting import (
    InlineText,
    code_span,
    describe_function,
    format_count,
    format_list,
    strip_sweep_label,
)


class CommandWording(SourceWording):
    """The report's wording for studies whose trials come from the user's commands."""

    status_meanings: ClassVar = {
        "confirmatory": "locked, with its code, before any of its commands ran",
        "exploratory": "written or changed after some of its commands had run",
    }
    # How the report refers to the start of a run of the study, and to the moment from which results could be seen.
    run_event = "Commands started"
    first_results_event = "the first commands started"
    # What a verdict generalises to if its bounds include only the variation between seeds.
    scope_of_seeds = "new seeds, with whatever the script holds fixed, such as its test set"

    def describe_study(self, context: ReportContext) -> str:
        trials = context.measurements.trials
        runs = format_count(trials.n_unique(["model", "seed"]), "run")
        models = format_count(len(context.design.models), "model")
        reading_options = context.design.plan.command_results.values()
        # These sentences name the column that identifies the examples, if there is one.
        examples_text = "".join(dict.fromkeys(map(describe_examples, reading_options)))
        return (
            f"{models}, run by the author’s own commands; {runs} gave results. "
            f"{summarize_inputs(context)}{examples_text}"
        )

    def define_names(self, context: ReportContext, cells: Sequence[Cell]) -> NameDefinitions:
        """Define the names on the report's first page: the models that are compared, and the measures."""
        commands = context.design.plan.commands
        models: dict[str, InlineText] = {}
        for name in dict.fromkeys(cell.model for cell in cells):
            command_line_and_options = describe_function(commands[name].command, commands[name].options)
            models[name] = [command_line_and_options, "."]
        return NameDefinitions(compared=models, others=define_measures(context.design.plan, cells))

    def build_methods(self, context: ReportContext) -> Iterator[ReportBlock]:
        return self.build_planned_methods(context.version)

    def build_planned_methods(self, version: PlanVersion) -> Iterator[ReportBlock]:
        plan = version.plan
        yield from build_commands_section(version)
        # Models whose result files are read with the same options share a section.
        reading_options_by_model = plan.command_results
        result_groups = list(group_by(reading_options_by_model, lambda name: repr(reading_options_by_model[name])))
        for models in result_groups:
            if len(result_groups) > 1:
                family_names = dict.fromkeys(map(strip_sweep_label, models))
                yield heading(f"Results of {format_list(family_names, max_items=4)}", level=2)
            else:
                yield heading("Results", level=2)
            reading_options = reading_options_by_model[models[0]]
            # Without a record of the files that were read, the description gives no row counts.
            yield definition_list(describe_table_options(reading_options, record=None))
        declared_measures = plan.table_measures
        if declared_measures:
            yield heading("Measures", level=2)
            yield definition_list(
                (code_span(name), describe_measure(name, measure)) for name, measure in declared_measures.items()
            )

    def list_limitations(self, context: ReportContext) -> Iterator[str]:
        return list_input_limitations(context)
