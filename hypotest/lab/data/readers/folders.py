"""Folders of images, one for each class. Classes and images come in the order of torchvision's ImageFolder."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from hypotest.lab.data.labels import numbering
from hypotest.lab.data.naming import SPLIT_WORDS, UNDIVIDED, chosen_splits, split_of
from hypotest.lab.data.parts import Found, Part, Picture
from hypotest.lab.data.pictures import is_picture
from hypotest.lab.data.trees import Name, Tree
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError, suggest
from hypotest.spec.wording import counted, listing

Classes = dict[str, list[Name]]
"""The images of each class, by its name."""

_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".jp2", ".tga"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
    *(".heic", ".heif", ".dcm", ".jxl"),  # not readable; to skip them as stray files would thin out the data
}
_LAYOUT = "Lay the images out as train/CLASS/IMAGE and test/CLASS/IMAGE, or as CLASS/IMAGE."


def is_named(name: Name) -> bool:
    return name.suffix.lower() in _SUFFIXES


def has_classes(tree: Tree) -> bool:
    return len({name.parent for name in _pictures(tree)} - {Name()}) > 1


def read(tree: Tree, options: Data) -> Found:
    if options.image or options.label:
        raise InputError(f"{tree.root} is a folder of images, with no columns to choose.", "Remove image and label.")
    pictures = _pictures(tree)
    layout = _layout(tree, pictures)
    splits, notes = chosen_splits(layout, tree.root, options)
    home, train = layout[splits[0]]
    for folder, own in (layout[split] for split in splits[1:]):
        for label in sorted(own.keys() - train.keys()):
            remedy = suggest(label, sorted(train), "The training split has")
            raise InputError(f'{tree.place(folder)} has the class "{label}", but no training image has.', remedy)
    # An empty folder keeps its number, as under ImageFolder's allow_empty: it is how a subset matches a checkpoint.
    filled = _holding(tree.files)
    empty = sorted({folder.name for folder in tree.folders if folder.parent == home and folder not in filled})
    classes = sorted([*train, *empty])
    notes.append(numbering(classes))
    if empty:
        notes.append(f"Empty folders were numbered as classes: {listing(empty, 4)}.")
    used = {name for _, own in layout.values() for names in own.values() for name in names}
    if stray := [name for name in tree.files if name not in used]:
        kinds = listing(sorted({name.suffix.lower() or "no suffix" for name in stray}), 5)
        notes.append(f"Skipped {counted(len(stray), 'file')} other than images in class folders ({kinds}).")
    parts = [
        part_of(tree, folder, [(name, label) for label in sorted(own) for name in own[label]], classes)
        for folder, own in (layout[split] for split in splits)
    ]
    return Found.of(parts, notes)


def in_classes(pictures: Sequence[Name], folder: Name) -> Classes:
    """The pictures below each of the folder's folders, at any depth."""
    classes: Classes = {}
    depth = len(folder.parts)
    for name in pictures:
        if name.parts[:depth] == folder.parts and len(name.parts) > depth + 1:
            classes.setdefault(name.parts[depth], []).append(name)
    return {label: sorted(names, key=lambda name: (str(name.parent), name.name)) for label, names in classes.items()}


def part_of(tree: Tree, folder: Name, labelled: Sequence[tuple[Name, str]], classes: Sequence[str]) -> Part:
    def pictures() -> Iterator[Picture]:
        return (Picture(tree.place(name), tree.read(name)) for name, _ in labelled)

    numbers = {label: number for number, label in enumerate(classes)}
    return Part(tree.place(folder), pictures, np.array([numbers[label] for _, label in labelled], dtype=np.int64))


def _pictures(tree: Tree) -> list[Name]:
    return [name for name in tree.files if is_named(name) or (not name.suffix and is_picture(tree.read(name, 2**20)))]


def _layout(tree: Tree, pictures: list[Name]) -> dict[str, tuple[Name, Classes]]:
    """For each split that has labels, its folder and its classes."""
    named = {folder for folder in _holding(pictures) if split_of(folder.name)}
    home, classes = _unwrapped(pictures, Name())
    by_class = _splits_within_classes(home, classes)
    if by_class:
        return by_class
    # "train" may also be a class, of vehicles. A split is told by the class folders in it.
    for depth in sorted({len(folder.parts) for folder in named}):
        found = {folder: _unwrapped(pictures, folder) for folder in sorted(named) if len(folder.parts) == depth}
        found = {folder: inner for folder, inner in found.items() if not _are_splits(inner[1])}
        parent = tree.sole([folder.parent for folder, (_, own) in found.items() if len(own) > 1])
        if parent is not None:
            found = {folder: inner for folder, inner in found.items() if folder.parent == parent}
            known = {label for _, own in found.values() if len(own) > 1 for label in own}
            # One folder of an unknown name, such as test/unknown/, is how people pass unlabelled images.
            return _one_each(tree, {folder: inner for folder, inner in found.items() if known & inner[1].keys()})
    if len(classes) < 2 or _are_splits(classes) or all(map(split_of, classes)):
        raise InputError(f"the images in {tree.place(home)} are not sorted into class folders.", _LAYOUT)
    return {split_of(tree.root.name) if _is_plain(tree.root.name) else UNDIVIDED: (home, classes)}


def _holding(files: list[Name]) -> set[Name]:
    return {folder for parent in {name.parent for name in files} for folder in (parent, *parent.parents)}


def _are_splits(names: Iterable[str]) -> bool:
    return len({split_of(name) for name in names if _is_plain(name)}) > 1


def _is_plain(name: str) -> bool:
    return any(name.lower() in words for words in SPLIT_WORDS.values())


def _unwrapped(pictures: list[Name], folder: Name) -> tuple[Name, Classes]:
    """Go down through folders that only wrap the class folders, as unpacking leaves them."""
    classes = in_classes(pictures, folder)
    if len(classes) == 1:
        ((label, inside),) = classes.items()
        if len((inner := _unwrapped(inside, folder / label))[1]) > 1:
            return inner
    return folder, classes


def _splits_within_classes(home: Name, classes: Classes) -> dict[str, tuple[Name, Classes]]:
    """The layout CLASS/train/IMAGE and CLASS/test/IMAGE, if that is the one."""
    layout: dict[str, tuple[Name, Classes]] = {}
    for label, names in classes.items():
        for name in names:
            if len(name.parts) != len(home.parts) + 3 or not _is_plain(name.parent.name) or _is_plain(label):
                return {}
            layout.setdefault(split_of(name.parent.name), (home, {}))[1].setdefault(label, []).append(name)
    return layout


def _one_each(tree: Tree, found: dict[Name, tuple[Name, Classes]]) -> dict[str, tuple[Name, Classes]]:
    layout = {}
    for split in SPLIT_WORDS:
        folders = [folder for folder in found if split_of(folder.name) == split]
        folders = [folder for folder in folders if _is_plain(folder.name)] or folders
        if len(folders) > 1:
            problem = f"{tree.root} has several folders for the {split} split: {listing(folders, 4)}."
            raise InputError(problem, f'Call the one that is meant "{split}", and no other.')
        if folders:
            layout[split] = found[folders[0]]
    return layout
