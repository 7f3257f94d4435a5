"""The names of a plan of commands. The plan alone gives them, as its design must stand before anything runs."""

import copy
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Self

from hypotest.plan.catalog import Cell, Seeding
from hypotest.plan.design import Design
from hypotest.plan.predictions.resolution import resolve
from hypotest.registration.entries import Misnaming, Version
from hypotest.registration.inventory import Inventory
from hypotest.sources.tables.catalog import TableCatalog, presumed_inventory
from hypotest.sources.tables.claims import column_of, rows_key


class CommandCatalog(TableCatalog):
    """`misnamings` are the names of results that stood for the only column or file that the runs wrote."""

    def __init__(self, version: Version, misnamings: Iterable[Misnaming] = ()) -> None:
        super().__init__(version.plan, presumed_inventory(version.plan))
        self.owner = "The plan's"
        self._revisions = version.revisions
        self._meant = {(entry.subject, entry.named): entry.written for entry in misnamings}
        self._rows = {
            model: rows_key(replace(table, path=self._meant.get(("file", table.path), table.path)))
            for model, table in version.plan.results.items()
        }

    def identity(self, cell: Cell, seed: int) -> Hashable:
        """A revision belongs to one command, so it stands for that too."""
        column, *conversion = column_of(cell.measure, self.plan)
        measure = self._meant.get(("column", column), column), *conversion
        return self._revisions[cell.model], seed, self._rows[cell.model], cell.condition, measure

    def seeding(self, cell: Cell) -> Seeding:
        return "run" if self.plan.commands[cell.model].takes_seed else "none"

    def knowing(self, inventory: Inventory) -> Self:
        informed = copy.copy(self)
        informed.inventory = inventory
        return informed

    def runs_behind(self, weights: Mapping[Cell, float]) -> dict[Cell, Hashable]:
        return {cell: cell.model for cell in weights}

    def more_differences(self, model: str) -> str:
        return 'Give the model several seeds. To judge one run over its items, name their column as "example".'


def command_design(version: Version, misnamings: Iterable[Misnaming] = ()) -> Design:
    return resolve(version.plan, CommandCatalog(version, misnamings))


def catalog_of(design: Design) -> CommandCatalog:
    assert isinstance(design.catalog, CommandCatalog)
    return design.catalog
