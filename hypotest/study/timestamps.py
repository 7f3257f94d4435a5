"""Request RFC 3161 timestamps for a lock, and validate plans that derive their seeds from a timestamp.

A timestamp is a third party's signature on the plan's hash, which proves that the plan existed at that time. Seeds that
are derived from the signature also prove that the trials ran later, because nobody could know them before. Until it has
a timestamp, such a plan has *placeholder* seeds, which count up from `PLACEHOLDER_FIRST_SEED`.
"""

import functools
from collections.abc import Callable

from hypotest.plan.timestamp_seeds import (
    PLACEHOLDER_FIRST_SEED,
    are_consecutive_from,
    has_placeholder_seeds,
    iter_seed_lists,
)
from hypotest.registration.entries import TimestampEntry
from hypotest.registration.lock import Lock
from hypotest.registration.workspace import Workspace
from hypotest.sources.base import PreparedPlan
from hypotest.spec.errors import InputError
from hypotest.spec.notes import Note


def make_timestamper(url: str | None) -> Callable[[Lock], TimestampEntry] | None:
    """Return a function that gets a timestamp for a lock's latest version from the authority at `url`.

    If `url` is None, return None, and nothing is sent over the network.
    """
    if url is None:
        return None

    from hypotest.registration import timestamps

    timestamps.validate_authority_url(url)
    return functools.partial(timestamps.fetch_timestamp, url)


def require_timestamp_for_seeds(workspace: Workspace, command: str) -> None:
    """Raise `InputError` if the plan derives its seeds from a timestamp and has no timestamp yet.

    `command` is the subcommand that the error message suggests.
    """
    if has_placeholder_seeds(workspace.plan):
        remedy = f'Lock the plan with a timestamp: hypotest {command} "{workspace.path}" --timestamp URL'
        raise InputError(
            "this plan takes its seeds from a timestamp, but it has no timestamp yet.",
            remedy,
            code="timestamp_required",
            where=("seeds",),
        )


def reject_useless_timestamp_seeds(prepared: PreparedPlan) -> None:
    """Raise `InputError` if the plan derives its seeds from a timestamp although that would prove nothing.

    Such seeds are meant to prove that the trials ran after the plan was locked. They cannot do so if the results
    already exist, or if the results do not depend on those seeds.
    """
    plan, design = prepared.version.plan, prepared.design
    if not has_placeholder_seeds(plan):
        return
    problem = None
    if plan.table and (plan.analysis.folds or not plan.analysis.paired):
        # With cross-validation or unpaired runs, a table's seeds are just labels for its folds or runs.
        problem = "the seeds only number the runs or folds of its table"
    elif plan.table and not prepared.version.locked_before_table:
        problem = "its table of results already exists"
    elif design and not plan.table:
        cells = (cell for claim in design.hypotheses for cell in claim.cells)
        # A model may list seeds of its own. Only the placeholder seeds will be replaced by ones from the timestamp.
        cells_with_placeholder_seeds = (
            cell for cell in cells if are_consecutive_from(PLACEHOLDER_FIRST_SEED, design.seeds_of(cell))
        )
        # A seeding of "none" means that the seed has no influence on the cell's trials.
        seeds_have_no_effect = all(design.catalog.seeding(cell) == "none" for cell in cells_with_placeholder_seeds)
        if seeds_have_no_effect:
            problem = "none of the trials that its hypotheses use depends on those seeds"
    if problem:
        remedy = 'Write "seeds" as a count or a list, or leave it out. You can still use --timestamp to date the plan.'
        raise InputError(
            f"seeds from a timestamp cannot prove that this plan was locked before its trials ran, because {problem}.",
            remedy,
            code="useless_timestamp_seeds",
            where=("seeds",),
        )


def describe_latest_timestamp(lock: Lock) -> tuple[str, list[Note]]:
    """Return a description of the latest timestamp, and a warning if its authority is not trusted by default."""
    from hypotest.registration.timestamps import TimestampReply, load_trusted_roots, verify_timestamp
    from hypotest.reporting.numbers import format_seeds
    from hypotest.spec.formatting import format_timestamp

    timestamp = lock.timestamps[-1]
    reply = TimestampReply.from_entry(timestamp)
    description = f"Timestamped {format_timestamp(reply.time)} by {reply.authority}."
    # If the plan's seeds are derived from this timestamp, they count up from `first_seed`. Otherwise it is None.
    if timestamp.first_seed is not None:
        derived_seed_lists = (
            seeds
            for seeds in iter_seed_lists(lock.versions[-1].plan)
            if are_consecutive_from(timestamp.first_seed, seeds)
        )
        longest_seed_list = max(filter(None, derived_seed_lists), key=len)
        description += f" The plan will use the {format_seeds(longest_seed_list)}, derived from the signature."
    untrusted_warning = Note(
        "untrusted_authority",
        "This timestamp authority is not trusted by default, because its root certificate is not in the certifi "
        "package. A reviewer needs to get that certificate from the authority, and pass it to "
        '"hypotest verify --trust FILE".',
    )
    is_trusted = verify_timestamp(timestamp, lock, load_trusted_roots())
    return description, [] if is_trusted else [untrusted_warning]
