"""Validate and run the trials of a plan whose module and data are in memory.

`hypotest.measure` builds such a plan from its arguments. Wherever an ordinary plan names a file, this one has a
placeholder name that stands for a Python object.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from hypotest.lab.device import compute_settings
from hypotest.lab.randomness import seed_global_generators
from hypotest.metrics.result import without_uncertainty
from hypotest.plan.design import Design
from hypotest.plan.flaws import reject_unaccepted_flaws
from hypotest.plan.schema import Plan
from hypotest.registration.entries import PlanVersion
from hypotest.sources.networks.collector.evaluation import NetworkEvaluation, group_cells_by_network
from hypotest.sources.networks.collector.in_memory.inputs import InMemoryCache, InMemoryInputs
from hypotest.sources.networks.collector.in_memory.store import InMemoryStore
from hypotest.sources.networks.collector.model_records import build_model_record
from hypotest.sources.networks.collector.preflight.dry_run import make_function_draw_describer, try_user_code
from hypotest.sources.networks.collector.tabulation import build_details_table, build_trials_table
from hypotest.sources.networks.flaws import describe_shared_draw, find_design_flaws
from hypotest.sources.networks.in_memory_objects import MODEL_NAME, InMemoryObjects, InMemoryTrial
from hypotest.sources.networks.inspector import NetworkInspector
from hypotest.sources.networks.status import build_storage_design
from hypotest.spec.blocks import example_batch_indices
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw
from hypotest.spec.formatting import strip_sweep_label
from hypotest.spec.notes import Note
from hypotest.spec.progress import ProgressTracker
from hypotest.spec.trial_diagnostics import NO_OP_STEP_COUNT
from hypotest.trials.manifest import Manifest
from hypotest.trials.measurements import Measurements


class InMemoryExperiment:
    """Runs the trials of a plan's `show` entries, leaving the global random generators and torch's settings unchanged.

    Args:
        plan: A plan with one model, and without hypotheses.
        objects: The module, data and functions that the plan's placeholders stand for.
        device: The device to run on, or None for that of the module.

    Attributes:
        design: The plan's design, in which sweeps over the module's layers and heads are expanded.

    Raises:
        InputError: If the module or the data is not valid, or a condition does not fit the module.
    """

    def __init__(self, plan: Plan, objects: InMemoryObjects, device: str | None) -> None:
        self._cache = cache = InMemoryCache(plan, objects, device)
        with self._isolated():
            layers, modules = cache.find_norm_layers(plan), cache.find_ablatable_modules(plan)
        # This is the ordinary design, except that it omits the revisions of the user's code, as store keys do.
        self.design = build_storage_design(
            PlanVersion(kind="draft", plan=plan, norm_layers_by_model=layers, modules_by_model=modules)
        )

    def run(self, *, rejects_single_draw: bool) -> tuple[list[InMemoryTrial], list[Note]]:
        """Validate and run the trials. Return them, with notes on the data, the network and the conditions.

        Args:
            rejects_single_draw: Whether it is a flaw if a trial depends on one random draw for all examples.

        Raises:
            InputError: For a mistake, and for a flaw that the plan does not accept.
        """
        design = self.design
        with self._isolated(), without_uncertainty():
            inputs = InMemoryInputs(design, self._cache)
            _require_batch_for_adaptation(inputs)
            flaws = [*find_design_flaws(design), *inputs.flaws, *try_user_code(inputs)]
            if rejects_single_draw:
                flaws += _find_single_draw_flaws(inputs)
            _reject_flaws(design, flaws)
            store = InMemoryStore()
            evaluations = [
                NetworkEvaluation(model, seed, cells, inputs, store)
                for (model, seed), cells in group_cells_by_network(design, command_checkpoints=()).items()
            ]
            for evaluation in evaluations:
                evaluation.run(version_hash="", progress=ProgressTracker(lambda update: None, total=0))
            inspector = NetworkInspector(design, _tabulate(evaluations, inputs))
            _reject_flaws(design, [*inspector.flaws(), *_find_no_op_function_flaws(inspector)])
            notes = [*inputs.data[MODEL_NAME].notes, *inputs.warnings_by_model[MODEL_NAME]]
            return list(_list_trials(evaluations, inputs)), [*notes, *inspector.cell_notes(design.cells)]

    @contextmanager
    def _isolated(self) -> Iterator[None]:
        """Apply the settings under which a plan runs, and restore the caller's settings and generators on exit."""
        device = self._cache.device
        with (
            compute_settings(threads=None, device=device),
            seed_global_generators(0, random_stream="measure", device=device),
        ):
            yield


def _require_batch_for_adaptation(inputs: InMemoryInputs) -> None:
    """Raise `InputError` for test-time adaptation on a single example. Only in-memory data can be so small."""
    uses_adaptation = inputs.catalog.adaptation_batch_size(inputs.design.cells) > 0
    if uses_adaptation and inputs.model_contexts[MODEL_NAME].sizes["test"] < 2:
        problem = "test-time adaptation works on batches, but data has only one example."
        raise InputError(problem, "Pass more examples.", code="too_few_examples")


def _reject_flaws(design: Design, flaws: Sequence[Flaw]) -> None:
    """Raise `InputError` for the first flaw that the plan does not accept.

    An ordinary plan may show values that a flaw inflates, because its report states the flaw. `hypotest.measure`
    returns numbers without a report, so the mark that exempts such flaws (`only_inflates_scores`) is cleared here.
    """
    reject_unaccepted_flaws(design, [replace(flaw, only_inflates_scores=False) for flaw in flaws])


def _find_single_draw_flaws(inputs: InMemoryInputs) -> Iterator[Flaw]:
    """Yield a flaw for each cell that depends on one random draw for all examples, such as one choice of heads."""
    describe_function_draw = make_function_draw_describer(inputs)
    for cell in inputs.design.cells:
        # This is a phrase such as 'The condition "noisy"', or None if no part of the cell makes such a draw.
        drawing_part = describe_shared_draw(cell, inputs.catalog) or describe_function_draw(cell)
        if drawing_part:
            yield Flaw(
                f"{drawing_part} makes one random draw for all examples, so a comparison would apply only to that "
                "draw.",
                "Pass seed=range(10) for ten draws, or seed=0 if you want this one alone.",
                cells=(cell,),
                code="single_random_draw",
            )


def _find_no_op_function_flaws(inspector: NetworkInspector) -> Iterator[Flaw]:
    """Yield a flaw for each condition in which a user's function changed nothing.

    A condition with a sweep has this flaw only if the function changed nothing in all of its members.
    """
    changed_nothing: dict[str, bool] = {}
    for cell in inspector.design.cells:
        name = strip_sweep_label(cell.condition)
        # For each seed, the trial recorded how many user-defined steps changed nothing.
        no_op_counts = inspector.lookup.diagnostic_values(cell, NO_OP_STEP_COUNT)
        is_no_op_in_every_seed = no_op_counts is not None and bool(no_op_counts.all())
        changed_nothing[name] = changed_nothing.get(name, True) and is_no_op_in_every_seed
    for name in filter(changed_nothing.get, changed_nothing):
        yield Flaw(
            f'A function in condition "{name}" changed nothing.',
            "Check that the function changes something that the network uses. A transform must return its result.",
            accept_name="idle_condition",
        )


def _tabulate(evaluations: Sequence[NetworkEvaluation], inputs: InMemoryInputs) -> Measurements:
    """Return the tables from which the inspector finds the flaws that only the trials show."""
    manifest = Manifest(
        run_entry_hash="",
        expected_trials=inputs.design.expected_trials,
        models={MODEL_NAME: build_model_record(MODEL_NAME, inputs, evaluations)},
    )
    return Measurements(
        trials=build_trials_table(evaluations),
        example_scores=None,
        manifest=manifest,
        details=build_details_table(evaluations, inputs),
    )


def _list_trials(evaluations: Sequence[NetworkEvaluation], inputs: InMemoryInputs) -> Iterator[InMemoryTrial]:
    """Yield the trials in the order of the plan's cells, and for each cell in the order of the seeds."""
    # Under test-time adaptation, the examples of a batch depend on each other.
    batch_size = inputs.catalog.adaptation_batch_size(inputs.design.cells)
    for cell in inputs.design.cells:
        measure = inputs.catalog.measure(cell)
        view = inputs.model_contexts[MODEL_NAME].view(measure.split)
        split = view.whole_split
        if batch_size:
            clusters = example_batch_indices(len(split), batch_size)
        else:
            # If the data defines no clusters, identical inputs form one, numbered by the position of the first of them.
            clusters = split.first_occurrences if split.clusters is None else split.clusters
        examples = view.ids.cpu().numpy()
        for evaluation in evaluations:
            tensors = evaluation.load_trial_tensors(cell)
            yield InMemoryTrial(
                cell,
                evaluation.seed,
                evaluation.trials[cell].value,
                scores=tensors["scores"].double().numpy().copy() if "scores" in tensors else None,
                # A measure stores a separate "value" only if that is not the mean of its scores.
                is_mean_of_scores="scores" in tensors and "value" not in tensors,
                examples=examples,
                clusters=clusters[examples].astype(np.int64),
            )
