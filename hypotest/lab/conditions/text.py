"""A step that replaces each example's text with the text in another column of the same row.

Labels and example ids stay the same, so results can be paired with those for the original texts.
"""

from hypotest.lab.conditions.kind import Means, Use, apply, check, with_pixels
from hypotest.lab.data.dataset import Dataset
from hypotest.lab.data.texts import Texts
from hypotest.lab.setting import Findings, Setting, described
from hypotest.lab.subjects import Subject
from hypotest.spec.conditions.kind import Step
from hypotest.spec.conditions.text import Text
from hypotest.spec.errors import InputError


@apply.register
def _apply_text(step: Text, intervened_model: Subject, earlier_steps: tuple[Step, ...], context: Means) -> Subject:
    return with_texts(intervened_model, step.text)


def with_texts(intervened_model: Subject, column: str) -> Subject:
    """Return the model with its inputs taken from another text column."""
    texts = texts_of(intervened_model.data, column)
    return with_pixels(
        intervened_model, lambda split_view, ids: texts.other(split_view.source(split_view.root, ids), column)
    )


def texts_of(data: Dataset, column: str) -> Texts:
    """Tokenise a column if that has not been done yet, and return the data's texts.

    Raises:
        InputError: If the data is not a table of texts, or the column is missing or cannot be tokenised.
    """
    if not isinstance(data.records, Texts):
        problem = f'"{column}" is no column of texts, as the data is {described(data)}.'
        raise InputError(problem, "Name a condition, or give the data a file with texts: {path: ..., text: COLUMN}.")
    data.records.other(0, column)  # Looking up any row tokenises the column.
    return data.records


@check.register
def _validate_text(step: Text, model_context: Setting, usage: Use) -> Findings:
    texts_of(model_context.data, step.text)
    return ()
