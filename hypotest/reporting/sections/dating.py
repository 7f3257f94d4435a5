"""What shows when a plan was written: nothing, a commit, a stamp, or seeds from a stamp."""

from collections.abc import Iterator

from hypotest.analysis.results import HypothesisResult
from hypotest.plan.catalog import Seeding
from hypotest.plan.design import Claim
from hypotest.plan.stamped_seeds import count_from
from hypotest.registration.entries import Stamp
from hypotest.registration.lock import Lock
from hypotest.registration.timestamps import Reply
from hypotest.reporting.blocks import strong
from hypotest.reporting.context import Context, commit_name
from hypotest.spec.wording import Inline, counted, listing, moment


def date_evidence(context: Context) -> Inline:
    lost = " Its folder held results of an earlier run, which this lock does not record."
    return [*_strongest(context), lost if context.first_run.follows_another else ""]


def _strongest(context: Context) -> list[Inline]:
    """Only evidence of the judged version counts, and only if it came before the first results."""
    lock, run, event = context.lock, context.first_run, context.wording.first_event
    if all(h.status == "retrospective" for h in context.verdicts):
        return [strong("None. "), "The results are older than the plan."]
    judged = context.version.hash
    early = [stamp for stamp in lock.stamps if lock.precedes_runs(stamp)]
    pairs = zip(context.verdicts, context.design.claims, strict=True)
    seedings = {result.name: _seeding(result, claim, context) for result, claim in pairs}
    drawing = next((stamp for stamp in lock.stamps if stamp.first_seed), None)
    if drawing and drawing.version == judged and set(seedings.values()) != {"none"}:
        told = f"{_signed(drawing, lock)}, and the seeds follow from that signature. "
        if "reported" in seedings.values():
            told += "The author reports the seeds: nothing here shows that the runs used them."
        else:
            told += "If verify trusts that authority, their trials cannot have run before."
        if others := [name for name, seeding in seedings.items() if seeding == "none"]:
            told += f" This does not cover {listing(others, 4)}, in which no such seed is seen to matter."
        return [strong("Seeds from a stamp. "), told]
    known_seeds = ""
    if drawing and drawing.version != judged:
        known_seeds = (
            f" The seeds come from the stamp of version {lock.number_of(drawing)}, so they were known by then."
        )
    if early and early[-1].version == judged:
        told = f"{_signed(early[-1], lock)}. If verify trusts that authority, it dates the plan. "
        return [strong("A stamp. "), told, "That the trials came later is the author’s word.", known_seeds]
    late = f" A timestamp was taken only after {event}." if len(early) < len(lock.stamps) else ""
    held = f"version {lock.number_of(run)}" if lock.versions[1:] else "the lock"
    commit = f"Git commit {commit_name(run.commit)} held {held} when {event}" if run.commit else ""
    if commit and run.version == judged:
        return [strong("A commit. "), f"{commit}; check when it was published.", late, known_seeds]
    if earlier := _signed(early[-1], lock) if early else commit:
        amendments = counted(len(lock.versions) - lock.number_of(early[-1] if early else run), "amendment")
        told = f"{earlier}, but that does not cover the {amendments} since. The history shows what changed."
        return [strong(f"None for version {len(lock.versions)}, which was judged. "), told, known_seeds, late]
    return [strong("None. "), f"No timestamp or git commit held the lock when {event}.", late]


def _seeding(result: HypothesisResult, claim: Claim, context: Context) -> Seeding:
    """A claim is covered if each of its comparisons has a term of stamped seeds, and those gave different values."""
    design, first = context.design, context.lock.first_seed
    found = [
        {design.catalog.seeding(cell) for cell in comparison.cells if count_from(first, design.seeds_of(cell))}
        for comparison in claim.comparisons
    ]
    varies = (any(len(set(side.values)) > 1 for side in (c.left, c.right)) and c.n > 1 for c in result.comparisons)
    if design.plan.analysis.unit != "seed" or not all(varies) or not all(own - {"none"} for own in found):
        return "none"
    return "reported" if any("reported" in own for own in found) else "run"


def _signed(stamp: Stamp, lock: Lock) -> str:
    reply = Reply.of(stamp)
    what = f"version {lock.number_of(stamp)}" if lock.versions[1:] else "this plan"
    return f"“{reply.authority}” signed {what} on {moment(reply.time)}"


def date_limits(lock: Lock) -> Iterator[str]:
    if lock.stamps:
        yield (
            "A stamp is worth what its authority is, and verify tells whether that is trusted. The author can have "
            "tried the design on other seeds beforehand, or have stamped several plans, or this one several times, "
            "and show one. Only a lock that was published before the run rules the last out."
        )
