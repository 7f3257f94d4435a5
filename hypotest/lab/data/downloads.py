"""Download well-known data sets into the cache, verifying their checksums."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hypotest.files import get_cache_folder
from hypotest.lab.data.raw import StatusCallback
from hypotest.lab.data.storage import build_cache_write_error
from hypotest.spec.errors import RunError


class PublishedFile(NamedTuple):
    """One file of a data set, with its size in bytes and its checksum as "algorithm:hex"."""

    name: str
    size: int
    checksum: str


class PublishedDataset(NamedTuple):
    """The files of a data set, and the base URLs to try for them in order."""

    mirrors: tuple[str, ...]
    files: tuple[PublishedFile, ...]


# URLs, sizes and SHA-256 hashes come from tensorflow_datasets/url_checksums, and MNIST's second mirror from
# torchvision. Neither lists Tiny-ImageNet. Its size and MD5 hash are the ones that several public loaders use.
PUBLISHED_DATASETS = {
    "cifar10": PublishedDataset(
        ("https://www.cs.toronto.edu/~kriz/",),
        (
            PublishedFile(
                "cifar-10-binary.tar.gz",
                170052171,
                "sha256:c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
            ),
        ),
    ),
    "cifar100": PublishedDataset(
        ("https://www.cs.toronto.edu/~kriz/",),
        (
            PublishedFile(
                "cifar-100-binary.tar.gz",
                168513733,
                "sha256:58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
            ),
        ),
    ),
    "mnist": PublishedDataset(
        ("https://storage.googleapis.com/cvdf-datasets/mnist/", "https://ossci-datasets.s3.amazonaws.com/mnist/"),
        (
            PublishedFile(
                "train-images-idx3-ubyte.gz",
                9912422,
                "sha256:440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            ),
            PublishedFile(
                "train-labels-idx1-ubyte.gz",
                28881,
                "sha256:3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            ),
            PublishedFile(
                "t10k-images-idx3-ubyte.gz",
                1648877,
                "sha256:8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            ),
            PublishedFile(
                "t10k-labels-idx1-ubyte.gz",
                4542,
                "sha256:f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
            ),
        ),
    ),
    "fashion_mnist": PublishedDataset(
        ("http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",),
        (
            PublishedFile(
                "train-images-idx3-ubyte.gz",
                26421880,
                "sha256:3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            ),
            PublishedFile(
                "train-labels-idx1-ubyte.gz",
                29515,
                "sha256:a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            ),
            PublishedFile(
                "t10k-images-idx3-ubyte.gz",
                4422102,
                "sha256:346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            ),
            PublishedFile(
                "t10k-labels-idx1-ubyte.gz",
                5148,
                "sha256:67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
            ),
        ),
    ),
    "svhn": PublishedDataset(
        ("http://ufldl.stanford.edu/housenumbers/",),
        (
            PublishedFile(
                "train_32x32.mat", 182040794, "sha256:435e94d69a87fde4fd4d7f3dd208dfc32cb6ae8af2240d066de1df7508d083b8"
            ),
            PublishedFile(
                "test_32x32.mat", 64275384, "sha256:cdce80dfb2a2c4c6160906d0bd7c68ec5a99d7ca4831afa54f09182025b6a75b"
            ),
        ),
    ),
    "tiny_imagenet": PublishedDataset(
        ("https://cs231n.stanford.edu/", "http://cs231n.stanford.edu/"),
        (PublishedFile("tiny-imagenet-200.zip", 248100043, "md5:90528d7ca1a48142e341f4ef8d21d0de"),),
    ),
}


def find_missing_files(name: str) -> list[PublishedFile]:
    """Return the files of a data set that are absent from the cache or fail their checksum."""
    import pooch

    def is_intact(file: PublishedFile) -> bool:
        algorithm, _, expected = file.checksum.partition(":")
        try:
            return bool(pooch.file_hash(str(get_cache_folder() / name / file.name), algorithm) == expected)
        except OSError:
            return False

    return [file for file in PUBLISHED_DATASETS[name].files if not is_intact(file)]


def fetch_dataset(name: str, on_status: StatusCallback) -> Path:
    """Download any missing files of a data set, and return its folder, or its file if it has only one.

    Raises:
        RunError: If no mirror delivers a file with the right checksum, or the cache cannot be written.
    """
    import pooch

    folder = get_cache_folder() / name
    mirrors, files = PUBLISHED_DATASETS[name]
    missing_files = find_missing_files(name)
    progress = _DownloadProgress(name, sum(file.size for file in missing_files), on_status)
    logger = pooch.get_logger()
    previous_level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        for file in missing_files:
            _download(file, mirrors, folder, progress)
    finally:
        logger.setLevel(previous_level)
    return folder / files[0].name if len(files) == 1 else folder


@dataclass
class _DownloadProgress:
    """An object with the progress-bar interface that pooch expects. It reports all files of a data set as one total.

    Attributes:
        name: The name of the data set.
        total_bytes: The number of bytes to download, over all files.
        on_status: Called with each progress message.
        downloaded_bytes: The number of bytes downloaded so far.
        current_file_end: The value that `downloaded_bytes` has once the current file is complete. It caps the count,
            because pooch reports the last chunk as a full one and then reports the whole file again.
        total: Set by pooch, and not used here.
    """

    name: str
    total_bytes: int
    on_status: StatusCallback
    downloaded_bytes: int = 0
    current_file_end: int = 0
    total: int = 0

    def update(self, count: int) -> None:
        self.downloaded_bytes = min(self.downloaded_bytes + count, self.current_file_end)
        self.on_status(f"Downloading {self.name}: {self.downloaded_bytes / 1e6:.0f} of {self.total_bytes / 1e6:.0f} MB")

    def reset(self) -> None:
        pass

    def close(self) -> None:
        pass


def _download(file: PublishedFile, mirrors: tuple[str, ...], folder: Path, progress: _DownloadProgress) -> None:
    """Download one file, trying each mirror in turn."""
    import pooch
    import requests

    start = progress.downloaded_bytes
    failures = []
    for mirror in mirrors:
        progress.downloaded_bytes = start
        progress.current_file_end = start + file.size
        progress.update(0)
        downloader = pooch.HTTPDownloader(progressbar=progress, chunk_size=2**20, timeout=60)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            pooch.retrieve(mirror + file.name, file.checksum, file.name, folder, downloader=downloader)
        except requests.HTTPError as error:
            reason = f"the server returned HTTP status {getattr(error.response, 'status_code', 'unknown')}"
        except requests.RequestException as error:
            reason = f"the connection failed ({type(error).__name__})"
        except ValueError:
            reason = "the file's checksum differs from the published one, so it was discarded"
        except OSError as error:
            raise build_cache_write_error(error.strerror or error) from None
        else:
            progress.downloaded_bytes = progress.current_file_end
            return
        failures.append(f"{mirror}{file.name}: {reason}")
    raise RunError(
        f"cannot download {progress.name}. {'; '.join(failures)}.\nRun the command again, or download {file.name} "
        f"yourself and put it in {folder}. If you already have a copy of the data, point the plan to it with data: "
        "{path: ...}.",
        code="download_failed",
    )
