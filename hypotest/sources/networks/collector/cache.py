"""The data and code that one plan names. Each is read once, however many steps of a command ask for it."""

import functools
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from hypotest.lab.data.dataset import Dataset
from hypotest.lab.data.readers.corrupted import read_corrupted
from hypotest.lab.data.reading import absent, read_data
from hypotest.lab.device import choose_device, repeatable
from hypotest.lab.functions import Code
from hypotest.lab.imports import FreshImports
from hypotest.lab.models.building import layer_names, parts_of
from hypotest.plan.paths import expand
from hypotest.plan.schema import Plan
from hypotest.registration.code import functions_with_options
from hypotest.runner.inputs.functions import FunctionObserver
from hypotest.spec.conditions import steps
from hypotest.spec.conditions.anatomy import Part
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError, blame
from hypotest.spec.models import Model


class Cache:
    """`folder` is the plan's. Only a cache that `may_download` reads a well-known data set that is not here yet."""

    def __init__(
        self, folder: Path, device: str, tell: Callable[[str], None], observer: FunctionObserver, *, may_download: bool
    ) -> None:
        self.folder = folder
        self.locate = functools.partial(expand, folder=folder)
        self.code = Code(self.locate, observer.calling)
        self.observer, self._imports = observer, FreshImports()
        self.device: torch.device = choose_device(device)
        self._tell = tell
        self._may_download = may_download
        self._data: dict[Hashable, Dataset] = {}
        self.corrupted = functools.cache(lambda written: read_corrupted(self.locate(written)))

    def data(self, options: Data) -> Dataset:
        if options.source not in self._data:
            with self.observer.reading_data():
                self._data[options.source] = read_data(options, self.locate, self.code, self.device, self._tell)
        return self._data[options.source]

    def absent(self, options: Data) -> str | None:
        """What is missing of a data set, if anything."""
        try:
            return absent(options, self.locate)
        except InputError:  # its variable may be set where the plan will run
            return options.path

    @contextmanager
    def running_code(self, plan: Plan) -> Iterator[None]:
        """Inside this block, the plan's code imports the user's modules anew, and what it reads is noted.

        Each of its Python files is run at once, so that a later edit changes nothing in this process.
        """
        with ExitStack() as stack:
            if self.device.type == "cuda":  # A file may put tensors on "cuda" as soon as it is imported.
                stack.enter_context(torch.cuda.device(self.device))
            if functions := list(functions_with_options(plan)):
                stack.enter_context(self._imports.in_force())
                stack.enter_context(self.observer.watching())
            for where, function, _ in functions:
                with blame(*where):
                    self.code.function(function)
            yield

    def survey(self, plan: Plan) -> dict[str, tuple[str, ...]]:
        """The names of each model's norm layers, which give layer sweeps and globs their meaning.

        Only a pass shows the order in which a user's network calls them, and that takes the data's shape.
        """
        layers: dict[Hashable, tuple[str, ...]] = {}
        with repeatable():
            for name, model in plan.models.items():
                if _network_of(model) in layers:
                    continue
                data = None if model.is_built_in else self._at_hand(name, model)
                with blame("models", name, "architecture"):
                    layers[_network_of(model)] = layer_names(model, self.code, data)
        return {name: layers[_network_of(model)] for name, model in plan.models.items()}

    def dissect(self, plan: Plan) -> dict[str, tuple[Part, ...]]:
        """Each model's modules, which give ablations their meaning, if the plan has any."""
        ablations = [step for own in plan.conditions.values() for step in steps(own) if step.changes == "activations"]
        counted_in = [pattern for step in ablations for pattern in step.counts_channels_in]
        parts: dict[Hashable, tuple[Part, ...]] = {}
        with repeatable():
            for name, model in plan.models.items() if ablations else ():
                if _network_of(model) not in parts:
                    data = self._at_hand(name, model)
                    with blame("models", name, "architecture"):
                        parts[_network_of(model)] = parts_of(model, self.code, data, counted_in)
        return {name: parts[_network_of(model)] for name, model in plan.models.items() if ablations}

    def _at_hand(self, name: str, model: Model) -> Dataset | None:
        with blame("models", name, "data"):
            is_there = (self._may_download and model.data.well_known) or not self.absent(model.data)
            return self.data(model.data) if is_there else None


def _network_of(model: Model) -> Model:
    """The options that a model shares with those that are derived from it."""
    return replace(model, from_=None, unlearn=None, apply=None, epoch=None, seeds=(0,))
