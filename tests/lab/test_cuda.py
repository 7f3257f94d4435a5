"""A GPU against the CPU. These need only torch, NumPy, Pillow and polars, and skip where there is no CUDA device."""

import dataclasses

import pytest
import torch
from torch.testing import assert_close

from hypotest.lab.device import compute_settings
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.measures import get_trial_value, take_measure
from hypotest.lab.models.building import build_network
from hypotest.lab.shared_passes import run_conditions
from hypotest.lab.training.loop import train
from hypotest.spec.conditions import ComposedCondition, UnchangedCondition
from hypotest.spec.conditions.adapt import Adapt
from hypotest.spec.conditions.attack import Attack, NormBall
from hypotest.spec.conditions.corruption import CORRUPTIONS, Corruption
from hypotest.spec.conditions.swap import Swap
from hypotest.spec.data import DataOptions
from hypotest.spec.measures import BUILT_IN_MEASURES
from hypotest.spec.models import LigsRegulariser, ModelOptions, TrainOptions
from hypotest.spec.unlearning import METHODS_BY_NAME
from tests.lab.toys import ABLATIONS, CPU, make_step_context, network_of, toy_data, toy_module, under
from tests.lab.unlearning.test_unlearning import SOME, unlearned

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

CUDA = torch.device("cuda:0")
TRAIN = TrainOptions(epochs=2, batch=32, lr=0.01, augment="crop_flip")
CONDITIONS = [UnchangedCondition(), Swap(swap="random_class"), Swap(swap="sham", estimator="ema")]
CONDITIONS += [Swap(swap="same_class", only="mean"), Swap(swap="same_class", layers=("layer3.0.bn1",))]


def trained(device, options=TRAIN, architecture="resnet8", **arguments):
    data = toy_data(device)
    model = ModelOptions(
        architecture=architecture, width=0.25, train=options, data=DataOptions(name="digits"), seeds=(0,)
    )
    with compute_settings(None, device):
        train(network := build_network(model, data, 0), data.train, options, 0, **arguments)
    return IntervenedModel(network, data, 0)


def outputs(plain, conditions=CONDITIONS):
    wanted = dict.fromkeys(conditions, ("test",))
    with compute_settings(None, plain.data.device):
        intervened_models = run_conditions(plain, wanted, make_step_context())
        return torch.stack([intervened_model.outputs("test") for _, intervened_model in intervened_models])


def test_cuda_repeats_itself_and_agrees_with_the_cpu():
    first, second = outputs(trained(CUDA)), outputs(trained(CUDA))
    assert first.is_cuda
    assert torch.equal(first, second)
    assert_close(first.cpu(), outputs(trained(CPU)), atol=1e-3, rtol=1e-3)


def test_sharing_a_sweep_changes_no_bit():
    plain = trained(CUDA)
    assert torch.equal(outputs(plain), torch.cat([outputs(plain, [condition]) for condition in CONDITIONS]))


@pytest.mark.parametrize("precision", ["full", "mixed"])
def test_training_with_dropout_resumes_bit_for_bit(precision):
    options, kept = dataclasses.replace(TRAIN, precision=precision), []
    whole = trained(CUDA, options, "wide_resnet", save_snapshot=kept.append)
    resumed = trained(CUDA, options, "wide_resnet", resume={name: tensor.cpu() for name, tensor in kept[0].items()})
    assert_close(resumed.network.module.state_dict(), whole.network.module.state_dict(), rtol=0, atol=0)


def test_a_batch_that_does_not_fit_is_halved():
    plain = trained(CUDA)
    expected = outputs(plain, CONDITIONS[:1])
    too_much = 2 * torch.cuda.get_device_properties(CUDA).total_memory

    def hog(_, inputs):
        torch.empty(too_much * (len(inputs[0]) > 20), dtype=torch.uint8, device=CUDA)

    plain.network.module.register_forward_pre_hook(hog)
    assert_close(outputs(IntervenedModel(plain.network, plain.data, 0), CONDITIONS[:1]), expected, atol=1e-4, rtol=1e-4)
    assert plain.network.batch_size == 15


@pytest.mark.parametrize("method", METHODS_BY_NAME)
def test_unlearning_agrees_with_the_cpu(method):
    with compute_settings(None, CUDA):
        actual, expected = (unlearned(method, "train", device=device, **SOME[method]) for device in (CUDA, CPU))
    assert_close(actual.state_dict(), expected.state_dict(), check_device=False, atol=1e-3, rtol=1e-2)


@pytest.mark.parametrize("kind", ["pgd", "mi_fgsm", "di_fgsm", "ti_fgsm"])
def test_attacks_corruptions_and_ligs_agree_with_the_cpu(kind):
    attack = Attack(attack=kind, ball=NormBall(l2=0.1), steps=2, start="random")
    steps = *(Corruption(corruption=name, severity=1) for name in CORRUPTIONS), Swap(swap="same_class"), attack
    with compute_settings(None, CUDA):
        intervened_models = (
            under(ComposedCondition(steps=steps), network_of(toy_module(), d), toy_data(d)) for d in (CUDA, CPU)
        )
        actual, expected = (
            [get_trial_value(take_measure(s, BUILT_IN_MEASURES[m], None)) for m in ("nll", "ligs")]
            for s in intervened_models
        )
    assert actual == pytest.approx(expected, abs=0.01)


def test_adversarial_training_with_the_regulariser_repeats_itself():
    options, attack = (
        dataclasses.replace(TRAIN, ligs=LigsRegulariser(weight=1)),
        Attack(attack="pgd", ball=NormBall(l2=0.1)),
    )
    assert torch.equal(*(outputs(trained(CUDA, options, attack=attack)) for _ in range(2)))


def test_ablations_and_adaptation_agree_with_the_cpu():
    plains = (IntervenedModel(network_of(toy_module(), device), toy_data(device), 0) for device in (CUDA, CPU))
    actual, expected = (outputs(plain, [*ABLATIONS, Adapt(adapt="tent", batch=30)]) for plain in plains)
    assert_close(actual, expected, check_device=False, atol=1e-3, rtol=1e-3)
