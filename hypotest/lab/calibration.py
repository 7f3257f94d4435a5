"""Temperature scaling and the expected calibration error, as in Guo et al. (2017)."""

import math

import torch

COLDEST, HOTTEST = 1e-3, 1e6


def best_temperature(outputs: torch.Tensor, labels: torch.Tensor) -> float:
    """The T between `COLDEST` and `HOTTEST` under which softmax(outputs / T) gives `labels` the greatest likelihood.

    The negative log-likelihood is convex in 1 / T, so bisection on its slope finds it. Outputs that do worse than
    guessing get `HOTTEST`, which makes them uniform; a negative T would change the predictions. Outputs without an
    error have no best T, as ever colder ones do better, so they get NaN.
    """
    logits = outputs.cpu().double()
    logits = logits - logits.gather(1, labels.cpu()[:, None])
    if not logits.isfinite().all() or logits.max() <= 0:
        return math.nan
    low, high = COLDEST, HOTTEST
    for _ in range(40):
        middle = math.sqrt(low * high)
        too_sharp = ((logits / middle).softmax(1) * logits).sum() > 0
        low, high = (middle, high) if too_sharp else (low, middle)
    return math.sqrt(low * high)


def reliability(outputs: torch.Tensor, labels: torch.Tensor, bins: int) -> torch.Tensor:
    """(bins, 3): the images whose top probability is in (b / bins, (b + 1) / bins], its sum, and the right answers."""
    logits = outputs.cpu().double()
    if not logits.isfinite().all():
        return torch.full((bins, 3), torch.nan, dtype=torch.float64)
    confidence = logits.softmax(1).amax(1)
    correct = (logits.argmax(1) == labels.cpu()).double()
    which = torch.bucketize(confidence, torch.arange(1, bins, dtype=torch.float64) / bins)
    columns = torch.stack([torch.ones_like(correct), confidence, correct], dim=1)
    return torch.zeros(bins, 3, dtype=torch.float64).index_add_(0, which, columns)


def calibration_error(table: torch.Tensor) -> torch.Tensor:
    """From `reliability`: the gap between confidence and accuracy in each bin, weighted by its images."""
    count, confidence, correct = table.unbind(1)
    return (confidence - correct).abs().sum() / count.sum()
