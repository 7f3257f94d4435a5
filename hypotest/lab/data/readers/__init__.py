"""One reader for each data format, and the detection of a path's format from its contents.

Start with `read_path` below, which chooses among `cifar`, `idx`, `svhn`, `tiny_imagenet`, `parquet`, `npz`,
`folders` and `mask_folders`. Each returns a `RawDataset`. `load_dataset` calls `text`, `function` and `digits`
directly, since the plan asks for them explicitly. `corrupted` reads the files of corrupted test images that a condition
may use, and `in_memory` reads the Python objects that are passed to `hypotest.measure`.
"""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from hypotest.file_formats.magic_bytes import N_BYTES_TO_DETECT_FORMAT, detect_format
from hypotest.lab.data.file_trees import DOWNLOAD_AGAIN_HINT, FileTree, TreePath, open_tree, translate_read_errors
from hypotest.lab.data.raw import RawDataset
from hypotest.lab.data.readers import cifar, folders, idx, mask_folders, npz, parquet, svhn, tiny_imagenet
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_list


class _PublishedLayout(NamedTuple):
    """The layout of a well-known data set, which is recognised by its file names."""

    find_folders: Callable[[FileTree], list[TreePath]]
    read: Callable[[FileTree, TreePath, DataOptions], RawDataset]


_PUBLISHED_LAYOUTS = [
    _PublishedLayout(cifar.find_cifar_folders, cifar.read_cifar),
    _PublishedLayout(idx.find_idx_folders, idx.read_idx),
    _PublishedLayout(svhn.find_svhn_folders, svhn.read_svhn),
    _PublishedLayout(tiny_imagenet.find_tiny_imagenet_folders, tiny_imagenet.read_tiny_imagenet),
]

_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_SUPPORTED_FORMATS_HINT = (
    "hypotest reads folders of images, .npz, .npy, Parquet, IDX, CIFAR, SVHN and Tiny-ImageNet. "
    "For a table of texts, name the text column with data: {path: ..., text: COLUMN}. "
    'For any other format, load the data in a function of your own with data: {function: "my_data.py:load"}.'
)


def read_path(path: Path, options: DataOptions, exit_stack: ExitStack) -> RawDataset:
    """Detect the format of a file, folder or archive, and read the data in it.

    Args:
        path: The path to read.
        options: The plan's data options.
        exit_stack: Closes any archive. It must stay open until the images have been decoded.

    Returns:
        The data as it is stored.

    Raises:
        InputError: If the path is missing or damaged, or does not hold exactly one data set in a known format.
    """
    with translate_read_errors(path):
        if not path.exists():
            raise InputError(
                f"the data path {path} does not exist.",
                "Check the path. A relative path starts at the folder that contains the plan.",
                code="file_not_found",
            )
        first_bytes = b""
        if not path.is_dir():
            with path.open("rb") as file:
                first_bytes = file.read(N_BYTES_TO_DETECT_FORMAT)
    if detect_format(first_bytes) == "parquet" or (first_bytes and path.suffix.lower() == ".parquet"):
        return parquet.read_parquet([path], path, options)
    if not path.is_dir():
        _require_archive(path, first_bytes)
    return _read_tree(open_tree(path, exit_stack), options, exit_stack)


def _require_archive(path: Path, first_bytes: bytes) -> None:
    """Raise an `InputError` that says what the file is instead, unless its first bytes are an archive's."""
    file_format = detect_format(first_bytes)
    if not first_bytes or file_format in ("lfs_pointer", "html"):
        problem = "a web page or a Git LFS pointer, not the data itself" if first_bytes else "empty"
        raise InputError(f"{path} is {problem}.", DOWNLOAD_AGAIN_HINT, code="empty_or_placeholder_file")
    is_cifar_batch = "_batch" in path.name
    if idx.is_idx_name(path.name) or is_cifar_batch or file_format in ("matlab", "npy"):
        raise InputError(
            f"{path} is only one of the files of a data set.",
            f'Set "path" to the folder that contains all of them. {_SUPPORTED_FORMATS_HINT}',
            code="incomplete_dataset",
        )
    is_archive = file_format in ("zip", "tar", "bzip2", "xz")
    is_gzipped_tar = file_format == "gzip" and not path.name.endswith((".csv.gz", ".pkl.gz", ".json.gz"))
    # Torch files and workbooks are zip archives too.
    if not (is_archive or is_gzipped_tar) or path.suffix.lower() in (".pt", ".pth", ".xlsx"):
        raise InputError(
            f"{path} is not in a supported data format.", _SUPPORTED_FORMATS_HINT, code="unknown_data_format"
        )


def _require_class_targets(tree: FileTree, options: DataOptions) -> None:
    """Raise `InputError` if the plan asks for other targets than classes, in a format that holds nothing else."""
    if options.targets != "classes":
        raise InputError(
            f'the format of the data in {tree.path} gives each image a class, but the plan has "targets: '
            f'{options.targets}".',
            'Remove "targets", save the data as .npz or Parquet, or load it with data: {function: "my_data.py:load"}.',
            code="wrong_target_type",
            where=("targets",),
        )


def _read_tree(tree: FileTree, options: DataOptions, exit_stack: ExitStack) -> RawDataset:
    """Choose the reader that suits the files in a folder or an archive, and call it."""
    reader_by_folder = {}
    for find_folders, reader in _PUBLISHED_LAYOUTS:
        for candidate in find_folders(tree):
            reader_by_folder[candidate] = reader
    # This is the folder that has a well-known data set's layout, or None. Several such folders are an error.
    folder = tree.get_single_folder(list(reader_by_folder))
    if folder is not None:
        _require_class_targets(tree, options)
        takes_label_option = reader_by_folder[folder] is cifar.read_cifar  # CIFAR-100 has fine and coarse labels.
        if options.image or (options.label and not takes_label_option):
            raise InputError(
                f'the data in {tree.get_location(folder)} has no columns, so the options "image" and "label" do not '
                "apply.",
                'Remove "image" and "label" from the data options.',
                code="no_columns_to_choose",
            )
        return reader_by_folder[folder](tree, folder, options)
    parquet_files = [tree.path / name for name in tree.files if name.suffix.lower() == ".parquet"]
    numpy_files = [name for name in tree.files if name.suffix.lower() in (".npy", ".npz")]
    # Parquet or NumPy files next to class folders are usually metadata. They are read as the data only if they hold
    # the images, or if the plan names one of their columns.
    prefers_class_folders = folders.has_class_folders(tree) and not (options.image or options.label)
    if parquet_files and not tree.is_archive:
        has_other_data = prefers_class_folders or bool(numpy_files)
        if not has_other_data or any(map(parquet.has_image_column, parquet_files)):
            return parquet.read_parquet(parquet_files, tree.path, options)
    if numpy_files and (not prefers_class_folders or npz.has_training_arrays(tree, numpy_files)):
        return npz.read_numpy(tree, numpy_files, options)
    archives = [name for name in tree.files if name.name.lower().endswith(_ARCHIVE_SUFFIXES)]
    if len(archives) == 1 and not (prefers_class_folders or tree.is_archive):
        return read_path(tree.path / archives[0], options, exit_stack)
    if (any(map(folders.has_image_suffix, tree.files)) and not parquet_files) or prefers_class_folders:
        if options.targets == "masks":
            return mask_folders.read_mask_folders(tree, options)
        _require_class_targets(tree, options)
        return folders.read_image_folders(tree, options)
    contents = f"It contains {format_list(tree.files, 5)}" if tree.files else "It contains no files"
    remedy = _SUPPORTED_FORMATS_HINT
    if archives or parquet_files:
        remedy = 'Unpack the archives, and set "path" to the resulting folder.'
    raise InputError(f"{tree.path} has no data in a supported format. {contents}.", remedy, code="unknown_data_format")
