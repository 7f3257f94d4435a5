"""The keys and names that a plan may use, on standard output."""

import textwrap
from collections.abc import Iterator, Sequence

from rich.text import Text

from hypotest.plan.reference import Item, topics
from hypotest.spec.errors import InputError, suggest
from hypotest.terminal.console import plain_console

MAIN = ("architectures", "conditions", "measures", "methods")


def show_reference(wanted: str | None) -> None:
    """`wanted` is a topic, or one name in a topic. Without, all of `MAIN`."""
    known, console = topics(), plain_console()
    chosen = {topic: known[topic] for topic in ([wanted] if wanted in known else MAIN)}
    if wanted is not None and wanted not in known:
        having = {topic: items for topic, items in known.items() if any(item.name == wanted for item in items)}
        chosen = {topic: tuple(i for i in items if i.name in ("", wanted)) for topic, items in having.items()}
    if not chosen:
        names = (item.name for items in known.values() for item in items if item.name)
        guess = suggest(wanted, (*known, *names), "").partition(": ")[0]
        raise InputError(
            f'"{wanted}" is neither a topic nor a name in one.', f"{guess}The topics are: {', '.join(known)}."
        )
    for topic, items in chosen.items():
        console.print(topic.upper(), style="bold")
        for line in _lines(items, min(console.width, 120)):
            console.print(line)
        console.print()
    if wanted is None:
        console.print(f'"hypotest list NAME" shows one of these, or a topic: {", ".join(known)}.')


def _lines(items: Sequence[Item], width: int) -> Iterator[Text]:
    def row(label: str, text: str, style: str) -> Text:
        body = f"\n{'':26}".join(textwrap.wrap(text, max(40, width - 26)))
        return Text.assemble((f"{label:<25} ", style), body)

    for item in items:
        if item.name:
            yield row(f"  {item.name}", item.meaning, "bold")
        for key in item.keys:
            default = key.usual if key.usual in ("", "required") else f"default {key.usual}"
            yield row(
                f"{'    ' if item.name else '  '}{key.name}:",
                f"{key.meaning}. [{'; '.join(filter(None, [key.values, default]))}]",
                "cyan",
            )
