"""What a lock's record of commands tells, without the store."""

from collections import defaultdict
from collections.abc import Iterator

from hypotest.registration.entries import Attempt
from hypotest.registration.lock import Lock
from hypotest.spec.wording import counted, listing


def retry_notes(lock: Lock) -> Iterator[str]:
    """A run that is repeated until it suits is no fair one, so every repetition is told."""
    by_recipe: dict[str, list[Attempt]] = defaultdict(list)
    for attempt in lock.attempts:
        by_recipe[attempt.recipe].append(attempt)
    if retried := [attempt for attempts in by_recipe.values() for attempt in attempts[:-1]]:
        told = (f'"{own.model}" for seed {own.seed} {own.failure or "had finished already"}' for own in retried)
        yield f"Commands were started again, {counted(len(retried), 'retry', 'retries')} in all: {listing(told, 4)}."
