"""Find items that repeat another item's text under a new id. They are one cluster, and no new evidence.

Only what the table says about the items themselves is compared. Equal scores or equal outputs never make a copy.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from hypotest.plan.schema import Plan
from hypotest.sources.tables.collector.values import Asked
from hypotest.sources.tables.formats.sheets import LINE, SUBJECT
from hypotest.spec.tables import has_word, words_of
from hypotest.spec.wording import counted, listing

_TEXT = re.compile(
    r"(?<![a-z])(question|prompt|input|text|problem|query|sentence|premise|hypothesis|instruction|goal|ctx|context"
    r"|passage|src)s?[ _]?\d?$",
    re.IGNORECASE,
)
_DETAILS = r"choices|options|endings|answer|target|label|gold|reference|image|img|video|audio|file|filename|path|url"
"""Two items with the same text still differ if one of these does, such as the image that is asked about."""
_GROUPS = r"category|topic|type|description|name|title|template"
_FEWEST_CHARACTERS, _FEWEST_WORDS = 5, 5


class Copies(NamedTuple):
    originals: dict[str, str]
    """For each example that is a copy, the example that it repeats."""
    note: str = ""


def repeated_items(asked: Sequence[Asked], plan: Plan) -> Copies:
    """Return the copies among the examples, unless the plan gives its own clusters or accepts repeated examples."""
    has_clusters = any((part.cells["cluster"] != "").any() for part in asked)
    is_accepted = all("repeated_examples" in plan.accepted(hypothesis) for hypothesis in plan.hypotheses.values())
    if not plan.has_examples or has_clusters or is_accepted:
        return Copies({})
    items = _item_columns(asked)
    headers = [header for header in items.columns if header != "example"]
    texts = [
        h for h in headers if _TEXT.search(words_of(h)) and _median(items[h].str.len_chars()) >= _FEWEST_CHARACTERS
    ]
    texts = texts or [h for h in headers if _reads_like_sentences(h, items[h])]
    if not texts:
        return Copies({})
    content = list(dict.fromkeys([*texts, *(header for header in headers if has_word(header, _DETAILS))]))
    items = items.filter(pl.any_horizontal(pl.col(texts).is_not_null()))
    copies = items.select("example", original=pl.col("example").min().over(content))
    copies = copies.filter(pl.col("example") != pl.col("original"))
    columns = listing(f'"{header}"' for header in texts)
    note = (
        f"{counted(len(copies), 'example repeats', 'examples repeat')} another example's {columns}. "
        "Copies count as one cluster."
    )
    return Copies(dict(copies.iter_rows()), note)


def _item_columns(asked: Sequence[Asked]) -> pl.DataFrame:
    """Return one row for each example, with the columns that are the same in all of its rows but vary over examples."""
    parts = []
    for sheet, _, cells, spare in asked:
        columns = {header: column for column, header in spare.items() if header and header not in ("example", LINE)}
        lines = cells.filter(pl.col("example") != "").select(LINE, "example").unique()
        # A list of objects, such as the messages of a chat, is read as "[...]".
        texts = sheet.cells.select(LINE, **{h: pl.col(c).replace(["", "[...]"], None) for h, c in columns.items()})
        parts.append(lines.join(texts, on=LINE).drop(LINE))
    rows = pl.concat(parts, how="diagonal")
    varying = [header for header in rows.columns if header != "example" and rows[header].drop_nulls().n_unique() > 1]
    of_items = [header for header in varying if _describes_the_item(rows.select("example", header))]
    items = rows.group_by("example").agg(pl.col(header).min() for header in of_items)
    return items.with_columns(pl.col(header).str.replace_all(r"\s+", " ") for header in of_items)


def _describes_the_item(rows: pl.DataFrame) -> bool:
    """Return whether a column is the same in all rows of an example. A few edited cells must not hide the copies."""
    pairs = rows.drop_nulls().unique()
    examples = pairs["example"].n_unique()
    return examples - pairs["example"].is_unique().sum() <= max(1, examples // 100) < examples / 2


def _reads_like_sentences(header: str, cells: pl.Series) -> bool:
    is_group = bool(SUBJECT.search(words_of(header))) or has_word(header, f"{_GROUPS}|{_DETAILS}")
    return not is_group and _median(cells.str.count_matches(r"\S+")) >= _FEWEST_WORDS


def _median(numbers: pl.Series) -> float:
    median = numbers.median()
    return median if isinstance(median, float) else 0.0
