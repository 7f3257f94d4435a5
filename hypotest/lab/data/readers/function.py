"""Data from a function of the user's, which returns torch Datasets or arrays."""

import itertools
import random
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils import data as loading

from hypotest.lab.data.labels import numbered, plain
from hypotest.lab.data.naming import IMAGE_NAMES, LABEL_NAMES, UNDIVIDED, chosen_splits, split_of
from hypotest.lab.data.parts import Found, Part, Picture, Pictures, Tell, telling
from hypotest.lab.data.records import MASK, TOKENS, Records, unpadded
from hypotest.lab.data.storage import gathered
from hypotest.lab.functions import Code
from hypotest.lab.user_code import user_code
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError
from hypotest.spec.options import arguments
from hypotest.spec.wording import listing

_RETURN = "Return (train, test): two Datasets whose items are (image, label), or two pairs of arrays."
_READ_TWICE = 32
_MOST_SPLITS = 4
"""A longer list holds examples."""


@contextmanager
def seeded() -> Iterator[None]:
    """The global generators start alike in every run, so that a `random_split` in the function does too."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            random.seed(0)
            np.random.seed(0)
            torch.default_generator.manual_seed(0)
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def read_function(options: Data, code: Code, tell: Tell) -> Found:
    name = str(options.function)
    given = _by_split(code.call(name, **arguments(options.options)), name)
    splits, notes = chosen_splits(given, f"what {name} returns", options)
    places = [f"the {split} split of {name}" if split else f"the data of {name}" for split in splits]
    records = Records()
    read = [_read(given[split], place, options, tell, records) for split, place in zip(splits, places, strict=True)]
    labels = numbered([(place, listed) for place, (_, listed) in zip(places, read, strict=True)], notes)
    parts = [Part(place, images, own) for place, (images, _), own in zip(places, read, labels, strict=True)]
    if len(records) not in (0, sum(len(part.labels) for part in parts)):
        raise InputError(f"{name} gives mappings of tensors in one split, and not in the other.", "Give both one form.")
    return Found.of(parts, notes, records or None)


def _by_split(result: Any, name: str) -> dict[str, Any]:
    if isinstance(result, Mapping):
        named = [(split_of(str(key)), value) for key, value in result.items() if split_of(str(key))]
        if not named or len(dict(named)) < len(named):
            problem = f"{name} returns a mapping with the keys {listing(result)}."
            raise InputError(problem, f"Give it the keys train and test. Or: {_RETURN}")
        return dict(named)
    if not isinstance(result, tuple | list) or _is_arrays(result) or len(result) > _MOST_SPLITS:
        return {UNDIVIDED: result}
    if len(result) != 2:
        remedy = f'{_RETURN} Or name them: {{"train": ..., "validation": ..., "test": ...}}.'
        raise InputError(f"{name} returns {len(result)} things, so it is not clear which is the test split.", remedy)
    return {"train": result[0], "test": result[1]}


def _is_arrays(given: Any) -> bool:
    """Whether it is (images, labels)."""
    return isinstance(given, tuple | list) and len(given) == 2 and hasattr(given[0], "__array__")


def _read(
    given: Any, place: str, options: Data, tell: Tell, records: Records
) -> tuple[NDArray[Any] | Pictures, Iterable[Any]]:
    """A split's examples and labels. Mappings of tensors go into `records`, and their numbers stand for them."""
    from PIL.Image import Image

    if _is_arrays(given):
        with user_code(place):
            return _array(given[0]), np.atleast_1d(_array(given[1]))
    dataset = _dataset(given, place)
    with user_code(place):
        count = len(dataset) if _is_indexed(dataset) else None
    if count is not None:
        _check_repeatable(dataset, place, options)
    examples = telling(_examples(dataset, place, options), count, "Reading examples", tell)
    first = next(examples, None)
    if first is None:
        raise InputError(f"{place} is empty.", "Check the function's paths and options.")
    examples = itertools.chain([first], examples)
    if isinstance(first[0], dict):
        return _recorded(examples, place, records)
    if not isinstance(first[0], Image):
        return _stacked(examples, place)
    held = list(examples) if count is None else None  # a stream may come in another order the next time

    def pictures() -> Iterator[Picture]:
        for row, (image, _) in enumerate(held or _examples(dataset, place, options), 1):
            yield Picture(f"{place}, row {row}", image)

    return pictures, [label for _, label in held or examples]


def _dataset(given: Any, place: str) -> Any:
    if isinstance(given, loading.DataLoader):
        sampler = getattr(given.batch_sampler, "sampler", None)
        whole = type(sampler) is loading.SequentialSampler or isinstance(given.dataset, loading.IterableDataset)
        if type(sampler) is loading.RandomSampler:
            whole = not sampler.replacement and len(sampler) == len(sampler.data_source)
        if not whole or given.collate_fn is not loading.default_collate:
            problem = f"{place} is a DataLoader whose sampler or collate_fn changes the data."
            raise InputError(problem, "Return the Dataset itself, or a Subset of it.")
        return given.dataset
    if isinstance(given, str | bytes | Mapping | np.ndarray | torch.Tensor) or not (
        _is_indexed(given) or isinstance(given, Iterable)
    ):
        raise InputError(f"{place} is of type {type(given).__name__}, not a Dataset.", _RETURN)
    return given


def _is_indexed(dataset: Any) -> bool:
    is_stream = isinstance(dataset, loading.IterableDataset)
    return not is_stream and hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")


def _examples(dataset: Any, place: str, options: Data) -> Iterator[tuple[Any, Any]]:
    """Each item as a PIL image or an array, and a label."""
    from PIL.Image import Image

    with user_code(place):
        items = (dataset[index] for index in range(len(dataset))) if _is_indexed(dataset) else dataset
        for row, item in enumerate(items, 1):
            if isinstance(item, Mapping) and TOKENS in item and not options.image:
                label = _entry(item, options.label, LABEL_NAMES, "label", place)
                image: Any = {key: item[key] for key in (TOKENS, MASK, "token_type_ids") if key in item}
            elif isinstance(item, Mapping):
                image = _entry(item, options.image, IMAGE_NAMES, "image", place)
                label = _entry(item, options.label, LABEL_NAMES, "label", place)
            elif isinstance(item, tuple | list) and len(item) >= 2:
                image, label = item[:2]
            else:
                raise InputError(f"{place}, row {row}: this item is not a pair of image and label.", _RETURN)
            if isinstance(image, Mapping):
                yield unpadded({str(key): _array(image[key]) for key in image}), plain(label)
            else:
                yield image if isinstance(image, Image) else _array(image), plain(label)


def _entry(item: Mapping[str, Any], given: str | None, usual: tuple[str, ...], role: str, place: str) -> Any:
    keys = [key for key in ((given,) if given else usual) if key in item]
    if len(keys) != 1:
        problem = f"cannot tell which key in {place} holds the {role}; its items have {listing(item)}."
        raise InputError(problem, f"Name it in the plan: data: {{function: ..., {role}: KEY}}.")
    return item[keys[0]]


def _array(given: Any) -> NDArray[Any]:
    if isinstance(given, torch.Tensor):
        tensor = given.detach().cpu()
        return (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    return np.asarray(given)


def _check_repeatable(dataset: Any, place: str, options: Data) -> None:
    """The data is read once, so a random transform would be frozen into it, and into the class statistics."""
    first, again = (
        [
            np.array(part).tobytes()
            for image, _ in itertools.islice(_examples(dataset, place, options), _READ_TWICE)
            for part in (image.values() if isinstance(image, dict) else [image])
        ]
        for _ in range(2)
    )
    if first != again:
        raise InputError(
            f"{place} gives another image each time that an item is read.",
            "Remove the random transforms from the Dataset. To augment in training, write train: {augment: crop_flip}.",
        )


def _recorded(examples: Iterator[tuple[Any, Any]], place: str, records: Records) -> tuple[NDArray[Any], list[Any]]:
    rows, labels = [], []
    form: dict[str, tuple[int, np.dtype[Any]]] = {}
    for line, (given, label) in enumerate(examples, 1):
        parts = given.items() if isinstance(given, dict) else ()
        row = {key: part.astype(np.float32) if part.dtype.kind == "f" else part.copy() for key, part in parts}
        own = {key: (part.ndim, part.dtype) for key, part in row.items()}
        if (
            not own
            or (form := form or own) != own
            or any(p.dtype.kind not in "buif" or not p.size for p in row.values())
        ):
            remedy = "Give every example the same keys, each with numbers of one type. Their lengths may differ."
            raise InputError(f"{place}, row {line}: the example is no mapping of tensors like the first.", remedy)
        rows.append({key: row[key] for key in form})
        labels.append(label)
    return records.add(rows, ((place, line) for line in itertools.count(1))), labels


def _stacked(examples: Iterator[tuple[Any, Any]], place: str) -> tuple[NDArray[Any], list[Any]]:
    labels: list[Any] = []
    form: tuple[Any, ...] = ()

    def contents() -> Iterator[bytes]:
        nonlocal form
        for image, label in examples:
            image = np.asarray(image)
            image = image.astype(np.float32) if image.dtype.kind == "f" else image
            own, row = (image.shape, image.dtype), len(labels) + 1
            if image.dtype.kind not in "buif" or not image.size:
                raise InputError(f"{place}, row {row}: the image is neither a PIL image nor numbers.", _RETURN)
            if (form := form or own) != own:
                raise InputError(
                    f"{place}, row {row}: the image is {own[1]} {own[0]}, but earlier ones are {form[1]} {form[0]}.",
                    "Give them one shape and type in the Dataset's transform, or return PIL images.",
                )
            labels.append(label)
            yield image.tobytes()

    content = gathered(contents())
    return content.view(form[1]).reshape(len(labels), *form[0]), labels
