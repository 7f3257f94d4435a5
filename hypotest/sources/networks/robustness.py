"""Provide context for hypotheses about robustness: clean accuracy, and signs of masked or vanishing gradients.

A model's clean accuracy is its accuracy without attack or corruption.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from hypotest.analysis.pairing import TrialLookup
from hypotest.analysis.results import CleanAccuracyResult
from hypotest.plan.catalog import Cell
from hypotest.plan.design import ResolvedHypothesis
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


def collect_clean_accuracies(claim: ResolvedHypothesis, lookup: TrialLookup) -> tuple[CleanAccuracyResult, ...]:
    """Return the clean accuracy of each model in a hypothesis.

    A model can have several, from different splits or swaps of statistics. Each is then labelled with a cell that it
    belongs to.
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
        clean_values = (
            (cell.model, lookup.diagnostic_values(cell, trial_diagnostics.CLEAN_ACCURACY)) for cell in comparison.cells
        )
        accuracies = [(float(values.mean()), model) for model, values in clean_values if values is not None]
        for low, worse in accuracies:
            gaps += [(high - low, (low, worse), (high, better)) for high, better in accuracies if better != worse]
    if not gaps:
        return
    largest_gap, (low, worse), (high, better) = max(gaps)
    if largest_gap > MAX_CLEAN_ACCURACY_GAP:
        yield Note(
            "clean_accuracy_gap",
            f'Model "{worse}" is less accurate than "{better}" on clean images too ({low:.3f} against {high:.3f}). '
            "A difference in robustness may come from that alone.",
        )


def find_masked_gradients(cell: Cell, catalog: NetworkCatalog, lookup: TrialLookup) -> Iterator[Flaw]:
    """Yield flaws for signs that an attack failed because gradients were masked, and not because of robustness."""
    parts = (
        trial_diagnostics.ATTACKED_COUNT,
        trial_diagnostics.ZERO_GRADIENT_COUNT,
        trial_diagnostics.ONE_STEP_SUCCESSES,
        trial_diagnostics.FULL_ATTACK_SUCCESSES,
    )
    attacked, zero_gradient, one_step, all_steps = (lookup.diagnostic_values(cell, part) for part in parts)
    if attacked is None or zero_gradient is None or one_step is None or all_steps is None:
        return
    signs = {
        "the attack met a gradient of zero, and failed, on up to {} of the images": zero_gradient / attacked,
        "one step of the full radius succeeds on up to {} of the images more than the whole attack": (
            (one_step - all_steps) / attacked
        ),
    }
    attacks = [step for step in catalog.steps(cell) if isinstance(step, Attack)]
    source = attacks[-1].source
    if source:
        attacked_model = f'its source "{source}"'
        consequence = "the transfer weaker for that"
    else:
        attacked_model = f'model "{cell.model}"'
        consequence = "the network less robust than it seems"
    for sign, shares in signs.items():
        seeds = zip(catalog.seeds(cell.model), shares, strict=True)
        affected_seeds = [seed for seed, share in seeds if share >= MIN_MASKED_FRACTION]
        if affected_seeds:
            yield Flaw(
                f'Under "{cell.condition}" on {attacked_model}, {sign.format(f"{shares.max():.1%}")} '
                f"({format_noun_list('seed', affected_seeds, 6)}). Gradients may be masked, and {consequence}.",
                'Attack it with images made on a "source" whose gradients are sound.',
                "masked_gradients",
                (cell,),
                flatters=True,  # Masking can only make a network look more robust.
            )


def find_vanished_gradients(
    cells: Sequence[Cell], catalog: NetworkCatalog, lookup: TrialLookup, manifest: Manifest
) -> Iterator[Note]:
    """Yield notes on images whose LIGS (local input gradient similarity) is undefined because a gradient vanishes."""
    for cell in cells:
        vanished = lookup.diagnostic_values(cell, trial_diagnostics.VANISHED_GRADIENT_COUNT)
        if vanished is not None and vanished.any():
            n_images = len(vanished) * manifest.models[cell.model].examples[catalog.measure(cell).split]
            scope = " over all seeds" if len(vanished) > 1 else ""
            yield Note(
                "vanished_gradients",
                f'Under "{cell.condition}" on model "{cell.model}", '
                f"a gradient vanishes for {int(vanished.sum()):,} of "
                f"{format_count(n_images, 'image')}{scope}. "
                f'The mean of "{strip_sweep_label(cell.measure)}" leaves them out.',
            )
