"""The catalog of a plan whose trials come from running the user's commands.

The design must exist before any command has run, so the names come from the plan alone and not from result files.
"""

import copy
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Self

from hypotest.plan.catalog import Cell, Seeding
from hypotest.plan.design import Design
from hypotest.plan.predictions.resolution import resolve_design
from hypotest.registration.entries import MisnamingEntry, PlanVersion
from hypotest.registration.inputs import TableInventory
from hypotest.sources.tables.catalog import TableCatalog, inventory_from_plan
from hypotest.sources.tables.definitions import measure_column_key, table_rows_key


class CommandCatalog(TableCatalog):
    """The models, conditions and measures of a plan that runs commands.

    Args:
        version: A version of the plan.
        name_corrections: The lock's records of a misnamed column or file. One is made if the plan asks for "acc", say,
            but the runs wrote a single column, "accuracy". The author could not have chosen among several results, so
            both names count as the same, and correcting the plan keeps its hypotheses confirmatory.
    """

    def __init__(self, version: PlanVersion, name_corrections: Iterable[MisnamingEntry] = ()) -> None:
        super().__init__(version.plan, inventory_from_plan(version.plan))
        self.plan_or_table_possessive = "The plan's"  # Error messages continue this with, say, "models are ...".
        self._revisions = version.command_revisions
        # This maps "file" or "column", together with the wrong name in the plan, to the name that the runs wrote.
        self._corrected_names = {
            (entry.subject, entry.name_in_plan): entry.name_in_results for entry in name_corrections
        }
        # For each model, a key made of the options that decide which rows of its command's results are read.
        self._row_selection_keys = {
            model: table_rows_key(replace(table, path=self._corrected_names.get(("file", table.path), table.path)))
            for model, table in version.plan.command_results.items()
        }

    def trial_identity(self, cell: Cell, seed: int) -> Hashable:
        """Return a key for a trial that does not depend on what the plan calls its model or measure.

        The model is identified by its revision, which is the label for one state of its command and its inputs.
        """
        # `conversion` holds the options that turn the column's entries into values, such as a scale factor.
        column, *conversion = measure_column_key(cell.measure, self.plan)
        measure = self._corrected_names.get(("column", column), column), *conversion
        return self._revisions[cell.model], seed, self._row_selection_keys[cell.model], cell.condition, measure

    def seeding(self, cell: Cell) -> Seeding:
        """Return what the seed affects: the whole "run" if the command is given the seed, and otherwise "none"."""
        return "run" if self.plan.commands[cell.model].takes_seed else "none"

    def with_inventory(self, inventory: TableInventory) -> Self:
        """Return a copy of the catalog with another inventory of the results."""
        updated = copy.copy(self)
        updated.inventory = inventory
        return updated

    def run_group_keys(self, weights: Mapping[Cell, float]) -> dict[Cell, Hashable]:
        """Return each cell's run group, which is its model, because one run gives all of a model's cells.

        `weights` maps each cell of a difference to its coefficient, such as 1 for `a` and -1 for `b` in `a - b`.
        """
        return {cell: cell.model for cell in weights}

    def too_few_seeds_remedy(self, model: str) -> str:
        return 'Give the model several seeds. To test a single run over its items, set "example" to their column.'


def build_command_design(version: PlanVersion, name_corrections: Iterable[MisnamingEntry] = ()) -> Design:
    """Return the design of one version of a plan that runs commands."""
    return resolve_design(version.plan, CommandCatalog(version, name_corrections))


def get_command_catalog(design: Design) -> CommandCatalog:
    """Return the design's catalog, which must be a `CommandCatalog`."""
    assert isinstance(design.catalog, CommandCatalog)
    return design.catalog
