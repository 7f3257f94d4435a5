"""Read scikit-learn's handwritten digits, the only data set that needs neither files nor a download."""

import numpy as np

from hypotest.lab.data.dataset import LabelledArrays


def read_digits() -> tuple[LabelledArrays, LabelledArrays]:
    """Return the UCI digits (8x8 pixels) in a fixed, stratified split of 1,200 training and 597 test images."""
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)  # The grey levels run from 0 to 16.
    labels = digits.target.astype(np.int64)
    train, test = train_test_split(np.arange(len(labels)), train_size=1200, stratify=labels, random_state=0)
    train, test = np.sort(train), np.sort(test)
    return (images[train], labels[train]), (images[test], labels[test])
