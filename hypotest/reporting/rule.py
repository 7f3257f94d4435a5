"""The decision rule, and what its verdicts are about, in words."""

from collections.abc import Iterator

from hypotest.analysis.results import ComparisonResult, HypothesisResult, Verdicts
from hypotest.spec.analysis import MOST_LOOKS, Analysis
from hypotest.spec.wording import listing, plain
from hypotest.stats.paired_tests import TESTS

CORRECTIONS = {"holm": "Holm’s correction", "bonferroni": "Bonferroni’s correction", "none": "no correction"}
_SPENDING = {"pocock": "Pocock’s boundary", "obrien_fleming": "O’Brien and Fleming’s boundary"}
_SCOPES = {
    "both": "new seeds, scored on new examples like the test set’s",
    "examples": "these very networks, on new examples like the test set’s; not other training runs",
    "classes": "these very networks, on new classes like theirs; not other training runs",
    "folds": "new training and test data like the cross-validation’s",
    "seeds": "new seeds, on this test set only: the choice of examples is not in the bounds",
}
_BRIEF_SCOPES = {
    "both": "new seeds and examples",
    "examples": "these networks only",
    "classes": "these networks, new classes",
    "folds": "new folds",
    "seeds": "this test set only",
}


def name_of_test(analysis: Analysis) -> str:
    if analysis.folds:
        return f"t test with Nadeau and Bengio’s correction for {analysis.folds} folds"
    return TESTS[analysis.test].title if analysis.paired else "Welch t test"


def decision_rule(analysis: Analysis) -> str:
    unit = {
        "seed": "n counts folds." if analysis.folds else "n counts seeds." if analysis.paired else "n counts runs.",
        "example": "Each example gives one difference; n counts examples.",
        "class": "Each class gives one difference; n counts classes.",
    }
    skew = "an allowance for skew" if analysis.skew == "auto" else f"an allowance for a skewness of {analysis.skew:g}"
    adjustments = [*([skew] if analysis.skew else []), CORRECTIONS[analysis.correction]]
    looks = (
        f" The plan has looks at {listing(analysis.looks, MOST_LOOKS)} seeds, and ends with all. α is spread by "
        f"{_SPENDING[analysis.spending]}."
    )
    return (
        f"{unit[analysis.unit]} Supported: a one-sided {name_of_test(analysis)} gives p below {plain(analysis.alpha)} "
        f"with {' and '.join(adjustments)}, and the posterior probability reaches {plain(analysis.posterior)}. "
        "Refuted: the same holds for the negation. Inconclusive: neither. Invalid: a control failed, a trial is "
        f"missing, or a flaw could have produced the verdict.{looks if analysis.looks else ''}"
    )


def brief_rule(analysis: Analysis) -> str:
    return (
        f"A one-sided {name_of_test(analysis)} at α = {plain(analysis.alpha)}, with "
        f"{CORRECTIONS[analysis.correction]}, and a posterior of {plain(analysis.posterior)}; see the appendix."
    )


def scopes(verdicts: Verdicts) -> str:
    """What the verdicts are about, with the hypotheses named if that differs among them."""
    found: dict[str, list[str]] = {}
    for hypothesis in verdicts:
        for scope in dict.fromkeys(_scopes(hypothesis, verdicts.analysis)):
            found.setdefault(_SCOPES[scope], []).append(hypothesis.name)
    told = (f"{scope} ({listing(names, 4)})" if len(found) > 1 else scope for scope, names in found.items())
    return " ".join(f"{text[0].upper()}{text[1:]}." for text in told)


def brief_scopes(verdicts: Verdicts) -> dict[str, str]:
    """What each hypothesis is about, in a few words. They are empty if all are about the same."""
    found = {
        h.name: "; ".join(dict.fromkeys(_BRIEF_SCOPES[s] for s in _scopes(h, verdicts.analysis))) for h in verdicts
    }
    return found if len(set(found.values()) - {""}) > 1 else dict.fromkeys(found, "")


def _scopes(hypothesis: HypothesisResult, analysis: Analysis) -> Iterator[str]:
    def scope(comparison: ComparisonResult) -> str:
        if analysis.unit != "seed":
            return "examples" if analysis.unit == "example" else "classes"
        if comparison.uncertainty:
            return "examples" if comparison.uncertainty.seeds is None else "both"
        return "folds" if analysis.folds else "seeds"

    return (scope(comparison) for comparison in hypothesis.comparisons if comparison.estimate is not None)


def analysis_text(analysis: Analysis) -> str:
    pairing = f"Trials pair by {'fold' if analysis.folds else analysis.unit}."
    if not analysis.paired:
        pairing = "Separate sets of runs are compared without pairing; terms of the same runs pair by seed."
    sentences = [
        f"{pairing} Each prediction reduces to one-sided links, each with a boundary set by the margin. A link gets a "
        f"{name_of_test(analysis)} and a posterior probability under the JZS model: normal differences, a Cauchy(0, "
        f"{plain(analysis.prior_scale, 4)}) prior on the standardised distance from the boundary, and Jeffreys’ prior "
        "on the spread, integrated numerically."
    ]
    if analysis.examples == "sampled" and analysis.unit == "seed":
        sentences.append(
            "Where trials have scores for their examples, those are summed in blocks, and the variance "
            "between blocks is a second part of the uncertainty, with its own degrees of freedom."
        )
    if analysis.skew:
        size = (
            "2 up to five differences, and from 1 to 3 by their own skewness beyond"
            if analysis.skew == "auto"
            else f"{analysis.skew:g}"
        )
        sentences.append(
            "A verdict also needs the p of gamma distributed differences whose long tail lies against it, with a "
            f"skewness of {size}. For scores of 0 or 1, that p allows for examples too rare to have shown."
        )
    sentences.append(
        "A prediction has the largest p and smallest posterior of its links. Its negation has the smallest reversed p "
        "times the number of links, and that link’s posterior."
    )
    if analysis.looks:
        sentences.append(
            f"Each p is then made sequential by {_SPENDING[analysis.spending]}. A verdict is final at its look."
        )
    sentences.append(
        f"With {CORRECTIONS[analysis.correction]}, predictions and negations form a family each. Invalid hypotheses "
        "count as p = 1, and so do confirmatory ones that were later dropped or altered. A bound is the boundary at "
        "which a link would just meet all of this. Differences that agree but for round-off are equal. The Student-t "
        "and hierarchical models are sampled with PyMC and never decide a verdict."
    )
    return " ".join(sentences)


def error_rate(analysis: Analysis) -> str:
    if analysis.skew:
        return (
            "The error rate is held at α for differences that are no more skewed than the allowance. No test sees a "
            "failure that no seed showed, such as a run that collapses one time in ten."
        )
    return (
        "The error rate is held at α for normal differences. Skewed ones raise it: at α = 0.05, exponential "
        "differences give about 12% for one link, and more over several. Look at the plots."
    )
