"""PGD on a ResNet-20, against foolbox's: the time, and the accuracy that is left."""

import copy
import functools

import foolbox
import torch
from setting import parser_for, read

from hypotest.lab.conditions import apply_condition
from hypotest.lab.conditions.base import StepContext
from hypotest.lab.device import compute_settings
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.measures.score import compute_scores
from hypotest.selfcheck.fixtures import (
    IMAGENET_NORMALIZATION,
    NO_USER_CODE,
    build_benchmark_network,
    describe_machine,
    make_synthetic_dataset,
    time_call,
)
from hypotest.spec.conditions.attack import Attack, NormBall
from hypotest.spec.measures.score import OutputScore

ATTACKS = {
    "L2 0.25": Attack(attack="pgd", ball=NormBall(l2=0.25), step=0.1),
    "Linf 1/255": Attack(attack="pgd", ball=NormBall(linf=1 / 255), step=0.001),
}
BATCHES = (64, 256)


def by_foolbox(plain: IntervenedModel, split: str, attack: Attack, batch: int) -> float:
    """At its best: with frozen weights, so that it computes no gradient of theirs."""
    module, images = copy.deepcopy(plain.network.module).requires_grad_(False), plain.view(split)
    scaling = {"mean": IMAGENET_NORMALIZATION.mean, "std": IMAGENET_NORMALIZATION.std, "axis": -3}
    model = foolbox.PyTorchModel(module, (0, 1), plain.data.device, scaling)
    kind = foolbox.attacks.L2PGD if attack.ball.l2 else foolbox.attacks.LinfPGD
    pgd = kind(abs_stepsize=attack.step, steps=attack.steps, random_start=False)
    fooled = [
        pgd(model, images.inputs(index), images.labels[index], epsilons=attack.ball.radius)[2]
        for index in torch.arange(len(images), device=plain.data.device).split(batch)
    ]
    return 1 - torch.cat(fooled).double().mean().item()


def by_engine(plain: IntervenedModel, split: str, attack: Attack) -> float:
    """As a run takes it: with the check for masked gradients, and a pass of its own for the measure."""
    with compute_settings(None, plain.data.device):
        return (
            compute_scores(
                apply_condition(attack, plain, StepContext(NO_USER_CODE)), OutputScore(measure="accuracy", split=split)
            )
            .mean()
            .item()
        )


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--data", help="CIFAR-10; by default noise")
    parser.add_argument("--checkpoint", help="the public ResNet-20; by default untrained weights")
    parser.add_argument("--share", type=float, default=0.1, help="of the test images")
    given = parser.parse_args()
    data = read(given.data, given.device) if given.data else make_synthetic_dataset(given.device, 10, 10_000)
    plain, split = (
        IntervenedModel(build_benchmark_network(data, given.checkpoint), data, 0),
        f"test/part 0.0 {given.share}",
    )
    print(f"{describe_machine(given.device)}; foolbox {foolbox.__version__}; {len(plain.view(split)):,} images")
    # foolbox goes first, so that it meets the memory allocator as a script of its own would.
    ways = {f"foolbox, batches of {batch}": functools.partial(by_foolbox, batch=batch) for batch in BATCHES}
    for way, run in (ways | {"hypotest": by_engine}).items():
        for name, attack in ATTACKS.items():
            seconds, accuracy = time_call(given.device, functools.partial(run, plain, split, attack))
            print(f"{way:26}{name:12}{seconds:7.1f} s   accuracy {accuracy:.4f}", flush=True)


if __name__ == "__main__":
    main()
