"""Run the example notebook and the guide to notebooks, cell by cell in one namespace as Jupyter would."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest
import torch

import hypotest

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples/notebook"
CELLS = json.loads((EXAMPLE / "explore.ipynb").read_text("utf-8"))["cells"]


@pytest.fixture
def run_cells(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def run(sources):
        namespace = {}
        for source in sources:
            exec(source, namespace)
        return namespace

    yield run
    sys.modules.pop("network", None)


def test_the_notebook_stores_no_outputs():
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in CELLS)


def test_the_notebook_confirms_its_claim_on_images_that_it_did_not_explore(run_cells):
    shutil.copy(EXAMPLE / "network.py", ".")
    names = run_cells("".join(cell["source"]) for cell in CELLS if cell["cell_type"] == "code")
    assert (names["hypothesis"].verdict, names["hypothesis"].status) == ("supported", "confirmatory")
    assert names["from_plan"] == names["from_measure"]
    assert len(torch.cat(names["parts"]).unique()) == sum(map(len, names["parts"]))
    assert hypotest.verify(names["result"].pdf).passed


def test_the_guide_runs(run_cells):
    guide = (ROOT / "docs/guides/notebooks.md").read_text("utf-8")
    names = run_cells(re.findall(r"(?ms)^```python\n(.*?)^```", guide))
    inputs, labels = names["explore"]
    expected = torch.nn.functional.cross_entropy(names["module"].eval()(inputs), labels).item()
    assert names["frame"].filter(condition="intact")["value"].mean() == pytest.approx(expected, rel=1e-5)
