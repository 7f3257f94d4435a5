"""Read Tiny-ImageNet, which has class folders for training and an annotation file for the validation images."""

import re

from hypotest.files import decode
from hypotest.lab.data.parts import Found
from hypotest.lab.data.readers.folders import in_classes, is_named, part_of
from hypotest.lab.data.trees import Name, Tree
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError

_ANNOTATIONS_FILE = "val_annotations.txt"
_REMEDY = "Unpack the whole archive again. Each line gives an image's name and then its class."


def find(tree: Tree) -> list[Name]:
    """Return the folders that contain val/val_annotations.txt."""
    return [name.parents[1] for name in tree.files if name.parts[-2:] == ("val", _ANNOTATIONS_FILE)]


def read(tree: Tree, folder: Name, options: Data) -> Found:
    """Read the training split, and the validation split as the test split, since the test images have no labels."""
    image_files = [name for name in tree.files if is_named(name)]
    train = in_classes(image_files, folder / "train")
    if not train:
        raise InputError(f"{tree.place(folder / 'train')} has no class folders.", "Unpack the whole archive again.")
    # People often sort the validation images into class folders, so they are looked for anywhere below val/.
    annotations = folder / "val" / _ANNOTATIONS_FILE
    validation_files = {}
    for name in image_files:
        if name.is_relative_to(annotations.parent):
            validation_files[name.name] = name
    test: dict[str, tuple[Name, str]] = {}
    for number, line in enumerate(decode(tree.read(annotations)).splitlines(), 1):
        fields = re.findall(r"[^\s,;\"']+", line)
        file = fields[0] if fields else ""
        label = fields[1] if len(fields) > 1 else ""
        is_header = not test and not is_named(Name(file))
        if not file or is_header:
            continue
        location = f"{tree.place(annotations)}:{number}"
        if file not in validation_files:
            raise InputError(f"{location}: there is no image {file}.", _REMEDY)
        if label not in train:
            raise InputError(f'{location}: "{label}" is not a class of the training split.', _REMEDY)
        _, first_label = test.setdefault(file, (validation_files[file], label))
        if first_label != label:
            raise InputError(f"{location}: {file} already has another class.", _REMEDY)
    unlisted = sorted(validation_files.keys() - test.keys())
    if unlisted:
        raise InputError(f"{tree.place(annotations)} gives no class for {unlisted[0]}.", _REMEDY)
    classes = sorted(train)
    notes = [
        "Tiny-ImageNet's validation split serves as the test split, since its test images have no labels.",
        "The classes are numbered in the sorted order of their WordNet ids, not in that of wnids.txt.",
    ]
    return Found(
        part_of(tree, folder / "train", [(name, label) for label in classes for name in train[label]], classes),
        part_of(tree, annotations.parent, [test[file] for file in sorted(test)], classes),
        notes,
    )
