"""Build transformers models: causal language models, text and image classifiers, and segmentation models."""

import hashlib
import json
from typing import Any

import torch
from torch import nn

from hypotest.lab.data.dataset import Dataset
from hypotest.lab.hub import HubRepository
from hypotest.spec.data import HUB_OPTIONS, Normalize
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_list
from hypotest.spec.models import ModelOptions
from hypotest.spec.options import copy_arguments

_NO_NORMALIZATION = Normalize(mean=(0.0,), std=(1.0,))
_PREPROCESSOR_KEYS = ("do_rescale", "rescale_factor", "do_normalize", "image_mean", "image_std")


def build_from_transformers(
    model: ModelOptions, repository: HubRepository, data: Dataset | None, classes: int
) -> tuple[nn.Module, Normalize | None]:
    """Build an `hf:` architecture in float32.

    Whether it is a language model, an image classifier or a text classifier is inferred from `data`. If that is None,
    it is inferred from the plan and the model's configuration.

    Returns:
        The module, and the input normalisation that goes with it, or None to use the dataset's.
    """
    # `HUB_OPTIONS` tell `repository` which files to load, so they are not part of the model's configuration.
    options = {key: value for key, value in copy_arguments(model.options).items() if key not in HUB_OPTIONS}
    # A plan can ask for the published weights in two ways. With `options: {pretrained: true}`, training starts from
    # them. With the model's own `pretrained: true` (`model.pretrained`), they are used unchanged.
    loads_weights = options.pop("pretrained", False) or model.pretrained
    if data:
        takes_images = len(data.shape) == 3
        is_causal = bool(data.vocabulary_size)  # The size is 0 unless the labels are next tokens.
    else:
        takes_images = not (model.data.text or repository.is_causal)
        # The labels are next tokens if they refer to the outputs of a Hugging Face model, and the model is causal.
        is_causal = bool(model.data.label_defining_hub_model) and repository.is_causal
    if is_causal:
        head_type = "CausalLM"
    elif model.data.targets == "masks":
        head_type = "SemanticSegmentation"
    elif takes_images:
        head_type = "ImageClassification"
    else:
        head_type = "SequenceClassification"

    config, unused_kwargs = repository.load("AutoConfig", return_unused_kwargs=True, **options)
    unknown_options = unused_kwargs.keys() & options.keys()
    if unknown_options:
        raise InputError(
            f"the configuration of {model.architecture} has no option {format_list(sorted(unknown_options))}.",
            'Under "options", use only keys from the model\'s config.json.',
            code="unknown_key",
            where=("options",),
        )
    if not (model.pretrained or is_causal):
        config.num_labels = classes
    configure_model(
        config,
        is_text_classifier=head_type == "SequenceClassification",
        training_pad_token_id=data.records.pad_token_id if model.train and data and data.records else None,
    )
    if loads_weights:
        module = _load_pretrained(model, repository, f"AutoModelFor{head_type}", config)
    else:
        with repository.use_transformers() as library:
            module = getattr(library, f"AutoModelFor{head_type}").from_config(config, trust_remote_code=False).float()
    if not takes_images:
        return module, _NO_NORMALIZATION
    return module, _published_normalization(repository, model) if loads_weights else None


def configure_model(config: Any, *, is_text_classifier: bool, training_pad_token_id: int | None = None) -> None:
    """Turn off a model's cache of keys and values, and give a text classifier a padding id if it has none."""
    config.use_cache = config.get_text_config().use_cache = False
    if is_text_classifier and getattr(config, "pad_token_id", None) is None:
        # A decoder classifies from the last token that is not padding, so it needs a padding id. Only training batches
        # are ever padded. A model that is not trained gets the id -1, which matches no token.
        config.pad_token_id = -1 if training_pad_token_id is None else training_pad_token_id


def hash_model_config(repository: HubRepository) -> str:
    """Return a hash of the configuration and preprocessing that, besides the weights, determine a model's outputs."""
    config = repository.read_json("config.json")
    preprocessor = repository.read_json("preprocessor_config.json")
    relevant_config = {
        key: value for key, value in config.items() if key not in ("transformers_version", "_name_or_path")
    }
    text = json.dumps([relevant_config, [preprocessor.get(key) for key in _PREPROCESSOR_KEYS]], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def _load_pretrained(model: ModelOptions, repository: HubRepository, auto_class_name: str, config: Any) -> nn.Module:
    module, loading_info = repository.load(
        auto_class_name, config=config, dtype=torch.float32, output_loading_info=True, ignore_mismatched_sizes=True
    )
    uninitialised = sorted([*loading_info["missing_keys"], *(key for key, *_ in loading_info["mismatched_keys"])])
    if uninitialised and model.pretrained:
        raise InputError(
            f"{model.architecture} has no pretrained weights for {format_list(uninitialised, max_items=3)}, so these "
            "would keep their random initial values.",
            "Use a model that was trained for this type of data and labels. To fine-tune this one, replace "
            '"pretrained:" with "train:", and add options: {pretrained: true}.',
            code="missing_pretrained_weights",
        )
    assert isinstance(module, nn.Module)
    return module


def _published_normalization(repository: HubRepository, model: ModelOptions) -> Normalize | None:
    """Combine the image processor's rescaling and normalisation into one normalisation of pixels in [0, 1]."""
    settings = repository.read_json("preprocessor_config.json")
    is_normalised = settings.get("do_normalize", True)
    lacks_mean = is_normalised and not settings.get("image_mean")
    # With `rescale_offset`, as in EfficientNet, the processor also shifts the pixels, which is not reproduced here.
    if not settings or lacks_mean or settings.get("rescale_offset"):
        if model.data.normalize is None:
            raise InputError(
                f"cannot tell from the preprocessor_config.json of {model.architecture} how its images should be "
                "normalised.",
                'Add "normalize: {mean: [...], std: [...]}" to the data options, with the values that the model was '
                "trained with.",
                code="unknown_normalization",
            )
        return None
    # The processor multiplies pixel values from 0 to 255 by `rescale_factor`. Pixels here are in [0, 1], so the same
    # step multiplies them by 255 times that factor. Rounding makes this exactly 1 for the usual factor of 1/255.
    scale = round(255 * (settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1), 9)
    mean_and_std = (settings["image_mean"], settings["image_std"]) if is_normalised else (0, 1)
    mean, std = (
        tuple((torch.tensor(values, dtype=torch.float64).flatten() / scale).tolist()) for values in mean_and_std
    )
    return Normalize(mean=mean, std=std)
