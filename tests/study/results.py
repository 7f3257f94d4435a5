"""Small studies of outside tables, written to a folder."""

import json

import pypdf

from hypotest.analysis.evaluation import compute_verdicts
from hypotest.plan.reading.file import PlanFile
from hypotest.plan.reading.loading import load_plan
from hypotest.registration.status import Statuses
from hypotest.sources.tables.collector.importer import import_table
from hypotest.sources.tables.inspector import TableInspector

# Student (1908): hours of sleep gained under two drugs.
SLEEP = {
    "x": [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0],
    "y": [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4],
}


def claim(predict, **options):
    return {"null": "It does not hold.", "alternative": "It holds.", "predict": predict, **options}


def rows_of(conditions, model="m"):
    return [(model, seed, name, value) for name, values in conditions.items() for seed, value in enumerate(values)]


def write_table(folder, rows):
    lines = ["model,seed,condition,value", *(",".join(map(str, row)) for row in rows)]
    (folder / "results.csv").write_text("\n".join(lines) + "\n")


def write_plan(folder, hypotheses, **entries):
    plan = {"format": 1, "title": "Sleep", "table": "results.csv", "hypotheses": hypotheses, **entries}
    path = folder / "study.yaml"
    path.write_text(json.dumps(plan, indent=1, ensure_ascii=False), encoding="utf-8")
    return path


def judged(folder, rows, hypotheses, **entries):
    """The verdicts alone: no lock, no sampler and no PDF."""
    write_table(folder, rows)
    design, _, measurements, *_ = import_table(load_plan(PlanFile(write_plan(folder, hypotheses, **entries))), folder)
    standing = Statuses(dict.fromkeys(design.plan.hypotheses, "retrospective"))
    return compute_verdicts(TableInspector(design, measurements), standing, fit_robustness_models=False)


def page_texts(pdf):
    return [" ".join(page.extract_text().split()) for page in pypdf.PdfReader(pdf).pages]


def text_of(pdf):
    return " ".join(page_texts(pdf))
