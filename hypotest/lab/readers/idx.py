"""MNIST's IDX files."""

import gzip
import struct
from pathlib import Path

import numpy as np

from hypotest.lab.data import Arrays


def read_idx(folder: Path) -> tuple[Arrays, Arrays]:
    def arrays(prefix: str) -> Arrays:
        images = gzip.decompress((folder / f"{prefix}-images-idx3-ubyte.gz").read_bytes())
        labels = gzip.decompress((folder / f"{prefix}-labels-idx1-ubyte.gz").read_bytes())
        count, height, width = struct.unpack(">3I", images[4:16])
        pixels = np.frombuffer(images, np.uint8, offset=16).reshape(count, 1, height, width).copy()
        return pixels, np.frombuffer(labels, np.uint8, offset=8).astype(np.int64)

    return arrays("train"), arrays("t10k")
