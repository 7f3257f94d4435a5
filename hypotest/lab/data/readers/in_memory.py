"""Read examples that are Python objects already: tensors, arrays, torch data sets, texts, rows or a data frame.

They are passed to the readers of a plan's `function` and `text` data. Unlike there, nothing is inferred about arrays:
their axes stay in their order, and their values are not scaled unless the options ask for it.

In the helper functions, `name` says how error messages refer to the examples. It is usually "data" or "train", after
the argument in which the user passed them.
"""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hypotest.lab.data.arrays import AxesAsGivenNote
from hypotest.lab.data.clusters import parse_cluster_names
from hypotest.lab.data.dataset import Dataset
from hypotest.lab.data.loading import build_dataset, require_supported_model
from hypotest.lab.data.raw import RawDataset, ignore_status
from hypotest.lab.data.readers.function import read_function, seed_global_generators
from hypotest.lab.data.readers.text import LocatedRow, read_text_rows
from hypotest.lab.data.split_names import NO_SPLIT, find_mentioned_split
from hypotest.lab.in_memory_functions import InMemoryFunctions
from hypotest.lab.in_memory_repository import InMemoryRepository
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_count

_EXAMPLES_REMEDY = (
    "Pass a pair (inputs, labels) of tensors or arrays, or a Dataset whose items are (input, label). For texts, pass "
    "tokenizer= too."
)
_TEXTS_REMEDY = "With a tokenizer, pass a pair (texts, labels), a list of texts, a list of dicts or a data frame."


def load_in_memory_dataset(
    data: Any,
    train: Any,
    options: DataOptions,
    repository: InMemoryRepository,
    device: torch.device,
    *,
    listed_clusters: Any,
    is_normalization_given: bool,
) -> Dataset:
    """Build a `Dataset` whose test split is `data`.

    Args:
        data: The examples to score.
        train: The training examples, or None.
        options: The data options. There is no file to name, so their `function` or `path` is a made-up name.
        repository: The module's configuration and tokenizer, with the interface of a Hugging Face Hub repository.
        device: The device for the labels, and for the inputs if they fit.
        listed_clusters: The cluster of each example in `data`, or None.
        is_normalization_given: Whether the user chose `options.normalize`.

    Raises:
        InputError: If the examples have an unsupported form, or are not valid.
    """
    # The keys are the names of the arguments, by which messages refer to the examples.
    examples = {"data": data} if train is None else {"train": train, "data": data}
    # Without training examples, the data is read as a whole that has no split name.
    splits = [NO_SPLIT] if train is None else ["train", "test"]
    # A transformers model or a language model has class names or tokens, to which the labels must be matched.
    repository_with_labels = repository if repository.defines_labels else None
    if repository_with_labels:
        require_supported_model(repository_with_labels, options)
    with seed_global_generators():
        if options.text:
            rows = [_to_rows(value, name, options) for name, value in examples.items()]
            are_prompts = bool(repository_with_labels and repository_with_labels.is_causal)
            if are_prompts and not options.choices:
                _reject_numbers_as_answers(itertools.chain(*rows), options)
            rows_by_split = dict(zip(splits, rows, strict=True))
            text_options = options if listed_clusters is None else replace(options, cluster=None)
            raw = read_text_rows(rows_by_split, "data", text_options, repository, are_prompts)
        else:
            datasets = [_to_dataset(value, name) for name, value in examples.items()]
            returned = datasets[0] if train is None else dict(zip(splits, datasets, strict=True))
            # `read_function` calls the plan's data function, so it is given one that just returns these examples.
            loader = InMemoryFunctions(resolve_path=Path, functions={str(options.function): lambda: returned})
            raw = read_function(options, loader, on_status=ignore_status)  # No progress messages are shown.
            _require_known_preprocessing(raw, options, is_normalization_given)
            raw.notes.append(AxesAsGivenNote("inputs_as_given", "The inputs are used as they are given."))
            options = replace(options, values=options.values or "numbers")
        if listed_clusters is not None:
            raw = _with_clusters(raw, listed_clusters)
        return build_dataset(
            raw, options, device, ignore_status, repository_with_labels, is_for_scoring_only=train is None
        )


class _ListDataset(torch.utils.data.Dataset[Any]):
    """Wraps a list of examples as a data set, because `read_function` could mistake the list for a list of splits."""

    def __init__(self, items: Iterable[Any]) -> None:
        self._items = list(items)

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: int) -> Any:
        return self._items[index]


def _to_dataset(value: Any, name: str) -> Any:
    """Return the examples in a form that `read_function` reads as a single split."""
    if _is_pair(value):
        inputs, labels = value
        if hasattr(inputs, "__array__"):
            return inputs, labels
        if isinstance(inputs, Mapping):  # A dict of tensors with one row for each example, such as a tokenised batch.
            inputs = _columns_to_rows(inputs, name)
        _reject_texts(inputs, name)
        return _ListDataset(zip(*_to_equal_columns({"inputs": inputs, "labels": labels}, name).values(), strict=True))
    has_items = isinstance(value, Iterable) or hasattr(value, "__getitem__")
    if (
        isinstance(value, str | bytes | Mapping | np.ndarray | torch.Tensor)
        or hasattr(value, "columns")
        or not has_items
    ):
        problem = f"{name} is of type {type(value).__name__}, but must hold inputs and their labels."
        raise InputError(problem, _EXAMPLES_REMEDY, code="not_a_dataset")
    if not isinstance(value, list | tuple):
        return value
    _reject_texts(value, name)
    return _ListDataset(value)


def _reject_texts(items: Iterable[Any], name: str) -> None:
    """Raise `InputError` if the first item is a text, or a row that has nothing but texts and single numbers."""
    first = next(iter(items), None)
    if isinstance(first, Mapping):
        entries = list(first.values())
    else:
        entries = list(first) if isinstance(first, tuple) else [first]
    if any(isinstance(entry, str) for entry in entries) and all(isinstance(entry, str | int) for entry in entries):
        raise InputError(f"{name} holds texts, but no tokenizer is given.", _EXAMPLES_REMEDY, code="missing_tokenizer")


def _is_pair(value: Any) -> bool:
    """Return whether the value is (inputs, labels), as opposed to a list of two examples, texts or rows."""
    if not isinstance(value, tuple | list) or len(value) != 2:
        return False
    inputs, labels = value
    are_sized = all(hasattr(item, "__len__") and not isinstance(item, str) for item in value)
    # A list is a pair only if it starts with a batch, as the list that a DataLoader yields does.
    starts_like_a_pair = isinstance(value, tuple) or hasattr(inputs, "__array__") or isinstance(inputs, Mapping)
    return are_sized and starts_like_a_pair and not isinstance(labels, Mapping | torch.utils.data.Dataset)


def _require_known_preprocessing(raw: RawDataset, options: DataOptions, is_normalization_given: bool) -> None:
    """Raise `InputError` for images that must be converted for the module, unless the options say how."""
    for raw_split in filter(None, (raw.train, raw.test)):
        inputs = raw_split.inputs
        if not isinstance(inputs, np.ndarray):
            if not is_normalization_given:
                raise InputError(
                    f"{raw_split.location} holds PIL images, and only you know how the module expects them to be "
                    "normalised.",
                    'Pass normalize={"mean": [...], "std": [...]}, or normalize="none" for pixels in [0, 1].',
                    code="unspecified_normalization",
                )
        elif inputs.dtype == np.uint8 and inputs.ndim > 2 and not options.values and inputs.max(initial=0) > 1:
            raise InputError(
                f"{raw_split.location} holds 8-bit images, and only you know which scale the module expects.",
                'Pass values="pixels" to divide them by 255, or values="numbers" to keep them as they are.',
                code="ambiguous_pixel_scale",
            )


def _with_clusters(raw: RawDataset, listed_clusters: Any) -> RawDataset:
    """Return the data with the given clusters of the scored examples. Each training example is a cluster of its own."""
    scored = raw.test or raw.train  # If there is no test split, `raw.train` holds all the data.
    # The "labels" column serves only to check that there is one cluster for each example. `name` is for messages.
    columns = _to_equal_columns({"cluster": listed_clusters, "labels": range(len(scored.labels))}, name="the call")
    entries = columns["cluster"]
    names = parse_cluster_names(
        list(map(_to_plain_value, entries)), column="cluster", get_location=lambda row: f"cluster, row {row + 1}"
    )
    scored = replace(scored, cluster_names=names)
    if raw.test is None:
        return replace(raw, train=scored)
    train_names = [f"training example {row}" for row in range(len(raw.train.labels))]
    train = replace(raw.train, cluster_names=parse_cluster_names(train_names, column="cluster", get_location=str))
    return replace(raw, train=train, test=scored)


def _to_plain_value(entry: Any) -> Any:
    if hasattr(entry, "tolist"):
        return entry.tolist()
    return list(entry) if isinstance(entry, tuple) else entry


def _to_rows(value: Any, name: str, options: DataOptions) -> list[LocatedRow]:
    """Return a table of texts as numbered rows of plain Python values."""
    assert options.text
    text_column = options.text[0]  # `options.text` names one column, or two for pairs of texts.
    if _is_pair(value):
        value = dict(zip((text_column, options.label or "label"), value, strict=True))
    elif hasattr(value, "columns"):  # A data frame of pandas or polars.
        value = {column: value[column] for column in value.columns}
    if isinstance(value, Mapping):
        value = _columns_to_rows(value, name)
    if isinstance(value, str | bytes | set) or not (isinstance(value, Iterable) or hasattr(value, "__getitem__")):
        raise InputError(f"{name} is of type {type(value).__name__}.", _TEXTS_REMEDY, code="not_a_table_of_texts")
    rows = []
    for number, row in enumerate(value, 1):
        if isinstance(row, str) or _is_conversation(row):
            row = {text_column: row}
        elif isinstance(row, tuple | list) and len(row) == 2:
            row = dict(zip((text_column, options.label or "label"), row, strict=True))
        if not isinstance(row, Mapping):
            problem = f"{name}, row {number}: this is of type {type(row).__name__}, and neither a text nor a dict."
            raise InputError(problem, _TEXTS_REMEDY, code="not_a_table_of_texts")
        values = {str(key): _to_plain_value(entry) for key, entry in row.items()}
        if isinstance(values.get(text_column), list) and not _is_conversation(values[text_column]):
            problem = f'{name}, row {number}: "{text_column}" holds a list, and not a text.'
            remedy = "Pass the texts themselves. If they are tokenised already, leave out tokenizer=."
            raise InputError(problem, remedy, code="not_a_table_of_texts")
        rows.append(LocatedRow(name, number, values))
    if not rows:
        raise InputError(f"{name} is empty.", _TEXTS_REMEDY, code="empty_data")
    if len({find_mentioned_split(str(row.values.get("split", ""))) for row in rows} - {NO_SPLIT}) > 1:
        raise InputError(
            f'the column "split" of {name} names several splits, but all its rows would be used alike.',
            "Pass the rows to score as data, and the training rows as train.",
            code="several_splits_in_data",
        )
    return rows


def _reject_numbers_as_answers(rows: Iterable[LocatedRow], options: DataOptions) -> None:
    """Raise `InputError` for an answer that is a whole number, which in memory could as well be the id of a token."""
    for row in rows:
        for column in [options.label] if options.label else ["label", "answer"]:
            if isinstance(row.values.get(column), int):
                raise InputError(
                    f"{row.file}, row {row.line}: the answer is the number {row.values[column]}, which could be the id "
                    "of a token or a text of digits.",
                    "Pass the answers as texts. Convert ids with tokenizer.decode, and numbers with str. For the "
                    "perplexity, pass the texts alone.",
                    code="answer_not_text",
                )


def _is_conversation(entry: Any) -> bool:
    """Return whether the entry is a list of messages, to which a chat template can be applied."""
    return isinstance(entry, list) and all(isinstance(message, Mapping) for message in entry)


def _columns_to_rows(columns: Mapping[Any, Any], name: str) -> list[dict[Any, Any]]:
    """Turn a mapping from names to columns into one dict for each row."""
    lists = _to_equal_columns(columns, name)
    return [dict(zip(lists, entries, strict=True)) for entries in zip(*lists.values(), strict=True)]


def _to_equal_columns(columns: Mapping[Any, Any], name: str) -> dict[Any, list[Any]]:
    """Return each column as a list, or raise `InputError` unless all have one entry for each example."""
    lists = {}
    for key, column in columns.items():
        if isinstance(column, str | Mapping) or not isinstance(column, Iterable):
            problem = f'"{key}" in {name} is of type {type(column).__name__}, but must have an entry for each example.'
            raise InputError(problem, "Pass a list for each column.", code="not_a_column")
        lists[key] = column.to_list() if hasattr(column, "to_list") else list(column)
    if len(set(map(len, lists.values()))) > 1:
        lengths = ", ".join(
            f'"{key}" has {format_count(len(entries), "entry", "entries")}' for key, entries in lists.items()
        )
        raise InputError(
            f"the parts of {name} differ in length: {lengths}.",
            "Give each example one entry in each.",
            code="label_count_mismatch",
        )
    return lists
