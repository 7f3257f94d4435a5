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
        f"resnet{depth}": (
            f"The CIFAR ResNet of He et al. with {depth} layers, 16 to 64 channels and parameter-free shortcuts"
        )
        for depth in (8, 20, 32, 44, 56)
    },
    "small_resnet": (
        "A ResNet with four stages of two basic blocks, 32 to 256 channels, and 1x1 convolutions on the shortcuts"
    ),
    "small_resnet64": "small_resnet with a fifth stage of 512 channels, for 64x64 images",
    "resnet18": (
        "ResNet-18 for small images, with a 3x3 first convolution and no max-pooling. For the ImageNet version, use "
        "torchvision:resnet18"
    ),
    "resnet50": "ResNet-50 (bottleneck blocks) for small images, with a 3x3 first convolution and no max-pooling",
    "wide_resnet": "The wide ResNet WRN-16-8, with dropout 0.3",
    "wide_resnet28": "The wide ResNet WRN-28-10, with dropout 0.3",
    **{
        f"vgg{depth}": f"The convolutions of VGG-{depth}, each followed by a normalisation layer"
        for depth in (11, 13, 16, 19)
    },
    "simple_cnn": "Three blocks of convolution, normalisation, ReLU and max-pooling, with 64, 128 and 256 channels",
}
"""The built-in architectures, each with its description for the reference documentation."""
LIBRARIES = ("timm", "torchvision", "hf")
"""The libraries from which an architecture can be taken, as in `timm:NAME`."""
NormName = Literal["batch", "group", "layer", "instance", "none"]
ActivationName = Literal["relu", "leaky_relu", "elu", "selu", "gelu", "silu", "softplus", "tanh"]
InitName = Literal["default", "he", "fixup"]

ARCHITECTURE_TWEAK_DEFAULTS = {"depth": 1, "activation": "relu", "shortcuts": True, "init": "default"}
"""The default of each option that modifies a built-in architecture, except for `norm` and `width`."""


@dataclass(frozen=True, kw_only=True)
class LigsRegulariser(Options):
    """Adds `weight` times (1 - LIGS) to the loss, where LIGS is the local input gradient similarity.

    That is the cosine similarity between the input gradients at an image and at a noisy copy of it.
    """

    weight: float = option("The weight of the term 1 - LIGS in the loss", gt=0)
    noise: float = option("The standard deviation of the Gaussian noise with which LIGS is computed", 0.01, gt=0, le=1)


@dataclass(frozen=True, kw_only=True)
class TrainOptions(Options):
    """How a network is trained, by gradient descent on the cross-entropy loss."""

    epochs: int = option("The number of passes over the training split", ge=1)
    batch: int = option("The batch size", 128, ge=2)
    lr: float = option("The initial learning rate", 0.1, gt=0)
    momentum: float = option("The momentum of the optimiser. For adam and adamw it is beta 1", 0.9, ge=0, lt=1)
    weight_decay: float = option(
        "The weight decay on all parameters. It is decoupled for adamw, and an L2 penalty for the other optimisers",
        5e-4,
        ge=0,
    )
    schedule: Literal["cosine", "constant"] = option(
        "The learning rate schedule, which is updated after every step", "cosine"
    )
    augment: Augment = option("The augmentation: random crops after padding by 4 pixels, random flips, or both", "none")
    split: str = option("The split to train on", "train", min_length=1)
    precision: Literal["full", "mixed"] = option(
        "Whether to train in float32 (full) or with bfloat16 autocast (mixed). Measures are always computed in float32",
        "full",
    )
    optimizer: Literal["sgd", "adam", "adamw", "rmsprop"] = option(
        'The optimiser. For any other than sgd, set "lr" too', "sgd"
    )
    warmup: float = option("The number of epochs over which the learning rate rises from zero at the start", 0.0, ge=0)
    clip: float | None = option("The norm to which the gradient is clipped. By default it is not clipped", None, gt=0)
    under: str | None = option(
        "A condition that is applied to the training examples and labels, such as an attack for adversarial training",
        None,
        min_length=1,
    )
    ligs: LigsRegulariser | None = option(
        "Adds a regulariser that keeps input gradients stable (local input gradient similarity), as in {weight: 1}",
        None,
    )

    def __post_init__(self) -> None:
        if self.warmup > self.epochs:
            raise InputError(
                f'"warmup" is {self.warmup:g} epochs, which is longer than the whole training ("epochs: '
                f'{self.epochs}").',
                'Give "warmup" in epochs, not in steps.',
                code="warmup_too_long",
                where=("warmup",),
            )

    @property
    def condition_name(self) -> str | None:
        """The condition that is applied to the training examples, such as the attack of adversarial training."""
        return self.under


@dataclass(frozen=True, kw_only=True)
class ModelOptions(Options):
    """A model gives one network per seed, which is trained, loaded from a checkpoint, pretrained or derived."""

    architecture: str = option(
        "The architecture: a built-in one such as resnet8, timm:NAME, torchvision:NAME, hf:NAME, hf:FOLDER, or your "
        "own as file.py:function"
    )
    norm: NormName = option(
        "The type of normalisation layer in a built-in architecture. group uses 8 groups, or fewer if 8 does not "
        "divide the channels",
        "batch",
    )
    width: float = option("A multiplier for the number of channels in a built-in architecture", 1.0, gt=0, le=64)
    depth: int = option(
        "A multiplier for the number of blocks in each stage of a built-in architecture. For example, resnet8 at "
        "depth 3 is resnet20",
        1,
        ge=1,
        le=16,
    )
    activation: ActivationName = option("The activation function of a built-in architecture", "relu")
    shortcuts: bool = option("Whether a built-in ResNet keeps its shortcut connections", True)
    init: InitName = option(
        "How the weights of a built-in architecture are initialised: in its own way (default), by He normal "
        "initialisation (he), or by Fixup (fixup)",
        "default",
    )
    tf32: bool = option(
        "Whether an NVIDIA GPU may use TF32 to train and measure the model. TF32 is faster, but has only about three "
        "significant digits",
        False,
    )
    replica: int = option(
        "A number that tells independent copies of a model apart. With the same seed, another replica gets other "
        "initial weights and batches",
        0,
        ge=0,
    )
    options: dict[str, Any] | None = option("Keyword arguments for an architecture that is not built in", None)
    features: str | None = option(
        "The layer whose input is used as the network's features, for example by a probe. By default it is the last "
        "linear layer",
        None,
    )
    train: TrainOptions | None = option("The settings with which hypotest trains one network per seed", None)
    checkpoint: str | None = option(
        "The file from which the weights are loaded. {seed} in the path is replaced by the seed", None, min_length=1
    )
    command: CommandOptions | None = option("Your own program, which writes the checkpoint for each seed", None)
    pretrained: bool = option("Whether to use the weights that the library or your function provides", False)
    from_: str | None = option("The base model from which this model is derived. Its other options are inherited", None)
    unlearn: AnyUnlearningMethod | None = option(
        "The unlearning method that is applied to the base model's network", None
    )
    apply: CustomDerivation | None = option(
        "Your own function, which changes the weights of the base model's network", None
    )
    epoch: int | None = option("Take the base model's network as it was after this many epochs of training", None, ge=0)
    data: DataOptions = option('The data of this model. By default it is the plan\'s "data"')
    seeds: tuple[int, ...] = option(
        'The seeds of this model, as a count or a list. By default they are the plan\'s "seeds"', min_length=1
    )

    def __post_init__(self) -> None:
        self._make_options_hashable()  # This replaces the dict in the field `options` by a hashable one.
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
                remedy += " To use its pretrained weights, write pretrained: true."
            raise InputError(problem, remedy, code=code)
        if self.replica and not self.train:
            raise InputError(
                '"replica" applies only to a model that has "train".',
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
            remedy = suggest_choices(name if colon else library, ARCHITECTURES, "The built-in architectures are")
            remedy += (
                ' Other architectures are written as "timm:NAME", "torchvision:NAME", "hf:NAME", "hf:FOLDER" or '
                '"file.py:function".'
            )
            raise InputError(
                f'"{self.architecture}" is not a known architecture.',
                remedy,
                code="unknown_architecture",
                where=("architecture",),
            )
        if self.is_built_in:
            is_set_by_inapplicable_key = {"options": bool(self.options), "pretrained": self.pretrained}
        else:
            is_set_by_inapplicable_key = {"norm": self.norm != "batch", "width": self.width != 1}
            is_set_by_inapplicable_key |= dict.fromkeys(self.architecture_tweaks, True)
        inapplicable_keys = [key for key, is_set in is_set_by_inapplicable_key.items() if is_set]
        if inapplicable_keys:
            key = inapplicable_keys[0]
            problem = (
                f'"{key}" does not apply to {self.architecture}, which is{"" if self.is_built_in else " not"} built in.'
            )
            remedy = (
                "Remove it." if self.is_built_in else 'Remove it. Arguments for this architecture go under "options:".'
            )
            raise InputError(problem, remedy, code="option_not_for_architecture", where=(key,))

    def _check_architecture_tweaks(self) -> None:
        if not self.shortcuts and "resnet" not in self.architecture:
            raise InputError(
                f"{self.architecture} has no shortcuts to remove.",
                'Remove "shortcuts".',
                code="architecture_has_no_shortcuts",
                where=("shortcuts",),
            )
        if self.init != "fixup":
            return
        if "resnet" not in self.architecture or "wide" in self.architecture or not self.shortcuts:
            problem = '"init: fixup" works only for ResNets that have shortcuts, and not for wide ResNets.'
            raise InputError(problem, 'Write "init: he".', code="fixup_needs_resnet", where=("init",))
        if self.norm != "none":
            raise InputError(
                f'"init: fixup" is for networks without normalisation layers, but this model has "norm: {self.norm}".',
                'Write "norm: none".',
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
    def is_snapshot(self) -> bool:
        """Whether the model's networks are saved during its base's training, and so need no training of their own."""
        return bool(self.from_) and not self.derivation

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
    weights_from: Hashable = (
        model.train or model.checkpoint or (model.architecture, HashableArguments(model.options or {}))
    )
    if model.command:
        command_line_and_options = model.command.identity_key
        weights_from = command_line_and_options, model.checkpoint
    seed_of_weights = None if model.seeds_share_weights else seed
    return weights_from, seed_of_weights
