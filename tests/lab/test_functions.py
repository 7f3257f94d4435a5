import sys

import pytest
import torch

from hypotest.lab.functions import UserCodeLoader
from tests.checks import raises


def code_of(folder, **files):
    for name, text in files.items():
        (folder / f"{name}.py").write_bytes(text if isinstance(text, bytes) else text.encode())
    return UserCodeLoader(lambda path: folder / path)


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
    ("text", "code", "facts"),
    [
        ("def g(): pass\ndef ff(): pass", "function_not_found", ["own.py", '"f"', '"ff"']),
        ("f = 3", "not_a_function", ['"f"', "own.py"]),
        ("\ndef f(:", "user_code_failed", ["own.py:2", "SyntaxError"]),
        ("import json\ndef f():\n  json.loads('')", "user_code_failed", ["own.py:f", "own.py:3", "JSONDecodeError"]),
        ("import not_a_package", "user_code_failed", ["own.py:1", "ModuleNotFoundError", "Install"]),
        ("import sys\nsys.exit(1)", "user_code_failed", ["own.py:2", "SystemExit", "__main__"]),
    ],
)
def test_mistakes_name_their_line(tmp_path, text, code, facts):
    with raises(code, *facts):
        code_of(tmp_path, own=text).call("own.py:f")


def test_a_missing_file(tmp_path):
    with raises("file_not_found", "own.py") as caught:
        code_of(tmp_path).load_function("own.py:f")
    assert caught.value.remedy
