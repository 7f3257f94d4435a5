"""A study as a report for double-blind review may show it."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

from hypotest.plan.paths import expand
from hypotest.plan.privacy import WITHHELD, identifying, own_words
from hypotest.spec.errors import InputError, listing
from hypotest.study.workspace import Workspace

if TYPE_CHECKING:
    from hypotest.tables.trials import Measurements


def without_places(measurements: "Measurements", space: Workspace) -> "Measurements":
    """The manifest's notes and warnings may name files. No digest covers them."""
    private = re.compile("|".join(sorted(_spellings(space), key=len, reverse=True)) or "(?!)")
    others = identifying(own_words(space.byline.authors))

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
    pattern = identifying(own_words(space.byline.authors))
    texts = (content.decode() for name, content in files.items() if not name.endswith(".parquet"))
    unescaped = (re.sub(r"\\u([0-9a-f]{4})|\\.", lambda m: chr(int(m[1], 16)) if m[1] else " ", text) for text in texts)
    found = dict.fromkeys(f'"{match}"' for text in unescaped for match in pattern.findall(text))
    return [
        f"The report is not anonymous: it holds {listing(found, 5)}. The lock has that in the open, as a name or in "
        "text that it did not seal, and cannot lose it without breaking its chain."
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
