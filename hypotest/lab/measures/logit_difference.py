"""The logit of the correct answer minus the logit of a wrong answer, for each example.

The wrong answer is a fixed class, a column of the data, or by default the largest other logit. Unlike a probability,
the difference does not saturate when the network is confident, which makes it the usual measure for activation
patching.
"""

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
def _compute_logit_difference(
    measure: LogitDifference, intervened_model: Subject, code: Code, on_progress: Tick
) -> Outcome:
    return {"scores": row_scores(measure, intervened_model, on_progress)}


@scorer.register
def _build_logit_difference_scorer(measure: LogitDifference, intervened_model: Subject, on_progress: Tick) -> Scorer:
    labels = intervened_model.view(measure.split).labels
    wrong_answers = _get_wrong_answers(measure, intervened_model.data, view(intervened_model.data, measure.split))

    def score(outputs: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        correct_logits = outputs.gather(1, labels[index, None])[:, 0]
        if wrong_answers is None:
            wrong_logits = outputs.scatter(1, labels[index, None], -torch.inf).amax(1)
        else:
            wrong_logits = outputs.gather(1, wrong_answers[index, None])[:, 0]
        return unless_broken(correct_logits - wrong_logits, outputs)

    return score


def _get_wrong_answers(measure: LogitDifference, data: Dataset, split_view: View) -> torch.Tensor | None:
    """Return the output index of each example's wrong answer, or None if the largest other logit is to be used."""
    against, texts = measure.against, data.records
    if against is None:
        return None
    if isinstance(against, int):
        if not 0 <= against < data.outputs:
            raise InputError(f"there is no class {against}.", f"They are numbered from 0 to {data.outputs - 1}.")
        return torch.full_like(split_view.labels, against)
    if not isinstance(texts, Texts):
        remedy = 'Give the number of a class, or leave "against" out for the largest other logit.'
        raise InputError(f'"{against}" is no column, as the data is no table of texts.', remedy)
    if data.vocabulary:
        wrong_answers = texts.answers(against)
    else:
        cells = enumerate(map(as_label, texts.cells(against)))
        wrong_answers = np.array([class_of(cell, data.names, data.outputs, texts.place(row)) for row, cell in cells])
    record_ids = split_view.pixels(torch.arange(len(split_view), device=data.device))
    return torch.from_numpy(wrong_answers).to(data.device)[record_ids]


@check.register
def _validate_logit_difference(measure: LogitDifference, model_context: Setting, name: str) -> Findings:
    """Check that every example has a wrong answer, and that it differs from the correct answer."""
    data = model_context.data
    split_view = model_context.view(measure.split)
    with blame("against"):
        wrong_answers = _get_wrong_answers(measure, data, split_view)
    if wrong_answers is not None:
        first_clash = (wrong_answers == split_view.labels).nonzero()[:1, 0]
        if len(first_clash):
            if data.records:
                location = data.records.place(int(split_view.pixels(first_clash)))
            else:
                location = f"example {int(split_view.ids[first_clash])}"
            remedy = "Give it another, or score a split without such examples."
            raise InputError(f"{location}: the wrong answer is the right one.", remedy, where=("against",))
    texts, column = data.records, measure.against
    if data.vocabulary and isinstance(texts, Texts) and isinstance(column, str):
        yield from texts.joined(column)
