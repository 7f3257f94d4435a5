"""Find the tokens at which a step acts, and check that the texts have them.

A step names the same indices for all examples, or a column with an index or a word for each (`PositionColumn`). A
position from a column belongs to a row of the table, so it also applies to that row's texts in other columns.

Tokenised texts are kept in a table, `data.records`. The inputs of such data are record ids: rows of that table.
Such data is *ragged* if its examples may differ in length, which is always assumed of tokenised texts.

The *sample input*, or probe, is an example on which a network is run in order to inspect it.
"""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch

from hypotest.lab.data.records import TensorRecords
from hypotest.lab.data.splits import SplitView
from hypotest.lab.data.texts import TextRecords
from hypotest.lab.models.inspection.activation_layouts import ActivationLayout, ProbeRunner
from hypotest.lab.models.inspection.activation_sites import ActivationSite
from hypotest.lab.models.network import Network
from hypotest.spec.conditions.positions import PositionColumn, TokenPositions
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_count

TokenSelection = tuple[slice | torch.Tensor, slice | list[int] | torch.Tensor]
"""An index into activations of shape (examples, tokens, ...). It selects (examples, chosen tokens, ...)."""

ProbePositions = tuple[int, ...] | None
"""Token indices of the sample input on which a network is inspected, or None for all its tokens."""

_WHOLE_NUMBER = re.compile(r"[-+]?[0-9]{1,18}(\.0*)?")  # Data frames write 3.0 for 3 if the column has a gap.
# A letter or digit, except in Thai, Japanese, Chinese and Korean, where no space need separate two words.
_WORD_CHARACTER = r"[^\W\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"


class _ColumnPositions(NamedTuple):
    """The token index of each row of the table, and whether the indices were found from words."""

    indices: list[int]
    found_from_words: bool


_positions_by_table: WeakKeyDictionary[TensorRecords, dict[PositionColumn, _ColumnPositions]] = WeakKeyDictionary()


def select_tokens(
    positions: TokenPositions, network: Network, split_view: SplitView, index: torch.Tensor
) -> TokenSelection:
    """Return the index that selects the step's tokens in the activations of the examples at `index`."""
    if not isinstance(positions, PositionColumn):
        return slice(None), list(positions) if positions else slice(None)
    tokens = _list_example_positions(network.input_format.records, split_view.inputs(index), positions)
    return torch.arange(len(tokens))[:, None], torch.tensor(tokens)


def map_positions_to_probe(
    positions: TokenPositions, network: Network, split_view: SplitView, index: torch.Tensor
) -> list[ProbePositions]:
    """Return, for each example at `index`, the sample input's positions that stand for the example's positions.

    Whether the outputs depend on a position is tested on that one input. If a text differs from it in length, the
    text's first token maps to the sample input's first, its last token to the last, and any other to one in between.
    """
    records = network.input_format.records
    if not isinstance(positions, PositionColumn) and not (positions and records and records.is_ragged):
        return [positions] * len(index)
    record_ids = split_view.inputs(index)
    example_positions = _list_example_positions(records, record_ids, positions)
    assert records
    _, probe_length = get_position_probe(network)

    def map_token(token: int, length: int) -> int:
        if length == probe_length:
            return token
        index_from_start = token % length
        # Position 1 of the sample input stands for every token between the first and the last.
        return -1 if index_from_start == length - 1 else min(index_from_start, 1)

    return [
        tuple(sorted({map_token(token, length) for token in tokens}))
        for tokens, length in zip(example_positions, records.lengths(record_ids).tolist(), strict=True)
    ]


def get_position_probe(network: Network) -> tuple[ProbeRunner, int | None]:
    """Return a function that runs the network on a sample input, and that input's number of tokens.

    The input serves to test whether the outputs depend on a position. It is the network's usual sample input, unless
    that has no token between its first and its last. The longest example is then used instead.
    """
    records = network.input_format.records
    if not records or network.probe_length is None or network.probe_length > 2:
        return network.run_on_probe_input, network.probe_length
    max_length, longest_record_id = records.lengths(torch.arange(len(records))).max(0)
    return functools.partial(network.run_on_probe_input, probe=longest_record_id), int(max_length)


def list_swept_positions(network: Network, site: ActivationSite) -> tuple[int, ...]:
    """Return the positions that a sweep over the tokens of a site covers, or none if the site has no tokens.

    If the texts differ in length, all positions but the first count from the end, and the shortest text sets their
    number. For example, if the shortest text has four tokens, the positions are 0, -3, -2 and -1.
    """
    try:
        layouts = network.activation_inspector.layouts([site], network.run_on_probe_input)[site]
    except InputError:
        return ()
    if not all(_has_token_axis(layout, network.probe_length) for layout in layouts):
        return ()
    records = network.input_format.records
    if not (records and records.is_ragged):
        return tuple(range(min(layout.shape[0] for layout in layouts)))
    record_ids = torch.arange(len(records))
    if isinstance(records, TextRecords):
        # Keep only the texts of the main text column, whose record ids equal their row numbers.
        record_ids = records.get_row_numbers(record_ids).unique()
    lengths = records.lengths(record_ids)
    shortest = int(lengths.min())
    return tuple(range(shortest)) if shortest == lengths.max() else (0, *range(1 - shortest, 0))


def _has_token_axis(layout: ActivationLayout, probe_length: int | None) -> bool:
    """Return whether one example's activations have the shape (tokens, channels)."""
    return layout.channel_axis is not None and len(layout.shape) == 2 and probe_length in (None, layout.shape[0])


def validate_token_axis(
    positions: TokenPositions, site: ActivationSite, layout: ActivationLayout, probe_length: int | None
) -> None:
    """Raise `InputError` unless a site has a token axis that includes the positions.

    `probe_length` is the number of tokens in the sample input, or None if that input is not a sequence.
    """
    if not _has_token_axis(layout, probe_length):
        raise InputError(
            f'"position" cannot be used, because the output of {site} has no axis for the tokens.',
            'Remove "position", or ablate a layer whose output has the shape (examples, tokens, channels).',
            code="no_token_axis",
            where=("position",),
        )
    if probe_length is not None or not isinstance(positions, tuple):  # `require_positions` checks each text.
        return
    out_of_range = [index for index in positions if not -layout.shape[0] <= index < layout.shape[0]]
    if out_of_range:
        raise InputError(
            f"{site} has {format_count(layout.shape[0], 'position')}, so position number {out_of_range[0]} does not "
            "exist.",
            f"Give a position from 0 to {layout.shape[0] - 1}, or count back from -1 for the last one.",
            code="position_out_of_range",
            where=("position",),
        )


def require_positions(records: TensorRecords, record_ids: torch.Tensor, positions: TokenPositions) -> None:
    """Raise an `InputError` if a text does not have one of the token positions."""
    example_positions = _list_example_positions(records, record_ids, positions)
    lengths = records.lengths(record_ids).tolist()
    if isinstance(positions, PositionColumn) and _read_column(records, positions).found_from_words:
        _require_same_lengths_as_main_texts(_require_texts(records), record_ids, positions)
    for record_id, length, tokens in zip(record_ids.tolist(), lengths, example_positions, strict=True):
        min_length = max((token + 1 if token >= 0 else -token for token in tokens), default=0)
        if length < min_length:
            position = "the position to ablate"
            if isinstance(positions, PositionColumn):
                position = f'the position {tokens[0]} in the column "{positions.column}"'
            raise InputError(
                f"{records.get_location(record_id)}: the text has {format_count(length, 'token')}, but {position} "
                f"needs at least {min_length:,}.",
                "Positions count from 0 at the first token, or from -1 at the last. Change the position, or remove "
                "this row from the data.",
                code="position_out_of_range",
                where=("position",),
            )


def require_aligned_tokens(
    records: TensorRecords, record_ids: torch.Tensor, donor_ids: torch.Tensor, positions: TokenPositions
) -> None:
    """Raise an `InputError` if a text and the text that it is patched from differ in length.

    `donor_ids` holds, for each of `record_ids`, the record id of the text that it is patched from.

    Different lengths are allowed if only the first or the last token is patched, since those always correspond.
    """
    example_positions = _list_example_positions(records, record_ids, positions)
    lengths = records.lengths(record_ids)
    donor_lengths = records.lengths(donor_ids)
    for example in (lengths != donor_lengths).nonzero().flatten().tolist():
        if example_positions[example] and set(example_positions[example]) <= {0, -1}:
            continue
        location = records.get_location(int(record_ids[example]))
        raise InputError(
            f"{location}: the text has {format_count(int(lengths[example]), 'token')}, but the text whose activations "
            f"are patched into it has {int(donor_lengths[example]):,}, so their positions do not line up.",
            'Give both texts the same number of tokens, or add "position: last" to patch only the last token.',
            code="token_counts_differ",
        )


def _require_same_lengths_as_main_texts(
    texts: TextRecords, record_ids: torch.Tensor, position_column: PositionColumn
) -> None:
    """Raise `InputError` if a text from another column differs in length from the main text of its row.

    A word's position is found in the main text, whose record id is the row's number.
    """
    lengths, main_text_lengths = texts.lengths(record_ids), texts.lengths(texts.get_row_numbers(record_ids))
    for example in (lengths != main_text_lengths).nonzero().flatten().tolist():
        location = texts.get_location(int(record_ids[example]))
        raise InputError(
            f'{location}: the word in the column "{position_column.column}" '
            f"was found in a text of {format_count(int(main_text_lengths[example]), 'token')}, but the condition uses "
            f"a text of {int(lengths[example]):,}, so their positions do not line up.",
            "Give both texts the same number of tokens, or put token indices in the column.",
            code="token_counts_differ",
            where=("position",),
        )


def _list_example_positions(
    records: TensorRecords | None, record_ids: torch.Tensor, positions: TokenPositions
) -> list[tuple[int, ...]]:
    """Return the token indices that the step names for each example. They are empty if it acts on all tokens."""
    if not isinstance(positions, PositionColumn):
        return [positions or ()] * len(record_ids)
    indices = _read_column(records, positions).indices
    return [(indices[row],) for row in _require_texts(records).get_row_numbers(record_ids).tolist()]


def _require_texts(records: TensorRecords | None) -> TextRecords:
    if not isinstance(records, TextRecords):
        raise InputError(
            "positions cannot be taken from a column, because the data was not read from a table of texts.",
            'List the indices under "position", or read the data from a file of texts: {path: ..., text: COLUMN}.',
            code="data_not_text",
            where=("position",),
        )
    return records


def _read_column(records: TensorRecords | None, position_column: PositionColumn) -> _ColumnPositions:
    """Return the token index of each row. The result is cached for as long as the table exists."""
    texts = _require_texts(records)
    cache = _positions_by_table.setdefault(texts, {})
    if position_column not in cache:
        entries = ["" if entry is None else str(entry).strip() for entry in texts.get_column(position_column.column)]
        # The plan's optional key `holds` says whether the column contains "indices" or "words".
        contents = position_column.holds or _infer_contents(texts, entries, position_column.column)
        found_from_words = contents == "words"
        to_index = _find_word if found_from_words else _parse_index
        indices = [to_index(texts, row, entry, position_column.column) for row, entry in enumerate(entries)]
        cache[position_column] = _ColumnPositions(indices, found_from_words)
    return cache[position_column]


def _infer_contents(texts: TextRecords, entries: Sequence[str], column: str) -> str:
    """Return whether most entries of a column are "indices" or "words". Raise `InputError` if all could be either."""
    if 2 * sum(bool(_WHOLE_NUMBER.fullmatch(entry)) for entry in entries) <= len(entries):
        return "words"
    if all(_find_word_ends(texts, row, entry) for row, entry in enumerate(entries)):
        raise InputError(
            f'the numbers in the column "{column}" could be token indices, but each is also a word of its text.',
            f"Say which they are, with position: {{column: {column}, holds: indices}} or holds: words.",
            code="ambiguous_position_column",
            where=("position",),
        )
    return "indices"


def _parse_index(texts: TextRecords, row: int, entry: str, column: str) -> int:
    if not _WHOLE_NUMBER.fullmatch(entry):
        raise InputError(
            f'{texts.get_location(row)}: "{entry}" in the column "{column}" is not a token index.',
            "Give each row a whole number, where 0 is the first token and -1 the last. If the column holds words of "
            'the texts, add "holds: words" beside "column".',
            code="invalid_position",
            where=("position",),
        )
    return int(entry.partition(".")[0])


def _find_word(texts: TextRecords, row: int, word: str, column: str) -> int:
    """Return the index of the last token of a word, which must occur once in the row's text."""
    word_ends = _find_word_ends(texts, row, word)
    if len(word_ends) != 1:
        raise InputError(
            f'{texts.get_location(row)}: the word "{word}" in the column "{column}" occurs '
            f"{format_count(len(word_ends), 'time')} in the text, so it does not identify one token.",
            "Give a word that occurs once, or a longer phrase that ends in it. Or put token indices in the column.",
            code="position_word_not_unique" if word_ends else "position_word_not_found",
            where=("position",),
        )
    tokens = texts.get_tokens(row)
    text_through_word = texts.decode(tokens)[: word_ends[0]]
    return next(
        index for index in range(len(tokens)) if texts.decode(tokens[: index + 1]).startswith(text_through_word)
    )


def _find_word_ends(texts: TextRecords, row: int, word: str) -> list[int]:
    """Return where each occurrence of a whole word or phrase ends in the row's text.

    The text is decoded from its tokens, so that it is what the network reads, after any truncation or chat template.
    """
    # Spell the word as decoded texts do, for example in lower case. This is None if it is not in the vocabulary.
    spelling = texts.normalize_word(word)
    if not spelling:
        return []
    boundary = f"(?:(?<!{_WORD_CHARACTER})|(?!{_WORD_CHARACTER}))"  # Any place that is not inside a word.
    # The word is matched in a lookahead, which also finds occurrences that overlap.
    pattern = f"{boundary}(?=({re.escape(spelling)}){boundary})"
    return [match.end(1) for match in re.finditer(pattern, texts.decode(texts.get_tokens(row)))]
