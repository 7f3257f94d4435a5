"""Write the parts of the report that describe a study of commands: what was run, and how the results were read."""

from collections.abc import Iterator
from typing import ClassVar

from hypotest.registration.entries import Version
from hypotest.reporting.blocks import Block, facts, heading
from hypotest.reporting.context import Context, Wording
from hypotest.reporting.grouping import grouped
from hypotest.reporting.sections.commands import commands_section
from hypotest.reporting.sections.inputs import input_limits, inputs_line
from hypotest.sources.tables.wording import mapping_rows, measure_text, sample_of
from hypotest.spec.wording import code, counted, family_of, listing


class CommandWording(Wording):
    """The report's wording for studies whose trials come from the user's commands."""

    statuses: ClassVar = {
        "confirmatory": "locked, with its code, before any of its commands ran",
        "exploratory": "written or changed after some of its commands had run",
    }
    run_event = "Commands started"
    first_event = "the first commands started"

    def study_line(self, context: Context) -> str:
        trials = context.measurements.trials
        runs = counted(trials.n_unique(["model", "seed"]), "run")
        models = counted(len(context.design.models), "model")
        sample = "".join(dict.fromkeys(map(sample_of, context.design.plan.results.values())))
        return f"{models}, each a command of the author’s; {runs} gave results. {inputs_line(context)}{sample}"

    def methods(self, context: Context) -> Iterator[Block]:
        return self.planned(context.version)

    def planned(self, version: Version) -> Iterator[Block]:
        plan = version.plan
        yield from commands_section(version)
        result_groups = list(grouped(plan.results, lambda name: repr(plan.results[name])))
        for names in result_groups:
            if len(result_groups) > 1:
                yield heading(f"Results of {listing(dict.fromkeys(map(family_of, names)), 4)}", 2)
            else:
                yield heading("Results", 2)
            yield facts(mapping_rows(plan.results[names[0]], None))
        if plan.columns:
            yield heading("Measures", 2)
            yield facts((code(name), measure_text(name, column)) for name, column in plan.columns.items())

    def limits(self, context: Context) -> Iterator[str]:
        return input_limits(context)
