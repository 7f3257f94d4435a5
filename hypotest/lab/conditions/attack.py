"""Adversarial examples by projected gradient descent (PGD), as a step of a condition.

The attack itself is in `hypotest.lab.attacks`. It differentiates through the earlier steps, such as swapped statistics,
so that it targets the model that is actually scored, unless the plan names another model as its source. The attack also
returns counts, such as how many gradients were zero, from which the analysis can tell whether it was too weak.
"""

import functools
from collections.abc import Sequence

import torch

from hypotest.lab.attacks.making import attacked, require_fitting_source
from hypotest.lab.attacks.pgd import pgd
from hypotest.lab.conditions.kind import Means, Use, apply, check
from hypotest.lab.data.splits import View
from hypotest.lab.outside import Made
from hypotest.lab.setting import Findings, Setting, require_pixels
from hypotest.lab.subjects import Subject
from hypotest.lab.substitutions import Table
from hypotest.spec import findings
from hypotest.spec.conditions.attack import Attack
from hypotest.spec.conditions.kind import Step


@apply.register
def _apply_attack(step: Attack, intervened_model: Subject, earlier_steps: tuple[Step, ...], context: Means) -> Subject:
    def attack_batch(
        source_model: Subject, split_view: View, index: torch.Tensor, buffers: Table, streams: Sequence[torch.Generator]
    ) -> Made:
        classify = functools.partial(source_model.classify, buffers=buffers)
        result = pgd(classify, split_view.pixels(index), split_view.labels[index], step, streams)
        names = "images", findings.ALL_STEPS, findings.ONE_STEP, findings.ZERO_GRADIENT
        return dict(zip(names, result, strict=True)) | {findings.ATTACKED: torch.tensor(len(index))}

    return attacked(intervened_model, step, attack_batch, earlier_steps, context.tick, context.outside)


@check.register
def _validate_attack(step: Attack, model_context: Setting, usage: Use) -> Findings:
    require_pixels(model_context, flat=not step.diversity and step.smoothing == 1)
    require_fitting_source(step, model_context)
    return ()
