import pytest

from hypotest.spec.data import DataOptions, Normalize
from tests.checks import raises
from tests.lab.data.files import read


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ({"name": "CIFAR-10"}, {"name": "cifar10", "normalize": "none"}, True),
        ({"path": "a", "name": "mine", "size": (8,)}, {"path": "a", "size": (8, 8)}, True),
        ({"name": "cifar100"}, {"name": "cifar100", "label": "coarse"}, False),
        ({"path": "a"}, {"path": "a", "test_share": 0.5}, False),
        ({"function": "a.py:f", "options": {"n": [1]}}, {"function": "a.py:f", "options": {"n": [2]}}, False),
    ],
)
def test_the_source_is_what_decides_the_images_and_labels(first, second, same):
    assert (len({DataOptions(**first).content_key, DataOptions(**second).content_key}) == 1) == same


@pytest.mark.parametrize(
    ("options", "code", "facts"),
    [
        ({"name": "cifra10"}, "unknown_dataset", ['"cifar10"']),
        ({"name": "a.py:load"}, "unknown_dataset", ['function: "a.py:load"']),
        ({"path": "a", "function": "a.py:f"}, "data_path_and_function", []),
        ({"path": "a", "options": {"n": 1}}, "option_has_no_effect", ['"options"']),
        ({"path": "a", "resize": 256}, "resize_without_size", ['"size"']),
        ({"path": "a", "size": (3, 32, 32)}, "invalid_image_size", []),
        ({"path": "a", "size": (224,), "resize": 64}, "resize_out_of_range", []),
        ({"path": "a", "channels": 2}, "invalid_channel_count", ["1 or 3"]),
        ({"name": "mnist", "normalize": Normalize(mean=(33,), std=(78,))}, "normalize_in_pixel_levels", []),
    ],
)
def test_options_that_cannot_be_met(options, code, facts):
    with raises(code, *facts):
        DataOptions(**options)


def test_the_digest_of_digits_stays_what_locks_hold():
    assert read(name="digits").digest == "cc72a536534021f33d207dbb9d761b134f35af424ad7595b2dc6c1f71f8c4a0d"
