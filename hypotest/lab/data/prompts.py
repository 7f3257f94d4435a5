"""The texts of a language model, with the answers and the choices that continue them.

An answer is tokenised together with its prompt, because a word's tokens depend on what precedes it. The label of an
example is the first token of its answer. That is all that most code needs while every answer is a single token. Longer
answers, and choices, are scored by `hypotest.lab.token_scores`.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hypotest.lab.data.choices import read_choices
from hypotest.lab.data.records import TOKENS_KEY
from hypotest.lab.data.texts import TextRecords, entry_to_text
from hypotest.lab.hub import HubRepository
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw
from hypotest.spec.formatting import format_count
from hypotest.spec.notes import Note

Tokens = tuple[int, ...]
"""The token ids of one answer."""


class PromptRecords(TextRecords):
    """Tokenised texts for a language model, with their answers if the table has any.

    Args:
        rows: The table's rows, each as a dict from column name to value.
        locations: The file and line number of each row, for error messages.
        options: The plan's data options.
        repository: The Hugging Face repository or local folder from which the tokenizer is loaded.
        label_column: The column that holds the answers, or None if there is none.

    Attributes:
        answers: The correct answer of each row. The list is empty if the texts have no answers.
        choices: The distinct choices of each row, in the order of their token ids, so that their order in the file
            cannot decide a tie. The list is empty unless the plan has `choices`.
        flaws: The flaws of the answers.
    """

    def __init__(
        self,
        rows: Sequence[dict[str, Any]],
        locations: Sequence[tuple[str, int]],
        options: DataOptions,
        repository: HubRepository,
        label_column: str | None,
    ) -> None:
        self.answers: list[Tokens] = []
        self.choices: list[list[Tokens]] = []
        self.flaws: list[Flaw] = []
        self._answers_by_column: dict[str, list[Tokens]] = {}
        # For each row, the most tokens that are appended to its prompt: all but the last token of its longest answer.
        self._num_appended_tokens = [0] * len(rows)
        self._deferred_answer_error: InputError | None = None
        super().__init__(rows, locations, options, repository, are_prompts=label_column is not None)
        if label_column and options.choices:
            self._read_choices(options.choices, label_column)
        elif label_column:
            self._read_answers(label_column)
        self.lacks_answers = not self.answers
        if self.longest_answer > 1:
            text = f"The longest answer has {self.longest_answer:,} tokens. Answers are scored by teacher forcing."
            self.notes.append(Note("answers_of_several_tokens", text))

    @property
    def labels(self) -> NDArray[np.int64]:
        """The first token of each row's answer. Without answers, all labels are 0."""
        return np.array([answer[0] for answer in self.answers] or [0] * len(self._table_rows), dtype=np.int64)

    @cached_property
    def longest_answer(self) -> int:
        """The number of tokens in the longest correct answer, or 0 if the texts have no answers."""
        return max(map(len, self.answers), default=0)

    def require_answers(self, needed_by: str) -> None:
        """Raise `InputError` if the texts have no answers. `needed_by` starts the message, such as "training"."""
        if self._deferred_answer_error:
            raise self._deferred_answer_error
        if not self.answers:
            raise InputError(
                f"{needed_by} needs an answer for each text, but the data names no column of answers.",
                'Add "label: COLUMN" to the data options. To score the texts themselves, use "measure: perplexity".',
                code="texts_without_answers",
            )

    def get_answers(self, column: str) -> list[Tokens]:
        """Return, for each row, the tokens with which the answer in `column` continues the prompt.

        Raises:
            InputError: If an answer is empty, is not in the vocabulary, merges with the end of its prompt, or does not
                fit in the model's context.
        """
        if column not in self._answers_by_column:
            tokens = self._tokenize_answers(self._get_answer_texts(column), f'in the column "{column}"')
            self._answers_by_column[column] = [answer for (answer,) in tokens]
        return self._answers_by_column[column]

    def find_answers_without_space(self, column: str) -> Iterator[Flaw]:
        """Yield a flaw if an answer in `column` continues the last word of its prompt, with no space between them.

        An example is the prompt "The capital is" with the answer "Paris". This happens when a program strips the
        leading spaces from a file's values.
        """
        return self._find_missing_spaces(self._get_answer_texts(column), f'the answer in "{column}"')

    def hash_records(self, record_ids: Sequence[int]) -> str:
        """Return a hash of the given records.

        If any answer has several tokens, the hash also covers all answers, because a label holds only the first token.
        """
        digest = super().hash_records(record_ids)
        return _extend_hash(digest, self.answers) if self.longest_answer > 1 else digest

    def hash_text_table(self) -> str:
        """Return a hash of all columns of the table, the vocabulary, and the tokens of any choices."""
        digest = super().hash_text_table()
        return _extend_hash(digest, self.choices) if self.choices else digest

    def get_identifying_bytes(self, record_id: int) -> bytes:
        """Return the bytes by which duplicates are found.

        They include the choices, so two rows with the same prompt but different choices are not duplicates.
        """
        row = self.get_row_numbers(record_id)  # Given a single id, this returns a single row number.
        choices = json.dumps(self.choices[row]) if self.choices else ""
        return super().get_identifying_bytes(record_id) + choices.encode()

    def _get_answer_texts(self, column: str) -> list[list[str]]:
        """Return the answer in `column` as a list of one for each row."""
        texts = list(map(entry_to_text, self.get_column(column)))
        return [[text] for text in self._validate_texts(texts, column, allow_whitespace=True)]

    def _read_answers(self, label_column: str) -> None:
        try:
            self.answers = self.get_answers(label_column)
        except InputError as error:
            if self._options.label:
                raise
            # The plan does not name this column. A study of perplexity has no use for it, so the error can wait.
            self._deferred_answer_error = error
        else:
            self.flaws += self.find_answers_without_space(label_column)

    def _read_choices(self, option: str | tuple[str, ...], label_column: str) -> None:
        choices, answers, note_on_choices = read_choices(self, option, label_column)
        self.notes.append(note_on_choices)
        self.flaws += self._find_missing_spaces(choices, "a choice")
        for row, tokens in enumerate(self._tokenize_answers(choices, "among the choices")):
            if len(set(tokens)) < 2:
                raise InputError(
                    f"{self.get_location(row)}: this row has fewer than two different choices.",
                    "Add a wrong answer to its choices, or remove the row.",
                    code="invalid_choices",
                )
            self.answers.append(tokens[choices[row].index(answers[row])])
            self.choices.append(sorted(set(tokens)))

    def _tokenize_answers(self, answers_by_row: Sequence[Sequence[str]], where_phrase: str) -> list[list[Tokens]]:
        """Return the tokens of each row's answers.

        `where_phrase` says in messages where the answers are from, such as "among the choices".
        """
        # These are the prompts as the model reads them, inside any chat template. If an example is a pair of texts, the
        # answer continues the second one.
        prompts = self._get_model_texts(self._text_columns[-1])
        prompt_records = self._encode(columns=[prompts])
        answers = [(row, answer) for row, row_answers in enumerate(answers_by_row) for answer in row_answers]
        continued_records = self._encode(columns=[[prompts[row] + answer for row, answer in answers]])
        tokens_by_row: list[list[Tokens]] = [[] for _ in prompts]
        for (row, answer), continued_record in zip(answers, continued_records, strict=True):
            prompt_tokens, all_tokens = prompt_records[row][TOKENS_KEY], continued_record[TOKENS_KEY]
            location = f'{self.get_location(row)}: the answer "{answer}" {where_phrase}'
            if not np.array_equal(all_tokens[: len(prompt_tokens)], prompt_tokens):
                raise InputError(
                    f"{location} merges with the end of its prompt into a single token.",
                    'End the prompt with a complete word, and start the answer with a space, as in " Paris".',
                    code="answer_merges_with_prompt",
                )
            tokens = tuple(all_tokens[len(prompt_tokens) :].tolist())
            is_unknown = self._tokenizer.unk_token_id in tokens and self._tokenizer.unk_token not in answer
            if is_unknown or not tokens:
                raise InputError(
                    f"{location} is not in the tokenizer's vocabulary.",
                    "Use words that are in the vocabulary.",
                    code="answer_not_in_vocabulary",
                )
            tokens_by_row[row].append(tokens)
        num_appended = [
            max(previous_max, max(map(len, row_answers)) - 1)
            for previous_max, row_answers in zip(self._num_appended_tokens, tokens_by_row, strict=True)
        ]
        self._require_room_for_answers(range(len(self)), num_appended)
        self._num_appended_tokens = num_appended
        if self._options.chat and any(prompts[row][-1].isspace() and answer[0] == " " for row, answer in answers):
            self.notes.append(
                Note(
                    "space_after_chat_template",
                    f"Answers {where_phrase} start with a space, although a reply in this chat template normally "
                    "does not.",
                )
            )
        return tokens_by_row

    def _tokenize_columns(self, columns: tuple[str, ...]) -> int:
        num_records = len(self)
        first_id = super()._tokenize_columns(columns)
        self._require_room_for_answers(range(num_records, len(self)), self._num_appended_tokens)
        return first_id

    def _require_room_for_answers(self, record_ids: range, num_appended: Sequence[int]) -> None:
        """Raise `InputError` if one of these texts, continued by an answer, is longer than the model accepts."""
        for record_id in record_ids:
            # A record is one tokenised text. A row of the table has several records if several columns are tokenised.
            prompt_length = len(self._records[record_id][TOKENS_KEY])
            table_row = self.get_row_numbers(record_id)
            length = prompt_length + num_appended[table_row]
            if length > self._max_length:
                max_prompt_length = self._max_length - max(num_appended)
                # The option `truncate` must be at least 2.
                can_truncate = max_prompt_length >= 2 and not self._options.chat
                truncation_advice = f' To shorten all long prompts, add "truncate: {max_prompt_length}" to the data.'
                raise InputError(
                    f"{self.get_location(record_id)}: to score the answer, {self._repository.reference} has to read "
                    f"{format_count(length, 'token')}, but it accepts at most {self._max_length:,}.",
                    "Shorten the prompt or the answer." + (truncation_advice if can_truncate else ""),
                    code="invalid_text_length",
                )

    def _find_missing_spaces(self, answers_by_row: Sequence[Sequence[str]], subject: str) -> Iterator[Flaw]:
        prompts = self._get_model_texts(self._text_columns[-1])
        # A space is missing if the prompt ends in a letter and an answer starts with one.
        rows = [
            row
            for row, answers in enumerate(answers_by_row)
            if any(re.fullmatch("[A-Za-z]{2}", prompts[row][-1] + answer[0]) for answer in answers)
        ]
        if rows:
            _, first_line = self._row_locations[rows[0]]
            yield Flaw(
                f"In {format_count(len(rows), 'row')}, starting with row {first_line}, {subject} follows the last word "
                "of its prompt without a space. A word without a leading space is a different token, so the wrong "
                "token would be scored.",
                'Start each answer with a space, as in " Paris".',
                accept_name="joined_answers",
                where=("data",),
            )


def _extend_hash(digest: str, tokens: object) -> str:
    return hashlib.sha256(json.dumps([digest, tokens]).encode()).hexdigest()
