"""The light installation for reviewers."""

import re
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
PROGRAM = """
import sys
from importlib.machinery import PathFinder
find, absent = PathFinder.find_spec, sys.argv[1].split()
PathFinder.find_spec = lambda name, *more: None if name in absent else find(name, *more)
from hypotest.cli.commands import app
for command in sys.argv[2:]:
    assert not app(command.split("|"), standalone_mode=False), command
"""


def dependencies(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]


def canonical(name):
    return re.sub(r"[-_.]+", "-", name).lower()


def closure(requirements):
    found, waiting = set(), list(requirements)
    while waiting:
        own = Requirement(waiting.pop())
        if canonical(own.name) not in found and (not own.marker or own.marker.evaluate({"extra": ""})):
            found.add(canonical(own.name))
            waiting += metadata.requires(own.name) or ()
    return found


def test_its_requirements_are_among_the_packages_own():
    light = dependencies(ROOT / "tools/verifier")
    assert set(light) < set(dependencies(ROOT)) and not closure(light) & {"torch", "pymc", "pyarrow"}


def run_lightly(commands):
    """Run the commands with only the packages that the light installation has."""
    allowed = closure(dependencies(ROOT / "tools/verifier")) | {"hypotest-verdicts"}
    owners = metadata.packages_distributions()
    absent = [name for name in owners.keys() - sys.stdlib_module_names if not allowed & {*map(canonical, owners[name])}]
    done = subprocess.run([sys.executable, "-c", PROGRAM, " ".join(absent), *commands], capture_output=True, text=True)
    assert {"torch", "pymc"} <= set(absent) and done.returncode == 0, done.stderr


def test_they_suffice_to_compare_results_and_to_run_a_plan_with_a_table(tmp_path):
    rows = [
        f"{model},{seed},{gain + seed**2 / 100}" for seed in range(6) for model, gain in (("a", seed + 9), ("b", 0))
    ]
    (tmp_path / "runs.csv").write_text("\n".join(["model,seed,reward", *rows]))
    plan, report = tmp_path / "plan.yaml", tmp_path / "analysis/plan/verdict.pdf"
    compare = f"compare|{tmp_path / 'runs.csv'}|--predict|a > b|--save|{plan}|--require|supported"
    run_lightly([compare, f"run|{plan}|--out|{tmp_path}|--require|supported", f"verify|{report}"])
    assert report.exists()


def test_they_suffice_to_verify_copy_and_export_each_kind_of_report(tmp_path):
    reports = [ROOT / "analysis/digits/verdict.pdf", ROOT / "tests/stored/format-1/analysis/table/verdict.pdf"]
    commands = [f"verify|{pdf}|--copy|{tmp_path / f'{number}.pdf'}" for number, pdf in enumerate(reports)]
    commands.append(f"export|{reports[1]}|--to|{tmp_path / 'export'}")
    run_lightly(commands)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0.pdf", "1.pdf", "export"]
