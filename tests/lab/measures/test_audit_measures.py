"""Recalibration, and the measures of an unlearning audit."""

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score, roc_curve
from torch import nn
from torch.optim.swa_utils import update_bn
from torch.testing import assert_close

from hypotest.lab.data.splits import select_split
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.measures import take_measure
from hypotest.lab.measures.membership import compute_auc, compute_membership_scores, compute_tpr_at_fpr
from hypotest.spec.conditions import ComposedCondition, UnchangedCondition
from hypotest.spec.conditions.statistics import StatisticsSample
from hypotest.spec.conditions.swap import Swap
from hypotest.spec.measures.drift import Drift
from hypotest.spec.measures.membership import Membership
from hypotest.spec.splits import SplitSelection
from tests.lab import plain
from tests.lab.toys import inputs_of, network_of, toy_data, toy_module, under

DATA = toy_data()
TEST, RETAINED = inputs_of(DATA.splits["test"]), inputs_of(DATA.train)[DATA.train.labels != 0]
RECAL = Swap(swap=StatisticsSample(from_="train/except 0"))


def recalibrated_by_torch():
    """update_bn is right where dropout is off and the batches are of one size."""
    module = toy_module()
    module[3] = nn.Identity()
    update_bn([RETAINED], module)
    return module.eval()


def test_recalibration_agrees_with_update_bn():
    actual = under(RECAL, network_of(toy_module()), DATA).outputs("test")
    assert_close(actual, recalibrated_by_torch()(TEST), atol=1e-4, rtol=1e-4)


def test_recalibration_is_idempotent_and_leaves_every_tensor_bit_identical():
    network = network_of(toy_module())
    once = under(RECAL, network, DATA)
    assert torch.equal(
        under(ComposedCondition(steps=(RECAL, RECAL)), network, DATA).outputs("test"), once.outputs("test")
    )
    assert_close(network.module.state_dict(), toy_module().state_dict(), rtol=0, atol=0)
    saved = toy_module()
    saved.load_state_dict({name: rows[0] for name, rows in once.substitutions[0].statistics.items()}, strict=False)
    assert torch.equal(under(RECAL, network_of(saved), DATA).outputs("test"), once.outputs("test"))
    assert take_measure(under(RECAL, network_of(saved), DATA), Drift(measure="drift"), None)["value"] == 0


def test_drift_is_the_distance_between_two_normal_distributions():
    expected = []
    for old, new in zip(
        *(plain.norm_layers(net).values() for net in (toy_module(), recalibrated_by_torch())), strict=True
    ):
        s, t = ((layer.running_var + layer.eps).sqrt() for layer in (old, new))
        expected.append((torch.hypot(old.running_mean - new.running_mean, s - t) / t).square().mean().sqrt().item())
    actual = take_measure(under(RECAL, network_of(toy_module()), DATA), Drift(measure="drift"), None)
    assert actual["layers"].tolist() == pytest.approx(expected, rel=1e-4)
    assert actual["value"].item() == pytest.approx(np.mean(expected), rel=1e-4)
    assert (
        take_measure(under(UnchangedCondition(), network_of(toy_module()), DATA), Drift(measure="drift"), None)["value"]
        == 0
    )


def textbook_scores(split, score):
    module, actual = toy_module().eval().double(), []
    for image, label in zip(inputs_of(split).double(), split.labels, strict=True):
        p = module(image[None])[0].softmax(0)
        rest = torch.arange(6) != label
        actual.append(
            {
                "loss": p[label].log(),
                "confidence": p.max(),
                "entropy": (1 - p[label]) * p[label].log() + (p[rest] * (1 - p[rest]).log()).sum(),
                "gradient": -torch.cat(
                    [g.flatten() for g in torch.autograd.grad(p[label].log(), module[10].parameters())]
                ).norm(),
            }[score].item()
        )
    return actual


@pytest.mark.parametrize("score", ["loss", "confidence", "entropy", "gradient"])
def test_membership_equals_scikit_learns_curve_of_the_textbook_scores(score):
    scores, is_member = (
        textbook_scores(DATA.train, score) + textbook_scores(DATA.splits["test"], score),
        [1] * 61 + [0] * 61,
    )
    intervened_model = IntervenedModel(network_of(toy_module()), DATA, 0)
    area = take_measure(intervened_model, Membership(measure="membership_auc", score=score), None)["value"]
    assert area.item() == pytest.approx(roc_auc_score(is_member, scores))
    false, true, _ = roc_curve(is_member, scores, drop_intermediate=False)
    for fpr in (0.01, 0.2):
        rate = take_measure(intervened_model, Membership(measure="membership_tpr", score=score, fpr=fpr), None)["value"]
        assert rate.item() == pytest.approx(true[false <= fpr].max())


def test_ties_count_as_half_and_never_as_hits():
    members, others = torch.tensor([1.0, 2, 2, 3]), torch.tensor([2.0, 2, 0, 1])
    assert compute_auc(members, others) == roc_auc_score([1] * 4 + [0] * 4, torch.cat([members, others]))
    assert [compute_tpr_at_fpr(members, others, fpr) for fpr in (0, 0.25, 0.5)] == [0.25, 0.25, 0.75]


@pytest.mark.parametrize("score", ["loss", "confidence", "entropy", "gradient"])
def test_confident_images_keep_their_order(score):
    module = toy_module()
    module[10].bias.data[0] += 60  # every probability of class 0 rounds to 1, in float64 too
    actual = compute_membership_scores(
        IntervenedModel(network_of(module), DATA, 0), "train/classes 0", score, lambda _: None
    )
    assert actual.isfinite().all() and len(actual.unique()) == 13


def test_a_diverged_network_has_no_membership_score():
    module = toy_module()
    module[10].bias.data[0] = torch.nan
    assert take_measure(IntervenedModel(network_of(module), DATA, 0), Membership(measure="membership_auc"), None)[
        "value"
    ].isnan()


def test_forget_sets_by_examples_or_by_a_share_and_their_complements():
    listed = SplitSelection(of="train", examples=(40, 3, 17)).canonical_name("train")
    assert select_split(DATA, listed).ids.tolist() == [3, 17, 40]
    share = SplitSelection(of="train", part=(0, 0.25)).canonical_name("train")
    for forget in (listed, share, SplitSelection(of="x", without=listed, classes=(0, 2)).canonical_name(share)):
        rest = SplitSelection(of="train", without=forget).canonical_name("train")
        assert sorted(select_split(DATA, forget).ids.tolist() + select_split(DATA, rest).ids.tolist()) == list(
            range(61)
        )
        assert 0 < len(select_split(DATA, forget)) < 20
