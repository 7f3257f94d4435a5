"""What a reader hands on: the splits as the files hold them."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from hypotest.lab.data.records import Records
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw
from hypotest.spec.wording import counted

if TYPE_CHECKING:
    from PIL.Image import Image

T = TypeVar("T")

Tell = Callable[[str], None]
"""Told how the reading goes: "Downloading cifar10: 40 of 170 MB"."""


def tell_nobody(text: str) -> None:
    """The `Tell` of a caller that shows no progress."""


def telling(items: Iterable[T], count: int | None, doing: str, tell: Tell) -> Iterator[T]:
    for done, item in enumerate(items, 1):
        yield item
        if done % 500 == 0 or done == count:
            tell(f"{doing}: {done:,}" + (f" of {count:,}" if count else ""))


class GuessedSize(str):
    """The note that images were brought to a size which the plan does not give."""


class UnknownScale(str):
    """The note on images that may or may not hold levels from 0 to 255."""

    scale: Literal["open", "guessed"] = "open"


class GuessedScale(UnknownScale):
    scale = "guessed"


class LoneSplit(str):
    """The note that the data has one named split, of which the test images are a part."""


class Picture(NamedTuple):
    """An image that is not yet an array."""

    place: str
    content: "bytes | Image"


Pictures = Callable[[], Iterator[Picture]]
"""Goes through a split's pictures, from the start each time."""


@dataclass(frozen=True, eq=False)
class Part:
    place: str
    """Where it comes from, for messages."""
    images: NDArray[Any] | Pictures
    """An array may have any type and layout."""
    labels: NDArray[np.int64]
    kept: NDArray[np.bool_] | None = None
    """Which of `images` count, if not all. It spares a copy of an array that may be larger than memory."""

    def __post_init__(self) -> None:
        if isinstance(self.images, np.ndarray) and self.kept is None and self.images.shape[:1] != self.labels.shape:
            raise InputError(
                f"{self.place}: {counted(len(self.labels), 'label')} for images of the shape {self.images.shape}.",
                "Give each image one label, and put the axis that counts the images first.",
            )

    def only(self, kept: NDArray[np.bool_]) -> "Part":
        images = self.images
        if isinstance(images, np.ndarray):
            return replace(self, labels=self.labels[kept], kept=kept)
        return Part(self.place, lambda: itertools.compress(images(), kept), self.labels[kept])


@dataclass(frozen=True, eq=False)
class Found:
    train: Part
    """All the data, where there is no `test`."""
    test: Part | None
    notes: list[str] = field(default_factory=list)
    records: Records | None = None
    """The examples, if they are mappings of tensors. The parts then hold their numbers."""
    flaws: Sequence[Flaw] = ()

    @classmethod
    def of(cls, parts: list[Part], notes: list[str], records: Records | None = None) -> "Found":
        """The findings that follow from the training part and, if there is one, the test part."""
        return cls(parts[0], parts[1] if parts[1:] else None, notes, records)
