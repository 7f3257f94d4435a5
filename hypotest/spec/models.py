"""Options of a model: a recipe for one network per seed."""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.data import Data
from hypotest.spec.errors import InputError
from hypotest.spec.options import Options, option

Architecture = Literal["resnet8", "resnet20", "resnet32", "resnet44", "resnet56"]
Norm = Literal["batch", "group", "layer", "instance", "none"]


@dataclass(frozen=True, kw_only=True)
class Train(Options):
    """SGD with momentum on the cross-entropy, over the training split, unaugmented."""

    epochs: int = option("Passes over the training split", ge=1)
    batch: int = option("Images a step", 128, ge=2)
    lr: float = option("Learning rate at the start", 0.1, gt=0)
    momentum: float = option("SGD's momentum", 0.9, ge=0, lt=1)
    weight_decay: float = option("L2 penalty on every parameter", 5e-4, ge=0)
    schedule: Literal["cosine", "constant"] = option("How the learning rate falls, step by step", "cosine")


@dataclass(frozen=True, kw_only=True)
class Model(Options):
    architecture: Architecture = option("One of He et al.'s CIFAR ResNets")
    norm: Norm = option("The kind of normalisation layer", "batch")
    train: Train | None = option("Train one network per seed", None)
    checkpoint: str | None = option("Load weights from this file; {seed} may stand in it", None, min_length=1)
    data: Data = option("By default, the plan's")
    seeds: tuple[int, ...] = option("By default, the plan's", min_length=1)

    def __post_init__(self) -> None:
        if (self.train is None) == (self.checkpoint is None):
            raise InputError(
                "a model needs either train or checkpoint" + (", not both." if self.train else "."),
                "Write train: {epochs: 8} to train it, or checkpoint: FILE to load it.",
            )

    def checkpoint_of(self, seed: int) -> str:
        """The path, as the plan writes it, of one seed's weights."""
        assert self.checkpoint
        return self.checkpoint.replace("{seed}", str(seed))

    @property
    def shares_weights(self) -> bool:
        """Whether every seed gets the very same network."""
        return self.checkpoint is not None and "{seed}" not in self.checkpoint
