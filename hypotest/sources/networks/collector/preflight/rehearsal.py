"""Trying ablations and the user's functions before the plan is locked, when a mistake still costs no amendment."""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace

import torch

from hypotest.lab.applying import asked_for
from hypotest.lab.conditions.kind import Means, draws_once
from hypotest.lab.conditions.kind import rehearse as rehearse_step
from hypotest.lab.measures import take
from hypotest.lab.subjects import Subject
from hypotest.lab.unlearning.kind import check as check_method
from hypotest.plan.catalog import Cell
from hypotest.sources.networks.collector.preflight.checked_inputs import CheckedInputs
from hypotest.sources.networks.flaws import idle_hooks, single_draw, with_one_seed
from hypotest.spec.conditions.kind import Step
from hypotest.spec.errors import InputError, blame
from hypotest.spec.flaws import Flaw
from hypotest.spec.measures.kind import Measure
from hypotest.spec.splits import Selection
from hypotest.spec.wording import family_of

IMAGES = 256
"""A measure is tried on about so many, or on four a class if that is more."""


def rehearse(inputs: CheckedInputs) -> list[Flaw]:
    """Call each function once for each model that it meets. Nothing that it returns is kept or shown."""
    catalog, design = inputs.catalog, inputs.design
    pieces: dict[str, dict[Step | Measure, tuple[Cell, str]]] = {}
    for cell in design.cells:
        measure, listed, entry = catalog.measure(cell), catalog.all_steps(cell), catalog.entry(cell)
        if any(step.changes == "network" and step.is_own and not step.cluster for step in listed):
            listed = tuple(step for step in listed if not step.is_rehearsed)  # which would meet another network
        found = [(cell.model, step, entry) for step in listed]
        for name in (cell.model, *catalog.sources(cell)):
            train = design.plan.models[name].train
            found += [(name, step, str(train and train.under)) for step in catalog.under(name)]
        for name, step, entry in found:
            if step.is_own or step.is_rehearsed:
                pieces.setdefault(name, {}).setdefault(step, (cell, entry))
        if measure.is_own:
            pieces.setdefault(cell.model, {}).setdefault(measure, (cell, entry))
    for name in dict.fromkeys(name for model in design.models for name in catalog.lineage(model)):
        if method := design.plan.models[name].unlearn:
            with blame("models", name, "unlearn"):
                check_method(method, inputs.cache.code)
        if applied := design.plan.models[name].apply:
            with blame("models", family_of(name), "apply"):
                asked_for(applied, inputs.cache.code)
    flaws = []
    for model, wanted in pieces.items():
        subject = _subject_of(model, inputs)
        for tried, (cell, entry) in wanted.items():
            if _try(tried, cell, entry, subject, inputs).network.idle_hooks:
                cells = (c for c in design.cells if c.model == model and tried in catalog.steps(c))
                flaws.append(idle_hooks(entry, tuple(cells)))
    return flaws


def functions_that_draw_once(inputs: CheckedInputs) -> Iterator[Flaw]:
    """Try the user's functions under other seeds, where a hypothesis has only one, and flag those that then differ."""
    subject_of = functools.cache(lambda model: _subject_of(model, inputs))

    @functools.cache
    def varies(model: str, step: Step, entry: str) -> bool:
        with blame("conditions", entry), torch.no_grad():
            return draws_once(step, subject_of(model), Means(inputs.cache.code))

    for claim, cell in with_one_seed(inputs.design):
        entry = inputs.catalog.entry(cell)
        if any(varies(cell.model, step, entry) for step in inputs.catalog.all_steps(cell) if step.is_own):
            yield single_draw(claim, f'The function of condition "{entry}"')


def _subject_of(model: str, inputs: CheckedInputs) -> Subject:
    seed = inputs.catalog.seeds(model)[0]
    with blame("models", model):
        network = (inputs.network if inputs.design.plan.models[model].is_made else inputs.loaded)(model, seed)
    return Subject(network, inputs.data[model], seed)


def _try(piece: Step | Measure, cell: Cell, entry: str, subject: Subject, inputs: CheckedInputs) -> Subject:
    """Returns the subject as the piece leaves it."""
    code = inputs.cache.code
    if isinstance(piece, Step):
        with blame("conditions", entry), torch.no_grad():
            return rehearse_step(piece, subject, Means(code))
    share = min(1.0, max(IMAGES, 4 * len(subject.data.classes)) / inputs.examples(cell))
    few = Selection(of=piece.split, part=(0, math.ceil(share * 1e6) / 1e6)).applied_to(piece.split)
    with blame("measures", cell.measure):
        if "scores" not in take(subject, replace(piece, split=few), code) and _needs_scores(cell.measure, inputs):
            problem = f"{piece.measure} returns one number, but the plan needs a score for each image."
            raise InputError(problem, 'Return one for each image. One network, "unit" and "by: class" need that.')
    return subject


def _needs_scores(measure: str, inputs: CheckedInputs) -> bool:
    design = inputs.design
    judged = [cell for claim in design.claims if design.unit_of(claim) != "seed" for cell in claim.cells]
    return any(cell.measure == measure for cell in (*judged, *design.shown_by_class))
