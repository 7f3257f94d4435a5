"""The `Plan` class and its entries: a plan file after validation, with defaults filled in and sweeps expanded.

A lock stores a `Plan` as JSON, so the field names here are part of the file format.
"""

import functools
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, TypeAdapter

from hypotest.plan.predictions.wording import put_into_words
from hypotest.spec.analysis import AnalysisOptions
from hypotest.spec.commands import CommandOptions
from hypotest.spec.conditions import Condition
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import AcceptableFlaw
from hypotest.spec.formatting import strip_sweep_label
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

    model: tuple[str, ...] = option(
        "The model for terms that name none, or a list to repeat this for each; by default the only model", ()
    )
    measure: tuple[str, ...] = option(
        "The measure to compare, or a list; by default the plan's only measure outside show, or else accuracy "
        "(mse for numbers, iou for masks)",
        (),
    )


@dataclass(frozen=True, kw_only=True)
class Control(PlanEntry):
    """A prediction that must hold for the experiment to count. If it fails, verdicts on its models are invalid."""

    predict: tuple[str, ...] = option("A prediction, or a list of them that must all hold", min_length=1)
    margin: float = option(
        "The smallest difference that counts, in the measure's units; for an equivalence (a ~ b), the largest "
        "difference that is negligible",
        0.0,
        ge=0,
    )


@dataclass(frozen=True, kw_only=True)
class Expectation(Options):
    """The effect that the author expects in each comparison. `check` computes power from it. Verdicts ignore it."""

    effect: float = option(
        "The expected mean difference in the predicted direction; for ~ and !=, the left side minus the right"
    )
    spread: float = option(
        "The standard deviation of the differences between seeds; with paired: false, that of each side's runs", gt=0
    )
    example_spread: float | None = option(
        "The standard deviation between examples of the difference, after averaging each example over the seeds",
        None,
        ge=0,
    )


@dataclass(frozen=True, kw_only=True)
class Hypothesis(Control):
    """A claim to be tested: a prediction, with the null and the alternative that it decides between in words."""

    # A hypothesis is not a control. It derives from `Control` to inherit the options `predict` and `margin`.
    null: str = option("The null hypothesis, in words; by default it is worded from the prediction", "")
    alternative: str = option("The alternative hypothesis, in words; by default it is worded from the prediction", "")
    given: tuple[str, ...] = option(
        "Preconditions, written as predictions without a margin; if one fails, this hypothesis is invalid", ()
    )
    expect: Expectation | None = option(
        "The effect that you expect, from which hypotest check computes the power", None
    )
    accept: tuple[AcceptableFlaw, ...] = option(
        "Flaws to allow in this hypothesis because they are intended; the report's first page lists them", ()
    )
    known: bool = option(
        "Whether you already knew this result; it makes the hypothesis retrospective, even if you remove it later",
        False,
    )

    def __post_init__(self) -> None:
        if self.null and self.alternative:
            return
        # A prediction with a syntax error is reported, with its line, when the plan is read.
        with suppress(InputError):
            prediction_in_words = put_into_words(self.predict, self.margin)
            object.__setattr__(self, "null", self.null or f"It is not the case that {prediction_in_words}.")
            object.__setattr__(self, "alternative", self.alternative or f"{prediction_in_words}.")


@dataclass(frozen=True, kw_only=True)
class ShowEntry(PlanEntry):
    """Descriptive results to measure and plot. They decide nothing."""

    terms: tuple[str, ...] = option("The conditions, models or expressions to measure and plot", min_length=1)
    by: Literal["class"] | None = option("Also plot each term separately for each class", None)
    figure: Literal["models", "stacked", "scatter", "matrix"] | None = option(
        "How to plot several models: as dots side by side, stacked bars, a scatter plot or a heatmap", None
    )
    share_of: str | None = option(
        "A term to divide by; the report's first page gives each term as a percentage of it", None, min_length=1
    )


@dataclass(frozen=True, kw_only=True)
class AcceptedFlaws(Options):
    """The plan's top-level `accept` key, in a class of its own so that it can be validated separately."""

    accept: tuple[AcceptableFlaw, ...] = option(
        "Flaws to allow in all hypotheses because they are intended; the report's first page lists them", ()
    )


@dataclass(frozen=True, kw_only=True)
class SharedInputs(Options):
    """The plan's top-level `inputs` key, in a class of its own so that it can be validated separately."""

    inputs: tuple[str, ...] = option(
        "Files, folders or glob patterns to lock as inputs of all commands and functions", ()
    )


def _fill_format_1_defaults(model: Any) -> Any:
    """Fill in the unlearning options that a model omits, when its plan is read back from a lock.

    Some defaults have changed since the first file format. An old lock that omits such an option must keep its meaning,
    so the option gets the default that it had in format 1.
    """
    method = model.get("unlearn") if isinstance(model, dict) else None
    if not isinstance(method, dict):
        return model
    method_class = METHODS_BY_NAME.get(str(method.get("method")), CustomMethod)
    return model | {"unlearn": format_1_defaults(method_class) | method}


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
    # `stored_as` gives the key under which a field is written to files, in place of its Python name.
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
            is_derived = bool(model.from_)  # The plan's key `from` names the base model.
            if model.command and not is_derived:
                # A checkpoint may be written as FILE#KEY, to select one entry of the dict in the file.
                checkpoint_file = str(model.checkpoint).partition("#")[0]
                by_model[name] = (model.command, checkpoint_file, model.seeds)
        return by_model

    def table_of(self, model: str) -> TableOptions:
        """Return the options for reading a model's results, in a plan that reads its results from files."""
        return self.table or self.command_results[model]

    @property
    def has_per_example_scores(self) -> bool:
        """Whether a plan that reads its results from files has a score for each example."""
        tables = list(self.command_results.values())
        if self.table:
            tables.append(self.table)
        has_example_id_column = any(table.example for table in tables)
        # A measure whose column is a pattern such as `correct_{example}` has one column for each example.
        # `roles_in_headers` holds the placeholders of that pattern.
        has_column_per_example = any("example" in measure.roles_in_headers for measure in self.table_measures.values())
        return has_example_id_column or has_column_per_example

    @property
    def fixes_sample_size(self) -> bool:
        """Whether a plan with a table fixes its sample size, so that the author cannot choose when to stop."""
        if self.table and self.table.examples:  # The plan states how many examples the table must contain.
            return True
        shortest_seed_list = self.seeds or min(
            (model.seeds or () for model in self.table_models.values()), key=len, default=()
        )
        # With a single seed the sample consists of the examples, and the plan has not fixed their number.
        return self.lists_seeds and (len(shortest_seed_list) > 1 or not self.has_per_example_scores)

    @property
    def lists_tasks(self) -> bool:
        """Whether a plan with a table names its tasks, under `table.tasks` or as the members of its sweeps."""
        sweep_member_flags = [strip_sweep_label(name) != name for name in self.table_models]
        if self.table and self.table.task:
            return bool(self.table.tasks) or (bool(sweep_member_flags) and all(sweep_member_flags))
        return any(sweep_member_flags) or any(strip_sweep_label(name) != name for name in self.table_measures)

    @property
    def looks_count_examples(self) -> bool:
        """Whether the plan's looks count examples instead of seeds. They do if every model has a single seed."""
        return bool(self.analysis.looks and self.models) and all(
            len(model.seeds) == 1 for model in self.models.values()
        )

    @property
    def lists_seeds(self) -> bool:
        """Whether a plan with a table states the required seeds of every model."""
        return bool(self.seeds or (self.table_models and all(model.seeds for model in self.table_models.values())))


@dataclass(frozen=True, kw_only=True)
class Byline(Options):
    """The plan's authors and other publication details. They are not locked, so they may change at any time."""

    authors: tuple[str, ...] = option("The names to print under the title; not locked", ())
    about: str | None = option("The paper or question under test, printed under the title; not locked", None)
    headline: str | None = option(
        "The hypothesis or show entry to plot on the first page; by default the first hypothesis; not locked", None
    )
    registration: str | None = option("A link to where you published the plan before running it; not locked", None)
    attach_code: bool = option("Whether to attach your source files to the report; not locked", False)

    def anonymized(self) -> "Byline":
        """Return the byline for an anonymous report, which keeps only the choice of the headline figure.

        `about` is withheld as a whole. It may cite the authors' own paper, which automatic redaction would not detect.
        """
        return Byline(
            about=WITHHELD if self.about else None,
            headline=self.headline,
            registration=WITHHELD if self.registration else None,
        )


TOP_LEVEL_KEYS = {
    "format": "The version of the plan's syntax, which is 1",
    "title": "The title of the report; by default the name of the plan file",
    "known": "What you already knew about the results, in words; it is locked, and printed on the first page",
    "data": "A built-in data set such as digits, or {path: ...}; required here or in each model",
    "table": "The files of results that another program wrote; it replaces data and conditions",
    "seeds": "A count (5 means 0 to 4), a list, or {count: N, from: timestamp}; optional only for a single checkpoint "
    "or an existing table",
    "inputs": 'Files, folders or glob patterns to lock as inputs of all commands and functions; "!NAME" excludes one',
    "splits": "Named subsets of the training or test examples",
    "models": "The models to compare, by name; each gives one network or run per seed",
    "conditions": "The interventions under which the networks are evaluated, by name",
    "measures": "The quantities to measure, by name",
    "controls": "Checks that the experiment worked, by name; if one fails, the hypotheses on its model are invalid",
    "hypotheses": "The claims to test, by name; each has a prediction, and may state its null and alternative in words",
    "show": "Results to plot without testing them, by name",
    "analysis": "The statistical test and its thresholds",
    "accept": "Flaws to allow in all hypotheses because they are intended; the report's first page lists them",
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


def get_type_adapter(cls: type[T]) -> TypeAdapter[T]:
    """Return the cached pydantic adapter that validates a dataclass and serialises it as JSON."""
    return _adapter(cls)  # type: ignore[arg-type]
