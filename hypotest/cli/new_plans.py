"""Print the result of `hypotest new`.

This is separate from `cli.results`, so that the command does not have to import the statistics code.
"""

from pathlib import Path

from hypotest.cli.console import make_console
from hypotest.plan.reading.file import quote_for_shell


def show_new_plan(path: Path, *, is_from_existing_results: bool) -> None:
    """Print where a new plan was written and what to do next."""
    quoted = quote_for_shell(path)
    if is_from_existing_results:
        make_console().print(
            f"Wrote {path}. The results already exist, so its hypotheses will be retrospective.\n"
            f"The plan lists the columns of your results. Fill in each ??? in it, then run:\n  hypotest check {quoted}"
        )
    else:
        make_console().print(f"Wrote {path}. Edit it, then lock and run it:\n  hypotest run {quoted}")
