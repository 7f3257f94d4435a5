"""Time `hypotest compare`, as a multiple of the time that Python takes to import scipy.stats and polars.

The targets are twice that import for a small table, and five times for two logs of 100,000 items. Neither may import
PyMC, matplotlib or torch. The exit status is 1 if a target is missed.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HEAVY_LIBRARIES = {"pymc", "matplotlib", "torch"}
BASELINE = ["-c", "import scipy.stats, polars"]


class Case(NamedTuple):
    name: str
    arguments: list[str]
    max_ratio: float


CASES = [
    Case("small table", ["runs.csv", "--model", "method", "--measure", "acc", "--predict", "ours > base"], 2),
    Case("small table, all pairs", ["runs.csv", "--model", "method", "--measure", "acc"], 2),
    Case(
        "two logs of 100,000 items",
        ["{model}.jsonl", "--example", "doc_id", "--measure", "exact_match", "--predict", "new > old - 0.01"],
        5,
    ),
]


def write_inputs(folder: Path) -> None:
    rng = random.Random(0)
    means = {"base": 76.0, "ours": 76.8, "other": 76.3}
    rows = [f"{method},{seed},{rng.gauss(mean, 0.3):.2f}\n" for method, mean in means.items() for seed in range(10)]
    (folder / "runs.csv").write_text("method,seed,acc\n" + "".join(rows))
    is_easy = [rng.random() < 0.7 for _ in range(100_000)]
    for model in ("old", "new"):
        with (folder / f"{model}.jsonl").open("w") as log:
            for item, easy in enumerate(is_easy):
                score = float(easy != (rng.random() < 0.03))
                row = {"doc_id": item, "doc": {"question": f"What is {item} plus {7 * item}?"}, "exact_match": score}
                log.write(json.dumps(row) + "\n")


def run_python(arguments: list[str], folder: Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True, check=True)


def time_python(arguments: list[str], folder: Path) -> float:
    start = time.perf_counter()
    run_python(arguments, folder)
    return time.perf_counter() - start


def find_heavy_imports(arguments: list[str], folder: Path) -> set[str]:
    lines = run_python(["-X", "importtime", *arguments], folder).stderr.splitlines()
    return HEAVY_LIBRARIES & {line.rpartition("|")[2].strip() for line in lines}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="The fastest of this many runs counts.")
    repeats = parser.parse_args().repeats
    are_all_met = True
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_inputs(folder)
        for case in CASES:
            command = ["-m", "hypotest", "compare", *case.arguments]
            heavy = find_heavy_imports(command, folder)
            # The two alternate, so that a change in the machine's load affects both.
            pairs = [(time_python(BASELINE, folder), time_python(command, folder)) for _ in range(repeats)]
            baseline, seconds = map(min, zip(*pairs, strict=True))
            is_met = seconds <= case.max_ratio * baseline and not heavy
            are_all_met &= is_met
            print(
                f"{case.name}: {seconds:.2f} s, which is {seconds / baseline:.2f} times the import ({baseline:.2f} s). "
                f"Heavy imports: {', '.join(sorted(heavy)) or 'none'}. "
                f"The target of {case.max_ratio:g} is {'met' if is_met else 'MISSED'}."
            )
    sys.exit(0 if are_all_met else 1)


if __name__ == "__main__":
    main()
