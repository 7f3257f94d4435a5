"""Temperature scaling, as in Guo et al. (2017)."""

import dataclasses
import math

import torch

from hypotest.lab.conditions.kind import Means, Use, apply, check
from hypotest.lab.setting import DIVIDE, Findings, Setting
from hypotest.lab.subjects import Subject
from hypotest.spec.conditions.kind import Step
from hypotest.spec.conditions.temperature import Temperature
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw

COLDEST, HOTTEST = 1e-3, 1e6


@apply.register
def scaled(step: Temperature, subject: Subject, earlier: tuple[Step, ...], means: Means) -> Subject:
    split = step.temperature.from_
    temperature = best_temperature(subject.outputs(split, means.tick), subject.view(split).labels)
    return dataclasses.replace(subject, temperature=subject.temperature * temperature)


def best_temperature(outputs: torch.Tensor, labels: torch.Tensor) -> float:
    """The T between `COLDEST` and `HOTTEST` under which softmax(outputs / T) gives `labels` the greatest likelihood.

    The negative log-likelihood is convex in 1 / T, so bisection on its slope finds it. Outputs that do worse than
    guessing get `HOTTEST`, which makes them uniform; a negative T would change the predictions. Outputs without an
    error have no best T, as ever colder ones do better, so they get NaN.
    """
    logits = outputs.cpu().double()
    logits = logits - logits.gather(1, labels.cpu()[:, None])
    if not logits.isfinite().all() or logits.max() <= 0:
        return math.nan
    low, high = COLDEST, HOTTEST
    for _ in range(40):
        middle = math.sqrt(low * high)
        too_sharp = ((logits / middle).softmax(1) * logits).sum() > 0
        low, high = (middle, high) if too_sharp else (low, middle)
    return math.sqrt(low * high)


@check.register
def _check(step: Temperature, setting: Setting, use: Use) -> Findings:
    fit, train = setting.view(step.temperature.from_), setting.train
    others = {f'that "{use.measure}" is scored on': use.splits[0]}
    others |= {f'that model "{setting.model}" is trained on': train.split} if train else {}
    for which, other in others.items():
        if shared := fit.shared_with(setting.view(other)):
            problem = f'under "{use.condition}" the temperature is fitted on {shared:,} of the images {which}.'
            raise InputError(problem, f'{DIVIDE}. Fit it on tune, and give the measure "split: held".')
    if not train and fit.root.name == "train":
        problem = "A temperature is fitted on training images, which the network may have seen."
        yield Flaw(f'Model "{setting.model}": {problem}', f"{DIVIDE}. Fit it on tune.", "seen_images")
