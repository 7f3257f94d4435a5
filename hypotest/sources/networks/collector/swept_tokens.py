"""Record which tokens a sweep over positions ablates, so that the report can label its heatmap.

The tokens are stored as text, because the report has no tokenizer.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from hypotest.lab.conditions.text import get_record_ids
from hypotest.lab.data.texts import TextRecords
from hypotest.plan.catalog import Cell
from hypotest.plan.names import get_member_label
from hypotest.sources.networks.collector.preflight.checked_inputs import CheckedInputs
from hypotest.spec.conditions.positions import split_position_label
from hypotest.trials.swept_tokens import SweptTokens

_MAX_BYTES_PER_CHARACTER = 4
_REPLACEMENT_CHARACTER = "\ufffd"


def find_swept_tokens(model: str, inputs: CheckedInputs) -> Iterator[SweptTokens]:
    """Yield the tokens of each sweep over positions and each measure of it, if the model reads a table of texts."""
    catalog, texts = inputs.catalog, inputs.data[model].records
    if not isinstance(texts, TextRecords):
        return
    cells_by_sweep: dict[tuple[str, str], list[Cell]] = defaultdict(list)
    for cell in inputs.design.cells:
        # `layer_sweep` covers every sweep over parts of a network: layers, heads, channels or token positions.
        sweep = catalog.layer_sweep(cell)
        if cell.model == model and sweep and sweep.axis == "position":
            cells_by_sweep[sweep.name, cell.measure].append(cell)
    for (condition, measure), cells in cells_by_sweep.items():
        split = catalog.measure(cells[0]).split
        model_data_context = inputs.model_contexts[model]
        # These ids say which text the network reads for each example. A step may replace it by that of another column.
        text_ids = get_record_ids(model_data_context, split, catalog.steps(cells[0]))
        token_ids_by_text = list(map(texts.get_tokens, text_ids.tolist()))
        sites_and_positions = (split_position_label(get_member_label(cell.condition)) for cell in cells)
        positions = dict.fromkeys(position for _site, position in sites_and_positions)
        yield SweptTokens(
            condition=condition,
            measure=measure,
            tokens={position: _decode_token(texts, token_ids_by_text[0], position) for position in positions},
            varying_positions=tuple(
                position for position in positions if len({token_ids[position] for token_ids in token_ids_by_text}) > 1
            ),
            shortest=min(map(len, token_ids_by_text)),
            longest=max(map(len, token_ids_by_text)),
        )


def _decode_token(texts: TextRecords, tokens: Sequence[int], position: int) -> str:
    """Return a token's text. If it has only some bytes of a character, return that character in parentheses."""
    index = position % len(tokens)
    # Widen the span around the token until it consists of whole characters.
    for n_before, n_after in sorted(itertools.product(range(_MAX_BYTES_PER_CHARACTER), repeat=2), key=sum):
        text = texts.decode(tokens[max(0, index - n_before) : index + n_after + 1])
        if _REPLACEMENT_CHARACTER not in text:
            return f"({text.strip()})" if n_before or n_after else text
    return texts.decode([tokens[index]])
