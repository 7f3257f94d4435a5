"""Simulate how often the gate of docs/guides/ci-gate.md lets a new checkpoint through.

Two checkpoints are scored right or wrong on the same items, and disagree on a given share of them. The gate passes if
`new > old - 0.01` is supported. For comparison, a plain threshold passes if the observed drop is less than one point.

Each simulated pair of logs goes through `hypotest.compare`. The verdict depends only on how many items each checkpoint
alone gets right, so pairs with the same two counts are judged once.
"""

import argparse
import functools

import numpy as np
import polars as pl

import hypotest

ITEM_COUNTS = (200, 1000, 5000)
TRUE_DROPS = (0.0, 0.01, 0.02, 0.05)
BOTH_RIGHT = 0.7
"""The share of items that both checkpoints get right."""


@functools.cache
def passes_gate(n_items: int, n_only_old: int, n_only_new: int, tolerance: float) -> bool:
    n_both = round(BOTH_RIGHT * n_items)
    counts = [n_only_old, n_only_new, n_both, n_items - n_only_old - n_only_new - n_both]
    logs = pl.DataFrame(
        {
            "model": ["old"] * n_items + ["new"] * n_items,
            "item": np.tile(np.arange(n_items), 2),
            "correct": np.concatenate([np.repeat([1, 0, 1, 0], counts), np.repeat([0, 1, 1, 0], counts)]),
        }
    )
    return hypotest.compare(logs, example="item", measure="correct", predict=f"new > old - {tolerance}").is_supported


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1000, help="The number of simulated studies for each entry.")
    parser.add_argument("--disagreement", type=float, default=0.06, help="The share of items on which they disagree.")
    parser.add_argument("--tolerance", type=float, default=0.01, help="The largest drop that is acceptable.")
    parser.add_argument("--items", type=int, nargs="+", default=ITEM_COUNTS)
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    drops = [drop for drop in TRUE_DROPS if drop <= arguments.disagreement]
    print("The share of builds that pass the gate, and in brackets that pass a plain threshold, by the true drop.\n")
    print("| Items | " + " | ".join(f"{100 * drop:g} points" for drop in drops) + " |")
    print("|---" * (len(drops) + 1) + "|")
    for n_items in arguments.items:
        entries = []
        for drop in drops:
            only_old, only_new = (arguments.disagreement + drop) / 2, (arguments.disagreement - drop) / 2
            counts = rng.multinomial(n_items, [only_old, only_new, 1 - arguments.disagreement], arguments.studies)
            gate = np.mean([passes_gate(n_items, old, new, arguments.tolerance) for old, new, _ in counts.tolist()])
            threshold = np.mean([(old - new) / n_items < arguments.tolerance for old, new, _ in counts.tolist()])
            entries.append(f"{gate:.1%} ({threshold:.1%})")
        print(f"| {n_items:,} | {' | '.join(entries)} |", flush=True)


if __name__ == "__main__":
    main()
