"""Which split a file, folder, array or key is named for, and which splits are used."""

import re
from collections.abc import Collection

from hypotest.lab.data.parts import LoneSplit
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError

SPLIT_WORDS = {
    "train": ("train", "training"),
    "test": ("test", "testing", "t10k"),
    "validation": ("validation", "valid", "val", "dev", "eval"),
}
UNDIVIDED = ""
"""Stands for the split of data that is named for none."""

IMAGE_NAMES = ("x", "image", "images", "img", "imgs", "pixel_values", "data", "input", "inputs", "features")
LABEL_NAMES = ("y", "label", "labels", "fine_label", "fine_labels", "target", "targets", "class")


def words_of(name: str) -> list[str]:
    """`x_train`, `trainX` and `Xtrain` all have the words x and train."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return re.findall(r"t10k|\b[xy](?=train|test|val)|[a-z]+", spaced)


def splits_in(name: str) -> list[str]:
    words = set(words_of(name))
    words |= {word.removesuffix("set").removesuffix("data") for word in words}
    return [split for split, names in SPLIT_WORDS.items() if words & set(names)]


def split_of(name: str) -> str:
    """`UNDIVIDED` for a name such as `train_test.npz` too."""
    splits = splits_in(name)
    return splits[0] if len(splits) == 1 else UNDIVIDED


def chosen_splits(present: Collection[str], place: object, options: Data) -> tuple[list[str], list[str]]:
    """The training and the test split, or else the one that is to be divided; and notes on the choice.

    A lone split with a name is divided only when the plan says so: its partner may just be missing.
    """
    named = [split for split in SPLIT_WORDS if split in present]
    if not named:
        return [UNDIVIDED], []
    if "train" in named and len(named) > 1:
        return named[:2], [] if "test" in named else ["The validation split serves as the test split."]
    if options.test_share is None:
        lacking, share = ("test", 0.2) if "train" in named else ("training", 0.8)
        raise InputError(
            f"{place} has no labelled {lacking} split.",
            f"Add it, or give the folder that holds both. Or divide the {named[0]} split with "
            f"data: {{..., test_share: {share}}}: the rest is used for training and for class statistics.",
        )
    note = f"Only the data's own {named[0]} split was read."
    return named[:1], [note if "train" in named else LoneSplit(note)]
