"""A study's measurements, and their files under trials/NAME/."""

import dataclasses
import hashlib
import io
import json
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from hypotest.files import write_together
from hypotest.plan.catalog import Cell
from hypotest.plan.formats import FORMAT
from hypotest.plan.schema import adapter
from hypotest.registration.workspace import TRIAL_FILES
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw
from hypotest.trials.manifest import Manifest, model_warnings
from hypotest.trials.migration import migrated
from hypotest.trials.parquet import read_parquet

CELL = ["model", "condition", "measure"]
TRIAL = [*CELL, "seed"]
TRIALS = pl.Schema(
    {"model": pl.String, "seed": pl.Int64, "condition": pl.String, "measure": pl.String, "value": pl.Float64}
)
EXAMPLES = pl.Schema({**TRIALS, "example": pl.Int64(), "label": pl.Int64()})
DETAILS = pl.Schema({**TRIALS, "part": pl.String(), "index": pl.Int64()})
BLOCK_SUMS = pl.Schema({**TRIALS, "block": pl.Int64(), "size": pl.Int64()})
CLASS_PART, BIN_PARTS = "class", ("bin_images", "bin_confidence", "bin_correct")
LAYER_PART = "layer"
"""What a row of the details is: a class's mean score, a layer's drift, a sum over one bin of confidence, or one of
`spec.findings`."""
MANIFEST = TRIAL_FILES[0]
_TABLES = dict(zip(TRIAL_FILES[1:], (TRIALS, EXAMPLES, DETAILS, BLOCK_SUMS), strict=True))
_ROWS_AT_ONCE = 500_000
_RUN_AGAIN = 'Run "hypotest run" on the plan, with the same --out. It reuses all finished work.'


def trial_name(row: Mapping[str, Any]) -> str:
    example = f' on the example "{row["example"]}"' if row.get("example") else ""
    return Cell(*(row[key] for key in CELL)).named(row["seed"]) + example


def cells_in(rows: pl.DataFrame) -> tuple[Cell, ...]:
    return tuple(Cell(*row) for row in sorted(rows.select(CELL).unique().iter_rows()))


@dataclass(frozen=True, eq=False)
class Measurements:
    trials: pl.DataFrame
    examples: pl.DataFrame | None
    """One score an image, where the plan's unit or its exact test needs them."""
    manifest: Manifest
    details: pl.DataFrame | None = None
    """What figures are drawn from, and what is noted beside trials about robustness and users' functions."""
    blocks: pl.DataFrame | None = None
    """For each block of examples, their number and the sum of their scores. Blocks that are made of whole batches of
    n examples have the numbers from n times `BLOCKS` up."""

    @property
    def _tables(self) -> dict[str, pl.DataFrame]:
        listed = zip(_TABLES, (self.trials, self.examples, self.details, self.blocks), strict=True)
        return {name: table for name, table in listed if table is not None}

    @cached_property
    def digest(self) -> str:
        """SHA-256 of the tables' rows, whatever their order and however Parquet encodes them."""
        digest = hashlib.sha256()
        for table in self._tables.values():
            table = table.sort(table.columns)
            for start in range(0, max(1, len(table)), _ROWS_AT_ONCE):
                keys = table.slice(start, _ROWS_AT_ONCE).drop("value")
                digest.update(keys.write_csv(include_header=start == 0).encode())
            digest.update(table["value"].fill_nan(None).fill_null(float("nan")).to_numpy().astype("<f8").tobytes())
        return digest.hexdigest()

    @property
    def intact(self) -> bool:
        """Whether the tables are still what the run wrote."""
        return self.digest == self.manifest.digest

    def signed(self) -> "Measurements":
        manifest = dataclasses.replace(self.manifest, digest=self.digest, fingerprints=self._fingerprints())
        return dataclasses.replace(self, manifest=manifest)

    def with_flaws(self, flaws: Iterable[Flaw]) -> "Measurements":
        """Return the measurements with those of these flaws that their manifest lacks."""
        known = {(flaw.problem, flaw.cells) for flaw in self.manifest.flaws}
        new = (flaw for flaw in flaws if (flaw.problem, flaw.cells) not in known)
        return dataclasses.replace(
            self, manifest=dataclasses.replace(self.manifest, flaws=(*self.manifest.flaws, *new))
        )

    def warnings(self) -> list[str]:
        """What a reader should know about the tables themselves."""
        found = list(self.manifest.table.warnings) if self.manifest.table else []
        found += model_warnings({name: record.cautions for name, record in self.manifest.models.items()})
        return found

    def altered(self) -> list[str]:
        """The trials that were changed, added or removed since the run, by name."""
        expected = self.manifest.expected
        changed = [
            (Cell(model, condition, measure), seed)
            for (model, condition, measure, seeds), then, now in zip(
                expected, self.manifest.fingerprints, self._fingerprints(), strict=False
            )
            for seed, before, after in zip(seeds, then.split(), now.split(), strict=False)
            if before != after
        ]
        known = {(*cell, seed) for *cell, seeds in expected for seed in seeds}
        added = [(Cell(*row[:3]), row[3]) for row in self.trials.select(*CELL, "seed").iter_rows() if row not in known]
        return [cell.named(seed) for cell, seed in (*changed, *added)]

    def _fingerprints(self) -> tuple[str, ...]:
        values = {row[:4]: [row[4]] for row in self.trials.select(*CELL, "seed", "value").iter_rows()}
        if self.examples is not None:
            for key, rows in self.examples.sort("example").partition_by(*CELL, "seed", as_dict=True).items():
                values.setdefault(key, []).append(rows["value"].to_list())
        if self.blocks is not None:
            sums = self.blocks.sort("block").group_by(TRIAL).agg("value", "size")
            for row in sums.iter_rows():
                values.setdefault(row[:4], []).append(row[4:])
        return tuple(
            " ".join(f"{zlib.crc32(repr(values.get((*cell, seed))).encode()):08x}" for seed in seeds)
            for *cell, seeds in self.manifest.expected
        )

    def files(self) -> dict[str, bytes]:
        """The content of each file, by name. The manifest comes last, as it vouches for the others."""
        contents = {}
        for name, table in self._tables.items():
            table.write_parquet(buffer := io.BytesIO())
            contents[name] = buffer.getvalue()
        manifest = adapter(Manifest).dump_python(self.manifest, mode="json")
        return contents | {MANIFEST: f"{json.dumps(manifest, indent=1)}\n".encode()}

    @classmethod
    def from_files(cls, files: dict[str, bytes], folder: Path) -> "Measurements":
        """The reverse of `files`. `folder` is where messages say that the files are."""
        for name in (MANIFEST, "trials.parquet"):
            if name not in files:
                raise InputError("there are no stored trials here.", _RUN_AGAIN, file=folder / name)
        try:
            manifest = adapter(Manifest).validate_python(migrated(json.loads(files[MANIFEST])))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise InputError("this manifest is damaged.", _RUN_AGAIN, file=folder / MANIFEST) from None
        if manifest.format != FORMAT:
            problem = f"these trials have format {manifest.format}."
            raise InputError(problem, "Install the later release that wrote them.", file=folder / MANIFEST)
        tables = {name: _table(files[name], schema, folder / name) for name, schema in _TABLES.items() if name in files}
        trials, examples, details, blocks = map(tables.get, _TABLES)
        assert trials is not None
        return cls(trials, examples, manifest, details, blocks)


def save(measurements: Measurements, folder: Path) -> None:
    files = measurements.files()
    write_together({folder / name: content for name, content in files.items()})
    for name in _TABLES.keys() - files.keys():
        (folder / name).unlink(missing_ok=True)


def load(folder: Path) -> Measurements:
    paths = [folder / name for name in TRIAL_FILES]
    return Measurements.from_files({path.name: path.read_bytes() for path in paths if path.is_file()}, folder)


def _table(content: bytes, schema: pl.Schema, path: Path) -> pl.DataFrame:
    try:
        table = read_parquet(content, schema, path, _RUN_AGAIN)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InputError(f"this table is damaged: {str(error).splitlines()[0]}.", _RUN_AGAIN, file=path) from None
    keys = table.drop("value", "label", "size", strict=False)
    if any(column.has_nulls() for column in table.drop("value")):
        raise InputError("a row of this table does not say which trial it is.", _RUN_AGAIN, file=path)
    if keys.is_duplicated().any():
        trial = ", ".join(
            f"{key} {value}" for key, value in keys.filter(keys.is_duplicated()).row(0, named=True).items()
        )
        raise InputError(f"this table holds one trial twice: {trial}.", _RUN_AGAIN, file=path)
    return table
