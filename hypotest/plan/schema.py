"""The `Plan` class and its entries: a plan file after validation, with defaults filled in and sweeps expanded.

A lock stores a `Plan` as JSON, so the field names here are part of the file format.
"""

import functools
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, TypeAdapter

from hypotest.spec.analysis import AnalysisOptions
from hypotest.spec.commands import CommandOptions
from hypotest.spec.conditions import Condition
from hypotest.spec.flaws import AcceptableFlaw
from hypotest.spec.measures import AnyMeasure
from hypotest.spec.models import ModelOptions
from hypotest.spec.options import Options, format_1_defaults, option, stored_as
from hypotest.spec.splits import SplitSelection
from hypotest.spec.tables import ListedModel, TableMeasure, TableOptions
from hypotest.spec.unlearning import METHODS_BY_NAME
from hypotest.spec.unlearning.custom import CustomMethod

T = TypeVar("T")

WITHHELD = "withheld"
"""The text that replaces identifying information in an anonymous report."""
DRAFT_PLACEHOLDER = "???"
"""The placeholder that `hypotest new --from` writes where the author has to fill in a value."""


@dataclass(frozen=True, kw_only=True)
class PlanEntry(Options):
    """Base class of controls, hypotheses and `show` entries.

    `model` and `measure` apply to every term that does not name its own model or measure.
    """

    model: tuple[str, ...] = option("Whom bare terms are about, each in turn; by default the only model", ())
    measure: tuple[str, ...] = option("What is compared; by default the only one that is named, else accuracy", ())


@dataclass(frozen=True, kw_only=True)
class Control(PlanEntry):
    """A prediction that must hold for the experiment to count. If it fails, verdicts on its models are invalid."""

    predict: tuple[str, ...] = option("A prediction, or a list of them that must all hold", min_length=1)
    margin: float = option("The smallest effect that matters, in the measure's units", 0.0, ge=0)


@dataclass(frozen=True, kw_only=True)
class Expectation(Options):
    """The effect that the author expects in each comparison. `check` computes power from it. Verdicts ignore it."""

    effect: float = option("The mean difference in the predicted direction; under ~ and !=, left - right")
    spread: float = option("The standard deviation of the differences; under paired: false, of each side's runs", gt=0)
    example_spread: float | None = option(
        "The standard deviation, over the examples, of their differences' means over seeds", None, ge=0
    )


@dataclass(frozen=True, kw_only=True)
class Hypothesis(Control):
    """A claim to be tested: a null and an alternative in words, and the prediction that decides between them."""

    null: str = option("The null hypothesis, in words", min_length=1)
    alternative: str = option("The alternative hypothesis, in words", min_length=1)
    given: tuple[str, ...] = option("Controls for this verdict alone; they take no margin", ())
    expect: Expectation | None = option("The effect and spread that power is worked out from", None)
    accept: tuple[AcceptableFlaw, ...] = option("Flaws that this hypothesis intends; the first page prints them", ())


@dataclass(frozen=True, kw_only=True)
class ShowEntry(PlanEntry):
    """Descriptive results to measure and plot. They decide nothing."""

    terms: tuple[str, ...] = option("Conditions or expressions to measure and draw", min_length=1)
    by: Literal["class"] | None = option("Also draw each term class by class", None)
    figure: Literal["models", "stacked", "scatter", "matrix"] | None = option(
        "Draw the terms model by model: side by side, as parts of a sum, against the first, or as a grid", None
    )
    share_of: str | None = option("Also give each term as a share of this one, on the first page", None, min_length=1)


@dataclass(frozen=True, kw_only=True)
class AcceptedFlaws(Options):
    """The plan's top-level `accept` key, in a class of its own so that it can be validated separately."""

    accept: tuple[AcceptableFlaw, ...] = option("Flaws that the whole study intends; the first page prints them", ())


@dataclass(frozen=True, kw_only=True)
class SharedInputs(Options):
    """The plan's top-level `inputs` key, in a class of its own so that it can be validated separately."""

    inputs: tuple[str, ...] = option("Files, folders or patterns that are inputs of all commands and functions", ())


def _fill_format_1_defaults(model: Any) -> Any:
    """Return a model of a stored plan, with the original default of each option that its unlearning method omits."""
    method = model.get("unlearn") if isinstance(model, dict) else None
    if not isinstance(method, dict):
        return model
    kind = METHODS_BY_NAME.get(str(method.get("method")), CustomMethod)
    return model | {"unlearn": format_1_defaults(kind) | method}


@dataclass(frozen=True, kw_only=True)
class Plan(Options):
    """A validated plan.

    Which fields are used depends on the source. A plan that runs networks has `splits`, `models`, `conditions` and
    `measures`. A plan that reads a table has `table`, `seeds`, `table_models` and `table_measures`. A plan whose
    commands write the results has `commands`, `command_results`, `table_models` and `table_measures`.

    Attributes:
        format: The version of the plan's syntax. It is separate from the format of locks and other stored files.
        title: The title of the report.
        known: What the authors knew about the results beforehand.
        splits: The named splits.
        models: The models whose networks hypotest measures.
        conditions: The conditions.
        measures: The measures that hypotest computes.
        controls: The controls.
        hypotheses: The hypotheses.
        show: The `show` entries.
        analysis: The decision rule.
        table: How to read the table of results.
        seeds: The top-level `seeds:` of a plan with a table. In other plans each model holds its seeds.
        table_models: The `models:` section of a plan that reads its results from files.
        table_measures: The `measures:` section of a plan that reads its results from files.
        commands: The command of each model in `table_models`, if commands write the results.
        command_results: How to read the output of each of those commands.
        accept: The flaws that are accepted for the whole study.
        inputs: The files, folders or patterns that are inputs of all commands and functions.
    """

    format: Literal[1]
    title: str
    known: str | None = None
    splits: dict[str, SplitSelection] = field(default_factory=dict)
    models: dict[str, Annotated[ModelOptions, BeforeValidator(_fill_format_1_defaults)]] = field(default_factory=dict)
    conditions: dict[str, Condition] = field(default_factory=dict)
    measures: dict[str, AnyMeasure] = field(default_factory=dict)
    controls: dict[str, Control] = field(default_factory=dict)
    hypotheses: dict[str, Hypothesis] = field(default_factory=dict)
    show: dict[str, ShowEntry] = field(default_factory=dict)
    analysis: AnalysisOptions = field(default_factory=AnalysisOptions)
    table: TableOptions | None = None
    seeds: tuple[int, ...] | None = None
    table_models: dict[str, ListedModel] = field(default_factory=dict, metadata=stored_as("listed"))
    table_measures: dict[str, TableMeasure] = field(default_factory=dict, metadata=stored_as("columns"))
    commands: dict[str, CommandOptions] = field(default_factory=dict)
    command_results: dict[str, TableOptions] = field(default_factory=dict, metadata=stored_as("results"))
    accept: tuple[AcceptableFlaw, ...] = ()
    inputs: tuple[str, ...] = ()

    def accepted_flaws(self, hypothesis: Hypothesis) -> frozenset[AcceptableFlaw]:
        """Return the flaws that are accepted for a hypothesis, by itself or by the whole plan."""
        return frozenset((*self.accept, *hypothesis.accept))

    @property
    def all_commands(self) -> dict[str, tuple[CommandOptions, str, tuple[int, ...]]]:
        """The command, its output path and the seeds of each model that has a command. Derived models are left out."""
        by_model = {}
        for name, command in self.commands.items():
            by_model[name] = (command, self.command_results[name].path, self.table_models[name].seeds or ())
        for name, model in self.models.items():
            if model.command and not model.from_:
                # Text after "#" selects an entry inside the file.
                checkpoint_file = str(model.checkpoint).partition("#")[0]
                by_model[name] = (model.command, checkpoint_file, model.seeds)
        return by_model

    def table_of(self, model: str) -> TableOptions:
        """Return the options for reading a model's results, in a plan that reads its results from files."""
        return self.table or self.command_results[model]

    @property
    def has_examples(self) -> bool:
        """Whether a plan that reads its results from files has a score for each example."""
        tables = list(self.command_results.values())
        if self.table:
            tables.append(self.table)
        if any(table.example for table in tables):
            return True
        return any("example" in column.roles_in_headers for column in self.table_measures.values())

    @property
    def fixes_sample_size(self) -> bool:
        """Whether a plan with a table fixes its sample size, so that the author cannot choose when to stop."""
        if self.table and self.table.examples:
            return True
        fewest_seeds = self.seeds or min(
            (model.seeds or () for model in self.table_models.values()), key=len, default=()
        )
        # With a single seed the sample consists of the examples, and the plan has not fixed their number.
        return self.lists_seeds and (len(fewest_seeds) > 1 or not self.has_examples)

    @property
    def lists_seeds(self) -> bool:
        """Whether a plan with a table states the required seeds of every model."""
        return bool(self.seeds or (self.table_models and all(model.seeds for model in self.table_models.values())))


@dataclass(frozen=True, kw_only=True)
class Byline(Options):
    """The plan's authors and other publication details. They are not locked, so they may change at any time."""

    authors: tuple[str, ...] = option("Printed under the title; no part of the lock", ())
    registration: str | None = option("A link to where the plan was published before it ran; no part of the lock", None)
    attach_code: bool = option("Attach your source files to the report; no part of the lock", False)

    def anonymized(self) -> "Byline":
        """Return the byline for an anonymous report, with no authors, no attached code and no registration link."""
        return Byline(registration=WITHHELD if self.registration else self.registration)


TOP_LEVEL_KEYS = {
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
"""The description of each top-level key of a plan, apart from the keys of `Byline`."""

ENTRY_NOUNS = {
    "splits": "split",
    "models": "model",
    "conditions": "condition",
    "measures": "measure",
    "controls": "control",
    "hypotheses": "hypothesis",
    "show": "show entry",
}
"""For each section that holds named entries, the noun that messages use for one entry."""

_adapter = functools.cache(TypeAdapter)


def get_type_adapter(kind: type[T]) -> TypeAdapter[T]:
    """Return the cached pydantic adapter that validates a dataclass and serialises it as JSON."""
    return _adapter(kind)  # type: ignore[arg-type]
