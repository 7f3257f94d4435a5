"""The first page: one row for each claim, and what a reader must know to trust the rows."""

from collections.abc import Iterator

from hypotest.analysis.results import ComparisonResult, HypothesisResult
from hypotest.plan.design import Claim, Comparison, Design
from hypotest.plan.schema import WITHHELD, Plan
from hypotest.registration.lock import Lock
from hypotest.registration.status import Withdrawn
from hypotest.reporting import sentences
from hypotest.reporting.blocks import (
    Block,
    badge,
    caption,
    facts,
    faint,
    heading,
    lines,
    paragraph,
    strong,
    title,
    warning,
)
from hypotest.reporting.context import Context, commit_name, moment
from hypotest.reporting.figures.forest import Scale, landmarks
from hypotest.reporting.numbers import decimals_of, estimate, fixed, size
from hypotest.reporting.rule import decision_rule, scopes
from hypotest.reporting.sections.overview import overviews, rows_of
from hypotest.reporting.sections.shares import shares
from hypotest.spec.blocks import BLOCKS
from hypotest.spec.flaws import MEANINGS
from hypotest.spec.wording import Inline, code, counted, listing, plain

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
    """The first page takes the fullest of its forms that fits. After a shorter one, the whole table follows."""
    verdicts, design = context.verdicts, context.design
    claims = [_claim(result, claim, design) for result, claim in zip(verdicts.hypotheses, design.claims, strict=True)]
    headings = ["Claim, and the prediction as tested", "Against the margin", "Left − right [bounds]", "n", "Verdict"]
    whole = [
        {"kind": "claims", "headings": headings, "body": [*claims, *map(_withdrawn, verdicts.withdrawn)]},
        caption(
            "The diamond is the mean difference, and the bar ends at the bounds that decide. A comparison holds if the "
            "bar lies in the shaded range, and fails if it lies outside. The grey line is zero."
        ),
    ]
    top = [
        *title(verdicts.title, context.byline.authors),
        paragraph(strong(sentences.tally(verdicts)), " ", sentences.controls(verdicts)),
    ]
    warnings, later = list(map(warning, verdicts.warnings[:MOST_WARNINGS])), verdicts.warnings[MOST_WARNINGS:]
    recompute: Inline = [
        code("hypotest verify verdict.pdf"),
        " needs only this file: the plan, lock and trials are attached.",
    ]
    foot = [
        *(block for name in verdicts.show for block in shares(name, context, MOST_SHARES)),
        *map(warning, design.catalog.label_notes(cell for claim in design.claims for cell in claim.cells)),
        facts(
            [
                ("Study", context.wording.study_line(context)),
                *([("About", about)] if (about := scopes(verdicts)) else []),
                ("Decision", decision_rule(verdicts.analysis)),
                ("Status", _status(context)),
                *acceptances(design.plan),
                ("Registration", _registration(context)),
                *anonymity(context.lock),
                ("Recompute", recompute),
            ]
        ),
    ]
    others = f", and {counted(len(later), 'more note')}" if later else ""
    rows = list(rows_of(verdicts, {text for c in design.claims for text in design.catalog.label_notes(c.cells)}))
    marks = "† has a note, or holds by construction. " if any(row.has_caveat for row in rows) else ""
    if verdicts.analysis.looks:
        marks += "An estimate at an early stop tends to be too large. "
    if any(claim.comparisons[1:] for claim in design.claims):
        marks += "Of several comparisons, the numbers are the deciding one’s. "
    more = caption(f"{marks}The next page gives every claim in full, with its margin{others}.")
    forms = [
        [*top, *warnings, *map(warning, later), *whole, *foot],
        *([*top, *warnings, form, more, *foot] for form in overviews(rows)),
    ]
    return [{"kind": "first page", "forms": forms, "rest": [heading("Every claim"), *map(warning, later), *whole]}]


def outcome(context: Context) -> str:
    return f"{sentences.tally(context.verdicts)} {sentences.controls(context.verdicts)}"


def _tested(result: ComparisonResult, comparison: Comparison) -> Inline:
    """A comparison, with its measure, the levels of both sides and its margin."""
    notes = [listing(dict.fromkeys(cell.measure for cell in comparison.cells), 3)]
    if result.left.mean is not None and result.right.mean is not None:
        decimals = decimals_of(result)
        left, right = (
            plain(s.mean or 0) if s.constant else fixed(s.mean or 0, decimals or (3 if abs(s.mean or 0) < 100 else 0))
            for s in (result.left, result.right)
        )
        notes[0] += f" {left} against {right}"
    if (parts := result.uncertainty) and parts.seeds is None:
        blocks = f" in {parts.n_blocks} blocks" if parts.n_blocks < min(parts.n_examples, BLOCKS) else ""
        notes.append(f"one run, {counted(parts.n_examples, 'example')}{blocks}")
    notes += sentences.qualifiers(result)
    return lines(code(result.label), faint("; ".join(notes)))


def _registration(context: Context) -> str:
    if context.run.kind == "pilot":
        return f"A pilot of {moment(context.run.time)}. It locks nothing, and the study’s report will disclose it."
    first, *amendments = context.lock.versions
    text = f"Locked {moment(first.time)}"
    text += f" and amended {counted(len(amendments), 'time')}. " if amendments else ", never amended. "
    if pilots := sum(run.kind == "pilot" for run in context.lock.runs):
        text += f"The author ran {counted(pilots, 'pilot')} (see Registration and amendments). "
    text += "Times are by the author’s clock: a lock shows that plan and results belong together, not the plan’s age. "
    run = context.first_run
    event = context.wording.first_event
    if link := context.byline.registration:
        cited = f"a registration, whose link is {WITHHELD}" if link == WITHHELD else f"the registration {link}"
        hashes = "a hash under Registration and amendments" if amendments else f"the hash {first.hash[:16]}"
        text += f"The author cites {cited}; it should show {hashes}, and date from before {moment(run.time)}. "
        if not run.commit:
            return text.rstrip()
    if run.commit:
        held = f"version {context.lock.versions.index(context.lock.version_of(run)) + 1}" if amendments else "the lock"
        return f"{text}Git commit {commit_name(run.commit)} held {held} when {event}; check when it was published."
    return f"{text}There is no outside evidence of the date: no git commit held the lock when {event}."


def _claim(result: HypothesisResult, claim: Claim, design: Design) -> Block:
    pairs = list(zip(result.comparisons, claim.comparisons, strict=True))
    notes: list[Inline] = []
    if len(pairs) > MOST_ROWS:
        role = {"refuted": "the one that fails most clearly", "invalid": "the first"}.get(result.verdict, "the weakest")
        notes.append([code("; ".join(result.predict)), f" makes {len(pairs)} comparisons. Shown is {role}."])
        pairs = [pairs[result.deciding]]
    if result.clean:
        notes.append(f"Clean accuracy: {sentences.clean(result, MOST_CLEAN)}.")
    if stop := sentences.stop(result, claim.budget):
        notes.append(stop)
    if result.verdict == "invalid":
        notes.append(result.reasons[0])
    if flags := _flags(result, design.catalog.label_notes(claim.cells)):
        notes.append(f"Read its section for {' and '.join(flags)}.")
    return {
        "head": [strong(result.name), "  ", result.alternative],
        "rows": [[_tested(c, comparison), _strip(c), estimate(c), size(c)] for c, comparison in pairs],
        "notes": notes,
        "verdict": lines(badge(result.verdict), faint(result.status)),
    }


def _flags(result: HypothesisResult, on_this_page: list[str]) -> list[str]:
    others = len(set(result.warnings) - set(on_this_page))
    flags = [counted(others, "note")] if others else []
    if any(c.leave_one_out for c in result.comparisons):
        flags.append("the data points without which the verdict changes")
    if any(fit and fit.disagrees for fit in (*(c.robust for c in result.comparisons), *result.hierarchical)):
        flags.append("a second model that disagrees")
    return flags


def _strip(result: ComparisonResult) -> Inline:
    if result.estimate is None:
        return ""
    return Scale(landmarks(result), room=0.15).comparison(result)


def _withdrawn(claim: Withdrawn) -> Block:
    margin = f" with margin {plain(claim.margin)}" if claim.margin else ""
    fate = "altered, in the plan or in its inputs" if claim.fate == "altered" else claim.fate
    told = f"{margin} was confirmatory. After its trials could be seen, it was {fate}. It counts as p = 1."
    return {
        "head": [strong(claim.name), "  ", code("; ".join(claim.predict)), told],
        "rows": [],
        "notes": [],
        "verdict": lines(badge(claim.fate)),
    }


def anonymity(lock: Lock) -> Iterator[tuple[Inline, Inline]]:
    if lock.is_anonymous:
        yield "Anonymous", ANONYMOUS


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
