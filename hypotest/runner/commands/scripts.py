"""The files that a plan's commands use, which its lock holds. docs/commands.md gives the rules."""

import fnmatch
import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from hypotest.plan import json_schema
from hypotest.plan.patterns import PathPattern
from hypotest.plan.schema import Plan
from hypotest.registration.code import Read, Scripts, content_digest, known_as
from hypotest.registration.lock import Version
from hypotest.runner.commands.environment import expanded, program
from hypotest.runner.commands.following import CODE, COMPILED, SETTINGS, Follower, is_file, is_installed
from hypotest.spec.commands import Command, filled
from hypotest.spec.errors import InputError, blame, suggest
from hypotest.spec.wording import family_of

MOST_FILES = 5_000
_OUT = "\0"
_WRITES = re.compile(r"(?i)(?<![a-z])(o|out|outputs?|outfile|save|log|logfile|results?|dest|write|report)(?![a-z])")
_RESULTS = re.compile(r"(?i)(?<![a-z])(results?|metrics?|scores?|logs?|out|outputs?|history|summary|pred\w*)(?![a-z])")
_SETTINGS = re.compile(r"(?i)(?<![a-z])(conf|configs?|cfgs?|settings)(?![a-z])")


class Finder:
    """`folder` is the plan's, and `locked` its latest version, if it has one."""

    def __init__(self, folder: Path, locked: Version | None) -> None:
        self.folder, self.follower = folder.resolve(), Follower(folder.resolve())
        self._digest, self._settings = functools.cache(content_digest), functools.cache(_settings_in)
        self._locked: dict[object, set[str]] = {}
        commands = locked.plan.all_commands if locked else {}
        for scripts in locked.scripts if locked else ():
            for model in scripts.models:
                self._locked[commands[model][0].meaning] = set(scripts.contents)

    def scripts(self, plan: Plan) -> tuple[Scripts, ...]:
        models = defaultdict(list)
        for name, (command, output, seeds) in plan.all_commands.items():
            with blame("models", family_of(name)):
                models[self._files(command, output, seeds)].append(name)
        return tuple(Scripts(models=tuple(names), files=files) for files, names in models.items())

    def _files(self, command: Command, output: str, seeds: Sequence[int]) -> tuple[Read, ...]:
        """Code counts whenever it is there. Other files count if they were there when the command was locked."""
        is_by_seed = re.search(r"\S\{seed\}|\{seed\}\S", command.command)
        with blame("command"):
            lines = [list(map(expanded, command.arguments(seed, _OUT))) for seed in seeds[: None if is_by_seed else 1]]
            named = {path for words in lines for path in self._named(words, command)}
        with blame("code"):
            listed = {path for entry in command.code if not entry.startswith("!") for path in self._listed(entry)}
        text, start = " ".join(lines[0]), program(lines[0][0], self.folder)
        starts, roots = {*named, *listed, *filter(None, [start])}, self.follower.python_path(text)
        reached = self.follower.reached(starts, text, roots) - ({start} - named)
        folders = {path.parent for path in reached if path.suffix.lower() in (*CODE, *SETTINGS)}
        settings = {path for folder in folders for path in self._settings(folder)}
        reached |= self.follower.reached(settings, "", [*roots, *sorted(folders)])
        locked, outputs = self._locked.get(command.meaning), self._outputs(command, output, seeds)

        def counts(path: Path, file: Read) -> bool:
            suffix = path.suffix.lower()
            if path in listed or suffix in CODE or (path in named and suffix in SETTINGS and suffix != ".json"):
                return True
            if locked is not None:
                return known_as(file) in locked
            return path not in outputs and (path in named or (suffix in SETTINGS and _is_input(path)))

        files = {path: Read(os.path.relpath(path, self.folder).replace(os.sep, "/"), "") for path in reached}
        kept = [path for path, file in files.items() if counts(path, file) and not _is_left_out(file.path, command)]
        if len(kept) > MOST_FILES:
            remedy = 'List fewer under "code", or leave some out there, as in "!data/*".'
            raise InputError(f"this command would lock over {MOST_FILES:,} files.", remedy, where=("command",))
        return tuple(sorted(Read(files[path].path, self._digest(path) or "") for path in kept))

    def _named(self, words: Sequence[str], command: Command) -> Iterator[Path]:
        for before, word in zip(["", *words], words, strict=False):
            key, value = word.split("=", 1) if re.match(r"[-+\w.]+=", word) else (before, word)
            is_flag = key != before or before.startswith("-")
            path = Path(os.path.normpath(self.folder / re.sub(r"^@|(?<=\.py):[\w.]+$", "", value)))
            is_code = path.suffix.lower() in CODE
            if _OUT in value or _is_left_out(value, command) or (is_flag and _WRITES.search(key) and not is_code):
                continue
            if is_file(path):
                yield from () if is_installed(path) else [path]
            elif is_code and re.fullmatch(r"[^\s:*]+", value) and not program(value, self.folder):
                near = [file.name for file in path.parent.glob(f"*{path.suffix}")]
                remedy = f"Commands run in the plan's folder. {suggest(path.name, near, 'The folder has')} "
                remedy += f'If it is only there where the command runs, add code: ["!{value}"].'
                raise InputError(f"the command names {path}, which does not exist.", remedy)

    def _listed(self, entry: str) -> list[Path]:
        """Of a folder, that is its code and settings."""
        pattern = PathPattern.of(entry, self.folder)
        if pattern.path.is_dir():
            kinds = (*CODE, *COMPILED, *SETTINGS)
            found = [path for path in _files_under(pattern.path) if path.suffix.lower() in kinds and _is_input(path)]
        else:
            found = [path for path in pattern.paths() if not _is_of_a_plan(path)]
        if not found:
            raise InputError(f'"code" lists "{entry}", which holds no file.', "Paths start at the plan's folder.")
        return [Path(os.path.normpath(path)) for path in found]

    def _outputs(self, command: Command, output: str, seeds: Sequence[int]) -> set[Path]:
        """What earlier runs left where this command writes its results."""
        if output.startswith("{out}"):
            return set()
        written = dict.fromkeys(filled(output, command.values(seed, "")) for seed in seeds)
        return {Path(os.path.normpath(path)) for text in written for path in PathPattern.of(text, self.folder).paths()}


def _is_left_out(path: str, command: Command) -> bool:
    patterns = (entry[1:].rstrip("/") for entry in command.code if entry.startswith("!"))
    return any(fnmatch.fnmatchcase(path, form) for own in patterns for form in (own, f"{own}/*", f"*/{own}"))


def _settings_in(folder: Path) -> list[Path]:
    """Those in the folder itself, and all under one that is named for them."""
    found = list[Path]()
    for path in sorted(folder.iterdir()):
        found += _files_under(path) if path.is_dir() and _SETTINGS.fullmatch(path.name) else [path]
    return [path for path in found if path.suffix.lower() in SETTINGS and path.is_file() and _is_input(path)]


def _files_under(top: Path) -> Iterator[Path]:
    """Without hidden folders, environments, and the folders that studies write."""
    for folder, inner, names in os.walk(top):
        if {"pyvenv.cfg", "conda-meta", "verdict.pdf", "trials.parquet", "study.json"} & {*names, *inner}:
            inner.clear()
            continue
        inner[:] = [name for name in inner if not name.startswith((".", "__pycache__", "node_modules"))]
        yield from (Path(folder, name) for name in names)


def _is_input(path: Path) -> bool:
    """Whether a file that nothing names for certain is neither hidden, nor a plan, nor called like a result."""
    is_result = path.suffix.lower() == ".json" and _RESULTS.search(path.stem) and not _SETTINGS.search(path.stem)
    return not (path.name.startswith(".") or path.name == "pyproject.toml" or is_result or _is_of_a_plan(path))


def _is_of_a_plan(path: Path) -> bool:
    if path.suffix in (".yaml", ".yml"):
        with suppress(OSError), path.open("rb") as file:
            return bool(re.search(rb"(?m)(^|[{,]) *\"?hypotheses\"? *:", file.read(2**20).replace(b"\0", b"")))
    return path.name == json_schema.FILE or (path.suffix == ".lock" and path.with_suffix(".yaml").exists())
