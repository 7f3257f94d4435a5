"""Time each command and each Python function on a study of the usual size, and on one that is ten times as large.

The result is a Markdown table. A command runs in a new process, so its time includes the imports. A function runs in
this process, after an untimed call that does the imports and compiles the PyMC models. The "growth" is the function's
time on the large input divided by that on the small one, so a value above 10 means that the time grows faster than the
input.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import torch

import hypotest

SCALES = 1, 10
PLAN, PDF = Path("plan.yaml"), Path("analysis/plan/verdict.pdf")
SCRIPT = """import json, pathlib, random, sys
method, seed, out = sys.argv[1:]
accuracy = random.Random(method + seed).gauss(0.82 if method == "new" else 0.8, 0.01)
pathlib.Path(out, "results.json").write_text(json.dumps({"accuracy": accuracy}))
"""


class Interface(NamedTuple):
    """A command and the Python function that does the same. Either is None if it does not exist."""

    name: str
    arguments: str | None
    function: Callable[[], object] | None
    prepare: Callable[[], object] = lambda: None
    """An untimed step that comes first."""


def write_plan(predictions: list[str], **keys: object) -> None:
    claim = {"null": "No difference.", "alternative": "A difference.", "measure": "accuracy"}
    hypotheses = {f"h{number}": claim | {"predict": text} for number, text in enumerate(predictions)}
    PLAN.write_text(json.dumps({"format": 1, **keys, "hypotheses": hypotheses}, indent=1))


def edit_plan() -> None:
    PLAN.write_text(PLAN.read_text().replace("A difference.", "A clear difference.", 1))


CHECK = Interface("check", f"check {PLAN}", partial(hypotest.check, PLAN))
REGISTER = Interface("register", f"register {PLAN}", partial(hypotest.register, PLAN))
RUN = Interface("run", f"run {PLAN}", partial(hypotest.run, PLAN))
VERIFY = Interface("verify", f"verify {PDF}", partial(hypotest.verify, PDF))
REPRODUCE = Interface(
    "reproduce", f"reproduce {PDF} --yes --out .", partial(hypotest.reproduce, PDF, yes=True, out=".")
)


def prepare_table(scale: int) -> list[Interface]:
    """A table of 4 or 40 models and hypotheses, with 5 seeds and 1,000 examples"""
    models = 4 * scale
    model, seed, example = np.indices((models, 5, 1000)).reshape(3, -1)
    correct = np.random.default_rng(0).random(len(model)) < np.where(model > 0, 0.83, 0.8)
    table = pl.DataFrame({"model": model, "seed": seed, "example": example, "accuracy": correct.astype(int)})
    table.with_columns(model="net" + pl.col("model").cast(pl.String)).write_csv("results.csv")
    predictions = ["net0>0.5", *(f"net{number}>net0" for number in range(1, models))]
    write_plan(predictions, table={"path": "results.csv", "example": "example"}, seeds=5)
    compare = partial(hypotest.compare, "results.csv", example="example", predict=predictions)
    predict_options = " ".join(f"--predict {text}" for text in predictions)
    return [
        Interface("new --from", "new draft --from results.csv", partial(hypotest.new, "draft", results="results.csv")),
        Interface("compare", f"compare results.csv --example example {predict_options}", compare),
        CHECK,
        REGISTER,
        Interface("amend", f"amend {PLAN} --reason wording", partial(hypotest.amend, PLAN, "wording"), edit_plan),
        RUN,
        Interface("report", f"report {PLAN}", partial(hypotest.report, PLAN)),
        VERIFY,
        Interface("export", f"export {PDF}", partial(hypotest.export, PDF)),
    ]


def prepare_networks(scale: int) -> list[Interface]:
    """Five networks trained on digits, with 3 or 30 swaps and 2 or 20 hypotheses"""
    swaps = {f"swap{number}": {"swap": "same_class", "blend": number / 40} for number in range(3 * scale)}
    write_plan(
        [f"{name} < stored" for name in list(swaps)[: 2 * scale]],
        data="digits",
        seeds=5,
        models={"net": {"architecture": "resnet8", "train": {"epochs": 2}}},
        conditions={"stored": {}, **swaps},
        show={"all": {"measure": "accuracy", "terms": list(swaps)}},
    )
    return [CHECK, REGISTER, RUN, VERIFY, REPRODUCE]


def prepare_script(scale: int) -> list[Interface]:
    """A script that is run 10 or 100 times"""
    Path("train.py").write_text(SCRIPT)
    results = {"results": "{out}/results.json"}
    models = {name: {"command": f"python train.py {name} {{seed}} {{out}}", **results} for name in ("new", "old")}
    write_plan(["new > old"], seeds=5 * scale, models=models)
    return [RUN]


def prepare_module(scale: int) -> list[Interface]:
    """A module in memory, with 64 ablations on 2,000 or 20,000 examples"""
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
    inputs = torch.randn(2000 * scale, 32)
    data = inputs, module(inputs).argmax(1)
    ablations = {"ablate": "zero", "layers": "1", "sweep": "each_channel"}
    return [Interface("measure", None, partial(hypotest.measure, module, data, ablations))]


def prepare_nothing(scale: int) -> list[Interface]:
    """No input"""
    commands = [Interface(text, text, None) for text in ("--help", "list", "schema", "selfcheck --no-speed")]
    return [Interface("new", "new study", partial(hypotest.new, "study")), *commands] if scale == 1 else []


INPUTS = {
    "none": prepare_nothing,
    "table": prepare_table,
    "networks": prepare_networks,
    "script": prepare_script,
    "module": prepare_module,
}


def run_command(arguments: str) -> None:
    process = subprocess.run([sys.executable, "-m", "hypotest", *arguments.split()], capture_output=True, text=True)
    if process.returncode:
        raise SystemExit(f"hypotest {arguments} failed:\n{process.stdout}{process.stderr}")


def time_interfaces(
    prepare: Callable[[int], list[Interface]], scale: int, clock: Callable[[], float], *, as_commands: bool
) -> Iterator[tuple[str, float | None]]:
    """Use the interfaces in order in a new folder, and yield the name and the seconds of each."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for interface in prepare(scale):
            command = partial(run_command, interface.arguments) if interface.arguments else None
            call = command if as_commands else interface.function
            if call is None:
                yield interface.name, None
                continue
            interface.prepare()
            start = clock()
            call()
            yield interface.name, clock() - start


def processor_time() -> float:
    """Return the user and system time of this process and of its finished children."""
    return sum(os.times()[:4])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", nargs="+", choices=INPUTS, default=list(INPUTS), help="the inputs to time")
    parser.add_argument("--cpu", action="store_true", help="count processor time, which suits a busy machine")
    parser.add_argument("--functions-only", action="store_true", help="leave the commands out")
    options = parser.parse_args()
    clock = processor_time if options.cpu else time.perf_counter
    print("| Interface | Command, small | Command, large | Function, small | Function, large | Growth |")
    print("|---|---|---|---|---|---|")
    for prepare in map(INPUTS.get, options.inputs):
        timed = partial(time_interfaces, prepare, clock=clock)
        names = list(dict(timed(1, as_commands=False)))  # This call does the imports.
        functions = [dict(timed(scale, as_commands=False)) for scale in SCALES]
        commands = [{} if options.functions_only else dict(timed(scale, as_commands=True)) for scale in SCALES]
        print(f"| **{prepare.__doc__}** | | | | | |")
        for name in names:
            seconds = [column.get(name) for column in (*commands, *functions)]
            small, large = seconds[-2:]
            cells = ["" if value is None else f"{value:.2f} s" for value in seconds]
            growth = f"{large / small:.1f}" if small and large else ""
            print(f"| `{name}` | {' | '.join(cells)} | {growth} |", flush=True)


if __name__ == "__main__":
    main()
