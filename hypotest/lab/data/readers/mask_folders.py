"""Read a folder of images and a folder of segmentation masks, whose files are paired by name.

The supported layouts are SPLIT/images/FILE with SPLIT/masks/FILE, images/SPLIT/FILE with masks/SPLIT/FILE, and
images/FILE with masks/FILE, possibly nested in further folders.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import partial

from hypotest.lab.data.file_trees import FileTree, TreePath
from hypotest.lab.data.masks import MASK_NAMES
from hypotest.lab.data.raw import RawDataset, RawImage, RawSplit
from hypotest.lab.data.readers.folders import find_image_files
from hypotest.lab.data.split_names import IMAGE_NAMES, NO_SPLIT, choose_splits, find_mentioned_split
from hypotest.lab.targets import get_target_type
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_count, format_list
from hypotest.spec.notes import Note

FilesByKey = dict[TreePath, TreePath]
"""Maps a key to a file. An image and its mask have the same key.

The key is the file's path without the folder "images" or "masks", the suffix, and any "_mask" at the end of the name.
For example, train/images/cat.jpg and train/masks/cat_mask.png both have the key train/cat.
"""

# `IMAGE_NAMES` and `MASK_NAMES` are the names that data sets commonly use, such as "imgs" and "annotations".
_IMAGE_FOLDER_NAMES = tuple(name for name in IMAGE_NAMES if name != "data")  # "data" often holds both folders.
_MASK_FOLDER_NAMES = (*MASK_NAMES, "labels")
_LAYOUT_HINT = (
    "Arrange the files as train/images/NAME.jpg and train/masks/NAME.png, and likewise for test. If the two folders "
    "have other names, give them with data: {path: ..., image: FOLDER, label: FOLDER}."
)


def read_mask_folders(tree: FileTree, options: DataOptions) -> RawDataset:
    """Pair each image with its mask, and read them.

    The result has a training and a test split, or else a single split that is yet to be divided into those two.
    """
    files = find_image_files(tree)
    masks = _index_files(tree, files, [options.label] if options.label else _MASK_FOLDER_NAMES, "masks")
    other_files = sorted(set(files).difference(masks.values()))
    images = _index_files(tree, other_files, [options.image] if options.image else _IMAGE_FOLDER_NAMES, "images")
    keys_by_split = defaultdict(list)
    for key in sorted({*images, *masks}):
        mentioned_splits = filter(None, map(find_mentioned_split, key.parent.parts))
        # The first folder that names a split decides. Files without such a folder are gathered under `NO_SPLIT`.
        keys_by_split[next(mentioned_splits, NO_SPLIT)].append(key)
    # Many benchmarks withhold the masks of their test split.
    labelled_splits = [split for split, keys in keys_by_split.items() if any(key in masks for key in keys)]
    splits, notes = choose_splits(labelled_splits, tree.path, options)
    raw_splits = []
    for split in splits:
        keys = keys_by_split[split]
        unpaired = [images.get(key) or masks[key] for key in keys if key not in images or key not in masks]
        if unpaired:
            raise InputError(
                f"in {tree.path}, these images have no mask, or these masks no image: {format_list(unpaired, 4)}.",
                'Give each image a mask with the same name. The suffixes may differ, and a name may end in "_mask".',
                code="unpaired_mask",
            )
        mask_files = [masks[key] for key in keys]
        locations = list(map(tree.get_location, mask_files))
        # The reader of targets takes columns of a table, each as (location for messages, entries), and returns one
        # array for each. The contents of the mask files are passed as a single such column.
        mask_column = (str(tree.path), map(tree.read, mask_files))
        (labels,) = get_target_type("masks").read([mask_column], notes, get_location=locations.__getitem__)
        raw_splits.append(RawSplit(str(tree.path), partial(_iter_images, tree, [images[key] for key in keys]), labels))
    num_skipped = len(tree.files) - 2 * sum(len(raw_split.labels) for raw_split in raw_splits)
    if num_skipped:
        skipped_files = format_count(num_skipped, "file")
        text = f"Only the images and masks of the splits in use were read, which leaves out {skipped_files}."
        notes.append(Note("files_skipped", text))
    return RawDataset.from_splits(raw_splits, notes)


def _index_files(tree: FileTree, files: list[TreePath], folder_names: Collection[str], noun: str) -> FilesByKey:
    """Return the files that lie below a folder with one of the names. `noun` says what they hold, for messages."""
    lower_case_names = {name.lower() for name in folder_names}
    files_by_key: FilesByKey = {}
    for file in files:
        other_folders = [folder for folder in file.parent.parts if folder.lower() not in lower_case_names]
        if len(other_folders) == len(file.parent.parts):
            continue
        key = TreePath(*other_folders, re.sub(r"(?i)_mask$", "", file.stem))
        if key in files_by_key:
            raise InputError(
                f"{tree.path} has two {noun} with the same name: {files_by_key[key]} and {file}.",
                "Remove or rename one of them.",
                code="duplicate_data_file",
            )
        files_by_key[key] = file
    if not files_by_key:
        raise InputError(f"cannot find a folder of {noun} in {tree.path}.", _LAYOUT_HINT, code="no_mask_folders")
    return files_by_key


def _iter_images(tree: FileTree, files: list[TreePath]) -> Iterator[RawImage]:
    for file in files:
        yield RawImage(tree.get_location(file), tree.read(file))
