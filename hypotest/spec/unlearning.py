"""Options of an unlearning method: how a derived model comes from its base."""

from dataclasses import dataclass
from typing import Any, Literal

from hypotest.spec.functions import function_of
from hypotest.spec.options import Options, option


@dataclass(frozen=True, kw_only=True)
class _Method(Options):
    method: str
    norm_mode: Literal["train", "eval"] = option(
        "train if the method's passes use batch statistics and update the running ones; eval if they leave them alone"
    )
    forget: str = option("The split to forget", "forget", min_length=1)
    retain: str = option("The split to keep", "retain", min_length=1)
    batch: int = option("Images a pass", 128, ge=2)
    repair_steps: int = option("Steps of fine-tuning on the retained images afterwards", 0, ge=0)
    repair_lr: float = option("The learning rate of those steps", 1e-4, gt=0)

    @property
    def reads_retained(self) -> bool:
        return self.repair_steps > 0 or self.method not in ("forward_only", "gradient_ascent", "salun", "weight_noise")

    def cost(self, forget: int, retain: int) -> int:
        """Roughly, in forward passes of one image, from the sizes of the two splits."""
        steps, few, many = getattr(self, "steps", 0), min(self.batch, forget), min(self.batch, retain)
        own = {
            "forward_only": steps * few,
            "scrub": steps * (3 * few + 8 * many),
            "salun": 3 * forget + 3 * steps * few,
            "bad_teacher": 4 * steps * (few + many),
            "ssd": 3 * (2 * forget + retain),
        }
        return own.get(self.method, 3 * steps * few) + 3 * self.repair_steps * many


@dataclass(frozen=True, kw_only=True)
class _Stepping(_Method):
    steps: int = option("Steps of plain SGD", ge=1)
    lr: float = option("Their learning rate", 1e-3, gt=0)


@dataclass(frozen=True, kw_only=True)
class ForwardOnly(_Method):
    """The placebo: passes over the forget set that change no weight."""

    method: Literal["forward_only"] = option("The unlearning method")
    steps: int = option("Batches to pass through", ge=1)


@dataclass(frozen=True, kw_only=True)
class GradientAscent(_Stepping):
    """Ascends the forget set's cross-entropy. With repair_steps, this is ascent and fine-tuning."""

    method: Literal["gradient_ascent"] = option("The unlearning method")


@dataclass(frozen=True, kw_only=True)
class Scrub(_Stepping):
    """Each step ascends on the forget set, then moves towards the original's outputs on retained images."""

    method: Literal["scrub"] = option("The unlearning method")
    retain_steps: int = option("Steps towards the original after each of ascent", 2, ge=1)
    temperature: float = option("Of both softmaxes in the divergence", 4.0, gt=0)


@dataclass(frozen=True, kw_only=True)
class Salun(_Stepping):
    """Random wrong labels, learnt only by the weights whose gradient on the forget set is largest."""

    method: Literal["salun"] = option("The unlearning method")
    fraction: float = option("The share of the weights that may change", 0.5, gt=0, le=1)


@dataclass(frozen=True, kw_only=True)
class BadTeacher(_Stepping):
    """Towards a random network's outputs on the forget set, and the original's on retained images."""

    method: Literal["bad_teacher"] = option("The unlearning method")
    forget_weight: float = option("Of the random teacher's term; the original's has the rest", 0.95, ge=0, le=1)
    temperature: float = option("Of both softmaxes in the divergences", 4.0, gt=0)


@dataclass(frozen=True, kw_only=True)
class WeightNoise(_Method):
    """Adds Gaussian noise to every weight."""

    method: Literal["weight_noise"] = option("The unlearning method")
    scale: float = option("The noise's standard deviation, as a multiple of each weight tensor's own", gt=0)


@dataclass(frozen=True, kw_only=True)
class Ssd(_Method):
    """Selective synaptic dampening: shrinks the weights that matter far more to the forget set than to all images."""

    method: Literal["ssd"] = option("The unlearning method")
    select: float = option("A weight is dampened if its Fisher information is over so many times as large", 10.0, gt=0)
    dampen: float = option("It is multiplied by this times the inverse of that ratio, at most by 1", 1.0, ge=0)


@dataclass(frozen=True, kw_only=True)
class ProjectedAscent(_Stepping):
    """PGU: ascent in which convolutions change only in directions that retained images hardly excite."""

    method: Literal["projected_ascent"] = option("The unlearning method")
    energy: float = option("The share of the retained activations' energy that is protected", 0.95, gt=0, le=1)
    images: int = option("The most retained images from which that subspace is found", 1000, ge=1)


@dataclass(frozen=True, kw_only=True)
class OwnMethod(_Method):
    """A function of your own, which gets the module and the two splits."""

    # The pattern keeps a lock's built-in methods from being read as this class.
    method: str = option("A function of your own, as file.py:function", pattern=r"\.py")
    options: dict[str, Any] | None = option("Keyword arguments for the function", None)

    def __post_init__(self) -> None:
        function_of(self.method, "method")
        self._freeze_arguments()


Unlearn = ForwardOnly | GradientAscent | Scrub | Salun | BadTeacher | WeightNoise | Ssd | ProjectedAscent | OwnMethod

METHODS: dict[str, type[Unlearn]] = {
    "forward_only": ForwardOnly,
    "gradient_ascent": GradientAscent,
    "scrub": Scrub,
    "salun": Salun,
    "bad_teacher": BadTeacher,
    "weight_noise": WeightNoise,
    "ssd": Ssd,
    "projected_ascent": ProjectedAscent,
}
