"""Preregistered hypothesis tests for neural networks: from a YAML plan to a verdict PDF.

    result = hypotest.run("preregistrations/digits.yaml")
    result.verdicts["asymmetry"].verdict

The names below are the public interface. Each is imported at its first use, which keeps `hypotest --help` quick.

To read the source, start at `study`, which defines the public functions and calls the other packages in turn. `plan`
reads the plan, whose options are defined in `spec`, and `registration` locks it. One of the `sources` produces the
`trials`, with the help of `runner` and, for PyTorch networks, of `lab`. `analysis` judges them by the decision rule in
`stats`, and `reporting` writes the report. docs/development.md lists all packages and the order of their imports.
"""

import importlib
from typing import TYPE_CHECKING, Any

from hypotest.spec.errors import HypotestError, InputError, RunError, TrialsOnly
from hypotest.version import __version__

if TYPE_CHECKING:
    from hypotest.analysis.results import ComparisonResult, HypothesisResult, Verdicts
    from hypotest.spec.execution import Slurm
    from hypotest.spec.progress import Progress
    from hypotest.study import (
        Check,
        CompareResult,
        Export,
        Measurement,
        Registration,
        Reproduction,
        ReproductionPreview,
        Result,
        Verification,
        amend,
        check,
        compare,
        export,
        measure,
        new,
        register,
        report,
        reproduce,
        run,
        verify,
    )

__all__ = [
    "Check",
    "CompareResult",
    "ComparisonResult",
    "Export",
    "HypotestError",
    "HypothesisResult",
    "InputError",
    "Measurement",
    "Progress",
    "Registration",
    "Reproduction",
    "ReproductionPreview",
    "Result",
    "RunError",
    "Slurm",
    "TrialsOnly",  # Raised if the trials ran, but the libraries that analyse them are not installed.
    "Verdicts",
    "Verification",
    "__version__",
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


def __getattr__(name: str) -> Any:
    if name in __all__:
        for module_name in ("spec.progress", "spec.execution", "study", "analysis.results"):
            module = importlib.import_module(f"hypotest.{module_name}")
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module 'hypotest' has no attribute '{name}'")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
