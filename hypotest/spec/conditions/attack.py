"""Options of adversarial attacks: PGD, FGSM and the iterative variants of FGSM."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from hypotest.spec.conditions.base import GradientStep, Step
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw
from hypotest.spec.formatting import InlineText, code_span, format_count, format_number
from hypotest.spec.kinds import SplitLookup
from hypotest.spec.options import Options, option

_PGD_STEP_FACTOR = 2.5
"""By default, the steps of PGD add up to this many times the radius (Madry et al., 2018)."""

_LOSS_DESCRIPTIONS = {"cross_entropy": "the cross-entropy", "cw_margin": "the margin of Carlini and Wagner"}
_VARIANT_DEFAULTS = {"mi_fgsm": ("momentum", 1.0), "di_fgsm": ("diversity", 0.5), "ti_fgsm": ("smoothing", 5)}
"""For each FGSM variant, the option that defines it and the default value of that option."""


@dataclass(frozen=True, kw_only=True)
class NormBall(Options):
    """The largest allowed perturbation of an image whose pixels are in [0, 1]."""

    l2: float | None = option("The greatest Euclidean length of the change", None, ge=0)
    linf: float | None = option("The greatest change of any one pixel, such as 8/255", None, ge=0)

    def __post_init__(self) -> None:
        if (self.l2 is None) == (self.linf is None):
            raise InputError(
                "a ball has one radius.",
                "Write ball: {linf: 8/255} or ball: {l2: 0.5}.",
                code="ball_needs_one_radius",
                where=(),
            )
        if self.linf and self.linf > 1:
            problem = f"pixels lie in [0, 1], so none can change by {self.linf:g}."
            raise InputError(
                problem, f"For 8-bit levels, write {self.linf:g}/255.", code="radius_in_pixel_levels", where=("linf",)
            )

    @property
    def radius(self) -> float:
        return self.l2 or self.linf or 0.0


@dataclass(frozen=True, kw_only=True)
class Attack(GradientStep):
    """Perturbs each image, within a norm ball and within [0, 1], to increase a loss. Every attack is a form of PGD."""

    attack: Literal["pgd", "fgsm", "i_fgsm", "mi_fgsm", "di_fgsm", "ti_fgsm"] = option("The kind of attack")
    ball: NormBall = option("How far an image may be moved: {linf: 8/255} or {l2: 0.5}")
    steps: int | None = option("Steps along the gradient: 1 for fgsm, else 10", None, ge=1)
    step: float | None = option("Their length: radius / steps, and for pgd 2.5 times that", None, ge=0)
    loss: Literal["cross_entropy", "cw_margin"] = option("What the attack raises", "cross_entropy")
    confidence: float | None = option(
        "Carlini and Wagner's kappa: cw_margin is raised no further than this; 0 by default", None, ge=0
    )
    start: Literal["image", "random"] = option("Where the first run starts: at the image, or in the ball", "image")
    restarts: int = option("Further runs, each from a random point of the ball", 0, ge=0)
    keep: Literal["strongest", "last"] | None = option(
        "Which point of a run counts: the strongest for pgd without a source, else the last", None
    )
    momentum: float | None = option("The weight of earlier gradients: 1 for mi_fgsm, else 0", None, ge=0)
    diversity: float | None = option(
        "The chance that a step sees the image shrunk and padded: 0.5 for di_fgsm, else 0", None, ge=0, le=1
    )
    smoothing: int | None = option(
        "The odd width of a Gaussian that blurs the gradient: 5 for ti_fgsm, else 1", None, ge=1, le=99
    )
    towards: Literal["label"] | None = option("Lower the loss instead: a targeted attack, after a relabel", None)
    source: str | None = option("The model on whose network the images are made; by default the attacked", None)

    reads_label = True

    def __post_init__(self) -> None:
        if self.attack == "fgsm" and self.steps not in (None, 1):
            raise InputError(
                f"fgsm takes one step, not {self.steps}.",
                'Remove "steps", or write attack: i_fgsm.',
                code="fgsm_with_several_steps",
                where=("steps",),
            )
        if self.confidence is not None and self.loss != "cw_margin":
            raise InputError(
                '"confidence" is for "loss: cw_margin".',
                "Remove it.",
                code="option_has_no_effect",
                where=("confidence",),
            )
        if self.smoothing and self.smoothing % 2 == 0:
            raise InputError(
                f"the Gaussian's width must be odd, not {self.smoothing}.",
                "Write 3, 5, 7 or the like.",
                code="even_smoothing_width",
                where=("smoothing",),
            )
        if self.ball.linf and self.step and self.step > 1 and self.step > _PGD_STEP_FACTOR * self.ball.linf:
            problem = f"pixels lie in [0, 1], so no step can change one by {self.step:g}."
            raise InputError(
                problem, f"For 8-bit levels, write {self.step:g}/255.", code="step_in_pixel_levels", where=("step",)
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
        """None for an untargeted attack: using the true label is the standard threat model, and only lowers scores."""
        return super().label_dependence_phrase if self.towards else None

    @property
    def is_random(self) -> bool:
        return self.start == "random" or bool(self.restarts or self.diversity)

    @property
    def is_no_op(self) -> bool:
        return not self.ball.radius

    @property
    def cost_per_image(self) -> int:
        # Each run takes a forward and a backward pass for each step, and one more forward pass at its end.
        return (1 + self.restarts) * (2 * (self.steps or 0) + 1) + 1

    def canonicalize(self, resolve_split: SplitLookup) -> Self:
        """Rename the attack to "pgd". The name only selects defaults, and those have been filled in already."""
        return replace(self, attack="pgd")

    def find_flaws(self, name: str, earlier: Sequence[Step]) -> Iterator[Flaw]:
        total_distance = (self.steps or 0) * (self.step or 0)
        if total_distance < 0.999 * self.ball.radius:  # The factor allows for rounding.
            yield Flaw(
                f'Under "{name}" the attack\'s steps add up to {total_distance:g}, less than the radius of its ball '
                f"({self.ball.radius:g}), so it is weaker than that radius says.",
                'Give it more or longer steps, or leave "step" out.',
                "weak_attack",
                flatters=True,  # The flaw can only make the network look better than it is.
            )
        if self.towards and not any(step.changes == "labels" for step in earlier):
            problem = f'Under "{name}" an attack aims at the true label, so it helps the network.'
            yield Flaw(problem, "For a targeted attack, list a relabel before it.", "weak_attack", flatters=True)

    def describe(self) -> InlineText:
        name = self.attack.upper().replace("_", "-")
        radius = self.ball.radius
        levels = round(radius * 255, 6)
        # An L-infinity radius is written as N/255, unless it is a round decimal such as 51/255 = 0.2.
        is_whole_level, is_round_decimal = levels % 1 == 0, levels % 51 == 0
        as_fraction = self.ball.linf and is_whole_level and not is_round_decimal
        size = f"{levels:.0f}/255" if as_fraction else format_number(radius, digits=4)
        optional_sentences = []
        if self.momentum:
            optional_sentences.append(f"Momentum {format_number(self.momentum)}.")
        if self.diversity:
            chance = format_number(self.diversity)
            optional_sentences.append(f"With chance {chance}, a step sees the image shrunk and padded.")
        if self.smoothing != 1:
            optional_sentences.append(f"The gradient is blurred by a Gaussian {self.smoothing} pixels wide.")
        if self.restarts:
            further_runs = format_count(self.restarts, "further run")
            optional_sentences.append(f"{further_runs} from random points; the best counts.")
        if self.steps != 1:
            optional_sentences.append(f"Of a run, the {self.keep} point is kept.")
        start = "the image" if self.start == "image" else "a random point"
        aim = "lowering" if self.towards else "raising"
        clamp = "" if self.confidence is None else f", clamped at κ = {format_number(self.confidence)}"
        return [
            f"{name} in an {'L∞' if self.ball.linf else 'L2'} ball of {size}, within [0, 1]: "
            f"{format_count(self.steps or 0, 'step')} of {format_number(self.step or 0, digits=3)} from "
            f"{start}, {aim} {_LOSS_DESCRIPTIONS[self.loss]} of its label{clamp}, on ",
            code_span(self.source) if self.source else "the network itself",
            ". " + " ".join(optional_sentences),
        ]
