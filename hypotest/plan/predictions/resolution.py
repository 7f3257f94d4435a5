"""Resolve a plan against a catalog into a design, rejecting predictions that cannot be tested.

Each control, hypothesis and `show` entry is expanded over its models, measures and sweeps into linear combinations of
cells. The size of the result is limited, as docs/reference/limits.md describes.

In this module, `entry_phrase` is how error messages refer to an entry, such as `hypothesis "asymmetry"`. Some
messages have no subject, as in "compares two constants.", because `prediction_error_context` puts that phrase in front
of them. An error's `quote` is the part of the prediction's text that it points to.
"""

import itertools
from collections.abc import Iterator, Sequence

from hypotest.plan.catalog import Catalog
from hypotest.plan.comparisons import Comparison, LinearCombination, ResolvedHypothesis, ShownSeries, TermScope
from hypotest.plan.design import Design
from hypotest.plan.names import lookup_name, suggest_known_names
from hypotest.plan.predictions import grammar
from hypotest.plan.predictions.grammar import prediction_error_context
from hypotest.plan.predictions.looks import check_looks
from hypotest.plan.predictions.seeds import (
    assign_seeds,
    check_analysis_unit,
    check_has_example_scores,
    check_testable,
    resolve_shared_seeds,
)
from hypotest.plan.predictions.tasks import check_testable_over_tasks, split_by_task
from hypotest.plan.predictions.terms import ExpressionEvaluator, ValuesByLabel
from hypotest.plan.schema import Hypothesis, Plan, PlanEntry, ShowEntry
from hypotest.spec.analysis import AnalysisOptions, canonical_comparison
from hypotest.spec.errors import InputError, SourceExcerpt, locate_errors_under

MAX_COMPARISONS = 20_000
MAX_TRIAL_USES = 2_000_000


class DesignTooLargeError(InputError):
    """Raised when a design exceeds `MAX_COMPARISONS` or `MAX_TRIAL_USES`."""


class DesignSizeCounter:
    """Counts a design's size during resolution, so that an oversized design is rejected before it fills memory."""

    def __init__(self) -> None:
        self._n_comparisons = self._n_trial_uses = 0

    def add(self, n_cells: int, n_seeds: int) -> None:
        """Count one more comparison or shown term. A trial is counted each time that it is used."""
        self._n_comparisons += 1
        self._n_trial_uses += n_cells * n_seeds
        if self._n_comparisons > MAX_COMPARISONS or self._n_trial_uses > MAX_TRIAL_USES:
            raise DesignTooLargeError(
                f"makes the plan too large. A plan may have at most {MAX_COMPARISONS:,} comparisons and shown terms, "
                f"which together may use trials at most {MAX_TRIAL_USES:,} times.",
                "Use fewer seeds or smaller sweeps, or split the plan.",
                code="design_too_large",
            )


def resolve_design(plan: Plan, catalog: Catalog) -> Design:
    """Resolve the controls, hypotheses and `show` entries of a plan into cells and seeds.

    Args:
        plan: The validated plan.
        catalog: The models, conditions and measures that the plan's source offers.

    Returns:
        The design.

    Raises:
        InputError: If an entry uses an unknown name, cannot be tested as written, or makes the design too large.
    """
    controls, claims, shows = {}, [], {}
    size_counter = DesignSizeCounter()
    analysis = plan.analysis
    for name, control in plan.controls.items():
        with locate_errors_under("controls", name):
            entry_phrase = f'control "{name}"'
            controls[name] = _resolve_comparisons(
                control, "predict", control.margin, analysis, catalog, entry_phrase, size_counter
            )
    for name, hypothesis in plan.hypotheses.items():
        with locate_errors_under("hypotheses", name):
            claims.append(_resolve_hypothesis(name, hypothesis, analysis, catalog, size_counter))
    for name, show in plan.show.items():
        with locate_errors_under("show", name):
            shows[name] = tuple(_resolve_show(show, analysis, catalog, f'show entry "{name}"', size_counter))
    design = Design(plan, catalog, tuple(claims), controls, shows)
    check_looks(design)
    return design


def _resolve_hypothesis(
    name: str, hypothesis: Hypothesis, analysis: AnalysisOptions, catalog: Catalog, size_counter: DesignSizeCounter
) -> ResolvedHypothesis:
    entry_phrase = f'hypothesis "{name}"'
    comparisons = _resolve_comparisons(
        hypothesis, "predict", hypothesis.margin, analysis, catalog, entry_phrase, size_counter
    )
    with prediction_error_context(entry_phrase, "predict", index=0):
        for comparison in comparisons:
            check = check_testable_over_tasks if comparison.is_grouped_by_task else check_testable
            check(comparison, analysis, catalog)
    preconditions = _resolve_comparisons(
        hypothesis,
        "given",
        margin=0.0,
        analysis=analysis,
        catalog=catalog,
        entry_phrase=entry_phrase,
        size_counter=size_counter,
    )
    return ResolvedHypothesis(name, hypothesis, comparisons, preconditions)


def _expand_scopes(entry: PlanEntry, catalog: Catalog, entry_phrase: str) -> list[TermScope]:
    """Return every combination of model and measure to which the entry applies.

    Each combination is a scope: the model and the measure of the terms that do not name their own.
    """
    # If a table's rows have no condition, the predictions compare models directly, as in `ours > baseline`.
    if entry.model and catalog.has_rows_without_condition:
        remedy = (
            'Remove "model:" and name the models in the prediction. If the table does have conditions, name their '
            'column with "condition:" under "table:".'
        )
        raise InputError(
            f'{entry_phrase} has "model", but the table has no conditions, so its terms must name the models.',
            remedy,
            code="model_without_conditions",
            where=("model",),
        )
    default_model = catalog.models[0] if len(catalog.models) == 1 else None
    models = _select_names(entry.model, "model", catalog.models, catalog, entry_phrase) or [default_model]
    measures = _select_names(entry.measure, "measure", catalog.measures, catalog, entry_phrase) or [
        catalog.default_measure
    ]
    scopes = []
    for model, measure in itertools.product(models, measures):
        # The label names only what varies within the entry.
        label_parts = []
        if len(models) > 1:
            label_parts.append(str(model))
        if len(measures) > 1:
            label_parts.append(str(measure))
        scopes.append(TermScope(model, measure, ", ".join(label_parts)))
    return scopes


def _select_names(
    requested: Sequence[str], noun: str, available: Sequence[str], catalog: Catalog, entry_phrase: str
) -> list[str | None]:
    """Look up the requested model or measure names, expanding sweeps and dropping repeats."""
    chosen: list[str | None] = []
    for index, name in enumerate(requested):
        matches = lookup_name(name, available)
        if not matches:
            # The last argument is "The plan's" or "The table's", which starts the sentence that lists the valid names.
            remedy = suggest_known_names(name, noun, available, catalog.plan_or_table_possessive)
            raise InputError(
                f'{entry_phrase} names "{name}" under "{noun}", but there is no such {noun}.',
                remedy,
                code=f"unknown_{noun}",
                where=(noun, index),
            )
        chosen += matches.values()
    return list(dict.fromkeys(chosen))


def _resolve_comparisons(
    entry: PlanEntry,
    key: str,
    margin: float,
    analysis: AnalysisOptions,
    catalog: Catalog,
    entry_phrase: str,
    size_counter: DesignSizeCounter,
) -> tuple[Comparison, ...]:
    """Return the distinct comparisons under an entry's `key`, which is "predict" or "given"."""
    unique: dict[object, Comparison] = {}
    for scope in _expand_scopes(entry, catalog, entry_phrase):
        for index, text in enumerate(getattr(entry, key)):
            with prediction_error_context(entry_phrase, key, index):
                for comparison in _resolve_prediction(text, margin, scope, analysis, catalog):
                    if comparison.relation == "~" and margin == 0:
                        raise _missing_margin_error(text, key)
                    size_counter.add(len(comparison.cells), comparison.max_seeds)
                    # A comparison that names its own models comes out the same for each model that the entry lists.
                    # It is kept only once, under a key that holds everything that determines the value of its sides.
                    left, right = (
                        (frozenset(side.weights.items()), side.constant, side.nonlinear_statistics)
                        for side in (comparison.left, comparison.right)
                    )
                    unique.setdefault(canonical_comparison(left, comparison.relation, right), comparison)
    return tuple(unique.values())


def _resolve_prediction(
    text: str, margin: float, scope: TermScope, analysis: AnalysisOptions, catalog: Catalog
) -> Iterator[Comparison]:
    """Yield a comparison for each adjacent pair of sides in a prediction, and for each member of a sweep."""
    evaluator = ExpressionEvaluator(text, catalog, scope.model, scope.measure, has_tasks=bool(analysis.tasks))
    prediction = grammar.parse_prediction(text)
    values = [evaluator.evaluate(node) for node in prediction.sides]
    for index, relation in enumerate(prediction.relations):
        start, end = prediction.sides[index].start, prediction.sides[index + 1].end
        quote = SourceExcerpt(text, start, end)
        for left, right in evaluator.pair_by_label(values[index], values[index + 1], start, end).values():
            difference = left.plus(right, factor=-1, label="")
            if not any(difference.weights.values()):
                problem = "compares a term with itself." if difference.weights else "compares two constants."
                code = "compares_with_itself" if difference.weights else "compares_constants"
                raise InputError(problem, "Compare a condition with another, or with a number.", code=code, quote=quote)
            base_models: set[str] = set()
            for cell in difference.weights:
                _model, *bases = catalog.model_and_bases(cell.model)
                base_models.update(bases)
            is_constant_by_construction = difference.cancels_out(catalog)
            dependencies = frozenset().union(*map(catalog.dependency_models, difference.weights))
            comparison = Comparison(
                left,
                relation,
                right,
                margin,
                seeds=(),
                scope=scope,
                is_constant=is_constant_by_construction,
                base_models=frozenset(base_models),
                dependency_models=dependencies,
            )
            if comparison.task_averages:  # It averages over a benchmark's tasks, as in `mean(ours) > mean(base)`.
                yield split_by_task(comparison, analysis, catalog, quote)
            else:
                yield assign_seeds(comparison, analysis, catalog, quote)


def _evaluate_shown(text: str, scope: TermScope, analysis: AnalysisOptions, catalog: Catalog) -> ValuesByLabel:
    """Evaluate an expression of a `show` entry, which must have a value for each seed."""
    evaluator = ExpressionEvaluator(text, catalog, scope.model, scope.measure, has_tasks=bool(analysis.tasks))
    values = evaluator.evaluate(grammar.parse_expression(text))
    if any(value.nonlinear_statistics for value in values.values()):
        raise InputError(
            "shows iqm() or improvement(), which have no value for each seed.",
            "Use them in a hypothesis, or show mean().",
            code="statistic_in_show",
            quote=SourceExcerpt(text, 0, len(text)),
        )
    return values


def _resolve_denominator(
    text: str, scope: TermScope, analysis: AnalysisOptions, catalog: Catalog, entry_phrase: str
) -> LinearCombination:
    """Resolve the `share_of` expression of a `show` entry, which must be a single measured term."""
    with prediction_error_context(entry_phrase, "share_of", index=0):
        values = _evaluate_shown(text, scope, analysis, catalog)
        is_single_term = None in values  # The keys are the labels of a family's members, or None for a single term.
        if not is_single_term or not any(values[None].weights.values()):
            problem = 'has a "share_of" that is ' + ("a constant." if is_single_term else "a whole family.")
            code = "share_of_constant" if is_single_term else "share_of_family"
            raise InputError(
                problem,
                'Give "share_of" a single term that is measured, such as one condition.',
                code=code,
                quote=SourceExcerpt(text, 0, len(text)),
            )
        _check_conditions_fit_models(values[None], catalog)
        return values[None]


def _resolve_show(
    show: ShowEntry, analysis: AnalysisOptions, catalog: Catalog, entry_phrase: str, size_counter: DesignSizeCounter
) -> Iterator[ShownSeries]:
    """Yield one series for each model, measure, term and sweep member of a `show` entry."""
    for scope in _expand_scopes(show, catalog, entry_phrase):
        denominator = (
            _resolve_denominator(show.share_of, scope, analysis, catalog, entry_phrase) if show.share_of else None
        )
        for index, text in enumerate(show.terms):
            with prediction_error_context(entry_phrase, "terms", index):
                quote = SourceExcerpt(text, 0, len(text))
                for label, value in _evaluate_shown(text, scope, analysis, catalog).items():
                    if not value.weights:
                        raise InputError(
                            "shows a constant.",
                            "Use at least one condition in the term.",
                            code="shown_constant",
                            quote=quote,
                        )
                    _check_conditions_fit_models(value, catalog)
                    if show.by:
                        check_has_example_scores(value.weights, catalog, 'is shown "by: class"', 'Remove "by".')
                    cells = list(value.weights)
                    if denominator:
                        cells += denominator.weights
                    seeds = resolve_shared_seeds(cells, analysis, catalog, quote)
                    size_counter.add(len(cells), len(seeds))
                    if denominator:
                        check_analysis_unit(cells, len(seeds), analysis, catalog)
                    yield ShownSeries(value, seeds, scope, text, label, denominator)


def _check_conditions_fit_models(value: LinearCombination, catalog: Catalog) -> None:
    """Raise `InputError` if a condition in `value` cannot be applied to its model."""
    # The result is not needed. To find it, `cancels_out` asks the catalog which computation each cell stands for, and
    # the catalog raises the error if the cell's condition does not fit its model.
    value.cancels_out(catalog)


def _missing_margin_error(text: str, key: str) -> InputError:
    remedy = 'Add "margin:" with the largest difference that is still negligible, such as margin: 0.01.'
    if key == "given":
        remedy = '"given" has no margin. Write the bounds explicitly, as in -0.01 < a - b < 0.01.'
    position = text.index(" ~ ") + 1
    return InputError(
        "tests for equivalence (~) without a margin.",
        remedy,
        code="equivalence_without_margin",
        quote=SourceExcerpt(text, position, position + 1),
    )
