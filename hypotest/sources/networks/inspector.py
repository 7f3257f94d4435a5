"""What the trials of networks show beside their values: copies, leaks, idle functions and misleading gradients."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from hypotest.analysis.inspector import Inspector
from hypotest.analysis.paired import Paired
from hypotest.analysis.pairing import MissingTrialsError, Pairing
from hypotest.analysis.results import BinResult, CleanResult, LayerResult, SeriesResult
from hypotest.analysis.shown.series import mean_and_interval
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Claim, Comparison, Design
from hypotest.sources.networks import robustness
from hypotest.sources.networks.catalog import catalog_of
from hypotest.sources.networks.flaws import idle_hooks, network_flaws, single_draws
from hypotest.sources.networks.leaks import leak_controls
from hypotest.sources.networks.notes import missing_controls, scope_notes
from hypotest.spec import findings
from hypotest.spec.flaws import Flaw
from hypotest.spec.wording import family_of, speaking_of
from hypotest.stats.differences import SINGLE_PRECISION
from hypotest.trials.measurements import BIN_PARTS, LAYER_PART, Measurements


class NetworkInspector(Inspector):
    copies_remedy = (
        'Judge one network over its examples: take measures that score each, and "analysis: {examples: sampled}".'
    )

    def __init__(self, design: Design, measurements: Measurements) -> None:
        super().__init__(design, measurements)
        self._catalog, self._records = catalog_of(design), measurements.manifest.models

    def distinct(self, comparison: Comparison) -> list[int]:
        """Networks differ by their weights, or by what was drawn at random for them."""
        catalog, records, seeds = self._catalog, self._records, comparison.seeds
        models = sorted({name for cell in comparison.cells for name in (cell.model, *catalog.sources(cell))})
        blocks = filter(None, (self.pairing.blocks(cell, seeds) for cell in comparison.cells))
        trials = (self.pairing.as_stored(cell, seeds) for cell in comparison.cells)
        values = np.column_stack([*trials, *(own.influences() for own in blocks)])
        tolerance = SINGLE_PRECISION * np.abs(values).max()
        alike: dict[Hashable, list[int]] = defaultdict(list)
        for position, seed in enumerate(seeds):
            weights = tuple(records[name].weights.get(catalog.seed_of_source(name, seed)) for name in models)
            if not (np.abs(values[alike[weights]] - values[position]) <= tolerance).all(axis=1).any():
                alike[weights].append(position)
        return sorted(position for positions in alike.values() for position in positions)

    def flaws(self) -> Iterator[Flaw]:
        yield from network_flaws(self.design)
        yield from single_draws(self.design)
        yield from super().flaws()
        for cell in self.design.clean:
            yield from robustness.masked_gradients(cell, self._catalog, self.pairing)
        for cell in self.design.cells:
            if (hooks := self.pairing.noted(cell, findings.IDLE_HOOKS)) is not None and hooks.any():
                yield idle_hooks(cell.condition, (cell,))
        yield from self._leaks()

    def idle_steps(self, comparison: Comparison, paired: Paired) -> Iterator[Flaw]:
        sample, *others = paired.runs
        if others or np.abs(sample.values - comparison.difference.constant).max() > sample.tolerance:
            return
        for cell in comparison.cells:
            if (idle := self.pairing.noted(cell, findings.IDLE_STEPS)) is not None and idle.all():
                yield Flaw(
                    f'A function under "{cell.condition}" changed nothing, so both sides of "{comparison.label}" are '
                    "the same computation.",
                    "Check that it acts on what the network uses, and that a transform returns its result.",
                    "idle_condition",
                )

    def scope_notes(self, claim: Claim) -> Iterator[str]:
        notes = *scope_notes(claim, self._catalog), *missing_controls(claim, self.design)
        return (self._in_its_words(claim.cells[0], note) for note in notes)

    def _in_its_words(self, cell: Cell, note: str) -> str:
        return str(speaking_of(self._records[cell.model].example, note))

    def cell_notes(self, cells: Sequence[Cell]) -> list[str]:
        notes: list[str] = []
        for cell in cells:
            record, name = self._records[cell.model], family_of(cell.condition)
            has_gaps = not np.isfinite(self.pairing.as_stored(cell, self._catalog.seeds(cell.model))).all()
            for step in self._catalog.steps(cell):
                found = step.notes(name, cell.model, record.examples, record.classes, has_gaps)
                notes += (self._in_its_words(cell, note) for note in found)
        notes += robustness.vanished_gradients(cells, self._catalog, self.pairing, self.measurements.manifest)
        return list(dict.fromkeys(notes))

    def confounds(self, claim: Claim) -> Iterator[str]:
        return robustness.confounds(claim, self.pairing)

    def clean(self, claim: Claim) -> tuple[CleanResult, ...]:
        return robustness.clean_accuracies(claim, self.pairing)

    def with_parts(self, result: SeriesResult, cell: Cell) -> SeriesResult:
        parts, names = self._catalog.measure(cell).parts, self._catalog.layers[cell.model]
        if parts == "bins":
            return replace(result, bins=tuple(_bins(cell, result.seeds, self.pairing)))
        if parts != "layers" or not names:
            return result
        try:
            layers = self.pairing.parts(cell, LAYER_PART, result.seeds)
        except MissingTrialsError:
            if not any(step.changes == "network" for step in self._catalog.steps(cell)):
                raise
            return replace(result, problem=f'"{result.label}" has other layers, so none is drawn.')
        found = ((names[index], *mean_and_interval(drifts)) for index, drifts in layers.items())
        return replace(result, layers=tuple(LayerResult(name=n, mean=m, ci=ci) for n, m, ci in found))

    def _leaks(self) -> Iterator[Flaw]:
        """A flaw for each control that shows a leak, on all the probes that it is a control of."""
        catalog, probes = self._catalog, defaultdict[Cell, list[Cell]](list)
        for cell, controls in leak_controls(self.design).items():
            for control in controls:
                probes[control].append(cell)
        for control, cells in probes.items():
            values = self.pairing.as_stored(control, catalog.seeds(control.model))
            if not len(values := values[np.isfinite(values)]):  # under looks it may have stopped before the probes
                continue
            level = values.mean()
            record, split = self._records[control.model], catalog.measure(control).split
            chance = record.guessing.get(split, 1 / record.classes)
            if level > chance + 3 * math.sqrt(chance * (1 - chance) / record.examples[split]):
                yield Flaw(
                    f'With the images shuffled against their labels ("{control.condition}"), the probe of model '
                    f'"{control.model}" still scores {level:.3f}, where guessing gives {chance:.3g}. So it can read '
                    "the label from the condition itself, and a high score need not mean that the features survived.",
                    "Compare the probe with that control, not with a condition that cannot leak.",
                    "label_leak",
                    tuple(cells),
                    flatters=True,
                    baseline=(control,),
                )


def _bins(cell: Cell, seeds: tuple[int, ...], pairing: Pairing) -> Iterator[BinResult]:
    counts, confidences, hits = (pairing.parts(cell, part, seeds) for part in BIN_PARTS)
    for index, count in counts.items():
        if images := int(count.sum()):
            yield BinResult(
                low=index / len(counts),
                high=(index + 1) / len(counts),
                images=images,
                confidence=float(confidences[index].sum()) / images,
                accuracy=float(hits[index].sum()) / images,
            )
