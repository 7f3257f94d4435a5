"""Whole commands, each in a process of its own: the time from a plan to its PDF.

With --against, every command is also run by another checkout of hypotest, in turn, and the ratio is given.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from string import Template

ROOT = Path(__file__).parents[1]
LEVELS = ("base", 0.8, 3), ("ours", 0.82, 5)
CLAIM = "{null: It does not., alternative: It does., measure: accuracy, predict: %s}"
TABLE = (
    f"format: 1\ntable: table.csv\nseeds: 10\nhypotheses:\n  a: {CLAIM % 'ours > base'}\n  b: {CLAIM % 'ours > 0.5'}\n"
)
BATTERY = f"""
format: 1
data: {{path: $DATA, normalize: {{mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}}}}
models: {{public: {{architecture: resnet20, checkpoint: $CHECKPOINT}}}}
conditions:
  global: {{}}
  swap: {{sweep: {{swap: [same_class, wrong_class, random_class]}}}}
  only: {{swap: same_class, sweep: {{only: [mean, variance]}}}}
  layer: {{swap: same_class, sweep: each_layer}}
analysis: {{unit: example}}
hypotheses: {{harm: {CLAIM % '"swap[same_class] < swap[wrong_class]"'}}}
show: {{all: {{measure: accuracy, terms: [global, swap, only, layer]}}}}
"""
BATTERY_WITH_LOOKS = BATTERY.replace("unit: example", "unit: example, looks: [250, 1000, 4000]")
SCRIPT = """
import io, sys, numpy, polars, torch
from pathlib import Path
from PIL import Image
from hypotest.lab.data.dataset import Dataset
from hypotest.selfcheck import fixtures, speed

def split(name):
    table = polars.read_parquet([file for file in sorted(Path(sys.argv[1]).rglob("*.parquet")) if name in file.name])
    images = [numpy.asarray(Image.open(io.BytesIO(cell["bytes"]))) for cell in table["img"]]
    return numpy.stack(images).transpose(0, 3, 1, 2), table["label"].to_numpy()

data = Dataset.from_arrays(split("train"), split("test"), torch.device("cpu"))
network = fixtures.build_benchmark_network(data, sys.argv[2])
speed.time_baseline_swaps(network, data, list(speed.build_swap_conditions(network).values()))
"""


class Checkout:
    def __init__(self, root: Path, folder: Path, files: dict[str, str]) -> None:
        self._folder = folder
        self._variables = os.environ | {"PYTHONPATH": str(root), "HYPOTEST_CACHE": str(folder / "cache")}
        rows = (
            f"{name},{seed},{level + (seed * step % 7) / 300}" for name, level, step in LEVELS for seed in range(10)
        )
        folder.mkdir()
        (folder / "table.csv").write_text("\n".join(["model,seed,accuracy", *rows]))
        quoted = {name: json.dumps(path) for name, path in files.items()}
        for name, text in (("table", TABLE), ("battery", BATTERY), ("looks", BATTERY_WITH_LOOKS)):
            (folder / f"{name}.yaml").write_text(Template(text).safe_substitute(quoted))
        shutil.copy(root / "preregistrations/digits.yaml", folder)

    def python(self, *arguments: str) -> float:
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, *arguments], cwd=self._folder, env=self._variables, check=True, capture_output=True
        )
        return time.perf_counter() - start

    def forget_decoded_images(self) -> None:
        shutil.rmtree(self._folder / "cache/decoded")

    def hypotest(self, verb: str, plan: str) -> float:
        if verb == "run":
            for name in ("trials", "analysis"):
                shutil.rmtree(self._folder / name, ignore_errors=True)
            (self._folder / f"{plan}.lock").unlink(missing_ok=True)
        return self.python("-m", "hypotest", verb, f"{plan}.yaml")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, help="another checkout")
    parser.add_argument("--data", help="CIFAR-10 as Parquet; with --checkpoint, only the battery is timed")
    parser.add_argument("--checkpoint", help="the public ResNet-20")
    given = parser.parse_args()
    files = {name.upper(): str(Path(path).absolute()) for name in ("data", "checkpoint") if (path := vars(given)[name])}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        roots = filter(None, (ROOT, given.against))
        checkouts = [Checkout(root.absolute(), folder / str(number), files) for number, root in enumerate(roots)]

        def row(title: str, verb: str, plan: str) -> float:
            ours, *theirs = (checkout.hypotest(verb, plan) for checkout in checkouts)
            comparison = "".join(f"{seconds:8.1f} s there, {ours / seconds:.2f} of that" for seconds in theirs)
            print(f"{title:44}{ours:7.1f} s{comparison}", flush=True)
            return ours

        row("a small table, a machine's first run", "run", "table")
        if files:
            ours = row("the battery, with the decoding", "run", "battery")
            checkouts[0].forget_decoded_images()
            with_looks = checkouts[0].hypotest("run", "looks")
            print(f"{'the same with looks over examples':44}{with_looks:7.1f} s", flush=True)
            script = checkouts[0].python("-c", SCRIPT, files["DATA"], files["CHECKPOINT"])
            print(f"{'the script by hand, with the decoding':44}{script:7.1f} s")
            print(f"hypotest is {script / ours:.2f} times as fast, and {script / with_looks:.2f} times with looks.")
            return
        row("a small table", "run", "table")
        row("its report again", "report", "table")
        alone = row("the digits study", "run", "digits")
        row("its report again", "report", "digits")
        import_seconds = statistics.median(checkouts[0].python("-c", "import pymc") for _ in range(5))
        print(f"Importing PyMC takes {import_seconds:.2f} s, and the study {alone / import_seconds:.1f} times as long.")
        stack.callback(subprocess.Popen([sys.executable, "-c", "while True: pass"]).kill)
        beside = row("the digits study beside a busy process", "run", "digits")
        print(f"Beside it, the study takes {beside / alone:.2f} times as long.")


if __name__ == "__main__":
    main()
