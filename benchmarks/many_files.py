"""The time to read a table of many small files, or of many items, into trials, at two sizes."""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

from hypotest.plan.reading.file import PlanFile
from hypotest.plan.reading.loading import load_plan
from hypotest.sources.tables.collector.importer import import_table

MOST_SECONDS, MOST_GROWTH = 20, 15
RANDOM = np.random.default_rng(0)


def small_files(suffix: str, text: Callable[[float], str]) -> Callable[[Path, int], dict[str, object]]:
    def write(folder: Path, files: int) -> dict[str, object]:
        for model, seed in ((model, seed) for model in ("new", "old") for seed in range(files // 2)):
            (path := folder / model / f"version_{seed}" / f"metrics{suffix}").parent.mkdir(parents=True)
            path.write_text(text(RANDOM.uniform(0.8, 0.9)))
        return {"path": f"{{model}}/version_{{seed}}/metrics{suffix}"}

    return write


def items(suffix: str) -> Callable[[Path, int], dict[str, object]]:
    def write(folder: Path, rows: int) -> dict[str, object]:
        for model in ("new", "old"):
            table = pl.DataFrame(
                {"item": RANDOM.permutation(rows // 2), "accuracy": RANDOM.integers(2, size=rows // 2)}
            )
            table = table.with_columns(item=pl.format("question/{}", "item"))
            writers = {".csv": table.write_csv, ".jsonl": table.write_ndjson, ".parquet": table.write_parquet}
            writers[suffix](folder / f"{model}{suffix}")
        return {"path": f"{{model}}{suffix}", "example": "item"}

    return write


def seconds(write: Callable[[Path, int], dict[str, object]], size: int) -> float:
    with tempfile.TemporaryDirectory() as name:
        folder, claim = Path(name), {"null": "No gain.", "alternative": "A gain.", "predict": "new > old"}
        plan = {"format": 1, "table": write(folder, size), "hypotheses": {"gain": claim}}
        start = time.perf_counter()
        found = import_table(load_plan(PlanFile(folder / "plan.yaml", json.dumps(plan).encode())), folder)
        assert found.measurements.trials.height == found.design.hypotheses[0].max_seeds * 2
        return time.perf_counter() - start


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    cases = {
        "files of CSV": (10_000, small_files(".csv", lambda value: f"epoch,loss,accuracy\n0,0.6,\n1,0.3,{value}\n")),
        "files of JSON": (10_000, small_files(".json", lambda value: json.dumps({"loss": 0.3, "accuracy": value}))),
        **{f"items in {suffix[1:]}": (1_000_000, items(suffix)) for suffix in (".csv", ".jsonl", ".parquet")},
    }
    seconds(items(".csv"), 100)  # which loads the libraries
    within = True
    for name, (size, write) in cases.items():
        tenth, whole = seconds(write, size // 10), seconds(write, size)
        print(f"{size:>9,} {name:<18}{whole:6.1f} s, {whole / tenth:4.1f} times a tenth of them")
        within = within and whole < MOST_SECONDS and whole / tenth < MOST_GROWTH
    return int(not within)


if __name__ == "__main__":
    sys.exit(main())
