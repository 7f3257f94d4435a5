"""Load the results of real training runs, from which `error_rates.py` draws simulated studies.

`folder` holds the reference data that docs/development.md describes.
"""

import itertools
from pathlib import Path

import numpy as np
import polars as pl
from populations import Floats
from scipy import stats

N_BERT_PAIRS = 60
ATARI_PAIRS = (("SPR", "DrQ(eps)"), ("SPR", "CURL"), ("DrQ(eps)", "CURL"))
"""The pairs of Atari agents, each with the better agent first."""


def bert_accuracies(folder: Path) -> Floats:
    """Return the 38 accuracies of each of 100 BERTs that differ only in their seed (McCoy, Min and Linzen, 2020)."""
    table = pl.read_csv(folder / "seeds/berts-of-a-feather.csv", infer_schema_length=None)
    runs = table.filter(pl.nth(0).str.contains(r"^Run \d+$"))
    return runs.drop(table.columns[0]).cast(pl.Float64).to_numpy()


def hans_accuracies(folder: Path) -> Floats:
    """Return the BERTs' accuracies on the 30 cases of the HANS test set, with shape (seeds, cases)."""
    return bert_accuracies(folder)[:, -30:]


def bert_differences(folder: Path) -> list[Floats]:
    """Return each BERT's difference for random pairs of its accuracies, from the least to the most skewed pair."""
    accuracies = bert_accuracies(folder)
    all_pairs = list(itertools.combinations(range(accuracies.shape[1]), 2))
    pairs = np.random.default_rng(0).permutation(all_pairs)[:N_BERT_PAIRS]
    differences = [accuracies[:, first] - accuracies[:, second] for first, second in pairs]
    return sorted(differences, key=lambda values: abs(stats.skew(values)))


def cifar_differences(folder: Path) -> dict[str, Floats]:
    """Return differences in whether small networks classify CIFAR-10 images correctly, as (40 seeds, 30,000 images)."""
    with np.load(folder / "seeds/correct-by-seed-and-image.npz") as file:
        batchnorm = file["batchnorm"].astype(np.float64)
        return {
            "Two models": batchnorm - file["layernorm"],
            "Two conditions": batchnorm - file["batchnorm_dull"],
            "A model and a constant": batchnorm,
        }


def atari_scores(folder: Path) -> dict[str, Floats]:
    """Return each agent's human-normalised scores on Atari 100k, with shape (26 games, 100 runs)."""
    table = pl.read_csv(folder / "seeds/atari-100k.csv").sort("method", "game", "seed")
    return {
        str(agent): runs["human_normalised_score"].to_numpy().reshape(runs["game"].n_unique(), -1)
        for (agent,), runs in table.group_by("method", maintain_order=True)
    }
