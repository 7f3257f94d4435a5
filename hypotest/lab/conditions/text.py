"""A step that replaces each example's text with the text in another column of the same row.

Labels and example ids stay the same, so results can be paired with those for the original texts.

With text data, `data.records` holds the tokenised texts, and an example's input is only an integer that identifies one
of them, called its record id. This step replaces it by the record id of the same row's text in the other column.
"""

from collections.abc import Sequence

import torch

from hypotest.lab.conditions.base import StepContext, StepUsage, apply_step, validate_step, with_changed_inputs
from hypotest.lab.data.dataset import Dataset
from hypotest.lab.data.splits import SplitView
from hypotest.lab.data.texts import TextRecords
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.model_context import CheckFindings, ModelContext, describe_inputs
from hypotest.spec.conditions.base import Step
from hypotest.spec.conditions.text import ReplaceText
from hypotest.spec.errors import InputError


@apply_step.register
def _apply_text(
    step: ReplaceText, intervened_model: IntervenedModel, earlier_steps: tuple[Step, ...], context: StepContext
) -> IntervenedModel:
    return with_text_column(intervened_model, step.text)


def with_text_column(intervened_model: IntervenedModel, column: str) -> IntervenedModel:
    """Return the model with its inputs taken from another text column."""
    texts = require_text_column(intervened_model.data, column)

    def get_new_record_ids(split_view: SplitView, example_ids: torch.Tensor) -> torch.Tensor:
        # The examples' ids are positions in the whole training or test split. `get_inputs` returns their inputs as the
        # earlier steps have left them.
        current_record_ids = split_view.get_inputs(split_view.whole_split, example_ids)
        record_ids: torch.Tensor = texts.get_ids_in_column(current_record_ids, column)
        return record_ids

    return with_changed_inputs(intervened_model, get_new_record_ids)


def require_text_column(data: Dataset, column: str) -> TextRecords:
    """Tokenise a column if that has not been done yet, and return the data's texts.

    Raises:
        InputError: If the data is not a table of texts, or the column is missing or cannot be tokenised.
    """
    if not isinstance(data.records, TextRecords):
        raise InputError(
            f'"{column}" cannot be used as a text column, because the data was not read from a table of texts. Its '
            f"inputs are {describe_inputs(data)}.",
            "If you meant a condition, check its name. Otherwise read the data from a file of texts: "
            "{path: ..., text: COLUMN}.",
            code="data_not_text",
        )
    data.records.get_ids_in_column(record_ids=0, column=column)  # Looking up any row tokenises the column.
    return data.records


def get_record_ids(
    model_context: ModelContext, split: str, steps: Sequence[Step], column: str | None = None
) -> torch.Tensor:
    """Return the record ids of the texts that the split's examples have after `steps`, or in `column` if given."""
    data, split_view = model_context.data, model_context.view(split)
    text_columns = (step.text for step in reversed(steps) if isinstance(step, ReplaceText))
    column = column or next(text_columns, None)
    record_ids = split_view.inputs(torch.arange(len(split_view), device=data.device))
    return require_text_column(data, column).get_ids_in_column(record_ids, column) if column else record_ids


@validate_step.register
def _validate_text(step: ReplaceText, model_context: ModelContext, usage: StepUsage) -> CheckFindings:
    require_text_column(model_context.data, step.text)
    return ()
