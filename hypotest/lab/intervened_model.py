"""`IntervenedModel`: a network with a condition applied, on which measures are taken."""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import torch

from hypotest.lab import passes
from hypotest.lab.data.dataset import Dataset, ProgressCallback, ignore_progress
from hypotest.lab.data.splits import SplitView, SplitViewGetter, select_split
from hypotest.lab.models.network import Network
from hypotest.lab.passes.ablations import AblationRequest, Scorer, run_ablations
from hypotest.lab.passes.batching import map_in_batches
from hypotest.lab.passes.edits import Edit, apply_edits
from hypotest.lab.passes.grouped import BatchFunction, group_by_statistics, statistics_row_per_example, write_rows
from hypotest.lab.substitutions import NormStatistics, SubstitutionSet
from hypotest.spec.conditions.base import Step
from hypotest.spec.errors import InputError

T = TypeVar("T")

_MAX_LOGITS_SCORED_AT_ONCE = 2**22

ADAPTED_OUTPUTS_ONLY_MESSAGE = (
    "under test-time adaptation, only the network's outputs can be measured, "
    "but this needs its features, gradients or normalisation statistics."
)


@dataclass
class CustomStepEffect:
    """What a user-defined step has done so far. This is recorded so that a step without any effect is reported.

    Attributes:
        changed_anything: Whether the step has changed any input or output. None until it has been given an example.
        n_unused_hooks: The number of layers on which the step put a hook, but which the network never calls.
    """

    changed_anything: bool | None = None
    n_unused_hooks: int = 0


@dataclass(frozen=True, eq=False)
class IntervenedModel:
    """A network and its data, with the interventions of a condition.

    Each step of a condition takes an `IntervenedModel` and returns a new one. Interventions are recorded in the fields
    and applied during each forward pass, so instances can share a network without changing it.

    Attributes:
        network: The network.
        data: The dataset, before any step has changed it.
        seed: The seed of the trial.
        substitutions: Replacements for the running statistics of norm layers.
        get_view: Returns a split's examples as the steps have changed them. None if they are unchanged.
        temperature: The number that the logits are divided by.
        custom_step_effects: For each user-defined step that has been applied, whether it had any effect.
        activation_edits: Changes to activations, such as ablations.
        get_adapted_outputs: Returns a split's outputs from a copy of the network that adapts at test time. None unless
            the condition has an adaptation step.
        score_adapted_outputs: Applies scorers to those outputs batch by batch, if they are too large to keep.
        apply_other_condition: Given the steps of another condition, returns the same network under those steps instead
            of these. Activation patching takes its activations from such a model, and the KL divergence compares with
            one.
        token_scores: The cached log-probabilities that a language model gives to answers or texts. The module
            `hypotest.lab.token_scores` fills this cache.
    """

    network: Network
    data: Dataset
    seed: int
    substitutions: SubstitutionSet = ()
    get_view: SplitViewGetter | None = None
    temperature: float = 1.0
    custom_step_effects: tuple[CustomStepEffect, ...] = ()
    activation_edits: tuple[Edit, ...] = ()
    get_adapted_outputs: Callable[[str], torch.Tensor] | None = None
    score_adapted_outputs: Callable[[str, Mapping[Hashable, Scorer]], dict[Hashable, torch.Tensor]] | None = None
    apply_other_condition: Callable[[tuple[Step, ...]], "IntervenedModel"] | None = None
    token_scores: dict[Hashable, torch.Tensor] = field(default_factory=dict, init=False, repr=False)
    _outputs: dict[str, torch.Tensor] = field(default_factory=dict, init=False, repr=False)
    _scores: dict[Hashable, torch.Tensor] = field(default_factory=dict, init=False, repr=False)

    def view(self, split: str) -> SplitView:
        """Return a split's examples and labels after all steps. Under an attack, the first call runs the attack."""
        return self.get_view(split) if self.get_view else select_split(self.data, split)

    def outputs(self, split: str, on_progress: ProgressCallback = ignore_progress) -> torch.Tensor:
        """Return the outputs, with one row for each example of the split, on its device. The result is cached."""
        compute_outputs([self], split, on_progress)
        return self._outputs[split]

    def scores(
        self,
        split: str,
        cache_key: Hashable,
        make_scorer: Callable[[], Scorer],
        on_progress: ProgressCallback = ignore_progress,
    ) -> torch.Tensor:
        """Return one score for each example.

        `cache_key` identifies the measure. If `compute_outputs` has already cached scores for it, they are returned.
        Otherwise the outputs are scored in chunks by the scorer that `make_scorer` returns. A scorer is a function of
        some examples' logits and of their indices in the split.

        In segmentation, the outputs are too large to keep. Each batch is then scored during the pass through the split,
        and the scores are cached.
        """
        if cache_key not in self._scores and self.data.target_type.is_per_pixel:
            compute_outputs([self], split, on_progress, {self: {cache_key: make_scorer()}})
        if cache_key in self._scores:
            return self._scores[cache_key]
        outputs = self.outputs(split, on_progress)
        score = make_scorer()
        examples_per_chunk = max(1, _MAX_LOGITS_SCORED_AT_ONCE // outputs[0].numel())
        chunks = torch.arange(len(outputs), device=outputs.device).split(examples_per_chunk)
        return torch.cat([score(outputs[index], index) for index in chunks])

    def features(self, split_view: SplitView, on_progress: ProgressCallback = ignore_progress) -> torch.Tensor:
        """Return the penultimate features, as (examples, features)."""
        if self.activation_edits or self.get_adapted_outputs:
            return self.map_examples(self.network.features, split_view, on_progress)
        (features,) = passes.run_with_substitutions(
            self.network, self.network.features, split_view, [self.substitutions], on_progress
        )
        return features

    def compute_logits(self, inputs: torch.Tensor, swapped_statistics: NormStatistics) -> torch.Tensor:
        """Return one batch's logits, differentiably, with `swapped_statistics` replacing the running statistics."""
        return self.network(inputs, swapped_statistics) / self.temperature

    def map_batches(
        self, split_view: SplitView, process_batch: Callable[[torch.Tensor, NormStatistics], T]
    ) -> Iterator[tuple[torch.Tensor, T]]:
        """Call `process_batch(index, swapped_statistics)` on each batch, with the activation edits in effect.

        All examples in a batch use the same normalisation statistics, `swapped_statistics`.

        Yields:
            The indices of the batch in `split_view`, and the result of the call.

        Raises:
            InputError: Under test-time adaptation, which provides only outputs.
        """
        if self.get_adapted_outputs:
            raise InputError(
                ADAPTED_OUTPUTS_ONLY_MESSAGE,
                "Use a measure that needs only the outputs, such as accuracy or ece.",
                code="adapted_outputs_only",
            )

        def run_batch(swapped_statistics: NormStatistics, index: torch.Tensor) -> T:
            network = self.network
            with (
                apply_edits(network, self.activation_edits, split_view, index),
                network.norm_layers.substitute_statistics(swapped_statistics),
                network.planned_precision(),  # This enables TF32 if the plan allows it.
            ):
                return process_batch(index, swapped_statistics)

        # A substitution can hold several rows of statistics, such as one for each class. Each `group` consists of the
        # indices of the examples that are assigned the same rows.
        assigned_rows = statistics_row_per_example(split_view, self.substitutions)
        for group, swapped_statistics in group_by_statistics(
            self.network, split_view, self.substitutions, assigned_rows
        ):
            yield from map_in_batches(self.network, group, functools.partial(run_batch, swapped_statistics), split_view)

    @torch.no_grad()
    def map_examples(
        self, function: BatchFunction, split_view: SplitView, on_progress: ProgressCallback = ignore_progress
    ) -> torch.Tensor:
        """Call `function(inputs, swapped_statistics)` on each batch under all interventions, and join the results.

        The function must return one row for each example of the batch. The joined rows are in the order of
        `split_view`.
        """
        result = None
        for index, batch_result in self.map_batches(
            split_view, lambda index, swapped_statistics: function(split_view.inputs(index), swapped_statistics)
        ):
            # The first call allocates a row for every example. Each call fills in the rows of one batch.
            result = write_rows(result, len(split_view), index, batch_result)
            on_progress(len(index))
        assert result is not None
        return result


def compute_outputs(
    models: Sequence[IntervenedModel],
    split: str,
    on_progress: ProgressCallback = ignore_progress,
    scorers: Mapping[IntervenedModel, Mapping[Hashable, Scorer]] | None = None,
) -> None:
    """Compute and cache the outputs of several intervened models, sharing passes through the split.

    Args:
        models: Intervened models with the same seed, network and examples.
        split: The split to run on.
        on_progress: Called with the number of examples processed, to report progress.
        scorers: For some of the models, a scoring function for each measure. For those models, the scores are cached
            instead of the outputs, which saves memory.
    """
    scorers = scorers or {}
    # Group the models that can share a pass through the split. Those with activation edits or scorers are run by
    # `run_ablations`, which handles one set of normalisation statistics at a time, so they are grouped by their
    # statistics. All other models share one pass, whatever their statistics, and are grouped under the key None.
    models_by_pass: dict[Hashable, list[IntervenedModel]] = defaultdict(list)
    for intervened_model in models:
        if split in intervened_model._outputs:
            continue
        assert intervened_model.network is models[0].network and intervened_model.get_view is models[0].get_view
        if intervened_model.score_adapted_outputs and intervened_model in scorers:
            intervened_model._scores.update(intervened_model.score_adapted_outputs(split, scorers[intervened_model]))
        elif intervened_model.get_adapted_outputs:
            intervened_model._outputs[split] = (
                intervened_model.get_adapted_outputs(split) / intervened_model.temperature
            )
        elif intervened_model.activation_edits or intervened_model in scorers:
            models_by_pass[_statistics_key(intervened_model.substitutions)].append(intervened_model)
        else:
            models_by_pass[None].append(intervened_model)

    for pass_key, group in models_by_pass.items():
        network = group[0].network
        split_view = group[0].view(split)
        if pass_key is None:
            all_outputs = passes.run_with_substitutions(
                network,
                function=network,
                split_view=split_view,
                substitution_sets=[intervened_model.substitutions for intervened_model in group],
                on_progress=on_progress,
            )
            for intervened_model, outputs in zip(group, all_outputs, strict=True):
                intervened_model._outputs[split] = outputs.div_(intervened_model.temperature)
            continue
        requests = [
            AblationRequest(
                intervened_model.activation_edits,
                _scorers_with_temperature(intervened_model, scorers.get(intervened_model)),
            )
            for intervened_model in group
        ]
        results = run_ablations(network, split_view, group[0].substitutions, requests, on_progress)
        for intervened_model, result in zip(group, results, strict=True):
            if intervened_model in scorers:
                intervened_model._scores.update(result)
            else:
                intervened_model._outputs[split] = result[None]  # Without scorers, the logits are under the key None.


def _statistics_key(substitutions: SubstitutionSet) -> Hashable:
    """Return a key that is equal for two sets of substitutions only if they substitute the same statistics."""
    # Each `name` is a buffer of a norm layer, such as "bn1.running_mean". Two substitutions have the same `buffer_key`
    # only if they give every example the same values for that buffer.
    return tuple(
        (name, substitution.buffer_key(name)) for substitution in substitutions for name in substitution.statistics
    )


def _scorers_with_temperature(
    intervened_model: IntervenedModel, scorers: Mapping[Hashable, Scorer] | None
) -> dict[Hashable, Scorer]:
    """Wrap the scorers so that they divide the logits by the model's temperature first.

    If there are no scorers, the caller wants the logits themselves. The result then has one function, under the key
    None, which returns the scaled logits.
    """

    def score(scorer: Scorer, outputs: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        return scorer(outputs / intervened_model.temperature, index)

    scorers = scorers or {None: lambda logits, _: logits}
    return {key: functools.partial(score, scorer) for key, scorer in scorers.items()}
