"""What matters only on a GPU, as far as it can be tested without one. `test_cuda.py` needs a real one."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data._utils.pin_memory import pin_memory

from hypotest.lab import device, randomness
from hypotest.lab.memory import is_out_of_memory
from hypotest.lab.unlearning.custom import pin_only_cpu_tensors
from hypotest.sources.networks.collector import cache, preparation
from hypotest.spec.execution import ExecutionOptions
from tests.interventions.studies import prepared
from tests.sources.networks.studies import write_plan

CUDA = torch.device("cuda")


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (torch.AcceleratorError("CUDA error: out of memory"), True),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"), True),
        (RuntimeError("cuDNN error: CUDNN_STATUS_ALLOC_FAILED"), True),
        (RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"), True),
        (torch.AcceleratorError("CUDA error: device-side assert triggered"), False),
        (ValueError("out of memory"), False),
    ],
    ids=str,
)
def test_which_errors_mean_that_memory_ran_out(error, expected):
    assert is_out_of_memory(error) is expected


@pytest.mark.parametrize(
    ("pool", "is_faulty"),
    [
        (nn.AvgPool2d(3, 1, 1), True),
        (lambda x: functional.avg_pool2d(x, 3, padding=(0, 1)), True),
        (nn.AvgPool2d(2), False),
        (nn.MaxPool2d(3, 1, 1), False),
    ],
)
def test_padded_average_pooling_rules_out_channels_last_on_cuda(pool, is_faulty):
    def forward():
        return pool(torch.ones(1, 2, 4, 4))

    assert device.has_faulty_pooling(CUDA, forward) is is_faulty
    assert not device.has_faulty_pooling(torch.device("cpu"), forward)


def test_examples_that_are_on_a_device_pass_through_pinning():
    batch = [torch.ones(2, device="meta")]
    with pin_only_cpu_tensors():
        assert pin_memory(batch)[0] is batch[0]
    with pytest.raises((RuntimeError, NotImplementedError)):
        pin_memory(batch)


def test_the_gpus_generator_is_seeded_for_building_without_starting_cuda(monkeypatch):
    seeds = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "manual_seed", seeds.append)
    for seed in (0, 0, 1):
        with randomness.seed_cuda_generator(seed, "initial weights"):
            pass
    assert seeds[0] == seeds[1] != seeds[2] and not torch.cuda.is_initialized()


@pytest.mark.parametrize(("workers", "expected"), [(None, "cuda:1"), (2, "cpu")])
def test_the_parent_of_workers_holds_no_gpu(monkeypatch, workers, expected):
    monkeypatch.setattr(preparation, "choose_device", torch.device)
    assert (
        preparation._device_for_main_process(ExecutionOptions(device="cuda:1", workers=workers), keep_runs=False)
        == expected
    )


def test_a_users_file_runs_after_its_gpu_is_selected(tmp_path, monkeypatch):
    (tmp_path / "own.py").write_text("def same(image):\n    return image\n")
    found = prepared(write_plan(tmp_path, conditions={"global": {}, "own": {"transform": "own.py:same"}}))
    events = []

    @contextmanager
    def selecting(gpu):
        events.append(str(gpu))
        yield

    monkeypatch.setattr(cache.torch.cuda, "device", selecting)
    worker = found.inputs.cache
    worker.device, worker.user_code = torch.device("cuda:1"), SimpleNamespace(load_function=events.append)
    with worker.running_user_code(found.design.plan):
        assert events == ["cuda:1", "own.py:same"]
