"""Time and peak memory of `hypotest run` on a million predictions, for each metric of classes or numbers.

The table is a CSV file in which two models predict 500,000 examples each. Every command runs in a process of its own,
from start to PDF. Needs Linux or macOS.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from large_table import measure

EXAMPLES, CLASSES = 500_000, 100
MEASURES = {
    "accuracy": {"measure": "accuracy"},
    "macro_f1": {"measure": "macro_f1"},
    "auroc": {"measure": "auroc", "prediction": "score", "positive": "class 99"},
    "spearman": {"measure": "spearman", "prediction": "score", "label": "number"},
    "weighted mean": {"column": "score", "weight": "number"},
    "plain mean": {"column": "score"},
}


def write_table(path: Path) -> None:
    random = np.random.default_rng(0)
    number = random.integers(CLASSES, size=EXAMPLES)
    parts = []
    for model, skill in (("new", 0.8), ("old", 0.79)):
        predicted = np.where(random.random(EXAMPLES) < skill, number, random.integers(CLASSES, size=EXAMPLES))
        score = predicted + random.standard_normal(EXAMPLES)
        columns = {"model": model, "id": np.arange(EXAMPLES), "number": number, "prediction": predicted, "score": score}
        parts.append(pl.DataFrame(columns))
    names = {"label": pl.format("class {}", "number"), "prediction": pl.format("class {}", "prediction")}
    pl.concat(parts).with_columns(**names).write_csv(path, float_precision=5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=MEASURES, help="the measures to time")
    hypothesis = {"null": "The new model is no better.", "alternative": "It is better.", "predict": "new > old"}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_table(folder / "predictions.csv")
        for number, title in enumerate(parser.parse_args().only):
            plan = {
                "format": 1,
                "table": {"path": "predictions.csv", "example": "id"},
                "measures": {"quality": MEASURES[title]},
                "hypotheses": {"better": hypothesis},
            }
            (folder / f"plan{number}.yaml").write_text(json.dumps(plan))
            seconds, peak = measure(folder, "run", f"plan{number}.yaml")
            print(f"{title:<16}{seconds:6.1f} s{peak / 1e9:7.2f} GB", flush=True)


if __name__ == "__main__":
    main()
