"""Adversarial examples by projected gradient descent (PGD), as a step of a condition.

The attack itself is in `hypotest.lab.attacks`. It differentiates through the earlier steps, such as swapped statistics,
so that it targets the model that is actually scored, unless the plan names another model to attack. The attack also
returns counts, such as how many gradients were zero, from which the analysis can tell whether it was too weak.
"""

import functools
from collections.abc import Sequence

import torch

from hypotest.lab.attacks.attacked_splits import require_compatible_source, with_attack
from hypotest.lab.attacks.pgd import run_pgd
from hypotest.lab.conditions.base import StepContext, StepUsage, apply_step, validate_step
from hypotest.lab.data.splits import SplitView
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.model_context import CheckFindings, ModelContext, require_pixels
from hypotest.lab.runner_services import AttackResult
from hypotest.lab.substitutions import NormStatistics
from hypotest.spec import trial_diagnostics
from hypotest.spec.conditions.attack import Attack
from hypotest.spec.conditions.base import Step


@apply_step.register
def _apply_attack(
    step: Attack, intervened_model: IntervenedModel, earlier_steps: tuple[Step, ...], context: StepContext
) -> IntervenedModel:
    def attack_batch(
        attacked_model: IntervenedModel,
        split_view: SplitView,
        batch_positions: torch.Tensor,
        swapped_statistics: NormStatistics,
        generators: Sequence[torch.Generator],
    ) -> AttackResult:
        classify = functools.partial(attacked_model.compute_logits, swapped_statistics=swapped_statistics)
        pixels, targets = split_view.inputs(batch_positions), split_view.targets(batch_positions)
        result = run_pgd(classify, pixels, targets, step, generators, target_type=intervened_model.data.target_type)
        return {
            "images": result.images,
            trial_diagnostics.FULL_ATTACK_SUCCESSES: result.succeeded,
            # If a single gradient step of the full radius beats the full attack, the gradients are unreliable.
            trial_diagnostics.ONE_STEP_SUCCESSES: result.one_step_succeeded,
            # Images on which the attack failed and had a zero gradient at some step, which suggests gradient masking.
            trial_diagnostics.ZERO_GRADIENT_COUNT: result.failed_on_zero_gradient,
            trial_diagnostics.ATTACKED_COUNT: torch.tensor(len(batch_positions)),
        }

    # The returned model's inputs are the attacked images, which are computed when they are first used.
    return with_attack(intervened_model, step, attack_batch, earlier_steps, context.on_progress, context.services)


@validate_step.register
def _validate_attack(step: Attack, model_context: ModelContext, usage: StepUsage) -> CheckFindings:
    # `diversity` resizes the images at random, and `smoothing` blurs the gradient with a kernel of that size.
    needs_image_shape = bool(step.diversity) or step.smoothing != 1
    require_pixels(model_context, allow_any_shape=not needs_image_shape)
    # If the attack is computed on another model, that model must have the same input shape, scale and classes.
    require_compatible_source(step, model_context)
    return ()  # There are no notes or flaws to report.
