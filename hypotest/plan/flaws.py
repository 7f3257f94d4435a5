"""The flaws that a design shows before any trial has run, and which hypotheses rest on a flaw."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from hypotest.plan.boundaries import boundary_flaws
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Claim, Design
from hypotest.plan.lab_catalog import LabCatalog
from hypotest.plan.leaks import uncontrolled_leaks
from hypotest.plan.names import family_of
from hypotest.spec.attacks import Attack
from hypotest.spec.conditions import Relabel, is_random, steps
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw
from hypotest.spec.options import changed_fields


class Flaws:
    """Flaws, looked up by what they bear on."""

    def __init__(self, flaws: Iterable[Flaw]) -> None:
        self.all = list(dict.fromkeys(flaws))
        self._positions: dict[object, list[int]] = defaultdict(list)
        for position, flaw in enumerate(self.all):
            for key in (*flaw.cells, *flaw.hypotheses):
                self._positions[key].append(position)

    def on(self, keys: Iterable[Cell | str]) -> list[Flaw]:
        """Those that bear on any of these cells, or hypotheses by name."""
        return [self.all[i] for i in sorted({i for key in keys for i in self._positions.get(key, ())})]

    def under(self, claim: Claim) -> list[Flaw]:
        return self.on((claim.name, *claim.cells))


def design_flaws(design: Design) -> Iterator[Flaw]:
    for claim in design.claims:
        for comparison in claim.comparisons + claim.given:
            for flaw in boundary_flaws(comparison, design.catalog):
                where = "hypotheses", claim.name, "margin" if comparison.margin else "predict"
                yield replace(flaw, hypotheses=(claim.name,), where=where)
    for name, control in design.controls.items():
        for comparison in control:
            for flaw in boundary_flaws(comparison, design.catalog):
                guarded = tuple(claim.name for claim in design.claims if claim.depends_on(comparison))
                problem = f'The control "{name}": {flaw.problem}'
                yield replace(flaw, problem=problem, hypotheses=guarded, where=("controls", name, "predict"))
    if isinstance(design.catalog, LabCatalog):
        yield from uncontrolled_leaks(design)
        yield from (flaw for cell in design.cells for flaw in _weak_attacks(cell, design.catalog))


def refuse_flaws(design: Design, found: Iterable[Flaw]) -> None:
    """Raise the first mistake that the plan does not accept. This is for a plan that can still change freely."""
    _refuse_idle_options(design)
    flaws = Flaws((*design_flaws(design), *_one_network(design), *found))
    accepted: dict[Flaw, list[bool]] = defaultdict(list)
    for claim in design.claims:
        for flaw in flaws.under(claim):
            accepted[flaw].append(flaw.name in claim.hypothesis.accept)
    for flaw in flaws.all:
        # A term that is only shown may well be flattered, as in a sweep of ever longer attacks. It gets a note.
        if flaw.name not in design.plan.accept and not all(accepted[flaw] or [flaw.flatters]):
            raise InputError(flaw.problem[:1].lower() + flaw.problem[1:], flaw.advice).at(*flaw.where)


def _refuse_idle_options(design: Design) -> None:
    for name, model in design.plan.models.items():
        if model.unlearn and not model.unlearn.repair_steps and "repair_lr" in changed_fields(model.unlearn):
            error = InputError('"repair_lr" does nothing without "repair_steps".', "Add the one, or remove the other.")
            raise error.at("models", name, "unlearn", "repair_lr")
    for name, measure in design.plan.measures.items():
        if measure.measure == "membership_auc" and "fpr" in changed_fields(measure):
            problem = '"fpr" does nothing to membership_auc, which covers all rates.'
            raise InputError(problem, "Remove it, or measure membership_tpr.").at("measures", name, "fpr")


def _one_network(design: Design) -> Iterator[Flaw]:
    """Comparisons in which every seed is bound to repeat one computation. The trials would show the same."""
    catalog = design.catalog
    if not isinstance(catalog, LabCatalog) or design.plan.analysis.unit != "seed":
        return
    for claim in design.claims:
        for comparison in claim.comparisons:
            models = [design.plan.models[name] for name in comparison.behind]
            if all(model.shares_weights and not model.unlearn for model in models) and not any(
                catalog.measure(cell).is_random or any(map(is_random, steps(catalog.condition(cell))))
                for cell in comparison.cells
            ):
                yield Flaw(
                    f'In "{comparison.label}" every seed loads the same weights and draws nothing at random, so the '
                    f"{len(comparison.seeds):,} seeds are copies of one result.",
                    'Remove "seeds", and judge this network over its images with "analysis: {unit: example}". Or give '
                    'each seed a network of its own: checkpoint: "runs/{seed}.pt".',
                    "identical_seeds",
                    hypotheses=(claim.name,),
                    where=("models", comparison.cells[0].model, "seeds"),
                )


def _weak_attacks(cell: Cell, catalog: LabCatalog) -> Iterator[Flaw]:
    listed, name = steps(catalog.condition(cell)), family_of(cell.condition)

    def flaw(problem: str, remedy: str) -> Flaw:
        return Flaw(problem, remedy, "weak_attack", (cell,), flatters=True, where=("conditions", catalog.entry(cell)))

    for attack in (step for step in listed if isinstance(step, Attack)):
        if attack.reach < 0.999 * attack.ball.radius:
            yield flaw(
                f'Under "{name}" the attack\'s steps add up to {attack.reach:g}, less than the radius of its ball '
                f"({attack.ball.radius:g}), so it is weaker than that radius says.",
                'Give it more or longer steps, or leave "step" out.',
            )
    unrelabelled = itertools.takewhile(lambda step: not isinstance(step, Relabel), listed)
    if any(isinstance(step, Attack) and step.towards for step in unrelabelled):
        yield flaw(
            f'Under "{name}" an attack aims at the true label, so it helps the network.',
            "For a targeted attack, list a relabel before it.",
        )
