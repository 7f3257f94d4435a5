"""Load the datasets and Python files that a plan names, each at most once per process."""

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
    """The datasets and user code of one plan.

    Args:
        folder: The plan's folder, from which relative paths start.
        device: The device on which datasets are placed.
        report_progress: Called with a message when a slow step begins.
        observer: Records which inputs the user's functions read.
        may_download: Whether a well-known dataset that is not on disk may be downloaded.
    """

    def __init__(
        self,
        folder: Path,
        device: str,
        report_progress: Callable[[str], None],
        observer: FunctionObserver,
        *,
        may_download: bool,
    ) -> None:
        self.folder = folder
        self.locate = functools.partial(expand, folder=folder)
        self.code = Code(self.locate, observer.calling)
        self.observer = observer
        self._imports = FreshImports()
        self.device: torch.device = choose_device(device)
        self._report_progress = report_progress
        self._may_download = may_download
        self._data: dict[Hashable, Dataset] = {}
        self.corrupted = functools.cache(lambda path: read_corrupted(self.locate(path)))

    def data(self, options: Data) -> Dataset:
        """Return the dataset that the options describe, reading it on first use."""
        if options.source not in self._data:
            with self.observer.reading_data():
                self._data[options.source] = read_data(
                    options, self.locate, self.code, self.device, self._report_progress
                )
        return self._data[options.source]

    def absent(self, options: Data) -> str | None:
        """Return the missing file of a dataset, or None if nothing is missing."""
        try:
            return absent(options, self.locate)
        except InputError:  # An unset environment variable may be set where the plan will run.
            return options.path

    @contextmanager
    def running_code(self, plan: Plan) -> Iterator[None]:
        """Within this block, import the user's modules afresh and record what the plan's code reads.

        All of the plan's Python files are executed on entry, so that a later edit cannot affect this process.
        """
        with ExitStack() as stack:
            if self.device.type == "cuda":  # A file may put tensors on "cuda" as soon as it is imported.
                stack.enter_context(torch.cuda.device(self.device))
            functions = list(functions_with_options(plan))
            if functions:
                stack.enter_context(self._imports.in_force())
                stack.enter_context(self.observer.watching())
            for where, function, _ in functions:
                with blame(*where):
                    self.code.function(function)
            yield

    def survey(self, plan: Plan) -> dict[str, tuple[str, ...]]:
        """Return the names of each model's norm layers in call order, which layer sweeps and patterns refer to.

        For a user-defined network, finding the order takes a forward pass, and hence the shape of the data.
        """
        layers: dict[Hashable, tuple[str, ...]] = {}
        with repeatable():
            for name, model in plan.models.items():
                if _shared_options(model) in layers:
                    continue
                data = None if model.is_built_in else self._load_if_available(name, model)
                with blame("models", name, "architecture"):
                    layers[_shared_options(model)] = layer_names(model, self.code, data)
        return {name: layers[_shared_options(model)] for name, model in plan.models.items()}

    def dissect(self, plan: Plan) -> dict[str, tuple[Part, ...]]:
        """Return the modules of each model that ablations can refer to, or an empty dict if the plan has none."""
        ablations = [
            step for condition in plan.conditions.values() for step in steps(condition) if step.changes == "activations"
        ]
        if not ablations:
            return {}
        channel_patterns = [pattern for step in ablations for pattern in step.counts_channels_in]
        parts: dict[Hashable, tuple[Part, ...]] = {}
        with repeatable():
            for name, model in plan.models.items():
                if _shared_options(model) not in parts:
                    data = self._load_if_available(name, model)
                    with blame("models", name, "architecture"):
                        parts[_shared_options(model)] = parts_of(model, self.code, data, channel_patterns)
        return {name: parts[_shared_options(model)] for name, model in plan.models.items()}

    def _load_if_available(self, name: str, model: Model) -> Dataset | None:
        with blame("models", name, "data"):
            is_available = (self._may_download and model.data.well_known) or not self.absent(model.data)
            return self.data(model.data) if is_available else None


def _shared_options(model: Model) -> Model:
    """Return the options that a model shares with the models derived from it."""
    return replace(model, from_=None, unlearn=None, apply=None, epoch=None, seeds=(0,))
