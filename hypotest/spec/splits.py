"""Options of a named split, which is a subset of the training or the test examples.

Internally a split is known by a canonical name that states how it is built, such as `test/classes 0 1/part 0.0 0.2`.
Results in the store therefore do not depend on what the plan calls the split.
"""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from hypotest.spec.errors import InputError
from hypotest.spec.options import Options, option

WHOLE_SPLITS = ("train", "test")


@dataclass(frozen=True, kw_only=True)
class SplitSelection(Options):
    """A subset of another split, chosen by class, by position or as a fraction."""

    of: str = option("The split from which this one is taken: train, test, or another split of the plan", min_length=1)
    classes: tuple[int, ...] | None = option(
        "The numbers of the classes to keep. Named classes are numbered from 0 in sorted order", None, min_length=1
    )
    except_: tuple[int, ...] | None = option(
        "The numbers of the classes to leave out. Named classes are numbered from 0 in sorted order", None, min_length=1
    )
    part: tuple[float, ...] | None = option(
        "The range of each class to keep, as two fractions. For example, [0, 0.2] keeps the first fifth in a fixed "
        "shuffled order",
        None,
    )
    examples: tuple[int, ...] | None = option(
        "The indices of the examples to keep, counted from 0 in the whole training or test set", None, min_length=1
    )
    without: str | None = option("Another split, whose examples are left out", None, min_length=1)

    def __post_init__(self) -> None:
        if self.classes and self.except_:
            raise InputError(
                'a split takes "classes" or "except", not both.',
                "Remove one of the two.",
                code="classes_and_except",
                where=("except",),
            )
        for name in ("classes", "except_"):
            labels = getattr(self, name)
            if labels:
                if min(labels) < 0:
                    raise InputError(
                        f"the split names class {min(labels)}, but classes are numbered from 0.",
                        "Use class numbers of 0 or more.",
                        code="negative_class_index",
                        where=(name.strip("_"),),
                    )
                object.__setattr__(self, name, tuple(sorted(set(labels))))
        if self.examples:
            if min(self.examples) < 0:
                raise InputError(
                    f"the split names example {min(self.examples)}, but examples are numbered from 0.",
                    "Use indices of 0 or more.",
                    code="negative_example_index",
                    where=("examples",),
                )
            object.__setattr__(self, "examples", tuple(sorted(set(self.examples))))
        if self.part is not None and (len(self.part) != 2 or not 0 <= self.part[0] < self.part[1] <= 1):
            remedy = "For example, write part: [0, 0.2] for a fifth of the examples, and part: [0.2, 1] for the rest."
            raise InputError(
                f'"part" must be two numbers from 0 to 1, the smaller one first, but is {list(self.part)}.',
                remedy,
                code="invalid_split_part",
                where=("part",),
            )

    def canonical_name(self, parent: str) -> str:
        """Return the canonical name of the split that this selection takes from `parent`.

        Both `parent` and `self.without` must be canonical names already. All class filters are merged and put first.
        That does not change the split, because `part` is taken from each class separately.
        """
        whole_split, parent_selections = parse_canonical_split(parent)
        chain = [*parent_selections, self]
        excluded = {label for selection in chain for label in selection.except_ or ()}
        class_filters = [set(selection.classes) for selection in chain if selection.classes]
        included: set[int] = set()
        if class_filters:
            included = set.intersection(*class_filters) - excluded
            excluded = set()
            if not included:  # The split is empty. Its name says so by including and excluding the same classes.
                included = excluded = class_filters[0]

        filters: list[tuple[str, Iterable[object]]] = [("classes", sorted(included)), ("except", sorted(excluded))]
        for selection in chain:
            if selection.examples:
                filters.append(("examples", selection.examples))
            if selection.without:
                # The other name is percent-encoded, so that its slashes and spaces do not act as separators.
                filters.append(("without", [quote(selection.without, safe="")]))
            if selection.part and selection.part != (0, 1):
                filters.append(("part", [float(end) for end in selection.part]))
        segments = [" ".join(map(str, (key, *values))) for key, values in filters if values]
        return "/".join([whole_split, *segments])


class ParsedSplit(NamedTuple):
    """The whole split ("train" or "test") that a split is taken from, and the selections applied to it, in order."""

    whole_split: str
    selections: tuple[SplitSelection, ...]


@functools.lru_cache(maxsize=64)  # A name that lists thousands of examples is slow to parse.
def parse_canonical_split(split: str) -> ParsedSplit:
    """Parse a canonical split name into the parts from which `SplitSelection.canonical_name` builds it."""
    whole_split, *segments = split.split("/")
    selections = []
    for segment in segments:
        key, *words = segment.split()
        value: object
        if key == "without":
            value = unquote(words[0])
        elif key == "part":
            value = tuple(map(float, words))
        else:
            value = tuple(map(int, words))
        options: dict[str, Any] = {key.replace("except", "except_"): value}
        selections.append(SplitSelection(of=whole_split, **options))
    return ParsedSplit(whole_split, tuple(selections))


def drop_class_filters(split: str) -> str:
    """Return the canonical split name without its `classes` and `except` filters."""
    return "/".join(segment for segment in split.split("/") if not segment.startswith(("classes ", "except ")))


def splits_may_overlap(first: str, second: str, n_classes: int | None) -> bool:
    """Return whether two splits have similar classes and may share examples, as far as their canonical names show.

    A result on one such split gives away much of the result on the other. The classes are similar if at least half of
    those in either split are in both. If `n_classes`, the number of classes, is None, they must be the same.
    """
    if parse_canonical_split(first).whole_split != parse_canonical_split(second).whole_split:
        return False
    if not _have_similar_classes(first, second, n_classes):
        return False
    if _leaves_out(first, second) or _leaves_out(second, first):
        return False
    # Up to the first selection in which they differ, both splits hold the same examples of each shared class.
    first_selections = parse_canonical_split(drop_class_filters(first)).selections
    second_selections = parse_canonical_split(drop_class_filters(second)).selections
    for one, other in zip(first_selections, second_selections, strict=False):
        if one == other:
            continue
        if one.part and other.part:
            return max(one.part[0], other.part[0]) < min(one.part[1], other.part[1])
        if one.examples and other.examples:
            return not set(one.examples).isdisjoint(other.examples)
        break
    return True


def _have_similar_classes(first: str, second: str, n_classes: int | None) -> bool:
    if _get_class_filters(first) == _get_class_filters(second):
        return True
    if n_classes is None:
        return False
    first_classes, second_classes = _list_classes(first, n_classes), _list_classes(second, n_classes)
    return 2 * len(first_classes & second_classes) >= len(first_classes | second_classes)


def _get_class_filters(split: str) -> list[SplitSelection]:
    return [
        selection for selection in parse_canonical_split(split).selections if selection.classes or selection.except_
    ]


def _list_classes(split: str, n_classes: int) -> set[int]:
    """Return the classes that the `classes` and `except` filters of a split keep."""
    classes = set(range(n_classes))
    for selection in _get_class_filters(split):
        classes = classes.intersection(selection.classes or classes).difference(selection.except_ or ())
    return classes


def _leaves_out(split: str, other: str) -> bool:
    """Return whether a `without` option of `split` removes all the examples of the split `other`.

    That is so if the option names `other` itself, or a larger split from which `other` is taken.
    """
    # Class filters do not change which examples of a class the other selections keep.
    other_with_and_without_class_filters = f"{other}/", f"{drop_class_filters(other)}/"
    left_out = [selection.without for selection in parse_canonical_split(split).selections if selection.without]
    # The name of a split starts with the name of the split from which it is taken.
    return any(
        name.startswith(f"{excluded}/") for excluded in left_out for name in other_with_and_without_class_filters
    )
