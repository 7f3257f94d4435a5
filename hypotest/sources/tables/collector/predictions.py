"""Read predictions and labels that are classes or free text, and check that they are spelled consistently.

These entries are compared exactly as the table has them. "NA" is a class like any other, an empty prediction is an
empty output, and "1.0" is not "1". Where that is probably not what the author means, there is a flaw or a note. Those
go into the report, so they point to a line and never quote an entry.

The data frames here have one row for each entry of one measure. Its text is in "prediction", and its label in "label".
`options.metric.predictions` and `options.metric.labels` say what the measure's metric expects in those two columns: a
"class", a "number" or a "text".
"""

from collections.abc import Iterator

import polars as pl

from hypotest.plan.schema import Plan
from hypotest.sources.tables.collector.repeats import SCORE_KEY
from hypotest.sources.tables.collector.spelling import spelling_insensitive_key
from hypotest.sources.tables.formats.sheets import LINE_COLUMN, Sheet
from hypotest.spec.errors import InputError, suggest_choices
from hypotest.spec.flaws import Flaw
from hypotest.spec.formatting import format_count, format_list, strip_sweep_label
from hypotest.spec.notes import Note
from hypotest.spec.tables import TableMeasure
from hypotest.trials.measurements import TRIAL_COLUMNS, format_trial_name, unique_cells

_MIN_CLASS_SIZE = 10
"""Labels that recur at least this often are taken for classes, as opposed to answers to open questions."""
_MIN_NEAR_MISSES = 10
"""A run must nearly match a class this often before that counts as another spelling of the class."""
_MAX_SUGGESTED_LABELS = 20
_VALUES_REMEDY = (
    'Spell each class in one way, or list the classes under the measure\'s "values", as in values: {no: 0, yes: 1}. '
    "Spellings that get the same number are one class, and those with different numbers are not."
)
_PREDICTION, _LABEL = pl.col("prediction"), pl.col("label")


def read_text_predictions(sheet: Sheet, rows: pl.DataFrame, options: TableMeasure) -> pl.DataFrame:
    """Return the rows that hold a prediction, with the same columns as the rows of a numeric measure.

    Those columns are "has_percent_sign", which is false here, and "unscaled_value", by which repeated rows are later
    compared and merged. A text is not a number, so "unscaled_value" holds a stand-in. For accuracy, that is the row's
    score of 0 or 1. For any other metric, it is a hash of the prediction, which only tells different predictions apart.

    Args:
        sheet: The table as text.
        rows: The entries of one measure, with the prediction in "text" and the label in "label".
        options: The measure's options.

    Raises:
        InputError: If a class label is empty, or if a column holds lists.
    """
    assert options.metric
    # A run without a single prediction has not written that column, so its trial is left missing.
    rows = rows.with_columns(prediction=pl.col("text")).filter(pl.col("example") != "")
    if (rows["prediction"] == "").any():
        rows = rows.filter((_PREDICTION != "").any().over(TRIAL_COLUMNS))
    for column in ("prediction", "label"):
        _reject_lists(sheet, rows, column, holds_classes=options.metric.labels == "class")
    if options.metric.labels == "class":
        rows = rows.filter((_PREDICTION != "") | (_LABEL != ""))
        is_unlabelled = _LABEL == ""
    else:
        is_unlabelled = (_LABEL == "").all().over(TRIAL_COLUMNS)  # A single reference may be empty, as for silence.
    reject_unlabelled(sheet, rows.filter(is_unlabelled), str(options.label_column))
    rows = rows.with_columns(rename_classes(rows[column], options) for column in ("prediction", "label"))
    score_or_hash = (_PREDICTION == _LABEL) if options.named_metric == "accuracy" else _PREDICTION.hash()
    return rows.with_columns(unscaled_value=score_or_hash.cast(pl.Float64), has_percent_sign=False)


def add_text_column(sheet: Sheet, rows: pl.DataFrame, header: str, option_name: str) -> pl.DataFrame:
    """Add the text in the table's column `header` to the rows of one measure.

    `option_name` is the measure's option that asks for this column, such as "label". The new column gets that name.
    """
    column = sheet.find_column(header)
    if column is None:
        name = rows["measure"][0]
        remedy = suggest_choices(header, filter(None, sheet.header), "Its columns are")
        raise InputError(
            f'{sheet.path} has no column "{header}" for the "{option_name}" of "{name}".', remedy, code="unknown_column"
        ).at("measures", strip_sweep_label(name), option_name)
    return sheet.join_column(rows, column).rename({"entry": option_name}).sort(LINE_COLUMN)


def add_positive_labels(scores: pl.DataFrame, plan: Plan) -> pl.DataFrame:
    """Add the column "positive", with the label of the positive class of each measure that has one."""
    # `metric.options` holds the names of the options that a metric accepts.
    positives = {
        name: _find_positive_label(name, options, scores.filter(measure=name)["label"])
        for name, options in plan.table_measures.items()
        if options.metric and "positive" in options.metric.options and (scores["measure"] == name).any()
    }
    if not positives:
        return scores
    return scores.with_columns(positive=pl.col("measure").replace_strict(positives, default=None))


def reject_averaged_predictions(sheet: Sheet, rows: pl.DataFrame, plan: Plan) -> None:
    """Raise an error if `repeats: mean` would average the rows of a metric that is not a mean of scores."""
    # For these measures, such as F1, a trial's value is not the mean of one score for each example.
    non_mean_measures = [name for name, options in plan.table_measures.items() if not options.is_mean_of_examples]
    shares_trial_and_example = pl.len().over(SCORE_KEY) > 1
    repeated = rows.filter(pl.col("measure").is_in(non_mean_measures)).filter(shares_trial_and_example)
    if not repeated.is_empty():
        row = repeated.row(0, named=True)
        raise sheet.error_at_line(
            row[LINE_COLUMN],
            f"{format_trial_name(row)} has several rows, which cannot be averaged for this metric.",
            'If they are separate runs, set "seed" to the column that numbers them. Otherwise select one with "where".',
            code="repeated_rows",
        )


def reject_unlabelled(sheet: Sheet, rows: pl.DataFrame, header: str) -> None:
    """Raise an error for the first of the rows that lack their entry in the column `header`, if there are any."""
    if not rows.is_empty():
        raise sheet.error_at_line(
            rows[LINE_COLUMN][0],
            f'the measure "{rows["measure"][0]}" needs a value in the column "{header}", but this row has none.',
            'Fill it in, or leave such rows out with "where". The file of every run needs this column.',
            code="label_or_weight_missing",
        )


def rename_classes(texts: pl.Series, options: TableMeasure) -> pl.Series:
    """Give each class a single spelling, according to the measure's option `values`, which maps words to numbers.

    Words with the same number are one class, and are replaced by the first of them. For example, with
    `values: {positive: 1, pos: 1, negative: 0}`, "pos" becomes "positive". Other texts are kept.
    """
    if not options.values:
        return texts
    first_word_by_number = {number: word for word, number in reversed(options.values.items())}
    number_by_key = {spelling_insensitive_key(word): number for word, number in options.values.items()}
    numbers = {
        text: options.values.get(text, number_by_key.get(spelling_insensitive_key(text))) for text in texts.unique()
    }
    return texts.replace({text: first_word_by_number[number] for text, number in numbers.items() if number is not None})


def _find_positive_label(name: str, options: TableMeasure, labels: pl.Series) -> str:
    """Return the label of the positive class. If the plan names none, the labels must be 0 and 1, or false and true.

    Raises:
        InputError: If no example has that label, or if it is unclear which label is meant.
    """
    classes = labels.unique().sort()
    if options.positive is not None:
        positive: str = rename_classes(pl.Series([options.positive]), options)[0]
        if positive in classes:
            return positive
        problem = f'no example has the label "{options.positive}", which is the positive class of "{name}".'
    else:
        # The loose spelling of both "0" and "false" is "0.0", and that of both "1" and "true" is "1.0".
        keys = pl.select(_loose_spelling(pl.lit(classes))).to_series()
        if sorted(keys) == ["0.0", "1.0"]:
            return str(classes.filter(keys == "1.0")[0])
        problem = f'the measure "{name}" needs "positive", because its labels are not just 0 and 1.'
    remedy = suggest_choices(options.positive or "", classes.head(_MAX_SUGGESTED_LABELS), "The labels include")
    raise InputError(problem, remedy, code="positive_label_absent").at("measures", strip_sweep_label(name), "positive")


def check_texts(sheet: Sheet, name: str, options: TableMeasure, rows: pl.DataFrame) -> Iterator[Flaw | Note]:
    """Yield the flaws and notes about one measure's classes or texts."""
    assert options.metric
    if options.metric.labels == "class":
        yield from _check_label_spelling(sheet, name, options, rows)
    if options.metric.predictions == "class":
        yield from _check_prediction_spelling(sheet, name, options, rows)
        yield from _check_unknown_classes(sheet, name, options, rows)
    if options.metric.predictions != "number":
        consequence = "count as wrong" if options.metric.labels == "class" else "are scored as empty texts"
        yield from _note_with_row_counts(
            "empty_predictions", f'Empty predictions {consequence} in "{name}"', rows, _PREDICTION == ""
        )
        yield from _note_with_row_counts(
            "empty_references", f'Some references of "{name}" are empty', rows, _LABEL == ""
        )


def _loose_spelling(text: pl.Expr) -> pl.Expr:
    """Return a key that is equal for `Yes` and `yes.`, and for `1`, `1.0` and `true`."""
    folded = text.str.normalize("NFKC").str.to_lowercase().str.strip_suffix(".").replace({"true": "1", "false": "0"})
    number = folded.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return pl.coalesce(number.cast(pl.String), folded)


def _check_label_spelling(sheet: Sheet, name: str, options: TableMeasure, rows: pl.DataFrame) -> Iterator[Flaw | Note]:
    """Flag labels such as `1` and `1.0`. Those such as `a` and `A` may be two classes, and get only a note."""
    labels = rows.unique("label", keep="first", maintain_order=True)
    without_zero_decimals = _LABEL.str.replace(r"^(-?\d+)[.,]0+$", "$1")  # This turns "1.0" into "1".
    # Each of these keys is equal for similar labels. Only the first key that finds any is reported.
    for key, is_flaw in ((without_zero_decimals, True), (_loose_spelling(_LABEL), False)):
        similar = labels.with_columns(key=key).filter(pl.col("key").is_duplicated())
        similar = similar.filter(~_LABEL.is_in(list(options.values)).all().over("key"))
        if similar.is_empty():
            continue
        lines = sheet.describe_lines(similar.filter(key=similar["key"][0])[LINE_COLUMN], limit=2)
        problem = (
            f'Some labels of "{name}" differ only in case or number format, as on {lines}. '
            "They count as different classes."
        )
        # Accuracy compares a prediction only with its own label, so it does not matter which labels are one class.
        if options.named_metric != "accuracy":
            yield _spelling_flaw(problem, name, rows) if is_flaw else Note("similar_labels", problem)
        return


def _check_prediction_spelling(
    sheet: Sheet, name: str, options: TableMeasure, rows: pl.DataFrame
) -> Iterator[Flaw | Note]:
    """Report predictions that miss their label only by their spelling. It is a flaw if a run does that throughout."""
    is_exact_match = _PREDICTION == _LABEL
    both_are_in_values_option = _PREDICTION.is_in(list(options.values)) & _LABEL.is_in(list(options.values))
    pairs = rows.select("prediction", "label").unique()
    pairs = pairs.filter(
        ~is_exact_match, ~both_are_in_values_option, _loose_spelling(_PREDICTION) == _loose_spelling(_LABEL)
    )
    if pairs.is_empty():
        return
    rows = rows.join(pairs.with_columns(is_near_miss=True), on=pairs.columns, how="left", maintain_order="left")
    is_near_miss = pl.col("is_near_miss").fill_null(False)
    run_and_class = [*TRIAL_COLUMNS, "label"]
    has_many_near_misses = is_near_miss.sum().over(run_and_class) >= _MIN_NEAR_MISSES
    always_misses_class = has_many_near_misses & ~is_exact_match.any().over(run_and_class)
    run_has_exact_match = is_exact_match.any().over(TRIAL_COLUMNS)
    # In a run that has exact matches, a near miss that is itself a label is taken for a real confusion of two classes.
    is_real_confusion = _PREDICTION.is_in(_LABEL.implode()) & run_has_exact_match
    systematic = rows.filter(is_near_miss & ~is_real_confusion & (always_misses_class | ~run_has_exact_match))
    first_line = (systematic if len(systematic) else rows.filter(is_near_miss))[LINE_COLUMN][0]
    problem = (
        f"Predictions that differ from their label only in case, punctuation or number format, as on "
        f'{sheet.describe_line(first_line)}, count as wrong in "{name}"'
    )
    if systematic.is_empty():
        yield from _note_with_row_counts("nearly_right_predictions", problem, rows, is_near_miss)
    else:
        yield _spelling_flaw(f"{problem}. That run never spells this class as the labels do.", name, systematic)


def _check_unknown_classes(sheet: Sheet, name: str, options: TableMeasure, rows: pl.DataFrame) -> Iterator[Flaw | Note]:
    """Report predictions that are no label, such as class numbers where the labels are names."""
    is_unknown = ~_PREDICTION.is_in(_LABEL.unique().implode())
    if not rows.select(is_unknown.any()).item():
        return
    # Accuracy is also used for open questions, where a wrong answer is not expected to be among the labels.
    labels_are_classes = (
        options.named_metric != "accuracy" or rows["example"].n_unique() >= _MIN_CLASS_SIZE * rows["label"].n_unique()
    )
    runs_without_known_class = rows.filter(
        (is_unknown & ~_PREDICTION.is_in(list(options.values))).all().over(TRIAL_COLUMNS)
    )
    if labels_are_classes and len(runs_without_known_class):
        line = sheet.describe_line(runs_without_known_class[LINE_COLUMN][0])
        problem = f'In the run on {line}, no prediction of "{name}" is the name of a class that occurs as a label.'
        yield _spelling_flaw(problem, name, runs_without_known_class)
    elif labels_are_classes:
        text = f'Predictions that never occur as a label count as wrong in "{name}"'
        if options.named_metric == "macro_f1":
            text += ". As in scikit-learn, each distinct one also counts as a class with an F1 of 0"
        yield from _note_with_row_counts("unknown_classes", text, rows, is_unknown)


def _spelling_flaw(problem: str, name: str, rows: pl.DataFrame) -> Flaw:
    where = ("measures", strip_sweep_label(name))
    return Flaw(problem, _VALUES_REMEDY, code="class_spelled_differently", cells=unique_cells(rows), where=where)


def _note_with_row_counts(code: str, text: str, rows: pl.DataFrame, is_counted: pl.Expr) -> Iterator[Note]:
    """Yield a note that ends with the number of such rows for each model and condition, unless there are none."""
    counts = rows.filter(is_counted).group_by("model", "condition").len().sort("model", "condition")
    descriptions = [
        f"{format_count(count, 'row')} of {'.'.join(filter(None, names))}" for *names, count in counts.iter_rows()
    ]
    if descriptions:
        yield Note(code, f"{text}: {format_list(descriptions, max_items=20)}.")


def _reject_lists(sheet: Sheet, rows: pl.DataFrame, column: str, holds_classes: bool) -> None:
    """Raise an error if a column holds lists, which the readers give as "[a, b]", or as "[...]" if they are long.

    In a column of classes, a text such as "[a, b]" is accepted as a class's name, and only "[...]" is rejected.
    """
    filled = rows.filter(pl.col(column) != "")
    entries = filled[column]
    if filled.is_empty() or not (entries.str.starts_with("[") & entries.str.ends_with("]")).all():
        return
    if not holds_classes or (entries == "[...]").any():
        raise sheet.error_at_line(
            filled[LINE_COLUMN][0],
            f'the {column}s of "{filled["measure"][0]}" are lists, but each must be a single text.',
            "Write one text in each row. Several references for one example are not supported.",
            code="list_instead_of_text",
        )
