"""Networks from transformers: causal language models, text classifiers and image classifiers."""

import hashlib
import json
from typing import Any

import torch
from torch import nn

from hypotest.lab.data.dataset import Dataset
from hypotest.lab.hub import Repository
from hypotest.spec.data import HUB_OPTIONS, Normalize
from hypotest.spec.errors import InputError
from hypotest.spec.models import Model
from hypotest.spec.options import arguments
from hypotest.spec.wording import listing

_AS_IT_IS = Normalize(mean=(0.0,), std=(1.0,))
_PIXEL_KEYS = ("do_rescale", "rescale_factor", "do_normalize", "image_mean", "image_std")


def from_transformers(
    model: Model, repository: Repository, data: Dataset | None, classes: int
) -> tuple[nn.Module, Normalize | None]:
    """The module in float32, and its published normalisation. Without `data`, the plan tells the task."""
    options = {key: value for key, value in arguments(model.options).items() if key not in HUB_OPTIONS}
    is_loaded = options.pop("pretrained", False) or model.pretrained
    takes_images = len(data.shape) == 3 if data else not (model.data.text or repository.is_causal)
    is_causal = bool(data.vocabulary) if data else bool(model.data.labels_of) and repository.is_causal
    task = "CausalLM" if is_causal else "ImageClassification" if takes_images else "SequenceClassification"
    config, unknown = repository.load("AutoConfig", return_unused_kwargs=True, **options)
    if unknown := unknown.keys() & options.keys():
        problem = f"the configuration of {model.architecture} has no option {listing(sorted(unknown))}."
        raise InputError(problem, "Give keys of its config.json.", where=("options",))
    if not (model.pretrained or is_causal):
        config.num_labels = classes
    config.use_cache = config.get_text_config().use_cache = False
    if task == "SequenceClassification" and getattr(config, "pad_token_id", None) is None:
        # Decoders score the last token that is no padding. Only batches of training are ever padded.
        config.pad_token_id = data.records.pad if model.train and data and data.records else -1
    if is_loaded:
        module = _loaded(model, repository, f"AutoModelFor{task}", config)
    else:
        with repository.loading() as library:
            module = getattr(library, f"AutoModelFor{task}").from_config(config, trust_remote_code=False).float()
    return module, _published(repository, model) if takes_images and is_loaded else None if takes_images else _AS_IT_IS


def settings_of(repository: Repository) -> str:
    """The digest of what decides a model's outputs beside its weights."""
    config, pixels = repository.settings("config.json"), repository.settings("preprocessor_config.json")
    kept = {key: value for key, value in config.items() if key not in ("transformers_version", "_name_or_path")}
    text = json.dumps([kept, [pixels.get(key) for key in _PIXEL_KEYS]], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def _loaded(model: Model, repository: Repository, loader: str, config: Any) -> nn.Module:
    module, found = repository.load(
        loader, config=config, dtype=torch.float32, output_loading_info=True, ignore_mismatched_sizes=True
    )
    drawn = sorted([*found["missing_keys"], *(key for key, *_ in found["mismatched_keys"])])
    if drawn and model.pretrained:
        raise InputError(
            f"{model.architecture} has no weights for {listing(drawn, 3)}, which would be left random.",
            'Name a model that was trained for this task. To fine-tune this one, write "train:" in the place of '
            '"pretrained:", and options: {pretrained: true}.',
        )
    assert isinstance(module, nn.Module)
    return module


def _published(repository: Repository, model: Model) -> Normalize | None:
    """The image processor's scaling and normalising, as one step from pixels in [0, 1]."""
    settings = repository.settings("preprocessor_config.json")
    is_normalised = settings.get("do_normalize", True)
    if not settings or (is_normalised and not settings.get("image_mean")) or settings.get("rescale_offset"):
        if model.data.normalize is None:
            problem = f"{model.architecture} does not say plainly how its images are normalised."
            raise InputError(problem, 'Give the data "normalize: {mean: [...], std: [...]}" as in its training.')
        return None
    scale = round(255 * (settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1), 9)
    given = (settings["image_mean"], settings["image_std"]) if is_normalised else (0, 1)
    mean, std = (tuple((torch.tensor(own, dtype=torch.float64).flatten() / scale).tolist()) for own in given)
    return Normalize(mean=mean, std=std)
