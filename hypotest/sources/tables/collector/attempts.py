"""Check a table's rows for a measure with the option `pass_at` (pass@k) or `pass_all` (all k attempts succeed).

Each such row is one attempt at an example.
"""

from collections.abc import Iterator

import polars as pl

from hypotest.sources.tables.formats.sheets import LINE_COLUMN, Sheet
from hypotest.spec.notes import Note
from hypotest.trials.measurements import TRIAL_COLUMNS, format_trial_name


def require_binary_attempts(sheet: Sheet, rows: pl.DataFrame) -> None:
    """Raise an error if an attempt has a partial score."""
    score = pl.col("unscaled_value")  # The number as the table has it, before the measure's `scale` is applied.
    partial = rows.filter(score.is_finite() & (~score.is_in([0.0, 1.0]) | pl.col("has_percent_sign")))
    if not partial.is_empty():
        row = partial.row(0, named=True)
        raise sheet.error_at_line(
            row[LINE_COLUMN],
            f'{format_trial_name(row)} is "{row["text"]}", but an attempt must either succeed or fail.',
            "Give each attempt its own row, scored with 0 or 1, or with true or false. To convert other words to "
            'scores, add "values" to the measure, as in "values: {correct: 1, wrong: 0}".',
            code="attempts_not_binary",
        )


def unequal_attempt_notes(scores: pl.DataFrame) -> Iterator[Note]:
    """Yield a note if the examples of one trial differ in their number of attempts.

    `scores` has a row for each example of each trial. Its column "attempts", if there is one, holds that number.
    """
    if "attempts" in scores.columns:
        unequal_counts = scores.filter(pl.col("attempts").n_unique().over(TRIAL_COLUMNS) > 1)["attempts"]
        if len(unequal_counts):
            yield Note(
                "unequal_attempts",
                f"The examples of one run have between {unequal_counts.min()!s} and {unequal_counts.max()!s} "
                "attempts. The result is biased if that number depends on how the attempts went.",
            )
