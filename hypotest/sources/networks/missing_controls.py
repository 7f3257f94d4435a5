"""Note which ablations and directions a plan tests without comparing them with a matched control."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design, ResolvedHypothesis
from hypotest.sources.networks.catalog import get_network_catalog
from hypotest.spec.conditions.ablation import ResolvedAblation
from hypotest.spec.conditions.direction import DirectionStep, StepWithMatchedControl
from hypotest.spec.formatting import format_list, strip_sweep_label
from hypotest.spec.notes import Note


def find_missing_control_notes(claim: ResolvedHypothesis, design: Design) -> Iterator[Note]:
    """Yield a note if a hypothesis ablates particular sites and no hypothesis compares them with a matched control."""
    catalog = get_network_catalog(design)

    def ablated_sites(cell: Cell, *, as_control: bool) -> set[tuple[str, StepWithMatchedControl]]:
        """Return the sites that the cell ablates or, with `as_control`, those for which it is a matched control."""
        model_sites = set()
        for step in catalog.steps(cell):
            if not isinstance(step, StepWithMatchedControl):
                continue
            # Two steps that ablate the same sites must compare equal, even if only one of them comes from a sweep.
            step = replace(step, is_sweep_member=False)
            # `underlying_ablation` is the ablation that a control is matched to. For any other step it is the step.
            is_matched_control = step != step.underlying_ablation
            if is_matched_control == as_control:
                model_sites.add((cell.model, step.underlying_ablation))
        return model_sites

    sites_by_cell = {cell: ablated_sites(cell, as_control=False) for cell in claim.cells}
    if not any(sites_by_cell.values()):
        return
    controlled: set[tuple[str, StepWithMatchedControl]] = set()
    for other_claim in design.hypotheses:
        for comparison in (*other_claim.comparisons, *other_claim.given):
            targets = [ablated_sites(cell, as_control=False) for cell in comparison.cells]
            controls = [ablated_sites(cell, as_control=True) for cell in comparison.cells]
            controlled |= set().union(*targets) & set().union(*controls)
    uncontrolled_cells = [cell for cell, sites in sites_by_cell.items() if not sites <= controlled]
    if not uncontrolled_cells:
        return
    steps = {step for cell in uncontrolled_cells for _, step in sites_by_cell[cell] - controlled}
    cell_by_name = {strip_sweep_label(cell.condition): cell for cell in uncontrolled_cells}
    quoted = format_list((f'"{name}"' for name in cell_by_name), 4)
    control = _describe_control(steps)
    text = f"No hypothesis compares {quoted} with a matched control, so {control} might have the same effect."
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
