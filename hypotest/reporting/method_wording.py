"""Unlearning methods in words."""

from hypotest.reporting.blocks import Inline
from hypotest.reporting.lab_wording import function_text
from hypotest.reporting.numbers import plain
from hypotest.spec.options import as_written
from hypotest.spec.unlearning import OwnMethod, Unlearn

_METHODS = {
    "forward_only": "A placebo: {steps} forward passes over {forget}, which change no weight.",
    "gradient_ascent": "Gradient ascent on {forget}: {steps} steps at {lr}.",
    "scrub": "SCRUB: {steps} steps of ascent on {forget} at {lr}, each followed by {retain_steps} towards the "
    "original’s outputs on {retain} (KL divergence at temperature {temperature}).",
    "salun": "SalUn: {steps} steps at {lr} towards random wrong labels on {forget}, in the share {fraction} of the "
    "weights whose gradient there is largest.",
    "bad_teacher": "Bad teacher: {steps} steps at {lr} towards a random network’s outputs on {forget} (weight "
    "{forget_weight}) and the original’s on {retain} (the rest), by KL divergence at temperature {temperature}.",
    "weight_noise": "Gaussian noise on every weight, of {scale} times its tensor’s standard deviation.",
    "ssd": "Selective synaptic dampening: a weight whose Fisher information on {forget} is over {select} times that "
    "on {forget} and {retain} together is multiplied by {dampen} over that ratio, at most by 1.",
    "projected_ascent": "PGU: {steps} steps of ascent on {forget} at {lr}, with each convolution’s gradient projected "
    "off the subspace that holds {energy} of its inputs’ energy on up to {images} images of {retain}.",
}
_MODES = {
    "train": "The norm layers use batch statistics, and update their running ones.",
    "eval": "The norm layers keep their running statistics, and use them.",
}


def method_text(method: Unlearn) -> Inline:
    values = {key: plain(value) if isinstance(value, float) else value for key, value in as_written(method).items()}
    repair = " Then {repair_steps} steps of fine-tuning on {retain} at {repair_lr}." * bool(method.repair_steps)
    if isinstance(method, OwnMethod):
        given = f", given {{forget}} and {{retain}}, with the norm layers in {method.norm_mode} mode.{repair}"
        return ["The author’s ", function_text(method.method, method.options), given.format(**values)]
    return f"{_METHODS[method.method]}{repair} Batches of up to {{batch}}. {_MODES[method.norm_mode]}".format(**values)
