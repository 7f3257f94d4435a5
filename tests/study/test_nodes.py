"""Trials on a machine without the libraries for statistics and reports, and the report elsewhere."""

import subprocess
import sys

import polars as pl

import hypotest
from hypotest.study import compute_nodes
from tests.checks import raises
from tests.sources.networks.studies import digits_file, seeds_run, staged, write_plan

BARE = """
import sys
absent = "PIL arviz fastexcel matplotlib numba nutpie pandas pingouin pymc pypdfium2 scipy sklearn typst"
sys.modules.update(dict.fromkeys(absent.split()))
from hypotest.cli.commands import main
main()
"""


def test_the_report_finishes_elsewhere(tmp_path):
    plan = write_plan(tmp_path, data=digits_file(tmp_path), conditions={"global": {}, "sham": {"swap": "sham"}})
    done = subprocess.run([sys.executable, "-c", BARE, "run", plan.name], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "not installed on this machine: scipy" in done.stdout
    assert "hypotest report" in done.stdout and not (tmp_path / "analysis").exists()
    assert hypotest.report(plan, tmp_path).verdicts["harm"].status == "confirmatory"


def test_under_looks_each_run_goes_to_the_next_look_and_ends_with_the_same_trials(tmp_path, monkeypatch):
    whole, plan, reached = hypotest.run(staged(tmp_path / "whole"), tmp_path / "whole"), staged(tmp_path / "node"), []
    for _ in range(3):
        with monkeypatch.context() as patch, raises("missing_library", "next look", kind=hypotest.TrialsOnly):
            patch.setattr(compute_nodes, "_ANALYSIS_LIBRARIES", ("a_library_that_is_absent",))
            hypotest.run(plan, plan.parent)
        reached.append(seeds_run(result := hypotest.report(plan, plan.parent)))
    assert reached == [{("early", 2), ("late", seeds)} for seeds in (2, 3, 4)]
    assert pl.read_parquet(result.trials).equals(pl.read_parquet(whole.trials))
    assert [own.verdict for own in result.verdicts] == [own.verdict for own in whole.verdicts]
