"""The verbs of a study. This is the only place where plan, trials and analysis meet.

The heavy libraries are imported by the step that needs them, so that a mistake in a plan is reported at once.
"""

from hypotest.study.registration import Registration, amend, new, register
from hypotest.study.running import Result, report, run

__all__ = ["Registration", "Result", "amend", "new", "register", "report", "run"]
