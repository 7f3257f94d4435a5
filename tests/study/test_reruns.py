"""Neither more seeds, nor a rerun, nor a copy of the plan makes the registered verdict disappear."""

import json
import shutil

import pytest

import hypotest
from tests.sources.commands.studies import run, study
from tests.sources.networks import studies as networks
from tests.study import results as tables
from tests.study.results import claim, page_texts

LUCK = "result['accuracy'] = 0.5 + (result['accuracy'] - 0.5) * {}[os.path.exists('lucky')]"
"""The script's values depend on something that is no input, as those of training that does not repeat do."""


def test_the_registered_verdict_stays_beside_the_one_with_more_seeds(tmp_path):
    def table(seeds):
        values = {"new": [1.0, 2.0, 30, 31, 32][:seeds], "old": [5.0, 6.01, 1, 2, 3][:seeds]}
        tables.write_table(tmp_path, tables.rows_of(values))

    hypotest.register(plan := tables.write_plan(tmp_path, {"h": claim("new > old")}, seeds=2))
    table(2)
    (first,) = hypotest.run(plan, tmp_path).verdicts
    hypotest.amend(tables.write_plan(tmp_path, {"h": claim("new > old")}, seeds=5), "A reviewer asked.")
    table(5)
    result = hypotest.run(plan, tmp_path)
    (stated,) = json.loads(result.json.read_text())["hypotheses"]
    assert (first.verdict, first.registered, stated["status"]) == ("refuted", None, "exploratory")
    assert stated["registered"] == {"verdict": "refuted", "n": 2, "p_value": first.p_negation_skew_adjusted}
    exported = hypotest.export(result.pdf)
    for text in (page_texts(result.pdf)[0], exported.markdown.read_text(), exported.latex.read_text()):
        assert "egistered verdict: refuted, 2 seeds, p = " in text.replace("\\allowbreak{}", "")
    assert hypotest.verify(result.pdf).complete


@pytest.mark.parametrize(("factors", "status"), [("(-1, 1)", "exploratory"), ("(1, 1.1)", "confirmatory")])
def test_a_rerun_with_other_values_says_so_and_cannot_change_a_confirmatory_verdict(tmp_path, factors, status):
    first = run(plan := study(tmp_path, LUCK.format(factors)))
    report = first.pdf.read_bytes()
    shutil.rmtree(tmp_path / "trials")
    (tmp_path / "lucky").touch()
    result = run(plan)
    assert (result.verdicts["h"].verdict, result.verdicts["h"].status) == ("supported", status)
    assert (
        "This is a rerun, made on 20" in page_texts(result.pdf)[0] and "first made on 20" in page_texts(result.pdf)[0]
    )
    assert (status == "exploratory") == (getattr(result.verdicts["h"].registered, "verdict", None) == "refuted")
    assert [kept.read_bytes() for kept in result.pdf.parent.glob("verdict-*.pdf")] == [report]
    lock = plan.with_suffix(".lock").read_text()
    assert hypotest.verify(run(plan, anonymous=True).pdf).complete and plan.with_suffix(".lock").read_text() == lock


def test_renaming_the_hypothesis_does_not_hide_a_rerun(tmp_path):
    run(plan := study(tmp_path, LUCK.format("(-1, 1)")))
    hypotest.amend(study(tmp_path, LUCK.format("(-1, 1)"), hypotheses={"fresh": claim("old < new")}), "A name.")
    (tmp_path / "lucky").touch()
    verdicts = hypotest.run(plan, tmp_path / "elsewhere").verdicts
    assert verdicts["fresh"].status == "exploratory" and verdicts.withdrawn[0].registered.verdict == "refuted"
    first = hypotest.report(plan, tmp_path).verdicts
    assert (first["fresh"].verdict, first["fresh"].status) == ("refuted", "confirmatory")
    assert first.warnings[0].code == "later_rerun_differs"


def test_a_rerun_with_the_same_values_needs_no_note(tmp_path):
    run(plan := study(tmp_path))
    verdicts = hypotest.run(plan, tmp_path / "elsewhere").verdicts
    assert verdicts["h"].status == "confirmatory" and not any("rerun" in note for note in verdicts.warnings)


def copy_of(plan, name, *replacements):
    text = plan.read_text()
    for old, new in replacements:
        text = text.replace(old, new)
    (copy := plan.with_name(f"{name}.yaml")).write_text(text)
    return copy


def test_a_copy_of_a_plan_confirms_nothing_about_trials_that_the_original_had_seen(tmp_path):
    plan = study(tmp_path, hypotheses={"h": claim("new < old")})
    reversal = ("new < old", "new > old")
    hypotest.register(early := copy_of(plan, "early", reversal))
    (tmp_path / "poetry.lock").write_text("[[package]]\n")
    assert run(plan).verdicts["h"].verdict == "refuted"
    result = run(copy_of(plan, "late", reversal))
    assert (result.verdicts["h"].status, result.verdicts.withdrawn) == ("exploratory", ())
    assert "Another plan in the same folder" in page_texts(result.pdf)[0] and hypotest.verify(result.pdf).complete
    early.write_text(early.read_text().replace("It holds.", "It does hold."))
    assert hypotest.amend(early, "Wording.").standing.status == {"h": "confirmatory"}
    for name, change in {"seeds": ('"seeds": 2', '"seeds": [5, 6]'), "gain": ("0.2", "0.3")}.items():
        assert hypotest.check(copy_of(plan, name, reversal, change)).standing.status == {"h": "confirmatory"}


def test_a_copy_on_other_data_is_a_new_study(tmp_path, monkeypatch):
    monkeypatch.setenv("TASK", "birds")
    run(plan := study(tmp_path, model={"command": "python -S train.py {seed} {gain} {out} ${TASK}"}))
    assert hypotest.check(copy := copy_of(plan, "copy")).standing.status == {"h": "exploratory"}
    monkeypatch.setenv("TASK", "cars")
    assert hypotest.check(copy).standing.status == {"h": "confirmatory"}


def test_a_copy_of_a_plan_of_networks_is_confirmatory_only_on_new_trials(tmp_path):
    hypotest.run(plan := networks.write_plan(tmp_path, show={}), tmp_path)
    hypotheses = {"seen": claim("same > global"), "new": claim("sham > global")}
    copy = copy_of(networks.write_plan(tmp_path / "draft", hypotheses=hypotheses, show={}), "copy")
    standing = hypotest.check(copy.rename(plan.with_name("copy.yaml"))).standing
    assert standing.status == {"seen": "exploratory", "new": "confirmatory"}
