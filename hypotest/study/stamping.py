"""Request RFC 3161 timestamps for a lock, and validate plans that derive their seeds from a timestamp.

A timestamp is a third party's signature on the plan's hash, which proves that the plan existed at that time. Seeds that
are derived from the signature also prove that the trials ran later, because nobody could know them before.
"""

import functools
from collections.abc import Callable

from hypotest.plan.stamped_seeds import STAND_IN, all_seeds, awaits_stamp, count_from
from hypotest.registration.entries import Stamp
from hypotest.registration.lock import Lock
from hypotest.registration.workspace import Workspace
from hypotest.sources.source import Prepared
from hypotest.spec.errors import InputError


def stamper(url: str | None) -> Callable[[Lock], Stamp] | None:
    """Return a function that gets a timestamp for a lock's latest version from the authority at `url`.

    If `url` is None, return None, and nothing is sent over the network.
    """
    if url is None:
        return None

    from hypotest.registration import timestamps

    timestamps.require_address(url)
    return functools.partial(timestamps.stamp_from, url)


def require_seeds(workspace: Workspace, command: str) -> None:
    """Raise `InputError` if the plan derives its seeds from a timestamp and has no timestamp yet.

    `command` is the subcommand that the error message suggests.
    """
    if awaits_stamp(workspace.plan):
        remedy = f'Lock it with one: hypotest {command} "{workspace.path}" --timestamp URL'
        raise InputError("this plan takes its seeds from a timestamp, and has none yet.", remedy, where=("seeds",))


def refuse_idle_seeds(prepared: Prepared) -> None:
    """Raise `InputError` if the plan derives its seeds from a timestamp although that would prove nothing.

    Such seeds are meant to prove that the trials ran after the plan was locked. They cannot do so if the results
    already exist, or if the results do not depend on those seeds.
    """
    plan, design = prepared.version.plan, prepared.design
    if not awaits_stamp(plan):
        return
    problem = None
    if plan.table and (plan.analysis.folds or not plan.analysis.paired):
        problem = "this table's seeds only count its runs or folds"
    elif plan.table and not prepared.version.table_absent:
        problem = "its table exists already"
    elif design and not plan.table:
        cells = (cell for claim in design.claims for cell in claim.cells)
        cells_with_derived_seeds = (cell for cell in cells if count_from(STAND_IN, design.seeds_of(cell)))
        if all(design.catalog.seeding(cell) == "none" for cell in cells_with_derived_seeds):
            problem = "no trial of a hypothesis depends on such a seed"
    if problem:
        remedy = 'Write "seeds" as a count or a list, or leave it out. --timestamp still dates the plan.'
        raise InputError(f"seeds from a timestamp would show nothing here: {problem}.", remedy, where=("seeds",))


def stamp_report(lock: Lock) -> tuple[str, list[str]]:
    """Return a description of the latest timestamp, and a warning if its authority is not trusted by default."""
    from hypotest.registration.timestamps import Reply, checked, trusted_roots
    from hypotest.reporting.numbers import seed_list
    from hypotest.spec.wording import moment

    stamp = lock.stamps[-1]
    reply = Reply.of(stamp)
    description = f"Stamped {moment(reply.time)} by {reply.authority}."
    if stamp.first_seed is not None:
        derived_seeds = (seeds for seeds in all_seeds(lock.versions[-1].plan) if count_from(stamp.first_seed, seeds))
        description += f" Its signature gives the {seed_list(max(filter(None, derived_seeds), key=len))}."
    untrusted_warning = (
        "None of certifi's roots vouches for this authority. A reviewer needs its root certificate, from the "
        'authority itself, for "hypotest verify --trust FILE".'
    )
    is_trusted = checked(stamp, lock, trusted_roots())
    return description, [] if is_trusted else [untrusted_warning]
