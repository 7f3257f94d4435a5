"""Warnings about a design, before any trial has run."""

import pytest

from hypotest.plan.cautions import check_resolution, claim_cautions, design_flaws
from hypotest.spec.errors import InputError
from tests.plan.plans import NET, claim, design, lab, table

LOADED = {"bn": {"architecture": "resnet8", "checkpoint": "a.pt"}}


def ranged(hypothesis, span):
    return table(hypothesis, measures={"accuracy": {"range": span}})


def cautions(plan):
    result = design(plan)
    return " ".join(claim_cautions(result.claims[0], result))


@pytest.mark.parametrize(
    "plan",
    [
        lab(claim("same < wrong", margin=0.99)),
        lab("same > 0.9"),
        lab("same > 0"),
        lab(claim("same != wrong", margin=0.01)),
        lab(["same != wrong", "same < global"]),
        table(claim("ours > base", margin=5)),
        ranged(claim("ours > base", margin=0.5), [0, 100]),
    ],
)
def test_a_sound_design_gets_no_warning(plan):
    assert design_flaws(design(plan)) == []


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        (lab(claim("same < wrong", margin=5)), "one point is 0.01"),
        (lab(measures={"auc": {"measure": "membership_auc", "fpr": 0.1}}), '"fpr" does nothing'),
        (lab(claim("same < wrong", margin=1)), "cannot cross"),
        (lab(claim("same ~ wrong", margin=1)), "cannot cross"),
        (lab("same > 90"), "between 0 and 1"),
        (lab("same > 1"), "cannot cross"),
        (lab("same < 0"), "cannot cross"),
        (lab(claim("same > 0.96", margin=0.05)), "cannot cross"),
        (lab(claim("same < wrong", given="global > 90")), '"global > 90"'),
        (lab(controls={"trained": {"predict": "global > 90"}}), 'Control "trained"'),
        (lab("same != wrong"), "never refuted"),
        (ranged(claim("ours > 0.9"), [0, 100]), "scale: 0.01"),
        (ranged(claim("ours > base", margin=0.01), [0, 100]), "scale: 0.01"),
    ],
)
def test_a_design_that_cannot_succeed_or_cannot_fail(plan, words):
    (flaw,) = design_flaws(design(plan))
    assert words in flaw


def test_conditions_that_read_the_label_are_named():
    assert 'Under "same", "wrong", each image\'s true label' in cautions(lab())
    assert cautions(lab("sham < global")) == ""


def test_seeds_that_share_a_checkpoint_are_one_network():
    assert "that one network" in cautions(lab("sham < global", models=LOADED))


@pytest.mark.parametrize(
    ("predict", "margin", "refused"),
    [
        ("same < wrong", 0, False),
        ("same < wrong", 0.01, False),
        ("same < wrong", 0.009, True),
        ("same ~ wrong", 0.001, True),
        ("same > wrong - 0.0001", 0, True),
        ("same > 0.99", 0, False),
        ("same > 0.999", 0, True),
    ],
)
def test_one_network_needs_a_boundary_of_zero_or_ten_examples(predict, margin, refused):
    result = design(lab(claim(predict, margin=margin), models=LOADED, seeds=None, analysis={"unit": "example"}))
    if refused:
        with pytest.raises(InputError, match="of 1,000 examples"):
            check_resolution(result, lambda cell: 1000)
    else:
        check_resolution(result, lambda cell: 1000)


FGSM = {"attack": "fgsm", "ball": {"linf": 0.1}}


def test_a_source_that_is_the_target_itself_shows_no_transfer():
    net = {"architecture": "resnet8", "train": {"epochs": 2}}
    models = {"bn": net, "other": net | {"replica": 1}, "at": {"from": "bn", "sweep": {"epoch": [1, 2]}}}
    conditions = {"global": {}, "from": FGSM | {"sweep": {"source": ["bn", "other", "at[1]", "at[2]"]}}}
    flaws = design_flaws(design(lab(claim("from < global", model="bn"), models=models, conditions=conditions)))
    assert [flaw.split('"')[3] for flaw in flaws if "shows no transfer" in flaw] == ["from[bn]", "from[at[2]]"]


def test_an_attack_towards_the_true_label_is_none():
    conditions = {"global": {}, "aimed": FGSM | {"towards": "label"}, "next": {"relabel": "next"}}
    conditions["targeted"] = ["next", "aimed"]
    assert "it helps the network" in cautions(lab("aimed < global", conditions=conditions))
    assert "it helps the network" not in cautions(lab("targeted < global", conditions=conditions))


@pytest.mark.parametrize(("steps", "is_idle"), [(0, True), (5, False)])
def test_a_rate_for_a_repair_that_never_runs(steps, is_idle):
    method = {"method": "weight_noise", "norm_mode": "eval", "scale": 0.1, "repair_lr": 0.01, "repair_steps": steps}
    splits = {"forget": {"of": "train", "classes": [0]}, "retain": {"of": "train", "except": [0]}}
    plan = lab("un.global < bn.global", splits=splits, models={"bn": NET, "un": {"from": "bn", "unlearn": method}})
    assert any('"repair_lr" does nothing' in flaw for flaw in design_flaws(design(plan))) is is_idle
