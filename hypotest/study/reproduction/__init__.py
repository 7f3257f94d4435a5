"""Reproduce a report: make its runs again on the reviewer's machine, and compare them with the attached trials.

Start with `steps.reproduce`, which uses the other modules in this order:

- `report` verifies the PDF and reads its lock and trials.
- `project` finds the code and data that the runs need, and checks them against the lock.
- `rerun` picks at random which seeds to repeat, copies those files into a folder of its own, and makes the runs there.
- `comparison` compares the two sets of trials, with the tests in `stats.agreement`.
- `results` defines what `reproduce` returns, and what it shows before it runs anything.

Everything in the report and in the author's project is untrusted. `report` and `project` therefore only read and hash
files. They import nothing from the project, and start no program in it, not even git.
"""

from hypotest.study.reproduction.results import Reproduction, ReproductionPreview
from hypotest.study.reproduction.steps import reproduce

__all__ = ["Reproduction", "ReproductionPreview", "reproduce"]
