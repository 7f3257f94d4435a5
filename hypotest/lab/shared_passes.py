"""Run many conditions on one network, sharing computation between them and bounding memory use.

A shared pass goes through a split once and computes the outputs of several conditions. Conditions can share a pass if
they agree in all steps that change the network or its inputs.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from hypotest.lab.conditions import apply_condition, with_condition_lookup
from hypotest.lab.conditions.base import StatisticsProvider, StepContext
from hypotest.lab.data.splits import select_split
from hypotest.lab.intervened_model import IntervenedModel, compute_outputs
from hypotest.lab.measures.base import build_scorer
from hypotest.lab.passes.ablations import Scorer
from hypotest.lab.substitutions import NormStatistics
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
"""Returns a context manager that encloses the work done for the given conditions."""


def run_conditions(
    unmodified: IntervenedModel,
    splits_by_condition: SplitsByCondition,
    context: StepContext,
    scope: ConditionScope = lambda _: nullcontext(),
    measures: Mapping[Condition, Sequence[Measure]] | None = None,
) -> Iterator[tuple[Condition, IntervenedModel]]:
    """Apply each condition to a network, and compute its outputs.

    Args:
        unmodified: The network before any step is applied.
        splits_by_condition: The conditions, each with the splits whose outputs are needed.
        context: What the steps need in order to be applied.
        scope: Called with the conditions that each piece of work is for. The work runs in the context that it returns.
        measures: For some conditions, all the measures that will be taken. If each of them scores examples one at a
            time, only the scores may be kept instead of the outputs.

    Yields:
        Each condition with its intervened model, whose outputs or scores are already computed.
    """
    measures_scored_per_batch = {}
    for condition, condition_measures in (measures or {}).items():
        if all(measure.scores_each_output for measure in condition_measures) and _should_score_per_batch(
            condition, unmodified
        ):
            measures_scored_per_batch[condition] = condition_measures

    # This lets activation patching and the KL divergence run the same network under the condition that they refer to.
    unmodified = with_condition_lookup(unmodified, context)
    conditions_by_prefix = defaultdict(list)
    for condition in splits_by_condition:
        conditions_by_prefix[_shared_prefix(condition)].append(condition)

    for prefix, conditions in conditions_by_prefix.items():
        with scope(conditions):
            base = apply_condition(condition_from_steps(prefix), unmodified, context)
        for shared_pass in _split_into_passes(base, conditions, splits_by_condition, measures_scored_per_batch):
            statistics_cache = _StatisticsCache(context.get_statistics) if context.get_statistics else None
            pass_context = replace(context, get_statistics=statistics_cache)
            models = {}
            for condition in shared_pass:
                with scope([condition]):
                    models[condition] = apply_condition(condition, base, pass_context, done=len(prefix))
            for split in dict.fromkeys(split for condition in shared_pass for split in splits_by_condition[condition]):
                conditions_on_split = [
                    condition for condition in shared_pass if split in splits_by_condition[condition]
                ]
                with scope(conditions_on_split):
                    scorers = {
                        models[condition]: _scorers_for(
                            models[condition], measures_scored_per_batch[condition], split, context
                        )
                        for condition in conditions_on_split
                        if condition in measures_scored_per_batch
                    }
                    compute_outputs(
                        [models[condition] for condition in conditions_on_split], split, context.on_progress, scorers
                    )
                    del scorers  # Release the memory before yielding.
            for condition in shared_pass:
                yield condition, models.pop(condition)


def _scorers_for(
    intervened: IntervenedModel, measures: Sequence[Measure], split: str, context: StepContext
) -> dict[Hashable, Scorer]:
    """Return a scoring function for each of the measures that are taken on `split`."""
    return {
        measure: build_scorer(measure, intervened, context.on_progress)
        for measure in measures
        if measure.split == split
    }


def _should_score_per_batch(condition: Condition, unmodified: IntervenedModel) -> bool:
    """Return whether to score each batch at once instead of keeping the outputs.

    This is done for ablations, and for language models, whose outputs would fill the memory.
    """
    is_language_model = bool(unmodified.data.vocabulary_size)
    return is_language_model or any(step.changes == "activations" for step in steps(condition))


def _shared_prefix(condition: Condition) -> tuple[Step, ...]:
    """Return the condition's steps up to the last one that changes the network or its inputs."""
    prefix = list(steps(condition))
    while prefix and prefix[-1].changes in ("statistics", "outputs", "activations"):
        prefix.pop()
    return tuple(prefix)


def _split_into_passes(
    base: IntervenedModel,
    conditions: Sequence[Condition],
    splits_by_condition: SplitsByCondition,
    measures_scored_per_batch: Container[Condition],
) -> Iterator[list[Condition]]:
    """Yield groups of conditions that stay within `MAX_CONDITIONS_PER_PASS` and `MAX_PASS_BYTES`."""
    network = base.network
    split_size = functools.cache(lambda split: len(select_split(base.data, split)))
    # One row of statistics has a float32 mean and variance for each channel of each norm layer.
    row_bytes = 8 * sum(network.get_statistic(name, "mean").numel() for name in network.norm_layer_names)
    shared_pass: list[Condition] = []
    # Sizes are keyed by what takes the memory: a condition, or a request for statistics, which conditions may share.
    pass_bytes: dict[object, int] = {}
    for condition in conditions:
        requests = [step.statistics_request for step in steps(condition) if isinstance(step, Swap)]
        condition_bytes: dict[object, int] = {}
        for request in requests:
            n_rows = len(base.data.classes) if request.per_class else 1
            condition_bytes[request] = row_bytes * n_rows
        n_examples = sum(map(split_size, splits_by_condition[condition]))
        # Each example takes its float32 outputs (or a few scores), and an int64 row number for each request.
        floats_per_example = 8 if condition in measures_scored_per_batch else network.n_outputs
        condition_bytes[condition] = n_examples * (4 * floats_per_example + 8 * len(requests))

        added_bytes = sum(size for key, size in condition_bytes.items() if key not in pass_bytes)
        # The largest set of statistics is not counted, so that conditions can share it however large it is.
        largest = max((size for key, size in pass_bytes.items() if isinstance(key, StatisticsRequest)), default=0)
        is_too_large = sum(pass_bytes.values()) - largest + added_bytes > MAX_PASS_BYTES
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
        self, intervened: IntervenedModel, request: StatisticsRequest, earlier_steps: tuple[Step, ...]
    ) -> NormStatistics:
        if (request, earlier_steps) not in self._cache:
            self._cache[request, earlier_steps] = self._get_statistics(intervened, request, earlier_steps)
        return self._cache[request, earlier_steps]
