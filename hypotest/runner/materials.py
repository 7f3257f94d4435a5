"""The data and checkpoints that a design needs, read and checked before anything is locked or trained."""

from collections.abc import Hashable
from pathlib import Path

import torch

from hypotest.lab.building import build_network
from hypotest.lab.checkpoints import Weights, read_checkpoint
from hypotest.lab.data import Dataset, read_digits
from hypotest.lab.digests import tensor_digest
from hypotest.lab.parquet import read_parquet
from hypotest.plan.catalog import LabCatalog, data_key, weights_key
from hypotest.plan.cautions import check_resolution
from hypotest.plan.design import Design
from hypotest.plan.lock import Inputs
from hypotest.plan.paths import expand
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError, RunError, blame


class Materials:
    """`data` and `inputs` have an entry for each model that some trial uses. `folder` is the plan's."""

    def __init__(self, design: Design, folder: Path, device: torch.device) -> None:
        assert isinstance(design.catalog, LabCatalog)
        self.design = design
        self.catalog = design.catalog
        self.device = device
        self.data: dict[str, Dataset] = {}
        self.inputs: dict[str, Inputs] = {}
        self._folder = folder
        loaded: dict[Hashable, Dataset] = {}
        for name in design.models:
            options = design.plan.models[name].data
            with blame("models", name, "data"):
                if data_key(options) not in loaded:
                    loaded[data_key(options)] = self._read_data(options)
                self.data[name] = loaded[data_key(options)]
                self.data[name].normalization(options.normalize)
            self.inputs[name] = Inputs(data=self.data[name].digest, weights=self._check_checkpoints(name))
        for cell in design.cells:
            if self.catalog.condition(cell).reads_label:
                with blame("models", cell.model, "data"):
                    data = self.data[cell.model]
                    data.class_rows(data.splits[self.catalog.measure_options[cell.measure].split])
        check_resolution(design, lambda cell: self.examples(cell.model, cell.measure))

    def examples(self, model: str, measure: str) -> int:
        return len(self.data[model].splits[self.catalog.measure_options[measure].split])

    def checkpoint(self, model: str, seed: int) -> Weights:
        """The weights that were checked at the start, read again so that only one network's are held at a time."""
        path = self._checkpoint_path(model, seed)
        weights = read_checkpoint(path)
        if tensor_digest(weights) != self.inputs[model].weights[seed]:
            raise RunError(f"{path} changed during the run. Run the command again once it is final.")
        return weights

    def _read_data(self, options: Data) -> Dataset:
        if options.path is None:
            return Dataset.from_arrays(*read_digits(), self.device)
        arrays = read_parquet(expand(options.path, self._folder), options.image, options.label)
        return Dataset.from_arrays(*arrays, self.device)

    def _checkpoint_path(self, model: str, seed: int) -> Path:
        return expand(self.design.plan.models[model].checkpoint_of(seed), self._folder)

    def _check_checkpoints(self, name: str) -> dict[int, str]:
        model = self.design.plan.models[name]
        if model.checkpoint is None:
            return {}
        digests: dict[Hashable, str] = {}
        first_seed: dict[str, int] = {}
        with blame("models", name, "checkpoint"):
            for seed in model.seeds[:1] if model.shares_weights else model.seeds:
                path = self._checkpoint_path(name, seed)
                weights = read_checkpoint(path)
                build_network(model, self.data[name], seed, weights, path)
                digest = digests[weights_key(model, seed)] = tensor_digest(weights)
                if first_seed.setdefault(digest, seed) != seed:
                    raise InputError(
                        f"the checkpoints of seeds {first_seed[digest]} and {seed} hold the very same weights.",
                        "Each seed must be a network of its own, or one network would count as two observations.",
                    )
        return {seed: digests[weights_key(model, seed)] for seed in model.seeds}
