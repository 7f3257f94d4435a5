"""Attacks against closed forms, plain loops and foolbox."""

import copy
import functools
import warnings

import numpy as np
import pytest
import scipy.ndimage
import scipy.stats
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from hypotest.lab.attacks import attacked_splits
from hypotest.lab.attacks.pgd import run_pgd
from hypotest.lab.attacks.transfer import diversify_inputs, smooth_gradient
from hypotest.lab.conditions.match_features import match_image_features
from hypotest.lab.measures import take_measure
from hypotest.lab.randomness import make_generator
from hypotest.spec.conditions import ComposedCondition
from hypotest.spec.conditions.attack import Attack, NormBall
from hypotest.spec.conditions.match_features import MatchFeatures
from hypotest.spec.conditions.relabel import Relabel
from hypotest.spec.conditions.shuffle import Shuffle
from hypotest.spec.conditions.statistics import StatisticsSample
from hypotest.spec.conditions.swap import Swap
from hypotest.spec.conditions.temperature import HeldOutSplit, Temperature
from hypotest.spec.measures import BUILT_IN_MEASURES
from tests.checks import raises
from tests.lab import plain
from tests.lab.toys import MEAN, STD, inputs_of, network_of, toy_data, toy_module, under

DATA = toy_data()
TEST = DATA.splits["test"]
IMAGES, LABELS = TEST.inputs(slice(None)), TEST.labels
NETWORK = network_of(toy_module())
BALLS = [NormBall(linf=0.03), NormBall(l2=0.2)]
KINDS = ("pgd", "fgsm", "i_fgsm", "mi_fgsm", "di_fgsm", "ti_fgsm")


def streams(seed=0):
    return [make_generator(seed, str(position)) for position in range(len(IMAGES))]


def attacked(classify=NETWORK, labels=LABELS, images=IMAGES, **options):
    return run_pgd(classify, images, labels, Attack(**{"attack": "pgd"} | options), streams())


def distances(images, ball):
    return (images - IMAGES).flatten(1).norm(2 if ball.l2 else torch.inf, dim=1)


def pixels_under(*steps, network=NETWORK, split="test"):
    images = under(ComposedCondition(steps=steps), network, DATA).view(split)
    return images.inputs(torch.arange(len(images)))


def normalised(images):
    return (images - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1)


def gradient(classify, images, labels=LABELS):
    images = images.clone().requires_grad_()
    return torch.autograd.grad(functional.cross_entropy(classify(images), labels, reduction="sum"), images)[0]


@pytest.mark.parametrize("ball", [*BALLS, NormBall(linf=1), NormBall(l2=50)], ids=str)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("more", [{}, {"restarts": 2, "loss": "cw_margin"}, {"start": "random", "towards": "label"}])
def test_no_attack_leaves_its_ball_or_the_pixel_range(kind, ball, more):
    images = attacked(attack=kind, ball=ball, **more).images
    assert 0 < distances(images, ball).max() <= ball.radius * (1 + 1e-5)
    assert images.min() >= 0 and images.max() <= 1


@pytest.mark.parametrize("ball", BALLS, ids=str)
@pytest.mark.parametrize("options", [{"attack": "fgsm"}, {}, {"loss": "cw_margin"}, {"attack": "mi_fgsm"}], ids=str)
def test_on_a_linear_model_the_margin_falls_by_the_dual_norm(ball, options):
    weights = torch.randn(2, 108, generator=make_generator(0, "weights"))
    images, labels = 0.25 + IMAGES / 2, LABELS % 2

    def margins(pixels):
        return (pixels.flatten(1) @ (weights[1] - weights[0])) * (2 * labels - 1)

    actual = attacked(lambda pixels: pixels.flatten(1) @ weights.T, labels, images, ball=ball, **options).images
    dual = (weights[1] - weights[0]).norm(2 if ball.l2 else 1)
    assert_close(margins(actual), margins(images) - ball.radius * dual, atol=1e-4, rtol=0)


@pytest.mark.parametrize("ball", BALLS, ids=str)
@pytest.mark.parametrize("towards", [None, "label"])
def test_pgd_and_fgsm_agree_with_foolbox(ball, towards):
    with warnings.catch_warnings(action="ignore"):
        import foolbox
    reference = foolbox.PyTorchModel(toy_module().eval(), (0, 1), "cpu", {"mean": MEAN, "std": STD, "axis": -3})
    attacks, criterion = foolbox.attacks, foolbox.TargetedMisclassification if towards else foolbox.Misclassification
    kind = attacks.L2PGD if ball.l2 else attacks.LinfPGD
    theirs = kind(abs_stepsize=ball.radius / 4, steps=10, random_start=False)
    _, expected, succeeded = theirs(reference, IMAGES, criterion(LABELS), epsilons=ball.radius)
    assert_close(attacked(ball=ball, keep="last", towards=towards).images, expected, atol=1e-4, rtol=0)
    assert (attacked(ball=ball, towards=towards).succeeded >= succeeded).all()
    if not towards:
        one_step = attacks.L2FastGradientAttack() if ball.l2 else attacks.FGSM()
        expected = one_step(reference, IMAGES, LABELS, epsilons=ball.radius)[1]
        assert_close(attacked(attack="fgsm", ball=ball).images, expected, atol=1e-5, rtol=0)


def test_momentum_follows_dong_et_al():
    point, velocity = IMAGES, 0
    for _ in range(5):
        slope = gradient(NETWORK, point)
        velocity = 0.7 * velocity + slope / slope.abs().sum((1, 2, 3), keepdim=True)
        point = (point + 0.02 * velocity.sign()).clamp(0, 1)
    assert_close(attacked(attack="mi_fgsm", ball=NormBall(linf=0.1), steps=5, momentum=0.7).images, point)
    assert not torch.allclose(attacked(attack="i_fgsm", ball=NormBall(linf=0.1), steps=5).images, point)


def test_translation_invariance_blurs_the_gradient_by_a_gaussian_over_three_deviations():
    line = scipy.stats.norm.pdf(np.linspace(-3, 3, 5))
    kernel, slope = np.outer(line, line)[None, None] / line.sum() ** 2, gradient(NETWORK, IMAGES)
    expected = torch.from_numpy(scipy.ndimage.convolve(slope.numpy(), kernel, mode="constant"))
    assert_close(smooth_gradient(slope, 5), expected)
    actual = attacked(attack="ti_fgsm", ball=NormBall(linf=0.1), steps=1).images
    assert_close(actual, (IMAGES + 0.1 * expected.sign()).clamp(0, 1))


def test_diverse_inputs_are_shrunk_by_nearest_neighbours_and_padded_with_black():
    images = 0.1 + torch.rand(400, 2, 32, 32, generator=make_generator(0, "images"))
    placements = set()
    for image, actual in zip(
        images, diversify_inputs(images, 0.75, [make_generator(0, "one for all")] * 400), strict=True
    ):
        rows, columns = (actual[0].sum(axis).nonzero()[:, 0] for axis in (1, 0))
        expected = functional.interpolate(image[None], (len(rows), len(columns)))[0]
        assert torch.equal(actual[:, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1], expected)
        placements.add((len(rows), int(rows[0])))
    assert placements == {(size, top) for size in range(28, 33) for top in range(33 - size)}
    assert torch.equal(diversify_inputs(images, 0, [make_generator(0, "")] * 400), images)


def test_the_strongest_point_and_restarts_never_lose_an_image():
    labels, options = NETWORK(IMAGES).argmax(1), {"ball": NormBall(linf=0.05), "step": 0.1, "steps": 2}
    last, best, again = (
        attacked(NETWORK, labels, **options, **more) for more in ({"keep": "last"}, {}, {"restarts": 5})
    )
    assert (last.succeeded <= best.succeeded).all() and (best.succeeded <= again.succeeded).all()
    assert last.succeeded.sum() < best.succeeded.sum() < again.succeeded.sum()
    assert torch.equal(again.succeeded, NETWORK(again.images).argmax(1) != labels)


def test_a_confident_network_does_not_seem_robust():
    labels = NETWORK(IMAGES).argmax(1)

    def confident(pixels):
        return 1e4 * NETWORK(pixels)

    assert (gradient(confident, IMAGES, labels).flatten(1) == 0).all(1).float().mean() > 0.8
    actual, usual = (
        attacked(net, labels, ball=NormBall(linf=0.2), loss=kind)
        for net, kind in ((confident, "cross_entropy"), (NETWORK, "cw_margin"))
    )
    assert actual.succeeded.sum() >= usual.succeeded.sum() - 1 > 10 and not actual.failed_on_zero_gradient.any()


@pytest.mark.parametrize("mask", [lambda x: (x * 8).round() / 8, torch.Tensor.detach, lambda x: (x * 0).sqrt() + x])
def test_a_gradient_that_is_zero_absent_or_not_finite_is_counted(mask):
    labels = NETWORK(mask(IMAGES)).argmax(1)
    actual = attacked(lambda pixels: NETWORK(mask(pixels)), labels, ball=NormBall(l2=1))
    assert actual.failed_on_zero_gradient.all() and torch.equal(actual.images, IMAGES)


def test_one_step_is_set_beside_many():
    labels, ball = NETWORK(IMAGES).argmax(1), NormBall(linf=0.3)
    timid = attacked(NETWORK, labels, ball=ball, step=1e-4)
    expected = NETWORK((IMAGES + 0.3 * gradient(NETWORK, IMAGES, labels).sign()).clamp(0, 1)).argmax(1) != labels
    assert torch.equal(timid.one_step_succeeded, expected) and expected.sum() > timid.succeeded.sum()


def test_images_made_on_a_diverged_network_are_no_numbers():
    assert attacked(lambda pixels: NETWORK(pixels) * torch.nan, ball=BALLS[0], keep="last").images.isnan().all()


def test_an_attack_sees_the_swaps_before_it_and_not_those_after():
    module, train = toy_module(), DATA.train
    fgsm, swap = Attack(attack="fgsm", ball=NormBall(l2=0.3)), Swap(swap="same_class")
    for label in DATA.classes.tolist():
        swapped, own = copy.deepcopy(module).eval(), label == LABELS
        for name, (mean, variance) in plain.statistics(module, inputs_of(train)[train.labels == label]).items():
            swapped.get_submodule(name).running_mean, swapped.get_submodule(name).running_var = mean, variance
        slope = gradient(lambda pixels, swapped=swapped: swapped(normalised(pixels)), IMAGES[own], LABELS[own])
        expected = (IMAGES[own] + 0.3 * slope / slope.flatten(1).norm(dim=1).view(-1, 1, 1, 1)).clamp(0, 1)
        assert_close(pixels_under(swap, fgsm)[own], expected, atol=1e-4, rtol=0)
    assert torch.equal(pixels_under(fgsm, swap), pixels_under(fgsm))


def test_a_later_swap_takes_its_sample_from_the_attacked_images_and_a_temperature_is_seen():
    fgsm = Attack(attack="fgsm", ball=NormBall(l2=1))
    attacked = normalised(pixels_under(fgsm))
    expected = plain.outputs(toy_module(), attacked, [0] * len(attacked), [plain.statistics(toy_module(), attacked)])
    actual = under(ComposedCondition(steps=(fgsm, Swap(swap=StatisticsSample(from_="test")))), NETWORK, DATA).outputs(
        "test"
    )
    assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(
        pixels_under(Temperature(temperature=HeldOutSplit(from_="train")), fgsm), pixels_under(fgsm)
    )


def test_an_image_gets_the_same_random_start_in_every_split_part_and_kind_of_memory(monkeypatch):
    attack = Attack(attack="di_fgsm", ball=NormBall(l2=0.3), start="random", steps=2)
    whole = pixels_under(attack)
    assert_close(pixels_under(attack, split="test/classes 2"), whole[LABELS == 2])
    monkeypatch.setattr(attacked_splits, "MAX_PART_BYTES", 4 * 108 * 7)
    monkeypatch.setattr(attacked_splits, "MAX_IN_MEMORY_BYTES", 0)
    assert_close(pixels_under(attack), whole)
    assert take_measure(under(attack, NETWORK, DATA), BUILT_IN_MEASURES["accuracy"], None)["attacked"] == len(IMAGES)
    dealt = pixels_under(attack, Shuffle(shuffle="images"), split="test/classes 2")
    assert torch.cdist(dealt.flatten(1), whole.flatten(1)).amin(1).max() < 1e-2


def test_relabelling_changes_what_is_scored_and_what_an_attack_aims_at():
    shifted = under(Relabel(relabel="next"), NETWORK, DATA)
    assert shifted.view("test").labels.tolist() == [{0: 1, 1: 2, 2: 4, 4: 5, 5: 0}[y] for y in LABELS.tolist()]
    assert set(shifted.view("test/classes 2").labels.tolist()) == {4}
    hits = take_measure(shifted, BUILT_IN_MEASURES["accuracy"], None)["scores"]
    assert torch.equal(hits.bool(), NETWORK(IMAGES).argmax(1) == shifted.view("test").labels)
    drawn = under(Relabel(relabel="random"), NETWORK, toy_data(sizes=dict.fromkeys((0, 1, 4), 600))).view("train")
    table = torch.bincount(drawn.labels * 5 + drawn.whole_split.labels)
    assert scipy.stats.chisquare(table[table > 0]).pvalue > 0.01 and (table > 0).sum() == 9
    aimed = Attack(attack="fgsm", ball=NormBall(linf=0.05), towards="label")
    expected = (IMAGES - 0.05 * gradient(NETWORK, IMAGES, shifted.view("test").labels).sign()).clamp(0, 1)
    assert_close(pixels_under(Relabel(relabel="next"), aimed), expected)


def test_matching_follows_the_plain_loop_and_nears_the_features():
    body, point = toy_module().eval()[:-1], IMAGES.roll(1, 0)
    goal, start = body(normalised(IMAGES)).detach(), point
    for _ in range(20):
        point = point.detach().requires_grad_()
        (slope,) = torch.autograd.grad((body(normalised(point)) - goal).norm(dim=1).sum(), point)
        point = (point - 0.02 * slope / slope.flatten(1).norm(dim=1).view(-1, 1, 1, 1)).clamp(0, 1)
    actual = match_image_features(
        NETWORK, IMAGES, start, MatchFeatures(attack="match_features", source="any", steps=20, step=0.02)
    )
    assert (actual - point).abs().flatten(1).amax(1).median() < 1e-5
    assert (body(normalised(actual)) - goal).norm() < 0.7 * (body(normalised(start)) - goal).norm()


class _NeedsUsualLayout(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        return gradient.view(len(gradient), -1).view_as(gradient)


class _Own(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def test_a_backward_pass_that_needs_the_usual_layout_gets_it_and_a_broken_one_is_the_users():
    own = network_of(nn.Sequential(_Own(_NeedsUsualLayout.apply), toy_module()))
    fgsm = functools.partial(attacked, attack="fgsm", ball=BALLS[1])
    assert own.channels_last
    assert_close(fgsm(own).images, fgsm().images)
    with raises("user_code_failed", "backward"):
        fgsm(network_of(nn.Sequential(_Own(lambda x: x.sigmoid().mul_(2)), toy_module())))


def test_activation_checkpoints_run_again_under_the_swap():
    class Checkpointed(nn.Sequential):
        def forward(self, x):
            return checkpoint(super().forward, x, use_reentrant=False)

    steps = Swap(swap="same_class"), Attack(attack="fgsm", ball=NormBall(l2=0.3))
    assert_close(pixels_under(*steps, network=network_of(Checkpointed(*toy_module()))), pixels_under(*steps))


@pytest.mark.parametrize("kappa", [0.0, 0.05])
def test_the_margin_of_carlini_and_wagner_is_clamped_at_kappa(kappa):
    attack = Attack(attack="i_fgsm", ball=NormBall(linf=0.3), loss="cw_margin", confidence=kappa)
    point = IMAGES
    for _ in range(10):
        logits = NETWORK(point := point.detach().requires_grad_())
        others = logits.scatter(1, LABELS[:, None], -torch.inf).amax(1)
        loss = (logits.gather(1, LABELS[:, None])[:, 0] - others).clamp(min=-kappa).sum()
        point = (point - 0.03 * torch.autograd.grad(loss, point)[0].sign()).clamp(0, 1)
    attacked = run_pgd(NETWORK, IMAGES, LABELS, attack, [make_generator(0, "attack")] * len(IMAGES))
    assert_close(attacked.images, point.detach())
    assert (attacked.images == IMAGES).flatten(1).all(1).any() and not attacked.failed_on_zero_gradient.any()
