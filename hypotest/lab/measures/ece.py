"""The expected calibration error, as in Guo et al. (2017)."""

import torch

from hypotest.lab.data.dataset import Tick
from hypotest.lab.functions import Code
from hypotest.lab.measures.kind import Outcome, measured
from hypotest.lab.subjects import Subject
from hypotest.spec.measures.ece import Ece


@measured.register
def _measured(measure: Ece, subject: Subject, code: Code, tick: Tick) -> Outcome:
    bins = reliability(subject.outputs(measure.split, tick), subject.view(measure.split).labels, measure.bins)
    return {"value": calibration_error(bins), "bins": bins}


def reliability(outputs: torch.Tensor, labels: torch.Tensor, bins: int) -> torch.Tensor:
    """The bins of confidence as (bins, 3): the images whose top probability is in (b / bins, (b + 1) / bins], its sum,
    and the right answers.
    """
    logits = outputs.cpu().double()
    if not logits.isfinite().all():
        return torch.full((bins, 3), torch.nan, dtype=torch.float64)
    confidence = logits.softmax(1).amax(1)
    correct = (logits.argmax(1) == labels.cpu()).double()
    which = torch.bucketize(confidence, torch.arange(1, bins, dtype=torch.float64) / bins)
    columns = torch.stack([torch.ones_like(correct), confidence, correct], dim=1)
    return torch.zeros(bins, 3, dtype=torch.float64).index_add_(0, which, columns)


def calibration_error(table: torch.Tensor) -> torch.Tensor:
    """The gap between confidence and accuracy in each bin of `reliability`, weighted by its images."""
    count, confidence, correct = table.unbind(1)
    return (confidence - correct).abs().sum() / count.sum()
