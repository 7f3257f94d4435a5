"""Describe the evidence that a plan was written before its results were known.

From strongest to weakest, that evidence is: seeds derived from a timestamp, a timestamp, a git commit, or nothing.
A timestamp shows only that the plan existed by a certain time. If the seeds are computed from the timestamp's
signature, nobody could have known them earlier, which also shows that the trials ran after that time.
"""

from collections.abc import Iterator

from hypotest.analysis.results import HypothesisResult
from hypotest.plan.catalog import Seeding
from hypotest.plan.comparisons import ResolvedHypothesis
from hypotest.plan.timestamp_seeds import are_consecutive_from
from hypotest.registration.entries import TimestampEntry
from hypotest.registration.lock import Lock
from hypotest.registration.timestamps import TimestampReply
from hypotest.reporting.blocks import strong
from hypotest.reporting.context import ReportContext, format_commit
from hypotest.spec.formatting import InlineText, format_count, format_list, format_timestamp


def describe_date_evidence(context: ReportContext) -> InlineText:
    """Return the text of the first page's "Evidence of date" row."""
    unrecorded_remark = " The study’s folder already held results of an earlier run, which this lock does not record."
    follows_unrecorded_run = context.first_run.follows_unrecorded_run
    return [*_describe_strongest_evidence(context), unrecorded_remark if follows_unrecorded_run else ""]


def _describe_strongest_evidence(context: ReportContext) -> list[InlineText]:
    """Describe the strongest evidence that the version of the plan that was judged is older than the first results."""
    lock = context.lock
    run = context.first_run
    results_began_clause = context.wording.first_results_event  # For example, "the first trials started".
    if all(result.status == "retrospective" for result in context.verdicts):
        return [strong("None. "), "The results are older than the plan."]
    judged_hash = context.version.hash  # Timestamps and runs hold such a hash in their `version` attribute.
    stamps_before_results = [stamp for stamp in lock.timestamps if lock.precedes_results(stamp)]
    results_and_claims = zip(context.verdicts, context.design.hypotheses, strict=True)
    # How each hypothesis used seeds derived from a timestamp: "run" if hypotest applied them itself, "reported" if the
    # author only reports having used them, and "none" if they were not used or did not affect the values.
    seeding_by_hypothesis = {
        result.name: _classify_seeding(result, claim, context) for result, claim in results_and_claims
    }
    # Only a timestamp from which the seeds were derived records a `first_seed`.
    seed_stamp = next((stamp for stamp in lock.timestamps if stamp.first_seed), None)
    seeds_prove_nothing = set(seeding_by_hypothesis.values()) == {"none"}
    if seed_stamp and seed_stamp.version == judged_hash and not seeds_prove_nothing:
        text = f"{_describe_signature(seed_stamp, lock)}, and the seeds follow from that signature. "
        if "reported" in seeding_by_hypothesis.values():
            text += "The author reports the seeds, and nothing here shows that the runs used them."
        else:
            text += "If hypotest verify trusts that authority, their trials cannot have run before then."
        if names_not_covered := [name for name, seeding in seeding_by_hypothesis.items() if seeding == "none"]:
            text += f" This does not cover {format_list(names_not_covered, 4)}, "
            text += "where those seeds make no visible difference."
        return [strong("Seeds from a timestamp. "), text]
    known_seeds_remark = ""
    if seed_stamp and seed_stamp.version != judged_hash:
        known_seeds_remark = (
            f" The seeds come from the timestamp of version {lock.version_number_of(seed_stamp)}, "
            "so they were known by then."
        )
    if stamps_before_results and stamps_before_results[-1].version == judged_hash:
        text = _describe_signature(stamps_before_results[-1], lock)
        text += ". If hypotest verify trusts that authority, the plan existed by then. "
        return [
            strong("A timestamp. "),
            text,
            "Only the author’s word shows that the trials came later.",
            known_seeds_remark,
        ]
    late_remark = (
        f" A timestamp was taken only after {results_began_clause}."
        if len(stamps_before_results) < len(lock.timestamps)
        else ""
    )
    committed_version = f"version {lock.version_number_of(run)}" if len(lock.versions) > 1 else "the lock"
    commit_clause = (
        f"Git commit {format_commit(run.commit)} held {committed_version} when {results_began_clause}"
        if run.commit
        else ""
    )
    if commit_clause and run.version == judged_hash:
        return [strong("A commit. "), f"{commit_clause}; check when it was published.", late_remark, known_seeds_remark]
    earlier_evidence = _describe_signature(stamps_before_results[-1], lock) if stamps_before_results else commit_clause
    if earlier_evidence:
        amendments = format_count(
            len(lock.versions) - lock.version_number_of(stamps_before_results[-1] if stamps_before_results else run),
            "amendment",
        )
        text = f"{earlier_evidence}, but that does not cover the {amendments} since. The history shows what changed."
        return [
            strong(f"None for version {len(lock.versions)}, which was judged. "),
            text,
            known_seeds_remark,
            late_remark,
        ]
    return [strong("None. "), f"No timestamp or git commit held the lock when {results_began_clause}.", late_remark]


def _classify_seeding(result: HypothesisResult, claim: ResolvedHypothesis, context: ReportContext) -> Seeding:
    """Return how far seeds derived from a timestamp prove that a hypothesis's trials came after the plan.

    They prove something only if, in each comparison, some term uses such seeds and the values vary between seeds.
    A result that does not depend on its seed could have been computed before the seed was known.

    Returns:
        "run" if hypotest applied the seeds itself, "reported" if the author only reports having used them, and "none"
        if the seeds prove nothing.
    """
    design = context.design
    first_seed = context.lock.first_seed
    seedings_per_comparison = [
        {
            design.catalog.seeding(cell)
            for cell in comparison.cells
            # The seeds that are derived from a timestamp are `first_seed`, `first_seed + 1`, and so on.
            if are_consecutive_from(first_seed, design.seeds_of(cell))
        }
        for comparison in claim.comparisons
    ]
    all_vary = all(
        comparison.n > 1 and any(len(set(side.values)) > 1 for side in (comparison.left, comparison.right))
        for comparison in result.comparisons
    )
    all_seeded = all(seedings - {"none"} for seedings in seedings_per_comparison)
    if design.plan.analysis.unit != "seed" or not all_vary or not all_seeded:
        return "none"
    return "reported" if any("reported" in seedings for seedings in seedings_per_comparison) else "run"


def _describe_signature(stamp: TimestampEntry, lock: Lock) -> str:
    reply = TimestampReply.from_entry(stamp)
    signed_version = f"version {lock.version_number_of(stamp)}" if len(lock.versions) > 1 else "this plan"
    return f"“{reply.authority}” signed {signed_version} on {format_timestamp(reply.time)}"


def list_timestamp_limitations(lock: Lock) -> Iterator[str]:
    """Yield a caveat on what a timestamp does not prove, if the lock has any timestamp."""
    if lock.timestamps:
        yield (
            "A timestamp is only as reliable as its authority, and hypotest verify says whether that is a trusted one. "
            "The author may have tried the design on other seeds first, or may have timestamped several plans and "
            "reported only one. Only publishing the lock before the run rules out the latter."
        )
