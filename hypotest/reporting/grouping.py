"""Dividing results among figures and rows."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def grouped(items: Iterable[T], key: Callable[[T], Hashable], most: int = 10**9) -> Iterator[list[T]]:
    """The items in groups of equal keys, in the order in which the keys first come, and at most so many at a time."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return (part for group in groups.values() for part in chunks(group, most))


def chunks(items: Iterable[T], most: int) -> Iterator[list[T]]:
    listed = list(items)
    return (listed[start : start + most] for start in range(0, len(listed), most))


def last_sentence(note: str) -> str:
    """Notes of one kind end in the same sentence."""
    return note.rpartition(". ")[2]
