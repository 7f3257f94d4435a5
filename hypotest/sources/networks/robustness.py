"""Provide context for hypotheses about robustness: clean accuracy, and signs of masked or vanishing gradients.

A model's clean accuracy is its accuracy without attack or corruption.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hypotest.analysis.results import CleanAccuracyResult
from hypotest.analysis.trial_lookup import TrialLookup
from hypotest.plan.catalog import Cell
from hypotest.plan.comparisons import ResolvedHypothesis
from hypotest.sources.networks.catalog import NetworkCatalog
from hypotest.spec import trial_diagnostics
from hypotest.spec.conditions.attack import Attack
from hypotest.spec.flaws import Flaw
from hypotest.spec.formatting import format_count, format_noun_list, strip_sweep_label
from hypotest.spec.notes import Note
from hypotest.trials.manifest import Manifest

MAX_CLEAN_ACCURACY_GAP = 0.05
"""Two compared models get a note if their clean accuracies differ by more than this."""
MIN_MASKED_FRACTION = 0.01
"""A sign of gradient masking is reported once it affects this fraction of a network's images."""


class _ModelAccuracy(NamedTuple):
    accuracy: float
    model: str


def collect_clean_accuracies(claim: ResolvedHypothesis, lookup: TrialLookup) -> tuple[CleanAccuracyResult, ...]:
    """Return the clean accuracy of each model in a hypothesis.

    A model can have several clean accuracies, for example on different splits. The label of each then names the measure
    and the condition that it belongs to.
    """
    accuracies_by_model: dict[str, dict[float, Cell]] = defaultdict(dict)
    for cell in claim.cells:
        values = lookup.diagnostic_values(cell, trial_diagnostics.CLEAN_ACCURACY)
        if values is not None:
            accuracies_by_model[cell.model].setdefault(float(values.mean()), cell)
    results = []
    for model, accuracies in accuracies_by_model.items():
        for mean, cell in accuracies.items():
            label = model if len(accuracies) == 1 else f"{model} (for {cell.measure} under {cell.condition})"
            results.append(CleanAccuracyResult(label=label, mean=mean))
    return tuple(results)


def find_clean_accuracy_gap(claim: ResolvedHypothesis, lookup: TrialLookup) -> Iterator[Note]:
    """Yield a note on the largest gap in clean accuracy between two models in one comparison, if it is large."""
    gaps = []
    for comparison in claim.comparisons:
        accuracies = []
        for cell in comparison.cells:
            values = lookup.diagnostic_values(cell, trial_diagnostics.CLEAN_ACCURACY)
            if values is not None:
                accuracies.append(_ModelAccuracy(float(values.mean()), cell.model))
        for worse, better in itertools.permutations(accuracies, 2):
            if worse.model != better.model:
                gaps.append((better.accuracy - worse.accuracy, worse, better))
    if not gaps:
        return
    largest_gap, worse, better = max(gaps)
    if largest_gap > MAX_CLEAN_ACCURACY_GAP:
        yield Note(
            "clean_accuracy_gap",
            f'Model "{worse.model}" is also less accurate than "{better.model}" on clean images '
            f"({worse.accuracy:.3f} against {better.accuracy:.3f}). That alone may explain a difference in robustness.",
        )


def find_masked_gradients(cell: Cell, catalog: NetworkCatalog, lookup: TrialLookup) -> Iterator[Flaw]:
    """Yield flaws for signs that an attack failed because gradients were masked, and not because of robustness."""
    # Each of these holds a number of images for each seed. The attack is compared with a single gradient step that uses
    # its whole perturbation budget. If that step fools more images than the attack does, the gradients are misleading.
    n_attacked = lookup.diagnostic_values(cell, trial_diagnostics.ATTACKED_COUNT)
    n_zero_gradient = lookup.diagnostic_values(cell, trial_diagnostics.ZERO_GRADIENT_COUNT)
    n_fooled_by_one_step = lookup.diagnostic_values(cell, trial_diagnostics.ONE_STEP_SUCCESSES)
    n_fooled_by_attack = lookup.diagnostic_values(cell, trial_diagnostics.FULL_ATTACK_SUCCESSES)
    if n_attacked is None or n_zero_gradient is None or n_fooled_by_one_step is None or n_fooled_by_attack is None:
        return
    # For each symptom, the fraction of each seed's images that shows it. The largest fraction fills in the "{}".
    fractions_by_symptom = {
        "the attack failed with a gradient of zero on up to {} of the images": n_zero_gradient / n_attacked,
        "one step of the full radius fools up to {} more of the images than the whole attack does": (
            (n_fooled_by_one_step - n_fooled_by_attack) / n_attacked
        ),
    }
    attacks = [step for step in catalog.steps(cell) if isinstance(step, Attack)]
    source_model = attacks[-1].source
    if source_model:
        attacked_model = f'its source model "{source_model}"'
        consequence = "which would weaken the transfer attack"
    else:
        attacked_model = f'model "{cell.model}"'
        consequence = "so the network may be less robust than it seems"
    for symptom, fractions in fractions_by_symptom.items():
        fraction_by_seed = zip(catalog.seeds(cell.model), fractions, strict=True)
        affected_seeds = [seed for seed, fraction in fraction_by_seed if fraction >= MIN_MASKED_FRACTION]
        if affected_seeds:
            yield Flaw(
                f'Under "{cell.condition}" on {attacked_model}, {symptom.format(f"{fractions.max():.1%}")} '
                f"({format_noun_list('seed', affected_seeds, 6)}). Gradients may be masked, {consequence}.",
                'Use a transfer attack whose "source" is a model without masked gradients.',
                accept_name="masked_gradients",  # This is the flaw's code, which a plan may list under `accept`.
                cells=(cell,),
                only_inflates_scores=True,  # Masking can only make a network look more robust.
            )


def find_vanished_gradients(
    cells: Sequence[Cell], catalog: NetworkCatalog, lookup: TrialLookup, manifest: Manifest
) -> Iterator[Note]:
    """Yield notes on images that a measure of input gradients cannot score, because a gradient is zero."""
    for cell in cells:
        n_vanished_by_seed = lookup.diagnostic_values(cell, trial_diagnostics.VANISHED_GRADIENT_COUNT)
        if n_vanished_by_seed is not None and n_vanished_by_seed.any():
            split_size = manifest.models[cell.model].example_counts[catalog.measure(cell).split]
            n_images = len(n_vanished_by_seed) * (lookup.count_scored_examples([cell]) or split_size)
            scope = " over all seeds" if len(n_vanished_by_seed) > 1 else ""
            yield Note(
                "vanished_gradients",
                f'Under "{cell.condition}" on model "{cell.model}", '
                f"a gradient vanishes for {int(n_vanished_by_seed.sum()):,} of "
                f"{format_count(n_images, 'image')}{scope}. "
                f'The mean of "{strip_sweep_label(cell.measure)}" leaves them out.',
            )
