"""The first page: one row for each claim, and what a reader must know to trust the rows."""

from collections.abc import Iterator, Sequence

from hypotest.analysis.results import ComparisonResult, HypothesisResult
from hypotest.plan.design import Claim, Comparison
from hypotest.plan.schema import WITHHELD, Plan
from hypotest.registration.lock import Lock
from hypotest.registration.status import Withdrawn
from hypotest.reporting import notes, sentences
from hypotest.reporting.blocks import (
    Block,
    badge,
    caption,
    facts,
    faint,
    heading,
    lines,
    mark,
    paragraph,
    strong,
    title,
    warning,
)
from hypotest.reporting.context import Context
from hypotest.reporting.figures.forest import Scale, landmarks
from hypotest.reporting.numbers import size
from hypotest.reporting.rule import brief_rule, brief_scopes, decision_rule, scopes
from hypotest.reporting.sections.dating import date_evidence
from hypotest.reporting.sections.overview import by_verdict, corrected_p, overviews
from hypotest.reporting.sections.shares import shares
from hypotest.spec.analysis import Analysis
from hypotest.spec.blocks import BLOCKS
from hypotest.spec.flaws import MEANINGS
from hypotest.spec.wording import Inline, code, counted, listing, moment, named, plain

MOST_ROWS = 4
"""A claim with more comparisons than this shows only the deciding one on the first page."""
MOST_CLEAN = 6
MOST_WARNINGS = 3
"""The most notes on a first page that cannot hold everything."""
ANONYMOUS = (
    "Withheld are authors, links, commits, paths, commands, the texts given to functions, and a table’s row filter."
)
MOST_SHARES = 4
"""An entry with more shares than this has them in its own section alone."""


def summary(context: Context) -> list[Block]:
    """The first page takes the fullest of its forms that fits."""
    verdicts, design, analysis = context.verdicts, context.design, context.verdicts.analysis
    on_labels = {text for claim in design.claims for text in design.catalog.label_notes(claim.cells)}
    kinds = notes.kinds(notes.notes_on(verdicts, analysis, on_labels))
    marks = _marks(context, kinds)
    top = [
        *title(verdicts.title, context.byline.authors),
        paragraph(
            strong(sentences.tally(verdicts)), " ", sentences.controls(verdicts), sentences.registered_tally(verdicts)
        ),
    ]
    general = list(map(warning, verdicts.warnings))
    own = [notes.in_brief(kind, number) for number, kind in enumerate(kinds, 1)]
    foot = [
        *map(warning, design.catalog.label_notes(cell for claim in design.claims for cell in claim.cells)),
        *(block for name in verdicts.show for block in shares(name, context, MOST_SHARES)),
    ]
    foot, brief = ([*foot, facts(_facts(context, rule(analysis)))] for rule in (decision_rule, brief_rule))
    claims = [_claim(h, claim, analysis, marks[h.name]) for h, claim in zip(verdicts, design.claims, strict=True)]
    headings = ["Claim, as it was tested", "Against the margin", "Left − right [bounds]", "n", "Corrected p", "Verdict"]
    whole = {
        "kind": "claims",
        "headings": headings,
        "body": [*claims, *(_withdrawn(claim, analysis) for claim in verdicts.withdrawn)],
    }
    legend = "The bound in bold decides."
    legend += " A refuted claim has the p of its negation." * any(h.verdict == "refuted" for h in verdicts)
    strips = caption(f"A comparison holds if the bar between its bounds lies in the shaded range. {legend}")
    legend += " Of several comparisons, the deciding one is given." * any(h.comparisons[1:] for h in verdicts)
    legend += " An estimate at an early stop tends to be too large." * bool(analysis.looks)
    tables = list(overviews(verdicts, marks))
    told, later = [*general, *own][:MOST_WARNINGS], [*general, *own][MOST_WARNINGS:]
    more = f", and {counted(len(later), 'more note')}" if later else ""
    own = [warning(lines(*(box["body"] for box in own)))] if own else []
    forms = [
        [*top, *general, whole, strips, *own, *foot],
        *([*top, *general, table, caption(legend), *own, *end] for table in tables for end in (foot, brief)),
        [*top, *told, by_verdict(verdicts), caption(f"The table below has the numbers{more}."), *foot],
    ]
    rest = [heading("Every claim"), tables[0], caption(legend), *later]
    return [{"kind": "first page", "forms": forms, "rest": rest}]


def _marks(context: Context, kinds: list[list[notes.Note]]) -> dict[str, list[str]]:
    """What sets each hypothesis apart from the others, in a few words."""
    verdicts, scope = context.verdicts, brief_scopes(context.verdicts)
    is_mixed = len({h.status for h in verdicts}) > 1
    noted = [{note.hypothesis.name for note in kind} for kind in kinds]
    marks = {}
    for h in verdicts:
        numbers = [number for number, names in enumerate(noted, 1) if h.name in names]
        words = [
            h.status if is_mixed and h.status != "confirmatory" else "",
            f"about {scope[h.name]}" if scope[h.name] else "",
            "by construction" if h.by_construction else "",
            *(f"accepts {name}" for name in h.accepted),
            named("note", numbers) if numbers else "",
        ]
        marks[h.name] = list(filter(None, words))
    return marks


def _facts(context: Context, rule: str) -> Iterator[tuple[Inline, Inline]]:
    plan = context.design.plan
    yield "Study", context.wording.study_line(context)
    if about := scopes(context.verdicts):
        yield "About", about
    yield from acceptances(plan)
    yield from foreknowledge(plan)
    yield "Decision", rule
    yield "Status", f"{_status(context)} {_registration(context)}"
    if context.run.kind == "run":
        yield "Evidence of date", date_evidence(context)
    yield from anonymity(context.lock)
    files = {file.path: bool(file.attachment) for file in context.code}
    attached = "plan, lock and trials"
    if files:
        attached = f"plan, lock, trials and {sum(files.values())} of {counted(len(files), 'source file')}"
    yield "Recompute", [code("hypotest verify verdict.pdf"), f" needs only this file: the {attached} are attached."]


def outcome(context: Context) -> str:
    return f"{sentences.tally(context.verdicts)} {sentences.controls(context.verdicts)}"


def _tested(result: ComparisonResult, comparison: Comparison) -> Inline:
    """A comparison, with its measure, the levels of both sides and its margin."""
    measures = listing(dict.fromkeys(cell.measure for cell in comparison.cells), 3)
    told = [f"{measures} {sentences.levels(result)}".rstrip()]
    if (parts := result.uncertainty) and parts.seeds is None:
        blocks = f" in {parts.n_blocks} blocks" if parts.n_blocks < min(parts.n_examples, BLOCKS) else ""
        told.append(f"one run, {counted(parts.n_examples, 'example')}{blocks}")
    return lines(code(result.label), faint("; ".join([*told, *sentences.qualifiers(result)])))


def _registration(context: Context) -> str:
    if context.run.kind == "pilot":
        return f"This one, of {moment(context.run.time)}, locks nothing, and the study’s report will disclose it."
    first, *amendments = context.lock.versions
    text = f"Locked {moment(first.time)} by the author’s clock"
    text += f", and amended {counted(len(amendments), 'time')}." if amendments else ", never amended."
    if pilots := sum(run.kind == "pilot" for run in context.lock.runs):
        text += f" The author ran {counted(pilots, 'pilot')}."
    if link := context.byline.registration:
        cited = f"a registration, whose link is {WITHHELD}" if link == WITHHELD else f"the registration {link}"
        hashes = "a hash under Registration and amendments" if amendments else f"the hash {first.hash[:16]}"
        before = moment(context.first_run.time)
        text += f" The author cites {cited}; it should show {hashes}, and date from before {before}."
    return text


def _claim(result: HypothesisResult, claim: Claim, analysis: Analysis, marks: Sequence[str]) -> Block:
    pairs = list(zip(result.comparisons, claim.comparisons, strict=True))
    remarks: list[Inline] = []
    if len(pairs) > MOST_ROWS:
        role = {"refuted": "the one that fails most clearly", "invalid": "the first"}.get(result.verdict, "the weakest")
        remarks.append([code("; ".join(result.predict)), f" makes {len(pairs)} comparisons. Shown is {role}."])
        pairs = [pairs[result.deciding]]
    if result.clean:
        remarks.append(f"Clean accuracy: {sentences.clean(result, MOST_CLEAN)}.")
    if stop := sentences.stop(result, claim.budget):
        remarks.append(stop)
    if result.verdict == "invalid":
        remarks.append(result.reasons[0])
    marked = "; ".join(words for words in marks if words not in (result.status, "by construction"))
    return {
        "head": [strong(result.name), "  ", result.alternative, ["  ", mark(marked)] if marked else ""],
        "rows": [[_tested(c, own), _strip(c), sentences.marked_estimate(result, c), size(c)] for c, own in pairs],
        "notes": remarks,
        "p": corrected_p(result, analysis),
        "verdict": lines(badge(result.verdict), faint(result.status)),
    }


def _strip(result: ComparisonResult) -> Inline:
    if result.estimate is None:
        return ""
    return Scale(landmarks(result), room=0.15).comparison(result)


def _withdrawn(claim: Withdrawn, analysis: Analysis) -> Block:
    margin = f" with margin {plain(claim.margin)}" if claim.margin else ""
    fate = "altered, in the plan or in its inputs" if claim.fate == "altered" else claim.fate
    told = f"{margin} was confirmatory. After its trials could be seen, it was {fate}. It counts as p = 1."
    return {
        "head": [strong(claim.name), "  ", code("; ".join(claim.predict)), told],
        "rows": [],
        "notes": [strong(f"{sentences.registered(claim.registered, analysis).capitalize()}.")]
        if claim.registered
        else [],
        "p": "",
        "verdict": lines(badge(claim.fate)),
    }


def anonymity(lock: Lock) -> Iterator[tuple[Inline, Inline]]:
    if lock.is_anonymous:
        yield "Anonymous", ANONYMOUS


def foreknowledge(plan: Plan) -> Iterator[tuple[Inline, Inline]]:
    if plan.known:
        yield "Known before", plan.known


def acceptances(plan: Plan) -> Iterator[tuple[Inline, Inline]]:
    """A row for each flaw that the plan lets pass, with the hypotheses that it does so for."""
    for name, meaning in MEANINGS.items():
        whose = [title for title, hypothesis in plan.hypotheses.items() if name in plan.accepted(hypothesis)]
        if whose:
            scope = "all hypotheses" if len(whose) == len(plan.hypotheses) else listing(whose, 6)
            yield "Accepted", [strong(name), f", for {scope}: {meaning}."]


def _status(context: Context) -> str:
    used = {hypothesis.status for hypothesis in context.verdicts.hypotheses}
    if context.run.kind == "pilot":
        return "Exploratory: every verdict of a pilot is."
    meanings = context.wording.statuses
    return " ".join(f"{status.capitalize()}: {meaning}." for status, meaning in meanings.items() if status in used)
