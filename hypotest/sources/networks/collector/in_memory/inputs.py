"""Take a plan's module, data, functions and vectors from memory instead of from files.

`hypotest.measure` is called with Python objects, and writes a plan for them. Wherever a plan would name a file, that
plan has a placeholder: a made-up path that stands for one of the objects.
"""

from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from hypotest.lab.data.dataset import Dataset
from hypotest.lab.data.raw import ignore_status
from hypotest.lab.data.readers.in_memory import load_in_memory_dataset
from hypotest.lab.direction_files import to_direction
from hypotest.lab.in_memory_functions import InMemoryFunctions
from hypotest.lab.in_memory_repository import InMemoryRepository, get_module_device, is_transformers_model
from hypotest.lab.models.building import list_network_submodules, speed_up_linear_layers, wrap_module
from hypotest.lab.models.inspection.copying import copy_module
from hypotest.lab.models.network import Network
from hypotest.lab.models.transformers import configure_model
from hypotest.lab.models.weights.checkpoints import Weights
from hypotest.plan.design import Design
from hypotest.plan.schema import Plan
from hypotest.runner.inputs.function_observer import FunctionObserver
from hypotest.sources.networks.collector.cache import ResourceCache
from hypotest.sources.networks.collector.preflight.checked_inputs import CheckedInputs
from hypotest.sources.networks.in_memory_objects import CHECKPOINT, MODEL_NAME, InMemoryObjects
from hypotest.spec.conditions.network_structure import ModuleInfo, SweptLayers
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError, locate_errors_under
from hypotest.spec.models import ModelOptions

MAX_COPIED_BYTES = 2**26
"""The parameters of a module are copied up to this total size. Those of a larger one are read where they are."""


class _NoObserver(FunctionObserver):
    """Records nothing about the files that the user's functions read, because no result is stored."""

    def __init__(self) -> None:
        pass  # The base class's constructor is skipped, because there is nothing to record into.

    def skip_reads_of_many_data_files(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """Do nothing. The base class records the files that a data-loading function opens, unless there are many."""
        return nullcontext()


class InMemoryCache(ResourceCache):
    """The dataset, the network and the functions of a plan whose placeholders stand for `objects`.

    A real path in a condition is read as usual, relative to the current folder.

    Args:
        plan: The plan, which has a single model.
        objects: What its placeholders stand for.
        device: The device to run on, or None for that of the module.
    """

    def __init__(self, plan: Plan, objects: InMemoryObjects, device: str | None) -> None:
        _require_usable_module(objects.module)
        module_device = get_module_device(objects.module)
        # Apple's GPU is named "mps", without a device index such as ":0".
        device = device or ("mps" if module_device.type == "mps" else str(module_device))
        super().__init__(Path(), device, ignore_status, _NoObserver(), may_download=True)
        self._objects = objects
        self._model = plan.models[MODEL_NAME]
        self.user_code = InMemoryFunctions(self.resolve_path, objects.functions)
        self._vectors = {placeholder: _to_vector(vector) for placeholder, vector in objects.vectors.items()}
        self._is_too_large_to_copy = sum(weight.nbytes for weight in objects.module.parameters()) > MAX_COPIED_BYTES

    @cached_property
    def network(self) -> Network:
        """The network, which is built and inspected only once because no step changes it."""
        with locate_errors_under("models", MODEL_NAME):
            # `_module` is already our own copy of the module, so the network can use its parameters directly.
            network = wrap_module(self._module, self._model, self._data, shares_weights=True)
            if is_transformers_model(self._module):
                speed_up_linear_layers(network, self._data)
        return network

    @cached_property
    def _module(self) -> nn.Module:
        """A copy of the user's module in eval mode. The user's own is never run."""
        module = copy_module(self._objects.module, share_weights=self._is_too_large_to_copy)
        module.eval()
        if is_transformers_model(module):
            configure_model(module.config, is_text_classifier="SequenceClassification" in type(module).__name__)
        return module

    @cached_property
    def _data(self) -> Dataset:
        objects = self._objects
        with locate_errors_under("models", MODEL_NAME, "data"):
            return load_in_memory_dataset(
                objects.data,
                objects.train,  # The training examples, if any.
                self._model.data,
                InMemoryRepository(self._module, objects.tokenizer),
                self.device,
                listed_clusters=objects.listed_clusters,  # Each example's cluster, if the caller gave a list of them.
                is_normalization_given="normalize" in objects.data_options,
            )

    def load_dataset(self, options: DataOptions) -> Dataset:
        return self._data if options == self._model.data else super().load_dataset(options)

    def load_direction(self, path: str) -> torch.Tensor:
        return self._vectors[path] if path in self._vectors else super().load_direction(path)

    def describe_missing_dataset(self, options: DataOptions) -> str | None:
        return None if options == self._model.data else super().describe_missing_dataset(options)

    def find_norm_layers(self, plan: Plan) -> dict[str, tuple[str, ...]]:
        return {MODEL_NAME: self.network.norm_layer_names}

    def _list_submodules(self, model: ModelOptions, data: Dataset | None, swept: SweptLayers) -> tuple[ModuleInfo, ...]:
        """List the network's submodules. `swept` names the layers whose channels or tokens a sweep needs counted."""
        return list_network_submodules(self.network, swept)


class InMemoryInputs(CheckedInputs):
    """The validated inputs of a design, in which every seed has the network of an `InMemoryCache`."""

    def __init__(self, design: Design, cache: InMemoryCache) -> None:
        self._network = cache.network
        super().__init__(design, cache)

    def create_network(
        self, model: str, seed: int, weights: Weights | None = None, weights_label: object = ""
    ) -> Network:
        return self._network

    def _load_network_with_hash(self, name: str, seed: int) -> tuple[Network, str, Path | str]:
        # `CHECKPOINT` is the placeholder for the path of the weights. It also stands in for their hash, which would be
        # slow to compute and is not needed, because there is only one set of weights.
        weights_hash = weights_location = CHECKPOINT
        return self._network, weights_hash, weights_location


def _require_usable_module(module: Any) -> None:
    if not isinstance(module, nn.Module):
        description = f"the class {module.__name__}" if isinstance(module, type) else f"of type {type(module).__name__}"
        raise InputError(
            f"module is {description}, but must be an instance of torch.nn.Module.",
            "Pass the network first and the examples second.",
            code="not_a_module",
        )
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        if nn.parameter.is_lazy(tensor) or tensor.is_meta:
            raise InputError(
                f'the tensor "{name}" of the module has no values, because it is lazy or on the meta device.',
                "Load all weights of the module first.",
                code="module_without_weights",
            )


def _to_vector(vector: Any) -> torch.Tensor:
    try:
        values = vector if isinstance(vector, torch.Tensor) else np.asarray(vector)
    except (ValueError, TypeError, RuntimeError):  # A list may hold lists of several lengths, or tensors on a GPU.
        values = np.empty(1, dtype=object)  # `to_direction` rejects this, saying that it must hold real numbers.
    return to_direction(values, "the vector")
