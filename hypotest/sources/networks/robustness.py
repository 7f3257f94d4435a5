"""Provide context for hypotheses about robustness: clean accuracy, and signs of masked or vanishing gradients."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from hypotest.analysis.pairing import Pairing
from hypotest.analysis.results import CleanResult
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Claim
from hypotest.sources.networks.catalog import NetworkCatalog
from hypotest.spec import findings
from hypotest.spec.flaws import Flaw
from hypotest.spec.wording import counted, family_of, named
from hypotest.trials.manifest import Manifest

WIDEST_GAP = 0.05
"""Two compared models get a note if their clean accuracies differ by more than this."""
FEWEST_MASKED = 0.01
"""A sign of gradient masking is reported once it affects this fraction of a network's images."""


def clean_accuracies(claim: Claim, pairing: Pairing) -> tuple[CleanResult, ...]:
    """Return the clean accuracy of each model in a hypothesis.

    A model can have several, from different splits or swaps of statistics. Each is then labelled with a cell that it
    belongs to.
    """
    accuracies_by_model: dict[str, dict[float, Cell]] = defaultdict(dict)
    for cell in claim.cells:
        values = pairing.noted(cell, findings.CLEAN)
        if values is not None:
            accuracies_by_model[cell.model].setdefault(float(values.mean()), cell)
    results = []
    for model, accuracies in accuracies_by_model.items():
        for mean, cell in accuracies.items():
            label = model if len(accuracies) == 1 else f"{model} (for {cell.measure} under {cell.condition})"
            results.append(CleanResult(label=label, mean=mean))
    return tuple(results)


def confounds(claim: Claim, pairing: Pairing) -> Iterator[str]:
    """Yield a note on the largest gap in clean accuracy between two models in one comparison, if it is large."""
    gaps = []
    for comparison in claim.comparisons:
        clean_values = ((cell.model, pairing.noted(cell, findings.CLEAN)) for cell in comparison.cells)
        accuracies = [(float(values.mean()), model) for model, values in clean_values if values is not None]
        for low, worse in accuracies:
            gaps += [(high - low, (low, worse), (high, better)) for high, better in accuracies if better != worse]
    if gaps and max(gaps)[0] > WIDEST_GAP:
        _, (low, worse), (high, better) = max(gaps)
        yield (
            f'Model "{worse}" is less accurate than "{better}" on clean images too ({low:.3f} against {high:.3f}). '
            "A difference in robustness may come from that alone."
        )


def masked_gradients(cell: Cell, catalog: NetworkCatalog, pairing: Pairing) -> Iterator[Flaw]:
    """Yield flaws for signs that an attack failed because gradients were masked, and not because of robustness."""
    parts = findings.ATTACKED, findings.ZERO_GRADIENT, findings.ONE_STEP, findings.ALL_STEPS
    attacked, zero_gradient, one_step, all_steps = (pairing.noted(cell, part) for part in parts)
    if attacked is None or zero_gradient is None or one_step is None or all_steps is None:
        return
    signs = {
        "the attack met a gradient of zero, and failed, on up to {} of the images": zero_gradient / attacked,
        "one step of the full radius succeeds on up to {} of the images more than the whole attack": (
            (one_step - all_steps) / attacked
        ),
    }
    source = [step.source for step in catalog.steps(cell) if step.follows_gradient == "outputs"][-1]
    if source:
        attacked_model = f'its source "{source}"'
        consequence = "the transfer weaker for that"
    else:
        attacked_model = f'model "{cell.model}"'
        consequence = "the network less robust than it seems"
    for sign, shares in signs.items():
        seeds = zip(catalog.seeds(cell.model), shares, strict=True)
        affected_seeds = [seed for seed, share in seeds if share >= FEWEST_MASKED]
        if affected_seeds:
            yield Flaw(
                f'Under "{cell.condition}" on {attacked_model}, {sign.format(f"{shares.max():.1%}")} '
                f"({named('seed', affected_seeds, 6)}). Gradients may be masked, and {consequence}.",
                'Attack it with images made on a "source" whose gradients are sound.',
                "masked_gradients",
                (cell,),
                flatters=True,
            )


def vanished_gradients(
    cells: Sequence[Cell], catalog: NetworkCatalog, pairing: Pairing, manifest: Manifest
) -> Iterator[str]:
    """Yield notes on images whose LIGS (local input gradient similarity) is undefined because a gradient vanishes."""
    for cell in cells:
        vanished = pairing.noted(cell, findings.VANISHED)
        if vanished is not None and vanished.any():
            n_images = len(vanished) * manifest.models[cell.model].examples[catalog.measure(cell).split]
            scope = " over all seeds" if len(vanished) > 1 else ""
            yield (
                f'Under "{cell.condition}" on model "{cell.model}", a gradient vanishes for {int(vanished.sum()):,} of '
                f'{counted(n_images, "image")}{scope}. The mean of "{family_of(cell.measure)}" leaves them out.'
            )
