"""Count, without a GPU, what determines the speed on one: kernel launches, copies and synchronisations."""

import threading
from collections import Counter
from types import SimpleNamespace

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from hypotest.lab import device as devices
from hypotest.lab import randomness
from hypotest.lab.conditions.statistics import estimate_statistics
from hypotest.lab.conditions.swap import with_swapped_statistics
from hypotest.lab.device import compute_settings
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.models.building import build_network
from hypotest.lab.training.loop import train
from hypotest.sources.networks.collector.artifacts import TensorStore
from hypotest.spec.conditions.attack import Attack, NormBall
from hypotest.spec.conditions.corruption import Corruption
from hypotest.spec.conditions.swap import Swap
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import RunError
from hypotest.spec.models import ModelOptions, TrainOptions
from tests.checks import raises
from tests.lab.strict import lazy_device
from tests.lab.toys import CPU, network_of, toy_data, toy_module, under


class Kernels(TorchDispatchMode):
    """Counts the operations that compute. Views and allocations start no kernel."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += not (function.is_view or "empty" in function.__name__)
        return function(*args, **kwargs or {})


class Traffic(TorchFunctionMode):
    """Counts the copies between the host and another device."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result, name = function(*args, **kwargs or {}), function.__name__
        if args and torch.is_tensor(args[0]):
            is_read = name in ("item", "tolist", "numpy", "__bool__", "__int__", "__float__")
            has_moved = torch.is_tensor(result) and result.device != args[0].device
            self.counts["to the host"] += not args[0].is_cpu and (is_read or has_moved)
            self.counts["to the device"] += args[0].is_cpu and has_moved
        return result


def resnet(data, architecture="resnet20", **options):
    train = TrainOptions(epochs=1, augment="crop_flip")
    model = ModelOptions(architecture=architecture, train=train, data=DataOptions(name="digits"), seeds=(0,), **options)
    return build_network(model, data, 0)


def test_a_swap_adds_one_kernel_a_layer_to_a_batch():
    data, swap = toy_data(), Swap(swap="same_class")
    plain = IntervenedModel(resnet(data), data, 0)
    table = estimate_statistics(plain, swap.statistics_request)

    def per_batch(make_model):
        counts = []
        for plain.network.batch_size in (61, 31):
            with Kernels() as kernels:
                make_model().outputs("test")
            counts.append(kernels.count)
        return counts[1] - counts[0]

    stored, swapping = (
        per_batch(lambda: IntervenedModel(plain.network, data, 0)),
        per_batch(lambda: with_swapped_statistics(plain, swap, table)),
    )
    assert stored <= 80 and swapping <= stored + 19 + 3


@pytest.mark.parametrize("work", ["training", "attack", "noise"])
def test_copies_do_not_grow_with_the_batches(work):
    def traffic(batch):
        data = toy_data(lazy_device())
        network = network_of(toy_module(), data.device)
        noisy = under(Corruption(corruption="gaussian_noise", severity=1), network, data).view("train")
        noisy.inputs(noisy.ids[:1])
        network.batch_size = batch
        with Traffic() as seen:
            if work == "attack":
                attack = Attack(attack="pgd", ball=NormBall(linf=0.1), steps=1)
                under(attack, network, data).outputs("test")
            else:
                images = noisy if work == "noise" else data.train
                train(network, images, TrainOptions(epochs=1, batch=batch, augment="crop_flip"), 0)
        return seen.counts

    assert traffic(20) == traffic(61)


def test_images_that_stay_on_the_device_are_the_hosts_and_are_drawn_once(monkeypatch):
    noise, draws, stream = Corruption(corruption="gaussian_noise", severity=5), [], randomness.make_generator
    expected = under(noise, network_of(toy_module()), toy_data()).view("test/classes 2").inputs(torch.arange(5))
    intervened_model = under(noise, network_of(toy_module(), lazy_device()), toy_data(lazy_device()))
    monkeypatch.setattr(randomness, "make_generator", lambda *given: draws.append(given) or stream(*given))
    for _ in range(2):
        actual = intervened_model.view("test/classes 2").inputs(torch.arange(5).to(lazy_device()))
        torch.testing.assert_close(actual.cpu(), expected)
    assert len(draws) == 16


@pytest.mark.parametrize(("gigabytes", "side", "batch"), [(80, 224, 256), (8, 224, 16), (80, 32, 4096)])
def test_a_gpus_batch_follows_its_memory(monkeypatch, gigabytes, side, batch):
    """Layers give 1,300 bytes for each pixel, and may take a quarter of the memory."""
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=gigabytes * 10**9))
    assert devices.choose_batch_size(torch.device("cuda"), side**2, 1300 * side**2) == batch


def test_kernels_take_the_images_layout_only_for_the_length_of_a_sweep():
    plain = IntervenedModel(resnet(data := toy_data(), "resnet8"), data, 0)
    layer, layouts = plain.network.module.get_submodule("layer1.0.conv1"), set()
    layer.register_forward_hook(
        lambda own, *_: layouts.add(own.weight.is_contiguous(memory_format=torch.channels_last))
    )
    plain.outputs("test")
    assert layouts == {True} and layer.weight.is_contiguous()


@pytest.mark.parametrize("tf32", [False, True])
def test_tf32_holds_for_the_passes_of_a_model_that_asks_for_it(tf32):
    def allowed():
        return torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32

    with compute_settings(None, CPU):
        network, seen = resnet(data := toy_data(), "resnet8", tf32=tf32), set()
        layer = network.module.get_submodule("layer1.0.conv1")
        layer.register_forward_hook(lambda *_: seen.add(allowed()))
        layer.weight.register_hook(lambda _: seen.add(allowed()))
        train(network, data.train, TrainOptions(epochs=1), 0)
        IntervenedModel(network, data, 0).outputs("test")
        assert seen == {(tf32, tf32)} and allowed() == (False, False)


def test_snapshots_are_written_behind_the_training_and_their_errors_come_back(tmp_path, monkeypatch):
    store, free, write = TensorStore(tmp_path), threading.Event(), TensorStore.write
    monkeypatch.setattr(TensorStore, "write", lambda *given, **how: free.wait(60) and write(*given, **how))
    with store.background_writer("training/a", "version", "cpu") as keep:
        keep({"epochs": torch.tensor(1)})
        assert store.get("training/a") is None
        free.set()
        keep({"epochs": torch.tensor(2)})
    assert store.get("training/a").tensors == {"epochs": 2}
    (tmp_path / "file").touch()
    with raises("write_failed", kind=RunError), store.background_writer("file/a", "v", "cpu") as keep:
        keep({"epochs": torch.tensor(1)})
