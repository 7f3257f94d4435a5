import os
import re
import shutil
import signal
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import hypotest
from hypotest.cli.commands import app
from hypotest.runner.commands import assignment
from tests.checks import find_note, raises, states
from tests.runner.mishaps import wait_for
from tests.sources.commands.studies import (
    LINGER,
    MODEL,
    accuracy,
    log_in,
    right_values,
    run,
    started,
    study,
    survivors,
    values,
)
from tests.study.results import claim, page_texts, text_of


def test_each_run_is_made_once_and_verify_makes_none(tmp_path):
    plan = study(tmp_path / "a folder; with $ {signs}")
    assert hypotest.check(plan, plan.parent).work.files_to_lock == ("train.py",) and not started(plan.parent)
    result = run(plan)
    assert values(result) == right_values() and result.verdicts["h"].status == "confirmatory"
    assert "train.py" in text_of(result.pdf)
    lock = plan.with_suffix(".lock").read_text()
    hidden = run(plan, anonymous=True)
    assert "train.py" not in text_of(hidden.pdf) and hypotest.verify(hidden.pdf).complete
    assert len(started(plan.parent)) == 4 and plan.with_suffix(".lock").read_text() == lock


def test_a_pilot_gives_power_and_looks_run_only_the_seeds_that_decide(tmp_path):
    models = {"net": MODEL | {"sweep": {"options.gain": [0, 0.2]}}}
    hypotheses = {"h": claim("net[0.2] > net[0]")}
    plan = study(tmp_path, models=models, hypotheses=hypotheses, seeds=20, analysis={"looks": [2, 20], "skew": 0})
    assert {seed for _, seed in values(run(plan, pilot=2))} == {1_000_000, 1_000_001}
    assert hypotest.check(plan, tmp_path).power[0].basis == "pilot"
    (result,) = run(plan).verdicts
    assert (result.verdict, result.status, len(started(tmp_path))) == ("supported", "confirmatory", 8)


@pytest.mark.parametrize(
    ("mishap", "fact"),
    [
        ("sys.exit(3)", "status 3"),
        ("os.kill(os.getpid(), 9)", "SIGKILL"),
        ("sys.exit()", "no result"),
        ("(out / 'metrics.json').write_text('{\"acc'); sys.exit()", "damaged"),
    ],
)
def test_a_failure_names_its_seed_and_log_and_the_next_run_counts_its_retry(tmp_path, mishap, fact):
    plan = study(tmp_path, f"if gain and seed and not os.path.exists('mended'): print('Oh!', flush=True); {mishap}")
    (result,) = run(plan).verdicts
    assert result.verdict == "invalid"
    find_note(result.reasons[:1], "missing_trials", '"new"', fact, "seed 1")
    assert log_in(result.reasons[0], tmp_path) == "Oh!\n" and len(started(tmp_path)) == 4
    (tmp_path / "mended").touch()
    again = run(plan)
    assert values(again) == right_values() and len(started(tmp_path)) == 5
    assert states(page_texts(again.pdf)[0], re.compile(f'1 retry[^.]*"new"[^.]*seed 1[^.]*{fact}'))


def test_runs_that_are_deleted_or_altered_are_made_again_and_counted(tmp_path):
    run(plan := study(tmp_path))
    first, second, *_ = sorted(tmp_path.glob("trials/study/store/runs/*"))
    shutil.rmtree(first)
    (second / "1/out/metrics.json").write_text('{"accuracy": 0.99}')
    again = run(plan)
    assert values(again) == right_values()
    find_note(again.verdicts.warnings[:1], "commands_retried", "2 retries")


def test_a_time_limit_ends_all_of_a_runs_processes(tmp_path):
    plan = study(tmp_path, f"if gain and seed: exec({LINGER!r})")
    plan.write_text(plan.read_text().replace('"gain": 0.2\n   }', '"gain": 0.2\n   }, "timeout": 2'))
    find_note(run(plan).verdicts["h"].reasons[:1], "missing_trials", "2 seconds", "seed 1")
    assert not survivors(tmp_path)


@pytest.mark.parametrize(("workers", "sent"), [(1, signal.SIGINT), (2, signal.SIGINT), (1, signal.SIGKILL)])
def test_no_process_outlives_hypotest_which_needs_no_torch(tmp_path, workers, sent):
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    command = [sys.executable, "-m", "hypotest", "run", study(tmp_path, LINGER), "--workers", str(workers)]
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True, stderr=subprocess.DEVNULL) as process:
        wait_for(lambda: (tmp_path / "lingering").exists() or process.poll() is not None)
        os.killpg(process.pid, sent)
    if sent == signal.SIGKILL:
        wait_for(lambda: not survivors(tmp_path))
    assert process.returncode in (130, -9) and not survivors(tmp_path) and not list(tmp_path.rglob("metrics.json"))


def test_each_worker_has_its_own_gpu_and_none_of_hypotests_paths(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    plan = study(tmp_path, "assert os.pathsep not in os.environ['PYTHONPATH']")  # It holds only the observer.
    assert values(run(plan, workers=2)) == right_values()
    assert {line.split()[2] for line in started(tmp_path)} == {"4", "6"}


@pytest.mark.slurm
@pytest.mark.skipif(not os.environ.get("HYPOTEST_TEST_SLURM"), reason="run it under tools/slurm.sh")
def test_slurm_gives_the_same_trials_and_tries_a_failure_once(tmp_path):
    plan = study(tmp_path, "assert os.environ['SLURM_JOB_ID'] and not (gain and seed)")
    result = run(plan, executor=hypotest.Slurm(memory="1G"), threads=1)
    assert values(result) == {run: value for run, value in right_values().items() if run != ("new", 1)}
    find_note(result.verdicts["h"].reasons[:1], "missing_trials", "status 1", "seed 1")
    assert len(started(tmp_path)) == 4


def test_a_value_stays_one_argument(tmp_path):
    odd = "a b; touch hacked $(touch hacked) 'c' {seed}"
    model = {
        "command": f"{MODEL['command']} --note={{note}} {{flag}} {{{{own}}}}",
        "options": {"gain": 0.2, "note": odd, "flag": None},
    }
    plan = study(
        tmp_path,
        f"assert sys.argv[4:] == [{f'--note={odd}'!r}, '{{own}}']",
        models={"new": MODEL | model},
        hypotheses={"h": claim("new > 0.1")},
    )
    assert values(run(plan)) == {("new", seed): accuracy(0.2, seed) for seed in (0, 1)}
    assert not (tmp_path / "hacked").exists()


def test_a_script_that_writes_where_it_likes_is_never_credited_with_an_old_file(tmp_path):
    model = {"command": "python -S train.py {seed} {gain} .", "results": "metrics.json"}
    plan = study(tmp_path, "if seed and not gain: sys.exit()", model)
    (tmp_path / "metrics.json").write_text('{"accuracy": 0.1}')
    with raises("runs_share_output_file"):
        run(plan, workers=2)
    assert values(run(plan)) == {run: value for run, value in right_values().items() if run != ("old", 1)}


@pytest.mark.parametrize(
    ("extra", "seeds", "fact"),
    [
        ("result = {'accuracy': 0.5 + gain}", 2, "2 seeds"),
        ("if not gain: result = {'accuracy': 0.5}", 3, 'model "old"'),
    ],
)
def test_a_script_that_ignores_its_seed_is_caught(tmp_path, extra, seeds, fact):
    (result,) = run(study(tmp_path, extra, seeds=seeds)).verdicts
    assert result.verdict == "invalid"
    find_note(result.reasons[:1], "identical_seeds", fact)


@pytest.mark.parametrize(
    ("extra", "status"), [("", "confirmatory"), ("result['f1'] = result['accuracy'] / 2", "exploratory")]
)
def test_a_wrong_column_shows_after_one_run_and_is_free_to_correct_if_there_is_no_other(tmp_path, extra, status):
    plan = study(tmp_path, extra, measures={"score": {"column": "acuracy"}})
    with raises("unknown_column", '"accuracy"'):
        run(plan)
    assert len(started(tmp_path)) == 1
    plan.write_text(plan.read_text().replace("acuracy", "accuracy"))
    hypotest.amend(plan, "A typo.")
    result = run(plan)
    assert values(result) == right_values() and len(started(tmp_path)) == 4
    assert result.verdicts["h"].status == status
    assert hypotest.verify(run(plan, anonymous=True).pdf).complete


def test_correcting_a_column_does_not_free_a_reversal_of_the_prediction(tmp_path):
    plan = study(tmp_path, measures={"score": {"column": "acuracy"}}, hypotheses={"h": claim("new < old")})
    with pytest.raises(hypotest.InputError):
        run(plan)
    plan.write_text(plan.read_text().replace("acuracy", "accuracy").replace("new < old", "new > old"))
    assert hypotest.amend(plan, "Two typos.").standing.status == {"h": "exploratory"}


def test_a_wrong_file_name_shows_early_and_lets_the_runs_under_way_finish(tmp_path):
    plan = study(tmp_path, model={"results": "{out}/result.json"}, seeds=4)
    with raises("result_file_not_written", "{out}/metrics.json"):
        run(plan, workers=2)
    assert len(started(tmp_path)) == 2
    plan.write_text(plan.read_text().replace("result.json", "metrics.json"))
    assert hypotest.amend(plan, "A typo.").standing.status == {"h": "confirmatory"}
    assert hypotest.check(plan, tmp_path).work.trials_stored == 2


def test_a_first_run_that_only_lacks_its_value_does_not_block_the_study(tmp_path):
    plan = study(tmp_path, "if gain and not seed: result = {'diverged': 1}")
    with raises("unknown_column", "seed 0"):
        run(plan)
    find_note(run(plan).verdicts["h"].reasons[:1], "missing_trials", "seed 0")
    assert len(started(tmp_path)) == 4


def test_the_command_counts_its_runs_and_shows_one_traceback_for_failures_that_are_alike(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study(tmp_path, "if gain and not os.path.exists('mended'): raise ValueError(f'no data for {seed}')")
    failed = CliRunner().invoke(app, ["run", "study.yaml"])
    assert failed.exit_code == 1 and failed.output.count("Traceback") == 1
    assert "Runs: 2 made, 0 reused, 2 failed." in failed.output and (tmp_path / "analysis/study/verdict.pdf").exists()
    (tmp_path / "mended").touch()
    mended = CliRunner().invoke(app, ["run", "study.yaml"])
    assert mended.exit_code == 0 and "Runs: 2 made, 2 reused." in mended.output


def test_a_log_keeps_its_start_and_its_end_within_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(assignment, "MAX_LOG_BYTES", 20_000)
    run(study(tmp_path, "for line in range(50_000): print('line', line)"))
    for log in tmp_path.glob("trials/study/store/runs/*/1/log.txt"):
        text = log.read_text()
        assert len(text) <= 20_000 and text.startswith("line 0\n") and text.endswith("line 49999\n")
        assert text.count("size limit") == 1


def test_runs_may_write_conditions_and_examples(tmp_path):
    row = "{'condition': c, 'item': i, 'accuracy': (i + seed) % n > 0}"
    rows = f"[{row} for c, n in (('clean', 5), ('noisy', 2)) for i in range(20)]"
    model = MODEL | {"options": {"gain": 0}, "results": {"path": MODEL["results"], "example": "item"}}
    plan = study(tmp_path, f"result = {rows}", models={"net": model}, hypotheses={"h": claim("clean > noisy")})
    (comparison,) = run(plan).verdicts["h"].comparisons
    assert comparison.estimate == pytest.approx(0.8 - 0.5) and comparison.uncertainty


def test_runs_of_a_lock_that_was_deleted_confirm_nothing(tmp_path):
    run(plan := study(tmp_path))
    plan.with_suffix(".lock").unlink()
    plan.write_text(plan.read_text().replace("new > old", "new > old + 0.1"))
    assert run(plan).verdicts["h"].status == "exploratory"


def test_a_script_under_another_name_gives_no_new_trials(tmp_path):
    run(plan := study(tmp_path, hypotheses={"h": claim("new < old")}))
    (tmp_path / "train.py").rename(tmp_path / "second.py")
    plan.write_text(plan.read_text().replace("train.py", "second.py").replace("new < old", "new > old"))
    assert hypotest.amend(plan, "The other way.").standing.status == {"h": "exploratory"}


def test_a_pilot_of_one_seed_is_refused_before_it_runs_if_there_are_no_examples(tmp_path):
    with raises("too_few_seeds", "--pilot 2"):
        run(plan := study(tmp_path), pilot=1)
    assert not plan.with_suffix(".lock").exists()


def test_a_pilot_may_not_show_the_one_run_that_a_study_rests_on(tmp_path):
    extra = "result = [{'item': i, 'accuracy': gain + i * i % 7 * gain} for i in range(20)]"
    model = {"results": {"path": MODEL["results"], "example": "item"}}
    with raises("pilot_of_single_run"):
        run(study(tmp_path, extra, model, seeds=1), pilot=2)
    run(plan := study(tmp_path, extra, model), pilot=2)
    find_note(run(plan).verdicts["h"].reasons[:1], "identical_seeds", "pilot")


def test_a_failure_at_a_looks_last_seed_is_not_waited_for(tmp_path):
    plan = study(
        tmp_path,
        "result['accuracy'] = seed % 2 * gain + seed / 100; assert seed != 2",
        seeds=4,
        analysis={"looks": [2, 3]},
    )
    (result,) = run(plan).verdicts
    assert result.verdict == "invalid" and len(started(tmp_path)) == 6
    find_note(result.reasons[:1], "missing_trials", "seed 2")


def test_a_pilot_that_a_flaw_made_invalid_gives_no_power(tmp_path):
    extra = "result['accuracy'] = 0.512345 + gain"  # The script ignores its seed.
    pilot = run(study(tmp_path, extra, seeds=8), pilot=3)
    find_note(pilot.verdicts["h"].reasons, "identical_seeds")
    check = hypotest.check(study(tmp_path, extra, seeds=8, hypotheses={"renamed": claim("old < new")}), tmp_path)
    assert check.power[0].chances is None
    find_note(check.warnings, "pilot_invalid", '"renamed"', "copies of one result")
