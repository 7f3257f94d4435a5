"""Reading the data that a plan names."""

from collections.abc import Callable

import torch

from hypotest.lab.data import Dataset
from hypotest.lab.functions import Code, Locate
from hypotest.lab.readers.digits import read_digits
from hypotest.lab.readers.idx import read_idx
from hypotest.lab.readers.parquet import read_parquet
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError


def read_data(
    options: Data, locate: Locate, code: Code, device: torch.device, tell: Callable[[str], None] = lambda text: None
) -> Dataset:
    if options.well_known == "digits":
        return Dataset.from_arrays(*read_digits(), device)
    if options.path is None:
        raise InputError("this release cannot read that data.", "Give a path.")
    path = locate(options.path)
    if (path / "train-images-idx3-ubyte.gz").exists():
        return Dataset.from_arrays(*read_idx(path), device)
    return Dataset.from_arrays(*read_parquet(path, options.image, options.label), device)


def absent(options: Data, locate: Locate) -> str | None:
    """What is missing, or None if the data can be read without a download."""
    return str(locate(options.path)) if options.path and not locate(options.path).exists() else None
