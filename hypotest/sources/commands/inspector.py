"""Inspect the results of commands: detect a command that ignores its seed, and infer the ranges of measures."""

import dataclasses
from collections.abc import Iterator

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design
from hypotest.sources.commands.catalog import get_command_catalog
from hypotest.sources.tables.collector.plausibility import add_measure_ranges
from hypotest.sources.tables.inspector import TableInspector
from hypotest.spec.flaws import Flaw
from hypotest.trials.measurements import Measurements

MIN_IDENTICAL_RUNS = 3
"""The number of identical runs that shows that a seed is ignored. Two runs can tie by chance."""


class CommandInspector(TableInspector):
    """Finds flaws in the results of commands: those that any table of results can have, and an ignored seed."""

    duplicate_seeds_remedy = (
        "Check that the command includes {seed}, and that your script uses the seed. If the runs really differ, "
        'add a measure that tells them apart, such as the loss, under "show".'
    )

    def flaws(self) -> Iterator[Flaw]:
        """Yield the flaws that any table of results can have, and then those of models that ignore their seed.

        A model is reported if all its seeds give the same result while another model's results vary. The analysis would
        otherwise take that model's results to be free of noise. This applies only to a model whose command includes
        {seed}, and that has at least `MIN_IDENTICAL_RUNS` seeds.
        """
        yield from super().flaws()
        for claim in self.design.hypotheses:
            cells_by_model: dict[str, list[Cell]] = {}
            for cell in claim.cells:
                cells_by_model.setdefault(cell.model, []).append(cell)
            seeds = {model: self.design.seeds_of(model_cells[0]) for model, model_cells in cells_by_model.items()}
            # A model is constant if the runs of all its other seeds are copies of its first run.
            constant_models = [
                model
                for model in cells_by_model
                if len(self.distinct_seed_positions_for_cells(cells_by_model[model], seeds[model])) == 1
            ]
            # If no model varies at all, the analysis already reports identical seeds.
            if len(constant_models) == len(cells_by_model):
                continue
            for model in constant_models:
                if len(seeds[model]) >= MIN_IDENTICAL_RUNS and "{seed}" in self.design.plan.commands[model].command:
                    problem = f'The {len(seeds[model]):,} seeds of model "{model}" all give the same result.'
                    yield Flaw(problem, self.duplicate_seeds_remedy, "identical_seeds", hypotheses=(claim.name,))


def with_measure_ranges(design: Design, measurements: Measurements) -> Design:
    """Return the design with each measure's range of values, such as 0 to 1, inferred from the trials."""
    catalog = get_command_catalog(design)
    inventory = add_measure_ranges(catalog.inventory, design.plan, measurements.trials, measurements.example_scores)
    return dataclasses.replace(design, catalog=catalog.with_inventory(inventory))
