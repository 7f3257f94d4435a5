"""Options of adversarial attacks: PGD, FGSM and the iterative variants of FGSM."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from hypotest.spec.conditions.base import InputOptimizationStep, Step
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw
from hypotest.spec.formatting import InlineText, code_span, format_count, format_number
from hypotest.spec.kinds import SplitLookup
from hypotest.spec.options import Options, option
from hypotest.spec.targets import ANY_TARGET_TYPE, ONLY_CLASSES, TargetTypeName

_PGD_STEP_FACTOR = 2.5
"""By default, the steps of PGD add up to this many times the radius (Madry et al., 2018)."""

_LOSS_DESCRIPTIONS = {"cross_entropy": "the cross-entropy", "cw_margin": "the margin of Carlini and Wagner"}
_VARIANT_DEFAULTS = {"mi_fgsm": ("momentum", 1.0), "di_fgsm": ("diversity", 0.5), "ti_fgsm": ("smoothing", 5)}
"""For each FGSM variant, the option that defines it and the default value of that option."""


@dataclass(frozen=True, kw_only=True)
class NormBall(Options):
    """The largest allowed perturbation of an image whose pixels are in [0, 1]."""

    l2: float | None = option("The largest allowed L2 norm of the perturbation", None, ge=0)
    linf: float | None = option("The largest allowed change of any one pixel, such as 8/255", None, ge=0)

    def __post_init__(self) -> None:
        if (self.l2 is None) == (self.linf is None):
            raise InputError(
                '"ball" must have exactly one of "linf" and "l2".',
                "Write ball: {linf: 8/255} or ball: {l2: 0.5}.",
                code="ball_needs_one_radius",
                where=(),
            )
        if self.linf and self.linf > 1:
            problem = f'"linf" is {self.linf:g}, but pixels lie in [0, 1], so it can be at most 1.'
            raise InputError(
                problem,
                f"If you mean 8-bit pixel levels, write {self.linf:g}/255.",
                code="radius_in_pixel_levels",
                where=("linf",),
            )

    @property
    def radius(self) -> float:
        return self.l2 or self.linf or 0.0


@dataclass(frozen=True, kw_only=True)
class Attack(InputOptimizationStep):
    """An adversarial attack that perturbs each image to increase a loss, within a norm ball and within [0, 1].

    Every attack is implemented as PGD. The name of the attack only selects the defaults of the other options.
    """

    attack: Literal["pgd", "fgsm", "i_fgsm", "mi_fgsm", "di_fgsm", "ti_fgsm"] = option(
        "The attack algorithm. It selects the defaults of the other options"
    )
    ball: NormBall = option("The limit on the perturbation, for pixels in [0, 1]: {linf: 8/255} or {l2: 0.5}")
    steps: int | None = option("The number of gradient steps. The default is 1 for fgsm, and otherwise 10", None, ge=1)
    step: float | None = option(
        "The step size. The default is 2.5 × radius / steps for pgd, and otherwise radius / steps", None, ge=0
    )
    loss: Literal["cross_entropy", "cw_margin"] = option(
        "The loss that the attack maximises. cw_margin is the margin loss of Carlini and Wagner. For a regression, "
        "the default stands for the mean squared error",
        "cross_entropy",
    )
    confidence: float | None = option(
        "The value at which cw_margin is clamped (Carlini and Wagner's kappa). The default is 0", None, ge=0
    )
    start: Literal["image", "random"] = option(
        "Where the attack starts: at the original image, or at a random point in the ball", "image"
    )
    restarts: int = option("The number of additional attempts, each from a random point in the ball", 0, ge=0)
    keep: Literal["strongest", "last"] | None = option(
        "Which iterate of the attack is used. The default is strongest for pgd without a source, and otherwise last",
        None,
    )
    momentum: float | None = option(
        "The weight of earlier gradients in each step. The default is 1 for mi_fgsm, and otherwise 0", None, ge=0
    )
    diversity: float | None = option(
        "The probability that the image is randomly shrunk and padded before a step. The default is 0.5 for di_fgsm, "
        "and otherwise 0",
        None,
        ge=0,
        le=1,
    )
    smoothing: int | None = option(
        "The width of the Gaussian kernel that smooths the gradient, which must be odd. The default is 5 for ti_fgsm, "
        "and otherwise 1",
        None,
        ge=1,
        le=99,
    )
    towards: Literal["label"] | None = option(
        "Makes the attack targeted, so that it minimises the loss of the label. List a relabel step before it to set "
        "the target",
        None,
    )
    source: str | None = option(
        "The model on which the adversarial images are computed, for a transfer attack. By default it is the model "
        "that is attacked",
        None,
    )

    reads_label = True  # The perturbation of an image depends on its label, through the loss.

    def __post_init__(self) -> None:
        if self.attack == "fgsm" and self.steps not in (None, 1):
            raise InputError(
                f'fgsm takes one step, but "steps" is {self.steps}.',
                'Remove "steps", or write attack: i_fgsm.',
                code="fgsm_with_several_steps",
                where=("steps",),
            )
        if self.confidence is not None and self.loss != "cw_margin":
            raise InputError(
                '"confidence" has no effect without "loss: cw_margin".',
                'Remove "confidence", or add "loss: cw_margin".',
                code="option_has_no_effect",
                where=("confidence",),
            )
        if self.smoothing and self.smoothing % 2 == 0:
            raise InputError(
                f'"smoothing" must be odd, but is {self.smoothing}.',
                "Write an odd kernel width, such as 3, 5 or 7.",
                code="even_smoothing_width",
                where=("smoothing",),
            )
        # A step size above 1 was probably meant in 8-bit pixel levels, such as 2 for 2/255. With a large radius, PGD's
        # default step size can exceed 1 too, so sizes up to that default are allowed.
        if self.ball.linf and self.step and self.step > max(1, _PGD_STEP_FACTOR * self.ball.linf):
            problem = f'"step" is {self.step:g}, but pixels lie in [0, 1], so no step can change one by that much.'
            raise InputError(
                problem,
                f"If you mean 8-bit pixel levels, write {self.step:g}/255.",
                code="step_in_pixel_levels",
                where=("step",),
            )
        self._fill_defaults()

    def _fill_defaults(self) -> None:
        """Set each option that the plan left out to the default of the chosen attack."""
        step_count = self.steps or (1 if self.attack == "fgsm" else 10)
        is_pgd = self.attack == "pgd"
        defaults = {
            "steps": step_count,
            "step": (_PGD_STEP_FACTOR if is_pgd else 1) * self.ball.radius / step_count,
            "keep": "strongest" if is_pgd and not self.source else "last",
            "momentum": 0.0,
            "diversity": 0.0,
            "smoothing": 1,
        }
        if self.attack in _VARIANT_DEFAULTS:
            name, value = _VARIANT_DEFAULTS[self.attack]
            defaults[name] = value
        for name, default in defaults.items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, default)

    @property
    def label_dependence_phrase(self) -> str | None:
        """Words for the report's warning that a condition uses the true label, or None if no warning is needed.

        An untargeted attack needs none. It is normal for it to use the true label, and that can only lower scores.
        """
        return super().label_dependence_phrase if self.towards else None

    @property
    def target_types(self) -> tuple[TargetTypeName, ...]:
        if self.loss == "cw_margin" or self.towards:
            return ONLY_CLASSES
        # Shrinking an image would move its pixels away from those of its mask.
        return ("classes", "numbers") if self.diversity else ANY_TARGET_TYPE

    @property
    def is_random(self) -> bool:
        return self.start == "random" or bool(self.restarts or self.diversity)

    @property
    def is_no_op(self) -> bool:
        return not self.ball.radius

    @property
    def cost_per_example(self) -> int:
        # The cost is counted in passes through the network. The first attempt and each restart take a forward and a
        # backward pass per step, and a last forward pass. One more pass evaluates the attacked image.
        return (1 + self.restarts) * (2 * (self.steps or 0) + 1) + 1

    def canonicalize(self, resolve_split: SplitLookup) -> Self:
        """Rename the attack to "pgd", so that equivalent attacks share their stored results.

        The name only selects defaults, and those have been filled in already.
        """
        return replace(self, attack="pgd")

    def find_flaws(self, condition_name: str, earlier_steps: Sequence[Step]) -> Iterator[Flaw]:
        """Yield a flaw if the attack is weaker than it appears.

        A weak attack can only make the network look more robust than it is, which `only_inflates_scores` records.
        """
        total_distance = (self.steps or 0) * (self.step or 0)
        if total_distance < 0.999 * self.ball.radius:  # The factor allows for rounding.
            yield Flaw(
                f'Under "{condition_name}", the attack\'s steps add up to {total_distance:g}, which is less than the '
                f"radius of its ball ({self.ball.radius:g}). The attack is therefore weaker than the radius suggests.",
                'Increase "steps" or "step", or remove "step" to use the default step size.',
                accept_name="weak_attack",
                only_inflates_scores=True,
            )
        if self.towards and not any(step.modified_part == "labels" for step in earlier_steps):
            problem = f'Under "{condition_name}", a targeted attack aims at the true label, so it helps the network.'
            yield Flaw(
                problem,
                'List a "relabel" condition before the attack, to set the target labels.',
                accept_name="weak_attack",
                only_inflates_scores=True,
            )

    def describe(self) -> InlineText:
        name = self.attack.upper().replace("_", "-")
        radius = self.ball.radius
        radius_in_255ths = round(radius * 255, 6)
        # An L-infinity radius is written as N/255, unless N is a multiple of 51, which gives 0.2, 0.4 and so on.
        is_whole_number, is_round_decimal = radius_in_255ths % 1 == 0, radius_in_255ths % 51 == 0
        show_in_255ths = self.ball.linf and is_whole_number and not is_round_decimal
        norm = "L∞" if self.ball.linf else "L2"
        radius_text = f"{radius_in_255ths:.0f}/255" if show_in_255ths else format_number(radius, digits=4)
        optional_sentences = []
        if self.momentum:
            optional_sentences.append(f"The momentum is {format_number(self.momentum)}.")
        if self.diversity:
            probability = format_number(self.diversity)
            optional_sentences.append(
                f"Before each step, the image is shrunk and padded with probability {probability}."
            )
        if self.smoothing != 1:
            optional_sentences.append(f"The gradient is smoothed with a Gaussian kernel {self.smoothing} pixels wide.")
        if self.restarts:
            restart_count = format_count(self.restarts, "restart")
            optional_sentences.append(
                f"The attack has {restart_count} from random points, and the strongest result is kept."
            )
        if self.steps != 1:
            optional_sentences.append(f"The {self.keep} iterate is kept.")
        start = "the image" if self.start == "image" else "a random point"
        aim = "minimise" if self.towards else "maximise"
        clamp = "" if self.confidence is None else f", clamped at κ = {format_number(self.confidence)}"
        return [
            f"{name} in an {norm} ball of radius {radius_text}, with pixels kept in [0, 1]. Starting from {start}, it "
            f"takes {format_count(self.steps or 0, 'step')} of size {format_number(self.step or 0, digits=3)} to "
            f"{aim} {_LOSS_DESCRIPTIONS[self.loss]} of the label{clamp}. The gradients are computed on ",
            code_span(self.source) if self.source else "the network itself",
            ". " + " ".join(optional_sentences),
        ]
