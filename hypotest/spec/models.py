"""Options of a model, which gives one network per seed."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Literal

from hypotest.spec.commands import CommandOptions
from hypotest.spec.custom_derivation import CustomDerivation
from hypotest.spec.data import Augment, DataOptions
from hypotest.spec.errors import InputError, suggest_choices
from hypotest.spec.functions import parse_function_reference
from hypotest.spec.options import HashableArguments, Options, option
from hypotest.spec.unlearning import AnyUnlearningMethod

ARCHITECTURES = {
    **{
        f"resnet{depth}": f"He et al.'s CIFAR ResNet of {depth} layers: 16 to 64 channels, weightless shortcuts"
        for depth in (8, 20, 32, 44, 56)
    },
    "small_resnet": "Four stages of two basic blocks, 32 to 256 channels, 1x1 convolutions on the shortcuts",
    "small_resnet64": "small_resnet with a fifth stage of 512 channels, for 64x64 images",
    "resnet18": "With a 3x3 stem and no pooling, for small images; torchvision:resnet18 is the ImageNet form",
    "resnet50": "Likewise, with bottleneck blocks",
    "wide_resnet": "WRN-16-8, with dropout 0.3",
    "wide_resnet28": "WRN-28-10, with dropout 0.3",
    **{f"vgg{depth}": f"The convolutions of VGG-{depth}, each followed by a norm layer" for depth in (11, 13, 16, 19)},
    "simple_cnn": "Three blocks of convolution, norm, ReLU and max-pool: 64, 128 and 256 channels",
}
"""The built-in architectures, each with its description for the reference."""
LIBRARIES = ("timm", "torchvision", "hf")
"""The libraries from which an architecture can be taken, as in `timm:NAME`."""
NormName = Literal["batch", "group", "layer", "instance", "none"]
ActivationName = Literal["relu", "leaky_relu", "elu", "selu", "gelu", "silu", "softplus", "tanh"]
InitName = Literal["default", "he", "fixup"]

ARCHITECTURE_TWEAK_DEFAULTS = {"depth": 1, "activation": "relu", "shortcuts": True, "init": "default"}
"""The options, other than `norm` and `width`, that modify a built-in architecture, with their defaults."""


@dataclass(frozen=True, kw_only=True)
class LigsRegulariser(Options):
    """Adds `weight` times (1 - LIGS) to the loss, where LIGS is the local input gradient similarity."""

    weight: float = option("The factor on 1 - LIGS", gt=0)
    noise: float = option("The standard deviation of LIGS's Gaussian perturbation", 0.01, gt=0, le=1)


@dataclass(frozen=True, kw_only=True)
class TrainOptions(Options):
    """How a network is trained, by gradient descent on the cross-entropy loss."""

    epochs: int = option("Passes over the training split", ge=1)
    batch: int = option("Images a step", 128, ge=2)
    lr: float = option("Learning rate at the start", 0.1, gt=0)
    momentum: float = option("The optimiser's momentum, which Adam calls beta 1", 0.9, ge=0, lt=1)
    weight_decay: float = option("On every parameter; an L2 penalty but under adamw", 5e-4, ge=0)
    schedule: Literal["cosine", "constant"] = option("How the learning rate falls, step by step", "cosine")
    augment: Augment = option("Random crops after padding by 4, and flips", "none")
    split: str = option("The images to train on", "train", min_length=1)
    precision: Literal["full", "mixed"] = option("float32, or bfloat16 by autocast; measures use float32", "full")
    optimizer: Literal["sgd", "adam", "adamw", "rmsprop"] = option("Any but sgd needs an lr of its own", "sgd")
    warmup: float = option("The epochs over which the learning rate first rises from zero", 0.0, ge=0)
    clip: float | None = option("The greatest norm of a step's gradient", None, gt=0)
    under: str | None = option("Train on what this condition makes of the images and labels", None, min_length=1)
    ligs: LigsRegulariser | None = option("Also train for stable input gradients: {weight: 1}", None)

    def __post_init__(self) -> None:
        if self.warmup > self.epochs:
            raise InputError(
                f"a warm-up of {self.warmup:g} epochs outlasts the training.",
                "Give it in epochs, not in steps.",
                code="warmup_too_long",
                where=("warmup",),
            )


@dataclass(frozen=True, kw_only=True)
class ModelOptions(Options):
    """How to get one network per seed: trained, loaded from a checkpoint, pretrained or derived."""

    architecture: str = option(
        "A built-in one such as resnet8; timm:NAME; torchvision:NAME; hf:NAME or hf:FOLDER; or file.py:function"
    )
    norm: NormName = option("Of a built-in architecture; group has 8 groups, or fewer if 8 do not fit", "batch")
    width: float = option("A factor on a built-in architecture's channels", 1.0, gt=0, le=64)
    depth: int = option("A factor on the blocks in each stage: resnet8 at depth 3 is resnet20", 1, ge=1, le=16)
    activation: ActivationName = option("Of a built-in architecture", "relu")
    shortcuts: bool = option("false takes the shortcuts out of a built-in ResNet", True)
    init: InitName = option("The initial weights: the architecture's own, He's normal ones, or Fixup", "default")
    tf32: bool = option("Let an NVIDIA GPU train and measure it in TF32, which is faster and has three digits", False)
    replica: int = option("Another number gives other initial weights and batches under the same seed", 0, ge=0)
    options: dict[str, Any] | None = option("Keyword arguments for an architecture that is not built in", None)
    features: str | None = option("The layer whose input a probe reads; by default the last linear one", None)
    train: TrainOptions | None = option("Train one network per seed", None)
    checkpoint: str | None = option("Load weights from this file; {seed} may stand in it", None, min_length=1)
    command: CommandOptions | None = option("A program of yours that writes the checkpoint for each seed", None)
    pretrained: bool = option("Use the weights that the library or your function gives the network", False)
    from_: str | None = option("The model that this one is derived from, and whose other options it has", None)
    unlearn: AnyUnlearningMethod | None = option("What is done to that model's network", None)
    apply: CustomDerivation | None = option("Or a function of yours that changes its weights", None)
    epoch: int | None = option("Take that model's network as it was after so many epochs", None, ge=0)
    data: DataOptions = option("This model's data; by default the plan's")
    seeds: tuple[int, ...] = option("This model's seeds, as a count or a list; by default the plan's", min_length=1)

    def __post_init__(self) -> None:
        self._freeze_arguments()
        self._check_architecture()
        self._check_architecture_tweaks()
        weight_sources = [key for key in ("train", "checkpoint", "pretrained") if getattr(self, key)]
        if len(weight_sources) != 1:
            if weight_sources:
                code = "several_weight_sources"
                problem = f"a model needs either {' or '.join(weight_sources[:2])}, not both."
            else:
                code = "no_weight_source"
                problem = "a model needs either train or checkpoint."
            remedy = "Write train: {epochs: 8} to train it, or checkpoint: FILE to load it."
            if not self.is_built_in:
                remedy += " For the weights that it comes with, write pretrained: true."
            raise InputError(problem, remedy, code=code)
        if self.replica and not self.train:
            raise InputError(
                '"replica" is for a model that is trained here.',
                "Remove it.",
                code="replica_without_training",
                where=("replica",),
            )

    def _check_architecture(self) -> None:
        """Check that the architecture exists, and that no option is set that does not apply to it."""
        library, colon, name = self.architecture.partition(":")
        if ".py" in self.architecture and library not in LIBRARIES:
            parse_function_reference(self.architecture, "architecture")
        elif not (self.is_built_in or (library in LIBRARIES and name)):
            remedy = suggest_choices(name if colon else library, ARCHITECTURES, "Built in")
            remedy += ' Others are named "timm:NAME", "torchvision:NAME", "hf:NAME", "hf:FOLDER" or "file.py:function".'
            raise InputError(
                f'"{self.architecture}" is not an architecture.',
                remedy,
                code="unknown_architecture",
                where=("architecture",),
            )
        if self.is_built_in:
            is_set = {"options": bool(self.options), "pretrained": self.pretrained}
        else:
            is_set = {"norm": self.norm != "batch", "width": self.width != 1}
            is_set |= dict.fromkeys(self.architecture_tweaks, True)
        inapplicable_keys = [key for key in is_set if is_set[key]]
        if inapplicable_keys:
            key = inapplicable_keys[0]
            problem = (
                f'"{key}" does not apply to {self.architecture}, which is{"" if self.is_built_in else " not"} built in.'
            )
            remedy = "Remove it." if self.is_built_in else 'Give what its function takes under "options:".'
            raise InputError(problem, remedy, code="option_not_for_architecture", where=(key,))

    def _check_architecture_tweaks(self) -> None:
        if not self.shortcuts and "resnet" not in self.architecture:
            raise InputError(
                f"{self.architecture} has no shortcuts.",
                'Remove "shortcuts".',
                code="architecture_has_no_shortcuts",
                where=("shortcuts",),
            )
        if self.init != "fixup":
            return
        if "resnet" not in self.architecture or "wide" in self.architecture or not self.shortcuts:
            problem = "Fixup is for ResNets that have their shortcuts, and are not of the wide kind."
            raise InputError(problem, 'Write "init: he".', code="fixup_needs_resnet", where=("init",))
        if self.norm != "none":
            raise InputError(
                "Fixup stands in the place of normalisation.",
                'Add "norm: none".',
                code="fixup_with_normalization",
                where=("init",),
            )

    @property
    def architecture_tweaks(self) -> dict[str, object]:
        """The options in `ARCHITECTURE_TWEAK_DEFAULTS` that differ from their defaults."""
        return {
            key: getattr(self, key)
            for key, default in ARCHITECTURE_TWEAK_DEFAULTS.items()
            if getattr(self, key) != default
        }

    @property
    def snapshot_epoch(self) -> int | None:
        """The epoch after which the weights are taken, or None if they are taken at the end of training."""
        return None if self.train and self.epoch == self.train.epochs else self.epoch

    @property
    def is_built_in(self) -> bool:
        return self.architecture in ARCHITECTURES

    def checkpoint_path(self, seed: int) -> str:
        """Return the checkpoint path for one seed. Variables and `~` in it are not expanded."""
        assert self.checkpoint
        return self.checkpoint.replace("{seed}", str(seed))

    @property
    def seeds_share_weights(self) -> bool:
        """Whether every seed uses, or is derived from, the same weights."""
        return not self.is_trained_by_plan and "{seed}" not in (self.checkpoint or "")

    @property
    def is_trained_by_plan(self) -> bool:
        """Whether running the plan trains this model (or its base model), in hypotest or through a command."""
        return bool(self.train or self.command)

    @property
    def derivation(self) -> AnyUnlearningMethod | CustomDerivation | None:
        """The operation that turns the base model's network into this model's, if there is one."""
        return self.unlearn or self.apply


def weights_key(model: ModelOptions, seed: int) -> Hashable:
    """Return a key that identifies where the weights of the model's network for one seed come from."""
    origin: Hashable = model.train or model.checkpoint or (model.architecture, HashableArguments(model.options or {}))
    if model.command:
        origin = model.command.identity_key, model.checkpoint
    return origin, None if model.seeds_share_weights else seed
