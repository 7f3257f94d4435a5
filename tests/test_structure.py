"""What docs/development.md says of the package's structure."""

import ast
import graphlib
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import grimp
import polars as pl
import pytest

import hypotest
from hypotest.spec.format_history import CURRENT_FORMAT, KNOWN_FORMATS
from tests.sources.networks.studies import write_plan
from tests.study.results import text_of

ROOT = Path(__file__).parents[1]
FILES = dict(re.findall(r"(?s)```python\n# (\S+)\n(.*?)```", (ROOT / "docs/development.md").read_text("utf-8")))
SPEC, HALF = FILES


def test_no_files_import_each_other_in_a_circle():
    graph = grimp.build_graph("hypotest", cache_dir=None)
    order = graphlib.TopologicalSorter({name: graph.find_modules_directly_imported_by(name) for name in graph.modules})
    assert len(list(order.static_order())) == len(list((ROOT / "hypotest").rglob("*.py")))


def test_no_two_public_classes_share_a_name():
    """The architectures are exempt, because locks store the class names of a network's layers."""
    names = Counter(
        node.name
        for file in (ROOT / "hypotest").rglob("*.py")
        if file.parent.name != "architectures"
        for node in ast.parse(file.read_bytes()).body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_every_error_is_raised_with_a_code():
    without_code = [
        f"{file.relative_to(ROOT)}:{node.lineno}"
        for file in (ROOT / "hypotest").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.Call)
        and getattr(node.func, "id", None) in ("InputError", "RunError", "TrialsOnly")
        and "code" not in [keyword.arg for keyword in node.keywords]
    ]
    assert without_code == []


def test_each_stored_format_has_its_own_version_in_the_changelog():
    changelog = (ROOT / "CHANGELOG.md").read_text("utf-8")
    releases = re.findall(r"(?ms)^## (\S+)$.*?are written in format (\d+)", changelog)
    assert releases[0] == (hypotest.__version__, str(CURRENT_FORMAT))
    assert {int(stored_format) for _, stored_format in releases} == set(KNOWN_FORMATS)


def test_no_code_compares_a_format_with_a_number():
    comparisons = [
        f"{file.relative_to(ROOT)}: {match[0]}"
        for file in (ROOT / "hypotest").rglob("*.py")
        for match in re.finditer(r'format("\])? *(<|>|[<>=!]=) *\d', file.read_text("utf-8"))
    ]
    assert comparisons == [], "Ask spec/format_history.py for a feature of the format instead."


@pytest.fixture
def python(tmp_path):
    """Runs Python on a copy of the package that has the torch-free half of the docs' measure."""
    shutil.copytree(ROOT / "hypotest", tmp_path / "hypotest")
    (tmp_path / SPEC).write_text(FILES[SPEC], "utf-8")
    return lambda code: subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)


@pytest.mark.slow
def test_the_docs_two_files_are_a_whole_measure(python, tmp_path):
    (tmp_path / HALF).write_text(FILES[HALF], "utf-8")
    measures = {"top": {"measure": "top_k", "sweep": {"k": [1, 10]}}}
    write_plan(tmp_path, measures=measures, show={"all": {"measure": ["accuracy", "top"], "terms": "global"}})
    done = python("import hypotest; assert hypotest.verify(hypotest.run('study.yaml').pdf).complete")
    assert done.returncode == 0, done.stderr
    trials = pl.read_parquet(tmp_path / "trials/study/trials.parquet").filter(condition="global").sort("seed")
    found = {name: rows["value"].to_list() for (name,), rows in trials.group_by("measure")}
    assert found == {"accuracy": found["accuracy"], "top[1]": found["accuracy"], "top[10]": [1, 1]}
    assert "among the 1 largest outputs" in text_of(tmp_path / "analysis/study/verdict.pdf")


def test_a_kind_without_its_torch_half_raises_before_anything_is_locked(python, tmp_path):
    write_plan(tmp_path)
    done = python("import hypotest; hypotest.run('study.yaml')")
    assert "TopK has no torch implementation." in done.stderr
    assert not (tmp_path / "study.lock").exists()
