"""The names of a plan of commands. The plan alone gives them, as its design must stand before anything runs."""

import copy
from collections.abc import Hashable, Mapping
from typing import Self

from hypotest.plan.catalog import Cell, Seeding
from hypotest.plan.design import Design
from hypotest.plan.predictions.resolution import resolve
from hypotest.registration.inventory import Inventory
from hypotest.registration.lock import Version
from hypotest.sources.tables.catalog import TableCatalog, presumed_inventory
from hypotest.sources.tables.claims import column_of, rows_key


class CommandCatalog(TableCatalog):
    def __init__(self, version: Version) -> None:
        super().__init__(version.plan, presumed_inventory(version.plan))
        self.owner = "The plan's"
        contents = ((own.models, frozenset(own.contents.items())) for own in version.scripts)
        self._files = {model: files for models, files in contents for model in models}
        self._rows = {model: rows_key(table) for model, table in version.plan.results.items()}

    def identity(self, cell: Cell, seed: int) -> Hashable:
        run = self.plan.commands[cell.model].meaning, self._files[cell.model], seed
        return run, self._rows[cell.model], cell.condition, column_of(cell.measure, self.plan)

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


def command_design(version: Version) -> Design:
    return resolve(version.plan, CommandCatalog(version))


def catalog_of(design: Design) -> CommandCatalog:
    assert isinstance(design.catalog, CommandCatalog)
    return design.catalog
