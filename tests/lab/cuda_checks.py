"""Checks of a GPU against the CPU. They need only torch and NumPy, so that they also run without pytest.

`CHECKS` lists them. Each takes a device and raises an error if it fails. `test_cuda.py` runs them under pytest, and
`benchmarks/gpu.py` runs them without it. On the CPU, they show only that the checks themselves work.
"""

import dataclasses
from functools import partial
from unittest import SkipTest

import torch
from torch.testing import assert_close

from hypotest.lab.device import compute_settings
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.measures import get_trial_value, take_measure
from hypotest.lab.models.building import build_network
from hypotest.lab.shared_passes import run_conditions
from hypotest.lab.training.loop import train
from hypotest.spec.conditions import ComposedCondition, UnchangedCondition
from hypotest.spec.conditions.adapt import Adapt
from hypotest.spec.conditions.attack import Attack, NormBall
from hypotest.spec.conditions.corruption import CORRUPTIONS, Corruption
from hypotest.spec.conditions.swap import Swap
from hypotest.spec.data import DataOptions
from hypotest.spec.measures import BUILT_IN_MEASURES
from hypotest.spec.models import LigsRegulariser, ModelOptions, TrainOptions
from hypotest.spec.unlearning import METHODS_BY_NAME
from tests.lab.toys import ABLATIONS, CPU, SOME, make_step_context, network_of, toy_data, toy_module, under, unlearned

TRAIN = TrainOptions(epochs=2, batch=32, lr=0.01, augment="crop_flip")
CONDITIONS = [UnchangedCondition(), Swap(swap="random_class"), Swap(swap="sham", estimator="ema")]
CONDITIONS += [Swap(swap="same_class", only="mean"), Swap(swap="same_class", layers=("layer3.0.bn1",))]

assert_identical = partial(assert_close, rtol=0, atol=0)  # Unlike `assert`, it says how large a difference is.


def trained(device, options=TRAIN, architecture="resnet8", **arguments):
    data = toy_data(device)
    model = ModelOptions(
        architecture=architecture, width=0.25, train=options, data=DataOptions(name="digits"), seeds=(0,)
    )
    with compute_settings(None, device):
        train(network := build_network(model, data, 0), data.train, options, 0, **arguments)
    return IntervenedModel(network, data, 0)


def outputs(plain, conditions=CONDITIONS):
    wanted = dict.fromkeys(conditions, ("test",))
    with compute_settings(None, plain.data.device):
        intervened_models = run_conditions(plain, wanted, make_step_context())
        return torch.stack([intervened_model.outputs("test") for _, intervened_model in intervened_models])


def check_training_and_swaps(device):
    first, second = outputs(trained(device)), outputs(trained(device))
    assert first.device.type == device.type, f"the outputs are on {first.device}"
    assert_identical(first, second)
    assert_close(first.cpu(), outputs(trained(CPU)), atol=1e-3, rtol=1e-3)


def check_shared_passes(device):
    plain = trained(device)
    assert_identical(outputs(plain), torch.cat([outputs(plain, [condition]) for condition in CONDITIONS]))


def check_resuming(device, precision):
    options, kept = dataclasses.replace(TRAIN, precision=precision), []
    whole = trained(device, options, "wide_resnet", save_snapshot=kept.append)
    resumed = trained(device, options, "wide_resnet", resume={name: tensor.cpu() for name, tensor in kept[0].items()})
    assert_identical(resumed.network.module.state_dict(), whole.network.module.state_dict())


def check_out_of_memory(device):
    if device.type != "cuda":
        raise SkipTest("needs a CUDA device")
    plain = trained(device)
    expected = outputs(plain, CONDITIONS[:1])
    too_much = 2 * torch.cuda.get_device_properties(device).total_memory

    def hog(_, inputs):
        torch.empty(too_much * (len(inputs[0]) > 20), dtype=torch.uint8, device=device)

    plain.network.module.register_forward_pre_hook(hog)
    assert_close(outputs(IntervenedModel(plain.network, plain.data, 0), CONDITIONS[:1]), expected, atol=1e-4, rtol=1e-4)
    assert plain.network.batch_size == 15, f"the batch size is {plain.network.batch_size}, not 15"


def check_unlearning(device, method):
    with compute_settings(None, device):
        actual, expected = (unlearned(method, "train", device=each, **SOME[method]) for each in (device, CPU))
    assert_close(actual.state_dict(), expected.state_dict(), check_device=False, atol=1e-3, rtol=1e-2)


def check_attack(device, kind):
    attack = Attack(attack=kind, ball=NormBall(l2=0.1), steps=2, start="random")
    steps = *(Corruption(corruption=name, severity=1) for name in CORRUPTIONS), Swap(swap="same_class"), attack

    def measure_on(each):
        model = under(ComposedCondition(steps=steps), network_of(toy_module(), each), toy_data(each))
        return [get_trial_value(take_measure(model, BUILT_IN_MEASURES[name], None)) for name in ("nll", "ligs")]

    with compute_settings(None, device):
        assert_close(measure_on(device), measure_on(CPU), atol=0.01, rtol=0)


def check_adversarial_training(device):
    options = dataclasses.replace(TRAIN, ligs=LigsRegulariser(weight=1))
    attack = Attack(attack="pgd", ball=NormBall(l2=0.1))
    assert_identical(*(outputs(trained(device, options, attack=attack)) for _ in range(2)))


def check_ablations_and_adaptation(device):
    plains = (IntervenedModel(network_of(toy_module(), each), toy_data(each), 0) for each in (device, CPU))
    actual, expected = (outputs(plain, [*ABLATIONS, Adapt(adapt="tent", batch=30)]) for plain in plains)
    assert_close(actual, expected, check_device=False, atol=1e-3, rtol=1e-3)


CHECKS = {
    "training and swaps repeat themselves and agree with the CPU": check_training_and_swaps,
    "sharing a sweep changes no bit": check_shared_passes,
    **{
        f"training with dropout resumes bit for bit in {precision} precision": partial(
            check_resuming, precision=precision
        )
        for precision in ("full", "mixed")
    },
    "a batch that does not fit is halved": check_out_of_memory,
    **{f"{method} agrees with the CPU": partial(check_unlearning, method=method) for method in METHODS_BY_NAME},
    **{
        f"{kind}, corruptions and LIGS agree with the CPU": partial(check_attack, kind=kind)
        for kind in ("pgd", "mi_fgsm", "di_fgsm", "ti_fgsm")
    },
    "adversarial training with LIGS repeats itself": check_adversarial_training,
    "ablations and adaptation agree with the CPU": check_ablations_and_adaptation,
}
