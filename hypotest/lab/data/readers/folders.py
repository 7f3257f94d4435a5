"""Read images that are sorted into one folder for each class.

The supported layouts are SPLIT/CLASS/IMAGE, CLASS/SPLIT/IMAGE and CLASS/IMAGE, possibly nested in further folders.
Classes and images are ordered as by torchvision's `ImageFolder`, so that labels match checkpoints trained with it.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hypotest.lab.data.decoding import is_image
from hypotest.lab.data.file_trees import FileTree, TreePath
from hypotest.lab.data.labels import build_class_names_note
from hypotest.lab.data.raw import RawDataset, RawImage, RawSplit
from hypotest.lab.data.split_names import NO_SPLIT, SPLIT_WORDS, choose_splits, find_mentioned_split
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError, suggest_choices
from hypotest.spec.formatting import format_count, format_list
from hypotest.spec.notes import Note

ImagesByClass = dict[str, list[TreePath]]
"""The image files of each class, by class name."""

_IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".jp2", ".tga"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
    # These cannot be decoded. They are listed so that they cause an error instead of being skipped silently.
    *(".heic", ".heif", ".dcm", ".jxl"),
}
_MAX_HEADER_BYTES = 2**20
_LAYOUT_HINT = "Arrange the images as train/CLASS/IMAGE and test/CLASS/IMAGE, or as CLASS/IMAGE."


class _ClassFolders(NamedTuple):
    """A folder that has one subfolder for each class, and the images in those subfolders."""

    parent: TreePath
    images_by_class: ImagesByClass


def has_image_suffix(name: TreePath) -> bool:
    """Return whether the file name has the suffix of an image format."""
    return name.suffix.lower() in _IMAGE_SUFFIXES


def has_class_folders(tree: FileTree) -> bool:
    """Return whether at least two subfolders, at any depth, hold images."""
    return len({name.parent for name in find_image_files(tree)} - {TreePath()}) > 1


def read_image_folders(tree: FileTree, options: DataOptions) -> RawDataset:
    """Read the class folders of the training and the test split, or of data that is not divided into splits."""
    if options.image or options.label:
        raise InputError(
            f'{tree.path} is a folder of images and has no columns, so the options "image" and "label" do not apply.',
            'Remove "image" and "label" from the data options.',
            code="no_columns_to_choose",
        )
    image_files = find_image_files(tree)
    layout = _detect_layout(tree, image_files)
    splits, notes = choose_splits(layout, tree.path, options)
    # The first is the training split, or all of the data if it has no splits.
    classes_parent, training_images_by_class = layout[splits[0]]
    for split in splits[1:]:
        folder, split_images_by_class = layout[split]
        unknown_classes = split_images_by_class.keys() - training_images_by_class.keys()
        if unknown_classes:
            class_name = min(unknown_classes)
            remedy = suggest_choices(class_name, sorted(training_images_by_class), "The training split has the classes")
            raise InputError(
                f'{tree.get_location(folder)} has the class "{class_name}", '
                "which does not occur in the training split.",
                remedy,
                code="class_not_in_training",
            )
    # An empty folder still gets a class number, as with ImageFolder's allow_empty. This lets a subset of the classes
    # keep the labels that a checkpoint expects.
    non_empty_folders = _get_ancestor_folders(tree.files)
    empty_classes = sorted(
        {folder.name for folder in tree.folders if folder.parent == classes_parent and folder not in non_empty_folders}
    )
    class_names = sorted([*training_images_by_class, *empty_classes])
    notes.append(build_class_names_note(class_names))
    if empty_classes:
        notes.append(
            Note(
                "empty_class_folders",
                f"These empty folders were also given class numbers: {format_list(empty_classes, 4)}.",
            )
        )
    files_in_classes: set[TreePath] = set()
    for class_folders in layout.values():
        files_in_classes.update(*class_folders.images_by_class.values())
    skipped_files = [name for name in tree.files if name not in files_in_classes]
    if skipped_files:
        suffixes = format_list(sorted({name.suffix.lower() or "no suffix" for name in skipped_files}), 5)
        notes.append(
            Note(
                "files_skipped",
                "Only images in class folders were read, so hypotest skipped "
                f"{format_count(len(skipped_files), 'file')} ({suffixes}).",
            )
        )
    raw_splits = []
    for split in splits:
        folder, split_images_by_class = layout[split]
        files_with_classes = [
            (name, class_name)
            for class_name in sorted(split_images_by_class)
            for name in split_images_by_class[class_name]
        ]
        raw_splits.append(build_raw_split(tree, folder, files_with_classes, class_names))
    return RawDataset.from_splits(raw_splits, notes)


def group_by_subfolder(image_files: Sequence[TreePath], folder: TreePath) -> ImagesByClass:
    """Group the images below `folder`, at any depth, by the immediate subfolder that contains them."""
    images_by_class: ImagesByClass = {}
    depth = len(folder.parts)
    for name in image_files:
        if name.parts[:depth] == folder.parts and len(name.parts) > depth + 1:
            images_by_class.setdefault(name.parts[depth], []).append(name)
    return {
        class_name: sorted(names, key=lambda name: (str(name.parent), name.name))
        for class_name, names in images_by_class.items()
    }


def build_raw_split(
    tree: FileTree, folder: TreePath, files_with_classes: Sequence[tuple[TreePath, str]], class_names: Sequence[str]
) -> RawSplit:
    """Build a split from pairs of an image file and a class name. `class_names` lists the names in label order."""

    def iter_images() -> Iterator[RawImage]:
        return (RawImage(tree.get_location(name), tree.read(name)) for name, _ in files_with_classes)

    label_by_class_name = {class_name: number for number, class_name in enumerate(class_names)}
    return RawSplit(
        tree.get_location(folder),
        iter_images,
        np.array([label_by_class_name[class_name] for _, class_name in files_with_classes], dtype=np.int64),
    )


def find_image_files(tree: FileTree) -> list[TreePath]:
    """Return the files that have an image suffix, or that have no suffix but begin with an image header."""
    return [
        name
        for name in tree.files
        if has_image_suffix(name) or (not name.suffix and is_image(tree.read(name, _MAX_HEADER_BYTES)))
    ]


def _detect_layout(tree: FileTree, image_files: list[TreePath]) -> dict[str, _ClassFolders]:
    """Return, for each labelled split, the folder that holds its class folders, and its images by class."""
    # `find_mentioned_split` returns the split that a name such as "train_images" indicates. If the name mentions no
    # split or several, it returns `NO_SPLIT`, which is the empty string.
    split_folders = {folder for folder in _get_ancestor_folders(image_files) if find_mentioned_split(folder.name)}
    classes_parent, images_by_class = _skip_wrapper_folders(image_files, TreePath())
    class_first_layout = _detect_class_first_layout(classes_parent, images_by_class)
    if class_first_layout:
        return class_first_layout
    # "train" can also be a class of vehicles, so a folder counts as a split only if it has class folders inside.
    for depth in sorted({len(folder.parts) for folder in split_folders}):
        folders_at_depth = [folder for folder in sorted(split_folders) if len(folder.parts) == depth]
        labelled_splits = _find_labelled_splits(tree, image_files, folders_at_depth)
        if labelled_splits:
            return _choose_folder_per_split(tree, labelled_splits)
    if (
        len(images_by_class) < 2
        or _names_several_splits(images_by_class)
        or all(map(find_mentioned_split, images_by_class))
    ):
        raise InputError(
            f"the images in {tree.get_location(classes_parent)} are not sorted into class folders.",
            _LAYOUT_HINT,
            code="no_class_folders",
        )
    # There are no split folders, but the data's own folder may be named for a split.
    split = find_mentioned_split(tree.path.name) if _is_split_word(tree.path.name) else NO_SPLIT
    return {split: _ClassFolders(classes_parent, images_by_class)}


def _find_labelled_splits(
    tree: FileTree, image_files: list[TreePath], split_folders: list[TreePath]
) -> dict[TreePath, _ClassFolders]:
    """Return those of the folders that are named like splits and really contain class folders.

    Raises:
        InputError: If such folders have different parents, and so belong to different data sets.
    """
    candidates = {}
    for folder in split_folders:
        contents = _skip_wrapper_folders(image_files, folder)
        if not _names_several_splits(contents.images_by_class):
            candidates[folder] = contents
    with_several_classes = [folder for folder, contents in candidates.items() if len(contents.images_by_class) > 1]
    # This is the parent that those folders share, or None if there are none. It raises if their parents differ.
    data_folder = tree.get_single_folder([folder.parent for folder in with_several_classes])
    class_names = {class_name for folder in with_several_classes for class_name in candidates[folder].images_by_class}
    # A split whose only subfolder is not one of these classes, such as test/unknown/, holds unlabelled images.
    return {
        folder: contents
        for folder, contents in candidates.items()
        if folder.parent == data_folder and class_names & contents.images_by_class.keys()
    }


def _get_ancestor_folders(files: list[TreePath]) -> set[TreePath]:
    """Return every folder that contains one of the files, at any depth."""
    return {folder for parent in {name.parent for name in files} for folder in (parent, *parent.parents)}


def _names_several_splits(names: Iterable[str]) -> bool:
    """Return whether the names include those of at least two different splits."""
    return len({find_mentioned_split(name) for name in names if _is_split_word(name)}) > 1


def _is_split_word(name: str) -> bool:
    """Return whether the name is exactly a word for a split, such as "val" but not "val_images"."""
    return any(name.lower() in words for words in SPLIT_WORDS.values())


def _skip_wrapper_folders(image_files: list[TreePath], folder: TreePath) -> _ClassFolders:
    """Find the class folders below `folder`, skipping any folders that only wrap them.

    In train/images/cat/1.png, for example, "images" is a wrapper if it is the only folder in "train".
    """
    images_by_class = group_by_subfolder(image_files, folder)
    if len(images_by_class) == 1:
        subfolder, inner_files = next(iter(images_by_class.items()))
        inner = _skip_wrapper_folders(inner_files, folder / subfolder)
        if len(inner.images_by_class) > 1:
            return inner
    return _ClassFolders(folder, images_by_class)


def _detect_class_first_layout(classes_parent: TreePath, images_by_class: ImagesByClass) -> dict[str, _ClassFolders]:
    """Return the splits if the layout is CLASS/SPLIT/IMAGE, and otherwise an empty dict."""
    layout: dict[str, _ClassFolders] = {}
    for class_name, names in images_by_class.items():
        for name in names:
            if (
                len(name.parts) != len(classes_parent.parts) + 3  # CLASS, SPLIT and IMAGE.
                or not _is_split_word(name.parent.name)
                or _is_split_word(class_name)
            ):
                return {}
            _, split_images_by_class = layout.setdefault(
                find_mentioned_split(name.parent.name), _ClassFolders(classes_parent, {})
            )
            split_images_by_class.setdefault(class_name, []).append(name)
    return layout


def _choose_folder_per_split(tree: FileTree, candidates: dict[TreePath, _ClassFolders]) -> dict[str, _ClassFolders]:
    """Choose one folder for each split, preferring "val" to "val_images". Raise `InputError` if that is ambiguous."""
    layout = {}
    for split in SPLIT_WORDS:
        folders = [folder for folder in candidates if find_mentioned_split(folder.name) == split]
        folders = [folder for folder in folders if _is_split_word(folder.name)] or folders
        if len(folders) > 1:
            raise InputError(
                f"{tree.path} has several folders for the {split} split: {format_list(folders, 4)}.",
                f'Name the folder that you want "{split}", and rename or move the others.',
                code="ambiguous_split_folders",
            )
        if folders:
            layout[split] = candidates[folders[0]]
    return layout
