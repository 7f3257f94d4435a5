"""Studies with derived models, from the plan to the PDF."""

import copy
import shutil

import numpy as np
import polars as pl
import pytest
import torch
from pypdf import PdfReader

import hypotest
from hypotest.lab.data.readers.digits import read_digits
from tests.checks import codes, find_note, raises, states
from tests.lab import plain
from tests.lab.toys import architecture
from tests.sources.networks.studies import MODEL, count_work, run, values, write_plan

ASCENT = {"method": "gradient_ascent", "steps": 3, "norm_mode": "train"}
MODELS = {
    "un": {"from": "base", "unlearn": ASCENT},
    "twice": {"from": "un", "unlearn": {"method": "weight_noise", "scale": 0.1, "norm_mode": "eval"}},
    "base": MODEL,
}
STUDY = {
    "splits": {"forget": {"of": "train", "classes": [0]}, "retain": {"of": "train", "without": "forget"}},
    "models": MODELS,
    "conditions": {"stored": {}, "recal": {"swap": {"from": "retain"}}},
    "show": {"all": {"model": ["un", "twice"], "measure": "nll", "terms": ["stored", "recal"], "figure": "models"}},
}
CLAIM = {"null": "No.", "alternative": "Yes.", "measure": "accuracy", "predict": "recal > stored"}


def text_of(pdf, pages=slice(None)):
    return " ".join(" ".join(page.extract_text() for page in PdfReader(pdf).pages[pages]).split())


def with_un(**options):
    return STUDY | {"models": MODELS | {"un": {"from": "base", "unlearn": ASCENT | options}}}


def test_a_base_is_trained_once_and_an_amendment_repeats_only_what_follows_it(tmp_path, monkeypatch):
    work = count_work(monkeypatch)
    ahead = hypotest.check(write_plan(tmp_path, **STUDY), tmp_path).work
    assert (ahead.networks_to_train, ahead.networks_to_derive) == (2, 4)
    first = run(tmp_path, **STUDY)
    assert (work["train"], work["unlearn"]) == (2, 4)
    assert first.filter(measure="nll")["value"].n_unique() == 8
    assert "base resnet8 (7 BatchNorm layers)" in text_of(tmp_path / "analysis/study/verdict.pdf")

    changed = STUDY | {"models": MODELS | {"twice": MODELS["twice"] | {"unlearn": ASCENT}}}
    assert hypotest.amend(write_plan(tmp_path, **changed), "Other method.").standing.withdrawn == ()
    run(tmp_path, **changed)
    assert (work["train"], work["unlearn"]) == (2, 6)
    for other in (with_un(steps=4), STUDY | {"models": MODELS | {"base": MODEL | {"train": {"epochs": 2}}}}):
        assert hypotest.amend(write_plan(tmp_path, **other), "More.").standing.withdrawn[0].fate == "altered"


@pytest.mark.slow
def test_workers_keep_a_base_with_its_derived_models_and_give_the_same_trials(tmp_path):
    told, plan = [], write_plan(tmp_path / "workers", **STUDY)
    result = hypotest.run(plan, plan.parent, device="cpu", workers=2, threads=1, progress=told.append)
    assert pl.read_parquet(result.trials).equals(run(tmp_path / "alone", **STUDY))
    assert len(list(plan.parent.glob("trials/study/store/weights/*"))) == 6
    assert hypotest.verify(result.pdf).word_for_word


def test_a_failed_base_voids_its_derived_models_and_a_wrecked_one_only_itself(tmp_path):
    models = MODELS | {"wreck": {"from": "base", "unlearn": ASCENT | {"lr": 1e30}}, "other": MODEL | {"norm": "group"}}
    models["of_other"] = {"from": "other", "unlearn": ASCENT}
    entries = {
        "models": models,
        "hypotheses": {name: CLAIM | {"model": name} for name in ("twice", "wreck", "of_other")},
    }
    controls = {"impossible": {"model": "other", "measure": "accuracy", "predict": "stored > 0.999"}}
    controls["intact"] = {"model": "wreck", "measure": "accuracy", "predict": "recal > 0.5 * base.stored"}
    verdicts = hypotest.run(write_plan(tmp_path, **STUDY | entries, controls=controls), tmp_path, device="cpu").verdicts
    assert [h.verdict == "invalid" for h in verdicts.hypotheses] == [False, True, True]
    find_note(verdicts["of_other"].reasons[:1], "control_failed", '"impossible"', "model other")
    find_note(verdicts.warnings, "weights_diverged", '"wreck"', "Unlearning", "seeds 0, 1")


def test_the_parts_of_a_probes_gap_add_up_and_drift_is_drawn_by_layer(tmp_path):
    terms = ["stored - recal", "recal - retrained.stored"]
    show = {
        "parts": {"model": ["un", "twice"], "measure": "probe", "terms": terms, "figure": "stacked"},
        "gap": {"model": ["un", "twice"], "measure": "probe", "terms": ["stored - retrained.stored"]},
        "drift": {"model": "un", "measure": "drift", "terms": ["recal"]},
    }
    models = MODELS | {"retrained": MODEL | {"train": {"epochs": 1, "split": "retain"}}}
    measures = {"probe": {"measure": "probe", "per_class": 10}}
    plan = write_plan(tmp_path, **STUDY | {"models": models, "show": show}, measures=measures)
    result = hypotest.run(plan, tmp_path, device="cpu")
    shown = result.verdicts.show
    for position, gap in enumerate(shown["gap"]):
        bias, encoder = shown["parts"][2 * position : 2 * position + 2]
        assert np.add(bias.values, encoder.values) == pytest.approx(gap.values, abs=1e-15) and any(bias.values)
    (drift,) = shown["drift"]
    assert [layer.name for layer in drift.layers[:2]] == ["bn1", "layer1.0.bn1"]
    assert np.mean([layer.mean for layer in drift.layers]) == pytest.approx(drift.mean)
    assert "their sum" in text_of(result.pdf) and hypotest.verify(result.pdf).word_for_word


def test_an_attacker_with_other_data_is_known_by_its_contents(tmp_path):
    (images, labels), (test_images, test_labels) = read_digits()

    def save(name, pixels):
        np.savez(tmp_path / name, x_train=images, y_train=labels, x_test=pixels, y_test=test_labels)

    save("same.npz", test_images), save("other.npz", test_images[..., ::-1])
    conditions = {"stored": {}, "own": {"swap": {"from": "test", "images": 20}}}
    for name in ("same", "other"):
        conditions[name] = {"swap": {"from": "test", "images": 20, "data": {"path": f"{name}.npz"}}}
    show = {"all": {"measure": "nll", "terms": list(conditions)}}
    entries = {"conditions": conditions, "show": show, "hypotheses": {"h": CLAIM | {"predict": "other < stored"}}}
    found = values(run(tmp_path, **entries).filter(measure="nll"))
    assert found["bn", 0, "own"] == found["bn", 0, "same"] != found["bn", 0, "other"]
    save("other.npz", test_images)
    result = hypotest.run(write_plan(tmp_path, **entries), tmp_path, device="cpu")
    assert values(pl.read_parquet(result.trials).filter(measure="nll"))["bn", 0, "other"] == found["bn", 0, "own"]
    assert [claim.fate for claim in result.verdicts.withdrawn] == ["altered"]
    assert hypotest.verify(result.pdf).passed


@pytest.mark.slow
def test_an_audit_says_on_its_first_page_how_much_forgetting_survives(tmp_path):
    images, labels = map(torch.as_tensor, read_digits()[0])
    pixels = images.float() / (255 if images.dtype == torch.uint8 else 1)
    inputs = (pixels - pixels.mean()) / pixels.std(correction=0)
    torch.manual_seed(0)
    module = architecture("resnet8", channels=1)
    optimizer = torch.optim.SGD(module.parameters(), 0.02, momentum=0.9)

    def accuracy(net):
        return (net.eval()(inputs[labels == 0]).argmax(1) == 0).double().mean().item()

    def recalibrated(net):
        net = copy.deepcopy(net)
        for name, (mean, variance) in plain.statistics(net, inputs[labels != 0], batch=1200).items():
            layer = net.get_submodule(name)
            layer.running_mean, layer.running_var = mean, variance
        return net

    for index in torch.cat([torch.randperm(1200) for _ in range(6)]).split(60):
        optimizer.zero_grad(), torch.nn.functional.cross_entropy(module(inputs[index]), labels[index]).backward()
        optimizer.step()
    torch.save(module.state_dict(), tmp_path / "original.pt")
    original, original_recalibrated = accuracy(module), accuracy(recalibrated(module))
    module.linear.bias.data[0] -= 6  # some real forgetting,
    for _ in range(20):  # and some that is only in the statistics
        module.train()(inputs[labels == 0])
    torch.save(module.state_dict(), tmp_path / "unlearned.pt")
    expected = (original_recalibrated - accuracy(recalibrated(module))) / (original - accuracy(module))

    plan = hypotest.new(tmp_path / "audit.yaml", "audit")
    data = f"name: digits\n  normalize: {{mean: {pixels.mean():.9f}, std: {pixels.std(correction=0):.9f}}}"
    plan.write_text(plan.read_text().replace("name: cifar10", data).replace("resnet18", "resnet8"))
    result = hypotest.run(plan, tmp_path, device="cpu")
    (series,) = result.verdicts.show["Forgetting that survives recalibration"]
    assert 0.02 < expected < 0.9 and series.share.share == pytest.approx(expected, abs=0.03)
    assert series.share.ci[0] < series.share.share < series.share.ci[1]
    assert f"is {series.share.share:.0%} (95% CI" in text_of(result.pdf, slice(1))
    assert [result.verdicts[name].verdict for name in ("looks_forgotten", "recalibration_recovers")] == [
        "supported"
    ] * 2

    shutil.copy(tmp_path / "original.pt", tmp_path / "unlearned.pt")
    idle = hypotest.run(plan, tmp_path, device="cpu")
    assert [idle.verdicts[name].verdict for name in ("recalibration_recovers", "most_survives")] == ["invalid"] * 2
    assert "cannot be told from zero" in text_of(idle.pdf)
    torch.save(architecture("resnet8", channels=1).state_dict(), tmp_path / "unlearned.pt")
    assert "not given, as a control failed" in text_of(hypotest.run(plan, tmp_path, device="cpu").pdf)


def test_images_whose_scores_were_seen_give_no_confirmatory_hypothesis(tmp_path):
    splits = {"zero": {"of": "test", "classes": [0]}, "rest": {"of": "test", "without": "zero"}}
    splits |= {"picked": {"of": "test", "examples": list(range(30))}, "unseen": {"of": "train", "part": [0, 0.5]}}
    entries = {"seeds": 1, "analysis": {"unit": "example"}, "splits": splits}
    entries["measures"] = {name: {"measure": "accuracy", "split": name} for name in splits}
    run(tmp_path, **entries)
    added = {name: CLAIM | {"predict": "same < global", "measure": name} for name in ("rest", "picked", "unseen")}
    status = hypotest.amend(write_plan(tmp_path, **entries, hypotheses=added), "After a look.").standing.status
    assert status == {"rest": "exploratory", "picked": "exploratory", "unseen": "confirmatory"}


def test_what_a_placebo_or_an_idle_method_cannot_change_is_said(tmp_path):
    (tmp_path / "own.py").write_text("def idle(model, forget, retain): pass")
    placebo = {"from": "base", "unlearn": {"method": "forward_only", "steps": 9, "norm_mode": "train"}}
    idle = {"from": "base", "unlearn": {"method": "own.py:idle", "norm_mode": "eval"}}
    claims = {name: CLAIM | {"model": "un", "predict": f"{name} < base.{name}"} for name in ("stored", "recal")}
    entries = {"models": MODELS | {"un": placebo, "twice": idle}, "hypotheses": claims}
    verdicts = hypotest.run(write_plan(tmp_path, **STUDY | entries), tmp_path, device="cpu").verdicts
    assert [(h.by_construction, h.comparisons[0].estimate == 0) for h in verdicts.hypotheses] == [
        (False,) * 2,
        (True,) * 2,
    ]
    assert codes(verdicts.warnings) == ["weights_unchanged"] and states(verdicts.warnings[0], '"twice"', "2 seeds")


def test_the_unlearning_template_is_valid_and_has_every_method(tmp_path):
    check = hypotest.check(hypotest.new(tmp_path / "mine.yaml", "unlearning"), tmp_path)
    assert (check.work.networks_to_train, check.work.networks_to_derive) == (3 * 10, 11 * 10)
    assert len(check.standing.status) == 13 and check.warnings == ()


@pytest.mark.parametrize(
    ("entries", "code", "facts"),
    [
        ({"models": MODELS | {"un": {"from": "bsae", "unlearn": ASCENT}}}, "unknown_model", ['"base"']),
        ({"models": MODELS | {"un": {"from": "twice", "unlearn": ASCENT}}}, "circular_derivation", []),
        ({"models": MODELS | {"un": {"from": "base"}}}, "missing_key", ['"unlearn"']),
        ({"models": MODELS | {"un": MODELS["un"] | {"norm": "group"}}}, "key_not_for_derived", ['"norm"']),
        ({"models": MODELS | {"un": MODELS["un"] | {"seeds": 3}}}, "seeds_missing_from_base", ["seeds 2"]),
        ({"models": MODELS | {"un": {"from": "base", "unlearn": {"method": "ssd"}}}}, "missing_key", ['"norm_mode"']),
        (with_un(method="slaun"), "invalid_choice", ['"salun"']),
        (with_un(method="ssd"), "unknown_key", ['"steps"']),
        (with_un(forget="gone"), "unknown_split", ['"gone"']),
        (with_un(repair_steps=1, retain="train"), "forget_retain_overlap", []),
        (
            {"models": MODELS | {"un": {"from": "base", "unlearn": {"method": "own.py:f", "norm_mode": "eval"}}}},
            "function_signature_mismatch",
            [],
        ),
        (
            {"splits": STUDY["splits"] | {"forget": {"of": "train", "examples": [5, 1200]}}},
            "example_out_of_range",
            ["1200"],
        ),
        ({"splits": STUDY["splits"] | {"retain": {"of": "train", "without": "test"}}}, "split_roots_differ", []),
        (
            {"conditions": {"stored": {}, "recal": {"swap": {"from": "test", "data": "digits"}}}},
            "sample_size_missing",
            ['"images"'],
        ),
        (
            {
                "conditions": {
                    "stored": {},
                    "recal": {"swap": {"from": "test", "images": 9, "data": {"name": "digits", "size": 4}}},
                }
            },
            "swap_input_mismatch",
            [],
        ),
        ({"measures": {"nll": {"measure": "membership_auc", "others": "forget"}}}, "membership_split_overlap", []),
        (
            {"show": {"s": {"model": "un", "measure": "nll", "terms": ["recal"], "share_of": "stored - stored"}}},
            "share_of_constant",
            [],
        ),
    ],
)
def test_mistakes_are_named_with_their_line_before_anything_is_locked(tmp_path, entries, code, facts):
    (tmp_path / "own.py").write_text("def f(model): pass")
    with raises(code, *facts) as raised:
        run(tmp_path, **STUDY | entries)
    assert raised.value.line and not (tmp_path / "study.lock").exists()
