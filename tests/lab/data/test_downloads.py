"""Downloads, from a server on this machine. No test reaches a published address."""

import hashlib
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from hypotest.lab.data import downloads
from hypotest.lab.data.loading import describe_missing_data
from hypotest.spec.data import BUILT_IN_DATASETS, DataOptions
from hypotest.spec.errors import RunError
from tests.checks import raises
from tests.lab.data.files import (
    COLOUR,
    GREY,
    MNIST,
    SVHN,
    TINY,
    TINY_ARRAYS,
    assert_holds,
    cifar10,
    read,
    records,
    tarred,
    under,
    write,
    zipped,
)

HUNDRED = {name: records(x, y, y) for name, (x, y) in zip(("train.bin", "test.bin"), COLOUR, strict=True)}
SETS = {
    "cifar10": ({"cifar-10-binary.tar.gz": tarred(under("cifar-10-batches-bin", cifar10(records, ".bin")))}, COLOUR),
    "cifar100": ({"cifar-100-binary.tar.gz": tarred(under("cifar-100-binary", HUNDRED))}, COLOUR),
    "mnist": (MNIST, GREY),
    "fashion_mnist": (MNIST, GREY),
    "svhn": (SVHN, COLOUR),
    "tiny_imagenet": ({"tiny-imagenet-200.zip": zipped(under("tiny-imagenet-200", TINY))}, TINY_ARRAYS),
}
FILES = {name: content for files, _ in SETS.values() for name, content in files.items()}
PUBLISHED = downloads.PUBLISHED_DATASETS


class Handler(BaseHTTPRequestHandler):
    """The first part of the path says how the mirror behaves."""

    def do_GET(self):
        _, mirror, name = self.path.split("/")
        self.server.asked.append(name)
        content = FILES[name][::-1] if mirror == "altered" else FILES[name]
        self.send_response(404 if mirror == "gone" else 200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[:9] if mirror == "cut" else content)

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def server():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def publish(server, monkeypatch):
    """Points every set at the server. The files keep their names, and claim 2 MB each."""

    def local(file):
        algorithm = file.checksum.partition(":")[0]
        return downloads.PublishedFile(
            file.name, 2 * 10**6, f"{algorithm}:{hashlib.new(algorithm, FILES[file.name]).hexdigest()}"
        )

    def publish(*mirrors):
        addresses = tuple(f"http://127.0.0.1:{server.server_port}/{mirror}/" for mirror in mirrors)
        sets = {
            name: downloads.PublishedDataset(addresses, tuple(map(local, it.files))) for name, it in PUBLISHED.items()
        }
        monkeypatch.setattr(downloads, "PUBLISHED_DATASETS", sets)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server.asked = []
    publish("working")
    return publish


@pytest.mark.parametrize("name", SETS)
def test_a_set_is_downloaded_once(server, capfd, name):
    files, expected = SETS[name]
    options, messages = DataOptions(name=name.replace("_", "-")), []
    assert describe_missing_data(options, Path) == f"{name}, which the first run downloads ({2 * len(files)} MB)"
    assert not server.asked
    for _ in range(2):
        assert_holds(read(name=options.name, on_status=messages.append), expected)
    assert sorted(server.asked) == sorted(files) and describe_missing_data(options, Path) is None
    done = [int(match[1]) for text in messages if (match := re.fullmatch(rf"Downloading {name}: (\d+) of \d MB", text))]
    assert done[0] == 0 and done == sorted(done) and capfd.readouterr() == ("", "")


@pytest.mark.parametrize(("mirror", "reason"), [("altered", "checksum"), ("gone", "404"), ("cut", "connection")])
def test_a_failed_download_keeps_nothing_and_the_next_mirror_is_tried(publish, cache, mirror, reason):
    publish(mirror)
    with raises("download_failed", "svhn", "train_32x32.mat", reason, kind=RunError):
        read(name="svhn")
    assert not list(cache.glob("*/*"))
    publish(mirror, "working")
    assert_holds(read(name="svhn"), COLOUR)


def test_files_put_into_the_cache_count_unless_they_are_damaged(server, cache):
    write(cache / "svhn", SVHN | {"test_32x32.mat": b"damaged"})
    assert "2 MB" in describe_missing_data(DataOptions(name="svhn"), Path)
    assert_holds(read(name="svhn"), COLOUR)
    assert server.asked == ["test_32x32.mat"]


def test_a_name_beside_a_path_is_only_a_label(server, tmp_path):
    assert describe_missing_data(DataOptions(name="cifar10", path=str(tmp_path / "none")), Path) == str(
        tmp_path / "none"
    )
    assert_holds(read(write(tmp_path, MNIST), name="cifar10"), GREY)
    assert not server.asked


def test_what_else_can_be_absent():
    assert describe_missing_data(DataOptions(name="digits"), Path) is None
    assert describe_missing_data(DataOptions(function="none.py:load"), Path) == "none.py"


def test_a_cache_that_cannot_be_written(cache):
    write(cache, {"svhn": b"a file where the folder should be"})
    with raises("write_failed", "HYPOTEST_CACHE", kind=RunError):
        read(name="svhn")


def test_every_well_known_set_has_an_address_and_checksums():
    assert {"digits", *PUBLISHED} == set(BUILT_IN_DATASETS)
    for file in (file for published in PUBLISHED.values() for file in published.files):
        assert re.fullmatch("sha256:[0-9a-f]{64}|md5:[0-9a-f]{32}", file.checksum)
