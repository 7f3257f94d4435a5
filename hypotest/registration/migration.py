"""Convert the entries of locks before format 3, which listed a guess at each command's and function's files.

Those files become ordinary inputs, so no other code needs to know a lock's format. Only their stored work is found
under other keys, and the two attributes of `Migration` say what is needed for that and for anonymous reports.
"""

import ast
import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from hypotest.registration.code import digest_of, parsed
from hypotest.registration.inputs import DROPPED, MISSING, InputKey

Values = dict[str, Any]


class EarlierRecipe(NamedTuple):
    """What went into the store's key for a command's runs, beside their seed, and the inputs that they had."""

    command: str
    options: Values | None
    contents: dict[str, str]
    inputs: dict[InputKey, str]


class Migration:
    """Converts one lock's entries, which it must be given in order."""

    def __init__(self) -> None:
        self.recipes: dict[str, EarlierRecipe] = {}
        """The recipe of each revision of a command that an earlier format locked."""
        self.unsalted_variables: list[str] = []
        """The variables whose values an entry holds as a hash that anyone can test guesses against."""
        self._previous: dict[str, dict[InputKey, str]] = {}
        """The inputs of each model and Python file in the latest version."""
        self._known: dict[str, set[InputKey]] = defaultdict(set)
        self._later_reads: dict[str, dict[InputKey, str]] = defaultdict(dict)

    def upgrade(self, entry: Values) -> Values:
        """Return an entry's values in today's format."""
        if entry["format"] >= 3:
            return entry
        if entry["kind"] == "reads":
            inputs = []
            for file in entry["code"]:
                self._later_reads[file["path"]] |= (reads := _files(file["reads"]))
                inputs += self._inputs(reads, file["digest"] + file["revision"])
            return entry | {"kind": "inputs", "inputs": inputs}
        return self._upgrade_version(entry) if "plan" in entry else entry

    def _upgrade_version(self, entry: Values) -> Values:
        current: dict[str, dict[InputKey, str]] = {}
        inputs, revisions = [], {}
        for file in entry.get("code", ()):
            record = {InputKey("imports", file["path"]): file["digest"]} | _files(file.get("reads", ()))
            inputs += self._inputs(record, file["digest"] + file.get("revision", ""), is_whole=True)
            current[file["path"]] = record
        for scripts in entry.get("scripts", ()):
            variables = {
                InputKey("variable", item["path"].strip("${}")): item["digest"] for item in scripts["variables"]
            }
            self.unsalted_variables += [key.name for key in variables]
            record = _files(scripts["files"]) | variables
            for model in scripts["models"]:
                command = entry["plan"]["commands"].get(model) or entry["plan"]["models"][model]["command"]
                contents = _contents([*scripts["files"], *scripts["variables"]])
                revisions[model] = self._revision(
                    EarlierRecipe(command["command"], command["options"], contents, record)
                )
                inputs += self._inputs(record, revisions[model], is_whole=True)
                current[model] = record
        changes = self._changes(current) if entry["kind"] == "amend" else []
        if entry["kind"] != "draft":
            self._previous, self._later_reads = current, defaultdict(dict)
        return entry | {"inputs": inputs, "revisions": revisions, "input_changes": changes}

    def _inputs(self, record: dict[InputKey, str], revision: str, *, is_whole: bool = False) -> list[Values]:
        """Return a record as a lock lists it. What a whole record no longer has, as after a move, is dropped."""
        dropped = dict.fromkeys(self._known[revision] - record.keys() if is_whole else (), DROPPED)
        self._known[revision] = (self._known[revision] - dropped.keys()) | record.keys()
        pairs = sorted((record | dropped).items())
        return [key._asdict() | {"digest": digest, "revisions": [revision]} for key, digest in pairs]

    def _revision(self, recipe: EarlierRecipe) -> str:
        def identity(recipe: EarlierRecipe) -> str:
            return json.dumps([recipe.command, recipe.options or {}, recipe.contents], sort_keys=True)

        same = (revision for revision, earlier in self.recipes.items() if identity(earlier) == identity(recipe))
        revision = next(same, str(len(self.recipes) + 1))
        self.recipes[revision] = recipe
        return revision

    def _changes(self, current: dict[str, dict[InputKey, str]]) -> list[Values]:
        changes = {}
        for owner in current.keys() & self._previous.keys():
            earlier = self._previous[owner] | self._later_reads[owner]
            for key in earlier | current[owner]:
                before, after = earlier.get(key, MISSING), current[owner].get(key, MISSING)
                if before != after and DROPPED not in (before, after):
                    changes[key] = {"kind": key.kind, "name": key.name, "before": before, "after": after}
        return [changes[key] for key in sorted(changes)]


def _files(reads: Iterable[Values]) -> dict[InputKey, str]:
    return {InputKey("file", read["path"]): read["digest"] for read in reads}


def _contents(reads: Iterable[Values]) -> dict[str, str]:
    """Return the digests by the last two parts of each path, which is how the store's keys held them."""
    digests = defaultdict(list)
    for read in reads:
        digests["/".join(read["path"].split("/")[-2:])].append(read["digest"])
    return {name: "".join(sorted(digests[name])) for name in sorted(digests)}


def joint_digest(digests: Iterable[str]) -> str:
    """Return the one digest that an earlier format held for a Python file and those that it imports."""
    return hashlib.sha256(b"".join(map(bytes.fromhex, digests))).hexdigest()


def imports_digest(path: Path) -> str:
    return joint_digest(digest_of(content, ".py") for content in with_imports(path).values())


def with_imports(path: Path) -> dict[Path, bytes]:
    """Return the files that went into that digest, in their order."""
    path = path.resolve()
    contents: dict[Path, bytes] = {}
    waiting = [path]
    while waiting:
        if (file := waiting.pop()) not in contents:
            contents[file] = file.read_bytes().replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            waiting += _imported(parsed(contents[file], file), file, path.parent)
    return contents


def _imported(tree: ast.Module, file: Path, root: Path) -> Iterator[Path]:
    """The files under `root`, or in a package around it, that the import statements in `tree` could load."""
    modules = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules += [(root, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= len(file.parents):
            start = file.parents[node.level - 1] if node.level else root
            modules += [(start, f"{node.module or ''}.{alias.name}") for alias in node.names]
    # "from src.nets import blocks", inside src/, starts from the folder above that package.
    packages = {folder.name: folder.parent for folder in reversed([root, *root.parents])}
    modules += [
        (packages[top], name)
        for place, name in modules
        if place == root and (top := name.partition(".")[0]) and top in packages
    ]
    for place, name in sorted(modules):
        for part in filter(str.isidentifier, name.split(".")):
            place /= part
            yield from filter(_is_file, (place.with_suffix(".py"), place / "__init__.py"))


def _is_file(path: Path) -> bool:
    """Whether the file exists in this very case of letters, so that digests are the same on disks that ignore case."""
    module = path.parent if path.name == "__init__.py" else path
    return path.is_file() and module.name in (other.name for other in module.parent.iterdir())
