"""Describe in words the decision rule, the statistical analysis, and the scope of the verdicts.

The scope of a verdict is the population that it generalizes to, such as new seeds, new examples, or both. The
report's text calls each one-sided test of a comparison a "link".
"""

from collections.abc import Iterator

from hypotest.analysis.interpretation import Population, get_population
from hypotest.analysis.results import HypothesisResult, Verdicts
from hypotest.spec.analysis import MAX_LOOKS, AnalysisOptions
from hypotest.spec.formatting import format_list, format_number
from hypotest.stats.paired_tests import PAIRED_TESTS

CORRECTION_NAMES = {"holm": "Holm’s correction", "bonferroni": "Bonferroni’s correction", "none": "no correction"}
_SPENDING_NAMES = {"pocock": "Pocock’s boundary", "obrien_fleming": "O’Brien and Fleming’s boundary"}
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


def describe_test(analysis: AnalysisOptions) -> str:
    """Return the name of the statistical test that the plan uses."""
    if analysis.folds:
        return f"t test with Nadeau and Bengio’s correction for {analysis.folds} folds"
    return PAIRED_TESTS[analysis.test].title if analysis.paired else "Welch t test"


def describe_decision_rule(analysis: AnalysisOptions) -> str:
    """Return a paragraph that says what n counts and when each of the four verdicts is given."""
    if analysis.folds:
        seed_sentence = "n counts folds."
    elif analysis.paired:
        seed_sentence = "n counts seeds."
    else:
        seed_sentence = "n counts runs."
    unit_sentences = {
        "seed": seed_sentence,
        "example": "Each example gives one difference; n counts examples.",
        "class": "Each class gives one difference; n counts classes.",
    }
    skew = "an allowance for skew" if analysis.skew == "auto" else f"an allowance for a skewness of {analysis.skew:g}"
    adjustments = [skew] if analysis.skew else []
    adjustments.append(CORRECTION_NAMES[analysis.correction])
    looks_sentence = (
        f" The plan has looks at {format_list(analysis.looks, MAX_LOOKS)} seeds, and ends with all. α is spread by "
        f"{_SPENDING_NAMES[analysis.spending]}."
    )
    return (
        f"{unit_sentences[analysis.unit]} Supported: "
        f"a one-sided {describe_test(analysis)} gives p below {format_number(analysis.alpha)} "
        f"with {' and '.join(adjustments)}, and the posterior probability reaches {format_number(analysis.posterior)}. "
        "Refuted: the same holds for the negation. Inconclusive: neither. Invalid: a control failed, a trial is "
        f"missing, or a flaw could have produced the verdict.{looks_sentence if analysis.looks else ''}"
    )


def describe_decision_rule_briefly(analysis: AnalysisOptions) -> str:
    """Return a one-sentence version of the decision rule, for a first page that is short of space."""
    return (
        f"A one-sided {describe_test(analysis)} at α = {format_number(analysis.alpha)}, with "
        f"{CORRECTION_NAMES[analysis.correction]}, and a posterior of {format_number(analysis.posterior)}; "
        "see the appendix."
    )


def describe_scopes(verdicts: Verdicts) -> str:
    """Describe what the verdicts generalize to. If the scope differs between hypotheses, name them."""
    names_by_scope: dict[str, list[str]] = {}
    for hypothesis in verdicts:
        for scope in dict.fromkeys(_scope_keys(hypothesis, verdicts.analysis)):
            names_by_scope.setdefault(_SCOPES[scope], []).append(hypothesis.name)
    descriptions = (
        f"{scope} ({format_list(names, 4)})" if len(names_by_scope) > 1 else scope
        for scope, names in names_by_scope.items()
    )
    return " ".join(f"{text[0].upper()}{text[1:]}." for text in descriptions)


def describe_scopes_briefly(verdicts: Verdicts) -> dict[str, str]:
    """Return a few words on the scope of each hypothesis, by name. All are empty if the scopes do not differ."""
    scope_by_name = {
        hypothesis.name: "; ".join(
            dict.fromkeys(_BRIEF_SCOPES[key] for key in _scope_keys(hypothesis, verdicts.analysis))
        )
        for hypothesis in verdicts
    }
    distinct_scopes = set(scope_by_name.values()) - {""}
    return scope_by_name if len(distinct_scopes) > 1 else dict.fromkeys(scope_by_name, "")


def _scope_keys(hypothesis: HypothesisResult, analysis: AnalysisOptions) -> Iterator[Population]:
    """Yield the key into `_SCOPES` for each measured comparison of the hypothesis."""
    for comparison in hypothesis.comparisons:
        if comparison.estimate is not None:
            yield get_population(comparison, analysis)


def describe_analysis(analysis: AnalysisOptions) -> str:
    """Return the paragraph that describes the statistical methods in full."""
    pairing = f"Trials pair by {'fold' if analysis.folds else analysis.unit}."
    if not analysis.paired:
        pairing = "Separate sets of runs are compared without pairing; terms of the same runs pair by seed."
    sentences = [
        f"{pairing} Each prediction reduces to one-sided links, each with a boundary set by the margin. A link gets a "
        f"{describe_test(analysis)} and a posterior probability under the JZS model: normal differences, a Cauchy(0, "
        f"{format_number(analysis.prior_scale, 4)}) prior on the standardised distance from the boundary, "
        "and Jeffreys’ prior "
        "on the spread, integrated numerically."
    ]
    if analysis.examples == "sampled" and analysis.unit == "seed":
        sentences.append(
            "Where trials have scores for their examples, those are summed in blocks, and the variance "
            "between blocks is a second part of the uncertainty, with its own degrees of freedom."
        )
    if analysis.skew:
        skewness = (
            "2 up to five differences, and from 1 to 3 by their own skewness beyond"
            if analysis.skew == "auto"
            else f"{analysis.skew:g}"
        )
        sentences.append(
            "A verdict also needs the p of gamma distributed differences whose long tail lies against it, with a "
            f"skewness of {skewness}. For scores of 0 or 1, that p allows for examples too rare to have shown."
        )
    sentences.append(
        "A prediction has the largest p and smallest posterior of its links. Its negation has the smallest reversed p "
        "times the number of links, and that link’s posterior."
    )
    if analysis.looks:
        sentences.append(
            f"Each p is then made sequential by {_SPENDING_NAMES[analysis.spending]}. A verdict is final at its look."
        )
    sentences.append(
        f"With {CORRECTION_NAMES[analysis.correction]}, predictions and negations form a family each. "
        "Invalid hypotheses "
        "count as p = 1, and so do confirmatory ones that were later dropped or altered. A bound is the boundary at "
        "which a link would just meet all of this. Differences that agree but for round-off are equal. The Student-t "
        "and hierarchical models are sampled with PyMC and never decide a verdict."
    )
    return " ".join(sentences)


def describe_error_rate(analysis: AnalysisOptions) -> str:
    """Return a caveat on the assumptions under which the false positive rate stays at alpha."""
    if analysis.skew:
        return (
            "The error rate is held at α for differences that are no more skewed than the allowance. No test sees a "
            "failure that no seed showed, such as a run that collapses one time in ten."
        )
    return (
        "The error rate is held at α for normal differences. Skewed ones raise it: at α = 0.05, exponential "
        "differences give about 12% for one link, and more over several. Look at the plots."
    )
