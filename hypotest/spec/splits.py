"""Options of a named split: some of the training or the test images."""

from dataclasses import dataclass

from hypotest.spec.errors import InputError
from hypotest.spec.options import Options, option

ROOTS = ("train", "test")


@dataclass(frozen=True, kw_only=True)
class Selection(Options):
    of: str = option("The split that it is taken from: train, test, or another named one", min_length=1)
    classes: tuple[int, ...] | None = option("Keep only these classes", None, min_length=1)
    except_: tuple[int, ...] | None = option("Leave these classes out", None, min_length=1)
    part: tuple[float, ...] | None = option("A range between 0 and 1 of each class, in a fixed shuffled order", None)

    def __post_init__(self) -> None:
        if self.classes and self.except_:
            raise InputError('a split takes "classes" or "except", not both.', "Remove one.", where=("except",))
        for name in ("classes", "except_"):
            if listed := getattr(self, name):
                if min(listed) < 0:
                    raise InputError("classes are numbered from 0 up.", "Give their numbers.", where=(name.strip("_"),))
                object.__setattr__(self, name, tuple(sorted(set(listed))))
        if self.part is not None and (len(self.part) != 2 or not 0 <= self.part[0] < self.part[1] <= 1):
            remedy = "Write part: [0, 0.2] for a fifth of the images, and part: [0.2, 1] for the others."
            raise InputError("a part is two numbers from 0 to 1, the lesser first.", remedy, where=("part",))

    def applied_to(self, parent: str) -> str:
        """A name that says what the split is: `test/part 0.0 0.2`, if `parent` is `test`."""
        part = None if self.part == (0, 1) else self.part
        steps = {"classes": self.classes, "except": self.except_, "part": part and tuple(map(float, part))}
        return "/".join([parent, *(" ".join(map(str, (key, *values))) for key, values in steps.items() if values)])


def steps_of(split: str) -> tuple[str, list[Selection]]:
    """The reverse of `Selection.applied_to`: the root, and each step from there."""
    root, *steps = split.split("/")
    selections = []
    for key, *values in map(str.split, steps):
        numbers = tuple(map(float if key == "part" else int, values))
        selections.append(Selection(of=root, **{"except_" if key == "except" else key: numbers}))  # type: ignore[arg-type]
    return root, selections
