"""Try ablations and the user's functions before the plan is locked, when fixing a mistake needs no amendment."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from dataclasses import replace

import torch

from hypotest.lab.ablation_units import require_effect
from hypotest.lab.conditions.base import StepContext, dry_run_step, randomness_affects_whole_test_set
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.measures import take_measure
from hypotest.lab.unlearning.base import validate_method
from hypotest.lab.weight_functions import find_injected_parameters
from hypotest.plan.catalog import Cell
from hypotest.sources.networks.collector.preflight.checked_inputs import CheckedInputs
from hypotest.sources.networks.flaws import find_single_seed_cells, make_single_draw_flaw, make_unused_hook_flaw
from hypotest.spec.conditions.ablation import ResolvedAblation
from hypotest.spec.conditions.base import Step
from hypotest.spec.conditions.direction import list_site_selections
from hypotest.spec.conditions.modify import Modify
from hypotest.spec.errors import InputError, locate_errors_under
from hypotest.spec.flaws import Flaw
from hypotest.spec.formatting import strip_sweep_label
from hypotest.spec.measures.base import Measure
from hypotest.spec.measures.perplexity import Perplexity
from hypotest.spec.splits import SplitSelection

DRY_RUN_IMAGES = 256
"""A measure is tried on about this many images, or on four per class if that is more."""


def try_user_code(inputs: CheckedInputs) -> list[Flaw]:
    """Try each user-defined function and ablation once on each model that uses it, and discard the results.

    Returns:
        A flaw for each function that registers a hook that never runs.

    Raises:
        InputError: If a function fails or returns something that the plan cannot use, or if an ablation has no effect.
    """
    catalog = inputs.catalog
    design = inputs.design
    # For each model, the steps and measures to try, each with the first cell and condition that use it.
    first_uses_by_model: dict[str, dict[Step | Measure, tuple[Cell, str]]] = {}
    for cell in design.cells:
        measure = catalog.measure(cell)
        # Unlike `steps`, this includes the steps of the conditions that the cell's condition or measure refers to.
        cell_steps = catalog.all_steps(cell)
        condition_name = catalog.condition_name_in_plan(cell)
        if any(isinstance(step, Modify) for step in cell_steps):
            # A user's function changes the network, so the built-in steps that ask for a dry run (ablations and
            # test-time adaptation) cannot be tried on the unmodified one.
            cell_steps = tuple(step for step in cell_steps if not step.needs_dry_run)
        # Each item is a model's name, a step to try on it, and the name of the step's condition.
        step_uses = [(cell.model, step, condition_name) for step in cell_steps]
        for name in (cell.model, *catalog.source_models(cell)):
            # A model may be trained under a condition, such as the attack of adversarial training. The steps of that
            # condition are the model's `training_interventions`.
            train = design.plan.models[name].train
            training_condition = train.condition_name if train else None
            if training_condition:
                step_uses += [(name, step, training_condition) for step in catalog.training_interventions(name)]
        for name, step, condition_name in step_uses:
            if step.is_custom or step.needs_dry_run:
                first_uses_by_model.setdefault(name, {}).setdefault(step, (cell, condition_name))
        if measure.is_custom:
            first_uses_by_model.setdefault(cell.model, {}).setdefault(measure, (cell, condition_name))
    for name in dict.fromkeys(name for model in design.models for name in catalog.model_and_bases(model)):
        method = design.plan.models[name].unlearn
        if method:
            with locate_errors_under("models", name, "unlearn"):
                validate_method(method, inputs.cache.user_code)
        # A model's `apply` option names a function of the user's that changes the weights of the base model.
        apply_options = design.plan.models[name].apply
        if apply_options:
            with locate_errors_under("models", strip_sweep_label(name), "apply"):
                # This looks for the parameters to which hypotest passes the data and the seed. It is called here only
                # because it raises an error if the function cannot be called with those and the plan's options.
                find_injected_parameters(apply_options, inputs.cache.user_code)
    flaws = []
    for model, first_uses in first_uses_by_model.items():
        unmodified_model = _load_unmodified(model, inputs)
        # Perplexity scores the logits at all tokens of a text, whereas other measures use only the prediction of the
        # next token. A step that is used with both types of measure gets the stricter check, which requires it to
        # affect the prediction of the next token.
        next_token_steps = {
            step
            for cell in design.cells
            if cell.model == model and not _scores_all_tokens(cell, inputs)
            for step in catalog.all_steps(cell)
        }
        for step_or_measure, (cell, condition_name) in first_uses.items():
            scores_all_tokens = _scores_all_tokens(cell, inputs) and step_or_measure not in next_token_steps
            changed_model = _try_step_or_measure(
                step_or_measure, cell, condition_name, unmodified_model, inputs, scores_all_tokens
            )
            if changed_model.network.n_unused_hooks:
                cells = (
                    other_cell
                    for other_cell in design.cells
                    if other_cell.model == model and step_or_measure in catalog.steps(other_cell)
                )
                flaws.append(make_unused_hook_flaw(condition_name, tuple(cells)))
        _require_effect_in_sweeps(model, first_uses, unmodified_model, inputs)
    return flaws


def _require_effect_in_sweeps(
    model: str, tried_steps: Container[Step | Measure], unmodified_model: IntervenedModel, inputs: CheckedInputs
) -> None:
    """Raise `InputError` if the plan, or one hypothesis, uses only those members of a sweep that have no effect."""
    design, catalog = inputs.design, inputs.catalog
    for cells in (design.cells, *(claim.cells for claim in design.hypotheses)):
        members_by_sweep = defaultdict(list)
        for cell in (cell for cell in cells if cell.model == model):
            # A step with a direction is checked as if it ablated the sites at which it acts.
            for step in list_site_selections(step for step in catalog.steps(cell) if step in tried_steps):
                if isinstance(step, ResolvedAblation) and step.is_sweep_member:
                    members_by_sweep[catalog.condition_name_in_plan(cell), _scores_all_tokens(cell, inputs)].append(
                        step
                    )
        for (condition_name, scores_all_tokens), members in members_by_sweep.items():
            with locate_errors_under("conditions", condition_name):
                require_effect(members, unmodified_model, scores_all_tokens)


def _scores_all_tokens(cell: Cell, inputs: CheckedInputs) -> bool:
    """Return whether the cell's measure scores the logits at all tokens of a text."""
    return isinstance(inputs.catalog.measure(cell), Perplexity)


def find_single_draw_flaws_in_functions(inputs: CheckedInputs) -> Iterator[Flaw]:
    """Yield a flaw for each hypothesis that has only one seed, although a function in its conditions is random.

    The verdict would then depend on a single random draw.
    """
    describe_function_draw = make_function_draw_describer(inputs)
    for claim, cell in find_single_seed_cells(inputs.design):
        if random_function := describe_function_draw(cell):
            yield make_single_draw_flaw(claim, random_function)


def make_function_draw_describer(inputs: CheckedInputs) -> Callable[[Cell], str | None]:
    """Return a function that names a cell's user-defined step if it makes one random draw for the whole test set."""
    load_model = functools.cache(lambda model: _load_unmodified(model, inputs))

    @functools.cache
    def varies_with_seed(model: str, step: Step, condition_name: str) -> bool:
        with locate_errors_under("conditions", condition_name), torch.no_grad():
            return randomness_affects_whole_test_set(step, load_model(model), StepContext(inputs.cache.user_code))

    def describe(cell: Cell) -> str | None:
        condition_name = inputs.catalog.condition_name_in_plan(cell)
        custom_steps = (step for step in inputs.catalog.all_steps(cell) if step.is_custom)
        is_random = any(varies_with_seed(cell.model, step, condition_name) for step in custom_steps)
        return f'The function of condition "{condition_name}"' if is_random else None

    return describe


def _load_unmodified(model: str, inputs: CheckedInputs) -> IntervenedModel:
    """Return the model's network for its first seed. If it has yet to be trained, it has its initial weights."""
    seed = inputs.catalog.seeds(model)[0]
    with locate_errors_under("models", model):
        if inputs.design.plan.models[model].is_trained_by_plan:
            network = inputs.create_network(model, seed)
        else:
            network = inputs.load_network(model, seed)
    return IntervenedModel(network, inputs.data[model], seed)


def _try_step_or_measure(
    step_or_measure: Step | Measure,
    cell: Cell,
    condition_name: str,
    unmodified_model: IntervenedModel,
    inputs: CheckedInputs,
    scores_all_tokens: bool,
) -> IntervenedModel:
    """Apply a step, or take a measure on a few images. Return the model with the step applied, if any."""
    user_code = inputs.cache.user_code
    if isinstance(step_or_measure, Step):
        with locate_errors_under("conditions", condition_name), torch.no_grad():
            context = StepContext(user_code, load_direction=inputs.load_direction, scores_all_tokens=scores_all_tokens)
            return dry_run_step(step_or_measure, unmodified_model, context)
    n_images = max(DRY_RUN_IMAGES, 4 * len(unmodified_model.data.classes))
    fraction = min(1.0, n_images / inputs.count_examples(cell))
    fraction = math.ceil(fraction * 1e6) / 1e6  # Round up to six decimals.
    # The name of a split that holds this fraction of the examples in the measure's own split.
    small_split = SplitSelection(of=step_or_measure.split, part=(0, fraction)).canonical_name(step_or_measure.split)
    with locate_errors_under("measures", cell.measure):
        outcome = take_measure(unmodified_model, replace(step_or_measure, split=small_split), user_code)
        if "scores" not in outcome and _needs_scores(cell.measure, inputs):
            problem = f"{step_or_measure.measure} returns a single number, but the plan needs a score for each example."
            raise InputError(
                problem,
                "Make the function return one score for each example. The scores are needed to test a single network, "
                'and for "unit" and "by: class".',
                code="measure_lacks_example_scores",
            )
    return unmodified_model


def _needs_scores(measure: str, inputs: CheckedInputs) -> bool:
    """Return whether the plan needs a score for each example from this measure."""
    design = inputs.design
    judged_cells = [
        cell
        for claim in design.hypotheses
        if design.sampling_unit(claim) in ("example", "class")
        for cell in claim.cells
    ]
    return any(cell.measure == measure for cell in (*judged_cells, *design.cells_shown_by_class))
