"""From an outside table to the trials of a plan. What is ambiguous is refused, and what is left out is counted."""

import dataclasses
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design
from hypotest.plan.patterns import Match
from hypotest.plan.predictions.mentions import entries_of, mentions, writes
from hypotest.plan.predictions.resolution import resolve
from hypotest.plan.schema import Plan
from hypotest.registration.inventory import Inventory, Runs, marks_of
from hypotest.sources.tables.catalog import TableCatalog
from hypotest.sources.tables.collector import doubts, examples, units
from hypotest.sources.tables.collector.inventories import inventory_of, used
from hypotest.sources.tables.collector.layout import misspelled_columns, wanted_by
from hypotest.sources.tables.collector.placing import Placed, place
from hypotest.sources.tables.collector.values import scores_of
from hypotest.sources.tables.files import table_files, table_pattern
from hypotest.sources.tables.formats.joining import read_sheet
from hypotest.spec.errors import InputError, blame
from hypotest.spec.flaws import Flaw
from hypotest.spec.wording import family_of
from hypotest.trials.manifest import Manifest, TableRecord
from hypotest.trials.measurements import CELL, TRIAL, TRIALS, Measurements

_MOST_STRAYS = 3


class Imported(NamedTuple):
    """`inventory` has only the names that `design` uses. The manifest of `measurements` names no run yet."""

    design: Design
    inventory: Inventory
    measurements: Measurements
    units: dict[Cell, int]
    """The number of each cell's examples, or of their clusters."""
    hints: tuple[str, ...] = ()
    """Hints for the author alone, since they name rows that the plan does not use."""


def import_table(plan: Plan, folder: Path, seen: Runs | None = None, files: Sequence[Match] = ()) -> Imported:
    """`seen` are the unpaired runs that the table had when it was last read. `files` are its own, if they are known."""
    pattern, files, is_named = table_pattern(plan, folder), files or table_files(plan, folder), writes(plan)
    if not files and pattern.is_wild:
        raise InputError(f"no file matches {pattern.path}.", "Paths start at the plan's folder.").at("table", "path")
    # A pattern such as {model}.json also meets settings, and the files of models that the plan is not about.
    own = {name for file in files if (name := file.captures.get("model")) and is_named(family_of(name).strip())}
    hints = []

    def is_stray(file: Match, error: InputError) -> bool:
        hints.append(f"{file.path} is of no model of the plan, and was passed over: {error.problem}")
        return bool(own) and file.captures.get("model") not in own

    with blame("table"):
        wanted = wanted_by(plan, mentions(entries_of(plan)))
        sheet = read_sheet(pattern.path, files or [Match(pattern.path, pattern.tail, {})], wanted, is_stray)
        placed = place(sheet, plan)
    whole = inventory_of(placed, seen or {})
    try:
        design = resolve(plan, TableCatalog(plan, whole))
    except InputError as error:
        error.remedy += "".join(f"\n{hint}" for hint in misspelled_columns(sheet, plan))
        raise
    absent = doubts.absent_models(placed.rows, design)
    found = measured([placed], design, used(whole, design), design.in_blocks, absent)
    hints[_MOST_STRAYS:] = (f"{note} {hint}" for note, hint in absent.items() if hint)
    return found._replace(design=resolve(plan, TableCatalog(plan, found.inventory)), hints=tuple(hints))


def measured(
    parts: Sequence[Placed], design: Design, names: Inventory, in_blocks: Collection[Cell], notes: Collection[str]
) -> Imported:
    """The design's trials from one sheet or several, each about other models. `names` gets their spans and marks."""
    plan, asked, warnings, flaws = design.plan, [], list(notes), list[Flaw]()
    is_choosing, sizes = bool(plan.analysis.looks), dict[str, tuple[int, ...]]()
    for part in parts:
        own, others = part.asked(design)
        cells, told = examples.without_summaries(own.cells)
        examples.require_names(own.sheet, own.table, cells)
        asked.append(own._replace(cells=cells))
        counts = own.table.examples or [
            len(kept) for name, kept in own.table.kept.items() if name == (own.table.example or "example")
        ]
        sizes |= dict.fromkeys(cells["model"].unique(), tuple(counts))
        warnings += [*told, *doubts.empty_files(part.sheet), *doubts.unlisted_seeds(others, plan)]
        warnings += doubts.filtered_seeds(part.layout, design)
        flaws += doubts.look_alikes(part.sheet, part.rows, design, bool(part.layout.seeds))
        flaws += doubts.short_rows(part.sheet, cells)
        flaws += doubts.groups_beside_tasks(part.sheet, cells)
        flaws += doubts.dependent_seeds(own.table, plan, cells)
        if not part.layout.seeds:
            flaws += doubts.not_runs(part.sheet, cells, own.spare)
            is_choosing |= bool(len(others))
    scores, merged, told, misread, failed = scores_of(asked, plan)
    is_whole = pl.col("example") == ""
    listed = pl.concat(own.cells.filter(~is_whole).select(*CELL, "example", "cluster") for own in asked)
    copies = examples.repeated_items(asked, plan)
    scored = examples.over_examples(scores.filter(~is_whole), listed, design, sizes, in_blocks, copies)
    trials = scores.filter(is_whole).select(TRIALS.names()).cast(TRIALS)
    trials = trials.vstack(pl.DataFrame(scored.trials, TRIALS, orient="row")).sort(TRIAL)
    if not all(part.layout.seeds for part in parts):
        flaws += doubts.sorted_runs(trials, is_choosing)
    record = TableRecord(
        files=len(parts[-1].sheet.files) or 1,
        rows=sum(part.sheet.written_rows or len(part.sheet.cells) for part in parts),
        filtered=sum(part.layout.filtered for part in parts),
        unplaced=sum(part.passed_over for part in parts),
        merged=merged,
        warnings=(*scored.notes, *told, *warnings),
    )
    manifest = Manifest(
        run="",
        expected=design.expected,
        table=record,
        flaws=(*misread, *flaws),
        gaps=(*failed, *scored.gaps),
        clustered=tuple(scored.clustered),
    )
    singles, blocks = (pl.concat(own) if own else None for own in (scored.examples, scored.blocks))
    measurements = Measurements(trials, singles, manifest, blocks=blocks).signed()
    inventory = dataclasses.replace(
        units.with_spans(names, plan, scores, scores.filter(~is_whole)),
        digest=measurements.digest,
        marks=marks_of(trials.iter_rows(named=True), scored.digests),
    )
    return Imported(design, inventory, measurements, scored.units)
