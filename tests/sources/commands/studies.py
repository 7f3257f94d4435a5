"""Plans of one quick script, whose results are known."""

import json
import re

import polars as pl
import psutil

import hypotest
from tests.study.results import claim

SCRIPT = """
import json, os, pathlib, subprocess, sys, time
seed, gain, out = int(sys.argv[1]), float(sys.argv[2]), pathlib.Path(sys.argv[3])
with open("started.txt", "a") as file:
    print(seed, gain, os.environ.get("CUDA_VISIBLE_DEVICES"), file=file)
result = {"accuracy": 0.5 + gain * (1 + seed % 7 / 50) + seed % 5 / 100}
# EXTRA
(out / "metrics.json").write_text(json.dumps(result))
"""
MODEL = {"command": "python -S train.py {seed} {gain} {out}", "results": "{out}/metrics.json"}
WITH_PACKAGES = {"command": MODEL["command"].replace(" -S", "")}
"""Without -S, Python finds the installed packages, and loads the hook that observes it."""
LINGER = """
subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(100)", os.getcwd()], start_new_session=True)
pathlib.Path("lingering").touch()
time.sleep(100)
"""


def accuracy(gain, seed):
    return 0.5 + gain * (1 + seed % 7 / 50) + seed % 5 / 100


def write_script(folder, extra=""):
    (folder / "train.py").write_text(SCRIPT.replace("# EXTRA", extra))


def study(folder, extra="", model=(), **entries):
    folder.mkdir(parents=True, exist_ok=True)
    write_script(folder, extra)
    models = {name: MODEL | {"options": {"gain": gain}} | dict(model) for name, gain in (("new", 0.2), ("old", 0))}
    plan = {"format": 1, "seeds": 2, "models": models, "hypotheses": {"h": claim("new > old")}} | entries
    (folder / "study.yaml").write_text(json.dumps(plan, indent=1))
    return folder / "study.yaml"


def run(plan, **options):
    return hypotest.run(plan, plan.parent, **options)


def values(result):
    return {row[:2]: row[2] for row in pl.read_parquet(result.trials).select("model", "seed", "value").rows()}


def right_values(seeds=(0, 1)):
    return {(name, seed): accuracy(gain, seed) for name, gain in (("new", 0.2), ("old", 0)) for seed in seeds}


def started(folder):
    return (folder / "started.txt").read_text().splitlines() if (folder / "started.txt").exists() else []


def log_in(reason, folder):
    return next(folder.glob(re.search(r"its log is (\S+txt)", reason)[1])).read_text()


def survivors(folder):
    found = psutil.process_iter(["cwd", "cmdline"])
    return [own.info["cmdline"] for own in found if own.info["cwd"] == str(folder) and own.info["cmdline"]]
