"""The data and code that one plan names. Each is read once, however many steps of a command ask for it."""

import functools
from collections.abc import Callable, Hashable
from dataclasses import replace
from pathlib import Path

import torch

from hypotest.lab.building import layer_names
from hypotest.lab.data import Dataset
from hypotest.lab.device import choose_device, repeatable
from hypotest.lab.functions import Code
from hypotest.lab.readers import absent, read_data
from hypotest.lab.readers.corrupted import read_corrupted
from hypotest.plan.code import covered, named_functions
from hypotest.plan.paths import expand
from hypotest.plan.schema import Plan
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError, blame, listing
from hypotest.spec.functions import function_of
from hypotest.spec.models import Model


class Library:
    """`folder` is the plan's. Only a library that `may_download` reads a well-known data set that is not here yet."""

    def __init__(self, folder: Path, device: str, tell: Callable[[str], None], *, may_download: bool) -> None:
        self.folder = folder
        self.locate = functools.partial(expand, folder=folder)
        self.code = Code(self.locate)
        self.device: torch.device = choose_device(device)
        self._tell = tell
        self._may_download = may_download
        self._data: dict[Hashable, Dataset] = {}
        self.corrupted = functools.cache(lambda written: read_corrupted(self.locate(written)))

    def data(self, options: Data) -> Dataset:
        if options.source not in self._data:
            self._data[options.source] = read_data(options, self.locate, self.code, self.device, self._tell)
        return self._data[options.source]

    def absent(self, options: Data) -> str | None:
        """What is missing of a data set, if anything."""
        try:
            return absent(options, self.locate)
        except InputError:  # its variable may be set where the plan will run
            return options.path

    def load_code(self, plan: Plan) -> None:
        """Run each of the plan's Python files, so that a later edit changes nothing in this process."""
        for where, function in named_functions(plan):
            with blame(*where):
                self.code.function(function)

    def uncovered(self, plan: Plan) -> list[str]:
        """The warning, if one is due, that the plan's code has imported files which the lock's digests leave out."""
        self.load_code(plan)
        files = [self.locate(function_of(function).file) for _, function in named_functions(plan)]
        known = {other.resolve() for file in files for other in covered(file)}
        others = sorted(self.code.imported - known)
        return [
            f"The plan's code imports {listing(others, 3)}, which the lock does not cover. An edit there goes "
            "unnoticed, and stored results are reused. Put such files beside the one that the plan names."
        ] * bool(others)

    def survey(self, plan: Plan) -> dict[str, tuple[str, ...]]:
        """The names of each model's norm layers, which give layer sweeps and globs their meaning.

        Only a pass shows the order in which a user's network calls them, and that takes the data's shape.
        """
        layers: dict[Hashable, tuple[str, ...]] = {}
        with repeatable():
            for name, model in plan.models.items():
                if _network_of(model) in layers:
                    continue
                at_hand = (self._may_download and model.data.well_known) or not self.absent(model.data)
                with blame("models", name, "data"):
                    data = self.data(model.data) if at_hand and not model.is_built_in else None
                with blame("models", name, "architecture"):
                    layers[_network_of(model)] = layer_names(model, self.code, data)
        return {name: layers[_network_of(model)] for name, model in plan.models.items()}


def _network_of(model: Model) -> Model:
    """Equal for a model and those that are derived from it."""
    return replace(model, from_=None, unlearn=None, epoch=None, seeds=(0,))
