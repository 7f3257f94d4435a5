"""From columns of text to tokens: the examples, other texts for them, and the answers of a language model."""

import hashlib
import json
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hypotest.lab.data.records import MASK, TOKENS, Records
from hypotest.lab.hub import Repository
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError, suggest
from hypotest.spec.flaws import Flaw
from hypotest.spec.wording import counted

_AT_ONCE = 1000


class Texts(Records):
    """The table's rows have the numbers from 0. Another column's texts get theirs when they are first asked for."""

    def __init__(
        self,
        rows: Sequence[dict[str, Any]],
        places: Sequence[tuple[str, int]],
        options: Data,
        repository: Repository,
        are_prompts: bool,
    ) -> None:
        super().__init__()
        assert options.text
        self._table, self._lines, self._options, self._repository = rows, places, options, repository
        self._text, self.columns = options.text, list(dict.fromkeys(key for row in rows for key in row))
        self._tokenizer = tokenizer = repository.load(
            "AutoTokenizer", truncation_side="left" if are_prompts else "right"
        )
        self.vocabulary: dict[str, int] = tokenizer.get_vocab()
        if len(self.vocabulary) <= len(tokenizer.all_special_ids):
            remedy = 'Save the tokenizer beside the model, or name one: tokenizer: "hf:NAME".'
            raise InputError(f"{repository.written} has no tokenizer's files.", remedy)
        self.pad = next((id for id in (tokenizer.pad_token_id, tokenizer.eos_token_id) if id is not None), 0)
        config = repository.config.get_text_config() if repository.settings("config.json") else None
        with repository.loading():
            self._added = _added_tokens(tokenizer)
        self._longest = min(
            tokenizer.model_max_length, max(0, getattr(config, "max_position_embeddings", 0) or 0) or sys.maxsize
        )
        self._starts: dict[tuple[str, ...], int] = {}
        self._answers: dict[str, NDArray[np.int64]] = {}
        self._start(self._text)

    def other(self, numbers: Any, column: str) -> Any:
        """The numbers of the same rows' texts in that column."""
        if self._text[1:]:
            raise InputError(
                "the data has pairs of texts, which one column cannot replace.", "Join them in one column."
            )
        return numbers % len(self._table) + self._start((column,))

    def cells(self, column: str) -> list[Any]:
        if column not in self.columns:
            problem = f'{self._lines[0][0]} has no column "{column}".'
            raise InputError(problem, suggest(column, self.columns, "Its columns are"))
        return [row.get(column) for row in self._table]

    def answers(self, column: str) -> NDArray[np.int64]:
        """For each row, the one token by which the column's answer continues the prompt."""
        if column not in self._answers:
            prompts, answers = self._texts(self._text[-1]), self._texts(column, blank=True)
            wholes = [prompt + answer for prompt, answer in zip(prompts, answers, strict=True)]
            found = []
            for row, pair in enumerate(zip(self._encoded([prompts]), self._encoded([wholes]), strict=True)):
                start, whole = (own[TOKENS] for own in pair)
                place = f'{self.place(row)}: the answer "{answers[row]}" in the column "{column}"'
                if not np.array_equal(whole[: len(start)], start):
                    remedy = 'End the prompt on a whole word, and start the answer with a space: " Paris".'
                    raise InputError(f"{place} and the end of its prompt run into one token.", remedy)
                if len(added := whole[len(start) :]) != 1:
                    raise InputError(
                        f"{place} is {counted(len(added), 'token')}, but only the next token is scored.",
                        "Choose answers of one token, with the space before a word. Or move the rest into the prompt.",
                    )
                if added[0] == self._tokenizer.unk_token_id and answers[row].strip() != self._tokenizer.unk_token:
                    raise InputError(f"{place} is not in the vocabulary.", "Choose a word that the model knows.")
                found.append(added[0])
            self._answers[column] = np.array(found, dtype=np.int64)
        return self._answers[column]

    def joined(self, column: str) -> Iterator[Flaw]:
        """The flaw that answers go on with their prompts' last words, as when a file has lost its spaces."""
        pairs = zip(self._texts(self._text[-1]), self._texts(column, blank=True), strict=True)
        if rows := [row for row, (a, b) in enumerate(pairs) if re.fullmatch("[A-Za-z]{2}", a[-1] + b[0])]:
            problem = (
                f'In {counted(len(rows), "row")}, first in row {self._lines[rows[0]][1]}, the answer in "{column}" '
                "goes on with the last word of its prompt. Without a space before it, a word is another token."
            )
            yield Flaw(problem, 'Start each answer with its space: " Paris".', "joined_answers", where=("data",))

    def table_digest(self) -> str:
        """It covers every column and the vocabulary, since conditions and measures may ask for more tokens."""
        table = [[_as_text(row.get(column)) for column in sorted(self.columns)] for row in self._table]
        whole = json.dumps([sorted(self.columns), table, sorted(self.vocabulary.items()), self._options.truncate])
        return hashlib.sha256(whole.encode()).hexdigest()

    def _start(self, columns: tuple[str, ...]) -> int:
        if columns not in self._starts:
            rows = self._encoded(list(map(self._texts, columns)), self._options.truncate)
            for line, row in zip(self._lines, rows, strict=True):
                if not 0 < (length := len(row[TOKENS])) <= self._longest:
                    raise InputError(
                        f'{line[0]}, row {line[1]}: the text in "{columns[0]}" has {counted(length, "token")}, but '
                        f"{self._repository.written} takes 1 to {self._longest:,}.",
                        f'Change it, or give the data "truncate: {self._longest}".',
                    )
            self._starts[columns] = int(self.add(rows, self._lines)[0])
        return self._starts[columns]

    def _texts(self, column: str, blank: bool = False) -> list[str]:
        texts = [_as_text(cell) for cell in self.cells(column)]
        for (file, line), text in zip(self._lines, texts, strict=True):
            if not (text if blank else text.strip()):
                raise InputError(
                    f'{file}, row {line}: there is no text in "{column}".', "Fill it in, or remove the row."
                )
            if re.search(r"[\ud800-\udfff]", text):
                problem = f'{file}, row {line}: the text in "{column}" has half of a character, as from a cut emoji.'
                raise InputError(problem, "Remove it.")
        return texts

    def _encoded(self, columns: list[list[str]], most: int | None = None) -> list[dict[str, NDArray[np.int64]]]:
        rows = []
        for start in range(0, len(columns[0]), _AT_ONCE):
            with self._repository.loading():
                texts = (column[start : start + _AT_ONCE] for column in columns)
                found = self._tokenizer(*texts, truncation=bool(most), max_length=most, return_attention_mask=True)
            keys = [key for key in (TOKENS, MASK, "token_type_ids") if key in found]
            for parts in zip(*(found[key] for key in keys), strict=True):
                kept = self._without_doubled_markers(parts[0])
                rows.append({key: np.array(part[kept], dtype=np.int64) for key, part in zip(keys, parts, strict=True)})
        return rows

    def _without_doubled_markers(self, tokens: list[int]) -> slice:
        """Leave out a start or end token that the tokenizer has added to a text which already has it.

        A chat template writes the start token into the text, and a second one changes the model's outputs.
        """
        start, end = self._added
        return slice(1 if tokens[:2] == [start] * 2 else 0, -1 if tokens[-2:] == [end] * 2 else None)


def _added_tokens(tokenizer: Any) -> tuple[int | None, int | None]:
    """Return the token that the tokenizer puts before every text and the one that it puts after it, where it does."""
    encoded = tokenizer("a", return_special_tokens_mask=True)
    tokens, is_added = encoded[TOKENS], encoded["special_tokens_mask"]
    return (tokens[0] if is_added[:1] == [1] else None), (tokens[-1] if is_added[-1:] == [1] else None)


def _as_text(cell: Any) -> str:
    """A number is the text that writes it. Anything nested is none."""
    return str(cell) if isinstance(cell, str | int | float) and cell == cell else ""
