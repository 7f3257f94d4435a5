"""The section of each hypothesis, or of a sweep of them: its statements, verdict, evidence and notes."""

import dataclasses
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from hypotest.analysis.results import ComparisonResult, HypothesisResult
from hypotest.plan.design import Claim
from hypotest.reporting import notes, sentences
from hypotest.reporting.blocks import (
    Block,
    badge,
    beside,
    bullets,
    caption,
    facts,
    faint,
    figure,
    heading,
    lines,
    paragraph,
    strong,
    table,
    together,
)
from hypotest.reporting.context import Context
from hypotest.reporting.figures.forest import Scale, landmarks
from hypotest.reporting.figures.heads import Head, Tile, head_in, head_map
from hypotest.reporting.grouping import grouped
from hypotest.reporting.numbers import estimate, p_value, probability, settled, size
from hypotest.reporting.tested import Tested
from hypotest.spec.analysis import Analysis
from hypotest.spec.wording import Inline, code, counted, family_of, listing, plain

MOST_BESIDE = 4
"""With more reasons than this, a hypothesis has no figure beside its text."""


class Member(NamedTuple):
    result: HypothesisResult
    claim: Claim


def hypotheses_section(context: Context) -> Iterator[Block]:
    analysis, catalog, tested = context.verdicts.analysis, context.design.catalog, Tested(context)
    members = itertools.starmap(Member, zip(context.verdicts, context.design.claims, strict=True))
    yield heading("Hypotheses")
    for name, family in itertools.groupby(members, lambda member: family_of(member.result.name)):
        own = list(family)
        yield from _sweep(name, own, analysis, tested) if own[1:] else _single(own[0], analysis, tested)
        told = {text for member in own for text in catalog.label_notes(member.claim.cells)}
        yield from notes.in_full(notes.notes_on((m.result for m in own), analysis, told), named=len(own) > 1)


def _statements(members: Sequence[Member]) -> Block:
    """What all members share is said once."""

    def each(texts: Iterable[str], style: Callable[[str], Inline] = str) -> Inline:
        alike = list(grouped(zip(members, texts, strict=True), lambda pair: pair[1]))
        whose = (listing((member.result.name for member, _ in own), 6) for own in alike)
        return lines(
            *(
                [faint(f"{names}: ") if alike[1:] else "", style(own[0][1])]
                for names, own in zip(whose, alike, strict=True)
            )
        )

    results, cells = [m.result for m in members], [cell for m in members for cell in m.claim.cells]
    models, measures = (listing(dict.fromkeys(getattr(cell, key) for cell in cells)) for key in ("model", "measure"))
    margins = listing(dict.fromkeys(plain(result.margin) for result in results))
    margin = f", with margin {margins}" if margins != "0" else ""
    prediction = each(("; ".join(result.predict) for result in results), code)
    rows: list[tuple[Inline, Inline]] = [
        ("Null", each(result.null for result in results)),
        ("Alternative", each(result.alternative for result in results)),
        ("Prediction", [prediction, f"{margin}. Measure: {measures}. Model: {models}."]),
    ]
    if clean := dict.fromkeys(found for result in results for found in result.clean):
        rows.append(("Clean accuracy", f"{sentences.clean(dataclasses.replace(results[0], clean=tuple(clean)))}."))
    return facts(rows)


def _single(member: Member, analysis: Analysis, tested: Tested) -> Iterator[Block]:
    result, claim = member
    deciding, comparison = result.comparisons[result.deciding], claim.comparisons[result.deciding]
    text = [paragraph(sentences.verdict_paragraph(result, comparison, analysis))]
    if result.verdict == "invalid":
        text += [bullets(result.reasons), *([caption("The figure supports no claim.")] if deciding.ci else [])]
    else:
        told = sentences.evidence(result, analysis), sentences.stop(result, claim.budget)
        text.append(paragraph(" ".join(filter(None, told))))
        parts = f" {sentences.uncertainty(deciding)}" if deciding.uncertainty else ""
        text.append(caption(f"Left − right is {estimate(deciding)}, from {sentences.levels(deciding)}.{parts}"))
    title = heading(result.name, 2, aside=[faint(f"{result.status}  "), badge(result.verdict)])
    if deciding.estimate is None or len(result.reasons) > MOST_BESIDE:
        yield from (title, _statements([member]), *text)
    else:
        yield together(title, _statements([member]), beside(text, tested.figure(deciding, comparison)))
    if result.verdict != "invalid" and result.comparisons[1:]:
        yield from _head_maps(result, claim)
        yield _comparisons_table(member, analysis, tested)


def _sweep(name: str, members: Sequence[Member], analysis: Analysis, tested: Tested) -> Iterator[Block]:
    title = heading(name, 2, aside=faint(f"a sweep, with {counted(len(members), 'verdict')}"))
    yield together(title, _statements(members)) | {"sticky": True}
    strips, axis = _strips(members, tested)
    is_plain = len({m.result.predict for m in members}) == 1 and not any(m.result.comparisons[1:] for m in members)
    rows: list[list[Inline]] = []
    for result, _ in members:
        posterior = sentences.deciding_posterior(result)
        verdict: Inline = lines(faint(result.status), badge(result.verdict) | {"small": True})
        evidence = [
            p_value(result.deciding_p, analysis.alpha),
            "none" if posterior is None else probability(posterior, analysis.posterior),
        ]
        for index, c in enumerate(result.comparisons):
            label: list[Inline] = [*([result.name] if not index else []), *([] if is_plain else [code(c.label)])]
            numbers = lines(sentences.marked_estimate(result, c), faint(sentences.levels(c)))
            is_deciding = index == result.deciding and result.verdict != "invalid"
            own = evidence if is_deciding else ["", ""]
            rows.append([lines(*label), "" if index else verdict, next(strips), numbers, size(c), *own])
    columns = [("Member", 21), ("Verdict", 13), ("Difference", 19), ("Mean [bounds]", 22), ("n", 5)]
    last: list[list[Inline]] = [["", "", axis, "", "", "", ""]] if axis else []
    yield table([*columns, ("Corrected p", 10), ("Posterior", 8)], [*rows, *last]) | {"tight": True}
    remarks = dict.fromkeys(remark for member in members for remark in sentences.p_remarks(member.result))
    told = "For a refuted member, p and posterior are its negation’s. " * any(
        m.result.verdict == "refuted" for m in members
    )
    told += f"On p: {'; '.join(remarks)}." if remarks else ""
    yield from [caption(told)] if told else ()
    reasons = (
        (result.name, " ".join(filter(None, (*result.reasons, sentences.stop(result, claim.budget)))))
        for result, claim in members
    )
    for alike in grouped((pair for pair in reasons if pair[1]), lambda pair: pair[1]):
        yield caption(strong(f"{listing(name for name, _ in alike)}: "), alike[0][1])
    yield from (
        block for result, claim in members if result.verdict != "invalid" for block in _head_maps(result, claim)
    )


def _strips(members: Sequence[Member], tested: Tested) -> tuple[Iterator[Inline], Block | None]:
    """A strip for each comparison, and their axis. Those of several measures each have a scale of their own."""

    def scale_of(results: Iterable[ComparisonResult]) -> Scale:
        return Scale(x for c in results if c.estimate is not None for x in (*landmarks(c), *tested.dots(c)))

    results = [c for member in members for c in member.result.comparisons]
    measures = {frozenset(cell.measure for cell in c.cells) for member in members for c in member.claim.comparisons}
    shared = scale_of(results) if len(measures) == 1 else None
    strips: Iterator[Inline] = (
        "" if c.estimate is None else (shared or scale_of([c])).comparison(c, tested.dots(c)) for c in results
    )
    return strips, shared.axis() if shared else None


def _comparisons_table(member: Member, analysis: Analysis, tested: Tested) -> Block:
    """Every comparison on one axis, so that the reader sees which one failed."""
    strips, axis = _strips([member], tested)
    rows: list[list[Inline]] = []
    for c, strip in zip(member.result.comparisons, strips, strict=True):
        posterior = c.posterior_probability
        rows.append(
            [
                code(c.label),
                strip,
                sentences.marked_estimate(member.result, c),
                p_value(c.p_skew or c.p or 0, analysis.alpha),
                "none" if posterior is None else probability(posterior, analysis.posterior),
                _outcome(c),
            ]
        )
    columns = [
        ("Comparison", 31),
        ("Difference", 19),
        ("Mean [bounds]", 23),
        ("p with skew" if analysis.skew else "Raw p", 11),
        ("Posterior", 8),
        ("Outcome", 8),
    ]
    if axis:
        rows.append(["", axis, "", "", "", ""])
    return table(columns, rows) | {"tight": True}


def _outcome(result: ComparisonResult) -> Inline:
    shown = _shown_by_bounds(result)
    return "holds" if shown else strong("unclear" if shown is None else "fails")


def _shown_by_bounds(result: ComparisonResult) -> bool | None:
    """Whether the comparison holds or fails, if its bounds show either."""
    ends = [settled(result)[1][:: link.side] for link in result.links]
    holds = [link.side * (near - link.boundary) > 0 for link, (near, _) in zip(result.links, ends, strict=True)]
    fails = [link.side * (far - link.boundary) < 0 for link, (_, far) in zip(result.links, ends, strict=True)]
    enough, refuting = (any, all) if result.relation == "!=" else (all, any)
    return True if enough(holds) else False if refuting(fails) else None


def _head_maps(result: HypothesisResult, claim: Claim) -> Iterator[Block]:
    """The comparisons that differ in one head alone."""
    maps: dict[tuple[str, str], dict[Head, Tile]] = defaultdict(dict)
    for own, comparison in zip(result.comparisons, claim.comparisons, strict=True):
        heads = set(filter(None, (head_in(cell.condition) for cell in comparison.cells)))
        if len(heads) == 1 and own.estimate is not None:
            family = re.sub(r"\[L\d+H\d+\]", "", own.label), comparison.cells[0].measure
            maps[family][heads.pop()] = Tile(own.estimate, _shown_by_bounds(own) is not None)
    for (label, measure), tiles in ((family, tiles) for family, tiles in maps.items() if len(tiles) > 3):
        yield together(
            figure(head_map(tiles, f"difference in {measure}", around_zero=True), f"{label} for each layer and head."),
            caption(code(label), ": left − right. Framed: the comparisons that hold or fail by their bounds."),
        )
