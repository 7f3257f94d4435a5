"""Errors and notes about a design, before any trial has run."""

from itertools import chain

import pytest

from hypotest.plan.flaws import reject_unaccepted_flaws
from hypotest.sources.networks.flaws import reject_too_small_margins
from hypotest.spec.errors import InputError
from tests.checks import raises
from tests.plan.plans import NET, claim, design, flaws_of, lab, notes_of, table

LOADED = {"bn": {"architecture": "resnet8", "checkpoint": "a.pt"}}


def table_with_range(hypothesis, value_range):
    return table(hypothesis, measures={"accuracy": {"range": value_range}})


def joined_notes(plan):
    result = design(plan)
    return " ".join(notes_of(result, result.hypotheses[0]))


def design_notes(resolved):
    return resolved.notes_for(resolved.hypotheses[0])


def rejection_message(plan):
    """Return the message with which the plan is rejected, or an empty string if it may be locked."""
    try:
        reject_unaccepted_flaws(resolved := design(plan), chain(*flaws_of(resolved)))
    except InputError as error:
        assert error.where and error.remedy
        return str(error)
    return ""


@pytest.mark.parametrize(
    "plan",
    [
        lab(claim("same < wrong", margin=0.99)),
        lab("same > 0.9"),
        lab("same > 0"),
        lab("same > wrong - 0.01"),
        lab("same > wrong + 0.5"),
        lab(claim("same != wrong", margin=0.01)),
        lab(["same != wrong", "same < global"]),
        table(claim("ours > base", margin=5)),
        table_with_range(claim("ours > base", margin=0.5), [0, 100]),
        table_with_range(claim("ours > base", margin=0.01), [0, 100]),
    ],
)
def test_a_valid_design_gets_no_error_and_no_note(plan):
    assert not rejection_message(plan) and not design_notes(design(plan))


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        (lab(claim("same < wrong", margin=5)), "One percentage point is 0.01"),
        (lab(measures={"auc": {"measure": "membership_auc", "fpr": 0.1}}), '"fpr" has no effect'),
        (lab(claim("same < wrong", margin=1)), "cannot cross"),
        (lab(claim("same ~ wrong", margin=1)), "cannot cross"),
        (lab("same > 90"), "between 0 and 1"),
        (lab("same > 1"), "cannot cross"),
        (lab("same < 0"), "cannot cross"),
        (lab(claim("same > 0.96", margin=0.05)), "cannot cross"),
        (lab(claim("same < wrong", given="global > 90")), '"global > 90"'),
        (lab(controls={"trained": {"predict": "global > 90"}}), 'control "trained"'),
        (lab(claim("same ~ wrong", margin=2)), "cannot cross"),
        (lab(claim("same ~ wrong", margin=0.5)), "write margin: 0.005"),
        (lab("same > wrong - 1"), "If 1 is meant in percentage points, write 0.01"),
        (lab("same - 0.5 < wrong"), "wrong by 50 percentage points"),
        (table_with_range(claim("ours ~ base", margin=2), [0, 1]), "cannot cross"),
    ],
)
def test_a_design_that_cannot_succeed_or_cannot_fail_is_refused(plan, words):
    assert words in rejection_message(plan)


def test_a_difference_without_a_margin_gets_a_note():
    assert "never refuted" in design_notes(design(lab("same != wrong")))[0]


def test_a_flaw_passes_where_the_plan_or_every_hypothesis_that_rests_on_it_accepts_it():
    wide = claim("same ~ wrong", margin=0.5)
    accepting = wide | {"accept": "wide_margin"}
    assert 'add "accept: [wide_margin]"' in rejection_message(lab(wide))
    assert not rejection_message(lab(wide, accept=["wide_margin"])) and not rejection_message(lab(accepting))
    assert rejection_message(lab(hypotheses={"one": accepting, "other": wide}))
    assert rejection_message(lab(wide, accept=["own_split"]))
    assert rejection_message(lab(claim("same ~ wrong", margin=2), accept=["wide_margin"]))


def test_a_misspelled_name_of_a_flaw_is_refused():
    with raises("invalid_choice", '"same_start"'):
        design(lab(accept=["same_starts"]))


@pytest.mark.parametrize(
    ("condition", "is_refused"),
    [
        ({"corruption": "contrast", "severity": 3}, True),
        ({"attack": "fgsm", "ball": {"linf": 0.1}}, True),
        ({"corruption": "gaussian_noise", "severity": 3}, False),
        ({"attack": "pgd", "ball": {"linf": 0.1}, "start": "random"}, False),
    ],
)
def test_one_checkpoint_under_many_seeds_is_refused_unless_the_condition_is_random(condition, is_refused):
    plan = lab("changed < global", models=LOADED, conditions={"global": {}, "changed": condition})
    message = rejection_message(plan | {"analysis": {"examples": "fixed"}})
    assert ("examples: sampled" in message) is is_refused
    assert (
        bool(rejection_message(plan | {"analysis": {"examples": "fixed"}, "accept": ["identical_seeds"]})) is is_refused
    )
    assert not rejection_message(plan)


def test_an_attack_that_cannot_reach_its_radius_is_refused():
    conditions = {"global": {}, "short": {"attack": "pgd", "ball": {"linf": 0.1}, "steps": 2, "step": 0.01}}
    assert "add up to 0.02" in rejection_message(lab("short < global", conditions=conditions))


def test_a_sweep_of_radii_may_start_at_zero():
    conditions = {"global": {}, "pgd": {"attack": "pgd", "sweep": {"ball.linf": [0, 0.1]}}}
    plan = lab("pgd < global", conditions=conditions)
    assert [c.is_constant for c in design(plan).hypotheses[0].comparisons] == [True, False]
    assert not rejection_message(plan)


def test_conditions_that_read_the_label_are_named():
    assert 'Under "same", "wrong", each image\'s true label' in joined_notes(lab())
    assert joined_notes(lab("sham < global")) == ""


def test_seeds_that_share_a_checkpoint_are_one_network():
    assert "that one network" in joined_notes(lab("sham < global", models=LOADED))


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
        with raises("boundary_too_fine", "1,000"):
            reject_too_small_margins(result, lambda cell: 1000)
    else:
        reject_too_small_margins(result, lambda cell: 1000)


FGSM = {"attack": "fgsm", "ball": {"linf": 0.1}}


def test_a_source_that_is_the_target_itself_shows_no_transfer():
    net = {"architecture": "resnet8", "train": {"epochs": 2}}
    models = {"bn": net, "other": net | {"replica": 1}, "at": {"from": "bn", "sweep": {"epoch": [1, 2]}}}
    conditions = {"global": {}, "from": FGSM | {"sweep": {"source": ["bn", "other", "at[1]", "at[2]"]}}}
    flaws = design_notes(design(lab(claim("from < global", model="bn"), models=models, conditions=conditions)))
    assert [flaw.split('"')[1] for flaw in flaws if "says nothing about transfer" in flaw] == [
        "from[bn]",
        "from[at[2]]",
    ]


def test_a_targeted_attack_needs_a_relabel_step():
    conditions = {"global": {}, "aimed": FGSM | {"towards": "label"}, "next": {"relabel": "next"}}
    conditions["targeted"] = ["next", "aimed"]
    assert "it helps the network" in rejection_message(lab("aimed < global", conditions=conditions))
    assert not rejection_message(lab("targeted < global", conditions=conditions))


def unlearning(method):
    splits = {"forget": {"of": "train", "classes": [0]}, "retain": {"of": "train", "except": [0]}}
    return lab("un.global < bn.global", splits=splits, models={"bn": NET, "un": {"from": "bn", "unlearn": method}})


@pytest.mark.parametrize(("share", "has_no_effect"), [(0.5, True), (0, False)])
def test_forget_weight_is_rejected_with_retain_share(share, has_no_effect):
    method = {"method": "bad_teacher", "norm_mode": "eval", "steps": 5, "forget_weight": 0.5, "retain_share": share}
    assert ('"forget_weight" has no effect' in rejection_message(unlearning(method))) is has_no_effect


@pytest.mark.parametrize(("steps", "has_no_effect"), [(0, True), (5, False)])
def test_repair_lr_is_rejected_without_repair_steps(steps, has_no_effect):
    method = {"method": "weight_noise", "norm_mode": "eval", "scale": 0.1, "repair_lr": 0.01, "repair_steps": steps}
    assert ('"repair_lr" has no effect' in rejection_message(unlearning(method))) is has_no_effect


def test_what_an_attack_does_not_see_or_shares_with_its_target_gets_a_note():
    models = {"bn": NET, "twin": NET | {"train": {"epochs": 3}}, "other": NET | {"replica": 1}}
    conditions = {"global": {}, "moved": FGSM | {"sweep": {"source": ["twin", "other"]}}, "fgsm": FGSM}
    conditions |= {"jpeg": {"transform": "mine.py:jpeg"}, "defended": ["fgsm", "jpeg"]}

    def notes(predict):
        return joined_notes(lab(claim(predict, model="bn"), models=models, conditions=conditions))

    assert 'same initial weights as its source model "twin"' in notes("moved[twin] < global") and not notes(
        "moved[other] < global"
    )
    assert "does not take account of the function" in notes("defended > fgsm")


def test_a_margin_in_logits_is_no_share_of_the_examples():
    predict = claim("same ~ wrong", margin=0.1, measure="logit_difference")
    result = design(lab(predict, models=LOADED, seeds=None, analysis={"unit": "example"}))
    assert reject_too_small_margins(result, lambda cell: 64) is None
