"""The verbs of a study. This is the only place where plan, trials and analysis meet.

The heavy libraries are imported by the step that needs them, so that a mistake in a plan is reported at once.
"""

from hypotest.study.checking import Check, check
from hypotest.study.exporting import Export, export
from hypotest.study.registration import Registration, amend, new, register
from hypotest.study.running import Result, report, run
from hypotest.study.verifying import Verification, verify

__all__ = [
    "Check",
    "Export",
    "Registration",
    "Result",
    "Verification",
    "amend",
    "check",
    "export",
    "new",
    "register",
    "report",
    "run",
    "verify",
]
