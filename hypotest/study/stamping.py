"""A study's timestamps: when a plan needs one, and getting it."""

import functools
from collections.abc import Callable

from hypotest.plan.stamped_seeds import STAND_IN, all_seeds, awaits_stamp, count_from
from hypotest.registration.entries import Stamp
from hypotest.registration.lock import Lock
from hypotest.registration.workspace import Workspace
from hypotest.sources.source import Prepared
from hypotest.spec.errors import InputError


def stamper(url: str | None) -> Callable[[Lock], Stamp] | None:
    """What stamps a lock's latest version. Without a URL nothing does, and nothing is sent."""
    if url is None:
        return None

    from hypotest.registration import timestamps

    timestamps.require_address(url)
    return functools.partial(timestamps.stamp_from, url)


def require_seeds(space: Workspace, command: str) -> None:
    """Refuse to go on without a stamp, if the plan's seeds are still to come from one."""
    if awaits_stamp(space.plan):
        remedy = f'Lock it with one: hypotest {command} "{space.path}" --timestamp URL'
        raise InputError("this plan takes its seeds from a timestamp, and has none yet.", remedy, where=("seeds",))


def refuse_idle_seeds(found: Prepared) -> None:
    """Seeds from a stamp promise that the trials came later. Refuse them where they could show no such thing."""
    plan, design = found.version.plan, found.design
    if not awaits_stamp(plan):
        return
    problem = None
    if plan.table and (plan.analysis.folds or not plan.analysis.paired):
        problem = "this table's seeds only count its runs or folds"
    elif plan.table and not found.version.table_absent:
        problem = "its table exists already"
    elif design and not plan.table:
        cells = (cell for claim in design.claims for cell in claim.cells)
        stamped = (cell for cell in cells if count_from(STAND_IN, design.seeds_of(cell)))
        if all(design.catalog.seeding(cell) == "none" for cell in stamped):
            problem = "no trial of a hypothesis depends on such a seed"
    if problem:
        remedy = 'Write "seeds" as a count or a list, or leave it out. --timestamp still dates the plan.'
        raise InputError(f"seeds from a timestamp would show nothing here: {problem}.", remedy, where=("seeds",))


def stamp_report(lock: Lock) -> tuple[str, list[str]]:
    """The latest stamp in a sentence, and a warning if reviewers will not trust it as they are."""
    from hypotest.registration.timestamps import Reply, checked, trusted_roots
    from hypotest.reporting.numbers import seed_list
    from hypotest.spec.wording import moment

    stamp = lock.stamps[-1]
    reply = Reply.of(stamp)
    told = f"Stamped {moment(reply.time)} by {reply.authority}."
    if stamp.first_seed is not None:
        drawn = (seeds for seeds in all_seeds(lock.versions[-1].plan) if count_from(stamp.first_seed, seeds))
        told += f" Its signature gives the {seed_list(max(filter(None, drawn), key=len))}."
    untrusted = (
        "None of certifi's roots vouches for this authority. A reviewer needs its root certificate, from the "
        'authority itself, for "hypotest verify --trust FILE".'
    )
    return told, [] if checked(stamp, lock, trusted_roots()) else [untrusted]
