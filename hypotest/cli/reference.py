"""Print the keys and names that a plan may use, for `hypotest list`."""

import re
import textwrap
from collections.abc import Callable, Iterator, Sequence

from rich.text import Text

from hypotest.cli.console import make_console
from hypotest.plan.reference import ReferenceItem, build_reference_topics
from hypotest.spec.errors import InputError, suggest_choices

DEFAULT_TOPICS = ("architectures", "conditions", "measures", "methods")
_MAX_LINE_WIDTH = 120
_LABEL_COLUMN_WIDTH = 26
_MIN_TEXT_WIDTH = 40


def show_reference(query: str | None) -> None:
    """Print the reference for a topic, or for a name or keyword within the topics.

    Without a query, the `DEFAULT_TOPICS` are printed.

    Raises:
        InputError: If nothing matches the query.
    """
    all_topics = build_reference_topics()
    console = make_console()
    query = "methods" if query == "unlearning" else query  # The topic "methods" lists the unlearning methods.
    matches = {topic: all_topics[topic] for topic in ([query] if query in all_topics else DEFAULT_TOPICS)}
    if query is not None and query not in all_topics:
        matches = _filter_topics(all_topics, lambda item: item.name == query)
        if not matches:
            matches = _filter_topics(all_topics, lambda item: _mentions(item, query))
    if not matches:
        names = (item.name for items in all_topics.values() for item in items if item.name)
        # Keep only the 'Did you mean "..."?', if there is one, and drop the long list of choices after the colon.
        suggestion, _, _ = suggest_choices(query, (*all_topics, *names), introduction="").partition(": ")
        raise InputError(
            f'"{query}" is not a topic, and no topic has an entry of that name.',
            f"{suggestion}The topics are: {', '.join(all_topics)}.",
            code="unknown_topic",
        )
    for topic, items in matches.items():
        console.print(topic.upper(), style="bold")
        for line in _format_items(items, min(console.width, _MAX_LINE_WIDTH)):
            console.print(line)
        console.print()
    if query is None:
        console.print(
            f'Use "hypotest list NAME" to show one entry or one topic. The topics are: {", ".join(all_topics)}.'
        )


def _filter_topics(
    all_topics: dict[str, tuple[ReferenceItem, ...]], is_match: Callable[[ReferenceItem], bool]
) -> dict[str, tuple[ReferenceItem, ...]]:
    """Return the matching items by topic. Items without a name are kept too, as they hold a topic's shared keys."""
    matching_topics = {topic: items for topic, items in all_topics.items() if any(map(is_match, items))}
    return {
        topic: tuple(item for item in items if not item.name or is_match(item))
        for topic, items in matching_topics.items()
    }


def _mentions(item: ReferenceItem, word: str) -> bool:
    """Return whether the word, such as `pgd`, occurs in the name, values or description of an item's YAML key."""
    return any(word in re.findall(r"\w+", f"{key.name} {key.values_text} {key.description}") for key in item.keys)


def _format_items(items: Sequence[ReferenceItem], width: int) -> Iterator[Text]:
    def format_row(label: str, text: str, style: str) -> Text:
        lines = textwrap.wrap(text, max(_MIN_TEXT_WIDTH, width - _LABEL_COLUMN_WIDTH))
        body = ("\n" + " " * _LABEL_COLUMN_WIDTH).join(lines)
        return Text.assemble((f"{label} ".ljust(_LABEL_COLUMN_WIDTH), style), body)

    for item in items:
        if item.name:
            yield format_row(f"  {item.name}", item.description, "bold")
        for key in item.keys:
            # In place of a default value, `default_text` may be empty or say that the key is required.
            has_default = key.default_text not in ("", "required")
            default_remark = f"default {key.default_text}" if has_default else key.default_text
            details = "; ".join(filter(None, [key.values_text, default_remark]))
            yield format_row(
                f"{'    ' if item.name else '  '}{key.name}:",
                f"{key.description}. [{details}]",
                "cyan",
            )
