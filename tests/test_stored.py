"""Studies that a release wrote must open, whole, in every later one. Never write the files in stored/ again."""

import dataclasses
import json
import re
import shutil
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import hypotest
from hypotest.analysis.results import Verdicts
from hypotest.cli.results import show_verification
from hypotest.plan.schema import get_type_adapter
from hypotest.reporting.pdf.proofreading import find_missing_results
from tests.checks import find_note, raises
from tests.sources.networks.studies import count_work
from tests.study.results import page_texts, text_of
from tests.study.test_verify import attached

STORED = Path(__file__).parent / "stored"
SOUND = pytest.mark.parametrize(
    "plan",
    [plan for plan in sorted(STORED.glob("format-?/*.yaml")) if plan.stem != "unfinished"],
    ids=lambda plan: plan.stem,
)
WITH_OWN_CODE = ("networks", "own-code", "by-class")
"""Their stores do not say what the code read, so its trials are made again."""
FLAWED = {
    "copies": ("identical_seeds", "[identical_seeds]"),
    "one-checkpoint": ("identical_seeds", "[identical_seeds]"),
    "guessed-normalize": ("unspecified_normalization", '"normalize"'),
    "own-split": ("own_split", "[own_split]"),
    "spare-outputs": ("spare_outputs", "[spare_outputs]"),
    "margin-in-points": ("boundary_out_of_range", "boundary"),
}


@pytest.fixture(autouse=True)
def variable_of_the_stored_commands(monkeypatch):
    monkeypatch.setenv("STORED_VARIANT", "small")


@pytest.fixture
def second(tmp_path):
    """A copy of the studies of format 2."""
    return shutil.copytree(STORED / "format-2", tmp_path / "copy")


def findings(path):
    verdicts = json.loads(path.read_text("utf-8"))
    rows = [
        (h["name"], h["verdict"], h["status"], pytest.approx(h["p_adjusted"], 1e-3)) for h in verdicts["hypotheses"]
    ]
    return rows, [claim["name"] for claim in verdicts["withdrawn"]]


@pytest.mark.parametrize("pdf", sorted(STORED.glob("format-?/analysis/**/*.pdf")), ids=lambda pdf: pdf.parent.name)
def test_its_pdf_verifies_and_exports(pdf, tmp_path):
    verification = hypotest.verify(pdf)
    assert verification.problems == verification.outdated == ()
    summary = hypotest.export(pdf, to=tmp_path).markdown.read_text("utf-8").replace("\\", "")
    assert all(name in summary for name, *_ in findings(pdf.with_suffix(".json"))[0])


@SOUND
def test_it_reports_and_runs_with_the_same_findings(plan, tmp_path, monkeypatch):
    folder, work = shutil.copytree(plan.parent, tmp_path / "copy"), count_work(monkeypatch)
    expected = findings(plan.parent / "analysis" / plan.stem / "verdict.json")
    assert hypotest.check(folder / plan.name, folder).locked
    for verb in (hypotest.report, hypotest.run):
        result = verb(folder / plan.name, folder)
        assert findings(result.json) == expected
    stored, is_remade = pl.read_parquet(plan.parent / result.trials.relative_to(folder)), plan.stem in WITH_OWN_CODE
    assert_frame_equal(pl.read_parquet(result.trials), stored, check_exact=not is_remade, rel_tol=1e-3)
    assert bool(work) == is_remade
    assert is_remade or not (result.runs and result.runs.made)
    assert plan.parent.name == "format-1" or hypotest.verify(result.pdf).complete
    assert (folder / plan.name).with_suffix(".lock").read_text().startswith(plan.with_suffix(".lock").read_text())


@pytest.mark.parametrize("study", ["format-1/analysis/table", "format-2/analysis/commands"])
def test_a_changed_estimate_on_an_earlier_layouts_first_page_is_caught(study):
    pdf = STORED / study / "verdict.pdf"
    verdicts, (first, *others) = hypotest.verify(pdf).verdicts, page_texts(pdf)
    stated = get_type_adapter(Verdicts).validate_json(attached(pdf)["verdict.json"])
    verdicts = dataclasses.replace(stated, analysis=verdicts.analysis)
    assert not list(find_missing_results([first, *others], verdicts))
    forged = re.sub(r"\d (?=\[)", "77 ", first)  # The last digit of each estimate, which its bounds follow.
    find_note(find_missing_results([forged, *others], verdicts), "result_not_printed", "summary")


def test_an_amended_plan_keeps_the_rule_that_it_was_locked_under(tmp_path):
    folder = shutil.copytree(STORED / "format-1", tmp_path / "copy")
    plan = folder / "blind-table.yaml"
    plan.write_text(plan.read_text().replace("It is better.", "It is the better one."))
    assert [change.dotted_path for change in hypotest.amend(plan, "Wording.").changes] == [
        "hypotheses.better.alternative"
    ]
    result = hypotest.run(plan, folder)
    assert (result.verdicts.analysis.round_off, result.verdicts["better"].status) == (1e-6, "confirmatory")
    assert hypotest.verify(result.pdf).complete
    assert hypotest.register(plan, pdf=True).pdf.name == "blind-table-v2.pdf"
    assert "version 1" in text_of(folder / "blind-table.pdf")


def test_a_locked_plan_can_take_up_todays_rule_without_training_again(tmp_path, monkeypatch):
    folder, work = shutil.copytree(STORED / "format-1", tmp_path / "copy"), count_work(monkeypatch)
    plan = folder / "built-in.yaml"
    text = plan.read_text().replace("measure: loss, predict: same > stored", "measure: ece, predict: stored > 0.01")
    plan.write_text(f"{text}analysis: {{examples: sampled, skew: auto}}\n")
    assert set(hypotest.amend(plan, "The new rule.").standing.status.values()) == {"exploratory"}
    with raises("example_scores_not_stored"):
        hypotest.report(plan, folder)
    result = hypotest.run(plan, folder, anonymous=True)
    assert all(h.comparisons[0].uncertainty.n_blocks > 1 and h.p_skew > h.p for h in result.verdicts)
    assert not work["train"] and hypotest.verify(result.pdf).complete


@pytest.mark.parametrize("name", FLAWED)
def test_a_flawed_report_verifies_as_it_was_written_and_is_invalid_today(name, tmp_path, capsys):
    code, fact = FLAWED[name]
    folder = shutil.copytree(STORED / "format-1-flawed", tmp_path / "copy")
    verification = hypotest.verify(folder / "analysis" / name / "verdict.pdf")
    (outdated,) = verification.outdated
    assert verification.passed
    find_note([outdated], "outdated_verdict", re.compile(r'"claim"[^.,]* invalid'), fact)
    show_verification(verification)
    assert "Outdated: " in (printed := capsys.readouterr().out) and "Verified" not in printed
    with raises("outdated_report"):
        hypotest.export(folder / f"{name}.yaml", folder)
    for verb in (hypotest.report, hypotest.run):
        result = verb(folder / f"{name}.yaml", folder).verdicts["claim"]
        assert result.verdict == "invalid"
        # Format 1 stored no code with a flaw that cannot be accepted.
        is_uncoded = name == "guessed-normalize" and verb is hypotest.report
        find_note(result.reasons[:1], "flaw" if is_uncoded else code, fact)


def test_a_table_plan_without_seeds_verifies_as_confirmatory_and_is_exploratory_today(tmp_path):
    folder = shutil.copytree(STORED / "format-1-flawed", tmp_path / "copy")
    verification = hypotest.verify(folder / "analysis/open-seeds/verdict.pdf")
    assert verification.passed and "exploratory, not confirmatory" in verification.outdated[0]
    assert hypotest.report(folder / "open-seeds.yaml", folder).verdicts["claim"].status == "exploratory"


def edit(file, old, new):
    file.write_text(file.read_text().replace(old, new))


def test_a_stored_timestamp_stays_trusted():
    found = hypotest.verify(STORED / "format-2/analysis/stamped/verdict.pdf", trust=STORED / "format-2/root.pem")
    assert [(stamp.is_trusted, stamp.gives_seeds) for stamp in found.timestamps] == [(True, True)]


def test_an_unfinished_study_resumes_with_only_its_missing_run(second):
    assert hypotest.report(second / "unfinished.yaml", second).verdicts["gains"].verdict == "invalid"
    (second / "mended").touch()
    result = hypotest.run(second / "unfinished.yaml", second)
    assert (result.runs.made, result.runs.reused) == (1, 3)
    find_note(result.verdicts.warnings[:1], "commands_retried", "1 retry")
    assert (result.verdicts["gains"].verdict, result.verdicts["gains"].status) == ("supported", "confirmatory")


@pytest.mark.parametrize(
    ("name", "file", "old", "harmful"),
    [("commands", "levels.py", "base + gain", "base - gain"), ("functions", "mine.py", "image *", "1 + image *")],
)
def test_its_code_is_still_watched_and_its_runs_can_be_kept(second, name, file, old, harmful):
    plan, original = second / f"{name}.yaml", (second / file).read_text()
    edit(second / file, old, harmful)
    for verb in (hypotest.run, hypotest.report):
        with raises("inputs_changed_since_lock", file):
            verb(plan, second)
    if name == "commands":
        with raises("replay_differs"):
            hypotest.amend(plan, "Tidied.", keep_runs=True, out=second)
        (second / file).write_text(f"{original}print('Loaded.')\n")
        hypotest.amend(plan, "A print.", keep_runs=True, out=second)
    else:  # Another processor may round a replayed training otherwise.
        (second / file).write_text(f"{original}print('Loaded.')\n")
        hypotest.amend(plan, "A print.", keep_runs=True, replay=False, out=second)
    result = hypotest.run(plan, second)
    assert result.runs.made == 0 and {h.status for h in result.verdicts} == {"confirmatory"}
    assert file in result.attached_code and hypotest.verify(result.pdf).complete


def test_added_seeds_leave_the_verdict_of_its_report_on_the_first_page(second):
    edit(plan := second / "commands.yaml", "seeds: 2", "seeds: 3")
    stated = json.loads((second / "analysis/commands/verdict.json").read_text())["hypotheses"][0]
    hypotest.amend(plan, "A reviewer asked.", out=second)
    result = hypotest.run(plan, second)
    registered = result.verdicts["gains"].registered
    assert (registered.verdict, registered.n, registered.p_value) == ("supported", 2, stated["p_skew_adjusted"])
    assert (result.runs.made, result.runs.reused) == (2, 4)


def test_a_run_without_the_store_can_only_be_called_a_rerun(second, tmp_path):
    result = hypotest.run(second / "command-looks.yaml", tmp_path / "elsewhere")
    assert (
        "This is a rerun" in page_texts(result.pdf)[0] and "does not record their values" in page_texts(result.pdf)[0]
    )
    assert result.verdicts["gains"].status == "confirmatory"


def test_a_lock_with_the_unsalted_hash_of_a_variable_gives_no_anonymous_report(second):
    with raises("unsalted_variable_hash", "STORED_VARIANT"):
        hypotest.report(second / "commands.yaml", second, anonymous=True)


def test_the_credentials_in_its_lock_stay_out_of_new_reports(tmp_path, monkeypatch):
    def assert_clean(pdf):
        everything = b"".join(attached(pdf).values()).decode(errors="replace") + text_of(pdf).replace(" ", "")
        assert not any(secret in everything for secret in (key, "5ca1ab1e0ddba11c0ffee", "s3cretPassw0rd"))

    folder, key = (
        shutil.copytree(STORED / "format-2-keys", tmp_path / "copy"),
        "0ddba11c0ffee5ca1ab1e0ddba11c0de5ca1ab1e",
    )
    plan = folder / "keys.yaml"
    found = hypotest.verify(folder / "analysis/keys/verdict.pdf", copy=tmp_path / "clean.pdf")
    assert found.passed and hypotest.verify(found.copy).passed
    result = hypotest.report(plan, folder)
    assert hypotest.verify(result.pdf).complete
    for pdf in (found.copy, result.pdf, hypotest.register(plan, pdf=True).pdf):
        assert_clean(pdf)

    monkeypatch.setenv("WANDB_API_KEY", "rotated")
    edit(plan, key, "${WANDB_API_KEY}")
    edit(plan, "ada:s3cretPassw0rd@", "")
    edit(folder / "train.py", '"5ca1ab1e0ddba11c0ffee5ca1ab1e0ddba11c0de"', "None")
    amended = hypotest.amend(plan, "Keys out of the code.", keep_runs=True, out=folder)
    assert amended.standing.status == {"gains": "confirmatory"} and key not in str(amended.changes)
    result = hypotest.run(plan, folder)
    assert result.runs.made == 0 and result.attached_code == ("levels.py", "train.py")
    assert hypotest.verify(result.pdf).complete
    assert_clean(result.pdf)


@pytest.fixture
def changed(tmp_path):
    """A copy of the studies of format 2 that use something whose meaning or default has changed since."""
    return shutil.copytree(STORED / "format-2-changed", tmp_path / "copy")


@pytest.mark.parametrize("name", ["best-accuracy", "hundred-blocks", "float-pixels"])
def test_a_locked_plan_keeps_its_order_its_blocks_and_its_scale(changed, name):
    plan, report = changed / f"{name}.yaml", changed / "analysis" / name / "verdict.pdf"
    expected, verification = findings(report.with_suffix(".json")), hypotest.verify(report)
    assert verification.problems == verification.outdated == ()
    for anonymous in (False, True):
        result = hypotest.run(plan, changed, anonymous=anonymous)
        assert findings(result.json) == expected and hypotest.verify(result.pdf).complete
    edit(plan, "It is so.", "It holds.")
    assert [change.dotted_path for change in hypotest.amend(plan, "Wording.").changes] == [
        "hypotheses.claim.alternative"
    ]
    assert findings(hypotest.run(plan, changed).json) == expected


@pytest.mark.parametrize(
    ("name", "verdict", "code", "shows_in_the_pdf"),
    [
        ("accepted-copies", "inconclusive", "too_few_equal_differences", True),
        ("one-draw", "invalid", "single_random_draw", True),
        ("worst-loss", "invalid", "not_the_best", False),
        ("guessed-scale", "invalid", "ambiguous_pixel_scale", False),
    ],
)
def test_a_wrong_verdict_of_format_2_verifies_as_written_and_is_not_given_again(
    changed, name, verdict, code, shows_in_the_pdf
):
    verification = hypotest.verify(changed / "analysis" / name / "verdict.pdf")
    assert verification.passed and bool(verification.outdated) == shows_in_the_pdf
    for verb in (hypotest.report, hypotest.run):
        result = verb(changed / f"{name}.yaml", changed).verdicts["claim"]
        assert result.verdict == verdict and result.reasons[0].code == code
