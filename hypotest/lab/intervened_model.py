"""`IntervenedModel`: a network with a condition applied, on which measures are taken."""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import torch

from hypotest.lab import passes
from hypotest.lab.data.dataset import Dataset, ProgressCallback, no_progress
from hypotest.lab.data.splits import SplitView, SplitViewGetter, select_split
from hypotest.lab.models.network import Network
from hypotest.lab.passes.ablations import AblationRequest, Scorer, run_ablations
from hypotest.lab.passes.batching import map_in_batches
from hypotest.lab.passes.edits import Edit, apply_edits
from hypotest.lab.passes.grouped import BatchFunction, assigned_rows, group_by_statistics, write_rows
from hypotest.lab.substitutions import NormStatistics, SubstitutionSet
from hypotest.spec.conditions.base import Step
from hypotest.spec.errors import InputError

T = TypeVar("T")

_LOGITS_PER_CHUNK = 2**22

ADAPTED_OUTPUTS_ONLY_MESSAGE = (
    "a network that adapts gives its outputs alone, and no features, gradients or statistics."
)


@dataclass
class CustomFunctionEffect:
    """What a user-defined step has been observed to do so far, used to detect steps that have no effect.

    Attributes:
        has_changed: Whether the step has changed any input or output. None until it has been given an example.
        n_unused_hooks: The number of layers on which the step put a hook, but which are never called.
    """

    has_changed: bool | None = None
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
        effects: One record for each user-defined step that has been applied.
        edits: Changes to activations, such as ablations.
        adapted_outputs: Under test-time adaptation, returns a split's outputs from a copy of the network that adapts.
        under_other_steps: Returns the same network under a different sequence of steps.
    """

    network: Network
    data: Dataset
    seed: int
    substitutions: SubstitutionSet = ()
    get_view: SplitViewGetter | None = None
    temperature: float = 1.0
    effects: tuple[CustomFunctionEffect, ...] = ()
    edits: tuple[Edit, ...] = ()
    adapted_outputs: Callable[[str], torch.Tensor] | None = None
    under_other_steps: Callable[[tuple[Step, ...]], "IntervenedModel"] | None = None
    _outputs: dict[str, torch.Tensor] = field(default_factory=dict, init=False, repr=False)
    _scores: dict[Hashable, torch.Tensor] = field(default_factory=dict, init=False, repr=False)

    def view(self, split: str) -> SplitView:
        """Return a split's examples and labels after all steps. Under an attack, the first call runs the attack."""
        return self.get_view(split) if self.get_view else select_split(self.data, split)

    def outputs(self, split: str, tick: ProgressCallback = no_progress) -> torch.Tensor:
        """Return the logits as (examples, classes), in the split's order and on its device. The result is cached."""
        compute_outputs([self], split, tick)
        return self._outputs[split]

    def scores(
        self, split: str, key: Hashable, make_scorer: Callable[[], Scorer], tick: ProgressCallback = no_progress
    ) -> torch.Tensor:
        """Return one score for each example.

        If `compute_outputs` has already stored scores under `key`, they are returned. Otherwise the outputs are scored
        in chunks, with the function that `make_scorer` returns.
        """
        if key in self._scores:
            return self._scores[key]
        outputs = self.outputs(split, tick)
        score = make_scorer()
        examples_per_chunk = max(1, _LOGITS_PER_CHUNK // outputs.shape[1])
        chunks = torch.arange(len(outputs), device=outputs.device).split(examples_per_chunk)
        return torch.cat([score(outputs[index], index) for index in chunks])

    def features(self, images: SplitView, tick: ProgressCallback = no_progress) -> torch.Tensor:
        """Return the penultimate features, as (examples, features)."""
        if self.edits or self.adapted_outputs:
            return self.map_examples(self.network.features, images, tick)
        (features,) = passes.run_with_substitutions(
            self.network, self.network.features, images, [self.substitutions], tick
        )
        return features

    def classify(self, pixels: torch.Tensor, buffers: NormStatistics) -> torch.Tensor:
        """Return the logits of one batch, differentiably, with `buffers` replacing the running statistics."""
        return self.network(pixels, buffers) / self.temperature

    def map_batches(
        self, images: SplitView, process_batch: Callable[[torch.Tensor, NormStatistics], T]
    ) -> Iterator[tuple[torch.Tensor, T]]:
        """Call `process_batch(index, buffers)` on each batch, with the activation edits in effect.

        All examples in a batch use the same normalisation statistics, `buffers`.

        Yields:
            The indices of the batch in `images`, and the result of the call.

        Raises:
            InputError: Under test-time adaptation, which provides only outputs.
        """
        if self.adapted_outputs:
            raise InputError(
                ADAPTED_OUTPUTS_ONLY_MESSAGE,
                "Take a measure of the outputs, such as accuracy or ece.",
                code="adapted_outputs_only",
            )

        def run_batch(buffers: NormStatistics, index: torch.Tensor) -> T:
            network = self.network
            with (
                apply_edits(network, self.edits, images, index),
                network.substitute_statistics(buffers),
                network.planned_precision(),
            ):
                return process_batch(index, buffers)

        for group, buffers in group_by_statistics(
            self.network, images, self.substitutions, assigned_rows(images, self.substitutions)
        ):
            yield from map_in_batches(self.network, group, functools.partial(run_batch, buffers), images)

    @torch.no_grad()
    def map_examples(
        self, function: BatchFunction, images: SplitView, tick: ProgressCallback = no_progress
    ) -> torch.Tensor:
        """Return the rows of `function(pixels, buffers)` for all examples, in order and under all interventions."""
        result = None
        for index, batch_result in self.map_batches(
            images, lambda index, buffers: function(images.pixels(index), buffers)
        ):
            result = write_rows(result, len(images), index, batch_result)
            tick(len(index))
        assert result is not None
        return result


def compute_outputs(
    models: Sequence[IntervenedModel],
    split: str,
    tick: ProgressCallback = no_progress,
    scorers: Mapping[IntervenedModel, Mapping[Hashable, Scorer]] | None = None,
) -> None:
    """Compute and cache the outputs of several intervened models, sharing passes through the split.

    Args:
        models: Intervened models with the same seed, network and examples.
        split: The split to run on.
        tick: Called with the number of examples processed, to report progress.
        scorers: Scoring functions for some of the models. For those, the scores are cached instead of the outputs.
    """
    scorers = scorers or {}
    # Models with edits or scorers are grouped by their substituted statistics. All others go under the key None.
    models_by_pass: dict[Hashable, list[IntervenedModel]] = defaultdict(list)
    for intervened in models:
        if split in intervened._outputs:
            continue
        assert intervened.network is models[0].network and intervened.get_view is models[0].get_view
        if intervened.adapted_outputs:
            intervened._outputs[split] = intervened.adapted_outputs(split) / intervened.temperature
        elif intervened.edits or intervened in scorers:
            models_by_pass[_statistics_key(intervened.substitutions)].append(intervened)
        else:
            models_by_pass[None].append(intervened)

    for key, group in models_by_pass.items():
        network = group[0].network
        images = group[0].view(split)
        if key is None:
            all_outputs = passes.run_with_substitutions(
                network, network, images, [intervened.substitutions for intervened in group], tick
            )
            for intervened, outputs in zip(group, all_outputs, strict=True):
                intervened._outputs[split] = outputs.div_(intervened.temperature)
            continue
        requests = [
            AblationRequest(intervened.edits, _scorers_with_temperature(intervened, scorers.get(intervened)))
            for intervened in group
        ]
        results = run_ablations(network, images, group[0].substitutions, requests, tick)
        for intervened, result in zip(group, results, strict=True):
            if intervened in scorers:
                intervened._scores.update(result)
            else:
                intervened._outputs[split] = result[None]  # Without scorers, the logits are under the key None.


def _statistics_key(substitutions: SubstitutionSet) -> Hashable:
    """Return a key that is equal for two sets of substitutions only if they substitute the same statistics."""
    return tuple(
        (name, substitution.buffer_key(name)) for substitution in substitutions for name in substitution.statistics
    )


def _scorers_with_temperature(
    intervened: IntervenedModel, scorers: Mapping[Hashable, Scorer] | None
) -> dict[Hashable, Scorer]:
    """Wrap the scorers so that they divide the logits by the model's temperature first.

    If there are no scorers, the result has a single one, under the key None, that returns the scaled logits.
    """

    def score(scorer: Scorer, outputs: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        return scorer(outputs / intervened.temperature, index)

    scorers = scorers or {None: lambda logits, _: logits}
    return {key: functools.partial(score, scorer) for key, scorer in scorers.items()}
