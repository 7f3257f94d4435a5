"""Inspect the trials of networks for problems that their values alone do not show.

These include seeds that are copies of each other, label leaks, user functions that have no effect, and masked
gradients.

The inspector also writes scope notes, which say how far a verdict generalises: for example, that it is about a single
checkpoint. Unlike a flaw, a note never invalidates the verdict.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from hypotest.analysis.comparison_data import ComparisonData
from hypotest.analysis.inspector import HypothesisRemarks, Inspector
from hypotest.analysis.results import BinResult, LayerResult, SeriesResult
from hypotest.analysis.shown.series import mean_and_interval
from hypotest.analysis.trial_lookup import MissingTrialsError, TrialLookup
from hypotest.plan.catalog import Cell
from hypotest.plan.comparisons import Comparison, ResolvedHypothesis
from hypotest.plan.design import Design
from hypotest.sources.networks import robustness
from hypotest.sources.networks.catalog import NetworkCatalog, get_network_catalog
from hypotest.sources.networks.flaws import (
    find_design_flaws,
    find_single_draw_flaws,
    make_unused_hook_flaw,
    match_leak_controls,
)
from hypotest.sources.networks.keys import architecture_key
from hypotest.sources.networks.missing_controls import find_missing_control_notes
from hypotest.spec import trial_diagnostics
from hypotest.spec.conditions.attack import Attack
from hypotest.spec.flaws import Flaw
from hypotest.spec.formatting import format_list, replace_image_noun, strip_sweep_label
from hypotest.spec.notes import Note
from hypotest.stats.differences import FLOAT32_ROUND_OFF
from hypotest.trials.measurements import CONFIDENCE_BIN_DETAILS, LAYER_DRIFT_DETAIL, Measurements


class NetworkInspector(Inspector):
    """Supplies the analysis with the flaws, notes and details that are specific to networks."""

    duplicate_seeds_remedy = (
        'To test a single network across its test examples, add "analysis: {examples: sampled}", and use measures that '
        "give each example a score."
    )

    def __init__(self, design: Design, measurements: Measurements) -> None:
        super().__init__(design, measurements)
        self._catalog = get_network_catalog(design)
        self._model_records = measurements.manifest.models

    def distinct_seed_positions(self, comparison: Comparison) -> list[int]:
        """Return the positions of the seeds that are not copies of earlier seeds.

        A seed is a copy if it has the same weights and the same values. Seeds with the same weights can still differ
        through random draws.
        """
        catalog = self._catalog
        seeds = comparison.seeds
        models = sorted({name for cell in comparison.cells for name in (cell.model, *catalog.source_models(cell))})
        block_sums_by_cell = filter(None, (self.lookup.block_sums(cell, seeds) for cell in comparison.cells))
        trial_values_by_cell = (self.lookup.values_or_nan(cell, seeds) for cell in comparison.cells)
        # Each seed gets one row. It holds the seed's trial values, followed by the influence of each block of examples,
        # which is that block's contribution to the sampling error of a trial's value.
        # Two seeds with equal means but different scores on the examples therefore have different rows.
        values = np.column_stack(
            [*trial_values_by_cell, *(block_sums.influences() for block_sums in block_sums_by_cell)]
        )
        tolerance = FLOAT32_ROUND_OFF * np.abs(values).max()
        distinct_by_weights: dict[Hashable, list[int]] = defaultdict(list)
        for position, seed in enumerate(seeds):
            # `seed_of_source` tells which of a model's networks is used for this seed. That is the network with the
            # same seed, unless the model is a single checkpoint that serves every seed.
            weight_digests = tuple(
                self._model_records[name].weight_digests.get(catalog.seed_of_source(name, seed)) for name in models
            )
            is_close = np.abs(values[distinct_by_weights[weight_digests]] - values[position]) <= tolerance
            if not is_close.all(axis=1).any():
                distinct_by_weights[weight_digests].append(position)
        return sorted(position for positions in distinct_by_weights.values() for position in positions)

    def flaws(self) -> Iterator[Flaw]:
        yield from find_design_flaws(self.design)
        # With one seed, a result may rest on a single random draw, such as one choice of heads to ablate.
        yield from find_single_draw_flaws(self.design)
        yield from super().flaws()
        for cell in self.design.cells:
            if any(isinstance(step, Attack) for step in self._catalog.steps(cell)):
                yield from robustness.find_masked_gradients(cell, self._catalog, self.lookup)
        for cell in self.design.cells:
            unused_hooks = self.lookup.diagnostic_values(cell, trial_diagnostics.UNUSED_HOOK_COUNT)
            if unused_hooks is not None and unused_hooks.any():
                yield make_unused_hook_flaw(cell.condition, (cell,))
        yield from self._find_label_leaks()

    def no_op_step_flaws(self, comparison: Comparison, data: ComparisonData) -> Iterator[Flaw]:
        """Yield a flaw if both sides of a comparison are equal because a user's function changed nothing."""
        # There are several groups only if runs are unpaired.
        differences, *other_run_groups = data.differences_by_run_group
        if other_run_groups:
            return
        # A constant in the prediction, as in `a > b - 0.01`, is part of the differences and has to be removed.
        measured_differences = differences.values - comparison.difference.constant
        if np.abs(measured_differences).max() > differences.tolerance:
            return
        for cell in comparison.cells:
            no_op_counts = self.lookup.diagnostic_values(cell, trial_diagnostics.NO_OP_STEP_COUNT)
            if no_op_counts is not None and no_op_counts.all():
                yield Flaw(
                    f'A function in condition "{cell.condition}" changed nothing, so both sides of '
                    f'"{comparison.label}" are the same computation.',
                    "Check that the function changes something that the network uses. A transform must return its "
                    "result.",
                    accept_name="idle_condition",
                )

    def remarks_on(self, claim: ResolvedHypothesis) -> HypothesisRemarks:
        scope_notes = *find_scope_notes(claim, self._catalog), *find_missing_control_notes(claim, self.design)
        return HypothesisRemarks(
            scope_notes=tuple(self._with_example_noun(claim.cells[0], note) for note in scope_notes),
            confound_notes=tuple(robustness.find_clean_accuracy_gap(claim, self.lookup)),
            clean_accuracies=robustness.collect_clean_accuracies(claim, self.lookup),
        )

    def _with_example_noun(self, cell: Cell, note: Note) -> Note:
        """Replace "image" in a note by the noun for the model's examples, such as "prompt", and keep its code."""
        text = str(replace_image_noun(self._model_records[cell.model].example_noun, note))
        return Note(note.code, text)

    def cell_notes(self, cells: Sequence[Cell]) -> list[Note]:
        notes: list[Note] = []
        for cell in cells:
            model_record = self._model_records[cell.model]
            condition_name = strip_sweep_label(cell.condition)
            has_missing_values = not np.isfinite(self.lookup.values_or_nan(cell, self._catalog.seeds(cell.model))).all()
            for step in self._catalog.steps(cell):
                step_notes = step.find_notes(
                    condition_name, cell.model, model_record.example_counts, model_record.n_classes, has_missing_values
                )
                notes += (self._with_example_noun(cell, note) for note in step_notes)
        notes += robustness.find_vanished_gradients(cells, self._catalog, self.lookup, self.measurements.manifest)
        return list(dict.fromkeys(notes))

    def with_details(self, result: SeriesResult, cell: Cell) -> SeriesResult:
        """Add the calibration bins or the per-layer values to a shown result, if its measure has them."""
        breakdown = self._catalog.measure(cell).recorded_breakdown  # "bins", "layers" or None.
        layer_names = self._catalog.norm_layers_by_model[cell.model]
        if breakdown == "bins":
            return replace(result, bins=tuple(_calibration_bins(cell, result.seeds, self.lookup)))
        if breakdown != "layers" or not layer_names:
            return result
        try:
            # Drift is the distance of a norm layer's statistics under the condition from its stored statistics.
            drifts_by_layer = self.lookup.detail_values(cell, LAYER_DRIFT_DETAIL, result.seeds)
        except MissingTrialsError:
            condition_modifies_network = any(step.modified_part == "network" for step in self._catalog.steps(cell))
            if not condition_modifies_network:
                raise
            return replace(
                result,
                problem=f'"{result.label}" changes the network\'s layers, so its values are not plotted by layer.',
            )
        layer_results = []
        for index, drifts in drifts_by_layer.items():
            mean, interval = mean_and_interval(drifts)
            layer_results.append(LayerResult(name=layer_names[index], mean=mean, ci=interval))
        return replace(result, layers=tuple(layer_results))

    def _find_label_leaks(self) -> Iterator[Flaw]:
        """Yield a flaw for each label-leak control that scores more than three standard errors above chance.

        A probe is a classifier that is fitted on the network's features. Its control repeats it with the images
        shuffled against their labels. The flaw applies to every probe that the control belongs to.
        """
        catalog = self._catalog
        probes_by_control: dict[Cell, list[Cell]] = defaultdict(list)
        for cell, controls in match_leak_controls(self.design).items():
            for control in controls:
                probes_by_control[control].append(cell)
        for control, cells in probes_by_control.items():
            values = self.lookup.values_or_nan(control, catalog.seeds(control.model))
            values = values[np.isfinite(values)]
            if not len(values):  # With looks, the control may have stopped earlier than the probes.
                continue
            score = values.mean()
            record = self._model_records[control.model]
            split = catalog.measure(control).split
            # Chance is the accuracy of always predicting the largest class of the split.
            chance = record.majority_class_accuracy.get(split, 1 / record.n_classes)
            standard_error = math.sqrt(chance * (1 - chance) / record.example_counts[split])
            if score > chance + 3 * standard_error:
                yield Flaw(
                    f'With the images shuffled against their labels ("{control.condition}"), the probe on model '
                    f'"{control.model}" still scores {score:.3f}, although chance is {chance:.3g}. The probe can '
                    "therefore read the label from the condition itself, so a high score does not show that the "
                    "features still identify the class.",
                    "Compare the probe with this control, instead of with a condition that cannot leak the label.",
                    accept_name="label_leak",
                    cells=tuple(cells),
                    only_inflates_scores=True,
                    # The leak inflates the control too, so a comparison that subtracts it is unbiased.
                    cells_with_same_bias=(control,),
                )


def _calibration_bins(cell: Cell, seeds: tuple[int, ...], lookup: TrialLookup) -> Iterator[BinResult]:
    """Yield the non-empty bins of a reliability diagram, pooled over seeds."""
    counts, confidence_sums, correct_counts = (
        lookup.detail_values(cell, part, seeds) for part in CONFIDENCE_BIN_DETAILS
    )
    for index, count in counts.items():
        n_images = int(count.sum())
        if n_images:
            yield BinResult(
                low=index / len(counts),
                high=(index + 1) / len(counts),
                images=n_images,
                confidence=float(confidence_sums[index].sum()) / n_images,
                accuracy=float(correct_counts[index].sum()) / n_images,
            )


def _attack_notes(cell: Cell, catalog: NetworkCatalog) -> Iterator[Note]:
    """Yield notes on what limits the conclusions from a cell's attacks.

    An attack does not take account of a user's function that is applied after it, such as a defence. A transfer attack
    may be easier if the source model and the attacked model were trained from the same initial weights.
    """
    cell_steps = catalog.steps(cell)
    model = cell.model
    for position, step in enumerate(cell_steps):
        if not isinstance(step, Attack):
            continue
        is_followed_by_user_function = any(later.is_custom for later in cell_steps[position:])
        if is_followed_by_user_function:
            yield Note(
                "attack_misses_function",
                f'In condition "{strip_sweep_label(cell.condition)}", the attack does not take account of the function '
                "that is applied after it. The verdict is about an attacker who does not know of that function.",
            )
        source_model = step.source
        if not source_model or catalog.origin_model(source_model) == catalog.origin_model(model):
            continue
        has_same_architecture = architecture_key(catalog, source_model) == architecture_key(catalog, model)
        if catalog.plan.models[model].train and has_same_architecture:
            yield Note(
                "source_shares_initial_weights",
                f'Model "{model}" has the same initial weights as its source model "{source_model}", which may make '
                "the attack transfer more easily.",
            )


def find_true_label_notes(cells: Iterable[Cell], catalog: NetworkCatalog) -> list[Note]:
    """Return a warning if the cells' conditions use each example's true label."""
    # A step's `label_dependence_phrase` says what the label determines, such as "its statistics".
    label_steps = [(cell, step) for cell in cells for step in catalog.steps(cell) if step.label_dependence_phrase]
    if not label_steps:
        return []
    names = format_list(dict.fromkeys(f'"{strip_sweep_label(cell.condition)}"' for cell, _ in label_steps))
    chosen_aspects = {step.label_dependence_phrase for _, step in label_steps}
    aspect = "what is done to it" if len(chosen_aspects) > 1 else chosen_aspects.pop()
    return [
        Note(
            "label_dependent_condition",
            f"Under {names}, each image's true label determines {aspect}. "
            "A deployed system would not know the label, and the label may leak into the outputs.",
        )
    ]


def find_scope_notes(claim: ResolvedHypothesis, catalog: NetworkCatalog) -> Iterator[Note]:
    """Yield notes on conditions that use the true label, on the limits of attacks, and on shared checkpoints."""
    yield from find_true_label_notes(claim.cells, catalog)
    yield from (note for cell in claim.cells for note in _attack_notes(cell, catalog))
    single_checkpoint_models = dict.fromkeys(
        cell.model
        for cell in claim.cells
        if catalog.is_single_network(cell.model) and len(catalog.seeds(cell.model)) > 1
    )
    # `from_` is the plan's key `from`, which names the base of a derived model.
    has_derived_model = any(catalog.plan.models[model].from_ for model in single_checkpoint_models)
    random_parts = "unlearning and the conditions" if has_derived_model else "the conditions"
    if (
        single_checkpoint_models
        and catalog.plan.analysis.unit == "seed"
        and not all(map(catalog.is_same_for_all_seeds, claim.cells))
    ):
        yield Note(
            "seeds_share_checkpoint",
            f"Every seed of {format_list(single_checkpoint_models)} loads the same checkpoint. The seeds differ only "
            f"in the random draws of {random_parts}, so the verdict is about that one network.",
        )
