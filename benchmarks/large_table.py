"""Time and peak memory of `hypotest run` and `hypotest verify` on 100 hypotheses drawn from a million-row table.

Each command runs as a user would run it, in a process of its own, from start to PDF. Needs Linux or macOS.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

MODELS, SEEDS, CONDITIONS, MEASURES = 100, 10, 100, 10
MOST_SECONDS, MOST_BYTES = 60, 2e9


def write_table(path: Path) -> int:
    random = np.random.default_rng(0)
    model, seed, condition, measure = np.indices((MODELS, SEEDS, CONDITIONS, MEASURES)).reshape(4, -1)
    value = 0.5 + 0.002 * condition + 0.01 * random.standard_normal(len(seed))
    table = pl.DataFrame({"model": model, "seed": seed, "condition": condition, "measure": measure, "value": value})
    names = {column: column[0] + pl.col(column).cast(pl.String) for column in ("condition", "measure")}
    table = table.with_columns(model="net" + pl.col("model").cast(pl.String), **names)
    table = table.sample(fraction=1, shuffle=True, seed=0)
    (table.write_parquet if path.suffix == ".parquet" else table.write_csv)(path)
    return len(table)


def write_plan(path: Path, table: Path) -> None:
    hypotheses = {
        f"h{index}": {
            "null": "The later condition is no better.",
            "alternative": "It is better.",
            "model": f"net{index}",
            "measure": f"m{index % MEASURES}",
            "predict": f"c0 < c{1 + index % 20}",
        }
        for index in range(MODELS)
    }
    path.write_text(json.dumps({"format": 1, "table": table.name, "seeds": SEEDS, "hypotheses": hypotheses}))


def measure(folder: Path, *arguments: str) -> tuple[float, int]:
    """Seconds and peak resident bytes of one command."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "hypotest", *arguments]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"hypotest {' '.join(arguments)} failed.")
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    rows, within = [], True
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for kind in ("csv", "parquet"):
            size = write_table(table := folder / f"results.{kind}")
            write_plan(folder / f"{kind}.yaml", table)
            rows.append((f"run, {size:,} rows of {kind}", *measure(folder, "run", f"{kind}.yaml")))
        rows.append(("verify", *measure(folder, "verify", "analysis/csv/verdict.pdf")))
    for command, seconds, peak in rows:
        print(f"{command:<34}{seconds:6.1f} s{peak / 1e9:7.2f} GB")
        within = within and seconds < MOST_SECONDS and peak < MOST_BYTES
    print(f"{'All' if within else 'Not all'} within {MOST_SECONDS} s and {MOST_BYTES / 1e9:g} GB.")
    return int(not within)


if __name__ == "__main__":
    sys.exit(main())
