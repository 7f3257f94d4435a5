"""Options of a data set."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Literal

from hypotest.spec.errors import InputError, suggest_choices
from hypotest.spec.functions import is_function_reference, parse_function_reference
from hypotest.spec.options import HashableArguments, Options, internal_option, option
from hypotest.spec.targets import TargetTypeName

HUB_PREFIX = "hf:"
"""The prefix that marks a transformers model, whether it is on the Hugging Face Hub or in a local folder."""
HUB_OPTIONS = ("revision", "subfolder", "cache_dir", "local_files_only", "force_download", "token", "proxies")
"""The options that locate the files of a transformers model. All other options change its configuration."""

BUILT_IN_DATASETS = {
    "digits": "scikit-learn's 8x8 digits: 1,200 training and 597 test images, with no download",
    "cifar10": "CIFAR-10 (a download of 170 MB)",
    "cifar100": "CIFAR-100 (a download of 169 MB)",
    "mnist": "MNIST (a download of 12 MB)",
    "fashion_mnist": "Fashion-MNIST (a download of 31 MB)",
    "svhn": "SVHN without its extra images (a download of 246 MB)",
    "tiny_imagenet": "Tiny-ImageNet, whose validation split is used as the test set (a download of 248 MB)",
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

    mean: tuple[float, ...] = option("The mean of each channel, for pixels in [0, 1]", min_length=1)
    std: tuple[float, ...] = option("The standard deviation of each channel, for pixels in [0, 1]", min_length=1)

    def __post_init__(self) -> None:
        if min(self.std) <= 0:
            raise InputError(
                f'every value of "std" must be above 0, but one is {min(self.std):g}.',
                "Give the standard deviation of each channel, such as 0.25.",
                code="std_not_positive",
                where=("std",),
            )

    def check_pixel_scale(self) -> None:
        """Raise `InputError` if the values appear to be meant for pixels in [0, 255] instead of [0, 1]."""
        if max(*self.mean, *self.std) > 2:
            raise InputError(
                'the values under "normalize" look like 8-bit pixel levels, but they are applied to pixels in [0, 1].',
                'Divide "mean" and "std" by 255. A plan may contain fractions, such as 125.3/255.',
                code="normalize_in_pixel_levels",
                where=("normalize",),
            )


@dataclass(frozen=True, kw_only=True)
class DataOptions(Options):
    """Where a data set comes from, and how its examples are prepared."""

    name: str | None = option(
        'The name of a built-in data set. With "path" or "function", it is only the name by which the report calls '
        "the data",
        None,
    )
    path: str | None = option("The file or folder that holds the data, relative to the plan", None, min_length=1)
    function: str | None = option(
        "Your function, as file.py:function, which returns the training and the test Dataset", None
    )
    options: dict[str, Any] | None = option("Keyword arguments that are passed to the function", None)
    image: str | None = option(
        "The column or array that holds the images. It is needed only if hypotest cannot tell which one it is", None
    )
    label: str | None = option(
        "The column or array that holds the labels, if hypotest cannot tell which one it is. For CIFAR-100, it is "
        "fine or coarse",
        None,
    )
    targets: TargetTypeName = option(
        "What a network is to predict: a class for each example (classes), one or more numbers for a regression "
        "(numbers), or a class for each pixel for a segmentation (masks)",
        "classes",
    )
    ignore: int | None = option("The value in the masks that marks pixels without a class, such as 255", None)
    text: tuple[str, ...] | None = option(
        "The column that holds the texts in a JSON Lines, CSV or Parquet file. For pairs of texts, list two columns",
        None,
        min_length=1,
    )
    tokenizer: str | None = option("The tokenizer for the texts, as hf:NAME. By default it is the model's own", None)
    truncate: int | None = option(
        "The largest number of tokens in a text. A longer prompt keeps its end, and any other text keeps its start",
        None,
        ge=2,
    )
    choices: str | tuple[str, ...] | None = option(
        "The answers among which a language model chooses: the column that lists them for each row, a list of the "
        "answers themselves, or a list of columns with one answer each",
        None,
        min_length=1,
    )
    chat: bool = option(
        "Whether the tokenizer's chat template is applied to the texts, which may then also be lists of messages", False
    )
    cluster: str | None = option(
        "The column or array that groups examples that are not independent, such as the prompts that are made from "
        "one template. The analysis then counts whole clusters",
        None,
        min_length=1,
    )
    labels_of: str | None = option(
        "The model whose tokens or class names the labels refer to, as hf:NAME. By default it is the model itself, if "
        "that is a pretrained hf: model",
        None,
    )
    size: tuple[int, ...] | None = option(
        "The size in pixels to which images are resized and cropped: one number, or [height, width]", None
    )
    resize: int | Literal["stretch"] | None = option(
        'The length to which the shorter side is resized before the centre is cropped to "size", or stretch to resize '
        'without cropping. By default, the image is resized just enough to cover "size"',
        None,
    )
    interpolation: Literal["bilinear", "bicubic", "lanczos", "nearest"] = option(
        "The interpolation method with which images are resized", "bilinear"
    )
    channels: int | None = option(
        "The number of image channels: 1 for greyscale or 3 for colour. By default it is 3 if any image has colour",
        None,
    )
    values: Literal["pixels", "numbers"] | None = option(
        "What the arrays hold: pixel levels, which are divided by 255 (pixels), or numbers that are used as they are "
        "(numbers). By default, only 8-bit and 16-bit images are scaled",
        None,
    )
    test_share: float | None = option(
        "The fraction of the examples to use as the test set, if the data has no splits of its own. The default is "
        "0.2. With 1, a checkpoint is tested on all examples",
        None,
        gt=0,
        le=1,
    )
    normalize: Literal["none"] | Normalize | None = option(
        "How the inputs are normalised: {mean: [...], std: [...]} or none. By default, the mean and standard "
        "deviation of the training set are used",
        None,
    )
    divides_float_images_by_255: bool = internal_option(True, stored_as="guesses_scale")
    """Whether float images with values up to 255 are divided by 255. Plans locked before format 3 do so."""
    hub_options: dict[str, Any] | None = internal_option(None)
    """The `HUB_OPTIONS` with which to load `tokenizer` and `labels_of`, if these were filled in from the model.

    For example, `{"tokenizer": {"revision": "v2"}}` loads the tokenizer from the same revision as the model.
    """

    def __post_init__(self) -> None:
        # The two dicts, `options` and `hub_options`, are made hashable so that this frozen dataclass is too.
        self._make_options_hashable()
        object.__setattr__(self, "hub_options", HashableArguments(self.hub_options) if self.hub_options else None)
        self._check_location()
        self._check_size()
        self._check_text()
        self._check_targets()
        if self.channels not in (None, 1, 3):
            raise InputError(
                f'"channels" must be 1 or 3, but is {self.channels}.',
                "Write 1 for greyscale or 3 for colour.",
                code="invalid_channel_count",
                where=("channels",),
            )
        # Custom data may not be pixels at all, so it is checked later, after it has been read.
        if isinstance(self.normalize, Normalize) and self.built_in_name:
            self.normalize.check_pixel_scale()

    @property
    def resizes_before_cropping(self) -> bool:
        """Whether the plan gives a length to which the shorter side is scaled before the centre is cropped."""
        return isinstance(self.resize, int)

    @property
    def label_defining_hub_model(self) -> str | None:
        """The Hugging Face model, as hf:NAME, whose tokens or class names the labels refer to, if any.

        This is a more descriptive name for the plan's key `labels_of`.
        """
        return self.labels_of

    @property
    def built_in_name(self) -> str | None:
        """The key in `BUILT_IN_DATASETS` that `name` matches, ignoring case and punctuation. None for custom data."""
        if self.path or self.function or not self.name:
            return None
        names_by_spelling = {_lowercase_alphanumerics(name): name for name in BUILT_IN_DATASETS}
        return names_by_spelling.get(_lowercase_alphanumerics(self.name))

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
                'Keep one of them. If the function needs the path, pass it under "options:".',
                code="data_path_and_function",
            )
        if self.function is not None:
            parse_function_reference(self.function, key="function")  # Raises unless it has the form file.py:function.
        elif self.options:
            raise InputError(
                '"options" holds the arguments of a function, but the data has no "function".',
                'Remove "options".',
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
            suggestion = suggest_choices(
                "" if "/" in str(self.name) else self.name, BUILT_IN_DATASETS, "The built-in data sets are"
            )
            raise InputError(
                f'"{self.name}" is not a built-in data set.'
                if self.name
                else 'the data has no "name", "path" or "function".',
                f"{suggestion} For your own data, write data: {{{custom_example}}}.",
                code="unknown_dataset",
            )
        if self.image or (self.label and self.built_in_name != "cifar100"):
            raise InputError(
                '"image" and "label" choose columns, but a built-in data set has no columns to choose from.',
                'Remove "image" and "label".',
                code="column_for_built_in_data",
            )

    def with_hub_model_defaults(
        self, architecture: str, options: dict[str, Any] | None, *, has_pretrained_head: bool
    ) -> "DataOptions":
        """Return a copy in which `tokenizer` and `labels_of` default to the given transformers model.

        `architecture` is the model's name as hf:NAME, and `options` are the keyword arguments with which it is loaded.
        `labels_of` is filled in only if the model keeps its pretrained output layer, which fixes the label order.
        """
        is_needed_by_key = {"tokenizer": bool(self.text), "labels_of": has_pretrained_head}
        missing_keys = [key for key, is_needed in is_needed_by_key.items() if is_needed and not getattr(self, key)]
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
                    f'"{key}" must name a transformers model as {HUB_PREFIX}NAME, but is "{name}".',
                    f'Write "{HUB_PREFIX}{name}".',
                    code="missing_hub_prefix",
                    where=(key,),
                )
        if not self.text:
            for key in ("tokenizer", "truncate", "choices", "chat"):
                if getattr(self, key):
                    raise InputError(
                        f'"{key}" applies only to texts, but the data has no "text".',
                        f'Add text: COLUMN, or remove "{key}".',
                        code="text_option_without_text",
                        where=(key,),
                    )
            return
        for key in ("image", "size", "channels", "values", "function"):
            if getattr(self, key):
                raise InputError(
                    f'"{key}" cannot be combined with "text".',
                    "Remove one of the two.",
                    code="image_option_with_text",
                    where=(key,),
                )
        if not self.path or len(self.text) > 2 or isinstance(self.normalize, Normalize):
            remedy = "Write data: {path: FILE, text: COLUMN, label: COLUMN}, without normalize."
            raise InputError(
                'text data needs a "path" and one or two columns under "text", and cannot be normalised.',
                remedy,
                code="invalid_text_data",
                where=("text",),
            )
        if self.chat and (self.truncate or len(self.text) > 1):
            raise InputError(
                '"chat" cannot be combined with "truncate", which would cut off part of the chat template, or with '
                "pairs of texts.",
                "Shorten or join the texts in the file instead.",
                code="invalid_text_data",
                where=("chat",),
            )

    def _check_targets(self) -> None:
        """Check that the data can have the type of targets that it declares."""
        if self.ignore is not None and self.targets != "masks":
            raise InputError(
                '"ignore" applies only to masks.',
                'Add "targets: masks", or remove "ignore".',
                code="option_has_no_effect",
                where=("ignore",),
            )
        if (self.built_in_name and self.targets != "classes") or (self.text and self.targets == "masks"):
            raise InputError(
                f"{self.built_in_name or 'text data'} has no {self.targets} as targets.",
                'Remove "targets", or give data of your own under "path" or "function".',
                code="wrong_target_type",
                where=("targets",),
            )

    def _check_size(self) -> None:
        """Check `size` and `resize`, and store `size` as (height, width)."""
        if self.size is None:
            if self.resize is not None or self.interpolation != "bilinear":
                raise InputError(
                    '"resize" and "interpolation" have no effect without "size".',
                    'Add "size", as in {resize: 256, size: 224}.',
                    code="resize_without_size",
                )
            return
        if len(self.size) not in (1, 2) or not all(1 <= side <= 8192 for side in self.size):
            remedy = (
                "Write one number, or [height, width], each from 1 to 8192. The number of channels goes under "
                '"channels".'
            )
            raise InputError(
                f"{list(self.size)} is not a valid image size.", remedy, code="invalid_image_size", where=("size",)
            )
        object.__setattr__(self, "size", (self.size[0], self.size[-1]))  # A single number serves as both.
        if isinstance(self.resize, int) and not max(self.size) <= self.resize <= 8192:
            problem = f'"resize" must be from {max(self.size)} (the size of the crop) to 8192, but is {self.resize}.'
            raise InputError(
                problem,
                'Give "resize" a value in that range, or remove it.',
                code="resize_out_of_range",
                where=("resize",),
            )


def _lowercase_alphanumerics(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
