"""Why a hypothesis is inconclusive, and what would decide it."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from hypotest.analysis.look import Judgement
from hypotest.plan.reading.sections import MOST_SEEDS
from hypotest.spec.analysis import Analysis
from hypotest.spec.wording import plain
from hypotest.stats.decision import Decision
from hypotest.stats.evidence import Case, Evidence, meets
from hypotest.stats.samples import Sample
from hypotest.stats.search import least


def reasons_for(judgement: Judgement, analysis: Analysis) -> Iterator[str]:
    weighed = judgement.weighed
    for index, pair in weighed.paired.items():
        comparison, sample = weighed.claim.comparisons[index], pair.sample
        if not sample.errors and any(sample.side_of(link.boundary) == 0 for link in comparison.links):
            yield f'In "{comparison.label}" all differences are equal and lie on the boundary.'
    yield why_inconclusive(judgement.case, judgement.decision, analysis)
    if _held_back_by_skew(judgement.case, judgement.decision, analysis) and not analysis.folds:
        yield _what_would_decide(judgement)


def why_inconclusive(case: Case, decision: Decision, analysis: Analysis) -> str:
    if held_back := _held_back_by_skew(case, decision, analysis):
        name, p, p_skew = held_back
        return (
            f"Only the allowance for skew leaves it undecided: the {name} has a corrected p {_told(p)} without "
            f"it, and of {plain(p_skew, 3)} with it."
        )
    for name, evidence, p_adjusted, p_skew in _sides(case, decision):
        credible = evidence.posterior >= analysis.posterior
        if p_skew < analysis.alpha:
            return f"Only the frequentist analysis of the {name} was met: its posterior probability falls short."
        if p_adjusted < analysis.alpha:
            return f"The {name} met neither analysis: its p is below alpha only without the allowance for skew."
        if np.isnan(evidence.posterior) and evidence.p < 1:
            return (
                f"All differences are equal and lie on the side of the {name}, so p decides alone, and they are too "
                f"few: its corrected p is {p_skew:.3g}."
            )
        if evidence.p < analysis.alpha:
            met = (
                f"Only the Bayesian analysis of the {name} was met" if credible else f"The {name} met neither analysis"
            )
            return (
                f"{met}: its p is below alpha before the correction for {decision.family_size} hypotheses, not after."
            )
        if credible:
            return f"Only the Bayesian analysis of the {name} was met: its p is not below alpha."
    return "Neither the prediction nor its negation met either analysis."


def _held_back_by_skew(case: Case, decision: Decision, analysis: Analysis) -> tuple[str, float, float] | None:
    """The side that would be met under symmetry, with its corrected p and p_skew."""
    sides = _sides(case, decision)
    return next(((name, p, p_skew) for name, own, p, p_skew in sides if meets(p, own.posterior, analysis)), None)


def _told(p: float) -> str:
    return "below 0.001" if p < 0.001 else f"of {plain(p, 2)}"


def _sides(case: Case, decision: Decision) -> Iterator[tuple[str, Evidence, float, float]]:
    yield "prediction", case.support, float(decision.p_adjusted), float(decision.p_skew_adjusted)
    yield "negation", case.negation, float(decision.p_negation_adjusted), float(decision.p_negation_skew_adjusted)


def _what_would_decide(judgement: Judgement) -> str:
    """The least number of seeds at which the means, spreads and skewness as they are would give a verdict."""
    paired = judgement.weighed.paired
    growing = {index: pair.sample for index, pair in paired.items() if not pair.is_one_network}
    analysis = next(iter(paired.values())).analysis
    unit, noun = analysis.unit, "seeds" if analysis.paired else "runs in the smallest set"

    def is_decided(n: int) -> bool:
        grown = {index: _grown(sample, n) for index, sample in growing.items() if sample.n < n}
        return bool(grown) and judgement.supposing(grown).verdict != "inconclusive"

    if growing and unit == "seed" and (seeds := least(is_decided, MOST_SEEDS)):
        return f"If the differences stay as they are, a study of about {seeds:,} {noun} would decide it."
    if unit == "class" or not any(pair.examples or unit == "example" for pair in paired.values()):
        return "More differences are needed to decide it."
    return "That takes more examples; more seeds would not decide it."


def _grown(sample: Sample, n: int) -> Sample:
    own, factor = sample.parts[0], n / sample.n
    part = own._replace(errors=own.errors / math.sqrt(factor), df=(own.df + 1) * factor - 1, units=n)
    parts = part._replace(size=own.size * factor), *sample.parts[1:]
    return dataclasses.replace(sample, n=n, parts=parts, values=None)
