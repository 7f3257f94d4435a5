"""A section of named entries with its sweeps, and the seeds and data that entries share."""

from collections import Counter
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from hypotest.plan.predictions import grammar
from hypotest.plan.reading import sweeps
from hypotest.plan.reading.file import KEY
from hypotest.plan.reading.validation import mapping, validate
from hypotest.plan.schema import NOUNS
from hypotest.plan.stamped_seeds import STAND_IN
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError, blame

T = TypeVar("T")

MOST_SEEDS = 10_000
MOST_ENTRIES = 5_000


def read_section(
    values: dict[str, Any],
    section: str,
    models: Collection[str],
    build: Callable[[dict[str, Any], str], T],
    keys: Collection[str] | None = None,
) -> dict[str, T]:
    """The entries of one section by name, with each family's members in the place of its sweep.

    With `keys`, an entry may have only those, and any other key that it sweeps does nothing but label the members.
    """
    built = {}
    with blame(section):
        for name, entry in mapping(values.get(section), None, f'"{section}"').items():
            with blame(name):
                check_name(name, section)
                entry = mapping(entry, keys and (*keys, "sweep"), f'{NOUNS[section]} "{name}"')
                if keys:
                    with blame("sweep"):
                        mapping(entry.get("sweep"), None, '"sweep"')
                for member, options in sweeps.expand(name, entry, models).items():
                    options = {key: value for key, value in options.items() if keys is None or key in keys}
                    built[member] = build(options, f'{NOUNS[section]} "{member}"')
                if len(built) > MOST_ENTRIES:
                    problem = f'with its sweeps written out, "{section}" has over {MOST_ENTRIES:,} entries.'
                    raise InputError(problem, "Sweep over fewer values, or split the plan.", where=(KEY,))
    return built


def check_name(name: str, section: str) -> None:
    if not name or name != name.strip() or not name.isprintable() or set(name) & set("[]`"):
        problem = f'"{name}" cannot be the name of a {NOUNS[section]}.'
        remedy = "Use a name without backticks, square brackets or outer spaces. A sweep makes names such as a[1]."
        raise InputError(problem, remedy, where=(KEY,))
    if section == "measures" and name in grammar.REDUCTIONS:
        raise InputError(f"{name}() already has a meaning in predictions.", "Rename this measure.", where=(KEY,))


def data_and_seeds(values: dict[str, Any], owner: str) -> dict[str, Any]:
    """The two keys that the plan sets for all models, and that a model may override."""
    found: dict[str, Any] = {}
    if "data" in values:
        with blame("data"):
            data = values["data"]
            found["data"] = validate(Data, {"name": data} if isinstance(data, str) else data, f'"data" of {owner}')
    if "seeds" in values:
        with blame("seeds"):
            found["seeds"] = _seeds(values["seeds"])
    return found


def _seeds(given: Any) -> tuple[int, ...]:
    def whole(value: Any) -> Any:
        return int(value) if isinstance(value, str) and value.isdecimal() and len(value) < 20 else value

    if isinstance(given, dict):
        count = whole(given.get("count"))
        if given.keys() != {"count", "from"} or given["from"] != "timestamp" or not isinstance(count, int):
            raise InputError("these are no seeds.", 'Write "seeds: 10", or "seeds: {count: 10, from: timestamp}".')
        if count < 2:
            problem = "one seed cannot show that the results depend on it."
            raise InputError(problem, "Take two or more from the timestamp.", where=("count",))
        return tuple(STAND_IN + seed for seed in _seeds(count))
    given = whole(given)
    if isinstance(given, int) and 1 <= given <= MOST_SEEDS:
        return tuple(range(given))
    seeds = [whole(seed) for seed in given] if isinstance(given, list) else []
    if not 1 <= len(seeds) <= MOST_SEEDS or not all(isinstance(seed, int) and 0 <= seed < 2**63 for seed in seeds):
        raise InputError(
            f"seeds must be a count from 1 to {MOST_SEEDS:,}, or a list of whole numbers from 0 up.",
            'Write "seeds: 10" for 0 to 9, or "seeds: [42, 43, 44]".',
        )
    seed, count = Counter(seeds).most_common(1)[0]
    if count > 1:
        raise InputError(f"seed {seed} is listed {count} times.", "List it once: one network is one observation.")
    return tuple(sorted(seeds))
