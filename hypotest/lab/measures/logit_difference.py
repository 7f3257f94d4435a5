"""The right answer's logit less a wrong one's, example by example."""

import numpy as np
import torch

from hypotest.lab.data.dataset import Dataset, Tick
from hypotest.lab.data.labels import as_label, class_of
from hypotest.lab.data.splits import View, view
from hypotest.lab.data.texts import Texts
from hypotest.lab.functions import Code
from hypotest.lab.measures.kind import Outcome, check, measured, row_scores, scorer, unless_broken
from hypotest.lab.passes.ablated import Scorer
from hypotest.lab.setting import Findings, Setting
from hypotest.lab.subjects import Subject
from hypotest.spec.errors import InputError, blame
from hypotest.spec.measures.logit_difference import LogitDifference


@measured.register
def _measured(measure: LogitDifference, subject: Subject, code: Code, tick: Tick) -> Outcome:
    return {"scores": row_scores(measure, subject, tick)}


@scorer.register
def _scorer(measure: LogitDifference, subject: Subject, tick: Tick) -> Scorer:
    labels, foils = subject.view(measure.split).labels, _foils(measure, subject.data, view(subject.data, measure.split))

    def score(outputs: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        right = outputs.gather(1, labels[index, None])[:, 0]
        if foils is None:
            return unless_broken(right - outputs.scatter(1, labels[index, None], -torch.inf).amax(1), outputs)
        return unless_broken(right - outputs.gather(1, foils[index, None])[:, 0], outputs)

    return score


def _foils(measure: LogitDifference, data: Dataset, images: View) -> torch.Tensor | None:
    """Each example's wrong answer, as the number of an output."""
    against, texts = measure.against, data.records
    if against is None:
        return None
    if isinstance(against, int):
        if not 0 <= against < data.outputs:
            raise InputError(f"there is no class {against}.", f"They are numbered from 0 to {data.outputs - 1}.")
        return torch.full_like(images.labels, against)
    if not isinstance(texts, Texts):
        remedy = 'Give the number of a class, or leave "against" out for the largest other logit.'
        raise InputError(f'"{against}" is no column, as the data is no table of texts.', remedy)
    if data.vocabulary:
        foils = texts.answers(against)
    else:
        cells = enumerate(map(as_label, texts.cells(against)))
        foils = np.array([class_of(cell, data.names, data.outputs, texts.place(row)) for row, cell in cells])
    return torch.from_numpy(foils).to(data.device)[images.pixels(torch.arange(len(images), device=data.device))]


@check.register
def _check(measure: LogitDifference, setting: Setting, name: str) -> Findings:
    data, images = setting.data, setting.view(measure.split)
    with blame("against"):
        foils = _foils(measure, data, images)
    if foils is not None and len(same := (foils == images.labels).nonzero()[:1, 0]):
        place = data.records.place(int(images.pixels(same))) if data.records else f"example {int(images.ids[same])}"
        remedy = "Give it another, or score a split without such examples."
        raise InputError(f"{place}: the wrong answer is the right one.", remedy, where=("against",))
    texts, column = data.records, measure.against
    if data.vocabulary and isinstance(texts, Texts) and isinstance(column, str):
        yield from texts.joined(column)
