"""Commands that only print their results."""

import pytest

import hypotest
from hypotest.runner.commands import assignment
from tests.checks import raises
from tests.sources.commands.studies import right_values, run, started, study, values

COMMAND = "python -S train.py {seed} {gain} ."
PRINT_RESULT = 'print("\\x1b[32mtest accuracy\\x1b[0m", result["accuracy"], flush=True)\n'
PRINT_PROGRESS = 'sys.stderr.write("\\r 50%|##  | 1/2 [00:01<00:01, 1it/s]" * 500); sys.stderr.flush()\n'


def test_a_result_is_read_from_a_log_that_would_otherwise_be_cut(tmp_path, monkeypatch):
    monkeypatch.setattr(assignment, "MAX_LOG_BYTES", 4000)
    model = {"command": COMMAND, "results": {"line": "test accuracy {accuracy}"}}
    plan = study(tmp_path, PRINT_PROGRESS + PRINT_RESULT + PRINT_PROGRESS, model)
    result = run(plan, anonymous=True)
    assert values(result) == pytest.approx(right_values()) and hypotest.verify(result.pdf).complete


def test_a_pattern_that_matches_nothing_stops_after_the_first_run(tmp_path):
    plan = study(tmp_path, PRINT_RESULT, {"command": COMMAND, "results": {"line": "accuracy {accuracy}"}})
    with raises("no_matching_line", '"test accuracy 0.7"'):
        run(plan)
    assert len(started(tmp_path)) == 1


def test_a_command_has_no_settings_beside_its_results(tmp_path):
    plan = study(tmp_path, model={"results": {"path": "{out}/metrics.json", "beside": "config.yaml"}})
    with raises("role_set_by_run", '"beside"'):
        run(plan)
