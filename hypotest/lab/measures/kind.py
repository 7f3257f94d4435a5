"""The functions with which the torch half of each kind of measure registers."""

import functools

import torch

from hypotest.lab.data.dataset import Tick
from hypotest.lab.functions import Code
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
def outputs_for(measure: Measure, code: Code) -> tuple[str, ...]:
    """The splits whose outputs a measure will ask for. They are then computed for many conditions at once."""
    return measure.splits if measure.reads_outputs else ()


@functools.singledispatch
def check(measure: Measure, setting: Setting, name: str) -> Findings:
    """Hold the measure `name` against the model's data. A kind registers here if the data can rule it out."""
    return ()
