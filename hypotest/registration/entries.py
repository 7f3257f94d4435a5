"""The entries of a lock: the versions of a plan, and the events under each. docs/registration.md gives the format."""

from dataclasses import dataclass, field
from typing import Literal, get_args, get_type_hints

from hypotest.plan.formats import FORMAT
from hypotest.plan.schema import Plan
from hypotest.registration.code import CodeFile
from hypotest.registration.inputs import Input, InputChange, KeptRuns
from hypotest.registration.inventory import Inventory
from hypotest.spec.analysis import Verdict
from hypotest.spec.conditions.anatomy import Part


@dataclass(frozen=True, kw_only=True)
class Version:
    """The plan as it stood at one time, with the layer names that its sweeps and globs ran over.

    A draft is the plan as a pilot ran it, on the pilot's seeds. It locks nothing.
    """

    kind: Literal["register", "amend", "draft"]
    plan: Plan
    layers: dict[str, tuple[str, ...]]
    parts: dict[str, tuple[Part, ...]] = field(default_factory=dict)
    """Each model's modules, if the plan ablates any."""
    code: tuple[CodeFile, ...] = ()
    revisions: dict[str, str] = field(default_factory=dict)
    """For each model that has a command, the revision of its inputs."""
    inputs: tuple[Input, ...] = ()
    """The inputs that earlier entries do not have, or have with other digests."""
    input_changes: tuple[InputChange, ...] = ()
    kept_runs: KeptRuns | None = None
    snapshot: tuple[str, ...] | None = None
    """Opaque digests of the project's small files. They cover the code before any run has shown what it reads."""
    seen_beside: tuple[str, ...] = ()
    """The hypotheses all of whose trials another lock in the same folder had seen by then."""
    table_absent: bool = False
    """The plan names an outside table, and neither that file nor an earlier version's existed yet."""
    other_tables: tuple[str, ...] = ()
    """Digests of the files with similar names that lay where that table was expected."""
    checkpoints: tuple[str, ...] | None = None
    """The models whose weights existed already. Format 1 does not say."""
    unchecked: bool = False
    """Data or checkpoints were missing, so the first run has to look the plan over."""
    reason: str = ""
    format: int = FORMAT
    time: str = ""
    hash: str = ""

    @property
    def all_revisions(self) -> list[str]:
        """The revisions of its commands and of its Python files."""
        return list(dict.fromkeys([*self.revisions.values(), *(file.full_revision for file in self.code)]))


@dataclass(frozen=True, kw_only=True)
class Observation:
    """Inputs that runs were seen to use after the version whose hash is `version` was locked."""

    kind: Literal["inputs"] = "inputs"
    version: str
    inputs: tuple[Input, ...]
    time: str = ""
    hash: str = ""


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One start of a model's command. Those with the same `recipe` were asked to do the same."""

    name: str
    recipe: str
    model: str
    seed: int
    failure: str = ""
    """How it ended, as in "exited with status 1", unless that was well."""


@dataclass(frozen=True, kw_only=True)
class Attempts:
    """The starts of commands that a run under `version` came to know of. They stay, whatever is deleted."""

    kind: Literal["attempts"] = "attempts"
    version: str
    attempts: tuple[Attempt, ...]
    time: str = ""
    hash: str = ""


@dataclass(frozen=True, kw_only=True)
class InputDigests:
    """Digests of what one model read from files."""

    data: str
    weights: dict[int, str] = field(default_factory=dict)
    others: dict[str, str] = field(default_factory=dict)
    """The digests of the other data sets that its conditions draw from, under the keys of `other_data`."""
    settings: str = ""
    """The digest of a transformers model's configuration."""
    columns: str = ""
    """The digest of all columns of a table of texts. `data` has only the examples and their labels."""
    start: str = ""
    """The digest of the initial weights that the user's function gives the network, where it is trained here."""


@dataclass(frozen=True, kw_only=True)
class Run:
    """Trials were started, or read from a table, under the version whose hash is `version`."""

    kind: Literal["run", "pilot"]
    version: str
    inputs: dict[str, InputDigests] = field(default_factory=dict)
    table: Inventory | None = None
    found: tuple[tuple[str, str, str, int], ...] = ()
    """Trials (model, condition, measure, seed) that were already stored, though this lock knows no run of them."""
    table_predates: bool = False
    """The table was absent from its path when the plan was locked, but had been written by then."""
    follows_another: bool = False
    """Its folder held the trials of a run that this lock does not record."""
    is_rerun: bool = False
    """An earlier run had started, and this one did not find its store."""
    out: str | None = None
    """The folder of its trials, as a path from the plan's folder, if the study runs the user's code."""
    commit: str | None = None
    """The git commit that already held the version."""
    time: str = ""
    hash: str = ""


@dataclass(frozen=True, kw_only=True)
class Stamp:
    """A timestamp authority's signed reply for the version whose hash is `version`, in hexadecimal."""

    kind: Literal["stamp"] = "stamp"
    version: str
    reply: str
    first_seed: int | None = None
    """What the signature gives, if this stamp draws the plan's seeds."""
    time: str = ""
    hash: str = ""


@dataclass(frozen=True, kw_only=True)
class Failure:
    """The run whose hash is `run` gave no result at all, because the user's code failed by itself."""

    kind: Literal["failure"] = "failure"
    version: str
    run: str
    time: str = ""
    hash: str = ""


@dataclass(frozen=True, kw_only=True)
class Misnaming:
    """The version names a column or a file of results that the runs did not write, and they wrote only one."""

    kind: Literal["misnaming"] = "misnaming"
    version: str
    subject: Literal["column", "file"]
    named: str
    written: str
    time: str = ""
    hash: str = ""


@dataclass(frozen=True, kw_only=True)
class RecordedVerdict:
    name: str
    verdict: Verdict
    status: str
    n: int
    p_value: float | None
    """The corrected p-value that the report printed. An invalid verdict has none."""
    values: str
    """A digest of the values that were compared."""
    is_complete: bool
    """Whether every trial that the verdict needs was there."""


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """The verdicts that the trials of the run whose hash is `run` got under the version whose hash is `version`."""

    kind: Literal["verdicts"] = "verdicts"
    version: str
    run: str
    verdicts: tuple[RecordedVerdict, ...]
    time: str = ""
    hash: str = ""


Event = Run | Observation | Attempts | Stamp | Failure | Misnaming | Outcome
"""The entries that tell what happened under a version."""
LockEntry = Version | Event
ENTRY_CLASSES: dict[str, type[LockEntry]] = {
    kind: entry for entry in get_args(LockEntry) for kind in get_args(get_type_hints(entry)["kind"])
}
