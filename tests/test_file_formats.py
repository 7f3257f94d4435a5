"""The parsing that tables, data sets and checkpoints share."""

import bz2
import gzip
import io
import json
import lzma
import os
import pickle
import re
import tarfile
import zipfile

import pytest

from hypotest.file_formats.magic_bytes import detect_format, read_unpacked
from hypotest.file_formats.pickles import InertUnpickler
from hypotest.file_formats.text_tables import InvalidJsonError, find_csv_header, iter_json_values
from tests.checks import raises


def test_formats_are_detected_as_the_standard_library_writes_them(tmp_path):
    with zipfile.ZipFile(tmp_path / "zip", "w") as archive:
        archive.writestr("a", "b")
    with tarfile.open(tmp_path / "tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("PKU/labels.txt"))
    for name, module in {"gzip": gzip, "bzip2": bz2, "xz": lzma}.items():
        (tmp_path / name).write_bytes(module.compress(b"a"))
    for path in tmp_path.iterdir():
        assert detect_format(path.read_bytes()) == path.name
    assert detect_format(b"PK,seed\n1,2\n") is None


def test_the_size_limit_also_holds_after_decompression(tmp_path):
    (tmp_path / "a").write_bytes(gzip.compress(bytes(1000)))
    assert read_unpacked(tmp_path / "a", 1000, "a table", "") == bytes(1000)
    with raises("file_too_large"):
        read_unpacked(tmp_path / "a", 999, "a table", "")


def test_the_header_is_the_first_line_that_ranks_highest():
    lines = ["Results, final, really\n", "seed; loss, mean\n", "seed;other\n"]
    assert find_csv_header(lines, lambda fields: ("seed" in fields,)) == (";", 2, ["seed", "loss, mean"])


def test_json_values_and_errors_have_their_lines():
    values = iter_json_values('{"a":\n1}\n\n[2]\n{"b":\n}', json.JSONDecoder(), re.compile(r"\s*"))
    assert [next(values), next(values)] == [(1, {"a": 1}), (4, [2])]
    with pytest.raises(InvalidJsonError) as caught:
        next(values)
    assert (caught.value.start_line, caught.value.line) == (5, 6)


def test_a_pickled_call_is_recorded_and_not_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    names = []
    record = InertUnpickler(io.BytesIO(pickle.dumps(MakesFolder())), names.append, "utf-8").load()
    assert names == [record.name] == [f"{os.name}.mkdir"]
    assert record.args == (str(tmp_path / "made"),)
    assert not (tmp_path / "made").exists()
