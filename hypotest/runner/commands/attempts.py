"""Each start of a command has a folder in the store, with what it wrote, its log, and a record of how it ended."""

import dataclasses
import itertools
import json
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from hypotest.files import keep_out_of_git, write_atomically
from hypotest.plan.patterns import PathPattern
from hypotest.registration.code import content_digest
from hypotest.registration.migration import EarlierRecipe
from hypotest.runner.inputs.declared import Declared
from hypotest.runner.inputs.runs import RunRecords, command_digest
from hypotest.runner.keeper import INTERRUPTED as INTERRUPTED
from hypotest.runner.store import Store, recipe_key
from hypotest.spec.commands import Command, filled
from hypotest.spec.errors import RunError

NO_RESULT = "wrote no result"
_LAST_LINES = 12


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """One run of a command. `output` is the path of what it should write, and `folder` the plan's."""

    command: Command
    seed: int
    output: str
    folder: Path
    revision: str
    declared: Declared
    earlier: EarlierRecipe | None = None
    """What the store's key is made of, if the revision was locked in an earlier format."""

    @cached_property
    def key(self) -> str:
        """The folder of its attempts in the store. Their records tell which of them had the inputs of today."""
        place = self.outside and self.output
        if earlier := self.earlier:
            return recipe_key("runs", earlier.command, earlier.options, self.seed, earlier.contents, place)
        return recipe_key("runs", command_digest(self.command), self.seed, place)

    @cached_property
    def outside(self) -> PathPattern | None:
        """Where it writes, unless that is under {out}. Such files are copied there."""
        return None if self.output.startswith("{out}") else PathPattern.of(self._filled, self.folder)

    def within(self, out: Path) -> PathPattern:
        return PathPattern(out, self.outside.tail) if self.outside else PathPattern.of(self._filled[1:], out)

    @property
    def _filled(self) -> str:
        return filled(self.output, self.command.values(self.seed, ""))


@dataclass(frozen=True, kw_only=True)
class AttemptRecord:
    """It says that the attempt was interrupted until it is written again at its end."""

    name: str
    version: str
    """The hash of the plan's version under which it ran."""
    failure: str = INTERRUPTED
    digests: dict[str, str] = field(default_factory=dict)
    """Of its results, by their paths from {out}."""
    revision: str = ""
    inputs: str = ""
    """The identifier of its entry in the journal of inputs. Attempts of earlier formats have none."""
    has_results: bool = True
    """It is False if the command failed by itself, so that the author has seen no result."""


@dataclass(frozen=True)
class Attempt:
    folder: Path
    record: AttemptRecord

    @property
    def out(self) -> Path:
        return self.folder / "out"

    @property
    def log(self) -> Path:
        return self.folder / "log.txt"

    def written(self, recipe: Recipe) -> list[Path]:
        return [path for path in recipe.within(self.out).paths() if path.stat().st_size]

    def files(self) -> list[Path]:
        """Return every file that it has left in its folder."""
        return sorted(path for path in self.out.rglob("*") if path.is_file() and path.stat().st_size)

    @property
    def exited_normally(self) -> bool:
        return self.record.failure in ("", NO_RESULT)

    def last_lines(self) -> list[str]:
        """Return the end of its log, without control characters."""
        with suppress(OSError), self.log.open("rb") as file:
            file.seek(max(0, self.log.stat().st_size - 4000))
            lines = [line for line in file.read().decode(errors="replace").splitlines() if line.strip()]
            return ["".join(filter(str.isprintable, line))[:200] for line in lines[-_LAST_LINES:]]
        return []

    def ended(self, failure: str, **details: Any) -> "Attempt":
        record = dataclasses.replace(self.record, failure=failure, **details)
        write_atomically(self.folder / "record.json", json.dumps(dataclasses.asdict(record)).encode())
        return Attempt(self.folder, record)


class RunStore(Store):
    """Nothing in it is ever removed or written over, so each attempt can be counted."""

    suffix = ""

    def attempts(self, recipe: Recipe) -> Iterator[Attempt]:
        numbered = (folder for folder in self._path(recipe.key).glob("*") if folder.name.isdigit())
        for folder in sorted(numbered, key=lambda folder: int(folder.name)):
            with suppress(OSError, ValueError, TypeError):
                yield Attempt(folder, AttemptRecord(**json.loads((folder / "record.json").read_bytes())))

    def finished(self, recipe: Recipe, runs: RunRecords) -> Attempt | None:
        """The first attempt that ended well, that counts for the recipe's revision, and whose results are untouched.

        An amendment may find the results of one that seemed to have written none.
        """
        for attempt in self.attempts(recipe):
            entry, digests = attempt.record.inputs, attempt.record.digests.items()
            if not attempt.exited_normally or (entry and not runs.counts(entry, recipe.revision)):
                continue
            if all(content_digest(attempt.out / name) == digest for name, digest in digests) and attempt.written(
                recipe
            ):
                return attempt
        return None

    def begin(self, recipe: Recipe, version: str) -> Attempt:
        keep_out_of_git(self.folder)
        folders = (self._path(recipe.key) / str(number) for number in itertools.count(1))
        record = AttemptRecord(name=uuid.uuid4().hex[:12], version=version, revision=recipe.revision)
        attempt = Attempt(next(folder for folder in folders if not folder.exists()), record)
        try:
            attempt.out.mkdir(parents=True)
        except OSError as error:
            raise RunError(f"{attempt.out} could not be made: {error.strerror}. Check that disk.") from error
        return attempt.ended(INTERRUPTED)
