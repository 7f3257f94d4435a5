"""Kill `hypotest run` at random moments, and check that the study still ends with the trials of an undisturbed run.

When a study finishes before the kills are used up, it is checked, and begun again from nothing. Needs Linux.
"""

import argparse
import contextlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import polars as pl

import hypotest

PLAN = """
format: 1
data: digits
seeds: 2
splits: {tune: {of: test, part: [0, 0.5]}, held: {of: test, part: [0.5, 1]}}
models:
  plain: {architecture: resnet8, train: {epochs: 12, augment: crop}}
  wide: {architecture: wide_resnet, width: 1/8, train: {epochs: 8, precision: mixed}}
  derived: {from: plain, unlearn: {method: scrub, steps: 5, norm_mode: train, forget: tune, retain: held}}
conditions:
  global: {}
  same: {swap: same_class}
  random: {swap: random_class, estimator: ema}
  sham: {swap: sham}
  layer: {swap: same_class, sweep: each_layer}
  blend: {swap: same_class, sweep: {blend: [0.2, 0.4, 0.6, 0.8]}}
measures: {probe: {measure: probe, fit: tune, split: held}}
hypotheses:
  harm: {null: None., alternative: Some., model: [plain, wide], measure: accuracy, predict: same < global}
show:
  outputs: {model: [plain, wide, derived], measure: [accuracy, nll], terms: [global, same, random, sham, layer, blend]}
  probes: {model: [plain, wide], measure: probe, terms: [global, same]}
"""
BLOWS = ("kill -9 of all processes", "kill -9 of the command", "kill -9 of a worker", "Ctrl-C")
MOST_WHILE_CONCLUDING = 4


def start(folder: Path, workers: int) -> subprocess.Popen[bytes]:
    folder.mkdir(exist_ok=True)
    (folder / "soak.yaml").write_text(PLAN)
    options = ["--device", "cpu", "--threads", "1", "--workers", str(workers)]
    with (folder / "log").open("w") as log:
        command = [sys.executable, "-m", "hypotest", "run", "soak.yaml", *options]
        return subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, start_new_session=True)


def stage(folder: Path) -> str:
    """What the run is doing, as far as its log and the store tell."""
    log = (folder / "log").read_text()
    if "Analysing" in log:
        return "concluding"
    if "Trials" not in log:
        return "starting"
    return "training" if any(folder.glob("trials/soak/store/training/*.safetensors")) else "measuring"


def wait_for_a_moment(process: subprocess.Popen[bytes], folder: Path, chance: random.Random) -> None:
    """Mostly until soon after the run has written something, since kills during its imports would show little."""

    def written() -> set[tuple[Path, int]]:
        with contextlib.suppress(OSError):
            return {(path, path.stat().st_mtime_ns) for path in folder.glob("trials/soak/store/*/")}
        return set()

    before, early = written(), chance.random() < 0.1
    while not early and process.poll() is None and written() == before and stage(folder) != "concluding":
        time.sleep(0.002)
    # A fifth of the others come at once, which is often in the middle of a write.
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(chance.uniform(0, 5) if early else chance.uniform(0, 3) * (chance.random() > 0.2))


def strike(process: subprocess.Popen[bytes], blow: str, chance: random.Random) -> str:
    """Returns the blow that was dealt: where there is no worker, the command is killed."""
    if blow == "kill -9 of a worker":
        listed = subprocess.run(["pgrep", "-P", str(process.pid), "-f", "executors.serving"], capture_output=True)
        if workers := listed.stdout.split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(chance.choice(workers)), signal.SIGKILL)
            return blow
        blow = "kill -9 of the command"
    send = os.kill if blow == "kill -9 of the command" else os.killpg
    send(process.pid, signal.SIGINT if blow == "Ctrl-C" else signal.SIGKILL)
    process.wait()
    return blow


def finished_work(folder: Path) -> dict[Path, bytes]:
    files = folder.glob("trials/soak/store/*/*.safetensors")
    return {path: path.read_bytes() for path in files if path.parent.name != "training"}


def trials_of(folder: Path) -> pl.DataFrame:
    if not hypotest.verify(folder / "analysis/soak/verdict.pdf").passed:
        raise SystemExit(f"The report in {folder} does not verify.")
    return pl.read_parquet(folder / "trials/soak/trials.parquet")


def battered(folder: Path, kills: int, chance: random.Random, dealt: list[tuple[str, str]]) -> None:
    """Run one study to its end, with blows until `dealt` holds `kills` of them."""
    process, kept, first = start(folder, chance.choice((1, 2))), {}, len(dealt)
    while True:
        # The report starts anew each time, so it would draw all the remaining blows.
        if len(dealt) == kills or sum(when == "concluding" for _, when in dealt[first:]) == MOST_WHILE_CONCLUDING:
            process.wait()
        else:
            wait_for_a_moment(process, folder, chance)
        if process.poll() is None:
            when = stage(folder)
            dealt.append((strike(process, chance.choice(BLOWS), chance), when))
        elif process.returncode and "Workers died" not in (folder / "log").read_text():
            raise SystemExit(f"A run failed by itself:\n{(folder / 'log').read_text()}")
        if not kept.items() <= (kept := finished_work(folder)).items():
            raise SystemExit(f"Finished work in {folder} was lost or changed.")
        if process.poll() == 0:
            return
        if process.returncode is not None:
            process = start(folder, chance.choice((1, 2)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    chance, dealt, studies = random.Random(given.seed), [], 0
    with tempfile.TemporaryDirectory() as temporary:
        if start(calm := Path(temporary, "undisturbed"), 1).wait():
            raise SystemExit((calm / "log").read_text())
        expected = trials_of(calm)
        while len(dealt) < given.kills:
            studies += 1
            battered(folder := Path(temporary, f"study{studies}"), given.kills, chance, dealt)
            if not trials_of(folder).equals(expected):
                raise SystemExit(f"Study {studies} ended with other trials.")
            print(f"Study {studies}: {len(expected)} identical trials; {len(dealt)} kills so far.", flush=True)
    for counts in map(Counter, zip(*dealt, strict=True)):
        print(", ".join(f"{name}: {count}" for name, count in counts.most_common()))


if __name__ == "__main__":
    main()
