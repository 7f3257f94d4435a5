"""What the command line prints: progress on standard error, results on standard output."""

from hypotest.terminal.checks import show_check
from hypotest.terminal.progress import progress
from hypotest.terminal.reference import show_reference
from hypotest.terminal.results import show_export, show_new, show_registration, show_result, show_verification

__all__ = [
    "progress",
    "show_check",
    "show_export",
    "show_new",
    "show_reference",
    "show_registration",
    "show_result",
    "show_verification",
]
