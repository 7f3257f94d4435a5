"""Read images that are sorted into one folder for each class.

The supported layouts are SPLIT/CLASS/IMAGE, CLASS/SPLIT/IMAGE and CLASS/IMAGE, possibly inside wrapper folders. Classes
and images are ordered as by torchvision's `ImageFolder`, so that labels match checkpoints trained with it.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from hypotest.lab.data.decoding import is_image
from hypotest.lab.data.file_trees import FileTree, TreePath
from hypotest.lab.data.labels import build_class_names_note
from hypotest.lab.data.raw import RawDataset, RawImage, RawSplit
from hypotest.lab.data.split_names import NO_SPLIT, SPLIT_WORDS, choose_splits, infer_split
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
_LAYOUT_HINT = "Lay the images out as train/CLASS/IMAGE and test/CLASS/IMAGE, or as CLASS/IMAGE."


def has_image_suffix(name: TreePath) -> bool:
    """Return whether the file name has the suffix of an image format."""
    return name.suffix.lower() in _IMAGE_SUFFIXES


def has_class_folders(tree: FileTree) -> bool:
    """Return whether at least two folders below the root hold images."""
    return len({name.parent for name in _find_image_files(tree)} - {TreePath()}) > 1


def read_image_folders(tree: FileTree, options: DataOptions) -> RawDataset:
    """Read the class folders of the training and the test split, or of undivided data."""
    if options.image or options.label:
        raise InputError(
            f"{tree.root} is a folder of images, with no columns to choose.",
            "Remove image and label.",
            code="no_columns_to_choose",
        )
    image_files = _find_image_files(tree)
    layout = _detect_layout(tree, image_files)
    splits, notes = choose_splits(layout, tree.root, options)
    # The first split is for training, or is the undivided data. `class_root` holds its class folders.
    class_root, train = layout[splits[0]]
    for split in splits[1:]:
        folder, split_classes = layout[split]
        unknown_classes = split_classes.keys() - train.keys()
        if unknown_classes:
            label = min(unknown_classes)
            remedy = suggest_choices(label, sorted(train), "The training split has")
            raise InputError(
                f'{tree.get_location(folder)} has the class "{label}", but no training image has.',
                remedy,
                code="class_not_in_training",
            )
    # An empty folder still gets a class number, as with ImageFolder's allow_empty. This lets a subset of the classes
    # keep the labels that a checkpoint expects.
    non_empty_folders = _get_ancestor_folders(tree.files)
    empty_classes = sorted(
        {folder.name for folder in tree.folders if folder.parent == class_root and folder not in non_empty_folders}
    )
    classes = sorted([*train, *empty_classes])
    notes.append(build_class_names_note(classes))
    if empty_classes:
        notes.append(
            Note("empty_class_folders", f"Empty folders were numbered as classes: {format_list(empty_classes, 4)}.")
        )
    used: set[TreePath] = set()
    for _, split_classes in layout.values():
        used.update(*split_classes.values())
    stray = [name for name in tree.files if name not in used]
    if stray:
        suffixes = format_list(sorted({name.suffix.lower() or "no suffix" for name in stray}), 5)
        notes.append(
            Note(
                "files_skipped",
                f"Skipped {format_count(len(stray), 'file')} other than images in class folders ({suffixes}).",
            )
        )
    raw_splits = []
    for split in splits:
        folder, split_classes = layout[split]
        labelled = [(name, label) for label in sorted(split_classes) for name in split_classes[label]]
        raw_splits.append(build_raw_split(tree, folder, labelled, classes))
    return RawDataset.from_splits(raw_splits, notes)


def group_by_subfolder(image_files: Sequence[TreePath], folder: TreePath) -> ImagesByClass:
    """Group the images below `folder`, at any depth, by the immediate subfolder that contains them."""
    classes: ImagesByClass = {}
    depth = len(folder.parts)
    for name in image_files:
        if name.parts[:depth] == folder.parts and len(name.parts) > depth + 1:
            classes.setdefault(name.parts[depth], []).append(name)
    return {label: sorted(names, key=lambda name: (str(name.parent), name.name)) for label, names in classes.items()}


def build_raw_split(
    tree: FileTree, folder: TreePath, labelled: Sequence[tuple[TreePath, str]], classes: Sequence[str]
) -> RawSplit:
    """Build a split from pairs of an image file and a class name. `classes` lists the names in label order."""

    def iter_images() -> Iterator[RawImage]:
        return (RawImage(tree.get_location(name), tree.read(name)) for name, _ in labelled)

    numbers = {label: number for number, label in enumerate(classes)}
    return RawSplit(
        tree.get_location(folder), iter_images, np.array([numbers[label] for _, label in labelled], dtype=np.int64)
    )


def _find_image_files(tree: FileTree) -> list[TreePath]:
    """Return the files that have an image suffix, or that have no suffix and start like an image."""
    return [
        name for name in tree.files if has_image_suffix(name) or (not name.suffix and is_image(tree.read(name, 2**20)))
    ]


def _detect_layout(tree: FileTree, image_files: list[TreePath]) -> dict[str, tuple[TreePath, ImagesByClass]]:
    """Return, for each labelled split, the folder that holds its class folders, and its images by class."""
    split_folders = {folder for folder in _get_ancestor_folders(image_files) if infer_split(folder.name)}
    class_root, classes = _skip_wrapper_folders(image_files, TreePath())
    class_first_layout = _detect_class_first_layout(class_root, classes)
    if class_first_layout:
        return class_first_layout
    # "train" can also be a class of vehicles, so a folder counts as a split only if it has class folders inside.
    for depth in sorted({len(folder.parts) for folder in split_folders}):
        candidates = {}
        for folder in sorted(split_folders):
            if len(folder.parts) == depth:
                inner_root, inner_classes = _skip_wrapper_folders(image_files, folder)
                if not _are_splits(inner_classes):
                    candidates[folder] = inner_root, inner_classes
        parent = tree.get_single_folder(
            [folder.parent for folder, (_, split_classes) in candidates.items() if len(split_classes) > 1]
        )
        if parent is not None:
            siblings = {folder: contents for folder, contents in candidates.items() if folder.parent == parent}
            class_names = {
                label for _, split_classes in siblings.values() if len(split_classes) > 1 for label in split_classes
            }
            # A split with one folder of an unknown name, such as test/unknown/, holds unlabelled images.
            labelled = {
                folder: (root, split_classes)
                for folder, (root, split_classes) in siblings.items()
                if class_names & split_classes.keys()
            }
            return _choose_folder_per_split(tree, labelled)
    if len(classes) < 2 or _are_splits(classes) or all(map(infer_split, classes)):
        raise InputError(
            f"the images in {tree.get_location(class_root)} are not sorted into class folders.",
            _LAYOUT_HINT,
            code="no_class_folders",
        )
    # There are no split folders, but the data's own folder may be named for a split.
    return {infer_split(tree.root.name) if _is_split_word(tree.root.name) else NO_SPLIT: (class_root, classes)}


def _get_ancestor_folders(files: list[TreePath]) -> set[TreePath]:
    """Return every folder that contains one of the files, at any depth."""
    return {folder for parent in {name.parent for name in files} for folder in (parent, *parent.parents)}


def _are_splits(names: Iterable[str]) -> bool:
    """Return whether the names include those of at least two different splits."""
    return len({infer_split(name) for name in names if _is_split_word(name)}) > 1


def _is_split_word(name: str) -> bool:
    """Return whether the name is exactly a word for a split, such as "val" but not "val_images"."""
    return any(name.lower() in words for words in SPLIT_WORDS.values())


def _skip_wrapper_folders(image_files: list[TreePath], folder: TreePath) -> tuple[TreePath, ImagesByClass]:
    """Descend through single folders that only wrap the class folders, and return their parent and the classes."""
    classes = group_by_subfolder(image_files, folder)
    if len(classes) == 1:
        subfolder, inner_files = next(iter(classes.items()))
        inner_root, inner_classes = _skip_wrapper_folders(inner_files, folder / subfolder)
        if len(inner_classes) > 1:
            return inner_root, inner_classes
    return folder, classes


def _detect_class_first_layout(
    class_root: TreePath, classes: ImagesByClass
) -> dict[str, tuple[TreePath, ImagesByClass]]:
    """Return the splits if the layout is CLASS/SPLIT/IMAGE, and otherwise an empty dict."""
    layout: dict[str, tuple[TreePath, ImagesByClass]] = {}
    for label, names in classes.items():
        for name in names:
            if (
                len(name.parts) != len(class_root.parts) + 3  # CLASS, SPLIT and IMAGE.
                or not _is_split_word(name.parent.name)
                or _is_split_word(label)
            ):
                return {}
            _, split_classes = layout.setdefault(infer_split(name.parent.name), (class_root, {}))
            split_classes.setdefault(label, []).append(name)
    return layout


def _choose_folder_per_split(
    tree: FileTree, candidates: dict[TreePath, tuple[TreePath, ImagesByClass]]
) -> dict[str, tuple[TreePath, ImagesByClass]]:
    """Choose one folder for each split, preferring exact names. Raise `InputError` if the choice is ambiguous."""
    layout = {}
    for split in SPLIT_WORDS:
        folders = [folder for folder in candidates if infer_split(folder.name) == split]
        folders = [folder for folder in folders if _is_split_word(folder.name)] or folders
        if len(folders) > 1:
            problem = f"{tree.root} has several folders for the {split} split: {format_list(folders, 4)}."
            raise InputError(
                problem, f'Call the one that is meant "{split}", and no other.', code="ambiguous_split_folders"
            )
        if folders:
            layout[split] = candidates[folders[0]]
    return layout
