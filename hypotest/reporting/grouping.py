"""Helpers that split results into groups, for figures, table rows and notes."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def group_by(items: Iterable[T], key: Callable[[T], Hashable], max_size: int = 10**9) -> Iterator[list[T]]:
    """Group items by `key`, in order of first appearance, splitting any group that is larger than `max_size`."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return (chunk for group in groups.values() for chunk in split_into_chunks(group, max_size))


def split_into_chunks(items: Iterable[T], max_size: int) -> Iterator[list[T]]:
    """Split items into consecutive lists of at most `max_size`."""
    item_list = list(items)
    return (item_list[start : start + max_size] for start in range(0, len(item_list), max_size))
