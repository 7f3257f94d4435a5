"""Each start of a command has a folder in the store, with what it wrote, its log, and a record of how it ended."""

import dataclasses
import itertools
import json
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from hypotest.files import keep_out_of_git, write_atomically
from hypotest.plan.patterns import PathPattern
from hypotest.registration.code import Scripts, content_digest
from hypotest.runner.store import Store, recipe_key
from hypotest.spec.commands import Command, filled
from hypotest.spec.errors import RunError

INTERRUPTED, NO_RESULT = "was interrupted", "wrote no result"


@dataclass(frozen=True)
class Recipe:
    """One run of a command. `output` is the path of what it should write, and `folder` the plan's."""

    command: Command
    seed: int
    output: str
    scripts: Scripts
    folder: Path

    @cached_property
    def key(self) -> str:
        command, place = self.command, self.outside and self.output
        return recipe_key("runs", command.command, command.options, self.seed, self.scripts.contents, place)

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
class Record:
    """It says that the attempt was interrupted until it is written again at its end."""

    name: str
    version: str
    """The hash of the plan's version under which it ran."""
    failure: str = INTERRUPTED
    digests: dict[str, str] = field(default_factory=dict)
    """Of its results, by their paths from {out}."""


@dataclass(frozen=True)
class Attempt:
    folder: Path
    record: Record

    @property
    def out(self) -> Path:
        return self.folder / "out"

    @property
    def log(self) -> Path:
        return self.folder / "log.txt"

    def written(self, recipe: Recipe) -> list[Path]:
        return [path for path in recipe.within(self.out).paths() if path.stat().st_size]

    def ended(self, failure: str, digests: Mapping[str, str] | None = None) -> "Attempt":
        record = dataclasses.replace(self.record, failure=failure, digests=dict(digests or {}))
        write_atomically(self.folder / "record.json", json.dumps(dataclasses.asdict(record)).encode())
        return Attempt(self.folder, record)


class RunStore(Store):
    """Nothing in it is ever removed or written over, so each attempt can be counted."""

    suffix = ""

    def attempts(self, recipe: Recipe) -> Iterator[Attempt]:
        numbered = (folder for folder in self._path(recipe.key).glob("*") if folder.name.isdigit())
        for folder in sorted(numbered, key=lambda folder: int(folder.name)):
            with suppress(OSError, ValueError, TypeError):
                yield Attempt(folder, Record(**json.loads((folder / "record.json").read_bytes())))

    def finished(self, recipe: Recipe) -> Attempt | None:
        """The first attempt that ended well, and whose results are as it left them.

        An amendment may find the results of one that seemed to have written none.
        """
        for attempt in self.attempts(recipe):
            digests = attempt.record.digests.items()
            is_whole = all(content_digest(attempt.out / name) == digest for name, digest in digests)
            if attempt.record.failure in ("", NO_RESULT) and is_whole and attempt.written(recipe):
                return attempt
        return None

    def begin(self, recipe: Recipe, version: str) -> Attempt:
        keep_out_of_git(self.folder)
        folders = (self._path(recipe.key) / str(number) for number in itertools.count(1))
        attempt = Attempt(
            next(f for f in folders if not f.exists()), Record(name=uuid.uuid4().hex[:12], version=version)
        )
        try:
            attempt.out.mkdir(parents=True)
        except OSError as error:
            raise RunError(f"{attempt.out} could not be made: {error.strerror}. Check that disk.") from error
        return attempt.ended(INTERRUPTED)
