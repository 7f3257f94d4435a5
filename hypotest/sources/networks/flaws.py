"""Find the flaws and mistakes that are visible before any trial has run, in a plan that runs networks.

One such flaw is a probe that may leak labels and lacks the control that would reveal the leak. Some conditions depend
on an image's true label, such as swapping in the statistics of its class. A probe (a classifier fitted on the network's
features) can then read the label from the condition itself. The control repeats the probe with the images shuffled
against their labels: without a leak, it scores at chance.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from hypotest.plan.catalog import Cell
from hypotest.plan.comparisons import ResolvedHypothesis
from hypotest.plan.design import Design
from hypotest.sources.networks.catalog import NetworkCatalog, get_network_catalog
from hypotest.spec.conditions.base import Step
from hypotest.spec.conditions.shuffle import Shuffle
from hypotest.spec.conditions.swap import Swap
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw
from hypotest.spec.formatting import strip_sweep_label

MIN_EXAMPLES_IN_MARGIN = 10
"""A nonzero margin must be at least this many examples wide. For an accuracy on 1,000 examples, that is 0.01."""
_ROUND_OFF = 1e-9
"""The tolerance for floating-point error when a computed number of examples is compared with a limit."""


def find_design_flaws(design: Design) -> Iterator[Flaw]:
    """Yield a flaw for each probe that lacks a label-leak control, and the flaws that each step reports of itself.

    A probe is a classifier that is fitted on a network's features. See `match_leak_controls` for its control.
    """
    catalog = get_network_catalog(design)
    yield from find_uncontrolled_leaks(design)
    for cell in design.cells:
        cell_steps = catalog.steps(cell)
        where = "conditions", catalog.condition_name_in_plan(cell)
        for position, step in enumerate(cell_steps):
            step_flaws = step.find_flaws(
                condition_name=strip_sweep_label(cell.condition), earlier_steps=cell_steps[:position]
            )
            yield from (replace(flaw, cells=(cell,), where=where) for flaw in step_flaws)


def find_identical_seed_flaws(design: Design) -> Iterator[Flaw]:
    """Yield a flaw for each comparison in which all seeds must repeat one computation.

    The trials would reveal the same flaw, but only after they have run.
    """
    catalog = get_network_catalog(design)
    # Identical seeds do no harm if the test takes its uncertainty from the examples or classes, either instead of the
    # seeds (`unit`) or in addition to them (`examples: sampled`).
    if design.plan.analysis.unit != "seed" or design.includes_example_uncertainty:
        return
    for claim in design.hypotheses:
        for comparison in claim.comparisons:
            if all(map(catalog.is_same_for_all_seeds, comparison.cells)):
                yield Flaw(
                    f'In "{comparison.label}", every seed loads the same weights and nothing is random, so the '
                    f"{len(comparison.seeds):,} seeds would all give the same result.",
                    'To test this one network across its test examples, add "analysis: {examples: sampled}". Or give '
                    'each seed its own network, as in checkpoint: "runs/{seed}.pt".',
                    hypotheses=(claim.name,),
                    where=("models", comparison.cells[0].model, "seeds"),
                    code="seeds_repeat_computation",
                )


def find_single_draw_flaws(design: Design) -> Iterator[Flaw]:
    """Yield a flaw for each hypothesis that has only one seed, although its result depends on one random choice.

    An example is the ablation of randomly chosen heads. One choice of heads applies to the whole test set, so more
    examples do not average it out. Only more seeds do.

    Only built-in kinds are covered. User-defined functions are tested in `collector.preflight.dry_run`.
    """
    catalog = get_network_catalog(design)
    for claim, cell in find_single_seed_cells(design):
        if entry_phrase := describe_shared_draw(cell, catalog):
            yield make_single_draw_flaw(claim, entry_phrase)


def describe_shared_draw(cell: Cell, catalog: NetworkCatalog) -> str | None:
    """Name the cell's condition or measure if a built-in kind in it makes one random draw for the whole test set."""
    # `all_steps` includes the steps of any other condition that the cell's condition or measure refers to.
    if any(step.has_shared_random_draw for step in catalog.all_steps(cell)):
        return f'The condition "{catalog.condition_name_in_plan(cell)}"'
    if catalog.measure(cell).has_shared_random_draw:
        return f'The measure "{strip_sweep_label(cell.measure)}"'
    return None


def find_single_seed_cells(design: Design) -> Iterator[tuple[ResolvedHypothesis, Cell]]:
    """Yield each cell that a hypothesis compares on a single seed, together with that hypothesis.

    Controls are left out, because they are only checks and one seed is enough for them.
    """
    for claim in design.hypotheses:
        for comparison in claim.comparisons:
            # A run group holds the cells that are paired by seed. Only unpaired comparisons have several.
            for run_group in comparison.run_groups:
                if len(run_group.seeds) == 1:
                    yield from ((claim, cell) for cell in run_group.cells)


def reject_too_small_margins(design: Design, count_examples: Callable[[Cell], int]) -> None:
    """Reject a nonzero margin so small that fewer than `MIN_EXAMPLES_IN_MARGIN` examples could decide the comparison.

    This applies only under `unit: example` or `unit: class`. If examples score 0 or 1, they can all get the same score
    by chance. The standard error is then 0, so the test would appear to prove any margin, however small. A constant in
    the prediction causes the same problem, as in `a > b - 0.0001` or `a > 0.9999`.

    Args:
        design: The design to check.
        count_examples: Returns the number of examples on which a cell is scored.

    Raises:
        InputError: If a margin is too small, or a constant is too close to 0 or 1.
    """
    unit = design.plan.analysis.unit
    if unit == "seed":
        return
    catalog = get_network_catalog(design)
    for claim in design.hypotheses:
        for comparison in claim.comparisons:
            measures = [catalog.measure_options[cell.measure] for cell in comparison.cells]
            if all(measure.scores_examples_independently and measure.value_range is None for measure in measures):
                continue  # The scores are unbounded real numbers, so ties do not occur.
            example_count = count_examples(comparison.cells[0])
            for test in comparison.one_sided_tests:
                # If all examples have the same score of 0 or 1, the difference is a whole number. Count how many
                # examples would have to change their score to move it from there to the boundary.
                boundary = test.boundary - comparison.difference.constant
                n_deciding_examples = abs(boundary - round(boundary)) * example_count
                if _ROUND_OFF < n_deciding_examples < MIN_EXAMPLES_IN_MARGIN - _ROUND_OFF:
                    # The factor keeps the suggested margin large enough when it is rounded to three digits.
                    min_margin = MIN_EXAMPLES_IN_MARGIN / example_count * 1.005
                    raise InputError(
                        f'in hypothesis "{claim.name}", "{comparison.label}" could be decided by just '
                        f"{n_deciding_examples:.3g} of {example_count:,} examples. With unit: {unit}, at least "
                        f"{MIN_EXAMPLES_IN_MARGIN} are needed.",
                        f"Use a margin of 0 or at least {min_margin:.3g}. A constant in the prediction must be at "
                        "least that far from 0 and 1.",
                        code="boundary_too_fine",
                    ).at("hypotheses", claim.name, "margin" if comparison.margin else "predict")


def make_single_draw_flaw(claim: ResolvedHypothesis, entry_phrase: str) -> Flaw:
    """Return the flaw that a verdict would depend on one random draw.

    `entry_phrase` starts the message, and names what makes the draw, as in `The condition "random_heads"`.
    """
    return Flaw(
        f'{entry_phrase} makes one random draw for the whole test set, but hypothesis "{claim.name}" has only one '
        "seed. Its verdict would apply only to that one draw.",
        'Add "seeds: 10", so that each seed makes a new draw. This also works with a single checkpoint. If the plan '
        'sets "unit", remove it.',
        hypotheses=(claim.name,),
        where=("hypotheses", claim.name),
        checked_since_format=3,  # Releases that wrote earlier file formats did not check for this flaw.
        code="single_random_draw",
    )


def make_unused_hook_flaw(condition: str, cells: tuple[tuple[str, str, str], ...]) -> Flaw:
    """Return the flaw that a user's function registers a hook that never runs."""
    return Flaw(
        f'The function in condition "{condition}" registers a hook that is never called, so the hook has no effect.',
        "Register the hook on a module that the network calls. For example, nn.MultiheadAttention never calls its "
        "out_proj.",
        accept_name="idle_condition",  # A plan can allow this flaw with `accept: [idle_condition]`.
        cells=cells,
        where=("conditions", condition),
    )


def match_leak_controls(design: Design) -> dict[Cell, list[Cell]]:
    """Return the label-leak controls of each cell that fits a probe under a label-dependent condition.

    A control fits the same probe on the same model, with the images shuffled against their labels. Its condition must
    include each label-dependent step of the cell. A swap also counts as included if the control has a swap of the same
    kind that replaces at least the same statistics, for example in more layers.
    """
    catalog = get_network_catalog(design)

    def find_probes(shuffled: bool) -> Iterator[tuple[Cell, object, list[Step]]]:
        """Yield each cell that fits a probe under label-dependent steps, with a key for the probe and those steps.

        Two cells have the same key if they fit the same probe on the same model.

        With `shuffled`, only cells whose images are shuffled first are yielded, which are the possible controls.
        Otherwise the remaining cells are yielded, which are those that may leak labels.
        """
        for cell in design.cells:
            # The type of classifier and the examples that it is fitted on, or None if the measure is not a probe.
            probe_options = catalog.measure(cell).probe_fit
            if probe_options is None:
                continue
            cell_steps = catalog.steps(cell)
            label_steps = [step for step in cell_steps if step.reads_label]
            if label_steps and shuffled == _is_shuffled_before_label_use(cell_steps):
                yield cell, (cell.model, probe_options), label_steps

    def includes_all(control_steps: list[Step], label_steps: list[Step]) -> bool:
        swaps = [step for step in control_steps if isinstance(step, Swap)]
        return all(step in control_steps or any(swap.subsumes(step) for swap in swaps) for step in label_steps)

    at_risk = list(find_probes(shuffled=False))
    candidates = list(find_probes(shuffled=True)) if at_risk else []
    controls: dict[Cell, list[Cell]] = {}
    for cell, probe_key, label_steps in at_risk:
        controls[cell] = [
            control
            for control, control_probe_key, control_steps in candidates
            if control_probe_key == probe_key and includes_all(control_steps, label_steps)
        ]
    return controls


def find_uncontrolled_leaks(design: Design) -> Iterator[Flaw]:
    """Yield a flaw for each probe under a label-dependent condition that has no label-leak control."""
    for cell, controls in match_leak_controls(design).items():
        if not controls:
            name = strip_sweep_label(cell.condition)
            yield Flaw(
                f'A probe under "{name}" may be able to read the label from the condition itself, and the plan has no '
                f'label-leak control for it on model "{cell.model}".',
                f'Add the conditions "shuffled: {{shuffle: images}}" and "leak: [shuffled, {name}]", and show the same '
                'probe under "leak". If no label leaks, it will score at chance there.',
                accept_name="label_leak",
                cells=(cell,),
                only_inflates_scores=True,  # A leak can only raise the score.
                where=("conditions", name),
            )


def _is_shuffled_before_label_use(cell_steps: tuple[Step, ...]) -> bool:
    """Return whether the steps shuffle the images before any step has changed an image according to its label."""
    images_depend_on_label = False
    for step in cell_steps:
        if isinstance(step, Shuffle):
            return not images_depend_on_label
        changes_only_norm_statistics = step.modified_part == "statistics"  # Such a step leaves the images as they are.
        images_depend_on_label |= step.reads_label and not changes_only_norm_statistics
    return False
