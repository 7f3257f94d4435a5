"""`benchmarks/gpu.py` needs only torch and NumPy, and keeps the results of a run in which something fails."""

import json
import os
import runpy
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

SCRIPT = Path(__file__).parents[1] / "benchmarks/gpu.py"
FAULTY_PARTS = """
import os, sys, time
part, *_, results_path = sys.argv[1:]
with open(results_path, "a") as file:
    file.write('{"name": "first check", "status": "ok", "detail": ""}\\n')
    if part != "training":
        file.write('{"name": "second ch')
if part == "selfcheck":
    sys.exit("an illegal memory access")
if part == "battery":
    time.sleep(3600)
"""


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    """A Python whose environment holds links to torch, NumPy and what they require, and nothing else."""
    folder = tmp_path_factory.mktemp("bare")
    venv.create(folder, symlinks=True)
    site_packages = Path(sysconfig.get_path("purelib", "venv", vars={"base": folder}))
    pending = ["torch", "numpy"]
    while pending:
        package = distribution(pending.pop())
        for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site_packages / name).exists():
                (site_packages / name).symlink_to(package.locate_file(name))
        requirements = map(Requirement, package.requires or ())
        pending += [each.name for each in requirements if not each.marker or each.marker.evaluate({"extra": ""})]
    return folder / "bin/python"


def run_on_the_cpu(python, folder, *options):
    command = [python, SCRIPT, "--device", "cpu", "--images", "10", "--seconds", "3000", "--out", folder, *options]
    finished = subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": ""}, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return json.loads((folder / "results.json").read_text())["parts"]


def statuses(part):
    return [result["status"] for result in part["results"]]


def test_the_checks_import_only_torch_and_numpy(bare_python):
    program = "import importlib.util, gpu_parts, tests.lab.cuda_checks; print(importlib.util.find_spec('pytest'))"
    environment = os.environ | {"PYTHONPATH": str(SCRIPT.parents[1])}
    finished = subprocess.run([bare_python, "-c", program], cwd=SCRIPT.parent, env=environment, capture_output=True)
    assert finished.stdout.strip() == b"None", finished.stderr


@pytest.mark.slow
def test_every_part_runs_with_only_torch_and_numpy(bare_python, tmp_path):
    parts = run_on_the_cpu(bare_python, tmp_path)
    assert set(statuses(parts["selfcheck"])) == set(statuses(parts["cuda_tests"])) == {"ok", "skipped"}
    assert statuses(parts["cuda_tests"]).count("skipped") == 1  # The CPU cannot run out of GPU memory.
    assert statuses(parts["attacks"]) == statuses(parts["heads"]) == ["skipped"]
    assert [parts[name]["results"][0]["figures"]["goal"] for name in ("battery", "training")] == [5, 3]


def test_a_crash_and_a_timeout_lose_no_result_and_stop_no_other_part(tmp_path, monkeypatch):
    (tmp_path / "gpu_parts.py").write_text(FAULTY_PARTS)
    main, run = runpy.run_path(SCRIPT)["main"], subprocess.run
    monkeypatch.setitem(main.__globals__, "BENCHMARKS", tmp_path)
    limits = []

    def run_with_a_short_limit_for_the_hanging_part(command, timeout, **options):
        limits.append(timeout)
        return run(command, timeout=2 if "battery" in command else timeout, **options)

    monkeypatch.setattr(subprocess, "run", run_with_a_short_limit_for_the_hanging_part)
    monkeypatch.setattr(sys, "argv", ["gpu.py", "--out", str(tmp_path), "--only", "selfcheck", "battery", "training"])
    assert main() == 1
    crashed, stopped, last = json.loads((tmp_path / "results.json").read_text())["parts"].values()
    assert statuses(crashed) == ["ok", "FAILED"] and statuses(stopped)[-1] == "FAILED" and statuses(last) == ["ok"]
    assert "an illegal memory access" in (tmp_path / "results.txt").read_text()
    assert limits[0] < 480 / 2 < limits[-1] < 480  # The time that a part leaves goes to the later ones.
