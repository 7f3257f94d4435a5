"""The report's appendix: the statistical methods, and supplementary statistics that decide no verdict."""

import math
from collections.abc import Iterator
from dataclasses import replace

from hypotest.analysis.effects import Effect
from hypotest.analysis.plot_data import compute_paired_effects, compute_stopping_boundaries, list_planned_looks
from hypotest.analysis.results import (
    ComparisonResult,
    HierarchicalFit,
    HypothesisResult,
    PosteriorSummary,
    PriorCurve,
    RobustFit,
)
from hypotest.plan.comparisons import ResolvedHypothesis
from hypotest.reporting import sentences
from hypotest.reporting.blocks import (
    ReportBlock,
    caption,
    definition_list,
    faint,
    figure,
    heading,
    keep_together,
    math_symbol,
    multiline,
    spanning_cell,
    strong,
    table,
)
from hypotest.reporting.claims import label_axis
from hypotest.reporting.context import ReportContext
from hypotest.reporting.decision_rule import describe_analysis, describe_verdict_meanings
from hypotest.reporting.figures.forest import AxisScale, get_required_axis_values
from hypotest.reporting.figures.looks import draw_looks
from hypotest.reporting.numbers import (
    format_equation,
    format_fixed,
    format_from_log10,
    format_p_value,
    format_probability,
    format_with_interval,
    get_unit,
)
from hypotest.spec.analysis import AnalysisOptions
from hypotest.spec.formatting import InlineText, code_span, format_number
from hypotest.stats.mcmc import SamplerDiagnostics

MAX_LISTED_COMPARISONS = 4
"""If a hypothesis has more comparisons than this, only the deciding one is listed. `verdict.json` has them all."""


def build_appendix(context: ReportContext) -> Iterator[ReportBlock]:
    """Yield the appendix. Invalid hypotheses are left out of its tables and figures."""
    analysis = context.verdicts.analysis
    judged = [
        (hypothesis, claim)
        for hypothesis, claim in zip(context.verdicts, context.design.hypotheses, strict=True)
        if hypothesis.verdict != "invalid"
    ]
    yield heading("Appendix")
    yield heading("The decision rule", 2)
    comparisons = [comparison for hypothesis in context.verdicts for comparison in hypothesis.comparisons]
    methods = describe_analysis(analysis, comparisons, looks_count_examples=context.design.looks_count_examples)
    yield definition_list([*describe_verdict_meanings(analysis), *methods])
    if judged:
        yield from _build_negation_table([hypothesis for hypothesis, _ in judged], analysis)
        yield from _build_further_statistics([hypothesis for hypothesis, _ in judged], analysis)
    # A comparison that is repeated for several models also has a hierarchical (random-effects) fit.
    fits = [
        (fit, hypothesis, claim)
        for hypothesis, claim in judged
        for fit in hypothesis.hierarchical
        if fit.over == "models"
    ]
    if fits:
        yield heading("Across models", 2)
        yield caption(
            "A hierarchical fit treats these models as a sample of many possible ones. The dots are the results of "
            f"single {'seeds or tasks' if analysis.tasks == 'sampled' else 'seeds'}. "
            "The more they vary, the more a model’s estimate is shrunk towards the average. The fit "
            "decides no verdict."
        )
        for fit, hypothesis, claim in fits:
            yield from _build_hierarchical_table(fit, hypothesis, claim, analysis)
    yield from _build_new_task_table([hypothesis for hypothesis, _ in judged], analysis)
    hypotheses_with_looks = [
        (hypothesis, claim)
        for hypothesis, claim in judged
        if hypothesis.looks and len(list_planned_looks(hypothesis, claim.max_seeds, analysis)) > 1
    ]
    if hypotheses_with_looks:
        yield heading("Looks (interim analyses)", 2)
        for hypothesis, claim in hypotheses_with_looks:
            yield _build_looks_figure(hypothesis, claim, analysis)


def _build_negation_table(hypotheses: list[HypothesisResult], analysis: AnalysisOptions) -> Iterator[ReportBlock]:
    """Yield a table of the p-values and posterior probabilities of each prediction and of its negation."""

    def format_results(p: float, p_skew: float | None, adjusted: float, posterior: float | None) -> Iterator[str]:
        """Format the raw p-value, then with the skew allowance, then with all corrections, and the posterior."""
        yield from (format_p_value(value, analysis.alpha) for value in (p, p_skew or p, adjusted))
        yield "none" if posterior is None else format_probability(posterior, analysis.posterior)

    # A field with "skew" in its name includes the skew allowance. If it is None, the plain p-value is printed.
    rows = (
        [
            hypothesis.name,
            *format_results(
                hypothesis.p,
                hypothesis.p_skew,
                hypothesis.p_skew_adjusted or hypothesis.p_adjusted,
                hypothesis.posterior_probability,
            ),
            *format_results(
                hypothesis.p_negation,
                hypothesis.p_negation_skew,
                hypothesis.p_negation_skew_adjusted or hypothesis.p_negation_adjusted,
                hypothesis.posterior_negation,
            ),
        ]
        for hypothesis in hypotheses
    )
    # For the sign test, the fields with "skew" in their name allow for the noise from sampling the test examples.
    allowance_heading = "Allowing for examples" if analysis.test == "sign" else "Allowing for skew"
    # A comparison's `bias` is how far its estimate may be off because the measure is biased on a finite test set.
    has_biased_measure = any(comparison.bias for hypothesis in hypotheses for comparison in hypothesis.comparisons)
    if has_biased_measure:
        allowance_heading += " and bias"
    # A column is given by its heading and its relative width.
    shared_columns = (allowance_heading, 9), ("Fully corrected", 9), ("Posterior", 8)
    yield heading("Predictions and their negations", 2)
    columns = [
        ("Hypothesis", 24),
        ("Prediction’s raw p", 11),
        *shared_columns,
        ("Negation’s raw p", 11),
        *shared_columns,
    ]
    yield table(columns, rows) | {"tight": True}  # A tight table has smaller type and spacing.


def _build_further_statistics(hypotheses: list[HypothesisResult], analysis: AnalysisOptions) -> Iterator[ReportBlock]:
    """Yield a table of two-sided t tests, effect sizes, Bayes factors, prior sensitivity and Student-t fits."""
    # The sign test has no prior width to vary, so the column on the prior shows the mean instead. That adds
    # information, because the sign test's own estimate is a median.
    is_sign_test = analysis.test == "sign"
    rows: list[list[InlineText]] = []
    for hypothesis in hypotheses:
        listed_comparisons = (
            hypothesis.comparisons
            if len(hypothesis.comparisons) <= MAX_LISTED_COMPARISONS
            else [hypothesis.deciding_comparison]
        )
        for comparison in listed_comparisons:
            name = multiline(hypothesis.name, code_span(comparison.label))
            rows.append(
                [
                    name,
                    *_format_test_against_zero(comparison),
                    _format_mean(Effect(comparison))
                    if is_sign_test
                    else _format_prior_sensitivity(comparison.prior_curve, analysis),
                    _format_robust_fit(comparison.robust, Effect(comparison)),
                ]
            )
    columns: list[tuple[InlineText, float]] = [
        ("Comparison", 22),
        ("Two-sided t test", 20),
        (["Bayes factor ", math_symbol("BF", "10")], 19),
        ("Mean [95% CI]" if is_sign_test else "Sensitivity to the prior", 19),
        ("Student-t model", 22),
    ]
    has_student_t_fit = any(student_t_cell for *_, student_t_cell in rows)
    column_count = len(columns)
    student_t_remark = ""
    if has_student_t_fit:
        student_t_remark = (
            " The Student-t model resists outliers, and gives the estimate’s median and 95% credible interval."
        )
    else:
        column_count -= 1  # Drop the empty Student-t column.
    varying_units = "seeds (between examples for a single run)"
    if analysis.tasks == "sampled":
        varying_units = f"tasks for a claim over tasks, and otherwise between {varying_units}"
    column_remark = (
        "The curve is the log Bayes factor for prior widths from 0.1 to 2.8, and the range of the posterior "
        "probability is under it."
    )
    if is_sign_test:
        column_remark = "Unlike the verdicts, all are about the mean, and they leave out runs that diverged."
    yield heading("Further statistics", 2)
    yield table(columns[:column_count], (row[:column_count] for row in rows)) | {"tight": True}
    yield caption(
        "These statistics decide no verdict. The t test and the Bayes factors compare the two sides as the plan writes "
        f"them, without the margin, and use only the variation between {varying_units}. Under "
        f"each two-sided Bayes factor are the one-sided ones for a lower and for a higher left side. {column_remark}"
        f"{student_t_remark} If a hypothesis has more than {MAX_LISTED_COMPARISONS} comparisons, only the deciding one "
        "is listed."
    )


def _format_mean(effect: Effect) -> str:
    """Format an effect's mean and its uncorrected 95% confidence interval. The mean is the interval's midpoint."""
    assert effect.result.ci
    low, high = effect.convert_interval(effect.result.ci)
    # `is_value_of_measure` tells a value, such as an accuracy, from a difference between two values.
    unit = get_unit(effect, is_value_of_measure=effect.is_value_of_measure)
    return format_with_interval((low + high) / 2, (low, high)) + unit


def _format_test_against_zero(result: ComparisonResult) -> tuple[InlineText, InlineText]:
    """Return two table cells: the t test against zero with its effect size, and the Bayes factors.

    If all differences are equal, there is no t statistic. The first cell then says so, and the second is empty.
    """
    against_zero = result.against_zero
    assert against_zero
    p = format_equation("p", format_p_value(against_zero.p, log10_p=against_zero.log10_p))
    if against_zero.t is None or result.dz is None or result.dz_ci is None:
        return multiline("all equal", p), ""
    two_sided, less, greater = (
        format_from_log10(log10_bf or 0)
        for log10_bf in (against_zero.log10_bf10, against_zero.log10_bf_less, against_zero.log10_bf_greater)
    )
    df = format_number(against_zero.df, 3) if against_zero.df % 1 else against_zero.df
    test = f"t({df}) = {format_fixed(against_zero.t, 2)}, {p}"
    # `dz` is Cohen's d_z, the standardised mean difference.
    effect_size: InlineText = [
        math_symbol("d", "z"),
        f" = {format_with_interval(result.dz, result.dz_ci, 2 if abs(result.dz) < 10 else 0)}",
    ]
    return multiline(test, effect_size), multiline(two_sided, f"{less}, {greater}")


def _format_prior_sensitivity(curve: PriorCurve | None, analysis: AnalysisOptions) -> InlineText:
    """Return a sparkline of the Bayes factor over the prior's width, above the range of the posterior probability."""
    if not curve:
        return ""
    x_scale = AxisScale(map(math.log, curve.scales), padding=0)
    y_scale = AxisScale([0, *curve.log10_bf10])
    points = [(x_scale(math.log(x)), y_scale(y)) for x, y in zip(curve.scales, curve.log10_bf10, strict=True)]
    planned_point = points[curve.scales.index(analysis.prior_scale)]
    probability_range = dict.fromkeys(
        format_probability(min_or_max(curve.posterior_probability), analysis.posterior) for min_or_max in (min, max)
    )
    # "mark" is the point for the plan's own prior, and "zero" is the height at which the Bayes factor is 1.
    sparkline: ReportBlock = {"kind": "spark", "points": points, "mark": planned_point, "zero": y_scale(0)}
    return multiline(sparkline, " to ".join(probability_range))


def _format_robust_fit(fit: RobustFit | None, effect: Effect) -> InlineText:
    """Return the Student-t model's estimate, or the reason why there is none."""
    if fit is None:
        return ""
    if fit.location is None:
        return faint(f"Not fitted: {fit.skipped}.")
    if fit.diagnostics and fit.diagnostics.problems:
        return _format_diagnostics(fit.diagnostics)
    location = _convert_posterior(fit.location, effect)
    return format_with_interval(location.median, location.interval)


def _convert_posterior(posterior: PosteriorSummary, effect: Effect) -> PosteriorSummary:
    """Convert the posterior of a comparison's `left - right` to the scale that the report prints, such as percent."""
    return replace(
        posterior,
        median=effect.convert_difference(posterior.median),
        interval=effect.convert_interval(posterior.interval),
    )


def _format_diagnostics(diagnostics: SamplerDiagnostics) -> str:
    if diagnostics.problems:
        return f"The sampler did not converge: {'; '.join(diagnostics.problems)}."
    return f"R-hat {diagnostics.r_hat:.3f}, ESS {diagnostics.ess:,.0f}"


def _build_hierarchical_table(
    fit: HierarchicalFit, hypothesis: HypothesisResult, claim: ResolvedHypothesis, analysis: AnalysisOptions
) -> Iterator[ReportBlock]:
    """Yield a forest plot of a hierarchical fit, with rows for each model, their average and a new model.

    The row for a new model shows the predictive distribution for a model that was not tested.
    """
    has_several_measures = len({cell.measure for cell in claim.cells}) > 1
    first_index = fit.comparisons[0]
    first_comparison = claim.comparisons[first_index]
    default_measure = first_comparison.scope.measure  # It applies to every term that does not name its own.
    measure_clause = f" in {default_measure}" if has_several_measures else ""
    name: InlineText = [strong(hypothesis.name), ": ", code_span(fit.label), f"{measure_clause} across models. "]
    if (
        fit.mean is None
        or fit.new_model is None
        or fit.spread is None
        or not fit.diagnostics
        or fit.diagnostics.problems
    ):
        yield caption(name, _format_diagnostics(fit.diagnostics) if fit.diagnostics else f"Not fitted: {fit.skipped}.")
        return
    effects = [Effect(hypothesis.comparisons[index]) for index in fit.comparisons]
    effect = effects[0]  # The comparisons differ only in their model.
    posteriors = [_convert_posterior(summary, effect) for summary in (*fit.models.values(), fit.mean, fit.new_model)]
    # Subtracting the converted zero removes the conversion's offset.
    std_between_models = abs(effect.convert_difference(fit.spread) - effect.convert_difference(0))
    # The last two rows, for the average model and a new model, have no seeds.
    seed_values_by_row = [*map(compute_paired_effects, effects), [], []]
    names: list[InlineText] = [*map(code_span, fit.models), strong("The average model"), strong("A new model")]
    values = (
        *(x for posterior in posteriors for x in posterior.interval),
        *(x for row in seed_values_by_row for x in row),
    )
    scale = AxisScale([*get_required_axis_values(effect), *values])
    rows: list[list[InlineText]] = [
        [
            row_name,
            scale.build_interval_strip(posterior.median, posterior.interval, seed_values, effect),
            format_with_interval(posterior.median, posterior.interval),
            format_probability(posterior.probability, analysis.posterior),
        ]
        for row_name, posterior, seed_values in zip(names, posteriors, seed_values_by_row, strict=True)
    ]
    title_cell = spanning_cell(
        [
            name,
            faint(
                f"The standard deviation between models is {format_number(std_between_models, 2)}; "
                f"{_format_diagnostics(fit.diagnostics)}."
            ),
        ],
        columns=4,
    )
    columns = [
        ("Model", 22),
        (label_axis(effect, is_value_of_measure=effect.is_value_of_measure), 40),
        ("Median [95% interval]", 26),
        ("Probability", 12),
    ]
    yield table(columns, [[title_cell], *rows, ["", scale.build_axis(), "", ""]]) | {"tight": True}


def _build_new_task_table(hypotheses: list[HypothesisResult], analysis: AnalysisOptions) -> Iterator[ReportBlock]:
    """Yield a table with a row for each hierarchical fit over tasks, which predicts the effect on a new task."""
    rows: list[list[InlineText]] = []
    for hypothesis in hypotheses:
        for fit in hypothesis.hierarchical:
            if fit.over == "tasks":
                effect = Effect(hypothesis.comparisons[fit.comparisons[0]])
                name = multiline(hypothesis.name, code_span(fit.label))
                rows.append([name, *_format_fit_over_tasks(fit, effect, analysis)])
    if not rows:
        return
    columns = [
        ("Comparison", 28),
        ("The average task", 18),
        ("A new task", 18),
        ("Chance that it holds on a new task", 14),
        ("Standard deviation between tasks", 22),
    ]
    yield heading("On a new task", 2)
    yield table(columns, rows) | {"tight": True}
    yield caption(
        "A hierarchical fit assumes that the tasks’ true effects come from one normal distribution, and allows for the "
        "noise of each task’s runs. The table gives posterior medians with 95% intervals, in the unit of the claim’s "
        "estimate. The chance is that of the true effect on a further task, and not of a single run. For a claim about "
        "the interquartile mean over tasks, the fit uses each task’s ordinary mean. The fit decides no verdict."
    )


def _format_fit_over_tasks(fit: HierarchicalFit, effect: Effect, analysis: AnalysisOptions) -> list[InlineText]:
    """Return the four cells that follow a comparison's name, or one wide cell that says why there is no result."""
    if not (fit.mean and fit.new_model and fit.diagnostics) or fit.spread is None or fit.diagnostics.problems:
        reason = _format_diagnostics(fit.diagnostics) if fit.diagnostics else f"Not fitted: {fit.skipped}."
        return [spanning_cell(faint(reason), columns=4)]
    # In a fit over tasks, `new_model` holds the predictive distribution for a new task.
    posteriors = (_convert_posterior(summary, effect) for summary in (fit.mean, fit.new_model))
    std_between_tasks = abs(effect.convert_difference(fit.spread) - effect.convert_difference(0))
    return [
        *(format_with_interval(posterior.median, posterior.interval) for posterior in posteriors),
        format_probability(fit.new_model.probability, analysis.posterior),
        multiline(format_number(std_between_tasks, 2), faint(_format_diagnostics(fit.diagnostics))),
    ]


def _build_looks_figure(
    hypothesis: HypothesisResult, claim: ResolvedHypothesis, analysis: AnalysisOptions
) -> ReportBlock:
    """Return the figure of a hypothesis's looks, with its caption."""
    svg = draw_looks(hypothesis, compute_stopping_boundaries(hypothesis, claim.max_seeds, analysis))
    deciding_remark: InlineText = [
        "The left panel follows ",
        code_span(hypothesis.deciding_comparison.label),
        ". ",
    ]
    stopping_text = sentences.describe_stopping(hypothesis, claim.max_seeds)
    stopping_text = stopping_text or f"It used all of its {sentences.get_look_unit(hypothesis)}."
    return keep_together(
        figure(svg, f"The estimate and p-values of {hypothesis.name} at each look."),
        caption(
            strong(f"{hypothesis.name}. "), deciding_remark if len(hypothesis.comparisons) > 1 else "", stopping_text
        ),
    )
