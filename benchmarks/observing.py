"""What it costs to observe a command's inputs: on a run of ten seconds, and on a data folder of 100,000 files.

The time of a run is taken from hypotest's progress, so it includes tracing, hashing and storing the run's record.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import hypotest

FINISH = """
seed, out = int(sys.argv[1]), sys.argv[2]
with open(out + "/metrics.json", "w") as file:
    json.dump({"accuracy": 0.5 + seed / 100}, file)
"""
TRAINING = """
import json, sys
import polars, sklearn.linear_model, torch
torch.set_num_threads(1)
network = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10))
optimizer = torch.optim.Adam(network.parameters())
for step in range(%d):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(network(torch.randn(128, 64)), torch.randint(10, (128,))).backward()
    optimizer.step()
"""
READING = """
import json, os, sys
for folder in sorted(os.listdir("data")):
    for name in os.listdir(f"data/{folder}"):
        with open(f"data/{folder}/{name}", "rb") as file:
            file.read()
"""


def write_study(folder: Path, script: str, runs: int) -> Path:
    folder.mkdir(exist_ok=True)
    (folder / "train.py").write_text(script + FINISH)
    model = {"command": "python train.py {seed} {out}", "results": "{out}/metrics.json"}
    claim = {"null": "It guesses.", "alternative": "It does better.", "predict": "net > 0.1"}
    plan = {"format": 1, "seeds": runs, "models": {"net": model}, "hypotheses": {"learns": claim}}
    (folder / "study.yaml").write_text(json.dumps(plan))
    return folder / "study.yaml"


def time_alone(folder: Path) -> float:
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        subprocess.run([sys.executable, "train.py", "0", out], cwd=folder, check=True)
        return time.perf_counter() - start


def time_runs(plan: Path) -> tuple[list[float], list[float]]:
    """Return the seconds of each run under hypotest, and of the script alone just before it."""
    observed, alone, started = [], [], [0.0]

    def listen(progress: hypotest.Progress) -> None:
        if not progress.task.endswith("running its command"):
            return
        if len(alone) == len(observed):
            alone.append(time_alone(plan.parent))
            started[0] = time.perf_counter()
        else:
            observed.append(time.perf_counter() - started[0])

    hypotest.run(plan, plan.parent, progress=listen)
    return observed, alone


def time_command(plan: Path, verb: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "hypotest", verb, plan], cwd=plan.parent, check=True, capture_output=True)
    return time.perf_counter() - start


def report(title: str, observed: list[float], alone: list[float]) -> None:
    usual = statistics.median(alone)
    first, *others = (seconds - without for seconds, without in zip(observed, alone, strict=True))
    later = statistics.median(others)
    print(
        f"{title}: {usual:.2f} s alone; the first run adds {first:.2f} s ({first / usual:.1%}), "
        f"and later runs {later:.2f} s ({later / usual:.1%})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=11)
    parser.add_argument("--files", type=int, default=100_000)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        os.environ["HYPOTEST_CACHE"] = f"{name}/cache"
        folder = Path(name, "training")
        seconds = []
        for steps in (0, 2000):
            write_study(folder, TRAINING % steps, given.runs)
            seconds.append(min(time_alone(folder) for _ in range(3)))
        plan = write_study(folder, TRAINING % (2000 * (10 - seconds[0]) / (seconds[1] - seconds[0])), given.runs)
        report("training, after importing torch, polars and scikit-learn", *time_runs(plan))
        print(f"hypotest run when all is finished: {time_command(plan, 'run'):.1f} s")

        plan = write_study(folder := Path(name, "reading"), READING, given.runs)
        for number in range(given.files):
            (file := folder / f"data/{number // 1000}/{number}.bin").parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(os.urandom(3072))
        time.sleep(2)  # The digest of a file that is newer than this is not cached.
        report(f"a run that only reads {given.files:,} files", *time_runs(plan))
        print(f"hypotest run when all is finished: {time_command(plan, 'run'):.1f} s")
        print(f"its lock takes {plan.with_suffix('.lock').stat().st_size / 1000:.0f} kB")


if __name__ == "__main__":
    main()
