"""Check that a language model's data has the answers that a measure, a step or training needs.

Most measures, steps and training code use only an example's label, which for a language model is the first token of its
answer. If such code would silently ignore the rest of an answer, or the choices, this module raises an error before the
plan is locked.
"""

from collections.abc import Iterable

from hypotest.lab.data.dataset import Dataset
from hypotest.lab.functions import UserCodeLoader
from hypotest.lab.measures.custom import get_requested_inputs
from hypotest.lab.token_scores import get_prompts, get_scored_tokens
from hypotest.spec.conditions.ablation import ResolvedAblation
from hypotest.spec.conditions.adapt import AdaptationStep
from hypotest.spec.conditions.base import Step
from hypotest.spec.conditions.direction import DirectionStep
from hypotest.spec.errors import InputError
from hypotest.spec.measures.base import Measure
from hypotest.spec.measures.custom import CustomMeasure

_MEASURES_REMEDY = (
    'Use accuracy, confidence, log_probability or nll, or use logit_difference with "against" or "choices".'
)


def validate_answers_for_cell(
    measure: Measure, steps: Iterable[Step], data: Dataset, user_code: UserCodeLoader, name: str
) -> None:
    """Raise `InputError` unless the data's answers suit a measure under a condition's steps.

    Args:
        measure: The measure.
        steps: The condition's steps.
        data: The data set. Nothing is checked unless it is that of a language model.
        user_code: Loads a user-defined measure, to see whether it takes the labels.
        name: The measure's name in the plan.
    """
    prompts = get_prompts(data)  # The tokenised texts with their answers and choices, or None for other data.
    if not prompts:
        return
    measure_phrase = f'the measure "{name}"'
    reads_labels = measure.uses_class_outputs or measure.reads_features
    if isinstance(measure, CustomMeasure):
        reads_labels = "labels" in get_requested_inputs(measure, user_code)
    if reads_labels:
        prompts.require_answers(measure_phrase)
    # This says which token sequences the measure scores: the whole "text", the "answer" or the "choices". It is None if
    # the measure uses only the logits of the next token.
    scored_tokens = get_scored_tokens(measure, data)
    if reads_labels and not scored_tokens:
        require_single_token_answers(data, measure_phrase, _MEASURES_REMEDY)
        # This finds the measures that treat every token as a class and are computed from all examples together.
        if prompts.choices and measure.uses_class_outputs and not measure.scores_examples_independently:
            raise InputError(
                f'{measure_phrase} is taken over the whole vocabulary, so it would ignore "choices".',
                'Among choices, use accuracy, confidence, ece or logit_difference. Or remove "choices".',
                code="measure_ignores_choices",
            )
    for step in steps:
        if scored_tokens and scored_tokens.kind == "text" and _acts_only_on_last_token(step):
            raise InputError(
                "the last token of a text predicts nothing, so a step at that position cannot change "
                f"{measure_phrase}.",
                'Choose another "position", or remove it to act on all tokens.',
                code="ablation_without_effect",
            )
        step_phrase = f'the step "{step.selector_key}"'  # The YAML key that names the kind of step, such as `ablate`.
        if step.modified_part == "outputs":  # This is temperature scaling, which is fitted to the labels.
            require_single_token_answers(data, step_phrase, "Remove this step.")
        if scored_tokens and (step.modified_part == "labels" or isinstance(step, AdaptationStep)):
            raise InputError(
                f"{step_phrase} acts only on the token that follows each prompt, but {measure_phrase} scores more than "
                "that.",
                "Remove this step.",
                code="step_needs_next_token",
            )


def _acts_only_on_last_token(step: Step) -> bool:
    """Return whether a step acts only on the last token.

    Members of a sweep are exempt, so that a sweep over positions can cover them all.
    """
    # A step with a direction keeps its layers and token positions in an ablation, its `site_selection`.
    ablation = step.site_selection if isinstance(step, DirectionStep) else step
    return isinstance(ablation, ResolvedAblation) and ablation.token_positions == (-1,) and not ablation.is_sweep_member


def require_single_token_answers(data: Dataset, needed_by: str, remedy: str) -> None:
    """Raise `InputError` if the data is that of a language model, and does not have one token as each answer.

    `needed_by` is how the message refers to what needs such answers, as in `the measure "accuracy"`.
    """
    prompts = get_prompts(data)
    if not prompts:
        return
    prompts.require_answers(needed_by)
    for row, answer in enumerate(prompts.answers):
        if len(answer) > 1:
            raise InputError(
                f'{prompts.get_location(row)}: the answer "{prompts.decode(answer)}" is {len(answer):,} tokens long, '
                f"but {needed_by} uses only the next token.",
                f"{remedy} Or use answers that are a single token, including the space before the word.",
                code="answer_not_one_token",
            )
