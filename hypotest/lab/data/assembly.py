"""From what a reader found to a `Dataset`."""

import hashlib
import itertools
import re
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hypotest.lab.data.arrays import prepared
from hypotest.lab.data.dataset import Dataset, Division, Values
from hypotest.lab.data.labels import Numbering, numbers_in
from hypotest.lab.data.parts import Found, GuessedSize, LoneSplit, Part, Tell, UnknownScale
from hypotest.lab.data.pictures import decoded
from hypotest.lab.hub import Repository
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError
from hypotest.spec.wording import counted

TEST_SHARE = 0.2


def assemble(found: Found, options: Data, device: torch.device, tell: Tell, model: Repository | None = None) -> Dataset:
    """`model` is the one whose outputs the labels name."""
    notes, records = list(found.notes), found.records
    vocabulary = outputs = model.config.get_text_config().vocab_size if model and model.is_causal else 0
    division: Division = "given"
    if found.test is None and options.test_share == 1:
        train, test, division = found.train, found.train, "none"
        notes.append("All examples are tested on.")
    elif found.test is None:
        train, test = _divided(found.train, options.test_share or TEST_SHARE, notes, by_class=not vocabulary)
        division = "given" if any(isinstance(note, LoneSplit) for note in notes) else "drawn"
    elif options.test_share:
        problem = f"test_share is for undivided data, but there is a test split: {found.test.place}."
        raise InputError(problem, "Remove test_share.", where=("test_share",))
    else:
        train, test = found.train, found.test
    names = next((note.names for note in notes if isinstance(note, Numbering)), ())
    if model and names and not all(re.fullmatch(r"n\d{8}", name) for name in names):  # ImageNet's sort into place
        known = model.config.id2label
        numbers = np.array(numbers_in(model.written, known, names))
        train, test = (replace(part, labels=numbers[part.labels]) for part in (train, test))
        notes = [note for note in notes if not isinstance(note, Numbering)]
        notes.append("The classes are matched to the model's outputs by their names.")
        names, outputs = tuple(known[output] for output in sorted(known)), len(known)
    _check_labels(train, test, notes, has_known_classes=bool(model))
    values: Values
    if records:
        images, values = (
            [np.asarray(part.images)[... if part.kept is None else part.kept] for part in (train, test)],
            "records",
        )
        starts = [[records.content(number) for number in own[:8]] for own in images]
    else:
        images, values = _images(train, test, options, notes, tell)
        starts = [[example.tobytes() for example in own[:8]] for own in images]
    if found.test and np.array_equal(train.labels, test.labels) and starts[0] == starts[1]:
        division = "same"
        notes.append("The test split appears to be the training split itself.")
    if not images[0].flags.writeable:
        tell("Taking the digest of the data")
    arrays = (images[0], train.labels), (images[1], test.labels)
    data = Dataset.from_arrays(*arrays, device, tuple(map(str, dict.fromkeys(notes))), values)
    return replace(
        data,
        splits={name: replace(split, records=records) for name, split in data.splits.items()},
        has_own_splits=found.test is not None,
        scale=next((note.scale for note in notes if isinstance(note, UnknownScale)), "known"),
        digest=hashlib.sha256((data.digest + records.digest(range(len(records)))).encode()).hexdigest()
        if records
        else data.digest,
        outputs=max(outputs, data.outputs),
        guessed_size=any(isinstance(note, GuessedSize) for note in notes),
        division=division,
        names=names,
        records=records,
        table_digest=records.table_digest() if records else "",
        is_whole=isinstance(train.images, np.ndarray) and train.images.dtype.kind in "iu",
        vocabulary=vocabulary,
        flaws=tuple(found.flaws),
    )


def _divided(whole: Part, share: float, notes: list[str], *, by_class: bool) -> tuple[Part, Part]:
    """Each class gives its share, to the nearest image, and keeps at least one for training."""
    generator = np.random.RandomState(0)  # numpy promises that this generator's stream never changes
    tested, labels = np.zeros(len(whole.labels), dtype=bool), whole.labels if by_class else np.zeros_like(whole.labels)
    for label in np.unique(labels):
        own = np.flatnonzero(labels == label)
        tested[generator.permutation(own)[: min(len(own) - 1, max(1, round(share * len(own))))]] = True
    draw = "A fixed, stratified draw" if by_class else "A fixed draw"
    notes.append(f"{draw} set {tested.sum():,} of {counted(len(tested), 'example')} aside as the test split.")
    return whole.only(~tested), whole.only(tested)


def _check_labels(train: Part, test: Part, notes: list[str], *, has_known_classes: bool) -> None:
    for name, part in (("training", train), ("test", test)):
        if len(part.labels) < 2:
            problem = f"{part.place}: the {name} split has fewer than two examples."
            raise InputError(problem, "Check that the data is complete.")
    if has_known_classes:
        return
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
