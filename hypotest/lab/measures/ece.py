"""The expected calibration error, as in Guo et al. (2017)."""

import torch

from hypotest.lab.blocks import blocks_in, jackknife
from hypotest.lab.data.dataset import Tick
from hypotest.lab.functions import Code
from hypotest.lab.measures.kind import Outcome, measured
from hypotest.lab.subjects import Subject
from hypotest.spec.blocks import BLOCKS
from hypotest.spec.measures.ece import Ece


@measured.register
def _measured(measure: Ece, subject: Subject, code: Code, tick: Tick) -> Outcome:
    images = subject.view(measure.split)
    blocks = blocks_in(images)
    by_block = reliability(subject.outputs(measure.split, tick), images.labels, measure.bins, blocks)
    bins = by_block.sum(0)
    value = calibration_error(bins)
    left_out = calibration_error(bins - by_block)
    return {"value": value, "bins": bins, "blocks": jackknife(value, left_out.__getitem__, blocks)}


def reliability(outputs: torch.Tensor, labels: torch.Tensor, bins: int, blocks: torch.Tensor) -> torch.Tensor:
    """The bins of confidence as (blocks, bins, 3): the images whose top probability is in (b / bins, (b + 1) / bins],
    its sum, and the right answers.
    """
    logits = outputs.cpu().double()
    if not logits.isfinite().all():
        return torch.full((BLOCKS, bins, 3), torch.nan, dtype=torch.float64)
    confidence = logits.softmax(1).amax(1)
    correct = (logits.argmax(1) == labels.cpu()).double()
    which = torch.bucketize(confidence, torch.arange(1, bins, dtype=torch.float64) / bins)
    columns = torch.stack([torch.ones_like(correct), confidence, correct], dim=1)
    return columns.new_zeros(BLOCKS * bins, 3).index_add_(0, blocks * bins + which, columns).view(BLOCKS, bins, 3)


def calibration_error(table: torch.Tensor) -> torch.Tensor:
    """The gap between confidence and accuracy in each bin of `reliability`, weighted by its images."""
    count, confidence, correct = table.unbind(-1)
    return (confidence - correct).abs().sum(-1) / count.sum(-1)
