"""Write hypotest/stats/skew.csv: critical values of the t statistic for gamma differences whose long tail is below.

A gamma sample's mean is independent of its coefficient of variation (CV). With shape k and n differences,

    P(T > t) = E[GammaCDF(n k / (1 + t CV / sqrt(n)); shape n k)],

an average over the CV alone. Far tails come from rare, small CVs. So the CVs are drawn at many shapes, and weighted by
their exact likelihood ratios (multiple importance sampling; Veach and Guibas, 1995). It takes some minutes.

Locked plans are judged by this table. Writing it again with other draws would move their p_skew in the third digit.
"""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

Floats = NDArray[np.float64]

TABLE = Path(__file__).parents[1] / "hypotest/stats/skew.csv"
COUNTS = (*range(2, 13), 14, 17, 20, 25, 30, 40, 60, 100)
SKEWNESSES = np.arange(1, 13) / 4
STUDENT = np.array([-3, -1.5, -0.75, *np.arange(16) / 5, 3.5, 4, 5])
"""The columns, as the inverse hyperbolic sine of Student's critical value at the same level."""
DRAWS = 3_000_000


def log_density(n: int, shape: float, mean_logs: Floats) -> Floats:
    """The density of samples divided by their means, which depends on them through the mean of their logarithms."""
    return special.gammaln(n * shape) - n * special.gammaln(shape) + n * shape * (mean_logs - math.log(n))


def variations(n: int) -> tuple[Floats, Floats, Floats]:
    """The CVs of samples from a ladder of shapes, the means of their logarithms, and the ladder's log density."""
    random, shapes = np.random.default_rng(n), np.exp(np.arange(-1, 16, math.sqrt(2 / n)))
    sizes = np.where(shapes < 8, 4, 1) * DRAWS // len(shapes)
    cvs, logs = [], []
    for shape, size in zip(shapes, sizes, strict=True):
        drawn = random.gamma(shape, size=(size, n))
        drawn /= drawn.mean(axis=1, keepdims=True)
        cvs.append(drawn.std(axis=1, ddof=1))
        logs.append(np.log(drawn).mean(axis=1))
    mean_logs, ladder = np.concatenate(logs), np.array(-np.inf)
    for shape, size in zip(shapes, sizes, strict=True):
        ladder = np.logaddexp(ladder, log_density(n, shape, mean_logs) + math.log(size))
    return np.concatenate(cvs), mean_logs, ladder


def critical_values(n: int, shape: float, cvs: Floats, weights: Floats) -> list[float]:
    """The inverse hyperbolic sine of the critical t, at each column's level."""
    weights, edges = np.histogram(np.log(cvs), np.arange(-25, 3, 0.002), weights=weights / weights.sum())
    cvs, weights = np.exp(edges[:-1] + 0.001)[weights > 0], weights[weights > 0]

    def excess(value: float, level: float) -> float:
        divisors = np.maximum(1 + math.sinh(value) * cvs / math.sqrt(n), 1e-300)
        return float(weights @ special.gammainc(n * shape, n * shape / divisors)) / level - 1

    levels = special.stdtr(n - 1, -np.sinh(STUDENT))
    # Where a level is too close to 1 for a float, Student's value stands.
    found = [
        optimize.brentq(excess, -9, 40, args=(level,)) if level < 1 - 1e-9 else column
        for level, column in zip(levels, STUDENT, strict=True)
    ]
    return np.maximum(found, STUDENT).tolist()


def main() -> None:
    rows = ["count,skewness," + ",".join(f"{column:g}" for column in STUDENT)]
    for n in COUNTS:
        cvs, mean_logs, ladder = variations(n)
        for skewness in SKEWNESSES:
            shape = 4 / skewness**2
            values = critical_values(n, shape, cvs, np.exp(log_density(n, shape, mean_logs) - ladder))
            rows.append(f"{n},{skewness:g}," + ",".join(f"{value:.4f}" for value in values))
    TABLE.write_text("\n".join(rows) + "\n", "utf-8")


if __name__ == "__main__":
    main()
