"""From the scores of named examples to trials and block sums. Examples pair by name, and a gap never shrinks them."""

import hashlib
import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design
from hypotest.plan.schema import Plan
from hypotest.sources.tables.collector.values import Asked
from hypotest.sources.tables.formats import numerals
from hypotest.sources.tables.formats.sheets import LINE, SUBJECT, Sheet
from hypotest.spec.blocks import BLOCKS, blocks_of
from hypotest.spec.tables import Table, has_word, words_of
from hypotest.spec.wording import counted, family_of, listing
from hypotest.trials.measurements import BLOCK_SUMS, CELL, EXAMPLES, TRIAL, trial_name

Codes = NDArray[np.int64]
"""Examples or clusters, as their places among the sorted names of all."""

_MOST_TOLD = 3
_OVERALL = r"(?i)(^|[^a-z])(avg|averages?|geomean|mean|overall)([^a-z]|$)"
_TEXT = re.compile(
    r"(?<![a-z])(question|prompt|input|text|problem|query|sentence|premise|hypothesis|instruction|goal|ctx|context"
    r"|passage|src)s?[ _]?\d?$",
    re.IGNORECASE,
)
_DETAILS = r"choices|options|endings|answer|target|label|gold|reference|image|img|video|audio|file|filename|path|url"
"""Two items with the same text still differ if one of these does, such as the image that is asked about."""
_GROUPS = r"category|topic|type|description|name|title|template"
_FEWEST_CHARACTERS, _FEWEST_WORDS = 5, 5


@dataclass
class Scored:
    """What the examples come to. A trial that lacks one is left out, and so is missing."""

    trials: list[tuple[str, int, str, str, float]] = field(default_factory=list)
    blocks: list[pl.DataFrame] = field(default_factory=list)
    examples: list[pl.DataFrame] = field(default_factory=list)
    digests: dict[tuple[str, str, str, int], str] = field(default_factory=dict)
    """Of each trial's examples and their scores."""
    units: dict[Cell, int] = field(default_factory=dict)
    """The number of each cell's clusters, or else of its examples."""
    clustered: list[Cell] = field(default_factory=list)
    """The cells in which examples with the same text form a cluster."""
    gaps: list[tuple[str, str, str, int, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def without_summaries(cells: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """The cells without those of an "example" such as the average of the others, and a note on that.

    Among many examples, one that is called "mean" or "all" is a word like any other, unless it comes last, or once in
    each cluster.
    """
    starts = (
        cells.filter(pl.col("example") != "").group_by("example").agg(pl.col(LINE).min(), pl.col("cluster").first())
    )
    starts = starts.with_columns(label=pl.col("example").str.strip_prefix(pl.col("cluster") + "/"))
    label, is_few = pl.col("label"), len(starts) <= BLOCKS
    labels = starts.filter(is_few | label.str.contains(r"^\D{2,30}$|%"))["label"].unique()
    overall = [*filter(numerals.is_overall, labels), *(_averages(cells, starts) if is_few else ())]
    is_summary = label.is_in([*overall, *filter(numerals.is_summary, labels)])
    if not is_few:
        is_last = pl.col(LINE) >= pl.col(LINE).filter(~is_summary).max()
        is_summary &= is_last | (2 * (pl.len().over(label) - 1) >= pl.col("cluster").n_unique())
    summaries = starts.filter(is_summary)
    if not summaries["label"].is_in(overall).any():
        return cells, []
    names = sorted(summaries["example"])
    told = listing((f'"{name}"' for name in names), 6)
    return cells.filter(~pl.col("example").is_in(names)), [f"Taken for summaries, and not for examples: {told}."]


def _averages(cells: pl.DataFrame, starts: pl.DataFrame) -> list[str]:
    """The labels such as "GLUE avg" whose values lie near the mean of the others' in every trial."""
    named = starts.filter(pl.col("label").str.contains(_OVERALL) & (pl.col("label").str.len_chars() <= 30))
    if named.is_empty():
        return []
    number = pl.col("value").str.replace(",", ".").str.strip_suffix("%").cast(pl.Float64, strict=False)
    others = number.filter(~pl.col("example").is_in(named["example"].implode()))
    distance = ((number - others.mean()) / others.std()).abs().over(TRIAL)
    farthest = cells.select("example", distance=distance).group_by("example").agg(pl.col("distance").max())
    return named.join(farthest.filter(pl.col("distance") < 0.5), on="example")["label"].to_list()


def require_names(sheet: Sheet, table: Table, cells: pl.DataFrame) -> None:
    for role in (role for role in ("example", "cluster") if getattr(table, role)):
        for row in cells.filter((pl.col(role) == "") & (pl.col("value") != "")).head(1).iter_rows(named=True):
            remedy = 'Fill it in, also where a spreadsheet had merged cells, or leave the row out with "where".'
            raise sheet.mistake(row[LINE], f"this row gives {trial_name(row)}, but names no {role}.", remedy)


def over_examples(
    scores: pl.DataFrame,
    listed: pl.DataFrame,
    design: Design,
    sizes: Mapping[str, Collection[int]],
    in_blocks: Collection[Cell],
    copies: Copies,
) -> Scored:
    """`scores` has a value for each trial and example. `listed` has the examples of each cell, also the empty ones.

    `sizes` are the numbers of examples that each model may have. Where there are any, they tell what is missing.
    """
    names = listed.select("example", "cluster").unique("example").sort("example").with_row_index("code")
    original = pl.col("example").replace(copies.originals)
    unit = pl.when(pl.col("cluster") == "").then(original).otherwise("cluster")
    unit_of = names.select(unit.rank("dense")).to_series().to_numpy().astype(np.int64)
    scores = scores.join(names.select("example", "code"), on="example").select(*CELL, "seed", "code", "value")
    rows = {Cell(*key): own for key, own in scores.partition_by(CELL, as_dict=True).items()}
    listed = listed.join(names.select("example", "code"), on="example").select(*CELL, "code")
    named = rows | {
        Cell(*key): own for key, own in listed.partition_by(CELL, as_dict=True).items() if not sizes[key[0]]
    }
    held = {cell: _distinct(named[cell]["code"].to_numpy()) for cell in rows}
    together = list(filter(None, ([cell for cell in cells if cell in held] for cells in _taken_together(design))))
    needed, dealt = _unions(held, _sharing(together, held)), _unions(held, together)

    found, deals, most_blocks = Scored(), dict[int, tuple[Codes, Codes]](), design.catalog.most_blocks
    for cell in sorted(rows):
        codes, seeds = needed[cell], np.unique(rows[cell]["seed"].to_numpy())
        units, members = np.unique(unit_of[codes], return_inverse=True)
        found.units[cell] = len(units)
        if copies.originals and len(units) < len(codes):
            found.clustered.append(cell)
        if problem := _miscount(len(codes), len(units), sizes[cell.model]):
            found.gaps += [(*cell, seed, f"It is scored on {problem}.") for seed in seeds.tolist()]
            continue
        if id(dealt[cell]) not in deals:
            deals[id(dealt[cell])] = (
                (all_units := _distinct(unit_of[dealt[cell]])),
                blocks_of(len(all_units), most_blocks),
            )
        all_units, blocks = deals[id(dealt[cell])]
        used, places = np.unique(blocks[np.searchsorted(all_units, unit_of[codes])], return_inverse=True)
        start = hashlib.sha256(names[codes].select("example", "cluster").write_csv().encode())
        by_seed = rows[cell].sort("code").partition_by("seed", as_dict=True)
        for seed in seeds.tolist():
            own, trial = by_seed[seed,], (cell.model, seed, cell.condition, cell.measure)
            if len(own) < len(codes):
                lacking = names["example"].gather(np.setdiff1d(codes, own["code"].to_numpy()))
                told = f"lacks {len(lacking):,} of the {len(codes):,} examples: {listing(lacking, 3)}."
                found.gaps.append((*cell, seed, f"Seed {seed} {told}" if design.seeds_of(cell)[1:] else f"It {told}"))
                continue
            values = own["value"].to_numpy()
            with np.errstate(over="ignore", invalid="ignore"):
                found.trials.append((*trial, float(values.mean())))
                (digest := start.copy()).update((values + 0.0).astype("<f4").tobytes())
            found.digests[*cell, seed] = digest.hexdigest()[:8]
            if cell in in_blocks:
                found.blocks.append(_frame(BLOCK_SUMS, trial, np.bincount(places, values), used, np.bincount(places)))
            if cell in design.by_example and seed == design.seeds_of(cell)[0]:
                counts = np.bincount(members)
                found.examples.append(_frame(EXAMPLES, trial, np.bincount(members, values) / counts, units, counts))
    found.notes += [copies.note] if found.clustered else []
    found.notes += itertools.islice(_unpaired(design, needed), _MOST_TOLD)
    return found


def _distinct(codes: Codes) -> Codes:
    """As np.unique gives them, which hashes, and is several times slower on many."""
    codes = np.sort(codes).astype(np.int64)
    return codes[np.diff(codes, prepend=-1) > 0]


def _frame(schema: pl.Schema, trial: Sequence[object], *columns: NDArray[np.generic]) -> pl.DataFrame:
    return pl.DataFrame(dict(zip(schema, (*trial, *columns), strict=True))).cast(schema)


def _miscount(examples: int, units: int, sizes: Collection[int]) -> str | None:
    if sizes and examples not in sizes:
        return f"{counted(examples, 'example')} where the plan has {' or '.join(f'{size:,}' for size in sizes)}"
    return None if units > 1 else f"a single {'cluster' if examples > 1 else 'example'}"


def _taken_together(design: Design) -> Iterator[Sequence[Cell]]:
    groups = (*design.controls.values(), *(claim.comparisons + claim.given for claim in design.claims))
    yield from (comparison.cells for group in groups for comparison in group)
    yield from (series.cells for show in design.shows.values() for series in show)


def _sharing(together: Sequence[Sequence[Cell]], held: Mapping[Cell, Codes]) -> Iterator[Sequence[Cell]]:
    """Terms must have the same examples if they have any in common, or if they differ in their model's family alone."""
    numbers: dict[bytes, int] = {}
    kind = {cell: numbers.setdefault(codes.tobytes(), len(numbers)) for cell, codes in held.items()}
    for cells in together:
        alike: dict[Hashable, list[Cell]] = defaultdict(list)
        for cell in cells:
            alike[kind[cell]].append(cell)
        pairs = itertools.combinations([own[0] for own in alike.values()], 2)
        yield from (pair for pair in pairs if np.isin(held[pair[0]], held[pair[1]]).any())
        for cell in cells:
            alike[cell._replace(model=cell.model.removeprefix(family_of(cell.model)))].append(cell)
        yield from alike.values()


def _unions(held: Mapping[Cell, Codes], groups: Iterable[Sequence[Cell]]) -> dict[Cell, Codes]:
    """For each cell, the examples of all those that the groups link it with. Such cells share one array."""
    from scipy.cluster.hierarchy import DisjointSet

    linked = DisjointSet(held)
    for first, *others in groups:
        for other in others:
            linked.merge(first, other)
    unions = ((cells, _distinct(np.concatenate([held[cell] for cell in cells]))) for cells in linked.subsets())
    return {cell: codes for cells, codes in unions for cell in cells}


def _unpaired(design: Design, needed: Mapping[Cell, Codes]) -> Iterator[str]:
    for claim in design.claims:
        apart = (c for c in claim.comparisons if len({id(needed[cell]) for cell in c.cells if cell in needed}) > 1)
        for comparison in itertools.islice(apart, 1):
            yield f'The terms of "{comparison.label}" are scored on different examples, which therefore do not pair.'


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
