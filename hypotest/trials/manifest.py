"""The manifest of a run: what its trials were measured on, and the hashes that detect changes to its tables.

These classes are stored as JSON, so the keys under which their fields are written are part of the file format.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from hypotest.plan.formats import CURRENT_FORMAT
from hypotest.spec.flaws import Flaw
from hypotest.spec.formatting import format_noun_list
from hypotest.spec.notes import Note
from hypotest.trials.stored_notes import StoredNote


class MissingTrial(NamedTuple):
    """A trial that has no value, with one or more sentences that explain why."""

    model: str
    condition: str
    measure: str
    seed: int
    cause: str


@dataclass(frozen=True, kw_only=True)
class ModelRecord:
    """The data and the weights of one model's networks.

    Attributes:
        data: The hash of the dataset.
        shape: The shape of one example.
        classes: The number of classes, or the vocabulary size for text.
        examples: The number of examples in each split, keyed by the split's full name including any selection.
        mean: The per-channel mean that was used to normalise the inputs.
        std: The per-channel standard deviation that was used to normalise the inputs.
        weights: The hash of the network's weights for each seed.
        revision: The commit, for a model from the Hugging Face Hub.
        noun: The word for one example. If it is empty, it is inferred from `shape`.
        guessing: For each split, the accuracy of always predicting its most frequent class.
        names: The class names in label order, if the dataset has any.
        notes: Descriptions of what was done to the data while it was read.
        cautions: Warnings about the network or its checkpoint.
    """

    data: str
    shape: tuple[int, ...]
    classes: int
    examples: dict[str, int]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    weights: dict[int, str]
    revision: str = ""
    noun: str = ""
    guessing: dict[str, float] = field(default_factory=dict)
    names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    cautions: tuple[StoredNote, ...] = ()

    @property
    def example_noun(self) -> str:
        """The word that reports use for one example, such as "image"."""
        return self.noun or ("image" if len(self.shape) == 3 else "example")


@dataclass(frozen=True, kw_only=True)
class TableRecord:
    """How the rows of a user's table of results were used.

    Attributes:
        files: The number of files that were read.
        rows: The total number of rows.
        filtered: The number of rows that the plan's `where` excluded.
        unplaced: The number of rows that identify no trial, because they lack a seed or a name.
        merged: The number of rows that were merged into others as repeats of the same trial.
        warnings: Warnings about the table.
    """

    files: int = 1
    rows: int
    filtered: int
    unplaced: int
    merged: int
    warnings: tuple[StoredNote, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """The metadata that is stored with a run's tables of trials.

    Attributes:
        format: The version of the stored files.
        run: The hash of the lock's entry for this run.
        expected: The planned trials, as (model, condition, measure, seeds).
        models: A record for each model, if the source is networks.
        table: A record of the table, if the results were read from one.
        flaws: The flaws that were found in the data, the networks or the table's file during the run.
        gaps: The missing trials whose cause is known, as (model, condition, measure, seed, cause).
        clustered: The cells in which some examples are copies of others. Copies count as one cluster.
        device: The device on which the run took place.
        versions: The versions of the libraries that were used.
        digest: The hash of the tables as the run wrote them.
        fingerprints: For each entry of `expected`, one checksum per seed, separated by spaces. If the
            tables are edited later, the checksums show which trials changed.
    """

    format: int = CURRENT_FORMAT
    run: str
    expected: tuple[tuple[str, str, str, tuple[int, ...]], ...]
    models: dict[str, ModelRecord] = field(default_factory=dict)
    table: TableRecord | None = None
    flaws: tuple[Flaw, ...] = ()
    gaps: tuple[tuple[str, str, str, int, str], ...] = ()
    clustered: tuple[tuple[str, str, str], ...] = ()
    device: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    digest: str = ""
    fingerprints: tuple[str, ...] = ()

    def cause_by_missing_trial(self) -> dict[tuple[str, str, str, int], str]:
        """Return the known cause of each missing trial, keyed by its model, condition, measure and seed."""
        return {(model, condition, measure, seed): cause for model, condition, measure, seed, cause in self.gaps}


def format_model_warnings(warnings_by_model: Mapping[str, Iterable[Note]]) -> list[Note]:
    """Prefix the warnings about each model with its name, merging a warning that several models share into one.

    Each warning keeps its code.
    """
    models_by_note: dict[Note, list[str]] = {}
    for model, notes in warnings_by_model.items():
        for note in notes:
            models_by_note.setdefault(note, []).append(f'"{model}"')
    return [
        Note(note.code, f"{format_noun_list('Model', models, 6)}: {note}") for note, models in models_by_note.items()
    ]
