"""Try ablations and the user's functions before the plan is locked, when fixing a mistake needs no amendment."""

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
"""A measure is tried on about this many images, or on four per class if that is more."""


def rehearse(inputs: CheckedInputs) -> list[Flaw]:
    """Try each user-defined function and ablation once on each model that uses it, and discard the results.

    Returns:
        A flaw for each function that registers a hook that never runs.

    Raises:
        InputError: If a function fails, or returns something that the plan cannot use.
    """
    catalog = inputs.catalog
    design = inputs.design
    # For each model, the steps and measures to try, each with the first cell and condition that use it.
    options_by_model: dict[str, dict[Step | Measure, tuple[Cell, str]]] = {}
    for cell in design.cells:
        measure = catalog.measure(cell)
        cell_steps = catalog.all_steps(cell)
        entry = catalog.entry(cell)
        if any(step.changes == "network" and step.is_own and not step.cluster for step in cell_steps):
            # A user's function changes the network, so ablations cannot be tried on the unmodified one.
            cell_steps = tuple(step for step in cell_steps if not step.is_rehearsed)
        step_uses = [(cell.model, step, entry) for step in cell_steps]
        for name in (cell.model, *catalog.sources(cell)):
            train = design.plan.models[name].train
            step_uses += [(name, step, str(train and train.under)) for step in catalog.under(name)]
        for name, step, entry in step_uses:
            if step.is_own or step.is_rehearsed:
                options_by_model.setdefault(name, {}).setdefault(step, (cell, entry))
        if measure.is_own:
            options_by_model.setdefault(cell.model, {}).setdefault(measure, (cell, entry))
    for name in dict.fromkeys(name for model in design.models for name in catalog.lineage(model)):
        method = design.plan.models[name].unlearn
        if method:
            with blame("models", name, "unlearn"):
                check_method(method, inputs.cache.code)
        apply_options = design.plan.models[name].apply
        if apply_options:
            with blame("models", family_of(name), "apply"):
                asked_for(apply_options, inputs.cache.code)
    flaws = []
    for model, first_uses in options_by_model.items():
        unmodified = _load_unmodified(model, inputs)
        for options, (cell, entry) in first_uses.items():
            if _try_step_or_measure(options, cell, entry, unmodified, inputs).network.idle_hooks:
                cells = (
                    other_cell
                    for other_cell in design.cells
                    if other_cell.model == model and options in catalog.steps(other_cell)
                )
                flaws.append(idle_hooks(entry, tuple(cells)))
    return flaws


def functions_that_draw_once(inputs: CheckedInputs) -> Iterator[Flaw]:
    """Yield a flaw for each one-seed hypothesis whose user-defined function gives other results under other seeds."""
    load_model = functools.cache(lambda model: _load_unmodified(model, inputs))

    @functools.cache
    def varies_with_seed(model: str, step: Step, entry: str) -> bool:
        with blame("conditions", entry), torch.no_grad():
            return draws_once(step, load_model(model), Means(inputs.cache.code))

    for claim, cell in with_one_seed(inputs.design):
        entry = inputs.catalog.entry(cell)
        if any(varies_with_seed(cell.model, step, entry) for step in inputs.catalog.all_steps(cell) if step.is_own):
            yield single_draw(claim, f'The function of condition "{entry}"')


def _load_unmodified(model: str, inputs: CheckedInputs) -> Subject:
    """Return the model's network for its first seed. If it has yet to be trained, it has its initial weights."""
    seed = inputs.catalog.seeds(model)[0]
    with blame("models", model):
        if inputs.design.plan.models[model].is_made:
            network = inputs.network(model, seed)
        else:
            network = inputs.loaded(model, seed)
    return Subject(network, inputs.data[model], seed)


def _try_step_or_measure(
    options: Step | Measure, cell: Cell, entry: str, unmodified: Subject, inputs: CheckedInputs
) -> Subject:
    """Apply a step, or take a measure on a few images. Return the model as that leaves it."""
    code = inputs.cache.code
    if isinstance(options, Step):
        with blame("conditions", entry), torch.no_grad():
            return rehearse_step(options, unmodified, Means(code))
    fraction = min(1.0, max(IMAGES, 4 * len(unmodified.data.classes)) / inputs.examples(cell))
    small_split = Selection(of=options.split, part=(0, math.ceil(fraction * 1e6) / 1e6)).applied_to(options.split)
    with blame("measures", cell.measure):
        if "scores" not in take(unmodified, replace(options, split=small_split), code) and _needs_scores(
            cell.measure, inputs
        ):
            problem = f"{options.measure} returns one number, but the plan needs a score for each image."
            raise InputError(problem, 'Return one for each image. One network, "unit" and "by: class" need that.')
    return unmodified


def _needs_scores(measure: str, inputs: CheckedInputs) -> bool:
    """Return whether the plan needs a score for each example from this measure."""
    design = inputs.design
    judged_cells = [cell for claim in design.claims if design.unit_of(claim) != "seed" for cell in claim.cells]
    return any(cell.measure == measure for cell in (*judged_cells, *design.shown_by_class))
