"""Temperature scaling (Guo et al., 2017): divide the logits by one number, fitted by maximum likelihood.

Scaling changes a network's confidence but not its predictions. The temperature must be fitted on images that are
neither scored nor trained on, because a fit on either would bias the calibration that is measured.
"""

import dataclasses
import math

import torch

from hypotest.lab.conditions.base import StepContext, StepUsage, apply_step, validate_step
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.model_context import SPLIT_TEST_SET_REMEDY, CheckFindings, ModelContext
from hypotest.spec.conditions.base import Step
from hypotest.spec.conditions.temperature import Temperature
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw

MIN_TEMPERATURE = 1e-3
MAX_TEMPERATURE = 1e6
_NUM_BISECTIONS = 40


@apply_step.register
def apply_temperature(
    step: Temperature, intervened_model: IntervenedModel, earlier_steps: tuple[Step, ...], context: StepContext
) -> IntervenedModel:
    """Fit a temperature on the step's split, and return the model with its logits divided by it."""
    split = step.temperature.from_  # The plan writes this as `temperature: {from: SPLIT}`.
    # `context.temperatures` holds the temperatures already fitted for this network. It is None if none are to be kept.
    temperature_cache = {} if context.temperatures is None else context.temperatures
    key = (*earlier_steps, step)
    if key not in temperature_cache:
        outputs = intervened_model.outputs(split, context.on_progress)
        temperature_cache[key] = fit_temperature(outputs, intervened_model.view(split).labels)
    return dataclasses.replace(intervened_model, temperature=intervened_model.temperature * temperature_cache[key])


def fit_temperature(outputs: torch.Tensor, labels: torch.Tensor) -> float:
    """Return the T that maximises the likelihood of `labels` under softmax(outputs / T).

    The negative log-likelihood is convex in 1 / T, so bisection on its slope finds the optimum between
    `MIN_TEMPERATURE` and `MAX_TEMPERATURE`.

    If the outputs do worse than chance, the best T would be negative, which would change the predictions. The result is
    then `MAX_TEMPERATURE`, which makes the probabilities uniform. The result is NaN if the outputs are not finite. It
    is also NaN if every example is classified correctly, because a lower T is then always better.
    """
    logits = outputs.cpu().double()
    logits = logits - logits.gather(1, labels.cpu()[:, None])  # Now relative to the true class's logit.
    if not logits.isfinite().all() or logits.max() <= 0:
        return math.nan
    low, high = MIN_TEMPERATURE, MAX_TEMPERATURE
    for _ in range(_NUM_BISECTIONS):
        middle = math.sqrt(low * high)
        # The sum is the slope of the negative log-likelihood with respect to 1 / T.
        is_overconfident = ((logits / middle).softmax(1) * logits).sum() > 0
        if is_overconfident:
            low = middle
        else:
            high = middle
    return math.sqrt(low * high)


@validate_step.register
def _validate_temperature(step: Temperature, model_context: ModelContext, usage: StepUsage) -> CheckFindings:
    """Check that the temperature is not fitted on images that are scored or trained on.

    `usage` gives the condition and the measure with which the step is used. The remedies advise dividing the test split
    into two new splits, which `SPLIT_TEST_SET_REMEDY` calls "tune" and "held".
    """
    fit_examples = model_context.view(step.temperature.from_)
    train_options = model_context.train  # None if hypotest does not train the network.
    scored_split = usage.splits[0]
    excluded_splits = {f'that "{usage.measure}" is scored on': scored_split}
    if train_options:
        excluded_splits[f'that model "{model_context.model}" is trained on'] = train_options.split
    for description, split in excluded_splits.items():
        num_shared = fit_examples.count_shared_examples(model_context.view(split))
        if num_shared:
            raise InputError(
                f'under the condition "{usage.condition}", the temperature is fitted on {num_shared:,} of the '
                f"examples {description}.",
                f'{SPLIT_TEST_SET_REMEDY}. Then fit the temperature with "from: tune", and give the measure "split: '
                'held".',
                code="temperature_split_overlap",
            )
    is_fitted_on_training_data = fit_examples.whole_split.name == "train"  # The split is all or part of train.
    if not train_options and is_fitted_on_training_data:
        problem = "A temperature is fitted on training images, which the network may have seen."
        yield Flaw(
            f'Model "{model_context.model}": {problem}',
            f'{SPLIT_TEST_SET_REMEDY}. Then fit the temperature with "from: tune".',
            accept_name="seen_images",  # A plan can accept this flaw with `accept: [seen_images]`.
        )
