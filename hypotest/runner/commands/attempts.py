"""Store the attempts at running a command.

Each time that a command is started, it gets a new folder in the store. The folder holds the command's output (`out/`),
its log (`log.txt`) and a record of how it ended (`record.json`). A plan refers to the output folder with the
placeholder {out}.
"""

import dataclasses
import itertools
import json
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from hypotest.files import write_atomically, write_gitignore
from hypotest.plan.patterns import PathPattern
from hypotest.plan.schema import get_type_adapter
from hypotest.registration.migration import LegacyRecipe
from hypotest.registration.user_code import hash_file
from hypotest.runner.inputs.declarations import DeclaredInputs
from hypotest.runner.inputs.run_recorder import RunRecorder, hash_command
from hypotest.runner.store import Store, compute_store_key
from hypotest.runner.supervisor import INTERRUPTED as INTERRUPTED
from hypotest.spec.commands import CommandOptions, fill_placeholders
from hypotest.spec.errors import RunError
from hypotest.spec.options import stored_as, to_plan_dict

NO_RESULT = "wrote no result"
"""The failure of a command that exited with status 0, but did not write the expected file."""
_LOG_TAIL_LINES = 12
_LOG_TAIL_BYTES = 4000
_MAX_LOG_LINE_LENGTH = 200


@dataclass(frozen=True, kw_only=True)
class RunRecipe:
    """Everything that defines one run of a command.

    Attributes:
        command: The command.
        seed: The seed.
        output_path: The path or pattern of the result that the command should write.
        folder: The plan's folder, in which the command runs.
        revision: The label for the state of the command's inputs under which it runs.
        declared: The inputs that the plan declares for this run.
        legacy_recipe: The older form of the recipe, if the revision was locked before format 3. The store key is then
            computed from it, so that the runs which an older release stored are still found.
    """

    command: CommandOptions
    seed: int
    output_path: str
    folder: Path
    revision: str
    declared: DeclaredInputs
    legacy_recipe: LegacyRecipe | None = None

    @cached_property
    def key(self) -> str:
        """The store key of the folder that holds this run's attempts.

        Except with a legacy recipe, the key does not depend on the inputs. Each attempt's record says which inputs that
        attempt had.
        """
        external_path = self.output_path if self.external_output else None
        legacy = self.legacy_recipe
        if legacy:
            return compute_store_key(
                "runs", legacy.command, legacy.options, self.seed, legacy.input_digests, external_path
            )
        command_line_and_options_hash = hash_command(self.command)
        return compute_store_key("runs", command_line_and_options_hash, self.seed, external_path)

    @cached_property
    def external_output(self) -> PathPattern | None:
        """Where the command writes its result, if that is not under {out}. Such files are copied to {out} later."""
        return (
            None if self.output_path.startswith("{out}") else PathPattern.parse(self._filled_output_path, self.folder)
        )

    def output_pattern(self, output_folder: Path) -> PathPattern:
        """Return the pattern that matches the results in an attempt's output folder."""
        if self.external_output:
            # The results have been copied to the output folder, so the same pattern is matched there.
            return PathPattern(base_folder=output_folder, relative_pattern=self.external_output.relative_pattern)
        return PathPattern.parse(self._filled_output_path[1:], output_folder)  # Skip the slash that follows {out}.

    @property
    def _filled_output_path(self) -> str:
        """`output_path` with its placeholders filled in, and with an empty string for {out}."""
        return fill_placeholders(self.output_path, self.command.placeholder_values(self.seed, out=""))


@dataclass(frozen=True, kw_only=True)
class AttemptRecord:
    """The contents of an attempt's `record.json`.

    The record is first written with the failure `INTERRUPTED`, and is rewritten when the attempt ends. It is therefore
    correct even if hypotest is killed.
    """

    name: str
    """A random identifier."""
    version: str
    """The hash of the plan version under which the attempt ran."""
    failure: str = INTERRUPTED
    """How the attempt failed. It is empty after a success."""
    result_digests: dict[str, str] = field(default_factory=dict, metadata=stored_as("digests"))
    """The hashes of the result files, by their paths relative to {out}."""
    revision: str = ""
    """The revision of the command's inputs under which the attempt ran."""
    journal_entry_id: str = field(default="", metadata=stored_as("inputs"))
    """The identifier of the attempt's entry in the journal of inputs. It is empty before format 3."""
    may_have_shown_results: bool = field(default=True, metadata=stored_as("has_results"))
    """Whether the author may have seen a result of this attempt.

    It is false only if the command crashed or wrote nothing. Someone who interrupts a run may have seen its output.
    """


@dataclass(frozen=True)
class CommandAttempt:
    """One start of a command: its folder in the store, and its record."""

    folder: Path
    record: AttemptRecord

    @property
    def output_folder(self) -> Path:
        return self.folder / "out"

    @property
    def log(self) -> Path:
        return self.folder / "log.txt"

    def result_files(self, recipe: RunRecipe) -> list[Path]:
        """Return the non-empty files that match the recipe's expected output."""
        return [path for path in recipe.output_pattern(self.output_folder).find_paths() if path.stat().st_size]

    def output_files(self) -> list[Path]:
        """Return every non-empty file in the attempt's output folder."""
        return sorted(path for path in self.output_folder.rglob("*") if path.is_file() and path.stat().st_size)

    @property
    def exited_normally(self) -> bool:
        """Whether the command exited with status 0, with or without a result."""
        return self.record.failure in ("", NO_RESULT)

    def read_log_tail(self) -> list[str]:
        """Return the last lines of the log, without control characters."""
        with suppress(OSError), self.log.open("rb") as file:
            file.seek(max(0, self.log.stat().st_size - _LOG_TAIL_BYTES))
            lines = [line for line in file.read().decode(errors="replace").splitlines() if line.strip()]
            printable_lines = ("".join(filter(str.isprintable, line)) for line in lines[-_LOG_TAIL_LINES:])
            return [line[:_MAX_LOG_LINE_LENGTH] for line in printable_lines]
        return []

    def save(self) -> None:
        """Write the attempt's record to its folder."""
        write_atomically(self.folder / "record.json", json.dumps(to_plan_dict(self.record)).encode())

    def save_failure(self, failure: str) -> None:
        """Save the attempt's record with this description of how it failed."""
        CommandAttempt(self.folder, dataclasses.replace(self.record, failure=failure)).save()


class RunStore(Store):
    """The store of command attempts. No attempt is ever removed or reused, so that every retry can be counted."""

    suffix = ""  # An item of this store is a folder, so its name has no file extension.

    def attempts(self, recipe: RunRecipe) -> Iterator[CommandAttempt]:
        """Yield the attempts at a run, oldest first. Attempts with an unreadable record are skipped."""
        numbered = (folder for folder in self._path(recipe.key).glob("*") if folder.name.isdigit())
        for folder in sorted(numbered, key=lambda folder: int(folder.name)):
            with suppress(OSError, ValueError, TypeError):
                record = get_type_adapter(AttemptRecord).validate_python(
                    json.loads((folder / "record.json").read_bytes())
                )
                yield CommandAttempt(folder, record)

    def find_finished(self, recipe: RunRecipe, recorder: RunRecorder) -> CommandAttempt | None:
        """Return the first successful attempt that is valid for the recipe's revision and has unmodified results.

        An attempt is valid for a revision if it ran under that revision or was carried over to it, or if none of its
        inputs has changed.

        Attempts that ended with `NO_RESULT` are considered too, because an amendment may have corrected the name of the
        expected file.
        """
        for attempt in self.attempts(recipe):
            if not attempt.exited_normally:
                continue
            journal_id = attempt.record.journal_entry_id
            if journal_id and not recorder.is_valid_for_revision(journal_id, recipe.revision):
                continue
            digests = attempt.record.result_digests.items()
            is_unmodified = all(hash_file(attempt.output_folder / name) == digest for name, digest in digests)
            if is_unmodified and attempt.result_files(recipe):
                return attempt
        return None

    def begin_attempt(self, recipe: RunRecipe, version_hash: str) -> CommandAttempt:
        """Create the folder and the initial record of a new attempt."""
        write_gitignore(self.folder)
        folders = (self._path(recipe.key) / str(number) for number in itertools.count(1))
        record = AttemptRecord(name=uuid.uuid4().hex[:12], version=version_hash, revision=recipe.revision)
        attempt = CommandAttempt(next(folder for folder in folders if not folder.exists()), record)
        try:
            attempt.output_folder.mkdir(parents=True)
        except OSError as error:
            raise RunError(
                f"The folder {attempt.output_folder} could not be created: {error.strerror}. "
                "Check the permissions and the free space on that disk.",
                code="write_failed",
            ) from error
        attempt.save()
        return attempt
