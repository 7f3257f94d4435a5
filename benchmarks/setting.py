"""The options that the benchmarks of the engine have in common. With made-up data they need torch and NumPy alone."""

import argparse
from pathlib import Path

import torch

from hypotest.lab.data.dataset import Dataset
from hypotest.lab.device import choose_device
from hypotest.selfcheck.fixtures import NO_USER_CODE
from hypotest.spec.data import DataOptions


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", type=choose_device, default="auto")
    return parser


def read(path: str, device: torch.device) -> Dataset:
    from hypotest.lab.data.loading import load_dataset

    return load_dataset(DataOptions(path=path), Path, NO_USER_CODE, device)
