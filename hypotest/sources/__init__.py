"""Where trials come from. A source has its catalog, status rule, checks, notes and methods, and a collector."""

from hypotest.plan.schema import Plan
from hypotest.sources.commands.source import CommandSource
from hypotest.sources.networks.source import NetworkSource
from hypotest.sources.source import Source
from hypotest.sources.tables.source import TableSource


def source_of(plan: Plan) -> Source:
    """The one place where the source is chosen."""
    return TableSource() if plan.table else CommandSource() if plan.commands else NetworkSource()
