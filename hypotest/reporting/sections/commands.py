"""The commands of a plan's models."""

from collections.abc import Iterator

from hypotest.registration.entries import Version
from hypotest.reporting.blocks import Block, facts, heading
from hypotest.reporting.numbers import seed_list
from hypotest.spec.wording import Inline, code, function_text, plain


def commands_section(version: Version) -> Iterator[Block]:
    rows: list[tuple[Inline, Inline]] = []
    for name, (command, _, seeds) in version.plan.all_commands.items():
        limit = f"; stopped after {plain(command.timeout)} seconds" if command.timeout else ""
        rows.append((code(name), [function_text(command.command, command.options), f"; {seed_list(seeds)}{limit}."]))
    if not rows:
        return
    yield from (heading("Commands", 2), facts(rows))
