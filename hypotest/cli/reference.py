"""The keys and names that a plan may use, on standard output."""

import re
import textwrap
from collections.abc import Callable, Iterator, Sequence

from rich.text import Text

from hypotest.cli.console import plain_console
from hypotest.plan.reference import Item, topics
from hypotest.spec.errors import InputError, suggest

MAIN = ("architectures", "conditions", "measures", "methods")


def show_reference(wanted: str | None) -> None:
    """`wanted` is a topic, or one name in a topic. Without, all of `MAIN`."""
    known, console = topics(), plain_console()
    wanted = "methods" if wanted == "unlearning" else wanted
    chosen = {topic: known[topic] for topic in ([wanted] if wanted in known else MAIN)}
    if wanted is not None and wanted not in known:
        chosen = _having(known, lambda item: item.name == wanted) or _having(
            known, lambda item: _mentions(item, wanted)
        )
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


def _having(known: dict[str, tuple[Item, ...]], test: Callable[[Item], bool]) -> dict[str, tuple[Item, ...]]:
    """The items that pass, each with the keys that its whole topic takes."""
    having = {topic: items for topic, items in known.items() if any(map(test, items))}
    return {topic: tuple(item for item in items if not item.name or test(item)) for topic, items in having.items()}


def _mentions(item: Item, word: str) -> bool:
    """Whether the item has the word as a key or a choice, such as `contrast` or `pgd`."""
    return any(word in re.findall(r"\w+", f"{key.name} {key.values} {key.meaning}") for key in item.keys)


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
