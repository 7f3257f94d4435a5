"""The section of one hypothesis: its statements, verdict, both analyses, and each comparison with its figure."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from hypotest.analysis.results import ComparisonResult, HierarchicalFit, HypothesisResult, LinkResult
from hypotest.plan.design import Claim, Comparison
from hypotest.reporting import sentences
from hypotest.reporting.blocks import (
    Block,
    badge,
    bullets,
    caption,
    facts,
    faint,
    figure,
    heading,
    paragraph,
    strong,
    table,
    together,
    warning,
)
from hypotest.reporting.figures.comparison import comparison_figure
from hypotest.reporting.figures.forest import Scale, landmarks, point_differences
from hypotest.reporting.figures.heads import Head, Tile, head_in, head_map
from hypotest.reporting.figures.looks import looks_figure
from hypotest.reporting.numbers import estimate, fixed, p_value, probability, settled, with_interval
from hypotest.reporting.sections.controls import checks_table
from hypotest.spec.analysis import Analysis
from hypotest.spec.wording import Inline, code, listing, plain
from hypotest.stats.sequential import spending_of

MOST_FIGURES = 12
"""A hypothesis with more comparisons than this lists them all, and draws only the deciding one in full."""


def hypothesis_section(
    result: HypothesisResult, claim: Claim, analysis: Analysis, told: Collection[str] = ()
) -> Iterator[Block]:
    """`told` are the notes that the first page has."""
    models = listing(dict.fromkeys(cell.model for cell in claim.cells))
    measures = listing(dict.fromkeys(cell.measure for cell in claim.cells))
    margin = f", with margin {plain(result.margin)}" if result.margin else ""
    prediction: Inline = [code("; ".join(result.predict)), f"{margin}. Measure: {measures}. Model: {models}."]
    yield heading(result.name, 2, aside=[faint(f"{result.status}  "), badge(result.verdict)])
    clean = [("Clean accuracy", f"{sentences.clean(result)}.")] if result.clean else []
    yield facts([("Null", result.null), ("Alternative", result.alternative), ("Prediction", prediction), *clean])
    yield paragraph(sentences.verdict_paragraph(result, claim.comparisons[result.deciding], analysis))
    if result.verdict == "invalid":
        yield bullets(result.reasons)
    else:
        both = sentences.frequentist(result, analysis), sentences.bayesian(result, analysis)
        yield facts(zip(("Frequentist", "Bayesian"), both, strict=True))
    fixed_outcomes = [c.label for c in result.comparisons if c.by_construction]
    if fixed_outcomes:
        told = f"{listing(fixed_outcomes, 6)} cannot come out otherwise, as both sides are the same computation."
        yield warning(strong("By construction. "), told, " It tests nothing about the network.")
    yield from (warning(note) for note in result.warnings if note not in told)
    if result.given:
        yield checks_table([("given", check) for check in result.given])

    if result.looks and result.verdict != "invalid" and len(looks := analysis.schedule(claim.budget)) > 1:
        drawing = looks_figure(result, spending_of(looks, analysis.spending))
        deciding: Inline = ["The left panel follows ", code(result.comparisons[result.deciding].label), ". "]
        yield together(
            figure(drawing, f"The path of {result.name} over its looks, against its boundaries."),
            caption(
                deciding if result.comparisons[1:] else "",
                sentences.stop(result, claim.budget) or "It took all its looks.",
            ),
        )

    measured = [index for index, c in enumerate(result.comparisons) if c.estimate is not None]
    judged = result.verdict != "invalid"
    if judged and sum(len(c.links) for c in result.comparisons) > 1:
        yield from _head_maps(result, claim)
        yield _links_table(result, analysis)
    if len(measured) > MOST_FIGURES:
        measured = [result.deciding if result.deciding in measured else measured[0]]
    for index in measured:
        yield from _comparison(result.comparisons[index], claim.comparisons[index], analysis, judged)
    several = len({cell.measure for cell in claim.cells}) > 1
    for fit in result.hierarchical:
        measure = claim.comparisons[fit.comparisons[0]].topic.measure if several else None
        blocks = list(_hierarchy(fit, measure, result, analysis))
        yield from [together(*blocks)] if len(fit.models) <= MOST_FIGURES else blocks


def _head_maps(result: HypothesisResult, claim: Claim) -> Iterator[Block]:
    """The comparisons that differ in one head alone."""
    maps: dict[tuple[str, str], dict[Head, Tile]] = defaultdict(dict)
    for own, comparison in zip(result.comparisons, claim.comparisons, strict=True):
        heads = set(filter(None, (head_in(cell.condition) for cell in comparison.cells)))
        if len(heads) == 1 and own.estimate is not None:
            ends = [settled(own)[1][:: link.side] for link in own.links]
            holds = [link.side * (near - link.boundary) > 0 for link, (near, _) in zip(own.links, ends, strict=True)]
            fails = [link.side * (far - link.boundary) < 0 for link, (_, far) in zip(own.links, ends, strict=True)]
            is_decided = any(holds) or all(fails) if own.relation == "!=" else all(holds) or any(fails)
            family = re.sub(r"\[L\d+H\d+\]", "", own.label), comparison.cells[0].measure
            maps[family][heads.pop()] = Tile(own.estimate, is_decided)
    for (label, measure), tiles in ((family, tiles) for family, tiles in maps.items() if len(tiles) > 3):
        yield together(
            figure(head_map(tiles, f"difference in {measure}", around_zero=True), f"{label} for each layer and head."),
            caption(
                code(label), ": left − right. Framed: the links that hold or fail by their bounds, as listed below."
            ),
        )


def _links_table(result: HypothesisResult, analysis: Analysis) -> Block:
    """Every link on one axis, so that the reader sees which one failed."""
    scale = Scale(value for c in result.comparisons for value in (*landmarks(c), *point_differences(c)))
    rows: list[list[Inline]] = []
    for c in result.comparisons:
        assert c.estimate is not None
        for link in c.links:
            bound = f"  {'above' if link.side > 0 else 'below'} {plain(link.boundary)}" if len(c.links) > 1 else ""
            posterior = link.forward.posterior
            rows.append(
                [
                    [code(c.label), faint(bound)],
                    scale.comparison(c, point_differences(c)),
                    estimate(c),
                    p_value(link.forward.p_skew or link.forward.p, analysis.alpha, link.forward.log10_p),
                    "none" if posterior is None else probability(posterior, analysis.posterior),
                    _outcome(link, c),
                ]
            )
    columns = [
        ("Link", 25),
        ("Difference", 20),
        ("Mean [bounds]", 24),
        ("p with skew" if analysis.skew else "Raw p", 12),
        ("Posterior", 10),
        ("Outcome", 9),
    ]
    return table(columns, [*rows, ["", scale.axis(), "", "", "", ""]])


def _outcome(link: LinkResult, comparison: ComparisonResult) -> Inline:
    """What the bounds show of the link."""
    if comparison.relation == "!=" and link.forward.p > min(other.forward.p for other in comparison.links):
        return faint("other side")
    near, far = (link.side * (end - link.boundary) for end in settled(comparison)[1][:: link.side])
    return "holds" if near > 0 else strong("fails" if far < 0 else "unclear")


def _comparison(result: ComparisonResult, comparison: Comparison, analysis: Analysis, judged: bool) -> Iterator[Block]:
    point = sentences.point(analysis)
    levels: list[Inline] = []
    for side in (result.left, result.right):
        if not side.constant and side.mean is not None:
            levels += [code(side.label), f" = {plain(side.mean, 4)}; "]
    rows: list[tuple[Inline, Inline]] = [("Means", [*levels, f"left − right = {estimate(result)}."])]
    if judged:
        link = result.links[0]
        if result.uncertainty:
            rows.append(("Uncertainty", sentences.uncertainty(result)))
        if len(result.links) == 1 and link.t is not None and link.boundary and analysis.test == "t":
            rows.append(
                ("At the margin", f"The mean lies {fixed(abs(link.t), 2)} standard errors from {plain(link.boundary)}.")
            )
        shifted = comparison.difference.constant and not comparison.against_constant
        caveat = " This tests the sides as written, with their constant; it is no test of the bare trials."
        rows.append(("Against zero", [sentences.against_zero(result), caveat if shifted else ""]))
        if text := sentences.sensitivity(result, analysis):
            rows.append(("Sensitivity", text))
    if result.robust:
        over = "Over the seeds alone. " if result.uncertainty else ""
        rows.append(("Robust model", [over, sentences.robust(result.robust, analysis)]))
    drawing = comparison_figure(result, point, analysis.prior_scale if judged else None)
    yield together(
        heading(code(result.label), 3, aside=faint("" if judged else "shown for the record; it supports no claim")),
        figure(drawing, f"Both sides of {comparison.label} for each {point}, and their differences."),
    )
    yield facts(rows)


def _hierarchy(
    fit: HierarchicalFit, measure: str | None, result: HypothesisResult, analysis: Analysis
) -> Iterator[Block]:
    name: Inline = [code(fit.label), f" in {measure}" if measure else "", " across models"]
    yield heading(name, 3, aside=faint("a hierarchical model; it decides nothing"))
    yield paragraph(sentences.hierarchical(fit, analysis))
    if fit.mean is None or fit.new_model is None or (fit.diagnostics and fit.diagnostics.problems):
        return
    comparisons = [result.comparisons[index] for index in fit.comparisons]
    against = comparisons[0]
    entries = [*fit.models.values(), fit.mean, fit.new_model]
    dots = [*map(point_differences, comparisons), [], []]
    names: list[Inline] = [*map(code, fit.models), strong("The average model"), strong("A new model")]
    scale = Scale([*landmarks(against), *(x for e in entries for x in e.interval), *(x for row in dots for x in row)])
    rows: list[list[Inline]] = [
        [
            row_name,
            scale.strip(entry.median, entry.interval, seeds, against),
            with_interval(entry.median, entry.interval),
            probability(entry.probability, analysis.posterior),
        ]
        for row_name, entry, seeds in zip(names, entries, dots, strict=True)
    ]
    columns = [("Model", 22), ("Difference", 40), ("Median [95% interval]", 26), ("Probability", 12)]
    yield table(columns, [*rows, ["", scale.axis(), "", ""]])
    yield caption(
        "Dots are seeds. Each model’s estimate is drawn towards the others’ as far as its own seeds disagree."
    )
