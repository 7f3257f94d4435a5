"""What the results of commands show beside their values: the units of their measures, and a seed that is ignored."""

import dataclasses
from collections.abc import Iterator

from hypotest.plan.design import Design
from hypotest.sources.commands.catalog import catalog_of
from hypotest.sources.tables.collector.units import with_spans
from hypotest.sources.tables.inspector import TableInspector
from hypotest.spec.flaws import Flaw
from hypotest.trials.measurements import Measurements

FEWEST_COPIES = 3
"""Two runs may well tie."""


class CommandInspector(TableInspector):
    copies_remedy = (
        'Check that the command gets {seed}, and uses it. If the runs do differ, put a finer measure under "show".'
    )

    def flaws(self) -> Iterator[Flaw]:
        """Beside a model whose runs vary, one that gets a seed and ignores it would pass for a constant."""
        yield from super().flaws()
        for claim in self.design.claims:
            cells = {cell.model: [own for own in claim.cells if own.model == cell.model] for cell in claim.cells}
            seeds = {model: self.design.seeds_of(own[0]) for model, own in cells.items()}
            copied = [model for model in cells if len(self.distinct_among(cells[model], seeds[model])) == 1]
            for model in copied if len(copied) < len(cells) else ():
                if len(seeds[model]) >= FEWEST_COPIES and "{seed}" in self.design.plan.commands[model].command:
                    problem = f'The {len(seeds[model]):,} seeds of model "{model}" are copies of one result.'
                    yield Flaw(problem, self.copies_remedy, "identical_seeds", hypotheses=(claim.name,))


def informed(design: Design, measurements: Measurements) -> Design:
    """The design with what the trials tell of its measures."""
    catalog = catalog_of(design)
    inventory = with_spans(catalog.inventory, design.plan, measurements.trials, measurements.examples)
    return dataclasses.replace(design, catalog=catalog.knowing(inventory))
