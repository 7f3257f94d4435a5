"""The part of the first page that says how far to trust the verdicts, and how to check them."""

import re
from collections.abc import Iterator

from hypotest.plan.schema import WITHHELD, Plan
from hypotest.registration.changes import PlanChange
from hypotest.registration.lock import Lock
from hypotest.reporting.blocks import strong
from hypotest.reporting.context import ReportContext
from hypotest.reporting.decision_rule import describe_error_rate, describe_generalization
from hypotest.reporting.sections.date_evidence import describe_date_evidence
from hypotest.reporting.sections.history import find_changes_since_pilot
from hypotest.spec.flaws import FLAW_DESCRIPTIONS
from hypotest.spec.formatting import InlineText, code_span, format_count, format_list, format_number, format_timestamp

TRUST_HEADING = "How far to trust this"
ANONYMITY_NOTICE = (
    "This report withholds the authors, the paper whose claims are tested, links, commits, paths, commands, the text "
    "arguments of functions, and a table’s row filter."
)
MAX_PILOT_CHANGES = 8
"""How many of the plan's changes since the last pilot are listed."""
MAX_CONTROLS = 5
"""How many controls are stated."""
_MAX_QUOTED_VALUE_LENGTH = 24
_SECTIONS_THAT_DECIDE = ("hypotheses", "controls", "analysis")
"""The parts of a plan that say how results are judged. Changes to them are listed first."""

Row = tuple[InlineText, InlineText]


def list_trust_facts(context: ReportContext, rule: str) -> Iterator[Row]:
    """Yield the label and text of each fact. `rule` is the decision rule in one sentence."""
    plan = context.design.plan
    if context.run.kind == "pilot":
        time = format_timestamp(context.run.time)
        yield "Status", [strong("Exploratory. "), f"This is a pilot, run on {time}. The study’s report will list it."]
    else:
        yield "Status", [*_describe_statuses(context), _describe_registration(context)]
        yield "Evidence of date", describe_date_evidence(context)
        if pilots := _describe_pilots(context):
            yield "Pilot", pilots
    if plan.controls:
        yield "Controls", _describe_controls(plan)
    yield from build_prior_knowledge_rows(plan)
    yield from build_accepted_flaw_rows(plan)
    what_seeds_generalize_to = context.wording.scope_of_seeds  # Such as "new seeds, but on this test set only".
    if scopes := describe_generalization(context.verdicts, what_seeds_generalize_to):
        yield "Scope", scopes
    yield "Error rate", f"{rule} {describe_error_rate(context.verdicts)}"
    yield from build_anonymity_rows(context.lock)
    yield "Check it", _describe_verification(context)


def _describe_statuses(context: ReportContext) -> Iterator[InlineText]:
    """Explain each status that occurs in the report."""
    used = {hypothesis.status for hypothesis in context.verdicts}
    meanings = {"retrospective": "the author knew the result beforehand", **context.wording.status_meanings}
    for status in sorted(used):
        yield [strong(status.capitalize()), f" ({meanings[status]}). "]


def _describe_registration(context: ReportContext) -> str:
    """Say when the plan was locked, how often it was amended, and which registration it cites."""
    first_version, *amendments = context.lock.versions
    text = f"The plan was locked on {format_timestamp(first_version.time)} by the author’s clock, and "
    if amendments:
        timing = context.wording.describe_amendment_timing(context.lock, amendments[-1])
        text += (
            f"amended once, {timing}." if len(amendments) == 1 else f"amended {len(amendments)} times, last {timing}."
        )
    else:
        text += "never amended."
    if registration_link := context.byline.registration:
        # An anonymized lock has the placeholder `WITHHELD` in place of the link.
        cited = (
            f"a registration, whose link is {WITHHELD}"
            if registration_link == WITHHELD
            else f"the registration {registration_link}"
        )
        expected_hash_phrase = (
            "a hash listed under “Registration and amendments”" if amendments else f"the hash {first_version.hash[:16]}"
        )
        first_run_time = format_timestamp(context.first_run.time)
        text += (
            f" The author cites {cited}; it should show {expected_hash_phrase}, and date from before {first_run_time}."
        )
    return text


def _describe_pilots(context: ReportContext) -> str:
    """Say how many pilots ran, and what changed between the last one and the plan that is judged."""
    lock = context.lock
    pilots = [run for run in lock.runs if run.kind == "pilot"]
    if not pilots:
        return ""
    text = f"The author ran {format_count(len(pilots), 'pilot')}"
    period_phrase = "since" if len(pilots) == 1 else "since the last one"
    changes = find_changes_since_pilot(lock, lock.version_of(pilots[-1]), context.version)
    if not changes:
        return f"{text}, and has changed nothing but the seeds {period_phrase}."
    changes.sort(key=lambda change: change.where[0] not in _SECTIONS_THAT_DECIDE)
    if len(lock.versions) == 1 and lock.entries.index(pilots[-1]) < lock.entries.index(context.version):
        period_phrase += ", before the plan was locked"
    full_list_hint = " (all are under “Registration and amendments”)" if len(changes) > MAX_PILOT_CHANGES else ""
    change_list = format_list(map(_summarize_change, changes), MAX_PILOT_CHANGES)
    return f"{text}. Changed {period_phrase}: {change_list}{full_list_hint}."


def _describe_controls(plan: Plan) -> InlineText:
    """State what the first few controls require, as the plan writes it."""
    parts: list[InlineText] = []
    for name, control in list(plan.controls.items())[:MAX_CONTROLS]:
        margin = f" with margin {format_number(control.margin)}" if control.margin else ""
        measures_of_models = " of ".join(format_list(names, 2) for names in (control.measure, control.model) if names)
        formula = code_span("; ".join(control.predict))
        parts.append([f"{name}: ", formula, margin, f" ({measures_of_models}). " if measures_of_models else ". "])
    if len(plan.controls) > MAX_CONTROLS:
        parts.append(f"The section “Controls” has {len(plan.controls) - MAX_CONTROLS:,} more.")
    return parts


def _summarize_change(change: PlanChange) -> str:
    """Name a changed key of the plan, with its old and new value if both are short."""
    # A change to several entries lists them all, as in `models.{a, b, c}.seeds`. A long list is replaced by `*`.
    key = re.sub(r"\{.{30,}\}", "*", change.dotted_path)
    if change.before is None or change.after is None:
        return f"{key} ({'added' if change.before is None else 'removed'})"
    if max(len(change.before), len(change.after)) > _MAX_QUOTED_VALUE_LENGTH:
        return key
    return f"{key} (from “{change.before}” to “{change.after}”)"


def _describe_verification(context: ReportContext) -> InlineText:
    is_attached_by_path = {file.path: bool(file.attachment) for file in context.code}
    attached = "plan, lock and trials"
    if is_attached_by_path:
        n_attached = sum(is_attached_by_path.values())
        attached = f"plan, lock, trials and {n_attached} of {format_count(len(is_attached_by_path), 'source file')}"
    # The "full installation" is hypotest with torch, as opposed to the light one in tools/verifier.
    reproduction: InlineText = [
        "With the full installation, ",
        code_span("hypotest reproduce verdict.pdf"),
        " repeats the runs.",
    ]
    if context.design.plan.table:
        reproduction = [
            code_span("hypotest reproduce verdict.pdf --project FOLDER"),
            " checks the trials against the table.",
        ]
    return [
        "In a clone of hypotest’s repository, run ",
        code_span("pip install tools/verifier"),
        " (the “hypotest” on PyPI is unrelated). Then ",
        code_span("hypotest verify verdict.pdf"),
        f" recomputes every verdict from the {attached} attached to this file. ",
        reproduction,
    ]


def build_anonymity_rows(lock: Lock) -> Iterator[Row]:
    """Yield a row that says what is withheld, if the lock is anonymized."""
    if lock.is_anonymous:
        yield "Anonymous", ANONYMITY_NOTICE


def build_prior_knowledge_rows(plan: Plan) -> Iterator[Row]:
    """Yield a row with what the author declares to have known beforehand.

    The plan's key `known` holds a free text. On a hypothesis, `known` marks its result as already known.
    """
    texts = [plan.known] if plan.known else []
    if names := [name for name, hypothesis in plan.hypotheses.items() if hypothesis.known]:
        texts.append(f"The author already knew the result of {format_list(names, 6)}.")
    if texts:
        yield "Known before", " ".join(texts)


def build_accepted_flaw_rows(plan: Plan) -> Iterator[Row]:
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
