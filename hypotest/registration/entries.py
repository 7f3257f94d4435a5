"""The entries of a lock: the versions of a plan, and the events that happened under each version.

Every entry has a `kind`, the `time` at which it was written and its own `hash`. In an event, `version` is the hash of
the `PlanVersion` under which the event happened. The key under which each field is stored in users' lock files cannot
change. docs/reference/file-formats.md gives the format.
"""

from dataclasses import dataclass, field
from typing import Literal, get_args, get_type_hints

from hypotest.plan.schema import Plan
from hypotest.registration.inputs import InputChange, KeptRuns, LockedInput, TableInventory
from hypotest.registration.user_code import CodeFile
from hypotest.spec.analysis import Verdict
from hypotest.spec.conditions.network_structure import ModuleInfo
from hypotest.spec.format_history import CURRENT_FORMAT, FormatFeatures, features_of
from hypotest.spec.options import stored_as


@dataclass(frozen=True, kw_only=True)
class PlanVersion:
    """The plan as it was when it was registered, amended or run as a pilot.

    A version of kind "draft" is the plan as a pilot ran it, with the pilot's seeds. A draft commits the author to
    nothing.
    """

    kind: Literal["register", "amend", "draft"]
    plan: Plan
    norm_layers_by_model: dict[str, tuple[str, ...]] = field(metadata=stored_as("layers"))
    """Each model's normalization layers, over which the plan's sweeps and glob patterns were expanded."""
    modules_by_model: dict[str, tuple[ModuleInfo, ...]] = field(default_factory=dict, metadata=stored_as("parts"))
    """Each model's modules, if the plan ablates any."""
    code_files: tuple[CodeFile, ...] = field(default=(), metadata=stored_as("code"))
    """The Python files that the plan names."""
    command_revisions: dict[str, str] = field(default_factory=dict, metadata=stored_as("revisions"))
    """For each model that has a command, the revision of its inputs."""
    inputs: tuple[LockedInput, ...] = ()
    """The inputs that no earlier entry lists, or that it lists with another hash."""
    input_changes: tuple[InputChange, ...] = ()
    """The changes to inputs since the previous version."""
    kept_runs: KeptRuns | None = None
    """Set if this amendment keeps finished runs although their inputs have changed."""
    snapshot: tuple[str, ...] | None = None
    """Salted hashes of the project's small files.

    If a later run reads one of these files, its hash shows whether it was edited after this version was locked.
    """
    hypotheses_run_by_other_plans: tuple[str, ...] = field(default=(), metadata=stored_as("seen_beside"))
    """The hypotheses whose trials had all been run already by another plan in the same folder."""
    locked_before_table: bool = field(default=False, metadata=stored_as("table_absent"))
    """Whether the plan reads a table of results, and no table had existed yet for this or any earlier version."""
    similar_table_digests: tuple[str, ...] = field(default=(), metadata=stored_as("other_tables"))
    """If the table was absent, the hashes of the files whose names are similar to the table's.

    If one of those files is later used as the table, its hash reveals that the results existed before the plan.
    """
    models_with_existing_weights: tuple[str, ...] | None = field(default=None, metadata=stored_as("checkpoints"))
    """The models whose weights existed already. It is None in format 1, which did not record this."""
    locked_without_data: bool = field(default=False, metadata=stored_as("unchecked"))
    """Whether data or checkpoints were missing, so that the first run has to validate the plan against them."""
    reason: str = ""
    """The author's reason for an amendment."""
    format: int = CURRENT_FORMAT
    time: str = ""
    hash: str = ""

    @property
    def format_features(self) -> FormatFeatures:
        """What the format in which this version was locked has or lacks."""
        return features_of(self.format)

    @property
    def all_revisions(self) -> list[str]:
        """The labels of the revisions of the plan's commands and Python files, without duplicates.

        A Python file's `revision_label` starts with the file's hash.
        """
        return list(
            dict.fromkeys([*self.command_revisions.values(), *(file.revision_label for file in self.code_files)])
        )


@dataclass(frozen=True, kw_only=True)
class ObservedInputsEntry:
    """Inputs that runs were observed to use after their version was locked."""

    kind: Literal["inputs"] = "inputs"
    version: str
    inputs: tuple[LockedInput, ...]
    time: str = ""
    hash: str = ""


@dataclass(frozen=True, kw_only=True)
class RecordedAttempt:
    """One start of a model's command for one seed."""

    name: str
    """A random identifier."""
    recipe_digest: str = field(metadata=stored_as("recipe"))
    """A hash of the requested work. Attempts with the same value are retries of the same run."""
    model: str
    seed: int
    failure: str = ""
    """How the command failed, as in "exited with status 1". It is empty after a success."""


@dataclass(frozen=True, kw_only=True)
class AttemptsEntry:
    """Attempts to run commands, copied from the store so that deleting the store cannot hide a retry."""

    kind: Literal["attempts"] = "attempts"
    version: str
    attempts: tuple[RecordedAttempt, ...]
    time: str = ""
    hash: str = ""


@dataclass(frozen=True, kw_only=True)
class InputDigests:
    """Hashes of the data and weights that one model read from files."""

    data: str
    weights: dict[int, str] = field(default_factory=dict)
    """The hash of the checkpoint of each seed."""
    auxiliary_data: dict[str, str] = field(default_factory=dict, metadata=stored_as("others"))
    """The hashes of the other data sets that the model's conditions use."""
    hub_config: str = field(default="", metadata=stored_as("settings"))
    """The hash of a transformers model's configuration."""
    all_text_columns: str = field(default="", metadata=stored_as("columns"))
    """For a data set of texts, the hash of all its columns. `data` covers only the examples and their labels."""
    initial_weights: str = field(default="", metadata=stored_as("start"))
    """The hash of the initial weights, if the user's function builds the network and hypotest trains it."""


@dataclass(frozen=True, kw_only=True)
class RunEntry:
    """A record of one call of `hypotest run`, which started trials or read them from a table."""

    kind: Literal["run", "pilot"]
    version: str
    inputs: dict[str, InputDigests] = field(default_factory=dict)
    """For each model, the hashes of the files that it read."""
    class_counts: dict[str, int] = field(default_factory=dict)
    """For each model, the number of classes in its data. Earlier releases did not record it."""
    table: TableInventory | None = None
    """What the table held, if the trials were read from one."""
    unrecorded_trials: tuple[tuple[str, str, str, int], ...] = field(default=(), metadata=stored_as("found"))
    """The trials that were already in the store, although no run in this lock had made them.

    Each is given as (model, condition, measure, seed). The author may have seen their results.
    """
    table_predates_lock: bool = field(default=False, metadata=stored_as("table_predates"))
    """Whether the table existed before the plan was locked, at another path than the one that the plan names."""
    follows_unrecorded_run: bool = field(default=False, metadata=stored_as("follows_another"))
    """Whether the output folder held the trials of a run that this lock does not record."""
    is_rerun: bool = False
    """Whether this run recomputes trials of an earlier run, whose store was deleted or is elsewhere."""
    output_folder: str | None = field(default=None, metadata=stored_as("out"))
    """The output folder, relative to the plan's folder. It is set only if the study runs the user's code."""
    commit: str | None = None
    """The first git commit whose lock file held this version of the plan, if there was one when the run started."""
    time: str = ""
    hash: str = ""


@dataclass(frozen=True, kw_only=True)
class TimestampEntry:
    """A timestamp authority's signature on the hash of a version."""

    kind: Literal["stamp"] = "stamp"
    version: str
    reply: str
    """The authority's RFC 3161 reply, in hexadecimal."""
    first_seed: int | None = None
    """The first seed, derived from the signature, if the plan takes its seeds from this timestamp."""
    time: str = ""
    hash: str = ""


@dataclass(frozen=True, kw_only=True)
class FailureEntry:
    """A record that the user's code failed, without being interrupted, before a run gave any result."""

    kind: Literal["failure"] = "failure"
    version: str
    run: str
    """The hash of the run's entry."""
    time: str = ""
    hash: str = ""


@dataclass(frozen=True, kw_only=True)
class MisnamingEntry:
    """A record that the plan has the wrong name for a column or file of results, such as "acc" for "accuracy".

    It is written only if the runs wrote exactly one column or file, so that the intended name is clear.
    """

    kind: Literal["misnaming"] = "misnaming"
    version: str
    subject: Literal["column", "file"]
    name_in_plan: str = field(metadata=stored_as("named"))
    name_in_results: str = field(metadata=stored_as("written"))
    time: str = ""
    hash: str = ""


@dataclass(frozen=True, kw_only=True)
class RecordedVerdict:
    """The verdict of one hypothesis, as the lock stores it."""

    name: str
    verdict: Verdict
    status: str
    n: int
    """The number of observations in the deciding comparison."""
    p_value: float | None
    """The corrected p-value that the report printed. An invalid verdict has none."""
    values_digest: str = field(metadata=stored_as("values"))
    """A hash of the values that were compared."""
    is_complete: bool
    """Whether every trial that the verdict needs was there."""


@dataclass(frozen=True, kw_only=True)
class VerdictsEntry:
    """The verdicts that one run's trials got when they were judged under one version."""

    kind: Literal["verdicts"] = "verdicts"
    version: str
    run: str
    """The hash of the run's entry."""
    verdicts: tuple[RecordedVerdict, ...]
    time: str = ""
    hash: str = ""


EventEntry = (
    RunEntry | ObservedInputsEntry | AttemptsEntry | TimestampEntry | FailureEntry | MisnamingEntry | VerdictsEntry
)
"""The entries that record what happened under a version."""
LockEntry = PlanVersion | EventEntry
ENTRY_CLASSES: dict[str, type[LockEntry]] = {
    kind: entry_class for entry_class in get_args(LockEntry) for kind in get_args(get_type_hints(entry_class)["kind"])
}
"""The class for each value of an entry's `kind` field."""
