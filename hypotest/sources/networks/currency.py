"""Whether stored trials still follow from the code and files that are there now. What is not there cannot tell."""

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
    """Raise if the code, data or checkpoints are no longer those from which `run` gave its trials."""
    locked = space.lock.versions[-1]
    design = network_design(locked)
    if not (locked.code or named_files(design)):
        return Recheck()
    unread = "Whether its code, data and checkpoints still give these trials was not checked"
    if missing := list(absent_files(design, space.path.parent)):
        return Recheck([f"{unread}, since this is not here: {listing(missing, 3)}."])
    if importlib.util.find_spec("torch") is None:
        return Recheck([f"{unread}, since that takes torch."])

    from hypotest.sources.networks.collector.preparing import prepare

    try:
        found = prepare(space, ())
    except InputError as error:
        return Recheck([f"{unread}: {error.problem}"])
    if not found.inputs:
        return Recheck([f"{unread}, since that takes all of them."])
    require_unchanged(space, found.tracker, found.tracker.all_changes)  # A function may read a file that is new.
    anywhere = set().union(*map(_digests, run.inputs.values()))
    for name, now in found.inputs.digests.items():
        then = run.inputs.get(name)
        is_swapped = then and any(then.weights.get(seed, digest) != digest for seed, digest in now.weights.items())
        if is_swapped or not _digests(now) <= anywhere:
            problem = f'the data or checkpoints of model "{name}" have changed since the stored trials ran.'
            raise InputError(problem, 'Run "hypotest run" on the plan, or put the earlier files back.').at(
                "models", name
            )
    with_copies = sorted(filter(found.inputs.has_copies, found.inputs.design.in_blocks))
    return Recheck(flaws=[*found.inputs.flaws, *_unclustered_copies(space, with_copies)])


def _unclustered_copies(space: Workspace, cells: list[Cell]) -> Iterator[Flaw]:
    """Flag stored block sums in which copies of one example count as several, as they did before format 3."""
    if cells and not load(space.trials).manifest.clustered:
        problem = "Some test examples are copies of others, and the stored trials count them as independent."
        yield Flaw(problem, 'Run "hypotest run" on the plan. It reuses all finished work.', cells=tuple(cells))


def _digests(inputs: InputDigests) -> set[str]:
    return {inputs.data, *inputs.weights.values(), *inputs.others.values(), inputs.settings, inputs.columns}
