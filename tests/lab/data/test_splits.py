import itertools

import numpy as np
import pytest
import torch

from hypotest.lab.data.dataset import Dataset
from hypotest.lab.data.splits import select_split
from hypotest.spec.splits import SplitSelection
from tests.lab.toys import CPU, toy_data


def ids(data, *steps):
    name = "test"
    for step in steps:
        name = SplitSelection(of="any", **step).canonical_name(name)
    return select_split(data, name).ids.tolist()


def test_classes_and_except_pick_by_label_and_keep_the_order():
    data = toy_data()
    labels = data.splits["test"].labels.tolist()
    assert ids(data, {"classes": (4, 0)}) == [i for i, label in enumerate(labels) if label in (0, 4)]
    assert ids(data, {"except_": (4, 0)}) == [i for i, label in enumerate(labels) if label not in (0, 4)]
    chosen = select_split(data, "test/classes 2")
    assert torch.equal(
        chosen.inputs(torch.arange(16)), data.splits["test"].stored_inputs[torch.tensor(labels) == 2] / 255
    )


@pytest.mark.parametrize("cuts", [(0, 0.2, 1), (0, 1 / 3, 0.5, 0.9, 1)])
def test_parts_divide_a_split_and_each_of_its_classes(cuts):
    data = toy_data()
    labels = data.splits["test"].labels
    parts = {part: ids(data, {"part": part}) for part in itertools.pairwise(cuts)}
    assert sorted(i for part in parts.values() for i in part) == list(range(61))
    for (low, high), part in parts.items():
        assert ((labels[part].bincount(minlength=6) - (high - low) * labels.bincount()).abs() < 1).all()


def test_a_part_is_no_run_of_neighbours():
    data = toy_data(sizes={0: 500, 1: 500})
    part = ids(data, {"part": (0, 0.2)})
    assert len(part) == 200
    assert 400 < sum(part) / 200 < 600


def test_a_part_has_its_share_of_classes_with_one_image_each():
    arrays = np.zeros((500, 1, 1, 1), np.uint8), np.arange(500)
    assert 70 < len(ids(Dataset.from_arrays(arrays, arrays, CPU), {"part": (0, 0.2)})) < 130


def test_classes_and_parts_may_be_taken_in_either_order():
    data, part, classes = toy_data(), {"part": (0.2, 0.7)}, {"classes": (1, 5)}
    assert ids(data, part, classes) == ids(data, classes, part) == ids(data, part | classes)


def test_a_part_of_a_part_lies_within_it():
    data = toy_data(sizes={0: 100, 1: 100})
    inner = ids(data, {"part": (0.5, 1)}, {"part": (0, 0.1)})
    assert len(inner) == 10
    assert set(inner) < set(ids(data, {"part": (0.5, 1)}))
