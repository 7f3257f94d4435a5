"""The logit of the correct answer minus the logit of a wrong answer, for each example.

The option `against` gives the wrong answer, as a class number or as a column of the data. By default, it is the wrong
answer with the largest logit. Unlike a probability, the difference does not saturate when the network is confident,
which makes it the usual measure for activation patching.
"""

import numpy as np
import torch

from hypotest.lab.data.dataset import Dataset, ProgressCallback
from hypotest.lab.data.labels import look_up_class, parse_label_entry
from hypotest.lab.data.splits import SplitView, select_split
from hypotest.lab.data.texts import TextRecords
from hypotest.lab.functions import UserCodeLoader
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.measures.base import (
    MeasureResult,
    build_scorer,
    compute_example_scores,
    compute_measure,
    mask_non_finite,
    validate_measure,
)
from hypotest.lab.model_context import CheckFindings, ModelContext
from hypotest.lab.passes.ablations import Scorer
from hypotest.spec.errors import InputError, locate_errors_under
from hypotest.spec.measures.logit_difference import LogitDifference


@compute_measure.register
def _compute_logit_difference(
    measure: LogitDifference,
    intervened_model: IntervenedModel,
    user_code: UserCodeLoader,
    on_progress: ProgressCallback,
) -> MeasureResult:
    return {"scores": compute_example_scores(measure, intervened_model, on_progress)}


@build_scorer.register
def _build_logit_difference_scorer(
    measure: LogitDifference, intervened_model: IntervenedModel, on_progress: ProgressCallback
) -> Scorer:
    labels = intervened_model.view(measure.split).labels
    wrong_answers = _get_wrong_answers(
        measure, intervened_model.data, select_split(intervened_model.data, measure.split)
    )

    def score(outputs: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        correct_logits = outputs.gather(1, labels[index, None])[:, 0]
        if wrong_answers is None:
            wrong_logits = outputs.scatter(1, labels[index, None], -torch.inf).amax(1)
        else:
            wrong_logits = outputs.gather(1, wrong_answers[index, None])[:, 0]
        return mask_non_finite(correct_logits - wrong_logits, outputs)

    return score


def _get_wrong_answers(measure: LogitDifference, data: Dataset, split_view: SplitView) -> torch.Tensor | None:
    """Return the output index of each example's wrong answer, or None if the largest other logit is to be used."""
    against, texts = measure.against, data.records
    if against is None:
        return None
    if isinstance(against, int):
        if not 0 <= against < data.num_outputs:
            raise InputError(
                f'"against" is {against}, but there is no class {against}.',
                f"Give a class number from 0 to {data.num_outputs - 1}.",
                code="unknown_class",
            )
        return torch.full_like(split_view.labels, against)
    if not isinstance(texts, TextRecords):
        raise InputError(
            f'"against" names the column "{against}", but the data was not read from a table of texts.',
            'Give the number of a class, or remove "against" to compare with the largest other logit.',
            code="data_not_text",
        )
    if data.vocabulary_size:  # The answers are next tokens, not classes.
        wrong_answers = texts.get_answer_tokens(against)
    else:
        class_indices = []
        for row, entry in enumerate(texts.get_column(against)):
            label = parse_label_entry(entry)
            class_indices.append(look_up_class(label, data.class_names, data.num_outputs, texts.get_location(row)))
        wrong_answers = np.array(class_indices)
    # `pixels` returns the examples' inputs. For a text, that is not its tokens but its row number in `texts`.
    record_ids = split_view.pixels(torch.arange(len(split_view), device=data.device))
    return torch.from_numpy(wrong_answers).to(data.device)[record_ids]


@validate_measure.register
def _validate_logit_difference(measure: LogitDifference, model_context: ModelContext, name: str) -> CheckFindings:
    """Check that every example has a wrong answer, and that it differs from the correct answer."""
    data = model_context.data
    split_view = model_context.view(measure.split)
    with locate_errors_under("against"):
        wrong_answers = _get_wrong_answers(measure, data, split_view)
    if wrong_answers is not None:
        clashes = (wrong_answers == split_view.labels).nonzero().flatten()
        first_clash = clashes[:1]
        if len(first_clash):
            if data.records:  # Name the file and the row that the example was read from.
                location = data.records.get_location(int(split_view.pixels(first_clash)))
            else:
                location = f"example {int(split_view.ids[first_clash])}"
            raise InputError(
                f'{location}: the wrong answer that "against" gives is the same as the correct answer.',
                "Give this example a different wrong answer, or measure on a split that leaves out such examples.",
                code="identical_answers",
                where=("against",),
            )
    texts, column = data.records, measure.against
    if data.vocabulary_size and isinstance(texts, TextRecords) and isinstance(column, str):
        # A next-token answer needs its leading space, as in " Paris".
        yield from texts.find_answers_without_space(column)
