"""Compare a report's trials with those of a rerun, and decide whether they are identical, consistent or different.

This module arranges the tables as arrays for `stats.agreement`, which holds the statistical tests.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from hypotest.analysis.benchmark import apply_log_scales
from hypotest.plan.catalog import Cell
from hypotest.plan.comparisons import Comparison, collect_cells
from hypotest.plan.design import Design
from hypotest.spec.formatting import format_count, format_list, format_noun_list, format_number, strip_sweep_label
from hypotest.spec.notes import Note
from hypotest.stats import agreement
from hypotest.stats.agreement import RepeatedBlocks, RepeatedQuantity, RepeatedValues
from hypotest.stats.differences import FloatArray
from hypotest.study.reproduction.results import ReproducedComparison, ReproducedTrial, Reproduction, ReproductionOutcome
from hypotest.trials.measurements import CELL_COLUMNS, TRIAL_COLUMNS, Measurements

# For each test in `stats.agreement`, the clause that ends the message if the rerun fails that test.
_FAILURE_CLAUSES_BY_TEST = {
    "shift": "which is further apart than seed noise explains",
    "steady_shift": "and the difference is too similar in every seed to be noise",
    "seed_spread": "but the variation between seeds is not the same",
    "example_spread": "but the variation between test examples is not the same",
    "exact_repeat": "and some seeds differ although at least half repeat to the last digit",
}

_ValuesByCell = dict[Cell, dict[int, float]]


class _NamedQuantity(NamedTuple):
    """A cell or a comparison. `hypothesis` is empty unless it is a comparison of a hypothesis."""

    label: str
    hypothesis: str
    quantity: RepeatedQuantity

    @property
    def means(self) -> tuple[float, float]:
        """The report's and the reviewer's mean over the seeds that were rerun."""
        groups = self.quantity.groups
        reported = sum(float(group.reported_for_rerun_seeds.mean()) for group in groups)
        return reported, sum(float(group.rerun.mean()) for group in groups)


def compare_trials(
    design: Design,
    reported: Measurements,
    rerun: Measurements,
    trials: Sequence[tuple[Cell, int]],
    *,
    allows_noise: bool,
) -> Reproduction:
    """Compare the given trials, together with their block sums, per-example scores and details.

    Args:
        design: The study's design.
        reported: The author's measurements.
        rerun: The reviewer's measurements.
        trials: The cell and seed of each trial that was to be measured again.
        allows_noise: Whether values may differ by seed noise. This is true if the runs were executed again. If an
            existing table was only read again, nothing may differ.

    Returns:
        The outcome with its reasons, and the reported and rerun values. The caller adds what it knows about the runs.
    """
    measurements = _ReportAndRerun(design, reported, rerun, trials)
    # Comparisons are tested on the scale of their verdicts, so that a task with large units does not hide the rest.
    scaled_measurements = measurements
    if any(design.catalog.task_scale(cell.measure) == "log" for cell in design.cells):
        scaled_reported, scaled_rerun = (apply_log_scales(side, design.catalog) for side in (reported, rerun))
        scaled_measurements = _ReportAndRerun(design, scaled_reported, scaled_rerun, trials)
    named_quantities = [*scaled_measurements.comparisons(), *measurements.cells()]
    unequal = [trial for trial in measurements.trials if not trial.is_equal]
    unequal_tables = measurements.find_unequal_tables()
    reasons = []
    notes: list[Note] = []
    # No test applies to a trial that is missing or not finite in the report or in the rerun.
    untestable = [trial for trial in unequal if not (_is_finite(trial.reported) and _is_finite(trial.rerun))]
    for trial in untestable if allows_noise else unequal:
        name = Cell(trial.model, trial.condition, trial.measure).describe_trial(trial.seed)
        text = f"The report has {_describe(trial.reported)} as {name}, and you have {_describe(trial.rerun)}."
        reasons.append(Note("trial_differs", text))
    if cells := measurements.find_cells_with_other_examples():
        text = f"The report's blocks or examples are not those that the plan gives, for {format_list(cells, 3)}."
        reasons.append(Note("examples_differ", text))
    if allows_noise:
        with np.errstate(over="ignore", invalid="ignore"):
            disagreements = agreement.find_disagreements([item.quantity for item in named_quantities])
        for position, failed_test in disagreements:
            reported_mean, rerun_mean = (format_number(mean, 4) for mean in named_quantities[position].means)
            label = named_quantities[position].label
            text = f"The mean of {label} is {reported_mean} in the report and {rerun_mean} in the rerun"
            reasons.append(Note(code=failed_test, text=f"{text}, {_FAILURE_CLAUSES_BY_TEST[failed_test]}."))
        reasons += _find_unrepeated_networks(design, reported, rerun, measurements.trials)
    if unequal_tables and not unequal:
        note = Note("tables_differ", f"The trials are equal, but their {format_list(unequal_tables)} are not.")
        (notes if allows_noise else reasons).append(note)
    outcome: ReproductionOutcome = "consistent" if unequal or unequal_tables else "identical"
    return Reproduction(
        outcome="different" if reasons else outcome,
        reasons=tuple(reasons),
        trials=tuple(measurements.trials),
        comparisons=tuple(
            ReproducedComparison(
                hypothesis=item.hypothesis, label=item.label, reported=item.means[0], rerun=item.means[1]
            )
            for item in named_quantities
            if item.hypothesis
        ),
        notes=tuple(notes),
    )


def note_if_few_runs_differ(trials: Sequence[ReproducedTrial]) -> Note | None:
    """Return a note that names the runs which differ, if at least half of the runs were repeated exactly."""
    runs = {(trial.model, trial.seed) for trial in trials}
    differing = sorted({(trial.model, trial.seed) for trial in trials if not _is_nearly_equal(trial)})
    if not differing or 2 * len(differing) > len(runs):
        return None
    names = format_list((f'"{model}" with seed {seed}' for model, seed in differing), 6)
    return Note(
        "few_runs_differ",
        f"{len(runs) - len(differing):,} of {format_count(len(runs), 'run')} repeated exactly, but not these: {names}. "
        "Rounding on another processor can cause that, and so can editing a few values.",
    )


def are_mostly_repeated(trials: Sequence[ReproducedTrial]) -> bool:
    """Return whether at least half of the runs gave the report's values again, apart from rounding.

    If some runs differ, only the runs of their models count, or of the whole family if a model is a member of a sweep.
    The other models are left out, because a deterministic baseline does not show that another method is repeatable.
    If no run differs by more than rounding, the result is whether all trials are equal.
    """
    differing = {(trial.model, trial.seed) for trial in trials if not _is_nearly_equal(trial)}
    if not differing:
        return all(trial.is_equal for trial in trials)
    families = {strip_sweep_label(model) for model, _seed in differing}
    runs = {(trial.model, trial.seed) for trial in trials if strip_sweep_label(trial.model) in families}
    return 2 * len(differing) <= len(runs)


def _find_unrepeated_networks(
    design: Design, reported: Measurements, rerun: Measurements, trials: Sequence[ReproducedTrial]
) -> Iterator[Note]:
    """Yield a reason for each trained model whose trials differ in some seeds, although training is repeatable.

    Training counts as repeatable if at least half of the seeds give the author's trials and exactly the author's
    weights. Equal weights show that both machines compute alike, which equal accuracies alone do not.
    """
    for model, record in rerun.manifest.models.items():
        author_record = reported.manifest.models.get(model)
        if not (author_record and design.plan.models[model].train):
            continue
        seeds = {trial.seed for trial in trials if trial.model == model}
        differing = {trial.seed for trial in trials if trial.model == model and not _is_nearly_equal(trial)}
        author_weights = author_record.weight_digests
        repeated = [seed for seed in seeds - differing if author_weights.get(seed) == record.weight_digests.get(seed)]
        if differing and 2 * len(repeated) >= len(seeds):
            yield Note(
                "exact_repeat",
                f'Model "{model}" has the same weights and trials on both sides for {len(repeated):,} of '
                f"{len(seeds):,} seeds, but its trials differ for {format_noun_list('seed', sorted(differing))}.",
            )


def _is_nearly_equal(trial: ReproducedTrial) -> bool:
    """Return whether the two values differ by no more than the rounding of a float32."""
    if trial.reported is None or trial.rerun is None:
        return False
    return trial.is_equal or math.isclose(trial.reported, trial.rerun, rel_tol=agreement.FLOAT32_TOLERANCE)


class _ReportAndRerun:
    """The author's and the reviewer's measurements, indexed by cell and seed."""

    def __init__(
        self, design: Design, reported: Measurements, rerun: Measurements, trials: Sequence[tuple[Cell, int]]
    ) -> None:
        self._design = design
        self._measurements = reported, rerun
        self._reported, self._rerun = _index_values(reported), _index_values(rerun)
        self._rerun_trial_keys = pl.DataFrame(
            [(*cell, seed) for cell, seed in trials], schema=reported.trials.select(TRIAL_COLUMNS).schema, orient="row"
        )
        self.trials = [self._pair_trial(cell, seed) for cell, seed in trials]
        self._cells_beyond_rounding = {
            Cell(t.model, t.condition, t.measure) for t in self.trials if not _is_nearly_equal(t)
        }
        self._block_sums = [_index_block_sums(design, measurements) for measurements in self._measurements]
        values_by_measure: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
        for side, values_by_cell in enumerate((self._reported, self._rerun)):
            for cell, values in values_by_cell.items():
                values_by_measure[cell.measure][side].extend(filter(math.isfinite, values.values()))
        # A measure's resolution is the smallest step between its values, such as one example's share of an accuracy.
        self._resolutions = {
            measure: agreement.estimate_resolution(np.array(first), np.array(second))
            for measure, (first, second) in values_by_measure.items()
        }

    def comparisons(self) -> Iterator[_NamedQuantity]:
        """Yield the comparisons of the hypotheses, and then those of the preconditions and controls."""
        design = self._design
        comparisons = [(claim.name, comparison) for claim in design.hypotheses for comparison in claim.comparisons]
        comparisons += [("", comparison) for claim in design.hypotheses for comparison in claim.given]
        comparisons += [("", comparison) for control in design.controls.values() for comparison in control]
        for hypothesis, comparison in comparisons:
            groups = []
            for group in comparison.run_groups:
                # Only plain differences of means are compared here. The constant in a prediction about a nonlinear
                # statistic, such as 0.5 in `improvement(a, b) > 0.5`, does not apply to those, so it is dropped.
                constant = 0.0 if comparison.difference.nonlinear_statistics else group.difference.constant
                if values := self._weighted_sum(dict(group.difference.weights), constant):
                    groups.append((group.task, values))
            if groups and not comparison.is_constant:
                if _has_sampled_task_with_one_run(comparison):
                    measured: tuple[RepeatedValues, ...] = (_pool_tasks(groups),)
                else:
                    measured = tuple(group_values for _task, group_values in groups)
                # `has_raw_values=False` skips the check that flags a differing seed when at least half of the seeds
                # repeat exactly. That check needs the trials themselves, and these values are weighted sums of them.
                quantity = RepeatedQuantity(measured, decides_verdict=bool(hypothesis), has_raw_values=False)
                yield _NamedQuantity(_describe_difference(comparison, design), hypothesis, quantity)

    def cells(self) -> Iterator[_NamedQuantity]:
        """Yield the cells that can be tested on their own.

        A cell of a benchmark task is skipped if it has one seed and no blocks, since its noise cannot be estimated.
        """
        design = self._design
        cells_pooled_over_tasks = set(
            collect_cells(
                item
                for claim in design.hypotheses
                for item in claim.comparisons
                if _has_sampled_task_with_one_run(item)
            )
        )
        for cell in design.cells:
            values = self._weighted_sum({cell: 1.0}, 0.0)
            if values and not (cell in cells_pooled_over_tasks and len(values.reported) == 1 and values.blocks is None):
                yield _NamedQuantity(str(cell), "", RepeatedQuantity((values,), decides_verdict=False))

    def find_unequal_tables(self) -> list[str]:
        """Return the names of the tables that differ, among the block sums, the per-example scores and the details.

        A cell or breakdown that only the report or only the rerun has is ignored, because releases of hypotest differ
        in what they store.
        """
        reported, rerun = self._measurements
        tables = {
            "block sums": (reported.block_sums, rerun.block_sums),
            "per-example scores": (reported.example_scores, rerun.example_scores),
            "details": (reported.details, rerun.details),
        }
        unequal = []
        for name, (first, second) in tables.items():
            if first is None or second is None:
                continue
            # Details are breakdowns of a trial, such as its means by class. The column "part" names the breakdown.
            shared = [*CELL_COLUMNS, "part"] if name == "details" else CELL_COLUMNS
            first, second = self._rerun_rows(first), self._rerun_rows(second)
            first, second = first.join(second, on=shared, how="semi"), second.join(first, on=shared, how="semi")
            if not (_have_same_keys(first, second) and _have_equal_values(first, second)):
                unequal.append(name)
        return unequal

    def find_cells_with_other_examples(self) -> list[Cell]:
        """Return the cells behind a verdict whose blocks or examples differ in their numbers, sizes or labels."""
        design = self._design
        judged_cells = collect_cells(
            item for claim in design.hypotheses for item in design.comparisons_with_givens_and_controls(claim)
        )
        reported, rerun = self._measurements
        cells = []
        for first, second in ((reported.block_sums, rerun.block_sums), (reported.example_scores, rerun.example_scores)):
            if second is None:
                continue
            second = self._rerun_rows(second).drop("value")
            first = second.clear() if first is None else self._rerun_rows(first).select(second.columns)
            first = first.join(second, on=TRIAL_COLUMNS, how="semi")
            for rows, others in ((first, second), (second, first)):
                unmatched = rows.join(others, on=rows.columns, how="anti")
                cells += [Cell(*row) for row in unmatched.select(CELL_COLUMNS).unique().iter_rows()]
        return sorted(set(cells).intersection(judged_cells))

    def _rerun_rows(self, table: pl.DataFrame) -> pl.DataFrame:
        """Return the rows that belong to the trials which were measured again, in sorted order."""
        rows = table.join(self._rerun_trial_keys, on=TRIAL_COLUMNS, how="semi")
        return rows.sort(sorted(set(rows.columns) - {"value"}))

    def _pair_trial(self, cell: Cell, seed: int) -> ReproducedTrial:
        reported, rerun = self._reported[cell].get(seed), self._rerun[cell].get(seed)
        is_equal = reported is not None and rerun is not None
        is_equal = is_equal and bool(agreement.are_equal(np.array(reported), np.array(rerun)))
        return ReproducedTrial(**cell._asdict(), seed=seed, reported=reported, rerun=rerun, is_equal=is_equal)

    def _weighted_sum(self, weights: dict[Cell, float], constant: float) -> RepeatedValues | None:
        """Return a weighted sum of cells for each seed that has them all, or None if no such seed was rerun."""
        if not weights:
            return None
        reported_seeds, rerun_seeds = (
            set.intersection(
                *({seed for seed, value in side[cell].items() if math.isfinite(value)} for cell in weights)
            )
            for side in (self._reported, self._rerun)
        )
        seeds = sorted(rerun_seeds & reported_seeds)
        if not seeds:
            return None
        # `all_seeds` adds the report's seeds that were not rerun, which help to estimate the seed noise. The report may
        # also have seeds that the plan does not list. They decide no verdict, so they must not add to that noise.
        planned_seeds = set(self._design.seeds_of(next(iter(weights))))
        all_seeds = [*seeds, *sorted((reported_seeds & planned_seeds) - rerun_seeds)]

        def add_up(side: _ValuesByCell, seeds: list[int]) -> FloatArray:
            values = np.array([[side[cell][seed] for cell in weights] for seed in seeds])
            return np.asarray((values * np.array(list(weights.values()))).sum(axis=1) + constant)

        resolution = max(abs(weight) * self._resolutions[cell.measure] for cell, weight in weights.items())
        blocks = self._weighted_sum_of_blocks(weights, all_seeds, seeds)
        return RepeatedValues(add_up(self._reported, all_seeds), add_up(self._rerun, seeds), resolution, blocks)

    def _weighted_sum_of_blocks(
        self, weights: dict[Cell, float], all_seeds: list[int], rerun_seeds: list[int]
    ) -> RepeatedBlocks | None:
        """Return the residuals of a weighted sum of cells, or None if the report and rerun differ in blocks."""
        catalog = self._design.catalog
        residuals_and_means = []
        for block_sums, seeds in zip(self._block_sums, (all_seeds, rerun_seeds), strict=True):
            if not block_sums.keys() >= weights.keys():
                return None
            rows = pl.concat(block_sums[cell].with_columns(weight=weight) for cell, weight in weights.items())
            rows = rows.filter(pl.col("seed").is_in(seeds))
            if self._design.includes_example_uncertainty:  # The verdict allows for the sampling of test examples.
                # The ordinary blocks are numbered from 0 to `block_count - 1`. Under test-time adaptation, a second set
                # of blocks is stored, which keep each batch whole and are numbered from `batch size * block_count`.
                # Select the set that these cells need. Without adaptation, `adaptation_batch_size` returns 0.
                adaptation_batch_size = catalog.adaptation_batch_size(weights)
                rows = rows.filter(pl.col("block") // catalog.block_count == adaptation_batch_size)
            residuals_and_means.append(_compute_residuals(rows, seeds))
        (reported, reported_means), (rerun, rerun_means) = residuals_and_means
        is_usable = reported.shape[1] == rerun.shape[1] > 1 and np.isfinite(rerun).all()
        if not is_usable:
            return None
        mean_shift = float(reported_means[: len(rerun_seeds)].mean() - rerun_means.mean())
        return RepeatedBlocks(
            reported, rerun, mean_shift, has_equal_trials=self._cells_beyond_rounding.isdisjoint(weights)
        )


def _has_sampled_task_with_one_run(comparison: Comparison) -> bool:
    """Return whether the comparison treats its tasks as a random sample, and a model has a single run on some task."""
    return comparison.is_over_sampled_tasks and any(len(group.seeds) == 1 for group in comparison.run_groups)


def _pool_tasks(groups: Sequence[tuple[str | None, RepeatedValues]]) -> RepeatedValues:
    """Return one difference for each task, given each run group's task and its contribution to the mean over tasks.

    A single run does not show its seed noise. The variation between the tasks' differences includes that noise, so the
    tasks take the place of seeds, as they do in the verdict.
    """
    totals: dict[str | None, FloatArray] = defaultdict(lambda: np.zeros(2))
    for task, values in groups:
        totals[task] += [values.reported_for_rerun_seeds.mean(), values.rerun.mean()]
    reported, rerun = len(totals) * np.array(list(totals.values())).T
    return RepeatedValues(reported, rerun, len(totals) * max(values.resolution for _, values in groups))


def _index_values(measurements: Measurements) -> _ValuesByCell:
    values: _ValuesByCell = defaultdict(dict)
    for model, condition, measure, seed, value in measurements.trials.select(*TRIAL_COLUMNS, "value").iter_rows():
        values[Cell(model, condition, measure)][seed] = math.nan if value is None else value
    return values


def _index_block_sums(design: Design, measurements: Measurements) -> dict[Cell, pl.DataFrame]:
    """Return each cell's block sums. If its examples or classes are tested one by one, each counts as a block."""
    tables = []
    if measurements.block_sums is not None:
        tables.append(measurements.block_sums)
    unit = design.plan.analysis.unit
    if measurements.example_scores is not None and unit != "seed":
        block = pl.col("label" if unit == "class" else "example").alias("block")
        grouped = measurements.example_scores.group_by(*TRIAL_COLUMNS, block)
        tables.append(grouped.agg(pl.col("value").sum(), size=pl.len().cast(pl.Int64)))
    return {
        Cell(*key): rows.select(*TRIAL_COLUMNS, "block", "size", "value")
        for table in tables
        for key, rows in table.partition_by(CELL_COLUMNS, as_dict=True).items()
    }


def _compute_residuals(rows: pl.DataFrame, seeds: list[int]) -> tuple[FloatArray, FloatArray]:
    """Return the residual of each seed and block, and the mean of each seed, from block sums that have a weight.

    A block's residual is its contribution to the mean, minus what an average block of its size would contribute.
    """
    n_examples = pl.col("size").sum().over(TRIAL_COLUMNS)
    mean = pl.col("value").sum().over(TRIAL_COLUMNS) / n_examples
    rows = rows.select(
        "block",
        position=pl.col("seed").replace_strict(seeds, range(len(seeds)), return_dtype=pl.Int64),
        contribution=pl.col("weight") * pl.col("value") / n_examples,
        residual=pl.col("weight") * (pl.col("value") - pl.col("size") * mean) / n_examples,
    )
    blocks, columns = np.unique(rows["block"].to_numpy(), return_inverse=True)
    positions = rows["position"].to_numpy()
    residuals = np.zeros((len(seeds), len(blocks)))
    np.add.at(residuals, (positions, columns), rows["residual"].to_numpy())
    return residuals, np.bincount(positions, rows["contribution"].to_numpy(), len(seeds)).astype(float)


def _have_same_keys(first: pl.DataFrame, second: pl.DataFrame) -> bool:
    return first.drop("value").equals(second.select(first.columns).drop("value"))


def _have_equal_values(first: pl.DataFrame, second: pl.DataFrame) -> bool:
    return bool(agreement.are_equal(first["value"].to_numpy(), second["value"].to_numpy()).all())


def _describe_difference(comparison: Comparison, design: Design) -> str:
    """Return the comparison's left side minus its right side. Statistics over tasks are taken as plain means here."""
    right = comparison.right.label
    text = f"{comparison.left.label} - {f'({right})' if ' ' in right else right}"
    if comparison.difference.nonlinear_statistics:
        text = f"the plain means behind {comparison.text}"
    if any(design.catalog.task_scale(cell.measure) == "log" for cell in comparison.cells):
        text += ", on a log scale"
    # An entry that lists several models or measures is repeated for each, and `scope.label` says which this one is.
    return f"{comparison.scope.label}: {text}" if comparison.scope.label else text


def _is_finite(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def _describe(value: float | None) -> str:
    return "no value" if value is None else format_number(value, 12)
