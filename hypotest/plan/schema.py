"""A plan with its defaults filled in and its sweeps written out. This is what a lock stores."""

import functools
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from pydantic import TypeAdapter

from hypotest.spec.analysis import Analysis
from hypotest.spec.commands import Command
from hypotest.spec.conditions import Condition
from hypotest.spec.flaws import Acceptable
from hypotest.spec.measures import AnyMeasure
from hypotest.spec.models import Model
from hypotest.spec.options import Options, option
from hypotest.spec.splits import Selection
from hypotest.spec.tables import Column, Listed, Table

T = TypeVar("T")

WITHHELD = "withheld"
BLANK = "???"
"""What a drafted plan has where only its author knows the answer."""


@dataclass(frozen=True, kw_only=True)
class Entry(Options):
    """What controls, hypotheses and `show` entries share: whom their bare terms are about."""

    model: tuple[str, ...] = option("Whom bare terms are about, each in turn; by default the only model", ())
    measure: tuple[str, ...] = option("What is compared; by default the only one that is named, else accuracy", ())


@dataclass(frozen=True, kw_only=True)
class Control(Entry):
    predict: tuple[str, ...] = option("A prediction, or a list of them that must all hold", min_length=1)
    margin: float = option("The smallest effect that matters, in the measure's units", 0.0, ge=0)


@dataclass(frozen=True, kw_only=True)
class Expectation(Options):
    """What the author expects of each comparison. It serves `check`, and has no say in a verdict."""

    effect: float = option("The mean difference in the predicted direction; under ~ and !=, left - right")
    spread: float = option("The standard deviation of the differences; under paired: false, of each side's runs", gt=0)
    example_spread: float | None = option(
        "The standard deviation, over the examples, of their differences' means over seeds", None, ge=0
    )


@dataclass(frozen=True, kw_only=True)
class Hypothesis(Control):
    null: str = option("The null hypothesis, in words", min_length=1)
    alternative: str = option("The alternative hypothesis, in words", min_length=1)
    given: tuple[str, ...] = option("Controls for this verdict alone; they take no margin", ())
    expect: Expectation | None = option("The effect and spread that power is worked out from", None)
    accept: tuple[Acceptable, ...] = option("Flaws that this hypothesis intends; the first page prints them", ())


@dataclass(frozen=True, kw_only=True)
class Show(Entry):
    terms: tuple[str, ...] = option("Conditions or expressions to measure and draw", min_length=1)
    by: Literal["class"] | None = option("Also draw each term class by class", None)
    figure: Literal["models", "stacked", "scatter", "matrix"] | None = option(
        "Draw the terms model by model: side by side, as parts of a sum, against the first, or as a grid", None
    )
    share_of: str | None = option("Also give each term as a share of this one, on the first page", None, min_length=1)


@dataclass(frozen=True, kw_only=True)
class Acceptance(Options):
    accept: tuple[Acceptable, ...] = option("Flaws that the whole study intends; the first page prints them", ())


@dataclass(frozen=True, kw_only=True)
class SharedInputs(Options):
    inputs: tuple[str, ...] = option("Files, folders or patterns that are inputs of all commands and functions", ())


@dataclass(frozen=True, kw_only=True)
class Plan(Options):
    format: Literal[1]
    title: str
    known: str | None = None
    splits: dict[str, Selection] = field(default_factory=dict)
    models: dict[str, Model] = field(default_factory=dict)
    conditions: dict[str, Condition] = field(default_factory=dict)
    measures: dict[str, AnyMeasure] = field(default_factory=dict)
    controls: dict[str, Control] = field(default_factory=dict)
    hypotheses: dict[str, Hypothesis] = field(default_factory=dict)
    show: dict[str, Show] = field(default_factory=dict)
    analysis: Analysis = field(default_factory=Analysis)
    table: Table | None = None
    seeds: tuple[int, ...] | None = None
    """This and the next two are the `seeds:`, `models:` and `measures:` of a plan that reads results."""
    listed: dict[str, Listed] = field(default_factory=dict)
    columns: dict[str, Column] = field(default_factory=dict)
    commands: dict[str, Command] = field(default_factory=dict)
    """In a plan of commands that write results, each listed model has one of these, and one of the next."""
    results: dict[str, Table] = field(default_factory=dict)
    accept: tuple[Acceptable, ...] = ()
    inputs: tuple[str, ...] = ()

    def accepted(self, hypothesis: Hypothesis) -> frozenset[Acceptable]:
        return frozenset((*self.accept, *hypothesis.accept))

    @property
    def all_commands(self) -> dict[str, tuple[Command, str, tuple[int, ...]]]:
        """For each model that has a command of its own: that, the path of what it writes, and its seeds."""
        found = {name: (c, self.results[name].path, self.listed[name].seeds or ()) for name, c in self.commands.items()}
        return found | {
            name: (model.command, str(model.checkpoint).partition("#")[0], model.seeds)
            for name, model in self.models.items()
            if model.command and not model.from_
        }

    def table_of(self, model: str) -> Table:
        """How a model's results are read, in a plan that reads them from files."""
        return self.table or self.results[model]

    @property
    def has_examples(self) -> bool:
        """Whether a plan that reads its results from files has scores for single examples."""
        tables = (*self.results.values(), *filter(None, [self.table]))
        return any(table.example for table in tables) or any("example" in c.captures for c in self.columns.values())

    @property
    def fixes_size(self) -> bool:
        """Whether a plan with a table leaves the author no choice of when to stop."""
        seeds = self.seeds or min((model.seeds or () for model in self.listed.values()), key=len, default=())
        return bool(self.table and self.table.examples) or (
            self.lists_seeds and (len(seeds) > 1 or not self.has_examples)
        )

    @property
    def lists_seeds(self) -> bool:
        """Whether a plan with a table says of every model which seeds it must have."""
        return bool(self.seeds or (self.listed and all(model.seeds for model in self.listed.values())))


@dataclass(frozen=True, kw_only=True)
class Byline(Options):
    """What a plan says beside its design. It enters no lock, so it may change at any time."""

    authors: tuple[str, ...] = option("Printed under the title; no part of the lock", ())
    registration: str | None = option("A link to where the plan was published before it ran; no part of the lock", None)
    attach_code: bool = option("Attach your source files to the report; no part of the lock", False)

    def withheld(self) -> "Byline":
        return Byline(registration=self.registration and WITHHELD)


KEYS = {
    "format": "The version of the plan format",
    "title": "Heads the report; by default the file's name",
    "known": "What the authors knew of the results beforehand; it is locked, and the first page prints it",
    "data": "A well-known set such as digits, or {path: ...}; required here or in each model",
    "table": "In the place of data and conditions: files of results from another program",
    "seeds": "A count (5 is 0 to 4), a list, or {count: N, from: timestamp}; required but for one checkpoint or a "
    "retrospective table",
    "inputs": 'Files, folders or patterns that are inputs of all commands and functions; "!NAME" leaves one out',
    "splits": "Named parts of the training or the test images",
    "models": "Named recipes, each of which gives one network a seed",
    "conditions": "Named things to do to a finished network or its images",
    "measures": "Named numbers to take from a network under a condition",
    "controls": "Named checks that the experiment worked; a failure voids the verdicts on its models",
    "hypotheses": "Named claims, each with a null, an alternative and a prediction",
    "show": "Named terms to measure and draw, never judged",
    "analysis": "The decision rule",
    "accept": "Flaws that the whole study intends; the first page prints them",
}
"""The top level of a plan, beside its `Byline`."""

NOUNS = {
    "splits": "split",
    "models": "model",
    "conditions": "condition",
    "measures": "measure",
    "controls": "control",
    "hypotheses": "hypothesis",
    "show": "show entry",
}
"""The sections that hold named entries, and what a message calls one of their entries."""

_adapter = functools.cache(TypeAdapter)


def adapter(kind: type[T]) -> TypeAdapter[T]:
    """What reads a dataclass from plain values, and writes it as JSON."""
    return _adapter(kind)  # type: ignore[arg-type]
