"""A study as a report for double-blind review may show it."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

from hypotest.plan.history import design_of, standing_of
from hypotest.plan.lab_history import lab_design
from hypotest.plan.lock import Lock
from hypotest.plan.paths import expand
from hypotest.plan.privacy import WITHHELD, alone, identifying, looks_like_path
from hypotest.spec.errors import InputError, listing
from hypotest.study.workspace import Workspace

if TYPE_CHECKING:
    from hypotest.tables.trials import Measurements


def anonymous_lock(space: Workspace, run: str | None = None) -> Lock:
    """The lock without its private texts, once it is seen to ask for the same trials and to give the same statuses.

    That is with the trials of the run whose hash is given, or else before any more are run.
    """

    def meaning(lock: Lock) -> object:
        entry = lock.run(run) if run else None
        standing = standing_of(lock, entry)
        design = design_of(lock, entry) if entry else None if space.plan.table else lab_design(lock.versions[-1])
        return design and design.cells, standing.status, [claim.name for claim in standing.withdrawn]

    if meaning(anonymous := space.lock.anonymous()) != meaning(space.lock):
        problem = "without the texts that it seals, this lock would give other trials or statuses."
        raise InputError(problem, "Its PDF cannot be anonymous. Leave --anonymous out.", file=space.lock_path)
    return anonymous


def without_places(measurements: "Measurements", space: Workspace) -> "Measurements":
    """The manifest's notes and warnings may name files. No digest covers them."""
    private = re.compile("|".join(sorted(_spellings(space), key=len, reverse=True)) or "(?!)")
    others = re.compile(identifying(space.byline.authors))

    def scrubbed(texts: Iterable[str]) -> tuple[str, ...]:
        return tuple(others.sub(f"({WITHHELD})", private.sub(f"({WITHHELD})", text)) for text in texts)

    manifest = measurements.manifest
    models = {
        name: dataclasses.replace(record, notes=scrubbed(record.notes), cautions=scrubbed(record.cautions))
        for name, record in manifest.models.items()
    }
    table = manifest.table and dataclasses.replace(manifest.table, warnings=scrubbed(manifest.table.warnings))
    return dataclasses.replace(measurements, manifest=dataclasses.replace(manifest, models=models, table=table))


def traces(files: Mapping[str, bytes], space: Workspace) -> list[str]:
    """The warning, if one is due, that the attachments still hold something. The pages follow from them."""
    paths = alone(filter(looks_like_path, space.lock.private_texts))
    pattern = re.compile("|".join([identifying(space.byline.authors), *paths]))
    texts = (content.decode() for name, content in files.items() if not name.endswith(".parquet"))
    unescaped = (re.sub(r"\\u([0-9a-f]{4})|\\.", lambda m: chr(int(m[1], 16)) if m[1] else " ", text) for text in texts)
    found = dict.fromkeys(f'"{match}"' for text in unescaped for match in pattern.findall(text))
    return [
        f"The report is not anonymous: it holds {listing(found, 5)}. The lock has that in the open, as in a name or "
        "a sweep's label, and cannot lose it without breaking its chain."
    ] * bool(found)


def _spellings(space: Workspace) -> Iterator[str]:
    """Patterns for each text that the lock seals. A path may come expanded, and with more before and behind it."""
    for text in space.lock.private_texts:
        forms = {text, PureWindowsPath(text).name}
        for folder in (space.path.parent, space.path.parent.resolve()):
            with suppress(InputError, OSError):
                forms.add(str(Path(expand(text, folder))))
        for form in (form for form in forms if len(form.strip("./\\")) > 2):
            escaped = re.escape(form).replace(re.escape("{seed}"), r"\d+")
            yield rf"""(?:[^\s"'(]*[/\\])?(?<!\w){escaped}(?!\w)(?:[/\\][^\s"',:)]*)?"""
