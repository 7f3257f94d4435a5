"""Check that stored trials still match the code, data and checkpoints on disk.

This runs when a report is written again from stored trials. A file that is absent cannot be checked, so it gives a note
and not an error.
"""

import importlib.util
from collections.abc import Iterator

from hypotest.plan.catalog import Cell
from hypotest.registration.entries import InputDigests, Run
from hypotest.registration.workspace import Workspace
from hypotest.sources.networks.files import absent_files, named_files
from hypotest.sources.networks.status import network_design
from hypotest.sources.running import require_unchanged
from hypotest.sources.source import Recheck
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw
from hypotest.spec.wording import listing
from hypotest.trials.measurements import load


def require_current(space: Workspace, run: Run) -> Recheck:
    """Check that the code, data and checkpoints are still those from which `run` produced its trials.

    Args:
        space: The study's workspace.
        run: The lock's entry for the run.

    Returns:
        Notes on what could not be checked, and the flaws that the inputs show now.

    Raises:
        InputError: If an input has changed since the run.
    """
    locked = space.lock.versions[-1]
    design = network_design(locked)
    if not (locked.code or named_files(design)):
        return Recheck()
    not_checked = "Whether its code, data and checkpoints still give these trials was not checked"
    missing = list(absent_files(design, space.path.parent))
    if missing:
        return Recheck([f"{not_checked}, since this is not here: {listing(missing, 3)}."])
    if importlib.util.find_spec("torch") is None:
        return Recheck([f"{not_checked}, since that takes torch."])

    from hypotest.sources.networks.collector.preparing import prepare

    try:
        prepared = prepare(space, ())
    except InputError as error:
        return Recheck([f"{not_checked}: {error.problem}"])
    if not prepared.inputs:
        return Recheck([f"{not_checked}, since that takes all of them."])
    # Compare all inputs, because a user's function may now read a file that it did not read before.
    require_unchanged(space, prepared.tracker, prepared.tracker.all_changes)
    recorded_hashes = set().union(*map(_all_hashes, run.inputs.values()))
    for name, current in prepared.inputs.digests.items():
        recorded = run.inputs.get(name)
        is_swapped = recorded and any(
            recorded.weights.get(seed, digest) != digest for seed, digest in current.weights.items()
        )
        if is_swapped or not _all_hashes(current) <= recorded_hashes:
            problem = f'the data or checkpoints of model "{name}" have changed since the stored trials ran.'
            raise InputError(problem, 'Run "hypotest run" on the plan, or put the earlier files back.').at(
                "models", name
            )
    cells_with_duplicates = sorted(filter(prepared.inputs.has_copies, prepared.inputs.design.in_blocks))
    return Recheck(flaws=[*prepared.inputs.flaws, *_flag_unclustered_duplicates(space, cells_with_duplicates)])


def _flag_unclustered_duplicates(space: Workspace, cells: list[Cell]) -> Iterator[Flaw]:
    """Yield a flaw if the stored block sums count duplicate examples as independent, as they did before format 3."""
    if cells and not load(space.trials).manifest.clustered:
        problem = "Some test examples are copies of others, and the stored trials count them as independent."
        yield Flaw(problem, 'Run "hypotest run" on the plan. It reuses all finished work.', cells=tuple(cells))


def _all_hashes(inputs: InputDigests) -> set[str]:
    return {inputs.data, *inputs.weights.values(), *inputs.others.values(), inputs.settings, inputs.columns}
