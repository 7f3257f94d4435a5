"""A report's table, summary and figures as files of their own."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hypotest.files import decode, write_together
from hypotest.plan.formats import FORMAT
from hypotest.registration.lock import Lock
from hypotest.registration.workspace import REPORT, VERDICTS, PathLike, Workspace
from hypotest.sources import source_of
from hypotest.spec.errors import InputError
from hypotest.study import outputs
from hypotest.study.verifying import reconsidered

if TYPE_CHECKING:
    from hypotest.reporting.context import Context

_RECORD = ".hypotest-export.json"
"""This file in an export's folder names its study, and has a digest of each file as it was written."""


@dataclass(frozen=True)
class Export:
    """Each of `figures` is there as SVG and as PDF."""

    latex: Path
    markdown: Path
    figures: tuple[Path, ...]
    warnings: tuple[str, ...] = ()


def export(source: PathLike, out: PathLike = ".", *, to: PathLike | None = None) -> Export:
    """Write `verdicts.tex`, `summary.md` and `figures/` from a verdict PDF, or from a plan's current one under `out`.

    They go into the folder `to`, by default `export/` beside the PDF. Only this study's own, unedited exports are
    replaced.
    """
    from hypotest.reporting import attachments, exports
    from hypotest.reporting.pdf import fonts, typesetting
    from hypotest.reporting.pdf.printed import open_pdf

    path = Path(source).expanduser()
    if space := None if path.suffix.lower() == ".pdf" else Workspace(path, out):
        outputs.adopt(space, write=False)
        if not (path := space.analysis / REPORT).exists():
            remedy = 'Run "hypotest run" on the plan, with the same --out.'
            raise InputError("there is no report here.", remedy, file=path)
    printed = open_pdf(path, looks=False)
    context = _stated_context(attachments.opened(printed, path), path)
    is_older = attachments.print_record(attachments.opened(printed, path)).format < FORMAT
    outdated = reconsidered(context) if is_older else []
    if space:
        with space.file.locating():
            _require_latest(space, context, path, outdated)
    folder, pictures = Path(to).expanduser() if to is not None else path.parent / "export", exports.pictures(context)
    figures = {folder / "figures" / f"{picture.file}.svg": picture.svg.encode() for picture in pictures}
    figures |= {file.with_suffix(".pdf"): typesetting.figure_pdf(svg) for file, svg in figures.items()}
    warnings = *outdated, *fonts.font_warnings(pictures)
    result = Export(folder / "verdicts.tex", folder / "summary.md", tuple(sorted(figures)), warnings)
    texts = {result.latex: exports.latex_table(context), result.markdown: exports.markdown_summary(context, pictures)}
    _write(figures | {file: text.encode() for file, text in texts.items()}, folder, context.lock.entries[0].hash)
    return result


def _stated_context(files: dict[str, bytes], path: Path) -> "Context":
    """What a report says of itself, with no verdict recomputed."""
    from hypotest.reporting.attachments import LOCK, stated_verdicts
    from hypotest.reporting.context import Context
    from hypotest.trials.measurements import Measurements

    try:
        lock, measurements = Lock(decode(files[LOCK]), LOCK), Measurements.from_files(files, Path())
        run = next(run for run in lock.runs if run.hash == measurements.manifest.run)
        source = source_of(lock.judged_version(run).plan)
        design = source.design(lock, run)
        return Context(lock, design, measurements, stated_verdicts(files[VERDICTS], design), source.wording())
    except (InputError, LookupError, ValueError, StopIteration):
        raise InputError("this report's attachments are damaged.", '"hypotest verify" tells how.', file=path) from None


def _require_latest(space: Workspace, context: "Context", path: Path, outdated: list[str]) -> None:
    """Refuse a report that is not what `hypotest report` would write now."""
    space.refuse_changes()
    run, runs = space.lock.run(context.run.hash), [run for run in space.lock.runs if run.kind == "run"]
    is_latest = bool(run and context.version.hash == space.lock.versions[-1].hash and context.lock.run(runs[-1].hash))
    source = source_of(space.plan)
    if not (run and is_latest) or source.is_outdated(space, run) or outdated:
        remedy = 'Run "hypotest report" on the plan first. To export this one as it is, name the PDF.'
        raise InputError(
            "this report is outdated: the plan, its lock, its table or the rule is newer.", remedy, file=path
        )
    source.require_current(space, run)


def _write(contents: Mapping[Path, bytes], folder: Path, study: str) -> None:
    """Files of an earlier export that this one lacks are removed, so that no outdated figure is left."""
    earlier: dict[Path, str] = {}
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        record = json.loads((folder / _RECORD).read_bytes())
        if record["study"] == study:
            earlier = {folder / name: digest for name, digest in record["files"].items()}

    def is_own(file: Path) -> bool:
        return file.is_file() and _digest(file.read_bytes()) == earlier.get(file)

    for file, content in contents.items():
        if file.exists() and not (is_own(file) or (file.is_file() and file.read_bytes() == content)):
            problem = "this file is no export of this study, or was edited since. Nothing was written."
            raise InputError(problem, "Move it away, or give --to another folder.", file=file)
    digests = {file.relative_to(folder).as_posix(): _digest(content) for file, content in contents.items()}
    write_together({**contents, folder / _RECORD: json.dumps({"study": study, "files": digests}, indent=1).encode()})
    for file in filter(is_own, set(folder.glob("figures/*")) - contents.keys()):
        file.unlink()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
