"""Tiny-ImageNet: class folders for training, and a list of the validation images' classes."""

import re

from hypotest.files import decode
from hypotest.lab.data.parts import Found
from hypotest.lab.data.readers.folders import in_classes, is_named, part_of
from hypotest.lab.data.trees import Name, Tree
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError

_ANNOTATIONS = "val_annotations.txt"
_REMEDY = "Unpack the whole archive again. Each line gives an image's name and then its class."


def find(tree: Tree) -> list[Name]:
    return [name.parents[1] for name in tree.files if name.parts[-2:] == ("val", _ANNOTATIONS)]


def read(tree: Tree, folder: Name, options: Data) -> Found:
    pictures = [name for name in tree.files if is_named(name)]
    train = in_classes(pictures, folder / "train")
    if not train:
        raise InputError(f"{tree.place(folder / 'train')} has no class folders.", "Unpack the whole archive again.")
    # People often sort the validation images into class folders, so they are looked for anywhere below val/.
    listed, found = folder / "val" / _ANNOTATIONS, {}
    for name in pictures:
        if name.is_relative_to(listed.parent):
            found[name.name] = name
    test: dict[str, tuple[Name, str]] = {}
    for number, line in enumerate(decode(tree.read(listed)).splitlines(), 1):
        file, label, *_ = [*re.findall(r"[^\s,;\"']+", line), "", ""]
        is_heading = not test and not is_named(Name(file))
        if not file or is_heading:
            continue
        place = f"{tree.place(listed)}:{number}"
        if file not in found:
            raise InputError(f"{place}: there is no image {file}.", _REMEDY)
        if label not in train:
            raise InputError(f'{place}: "{label}" is not a class of the training split.', _REMEDY)
        if test.setdefault(file, (found[file], label))[1] != label:
            raise InputError(f"{place}: {file} already has another class.", _REMEDY)
    if unlisted := sorted(found.keys() - test.keys()):
        raise InputError(f"{tree.place(listed)} gives no class for {unlisted[0]}.", _REMEDY)
    classes = sorted(train)
    notes = [
        "Tiny-ImageNet's validation split serves as the test split, since its test images have no labels.",
        "The classes are numbered in the sorted order of their WordNet ids, not in that of wnids.txt.",
    ]
    return Found(
        part_of(tree, folder / "train", [(name, label) for label in classes for name in train[label]], classes),
        part_of(tree, listed.parent, [test[file] for file in sorted(test)], classes),
        notes,
    )
