"""timm and torchvision by name. Each test skips without its library; the pretrained network comes from the hub."""

import dataclasses
import re

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from hypotest.lab.models.building import build_network, list_norm_layers
from hypotest.lab.models.inspection.activation_sites import list_submodules
from hypotest.lab.training.loop import train
from hypotest.spec.conditions import UnchangedCondition
from hypotest.spec.conditions.ablation import ResolvedAblation
from hypotest.spec.models import TrainOptions
from tests.checks import raises, states
from tests.lab.own import built, data_of, logits, model_of, plain_logits, plain_swap_outputs, swap_outputs
from tests.lab.toys import under

TRAIN = TrainOptions(epochs=1, batch=6, lr=1e-3)
PRETRAINED = "resnet18.a1_in1k"
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@pytest.fixture
def timm():
    return pytest.importorskip("timm")


@pytest.fixture
def models():
    return pytest.importorskip("torchvision").models


def as_imagenet(images):
    return (images - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1)


@pytest.mark.parametrize("channels", [3, 1])
def test_a_pretrained_timm_network_is_swapped_as_by_a_plain_overwrite(timm, channels, record_property):
    data, reference = data_of((channels, 64, 64)), timm.create_model(PRETRAINED, pretrained=True)
    network = build_network(model_of(f"timm:{PRETRAINED}", normalize=None), data, 0)
    assert (network.normalize.mean, network.normalize.std) == (MEAN, STD)
    assert len(network.norm_layer_names) == 20
    assert network.flaws[0].accept_name == "spare_outputs"
    assert states(network.flaws[0].problem, "1,000 outputs", re.compile(r"\b2\b"))
    with torch.no_grad():
        inputs = as_imagenet(data.train.stored_inputs)
        assert_close(logits(network, data), reference.eval()(inputs), rtol=0, atol=1e-4)
        features = reference.forward_head(reference.forward_features(inputs), pre_logits=True)
        assert_close(network.features(data.train.stored_inputs), features, rtol=0, atol=1e-4)
    result, expected = swap_outputs(network, data), plain_swap_outputs(reference, data, as_imagenet)
    record_property("largest difference", float((result - expected).abs().max()))
    assert_close(result, expected, rtol=0, atol=1e-3)
    assert (expected - reference(as_imagenet(data.splits["test"].stored_inputs))).abs().max() > 1


def test_the_plans_normalisation_wins_and_an_untrained_head_is_refused(timm):
    data = data_of((3, 32, 32))
    assert build_network(model_of(f"timm:{PRETRAINED}"), data, 0).normalize.mean == (0, 0, 0)
    with raises("untrained_head"):
        build_network(model_of(f"timm:{PRETRAINED}", options={"num_classes": 3}), data, 0)
    tuned = build_network(model_of(f"timm:{PRETRAINED}", None, train=TRAIN, options={"pretrained": True}), data, 0)
    assert (tuned.n_outputs, tuned.normalize.mean) == (3, MEAN)


@pytest.mark.parametrize(
    "architecture",
    [
        "timm:mobilenetv3_small_050",
        "timm:regnetx_002",
        "torchvision:resnet18",
        "torchvision:mnasnet0_5",
        "torchvision:googlenet",
    ],
)
def test_trained_here_then_loaded_and_swapped(architecture):
    pytest.importorskip(architecture.partition(":")[0])
    data, model = data_of((1, 64, 64)), model_of(architecture, train=TRAIN)
    trained = build_network(model, data, 0)
    train(trained, data.train, TRAIN, 0)
    network = build_network(model, data, 0, trained.module.state_dict())
    assert network.norm_layer_names == list_norm_layers(model, data=data)
    assert logits(network, data).shape == (18, 3)
    assert torch.equal(logits(network, data), logits(trained, data))
    reference = trained.module
    for name in ("aux1", "aux2") if "googlenet" in architecture else ():
        setattr(reference, name, None)
    expected = plain_swap_outputs(reference, data)
    assert_close(swap_outputs(network, data), expected, rtol=0, atol=1e-3 * float(expected.abs().max()))


@pytest.mark.parametrize("channels", [3, 1])
def test_a_checkpoint_decides_the_classes_and_channels(timm, models, channels):
    data = data_of((channels, 32, 32))
    references = {"timm:resnet10t": timm.create_model("resnet10t", num_classes=7)}
    references["torchvision:squeezenet1_1"] = models.squeezenet1_1(num_classes=7)
    for architecture, reference in references.items():
        weights = {f"module.{name}": tensor for name, tensor in reference.state_dict().items()}
        network = build_network(model_of(architecture, checkpoint="net.pt"), data, 0, weights)
        assert_close(logits(network, data), reference.eval()(data.train.stored_inputs.expand(-1, 3, -1, -1)))
        assert network.features(data.train.stored_inputs).shape == (18, 512)
        with raises("checkpoint_mismatch", "shapes"):
            build_network(model_of(architecture, checkpoint="net.pt", options={"num_classes": 5}), data, 0, weights)


def test_frozen_layers_of_both_libraries(timm, models):
    from torchvision.ops import FrozenBatchNorm2d

    data, reference = data_of((3, 32, 32)), models.resnet18(num_classes=3)
    frozen = models.resnet18(num_classes=3, norm_layer=FrozenBatchNorm2d)
    converted = timm.layers.freeze_batch_norm_2d(models.resnet18(num_classes=3))
    for module in (frozen, converted, nn.SyncBatchNorm.convert_sync_batchnorm(models.resnet18(num_classes=3))):
        network = built(module, data, reference.state_dict(), checkpoint="net.pt")
        assert_close(logits(network, data), plain_logits(reference, data), rtol=0, atol=1e-4)
        expected = plain_swap_outputs(reference, data)
        assert_close(swap_outputs(network, data), expected, rtol=0, atol=1e-3 * float(expected.abs().max()))


@pytest.mark.parametrize("library", ["timm", "torchvision"])
def test_an_unknown_name(library):
    pytest.importorskip(library)
    with raises("unknown_architecture", '"resent18"', f'"{library}:resnet18"'):
        list_norm_layers(model_of(f"{library}:resent18"))


def test_torchvisions_published_weights_and_their_normalisation(models, monkeypatch):
    reference, data = models.resnet18(), data_of((3, 32, 32))
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", lambda *_, **__: reference.state_dict())  # no download
    network = build_network(model_of("torchvision:resnet18", normalize=None), data, 0)
    assert_close(logits(network, data), reference.eval()(as_imagenet(data.train.stored_inputs)))
    with raises("unknown_pretrained_weights", '"V9"', "resnet18", "IMAGENET1K_V1"):
        build_network(model_of("torchvision:resnet18", options={"weights": "V9"}), data, 0)


def test_a_head_of_timms_vit_is_as_if_its_values_were_zero(timm):
    data, options = data_of((3, 32, 32)), {"img_size": 32, "depth": 2}
    model = dataclasses.replace(model_of("timm:vit_tiny_patch16_224"), pretrained=False, train=TRAIN, options=options)
    network, step = build_network(model, data, 0), ResolvedAblation(ablate="zero", heads={"blocks.1.attn": (2,)})
    assert {part.name: part.head_count for part in list_submodules(network.module) if part.head_count} == {
        "blocks.0.attn": 3,
        "blocks.1.attn": 3,
    }
    found, intact = (
        under(step, network, data).outputs("test"),
        under(UnchangedCondition(), network, data).outputs("test"),
    )
    qkv = network.module.blocks[1].attn.qkv
    with torch.no_grad():
        qkv.weight[-64:], qkv.bias[-64:] = 0, 0
    assert_close(found, under(UnchangedCondition(), network, data).outputs("test"))
    assert not torch.allclose(found, intact)
