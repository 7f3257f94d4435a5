"""Load the datasets and Python files that a plan names, each at most once per process."""

import functools
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from hypotest.lab.data.dataset import Dataset
from hypotest.lab.data.loading import describe_missing_data, load_dataset
from hypotest.lab.data.readers.corrupted import read_corrupted_file
from hypotest.lab.device import choose_device, deterministic_mode
from hypotest.lab.direction_files import read_direction
from hypotest.lab.functions import UserCodeLoader
from hypotest.lab.imports import FreshImports
from hypotest.lab.models.building import list_model_submodules, list_norm_layers
from hypotest.plan.paths import resolve_path
from hypotest.plan.schema import Plan
from hypotest.registration.user_code import iter_plan_functions
from hypotest.runner.inputs.function_observer import FunctionObserver
from hypotest.spec.conditions import steps
from hypotest.spec.conditions.direction import list_site_selections
from hypotest.spec.conditions.network_structure import ModuleInfo, SweptLayers
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError, locate_errors_under
from hypotest.spec.models import ModelOptions


class ResourceCache:
    """The datasets and user code of one plan.

    Args:
        folder: The plan's folder, from which relative paths start.
        device: The device on which datasets are placed.
        report_progress: Called with a message when a slow operation begins.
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
        self.resolve_path = functools.partial(resolve_path, folder=folder)
        # While a user's function runs, `observer.calling` records what it reads as inputs of that function's file.
        self.user_code = UserCodeLoader(self.resolve_path, observer.calling)
        self.observer = observer
        self._imports = FreshImports()
        self.device: torch.device = choose_device(device)
        self._report_progress = report_progress
        self._may_download = may_download
        self._datasets: dict[Hashable, Dataset] = {}
        # Reads a file of images that were corrupted in advance, as in CIFAR-10-C.
        self.load_corrupted = functools.cache(lambda path: read_corrupted_file(self.resolve_path(path)))
        self._directions: dict[str, torch.Tensor] = {}

    def load_dataset(self, options: DataOptions) -> Dataset:
        """Return the dataset that the options describe, reading it on first use."""
        # `content_key` consists of the options that decide which examples and labels are read.
        if options.content_key not in self._datasets:
            # If a user's function opens only a few files to load the data, they are recorded as its inputs. If it opens
            # many, such as one for each image, none of them is recorded.
            with self.observer.skip_reads_of_many_data_files():
                self._datasets[options.content_key] = load_dataset(
                    options, self.resolve_path, self.user_code, self.device, self._report_progress
                )
        return self._datasets[options.content_key]

    def load_direction(self, path: str) -> torch.Tensor:
        """Return the vector in a file that a step names, reading it on first use."""
        if path not in self._directions:
            self._directions[path] = read_direction(self.resolve_path(path))
        return self._directions[path]

    def describe_missing_dataset(self, options: DataOptions) -> str | None:
        """Return the path of a dataset's missing file, or None if nothing is missing.

        For a well-known dataset that still has to be downloaded, return its name and the size of the download instead.
        """
        try:
            return describe_missing_data(options, self.resolve_path)
        except InputError:
            # The path uses an environment variable that is unset here. The machine that runs the plan may set it.
            return options.path

    @contextmanager
    def running_user_code(self, plan: Plan) -> Iterator[None]:
        """Within this block, import the user's modules afresh and record what the plan's code reads.

        All of the plan's Python files are executed on entry, so that a later edit cannot affect this process.
        """
        with ExitStack() as stack:
            if self.device.type == "cuda":  # A file may put tensors on "cuda" as soon as it is imported.
                stack.enter_context(torch.cuda.device(self.device))
            functions = list(iter_plan_functions(plan))
            if functions:
                stack.enter_context(self._imports.activate())
                stack.enter_context(self.observer.watching())
            for where, function, _options in functions:
                with locate_errors_under(*where):
                    self.user_code.load_function(function)
            yield

    def find_norm_layers(self, plan: Plan) -> dict[str, tuple[str, ...]]:
        """Return the names of each model's normalisation layers, in the order in which a forward pass calls them.

        Sweeps over layers, and glob patterns of layer names, are expanded against these names.
        For a user-defined network, finding the order takes a forward pass, and hence the shape of the data.
        """
        layers: dict[Hashable, tuple[str, ...]] = {}
        with deterministic_mode():
            for name, model in plan.models.items():
                if _structure_key(model) in layers:
                    continue
                data = None if model.is_built_in else self._load_if_available(name, model)
                with locate_errors_under("models", name, "architecture"):
                    layers[_structure_key(model)] = list_norm_layers(model, self.user_code, data)
        return {name: layers[_structure_key(model)] for name, model in plan.models.items()}

    def find_ablatable_modules(self, plan: Plan) -> dict[str, tuple[ModuleInfo, ...]]:
        """Return each model's modules that an ablation can refer to.

        The dict is empty if no step of the plan changes activations.
        """
        plan_steps = [step for condition in plan.conditions.values() for step in steps(condition)]
        if not any(step.modified_part == "activations" for step in plan_steps):
            return {}
        # Both ablations and steps that add or remove a direction select sites.
        site_selections = list_site_selections(plan_steps)
        # To expand sweeps, the channels of some layers have to be counted, and the token positions of some listed.
        swept = SweptLayers(
            channels=[pattern for step in site_selections for pattern in step.layers_needing_channel_count],
            positions=[pattern for step in site_selections for pattern in step.layers_needing_token_positions],
        )
        modules: dict[Hashable, tuple[ModuleInfo, ...]] = {}
        with deterministic_mode():
            for name, model in plan.models.items():
                if _structure_key(model) not in modules:
                    data = self._load_if_available(name, model)
                    with locate_errors_under("models", name, "architecture"):
                        modules[_structure_key(model)] = self._list_submodules(model, data, swept)
        return {name: modules[_structure_key(model)] for name, model in plan.models.items()}

    def _list_submodules(self, model: ModelOptions, data: Dataset | None, swept: SweptLayers) -> tuple[ModuleInfo, ...]:
        return list_model_submodules(model, self.user_code, data, swept)

    def _load_if_available(self, name: str, model: ModelOptions) -> Dataset | None:
        with locate_errors_under("models", name, "data"):
            can_download = self._may_download and model.data.built_in_name
            is_available = can_download or not self.describe_missing_dataset(model.data)
            return self.load_dataset(model.data) if is_available else None


def _structure_key(model: ModelOptions) -> ModelOptions:
    """Return a cache key that is equal for a model and the models derived from it, which have the same modules."""
    # Reset the seeds, and the options that say how a model is derived from its base.
    return replace(model, from_=None, unlearn=None, apply=None, epoch=None, seeds=(0,))
