"""Telling the format of a file or folder from what it holds."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from hypotest.lab.data.parts import Found
from hypotest.lab.data.readers import cifar, folders, idx, npz, parquet, svhn, tiny_imagenet
from hypotest.lab.data.trees import FETCH_AGAIN, Name, Tree, open_tree, reading
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError
from hypotest.spec.wording import listing

_PUBLISHED: list[tuple[Callable[[Tree], list[Name]], Callable[[Tree, Name, Data], Found]]] = [
    (cifar.find, cifar.read),
    (idx.find, idx.read),
    (svhn.find, svhn.read),
    (tiny_imagenet.find, tiny_imagenet.read),
]
"""Layouts that are known by their files' names: where in a tree they lie, and how they are read."""

_ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_READ = (
    "hypotest reads folders of images, .npz, .npy, Parquet, IDX, CIFAR, SVHN and Tiny-ImageNet. "
    "For texts, name their column: data: {path: ..., text: COLUMN}. "
    'For anything else, write data: {function: "my_data.py:load"}.'
)


def read_path(path: Path, options: Data, held: ExitStack) -> Found:
    with reading(path):
        if not path.exists():
            raise InputError(f"the data path {path} does not exist.", "Paths start at the plan's folder.")
        head = b""
        if not path.is_dir():
            with path.open("rb") as file:
                head = file.read(512)
    if head.startswith(b"PAR1") or (head and path.suffix.lower() == ".parquet"):
        return parquet.read([path], path, options)
    if not path.is_dir():
        _check_archive(path, head)
    return _read_tree(open_tree(path, held), options, held)


def _check_archive(path: Path, head: bytes) -> None:
    if not head or head.lstrip().lower().startswith((b"version https://git-lfs", b"<!doctype", b"<html")):
        problem = "a web page or a pointer to the data, not the data" if head else "empty"
        raise InputError(f"{path} is {problem}.", FETCH_AGAIN)
    if idx.is_named(path.name) or "_batch" in path.name or head.startswith((b"MATLAB", b"\x93NUMPY")):
        raise InputError(f"{path} can only be one file of a data set.", f"Give the folder that holds them all. {_READ}")
    packed = head.startswith((b"PK", b"BZh", b"\xfd7zXZ")) or head[257:262] == b"ustar"
    compressed_tar = head.startswith(b"\x1f\x8b") and not path.name.endswith((".csv.gz", ".pkl.gz", ".json.gz"))
    if not (packed or compressed_tar) or path.suffix.lower() in (".pt", ".pth", ".xlsx"):
        raise InputError(f"{path} is in no format that hypotest knows.", _READ)


def _read_tree(tree: Tree, options: Data, held: ExitStack) -> Found:
    published = {folder: read for find, read in _PUBLISHED for folder in find(tree)}
    if (folder := tree.sole(list(published))) is not None:
        if options.image or (options.label and published[folder] is not cifar.read):
            raise InputError(f"{tree.place(folder)} has no columns to choose.", "Remove image and label.")
        return published[folder](tree, folder, options)
    tables = [tree.root / name for name in tree.files if name.suffix.lower() == ".parquet"]
    arrays = [name for name in tree.files if name.suffix.lower() in (".npy", ".npz")]
    # A table or an array beside class folders is metadata, unless it holds the images or the plan names a column of it.
    has_classes = folders.has_classes(tree) and not (options.image or options.label)
    if tables and not tree.is_archive and (not (has_classes or arrays) or any(map(parquet.has_images, tables))):
        return parquet.read(tables, tree.root, options)
    if arrays and (not has_classes or npz.has_splits(tree, arrays)):
        return npz.read(tree, arrays, options)
    archives = [name for name in tree.files if name.name.lower().endswith(_ARCHIVES)]
    if len(archives) == 1 and not (has_classes or tree.is_archive):
        return read_path(tree.root / archives[0], options, held)
    if (any(map(folders.is_named, tree.files)) and not tables) or has_classes:
        return folders.read(tree, options)
    holds = f"it holds {listing(tree.files, 5)}" if tree.files else "it has no files"
    remedy = "Unpack what is packed, and give the folder." if archives or tables else _READ
    raise InputError(f"{tree.root} has no data in a format that hypotest knows; {holds}.", remedy)
