"""The example plans that come with the reference data, run as they are."""

import json
import shutil
import subprocess
import sys

import pytest

import hypotest
from tests.checks import find_note


@pytest.fixture
def plans(reference_data, tmp_path):
    shutil.copytree(reference_data / "plans", tmp_path / "plans", copy_function=shutil.copyfile)
    for folder in (tmp_path / "plans", tmp_path / "plans" / "sketches"):
        folder.chmod(0o755)
    for name in ("published", "data", "checkpoints"):
        (tmp_path / name).symlink_to(reference_data / name)
    return tmp_path / "plans"


def test_the_published_accuracies_give_the_known_table(plans):
    result = hypotest.run(plans / "published-table.yaml", plans)
    found = {h["name"]: h for h in json.loads(result.json.read_text(encoding="utf-8"))["hypotheses"]}
    known = {  # worked out with other programs, from the same published table
        "same_below_global": ("supported", 1.7716e-20, 7.0864e-20),
        "asymmetry": ("supported", 1.1641e-11, 3.4922e-11),
        "asymmetry_everywhere": ("supported", 5.3173e-4, 1.06345e-3),
        "features_survive": ("refuted", 0.99993, 0.99993),
    }
    assert list(found) == list(known)
    for name, (verdict, *p_values) in known.items():
        assert (found[name]["verdict"], found[name]["status"]) == (verdict, "retrospective")
        assert [found[name]["p"], found[name]["p_adjusted"]] == pytest.approx(p_values, rel=5e-5, abs=0)

    (first,), (second,) = found["same_below_global"]["comparisons"], found["asymmetry"]["comparisons"]
    assert [*first["ci"], first["dz"]] == pytest.approx([-0.88059, -0.87001, -118.315], rel=1e-5)
    zeros = [c["against_zero"][key] for c in (first, second) for key in ("t", "log10_bf10")]
    assert zeros == pytest.approx([-374.14487, 16.115814, -39.09844, 8.280528], rel=2e-7)
    assert found["asymmetry_everywhere"]["posterior_probability"] == pytest.approx(0.994313, abs=1e-6)
    refuted = found["features_survive"]
    assert refuted["p_negation_adjusted"] == pytest.approx(1.11768e-3, rel=1e-5)
    assert refuted["comparisons"][refuted["deciding"]]["label"].startswith("simple_cnn")
    (hierarchy,) = found["asymmetry_everywhere"]["hierarchical"]
    assert len(hierarchy["models"]) == 4 and hierarchy["new_model"]["median"] < 0
    assert hypotest.verify(result.pdf).problems == ()


def write_export(folder, crashed=()):
    """Mixup gains a point on two data sets and loses one on the third, and leaves ECE as it is."""
    lines = ["Name,State,Created,seed,method,dataset,test/acc,test/ece"]
    for dataset, level, gain in (("cifar10", 93, 1), ("cifar100", 72, 1.5), ("svhn", 96, -1)):
        for method in ("baseline", "mixup"):
            for seed in range(5):
                state = "crashed" if (method, dataset, seed) in crashed else "finished"
                noise = (seed * (7 if method == "mixup" else 3) % 5) / 50
                values = f"{level + gain * (method == 'mixup') + noise:.2f},{0.03 + noise / 100:.4f}"
                lines.append(f"run-{len(lines)},{state},2026-01-01,{seed},{method},{dataset},{values}")
    (folder / "wandb_export.csv").write_text("\n".join(lines))


def test_an_export_is_judged_by_a_plan_that_was_locked_before_it(plans):
    plan = plans / "sketches" / "lab-table.yaml"
    assert hypotest.check(plan, effect=0.01, spread=0.002).work.trials == 2 * 3 * 5 * 2
    hypotest.register(plan)
    write_export(plan.parent)
    verdicts = hypotest.run(plan, plans).verdicts
    assert [h.verdict for h in verdicts.hypotheses] == ["supported", "refuted", "supported"]
    assert {h.status for h in verdicts.hypotheses} == {"confirmatory"}
    assert verdicts["better_on_average"].comparisons[0].estimate == pytest.approx((0.01 + 0.015 - 0.01) / 3)

    write_export(plan.parent, crashed=[("mixup", "svhn", 3)])
    verdicts = hypotest.run(plan, plans).verdicts
    assert {h.verdict for h in verdicts.hypotheses} == {"invalid"}
    find_note(verdicts["better_everywhere"].reasons[:1], "missing_trials", '"mixup[svhn]"', "missing", "seed 3")
    facts = ["2 values", "removed", '"accuracy"', '"mixup[svhn]"', "seed 3"]
    find_note(verdicts.warnings[:1], "table_values_changed", *facts)


@pytest.mark.parametrize(("name", "trials"), [("digits", 10 * (7 + 7)), ("checkpoint", None)])
def test_the_lab_plans_pass_check(plans, name, trials):
    if trials is None:
        (plans.parent / "data").unlink()  # reading all of CIFAR-10 is left to the runner's own test
    work = hypotest.check(plans / f"{name}.yaml", plans).work
    assert (work.networks_to_train, work.networks_to_load) == ((10, 0) if trials else (0, 1))
    assert trials in (None, work.trials)


def test_a_table_is_checked_judged_and_verified_without_torch(tmp_path):
    (tmp_path / "study.csv").write_text("seed,a,b\n0,1.5,2.0\n1,1.25,2.5\n")
    (tmp_path / "study.yaml").write_text(
        "format: 1\ntable: study.csv\nhypotheses: {h: {null: No., alternative: Yes., predict: a < b}}\n"
    )
    script = (
        "import sys, hypotest\n"
        "hypotest.check('study.yaml', effect=1, spread=1)\n"
        "print(hypotest.verify(hypotest.run('study.yaml').pdf).passed, 'torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout == "True False\n"
