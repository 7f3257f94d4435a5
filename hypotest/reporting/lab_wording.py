"""Splits, conditions and measures in words, for the methods."""

import json

from hypotest.reporting.attack_wording import gradient_measure_text, image_step_text
from hypotest.reporting.blocks import Inline, code
from hypotest.reporting.numbers import plain
from hypotest.spec.attacks import Attack, MatchFeatures
from hypotest.spec.conditions import (
    EMA_MOMENTUM,
    Condition,
    Corruption,
    Modify,
    Relabel,
    Sample,
    Shuffle,
    Step,
    Swap,
    Temperature,
    Transform,
    steps,
)
from hypotest.spec.errors import counted, listing, named
from hypotest.spec.measures import (
    AnyMeasure,
    ClassOffset,
    Drift,
    Ece,
    Ligs,
    Membership,
    OwnMeasure,
    Predictiveness,
    Probe,
)
from hypotest.spec.splits import ROOTS, Selection

_SWAPS = {
    "same_class": "Each image gets the statistics of its own class.",
    "wrong_class": "An image of class c gets the statistics of class (c + C // 2) mod C, of C classes.",
    "random_class": "Each image gets the statistics of a class drawn at random from those other than its own.",
    "sham": "Every image gets the statistics of one class-blind sample, as large as one class.",
}
_SWEEPS = {
    "each_layer": "Each member swaps one layer alone.",
    "first_layers": "Each member swaps the layers up to and including the one that it names.",
    "last_layers": "Each member swaps the layers from the one that it names to the last.",
}
_ESTIMATORS = {
    "pooled": "Mean and unbiased variance, pooled over batches of {}.",
    "ema": f"A moving average from 0 and 1, with momentum {EMA_MOMENTUM}, over batches of {{}}.",
}
_SCORES = {
    "accuracy": "The share of {} whose largest output is their label’s.",
    "confidence": "The mean probability that the network gives the true class, over {}.",
    "nll": "The mean of minus the natural logarithm of the true class’s probability, over {}.",
}
_MEMBER_SCORES = {
    "loss": "their loss",
    "confidence": "their largest probability",
    "entropy": "their modified entropy",
    "gradient": "the norm of their loss’s gradient in the last layer",
}


def function_text(function: str, options: dict[str, object] | None) -> Inline:
    return [code(function), [" with ", code(json.dumps(options, ensure_ascii=False))] if options else ""]


def split_text(selection: Selection) -> str:
    text = f"The images of {selection.of}"
    if listed := selection.classes or selection.except_:
        classes = named("class", listed, 200, "classes")
        text += f" in {classes}" if selection.classes else f", without {classes}"
    if selection.examples:
        text += f", at the {counted(len(selection.examples), 'position')} {listing(selection.examples, 20)}"
    if selection.without:
        text += f", without those of {selection.without}"
    if part := selection.part:
        text += f", from {plain(100 * part[0])}% to {plain(100 * part[1])}% of each class in a fixed shuffled order"
    return f"{text}."


def condition_text(condition: Condition) -> Inline:
    texts = [_step(step) for step in steps(condition)]
    if len(texts) > 1:
        return [[f"({number}) ", text, " "] for number, text in enumerate(texts, 1)]
    return texts[0] if texts else "The network as it is, with its stored statistics."


def _step(step: Step) -> Inline:
    match step:
        case Attack() | MatchFeatures() | Corruption() | Relabel():
            return image_step_text(step)
        case Shuffle():
            return "The labels stay in place, and the images are dealt out among them at random."
        case Temperature():
            return (
                "The outputs are divided by the one positive temperature that gives the labels of "
                f"{step.temperature.from_} the greatest likelihood."
            )
        case Transform():
            label = ", which is told its label" * step.label
            return ["Each image goes through the author’s ", function_text(step.transform, step.options), f"{label}."]
        case Modify():
            changed = " changes a copy of the network. Its weights were checked to stay the same."
            return ["The author’s ", function_text(step.modify, step.options), changed]
    assert isinstance(step, Swap)
    parts = [
        _sample(step.swap) if isinstance(step.swap, Sample) else _SWAPS[step.swap],
        step.only and f"Only the {step.only}s are swapped.",
        step.layers and f"Only in the layers {listing(step.layers, 200)}.",
        step.sweep and _SWEEPS[step.sweep],
        step.blend and f"A weight of {plain(step.blend)} stays on the stored statistics.",
        _ESTIMATORS[step.estimator].format(step.batch),
    ]
    return " ".join(part for part in parts if part)


def _sample(sample: Sample) -> str:
    drawn = f"{sample.images:,} images drawn from" if sample.images else "all images of"
    other = f" of other data, {sample.data.title}" if sample.data else ""
    return f"Every image gets the statistics of {drawn} {sample.from_}{other}."


def images_of(split: str) -> str:
    return f"{split} images" if split in ROOTS else f"images of the split “{split}”"


def measure_text(measure: AnyMeasure) -> Inline:
    images = images_of(measure.split) + f" in class {measure.class_}" * (measure.class_ is not None)
    match measure:
        case Ece():
            return (
                f"The expected calibration error on {images}: the gap between the top probability and the accuracy in "
                f"{counted(measure.bins, 'bin')} of equal width, weighted by their images."
            )
        case Probe():
            most = f" (at most {measure.per_class:,} a class)" if measure.per_class else ""
            return (
                f"The accuracy on {images} of a logistic regression (L2 penalty, C = 1) on the standardised "
                f"penultimate features, fitted anew under each condition on {images_of(measure.fit)}{most}."
            )
        case ClassOffset():
            return (
                "The root mean square, over classes and channels, of a class’s mean normalised activation at "
                f"{measure.layer or 'the first norm layer'}, on {images}."
            )
        case Membership():
            rate = f"The true-positive rate, at a false-positive rate of at most {plain(100 * measure.fpr)}%,"
            rate = "The area under the ROC curve" if measure.measure == "membership_auc" else rate
            return f"{rate} of telling {images} from {images_of(measure.others)} by {_MEMBER_SCORES[measure.score]}."
        case Drift():
            return (
                "How far the stored statistics lie from the condition’s: √((m₀ − m)² + (s₀ − s)²) / s for means m and "
                "spreads s, as the root mean square over a layer’s channels, and the mean over the layers."
            )
        case Ligs() | Predictiveness():
            return gradient_measure_text(measure, images)
        case OwnMeasure():
            return ["The author’s ", function_text(measure.measure, measure.options), f", on {images}."]
    return _SCORES[measure.measure].format(images)
