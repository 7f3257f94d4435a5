"""Print the results of commands: registrations, verdicts, exports and verifications."""

from rich.console import Console
from rich.text import Text

from hypotest.analysis.effects import Effect
from hypotest.analysis.results import HypothesisResult, Verdicts
from hypotest.cli.console import make_console, print_warnings
from hypotest.reporting import claims, sentences
from hypotest.reporting.grouping import group_by
from hypotest.reporting.markup.inline import render_plain_text
from hypotest.reporting.numbers import format_effect, format_equation
from hypotest.spec.analysis import AnalysisOptions
from hypotest.spec.formatting import format_count, format_timestamp
from hypotest.study import Export, Registration, Result, Verification
from hypotest.study.verification import VerifiedTimestamp

_COLOURS = {"supported": "bold green", "refuted": "bold red", "inconclusive": "bold yellow", "invalid": "bold magenta"}
_MAX_COMPARISONS = 3
_MAX_REASONS = 4
_VERDICT_WIDTH = 14
_MAX_PROBLEMS = 8
_MAX_HYPOTHESIS_NOTES = 5
_STATUS_WIDTH = 14
_OUTCOME_WIDTH = 9
_STAGE_NAME_WIDTH = 13


def show_registration(registration: Registration) -> None:
    """Print the locked version, its changes, and the status of each hypothesis."""
    console = make_console()
    state = "Locked" if registration.is_new else "Already locked"
    console.print(f"{state} as version {registration.version} in {registration.lock} (hash {registration.hash[:16]}).")
    if registration.stamp:  # A description of the timestamp, if one was requested.
        console.print(registration.stamp)
    for change in registration.changes:
        console.print(f"  {change}")
    if registration.kept_runs:  # How many finished runs `amend --keep-runs` has kept.
        console.print(str(registration.kept_runs))
    for prediction in registration.predictions:
        console.print(prediction)
    statuses = registration.standing  # Whether each hypothesis is confirmatory, exploratory or retrospective.
    for name, status in statuses.status.items():
        console.print(f"{status:<{_STATUS_WIDTH}}{name}")
    for withdrawn in statuses.withdrawn:
        console.print(
            f"{'withdrawn':<{_STATUS_WIDTH}}{sentences.name_withdrawn(withdrawn)}: "
            f"the report still lists it. It {sentences.WITHDRAWAL_EFFECT_PHRASE}."
        )
    print_warnings(console, (*statuses.notes, *registration.warnings))
    if registration.pdf:
        console.print(f'Wrote {registration.pdf}. Once it is uploaded, cite it in the plan: "registration: LINK".')
    plan_precedes_results = not registration.kept_runs and "confirmatory" in statuses.status.values()
    if registration.is_new and not registration.stamp and plan_precedes_results:
        console.print("Commit and publish the lock before you run, as evidence that the plan came before the results.")


def show_result(result: Result) -> None:
    """Print the verdicts of a study, its warnings, and the path of its report."""
    console = make_console()
    _show_verdicts(console, result.verdicts)
    print_warnings(console, result.warnings)
    for path in result.attached_code:
        console.print(f"Attached to the report: {path}")
    if result.runs:  # How many runs were made, were reused and failed.
        retry_hint = " Repeat this command to retry the failed ones." if result.runs.failed else ""
        console.print(f"{result.runs}{retry_hint}")
    console.print(f"Report: {result.pdf}")


def show_export(export: Export) -> None:
    """Print the paths of the exported files."""
    console = make_console()
    print_warnings(console, export.warnings)
    console.print(f"LaTeX table: {export.latex}\nMarkdown summary: {export.markdown}")
    console.print(f"Table of results: {export.results_latex} and {export.results_markdown}")
    if export.figures:
        console.print(f"Figures, each as SVG and PDF: {len(export.figures) // 2} in {export.figures[0].parent}")


def show_verification(verification: Verification) -> None:
    """Print the outcome of each stage of a verification, the timestamps, and the overall conclusion."""
    console = make_console()
    if verification.verdicts:
        _show_verdicts(console, verification.verdicts)
        console.print()
    stages = verification.steps
    for stage in stages:
        outcome, style = ("DIFFERS", "bold red") if stage.problems else ("ok", "green")
        success_message = stage.success_message
        lines: list[str] = list(stage.problems[:_MAX_PROBLEMS]) or [success_message]
        n_omitted = len(stage.problems) - _MAX_PROBLEMS
        if n_omitted > 0:
            lines.append(f"... and {n_omitted:,} more.")
        console.print(
            Text.assemble(
                (f"{outcome:<{_OUTCOME_WIDTH}}", style),
                f"{stage.name:<{_STAGE_NAME_WIDTH}}",
                f"\n{'':{_OUTCOME_WIDTH + _STAGE_NAME_WIDTH}}".join(lines),
            )
        )
    for note in verification.notes:
        console.print(f"Note: {note}")
    for stamp in verification.timestamps:
        console.print(_describe_timestamp(stamp), style="" if stamp.is_trusted else "bold yellow")
    if verification.copy:  # The path of the regenerated report, if one was requested.
        console.print(
            "Wrote a clean copy of the report, recomputed by this release. It omits the supplementary statistical "
            f"models, which decide no verdict: {verification.copy}"
        )
    if not verification.passed:
        console.print("\nNot verified.", style="bold red")
        return
    if verification.outdated:  # The verdicts and statuses that this release would decide differently.
        conclusion = (
            "Outdated: the report was correct for the release that wrote it, but this release judges differently."
        )
        console.print(f"\n{conclusion} See the notes above.", style="bold red")
    if not verification.complete:  # It is complete only if the PDF looks identical to a regenerated one.
        explanation = "the verdicts follow from the plan and trials, but the pages could not be checked in full"
        console.print(f"\nChecked only in part: {explanation}.", style="bold yellow")
    elif not verification.outdated:
        console.print("\nVerified: the report follows from its plan and trials.", style="bold green")
    judged_stamps = [stamp for stamp in verification.timestamps if stamp.is_of_judged_version]
    # If the plan derives its seeds from a timestamp's signature (`gives_seeds`), only that timestamp dates the plan.
    relevant_stamps = [stamp for stamp in judged_stamps if stamp.gives_seeds] or judged_stamps
    is_dated = any(stamp.is_trusted and stamp.precedes_runs for stamp in relevant_stamps)
    unproven_fact = "that this plan was the only one tried" if is_dated else "when the plan was written"
    console.print(f"This does not show that the trials were really measured, or {unproven_fact}.")


def _describe_timestamp(stamp: VerifiedTimestamp) -> str:
    text = f"Version {stamp.version} was timestamped {format_timestamp(stamp.time)} by {stamp.authority}"
    if stamp.gives_seeds:
        text += " (the seeds follow from it)"
    if not stamp.precedes_runs:
        text += " (after trials had run)"
    if not stamp.is_of_judged_version:
        text += " (it was amended afterwards, so this does not date the version that was judged)"
    if stamp.is_trusted:
        return f"Trusted authority: {text}."
    return (
        f"Untrusted authority: {text}, but no trusted root certificate vouches for that name. Anyone can make such a "
        "timestamp, so it is no evidence of the date. If you got the authority's root certificate from the authority "
        "itself, pass it with --trust FILE."
    )


def _show_verdicts(console: Console, verdicts: Verdicts) -> None:
    console.print(f"\n{verdicts.title}\n", style="bold")
    for hypothesis in verdicts.hypotheses:
        _show_hypothesis(console, hypothesis, verdicts.analysis)
    for withdrawn in verdicts.withdrawn:
        explanation = sentences.describe_withdrawal(withdrawn, verdicts.analysis)
        console.print(f"{'withdrawn':<{_VERDICT_WIDTH}}{sentences.name_withdrawn(withdrawn)}: {explanation}")
    hypothesis_notes = list(dict.fromkeys(note for hypothesis in verdicts.hypotheses for note in hypothesis.warnings))
    first_of_each_kind = [group[0] for group in group_by(hypothesis_notes, lambda note: note.code)]
    shown_notes: list[str] = list(first_of_each_kind[:_MAX_HYPOTHESIS_NOTES])
    n_omitted = len(hypothesis_notes) - len(shown_notes)
    if n_omitted:
        shown_notes.append(f"The report has {format_count(n_omitted, 'more note')}.")
    for note in (*verdicts.warnings, *shown_notes):
        console.print(f"Note: {note}")
    controls = f" {sentences.summarize_controls(verdicts)}" if verdicts.controls else ""
    console.print(f"\n{sentences.summarize_verdicts(verdicts)}{controls}")


def _show_hypothesis(console: Console, hypothesis: HypothesisResult, analysis: AnalysisOptions) -> None:
    """Print a hypothesis's verdict, what it predicted, what was found, and why it is undecided if it is."""
    qualifiers: list[str] = [hypothesis.status]
    if hypothesis.by_construction:  # The trials cancel out, so no measurement could change the verdict.
        qualifiers.append("fixed by construction")
    # If a sign test decided the verdict, the caveat reads "about most seeds, not their mean".
    if majority_caveat := sentences.describe_majority_caveat(hypothesis):
        qualifiers.append(majority_caveat)
    qualifiers += [f"accepts {accepted_flaw}" for accepted_flaw in hypothesis.accepted]
    if p := sentences.format_corrected_p(hypothesis, analysis):
        p_label = "p" if analysis.correction == "none" else "corrected p"
        qualifiers.append(
            format_equation(p_label, p) + (" for the negation" if hypothesis.verdict == "refuted" else "")
        )
    console.print(
        Text.assemble(
            (f"{hypothesis.verdict:<{_VERDICT_WIDTH}}", _COLOURS[hypothesis.verdict]),
            (hypothesis.name, "bold"),
            f" ({', '.join(qualifiers)})",
        )
    )
    lines = []
    # An `Effect` presents a comparison's result in the form in which the report states it.
    effects = list(map(Effect, hypothesis.comparisons))
    if len(effects) > _MAX_COMPARISONS:
        effects = [claims.get_deciding_effect(hypothesis)]
        lines.append(f"This is {claims.describe_why_deciding(hypothesis)}.")
    for effect in effects:
        lines.append(f"Predicted: {render_plain_text(claims.describe_prediction(effect, analysis))}.")
        lines.append(f"Found:     {render_plain_text(claims.describe_finding_with_sample(effect, analysis))}.")
        if effect.is_measured:  # There is no estimate if a trial is missing.
            lines.append(f"Estimate:  {claims.name_estimate(effect)} = {format_effect(effect)}")
    # `example_looks` is set if the interim analyses (looks) add examples instead of seeds. If the test then stopped
    # before it had used all examples, say so. Each network has a single seed here, which is why `max_seeds` is 1.
    if hypothesis.example_looks and sentences.has_stopped_early(hypothesis, max_seeds=1):
        lines.append(sentences.describe_stopping(hypothesis, max_seeds=1))
    for line in (*lines, *hypothesis.reasons[:_MAX_REASONS]):
        console.print(" " * _VERDICT_WIDTH + line)
