"""Projected gradient descent (PGD) attacks on one batch. FGSM and its iterated forms are special cases."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch

from hypotest.lab.attacks.gradients import (
    Classify,
    attack_objective,
    broadcast_per_example,
    compute_input_gradient,
    linf_norm,
    normalize_per_example,
)
from hypotest.lab.attacks.transfer import diversify_inputs, smooth_gradient
from hypotest.lab.randomness import draw_per_example
from hypotest.lab.targets import CLASS_TARGETS, TargetType
from hypotest.spec.conditions.attack import Attack, NormBall

_CLEARLY_HIGHER_LOSS_FACTOR = 1.01
"""One loss counts as higher than another only if it exceeds it by this factor."""


class PgdResult(NamedTuple):
    """The attacked images, with three boolean flags per image that are meaningful only if diagnostics were requested.

    An image whose targets are numbers or a mask is not simply right or wrong. For such an image, the full attack is
    compared with a one-step attack, and whichever reaches a clearly higher loss counts as having succeeded.

    Attributes:
        images: The attacked images.
        succeeded: Whether the image is misclassified or, for a targeted attack, classified as the target.
        one_step_succeeded: Whether a single gradient step of the full radius succeeds. If that beats the full attack,
            the gradients are unreliable.
        failed_on_zero_gradient: Whether the attack failed and its gradient was zero at some step, which suggests
            gradient masking.
    """

    images: torch.Tensor
    succeeded: torch.Tensor
    one_step_succeeded: torch.Tensor
    failed_on_zero_gradient: torch.Tensor


@torch.no_grad()
def run_pgd(
    classify: Classify,
    images: torch.Tensor,
    labels: torch.Tensor,
    attack: Attack,
    generators: Sequence[torch.Generator],
    with_diagnostics: bool = True,
    target_type: TargetType = CLASS_TARGETS,
) -> PgdResult:
    """Attack one batch of images.

    Args:
        classify: Maps pixels to logits.
        images: The clean images, with pixels in [0, 1].
        labels: The true labels or, for a targeted attack, the target labels. They may also be numbers or masks.
        attack: The attack's options.
        generators: One random generator per image.
        with_diagnostics: Whether to compute the flags of the result, which takes extra forward passes.
        target_type: The type of `labels`, which determines the loss.

    Returns:
        The attacked images and their flags. With diagnostics, restarts or `keep: strongest` (which keeps the best
        iterate instead of the last), the attack compares several candidates for each image. If none of them has finite
        logits, the image is returned as NaN.
    """
    search = _PgdSearch(classify, images, labels, attack, generators, target_type)
    compares_candidates = with_diagnostics or attack.restarts or attack.keep == "strongest"
    for restart in range(1 + attack.restarts):
        starts_at_random = restart > 0 or attack.start == "random"
        start = search.random_start() if starts_at_random else images
        last_point = search.run(start)
        if not compares_candidates:
            all_false = torch.zeros_like(search.succeeded)
            return PgdResult(
                last_point, succeeded=all_false, one_step_succeeded=all_false, failed_on_zero_gradient=all_false
            )
        search.update_best(last_point)
    succeeded = search.succeeded
    one_step_succeeded = succeeded
    failed_on_zero_gradient = search.had_zero_gradient & ~succeeded
    if with_diagnostics and attack.steps != 1:
        one_step_losses, one_step_succeeded = search.evaluate(classify(search.one_step_point))
        if target_type is not CLASS_TARGETS:
            succeeded = search.best_losses > _CLEARLY_HIGHER_LOSS_FACTOR * one_step_losses
            one_step_succeeded = one_step_losses > _CLEARLY_HIGHER_LOSS_FACTOR * search.best_losses
    if target_type.is_per_pixel:  # An image without labelled pixels has no loss, and so no gradient.
        is_labelled = labels >= 0  # Unlabelled pixels are marked with -1.
        failed_on_zero_gradient &= is_labelled.flatten(1).any(1)
    was_never_finite = search.best_losses == -torch.inf
    best = search.best_points.masked_fill(broadcast_per_example(was_never_finite, search.best_points), torch.nan)
    return PgdResult(best, succeeded, one_step_succeeded, failed_on_zero_gradient)


class _PgdSearch:
    """Runs PGD and tracks each image's strongest point so far.

    A point is a candidate for the attacked image. A point where the attack succeeds beats one where it fails. Ties are
    broken by the loss. `one_step_point` is the result of a one-step attack, which moves the clean image by the full
    radius along the first gradient.
    """

    def __init__(
        self,
        classify: Classify,
        images: torch.Tensor,
        labels: torch.Tensor,
        attack: Attack,
        generators: Sequence[torch.Generator],
        target_type: TargetType,
    ) -> None:
        self._classify, self._images, self._labels = classify, images, labels
        self._attack, self._generators = attack, generators
        self._target_type = target_type
        self.best_points = self.one_step_point = images
        self.best_losses = torch.full((len(labels),), -torch.inf, device=labels.device)
        self.succeeded = self.had_zero_gradient = torch.zeros_like(self.best_losses, dtype=torch.bool)

    def run(self, point: torch.Tensor) -> torch.Tensor:
        """Take all gradient steps from a starting point, and return the last point."""
        attack = self._attack
        velocity = torch.zeros_like(point)
        # `attack.step` is the step size, and `attack.smoothing` is the width of the kernel that blurs the gradient.
        assert attack.steps and attack.step and attack.smoothing
        for _ in range(attack.steps):
            losses, gradient = compute_input_gradient(functools.partial(self._losses, point), point)
            self.had_zero_gradient = self.had_zero_gradient | (linf_norm(gradient) == 0)
            if attack.confidence is not None:  # Carlini and Wagner's kappa. An image stops once its loss exceeds it.
                gradient = gradient.masked_fill(broadcast_per_example(losses > attack.confidence, gradient), 0)
            if attack.smoothing > 1:
                gradient = smooth_gradient(gradient, attack.smoothing)
            if attack.momentum:
                gradient = velocity = attack.momentum * velocity + normalize_per_example(gradient, order=1)
            # `attack.ball.linf` is the radius of an L-infinity ball, and is None for an L2 ball.
            direction = gradient.sign() if attack.ball.linf else normalize_per_example(gradient)
            if self.one_step_point is self._images:  # This is the very first step.
                self.one_step_point = self._project(self._images + attack.ball.radius * direction)
            point = self._project(torch.add(point, direction, alpha=attack.step))
        return point

    def random_start(self) -> torch.Tensor:
        """Return a point drawn uniformly from the ball around each image, clipped to [0, 1]."""
        images, ball = self._images, self._attack.ball
        if ball.linf:
            unit_noise = 2 * draw_per_example(self._generators, torch.rand, images) - 1
            return self._project(images + ball.radius * unit_noise)
        # `self.best_losses` only provides the shape, which is one number per image.
        volume_fractions = draw_per_example(self._generators, torch.rand, like=self.best_losses)
        n_dimensions = images[0].numel()
        lengths = ball.radius * volume_fractions ** (1 / n_dimensions)
        directions = normalize_per_example(draw_per_example(self._generators, torch.randn, images))
        return self._project(images + broadcast_per_example(lengths, images) * directions)

    def evaluate(self, logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return each image's loss, and whether the attack has succeeded on that image."""
        if self._target_type is not CLASS_TARGETS:  # Numbers and masks have no criterion for success.
            return self._target_type.example_losses(logits, self._labels), torch.zeros_like(self.succeeded)
        loss = attack_objective(logits, self._labels, self._attack.loss)
        predicts_label = logits.argmax(1) == self._labels
        is_targeted = bool(self._attack.towards)  # A plan makes an attack targeted with `towards: label`.
        return (-loss, predicts_label) if is_targeted else (loss, ~predicts_label)

    def update_best(self, point: torch.Tensor, logits: torch.Tensor | None = None) -> None:
        """Keep `point` for the images where it beats the best so far. `logits` saves a forward pass if it is known."""
        loss, succeeded = self.evaluate(self._classify(point) if logits is None else logits.detach())
        newly_succeeded = succeeded & ~self.succeeded
        has_higher_loss = (succeeded == self.succeeded) & (loss > self.best_losses)
        is_better = (newly_succeeded | has_higher_loss) & ~loss.isnan()
        self.best_points = torch.where(broadcast_per_example(is_better, point), point, self.best_points)
        self.best_losses = torch.where(is_better, loss, self.best_losses)
        self.succeeded = self.succeeded | (is_better & succeeded)

    def _losses(self, point: torch.Tensor, differentiable_point: torch.Tensor) -> torch.Tensor:
        """Return the losses at `differentiable_point`, which is a copy of `point` that tracks gradients.

        Under `keep: strongest`, this also records `point` for the images where it is the best so far.
        """
        # Input diversity (DI-FGSM) shrinks and pads each image at random, with this probability.
        resize_probability = self._attack.diversity
        logits = self._classify(
            diversify_inputs(differentiable_point, resize_probability, self._generators)
            if resize_probability
            else differentiable_point
        )
        if self._attack.keep == "strongest":
            with torch.no_grad():
                # Logits of shrunk images are not those of `point`, so they are computed again.
                self.update_best(point, None if resize_probability else logits)
        losses, _ = self.evaluate(logits)
        return losses

    def _project(self, point: torch.Tensor) -> torch.Tensor:
        return (self._images + _project_onto_ball(point - self._images, self._attack.ball)).clamp_(0, 1)


def _project_onto_ball(perturbation: torch.Tensor, ball: NormBall) -> torch.Tensor:
    if ball.linf:
        return perturbation.clamp(-ball.radius, ball.radius)
    norms = torch.linalg.vector_norm(perturbation.flatten(1), dim=1)
    shrink_factors = (ball.radius / norms).clamp_max(1)
    return perturbation * broadcast_per_example(shrink_factors, perturbation)
