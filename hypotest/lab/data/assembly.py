"""From what a reader found to a `Dataset`."""

import dataclasses
import itertools
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hypotest.lab.data.arrays import prepared
from hypotest.lab.data.dataset import Dataset, Division, Values
from hypotest.lab.data.labels import Numbering
from hypotest.lab.data.parts import Found, GuessedSize, LoneSplit, Part, Tell
from hypotest.lab.data.pictures import decoded
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError
from hypotest.spec.wording import counted

TEST_SHARE = 0.2


def assemble(found: Found, options: Data, device: torch.device, tell: Tell) -> Dataset:
    notes = list(found.notes)
    division: Division = "given"
    if found.test is None and options.test_share == 1:
        train, test, division = found.train, found.train, "none"
        notes.append("All examples are tested on.")
    elif found.test is None:
        train, test = _divided(found.train, options.test_share or TEST_SHARE, notes)
        division = "given" if any(isinstance(note, LoneSplit) for note in notes) else "drawn"
    elif options.test_share:
        problem = f"test_share is for undivided data, but there is a test split: {found.test.place}."
        raise InputError(problem, "Remove test_share.", where=("test_share",))
    else:
        train, test = found.train, found.test
    _check_labels(train, test, notes)
    images, values = _images(train, test, options, notes, tell)
    if found.test and np.array_equal(train.labels, test.labels) and np.array_equal(images[0][:8], images[1][:8]):
        division = "same"
        notes.append("The test split appears to be the training split itself.")
    if not images[0].flags.writeable:
        tell("Taking the digest of the data")
    arrays = (images[0], train.labels), (images[1], test.labels)
    return dataclasses.replace(
        Dataset.from_arrays(*arrays, device, tuple(map(str, dict.fromkeys(notes))), values),
        guessed_size=any(isinstance(note, GuessedSize) for note in notes),
        division=division,
        names=next((note.names for note in notes if isinstance(note, Numbering)), ()),
    )


def _divided(whole: Part, share: float, notes: list[str]) -> tuple[Part, Part]:
    """Each class gives its share, to the nearest image, and keeps at least one for training."""
    generator = np.random.RandomState(0)  # numpy promises that this generator's stream never changes
    tested = np.zeros(len(whole.labels), dtype=bool)
    for label in np.unique(whole.labels):
        own = np.flatnonzero(whole.labels == label)
        tested[generator.permutation(own)[: min(len(own) - 1, max(1, round(share * len(own))))]] = True
    notes.append(
        f"A fixed, stratified draw set {tested.sum():,} of {counted(len(tested), 'example')} aside as the test split."
    )
    return whole.only(~tested), whole.only(tested)


def _check_labels(train: Part, test: Part, notes: list[str]) -> None:
    for name, part in (("training", train), ("test", test)):
        if len(part.labels) < 2:
            problem = f"{part.place}: the {name} split has fewer than two images."
            raise InputError(problem, "Check that the data is complete.")
    if len(np.unique(train.labels)) < 2:
        remedy = "Give data of two classes or more. If the wrong column or array was read, name it: label: NAME."
        raise InputError(f"{train.place}: the training split has only one class.", remedy)
    if (lowest := min(train.labels.min(), test.labels.min())) > 0:
        notes.append(f"The labels start at {lowest} and were left so: label k is a network's output k, counted from 0.")


def _images(train: Part, test: Part, options: Data, notes: list[str], tell: Tell) -> tuple[list[NDArray[Any]], Values]:
    first, second = train.images, test.images
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return prepared((train, test), options, notes)
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        raise InputError(f"{test.place}: one split gives PIL images, and the other arrays.", "Transform both alike.")
    count = len(train.labels)
    both = decoded(lambda: itertools.chain(first(), second()), count + len(test.labels), options, notes, tell)
    return [both[:count], both[count:]], "unit"
