"""What taking in the examples adds to a run of the unlearning template, which has means, probes and membership attacks.

Two whole runs differ by more than that from noise alone. So the jackknives of a first run are timed, and to them
is added the difference between two runs that find all their trials stored, under `sampled` and `fixed`.
"""

import argparse
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import hypotest
from hypotest.lab import blocks, measures


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    spent, jackknife = [], blocks.jackknife

    def timed(*arguments: object) -> object:
        start, result = time.perf_counter(), jackknife(*arguments)
        spent.append(time.perf_counter() - start)
        return result

    for name, module in sys.modules.items():
        if name.startswith(measures.__name__) and hasattr(module, "jackknife"):
            module.jackknife = timed
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sampled, fixed = (hypotest.new(folder / f"{kind}.yaml", "unlearning") for kind in ("sampled", "fixed"))
        fixed.write_text(f"{fixed.read_text('utf-8')}analysis: {{examples: fixed}}\n", "utf-8")
        whole = seconds(lambda: hypotest.run(sampled, folder))
        shutil.copytree(
            folder / "trials/sampled/store", folder / "trials/fixed/store", ignore=lambda *_: ["study.json"]
        )
        again = [
            min(seconds(lambda own=plan: hypotest.run(own, folder)) for _ in range(2)) for plan in (sampled, fixed)
        ]
        sizes = [(folder / "analysis" / plan.stem / "verdict.pdf").stat().st_size / 1e3 for plan in (sampled, fixed)]
    added = sum(spent) + again[0] - again[1]
    print(f"The run took {whole:.0f} s, of which the examples {added:.1f} s: {added / (whole - added):.1%} more.")
    print(f"The PDF has {sizes[0]:.0f} kB, and {sizes[1]:.0f} kB under examples: fixed.")


if __name__ == "__main__":
    main()
