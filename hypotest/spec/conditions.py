"""Options of a condition: something done to a finished network, never to its weights."""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.options import Options, option

LayerSweep = Literal["each_layer", "first_layers", "last_layers"]


@dataclass(frozen=True, kw_only=True)
class Unchanged(Options):
    """The network as it is: `{}` in a plan."""

    @property
    def reads_label(self) -> bool:
        return False


@dataclass(frozen=True)
class Estimate:
    """What a table of statistics depends on. Swaps that agree in this share one table."""

    per_class: bool
    estimator: Literal["pooled", "ema"]
    batch: int


@dataclass(frozen=True, kw_only=True)
class Swap(Options):
    """Other statistics in the place of the norm layers' running means and variances."""

    swap: Literal["same_class", "wrong_class", "random_class", "sham"] = option("Whose statistics an image gets")
    only: Literal["mean", "variance"] | None = option("Swap one of the two and keep the other", None)
    layers: tuple[str, ...] | None = option("Names or globs of the layers to swap; by default all", None, min_length=1)
    blend: float = option("The weight left on the stored statistics", 0.0, ge=0, le=1)
    estimator: Literal["pooled", "ema"] = option("How the statistics are estimated", "pooled")
    batch: int | None = option("Images a batch while estimating: 256 for pooled, 128 for ema", None, ge=2)
    sweep: LayerSweep | None = option("Make a family with one member a layer", None)

    def __post_init__(self) -> None:
        object.__setattr__(self, "batch", self.estimate.batch)

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.reads_label, self.estimator, self.batch or (256 if self.estimator == "pooled" else 128))

    @property
    def reads_label(self) -> bool:
        """Whether an image's true label has a say in what is done to it."""
        return self.swap != "sham"


Condition = Swap | Unchanged
