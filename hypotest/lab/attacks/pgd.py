"""Projected gradient ascent on one batch. FGSM and its iterated forms are settings of it."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch

from hypotest.lab.attacks.gradients import Classify, largest, loss_of, per_image, slope, unit
from hypotest.lab.attacks.transfer import diversified, smoothed
from hypotest.lab.randomness import each
from hypotest.spec.conditions.attack import Attack, Ball


class Attacked(NamedTuple):
    """The attacked images, with three truth values for each. They count only if the attack was `checked`."""

    images: torch.Tensor
    succeeded: torch.Tensor
    one_step: torch.Tensor
    """Whether a single step of the full radius succeeds."""
    stalled: torch.Tensor
    """Whether the attack failed, and met a gradient of zero."""


@torch.no_grad()
def pgd(
    classify: Classify,
    images: torch.Tensor,
    labels: torch.Tensor,
    attack: Attack,
    streams: Sequence[torch.Generator],
    checked: bool = True,
) -> Attacked:
    """`streams` hold a generator for each image. An image whose outputs are not finite comes back as NaN."""
    runs = _Pgd(classify, images, labels, attack, streams)
    for run in range(1 + attack.restarts):
        last = runs.run(runs.random_start() if run or attack.start == "random" else images)
        if not (checked or attack.restarts or attack.keep == "strongest"):
            return Attacked(last, *[torch.zeros_like(labels, dtype=torch.bool)] * 3)
        runs.offer(last)
    best, succeeded = runs.best, runs.succeeded
    one_step = runs.judged(classify(runs.leap))[1] if checked and attack.steps != 1 else succeeded
    best = best.masked_fill(per_image(runs.loss == -torch.inf, best), torch.nan)
    return Attacked(best, succeeded, one_step, runs.stalled & ~succeeded)


class _Pgd:
    """Keeps each image's strongest point so far: one that succeeds before one that fails, then by the loss."""

    def __init__(
        self,
        classify: Classify,
        images: torch.Tensor,
        labels: torch.Tensor,
        attack: Attack,
        streams: Sequence[torch.Generator],
    ) -> None:
        self._classify, self._images, self._labels = classify, images, labels
        self._attack, self._streams = attack, streams
        self.best = self.leap = images
        self.loss = torch.full_like(labels, -torch.inf, dtype=torch.float32)
        self.succeeded = self.stalled = torch.zeros_like(labels, dtype=torch.bool)

    def run(self, point: torch.Tensor) -> torch.Tensor:
        """The last point of one run."""
        attack, velocity = self._attack, torch.zeros_like(point)
        assert attack.steps and attack.step and attack.smoothing
        for _ in range(attack.steps):
            losses, gradient = slope(functools.partial(self._losses, point), point)
            self.stalled = self.stalled | (largest(gradient) == 0)
            if attack.confidence is not None:  # the gradient of min(margin, confidence)
                gradient = gradient.masked_fill(per_image(losses > attack.confidence, gradient), 0)
            gradient = smoothed(gradient, attack.smoothing) if attack.smoothing > 1 else gradient
            if attack.momentum:
                gradient = velocity = attack.momentum * velocity + unit(gradient, 1)
            direction = gradient.sign() if attack.ball.linf else unit(gradient)
            if self.leap is self._images:
                self.leap = self._projected(self._images + attack.ball.radius * direction)
            point = self._projected(torch.add(point, direction, alpha=attack.step))
        return point

    def random_start(self) -> torch.Tensor:
        """Uniform in the ball, then clipped to [0, 1]."""
        images, ball = self._images, self._attack.ball
        if ball.linf:
            return self._projected(images + ball.radius * (2 * each(self._streams, torch.rand, images) - 1))
        lengths = ball.radius * each(self._streams, torch.rand, self.loss) ** (1 / images[0].numel())
        return self._projected(images + per_image(lengths, images) * unit(each(self._streams, torch.randn, images)))

    def judged(self, logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Each image's loss, and whether the attack has succeeded on it."""
        loss, is_right = loss_of(logits, self._labels, self._attack.loss), logits.argmax(1) == self._labels
        return (-loss, is_right) if self._attack.towards else (loss, ~is_right)

    def offer(self, point: torch.Tensor, logits: torch.Tensor | None = None) -> None:
        loss, succeeded = self.judged(self._classify(point) if logits is None else logits.detach())
        better = ((succeeded & ~self.succeeded) | ((succeeded == self.succeeded) & (loss > self.loss))) & ~loss.isnan()
        self.best = torch.where(per_image(better, point), point, self.best)
        self.loss, self.succeeded = torch.where(better, loss, self.loss), self.succeeded | (better & succeeded)

    def _losses(self, point: torch.Tensor, variable: torch.Tensor) -> torch.Tensor:
        chance = self._attack.diversity
        logits = self._classify(diversified(variable, chance, self._streams) if chance else variable)
        if self._attack.keep == "strongest":
            with torch.no_grad():
                self.offer(point, None if chance else logits)
        return self.judged(logits)[0]

    def _projected(self, point: torch.Tensor) -> torch.Tensor:
        return (self._images + _within(point - self._images, self._attack.ball)).clamp_(0, 1)


def _within(change: torch.Tensor, ball: Ball) -> torch.Tensor:
    if ball.linf:
        return change.clamp(-ball.radius, ball.radius)
    return change * per_image((ball.radius / torch.linalg.vector_norm(change.flatten(1), dim=1)).clamp_max(1), change)
