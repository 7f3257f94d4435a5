"""Read the choices of multiple-choice questions from a table of texts, and find the correct one in each row."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from hypotest.lab.data.texts import TextRecords, entry_to_text
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_list
from hypotest.spec.notes import Note


def read_choices(
    texts: TextRecords, choices_in_plan: str | tuple[str, ...], label_column: str
) -> tuple[list[list[str]], list[str], Note]:
    """Read each row's choices and its correct answer.

    Args:
        texts: The table.
        choices_in_plan: The plan's `choices`. It is a column that holds a list in each row, a list of columns that hold
            one choice each, or a list of the answers themselves.
        label_column: The column that holds the correct choice, as its text or as its position.

    Returns:
        The choices of each row, the correct one among them, and a note for the report on how they were read.

    Raises:
        InputError: If a row has no list of choices, or its label does not identify one of them.
    """
    labels = [entry_to_text(entry) for entry in texts.get_column(label_column)]
    # A list in the plan names columns if the table has them all, unless the labels show that it lists the answers.
    all_are_columns = set(choices_in_plan) <= set(texts.columns)
    contains_all_labels = {label.strip() for label in labels} <= set(choices_in_plan)
    if isinstance(choices_in_plan, str):
        choices_phrase = f'those in the column "{choices_in_plan}"'
        entries = texts.get_column(choices_in_plan)
        choices = [_parse_list(entry, choices_in_plan, texts.get_location(row)) for row, entry in enumerate(entries)]
    elif all_are_columns and not contains_all_labels:
        choices_phrase = f"those in the columns {_quote(choices_in_plan)}"
        rows = zip(*map(texts.get_column, choices_in_plan), strict=True)
        # A row with fewer choices leaves some of the columns empty.
        choices = [[text for text in map(entry_to_text, row) if text] for row in rows]
    else:
        choices_phrase = _quote(choices_in_plan)
        choices = [list(choices_in_plan)] * len(labels)

    # Each row's correct choice if the label is its text, and if the label is its position. "" means no match.
    answers_by_text = list(map(_find_by_text, labels, choices))
    answers_by_position = list(map(_find_by_position, labels, choices))
    if all(answers_by_text) and all(answers_by_position) and answers_by_text != answers_by_position:
        raise InputError(
            f'the numbers in the column "{label_column}" could be the correct choices themselves, or their positions.',
            'Write each label exactly as its choice is written, including any leading space, as in " 2".',
            code="ambiguous_choice_labels",
        )
    if all(answers_by_text):
        return choices, answers_by_text, Note("answers_among_choices", f"The choices are {choices_phrase}.")
    if all(answers_by_position):
        text = f"The choices are {choices_phrase}, and the label is the position of the correct one, counted from 0."
        return choices, answers_by_position, Note("answers_among_choices", text)
    # Of the two ways to read the labels, take the one that fits more rows, and report the first row that it fails on.
    best_fitting_answers = max(answers_by_text, answers_by_position, key=lambda answers: sum(map(bool, answers)))
    row = best_fitting_answers.index("")
    raise InputError(
        f'{texts.get_location(row)}: the label "{labels[row]}" is not one of the choices, which are '
        f"{_quote(choices[row])}.",
        "In all rows, give either the text of the correct choice, or its position, counted from 0.",
        code="answer_not_among_choices",
    )


def _parse_list(entry: Any, column: str, location: str) -> list[str]:
    """Return an entry that is a list of choices. A CSV file holds such a list as JSON."""
    if isinstance(entry, str):
        with suppress(ValueError, RecursionError):
            entry = json.loads(entry)
    choices = list(map(entry_to_text, entry)) if isinstance(entry, list) else []
    if not choices or not all(choices):
        raise InputError(
            f'{location}: the column "{column}" does not hold a list of answers, or one of them is empty.',
            'Write the choices as a JSON list, such as [" yes", " no"]. If each choice has a column of its own, list '
            'those columns under "choices".',
            code="invalid_choices",
        )
    return choices


def _find_by_text(label: str, choices: Sequence[str]) -> str:
    """Return the choice that has the label's text, or "". The spaces around it matter only if several would match."""
    if label in choices:
        return label
    matches = {choice for choice in choices if choice.strip() == label.strip()}
    return matches.pop() if len(matches) == 1 else ""


def _find_by_position(label: str, choices: Sequence[str]) -> str:
    """Return the choice at the position that the label gives, or ""."""
    return {str(position): choice for position, choice in enumerate(choices)}.get(label.removesuffix(".0"), "")


def _quote(texts: Sequence[str]) -> str:
    return format_list((f'"{text}"' for text in texts), 6)
