"""Tokenise a table of texts: the examples, alternative texts for them, and a language model's answers.

A "record" is one tokenised text, as a dict of arrays such as `input_ids`.
"""

import hashlib
import json
import math
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hypotest.lab.data.records import MASK_KEY, TOKENS_KEY, TensorRecords
from hypotest.lab.hub import HubRepository
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError, suggest_choices
from hypotest.spec.flaws import Flaw
from hypotest.spec.formatting import format_count

_TOKENIZER_BATCH_SIZE = 1000


class TextRecords(TensorRecords):
    """Tokenised texts, together with the table that they come from.

    The texts in the column that the plan's `text` option names have the row numbers as their record ids, starting from
    0. A condition may ask for another column, such as a corrupted version of each prompt. That column is tokenised when
    it is first requested, and its texts get the next free ids.

    Args:
        rows: The table's rows, each as a dict from column name to value.
        locations: The file and line number of each row, for error messages.
        options: The plan's data options.
        repository: The Hugging Face repository or local folder from which the tokenizer is loaded.
        are_prompts: Whether the texts are prompts for a language model to continue, instead of texts to classify.
    """

    def __init__(
        self,
        rows: Sequence[dict[str, Any]],
        locations: Sequence[tuple[str, int]],
        options: DataOptions,
        repository: HubRepository,
        are_prompts: bool,
    ) -> None:
        super().__init__()
        assert options.text
        self._table = rows
        self._row_locations = locations
        self._options = options
        self._repository = repository
        self._text_columns = options.text
        self.columns = list(dict.fromkeys(key for row in rows for key in row))
        # A prompt is truncated on the left, because the answer continues its end.
        self._tokenizer = tokenizer = repository.load(
            "AutoTokenizer", truncation_side="left" if are_prompts else "right"
        )
        self.vocabulary: dict[str, int] = tokenizer.get_vocab()
        if len(self.vocabulary) <= len(tokenizer.all_special_ids):
            raise InputError(
                f"{repository.reference} has no tokenizer files.",
                'Save the tokenizer in the same folder as the model, or add tokenizer: "hf:NAME" to the data options.',
                code="missing_tokenizer",
            )
        pad_candidates = (tokenizer.pad_token_id, tokenizer.eos_token_id)
        self.pad_token_id = next((token_id for token_id in pad_candidates if token_id is not None), 0)
        config = repository.config.get_text_config() if repository.read_json("config.json") else None
        # `use_transformers` silences that library's logging, and turns its exceptions into `InputError`s.
        with repository.use_transformers():
            self._start_and_end_token_ids = _find_start_and_end_tokens(tokenizer)
        max_positions = max(0, getattr(config, "max_position_embeddings", 0) or 0)  # 0 means no limit.
        self._max_length = min(tokenizer.model_max_length, max_positions or sys.maxsize)
        self._first_id_by_columns: dict[tuple[str, ...], int] = {}
        self._answer_tokens_by_column: dict[str, NDArray[np.int64]] = {}
        self._tokenize_columns(self._text_columns)

    def get_ids_in_column(self, record_ids: Any, column: str) -> Any:
        """Map record ids to the ids of the same rows' texts in `column`, tokenising that column if necessary."""
        if len(self._text_columns) > 1:
            raise InputError(
                "each example is a pair of texts, so it cannot be replaced by the text in a single column.",
                "Join each pair of texts into one column of the table.",
                code="cannot_replace_text_pair",
            )
        return self.get_row_numbers(record_ids) + self._tokenize_columns((column,))

    def get_row_numbers(self, record_ids: Any) -> Any:
        """Map record ids to their rows of the table. A row's number is also the id of its own text."""
        # Each tokenised column takes one consecutive range of ids, with one id for each row.
        return record_ids % len(self._table)

    def get_tokens(self, record_id: int) -> list[int]:
        """Return the token ids of one text."""
        return list(map(int, self._rows[record_id][TOKENS_KEY]))

    def decode(self, tokens: Sequence[int]) -> str:
        """Return the text that token ids stand for, including any special tokens."""
        return str(self._tokenizer.decode(tokens, clean_up_tokenization_spaces=False))

    def normalize_word(self, word: str) -> str | None:
        """Return a word as `decode` spells it, for example in lower case, or None if it is not in the vocabulary."""
        tokens = self._tokenizer.encode(word, add_special_tokens=False)
        is_unknown = self._tokenizer.unk_token_id in tokens and word != self._tokenizer.unk_token
        return None if is_unknown else self.decode(tokens).strip()

    def get_column(self, column: str) -> list[Any]:
        """Return the raw values of a column, or raise `InputError` if there is no such column."""
        if column not in self.columns:
            first_file, _ = self._row_locations[0]
            problem = f'{first_file} has no column "{column}".'
            raise InputError(problem, suggest_choices(column, self.columns, "Its columns are"), code="unknown_column")
        return [row.get(column) for row in self._table]

    def get_answer_tokens(self, column: str) -> NDArray[np.int64]:
        """Return, for each row, the single token with which the answer in `column` continues the prompt.

        An answer is tokenised together with its prompt, because a word's tokens depend on what precedes it.

        Raises:
            InputError: If an answer is not exactly one known token, or merges with the end of its prompt.
        """
        if column not in self._answer_tokens_by_column:
            prompts = self._get_texts(self._text_columns[-1])  # Of a pair of texts, the answer continues the second.
            answers = self._get_texts(column, allow_whitespace=True)
            continued_prompts = [prompt + answer for prompt, answer in zip(prompts, answers, strict=True)]
            tokens = []
            record_pairs = zip(self._encode([prompts]), self._encode([continued_prompts]), strict=True)
            for row, (prompt_record, continued_record) in enumerate(record_pairs):
                prompt_tokens = prompt_record[TOKENS_KEY]
                all_tokens = continued_record[TOKENS_KEY]
                location = f'{self.get_location(row)}: the answer "{answers[row]}" in the column "{column}"'
                if not np.array_equal(all_tokens[: len(prompt_tokens)], prompt_tokens):
                    raise InputError(
                        f"{location} merges with the end of its prompt into a single token.",
                        'End the prompt with a complete word, and start the answer with a space, as in " Paris".',
                        code="answer_merges_with_prompt",
                    )
                answer_tokens = all_tokens[len(prompt_tokens) :]
                if len(answer_tokens) != 1:
                    raise InputError(
                        f"{location} is {format_count(len(answer_tokens), 'token')} long, but only the next token is "
                        "scored.",
                        "Use answers that are a single token, including the space before the word. Or move all but "
                        "the last token into the prompt.",
                        code="answer_not_one_token",
                    )
                if (
                    answer_tokens[0] == self._tokenizer.unk_token_id
                    and answers[row].strip() != self._tokenizer.unk_token
                ):
                    raise InputError(
                        f"{location} is not in the tokenizer's vocabulary.",
                        "Use a word that is in the vocabulary.",
                        code="answer_not_in_vocabulary",
                    )
                tokens.append(answer_tokens[0])
            self._answer_tokens_by_column[column] = np.array(tokens, dtype=np.int64)
        return self._answer_tokens_by_column[column]

    def find_answers_without_space(self, column: str) -> Iterator[Flaw]:
        """Yield a flaw if any answer continues the last word of its prompt, because there is no space between them.

        An example is the prompt "The capital is" with the answer "Paris". This happens when a program strips the
        leading spaces from a file's values.
        """
        pairs = zip(
            self._get_texts(self._text_columns[-1]), self._get_texts(column, allow_whitespace=True), strict=True
        )
        rows = [
            row for row, (prompt, answer) in enumerate(pairs) if re.fullmatch("[A-Za-z]{2}", prompt[-1] + answer[0])
        ]
        if rows:
            _, first_line = self._row_locations[rows[0]]
            yield Flaw(
                f'In {format_count(len(rows), "row")}, starting with row {first_line}, the answer in "{column}" '
                "follows the last word of its prompt without a space. A word without a leading space is a different "
                "token, so the wrong token would be scored.",
                'Start each answer with a space, as in " Paris".',
                "joined_answers",
                where=("data",),
            )

    def hash_text_table(self) -> str:
        """Return a hash of the whole table and the vocabulary.

        It covers every column, because conditions and measures may tokenise any of them.
        """
        table = [[_entry_to_text(row.get(column)) for column in sorted(self.columns)] for row in self._table]
        serialised = json.dumps([sorted(self.columns), table, sorted(self.vocabulary.items()), self._options.truncate])
        return hashlib.sha256(serialised.encode()).hexdigest()

    def _tokenize_columns(self, columns: tuple[str, ...]) -> int:
        """Tokenise a column, or a pair of columns, unless that has been done, and return its first record id."""
        if columns not in self._first_id_by_columns:
            rows = self._encode(list(map(self._get_texts, columns)), self._options.truncate)
            for (file, line), row in zip(self._row_locations, rows, strict=True):
                length = len(row[TOKENS_KEY])
                if not 0 < length <= self._max_length:
                    raise InputError(
                        f'{file}, row {line}: the text in "{columns[0]}" has {format_count(length, "token")}, but '
                        f"{self._repository.reference} accepts 1 to {self._max_length:,}.",
                        f'Change the text. To shorten texts that are too long, add "truncate: {self._max_length}" to '
                        "the data options.",
                        code="invalid_text_length",
                    )
            self._first_id_by_columns[columns] = int(self.add(rows, self._row_locations)[0])
        return self._first_id_by_columns[columns]

    def _get_texts(self, column: str, allow_whitespace: bool = False) -> list[str]:
        """Return a column as strings. Raise `InputError` for an empty text or an unpaired surrogate."""
        texts = [_entry_to_text(entry) for entry in self.get_column(column)]
        for (file, line), text in zip(self._row_locations, texts, strict=True):
            if not (text if allow_whitespace else text.strip()):
                raise InputError(
                    f'{file}, row {line}: there is no text in the column "{column}".',
                    "Add the text, or remove the row.",
                    code="empty_text",
                )
            if re.search(r"[\ud800-\udfff]", text):
                raise InputError(
                    f'{file}, row {line}: the text in "{column}" contains an unpaired Unicode surrogate, such as half '
                    "of an emoji.",
                    "Remove that character from the text.",
                    code="unpaired_surrogate",
                )
        return texts

    def _encode(self, columns: list[list[str]], max_length: int | None = None) -> list[dict[str, NDArray[np.int64]]]:
        """Tokenise one list of texts, or two lists as pairs, and return a record for each row."""
        rows = []
        for start in range(0, len(columns[0]), _TOKENIZER_BATCH_SIZE):
            with self._repository.use_transformers():
                texts = (column[start : start + _TOKENIZER_BATCH_SIZE] for column in columns)
                encoded = self._tokenizer(
                    *texts, truncation=bool(max_length), max_length=max_length, return_attention_mask=True
                )
            keys = [key for key in (TOKENS_KEY, MASK_KEY, "token_type_ids") if key in encoded]
            for sequences in zip(*(encoded[key] for key in keys), strict=True):
                trimmed = self._trim_doubled_special_tokens(tokens=sequences[0])
                rows.append(
                    {
                        key: np.array(sequence[trimmed], dtype=np.int64)
                        for key, sequence in zip(keys, sequences, strict=True)
                    }
                )
        return rows

    def _trim_doubled_special_tokens(self, tokens: list[int]) -> slice:
        """Return the slice that drops a start or end token which the tokenizer added to a text that already had it.

        A chat template writes the start token into the text, and a second one would change the model's outputs.
        """
        start, end = self._start_and_end_token_ids
        has_double_start = tokens[:2] == [start] * 2
        has_double_end = tokens[-2:] == [end] * 2
        return slice(1 if has_double_start else 0, -1 if has_double_end else None)


def _find_start_and_end_tokens(tokenizer: Any) -> tuple[int | None, int | None]:
    """Return the tokens that the tokenizer adds before and after every text, with None where it adds none."""
    encoded = tokenizer("a", return_special_tokens_mask=True)
    tokens, is_added = encoded[TOKENS_KEY], encoded["special_tokens_mask"]
    return (tokens[0] if is_added[:1] == [1] else None), (tokens[-1] if is_added[-1:] == [1] else None)


def _entry_to_text(entry: Any) -> str:
    """Return a string or number as text, and "" for NaN, a missing value or a nested value."""
    is_nan = isinstance(entry, float) and math.isnan(entry)
    return str(entry) if isinstance(entry, str | int | float) and not is_nan else ""
