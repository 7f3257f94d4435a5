"""The commands of a plan's models, and the files that its lock holds for them."""

from collections.abc import Iterator

from hypotest.registration.lock import Version
from hypotest.reporting.blocks import Block, facts, heading, lines, paragraph
from hypotest.reporting.numbers import seed_list
from hypotest.spec.wording import Inline, code, family_of, function_text, listing, plain

MOST_FILES = 60
LIMIT = (
    "The lock holds the commands and the files listed under Methods. It does not hold installed packages, other data "
    "or the environment, and cannot tell whether the code measures what the plan says."
)


def commands_section(version: Version) -> Iterator[Block]:
    rows: list[tuple[Inline, Inline]] = []
    for name, (command, _, seeds) in version.plan.all_commands.items():
        limit = f"; stopped after {plain(command.timeout)} seconds" if command.timeout else ""
        rows.append((code(name), [function_text(command.command, command.options), f"; {seed_list(seeds)}{limit}."]))
    if not rows:
        return
    yield from (heading("Commands", 2), facts(rows))
    for scripts in version.scripts:
        whose = f" of {listing(dict.fromkeys(map(family_of, scripts.models)), 4)}" if version.scripts[1:] else ""
        files = (*scripts.variables, *scripts.files)
        shown: list[Inline] = [[code(file.digest[:12]), "  ", code(file.path)] for file in files[:MOST_FILES]]
        if rest := len(files[MOST_FILES:]):
            shown.append(f"and {rest:,} more, which the lock lists")
        yield heading(f"Locked files{whose}", 2)
        yield paragraph(lines(*shown) if shown else "None: the command names no file of the author’s.")
