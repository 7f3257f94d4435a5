"""The inputs of the author's code, and the source files that are attached."""

from collections.abc import Iterator

from hypotest.reporting.blocks import Block, caption, faint, heading, table
from hypotest.reporting.context import Context
from hypotest.reporting.sections.inputs import inputs_section
from hypotest.spec.wording import code


def code_section(context: Context) -> Iterator[Block]:
    if not context.version.all_revisions:
        return
    yield from inputs_section(context.lock, context.version)
    yield heading("Code", 2)
    if not context.code:
        yield caption("The author’s code is not attached. Ask for it, to see what it did.")
        return
    left_out = faint("not attached")
    files = dict.fromkeys((file.path, file.digest[:12], file.attachment) for file in context.code)
    yield table(
        [("Source file", 42), ("Digest", 16), ("Attached as", 42)],
        ([code(path), code(digest), code(name) if name else left_out] for path, digest, name in files),
    )
