"""Sources of trials: PyTorch networks, a user's command, or a table of results.

The rest of hypotest handles every plan in the same way, through the `Source` and `PreparedPlan` interfaces in `base`.
Start there. `get_source` picks the implementation, which is in `networks`, `commands` or `tables`.

`definitions` reduces a hypothesis of any source to the parts that must stay unchanged for it to remain confirmatory.

The other modules serve the two sources that execute runs themselves (networks and commands):

- `execution` has their common base classes, and repeats finished runs to check whether a changed input affects their
  results.
- `status` decides which of their hypotheses are confirmatory.
- `pilots` loads a pilot's results for power analysis.
- `versions` collects the package versions that the runs used.
"""

from hypotest.plan.schema import Plan
from hypotest.sources.base import Source
from hypotest.sources.commands.source import CommandSource
from hypotest.sources.networks.source import NetworkSource
from hypotest.sources.tables.source import TableSource


def get_source(plan: Plan) -> Source:
    """Return the source of a plan's trials. No other code makes this choice."""
    if plan.table:
        return TableSource()
    if plan.commands:
        return CommandSource()
    return NetworkSource()
