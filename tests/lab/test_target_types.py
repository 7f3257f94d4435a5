"""Regression and segmentation in the lab, against plain PyTorch and scikit-learn."""

import copy
import math

import numpy as np
import pytest
import torch
from sklearn.metrics import jaccard_score
from torch import nn
from torch.nn import functional

import hypotest
from hypotest import metrics
from hypotest.lab.data.dataset import Dataset
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.models.network import Network
from hypotest.lab.randomness import make_generator, shuffled_order
from hypotest.lab.targets import get_target_type
from hypotest.lab.training.augmentation import draw_crops_and_flips
from hypotest.lab.training.loop import train
from hypotest.spec.blocks import example_batch_indices
from hypotest.spec.data import Normalize
from hypotest.spec.models import TrainOptions
from tests.checks import codes, raises

GENERATOR = torch.Generator().manual_seed(0)
IMAGES = functional.interpolate(torch.rand(24, 3, 4, 4, generator=GENERATOR), 8, mode="bilinear")
MASKS = IMAGES.argmax(1).masked_fill(torch.rand(24, 8, 8, generator=GENERATOR) < 0.1, 255)
MASKS[3] = 255  # An image may have no labelled pixel.
BINARY_MASKS = (IMAGES[:, 0] > 0.5).long()
NUMBERS = IMAGES.mean((2, 3))
TARGETS = {"masks": MASKS, "numbers": NUMBERS}


class Wrapped(nn.Module):
    def __init__(self, module, change):
        super().__init__()
        self.module, self.change = module, change

    def forward(self, images):
        return self.change(self.module(images))


def build(targets, outputs=3, stride=1):
    torch.manual_seed(0)
    body = nn.Conv2d(3, 6, 3, stride, 1), nn.BatchNorm2d(6, momentum=None), nn.Tanh()
    head = [nn.Conv2d(6, outputs, 1)] if targets == "masks" else [nn.Flatten(), nn.Linear(6 * 64, outputs)]
    module = nn.Sequential(*body, *head)
    module(0.6 * IMAGES + 0.1)  # This gives it running statistics that differ from those of the images.
    return module.eval()


def measure(module, targets, *arguments, labels=None, **options):
    options |= {"ignore": 255} if targets == "masks" else {}
    labels = TARGETS[targets] if labels is None else labels
    return hypotest.measure(module, (IMAGES, labels), *arguments, targets=targets, **options)


def plain_iou(predictions, masks=MASKS, **options):
    return jaccard_score(masks[masks != 255], predictions[masks != 255], average="macro", **options)


def plain_score(targets, outputs):
    return plain_iou(outputs.argmax(1)) if targets == "masks" else functional.mse_loss(outputs, NUMBERS).item()


def plain_loss(outputs, targets):
    if targets.is_floating_point():
        return functional.mse_loss(outputs, targets)
    return functional.cross_entropy(outputs, targets, ignore_index=255)


def enlarge(logits):
    return functional.interpolate(logits, 8, mode="bilinear", align_corners=False)


@pytest.mark.parametrize("change", [lambda y: y, lambda y: y[:, 0], torch.squeeze, torch.sigmoid])
@pytest.mark.parametrize("labels", [NUMBERS[:, 0], NUMBERS[:, :1]])
def test_one_target_is_never_broadcast(change, labels):
    module = Wrapped(build("numbers", outputs=1), change)
    errors = module(IMAGES).detach().flatten() - labels.flatten()
    np.testing.assert_allclose(measure(module, "numbers", labels=labels).scores, errors.square(), atol=1e-6)


def test_several_targets_and_an_own_measure():
    module = Wrapped(build("numbers"), lambda outputs: outputs.softmax(1))  # Shares that sum to 1 are no logits.
    errors = (module(IMAGES).detach() - NUMBERS).abs()
    assert measure(module, "numbers", measure="mae").value == pytest.approx(errors.mean().item())
    assert measure(module, "numbers", measure={"measure": "mae", "target": 2}).value == pytest.approx(
        errors[:, 2].mean().item()
    )
    largest = measure(module, "numbers", measure=lambda outputs, labels: (outputs - labels).abs().amax(1))
    np.testing.assert_allclose(largest.scores, errors.amax(1), atol=1e-6)


@pytest.mark.parametrize(
    "change",
    [lambda y: y, lambda y: {"aux": -y, "out": y}, lambda y: {"logits": y, "other": -y}, lambda y: y.log_softmax(1)],
)
@pytest.mark.parametrize("stride", [1, 2])
def test_iou_is_that_of_scikit_learn(change, stride):
    module = build("masks", stride=stride)
    result = measure(Wrapped(module, change), "masks")
    assert result.value == pytest.approx(plain_iou(enlarge(module(IMAGES)).argmax(1)))
    assert ("logits_enlarged" in codes(result.notes)) == (stride == 2)


def test_iou_of_chosen_classes_and_an_own_measure():
    module = build("masks")
    predictions = module(IMAGES).argmax(1)
    chosen = measure(module, "masks", measure={"measure": "iou", "classes": [0, 2]})
    assert chosen.value == pytest.approx(plain_iou(predictions, labels=[0, 2]))
    hits = measure(module, "masks", measure=lambda outputs, labels: (outputs.argmax(1) == labels).sum((1, 2)))
    np.testing.assert_array_equal(hits.scores, (predictions == MASKS).sum((1, 2)))


def add_auxiliary_head(logits):
    """As in torchvision's models, the auxiliary head runs after the main one."""
    return {"out": enlarge(logits), "aux": enlarge(functional.conv2d(logits, -torch.ones(1, 1, 1, 1)))}


@pytest.mark.parametrize(
    "change",
    [enlarge, lambda y: y[:, 0], lambda y: enlarge(y).sigmoid(), add_auxiliary_head],
    ids=["logit", "no channels", "probability", "auxiliary head"],
)
def test_binary_masks_with_one_output(change):
    module = build("masks", outputs=1, stride=2)
    result = measure(Wrapped(module, change), "masks", labels=BINARY_MASKS)
    assert result.value == pytest.approx(plain_iou(enlarge(module(IMAGES))[:, 0] > 0, BINARY_MASKS))


@pytest.mark.parametrize(
    ("targets", "module", "code"),
    [
        ("numbers", build("numbers", outputs=1), "outputs_do_not_match_targets"),
        ("numbers", Wrapped(build("numbers"), lambda y: (y, y.exp())), "outputs_do_not_match_targets"),
        ("masks", build("numbers"), "logits_not_found"),
        ("masks", Wrapped(build("masks"), lambda y: y[..., 1:-1, 1:-1]), "logits_not_found"),
        ("masks", Wrapped(build("masks"), lambda y: y.permute(0, 2, 3, 1)), "logits_not_found"),
        ("masks", build("masks", outputs=2), "too_few_outputs"),
    ],
    ids=["too few", "mean and variance", "classifier", "cropped", "channels last", "too few classes"],
)
def test_outputs_that_do_not_fit(targets, module, code):
    with raises(code):
        measure(module, targets)


@pytest.mark.parametrize("targets", TARGETS)
def test_recalibration_on_corrupted_images(targets):
    module = build(targets)
    steps = [{"transform": lambda image: 1 - image / 2}, {"swap": {"from": "test"}}]
    recalibrated = copy.deepcopy(module)
    torch.optim.swa_utils.update_bn([1 - IMAGES / 2], recalibrated)
    expected = plain_score(targets, recalibrated(1 - IMAGES / 2))
    assert measure(module, targets, steps).value == pytest.approx(expected, rel=1e-5)
    assert plain_score(targets, module(1 - IMAGES / 2)) != pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("targets", TARGETS)
def test_ablation(targets):
    module = build(targets)
    result = measure(module, targets, {"ablate": "zero", "layers": "2", "channels": [0, 4]})
    module[2].register_forward_hook(lambda layer, inputs, output: output.index_fill(1, torch.tensor([0, 4]), 0))
    assert result.value == pytest.approx(plain_score(targets, module(IMAGES)), rel=1e-5)


@pytest.mark.parametrize("targets", TARGETS)
def test_an_attack_raises_the_training_loss(targets):
    module, images = build(targets), IMAGES.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(plain_loss(module(images), TARGETS[targets]), images)
    attacked = (IMAGES + 0.03 * gradient.sign()).clamp(0, 1)
    result = measure(module, targets, {"attack": "fgsm", "ball": {"linf": 0.03}})
    assert result.value == pytest.approx(plain_score(targets, module(attacked)), rel=1e-4)


def test_tent_on_masks_scores_a_part_of_the_stream():
    module = build("masks")
    adapted, predictions = copy.deepcopy(module).train(), torch.empty_like(MASKS)
    optimizer = torch.optim.Adam(adapted[1].parameters(), 0.2)
    for batch in shuffled_order(3, 0, "stream/test", torch.device("cpu")).tolist():
        rows = torch.from_numpy(example_batch_indices(24, 8) == batch)
        logits = adapted(IMAGES[rows])
        predictions[rows] = logits.argmax(1)
        optimizer.zero_grad()
        torch.distributions.Categorical(logits=logits.permute(0, 2, 3, 1)).entropy().mean().backward()
        optimizer.step()
    result = measure(
        module,
        "masks",
        {"adapt": "tent", "batch": 8, "lr": 0.2},
        {"measure": "iou", "split": "some"},
        splits={"some": {"of": "test", "examples": list(range(10, 24))}},
    )
    assert result.value == pytest.approx(plain_iou(predictions[10:], MASKS[10:]))


@pytest.mark.parametrize("condition", [{}, {"swap": {"from": "test"}}, {"adapt": "batch", "batch": 8}])
def test_the_logits_of_a_whole_split_are_never_kept(monkeypatch, condition):
    models, initialise = [], IntervenedModel.__init__
    monkeypatch.setattr(
        IntervenedModel,
        "__init__",
        lambda self, *args, **kwargs: models.append(self) or initialise(self, *args, **kwargs),
    )
    assert 0 < measure(build("masks"), "masks", condition).value < 1
    assert any(model._scores for model in models) and not any(model._outputs for model in models)


@pytest.mark.parametrize("targets", TARGETS)
def test_a_diverged_network_has_no_value(targets):
    module = build(targets)
    module[0].bias.data[0] = torch.nan
    assert math.isnan(measure(module, targets).value)


@pytest.mark.parametrize("targets", TARGETS)
def test_training_with_augmentation_is_that_of_a_plain_loop(targets):
    module, labels = build(targets), TARGETS[targets]
    target_type = get_target_type(targets)
    arrays = IMAGES.numpy(), labels.masked_fill(labels == 255, -1).numpy()
    data = Dataset.from_arrays(arrays, arrays, torch.device("cpu"), target_type=target_type)
    identity = Normalize(mean=(0.0,), std=(1.0,))
    network = Network(module, identity, data.shape, data.device, classes=3, target_type=target_type)
    options = TrainOptions(epochs=1, batch=8, lr=0.01, weight_decay=0, schedule="constant", augment="crop_flip")
    train(network, data.train, options, seed=0)

    moves = draw_crops_and_flips(24, "crop_flip", make_generator(0, "augmentation/0")).tolist()

    def move(rows, fill):
        crops = [
            functional.pad(row, (4,) * 4, value=fill)[..., top : top + 8, left : left + 8]
            for row, (top, left, _) in zip(rows, moves, strict=True)
        ]
        return torch.stack([crop.flip(-1) if flip else crop for crop, (*_, flip) in zip(crops, moves, strict=True)])

    images, labels = move(IMAGES, 0), move(labels, 255) if targets == "masks" else labels
    optimizer = torch.optim.SGD(module.train().parameters(), 0.01, momentum=0.9)
    for batch in shuffled_order(24, 0, "batches/0", data.device).split(8):
        optimizer.zero_grad()
        plain_loss(module(images[batch]), labels[batch]).backward()
        optimizer.step()
    torch.testing.assert_close(network.module.state_dict(), module.state_dict())


def test_the_standard_error_of_iou_is_the_jackknife_of_scikit_learn():
    predictions, blocks = build("masks")(IMAGES).argmax(1), np.arange(24) % 8
    is_class, is_predicted = (torch.stack([maps == label for label in range(3)], 1) for maps in (MASKS, predictions))
    is_predicted &= (MASKS != 255)[:, None]
    counts = (
        pixels.sum((2, 3)).double().numpy() for pixels in (is_class, is_class & is_predicted, is_class | is_predicted)
    )
    result = metrics.mean_iou(*counts, blocks)
    without_block = [plain_iou(predictions[blocks != block], MASKS[blocks != block]) for block in range(8)]
    standard_error = np.std(result.sums / result.sizes, ddof=1) / math.sqrt(8)
    assert standard_error == pytest.approx(math.sqrt(7 * np.var(without_block)))


@pytest.mark.parametrize(
    ("targets", "arguments"),
    [
        *(
            (targets, {"condition": condition})
            for targets in TARGETS
            for condition in (
                {"swap": "same_class"},
                {"swap": "sham"},
                {"relabel": "next"},
                {"temperature": {"from": "test"}},
                {"attack": "pgd", "ball": {"l2": 1}, "loss": "cw_margin"},
            )
        ),
        *((targets, {"measure": name}) for targets in TARGETS for name in ("accuracy", "ece", "probe", "macro_f1")),
        ("numbers", {"condition": {"adapt": "tent"}}),
        ("masks", {"condition": {"attack": "di_fgsm", "ball": {"l2": 1}}}),
        ("numbers", {"measure": "iou"}),
        ("masks", {"measure": "mse"}),
        ("numbers", {"measure": {"measure": "mse", "class": 0}}),
        ("masks", {"measure": {"measure": "iou", "class": 0}}),
    ],
    ids=str,
)
def test_what_needs_other_targets_is_refused(targets, arguments):
    with raises("wrong_target_type"):
        measure(build(targets), targets, **arguments)
