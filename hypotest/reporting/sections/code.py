"""The author's functions as the lock holds them, and the source files that are attached."""

from collections.abc import Iterator

from hypotest.reporting.blocks import Block, caption, facts, faint, heading, lines, table
from hypotest.reporting.context import Context
from hypotest.spec.wording import Inline, code

MOST_READS = 20


def code_section(context: Context) -> Iterator[Block]:
    rows: list[tuple[Inline, Inline]] = [
        ("Functions", lines([code(file.path), ", with the files beside it that it imports"], code(file.digest)))
        for file in context.version.code
    ]
    if reads := context.lock.reads(context.version):
        shown: list[Inline] = [[code(read.path), "\u00a0", code(read.digest[:12])] for read in reads[:MOST_READS]]
        more = [f"and {len(reads) - MOST_READS:,} more, which the lock lists"] if reads[MOST_READS:] else []
        rows.append(("Read by the code", lines(*shown, *more)))
    if not (rows or context.version.scripts):
        return
    yield heading("Code", 2)
    yield from [facts(rows)] if rows else ()
    if not context.code:
        yield caption("The author’s code is not attached. Ask for it, to see what it did.")
        return
    left_out = faint("not attached")
    files = dict.fromkeys((file.path, file.digest[:12], file.attachment) for file in context.code)
    yield table(
        [("Source file", 42), ("Digest", 16), ("Attached as", 42)],
        ([code(path), code(digest), code(name) if name else left_out] for path, digest, name in files),
    )
