"""Note which ablations and directions a plan tests without comparing them with a matched control."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from hypotest.plan.catalog import Cell
from hypotest.plan.comparisons import ResolvedHypothesis
from hypotest.plan.design import Design
from hypotest.sources.networks.catalog import get_network_catalog
from hypotest.spec.conditions.ablation import ResolvedAblation
from hypotest.spec.conditions.direction import DirectionStep, StepWithMatchedControl
from hypotest.spec.formatting import format_list, strip_sweep_label
from hypotest.spec.notes import Note


def find_missing_control_notes(claim: ResolvedHypothesis, design: Design) -> Iterator[Note]:
    """Yield a note if `claim` uses an ablation or a direction that no hypothesis compares with a matched control."""
    catalog = get_network_catalog(design)

    def list_interventions(cell: Cell, *, as_control: bool) -> set[tuple[str, StepWithMatchedControl]]:
        """Return the cell's ablations and direction steps, each as a pair of the cell's model and the step.

        With `as_control`, return instead the steps for which the cell is a matched control.
        """
        interventions = set()
        for step in catalog.steps(cell):
            if not isinstance(step, StepWithMatchedControl):
                continue
            # Two steps that ablate the same sites must compare equal, even if only one of them comes from a sweep.
            step = replace(step, is_sweep_member=False)
            # For a matched control, `matched_step_or_self` is the step that it controls for. For any other step,
            # it is the step itself.
            is_matched_control = step != step.matched_step_or_self
            if is_matched_control == as_control:
                interventions.add((cell.model, step.matched_step_or_self))
        return interventions

    interventions_by_cell = {cell: list_interventions(cell, as_control=False) for cell in claim.cells}
    if not any(interventions_by_cell.values()):
        return
    controlled: set[tuple[str, StepWithMatchedControl]] = set()
    for other_claim in design.hypotheses:
        for comparison in (*other_claim.comparisons, *other_claim.given):
            tested = [list_interventions(cell, as_control=False) for cell in comparison.cells]
            controls = [list_interventions(cell, as_control=True) for cell in comparison.cells]
            controlled |= set().union(*tested) & set().union(*controls)
    uncontrolled_cells = [
        cell for cell, cell_interventions in interventions_by_cell.items() if not cell_interventions <= controlled
    ]
    if not uncontrolled_cells:
        return
    steps = {step for cell in uncontrolled_cells for _, step in interventions_by_cell[cell] - controlled}
    cell_by_name = {strip_sweep_label(cell.condition): cell for cell in uncontrolled_cells}
    quoted_names = format_list((f'"{name}"' for name in cell_by_name), max_items=4)
    control_phrase = _describe_control(steps)
    text = (
        f"No hypothesis compares {quoted_names} with a matched control, so {control_phrase} might have the same effect."
    )
    # `has_matched_control` says whether a control could be built for a condition, not whether the plan defines one.
    # Suggest a control for the first such condition, if there is one.
    name = next((name for name, cell in cell_by_name.items() if catalog.has_matched_control(cell)), None)
    if name and any(map(_may_lack_control_sites, steps)):
        text += f" If enough other sites affect the outputs, the condition {{like: {name}}} is such a control."
    elif name:
        text += f" The condition {{like: {name}}} would be such a control."
    yield Note("no_matched_control", text)


def _describe_control(steps: Collection[StepWithMatchedControl]) -> str:
    if all(isinstance(step, DirectionStep) for step in steps):
        return "a random direction"
    if all(isinstance(step, ResolvedAblation) and step.circuit for step in steps):
        return "keeping the same number of random heads"
    return "ablating the same number of other sites"


def _may_lack_control_sites(step: StepWithMatchedControl) -> bool:
    """Return whether there may be too few other sites from which to draw a matched control for the step.

    If the step ablates channels or particular tokens, only a forward pass can tell. It shows how many channels a layer
    has, and in which layers the activations at those tokens have no effect on the outputs.
    """
    if not isinstance(step, ResolvedAblation) or step.circuit:
        return False
    ablates_all_tokens_or_only_the_last = step.token_positions in (None, (-1,))
    return bool(step.channels) or not ablates_all_tokens_or_only_the_last
