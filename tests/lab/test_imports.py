import ast
import sys
from pathlib import Path

import pytest

import hypotest

PACKAGE = Path(hypotest.__file__).parent
FILES = sorted([*PACKAGE.glob("lab/**/*.py"), *PACKAGE.glob("file_formats/*.py"), *PACKAGE.glob("metrics/*.py")])


def imported(node):
    """The modules that importing this code imports."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield "." * node.level + (node.module or "")
    elif isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        yield from (name for child in node.orelse for name in imported(child))
    elif not isinstance(node, ast.FunctionDef):
        yield from (name for child in ast.iter_child_nodes(node) for name in imported(child))


def foreign(source):
    own = ("hypotest.spec", "hypotest.files", "hypotest.file_formats", "hypotest.metrics", "hypotest.lab")
    allowed = tuple(f"{name}." for name in (*sys.stdlib_module_names, "torch", "numpy", *own))
    return [name for name in imported(ast.parse(source)) if not f"{name}.".startswith(allowed)]


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_the_lab_loads_with_only_torch_and_numpy(file):
    assert foreign(file.read_text(encoding="utf-8")) == []


def test_the_check_sees_what_runs_at_import():
    source = "import torch.nn, torchvision\nclass A:\n  from hypotest.plan import lock\n  def f(): import polars"
    assert foreign(source) == ["torchvision", "hypotest.plan"]
