"""Lay out the report's first page, which must tell on its own what was found and how far to trust it.

The page is made of named parts. A study of one hypothesis has room for all of them, and one of thirty does not, so this
module lists several layouts, from the most detailed to the most compact. The Typst template takes the first that fits.
The parts that a layout leaves out follow on the next page.

These are the parts. Most have shorter variants, such as "dense setup", which are explained where they are built.

- "header": the title, and how many hypotheses have each verdict.
- "setup": a description of the study, and definitions of the names of its conditions, models and measures.
- "figure": a plot of one hypothesis or `show` entry.
- "claims", "overview" or "names": the results. The first has a plot for each comparison, the second has a row for each
  hypothesis, and the third only lists the hypotheses by verdict.
- "reasons": why hypotheses are inconclusive or invalid.
- "shares": the results that a `show` entry gives as a percentage of another result (`share_of`).
- "trust": the facts on which the verdicts rest, such as the decision rule.
- "warnings": a box of warnings and notes.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hypotest.plan.catalog import Cell
from hypotest.plan.schema import WITHHELD
from hypotest.reporting import notes, sentences
from hypotest.reporting.benchmark_names import define_benchmark_names
from hypotest.reporting.blocks import (
    ReportBlock,
    caption,
    definition_list,
    faint,
    heading,
    multiline,
    paragraph,
    small_paragraph,
    strong,
    title,
    warning_box,
)
from hypotest.reporting.context import ReportContext
from hypotest.reporting.decision_rule import describe_decision_rule, describe_scopes_briefly
from hypotest.reporting.notes import HypothesisNote
from hypotest.reporting.sections.claims_table import build_claims_table
from hypotest.reporting.sections.headline import build_headline
from hypotest.reporting.sections.overview import (
    STOPPED_EARLY,
    build_overview_table,
    list_names_by_verdict,
    list_reasons,
)
from hypotest.reporting.sections.show import describe_shares
from hypotest.reporting.sections.trust import TRUST_HEADING, list_trust_facts
from hypotest.spec.formatting import InlineText, code_span, format_count

MAX_HYPOTHESES_IN_FULL = 8
"""With more hypotheses than this, the layouts that have the "claims" table are not offered."""
MAX_ROWS_ON_PAGE = 80
"""No overview with more rows than this fits on a page, so Typst need not spend time and memory on trying it."""
MAX_WARNINGS = 3
"""The number of warnings and notes that the most compact layouts keep on the first page."""
MAX_DEFINITIONS_IN_MINIMAL_SETUP = 4
"""The number of names that the "minimal setup" defines. They are the first that the hypotheses compare."""
MAX_SHARES = 4
"""If a `show` entry gives more percentages than this, they appear only in the entry's own section."""


class _Layout(NamedTuple):
    """The names of the parts on the first page, those that move to the next page, and how to space them.

    A layout that `is_roomy` has more space between its paragraphs and list items.
    """

    page: Sequence[str]
    overflow: Sequence[str] = ()
    is_roomy: bool = False


def build_first_page(context: ReportContext, note_groups: Sequence[Sequence[HypothesisNote]]) -> ReportBlock:
    """Return the first page as one block, which holds all its parts and the layouts to choose from."""
    verdicts = context.verdicts
    caveats = _collect_caveats(context, note_groups)
    trust_facts = definition_list(list_trust_facts(context, describe_decision_rule(verdicts.analysis)))
    overview = build_overview_table(verdicts, caveats, detail="everything")
    parts = {
        "header": _build_header(context),
        **_build_setup_parts(context),
        "figure": build_headline(context),
        "overview on next page": overview,
        "names": [list_names_by_verdict(verdicts), caption("The table on the next page has the numbers.")],
        "reasons": list_reasons(verdicts),
        "shares": [block for name in verdicts.show for block in describe_shares(name, context, MAX_SHARES)],
        # The template sets a "dense" list with little spacing, and a "run-in" list as one running paragraph.
        "trust": [heading(TRUST_HEADING, 3), trust_facts | {"dense": True}],
        "dense trust": [heading(TRUST_HEADING, 3), trust_facts | {"run-in": True}],
        **_build_warning_parts(context, note_groups),
    }
    if len(verdicts.hypotheses) <= MAX_ROWS_ON_PAGE:
        parts |= {
            # `detail` names the most detailed thing that is still shown. "prediction" omits the clean accuracy,
            # "prose" also omits the prediction, and "name" also omits the claim in words.
            "overview": overview,
            "short overview": build_overview_table(verdicts, caveats, detail="prediction"),
            "prose overview": build_overview_table(verdicts, caveats, detail="prose"),
            "bare overview": build_overview_table(verdicts, caveats, detail="name"),
        }
    if len(verdicts.hypotheses) <= MAX_HYPOTHESES_IN_FULL:
        parts["claims"] = build_claims_table(context, caveats)
    # The plan's `headline` option chooses the figure. If it is set, the layouts try harder to keep it on the page.
    layouts = _list_layouts(has_chosen_figure=bool(context.byline.headline))
    usable_layouts = [layout._asdict() for layout in layouts if parts.keys() >= set(layout.page)]
    return {"kind": "first page", "parts": parts, "layouts": usable_layouts}


def _list_layouts(*, has_chosen_figure: bool) -> Iterator[_Layout]:
    """Yield the layouts in order of preference. If none of them fits on the page, the last one is used."""

    def arrange(setup: str, *results: str, overflow: Sequence[str] = (), warnings: str = "warnings") -> _Layout:
        trust = "trust" if setup == "setup" else "dense trust"
        return _Layout(["header", setup, *results, "shares", trust, warnings], overflow)

    yield arrange("setup", "figure", "claims")._replace(is_roomy=True)
    yield arrange("setup", "figure", "claims")
    yield arrange("dense setup", "figure", "claims")
    yield arrange("setup", "figure", "overview", "reasons")
    yield arrange("dense setup", "figure", "overview", "reasons")
    yield arrange("dense setup", "figure", "overview")
    yield arrange("short setup", "figure", "overview", overflow=["other definitions"])
    if has_chosen_figure:
        yield arrange("bare setup", "figure", "overview", overflow=["all definitions"])
    yield arrange("dense setup", "overview", overflow=["figure"])
    yield arrange("short setup", "overview", overflow=["other definitions", "figure"])
    yield arrange("short setup", "short overview", overflow=["other definitions", "figure"])
    definitions_and_figure = ["all definitions", "figure"]
    for table in ("overview", "short overview"):
        yield arrange("minimal setup", table, overflow=definitions_and_figure)
    for table in ("overview", "short overview", "prose overview", "bare overview"):
        if table == "prose overview":  # It states only the first claim's prediction, so only those names are needed.
            yield arrange("first claim's setup", table, overflow=definitions_and_figure)
        yield arrange("bare setup", table, overflow=definitions_and_figure)
        yield arrange(
            "bare setup", table, overflow=["later warnings", *definitions_and_figure], warnings="first warnings"
        )
    overflow = ["later warnings", "overview on next page", *definitions_and_figure]
    yield arrange("bare setup", "names", overflow=overflow, warnings="first warnings")


def _build_header(context: ReportContext) -> list[ReportBlock]:
    verdicts = context.verdicts
    about = context.byline.about
    is_anonymized = about == WITHHELD
    subtitle = [small_paragraph(faint("About: "), about)] if about and not is_anonymized else []
    counts = paragraph(
        strong(sentences.summarize_verdicts(verdicts)),
        " ",
        " ".join(filter(None, (sentences.summarize_controls(verdicts), sentences.summarize_first_claim(verdicts)))),
        sentences.summarize_registered_verdicts(verdicts),  # The original verdicts of withdrawn hypotheses.
    )
    return [*title(verdicts.title, context.byline.authors), *subtitle, counts]


def _build_setup_parts(context: ReportContext) -> dict[str, list[ReportBlock]]:
    """Return the variants of the "setup" part, and the lists of definitions that can move to the next page.

    Every variant describes the study. "setup" also defines each name on a line of its own, and "dense setup" defines
    them in one paragraph. "short setup" defines only the conditions or models that are compared, "minimal setup" only
    the first few of those, "first claim's setup" the names in the plan's first claim, and "bare setup" nothing.
    """
    cells: list[Cell] = []
    for result, claim in zip(context.verdicts, context.design.hypotheses, strict=True):
        is_listed_in_full = len(context.verdicts.hypotheses) <= MAX_HYPOTHESES_IN_FULL
        deciding_index = result.deciding
        listed_cells = claim.cells if is_listed_in_full else claim.comparisons[deciding_index].cells
        # On a benchmark, each method has one model for each task. Only that of the first task gets a definition.
        on_later_tasks = {
            cell
            for comparison in claim.comparisons
            for cell, task in comparison.task_by_cell.items()
            if task != comparison.tasks[0]
        }
        cells += [cell for cell in listed_cells if cell not in on_later_tasks]
    # `wording` writes the text that depends on the source of the trials. It defines the conditions or models that the
    # hypotheses compare separately from the other names, such as measures.
    compared_definitions, other_definitions = context.wording.define_names(context, list(dict.fromkeys(cells)))
    compared_definitions = {**define_benchmark_names(context.design), **compared_definitions}
    all_definitions = {**compared_definitions, **other_definitions}
    first_cells = [cell for cell in context.design.hypotheses[0].cells if cell in cells]
    first_claim_definitions = {
        name: text for names in context.wording.define_names(context, first_cells) for name, text in names.items()
    }
    study = context.wording.describe_study(context)

    def build_setup(definitions: InlineText, remark: str = "", style: str = "run-in") -> list[ReportBlock]:
        rows: list[tuple[InlineText, InlineText]] = [("Study", [study, remark])]
        if definitions:
            rows.append(("Names", definitions))
        return [definition_list(rows) | {style: True}]

    def build_overflow(definitions: Mapping[str, InlineText]) -> list[ReportBlock]:
        rows = [(code_span(name), text) for name, text in definitions.items()]
        return [heading("Names used on the first page", 2), definition_list(rows)] if rows else []

    return {
        "setup": build_setup(
            multiline(*_format_definitions(all_definitions)) if all_definitions else "", style="dense"
        ),
        "dense setup": build_setup(_format_definitions(all_definitions)),
        "short setup": build_setup(
            _format_definitions(compared_definitions), " Page 2 defines more names." if other_definitions else ""
        ),
        "minimal setup": build_setup(
            _format_definitions(compared_definitions)[:MAX_DEFINITIONS_IN_MINIMAL_SETUP],
            " Page 2 defines all names." if all_definitions else "",
        ),
        "first claim's setup": build_setup(
            _format_definitions(first_claim_definitions), " Page 2 defines all names." if all_definitions else ""
        ),
        "bare setup": build_setup("", " Page 2 defines the names." if all_definitions else ""),
        "other definitions": build_overflow(other_definitions),
        "all definitions": build_overflow(all_definitions),
    }


def _format_definitions(definitions: Mapping[str, InlineText]) -> list[InlineText]:
    return [[strong(code_span(name)), ": ", text, " "] for name, text in definitions.items()]


def _build_warning_parts(
    context: ReportContext, note_groups: Sequence[Sequence[HypothesisNote]]
) -> dict[str, list[ReportBlock]]:
    """Return a box with the study's warnings and a line for each group of similar notes.

    The box is returned whole ("warnings"), and also in two halves for the first and the second page.
    """
    design = context.design
    texts: list[InlineText] = [
        *context.verdicts.warnings,
        # This warns of conditions that use each example's true label, and so may leak it.
        *context.wording.true_label_notes(context, (cell for claim in design.hypotheses for cell in claim.cells)),
        *(
            notes.describe_note_briefly(group, number, context.verdicts.analysis)
            for number, group in enumerate(note_groups, 1)
        ),
    ]
    first, later = texts[:MAX_WARNINGS], texts[MAX_WARNINGS:]
    if later:
        first.append(strong(f"Page 2 has {format_count(len(later), 'more note')}."))

    def build_box(lines: Sequence[InlineText]) -> list[ReportBlock]:
        return [warning_box(multiline(*lines)) | {"dense": True}] if lines else []

    return {"warnings": build_box(texts), "first warnings": build_box(first), "later warnings": build_box(later)}


def _collect_caveats(context: ReportContext, note_groups: Sequence[Sequence[HypothesisNote]]) -> dict[str, list[str]]:
    """Return short qualifications for each hypothesis by name, such as its accepted flaws and note numbers."""
    verdicts = context.verdicts
    # A scope says how far a verdict generalises, as in "these trained models only".
    scope_by_name = describe_scopes_briefly(verdicts)
    has_mixed_statuses = len({hypothesis.status for hypothesis in verdicts}) > 1
    caveats = {}
    for hypothesis, claim in zip(verdicts, context.design.hypotheses, strict=True):
        phrases = [
            hypothesis.status if has_mixed_statuses and hypothesis.status != "confirmatory" else "",
            f"applies to {scope_by_name[hypothesis.name]}" if scope_by_name[hypothesis.name] else "",
            # The terms cancel out, so the result would be the same whatever was measured.
            "fixed by construction" if hypothesis.by_construction else "",
            sentences.describe_majority_caveat(hypothesis),
            STOPPED_EARLY if sentences.has_stopped_early(hypothesis, claim.max_seeds) else "",
            *(f"accepts {flaw_name}" for flaw_name in hypothesis.accepted),
            notes.refer_to_notes([hypothesis.name], note_groups),
        ]
        caveats[hypothesis.name] = list(filter(None, phrases))
    return caveats
