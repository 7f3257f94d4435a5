"""Trying the user's functions before the plan is locked, when a mistake in them still costs no amendment."""

import math
from dataclasses import replace

import torch

from hypotest.lab.conditions import modified, transformed
from hypotest.lab.own_measures import own_values
from hypotest.lab.subjects import Subject
from hypotest.lab.unlearning.own import check_signature
from hypotest.plan.catalog import Cell
from hypotest.runner.materials import Materials
from hypotest.spec.conditions import Modify, Transform, steps
from hypotest.spec.errors import InputError, blame
from hypotest.spec.flaws import Flaw, idle_hooks
from hypotest.spec.measures import OwnMeasure
from hypotest.spec.splits import Selection
from hypotest.spec.unlearning import OwnMethod

IMAGES = 256
"""A measure is tried on about so many, or on four a class if that is more."""


def rehearse(materials: Materials) -> list[Flaw]:
    """Call each function once for each model that it meets. Nothing that it returns is kept or shown."""
    catalog, design = materials.catalog, materials.design
    pieces: dict[str, dict[object, tuple[Cell, str]]] = {}
    for cell in design.cells:
        measure, listed, entry = catalog.measure(cell), steps(catalog.condition(cell)), catalog.entry(cell)
        found = [(cell.model, step, entry) for step in listed]
        for name in (cell.model, *catalog.sources(cell)):
            train = design.plan.models[name].train
            found += [(name, step, str(train and train.under)) for step in catalog.under(name)]
        for name, step, entry in found:
            if isinstance(step, Transform | Modify):
                pieces.setdefault(name, {}).setdefault(step, (cell, entry))
        if isinstance(measure, OwnMeasure):
            pieces.setdefault(cell.model, {}).setdefault(measure, (cell, entry))
    for name in dict.fromkeys(name for model in design.models for name in catalog.lineage(model)):
        if isinstance(method := design.plan.models[name].unlearn, OwnMethod):
            with blame("models", name, "unlearn"):
                check_signature(method, materials.library.code)
    flaws = []
    for model, wanted in pieces.items():
        seed = catalog.seeds(model)[0]
        with blame("models", model):
            network = (materials.network if design.plan.models[model].train else materials.loaded)(model, seed)
        subject = Subject(network, materials.data[model], seed)
        for tried, (cell, entry) in wanted.items():
            if _try(tried, cell, entry, subject, materials).network.idle_hooks:
                cells = (c for c in design.cells if c.model == model and tried in steps(catalog.condition(c)))
                flaws.append(idle_hooks(entry, tuple(cells)))
    return flaws


def _try(piece: object, cell: Cell, entry: str, subject: Subject, materials: Materials) -> Subject:
    """Returns the subject as the piece leaves it."""
    code, first_two = materials.library.code, torch.arange(2, device=subject.data.device)
    if isinstance(piece, Transform | Modify):
        with blame("conditions", entry), torch.no_grad():
            changed = (
                transformed(subject, piece, code) if isinstance(piece, Transform) else modified(subject, piece, code)
            )
            changed.network(changed.view("test").pixels(first_two))
        return changed
    if isinstance(piece, OwnMeasure):
        share = min(1.0, max(IMAGES, 4 * len(subject.data.classes)) / materials.examples(cell))
        few = Selection(of=piece.split, part=(0, math.ceil(share * 1e6) / 1e6)).applied_to(piece.split)
        with blame("measures", cell.measure):
            values = own_values(subject, replace(piece, split=few), code)
            if not values.dim() and _needs_scores(cell.measure, materials):
                problem = f"{piece.measure} returns one number, but the plan needs a score for each image."
                raise InputError(problem, 'Return one for each image, or do without "unit" and "by: class".')
    return subject


def _needs_scores(measure: str, materials: Materials) -> bool:
    design = materials.design
    judged = [cell for claim in design.claims for cell in claim.cells] if design.plan.analysis.unit != "seed" else []
    return any(cell.measure == measure for cell in (*judged, *design.shown_by_class))
