"""Metrics of generated text: BLEU and chrF by sacrebleu, and the word error rate (WER) by jiwer.

Each is a function of counts that add up over the examples, such as matching n-grams. The texts are therefore processed
only once. The jackknife, which recomputes the metric without each block of examples in turn, just subtracts the counts
of that block. Both libraries are optional, and are imported on first use.
"""

import importlib
from collections.abc import Sequence
from itertools import zip_longest
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hypotest.metrics.means import range_width_if_binary, ratio_result
from hypotest.metrics.result import Blocks, MetricResult, require_examples
from hypotest.spec.errors import InputError

MIN_TEXT_EXAMPLES = 100

References = Sequence[str | Sequence[str]]
"""For each example, its reference text or a list of several."""


def bleu(predictions: Sequence[str], references: References, blocks: ArrayLike) -> MetricResult:
    """Return the BLEU score from 0 to 100, as `sacrebleu.corpus_bleu` does with its default settings."""
    # `force` only turns off a log message about text that looks tokenised.
    scorer = _import_extra("sacrebleu", "bleu").BLEU(force=True)
    return _sacrebleu_result(scorer, predictions, references, blocks, "bleu")


def chrf(predictions: Sequence[str], references: References, blocks: ArrayLike) -> MetricResult:
    """Return the chrF score from 0 to 100, as `sacrebleu.corpus_chrf` does with its default settings."""
    return _sacrebleu_result(_import_extra("sacrebleu", "chrf").CHRF(), predictions, references, blocks, "chrf")


def wer(predictions: Sequence[str], references: Sequence[str], blocks: ArrayLike) -> MetricResult:
    """Return the number of word errors divided by the number of words in the references, as `jiwer.wer` does."""
    require_examples(len(predictions), MIN_TEXT_EXAMPLES, "wer")
    aligned = _import_extra("jiwer", "wer").process_words(list(references), list(predictions))
    errors = np.array([sum(map(_count_errors, chunks)) for chunks in aligned.alignments], dtype=np.float64)
    words = np.array([len(reference) for reference in aligned.references], dtype=np.float64)
    if not words.any():
        raise InputError(
            "wer is undefined, because all references are empty.",
            "Check that the references are read from the right column.",
            code="constant_labels",
        )
    # `rare_change` sets the allowance for rare examples: it is how far the WER would move if all examples were of a
    # type that the test set missed. It is 1 if every example's error rate is 0 or 1, and otherwise 0 (no allowance).
    example_error_rates = errors[words > 0] / words[words > 0]
    rare_change = range_width_if_binary(example_error_rates, value_range=(0, 1))
    return ratio_result(errors, words, Blocks(blocks), rare_change=rare_change)


def _count_errors(chunk: Any) -> int:
    """Return the number of substitutions, deletions or insertions in one piece of jiwer's alignment."""
    if chunk.type == "equal":
        return 0
    return int(max(chunk.ref_end_idx - chunk.ref_start_idx, chunk.hyp_end_idx - chunk.hyp_start_idx))


def _sacrebleu_result(
    scorer: Any, predictions: Sequence[str], references: References, blocks: ArrayLike, metric: str
) -> MetricResult:
    require_examples(len(predictions), MIN_TEXT_EXAMPLES, metric)
    example_blocks = Blocks(blocks)
    # sacrebleu takes all first references, then all second ones, and so on, with None where an example has fewer.
    streams = list(zip_longest(*([texts] if isinstance(texts, str) else texts for texts in references)))
    # These two methods are not public, but sacrebleu's own significance tests are built on them.
    counts = np.array(scorer._extract_corpus_statistics(list(predictions), streams))

    def score(total_counts: ArrayLike) -> float:
        return float(scorer._compute_score_from_stats(np.asarray(total_counts).tolist()).score)

    counts_without_block = np.stack([example_blocks.leave_one_out_sums(column) for column in counts.T], axis=1)
    leave_one_out = np.array([score(row) for row in counts_without_block])
    # The numbers of blocks and of examples are stored with the result, because a small sample gives weaker evidence.
    sample_limits = example_blocks.limits()
    return example_blocks.jackknife_result(score(counts.sum(axis=0)), leave_one_out, sample_limits)


def _import_extra(library: str, metric: str) -> ModuleType:
    try:
        return importlib.import_module(library)
    except ImportError as error:
        raise InputError(
            f'the metric "{metric}" needs the library {library}, which could not be imported: {error}.',
            f'Install it with "pip install {library}".',
            code="missing_library",
        ) from None
