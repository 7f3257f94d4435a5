"""An adversarial attack as a condition."""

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
def _apply(step: Attack, subject: Subject, earlier: tuple[Step, ...], means: Means) -> Subject:
    def move(
        maker: Subject, images: View, index: torch.Tensor, buffers: Table, streams: Sequence[torch.Generator]
    ) -> Made:
        classify = functools.partial(maker.classify, buffers=buffers)
        found = pgd(classify, images.pixels(index), images.labels[index], step, streams)
        names = "images", findings.ALL_STEPS, findings.ONE_STEP, findings.ZERO_GRADIENT
        return dict(zip(names, found, strict=True)) | {findings.ATTACKED: torch.tensor(len(index))}

    return attacked(subject, step, move, earlier, means.tick, means.outside)


@check.register
def _check(step: Attack, setting: Setting, use: Use) -> Findings:
    require_pixels(setting, flat=not step.diversity and step.smoothing == 1)
    require_fitting_source(step, setting)
    return ()
