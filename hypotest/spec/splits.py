"""Options of a named split: some of the training or the test images."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote

from hypotest.spec.errors import InputError
from hypotest.spec.options import Options, option

ROOTS = ("train", "test")


@dataclass(frozen=True, kw_only=True)
class Selection(Options):
    of: str = option("The split that it is taken from: train, test, or another named one", min_length=1)
    classes: tuple[int, ...] | None = option(
        "The numbers of the classes to keep; names are numbered in sorted order, from 0", None, min_length=1
    )
    except_: tuple[int, ...] | None = option(
        "The numbers of the classes to leave out; names are numbered in sorted order, from 0", None, min_length=1
    )
    part: tuple[float, ...] | None = option("A range between 0 and 1 of each class, in a fixed shuffled order", None)
    examples: tuple[int, ...] | None = option(
        "The images to keep, by their positions in all of train or all of test, from 0", None, min_length=1
    )
    without: str | None = option("Another split, whose images are left out", None, min_length=1)

    def __post_init__(self) -> None:
        if self.classes and self.except_:
            raise InputError('a split takes "classes" or "except", not both.', "Remove one.", where=("except",))
        for name in ("classes", "except_"):
            if listed := getattr(self, name):
                if min(listed) < 0:
                    raise InputError("classes are numbered from 0 up.", "Give their numbers.", where=(name.strip("_"),))
                object.__setattr__(self, name, tuple(sorted(set(listed))))
        if self.examples:
            if min(self.examples) < 0:
                raise InputError("examples are numbered from 0 up.", "Give their positions.", where=("examples",))
            object.__setattr__(self, "examples", tuple(sorted(set(self.examples))))
        if self.part is not None and (len(self.part) != 2 or not 0 <= self.part[0] < self.part[1] <= 1):
            remedy = "Write part: [0, 0.2] for a fifth of the images, and part: [0.2, 1] for the others."
            raise InputError(
                f"a part is two numbers from 0 to 1, the lesser first, not {list(self.part)}.", remedy, where=("part",)
            )

    def applied_to(self, parent: str) -> str:
        """A name that says what the split is: `test/classes 0 1/part 0.0 0.2`.

        Parts are taken class by class, so the choice of classes may stand first wherever the plan made it.
        `without` must be spelled out already.
        """
        root, earlier = steps_of(parent)
        chain = [*earlier, self]
        left_out = {label for step in chain for label in step.except_ or ()}
        wanted = [set(step.classes) for step in chain if step.classes]
        kept = set.intersection(*wanted) - left_out if wanted else set()
        if wanted and not kept:  # no image is left, and the name must still say so
            kept = left_out = wanted[0]
        elif wanted:
            left_out = set()
        steps: list[tuple[str, Iterable[object]]] = [("classes", sorted(kept)), ("except", sorted(left_out))]
        for step in chain:
            steps += [("examples", step.examples or ()), ("without", [quote(step.without, "")] if step.without else ())]
            steps += [("part", [float(end) for end in step.part or ()] if step.part != (0, 1) else ())]
        return "/".join([root, *(" ".join(map(str, (key, *values))) for key, values in steps if values)])


def steps_of(split: str) -> tuple[str, list[Selection]]:
    """The reverse of `Selection.applied_to`: the root, and each step from there."""
    root, *steps = split.split("/")
    selections = []
    for key, *values in map(str.split, steps):
        given = unquote(values[0]) if key == "without" else tuple(map(float if key == "part" else int, values))
        options: dict[str, Any] = {key.replace("except", "except_"): given}
        selections.append(Selection(of=root, **options))
    return root, selections


def with_all_classes(split: str) -> str:
    return "/".join(step for step in split.split("/") if not step.startswith(("classes ", "except ")))
