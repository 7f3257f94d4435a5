"""Run many conditions on one network, sharing computation between them and bounding memory use.

A shared pass goes through a split once and computes the outputs of several conditions. Conditions can share a pass if
they agree in all steps that change the inputs or the network's modules. For example, suppose that two conditions both
add fog to the images, and then swap in different statistics. The fog step is their shared *prefix*, so the images are
corrupted only once for both.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from hypotest.lab.conditions import apply_condition, with_access_to_other_conditions
from hypotest.lab.conditions.base import StatisticsProvider, StepContext
from hypotest.lab.data.splits import select_split
from hypotest.lab.intervened_model import IntervenedModel, compute_outputs
from hypotest.lab.measures.base import build_scorer
from hypotest.lab.passes.ablations import Scorer
from hypotest.lab.substitutions import NormStatistics
from hypotest.lab.token_scores import compute_token_scores, get_scored_tokens
from hypotest.spec.conditions import Condition, condition_from_steps, steps
from hypotest.spec.conditions.base import Step
from hypotest.spec.conditions.statistics import StatisticsRequest
from hypotest.spec.conditions.swap import Swap
from hypotest.spec.measures.base import Measure

MAX_CONDITIONS_PER_PASS = 64
MAX_PASS_BYTES = 2**27
"""The most bytes that the outputs and normalisation statistics of the conditions of one pass may take together."""

SplitsByCondition = Mapping[Condition, Collection[str]]
"""Maps each condition to the splits whose outputs are needed."""

ConditionScope = Callable[[Sequence[Condition]], AbstractContextManager[object]]
"""Returns a context manager to put around the work on the given conditions, such as one that names them in errors."""

_FLOAT32_BYTES = 4
_INT64_BYTES = 8
_ASSUMED_SCORES_PER_EXAMPLE = 8
"""A rough number of scores that are kept for each example, to estimate memory use when the outputs are not kept."""


def run_conditions(
    unmodified_model: IntervenedModel,
    splits_by_condition: SplitsByCondition,
    context: StepContext,
    condition_scope: ConditionScope = lambda _: nullcontext(),
    measures: Mapping[Condition, Sequence[Measure]] | None = None,
) -> Iterator[tuple[Condition, IntervenedModel]]:
    """Apply each condition to a network, and compute its outputs.

    Args:
        unmodified_model: The network before any step is applied.
        splits_by_condition: The conditions, each with the splits whose outputs are needed.
        context: What the steps need in order to be applied.
        condition_scope: Called with the conditions that each piece of work is for. The work runs in the context
            that it returns.
        measures: For some conditions, all the measures that will be taken. If each of them scores examples one at a
            time, only the scores may be kept instead of the outputs.

    Yields:
        Each condition with its intervened model, whose outputs or scores are already computed.
    """
    measures_scored_per_batch = {}
    # Some measures of a language model need the scores of particular tokens, such as those of an answer, which its
    # ordinary outputs lack. `scored_tokens` says which tokens, and `compute_token_scores` scores them in extra passes.
    # The keys here are pairs (split, scored tokens), so that conditions which need the same scores share those passes.
    conditions_by_scored_tokens = defaultdict(set)
    for condition, all_measures in (measures or {}).items():
        measures_of_outputs = []
        for measure in all_measures:
            scored_tokens = get_scored_tokens(measure, unmodified_model.data)
            if scored_tokens:
                conditions_by_scored_tokens[measure.split, scored_tokens].add(condition)
            else:
                measures_of_outputs.append(measure)
        can_score_per_batch = all(measure.scores_examples_independently for measure in measures_of_outputs)
        if can_score_per_batch and _should_score_per_batch(condition, unmodified_model):
            measures_scored_per_batch[condition] = measures_of_outputs

    # This lets activation patching and the KL divergence run the same network under the condition that they refer to.
    unmodified_model = with_access_to_other_conditions(unmodified_model, context)
    conditions_by_prefix = defaultdict(list)
    for condition in splits_by_condition:
        conditions_by_prefix[_shared_prefix(condition)].append(condition)

    for prefix, conditions in conditions_by_prefix.items():
        with condition_scope(conditions):
            model_after_prefix = apply_condition(condition_from_steps(prefix), unmodified_model, context)
        for shared_pass in _split_into_passes(
            model_after_prefix, conditions, splits_by_condition, measures_scored_per_batch
        ):
            statistics_cache = _StatisticsCache(context.get_statistics) if context.get_statistics else None
            pass_context = replace(context, get_statistics=statistics_cache)
            models = {}
            for condition in shared_pass:
                with condition_scope([condition]):
                    models[condition] = apply_condition(
                        condition, model_after_prefix, pass_context, n_steps_applied=len(prefix)
                    )
            splits = dict.fromkeys(split for condition in shared_pass for split in splits_by_condition[condition])
            for split in splits:
                conditions_on_split = [
                    condition for condition in shared_pass if split in splits_by_condition[condition]
                ]
                with condition_scope(conditions_on_split):
                    scorers = {
                        models[condition]: _scorers_for(
                            models[condition], measures_scored_per_batch[condition], split, context
                        )
                        for condition in conditions_on_split
                        if condition in measures_scored_per_batch
                    }
                    # An empty dict of scorers means that only token scores are needed, which are computed below. A
                    # model that is not in `scorers` at all keeps its outputs.
                    split_models = [models[each] for each in conditions_on_split if scorers.get(models[each]) != {}]
                    compute_outputs(split_models, split, context.on_progress, scorers)
                    del scorers, split_models  # Release the memory before yielding.
            for (split, scored_tokens), scored_conditions in conditions_by_scored_tokens.items():
                conditions_on_split = [condition for condition in shared_pass if condition in scored_conditions]
                if conditions_on_split:
                    with condition_scope(conditions_on_split):
                        compute_token_scores(
                            [models[each] for each in conditions_on_split], split, scored_tokens, context.on_progress
                        )
            for condition in shared_pass:
                yield condition, models.pop(condition)


def _scorers_for(
    intervened_model: IntervenedModel, measures: Sequence[Measure], split: str, context: StepContext
) -> dict[Hashable, Scorer]:
    """Return a scoring function for each of the measures that are taken on `split`."""
    return {
        measure: build_scorer(measure, intervened_model, context.on_progress)
        for measure in measures
        if measure.split == split
    }


def _should_score_per_batch(condition: Condition, unmodified_model: IntervenedModel) -> bool:
    """Return whether to score each batch as soon as it is computed, instead of keeping the outputs.

    This is done for ablations, and for language models and segmentation, whose outputs would fill the memory.
    """
    data = unmodified_model.data
    labels_are_tokens = data.vocabulary_size > 0
    has_large_outputs = labels_are_tokens or data.target_type.is_per_pixel
    return has_large_outputs or any(step.modified_part == "activations" for step in steps(condition))


def _shared_prefix(condition: Condition) -> tuple[Step, ...]:
    """Return the condition's steps up to the last one that changes the inputs or the network's modules.

    The remaining steps replace only statistics, activations or outputs, which may differ within one shared pass.
    """
    prefix = list(steps(condition))
    while prefix and prefix[-1].modified_part in ("statistics", "outputs", "activations"):
        prefix.pop()
    return tuple(prefix)


def _split_into_passes(
    model_after_prefix: IntervenedModel,
    conditions: Sequence[Condition],
    splits_by_condition: SplitsByCondition,
    conditions_scored_per_batch: Container[Condition],
) -> Iterator[list[Condition]]:
    """Yield groups of conditions that stay within `MAX_CONDITIONS_PER_PASS` and `MAX_PASS_BYTES`."""
    network = model_after_prefix.network
    split_size = functools.cache(lambda split: len(select_split(model_after_prefix.data, split)))
    # A swap's statistics have one row for each class, or a single row. A row has a float32 mean and variance for each
    # channel of each norm layer.
    n_channels = sum(network.norm_layers.get_statistic(name, "mean").numel() for name in network.norm_layer_names)
    row_bytes = 2 * _FLOAT32_BYTES * n_channels
    data = model_after_prefix.data
    outputs_per_example = network.n_outputs * (math.prod(data.shape[1:]) if data.target_type.is_per_pixel else 1)
    shared_pass: list[Condition] = []
    # The memory that the current pass needs. Outputs are listed under their condition. Statistics are listed under
    # their `StatisticsRequest`, so that they are counted once if several conditions request the same ones.
    pass_bytes: dict[object, int] = {}
    for condition in conditions:
        requests = [step.statistics_request for step in steps(condition) if isinstance(step, Swap)]
        condition_bytes: dict[object, int] = {}
        for request in requests:
            n_rows = len(data.classes) if request.per_class else 1
            condition_bytes[request] = row_bytes * n_rows
        n_examples = sum(map(split_size, splits_by_condition[condition]))
        # Each example takes its float32 outputs (or a few scores), and for each swap an int64 that says which
        # row of the statistics it gets.
        floats_per_example = (
            _ASSUMED_SCORES_PER_EXAMPLE if condition in conditions_scored_per_batch else outputs_per_example
        )
        condition_bytes[condition] = n_examples * (_FLOAT32_BYTES * floats_per_example + _INT64_BYTES * len(requests))

        added_bytes = sum(size for key, size in condition_bytes.items() if key not in pass_bytes)
        # The largest set of statistics is not counted, so that conditions can share it however large it is.
        largest_statistics_bytes = max(
            (size for key, size in pass_bytes.items() if isinstance(key, StatisticsRequest)), default=0
        )
        is_too_large = sum(pass_bytes.values()) - largest_statistics_bytes + added_bytes > MAX_PASS_BYTES
        if shared_pass and (len(shared_pass) == MAX_CONDITIONS_PER_PASS or is_too_large):
            yield shared_pass
            shared_pass = []
            pass_bytes = {}
        shared_pass.append(condition)
        pass_bytes |= condition_bytes
    yield shared_pass


class _StatisticsCache:
    """Returns the same tensor objects whenever the same normalisation statistics are requested.

    `hypotest.lab.passes` compares tensors by identity to tell that two conditions use the same statistics in a layer.
    """

    def __init__(self, get_statistics: StatisticsProvider) -> None:
        self._get_statistics = get_statistics
        self._cache: dict[object, NormStatistics] = {}

    def __call__(
        self, intervened_model: IntervenedModel, request: StatisticsRequest, earlier_steps: tuple[Step, ...]
    ) -> NormStatistics:
        if (request, earlier_steps) not in self._cache:
            self._cache[request, earlier_steps] = self._get_statistics(intervened_model, request, earlier_steps)
        return self._cache[request, earlier_steps]
