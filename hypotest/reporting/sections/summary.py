"""The report's first page: a row for each hypothesis, and what a reader needs to know to trust the verdicts."""

from collections.abc import Iterator, Sequence

from hypotest.analysis.results import ComparisonResult, HypothesisResult
from hypotest.plan.design import Comparison, ResolvedHypothesis
from hypotest.plan.schema import WITHHELD, Plan
from hypotest.registration.lock import Lock
from hypotest.registration.status import WithdrawnHypothesis
from hypotest.reporting import notes, sentences
from hypotest.reporting.blocks import (
    ReportBlock,
    caption,
    caveat,
    definition_list,
    faint,
    heading,
    multiline,
    paragraph,
    strong,
    title,
    verdict_badge,
    warning_box,
)
from hypotest.reporting.context import ReportContext
from hypotest.reporting.decision_rule import (
    describe_decision_rule,
    describe_decision_rule_briefly,
    describe_scopes,
    describe_scopes_briefly,
)
from hypotest.reporting.figures.forest import AxisScale, get_required_axis_values
from hypotest.reporting.numbers import format_sample_size
from hypotest.reporting.sections.date_evidence import describe_date_evidence
from hypotest.reporting.sections.overview import build_overview_tables, format_corrected_p, list_names_by_verdict
from hypotest.reporting.sections.show import describe_shares
from hypotest.spec.analysis import AnalysisOptions
from hypotest.spec.blocks import DEFAULT_BLOCK_COUNT
from hypotest.spec.flaws import FLAW_DESCRIPTIONS
from hypotest.spec.formatting import (
    InlineText,
    code_span,
    format_count,
    format_list,
    format_noun_list,
    format_number,
    format_timestamp,
)

MAX_COMPARISON_ROWS = 4
"""If a hypothesis has more comparisons than this, the first page shows only the deciding one."""
MAX_CLEAN_ACCURACIES = 6
"""With more models than this, the first page gives only the range of their clean accuracies."""
MAX_WARNINGS = 3
"""The number of notes that the most compact layout keeps on the first page."""
ANONYMITY_NOTICE = (
    "Withheld are authors, links, commits, paths, commands, the texts given to functions, and a table’s row filter."
)
MAX_SHARES = 4
"""If a `show` entry has more shares than this, they appear only in the entry's own section."""


def build_first_page(context: ReportContext) -> list[ReportBlock]:
    """Return the first page as a list of alternative layouts, from the most detailed to the most compact.

    The Typst template uses the first layout that fits on one page. The last layout has no table, so the template
    follows it with the blocks under "rest".
    """
    verdicts = context.verdicts
    design = context.design
    analysis = verdicts.analysis
    # The notes on conditions that depend on an example's true label get their own boxes, under `remarks`.
    label_notes = {text for claim in design.hypotheses for text in design.catalog.true_label_notes(claim.cells)}
    note_groups = notes.group_by_code(notes.collect_notes(verdicts, analysis, label_notes))
    caveats = _collect_caveats(context, note_groups)

    header = [
        *title(verdicts.title, context.byline.authors),
        paragraph(
            strong(sentences.summarize_verdicts(verdicts)),
            " ",
            sentences.summarize_controls(verdicts),
            sentences.summarize_registered_verdicts(verdicts),
        ),
    ]
    study_warnings = [warning_box(text) for text in verdicts.warnings]
    note_boxes = [notes.build_brief_note(group, number) for number, group in enumerate(note_groups, 1)]
    combined_notes = [warning_box(multiline(*(box["body"] for box in note_boxes)))] if note_boxes else []
    remarks = [
        *map(warning_box, design.catalog.true_label_notes(cell for claim in design.hypotheses for cell in claim.cells)),
        *(block for name in verdicts.show for block in describe_shares(name, context, MAX_SHARES)),
    ]
    footer = [*remarks, definition_list(_build_footer_rows(context, describe_decision_rule(analysis)))]
    brief_footer = [*remarks, definition_list(_build_footer_rows(context, describe_decision_rule_briefly(analysis)))]

    rows = [
        _build_hypothesis_entry(hypothesis, claim, analysis, caveats[hypothesis.name])
        for hypothesis, claim in zip(verdicts, design.hypotheses, strict=True)
    ]
    rows += [_build_withdrawn_entry(withdrawn, analysis) for withdrawn in verdicts.withdrawn]
    headings = ["Claim, as it was tested", "Against the margin", "Left − right [bounds]", "n", "Corrected p", "Verdict"]
    full_table = {"kind": "claims", "headings": headings, "body": rows}
    legend = "The bound in bold decides."
    if any(hypothesis.verdict == "refuted" for hypothesis in verdicts):
        legend += " A refuted claim has the p of its negation."
    full_caption = caption(f"A comparison holds if the bar between its bounds lies in the shaded range. {legend}")
    layouts = [[*header, *study_warnings, full_table, full_caption, *combined_notes, *footer]]

    if any(len(hypothesis.comparisons) > 1 for hypothesis in verdicts):
        legend += " Of several comparisons, the deciding one is given."
    if analysis.looks:
        legend += " An estimate at an early stop tends to be too large."
    compact_tables = list(build_overview_tables(verdicts, caveats))
    for table in compact_tables:
        for ending in (footer, brief_footer):
            layouts.append([*header, *study_warnings, table, caption(legend), *combined_notes, *ending])

    all_warnings = [*study_warnings, *note_boxes]
    first_warnings, later_warnings = all_warnings[:MAX_WARNINGS], all_warnings[MAX_WARNINGS:]
    more_notes = f", and {format_count(len(later_warnings), 'more note')}" if later_warnings else ""
    pointer = caption(f"The table below has the numbers{more_notes}.")
    layouts.append([*header, *first_warnings, list_names_by_verdict(verdicts), pointer, *footer])
    rest = [heading("Every claim"), compact_tables[0], caption(legend), *later_warnings]
    return [{"kind": "first page", "forms": layouts, "rest": rest}]


def _collect_caveats(context: ReportContext, note_groups: list[list[notes.HypothesisNote]]) -> dict[str, list[str]]:
    """Return short qualifications for each hypothesis by name, such as its scope, accepted flaws and note numbers."""
    verdicts = context.verdicts
    scope = describe_scopes_briefly(verdicts)
    has_mixed_statuses = len({hypothesis.status for hypothesis in verdicts}) > 1
    names_per_note = [{note.hypothesis.name for note in group} for group in note_groups]
    caveats = {}
    for hypothesis in verdicts:
        numbers = [number for number, names in enumerate(names_per_note, 1) if hypothesis.name in names]
        words = [
            hypothesis.status if has_mixed_statuses and hypothesis.status != "confirmatory" else "",
            f"about {scope[hypothesis.name]}" if scope[hypothesis.name] else "",
            "by construction" if hypothesis.by_construction else "",
            *(f"accepts {name}" for name in hypothesis.accepted),
            format_noun_list("note", numbers) if numbers else "",
        ]
        caveats[hypothesis.name] = list(filter(None, words))
    return caveats


def _build_footer_rows(context: ReportContext, rule: str) -> Iterator[tuple[InlineText, InlineText]]:
    """Yield the label and text of each row in the list at the bottom of the first page."""
    plan = context.design.plan
    yield "Study", context.wording.describe_study(context)
    if about := describe_scopes(context.verdicts):
        yield "About", about
    yield from build_accepted_flaw_rows(plan)
    yield from build_prior_knowledge_rows(plan)
    yield "Decision", rule
    yield "Status", f"{_describe_statuses(context)} {_describe_registration(context)}"
    if context.run.kind == "run":
        yield "Evidence of date", describe_date_evidence(context)
    yield from build_anonymity_rows(context.lock)
    files = {file.path: bool(file.attachment) for file in context.code}
    attached = "plan, lock and trials"
    if files:
        attached = f"plan, lock, trials and {sum(files.values())} of {format_count(len(files), 'source file')}"
    yield (
        "Recompute",
        [code_span("hypotest verify verdict.pdf"), f" needs only this file: the {attached} are attached."],
    )


def _describe_comparison(result: ComparisonResult, comparison: Comparison) -> InlineText:
    """Describe a comparison: its label, its measure, the means of both sides, and its margin."""
    measures = format_list(dict.fromkeys(cell.measure for cell in comparison.cells), 3)
    details = [f"{measures} {sentences.format_side_means(result)}".rstrip()]
    uncertainty = result.uncertainty
    if uncertainty and uncertainty.seeds is None:  # With one run, all uncertainty comes from the examples.
        blocks = (
            f" in {uncertainty.n_blocks} blocks"
            if uncertainty.n_blocks < min(uncertainty.n_examples, DEFAULT_BLOCK_COUNT)
            else ""
        )
        details.append(f"one run, {format_count(uncertainty.n_examples, 'example')}{blocks}")
    return multiline(code_span(result.label), faint("; ".join([*details, *sentences.list_qualifiers(result)])))


def _describe_registration(context: ReportContext) -> str:
    """Say when the plan was locked, how often it was amended and piloted, and which registration it cites."""
    if context.run.kind == "pilot":
        return (
            f"This one, of {format_timestamp(context.run.time)}, locks nothing, "
            "and the study’s report will disclose it."
        )
    first, *amendments = context.lock.versions
    text = f"Locked {format_timestamp(first.time)} by the author’s clock"
    text += f", and amended {format_count(len(amendments), 'time')}." if amendments else ", never amended."
    if pilots := sum(run.kind == "pilot" for run in context.lock.runs):
        text += f" The author ran {format_count(pilots, 'pilot')}."
    if registration_link := context.byline.registration:
        cited = (
            f"a registration, whose link is {WITHHELD}"
            if registration_link == WITHHELD
            else f"the registration {registration_link}"
        )
        hashes = "a hash under Registration and amendments" if amendments else f"the hash {first.hash[:16]}"
        before = format_timestamp(context.first_run.time)
        text += f" The author cites {cited}; it should show {hashes}, and date from before {before}."
    return text


def _build_hypothesis_entry(
    result: HypothesisResult, claim: ResolvedHypothesis, analysis: AnalysisOptions, caveats: Sequence[str]
) -> ReportBlock:
    """Return one hypothesis's entry in the full table of the first page."""
    pairs = list(zip(result.comparisons, claim.comparisons, strict=True))
    remarks: list[InlineText] = []
    if len(pairs) > MAX_COMPARISON_ROWS:
        descriptions = {"refuted": "the one that fails most clearly", "invalid": "the first"}
        shown = descriptions.get(result.verdict, "the weakest")
        remarks.append([code_span("; ".join(result.predict)), f" makes {len(pairs)} comparisons. Shown is {shown}."])
        pairs = [pairs[result.deciding]]
    if result.clean:  # The models' accuracies without attack or corruption.
        remarks.append(f"Clean accuracy: {sentences.format_clean_accuracy(result, MAX_CLEAN_ACCURACIES)}.")
    if stopping_text := sentences.describe_stopping(result, claim.max_seeds):
        remarks.append(stopping_text)
    if result.verdict == "invalid":
        remarks.append(result.reasons[0])
    # The full table prints the status and "by construction" elsewhere in the row.
    caveat_text = "; ".join(text for text in caveats if text not in (result.status, "by construction"))
    return {
        "head": [strong(result.name), "  ", result.alternative, ["  ", caveat(caveat_text)] if caveat_text else ""],
        "rows": [
            [
                _describe_comparison(measured, planned),
                _build_strip(measured),
                sentences.format_highlighted_estimate(result, measured),
                format_sample_size(measured),
            ]
            for measured, planned in pairs
        ],
        "notes": remarks,
        "p": format_corrected_p(result, analysis),
        "verdict": multiline(verdict_badge(result.verdict), faint(result.status)),
    }


def _build_strip(result: ComparisonResult) -> InlineText:
    if result.estimate is None:
        return ""
    return AxisScale(get_required_axis_values(result), padding=0.15).build_comparison_strip(result)


def _build_withdrawn_entry(withdrawn: WithdrawnHypothesis, analysis: AnalysisOptions) -> ReportBlock:
    """Return the full table's entry for a hypothesis that was altered or dropped after results could be seen."""
    margin = f" with margin {format_number(withdrawn.margin)}" if withdrawn.margin else ""
    fate = "altered, in the plan or in its inputs" if withdrawn.fate == "altered" else withdrawn.fate
    explanation = f"{margin} was confirmatory. After its trials could be seen, it was {fate}. It counts as p = 1."
    remarks = []
    if withdrawn.registered:  # The verdict that it got while it was confirmatory.
        remarks.append(strong(f"{sentences.describe_registered_verdict(withdrawn.registered, analysis).capitalize()}."))
    return {
        "head": [strong(withdrawn.name), "  ", code_span("; ".join(withdrawn.predict)), explanation],
        "rows": [],
        "notes": remarks,
        "p": "",
        "verdict": multiline(verdict_badge(withdrawn.fate)),
    }


def build_anonymity_rows(lock: Lock) -> Iterator[tuple[InlineText, InlineText]]:
    """Yield a row that says what is withheld, if the lock is anonymized."""
    if lock.is_anonymous:
        yield "Anonymous", ANONYMITY_NOTICE


def build_prior_knowledge_rows(plan: Plan) -> Iterator[tuple[InlineText, InlineText]]:
    """Yield a row with what the author declares to have known beforehand, if the plan has `known`."""
    if plan.known:
        yield "Known before", plan.known


def build_accepted_flaw_rows(plan: Plan) -> Iterator[tuple[InlineText, InlineText]]:
    """Yield a row for each flaw that the plan accepts, naming the hypotheses that accept it."""
    for name, meaning in FLAW_DESCRIPTIONS.items():
        accepting = [
            hypothesis_name
            for hypothesis_name, hypothesis in plan.hypotheses.items()
            if name in plan.accepted_flaws(hypothesis)
        ]
        if accepting:
            scope = "all hypotheses" if len(accepting) == len(plan.hypotheses) else format_list(accepting, 6)
            yield "Accepted", [strong(name), f", for {scope}: {meaning}."]


def _describe_statuses(context: ReportContext) -> str:
    """Explain each status that occurs in the report."""
    used = {hypothesis.status for hypothesis in context.verdicts.hypotheses}
    if context.run.kind == "pilot":
        return "Exploratory: every verdict of a pilot is."
    meanings = context.wording.status_meanings
    return " ".join(f"{status.capitalize()}: {meaning}." for status, meaning in meanings.items() if status in used)
