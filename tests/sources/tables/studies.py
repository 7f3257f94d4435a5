"""Plans and invented results for the tests of outside tables."""

import csv
import io
import json

import pytest

from hypotest.analysis.evaluation import compute_verdicts
from hypotest.plan.reading.file import PlanFile
from hypotest.plan.reading.loading import load_plan
from hypotest.registration.status import Statuses
from hypotest.sources.tables.collector.importer import import_table
from hypotest.sources.tables.inspector import TableInspector
from hypotest.spec.errors import InputError
from hypotest.spec.notes import Note
from tests.checks import find_note
from tests.study.results import claim, write_plan

HEADER = ["model", "seed", "condition", "measure", "value"]
VALUES = {
    ("net", "plain", "accuracy"): [0.912, 0.907, 0.915],
    ("net", "noisy", "accuracy"): [0.85, 0.8625, 0.841],
    ("net", "plain", "loss"): [0.31, 0.35, 0.29],
    ("net", "noisy", "loss"): [1.25, 0.98, 1.5],
    ("big", "plain", "accuracy"): [0.95, 0.948, 0.953],
    ("big", "noisy", "accuracy"): [0.9, 0.91, 0.895],
    ("big", "plain", "loss"): [0.2, 0.21, 0.19],
    ("big", "noisy", "loss"): [0.7, 0.65, 0.72],
}
TRIALS = sorted(
    (model, seed, condition, measure, value)
    for (model, condition, measure), values in VALUES.items()
    for seed, value in enumerate(values)
)
EVERYTHING = "model: [net, big], measure: [accuracy, loss], predict: noisy < plain"
"""A hypothesis that needs all of `TRIALS`."""


def delimited(rows, delimiter=",", **options):
    csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator="\n", **options).writerows(rows)
    return text.getvalue()


CLEAN = delimited([HEADER, *TRIALS])


class Study:
    """Writes a table into `folder`, and imports it under a plan with one hypothesis."""

    def __init__(self, folder):
        self.folder = folder

    def read(self, content, claim="predict: a > b", *, table="", top="", name="results.csv"):
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        plan = (
            f"format: 1\ntable: {{path: {name}, {table}}}\n{top}\n"
            f"hypotheses:\n  claim: {{null: It is not so., alternative: It is so., {claim}}}\n"
        )
        source = PlanFile(self.folder / "plan.yaml", plan.encode())
        with source.locate_errors():
            return import_table(load_plan(source), self.folder)

    def trials(self, *given, **options):
        return sorted(self.read(*given, **options).measurements.trials.rows())

    def values(self, *given, **options):
        """By model, then seed, condition and measure."""
        return [trial[-1] for trial in self.trials(*given, **options)]

    def notes(self, *given, **options):
        return self.read(*given, **options).measurements.warnings()

    def warnings(self, *given, **options):
        return " ".join(self.notes(*given, **options))

    def flaw_notes(self, *given, **options):
        return [flaw.to_note(str(flaw)) for flaw in self.read(*given, **options).measurements.manifest.flaws]

    def flaws(self, *given, **options):
        return " ".join(self.flaw_notes(*given, **options))

    def verdict(self, *given, **options):
        return verdicts(self.read(*given, **options))["claim"]

    def refusal(self, *given, **options):
        """The error's code and message, with the file named from the study's folder."""
        with pytest.raises(InputError) as caught:
            self.read(*given, **options)
        assert caught.value.remedy
        return Note(caught.value.code, str(caught.value).replace(f"{self.folder}/", ""))


def assert_refusal(refusal, code, *facts, at=None):
    """Require that a result of `Study.refusal` has this code and these facts, and starts with the place `at`."""
    find_note([refusal], code, *facts)
    assert at is None or refusal.startswith(f"{at}: "), refusal


def imported(plan):
    source = PlanFile(plan)
    with source.locate_errors():
        return import_table(load_plan(source), plan.parent)


def write_files(folder, files):
    """Text and bytes are written as they are, and anything else as JSON."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def read(folder, files, table, predict="a > b", **entries):
    write_files(folder, files)
    return imported(write_plan(folder, {"claim": claim(predict)}, table=table, **entries))


def by_run(found):
    return {row[:2]: row[2] for row in found.measurements.trials.select("model", "seed", "value").rows()}


def verdicts(imported):
    standing = Statuses({claim.name: "retrospective" for claim in imported.design.hypotheses})
    return compute_verdicts(
        TableInspector(imported.design, imported.measurements), standing, fit_robustness_models=False
    )
