"""Input past a stated limit is refused before it is unpacked."""

import io
import subprocess
import sys
import zlib
from contextlib import suppress
from random import Random

import polars as pl
import pyarrow.parquet
import pytest

import hypotest
from hypotest.reporting.pdf import reader
from hypotest.trials import parquet
from tests.checks import raises
from tests.sources.networks import studies
from tests.study.results import SLEEP, claim, rows_of, write_plan, write_table
from tests.study.test_verify import with_files

MEMBERS = list(range(1000))


def sparse(path, size):
    with path.open("wb") as file:
        file.truncate(size)
    return path


def test_a_table_a_report_or_a_lock_that_is_too_large_is_not_read(tmp_path):
    sparse(tmp_path / "results.csv", 10**9 + 1)
    with raises("file_too_large", "1,000 MB", "table"):
        hypotest.check(plan := write_plan(tmp_path, {"h": claim("x < y")}))
    with raises("file_too_large", "verdict.pdf: ", "a report"):
        hypotest.verify(sparse(tmp_path / "verdict.pdf", 10**9))
    sparse(plan.with_suffix(".lock"), 10**9)
    with raises("file_too_large", "study.lock: ", "a lock"):
        hypotest.check(plan)


def test_a_small_parquet_file_of_very_many_cells_is_not_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr("hypotest.sources.tables.formats.detection.MAX_PARQUET_ENTRIES", 10**5)
    pl.DataFrame({"seed": [0] * 10**5, "x": 1}).write_parquet(content := io.BytesIO())
    (tmp_path / "results.csv").write_bytes(content.getvalue())
    with raises("file_too_large", "100,000 entries"):
        hypotest.check(write_plan(tmp_path, {"h": claim("x > 0")}))


def test_a_small_pdf_that_unpacks_to_very_much_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MAX_DECOMPRESSED_BYTES", 10**7)
    (tmp_path / "verdict.pdf").write_bytes(b"%PDF-1.7\n1 0 obj<<>>stream\n" + zlib.compress(bytes(10**7 + 1)))
    with raises("pdf_unpacks_too_large"):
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
    assert done.returncode == 2 and "2,000,000" in done.stderr


def repeated_trial(rows, model="m", **options):
    trial = {"model": model, "seed": 0, "condition": "", "measure": "value", "value": 0.0}
    table = pl.select(**{name: pl.repeat(value, rows) for name, value in trial.items()})
    table.write_parquet(content := io.BytesIO(), **options)
    return content.getvalue()


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on memory")
@pytest.mark.parametrize(("rows", "length"), [(30_000_000, 1), (80_000, 100_000)], ids=["many rows", "long texts"])
def test_a_small_pdf_with_huge_trials_is_refused_without_pyarrow_and_in_little_memory(tmp_path, rows, length):
    write_table(tmp_path, rows_of(SLEEP))
    report = hypotest.run(write_plan(tmp_path, {"h": claim("x < y")}), tmp_path).pdf
    forged = with_files(report, tmp_path, **{"trials.parquet": repeated_trial(rows, "m" * length)})
    limited = "import resource, sys; resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9,) * 2)\n"
    limited += "sys.modules['pyarrow'] = None; from hypotest.cli.commands import main; main()"
    done = subprocess.run([sys.executable, "-c", limited, "verify", forged], capture_output=True, text=True)
    assert done.returncode == 1 and "limit of 2 GB" in " ".join(done.stdout.split())


@pytest.mark.parametrize("options", [{}, {"use_pyarrow": True, "pyarrow_options": {"data_page_version": "2.0"}}])
def test_the_size_of_a_tables_pages_is_what_pyarrow_says(options):
    content = repeated_trial(300_000, row_group_size=100_000, **options)
    footer = pyarrow.parquet.read_metadata(io.BytesIO(content))
    with_headers = sum(footer.row_group(group).total_byte_size for group in range(footer.num_row_groups))
    page_bytes, cells = parquet._count_bytes_and_values(content)
    assert cells == 5 * 300_000 and with_headers - 10_000 < page_bytes <= with_headers


def test_a_damaged_table_of_trials_is_always_refused_cleanly():
    content, random = repeated_trial(3), Random(0)
    for _ in range(300):
        damaged = bytearray(content)
        damaged[random.randrange(len(content) - 400, len(content))] = random.randrange(256)
        with suppress(LookupError, TypeError, ValueError):
            assert min(parquet._count_bytes_and_values(bytes(damaged))) >= 0
    with pytest.raises(OSError, match="not a readable Parquet file"):
        parquet.read_parquet(content[:-20], pl.Schema(), "trials.parquet", "")
