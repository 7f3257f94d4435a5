"""Check that the benchmarks run and give known results. Nothing here is timed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
BARE = """
import runpy, sys
absent = "PIL arviz matplotlib pingouin polars pooch pyarrow pydantic pymc rich ruamel safetensors scipy sklearn typer"
sys.modules.update(dict.fromkeys(absent.split()))
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def test_the_battery_needs_torch_alone_and_agrees_with_the_script_by_hand():
    command = [sys.executable, "-c", BARE, "battery.py", "--images", "20", "--device", "cpu"]
    result = subprocess.run(command, cwd=BENCHMARKS, capture_output=True, text=True)
    assert "The largest difference in accuracy is 0 of 20 images." in result.stdout, result.stderr


def test_a_section_of_the_error_rates_gives_the_binomial_rate_of_the_sign_test():
    command = [sys.executable, "error_rates.py", "--section", "sign"]
    without_data = os.environ | {"HYPOTEST_TEST_DATA": ""}
    result = subprocess.run(command, cwd=BENCHMARKS, env=without_data, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    (row,) = (line for line in result.stdout.splitlines() if line.startswith("| Normal |"))
    rates_at_five_seeds = [float(rate) for rate in row.split("|")[2].split("/")]
    # Five seeds decide only if all are wins. The tolerance is about three standard errors of the simulation.
    assert rates_at_five_seeds == pytest.approx([100 / 2**5] * 2, abs=0.9)
