import contextlib
import operator
import os

import pytest
import torch

from hypotest.lab.device import (
    choose_device,
    choose_worker_device,
    compute_settings,
    deterministic_mode,
    supports_channels_last,
)
from hypotest.lab.models.building import build_network
from hypotest.lab.training.loop import train
from hypotest.spec.conditions.swap import Swap
from hypotest.spec.data import DataOptions
from hypotest.spec.models import ModelOptions, TrainOptions
from tests.checks import raises
from tests.lab.toys import CPU, toy_data, under

MODEL = ModelOptions(
    architecture="resnet8", train=TrainOptions(epochs=1, batch=32, lr=0.01), data=DataOptions(name="digits"), seeds=(0,)
)


def pretend(monkeypatch, gpus=0, mps=False, driver=True):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0 and driver)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)


def experiment(device=CPU):
    with deterministic_mode():
        data = toy_data(device)
        network = build_network(MODEL, data, 0)
        train(network, data.train, MODEL.train, 0)
        swaps = Swap(swap="random_class"), Swap(swap="sham", estimator="ema"), Swap(swap="same_class", only="mean")
        return torch.stack([under(swap, network, data).outputs("train") for swap in swaps])


@pytest.mark.parametrize(
    ("name", "machine", "expected"),
    [
        ("auto", {}, "cpu"),
        ("auto", {"mps": True}, "cpu"),
        ("auto", {"gpus": 1, "mps": True}, "cuda"),
        ("auto", {"gpus": 1, "driver": False}, "cpu"),
        ("cpu", {"gpus": 1}, "cpu"),
        ("mps", {"mps": True}, "mps"),
        ("cuda:1", {"gpus": 2}, "cuda:1"),
    ],
)
def test_choices(monkeypatch, name, machine, expected):
    pretend(monkeypatch, **machine)
    assert choose_device(name) == torch.device(expected)


@pytest.mark.parametrize(
    ("name", "machine"),
    [("cuda", {"mps": True}), ("cuda", {"gpus": 1, "driver": False}), ("cuda:2", {"gpus": 2}), ("mps", {"gpus": 1})],
)
def test_a_missing_device_is_never_replaced_by_another(monkeypatch, name, machine):
    pretend(monkeypatch, **machine)
    with raises("device_not_available", f'"{name}"', "--device cpu"):
        choose_device(name)


@pytest.mark.parametrize("name", ["gpu", "", "meta", "cuda:", "cuda:-1", "cuda:01"])
def test_unknown_names(monkeypatch, name):
    pretend(monkeypatch, gpus=2)
    with raises("unknown_device", "auto, cpu, cuda"):
        choose_device(name)


@pytest.mark.parametrize(
    ("name", "gpus", "expected"),
    [
        ("auto", 3, "cuda:0 cuda:1 cuda:2 cuda:0"),
        ("cuda:1", 3, "cuda:1 " * 4),
        ("cpu", 3, "cpu " * 4),
        ("auto", 0, "cpu " * 4),
    ],
)
def test_workers_take_the_gpus_in_turn(monkeypatch, name, gpus, expected):
    pretend(monkeypatch, gpus=gpus)
    assert [choose_worker_device(name, number) for number in range(4)] == expected.split()


def test_beside_a_gpu_kernels_are_deterministic_and_the_switch_comes_back(monkeypatch):
    pretend(monkeypatch, gpus=1)
    monkeypatch.setattr(os, "environ", {})
    with deterministic_mode():
        assert torch.are_deterministic_algorithms_enabled() and os.environ["CUBLAS_WORKSPACE_CONFIG"] == ":4096:8"
    assert not torch.are_deterministic_algorithms_enabled()


@contextlib.contextmanager
def switched(setter, value, usual):
    setter(value)
    try:
        yield
    finally:
        setter(usual)


@pytest.mark.parametrize(
    "setting",
    [
        torch.no_grad,
        torch.inference_mode,
        lambda: torch.autocast("cpu"),
        lambda: torch.device("meta"),
        lambda: switched(torch.set_default_dtype, torch.float64, torch.float32),
        lambda: switched(torch.set_float32_matmul_precision, "medium", "highest"),
    ],
    ids=["no_grad", "inference_mode", "autocast", "default device", "float64", "bfloat16 products"],
)
def test_a_callers_settings_change_nothing_and_come_back(setting):
    def state():
        product = torch.ones(1, 1, requires_grad=True) @ torch.ones(1, 1)
        kind = product.dtype, product.device, product.requires_grad, product.is_inference()
        return kind, torch.get_float32_matmul_precision(), torch.backends.cudnn.deterministic

    expected = experiment()
    with setting():
        before, actual, after = state(), experiment(), state()
    assert torch.equal(actual, expected)
    assert after == before


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="needs torch 2.9")
@pytest.mark.parametrize("name", ["cuda.matmul", "cudnn.conv", "cudnn.rnn"])
def test_tf32_is_off_inside_and_back_after_an_error(name):
    operation = operator.attrgetter(name)(torch.backends)
    with switched(lambda value: setattr(operation, "fp32_precision", value), "tf32", operation.fp32_precision):
        with pytest.raises(KeyError, match="ieee"), deterministic_mode():
            raise KeyError(operation.fp32_precision)
        assert operation.fp32_precision == "tf32"


def test_users_code_may_set_cudnns_flags():
    with deterministic_mode():
        with torch.backends.cudnn.flags(enabled=False):
            assert not torch.backends.cudnn.enabled
        assert torch.backends.cudnn.enabled and not torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.allow_tf32


def test_on_cuda_attention_takes_the_repeatable_kernel(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device", lambda device: contextlib.nullcontext())
    cuda = torch.backends.cuda
    with compute_settings(None, torch.device("cuda")):
        assert cuda.math_sdp_enabled()
        assert not (cuda.flash_sdp_enabled() or cuda.mem_efficient_sdp_enabled() or cuda.cudnn_sdp_enabled())
    assert cuda.flash_sdp_enabled()


def test_no_network_is_laid_out_channels_last_on_mps(monkeypatch):
    assert build_network(MODEL, toy_data(), 0).channels_last
    monkeypatch.setattr(
        "hypotest.lab.models.network.supports_channels_last", lambda _: supports_channels_last(torch.device("mps"))
    )
    assert not build_network(MODEL, toy_data(), 0).channels_last
