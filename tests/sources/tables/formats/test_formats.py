"""One set of results, saved in many ways, gives one set of trials."""

import csv
import io
import json
import random
import subprocess
import sys

import polars as pl
import pytest

from tests.sources.tables.studies import CLEAN, EVERYTHING, HEADER, TRIALS, delimited

FIRST, *LINES = CLEAN.splitlines(keepends=True)
BODY = "".join(LINES)
RECORDS = [dict(zip(HEADER, trial, strict=True)) for trial in TRIALS]
JSON_LINES = "".join(f"{json.dumps(record)}\n" for record in RECORDS)
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def parquet(frame):
    frame.write_parquet(content := io.BytesIO())
    return content.getvalue()


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "semicolons and decimal commas": SEMICOLONS,
    "a line that names the delimiter": f"sep=;\n{SEMICOLONS}",
    "quoted decimal commas": delimited(line.split(";") for line in SEMICOLONS.splitlines()),
    "all quoted": delimited([HEADER, *TRIALS], quoting=csv.QUOTE_ALL),
    "spaces": CLEAN.replace(",", " , "),
    "markdown": "".join(f"| {row.replace(',', ' | ')} |\n" for row in [FIRST[:-1], "---," * 4 + "--:", *BODY.split()]),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "windows-1252": f"Résultats\n{CLEAN}".encode("cp1252"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "upper case": CLEAN.upper(),
    "title case": CLEAN.title(),
    "blank rows": "\n\n" + CLEAN.replace("\n", "\n\n,,,,\n"),
    "a title": f"Results by model, seed and condition,,,,\nExported,2026-01-31\nBatch size,128\n\n{CLEAN}",
    "comments": f"# lr, 0.1, momentum, 0.9\n#{FIRST}# the first runs\n# by A, B, C, D, E\n{BODY}",
    "a footer": f"{CLEAN}\nAll runs on one machine\nMean,,,,0.7\n",
    "a row of dashes": f"{FIRST},-,,,-\n{BODY}",
    "shuffled": FIRST + "".join(random.Random(0).sample(LINES, len(LINES))),
    "columns reversed": delimited(row[::-1] for row in [HEADER, *TRIALS]),
    "an index column": delimited([["", *HEADER], *([index, *trial] for index, trial in enumerate(TRIALS))]),
    "trailing delimiters": FIRST + BODY.replace("\n", ",\n"),
    "trailing cells left off": f"{FIRST[:-1]},notes\n{BODY}",
    "two files joined": "".join([FIRST, *LINES[:9], '\ufeff"model"', FIRST[5:], *LINES[9:]]),
    "notes of several lines": delimited([[*HEADER, "notes"], *([*trial, 'run 2,\n"again"'] for trial in TRIALS)]),
    "a very long cell": f"{FIRST[:-1]},config\n" + BODY.replace("\n", ",\n").replace("\n", "x" * 200_000 + "\n", 1),
}


@pytest.mark.parametrize("way", SAVED)
def test_text_as_people_save_it(study, way):
    imported = study.read(SAVED[way], EVERYTHING)
    assert sorted(imported.measurements.trials.rows()) == TRIALS
    assert imported.measurements.warnings() == []


JSON = {
    "lines": JSON_LINES,
    "an array": json.dumps(RECORDS, indent=2),
    "comments and blank lines": f"// exported today\n\n{JSON_LINES}\n# the end",
    "numbers as text": "\n".join(json.dumps({key: str(value) for key, value in row.items()}) for row in RECORDS),
    "other keys": "\n".join(
        json.dumps({f"tag{index}": [1, {"a": 2}], "ok": True, "\ud83d": "\ud83d"} | row)
        for index, row in enumerate(RECORDS)
    ),
    "utf-16": JSON_LINES.encode("utf-16"),
}


@pytest.mark.parametrize("way", JSON)
def test_json(study, way):
    assert study.trials(JSON[way], EVERYTHING, name="results.jsonl") == TRIALS


def test_a_key_that_first_appears_late_in_a_long_json_file(study):
    filler = '{"note": "warming up"}\n' * 6000
    assert study.trials(filler + JSON_LINES, EVERYTHING, name="results.jsonl") == TRIALS


@pytest.mark.parametrize(
    "types",
    [{}, {"value": pl.Float32}, {"seed": pl.Float64, "model": pl.Categorical}, {"value": pl.Decimal(6, 4)}],
    ids=str,
)
def test_parquet(study, types):
    assert study.trials(parquet(pl.DataFrame(RECORDS).cast(types)), EVERYTHING, name="results.parquet") == TRIALS


def test_nested_names_are_joined_by_points(study):
    records = [{"run": {"seed": seed}, "a": seed + 0.5, "b": 0.25} for seed in (0, 1)]
    for name, content in (("r.json", json.dumps(records)), ("r.parquet", parquet(pl.DataFrame(records)))):
        assert study.values(content, table="seed: run.seed", name=name) == [0.5, 0.25, 1.5, 0.25]


def test_the_digest_does_not_depend_on_the_format(study):
    contents = (CLEAN, SAVED["shuffled"], SEMICOLONS, JSON_LINES, parquet(pl.DataFrame(RECORDS)))
    assert len({study.read(content, EVERYTHING).inventory.digest for content in contents}) == 1


def test_reading_a_table_does_not_import_torch():
    script = "import sys, hypotest.sources.tables.collector.importer; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
