"""Digests of the user's code."""

import pytest

from hypotest.registration.code import code_files
from hypotest.spec.errors import InputError
from tests.plan.plans import NET, lab, load

FILES = {
    "nets.py": "import torch, layers\ndef build():\n    from parts.heads import Head\n",
    "layers.py": "import nets\n",
    "parts/__init__.py": "",
    "parts/heads.py": "from . import pooling\n",
    "parts/pooling.py": "SIZE = 1\n",
    "parts/unused.py": "",
    "train.py": "import nets\n",
}


def digest(folder, changes=None):
    for name, text in (FILES | (changes or {})).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    (file,) = code_files(load(lab(models={"bn": NET | {"architecture": "nets.py:build"}})), folder)
    return file.digest


@pytest.mark.parametrize("name", FILES)
def test_a_digest_covers_the_file_and_what_it_imports_beside_it(tmp_path, name):
    changed = digest(tmp_path / "a") != digest(tmp_path / "b", {name: FILES[name] + "X = 2\n"})
    assert changed == (name not in ("parts/unused.py", "train.py"))


def test_line_endings_are_no_change(tmp_path):
    assert digest(tmp_path) == digest(tmp_path, {name: text.replace("\n", "\r\n") for name, text in FILES.items()})


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ('# Why.\n\nA = """#\n\n"""  # So.\n\nB = [1,   \n  # Two.\n  2]', True),
        ('A = """# \n\n"""\nB = [1,\n  2]\n', False),
        ('A = """#\n"""\nB = [1,\n  2]\n', False),
    ],
)
def test_comments_and_blank_lines_are_no_change_outside_strings(tmp_path, text, same):
    usual = digest(tmp_path, {"layers.py": 'A = """#\n\n"""\nB = [1,\n  2]\n'})
    assert (digest(tmp_path, {"layers.py": text}) == usual) == same


def test_a_syntax_error_is_named_with_its_file_and_line(tmp_path):
    with pytest.raises(InputError, match=r"layers.py:2: this is not valid Python"):
        digest(tmp_path, {"layers.py": "a = 1\ndef f(:\n"})
