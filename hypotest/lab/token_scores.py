"""The log-probabilities that a language model gives to answers of several tokens, to choices, and to whole texts.

An ordinary forward pass gives only the logits of the token that follows each prompt. A measure that needs more tokens
describes them with a `ScoredTokens`. The logits of all positions of a whole split would not fit in memory, so each
batch's logits are immediately reduced to a few numbers for each example.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import torch

from hypotest.lab.data.dataset import Dataset, ProgressCallback, ignore_progress
from hypotest.lab.data.prompts import PromptRecords, Tokens
from hypotest.lab.data.records import TOKENS_KEY
from hypotest.lab.data.splits import SplitView
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.passes.ablations import AblationRequest, Scorer, run_ablations
from hypotest.lab.passes.continuations import ContinuedView
from hypotest.spec.measures.base import Measure


class ScoredTokens(NamedTuple):
    """Which sequences of tokens are scored for each example.

    Attributes:
        kind: "text" for the text itself, from its second token on. "answer" for the correct answer. "choices" for each
            of the choices, in the order of `PromptRecords.choices`.
        against: For "answer", a wrong answer that is scored too: the column that holds it, or a single token.
    """

    kind: Literal["text", "answer", "choices"]
    against: str | int | None = None


class TokenScores(NamedTuple):
    """The scores of a split, each with the shape (examples, sequences). They are NaN if the logits are not finite.

    Attributes:
        log_probabilities: The sum of the log-probabilities of a sequence's tokens. If an example has fewer choices than
            others, its remaining entries are minus infinity.
        is_most_likely: 1 if each token of the sequence has the largest logit at its position, and otherwise 0.
    """

    log_probabilities: torch.Tensor
    is_most_likely: torch.Tensor


@functools.singledispatch
def get_scored_tokens(measure: Measure, data: Dataset) -> ScoredTokens | None:
    """Return which tokens a measure scores on this data, or None if it needs no more than the ordinary outputs.

    A kind registers an implementation if it can use these scores. The runner then computes them in advance, for many
    conditions at once.
    """
    return None


def get_prompts(data: Dataset) -> PromptRecords | None:
    """Return the data's texts if they are those of a language model, and otherwise None."""
    return data.records if isinstance(data.records, PromptRecords) else None


def get_table_rows(split_view: SplitView) -> list[int]:
    """Return the row of the data's table that each example comes from, even if a step has replaced its text."""
    # The input of a text example is an integer that identifies its text. In `whole_split`, which no step has changed,
    # that integer is the number of the example's row.
    return split_view.whole_split.inputs(split_view.ids).tolist()


def list_answers(prompts: PromptRecords, split_view: SplitView, scored: ScoredTokens) -> list[list[Tokens]]:
    """Return the answers that are scored for each example of the view, each as a tuple of token ids."""
    rows = get_table_rows(split_view)
    if scored.kind == "choices":
        return [prompts.choices[row] for row in rows]
    if scored.against is None:
        return [[prompts.answers[row]] for row in rows]
    if isinstance(scored.against, int):
        return [[prompts.answers[row], (scored.against,)] for row in rows]
    wrong_answers = prompts.get_answers(scored.against)
    return [[prompts.answers[row], wrong_answers[row]] for row in rows]


def get_token_scores(
    model: IntervenedModel, split: str, scored: ScoredTokens, on_progress: ProgressCallback = ignore_progress
) -> TokenScores:
    """Return a model's scores on a split, computing them unless they are cached."""
    compute_token_scores([model], split, scored, on_progress)
    scores = model.token_scores[split, scored]
    return TokenScores(log_probabilities=scores[..., 0], is_most_likely=scores[..., 1])


def score_choices(
    model: IntervenedModel, split: str, on_progress: ProgressCallback = ignore_progress
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the log-probabilities of the choices, as (examples, choices), and the index of each correct one."""
    prompts = get_prompts(model.data)
    assert prompts
    correct_indices = [prompts.choices[row].index(prompts.answers[row]) for row in get_table_rows(model.view(split))]
    log_probabilities = get_token_scores(model, split, ScoredTokens("choices"), on_progress).log_probabilities
    return log_probabilities, torch.tensor(correct_indices, device=log_probabilities.device)


def compute_token_scores(
    models: Sequence[IntervenedModel], split: str, scored: ScoredTokens, on_progress: ProgressCallback = ignore_progress
) -> None:
    """Compute and cache the scores of several intervened models that have the same network and examples.

    The models share forward passes where possible, as in `intervened_model.compute_outputs`. Swaps of BatchNorm
    statistics need no handling here, because they are never applied to texts.
    """
    models = [model for model in models if (split, scored) not in model.token_scores]
    if not models:
        return
    prompts, split_view = get_prompts(models[0].data), models[0].view(split)
    assert prompts
    if scored.kind == "text":
        all_scores = _score_texts(models, prompts, split_view, on_progress)
    else:
        all_scores = _score_answers(models, split_view, list_answers(prompts, split_view, scored), on_progress)
    for model, scores in zip(models, all_scores, strict=True):
        model.token_scores[split, scored] = scores


def _score_texts(
    models: Sequence[IntervenedModel], prompts: PromptRecords, split_view: SplitView, on_progress: ProgressCallback
) -> list[torch.Tensor]:
    def score(logits: torch.Tensor, batch_indices: torch.Tensor) -> torch.Tensor:
        tokens = prompts.collate(split_view.inputs(batch_indices))[TOKENS_KEY]
        # Nothing predicts the first token, and nothing follows the last.
        return _score_sequences(logits[:, :-1], tokens[:, 1:, None])

    # A `ContinuedView` appends tokens to each text. Here none are appended, and `scores_all_tokens` asks for the
    # logits at all positions of the text itself.
    no_tokens = split_view.ids.new_empty(len(split_view), 0)
    view = ContinuedView.from_view(split_view, appended_tokens=no_tokens, scores_all_tokens=True)
    return _run_and_score(models, view, score, on_progress)


def _score_answers(
    models: Sequence[IntervenedModel],
    split_view: SplitView,
    answers_by_example: Sequence[Sequence[Tokens]],
    on_progress: ProgressCallback,
) -> list[torch.Tensor]:
    """Return each model's scores as (examples, answers, 2), with the fields of `TokenScores` on the last axis."""
    # An input is an example followed by all but the last token of an answer. Answers that differ only in their last
    # token, such as " A" and " B", share an input. The inputs are grouped by their number of appended tokens.
    # A group maps each input, as (example, appended tokens), to the indices of its answers in the example's list.
    groups: dict[int, dict[tuple[int, Tokens], list[int]]] = defaultdict(lambda: defaultdict(list))
    for example, answers in enumerate(answers_by_example):
        for answer_index, answer in enumerate(answers):
            groups[len(answer) - 1][example, answer[:-1]].append(answer_index)
    on_progress = _rescale_progress(on_progress, len(split_view) / sum(map(len, groups.values())))

    as_tensor = functools.partial(torch.tensor, dtype=torch.int64, device=split_view.ids.device)
    shape = len(split_view), max(map(len, answers_by_example)), len(TokenScores._fields)
    results = [torch.full(shape, -torch.inf, dtype=torch.float64, device=split_view.ids.device) for _ in models]
    for inputs in groups.values():
        examples = [example for example, _ in inputs]
        # Every input of the group gets the same number of answers, by repeating its first.
        n_answers = max(map(len, inputs.values()))
        padded_answer_indices = [unpadded + unpadded[:1] * (n_answers - len(unpadded)) for unpadded in inputs.values()]
        answer_tokens = [
            [answers_by_example[example][answer_index] for answer_index in answer_indices]
            for example, answer_indices in zip(examples, padded_answer_indices, strict=True)
        ]
        targets = as_tensor(answer_tokens).transpose(1, 2)  # The shape is (inputs, tokens, answers).
        example_index = as_tensor(examples)
        selected_examples = replace(split_view, ids=split_view.ids[example_index])
        view = ContinuedView.from_view(selected_examples, appended_tokens=targets[:, :-1, 0])
        score = functools.partial(_score_batch, targets)
        for result, scores in zip(results, _run_and_score(models, view, score, on_progress), strict=True):
            result[example_index[:, None], as_tensor(padded_answer_indices)] = scores
    return results


def _score_batch(targets: torch.Tensor, logits: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    """Score one batch. `targets` covers all inputs, and `index` selects those that gave `logits`."""
    return _score_sequences(logits, targets[index])


def _score_sequences(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Score `targets` (examples, positions, sequences) under `logits` (examples, positions, vocabulary).

    The result has the shape (examples, sequences, 2), with the fields of `TokenScores` on the last axis.
    """
    log_probabilities = (logits.gather(2, targets) - logits.logsumexp(2, keepdim=True)).double().sum(1)
    is_most_likely = (logits.argmax(2, keepdim=True) == targets).all(1)
    scores = torch.stack([log_probabilities, is_most_likely.double()], -1)
    return scores.masked_fill(~logits.isfinite().flatten(1).all(1)[:, None, None], torch.nan)


def _run_and_score(
    models: Sequence[IntervenedModel], view: ContinuedView, score: Scorer, on_progress: ProgressCallback
) -> list[torch.Tensor]:
    """Run the view through each model, and return the results of `score` for each."""

    def score_at_temperature(temperature: float, logits: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        return score(logits if temperature == 1 else logits / temperature, index)

    # `run_ablations` runs the network under each model's activation edits, and returns a result for each named scorer.
    # There is only one scorer here, so its name is None.
    requests = [
        AblationRequest(
            model.activation_edits, scorers={None: functools.partial(score_at_temperature, model.temperature)}
        )
        for model in models
    ]
    results = run_ablations(models[0].network, view, substitutions=(), requests=requests, on_progress=on_progress)
    return [result[None] for result in results]


def _rescale_progress(on_progress: ProgressCallback, factor: float) -> Callable[[int], None]:
    """Return a callback that reports `factor` times the progress to `on_progress`.

    An example may need several inputs to the network, which together should advance the progress by one.
    """
    num_done = 0

    def report(amount: int) -> None:
        nonlocal num_done
        on_progress(round((num_done + amount) * factor) - round(num_done * factor))
        num_done += amount

    return report
