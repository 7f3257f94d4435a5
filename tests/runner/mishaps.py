"""A small study whose network can be updates, by files beside the plan, to meet with mishaps in a given step."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import polars as pl

import hypotest
from tests.sources.networks.studies import digits_file, write_plan

NET = """
import os, signal, time
from pathlib import Path
import safetensors.torch, torch

HERE = Path(__file__).parent
steps = []
torch.set_float32_matmul_precision("high")  # as scripts do; none of it may last
torch.set_num_threads(2)

class Net(torch.nn.Sequential):
    def forward(self, x):
        if self.training:
            assert (torch.get_float32_matmul_precision(), torch.get_num_threads()) == ("highest", 1)
            assert not torch.backends.cudnn.benchmark
            steps.append(1)
            with open(HERE / "steps", "a") as log:
                log.write("x")
            if len(steps) == 7:  # in the third epoch
                mishap(self)
            assert not (HERE / "broken").exists()
        return super().forward(x)

def is_saved(net):
    for file in HERE.glob("trials/study/store/training/*.safetensors"):
        try:
            if safetensors.torch.load_file(file)["module/0.weight"].equal(net[0].weight):
                return True
        except (OSError, RuntimeError, safetensors.SafetensorError):  # another worker replaced or removed its own
            pass
    return False

def mishap(net):
    for order in sorted(HERE.glob("do.*")):
        try:
            action = order.read_text()
            order.unlink()
        except FileNotFoundError:  # another worker took it
            continue
        deadline = time.monotonic() + 120
        while not is_saved(net):  # another thread writes the second epoch, however long the disk takes
            assert time.monotonic() < deadline
            time.sleep(0.02)
        (HERE / "pid.tmp").write_text(str(os.getpid()))
        (HERE / "pid.tmp").replace(HERE / "pid")
        return exec(action)

def build():
    print("users print")
    nn, torch.backends.cudnn.benchmark = torch.nn, True
    if (HERE / "other start").exists():
        torch.rand(1)
    return Net(nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(), nn.Flatten(), nn.Linear(288, 10))
"""
STEPS = 2 * 4 * 3
"""Seeds, epochs, and batches in each."""
DIE, HANG = "os.kill(os.getpid(), signal.SIGKILL)", "time.sleep(300)"


def study(folder, *mishaps):
    folder.mkdir(exist_ok=True)
    (folder / "net.py").write_text(NET)
    for number, action in enumerate(mishaps):
        (folder / f"do.{number}").write_text(action)
    model = {"architecture": "net.py:build", "train": {"epochs": 4, "batch": 400, "augment": "flip"}}
    show = {"all": {"measure": ["accuracy", "nll"], "terms": ["global", "same", "random", "sham"]}}
    return write_plan(folder, data=digits_file(folder), models={"net": model}, show=show)


def run(plan, **options):
    return pl.read_parquet(hypotest.run(plan, plan.parent, **{"device": "cpu", "threads": 1} | options).trials)


def steps_taken(folder):
    return len((folder / "steps").read_text())


@contextlib.contextmanager
def command(plan, *options):
    """`hypotest run` in a process group of its own, with its output in the file `process.log`."""
    arguments = [sys.executable, "-m", "hypotest", "run", plan, "--out", plan.parent, "--threads", "1", *options]
    # The log is outside the project. Tests read it during the run, and inotify would count that as the run's own read.
    log = plan.parent.with_name(f"{time.monotonic_ns()}.log")
    with log.open("w") as file:
        process = subprocess.Popen(arguments, stdout=file, stderr=file, start_new_session=True)
    process.log = log
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_for(condition):
    """The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def wait_for_mishap(folder):
    """Wait until a process has met with a mishap, and return its process ID."""
    wait_for((folder / "pid").exists)
    return int((folder / "pid").read_text())


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True
