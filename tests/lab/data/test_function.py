import random
import re

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from tests.checks import find_note, raises
from tests.lab.data.files import assert_holds, get_split_arrays, make_random_splits, read

ARRAYS = make_random_splits((3, 5, 6))
PRELUDE = """
import numpy as np, torch
from PIL import Image
from torch.utils.data import *
from tests.lab.data.files import make_random_splits

ARRAYS = make_random_splits((3, 5, 6))
train, test = (TensorDataset(*map(torch.tensor, split)) for split in ARRAYS)

class Mapped(Dataset):
    def __init__(self, inner, change): self.inner, self.change = inner, change
    def __len__(self): return len(self.inner)
    def __getitem__(self, index): return self.change(*self.inner[index])

class Stream(IterableDataset):
    def __init__(self, inner): self.items = iter([inner[index] for index in range(len(inner))])
    def __iter__(self): return self.items

def both(change): return Mapped(train, change), Mapped(test, change)
def pil(x, y): return Image.fromarray(x.permute(1, 2, 0).numpy()), int(y)
def load(step=1): return """


def returning(folder, expression, **options):
    (folder / "mine.py").write_text(PRELUDE + expression)
    return read(function=f"{folder}/mine.py:load", **options)


@pytest.mark.parametrize(
    "expression",
    [
        "train, test",
        "ARRAYS",
        "{'val': train, 'test': test, 'train': train}",
        "{'train': list(train), 'validation': list(test)}",
        "DataLoader(train, 3, shuffle=True, drop_last=True), DataLoader(test)",
        "both(pil)",
        "[Stream(each) for each in both(pil)]",
        "Stream(train), Stream(test)",
        "both(lambda x, y: (x.permute(1, 2, 0).double().requires_grad_(), torch.eye(3)[y], 'more'))",
        "both(lambda x, y: (x.numpy(), 'abc'[y]))",
        "both(lambda x, y: {'pixel_values': x.bfloat16(), 'label': y})",
    ],
)
def test_what_a_function_may_return(tmp_path, expression):
    assert_holds(returning(tmp_path, expression), ARRAYS)


def test_options_reach_the_function(tmp_path):
    data = returning(tmp_path, "Subset(train, range(0, 10, step)), test", options={"step": 2})
    assert_holds(data, [(ARRAYS[0][0][::2], ARRAYS[0][1][::2]), ARRAYS[1]])


@pytest.mark.parametrize(
    ("change", "options", "shape", "values"),
    [
        ("x[0, 0] * 9.0", {}, (6,), "any_range"),
        ("x[0] / 99 - 1", {}, (5, 6), "normalized"),
        ("x[0]", {}, (1, 5, 6), "zero_to_one"),
        ("x[0] / 255", {"channels": 1}, (1, 5, 6), "zero_to_one"),
        ("x[None] / 255", {}, (1, 3, 5, 6), "zero_to_one"),
        ("(x / 255 - 0.5) / 0.25", {}, (3, 5, 6), "normalized"),
    ],
)
def test_tables_sequences_and_volumes(tmp_path, change, options, shape, values):
    data = returning(tmp_path, f"both(lambda x, y: ({change}, y))", **options)
    assert (data.shape, data.value_kind, len(data.resolve_normalization(None).mean)) == (shape, values, shape[0])


def test_a_dataset_that_normalises_reaches_the_network_as_it_is(tmp_path):
    data = returning(tmp_path, "both(lambda x, y: ((x / 255 - 0.5) / 0.25, y))")
    assert_allclose(get_split_arrays(data)[0][0], (ARRAYS[0][0] / 255 - 0.5) / 0.25, atol=1e-6)
    assert (data.resolve_normalization(None).mean, data.resolve_normalization(None).std) == ((0, 0, 0), (1, 1, 1))


@pytest.mark.parametrize("expression", ["train", "ARRAYS[0]", "Mapped(train, pil)"])
def test_one_dataset_is_divided(tmp_path, expression):
    find_note(returning(tmp_path, expression).notes, "test_split_drawn", "3 of 10")


def test_a_random_split_is_the_same_in_every_run_and_leaves_the_generators_alone(tmp_path):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    digests = set()
    with torch.random.fork_rng(devices=[]):
        for seed in (1, 2):
            torch.manual_seed(seed)
            before = states()
            digests.add(returning(tmp_path, "random_split(train, [7, 3])").digest)
            assert states() == before
    assert len(digests) == 1


BROKEN = [
    ("None", "not_a_dataset", ["mine.py:load", "NoneType"]),
    ("train, test, test", "ambiguous_test_split", ["3 values"]),
    ("{'a': train}", "ambiguous_split_keys", ["keys a"]),
    ("train, []", "empty_data", ["test split"]),
    (
        "train, DataLoader(train, sampler=SubsetRandomSampler([1, 2]))",
        "loader_changes_data",
        ["test split", "sampler", "Subset"],
    ),
    ("both(lambda x, y: x)", "invalid_dataset_item", ["train split", "row 1"]),
    ("both(lambda x, y: ('a.png', y))", "invalid_image_type", ["row 1"]),
    ("both(lambda x, y: {'picture': x, 'label': y})", "ambiguous_column", ["picture, label"]),
    (
        "both(lambda x, y: (x.flip(2) if torch.rand(1) < 0.5 else x, y))",
        "random_dataset",
        [],
    ),
    (
        "both(lambda x, y: (x[:, : 2 + y], y))",
        "inconsistent_images",
        [re.compile(r"row \d"), re.compile(r"uint8 \(3, \d, 6\)")],
    ),
    ("both(lambda x, y: 1 / 0)", "user_code_failed", ["train split", re.compile(r"mine.py:\d+"), "ZeroDivisionError"]),
    ("train, Mapped(test, pil)", "split_format_mismatch", ["PIL"]),
]


@pytest.mark.parametrize(("expression", "code", "facts"), BROKEN, ids=range(len(BROKEN)))
def test_broken_functions(tmp_path, expression, code, facts):
    with raises(code, *facts) as caught:
        returning(tmp_path, expression)
    assert caught.value.remedy
