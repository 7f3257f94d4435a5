"""Time and peak memory of `hypotest run` on 200 and on 1,000 hypotheses, each about two models of its own."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from large_table import measure

SIZES, SEEDS = (200, 1000), 5


def write_study(folder: Path, size: int) -> None:
    random = np.random.default_rng(0)
    rows = (
        f"{side}{number},{seed},{random.normal(level, 0.01)}\n"
        for number in range(size)
        for side, level in (("new", 0.82), ("old", 0.8))
        for seed in range(SEEDS)
    )
    (folder / "results.csv").write_text("model,seed,accuracy\n" + "".join(rows))
    claims = {
        f"h{n}": {"null": "No gain.", "alternative": "A gain.", "predict": f"new{n} > old{n}"} for n in range(size)
    }
    plan = {"format": 1, "table": "results.csv", "seeds": SEEDS, "hypotheses": claims}
    (folder / "plan.yaml").write_text(json.dumps(plan))


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    for size in SIZES:
        with tempfile.TemporaryDirectory() as name:
            write_study(Path(name), size)
            seconds, peak = measure(Path(name), "run", "plan.yaml")
        print(f"{size:>5} hypotheses{seconds:8.1f} s{peak / 1e9:7.2f} GB", flush=True)


if __name__ == "__main__":
    main()
