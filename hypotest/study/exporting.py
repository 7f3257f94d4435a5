"""A report's table, summary and figures as files of their own."""

from dataclasses import dataclass
from pathlib import Path

from hypotest.files import write_atomically
from hypotest.spec.errors import InputError
from hypotest.study.verifying import opened_report
from hypotest.study.workspace import PathLike, Workspace


@dataclass(frozen=True)
class Export:
    """Each of `figures` is there as SVG and as PDF."""

    latex: Path
    markdown: Path
    figures: tuple[Path, ...]
    warnings: tuple[str, ...] = ()


def export(source: PathLike, out: PathLike = ".", *, to: PathLike | None = None) -> Export:
    """Write `verdicts.tex`, `summary.md` and `figures/` from a verdict PDF, or from a plan's under `out`.

    They go into the folder `to`, by default `export/` beside the PDF. Nothing is recomputed.
    """
    from hypotest.reporting import enclosures, exports, fonts, pdf

    path = Path(source).expanduser()
    if path.suffix.lower() != ".pdf":
        space = Workspace(path, out)
        if not (path := space.analysis / "verdict.pdf").exists():
            raise InputError(
                "there is no report here.", 'Run "hypotest run" on the plan, with the same --out.', file=path
            )
    dossier = enclosures.stated_dossier(opened_report(path, looks=False), path)
    folder, pictures = Path(to).expanduser() if to is not None else path.parent / "export", exports.pictures(dossier)
    figures = {folder / "figures" / f"{picture.file}.svg": picture.svg.encode() for picture in pictures}
    figures |= {file.with_suffix(".pdf"): pdf.figure_pdf(svg) for file, svg in figures.items()}
    result = Export(
        folder / "verdicts.tex", folder / "summary.md", tuple(sorted(figures)), tuple(fonts.font_warnings(pictures))
    )
    texts = {result.latex: exports.latex_table(dossier), result.markdown: exports.markdown_summary(dossier, pictures)}
    for file, content in (figures | {file: text.encode() for file, text in texts.items()}).items():
        write_atomically(file, content)
    return result
