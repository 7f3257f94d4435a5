"""Measures: from a subject to one score for each image, whose mean is the trial's value."""

import torch

from hypotest.lab.data import Tick, no_tick
from hypotest.lab.subjects import Subject
from hypotest.spec.measures import Measure


def scores(subject: Subject, measure: Measure, tick: Tick = no_tick) -> torch.Tensor:
    """1 where the largest output is the label's, else 0.

    An image whose outputs are not finite scores NaN. Otherwise a diverged network would pass for one at chance.
    """
    split = subject.data.splits[measure.split]
    outputs = subject.outputs(split, tick)
    correct = (outputs.argmax(dim=1) == split.labels).float()
    return correct.masked_fill(~outputs.isfinite().all(dim=1), torch.nan)
