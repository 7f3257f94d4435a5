"""The files that a plan's commands use, which its lock holds. docs/commands.md gives the rules."""

import fnmatch
import functools
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from hypotest.files import decode
from hypotest.plan import json_schema
from hypotest.plan.patterns import PathPattern
from hypotest.plan.schema import Plan
from hypotest.registration.code import Read, Scripts, content_digest, known_as
from hypotest.registration.lock import Version
from hypotest.runner.commands.environment import VARIABLE, expanded, is_python, program
from hypotest.runner.commands.following import (
    CODE,
    COMPILED,
    SETTINGS,
    Follower,
    Search,
    is_file,
    is_folder,
    is_installed,
)
from hypotest.spec.commands import Command, filled
from hypotest.spec.errors import InputError, blame, suggest
from hypotest.spec.wording import family_of

MOST_FILES = 5_000
_OUT = "\0"
_WRITES = re.compile(r"(?i)^[-+]*(o|out|outfile|save|log|logfile|results?|dest|write|report)(?![a-z])|(?<![a-z])output")
_RESULTS = re.compile(r"(?i)(?<![a-z])(results?|metrics?|scores?|logs?|out|outputs?|history|summary|pred\w*)(?![a-z])")
_SETTINGS = re.compile(r"(?i)(?<![a-z])(conf|configs?|cfgs?|settings)(?![a-z])")


class Finder:
    """`folder` is the plan's, and `versions` are those in its lock."""

    def __init__(self, folder: Path, versions: Sequence[Version]) -> None:
        self.folder, self.follower = folder.resolve(), Follower(folder.resolve())
        self._digest, self._settings = functools.cache(content_digest), functools.cache(_settings_in)
        self._locked: dict[Hashable, set[str]] = {}
        for version in versions:
            commands = version.plan.all_commands
            for scripts in version.scripts:
                for command, _, seeds in (commands[model] for model in scripts.models):
                    self._locked[_state(command, seeds, scripts.files)] = set(scripts.contents)

    def scripts(self, plan: Plan) -> tuple[Scripts, ...]:
        models = defaultdict(list)
        for name, (command, output, seeds) in plan.all_commands.items():
            with blame("models", family_of(name)):
                models[self._files(command, output, seeds), self._variables(command)].append(name)
        return tuple(Scripts(models=tuple(names), files=own[0], variables=own[1]) for own, names in models.items())

    def _files(self, command: Command, output: str, seeds: Sequence[int]) -> tuple[Read, ...]:
        """Code and named files count whenever they are there, and others if they were when this code was locked."""
        with blame("command"):
            lines = [
                list(map(expanded, command.arguments(seed, _OUT))) for seed in _naming(command, seeds) or seeds[:1]
            ]
            named = {path for words in lines for path in self._named(words, command)}
        with blame("code"):
            entries = (entry for entry in command.code if not entry.startswith("!"))
            listed = dict(sorted(pair for entry in entries for pair in self._listed(entry)))
        reached = self._reached(lines[0], named, set(listed))
        files = {path: Read(os.path.relpath(path, self.folder).replace(os.sep, "/"), "") for path in reached}
        files = {path: file for path, file in files.items() if not _is_left_out(file.path, command)}
        if len(files) > MOST_FILES:
            remedy = 'List fewer under "code", or leave some out there, as in "!data/*".'
            raise InputError(f"this command would lock over {MOST_FILES:,} files.", remedy, where=("command",))

        def read(paths: Iterable[Path]) -> tuple[Read, ...]:
            return tuple(sorted(Read(files[path].path, self._digest(path) or "") for path in paths))

        code = {path for path in files if path.suffix.lower() in CODE}
        certain = code | {path for path in listed if listed[path] or path.suffix.lower() in COMPILED} | named
        certain -= (outputs := self._outputs(command, output, seeds))
        if (locked := self._locked.get(_state(command, seeds, read(code)))) is not None:
            return read(path for path, file in files.items() if path in certain or known_as(file) in locked)
        others = {path: file.path for path, file in files.items() if path not in certain and not _is_of_a_plan(path)}
        inputs = others.keys() - outputs - _written_by(code, others)
        return read(files.keys() & (certain | inputs))

    def _reached(self, words: Sequence[str], named: set[Path], listed: set[Path]) -> set[Path]:
        text, follower, start = " ".join(words), self.follower, program(words[0], self.folder)
        starts = {*named, *listed, *filter(None, [start])}
        starts |= set(filter(is_file, [self.folder / "Makefile"] * (words[0] == "make")))
        python = next(filter(is_python, words), "python")
        search = Search(tuple(follower.python_path(text)), program(python, self.folder))
        reached = follower.reached(starts, text, search) - ({start} - named)
        folders = {self.folder, *(path.parent for path in reached if path.suffix.lower() in (*CODE, *SETTINGS))}
        settings = {path for folder in folders for path in self._settings(folder, True)}
        settings |= {path for folder in folders - {self.folder} for path in self._settings(folder.parent, False)}
        return reached | follower.reached(settings, "", search._replace(roots=(*search.roots, *sorted(folders))))

    def _variables(self, command: Command) -> tuple[Read, ...]:
        values = {name: expanded(name) for name in VARIABLE.findall(" ".join(command.arguments(0, "")))}
        settings = (
            name for name, value in values.items() if not (Path(value).is_absolute() or is_folder(self.folder / value))
        )
        return tuple(Read(name, hashlib.sha256(os.fsencode(values[name])).hexdigest()) for name in sorted(settings))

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

    def _listed(self, entry: str) -> list[tuple[Path, bool]]:
        """Of a folder, that is its code and settings. Each comes with whether the entry names it as a file."""
        pattern = PathPattern.of(entry, self.folder)
        if pattern.path.is_dir():
            kinds = (*CODE, *COMPILED, *SETTINGS)
            found = [path for path in _files_under(pattern.path) if path.suffix.lower() in kinds and _is_input(path)]
        else:
            found = [path for path in pattern.paths() if not (_is_of_a_plan(path) or _is_stored(path))]
        if not found:
            raise InputError(f'"code" lists "{entry}", which holds no file.', "Paths start at the plan's folder.")
        return [(Path(os.path.normpath(path)), not pattern.path.is_dir()) for path in found]

    def _outputs(self, command: Command, output: str, seeds: Sequence[int]) -> set[Path]:
        """What earlier runs left where this command writes its results."""
        if output.startswith("{out}"):
            return set()
        written = dict.fromkeys(filled(output, command.values(seed, "")) for seed in seeds)
        return {Path(os.path.normpath(path)) for text in written for path in PathPattern.of(text, self.folder).paths()}


def _naming(command: Command, seeds: Sequence[int]) -> tuple[int, ...]:
    """The seeds, if they may be a part of a file's name."""
    return tuple(seeds) if re.search(r"[^\s=]\{seed\}|\{seed\}\S", command.command) else ()


def _state(command: Command, seeds: Sequence[int], files: Iterable[Read]) -> Hashable:
    """While this stays the same, a command cannot have come to read other files."""
    code = frozenset((known_as(file), file.digest) for file in files if file.path.lower().endswith(CODE))
    return command.meaning, command.code, _naming(command, seeds), code


def _written_by(code: Iterable[Path], files: Mapping[Path, str]) -> set[Path]:
    """The files that the code names only to open that very path for writing, as for a dump of its arguments."""
    text = "\n".join(decode(path.read_bytes()) for path in code if files)

    def writes(written: str) -> int:
        quoted = rf"""["']{re.escape(written)}["']"""
        return len(re.findall(rf"""\bopen\({quoted}, *["']w|\bPath\({quoted}\)\.write_""", text))

    return {path for path, written in files.items() if 0 < text.count(path.name) == writes(written)}


def _is_left_out(path: str, command: Command) -> bool:
    patterns = (entry[1:].rstrip("/") for entry in command.code if entry.startswith("!"))
    return any(fnmatch.fnmatchcase(path, form) for own in patterns for form in (own, f"{own}/*", f"*/{own}"))


def _settings_in(folder: Path, with_own: bool) -> list[Path]:
    """All under a subfolder that is named for them, and `with_own` those in the folder itself."""
    found = list[Path]()
    for path in sorted(folder.glob("*")):
        found += _files_under(path) if _SETTINGS.fullmatch(path.name) and path.is_dir() else [path] * with_own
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


def _is_stored(path: Path) -> bool:
    """Whether it lies among the trials of a study."""
    return any((folder / "store" / "study.json").exists() for folder in path.parents)


def _is_of_a_plan(path: Path) -> bool:
    if path.suffix in (".yaml", ".yml"):
        with suppress(OSError), path.open("rb") as file:
            return bool(re.search(rb"(?m)(^|[{,]) *\"?hypotheses\"? *:", file.read(2**20).replace(b"\0", b"")))
    return path.name == json_schema.FILE or (path.suffix == ".lock" and path.with_suffix(".yaml").exists())
