"""Check that stored trials still match the code, data and checkpoints on disk.

This runs when a report is written again from stored trials. A file that is absent cannot be checked, so it gives a note
and not an error.
"""

import importlib.util
from collections.abc import Iterator

from hypotest.plan.catalog import Cell
from hypotest.registration.entries import InputDigests, RunEntry
from hypotest.registration.workspace import Workspace
from hypotest.sources.base import FileCheckResult
from hypotest.sources.execution import ExecutableSource, require_unchanged_inputs
from hypotest.sources.networks.files import find_missing_files, list_input_paths
from hypotest.sources.networks.status import build_network_design
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw
from hypotest.spec.formatting import format_list
from hypotest.spec.notes import Note
from hypotest.trials.measurements import load_measurements


def check_code_data_and_checkpoints_unchanged(
    source: ExecutableSource, workspace: Workspace, run: RunEntry
) -> FileCheckResult:
    """Check that the code, data and checkpoints are still those from which `run` produced its trials.

    Args:
        source: The source of the trials.
        workspace: The study's workspace.
        run: The lock's entry for the run.

    Returns:
        Notes on what could not be checked, and the flaws that the inputs show now.

    Raises:
        InputError: If an input has changed since the run.
    """
    locked_version = workspace.lock.versions[-1]
    design = build_network_design(locked_version)  # This reads only the lock, and builds no network.
    if not (locked_version.code_files or list_input_paths(design)):
        return FileCheckResult()
    not_checked = "The code, data and checkpoints were not checked for changes since the trials ran"
    missing = list(find_missing_files(design, workspace.path.parent))
    if missing:
        text = f"{not_checked}, because these files are not on this machine: {format_list(missing, 3)}."
        return FileCheckResult(notes=[Note("recheck_lacks_files", text)])
    if importlib.util.find_spec("torch") is None:
        return FileCheckResult(notes=[Note("recheck_lacks_torch", f"{not_checked}, because torch is not installed.")])

    from hypotest.sources.networks.collector.preparation import prepare_networks

    try:
        prepared = prepare_networks(source, workspace, pilot_seeds=())  # This is the study itself, not a pilot.
    except InputError as error:
        return FileCheckResult([Note("recheck_failed", f"{not_checked}: {error.problem}")])
    data_and_checkpoints = prepared.inputs
    if not data_and_checkpoints:  # A file is missing.
        return FileCheckResult(
            [Note("recheck_needs_all_inputs", f"{not_checked}, because some of them are not available.")]
        )
    # `prepared.tracker` compares the inputs of the user's functions, such as the files that they import or read, with
    # the hashes that the runs recorded. `all_changes` holds every difference that it found while the plan was prepared
    # above. The lock alone would not show them all, because a function may now read a file that it did not read before.
    require_unchanged_inputs(workspace, prepared.tracker, prepared.tracker.all_changes)
    hashes_recorded_for_any_model = set().union(*map(_all_hashes, run.inputs.values()))
    for name, current in data_and_checkpoints.hashes.items():
        recorded = run.inputs.get(name)
        recorded_checkpoint_hashes = {} if recorded is None else recorded.weights
        has_changed_checkpoint = any(
            seed in recorded_checkpoint_hashes and recorded_checkpoint_hashes[seed] != checkpoint_hash
            for seed, checkpoint_hash in current.weights.items()
        )
        hashes_unknown_to_run = _all_hashes(current) - hashes_recorded_for_any_model
        if has_changed_checkpoint or hashes_unknown_to_run:
            problem = f'the data or checkpoints of model "{name}" have changed since the stored trials ran.'
            raise InputError(
                problem,
                'Run "hypotest run" on the plan to use the new files, or restore the earlier files.',
                code="inputs_changed_since_run",
            ).at("models", name)
    # Duplicate examples matter only in the cells whose examples are divided into blocks to estimate their uncertainty.
    cells_in_blocks = data_and_checkpoints.design.cells_with_block_sums
    cells_with_duplicates = sorted(filter(data_and_checkpoints.has_duplicates, cells_in_blocks))
    return FileCheckResult(
        flaws=[*data_and_checkpoints.flaws, *_flag_unclustered_duplicates(workspace, cells_with_duplicates)]
    )


def _flag_unclustered_duplicates(workspace: Workspace, cells: list[Cell]) -> Iterator[Flaw]:
    """Yield a flaw if the stored trials count duplicate examples as independent, as they did before format 3.

    `cells` are the cells in which some examples are copies of others.
    """
    # Since format 3, the manifest lists the cells in which duplicates count as one cluster.
    if cells and not load_measurements(workspace.trials_folder).manifest.cells_with_duplicates:
        problem = "Some test examples are copies of others, and the stored trials count them as independent."
        yield Flaw(
            problem,
            'Run "hypotest run" on the plan. It reuses all finished work.',
            cells=tuple(cells),
            code="unclustered_duplicates",
        )


def _all_hashes(inputs: InputDigests) -> set[str]:
    """Return the hashes of everything that a model read from files."""
    return {
        inputs.data,
        *inputs.weights.values(),
        *inputs.auxiliary_data.values(),  # Other data sets that the model's conditions use.
        inputs.hub_config,
        inputs.all_text_columns,  # All columns of a data set of texts, including those that only conditions use.
    }
