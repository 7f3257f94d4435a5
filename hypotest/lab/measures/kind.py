"""The functions with which the torch half of each kind of measure registers."""

import functools

import torch

from hypotest.lab.data.dataset import Tick
from hypotest.lab.functions import Code
from hypotest.lab.passes.ablated import Scorer
from hypotest.lab.setting import Findings, Setting
from hypotest.lab.subjects import Subject
from hypotest.spec.measures.kind import Measure

Outcome = dict[str, torch.Tensor]
"""A "value", or "scores", one an image, whose mean is the value if none is given. A value that is no mean comes with
its "blocks", from `lab.blocks.jackknife`. Beside them ECE's "bins", the drift's "layers", and single numbers under the
names in `spec.findings`."""


@functools.singledispatch
def measured(measure: Measure, subject: Subject, code: Code, tick: Tick) -> Outcome:
    """The outcome of one trial. Every kind registers here."""
    raise NotImplementedError(f"{type(measure).__name__} has no torch half.")


@functools.singledispatch
def scorer(measure: Measure, subject: Subject, tick: Tick) -> Scorer:
    """What scores the subject's outputs on the split, row by row. A kind that `scores_rows` registers here."""
    raise NotImplementedError(f"{type(measure).__name__} scores no rows.")


def row_scores(measure: Measure, subject: Subject, tick: Tick) -> torch.Tensor:
    return subject.scores(measure.split, measure, lambda: scorer(measure, subject, tick), tick)


def unless_broken(scores: torch.Tensor, outputs: torch.Tensor) -> torch.Tensor:
    """An example whose outputs are not finite scores NaN. Otherwise a diverged network would pass for one at chance."""
    return scores.masked_fill(~outputs.isfinite().all(dim=1).to(scores.device), torch.nan)


@functools.singledispatch
def outputs_for(measure: Measure, code: Code) -> tuple[str, ...]:
    """The splits whose outputs a measure will ask for. They are then computed for many conditions at once."""
    return measure.splits if measure.reads_outputs else ()


@functools.singledispatch
def check(measure: Measure, setting: Setting, name: str) -> Findings:
    """Hold the measure `name` against the model's data. A kind registers here if the data can rule it out."""
    return ()
