"""Each plan in docs/guides/existing-results.md, on files that are laid out as that tool lays them out."""

import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeClassifier

from hypotest.sources.tables.formats.archives import zipfile
from tests.sources.tables.log_files import event_file, npy_file
from tests.sources.tables.studies import by_run, delimited, imported, verdicts, write_files

DOCS = (Path(__file__).parents[3] / "docs/guides/existing-results.md").read_text("utf-8")
PLANS = dict(re.findall(r"(?s)\n## ([^\n]+)\n.*?```yaml\n(.*?)```", DOCS))
RUNS = {(model, seed): 0.8 + (seed * seed + 3 * (model == "a")) / 100 for model in "ab" for seed in range(5)}
ITEMS = {"a": [1, 1, 0, 1] * 3, "b": [0, 1, 0, 0] * 3}
MEANS = {("a", 0): 0.75, ("b", 0): 0.25}


def lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def lightning():
    text = "epoch,step,test_acc,train_loss,val_acc\n0,49,,0.6,\n0,99,,,0.7\n1,100,{},,\n"
    return {f"logs/{m}/version_{s}/metrics.csv": text.format(v) for (m, s), v in RUNS.items()}, RUNS


def lightning_hyperparameters():
    files = {}
    for version, ((model, seed), value) in enumerate(RUNS.items()):
        folder = f"lightning_logs/version_{version}"
        files[f"{folder}/metrics.csv"] = f"epoch,step,test_acc,train_loss\n0,49,,0.6\n1,100,{value},\n"
        files[f"{folder}/hparams.yaml"] = f"arch: {model}\nbetas: !!python/tuple\n- 0.9\n- 0.99\nseed: {seed}\n"
    return files, RUNS


def hydra():
    files = {}
    for job, (model, seed, lr) in enumerate((*run, lr) for run in RUNS for lr in ("1e-3", "0.1")):
        folder = f"multirun/2026-01-31/09-30-00/{job}"
        files[f"{folder}/metrics.json"] = {"accuracy": RUNS[model, seed] if lr == "1e-3" else 0.1}
        files[f"{folder}/.hydra/config.yaml"] = (
            f"model:\n  name: {model}\noptimizer:\n  lr: {lr}\nseed: {seed}\nout: ${{hydra:runtime.output_dir}}\n"
        )
    return files, RUNS


def tensorboard():
    def events(value):
        return event_file([("eval/accuracy", 50, 0.5), ("train/loss", 75, 0.3), ("eval/accuracy", 100, value)])

    return {f"runs/{m}_seed{s}/events.out.tfevents.1769851800.gpu7.42.0": events(v) for (m, s), v in RUNS.items()}, RUNS


def printed_logs():
    text = "Loading data\nEpoch  9/10 | val acc: 0.5 | 31 s\nEpoch 10/10 | val acc: {} | 30 s\nDone\n"
    return {f"logs/{m}_{s}.log": text.format(v) for (m, s), v in RUNS.items()}, RUNS


def curves_in_lists():
    return {"scores.json": [{"method": m, "seed": s, "returns": [0.1] * 20 + [v]} for (m, s), v in RUNS.items()]}, RUNS


def numpy_curves():
    return {f"curves/{m}_{s}.npy": npy_file(np.linspace(0, v, 20)) for (m, s), v in RUNS.items()}, RUNS


def trainer():
    def results(value):
        return json.dumps({"test_accuracy": value, "test_loss": 0.4, "test_runtime": 9.1}, indent=4)

    return {f"out/{m}/seed{s}/test_results.json": results(v) for (m, s), v in RUNS.items()}, RUNS


def domainbed():
    def log(model, seed, value, draw, held_out):
        args = {"algorithm": model, "dataset": "PACS", "hparams_seed": draw, "test_envs": held_out, "trial_seed": seed}
        for step in (0, 300):
            is_best = (step, draw) == (300 * (seed % 2), 1) and held_out == [0]
            scores = {"env0_in_acc": value if is_best else 0.1, "env1_out_acc": 0.9 if is_best else 0.5}
            yield {"args": args, "epoch": step / 7, "hparams": {"lr": 0.1**draw}, "step": step, **scores}

    runs = ((*run, v, draw, held_out) for run, v in RUNS.items() for draw in (0, 1) for held_out in ([0], [0, 1]))
    return {f"sweep/{number:032x}/results.jsonl": lines(log(*run)) for number, run in enumerate(runs)}, RUNS


def harness_samples():
    def samples(scores):
        for name in ("strict-match", "flexible-extract"):
            for i, score in enumerate(scores):
                row = {
                    "doc_id": i,
                    "doc": {"question": "?"},
                    "resps": [["4"]],
                    "filter": name,
                    "metrics": ["exact_match"],
                }
                yield row | {"exact_match": float(score or name != "strict-match")}

    name = "samples_gsm8k_2026-01-31T09-30-00.123456.jsonl"
    return {f"out/{model}/{name}": lines(samples(scores)) for model, scores in ITEMS.items()}, MEANS


def harness_results():
    def results(scores):
        tasks = {f"task_{i}": {"alias": "t", "acc,none": s, "acc_stderr,none": "N/A"} for i, s in enumerate(scores)}
        return {"results": tasks, "configs": {task: {"metric_list": [{"metric": "acc"}]} for task in tasks}}

    return {f"out/{model}/results_2026-01-31T09-30-00.1.json": results(s) for model, s in ITEMS.items()}, MEANS


def inspect():
    files = {}
    for model, scores in ITEMS.items():
        with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_ZSTANDARD) as archive:
            archive.writestr("_journal/start.json", json.dumps({"eval": {"model": model}}))
            for (i, score), epoch in ((item, epoch) for item in enumerate(scores) for epoch in (1, 2)):
                sample = {"id": f"Quiz/{i}", "epoch": epoch, "scores": {"match": {"value": "IC"[score]}}}
                sample |= {"attachments": {f"{model}{i}{epoch}{n}": "text" for n in range(20)}}
                archive.writestr(f"samples/Quiz/{i}_epoch_{epoch}.json", json.dumps(sample))
            archive.writestr("summaries.json", "[]")
            archive.writestr("header.json", json.dumps({"status": "success", "eval": {"model": model, "task": "arc"}}))
        files[f"logs/2026-01-31T09-30-00-00-00_task_{model}.eval"] = content.getvalue()
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        sample = {"id": "Quiz/0", "epoch": 1, "scores": {"match": {"value": "I"}}}
        archive.writestr("samples/Quiz/0_epoch_1.json", json.dumps(sample))
        archive.writestr("header.json", json.dumps({"status": "cancelled", "eval": {"model": "a", "task": "arc"}}))
    files["logs/2026-01-30T09-30-00-00-00_task_a.eval"] = content.getvalue()
    return files, MEANS


def wandb():
    rows = [(f"run-{m}{s}", "finished", "-", m, s, v) for (m, s), v in RUNS.items()] + [
        ("x", "crashed", "-", "a", 0, 0)
    ]
    return {
        "wandb_export.csv": delimited([("Name", "State", "Notes", "method", "seed", "test/acc"), *rows], quoting=1)
    }, RUNS


def mlflow():
    rows = [(f"{m}{s}", "FINISHED", v, m, s, "bold-owl") for (m, s), v in RUNS.items()]
    header = ["run_id", "status", "metrics.accuracy", "params.method", "params.seed", "tags.mlflow.runName"]
    return {"runs.csv": pd.DataFrame(rows, columns=header).to_csv()}, RUNS


def scikit_learn():
    search = GridSearchCV(DecisionTreeClassifier(random_state=0), {"max_depth": [1, 4]}, return_train_score=True)
    found = search.fit(*make_classification(200, random_state=0)).cv_results_
    values = {(f"depth[{d}]", k): found[f"split{k}_test_score"][i] for i, d in enumerate((1, 4)) for k in range(5)}
    return {"search.csv": pd.DataFrame(found).to_csv()}, values


TOOLS = {
    "Lightning": lightning,
    "Lightning, with saved hyperparameters": lightning_hyperparameters,
    "Hydra": hydra,
    "TensorBoard": tensorboard,
    "Printed logs": printed_logs,
    "Curves in lists": curves_in_lists,
    "Curves in NumPy files": numpy_curves,
    "Hugging Face Trainer": trainer,
    "DomainBed": domainbed,
    "lm-evaluation-harness, item by item": harness_samples,
    "lm-evaluation-harness, task by task": harness_results,
    "Inspect": inspect,
    "Weights & Biases": wandb,
    "MLflow": mlflow,
    "scikit-learn": scikit_learn,
}


@pytest.mark.parametrize("tool", PLANS)
def test_the_docs_plan_reads_what_the_tool_writes(tool, tmp_path):
    files, values = TOOLS[tool]()
    predict = " > ".join(dict.fromkeys(model for model, _ in values))
    text = re.sub(r"examples: \d+", "examples: 12", PLANS[tool])
    claim = f'hypotheses: {{h: {{null: No., alternative: Yes., predict: "{predict}"}}}}'
    write_files(tmp_path, files | {"plan.yaml": f"format: 1\n{text}{claim}"})
    found = imported(tmp_path / "plan.yaml")
    assert by_run(found) == pytest.approx(values)
    assert verdicts(found)["h"].verdict != "invalid" and not found.measurements.manifest.flaws
