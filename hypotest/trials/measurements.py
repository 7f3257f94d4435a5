"""The tables of a study's measurements, and how they are saved to and loaded from trials/NAME/.

There are up to four Parquet tables and a JSON manifest. The manifest holds a hash of the tables, so that the analysis
can detect edits that were made after the run. In this module, a run is one call of `hypotest run`.
"""

import dataclasses
import hashlib
import io
import json
import zlib
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from hypotest.files import write_all_atomically
from hypotest.plan.catalog import Cell
from hypotest.plan.schema import get_type_adapter
from hypotest.registration.workspace import TRIAL_FILES
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw
from hypotest.spec.format_history import CURRENT_FORMAT
from hypotest.spec.notes import Note
from hypotest.trials.manifest import Manifest, format_model_warnings
from hypotest.trials.migration import migrate_manifest
from hypotest.trials.parquet import read_parquet

CELL_COLUMNS = ["model", "condition", "measure"]
TRIAL_COLUMNS = [*CELL_COLUMNS, "seed"]
TRIALS_SCHEMA = pl.Schema(
    {"model": pl.String, "seed": pl.Int64, "condition": pl.String, "measure": pl.String, "value": pl.Float64}
)
EXAMPLES_SCHEMA = pl.Schema({**TRIALS_SCHEMA, "example": pl.Int64(), "label": pl.Int64()})
DETAILS_SCHEMA = pl.Schema({**TRIALS_SCHEMA, "part": pl.String(), "index": pl.Int64()})
BLOCK_SUMS_SCHEMA = pl.Schema({**TRIALS_SCHEMA, "block": pl.Int64(), "size": pl.Int64()})
# The details table holds several types of value, which its "part" column tells apart: the mean score of one class, sums
# over one confidence bin of a reliability diagram, and how far a condition moves one layer's running statistics (their
# drift). "index" is the number of that class, bin or layer. "part" can also be a name from `spec.trial_diagnostics`.
CLASS_MEAN_DETAIL = "class"
CONFIDENCE_BIN_DETAILS = ("bin_images", "bin_confidence", "bin_correct")
"""A bin's number of examples, the sum of their confidences, and how many of them are classified correctly."""
LAYER_DRIFT_DETAIL = "layer"
MANIFEST_FILE, *_TABLE_FILES = TRIAL_FILES
_SCHEMA_BY_FILE = dict(
    zip(_TABLE_FILES, (TRIALS_SCHEMA, EXAMPLES_SCHEMA, DETAILS_SCHEMA, BLOCK_SUMS_SCHEMA), strict=True)
)
_HASH_CHUNK_ROWS = 500_000
_RUN_AGAIN_REMEDY = (
    'Run "hypotest run" on the plan again, with the same --out if you gave one. It reuses all finished work.'
)


def format_trial_name(row: Mapping[str, Any]) -> str:
    """Return the name by which messages refer to the trial in a table row, including its example if it has one."""
    example = f' on the example "{row["example"]}"' if row.get("example") else ""
    return Cell(*(row[key] for key in CELL_COLUMNS)).describe_trial(row["seed"]) + example


def unique_cells(rows: pl.DataFrame) -> tuple[Cell, ...]:
    """Return the distinct cells of a table, in sorted order."""
    return tuple(Cell(*row) for row in sorted(rows.select(CELL_COLUMNS).unique().iter_rows()))


@dataclass(frozen=True, eq=False)
class Measurements:
    """Everything that a run measured.

    Attributes:
        trials: One value for each cell and seed.
        example_scores: One score per example, if the plan's statistical test needs them.
        manifest: The run's metadata and hashes.
        details: Values by class, bin or layer for figures, and diagnostics about robustness and user-defined functions.
        block_sums: The number of examples and the sum of their scores in each block. Under test-time adaptation,
            the examples of a batch depend on each other. There is then a further set of blocks, which keep each batch
            together. For a batch size of n, these are numbered from n * `DEFAULT_BLOCK_COUNT`, so that their numbers
            differ from those of the ordinary blocks.
    """

    trials: pl.DataFrame
    example_scores: pl.DataFrame | None
    manifest: Manifest
    details: pl.DataFrame | None = None
    block_sums: pl.DataFrame | None = None

    @property
    def _tables(self) -> dict[str, pl.DataFrame]:
        """The tables that are present, by file name."""
        named_tables = zip(
            _SCHEMA_BY_FILE, (self.trials, self.example_scores, self.details, self.block_sums), strict=True
        )
        return {name: table for name, table in named_tables if table is not None}

    @cached_property
    def digest(self) -> str:
        """The SHA-256 hash of the tables' rows, which does not depend on row order or Parquet encoding."""
        digest = hashlib.sha256()
        for table in self._tables.values():
            table = table.sort(table.columns)
            for start in range(0, max(1, len(table)), _HASH_CHUNK_ROWS):
                keys = table.slice(start, _HASH_CHUNK_ROWS).drop("value")
                digest.update(keys.write_csv(include_header=start == 0).encode())
            # Every NaN and null becomes the same NaN, so that their bit patterns do not affect the hash.
            digest.update(table["value"].fill_nan(None).fill_null(float("nan")).to_numpy().astype("<f8").tobytes())
        return digest.hexdigest()

    @property
    def is_intact(self) -> bool:
        """Whether the tables still match the hash in the manifest."""
        return self.digest == self.manifest.digest

    def with_hashes(self) -> "Measurements":
        """Return a copy whose manifest records the hash and the per-trial checksums of the current tables."""
        manifest = dataclasses.replace(
            self.manifest, digest=self.digest, trial_checksums=self._compute_trial_checksums()
        )
        return dataclasses.replace(self, manifest=manifest)

    def with_flaws(self, flaws: Iterable[Flaw]) -> "Measurements":
        """Return a copy with the given flaws added to the manifest, skipping any that it already has."""

        def flaw_identity(flaw: Flaw) -> Hashable:
            """Return the fields that decide which verdicts the flaw invalidates, and how a plan can accept it.

            Two flaws are the same if these agree. The wording is left out, because it differs between releases.
            """
            # `accept_name` is the name under which a plan's `accept` lists the flaw.
            # `cells_with_same_bias` are cells that the flaw inflates as much as the flawed ones, so that a difference
            # between the two is still valid.
            return flaw.accept_name, flaw.cells, flaw.hypotheses, flaw.only_inflates_scores, flaw.cells_with_same_bias

        recorded = {flaw_identity(flaw) for flaw in self.manifest.flaws}
        new_flaws = (flaw for flaw in flaws if flaw_identity(flaw) not in recorded)
        return dataclasses.replace(
            self, manifest=dataclasses.replace(self.manifest, flaws=(*self.manifest.flaws, *new_flaws))
        )

    def warnings(self) -> list[Note]:
        """Return the manifest's warnings about the source table and the models."""
        warnings = list(self.manifest.table.warnings) if self.manifest.table else []
        warnings += format_model_warnings(
            {name: record.network_warnings for name, record in self.manifest.models.items()}
        )
        return warnings

    def altered_trials(self) -> list[str]:
        """Return the names of the trials that were changed, removed or added since the run."""
        expected = self.manifest.expected_trials  # One tuple (model, condition, measure, seeds) for each planned cell.
        altered = []
        checksums_by_cell = zip(expected, self.manifest.trial_checksums, self._compute_trial_checksums(), strict=False)
        for (model, condition, measure, seeds), recorded, current in checksums_by_cell:
            for seed, before, after in zip(seeds, recorded.split(), current.split(), strict=False):
                if before != after:
                    altered.append(Cell(model, condition, measure).describe_trial(seed))
        planned = {(*cell, seed) for *cell, seeds in expected for seed in seeds}
        for model, condition, measure, seed in self.trials.select(*CELL_COLUMNS, "seed").iter_rows():
            if (model, condition, measure, seed) not in planned:
                altered.append(Cell(model, condition, measure).describe_trial(seed))
        return altered

    def _compute_trial_checksums(self) -> tuple[str, ...]:
        """Return a CRC-32 of each planned trial's value, scores and block sums.

        There is one string for each cell, in which the checksums of its seeds are separated by spaces.
        """
        values = {tuple(trial): [value] for *trial, value in self.trials.select(*TRIAL_COLUMNS, "value").iter_rows()}
        if self.example_scores is not None:
            for key, rows in (
                self.example_scores.sort("example").partition_by(*CELL_COLUMNS, "seed", as_dict=True).items()
            ):
                values.setdefault(key, []).append(rows["value"].to_list())
        if self.block_sums is not None:
            sums = self.block_sums.sort("block").group_by(TRIAL_COLUMNS).agg("value", "size")
            for *trial, block_sums, block_sizes in sums.iter_rows():
                values.setdefault(tuple(trial), []).append((block_sums, block_sizes))
        return tuple(
            " ".join(f"{zlib.crc32(repr(values.get((*cell, seed))).encode()):08x}" for seed in seeds)
            for *cell, seeds in self.manifest.expected_trials
        )

    def to_files(self) -> dict[str, bytes]:
        """Return the content of each file by name. The manifest comes last, because it holds the others' hash."""
        contents = {}
        for name, table in self._tables.items():
            buffer = io.BytesIO()
            table.write_parquet(buffer)
            contents[name] = buffer.getvalue()
        manifest = get_type_adapter(Manifest).dump_python(self.manifest, mode="json", by_alias=True)
        return contents | {MANIFEST_FILE: f"{json.dumps(manifest, indent=1)}\n".encode()}

    @classmethod
    def from_files(cls, files: dict[str, bytes], folder: Path) -> "Measurements":
        """Parse the output of `to_files`. `folder` is used only in error messages.

        Raises:
            InputError: If a file is missing or damaged, or has a later format than this release can read.
        """
        for name in (MANIFEST_FILE, "trials.parquet"):
            if name not in files:
                raise InputError(
                    "there are no stored trials here.", _RUN_AGAIN_REMEDY, code="no_stored_trials", file=folder / name
                )
        try:
            manifest = get_type_adapter(Manifest).validate_python(migrate_manifest(json.loads(files[MANIFEST_FILE])))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise InputError(
                "this manifest is damaged.", _RUN_AGAIN_REMEDY, code="damaged_manifest", file=folder / MANIFEST_FILE
            ) from None
        if manifest.format != CURRENT_FORMAT:
            problem = (
                f"these trials are stored in format {manifest.format}, but this release reads up to {CURRENT_FORMAT}."
            )
            raise InputError(problem, "Upgrade hypotest.", code="newer_format", file=folder / MANIFEST_FILE)
        tables = {
            name: _read_table(files[name], schema, folder / name)
            for name, schema in _SCHEMA_BY_FILE.items()
            if name in files
        }
        trials, examples, details, blocks = map(tables.get, _SCHEMA_BY_FILE)
        assert trials is not None
        return cls(trials, examples, manifest, details, blocks)


def save_measurements(measurements: Measurements, folder: Path) -> None:
    """Write the measurements into `folder`, and delete any table there that they do not include."""
    files = measurements.to_files()
    write_all_atomically({folder / name: content for name, content in files.items()})
    for name in _SCHEMA_BY_FILE.keys() - files.keys():
        (folder / name).unlink(missing_ok=True)


def load_measurements(folder: Path) -> Measurements:
    """Read the measurements that are stored in `folder`.

    Raises:
        InputError: If a file is missing or damaged, or has a later format than this release can read.
    """
    paths = [folder / name for name in TRIAL_FILES]
    return Measurements.from_files({path.name: path.read_bytes() for path in paths if path.is_file()}, folder)


def _read_table(content: bytes, schema: pl.Schema, path: Path) -> pl.DataFrame:
    """Parse a Parquet table, and check that every row has a complete and unique key."""
    try:
        table = read_parquet(content, schema, path, _RUN_AGAIN_REMEDY)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InputError(
            f"this table is damaged: {str(error).splitlines()[0]}.", _RUN_AGAIN_REMEDY, code="damaged_table", file=path
        ) from None
    keys = table.drop("value", "label", "size", strict=False)
    if any(column.has_nulls() for column in table.drop("value")):
        raise InputError(
            "a row of this table has an empty field, so its trial cannot be identified.",
            _RUN_AGAIN_REMEDY,
            code="unidentified_trial",
            file=path,
        )
    if keys.is_duplicated().any():
        trial = ", ".join(
            f"{key} {value}" for key, value in keys.filter(keys.is_duplicated()).row(0, named=True).items()
        )
        raise InputError(
            f"this table has two rows for the same trial: {trial}.",
            _RUN_AGAIN_REMEDY,
            code="duplicate_trial",
            file=path,
        )
    return table
