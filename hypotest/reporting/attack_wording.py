"""Attacks, corruptions and the measures of gradients in words, for the methods."""

from hypotest.reporting.blocks import Inline, code
from hypotest.reporting.numbers import plain
from hypotest.spec.attacks import Attack, MatchFeatures
from hypotest.spec.conditions import Corruption, Relabel
from hypotest.spec.errors import counted
from hypotest.spec.measures import Ligs, Predictiveness

_LOSSES = {"cross_entropy": "the cross-entropy", "cw_margin": "the margin of Carlini and Wagner"}
_RELABELS = {
    "random": "Each image gets a label drawn at random from all classes.",
    "next": "Each image gets the label of the class after its own, and the last class that of the first.",
}
_PERTURBATIONS = {
    "gaussian": "with Gaussian noise of standard deviation {}, unclipped",
    "uniform": "with uniform noise of at most {}, unclipped",
    "fgsm": "after FGSM with an L∞ radius of {}",
    "pgd": "after {1} steps of PGD with an L∞ radius of {0}",
}
_CHANGES = {
    "gradient": "Euclidean distance between a batch’s gradients in the weights",
    "loss": "absolute difference between a batch’s losses",
    "direction": "cosine between a batch’s gradients in the weights",
}


def image_step_text(step: Attack | MatchFeatures | Corruption | Relabel) -> Inline:
    match step:
        case Relabel():
            return _RELABELS[step.relabel]
        case Corruption():
            origin: Inline = (
                [", from the files in ", code(step.path)] if step.path else ", at the strength of CIFAR-10-C"
            )
            return [f"The images under {step.corruption} of severity {step.severity} of 5", origin, "."]
        case MatchFeatures():
            start = "uniform noise" if step.start == "noise" else "another image of the split, drawn at random,"
            return [
                f"Each image is replaced by {start} after {counted(step.steps, 'step')} of length {plain(step.step)} "
                "towards its own penultimate features on ",
                code(step.source),
                ".",
            ]
    return _attack(step)


def _attack(attack: Attack) -> Inline:
    name, radius = attack.attack.upper().replace("_", "-"), attack.ball.radius
    levels = round(radius * 255, 6)
    size = f"{levels:.0f}/255" if attack.ball.linf and levels % 1 == 0 and levels % 51 else plain(radius, 4)
    more = [
        attack.momentum and f"Momentum {plain(attack.momentum)}.",
        attack.diversity and f"With chance {plain(attack.diversity)}, a step sees the image shrunk and padded.",
        attack.smoothing != 1 and f"The gradient is blurred by a Gaussian {attack.smoothing} pixels wide.",
        attack.restarts and f"{counted(attack.restarts, 'further run')} from random points; the best counts.",
        attack.steps != 1 and f"Of a run, the {attack.keep} point is kept.",
    ]
    start, aim = (
        "the image" if attack.start == "image" else "a random point",
        "lowering" if attack.towards else "raising",
    )
    clamp = "" if attack.confidence is None else f", clamped at κ = {plain(attack.confidence)}"
    return [
        f"{name} in an {'L∞' if attack.ball.linf else 'L2'} ball of {size}, within [0, 1]: "
        f"{counted(attack.steps or 0, 'step')} of {plain(attack.step or 0, 3)} from "
        f"{start}, {aim} {_LOSSES[attack.loss]} of its label{clamp}, on ",
        code(attack.source) if attack.source else "the network itself",
        ". " + " ".join(part for part in more if part),
    ]


def gradient_measure_text(measure: Ligs | Predictiveness, images: str) -> str:
    if isinstance(measure, Ligs):
        sizes = plain(measure.noise, 4), measure.attack and measure.attack.steps
        return (
            f"LIGS: the mean, over {images}, of the cosine between the cross-entropy’s gradient in the pixels at the "
            f"image and at the image {_PERTURBATIONS[measure.perturbation].format(*sizes)}."
        )
    return (
        f"Gradient predictiveness: the {_CHANGES[measure.of]} before and after a step of plain SGD at "
        f"{plain(measure.lr)}, with batch statistics. The mean over up to "
        f"{counted(measure.batches, 'batch', 'batches')} of {measure.batch} {images}."
    )
