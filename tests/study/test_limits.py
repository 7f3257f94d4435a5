"""Input past a stated limit is refused before it is unpacked."""

import io
import subprocess
import sys
import zlib

import polars as pl
import pytest

import hypotest
from hypotest.reporting.pdf import printed
from tests.sources.networks import studies
from tests.study.results import claim, write_plan

MEMBERS = list(range(1000))


def sparse(path, size):
    with path.open("wb") as file:
        file.truncate(size)
    return path


def test_a_table_a_report_or_a_lock_that_is_too_large_is_not_read(tmp_path):
    sparse(tmp_path / "results.csv", 10**9 + 1)
    with pytest.raises(hypotest.InputError, match="over 1,000 MB, too large for a table"):
        hypotest.check(plan := write_plan(tmp_path, {"h": claim("x < y")}))
    with pytest.raises(hypotest.InputError, match="too large for a report"):
        hypotest.verify(sparse(tmp_path / "verdict.pdf", 10**9))
    sparse(plan.with_suffix(".lock"), 10**9)
    with pytest.raises(hypotest.InputError, match="too large for a lock"):
        hypotest.check(plan)


def test_a_small_parquet_file_of_very_many_cells_is_not_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr("hypotest.trials.parquet.MOST_CELLS", 10**5)
    pl.DataFrame({"seed": [0] * 10**5, "x": 1}).write_parquet(content := io.BytesIO())
    (tmp_path / "results.csv").write_bytes(content.getvalue())
    with pytest.raises(hypotest.InputError, match="unpacks to over 100,000 cells"):
        hypotest.check(write_plan(tmp_path, {"h": claim("x > 0")}))


def test_a_small_pdf_that_unpacks_to_very_much_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(printed, "MOST_UNPACKED", 10**7)
    (tmp_path / "verdict.pdf").write_bytes(b"%PDF-1.7\n1 0 obj<<>>stream\n" + zlib.compress(bytes(10**7 + 1)))
    with pytest.raises(hypotest.InputError, match="unpacks to over"):
        hypotest.verify(tmp_path / "verdict.pdf")


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on memory")
@pytest.mark.parametrize("source", ["table", "networks"])
def test_ten_thousand_seeds_of_a_thousand_members_are_refused_in_little_memory(tmp_path, source):
    if source == "table":
        models = {"m": {"sweep": {"k": MEMBERS}}}
        plan = write_plan(tmp_path, {"h": claim("m > 0")}, seeds=10_000, models=models)
    else:
        conditions = {"global": {}, "same": {"swap": "same_class", "sweep": {"blend": [k / 1000 for k in MEMBERS]}}}
        plan = studies.write_plan(tmp_path, seeds=10_000, conditions=conditions)
    limited = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9,) * 2)\n"
    limited += "from hypotest.cli.commands import main; main()"
    done = subprocess.run([sys.executable, "-c", limited, "register", plan], capture_output=True, text=True)
    assert done.returncode == 2 and "2,000,000 uses of a trial" in done.stderr
