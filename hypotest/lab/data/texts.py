"""Tokenise a table of texts, including any columns that hold other versions of each text.

The module `prompts` builds on this one, and adds the answers that a language model should give.

A "record" is one tokenised text, as a dict of arrays such as `input_ids`.
"""

import hashlib
import json
import math
import re
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hypotest.lab.data.chat import apply_chat_template, describe_chat_template, get_chat_template, parse_messages
from hypotest.lab.data.records import MASK_KEY, TOKENS_KEY, TensorRecords
from hypotest.lab.hub import HubRepository
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError, suggest_choices
from hypotest.spec.formatting import format_count
from hypotest.spec.notes import Note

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
        are_prompts: Whether the texts are prompts for a language model to continue, instead of texts to classify or
            to score as a whole.

    Attributes:
        notes: What was done to the texts, as sentences for the report.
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
        self._table_rows = rows
        self._row_locations = locations
        self._options = options
        self._repository = repository
        self._text_columns = options.text
        self._are_prompts = are_prompts
        self.notes: list[Note] = []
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
        self._chat_template = get_chat_template(tokenizer, repository.reference) if options.chat else ""
        if options.chat:
            self.notes.append(describe_chat_template(self._chat_template))
        if options.truncate:
            kept_tokens = f"{'last' if are_prompts else 'first'} {options.truncate:,} tokens"
            self.notes.append(Note("texts_truncated", f"Longer texts were truncated to their {kept_tokens}."))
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
        return record_ids % len(self._table_rows)

    def get_tokens(self, record_id: int) -> list[int]:
        """Return the token ids of one text."""
        record = self._records[record_id]
        return list(map(int, record[TOKENS_KEY]))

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
        return [row.get(column) for row in self._table_rows]

    def hash_text_table(self) -> str:
        """Return a hash of the whole table and the vocabulary.

        It covers every column, because conditions and measures may tokenise any of them.
        """
        table = [[entry_to_text(row.get(column)) for column in sorted(self.columns)] for row in self._table_rows]
        serialised = json.dumps([sorted(self.columns), table, sorted(self.vocabulary.items()), self._options.truncate])
        if self._options.chat:
            # `entry_to_text` turns a list of messages into "", so the raw rows have to be hashed too.
            serialised += json.dumps([self._chat_template, self._table_rows], sort_keys=True, default=str)
        return hashlib.sha256(serialised.encode()).hexdigest()

    def _tokenize_columns(self, columns: tuple[str, ...]) -> int:
        """Tokenise a column, or a pair of columns, unless that has been done, and return its first record id."""
        if columns not in self._first_id_by_columns:
            records = self._encode(list(map(self._get_model_texts, columns)), self._options.truncate)
            for (file, line), record in zip(self._row_locations, records, strict=True):
                length = len(record[TOKENS_KEY])
                if not 0 < length <= self._max_length:
                    remedy = "Change the text."
                    if not self._options.chat:
                        remedy += (
                            f' To shorten texts that are too long, add "truncate: {self._max_length}" to the data '
                            "options. To score all of a long text, divide it into several rows of one cluster."
                        )
                    raise InputError(
                        f'{file}, row {line}: the text in "{columns[0]}" has {format_count(length, "token")}, but '
                        f"{self._repository.reference} accepts 1 to {self._max_length:,}.",
                        remedy,
                        code="invalid_text_length",
                    )
            new_record_ids = self.add(records, self._row_locations)
            self._first_id_by_columns[columns] = int(new_record_ids[0])
        return self._first_id_by_columns[columns]

    def _get_model_texts(self, column: str) -> list[str]:
        """Return a column's texts as the model reads them, which under `chat` is inside the chat template."""
        texts = []
        for (file, line), entry in zip(self._row_locations, self.get_column(column), strict=True):
            location = f'{file}, row {line}: the column "{column}"'
            text = entry_to_text(entry)
            messages = parse_messages(entry)
            if self._options.chat and (messages or text.strip()):
                messages = messages or [{"role": "user", "content": text}]
                text = apply_chat_template(self._tokenizer, messages, location, self._are_prompts)
            elif messages and not text:
                raise InputError(
                    f"{location} holds a list of messages instead of a text.",
                    'Add "chat: true" to the data options, to apply the model\'s chat template.',
                    code="messages_without_chat",
                )
            texts.append(text)
        return self._validate_texts(texts, column)

    def _validate_texts(self, texts: list[str], column: str, allow_whitespace: bool = False) -> list[str]:
        """Return the texts of a column. Raise `InputError` for an empty text or an unpaired surrogate.

        A text that is only whitespace counts as empty, unless `allow_whitespace` is set.
        """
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
        records = []
        for start in range(0, len(columns[0]), _TOKENIZER_BATCH_SIZE):
            with self._repository.use_transformers():
                texts = (column[start : start + _TOKENIZER_BATCH_SIZE] for column in columns)
                encoded = self._tokenizer(
                    *texts,
                    add_special_tokens=not self._options.chat,  # A chat template writes them into the text itself.
                    truncation=bool(max_length),
                    max_length=max_length,
                    return_attention_mask=True,
                )
            keys = [key for key in (TOKENS_KEY, MASK_KEY, "token_type_ids") if key in encoded]
            for sequences in zip(*(encoded[key] for key in keys), strict=True):
                trimmed = slice(None) if self._options.chat else self._trim_doubled_special_tokens(sequences[0])
                records.append(
                    {
                        key: np.array(sequence[trimmed], dtype=np.int64)
                        for key, sequence in zip(keys, sequences, strict=True)
                    }
                )
        return records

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


def entry_to_text(entry: Any) -> str:
    """Return a string or number as text, and "" for NaN, a missing value or a nested value."""
    is_nan = isinstance(entry, float) and math.isnan(entry)
    return str(entry) if isinstance(entry, str | int | float) and not is_nan else ""
