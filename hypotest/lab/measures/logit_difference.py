"""The logit of the correct answer minus the logit of a wrong answer, for each example.

The option `against` gives the wrong answer, as a class number or as a column of the data. By default, it is the wrong
answer with the largest logit. Unlike a probability, the difference does not saturate when the network is confident,
which makes it the usual measure for activation patching.

A difference of logits is also a difference of log-probabilities. That is how it is defined for a language model's
answers of several tokens. With `choices`, the wrong answer is by default the most probable of the other choices.
"""

import numpy as np
import torch

from hypotest.lab.data.dataset import Dataset, ProgressCallback
from hypotest.lab.data.labels import look_up_class, parse_label_entry
from hypotest.lab.data.prompts import PromptRecords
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
from hypotest.lab.token_scores import (
    ScoredTokens,
    get_prompts,
    get_scored_tokens,
    get_token_scores,
    list_answers,
    score_choices,
)
from hypotest.spec.errors import InputError, locate_errors_under
from hypotest.spec.measures.logit_difference import LogitDifference


@compute_measure.register
def _compute_logit_difference(
    measure: LogitDifference,
    intervened_model: IntervenedModel,
    user_code: UserCodeLoader,
    on_progress: ProgressCallback,
) -> MeasureResult:
    # This calls `_get_compared_answers`, below.
    scored_tokens = get_scored_tokens(measure, intervened_model.data)
    if scored_tokens is None:
        return {"scores": compute_example_scores(measure, intervened_model, on_progress)}
    if scored_tokens.kind == "choices":
        log_probabilities, correct_choices = score_choices(intervened_model, measure.split, on_progress)
        return {"scores": _subtract_largest_other(log_probabilities, correct_choices).float()}
    token_scores = get_token_scores(intervened_model, measure.split, scored_tokens, on_progress)
    correct_log_probabilities, wrong_log_probabilities = token_scores.log_probabilities.unbind(1)
    return {"scores": (correct_log_probabilities - wrong_log_probabilities).float()}


@get_scored_tokens.register
def _get_compared_answers(measure: LogitDifference, data: Dataset) -> ScoredTokens | None:
    """Return which of a language model's answers must be scored token by token, or None if one logit each is enough.

    The kind "choices" scores every choice. The kind "answer" scores the correct answer and the wrong one in `against`.
    """
    prompts, against = get_prompts(data), measure.against
    if not prompts:  # The data is not that of a language model.
        return None
    if measure.uses_choices:
        return ScoredTokens("choices") if prompts.choices else None
    wrong_answers = prompts.get_answers(against) if isinstance(against, str) else []
    has_long_answer = prompts.longest_answer > 1 or any(len(answer) > 1 for answer in wrong_answers)
    return ScoredTokens("answer", against) if has_long_answer else None


def _subtract_largest_other(outputs: torch.Tensor, correct: torch.Tensor) -> torch.Tensor:
    """Return each row's output at the position `correct`, minus the largest of its other outputs."""
    return outputs.gather(1, correct[:, None])[:, 0] - outputs.scatter(1, correct[:, None], -torch.inf).amax(1)


@build_scorer.register
def _build_logit_difference_scorer(
    measure: LogitDifference, intervened_model: IntervenedModel, on_progress: ProgressCallback
) -> Scorer:
    labels = intervened_model.view(measure.split).labels
    wrong_answers = _get_wrong_answers(
        measure, intervened_model.data, select_split(intervened_model.data, measure.split)
    )

    def score(outputs: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        if wrong_answers is None:
            return mask_non_finite(_subtract_largest_other(outputs, labels[index]), outputs)
        correct_logits = outputs.gather(1, labels[index, None])[:, 0]
        wrong_logits = outputs.gather(1, wrong_answers[index, None])[:, 0]
        return mask_non_finite(correct_logits - wrong_logits, outputs)

    return score


def _get_wrong_answers(measure: LogitDifference, data: Dataset, split_view: SplitView) -> torch.Tensor | None:
    """Return the output index of each example's wrong answer, or None if the largest other logit is to be used."""
    against, records = measure.against, data.records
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
    if not isinstance(records, TextRecords):
        raise InputError(
            f'"against" names the column "{against}", but the data was not read from a table of texts.',
            'Give the number of a class, or remove "against" to compare with the largest other logit.',
            code="data_not_text",
        )
    if isinstance(records, PromptRecords):  # The answers are tokens, not classes.
        wrong_answers = np.array([answer[0] for answer in records.get_answers(against)])
    else:
        class_indices = []
        for row, entry in enumerate(records.get_column(against)):
            label = parse_label_entry(entry)
            class_indices.append(look_up_class(label, data.class_names, data.num_outputs, records.get_location(row)))
        wrong_answers = np.array(class_indices)
    # For texts, a view's inputs are not tokens, but the ids under which `records` holds the texts.
    record_ids = split_view.inputs(torch.arange(len(split_view), device=data.device))
    return torch.from_numpy(wrong_answers).to(data.device)[record_ids]


@validate_measure.register
def _validate_logit_difference(measure: LogitDifference, model_context: ModelContext, name: str) -> CheckFindings:
    """Check that every example has a wrong answer, and that it differs from the correct answer."""
    data = model_context.data
    split_view = model_context.view(measure.split)
    with locate_errors_under("against"):
        wrong_answers = _get_wrong_answers(measure, data, split_view)
    prompts = get_prompts(data)
    if wrong_answers is not None:
        is_same = wrong_answers == split_view.labels
        if prompts:  # The labels are only the first tokens of the answers.
            answer_pairs = list_answers(prompts, split_view, ScoredTokens("answer", measure.against))
            is_same = torch.tensor([correct == wrong for correct, wrong in answer_pairs], device=data.device)
        first_index_with_same_answers = is_same.nonzero().flatten()[:1]
        if len(first_index_with_same_answers):
            if data.records:  # Name the file and the row that the example was read from.
                record_id = int(split_view.inputs(first_index_with_same_answers))
                location = data.records.get_location(record_id)
            else:
                location = f"example {int(split_view.ids[first_index_with_same_answers])}"
            raise InputError(
                f'{location}: the wrong answer that "against" gives is the same as the correct answer.',
                "Give this example a different wrong answer, or measure on a split that leaves out such examples.",
                code="identical_answers",
                where=("against",),
            )
    if prompts and isinstance(measure.against, str):
        # A language model's answer needs its leading space, as in " Paris".
        yield from prompts.find_answers_without_space(measure.against)
