"""Check that everything which a plan does with a model suits the type of its targets, such as classes or masks."""

from collections.abc import Iterable

from hypotest.plan.design import Design
from hypotest.sources.networks.catalog import get_network_catalog
from hypotest.spec.errors import locate_errors_at
from hypotest.spec.formatting import strip_sweep_label
from hypotest.spec.kinds import Kind
from hypotest.spec.targets import ONLY_CLASSES, TargetTypeName, require_target_type


def check_target_types(design: Design) -> None:
    """Raise `InputError` at the first use of a model that needs another target type than its data has.

    A split that selects classes also needs class targets. `ModelDataContext` checks that when it validates the splits.
    """
    plan, catalog = design.plan, get_network_catalog(design)

    def check_targets(supported: Iterable[TargetTypeName], model: str, subject: str, *where: str) -> None:
        """Raise unless the model's target type is `supported`. `subject` names what needs it, for the message."""
        with locate_errors_at(*where):
            actual = plan.models[model].data.targets
            require_target_type(tuple(supported), actual, subject, f'the data of model "{model}"')

    def check_kinds(kinds: Iterable[Kind], model: str, owner: str, *where: str) -> None:
        """Check steps or unlearning methods. `owner` names what they belong to, such as 'condition "ablated"'."""
        for kind in kinds:
            # `selector_key` is the plan key that selects the kind, such as "ablate".
            check_targets(kind.target_types, model, f'this "{kind.selector_key}" of {owner}', *where)

    for cell in design.cells:
        name = strip_sweep_label(cell.measure)
        measure = catalog.measure_options[cell.measure]
        check_targets(measure.target_types, cell.model, f'measure "{name}"', "measures", name)
        condition = strip_sweep_label(catalog.condition_name_in_plan(cell))
        # Check the steps as the plan writes them, and as they run, including those of conditions that they refer to.
        cell_steps = (*catalog.steps_as_written(cell), *catalog.all_steps(cell))
        check_kinds(cell_steps, cell.model, f'condition "{condition}"', "conditions", condition)
        if plan.analysis.unit == "class":
            check_targets(ONLY_CLASSES, cell.model, '"unit: class"', "analysis", "unit")
    for name, show in design.shows.items():
        if plan.show[name].by != "class":
            continue
        for model in dict.fromkeys(cell.model for series in show for cell in series.cells):
            check_targets(ONLY_CLASSES, model, '"by: class"', "show", name, "by")
    for model in dict.fromkeys(name for measured in design.models for name in catalog.model_and_bases(measured)):
        options, where = plan.models[model], ("models", strip_sweep_label(model))
        if options.unlearn:
            check_kinds([options.unlearn], model, "unlearning", *where, "unlearn")
        if options.train and options.train.ligs:  # LIGS stands for local input gradient similarity.
            check_targets(ONLY_CLASSES, model, 'the regulariser "ligs"', *where, "train", "ligs")
        if options.train and options.train.condition_name:
            owner = f'condition "{options.train.condition_name}"'
            check_kinds(catalog.training_interventions(model), model, owner, *where, "train", "under")
