"""What stands beside a claim about robustness: the clean accuracy, and signs that gradients mislead."""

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
"""The widest gap between the clean accuracies of two models that are compared, without a note."""
FEWEST_MASKED = 0.01
"""The share of a network's images from which an attack's trouble with them is told."""


def clean_accuracies(claim: Claim, pairing: Pairing) -> tuple[CleanResult, ...]:
    """The clean accuracy of each model in the claim.

    Where a model has several, from other splits or swaps, each names a cell that it is for.
    """
    found: dict[str, dict[float, Cell]] = defaultdict(dict)
    for cell in claim.cells:
        if (values := pairing.noted(cell, findings.CLEAN)) is not None:
            found[cell.model].setdefault(float(values.mean()), cell)
    return tuple(
        CleanResult(label=model if len(own) == 1 else f"{model} (for {cell.measure} under {cell.condition})", mean=mean)
        for model, own in found.items()
        for mean, cell in own.items()
    )


def confounds(claim: Claim, pairing: Pairing) -> Iterator[str]:
    """The widest gap in clean accuracy between two models in one comparison, if it is wide."""
    gaps = []
    for comparison in claim.comparisons:
        noted = ((cell.model, pairing.noted(cell, findings.CLEAN)) for cell in comparison.cells)
        levels = [(float(values.mean()), model) for model, values in noted if values is not None]
        gaps += [(high[0] - low[0], low, high) for low in levels for high in levels if low[1] != high[1]]
    if gaps and max(gaps)[0] > WIDEST_GAP:
        _, (low, worse), (high, better) = max(gaps)
        yield (
            f'Model "{worse}" is less accurate than "{better}" on clean images too ({low:.3f} against {high:.3f}). '
            "A difference in robustness may come from that alone."
        )


def masked_gradients(cell: Cell, catalog: NetworkCatalog, pairing: Pairing) -> Iterator[Flaw]:
    """Signs that the cell's attack failed for want of a gradient, and not because the network withstood it."""
    parts = findings.ATTACKED, findings.ZERO_GRADIENT, findings.ONE_STEP, findings.ALL_STEPS
    attacked, stalled, one_step, all_steps = (pairing.noted(cell, part) for part in parts)
    if attacked is None or stalled is None or one_step is None or all_steps is None:
        return
    signs = {
        "the attack met a gradient of zero, and failed, on up to {} of the images": stalled / attacked,
        "one step of the full radius succeeds on up to {} of the images more than the whole attack": (
            (one_step - all_steps) / attacked
        ),
    }
    source = [step.source for step in catalog.steps(cell) if step.follows_gradient == "outputs"][-1]
    place, upshot = f'model "{cell.model}"', "the network less robust than it seems"
    if source:
        place, upshot = f'its source "{source}"', "the transfer weaker for that"
    for sign, shares in signs.items():
        seeds = zip(catalog.seeds(cell.model), shares, strict=True)
        if which := [seed for seed, share in seeds if share >= FEWEST_MASKED]:
            yield Flaw(
                f'Under "{cell.condition}" on {place}, {sign.format(f"{shares.max():.1%}")} '
                f"({named('seed', which, 6)}). Gradients may be masked, and {upshot}.",
                'Attack it with images made on a "source" whose gradients are sound.',
                "masked_gradients",
                (cell,),
                flatters=True,
            )


def vanished_gradients(
    cells: Sequence[Cell], catalog: NetworkCatalog, pairing: Pairing, manifest: Manifest
) -> Iterator[str]:
    """Notes on the images that have no LIGS."""
    for cell in cells:
        if (vanished := pairing.noted(cell, findings.VANISHED)) is not None and vanished.any():
            images = len(vanished) * manifest.models[cell.model].examples[catalog.measure(cell).split]
            over = " over all seeds" if len(vanished) > 1 else ""
            yield (
                f'Under "{cell.condition}" on model "{cell.model}", a gradient vanishes for {int(vanished.sum()):,} of '
                f'{counted(images, "image")}{over}. The mean of "{family_of(cell.measure)}" leaves them out.'
            )
