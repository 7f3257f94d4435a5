"""Aggregate per-example scores into trials, and into the sum of the scores in each block of examples.

Examples are paired across models and conditions by their names. A trial that lacks an example counts as missing,
because dropping the example instead would silently change the test set.

The sampling unit, or unit, is the cluster if there is one and otherwise the example. Examples that repeat another
example's text under a new id add no evidence, so `find_duplicate_examples` puts them in one cluster.
"""

import hashlib
import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hypotest.metrics import MetricResult
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design
from hypotest.plan.names import get_member_label
from hypotest.plan.schema import Plan
from hypotest.sources.tables.collector import metric_trials
from hypotest.sources.tables.collector.values import SelectedEntries
from hypotest.sources.tables.formats import numerals
from hypotest.sources.tables.formats.sheets import DATASET_OR_MODEL_HEADER, LINE_COLUMN, Sheet
from hypotest.spec.blocks import DEFAULT_BLOCK_COUNT, example_block_indices
from hypotest.spec.flaws import Flaw
from hypotest.spec.formatting import format_count, format_list, strip_sweep_label
from hypotest.spec.notes import Note
from hypotest.spec.tables import TableMeasure, TableOptions, has_word, split_camel_case
from hypotest.trials.manifest import MissingTrial
from hypotest.trials.measurements import (
    BLOCK_SUMS_SCHEMA,
    CELL_COLUMNS,
    EXAMPLES_SCHEMA,
    TRIAL_COLUMNS,
    format_trial_name,
)

ExampleIds = NDArray[np.int64]
"""Examples or units, each represented by its position among all the sorted names."""

_MAX_UNPAIRED_NOTES = 3
"""How many notes the report gets, at most, about comparisons whose terms are scored on different examples."""
_MAX_EXAMPLES_IN_SMALL_TABLE = DEFAULT_BLOCK_COUNT
"""In a table this small, the examples are probably tasks or data sets, and there is often a row for their average."""
_MAX_AVERAGE_LABEL_LENGTH = 30
_MAX_DISTANCE_OF_AVERAGE = 0.5
"""How many standard deviations an average row may lie from the mean of the other examples."""
_AVERAGE_LABEL = r"(?i)(^|[^a-z])(avg|averages?|geomean|mean|overall)([^a-z]|$)"
_TEXT_HEADER = re.compile(
    r"(?<![a-z])(question|prompt|input|text|problem|query|sentence|premise|hypothesis|instruction|goal|ctx|context"
    r"|passage|src)s?[ _]?\d?$",
    re.IGNORECASE,
)
"""Matches the header of a column that holds an example's text."""
_DISTINGUISHING_WORDS = (
    r"choices|options|endings|answer|target|label|gold|reference|image|img|video|audio|file|filename|path|url"
)
"""Words for columns that distinguish examples with the same text, such as the image that a question is about."""
_CATEGORY_WORDS = r"category|topic|type|description|name|title|template"
"""Words for columns that describe a group of examples, and so repeat without any example being a duplicate."""
_MIN_TEXT_LENGTH = 5
_MIN_SENTENCE_WORDS = 5


class DuplicateExamples(NamedTuple):
    """The examples that repeat another example's text.

    Attributes:
        original_by_duplicate: Maps each duplicate to the example that it repeats.
        note: A note on the duplicates for the report.
    """

    original_by_duplicate: dict[str, str]
    note: Note | None = None


@dataclass
class AggregatedExamples:
    """The result of aggregating per-example scores.

    Attributes:
        trials: The model, seed, condition, measure and value of each trial that has all its examples.
        block_sums: The block sums of each trial, for the cells that need them.
        unit_scores: The mean score of each unit for the first seed, in the cells that need per-example values.
        details: Numbers that show whether a trial has enough examples for its metric, such as the size of the smaller
            class. Each row holds the model, seed, condition and measure, then the number, its name and an unused index.
        trial_hashes: A hash of each trial's example names and scores, by model, condition, measure and seed.
        unit_counts: The number of units in each cell.
        cells_with_duplicates: The cells in which duplicate examples were combined into clusters.
        missing_trials: The trials that were left out because they lack examples.
        notes: Notes for the report.
        flaws: For each cell whose examples cannot give a reliable value of its metric, the first flaw.
    """

    trials: list[tuple[str, int, str, str, float]] = field(default_factory=list)
    block_sums: list[pl.DataFrame] = field(default_factory=list)
    unit_scores: list[pl.DataFrame] = field(default_factory=list)
    details: list[tuple[str, int, str, str, float, str, int]] = field(default_factory=list)
    trial_hashes: dict[tuple[str, str, str, int], str] = field(default_factory=dict)
    unit_counts: dict[Cell, int] = field(default_factory=dict)
    cells_with_duplicates: list[Cell] = field(default_factory=list)
    missing_trials: list[MissingTrial] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    flaws: dict[Cell, Flaw] = field(default_factory=dict)


def drop_summary_examples(entries: pl.DataFrame) -> tuple[pl.DataFrame, list[Note]]:
    """Remove the "examples" that summarise the others, such as an average row, and return a note on them.

    Among many examples, one called "mean" or "all" may be a real example. It then counts as a summary only if it comes
    last or recurs across the clusters. Rows such as "std" or "max" are removed only if there is also a row for an
    average or a total. Without one, they are probably real examples that happen to have such names.
    """
    first_rows = (
        entries.filter(pl.col("example") != "")
        .group_by("example")
        .agg(pl.col(LINE_COLUMN).min(), pl.col("cluster").first())
    )
    # An example in a cluster is named "CLUSTER/LABEL". Any other example's label is its whole name.
    first_rows = first_rows.with_columns(label=pl.col("example").str.strip_prefix(pl.col("cluster") + "/"))
    label = pl.col("label")
    has_few_examples = len(first_rows) <= _MAX_EXAMPLES_IN_SMALL_TABLE
    # Among many examples, only short labels without digits, and percentiles such as "25%", can be summaries.
    labels = first_rows.filter(has_few_examples | label.str.contains(r"^\D{2,30}$|%"))["label"].unique()
    average_labels = list(filter(numerals.is_average_label, labels))
    if has_few_examples:
        average_labels += _find_average_labels(entries, first_rows)
    is_summary = label.is_in([*average_labels, *filter(numerals.is_summary_label, labels)])
    if not has_few_examples:
        follows_all_real_examples = pl.col(LINE_COLUMN) >= pl.col(LINE_COLUMN).filter(~is_summary).max()
        # The label appears again in at least half of the clusters.
        recurs_in_clusters = 2 * (pl.len().over(label) - 1) >= pl.col("cluster").n_unique()
        is_summary &= follows_all_real_examples | recurs_in_clusters
    summaries = first_rows.filter(is_summary)
    if not summaries["label"].is_in(average_labels).any():
        return entries, []
    names = sorted(summaries["example"])
    quoted_names = format_list((f'"{name}"' for name in names), 6)
    return entries.filter(~pl.col("example").is_in(names)), [
        Note(
            "summary_examples_dropped",
            f"These seem to summarise the other examples, and were left out: {quoted_names}.",
        )
    ]


def _find_average_labels(entries: pl.DataFrame, first_rows: pl.DataFrame) -> list[str]:
    """Return the labels such as "GLUE avg" whose value is close to the mean of the other examples in every trial.

    `first_rows` has one row for each example, with its label.
    """
    candidates = first_rows.filter(
        pl.col("label").str.contains(_AVERAGE_LABEL) & (pl.col("label").str.len_chars() <= _MAX_AVERAGE_LABEL_LENGTH)
    )
    if candidates.is_empty():
        return []
    number = pl.col("value").str.replace(",", ".").str.strip_suffix("%").cast(pl.Float64, strict=False)
    other_values = number.filter(~pl.col("example").is_in(candidates["example"].implode()))
    # The distance from the mean of the other examples, in standard deviations.
    distance = ((number - other_values.mean()) / other_values.std()).abs().over(TRIAL_COLUMNS)
    farthest = entries.select("example", distance=distance).group_by("example").agg(pl.col("distance").max())
    return candidates.join(farthest.filter(pl.col("distance") < _MAX_DISTANCE_OF_AVERAGE), on="example")[
        "label"
    ].to_list()


def require_example_names(sheet: Sheet, table: TableOptions, entries: pl.DataFrame) -> None:
    """Raise an error if a row has a value but lacks the example or cluster name that the plan requires."""
    for role in ("example", "cluster"):
        if not getattr(table, role):
            continue
        unnamed = entries.filter((pl.col(role) == "") & (pl.col("value") != ""))
        if not unnamed.is_empty():
            row = unnamed.row(0, named=True)
            remedy = (
                f'Fill in the {role}, or leave the row out with "where". '
                "Cells that were merged in a spreadsheet need the value in every row."
            )
            raise sheet.error_at_line(
                row[LINE_COLUMN],
                f"this row has a value of {format_trial_name(row)}, but does not name its {role}.",
                remedy,
                code="row_missing_example",
            )


def aggregate_examples(
    sheet: Sheet,
    scores: pl.DataFrame,
    examples_in_table: pl.DataFrame,
    design: Design,
    planned_counts: Mapping[str, Collection[int]],
    cells_with_block_sums: Collection[Cell],
    duplicates: DuplicateExamples,
) -> AggregatedExamples:
    """Compute each trial's mean score or metric, and the block sums that resampling needs.

    Args:
        sheet: The table as text, by which messages name a line.
        scores: The value of each trial and example.
        examples_in_table: The examples of each cell that have a row in the table, even if the row has no value.
        design: The design.
        planned_counts: The numbers of examples that the plan permits for each model. If the plan gives none, every
            example in `examples_in_table` must have a value.
        cells_with_block_sums: The cells for which block sums are kept.
        duplicates: The examples that repeat another example's text.
    """
    # Replace the names of examples and units by integer ids.
    example_names = (
        examples_in_table.select("example", "cluster").unique("example").sort("example").with_row_index("example_id")
    )
    original_example = pl.col("example").replace(duplicates.original_by_duplicate)
    unit_name = pl.when(pl.col("cluster") == "").then(original_example).otherwise("cluster")
    unit_of_example = example_names.select(unit_name.rank("dense")).to_series().to_numpy().astype(np.int64)
    scores = scores.join(example_names.select("example", "example_id"), on="example").drop("example", "cluster")
    cell_scores = {Cell(*key): rows for key, rows in scores.partition_by(CELL_COLUMNS, as_dict=True).items()}
    examples_in_table = examples_in_table.join(example_names.select("example", "example_id"), on="example").select(
        *CELL_COLUMNS, "example_id"
    )
    # Unless the plan fixes the number of examples, a row without a value also counts as an example of its cell.
    cell_rows = cell_scores | {
        Cell(*key): rows
        for key, rows in examples_in_table.partition_by(CELL_COLUMNS, as_dict=True).items()
        if not planned_counts[Cell(*key).model]
    }
    examples_by_cell = {cell: _sorted_unique(cell_rows[cell]["example_id"].to_numpy()) for cell in cell_scores}

    # Cells whose examples are paired must have the same examples. Cells that are compared, whether paired or not,
    # must assign their examples to blocks in the same way.
    compared_groups = []
    for cells in _cells_used_together(design):
        group = [cell for cell in cells if cell in examples_by_cell]
        if group:
            compared_groups.append(group)
    groups_within_tasks = [group for cells in compared_groups for group in split_by_task(cells, design)]
    required_examples = _union_of_examples(examples_by_cell, _paired_groups(groups_within_tasks, examples_by_cell))
    examples_to_divide_into_blocks = _union_of_examples(examples_by_cell, compared_groups)

    result = AggregatedExamples()
    max_blocks = design.catalog.block_count
    # For each group of compared cells, this holds its units and the block of each unit. The cells of a group share one
    # array object in `examples_to_divide_into_blocks`, so Python's `id()` of that array identifies the group.
    block_assignments: dict[int, tuple[ExampleIds, ExampleIds]] = {}
    for cell in sorted(cell_scores):
        example_ids = required_examples[cell]
        seeds = np.unique(cell_scores[cell]["seed"].to_numpy()).tolist()
        units, unit_indices = np.unique(unit_of_example[example_ids], return_inverse=True)
        result.unit_counts[cell] = len(units)
        if duplicates.original_by_duplicate and len(units) < len(example_ids):
            result.cells_with_duplicates.append(cell)
        problem = _describe_count_problem(len(example_ids), len(units), planned_counts[cell.model])
        if problem:
            result.missing_trials += [MissingTrial(*cell, seed, f"It is scored on {problem}.") for seed in seeds]
            continue

        shared_examples = examples_to_divide_into_blocks[cell]
        if id(shared_examples) not in block_assignments:
            shared_units = _sorted_unique(unit_of_example[shared_examples])
            block_assignments[id(shared_examples)] = shared_units, example_block_indices(len(shared_units), max_blocks)
        shared_units, block_of_unit = block_assignments[id(shared_examples)]
        block_of_example = block_of_unit[np.searchsorted(shared_units, unit_of_example[example_ids])]
        block_ids, block_indices = np.unique(block_of_example, return_inverse=True)

        options = design.plan.table_measures.get(cell.measure, TableMeasure())
        names_hash = hashlib.sha256(example_names[example_ids].select("example", "cluster").write_csv().encode())
        by_seed = cell_scores[cell].sort("example_id").partition_by("seed", as_dict=True)
        for seed in seeds:
            rows = by_seed[(seed,)]
            if len(rows) < len(example_ids):
                missing = example_names["example"].gather(np.setdiff1d(example_ids, rows["example_id"].to_numpy()))
                reason = f"lacks {len(missing):,} of the {len(example_ids):,} examples: {format_list(missing, 3)}."
                has_several_seeds = len(design.seeds_of(cell)) > 1
                cause = f"Seed {seed} {reason}" if has_several_seeds else f"It {reason}"
                result.missing_trials.append(MissingTrial(*cell, seed, cause))
                continue
            trial = (cell.model, seed, cell.condition, cell.measure)
            values = rows["value"].to_numpy()
            trial_hash = names_hash.copy()
            with np.errstate(over="ignore", invalid="ignore"):
                if options.is_mean_of_rows:  # Each row has its own score, unlike with metrics such as F1 or pass@k.
                    value, block_sums = float(values.mean()), np.bincount(block_indices, values).astype(np.float64)
                    trial_hash.update((values + 0.0).astype("<f4").tobytes())  # Adding 0.0 turns -0.0 into 0.0.
                else:
                    metric = _record_metric(
                        result, cell, seed, metric_trials.compute_metric(sheet, options, rows, block_of_example)
                    )
                    if metric is None:
                        continue
                    value, block_sums = metric.value, metric.sums
                    if metric.scores is not None:  # The metric is the mean of these per-example scores, as pass@k is.
                        values = metric.scores
                    predictions_labels_and_weights = metric_trials.encode_inputs(options, rows)
                    trial_hash.update(predictions_labels_and_weights)
            result.trials.append((*trial, value))
            result.trial_hashes[*cell, seed] = trial_hash.hexdigest()[:8]
            if cell in cells_with_block_sums:
                result.block_sums.append(
                    _trial_frame(BLOCK_SUMS_SCHEMA, trial, block_sums, block_ids, np.bincount(block_indices))
                )
            # Unlike `is_mean_of_rows`, `is_mean_of_examples` includes pass@k, where an example has several rows.
            if (
                options.is_mean_of_examples
                and cell in design.cells_with_example_scores
                and seed == design.seeds_of(cell)[0]
            ):
                unit_sizes = np.bincount(unit_indices)
                unit_means = np.bincount(unit_indices, values) / unit_sizes
                result.unit_scores.append(_trial_frame(EXAMPLES_SCHEMA, trial, unit_means, units, unit_sizes))
    if result.cells_with_duplicates and duplicates.note:
        result.notes.append(duplicates.note)
    result.notes += itertools.islice(_unpaired_notes(design, required_examples), _MAX_UNPAIRED_NOTES)
    return result


def _record_metric(
    result: AggregatedExamples, cell: Cell, seed: int, metric: MetricResult | Flaw
) -> MetricResult | None:
    """Add a trial's rows to `result.details`, and return its metric. If `metric` is a flaw, record it and return None.

    A trial whose metric is a flaw, or is not finite, is also added to `result.missing_trials`.
    """
    if isinstance(metric, Flaw):
        result.flaws.setdefault(cell, metric)
        result.missing_trials.append(MissingTrial(*cell, seed, metric.problem))
        return None
    if not np.isfinite(metric.value):
        cause = "The metric is undefined, for example because a prediction is not finite or all predictions are equal."
        result.missing_trials.append(MissingTrial(*cell, seed, cause))
    unused_index = 0  # Other rows of the details table use the index to number a class, bin or layer.
    # `limits` holds the numbers that limit the metric's precision, such as the size of the smaller class.
    for name, number in metric.limits._asdict().items():
        result.details.append((cell.model, seed, cell.condition, cell.measure, float(number), name, unused_index))
    return metric


def _sorted_unique(ids: ExampleIds) -> ExampleIds:
    """Return the same as `np.unique`, which uses hashing and is several times slower on large arrays."""
    ids = np.sort(ids).astype(np.int64)
    return ids[np.diff(ids, prepend=-1) > 0]


def _trial_frame(schema: pl.Schema, trial: Sequence[object], *columns: NDArray[np.generic]) -> pl.DataFrame:
    """Build a data frame from the labels of one trial, which are repeated in every row, and the other columns."""
    return pl.DataFrame(dict(zip(schema, (*trial, *columns), strict=True))).cast(schema)


def _describe_count_problem(example_count: int, unit_count: int, planned_counts: Collection[int]) -> str | None:
    """Describe what is wrong with a cell's number of examples or units, or return None if nothing is.

    The text completes the sentence "It is scored on ...", as in "a single example".
    """
    if planned_counts and example_count not in planned_counts:
        permitted = " or ".join(f"{count:,}" for count in planned_counts)
        return f"{format_count(example_count, 'example')}, but the plan requires {permitted}"
    return None if unit_count > 1 else f"a single {'cluster' if example_count > 1 else 'example'}"


def _cells_used_together(design: Design) -> Iterator[Sequence[Cell]]:
    """Yield the cells of each comparison, and those of each result that the plan's `show` section asks for."""
    groups = (*design.controls.values(), *(claim.comparisons + claim.given for claim in design.hypotheses))
    yield from (comparison.cells for group in groups for comparison in group)
    yield from (series.cells for show in design.shows.values() for series in show)


def split_by_task(cells: Sequence[Cell], design: Design) -> list[list[Cell]]:
    """Return the cells of each task. Every task has its own test set, although all may number their examples from 0."""
    cells_by_task = defaultdict(list)
    for cell in cells:
        task = (get_member_label(cell.model) or get_member_label(cell.condition)) if design.plan.analysis.tasks else ""
        cells_by_task[task].append(cell)
    return list(cells_by_task.values())


def _paired_groups(
    compared_groups: Sequence[Sequence[Cell]], examples_by_cell: Mapping[Cell, ExampleIds]
) -> Iterator[Sequence[Cell]]:
    """Yield groups of cells that must have the same examples.

    This applies to compared cells that have any example in common. It also applies if their condition and measure are
    the same, and their models have the same sweep label (or none), as `ours[mnli]` and `baseline[mnli]` do.
    """
    # Number the distinct sets of examples, so that cells with the same examples get the same number.
    set_numbers: dict[bytes, int] = {}
    example_set = {
        cell: set_numbers.setdefault(ids.tobytes(), len(set_numbers)) for cell, ids in examples_by_cell.items()
    }
    for cells in compared_groups:
        by_examples: dict[int, list[Cell]] = defaultdict(list)
        by_sweep_label: dict[Cell, list[Cell]] = defaultdict(list)
        for cell in cells:
            by_examples[example_set[cell]].append(cell)
            # Reduce the model to its sweep label, such as "[mnli]".
            by_sweep_label[cell._replace(model=cell.model.removeprefix(strip_sweep_label(cell.model)))].append(cell)
        representatives = [group[0] for group in by_examples.values()]
        for first, second in itertools.combinations(representatives, 2):
            if np.isin(examples_by_cell[first], examples_by_cell[second]).any():
                yield first, second
        yield from by_examples.values()
        yield from by_sweep_label.values()


def _union_of_examples(
    examples_by_cell: Mapping[Cell, ExampleIds], groups: Iterable[Sequence[Cell]]
) -> dict[Cell, ExampleIds]:
    """Return, for each cell, the union of the examples of all cells that `groups` connect it to.

    Connected cells share one array object, so callers can compare the arrays by identity.
    """
    if not examples_by_cell:  # A table without examples need not wait for the import.
        return {}
    from scipy.cluster.hierarchy import DisjointSet

    connected_cells = DisjointSet(examples_by_cell)
    for first, *others in groups:
        for other in others:
            connected_cells.merge(first, other)
    unions = (
        (cells, _sorted_unique(np.concatenate([examples_by_cell[cell] for cell in cells])))
        for cells in connected_cells.subsets()
    )
    return {cell: ids for cells, ids in unions for cell in cells}


def _unpaired_notes(design: Design, required_examples: Mapping[Cell, ExampleIds]) -> Iterator[Note]:
    """Yield a note for each hypothesis that compares cells with different examples."""
    for claim in design.hypotheses:
        for comparison in claim.comparisons:
            groups = split_by_task([cell for cell in comparison.cells if cell in required_examples], design)
            if any(len({id(required_examples[cell]) for cell in cells}) > 1 for cells in groups):
                label = comparison.label
                yield Note(
                    "unpaired_examples",
                    f'The terms of "{label}" are scored on different examples, so their scores are not paired.',
                )
                break


def find_duplicate_examples(selections: Sequence[SelectedEntries], plan: Plan) -> DuplicateExamples:
    """Find the examples that repeat another example's text under a different id.

    Only columns that describe the examples themselves are compared. Equal scores or equal model outputs never make a
    duplicate. The search is skipped if the plan defines its own clusters, or if every hypothesis accepts repeated
    examples.
    """
    has_clusters = any((selection.entries["cluster"] != "").any() for selection in selections)
    is_accepted = all("repeated_examples" in plan.accepted_flaws(hypothesis) for hypothesis in plan.hypotheses.values())
    if (
        not plan.has_per_example_scores
        or has_clusters
        or is_accepted
        or not any(map(_may_have_example_texts, selections))
    ):
        return DuplicateExamples({})
    example_rows = _example_attributes(selections)
    headers = [header for header in example_rows.columns if header != "example"]
    text_headers = [
        header
        for header in headers
        if _TEXT_HEADER.search(split_camel_case(header))
        and _median_or_zero(example_rows[header].str.len_chars()) >= _MIN_TEXT_LENGTH
    ]
    if not text_headers:
        text_headers = [header for header in headers if _looks_like_example_text(header, example_rows[header])]
    if not text_headers:
        return DuplicateExamples({})
    identifying_headers = list(
        dict.fromkeys([*text_headers, *(header for header in headers if has_word(header, _DISTINGUISHING_WORDS))])
    )
    example_rows = example_rows.filter(pl.any_horizontal(pl.col(text_headers).is_not_null()))
    # Among examples that agree in all these columns, the one whose name sorts first counts as the original.
    duplicates = example_rows.select("example", original=pl.col("example").min().over(identifying_headers))
    duplicates = duplicates.filter(pl.col("example") != pl.col("original"))
    columns = format_list(f'"{header}"' for header in text_headers)
    note = Note(
        "duplicate_examples",
        f"{format_count(len(duplicates), 'example repeats', 'examples repeat')} another example's {columns}. "
        "An example and its copies count as one observation.",
    )
    return DuplicateExamples(dict(duplicates.iter_rows()), note)


def _may_have_example_texts(selection: SelectedEntries) -> bool:
    """Return whether any unused column could hold the examples' texts. This is much faster than comparing them."""
    sentence = rf"(?:\S+\s+){{{_MIN_SENTENCE_WORDS - 1}}}\S"
    return any(
        _TEXT_HEADER.search(split_camel_case(header)) or selection.sheet.data[column].str.contains(sentence).any()
        for column, header in selection.unused_columns.items()
    )


def _example_attributes(selections: Sequence[SelectedEntries]) -> pl.DataFrame:
    """Return one row per example, with the columns that vary between examples but are constant within each."""
    parts = []
    for sheet, _table_options, entries, unused_columns in selections:
        columns = {
            header: column
            for column, header in unused_columns.items()
            if header and header not in ("example", LINE_COLUMN)
        }
        lines = entries.filter(pl.col("example") != "").select(LINE_COLUMN, "example").unique()
        # A list of objects, such as the messages of a chat, is read as "[...]".
        expressions = {header: pl.col(column).replace(["", "[...]"], None) for header, column in columns.items()}
        texts = sheet.data.select(LINE_COLUMN, **expressions)
        parts.append(lines.join(texts, on=LINE_COLUMN).drop(LINE_COLUMN))
    rows = pl.concat(parts, how="diagonal")
    varying = [header for header in rows.columns if header != "example" and rows[header].drop_nulls().n_unique() > 1]
    attributes = [header for header in varying if _is_constant_per_example(rows.select("example", header))]
    example_rows = rows.group_by("example").agg(pl.col(header).min() for header in attributes)
    return example_rows.with_columns(pl.col(header).str.replace_all(r"\s+", " ") for header in attributes)


def _is_constant_per_example(rows: pl.DataFrame) -> bool:
    """Return whether a column has one value per example. About 1% may differ, so a few edits cannot hide duplicates."""
    pairs = rows.drop_nulls().unique()
    example_count = pairs["example"].n_unique()
    inconsistent_count = example_count - pairs["example"].is_unique().sum()
    tolerance = max(1, example_count // 100)
    tolerance_is_a_minority = tolerance < example_count / 2
    return tolerance_is_a_minority and inconsistent_count <= tolerance


def _looks_like_example_text(header: str, entries: pl.Series) -> bool:
    """Return whether a column holds sentences, and its header does not suggest a category, an answer or a file."""
    has_other_purpose = bool(DATASET_OR_MODEL_HEADER.search(split_camel_case(header))) or has_word(
        header, f"{_CATEGORY_WORDS}|{_DISTINGUISHING_WORDS}"
    )
    return not has_other_purpose and _median_or_zero(entries.str.count_matches(r"\S+")) >= _MIN_SENTENCE_WORDS


def _median_or_zero(numbers: pl.Series) -> float:
    median = numbers.median()
    return median if isinstance(median, float) else 0.0
