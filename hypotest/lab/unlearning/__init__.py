"""Unlearning: each method has a file, and a function `(student, options)` that changes the student's network."""

from collections.abc import Callable
from typing import Any

from hypotest.lab.data import Dataset, Tick, no_tick
from hypotest.lab.divergence import finite_tensors, spoil_if_diverged
from hypotest.lab.functions import Code
from hypotest.lab.network import Network
from hypotest.lab.randomness import global_stream
from hypotest.lab.unlearning import ascent, dampening, noise, own, placebo, projection, saliency, scrub, teachers
from hypotest.lab.unlearning.student import Student
from hypotest.spec.unlearning import OwnMethod, Unlearn

_METHODS: dict[str, Callable[[Student, Any], None]] = {
    "forward_only": placebo.forward_only,
    "gradient_ascent": ascent.gradient_ascent,
    "scrub": scrub.scrub,
    "salun": saliency.salun,
    "bad_teacher": teachers.bad_teacher,
    "weight_noise": noise.weight_noise,
    "ssd": dampening.ssd,
    "projected_ascent": projection.projected_ascent,
}


def unlearn(network: Network, data: Dataset, options: Unlearn, seed: int, code: Code, tick: Tick = no_tick) -> None:
    """In place. All methods of one seed see the same batches. One that diverges leaves every weight NaN."""
    sound = finite_tensors(network.module)
    student = Student(network, data, options, seed, tick)
    with global_stream(seed, "unlearning", data.device):
        if isinstance(options, OwnMethod):
            own.own_method(student, options, code)
        else:
            _METHODS[options.method](student, options)
        student.enter_mode()
        if options.repair_steps:
            for _, batch in zip(range(options.repair_steps), student.batches(student.retain, "repair"), strict=False):
                student.descend(student.loss(batch), options.repair_lr)
    network.module.zero_grad()
    network.module.eval()
    spoil_if_diverged(network.module, sound)
