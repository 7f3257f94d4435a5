"""Studies with attacks, sources, snapshots and derived data, from the plan to the PDF."""

import re
import shutil

import numpy as np
import polars as pl
import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional

import hypotest
from hypotest.lab.attacks import attacked_splits
from hypotest.lab.data.readers.digits import read_digits
from hypotest.lab.hashing import hash_tensors
from hypotest.trials import measurements as stored
from tests.checks import find_note, raises, states
from tests.lab.toys import architecture
from tests.sources.networks.studies import count_work, run, values, write_plan
from tests.sources.networks.test_derived import text_of

TRAIN = {"epochs": 2, "batch": 32, "split": "few"}
NET = {"architecture": "resnet8", "width": 0.5, "train": TRAIN}
FGSM = {"attack": "fgsm", "ball": {"linf": 0.1}}
SPLITS = {"few": {"of": "train", "part": [0, 0.2]}}
CLAIM = {"null": "No.", "alternative": "Yes.", "measure": "accuracy"}
STUDY = {
    "splits": SPLITS,
    "models": {
        "target": NET | {"replica": 1},
        "bn": NET,
        "early": {"from": "bn", "sweep": {"epoch": [0, 1, 2]}},
        "fragile": NET | {"train": TRAIN | {"under": "d_det"}},
        "also": NET | {"train": TRAIN | {"under": "d_det"}, "norm": "group"},
    },
    "conditions": {
        "clean": {},
        "moved": FGSM | {"sweep": {"source": "early"}},
        "shifted": {"relabel": "next"},
        "matched": {"attack": "match_features", "source": "bn", "steps": 2},
        "imprint": FGSM | {"towards": "label", "source": "early[1]"},
        "d_det": ["matched", "shifted", "imprint"],
    },
    "hypotheses": {"transfers": CLAIM | {"model": "target", "predict": "moved[2] < moved[0]"}},
    "show": {
        "grid": {"model": ["target", "fragile", "also"], "measure": "nll", "terms": ["moved[1]"], "figure": "matrix"},
        "run": {"model": "early", "terms": ["accuracy(clean)", "ligs(clean)"], "figure": "scatter"},
    },
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("robustness")
    with pytest.MonkeyPatch.context() as patch:
        work, made = count_work(patch), attacked_splits._attack_part
        patch.setattr(attacked_splits, "_attack_part", lambda *args: work.update(["images"]) or made(*args))
        return folder, run(folder, **STUDY), work


def module_of(folder, model, seed):
    """From pixels to outputs, rebuilt from the store without the engine."""
    record = stored.load_measurements(folder / "trials/study").manifest.models[model]
    states = map(load_file, folder.glob("trials/study/store/weights/*.safetensors"))
    module = architecture("resnet8", channels=1, width=0.5).eval()
    module.load_state_dict(next(state for state in states if hash_tensors(state) == record.weight_digests[seed]))
    return module, lambda pixels: module((pixels - record.mean[0]) / record.std[0])


def test_each_network_is_trained_once_and_each_set_of_images_made_once(study):
    assert (study[2]["train"], study[2]["images"]) == (2 * 4, 2 * (3 + 2))


def test_transfer_equals_a_plain_attack_on_the_source_of_the_same_seed(study):
    folder, trials, _ = study
    images, labels = map(torch.from_numpy, read_digits()[1])
    for seed in (0, 1):
        (snapshot, source), (_, target) = module_of(folder, "early[1]", seed), module_of(folder, "target", seed)
        assert snapshot.bn1.num_batches_tracked == 8
        pixels = images.clone().requires_grad_()
        (slope,) = torch.autograd.grad(functional.cross_entropy(source(pixels), labels), pixels)
        expected = functional.cross_entropy(target((images + 0.1 * slope.sign()).clamp(0, 1)), labels).item()
        assert values(trials.filter(measure="nll"))["target", seed, "moved[1]"] == pytest.approx(expected, rel=1e-3)


def test_the_last_snapshot_is_its_base_and_a_replica_is_another_network(study):
    models = stored.load_measurements(study[0] / "trials/study").manifest.models
    assert models["early[2]"].weight_digests == models["bn"].weight_digests
    assert len({digest for record in models.values() for digest in record.weight_digests.values()}) == 2 * 6


def test_the_report_has_the_clean_accuracy_the_figures_and_the_methods(study):
    folder = study[0]
    images, labels = map(torch.from_numpy, read_digits()[1])
    hits = [(module_of(folder, "target", seed)[1](images).argmax(1) == labels).double().mean() for seed in (0, 1)]
    assert f"Clean accuracy: target {sum(hits) / 2:.1%}." in text_of(
        pdf := folder / "analysis/study/verdict.pdf", slice(1)
    )
    for words in (
        "nll, by model",
        "numbers are epochs",
        "bn: ligs(clean)",
        "train.under d_det",
        "network of the same seed",
    ):
        assert words in text_of(pdf)
    assert hypotest.verify(pdf).word_for_word


@pytest.mark.slow
def test_workers_give_the_same_trials(study, tmp_path):
    result = hypotest.run(write_plan(tmp_path, **STUDY), tmp_path, device="cpu", workers=2, threads=1)
    assert pl.read_parquet(result.trials).equals(study[1])
    assert not list(tmp_path.glob("trials/study/store/*/*.turn"))


def test_a_snapshot_that_was_lost_comes_out_the_same(study, tmp_path, monkeypatch):
    folder = shutil.copytree(study[0], tmp_path / "copy")
    digest = stored.load_measurements(folder / "trials/study").manifest.models["early[1]"].weight_digests[0]
    next(f for f in folder.glob("trials/study/store/weights/*") if hash_tensors(load_file(f)) == digest).unlink()
    work = count_work(monkeypatch)
    assert run(folder, **STUDY).equals(study[1]) and work == {"train": 1}


def test_names_do_not_count_but_a_sources_recipe_does_and_the_clean_accuracy_has_been_seen(study, tmp_path):
    folder = shutil.copytree(study[0], tmp_path / "copy")
    plan = folder / "study.yaml"
    plan.write_text(plan.read_text().replace("early", "young").replace("d_det", "derived"))
    assert hypotest.amend(plan, "Names.").standing.status == {"transfers": "confirmatory"}
    assert hypotest.verify(hypotest.report(plan, folder).pdf).passed
    added = {"seen": CLAIM | {"model": "target", "predict": "clean > 0.1"}}
    added["unseen"] = added["seen"] | {"measure": "confidence"}
    more = hypotest.amend(write_plan(folder, **STUDY | {"hypotheses": STUDY["hypotheses"] | added}), "More.")
    assert more.standing.status == {"transfers": "confirmatory", "seen": "exploratory", "unseen": "confirmatory"}
    other = STUDY | {"models": STUDY["models"] | {"bn": NET | {"activation": "elu"}}}
    assert "altered" in [claim.fate for claim in hypotest.amend(write_plan(folder, **other), "ELU.").standing.withdrawn]


def test_a_failed_or_diverged_source_voids_what_is_made_on_it(tmp_path):
    models = {"target": NET, "weak": NET | {"replica": 1}, "wreck": NET | {"train": TRAIN | {"lr": 1e30}}}
    models["wreck_at"] = {"from": "wreck", "epoch": 1}
    conditions = {"clean": {}, "white": FGSM, "same": {"attack": "pgd", "steps": 1, "step": 0.1, "keep": "last"}}
    conditions["same"]["ball"] = FGSM["ball"]
    conditions |= {name: FGSM | {"source": name} for name in ("weak", "wreck_at")}
    claims = {name: CLAIM | {"model": "target", "predict": f"{name} < clean"} for name in ("white", "weak", "wreck_at")}
    claims["same"] = CLAIM | {"model": "target", "predict": ["same < white", "own < white"]}
    claims["hidden"] = CLAIM | {"model": "target", "predict": "hidden < clean"}
    (tmp_path / "own.py").write_text("def bits(image):\n    return (image * 15).byte() / 15\n")
    conditions |= {
        "own": FGSM | {"source": "target"},
        "bits": {"transform": "own.py:bits"},
        "hidden": ["wreck_at", "bits"],
    }
    entries = {"splits": SPLITS, "models": models, "conditions": conditions, "hypotheses": claims, "show": {}}
    controls = {"perfect": {"model": "weak", "measure": "accuracy", "predict": "clean > 0.999"}}
    verdicts = hypotest.run(write_plan(tmp_path, **entries, controls=controls), tmp_path).verdicts
    assert [h.verdict == "invalid" for h in verdicts.hypotheses] == [False, True, True, False, True]
    find_note(verdicts["wreck_at"].reasons[:1], "missing_trials", "not finite")
    assert verdicts["same"].by_construction


MASKED = """
import torch

class Rounding(torch.nn.Linear):
    def forward(self, x):
        return super().forward(((x * 4).round() / 4).flatten(1))

class Gated(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x.flatten(1) * (x.flatten(1)[:, 20:21] > 0))

class Attending(torch.nn.Linear):
    def forward(self, x):
        return super().forward(torch.nn.functional.scaled_dot_product_attention(x, x, x).flatten(1))

def build(kind):
    return globals()[kind](64, 10)
"""


def test_masked_gradients_vanishing_ones_and_a_gap_in_clean_accuracy_are_told(tmp_path):
    (tmp_path / "nets.py").write_text(MASKED)
    own = {"architecture": "nets.py:build", "train": {"epochs": 3}, "sweep": {"options.kind": ["Rounding", "Gated"]}}
    conditions = {"clean": {}, "pgd": {"attack": "pgd", "ball": {"linf": 0.3}}}
    conditions["timid"] = conditions["pgd"] | {"step": 1e-4}
    conditions["moved"] = conditions["pgd"] | {"source": "own[Rounding]"}
    claims = {
        "moved": CLAIM | {"model": "own[Gated]", "predict": "moved < clean"},
        "masked": CLAIM | {"predict": "own[Rounding].pgd > own[Gated].pgd"},
        "timid": CLAIM | {"model": "own[Gated]", "predict": "timid > pgd", "accept": "weak_attack"},
        "ligs": CLAIM | {"model": "own[Gated]", "measure": "ligs", "predict": "clean > 0.5"},
    }
    measures = {"ligs": {"measure": "ligs", "noise": 1e-4}}  # too little to open a gate
    plan = write_plan(
        tmp_path, models={"own": own}, conditions=conditions, measures=measures, hypotheses=claims, show={}
    )
    told = {h.name: h.reasons + h.warnings for h in hypotest.run(plan, tmp_path).verdicts.hypotheses}
    find_note(told["masked"], "masked_gradients", '"pgd" on model "own[Rounding]"')
    find_note(told["moved"], "masked_gradients", "gradient", '"moved"', 'source model "own[Rounding]"')
    find_note(told["masked"], "clean_accuracy_gap", re.compile(r'"own\[Gated\]".*less.*"own\[Rounding\]"'))
    find_note(told["timid"], "masked_gradients", '"timid" on model "own[Gated]"', "one step")
    assert not any(states(note, '"pgd" on model "own[Gated]"', "one step") for note in told["timid"])
    (train, _), (test, _) = read_digits()
    vanished = 2 * (test.reshape(-1, 64)[:, 20] <= train.mean()).sum()
    find_note(told["ligs"], "vanished_gradients", f" {vanished} of 1,194")


def test_training_that_needs_a_gradient_is_tried_before_the_lock(tmp_path):
    (tmp_path / "nets.py").write_text(MASKED)

    def warnings(kind, **train):
        own = {"architecture": "nets.py:build", "options": {"kind": kind}, "train": {"epochs": 1} | train}
        plan = write_plan(tmp_path, models={"own": own}, conditions={"clean": {}, "fgsm": FGSM})
        return " ".join(hypotest.check(plan, tmp_path).warnings)

    with raises("masked_gradients"):
        warnings("Rounding", under="fgsm")
    assert warnings("Rounding") == warnings("Attending", ligs={"weight": 1}) == ""


def test_a_source_is_trained_only_for_the_seeds_that_it_serves_and_its_features_are_no_part_of_an_attack(tmp_path):
    def plan(**source):
        models = {"target": NET, "source": NET | {"seeds": 20, "replica": 1} | source}
        conditions = {"clean": {}, "moved": FGSM | {"source": "source"}}
        return write_plan(tmp_path, splits=SPLITS, models=models, conditions=conditions, show={})

    assert hypotest.check(plan(), tmp_path).work.networks_to_train == 4
    hypotest.run(plan(), tmp_path)
    assert hypotest.amend(plan(features="linear"), "For a probe.").standing.status == {"harm": "confirmatory"}


def test_published_corruptions_stand_for_the_test_images_and_count_by_their_contents(tmp_path):
    images, labels = read_digits()[1]
    levels = (images.transpose(0, 2, 3, 1) * 255).round().astype(np.uint8)
    np.save(tmp_path / "labels.npy", np.tile(labels, 5))
    np.save(tmp_path / "snow.npy", np.concatenate([levels, *[0 * levels] * 4]))
    conditions = {"clean": {}, "snow": {"corruption": "snow", "path": ".", "sweep": {"severity": [1, 2]}}}
    entries = {"splits": SPLITS, "models": {"bn": NET}, "conditions": conditions}
    found = values(run(tmp_path, **entries))
    assert found["bn", 0, "snow[1]"] == pytest.approx(found["bn", 0, "clean"], abs=0.01)
    assert found["bn", 0, "snow[2]"] in np.bincount(labels) / len(labels)
    np.save(tmp_path / "snow.npy", np.concatenate([levels] * 5))
    assert values(run(tmp_path, **entries))["bn", 0, "snow[2]"] == found["bn", 0, "snow[1]"]
    on_train = {"measures": {"accuracy": {"measure": "accuracy", "split": "train"}}}
    with raises("corrupted_files_test_only"):
        hypotest.check(write_plan(tmp_path, **entries, **on_train), tmp_path)


def under(name):
    return NET | {"train": TRAIN | {"under": name}}


@pytest.mark.parametrize(
    ("models", "condition", "code", "facts"),
    [
        ({}, {"attack": "pgd"}, "missing_key", ['"ball"']),
        ({}, {"attack": "pgd", "ball": {"linf": 8}}, "radius_in_pixel_levels", ["8/255"]),
        ({}, {"attack": "pgd", "ball": {"linf": 0.1, "l2": 1}}, "ball_needs_one_radius", []),
        ({}, {"attack": "pdg", "ball": {"l2": 1}}, "invalid_choice", ['"pgd"']),
        ({}, FGSM | {"steps": 3}, "fgsm_with_several_steps", ["i_fgsm"]),
        ({}, FGSM | {"step": 2}, "step_in_pixel_levels", ["2/255"]),
        ({}, {"attack": "match_feature", "source": "bn"}, "invalid_choice", ['"match_features"']),
        ({"bn": NET | {"train": TRAIN | {"warmup": 500}}}, FGSM, "warmup_too_long", ["epochs"]),
        ({}, FGSM | {"source": "nb"}, "unknown_model", []),
        ({"at": {"from": "bn", "sweep": {"epoch": [1, 2]}}}, FGSM | {"source": "at"}, "family_not_allowed", ["family"]),
        ({"one": NET | {"seeds": [1]}}, FGSM | {"source": "one"}, "source_lacks_seed", ["seed 0"]),
        (
            {"big": NET | {"data": {"name": "digits", "size": 12}}},
            FGSM | {"source": "big"},
            "source_inputs_differ",
            ["(1, 12, 12)"],
        ),
        ({}, {"corruption": "snow", "severity": 1}, "unknown_corruption", ["path"]),
        ({}, {"corruption": "blur", "severity": 6}, "invalid_value", ["less than or equal to 5"]),
        ({"bn": under("odd")}, FGSM | {"source": "bn"}, "circular_training", ["bn needs bn"]),
        ({"bn": under("odd")}, {"swap": "sham"}, "invalid_training_condition", []),
        ({"bn": under("od")}, FGSM, "unknown_condition", ['"odd"']),
        ({"at": {"from": "bn", "epoch": 3}}, FGSM, "invalid_snapshot", ["0 to 2"]),
        ({"at": {"from": "bn", "epoch": 1}, "on": {"from": "at", "epoch": 1}}, FGSM, "invalid_snapshot", []),
        ({"bn": NET | {"epoch": 1}}, FGSM, "epoch_without_base", ["snapshot"]),
        ({"bn": NET | {"init": "fixup"}}, FGSM, "fixup_with_normalization", ["norm: none"]),
        ({"bn": NET | {"depth": 20}}, FGSM, "invalid_value", ["resnet8", "depth 3", "resnet20"]),
        ({"bn": NET | {"train": TRAIN | {"optimizer": "adam"}}}, FGSM, "missing_learning_rate", ["lr: 0.001"]),
        (
            {"bn": NET | {"data": {"path": "table.npz"}, "architecture": "nets.py:build", "width": 1}},
            FGSM,
            "data_not_pixels",
            [],
        ),
    ],
)
def test_mistakes_are_refused_with_a_line_and_a_remedy(tmp_path, models, condition, code, facts):
    rows, labels = np.random.default_rng(0).normal(5, 9, (40, 7)), np.arange(40) % 2
    np.savez(tmp_path / "table.npz", x_train=rows, y_train=labels, x_test=rows + 1, y_test=labels)
    (tmp_path / "nets.py").write_text("import torch\ndef build():\n    return torch.nn.Linear(7, 2)\n")
    entries = {"splits": SPLITS, "models": {"bn": NET} | models, "conditions": {"clean": {}, "odd": condition}}
    with raises(code, *facts) as caught:
        hypotest.check(write_plan(tmp_path, **entries, show={}), tmp_path)
    assert caught.value.line


def test_the_robustness_template_is_valid(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check = hypotest.check(hypotest.new("mine", template="robustness"))
    assert (len(check.standing.status), check.warnings) == (6, ())
