"""Estimate how much the expected calibration error (ECE) is inflated by a finite test set.

The ECE adds up absolute gaps between confidence and accuracy, so sampling noise alone makes it positive. Without an
allowance for this bias, even a perfectly calibrated model would be found to have an ECE above a small threshold.
"""

import math

import numpy as np

from hypotest.stats.differences import FloatArray


def estimate_calibration_bias(counts: FloatArray, confidence_sums: FloatArray) -> float:
    """Return the ECE that a perfectly calibrated model with these confidences is expected to get, averaged over seeds.

    The bias is largest for a calibrated model, so this serves as an upper limit for any model. The number of correct
    predictions in a bin is binomial, and on average it lies about sqrt(2 / pi) standard deviations from its mean.

    Args:
        counts: The number of examples in each confidence bin, with shape (bins, seeds).
        confidence_sums: The sum of their confidences, with the same shape.
    """
    mean_confidence = confidence_sums / np.maximum(counts, 1)
    correct_count_stds = np.sqrt(counts * np.clip(mean_confidence * (1 - mean_confidence), 0, None))
    return math.sqrt(2 / math.pi) * float((correct_count_stds.sum(axis=0) / counts.sum(axis=0)).mean())
