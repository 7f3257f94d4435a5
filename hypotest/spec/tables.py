"""Options of an outside table: results that another program wrote, and how they map onto trials."""

import re
from dataclasses import dataclass, field
from typing import Literal

from hypotest.spec.errors import InputError
from hypotest.spec.measures.kind import check_range
from hypotest.spec.options import Options, option

NO_SHARES = r"loss|nll|time|seconds|ms|latency|steps?|epochs?|norm|ratio|count|r?mse|mae|distance|kl"
"""Words in the names of measures that have no upper bound."""


HEADER_ROLES = ("model", "condition", "seed", "example", "cluster")
"""What a measure's `column` may capture from the headers."""


@dataclass(frozen=True, kw_only=True)
class Table(Options):
    """`model`, `condition` and `measure` may be patterns over the columns, such as "{method}[{dataset}]"."""

    path: str = option('A file, or a pattern such as "{model}/seed_{seed}/*.json", relative to the plan', min_length=1)
    rows: str | None = option("The list of rows inside a JSON document, such as log_history", None, min_length=1)
    sheet: str | None = option('The sheet of a workbook, or a pattern such as "{model}"', None, min_length=1)
    where: dict[str, tuple[str, ...]] = field(
        default_factory=dict, metadata={"description": "For each column, the values that a row must have one of"}
    )
    text: tuple[str, ...] | None = option(
        'The columns under "where" in which 1.10 is not 1.1; by default those with a number in quotes', None
    )
    model: str | None = option('A row\'s model; by default its column "model"', None, min_length=1)
    seed: str | None = option('A row\'s seed; by default its column "seed"', None, min_length=1)
    example: str | None = option("A row's item, task or data set, where rows score those", None, min_length=1)
    cluster: str | None = option("What groups the examples that go together, such as a passage", None, min_length=1)
    examples: tuple[int, ...] = option("How many examples there must be; a list for test sets of several sizes", ())
    condition: str | None = option('A row\'s condition; by default its column "condition"', None, min_length=1)
    measure: str | None = option('A row\'s measure; by default its column "measure"', None, min_length=1)
    value: str | None = option('The column of values in a long table; by default "value"', None, min_length=1)
    repeats: Literal["error", "first", "last", "mean"] = option("What to do with two rows for one trial", "error")
    order: str | None = option("The column that tells first from last; by default the file's order", None)
    decimal: Literal["point", "comma"] | None = option("The decimal mark, where the numbers leave it open", None)

    def __post_init__(self) -> None:
        if min(self.examples, default=2) < 2:
            raise InputError("a test needs two examples or more.", "Give their number.", where=("examples",))
        if self.order and self.repeats not in ("first", "last"):
            problem = f'"order" does nothing with "repeats: {self.repeats}".'
            raise InputError(problem, 'Write "repeats: first" or "repeats: last", or remove it.', where=("order",))


@dataclass(frozen=True, kw_only=True)
class Listed(Options):
    """A model that must be in the table."""

    seeds: tuple[int, ...] | None = option("The seeds that it must have; by default the plan's", None, min_length=1)


@dataclass(frozen=True, kw_only=True)
class Column(Options):
    """A measure of an outside table."""

    column: str | None = option(
        "What the table calls it, by default as the plan does; {seed} or {example} captures those from the headers",
        None,
        min_length=1,
    )
    values: dict[str, float] = field(
        default_factory=dict, metadata={"description": "The number for each word in its cells: {C: 1, I: 0}"}
    )
    scale: float = option("A factor on every value: 0.01 turns percent into fractions", 1.0)
    range: tuple[float, ...] | None = option("The least and the greatest possible value, after scaling", None)

    def __post_init__(self) -> None:
        if self.scale == 0:
            raise InputError("a scale of 0 would erase the values.", "Use 0.01 for percent.", where=("scale",))
        check_range(self.range)

    @property
    def captures(self) -> tuple[str, ...]:
        return tuple(role for role in HEADER_ROLES if f"{{{role}}}" in (self.column or ""))

    def is_called(self, name: str, words: str) -> bool:
        """Whether the plan's `name` for the measure, or the table's, holds one of the `words`, a pattern."""
        text = re.sub(r"([a-z])([A-Z])", r"\1 \2", f"{name} {self.column or ''}").lower()
        return bool(re.search(rf"(?<![a-z])({words})(?![a-z])", text))
