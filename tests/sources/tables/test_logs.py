"""Results as training scripts already write them: text logs, settings files, TensorBoard event files and curves."""

import dataclasses
import io
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pypdf
import pytest

import hypotest
from hypotest.plan.formats import upgrade_plan
from hypotest.plan.reading.file import PlanFile
from hypotest.plan.reading.loading import load_plan
from hypotest.sources.tables.collector.importer import import_table
from hypotest.sources.tables.definitions import table_rows_key
from hypotest.sources.tables.drafting.paths import infer_patterns
from hypotest.sources.tables.drafting.plans import draft_plan
from hypotest.spec.tables import TableOptions
from tests.checks import codes, find_note, raises
from tests.sources.tables.log_files import event_file, npy_file
from tests.sources.tables.studies import by_run, imported, read, verdicts, write_files
from tests.study.results import claim, text_of, write_plan

CASES = Path(__file__).parents[2] / "cases" / "results"
RUNS = {("a", 0): 0.91, ("a", 1): 0.93, ("b", 0): 0.82, ("b", 1): 0.85}
ACC = {"acc": {}}


def flaw_names(found):
    return [flaw.accept_name for flaw in found.measurements.manifest.flaws]


@pytest.mark.parametrize(
    ("case", "p"),  # Each case's plan says which test of scipy gives its p-value.
    [
        ("stdout_logs", "7.3e-06"),
        ("hydra_multirun", "0.00011"),
        ("tensorboard_events", "0.0011"),
        ("curves_as_lists", "0.0011"),
        ("npy_curves", "0.0011"),
    ],
)
def test_a_case_gives_its_p(case, p):
    found = imported(CASES / case / "plan.yaml")
    (result,) = verdicts(found)
    assert f"{result.p:.2g}" == p and result.verdict != "invalid"
    assert not flaw_names(found) and not found.measurements.warnings()


def test_line_and_beside_are_part_of_a_hypothesis():
    table = TableOptions(path="*.log", line="acc {acc}", beside="a.yaml")
    changed = [dataclasses.replace(table, line="test acc {acc}"), dataclasses.replace(table, beside="b.yaml")]
    assert len({table_rows_key(options) for options in (table, *changed)}) == 3


# Text logs


def read_logs(folder, text, line, other_files=(), **options):
    files = {f"{model}_{seed}.log": text.replace("VALUE", str(value)) for (model, seed), value in RUNS.items()}
    table = {"path": "{model}_{seed}.log", "line": line, **options}
    return read(folder, files | dict(other_files), table, measures=ACC)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("val acc 0.1\nacc VALUE\naccuracy 0.2", "acc {acc} *"),
        ("\x1b[1;32m✓ acc\x1b[0m \x1b[36mVALUE\x1b[0m\x1b[K\r\n", "✓ acc {acc}"),
        ("\r 10%|█   | 1/10 [00:01<00:09, 1it/s]\r 90%|███ | 9/10 [00:09<00:01, 1it/s]acc VALUE\n", "acc {acc}"),
        ("1/2 [=>.]\b\b\b\b\b\b\b\b\bacc VALUE\n\0\0\0", "acc {acc}"),
        ("100%|████| 9/9 [00:09<00:00, 1it/s, acc=VALUE]\n", "* acc={acc}]"),
        ("12:01 INFO  acc:\tVALUE, lr: 1e-3\n", "* acc: {acc}, *"),
        ("The accuracy is VALUE. Done.\n", "The accuracy is {acc}.*"),
        ("acc VALUEe+00 (best)\n", "acc {acc}*"),
        ("acc tensor(VALUE, device='cuda:0')\n", "acc {acc}"),
        ("{'eval_acc': VALUE, 'epoch': 3.0}\n", "{'eval_acc': {acc}, *"),
        ("[  5/100] 1e-3-VALUE\n", "[{step}/100] {lr}-{acc}"),
    ],
)
def test_a_value_is_read_from_its_line(tmp_path, text, line):
    assert by_run(read_logs(tmp_path, text, line)) == RUNS


@pytest.mark.parametrize("line", ["epoch {epoch} acc {acc}", "epoch * acc {acc}"])
def test_a_crashed_run_is_not_compared_at_its_earlier_epoch(tmp_path, line):
    text = "epoch 1 acc 0.5\nepoch 2 acc VALUE\n"
    assert not flaw_names(read_logs(tmp_path, text, line, repeats="last"))
    crashed = read_logs(tmp_path, text, line, {"b_1.log": "epoch 1 acc 0.5\nKilled\n"}, repeats="last")
    assert flaw_names(crashed) == ["unequal_progress"] and verdicts(crashed)["claim"].verdict == "invalid"


@pytest.mark.parametrize("log", ["epoch 1 acc 0.5\nepoch 2 acc nan\n", "Traceback\n", ""])
def test_a_run_that_diverged_or_printed_no_result_is_missing(tmp_path, log):
    text = "epoch 1 acc 0.5\nepoch 2 acc VALUE\n"
    found = read_logs(tmp_path, text, "epoch {epoch} acc {acc}", {"b_1.log": log}, repeats="last")
    assert verdicts(found)["claim"].verdict == "invalid" and by_run(found).get(("b", 1)) != 0.5


def test_one_log_may_hold_several_models(tmp_path):
    text = "".join(f"{m} seed {s} acc {v * share}\n" for share in (0.5, 1) for (m, s), v in RUNS.items())
    table = {"path": "all.log", "line": "{model} seed {seed} acc {acc}", "repeats": "last"}
    found = read(tmp_path, {"all.log": text}, table, measures=ACC)
    assert by_run(found) == RUNS and not flaw_names(found)


@pytest.mark.parametrize(
    ("line", "code", "fact"),
    [
        ("acc {acc}", "no_matching_line", '"INFO acc 0.85"'),
        ("* acc {acc:.4f}", "invalid_line_pattern", "Write {acc}"),
        ("* acc *", "invalid_line_pattern", "no placeholder"),
        ("{acc} acc {acc}", "invalid_line_pattern", "more than once"),
        ("{acc} acc *", "not_a_number", "a_0.log:2"),
    ],
)
def test_mistakes_in_a_line_pattern(tmp_path, line, code, fact):
    with raises(code, fact):
        read_logs(tmp_path, "start\nINFO acc VALUE\n", line)


# Settings beside the results


def read_with_settings(folder, settings, name="config.yaml", result=None, **options):
    files = {}
    for job, ((model, seed), value) in enumerate(RUNS.items()):
        files[f"{job}/metrics.json"] = result or {"acc": value}
        files[f"{job}/{name}"] = settings.replace("MODEL", model).replace("SEED", str(seed))
    return read(folder, files, {"path": "*/*.json", "beside": name, **options}, measures=ACC)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("config.json", '{\n\t"net": {"name": "MODEL"}, "seed": SEED, "acc": 0}'),
        ("config.yaml", "net: &net !!python/object:nets.Net\n  name: MODEL\n  owner: *net\nseed: SEED\n"),
        ("config.yaml", "base: &base {name: MODEL, seed: 7}\nnet: {<<: *base}\n<<: *base\nseed: SEED\nvalue: 1\n"),
    ],
)
def test_settings_name_the_model_and_seed_but_supply_no_result(tmp_path, name, settings):
    assert by_run(read_with_settings(tmp_path, settings, name, model="net.name")) == RUNS


@pytest.mark.parametrize(
    ("settings", "options", "code", "fact"),
    [
        ("model: MODEL\nseed: SEED", {"beside": "hparams.yaml"}, "settings_not_found", "hparams.yaml"),
        ("model: MODEL\nseed: [SEED", {}, "invalid_settings", "config.yaml:2"),
        ("- MODEL", {}, "invalid_settings", "mapping"),
        ("model: MODEL\nseed: ${base}", {}, "unresolved_setting", '"seed"'),
        ("model: MODEL\nrng: SEED", {"seed": "rgn"}, "unknown_column", '"rng"'),
    ],
)
def test_mistakes_in_settings(tmp_path, settings, options, code, fact):
    with raises(code, fact):
        read_with_settings(tmp_path, settings, **options)


def test_runs_with_other_settings_are_not_merged_but_models_may_differ_in_them(tmp_path):
    files = {}
    for job, (model, seed, lr) in enumerate((*run, lr) for run in RUNS for lr in (0.1, 0.2)):
        files[f"{job}/log.csv"] = f"step,acc\n1,0.5\n2,{RUNS[model, seed]}\n"
        files[f"{job}/config.yaml"] = f"model: {model}\nseed: {seed}\nlr: {lr}\nwarmup_steps: {ord(model)}\n"
    table = {"path": "*/log.csv", "beside": "config.yaml", "repeats": "last"}
    assert flaw_names(read(tmp_path, files, table, measures=ACC)) == ["mixed_repeats"]
    assert not flaw_names(read(tmp_path, {}, table | {"where": {"lr": 0.1}}, measures=ACC))


def test_a_draft_lists_the_keys_of_hydras_settings(tmp_path):
    draft = draft_plan(CASES / "hydra_multirun" / "data", tmp_path / "plan.yaml")
    assert "With beside: .hydra/config.yaml, it also has: model, seed" in draft


def test_an_anonymous_report_has_no_settings(tmp_path):
    for job, ((model, seed), value) in enumerate(RUNS.items()):
        settings = f"model: {model}\nseed: {seed}\nteam: quokka\nquokka_folder: /srv/quokka/{job}\n"
        write_files(tmp_path, {f"{job}/run.log": f"/srv/quokka/x acc {value}\n", f"{job}/quokka.yaml": settings})
    table = {"path": "*/run.log", "line": "/srv/quokka/x acc {acc}", "beside": "quokka.yaml"}
    plan = write_plan(tmp_path, {"h": claim("a > b")}, table=table | {"where": {"team": "quokka"}}, measures=ACC)
    pdf = hypotest.run(plan, tmp_path, anonymous=True).pdf
    attachments = b"".join(b"".join(files) for files in pypdf.PdfReader(pdf).attachments.values())
    assert "quokka" not in text_of(pdf) and b"quokka" not in attachments and b"acc {acc}" in attachments
    assert hypotest.verify(pdf).complete


# TensorBoard

EVENTS = "{model}_{seed}/events.out.tfevents.*"


def read_events(folder, files_of_run, **options):
    """`files_of_run` gives the content of each of a run's files, from the run's result. Each has another host."""
    files = {
        f"{model}_{seed}/events.out.tfevents.{1000 + number}.{host}.7.0": content
        for (model, seed), value in RUNS.items()
        for number, (host, content) in enumerate(zip(("wren", "kite"), files_of_run(value), strict=False))
    }
    return read(folder, files, {"path": EVENTS, **options}, measures=ACC)


@pytest.mark.parametrize("as_tensors", [False, True])
def test_scalars_of_both_styles_are_read_beside_tags_with_other_steps(tmp_path, as_tensors):
    def files(value):
        rates = [("lr", step, 1 / step) for step in (2, 4, 6)]
        return [event_file([*rates, *(("acc", step, 0.5) for step in range(6)), ("acc", 6, value)], as_tensors)]

    found = read_events(tmp_path, files, repeats="last")
    assert by_run(found) == RUNS and not flaw_names(found) and not found.measurements.warnings()


@pytest.mark.parametrize("options", [{"repeats": "last"}, {"best": {"max": "val"}}, {"where": {"step": 3}}])
def test_a_resumed_run_replaces_the_steps_after_its_checkpoint(tmp_path, options):
    def files(value):
        killed = event_file([("acc", 1, 0.1), ("val", 1, 0.1), ("acc", 3, 0.2), ("val", 3, 0.99), ("acc", 4, 0.3)])
        return [killed[:-5], event_file([("acc", 2, 0.4), ("val", 2, 0.4), ("acc", 3, value), ("val", 3, 0.8)])]

    found = read_events(tmp_path, files, **options)
    assert by_run(found) == RUNS and not flaw_names(found)
    find_note(found.measurements.warnings(), "resumed_runs", "8 logged values")


def test_a_second_attempt_is_a_repeat_and_messages_omit_its_host(tmp_path):
    with raises("repeated_rows", "line 1 of a_0/events.out.tfevents.1000, "):
        read_events(tmp_path, lambda value: [event_file([("acc", 1, 0.5)]), event_file([("acc", 1, value)])])


def test_an_event_file_that_ends_early_is_a_crashed_run(tmp_path):
    def files(value):
        return [event_file([("acc", 1, 0.5), ("acc", 2, value)])[: -5 if value == 0.85 else None]]

    assert flaw_names(read_events(tmp_path, files, repeats="last")) == ["unequal_progress"]


@pytest.mark.parametrize("position", [3, -6])
def test_a_damaged_event_file_is_refused(tmp_path, position):
    content = bytearray(event_file([("acc", 1, 0.5), ("acc", 2, 0.6)]))
    content[position] ^= 0xFF
    with raises("damaged_event_file", "a_0"):
        read_events(tmp_path, lambda value: [bytes(content)], repeats="last")


def test_event_files_ask_for_their_reader(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard.backend.event_processing.event_file_loader", None)
    with raises("missing_library", "pip install tensorboard"):
        imported(CASES / "tensorboard_events" / "plan.yaml")


def test_a_draft_finds_event_files_and_arrays():
    assert infer_patterns(CASES / "tensorboard_events" / "data") == ["{part1}_seed_{seed}/*.tfevents.*"]
    assert infer_patterns(CASES / "npy_curves" / "data") == ["{part1}_{part2}.npy"]


# Curves


def curve_rows(**changes):
    """Each run has 12 steps. Its result is at step 10, which has 1,100 frames and the lowest validation loss."""
    frames = list(range(100, 1300, 100))
    rows = [
        {"model": model, "seed": seed, "frames": frames, "val_loss": [2.0] * 10 + [1, 3], "acc": [0.5] * 10 + [v, 0.6]}
        for (model, seed), v in RUNS.items()
    ]
    return [*rows[:-1], rows[-1] | changes]


def as_parquet(rows):
    pd.DataFrame(rows).to_parquet(content := io.BytesIO())
    return content.getvalue()


@pytest.mark.parametrize(
    "options", [{"best": {"min": "val_loss"}}, {"where": {"step": 10}}, {"where": {"frames": 1100}}]
)
@pytest.mark.parametrize("write", [json.dumps, as_parquet, lambda rows: pd.DataFrame(rows).to_csv()])
def test_a_step_of_a_list_is_chosen_as_a_row_is(tmp_path, write, options):
    found = read(tmp_path, {"scores": write(curve_rows())}, {"path": "scores", **options}, measures=ACC)
    assert by_run(found) == RUNS and not flaw_names(found)


@pytest.mark.parametrize("curve", [[0.5] * 3, [0.5] * 11 + [None], [0.5] * 11 + [float("nan")], [], None])
def test_a_curve_that_ends_early_makes_the_verdict_invalid(tmp_path, curve):
    table = {"path": "scores.json", "repeats": "last"}
    found = read(tmp_path, {"scores.json": curve_rows(acc=curve)}, table, measures=ACC)
    assert verdicts(found)["claim"].verdict == "invalid" and by_run(found)["b", 0] == 0.6


@pytest.mark.parametrize(
    ("changes", "options", "code", "fact"),
    [
        ({"acc": [0.5, "oops"]}, {"repeats": "last"}, "not_a_number", "scores.jsonl:4"),
        ({"val_loss": [1, 2]}, {"best": {"min": "val_loss"}}, "curves_of_unequal_length", "scores.jsonl:4"),
        ({}, {}, "repeated_rows", "12 times, on line 1."),
    ],
)
def test_errors_in_a_curve_name_its_line(tmp_path, changes, options, code, fact):
    text = "\n".join(map(json.dumps, curve_rows(**changes)))
    with raises(code, fact):
        read(tmp_path, {"scores.jsonl": text}, {"path": "scores.jsonl", **options}, measures=ACC)


def test_a_list_stays_text_in_a_plan_that_was_locked_earlier(tmp_path):
    write_files(tmp_path, {"scores.json": curve_rows()})
    plan = write_plan(tmp_path, {"h": claim("a > b")}, table={"path": "scores.json", "repeats": "last"}, measures=ACC)
    with raises("not_a_number", '"[...]"'):
        import_table(upgrade_plan(load_plan(PlanFile(plan)), format=2), tmp_path)


class CreatesFile:
    """An object that creates a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_an_array_must_be_one_curve_of_numbers_and_is_never_unpickled(tmp_path):
    files = {f"{model}_{seed}.npy": npy_file(np.array([0.5, v], ">f4")) for (model, seed), v in RUNS.items()}
    table = {"path": "{model}_{seed}.npy", "repeats": "last"}
    found = read(tmp_path, files, table)
    assert by_run(found) == RUNS and codes(found.measurements.warnings()) == []
    for content, code in [
        (npy_file(np.array([CreatesFile(tmp_path / "unpickled")])), "unreadable_npy"),
        (files["b_1.npy"][:-2], "unreadable_npy"),
        (npy_file(np.zeros((2, 3))), "array_not_a_curve"),
        (npy_file(np.array(["a"])), "array_not_a_curve"),
    ]:
        with raises(code, "b_1.npy"):
            read(tmp_path, {"b_1.npy": content}, table)
    assert not (tmp_path / "unpickled").exists()
