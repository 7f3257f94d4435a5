"""Estimate how many test examples would decide a hypothesis that is inconclusive."""

import dataclasses
import math

from hypotest.analysis.comparison_data import ComparisonData
from hypotest.analysis.look import Judgement
from hypotest.spec.analysis import Verdict
from hypotest.spec.blocks import DEFAULT_BLOCK_COUNT
from hypotest.spec.notes import Note
from hypotest.stats.sample_size import find_min_sample_size
from hypotest.stats.samples import SampleSummary

MAX_ADVISED_EXAMPLES = 1_000_000
"""An effect that needs more examples than this is too close to its threshold for an estimate to mean anything."""


def advise_example_count(judgement: Judgement) -> Note | None:
    """Return a note on how many examples would give a verdict, if the mean and the spread stayed the same.

    The result is None under the sign test, if the examples add no uncertainty, or if more examples alone would not
    decide a study of several seeds.
    """
    tested_hypothesis = judgement.tested
    data_by_index = tested_hypothesis.data_by_comparison  # The keys are the indices of the hypothesis's comparisons.
    example_counts = {index: count for index, data in data_by_index.items() if (count := _count_examples(data))}
    if not example_counts or judgement.rule.options.test == "sign":
        return None

    def find_verdict_with(n_examples: int) -> Verdict:
        extrapolated = {
            index: _extrapolate(data_by_index[index].sample, n_examples / count)
            for index, count in example_counts.items()
            if count < n_examples
        }
        # Decide the hypothesis again, with the extrapolated samples in place of the measured ones.
        return judgement.decide_with(extrapolated).verdict if extrapolated else "inconclusive"

    needed = find_min_sample_size(
        lambda n_examples: find_verdict_with(n_examples) != "inconclusive",
        max_size=MAX_ADVISED_EXAMPLES,
        min_size=min(example_counts.values()),
    )
    if needed:
        outcome = "support" if find_verdict_with(needed) == "supported" else "refute"
        rounding_step = 10 ** max(0, len(str(needed)) - 2)  # Two significant digits are all that the estimate has.
        rounded_up = math.ceil(needed / rounding_step) * rounding_step
        text = f"About {rounded_up:,} test examples with the same mean and spread would {outcome} it."
        return Note("more_examples_needed", text)
    # If each run group has a single difference, nothing shows how seeds vary, and only the examples add uncertainty.
    if all(data.has_one_difference_per_run_group for data in data_by_index.values()):
        return Note(
            "too_close_to_decide",
            f"Even {MAX_ADVISED_EXAMPLES:,} test examples with the same mean and spread would not decide it; that "
            "takes a different margin.",
        )
    return None


def _count_examples(data: ComparisonData) -> int | None:
    """Return the number of examples behind a comparison, or None if they add nothing to its uncertainty."""
    if data.analysis.unit == "example":
        return data.sample.n
    return data.example_variation.n_examples if data.example_variation else None


def _extrapolate(sample: SampleSummary, factor: float) -> SampleSummary:
    """Return the summary that `factor` times as many examples would give, with the same seeds."""
    *seed_components, example_component = sample.components
    # The skew allowance treats the examples as at most `DEFAULT_BLOCK_COUNT` equal blocks, whose means become less
    # skewed as the blocks grow.
    n_blocks = min(float(example_component.n_units) * factor, DEFAULT_BLOCK_COUNT)
    growth_of_blocks = factor * float(example_component.n_units) / n_blocks
    scaled_component = example_component._replace(
        standard_errors=example_component.standard_errors / math.sqrt(factor),
        df=(example_component.df + 1) * factor - 1,
        n_units=n_blocks,
        effective_n=example_component.effective_n * factor,
        skewness=example_component.skewness / math.sqrt(growth_of_blocks),
    )
    rare_allowance = sample.rare_allowance
    scaled_allowance = (
        rare_allowance._replace(n_examples=round(rare_allowance.n_examples * factor)) if rare_allowance else None
    )
    return dataclasses.replace(
        sample,
        n=sample.n if seed_components else round(sample.n * factor),
        components=(*seed_components, scaled_component),
        values=sample.values if seed_components else None,
        rare_allowance=scaled_allowance,
    )
