"""Read Tiny-ImageNet, which has class folders for training and an annotation file for the validation images."""

import re

from hypotest.files import decode_text
from hypotest.lab.data.file_trees import FileTree, TreePath
from hypotest.lab.data.raw import RawDataset
from hypotest.lab.data.readers.folders import build_raw_split, group_by_subfolder, has_image_suffix
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError
from hypotest.spec.notes import Note

_ANNOTATIONS_FILE = "val_annotations.txt"
_ANNOTATIONS_REMEDY = (
    f"Unpack the whole archive again. {_ANNOTATIONS_FILE} must have one line for each validation image, with the "
    "image's file name followed by its class."
)


def find_tiny_imagenet_folders(tree: FileTree) -> list[TreePath]:
    """Return the folders that contain val/val_annotations.txt."""
    return [path.parent.parent for path in tree.files if path.parts[-2:] == ("val", _ANNOTATIONS_FILE)]


def read_tiny_imagenet(tree: FileTree, folder: TreePath, options: DataOptions) -> RawDataset:
    """Read the training split, and the validation split as the test split, since the test images have no labels."""
    image_files = [path for path in tree.files if has_image_suffix(path)]
    train_paths_by_class = group_by_subfolder(image_files, folder / "train")
    if not train_paths_by_class:
        raise InputError(
            f"{tree.get_location(folder / 'train')} has no class folders.",
            "Unpack the whole archive again.",
            code="no_class_folders",
        )
    # People often sort the validation images into class folders, so they are looked for anywhere below val/.
    annotations = folder / "val" / _ANNOTATIONS_FILE
    validation_paths_by_name = {}
    for path in image_files:
        if path.is_relative_to(annotations.parent):
            validation_paths_by_name[path.name] = path
    test_examples_by_name: dict[str, tuple[TreePath, str]] = {}
    for line_number, line in enumerate(decode_text(tree.read(annotations)).splitlines(), 1):
        fields = re.findall(r"[^\s,;\"']+", line)
        file_name = fields[0] if fields else ""
        label = fields[1] if len(fields) > 1 else ""
        is_header = not test_examples_by_name and not has_image_suffix(TreePath(file_name))
        if not file_name or is_header:
            continue
        location = f"{tree.get_location(annotations)}:{line_number}"
        if file_name not in validation_paths_by_name:
            raise InputError(
                f"{location}: the image {file_name} does not exist.",
                _ANNOTATIONS_REMEDY,
                code="annotated_image_missing",
            )
        if label not in train_paths_by_class:
            raise InputError(
                f'{location}: "{label}" is not a class of the training split.',
                _ANNOTATIONS_REMEDY,
                code="class_not_in_training",
            )
        _, first_label = test_examples_by_name.setdefault(file_name, (validation_paths_by_name[file_name], label))
        if first_label != label:
            raise InputError(
                f"{location}: {file_name} is listed earlier with a different class.",
                _ANNOTATIONS_REMEDY,
                code="conflicting_labels",
            )
    unlisted = sorted(validation_paths_by_name.keys() - test_examples_by_name.keys())
    if unlisted:
        raise InputError(
            f"{tree.get_location(annotations)} gives no class for {unlisted[0]}.",
            _ANNOTATIONS_REMEDY,
            code="image_without_label",
        )
    classes = sorted(train_paths_by_class)
    notes = [
        Note(
            "test_images_unlabelled",
            "Tiny-ImageNet's validation split is used as the test split, because its test images have no labels.",
        ),
        Note(
            "classes_numbered_by_wordnet",
            "The classes are numbered in the sorted order of their WordNet ids, not in the order of wnids.txt.",
        ),
    ]
    return RawDataset(
        build_raw_split(
            tree,
            folder / "train",
            [(path, label) for label in classes for path in train_paths_by_class[label]],
            classes,
        ),
        build_raw_split(
            tree,
            annotations.parent,
            [test_examples_by_name[file_name] for file_name in sorted(test_examples_by_name)],
            classes,
        ),
        notes,
    )
