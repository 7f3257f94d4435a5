"""Describe the retries of commands for the report. This needs only the lock, and not the store."""

from collections import defaultdict
from collections.abc import Iterator

from hypotest.registration.entries import RecordedAttempt
from hypotest.registration.lock import Lock
from hypotest.spec.formatting import format_count, format_list
from hypotest.spec.notes import Note


def describe_retries(lock: Lock) -> Iterator[Note]:
    """Yield a note that lists the repeated runs, if there are any.

    Repeating a run until it gives the desired result would bias the study, so every retry is reported.
    """
    by_recipe: dict[str, list[RecordedAttempt]] = defaultdict(list)
    for attempt in lock.attempts:
        by_recipe[attempt.recipe_digest].append(attempt)
    # Attempts with the same recipe belong to the same run, so each one except the last was followed by a retry.
    retried = [attempt for attempts in by_recipe.values() for attempt in attempts[:-1]]
    if retried:
        causes = (
            f'"{attempt.model}" for seed {attempt.seed} {attempt.failure or "had already finished"}'
            for attempt in retried
        )
        yield Note(
            "commands_retried",
            f"Some commands were run more than once ({format_count(len(retried), 'retry', 'retries')} in total), "
            f"after these attempts: {format_list(causes, max_items=4)}.",
        )
