"""Options of a data set."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Literal

from hypotest.spec.errors import InputError, suggest_choices
from hypotest.spec.functions import is_function_reference, parse_function_reference
from hypotest.spec.options import HashableArguments, Options, internal_option, option

HUB_PREFIX = "hf:"
"""The prefix that marks a transformers model, whether it is on the Hugging Face Hub or in a local folder."""
HUB_OPTIONS = ("revision", "subfolder", "cache_dir", "local_files_only", "force_download", "token", "proxies")
"""The options that locate the files of a transformers model. All other options change its configuration."""

BUILT_IN_DATASETS = {
    "digits": "scikit-learn's 8x8 digits: 1,200 training and 597 test images, with no download",
    "cifar10": "CIFAR-10; a download of 170 MB",
    "cifar100": "CIFAR-100; 169 MB",
    "mnist": "MNIST; 12 MB",
    "fashion_mnist": "Fashion-MNIST; 31 MB",
    "svhn": "SVHN without its extra images; 246 MB",
    "tiny_imagenet": "Tiny-ImageNet, tested on its validation split; 248 MB",
}

Augment = Literal["none", "crop", "flip", "crop_flip"]
AUGMENTATIONS: dict[Augment, str] = {
    "none": "no augmentation",
    "crop": "random crops after padding by 4",
    "flip": "random flips",
    "crop_flip": "random flips and random crops after padding by 4",
}
"""How the report describes each augmentation."""


@dataclass(frozen=True, kw_only=True)
class Normalize(Options):
    """The mean and standard deviation with which each input channel is normalised."""

    mean: tuple[float, ...] = option("One value a channel, for pixels in [0, 1]", min_length=1)
    std: tuple[float, ...] = option("One value a channel, for pixels in [0, 1]", min_length=1)

    def __post_init__(self) -> None:
        if min(self.std) <= 0:
            raise InputError(
                "std must be above 0.",
                "Give the spread of each channel, such as 0.25.",
                code="std_not_positive",
                where=("std",),
            )

    def check_pixel_scale(self) -> None:
        """Raise `InputError` if the values appear to be meant for pixels in [0, 255] instead of [0, 1]."""
        if max(*self.mean, *self.std) > 2:
            raise InputError(
                "these values look like 8-bit pixel levels, but pixels reach the network in [0, 1].",
                "Divide mean and std by 255; a plan may write 125.3/255.",
                code="normalize_in_pixel_levels",
                where=("normalize",),
            )


@dataclass(frozen=True, kw_only=True)
class DataOptions(Options):
    """Where a data set comes from, and how its examples are prepared."""

    name: str | None = option("A well-known data set; beside a path or function, what the report calls the data", None)
    path: str | None = option("A file or folder of data, relative to the plan", None, min_length=1)
    function: str | None = option("file.py:function, which returns the training and the test Dataset", None)
    options: dict[str, Any] | None = option("Keyword arguments for the function", None)
    image: str | None = option("The column or array of images, where it cannot be told", None)
    label: str | None = option("The column or array of labels, where it cannot be told; fine or coarse", None)
    text: tuple[str, ...] | None = option(
        "The column of texts in a JSON Lines, CSV or Parquet file; two columns for pairs", None, min_length=1
    )
    tokenizer: str | None = option("hf:NAME, for texts; by default the model's own", None)
    truncate: int | None = option(
        "Cut longer texts to so many tokens: a prompt keeps its end, others their start", None, ge=2
    )
    labels_of: str | None = option(
        "hf:NAME, whose tokens or class names the labels are; by default a pretrained hf: model's own", None
    )
    size: tuple[int, ...] | None = option("The images' size in pixels: one number, or [height, width]", None)
    resize: int | Literal["stretch"] | None = option(
        "The shorter side before the centre is cropped to size, or stretch; by default just enough to cover it", None
    )
    interpolation: Literal["bilinear", "bicubic", "lanczos", "nearest"] = option("How images are resized", "bilinear")
    channels: int | None = option("1 for greyscale or 3 for colour; by default colour if any image has it", None)
    values: Literal["pixels", "numbers"] | None = option(
        "Whether arrays hold levels to divide by 255, or numbers to use as they are; by default only 8-bit and "
        "16-bit images are scaled",
        None,
    )
    test_share: float | None = option(
        "The share to test on, of data that comes undivided; 0.2. With 1, a checkpoint is tested on all",
        None,
        gt=0,
        le=1,
    )
    normalize: Literal["none"] | Normalize | None = option(
        "{mean, std} or none; by default the training images' own", None
    )
    guesses_scale: bool = internal_option(True)
    """Whether float images with values up to 255 are divided by 255. Plans locked before format 3 do so."""
    hub_options: dict[str, Any] | None = internal_option(None)
    """The model's `HUB_OPTIONS`, under the keys `tokenizer` and `labels_of` if those default to the model."""

    def __post_init__(self) -> None:
        self._freeze_arguments()
        object.__setattr__(self, "hub_options", HashableArguments(self.hub_options) if self.hub_options else None)
        self._check_location()
        self._check_size()
        self._check_text()
        if self.channels not in (None, 1, 3):
            raise InputError(
                f"channels cannot be {self.channels}.",
                "Write 1 or 3.",
                code="invalid_channel_count",
                where=("channels",),
            )
        # Custom data may not be pixels at all, so it is checked later, after it has been read.
        if isinstance(self.normalize, Normalize) and self.built_in_name:
            self.normalize.check_pixel_scale()

    @property
    def built_in_name(self) -> str | None:
        """The key in `BUILT_IN_DATASETS` that `name` matches, ignoring case and punctuation. None for custom data."""
        if self.path or self.function or not self.name:
            return None
        return {_normalize_name(name): name for name in BUILT_IN_DATASETS}.get(_normalize_name(self.name))

    @property
    def title(self) -> str:
        """The name by which reports and messages refer to the data."""
        return str(self.name or self.path or self.function)

    @property
    def content_key(self) -> Hashable:
        """A key made of every option that decides which examples and labels are read."""
        return replace(self, name=self.built_in_name, normalize=None)

    def _check_location(self) -> None:
        """Check that the data comes from one place: a path, a function or a built-in data set."""
        if self.path and self.function:
            raise InputError(
                "the data has both a path and a function.",
                'Give the function its path under "options:".',
                code="data_path_and_function",
            )
        if self.function is not None:
            parse_function_reference(self.function, "function")
        elif self.options:
            raise InputError(
                '"options" are for a function, and the data has none.',
                "Remove them.",
                code="option_has_no_effect",
                where=("options",),
            )
        if self.path or self.function:
            return
        if not self.built_in_name:
            custom_example = (
                f'function: "{self.name}"' if is_function_reference(self.name or "") else "path: FILE_OR_FOLDER"
            )
            # A name with a slash is a path or a repository, so no similar name is suggested for it.
            suggestion = suggest_choices("" if "/" in str(self.name) else self.name, BUILT_IN_DATASETS, "Built in")
            raise InputError(
                f'"{self.name}" is not a built-in data set.' if self.name else "the data has neither name nor path.",
                f"{suggestion} For your own data, write data: {{{custom_example}}}.",
                code="unknown_dataset",
            )
        if self.image or (self.label and self.built_in_name != "cifar100"):
            raise InputError(
                "a built-in data set has no columns to choose.",
                "Remove image and label.",
                code="column_for_built_in_data",
            )

    def with_hub_model_defaults(
        self, architecture: str, options: dict[str, Any] | None, *, has_pretrained_head: bool
    ) -> "DataOptions":
        """Return a copy in which `tokenizer` and `labels_of` default to the given transformers model.

        `labels_of` is filled in only if the model keeps its pretrained output layer, which fixes the label order.
        """
        is_needed = {"tokenizer": bool(self.text), "labels_of": has_pretrained_head}
        missing_keys = [key for key in is_needed if is_needed[key] and not getattr(self, key)]
        location_options = {key: value for key, value in (options or {}).items() if key in HUB_OPTIONS}
        defaults: dict[str, Any] = dict.fromkeys(missing_keys, architecture)
        return replace(
            self, **defaults, hub_options=dict.fromkeys(missing_keys, location_options) if location_options else None
        )

    def _check_text(self) -> None:
        """Check the options for text data, and that they are not mixed with options for images."""
        for key in ("tokenizer", "labels_of"):
            name = getattr(self, key)
            if name is not None and not name.startswith(HUB_PREFIX):
                raise InputError(
                    f'"{name}" is no transformers model.',
                    f'Write "{HUB_PREFIX}{name}".',
                    code="missing_hub_prefix",
                    where=(key,),
                )
        if not self.text:
            for key in ("tokenizer", "truncate"):
                if getattr(self, key):
                    raise InputError(
                        f'"{key}" is for texts, and the data has none.',
                        "Add text: COLUMN.",
                        code="text_option_without_text",
                        where=(key,),
                    )
            return
        for key in ("image", "size", "channels", "values", "function"):
            if getattr(self, key):
                raise InputError(
                    f'"{key}" does not go with "text".', "Remove one.", code="image_option_with_text", where=(key,)
                )
        if not self.path or len(self.text) > 2 or isinstance(self.normalize, Normalize):
            remedy = "Write data: {path: FILE, text: COLUMN, label: COLUMN}, without normalize."
            raise InputError(
                "texts come from one or two columns of a file.", remedy, code="invalid_text_data", where=("text",)
            )

    def _check_size(self) -> None:
        """Check `size` and `resize`, and store `size` as (height, width)."""
        if self.size is None:
            if self.resize is not None or self.interpolation != "bilinear":
                raise InputError(
                    '"resize" and "interpolation" need a "size".',
                    "Write, say, {resize: 256, size: 224}.",
                    code="resize_without_size",
                )
            return
        if len(self.size) not in (1, 2) or not all(1 <= side <= 8192 for side in self.size):
            remedy = "Write one number, or [height, width], from 1 to 8192. The channels have an option of their own."
            raise InputError(
                f"{list(self.size)} is not a size of images.", remedy, code="invalid_image_size", where=("size",)
            )
        object.__setattr__(self, "size", (self.size[0], self.size[-1]))  # A single number serves as both.
        if isinstance(self.resize, int) and not max(self.size) <= self.resize <= 8192:
            problem = f"an image resized to {self.resize} cannot be cropped to {max(self.size)}."
            raise InputError(
                problem, "Give resize a value from size up to 8192.", code="resize_out_of_range", where=("resize",)
            )


def _normalize_name(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
