"""The public functions of hypotest, which take a study from a plan to a verified report.

This is the only package that ties plans, trials, analysis and reports together. A typical study calls `new`, `check`,
`register`, `run` and then `verify`. Start reading at `pipeline`.

Modules with public functions:

- `registration`: `new`, `register` and `amend` create a plan and maintain its lock.
- `plan_check`: `check` validates a plan and estimates its cost and statistical power.
- `pipeline`: `run` and `report` collect trials, judge them and write the report.
- `comparison`: `compare` judges existing results without a plan file.
- `measurement`: `measure` tries conditions on a module in memory, without a plan file.
- `verification`: `verify` recomputes a report from the files attached to it.
- `reproduction`: `reproduce` repeats a report's runs, and compares them with the attached trials.
- `report_export`: `export` writes a report's table, summary and figures as separate files.

Supporting modules:

- `preflight` validates a plan before anything is locked or run.
- `judged_run` holds a run's trials with their lock and design, and computes their verdicts.
- `older_reports` judges the trials of an older report by its own rules and by the current ones.
- `looks` carries out interim analyses.
- `compute_nodes` supports machines that can run trials but lack the libraries for statistics and reports.
- `input_changes`, `verdict_history` and `timestamps` add entries to the lock.
- `output_folders` prevents one study from overwriting another's results.
- `anonymity`, `redaction` and `attached_code` control what a report discloses.

Heavy libraries are imported inside the functions that need them, so that a mistake in a plan is reported at once.
"""

from hypotest.study.comparison import CompareResult, compare
from hypotest.study.measurement import Measurement, measure
from hypotest.study.pipeline import Result, report, run
from hypotest.study.plan_check import Check, check
from hypotest.study.registration import Registration, amend, new, register
from hypotest.study.report_export import Export, export
from hypotest.study.reproduction import Reproduction, ReproductionPreview, reproduce
from hypotest.study.verification import Verification, verify

__all__ = [
    "Check",
    "CompareResult",
    "Export",
    "Measurement",
    "Registration",
    "Reproduction",
    "ReproductionPreview",
    "Result",
    "Verification",
    "amend",
    "check",
    "compare",
    "export",
    "measure",
    "new",
    "register",
    "report",
    "reproduce",
    "run",
    "verify",
]
