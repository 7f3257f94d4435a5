"""Small data sets and networks on which every swap makes a visible difference.

Importing this module needs only torch and NumPy, because `cuda_checks.py` runs where nothing else is installed.
"""

import io

import numpy as np
import torch
from torch import nn

from hypotest.lab import conditions
from hypotest.lab.conditions.base import StepContext
from hypotest.lab.conditions.statistics import estimate_statistics
from hypotest.lab.data.dataset import Dataset
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.models.architectures import build_architecture
from hypotest.lab.models.network import Network
from hypotest.lab.unlearning import unlearn
from hypotest.spec.conditions.ablation import ResolvedAblation
from hypotest.spec.conditions.shuffle import Shuffle
from hypotest.spec.data import DataOptions, Normalize
from hypotest.spec.measures import BUILT_IN_MEASURES
from hypotest.spec.models import ModelOptions
from hypotest.spec.unlearning import METHODS_BY_NAME

CPU = torch.device("cpu")
CLASS_MEASURES = {
    name: measure
    for name, measure in BUILT_IN_MEASURES.items()
    if "classes" in measure.target_types and name != "perplexity"  # Perplexity needs texts.
}
MEAN, STD = (0.4, 0.5, 0.6), (0.2, 0.3, 0.25)
# An odd number of classes, of unequal sizes, with a gap in their labels.
CLASS_SIZES = {0: 13, 1: 9, 2: 16, 4: 11, 5: 12}
SPLITS = {"forget": "train/classes 0", "retain": "train/except 0"}
# For each unlearning method, options with which it does a little work.
SOME = {name: {"steps": 2} for name in METHODS_BY_NAME} | {
    "weight_noise": {"scale": 0.1},
    "ssd": {"select": 1, "dampen": 1},
}


def toy_arrays(seed, sizes=CLASS_SIZES):
    """8-bit colour images of 6x6 pixels, whose brightness and contrast depend on the class."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(list(sizes), list(sizes.values())))
    level = labels[:, None, None, None]
    return rng.normal(60 + 25 * level, 50 - 7 * level, (len(labels), 3, 6, 6)).clip(0, 255).astype(np.uint8), labels


def toy_data(device=CPU, sizes=CLASS_SIZES):
    return Dataset.from_arrays(toy_arrays(0, sizes), toy_arrays(1, sizes), device)


def toy_module(norm=nn.BatchNorm2d):
    """Return a small CNN in train mode, with dropout, an unusual eps, a 1-d norm layer and random tensors."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        first, second = (nn.Conv2d(3, 4, 3), norm(4, eps=1e-5)), (nn.Conv2d(4, 5, 3), norm(5, eps=0.1))
        head = nn.Flatten(), nn.Linear(20, 7), nn.BatchNorm1d(7), nn.Linear(7, 6)
        module = nn.Sequential(*first, nn.ReLU(inplace=True), nn.Dropout(), *second, nn.Tanh(), *head)
        torch.manual_seed(1)
        for name, tensor in module.state_dict().items():
            if tensor.is_floating_point():
                tensor.uniform_(*((0.5, 1.5) if name.endswith("running_var") else (-0.7, 0.7)))
    return module


class FrozenNorm(nn.Module):
    """A norm layer like torchvision's FrozenBatchNorm2d: it has only buffers, and never calls `batch_norm`."""

    def __init__(self, channels, eps):
        super().__init__()
        self.eps = eps
        for name in ("weight", "bias", "running_mean", "running_var"):
            self.register_buffer(name, torch.ones(channels))

    def forward(self, x):
        scale = self.weight * (self.running_var + self.eps).rsqrt()
        return x * scale.view(-1, 1, 1) + (self.bias - self.running_mean * scale).view(-1, 1, 1)


def architecture(name, channels=3, classes=10, **options):
    model = ModelOptions(architecture=name, checkpoint="any", data=DataOptions(name="digits"), seeds=(0,), **options)
    return build_architecture(model, channels, classes)


def network_of(module, device=CPU):
    return Network(module, Normalize(mean=MEAN, std=STD), (3, 6, 6), device)


def inputs_of(split):
    """Return the split's images, normalised as the bare module expects them."""
    return (split.stored_inputs / 255 - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1)


def make_step_context(code=None):
    """Return a `StepContext` that estimates statistics without caching them."""
    return StepContext(code, lambda intervened_model, estimate, _: estimate_statistics(intervened_model, estimate))


def under(condition, network, data, seed=0, code=None):
    """Return the `IntervenedModel` of the network under a condition."""
    return conditions.apply_condition(condition, IntervenedModel(network, data, seed), make_step_context(code))


def unlearned(method, mode="eval", module=None, seed=0, device=CPU, **options):
    network = network_of(module or toy_module(), device)
    unlearn(
        network,
        toy_data(device),
        METHODS_BY_NAME[method](method=method, norm_mode=mode, **SPLITS, **options),
        seed,
        None,
    )
    return network.module


def encoded(pixels, mode=None, kind="PNG", **options):
    """Return the bytes of an image file with the given (H, W) or (H, W, C) pixels."""
    from PIL import Image

    image = Image.fromarray(pixels)
    (image.convert(mode) if mode else image).save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def table_of(images, labels):
    """Return a table of colour images, with the columns of Hugging Face's CIFAR-10."""
    import polars as pl

    cells = [{"bytes": encoded(image.transpose(1, 2, 0)), "path": None} for image in images]
    return pl.DataFrame({"img": cells, "label": labels})


def write_tables(folder, tables):
    for name, table in tables.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        table.write_parquet(folder / name)
    return folder


ABLATIONS = [
    ResolvedAblation(ablate="zero", layers=("1",), channels=(0,), matched_control_draws=((1, ("1",)),)),
    ResolvedAblation(ablate="mean", from_="train", layers=("5",)),
    ResolvedAblation(ablate="resample", from_="train", layers=("4",), channels=(1, 2)),
    ResolvedAblation(ablate="patch", from_="condition", layers=("8",), patch_from_steps=(Shuffle(shuffle="images"),)),
]
"""One ablation of each type, for the layers of `toy_module`."""
