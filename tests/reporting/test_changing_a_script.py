"""What the report and the messages tell an author who writes a plan for a script, and then changes one of them."""

import re
import shlex

import pytest
from typer.testing import CliRunner

import hypotest
from hypotest.cli.commands import app
from tests.checks import codes, raises
from tests.sources.commands.studies import run, study, write_script
from tests.study.results import claim, page_texts, text_of


def test_an_edit_that_keeps_the_runs_is_a_change_since_the_pilot(tmp_path):
    run(plan := study(tmp_path), pilot=2)
    assert "pilot_precedes_results" not in codes(hypotest.check(plan, tmp_path).warnings)
    pdf = run(plan).pdf
    assert "changed nothing but the seeds" in page_texts(pdf)[0] and "whatever the script holds fixed" in text_of(pdf)
    assert "hash of 1 input" in text_of(pdf) and "seen to use 1 input" in text_of(pdf)
    assert "pilot_precedes_results" in codes(hypotest.check(plan, tmp_path).warnings)

    write_script(tmp_path, "print('Started.')")
    hypotest.amend(plan, "A print.", keep_runs=True)
    pdf = run(plan).pdf
    assert "Changed since: train.py" in page_texts(pdf)[0] and "has not changed" not in text_of(pdf)


def test_the_advice_after_a_forgotten_keep_runs_restores_the_runs_and_the_status(tmp_path):
    run(plan := study(tmp_path))
    write_script(tmp_path, "print('Started.')")
    hypotest.amend(plan, "A print.")
    with raises("plan_unchanged", "undo your edit", "--keep-runs"):
        hypotest.amend(plan, "A print.", keep_runs=True)
    write_script(tmp_path)
    hypotest.amend(plan, "Undone.")
    write_script(tmp_path, "print('Started.')")
    hypotest.amend(plan, "A print.", keep_runs=True)
    result = run(plan)
    assert (result.runs.made, result.verdicts["h"].status) == (0, "confirmatory")


@pytest.mark.parametrize(("seeds", "status"), [([0, 1], "exploratory"), ([2, 3], "confirmatory")])
def test_a_wrong_column_gets_a_command_that_works_and_its_true_cost(tmp_path, seeds, status):
    def write(column, seeds):
        extra = "result['train_accuracy'] = 1"
        return study(tmp_path / "my study", extra, seeds=seeds, measures={"accuracy": {"column": column}})

    with raises("unknown_column", "exploratory", "replace the seeds") as caught:
        run(write("val_accuracy", [0, 1]))
    assert "Did you mean" not in str(caught.value)
    plan = write("accuracy", seeds)
    command = re.search("hypotest (amend .*)", str(caught.value))[1]
    assert CliRunner().invoke(app, shlex.split(command)).exit_code == 0
    result = run(plan)
    assert result.verdicts["h"].status == status
    assert re.search(r"h \(earlier version\).*withdrawn", page_texts(result.pdf)[0])


@pytest.mark.parametrize("command", ["check", "register"])
def test_a_flipped_sign_shows_before_the_study_runs(tmp_path, command):
    plan = study(tmp_path, hypotheses={"h": claim("new < old", alternative="The new one is better.")})
    output = " ".join(CliRunner().invoke(app, [command, str(plan)]).output.split())
    assert "h: The new one is better. Predicted: accuracy of new is lower than that of old." in output


def test_an_unquoted_path_is_shown_with_its_quotes(tmp_path):
    (plan := tmp_path / "plan.yaml").write_text("format: 1\nmodels:\n  a:\n    results: {out}/results.json\n")
    with raises("invalid_yaml", 'results: "{out}/results.json"'):
        hypotest.check(plan, tmp_path)
