"""The closing sections: the plan's history, what the verdicts do not show, and where the numbers came from."""

import itertools
from collections.abc import Iterator

from hypotest.plan.changes import changes
from hypotest.plan.lock import Run, Version
from hypotest.reporting.blocks import Block, Inline, bullets, code, facts, faint, heading, lines, paragraph, table
from hypotest.reporting.dossier import Dossier, moment
from hypotest.spec.errors import counted


def history_section(dossier: Dossier) -> Iterator[Block]:
    lock = dossier.lock
    numbers = {version.hash: number for number, version in enumerate(lock.versions, 1)}

    def event(entry: Version | Run) -> str:
        if isinstance(entry, Version):
            return (
                "Plan registered as version 1."
                if entry.kind == "register"
                else f"Amended to version {numbers[entry.hash]}."
            )
        return f"Trials started under version {numbers[entry.version]}."

    yield heading("Registration and amendments")
    rows: list[list[Inline]] = [[moment(entry.time), event(entry), code(entry.hash[:16])] for entry in lock.entries]
    yield table([("Time, by the author’s clock", 26), ("Event", 54), ("Hash", 20)], rows)
    for before, after in itertools.pairwise(lock.versions):
        ran = any(isinstance(entry, Run) for entry in lock.entries[: lock.entries.index(after)])
        yield heading(
            f"Version {numbers[after.hash]}", 2, aside=faint(f"{'after' if ran else 'before any'} trials had run")
        )
        yield paragraph("Reason given: ", after.reason)
        diff = [
            (sign, f"{sign} {change.place}: {value}")
            for change in changes(before.plan, after.plan)
            for sign, value in (("−", change.before), ("+", change.after))
            if value is not None
        ]
        yield {"kind": "diff", "body": diff}


def limits_section(dossier: Dossier) -> Iterator[Block]:
    scope = {
        "seed": "A verdict is about retraining on this training set, scored on this test set. It says nothing of other "
        "data, and networks that share one base or checkpoint support a claim about that network only.",
        "example": "A verdict is about this one network, on images like those of this test set, taken as independent. "
        "It does not show that another training run would behave alike.",
        "class": "A verdict is about this one network, with its classes taken as a sample of independent classes. "
        "It does not show that another training run would behave alike.",
    }
    yield heading("Scope and limits")
    yield bullets(
        [
            scope[dossier.verdicts.analysis.unit],
            "The frequentist and the Bayesian analysis share the data. Their agreement is no independent confirmation.",
            "The error rate is held at α for normal differences. Skewed ones raise it, to about 12% for exponential "
            "differences at α = 0.05: look at the plots.",
            "A verdict is about the prediction. Whether that captures the alternative as worded is for the reader to "
            "judge.",
            "Inconclusive is not evidence of no effect. Only a supported equivalence, or a refuted margin, is.",
        ]
    )


def provenance_section(dossier: Dossier) -> Iterator[Block]:
    manifest = dossier.measurements.manifest

    def versions(named: dict[str, str]) -> str:
        return ", ".join(f"{name} {version}" for name, version in named.items())

    rows: list[tuple[Inline, Inline]] = [
        ("Plan", code(dossier.lock.versions[-1].hash)),
        ("Trials", lines(code(dossier.measurements.digest), counted(len(dossier.measurements.trials), "trial"))),
    ]
    if dossier.run.commit:
        rows.append(("Git commit", code(dossier.run.commit)))
    for name, record in manifest.models.items():
        weights: list[Inline] = [
            [f"seed\u00a0{seed}\u00a0", code(digest[:12]), "  "] for seed, digest in record.weights.items()
        ]
        rows.append((code(name), lines(["data: ", code(record.data[:12])], ["weights: ", *weights])))
    if manifest.device:
        rows.append(("Measured on", f"{manifest.device}, with {versions(manifest.versions)}"))
    yield heading("Provenance")
    yield facts([*rows, ("Analysed with", versions(dossier.verdicts.versions))])
