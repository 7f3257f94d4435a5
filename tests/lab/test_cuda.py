"""Run the checks of a GPU against the CPU. They are skipped where there is no CUDA device."""

import pytest
import torch

from tests.lab.cuda_checks import CHECKS


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("name", CHECKS)
def test_on_cuda(name):
    CHECKS[name](torch.device("cuda:0"))
