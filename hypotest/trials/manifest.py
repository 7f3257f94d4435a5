"""The manifest of a study's trials: the data and weights that they used, and hashes that reveal later edits to them.

In this module, a run is one call of `hypotest run`.

These classes are stored as JSON, so the keys under which their fields are written are part of the file format.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from hypotest.spec.flaws import Flaw
from hypotest.spec.format_history import CURRENT_FORMAT
from hypotest.spec.formatting import format_noun_list
from hypotest.spec.notes import Note
from hypotest.spec.options import stored_as
from hypotest.trials.stored_notes import StoredNote
from hypotest.trials.swept_tokens import SweptTokens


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
        data_digest: The hash of the dataset.
        example_shape: The shape of one example.
        n_classes: The number of classes, the vocabulary size for text, or the number of targets of a regression.
        example_counts: The number of examples in each split, keyed by its canonical name.
        mean: The per-channel mean that was used to normalise the inputs.
        std: The per-channel standard deviation that was used to normalise the inputs.
        weight_digests: The hash of the network's weights for each seed.
        hub_commit: The commit, for a model from the Hugging Face Hub.
        explicit_example_noun: The word for one example. If it is empty, it is inferred from `example_shape`.
        majority_class_accuracy: For each split, the accuracy of always predicting its most frequent class.
        class_names: The class names in label order, if the dataset has any.
        data_notes: Descriptions of what was done to the data while it was read.
        network_warnings: Warnings about the network or its checkpoint.
        swept_tokens: For each sweep over token positions, the token at each position. The report uses them as axis
            labels when it plots the sweep.
    """

    data_digest: str = field(metadata=stored_as("data"))
    example_shape: tuple[int, ...] = field(metadata=stored_as("shape"))
    n_classes: int = field(metadata=stored_as("classes"))
    example_counts: dict[str, int] = field(metadata=stored_as("examples"))
    mean: tuple[float, ...]
    std: tuple[float, ...]
    weight_digests: dict[int, str] = field(metadata=stored_as("weights"))
    hub_commit: str = field(default="", metadata=stored_as("revision"))
    explicit_example_noun: str = field(default="", metadata=stored_as("noun"))
    majority_class_accuracy: dict[str, float] = field(default_factory=dict, metadata=stored_as("guessing"))
    class_names: tuple[str, ...] = field(default=(), metadata=stored_as("names"))
    data_notes: tuple[str, ...] = field(default=(), metadata=stored_as("notes"))
    network_warnings: tuple[StoredNote, ...] = field(default=(), metadata=stored_as("cautions"))
    swept_tokens: tuple[SweptTokens, ...] = ()

    @property
    def example_noun(self) -> str:
        """The word that reports use for one example, such as "image"."""
        return self.explicit_example_noun or ("image" if len(self.example_shape) == 3 else "example")


@dataclass(frozen=True, kw_only=True)
class TableRecord:
    """How the rows of a user's table of results were used.

    Attributes:
        n_files: The number of files that were read.
        n_rows: The total number of rows.
        n_filtered_rows: The number of rows that the plan's `where` excluded.
        n_unlabelled_rows: The number of rows that identify no trial, because they lack a seed or a name.
        n_merged_rows: The number of rows that were merged into others as repeats of the same trial.
        warnings: Warnings about the table.
    """

    n_files: int = field(default=1, metadata=stored_as("files"))
    n_rows: int = field(metadata=stored_as("rows"))
    n_filtered_rows: int = field(metadata=stored_as("filtered"))
    n_unlabelled_rows: int = field(metadata=stored_as("unplaced"))
    n_merged_rows: int = field(metadata=stored_as("merged"))
    warnings: tuple[StoredNote, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """The metadata that is stored beside the Parquet tables that hold a run's trials.

    Attributes:
        format: The version of the stored files.
        run_entry_hash: The hash of the lock's entry for this run.
        expected_trials: The planned trials, as (model, condition, measure, seeds).
        models: A record for each model, if the source is networks.
        table: A record of the user's table of results, if that is the source.
        flaws: The flaws that were found in the data, the networks or the table's file during the run.
        missing_trials: The missing trials whose cause is known, as (model, condition, measure, seed, cause).
        cells_with_duplicates: The cells in which some examples are copies of others. Copies count as one cluster.
        device: The device on which the run took place.
        versions: The versions of the libraries that were used.
        digest: The hash of the Parquet tables as the run wrote them.
        trial_checksums: For each entry of `expected_trials`, one checksum per seed, separated by spaces. If the
            tables are edited later, the checksums show which trials changed.
    """

    format: int = CURRENT_FORMAT
    run_entry_hash: str = field(metadata=stored_as("run"))
    expected_trials: tuple[tuple[str, str, str, tuple[int, ...]], ...] = field(metadata=stored_as("expected"))
    models: dict[str, ModelRecord] = field(default_factory=dict)
    table: TableRecord | None = None
    flaws: tuple[Flaw, ...] = ()
    missing_trials: tuple[tuple[str, str, str, int, str], ...] = field(default=(), metadata=stored_as("gaps"))
    cells_with_duplicates: tuple[tuple[str, str, str], ...] = field(default=(), metadata=stored_as("clustered"))
    device: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    digest: str = ""
    trial_checksums: tuple[str, ...] = field(default=(), metadata=stored_as("fingerprints"))

    def cause_by_missing_trial(self) -> dict[tuple[str, str, str, int], str]:
        """Return the known cause of each missing trial, keyed by its model, condition, measure and seed."""
        return {
            (model, condition, measure, seed): cause for model, condition, measure, seed, cause in self.missing_trials
        }


def format_model_warnings(warnings_by_model: Mapping[str, Iterable[Note]]) -> list[Note]:
    """Prefix the warnings about each model with its name, merging a warning that several models share into one.

    Each warning keeps its code.
    """
    models_by_note: dict[Note, list[str]] = {}
    for model, notes in warnings_by_model.items():
        for note in notes:
            models_by_note.setdefault(note, []).append(f'"{model}"')
    return [
        Note(note.code, f"{format_noun_list('Model', models, max_items=6)}: {note}")
        for note, models in models_by_note.items()
    ]
