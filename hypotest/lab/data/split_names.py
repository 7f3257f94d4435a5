"""Recognise splits from the names of files, folders, arrays and keys, and choose which splits to use."""

import re
from collections.abc import Collection

from hypotest.lab.data.raw import HeldOutSplitNote
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError
from hypotest.spec.notes import Note

# The words by which a name can indicate each split. "t10k" is what the MNIST files call their test set.
SPLIT_WORDS = {
    "train": ("train", "training"),
    "test": ("test", "testing", "t10k"),
    "validation": ("validation", "valid", "val", "dev", "eval"),
}
NO_SPLIT = ""
"""The split name of data whose name does not indicate a split."""

# The usual names of the arrays or keys that hold the inputs, and of those that hold the labels.
IMAGE_NAMES = ("x", "image", "images", "img", "imgs", "pixel_values", "data", "input", "inputs", "features")
LABEL_NAMES = ("y", "label", "labels", "fine_label", "fine_labels", "target", "targets", "class")


def split_into_words(name: str) -> list[str]:
    """Return the lower-case words of a name. `x_train`, `trainX` and `Xtrain` all have the words "x" and "train"."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()
    # A word is "t10k", or an "x" or "y" directly before a split's name, or any other sequence of letters.
    return re.findall(r"t10k|\b[xy](?=train|test|val)|[a-z]+", spaced)


def find_split_names(name: str) -> list[str]:
    """Return every split that a name mentions, out of "train", "test" and "validation"."""
    words = set(split_into_words(name))
    words |= {word.removesuffix("set").removesuffix("data") for word in words}  # As in "trainset".
    return [split for split, names in SPLIT_WORDS.items() if words & set(names)]


def find_mentioned_split(name: str) -> str:
    """Return the split that a name indicates, or `NO_SPLIT` if it mentions none or several (`train_test.npz`)."""
    splits = find_split_names(name)
    return splits[0] if len(splits) == 1 else NO_SPLIT


def choose_splits(available: Collection[str], location: object, options: DataOptions) -> tuple[list[str], list[Note]]:
    """Choose which of the available splits to read.

    The validation split is used for testing if there is no test split. Data without named splits is read as a whole.

    If the data has only one named split, such as "train", the user may have forgotten the other. The one split
    is therefore divided into a training and a test split only if the plan asks for that with `test_share`.

    Args:
        available: The splits that were found.
        location: Where they were found, for error messages.
        options: The plan's data options.

    Returns:
        The training and the test split, or else the one split that is to be divided, and notes on the choice.

    Raises:
        InputError: If the training or the test split is missing and the plan does not set `test_share`.
    """
    # The order is train, test, validation, so the first two are the ones to train and to test on.
    named_splits = [split for split in SPLIT_WORDS if split in available]
    if not named_splits:
        return [NO_SPLIT], []
    if "train" in named_splits and len(named_splits) > 1:
        notes = (
            []
            if "test" in named_splits
            else [Note("validation_as_test", "The validation split is used as the test split.")]
        )
        return named_splits[:2], notes
    if options.test_share is None:
        missing_split, suggested_share = ("test", 0.2) if "train" in named_splits else ("training", 0.8)
        raise InputError(
            f"{location} has no labelled {missing_split} split.",
            f'Add that split, or set "path" to the folder that contains both splits. Or divide the {named_splits[0]} '
            f"split with data: {{..., test_share: {suggested_share}}}, which uses that fraction for testing, and the "
            "rest for training and for estimating BatchNorm statistics.",
            code="missing_split",
        )
    # A `HeldOutSplitNote` marks that the training examples, too, come from the data's test or validation split.
    note_type = Note if "train" in named_splits else HeldOutSplitNote
    text = f"Only the data's {named_splits[0]} split was read."
    return named_splits[:1], [note_type("single_split_read", text)]
