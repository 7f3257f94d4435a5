"""A study as a report for double-blind review may show it."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

from hypotest.plan.paths import expand
from hypotest.plan.schema import WITHHELD
from hypotest.registration.entries import Misnaming, Observation, Version
from hypotest.registration.lock import Lock
from hypotest.registration.privacy import ADDRESSES, alone, identifying, is_file_name
from hypotest.registration.workspace import Workspace
from hypotest.sources import source_of
from hypotest.spec.errors import InputError
from hypotest.spec.wording import listing

if TYPE_CHECKING:
    from hypotest.trials.measurements import Measurements

_COMMON_LIBRARIES = ("hypotest", "python", "torch", "numpy", "transformers", "timm", "torchvision")
"""Any other that the author's code imports may be the author's own."""


def anonymous_lock(space: Workspace, run: str | None = None) -> Lock:
    """The lock without its private texts, once it is seen to ask for the same trials and to give the same statuses.

    That is with the trials of the run whose hash is given, or else before any more are run.
    """
    source = source_of(space.plan)
    if variables := dict.fromkeys(space.lock.migration.unsalted_variables):
        problem = (
            f"an earlier release locked the value of {listing(variables)} as a hash that guesses can be tested on."
        )
        remedy = "No PDF of this lock is anonymous. Leave --anonymous out, or lock the plan under a new name."
        raise InputError(problem, remedy, file=space.lock_path)

    def meaning(lock: Lock) -> object:
        entry = lock.run(run) if run else None
        statuses = source.statuses(lock, entry)
        design = source.design(lock, entry) if entry else source.planned_design(lock.versions[-1])
        return design and len(design.cells), list(statuses.status.values()), len(statuses.withdrawn)

    if meaning(anonymous := space.lock.anonymous()) != meaning(space.lock):
        problem = "without the texts that it seals, this lock would give other trials or statuses."
        raise InputError(problem, "Its PDF cannot be anonymous. Leave --anonymous out.", file=space.lock_path)
    return anonymous


def anonymous_trials(measurements: "Measurements", anonymous: Lock, space: Workspace) -> "Measurements":
    """The trials under the names that the `anonymous` lock gives them, and with no place in the manifest's prose."""
    from hypotest.trials.renaming import renamed

    run = measurements.manifest.run
    known, shown = (
        source_of(space.plan).design(lock, lock.run(run) or lock.runs[-1]) for lock in (space.lock, anonymous)
    )
    if known.cells != shown.cells or known.models != shown.models:
        cells, models = zip(shown.cells, known.cells, strict=True), zip(shown.models, known.models, strict=True)
        measurements = renamed(measurements, shown, dict(cells), dict(models))
    private = re.compile("|".join(sorted(_spellings(space), key=len, reverse=True)) or "(?!)")
    others = re.compile(identifying(space.byline.authors))

    def scrubbed(text: str) -> str:
        return others.sub(f"({WITHHELD})", private.sub(f"({WITHHELD})", text))

    def each(texts: Iterable[str]) -> tuple[str, ...]:
        return tuple(map(scrubbed, texts))

    manifest = measurements.manifest
    manifest = dataclasses.replace(
        manifest,
        models={
            name: dataclasses.replace(record, notes=each(record.notes), cautions=each(record.cautions), revision="")
            for name, record in manifest.models.items()
        },
        versions={name: number for name, number in manifest.versions.items() if name in _COMMON_LIBRARIES},
        table=manifest.table and dataclasses.replace(manifest.table, warnings=each(manifest.table.warnings)),
        gaps=tuple((*gap[:4], scrubbed(gap[4])) for gap in manifest.gaps),
        flaws=tuple(dataclasses.replace(flaw, problem=scrubbed(flaw.problem), where=()) for flaw in manifest.flaws),
    )
    return dataclasses.replace(measurements, manifest=manifest)


def traces(files: Mapping[str, bytes], space: Workspace) -> list[str]:
    """Refuse attachments that still hold a path or an address, and warn of a name. The pages follow from them."""
    texts = (content.decode() for name, content in files.items() if not name.endswith(".parquet"))
    whole = re.sub(r"\\u([0-9a-f]{4})|\\.", lambda m: chr(int(m[1], 16)) if m[1] else " ", "\n".join(texts))
    paths = [text for text in _texts_of_the_plan(space) if is_file_name(text)]
    if found := dict.fromkeys(re.findall("|".join([ADDRESSES, *alone(paths)]), whole)):
        problem = (
            f"this lock has {listing((f'{text!r}' for text in found), 5)} in the open, so no PDF of it is anonymous."
        )
        remedy = "Nothing was written. Save the plan under a new name, with a plain name in that place, and run that."
        raise InputError(problem, remedy, file=space.lock_path)
    names = listing(dict.fromkeys(f'"{name}"' for name in re.findall(identifying(space.byline.authors), whole)), 5)
    told = (
        f"The report keeps the names of the plan's entries and classes, and those hold {names}. That may give you away."
    )
    return [told] if names else []


def _texts_of_the_plan(space: Workspace) -> list[str]:
    """Return the sealed texts without the names of observed inputs, which prose may hold from before they were seen."""
    entries: list[Version | Observation] = [*space.lock.all(Version), *space.lock.all(Observation)]
    observed = {text for entry in entries for item in entry.inputs for text in (item.name, item.origin)}
    observed |= {text for entry in space.lock.all(Misnaming) for text in (entry.named, entry.written)}
    return [text for text in space.lock.private_texts if text not in observed]


def _spellings(space: Workspace) -> Iterator[str]:
    """Patterns for each text that the lock seals. A path may come expanded, and with more before and behind it."""
    for text in (*_texts_of_the_plan(space), *filter(is_file_name, space.lock.private_texts)):
        forms = {text, PureWindowsPath(text).name}
        for folder in (space.path.parent, space.path.parent.resolve()):
            with suppress(InputError, OSError):
                forms.add(str(Path(expand(text, folder))))
        for form in (form for form in forms if len(form.strip("./\\")) > 2):
            escaped = re.escape(form).replace(re.escape("{seed}"), r"\d+")
            yield rf"""(?:[^\s"'(]*[/\\])?(?<!\w){escaped}(?!\w)(?:[/\\][^\s"',:)]*)?"""
