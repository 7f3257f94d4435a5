import pytest

from hypotest.spec.data import DataOptions, Normalize
from hypotest.spec.errors import InputError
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
    ("options", "message"),
    [
        ({"name": "cifra10"}, 'Did you mean "cifar10"'),
        ({"name": "a.py:load"}, 'function: "a.py:load"'),
        ({"path": "a", "function": "a.py:f"}, "both a path and a function"),
        ({"path": "a", "options": {"n": 1}}, "are for a function"),
        ({"path": "a", "resize": 256}, 'need a "size"'),
        ({"path": "a", "size": (3, 32, 32)}, "not a size"),
        ({"path": "a", "size": (224,), "resize": 64}, "cannot be cropped"),
        ({"path": "a", "channels": 2}, "Write 1 or 3"),
        ({"name": "mnist", "normalize": Normalize(mean=(33,), std=(78,))}, "8-bit pixel levels"),
    ],
)
def test_options_that_cannot_be_met(options, message):
    with pytest.raises(InputError, match=message):
        DataOptions(**options)


def test_the_digest_of_digits_stays_what_locks_hold():
    assert read(name="digits").digest == "cc72a536534021f33d207dbb9d761b134f35af424ad7595b2dc6c1f71f8c4a0d"
