"""That the engine's benchmarks run, at a size at which their times mean nothing."""

import subprocess
import sys
from pathlib import Path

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
