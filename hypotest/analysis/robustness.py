"""What stands beside a claim about robustness: the clean accuracy, and signs that gradients mislead."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from hypotest.analysis.differences import Floats
from hypotest.analysis.pairing import MissingTrialsError, Pairing
from hypotest.analysis.results import CleanResult
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Claim, Design
from hypotest.plan.lab_catalog import LabCatalog
from hypotest.plan.names import family_of
from hypotest.spec import findings
from hypotest.spec.attacks import Attack
from hypotest.spec.conditions import steps
from hypotest.spec.errors import counted, named
from hypotest.tables.trials import Manifest

WIDEST_GAP = 0.05
"""Between the clean accuracies of two models that are compared, without a warning."""
FEWEST_MASKED = 0.01
"""The share of a network's images from which an attack's trouble with them is told."""


def clean_accuracies(claim: Claim, design: Design, pairing: Pairing) -> tuple[CleanResult, ...]:
    """One for each model. Where a model has several, from other splits or swaps, each names a cell that it is for."""
    found: dict[str, dict[float, Cell]] = defaultdict(dict)
    for cell in claim.cells:
        if (values := _noted(cell, findings.CLEAN, design, pairing)) is not None:
            found[cell.model].setdefault(float(values.mean()), cell)
    return tuple(
        CleanResult(label=model if len(own) == 1 else f"{model} (for {cell.measure} under {cell.condition})", mean=mean)
        for model, own in found.items()
        for mean, cell in own.items()
    )


def confounds(claim: Claim, design: Design, pairing: Pairing) -> Iterator[str]:
    """The widest gap in clean accuracy between two models in one comparison, if it is wide."""
    gaps = []
    for comparison in claim.comparisons:
        noted = ((cell.model, _noted(cell, findings.CLEAN, design, pairing)) for cell in comparison.cells)
        levels = [(float(values.mean()), model) for model, values in noted if values is not None]
        gaps += [(high[0] - low[0], low, high) for low in levels for high in levels if low[1] != high[1]]
    if gaps and max(gaps)[0] > WIDEST_GAP:
        _, (low, worse), (high, better) = max(gaps)
        yield (
            f'Model "{worse}" is less accurate than "{better}" on clean images too ({low:.3f} against {high:.3f}). '
            "A difference in robustness may come from that alone."
        )


def gradient_warnings(cells: Sequence[Cell], design: Design, pairing: Pairing, manifest: Manifest) -> Iterator[str]:
    """Attacks that masked gradients may have weakened, and images that have no LIGS."""
    for cell in filter(design.clean.__contains__, cells):
        assert isinstance(design.catalog, LabCatalog)
        attacked, stalled, one_step, all_steps, vanished = (
            _noted(cell, part, design, pairing)
            for part in (
                findings.ATTACKED,
                findings.ZERO_GRADIENT,
                findings.ONE_STEP,
                findings.ALL_STEPS,
                findings.VANISHED,
            )
        )
        where, seeds = f'Under "{cell.condition}" on model "{cell.model}"', design.catalog.seeds(cell.model)
        if attacked is not None and stalled is not None and one_step is not None and all_steps is not None:
            signs = {
                "the attack met a gradient of zero, and failed, on up to {} of the images": stalled / attacked,
                "one step of the full radius succeeds on up to {} of the images more than the whole attack": (
                    (one_step - all_steps) / attacked
                ),
            }
            source = [step.source for step in steps(design.catalog.condition(cell)) if isinstance(step, Attack)][-1]
            place, upshot = where, "the network less robust than it seems"
            if source:
                place, upshot = f'Under "{cell.condition}" on its source "{source}"', "the transfer weaker for that"
            for sign, shares in signs.items():
                if which := [seed for seed, share in zip(seeds, shares, strict=True) if share >= FEWEST_MASKED]:
                    yield (
                        f"{place}, {sign.format(f'{shares.max():.1%}')} ({named('seed', which, 6)}). "
                        f"Gradients may be masked, and {upshot}."
                    )
        if vanished is not None and vanished.any():
            images = len(seeds) * manifest.models[cell.model].examples[design.catalog.measure(cell).split]
            yield (
                f"{where}, a gradient vanishes for {int(vanished.sum()):,} of {counted(images, 'image')}"
                f'{" over all seeds" * (len(seeds) > 1)}. The mean of "{family_of(cell.measure)}" leaves them out.'
            )


def _noted(cell: Cell, part: str, design: Design, pairing: Pairing) -> Floats | None:
    """For each seed, if all have it."""
    try:
        return pairing.parts(cell, part, design.catalog.seeds(cell.model))[0] if cell in design.clean else None
    except MissingTrialsError:
        return None
