import numpy as np
import pytest
from sklearn.datasets import load_digits

from hypotest.lab.data.dataset import Dataset
from hypotest.lab.data.readers.digits import read_digits
from hypotest.spec.data import Normalize
from tests.lab.toys import CPU, toy_arrays, toy_data


def test_digits_is_a_stratified_partition_of_scikit_learns_images():
    def rows(images, labels):
        return np.column_stack([images.reshape(-1, 64), labels]).tolist()

    digits, (train, test) = load_digits(), read_digits()
    assert (train[0].shape, test[0].shape) == ((1200, 1, 8, 8), (597, 1, 8, 8))
    assert sorted(rows(*train) + rows(*test)) == sorted(rows(digits.images / 16, digits.target))
    assert np.abs(np.bincount(train[1]) - np.bincount(digits.target) * 1200 / 1797).max() < 1


@pytest.mark.parametrize("eight_bit", [True, False])
def test_normalisation_defaults_to_the_training_splits_moments(eight_bit):
    images, labels = toy_arrays(0)
    images[:, 2] = 77
    pixels = images / 255
    train = images if eight_bit else pixels.astype(np.float32)
    found = Dataset.from_arrays((train, labels), toy_arrays(1), CPU).resolve_normalization(None)
    assert found.mean == pytest.approx(pixels.mean(axis=(0, 2, 3)))
    assert found.std == pytest.approx([*pixels.std(axis=(0, 2, 3))[:2], 1])  # a constant channel is left unscaled


def test_one_given_value_serves_all_channels():
    found = toy_data().resolve_normalization(Normalize(mean=(0.5,), std=(0.1, 0.2, 0.3)))
    assert found == Normalize(mean=(0.5, 0.5, 0.5), std=(0.1, 0.2, 0.3))


@pytest.mark.parametrize("part", range(4))
def test_the_digest_covers_every_image_and_label(part):
    arrays = [*toy_arrays(0), *toy_arrays(1)]
    assert Dataset.from_arrays(arrays[:2], arrays[2:], CPU).digest == toy_data().digest
    arrays[part].flat[-1] ^= 1
    assert Dataset.from_arrays(arrays[:2], arrays[2:], CPU).digest != toy_data().digest
