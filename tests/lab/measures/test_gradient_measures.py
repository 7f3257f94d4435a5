"""LIGS and gradient predictiveness, against closed forms and plain loops."""

import copy
import math

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.measures import get_trial_value, take_measure
from hypotest.lab.measures.ligs import compute_ligs_penalty
from hypotest.lab.randomness import make_generator
from hypotest.spec.measures.ligs import Ligs
from hypotest.spec.measures.predictiveness import Predictiveness
from tests.lab.attacks.test_attacks import DATA, IMAGES, LABELS, NETWORK, _Own, gradient
from tests.lab.toys import inputs_of, network_of, toy_data, toy_module

PERTURBATIONS = ("gaussian", "uniform", "fgsm", "pgd")


def ligs(network, data=DATA, **options):
    return take_measure(IntervenedModel(network, data, 0), Ligs(measure="ligs", **options), None)


@pytest.mark.parametrize("perturbation", PERTURBATIONS)
@pytest.mark.parametrize("scale", [1, 1e4])
def test_a_linear_two_class_model_gives_exactly_one(perturbation, scale):
    network = network_of(nn.Sequential(nn.Flatten(), nn.Linear(108, 2), _Own(lambda x: scale * x)))
    outcome = ligs(network, toy_data(sizes={0: 30, 1: 30}), perturbation=perturbation, noise=0.3)
    assert get_trial_value(outcome) == 1 and outcome["vanished"] == 0


@pytest.mark.parametrize("perturbation", PERTURBATIONS)
def test_ligs_is_the_cosine_of_the_cross_entropys_gradients(perturbation):
    draws = [make_generator(0, f"ligs/test/{position}") for position in range(len(IMAGES))]
    if perturbation == "gaussian":
        near = IMAGES + 0.2 * torch.stack([torch.randn(3, 6, 6, generator=own) for own in draws])
    elif perturbation == "uniform":
        near = IMAGES + 0.2 * torch.stack([2 * torch.rand(3, 6, 6, generator=own) - 1 for own in draws])
    else:
        near = IMAGES
        for step in [0.2] if perturbation == "fgsm" else [0.05] * 10:
            near = (near + step * gradient(NETWORK, near).sign()).clamp(IMAGES - 0.2, IMAGES + 0.2).clamp(0, 1)
    expected = functional.cosine_similarity(*(gradient(NETWORK, x).flatten(1).double() for x in (IMAGES, near)))
    outcome = ligs(NETWORK, perturbation=perturbation, noise=0.2)
    assert_close(outcome["scores"], expected, atol=1e-4, rtol=0)
    assert (
        get_trial_value(outcome) == pytest.approx(float(expected.mean()), abs=1e-5) and get_trial_value(outcome) < 0.95
    )


def test_images_without_a_gradient_are_counted_and_left_out():
    gate = _Own(lambda x: x * (x.mean((1, 2, 3), keepdim=True) > -0.2))
    dark = inputs_of(DATA.splits["test"]).mean((1, 2, 3)) <= -0.2
    outcome, usual = (ligs(network_of(nn.Sequential(*layers, toy_module())), noise=1e-3) for layers in ([gate], []))
    assert 0 < outcome["vanished"] == dark.sum() < len(dark)
    assert get_trial_value(outcome) == pytest.approx(float(usual["scores"][~dark].mean()))


@pytest.mark.parametrize("layer", [torch.Tensor.detach, lambda x: x * torch.nan])
def test_a_network_with_no_gradient_at_all_has_no_ligs(layer):
    network = network_of(nn.Sequential(_Own(torch.clone), toy_module()))
    network.module[0].function = layer
    assert math.isnan(get_trial_value(ligs(network)))


def test_the_regulariser_has_the_plain_formulas_gradient():
    network, change = network_of(toy_module()), 0.1 * torch.randn(IMAGES.shape, generator=make_generator(0, ""))
    points = [point.clone().requires_grad_() for point in (IMAGES, IMAGES + change)]
    slopes = [
        torch.autograd.grad(functional.cross_entropy(network(x), LABELS), x, create_graph=True)[0] for x in points
    ]
    expected = 1 - functional.cosine_similarity(*(slope.flatten(1) for slope in slopes), eps=0).mean()
    actual, weights = compute_ligs_penalty(network, IMAGES, LABELS, change), list(network.module.parameters())
    assert_close(actual, expected)
    assert_close(torch.autograd.grad(actual, weights), torch.autograd.grad(expected, weights), atol=1e-4, rtol=1e-3)


def test_predictiveness_compares_a_batch_before_and_after_a_step_of_sgd():
    order, rows = torch.randperm(61, generator=make_generator(0, "predictiveness")), []
    for index in order[:40].split(20):
        module, seen = copy.deepcopy(toy_module()), []
        module[3].eval()
        for _ in range(2):
            module.zero_grad()
            (
                loss := functional.cross_entropy(module(inputs_of(DATA.train)[index]), DATA.train.labels[index])
            ).backward()
            seen.append((loss.item(), torch.cat([weight.grad.flatten() for weight in module.parameters()])))
            torch.optim.SGD(module.parameters(), 0.3).step()
        (before, one), (after, other) = seen
        rows.append([(one - other).norm(), abs(before - after), functional.cosine_similarity(one, other, 0)])
    state = copy.deepcopy(NETWORK.module.state_dict())
    for of, expected in zip(("gradient", "loss", "direction"), torch.tensor(rows).mean(0), strict=True):
        measure = Predictiveness(measure="predictiveness", of=of, lr=0.3, batch=20, batches=2)
        assert get_trial_value(take_measure(IntervenedModel(NETWORK, DATA, 0), measure, None)) == pytest.approx(
            float(expected), rel=1e-3
        )
    assert_close(NETWORK.module.state_dict(), state, atol=0, rtol=0)
