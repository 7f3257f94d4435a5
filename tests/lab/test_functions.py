import sys

import pytest
import torch

from hypotest.lab.functions import Code
from hypotest.spec.errors import InputError


def code_of(folder, **files):
    for name, text in files.items():
        (folder / f"{name}.py").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Code(lambda path: folder / path)


@pytest.mark.parametrize("line", ["from parts import N", "from .parts import N", "from . import parts; N = parts.N"])
def test_neighbours_are_imported_anew_for_each_study_and_leave_no_trace(tmp_path, line):
    path = list(sys.path)
    for number in (1, 2):
        code = code_of(tmp_path, own=f"{line}\ndef f(a, *, b): return N + a + b", parts=f"N = {number}")
        assert code.call("own.py:f", 10, b=100) == 110 + number
    assert "parts" not in sys.modules
    assert sys.path == path
    assert not list(tmp_path.rglob("*.pyc"))


def test_a_file_runs_once_with_random_numbers_of_its_own(tmp_path):
    text, state = "import torch\nX = torch.rand(1)\ntorch.manual_seed(1)\nf = lambda: X", torch.get_rng_state()
    code = code_of(tmp_path, own=text)
    assert code.call("own.py:f") is code.call("own.py:f")
    assert torch.equal(torch.get_rng_state(), state)
    torch.rand(1)
    assert code_of(tmp_path).call("own.py:f") == code.call("own.py:f")


@pytest.mark.parametrize(
    "text",
    [
        b"\xef\xbb\xbfdef f():\r\n    return 3\r\n",
        b"# coding: latin-1\n# \xe9\ndef f(): return 3",
        "import argparse\np = argparse.ArgumentParser(); p.add_argument('--n', default=3); A = p.parse_args()\n"
        "f = lambda: A.n",
        "from __future__ import annotations\nimport dataclasses\n@dataclasses.dataclass\nclass C:\n  n: int = 3\n"
        "f = lambda: C().n",
        "f = lambda: 3\nif __name__ == '__main__': raise SystemExit",
    ],
    ids=["Windows", "Latin-1", "argparse", "dataclass", "script"],
)
def test_files_as_people_write_them(tmp_path, text):
    assert code_of(tmp_path, own=text).call("own.py:f") == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def g(): pass\ndef ff(): pass", 'own.py has no function "f".\nDid you mean "ff"'),
        ("f = 3", '"f" in .*own.py is not a function'),
        ("\ndef f(:", "failed at .*own.py:2: SyntaxError"),
        ("import json\ndef f():\n  json.loads('')", "own.py:f failed at .*own.py:3: JSONDecodeError"),
        ("import not_a_package", "own.py:1: ModuleNotFoundError.*\nInstall that package"),
        ("import sys\nsys.exit(1)", "own.py:2: SystemExit.*\nPut what the file does as a script under"),
    ],
)
def test_mistakes_name_their_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        code_of(tmp_path, own=text).call("own.py:f")


def test_a_missing_file(tmp_path):
    with pytest.raises(InputError, match=r"own.py does not exist.\nPaths start at the plan's folder"):
        code_of(tmp_path).load_function("own.py:f")
