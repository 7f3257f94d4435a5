"""Load the results of the latest pilot for power analysis.

The plan may have been edited since the pilot ran, so cells are matched by what they compute and not by their names.
"""

import dataclasses
from collections.abc import Mapping

from hypotest.analysis.evaluation import compute_verdicts
from hypotest.analysis.power.effect_sizes import PilotData
from hypotest.analysis.results import Verdicts
from hypotest.analysis.trial_lookup import MissingTrialsError, TrialLookup
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design
from hypotest.plan.pilots import get_pilot_seeds, to_pilot_plan
from hypotest.registration.workspace import PILOT_FOLDER
from hypotest.sources.execution import ExecutablePlan
from hypotest.spec.formatting import format_count
from hypotest.spec.notes import Note
from hypotest.trials.measurements import MANIFEST_FILE, load_measurements

_IGNORED_INVALIDITY_CODES = (
    "control_failed",
    "given_failed",
    "control_not_checked",
    "given_not_checked",
    "missing_trials",
)
"""The reasons for an invalid verdict that do not keep a pilot's values from being used.

The power analysis simulates how often controls and givens fail, and missing trials get a warning of their own.
"""


def load_latest_pilot(prepared: ExecutablePlan) -> tuple[PilotData | None, list[str]]:
    """Load the latest pilot's values for the cells of the current plan.

    Args:
        prepared: The current plan.

    Returns:
        The pilot's values and warnings about them. The values are None if no pilot is stored, if the pilot had a single
            seed, or if the plan is not analysed across seeds.
    """
    workspace = prepared.workspace
    version = prepared.version
    source = prepared.source
    pilots = [run for run in workspace.lock.runs if run.kind == "pilot"]
    if workspace.plan.analysis.unit != "seed" or not pilots:
        return None, []
    folder = workspace.trials_folder / PILOT_FOLDER
    measurements = load_measurements(folder) if (folder / MANIFEST_FILE).exists() else None
    # Find the pilot that wrote the stored trials. Their manifest holds the hash of its lock entry.
    run = next((run for run in pilots if measurements and run.hash == measurements.manifest.run_entry_hash), None)
    if measurements is None or run is None:
        return None, [
            Note(
                "pilot_not_stored",
                f"The lock records {format_count(len(pilots), 'pilot')}, but no pilot results are stored in {folder}. "
                "To use them for the power analysis, pass the same --out as for the pilot.",
            )
        ]
    warnings: list[str] = [Note(warning.code, f"Pilot: {warning}") for warning in measurements.warnings()]
    pilot_design = source.design_for_run(workspace.lock, run)
    seeds = get_pilot_seeds(pilot_design.plan)
    lookup = TrialLookup(pilot_design, measurements)
    if len(seeds) == 1:
        return None, [
            *warnings,
            Note(
                "pilot_has_one_seed",
                "The latest pilot has only one seed, so it gives no standard deviation for the power analysis.",
            ),
        ]
    current_design = source.planned_design(dataclasses.replace(version, plan=to_pilot_plan(version.plan, seeds)))
    # A trial's identity says what it computes, without the plan's names. Cells are matched by that of their first seed.
    pilot_cell_by_identity = {pilot_design.catalog.trial_identity(cell, seeds[0]): cell for cell in pilot_design.cells}
    values_by_cell = {}
    block_sums_by_cell = {}
    pilot_cell_by_current_cell = {}
    for cell in current_design.cells:
        pilot_cell = pilot_cell_by_identity.get(current_design.catalog.trial_identity(cell, seeds[0]))
        if not pilot_cell:
            continue
        pilot_cell_by_current_cell[cell] = pilot_cell
        try:
            values_by_cell[cell] = lookup.values_by_seed([pilot_cell], seeds)[pilot_cell]
        except MissingTrialsError as error:
            warnings.append(Note("missing_trials", f"Pilot: {error}"))
        if current_design.includes_example_uncertainty:
            block_sums = lookup.block_sums(pilot_cell, seeds)
            if block_sums:
                block_sums_by_cell[cell] = block_sums
    lock = workspace.lock
    inspector = source.make_inspector(pilot_design, measurements)
    # The robustness checks (Student-t and hierarchical models) are skipped, because they never affect a verdict.
    verdicts = compute_verdicts(inspector, source.compute_statuses(lock, run), fit_robustness_models=False)
    flaws = _find_flaws_in_pilot(verdicts, pilot_design, current_design, pilot_cell_by_current_cell)
    for name, flaw in flaws.items():
        text = f'The pilot gives no power estimate for "{name}", because its result was invalid. {flaw}'
        warnings.append(Note("pilot_invalid", text))
    entries_since_pilot = lock.entries[lock.entries.index(run) :]
    study_runs = (other for other in lock.runs_with_results if other.kind != "pilot")
    if values_by_cell and any(study_run in entries_since_pilot for study_run in study_runs):
        warnings.append(
            Note(
                "pilot_precedes_results",
                "The study has run since its pilot, but power estimates from the pilot ignore those results and may be "
                "far off. To plan a new study, give the effect and the standard deviation that this one found as "
                "--effect and --spread.",
            )
        )
    return PilotData(values_by_cell, block_sums_by_cell, frozenset(flaws)), warnings


def _find_flaws_in_pilot(
    verdicts: Verdicts, pilot_design: Design, current_design: Design, pilot_cell_by_current_cell: Mapping[Cell, Cell]
) -> dict[str, Note]:
    """Return a flaw for each hypothesis of the current plan that repeats a comparison which was invalid in the pilot.

    Args:
        verdicts: The pilot's verdicts.
        pilot_design: The design under which the pilot ran.
        current_design: The design of the current plan.
        pilot_cell_by_current_cell: For each of its cells that the pilot measured, the pilot's name for that cell.
    """
    flaw_by_cells: dict[frozenset[Cell | None], Note] = {}
    for hypothesis in pilot_design.hypotheses:
        for reason in verdicts[hypothesis.name].reasons:
            if verdicts[hypothesis.name].verdict == "invalid" and reason.code not in _IGNORED_INVALIDITY_CODES:
                for comparison in hypothesis.comparisons:
                    flaw_by_cells.setdefault(frozenset(comparison.cells), reason)
    flaws = {}
    for hypothesis in current_design.hypotheses:
        for comparison in hypothesis.comparisons:
            if flaw := flaw_by_cells.get(frozenset(map(pilot_cell_by_current_cell.get, comparison.cells))):
                flaws[hypothesis.name] = flaw
    return flaws
