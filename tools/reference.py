"""Writes docs/reference.md from the classes that plans are checked against: python tools/reference.py"""

from collections.abc import Iterator, Sequence
from pathlib import Path

from hypotest.plan.reference import ReferenceItem, build_reference_topics

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
OPENING = """# Plan reference

Every key of a plan. `hypotest list` prints the same, and [editors](plans.md#in-an-editor) show it as you type.
[Plans](plans.md) explains how the parts work together. This page is written by `python tools/reference.py`.
"""
GUIDES = {
    "data": "See [Data](data.md).",
    "methods": "The value of a model's `unlearn`; `method` names one. See [Unlearning audits](unlearning.md).",
    "conditions": "A condition is `{}`, a list of others, or one of these. See [Conditions](conditions.md).",
    "measures": "`measure` names one. Without options it needs no entry. See [Conditions and measures](conditions.md).",
    "analysis": "See [Statistics](statistics.md).",
    "table": "See [Outside tables](tables.md).",
}


def page() -> str:
    parts = [OPENING]
    for topic, items in build_reference_topics().items():
        parts += [f"## {topic.capitalize()}\n", *([f"{GUIDES[topic]}\n"] if topic in GUIDES else []), *_sections(items)]
    return "\n".join(parts)


def _sections(items: Sequence[ReferenceItem]) -> Iterator[str]:
    """The shared keys, the names that have no keys of their own, then each of the others."""
    yield from (_keys(item) for item in items if not item.name)
    if bare := [(f"`{item.name}`", item.description) for item in items if not item.keys]:
        yield _table(("name", "is"), bare)
    for item in items:
        if item.name and item.keys:
            yield from (f"### `{item.name}`\n\n{item.description}\n", _keys(item))


def _keys(item: ReferenceItem) -> str:
    rows = [(f"`{key.name}`", key.values_text, key.default_text, key.description) for key in item.keys]
    return _table(("key", "values", "default", "meaning"), rows)


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (headings, ["---"] * len(headings), *rows))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
