"""Convert lock entries from formats 1 and 2 to the current format.

Before format 3, hypotest did not observe what a run read. It guessed the files of each command and function, and listed
those in the lock. They become ordinary inputs here, so that other code need not know a lock's format. Two differences
remain, and `LockMigration` has an attribute for each:

- Older runs are stored under differently computed keys (`recipes`).
- Older locks hashed the values of environment variables without a salt, so a reader of an anonymous report could guess
  them (`unsalted_variables`).
"""

import ast
import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from hypotest.registration.inputs import DROPPED, MISSING, InputKey
from hypotest.registration.user_code import hash_content, parse_python
from hypotest.spec.format_history import features_of

JsonObject = dict[str, Any]


class LegacyRecipe(NamedTuple):
    """What a command's store key was computed from before format 3, apart from the seed.

    Attributes:
        command: The command line.
        options: The command's options.
        input_digests: The hashes of its files and variables, in the form that went into the key.
        inputs: The same files and variables as inputs in the current format.
    """

    command: str
    options: JsonObject | None
    input_digests: dict[str, str]
    inputs: dict[InputKey, str]


class LockMigration:
    """Converts the entries of one lock. The entries must be passed to `upgrade` in order."""

    def __init__(self) -> None:
        self.recipes: dict[str, LegacyRecipe] = {}
        """For each revision of a command that was locked before format 3, what its store key was computed from."""
        self.unsalted_variables: list[str] = []
        """The variables whose values were hashed without a salt, so that anyone can test guesses against them."""
        self._previous_inputs: dict[str, dict[InputKey, str]] = {}
        """The inputs of each model and Python file in the latest version."""
        self._keys_by_revision: dict[str, set[InputKey]] = defaultdict(set)
        """The inputs of each revision, according to the entries that have been converted so far."""
        self._later_reads: dict[str, dict[InputKey, str]] = defaultdict(dict)
        """For each Python file, the files that it was seen to read after the latest version was locked."""

    def upgrade(self, entry: JsonObject) -> JsonObject:
        """Return an entry's values in the current format."""
        if features_of(entry["format"]).observes_inputs:
            return entry
        if entry["kind"] == "reads":  # This older kind of entry lists the files that the plan's Python files read.
            inputs = []
            for file in entry["code"]:  # "code" lists the plan's Python files.
                reads = _file_inputs(file["reads"])
                self._later_reads[file["path"]] |= reads
                # A Python file's revision is its hash plus a suffix, which is empty at first and becomes "+1", "+2" and
                # so on as the file's other inputs change.
                revision_suffix = file["revision"]
                inputs += self._to_lock_inputs(reads, revision=file["digest"] + revision_suffix)
            return entry | {"kind": "inputs", "inputs": inputs}
        return self._upgrade_version(entry) if "plan" in entry else entry

    def _upgrade_version(self, entry: JsonObject) -> JsonObject:
        current_inputs: dict[str, dict[InputKey, str]] = {}
        lock_inputs = []
        revisions = {}
        for file in entry.get("code", ()):
            # An input of the kind "imports" has one hash for a Python file and all the files that it imports.
            record = {InputKey("imports", file["path"]): file["digest"]} | _file_inputs(file.get("reads", ()))
            revision_suffix = file.get("revision", "")
            lock_inputs += self._to_lock_inputs(record, file["digest"] + revision_suffix, drop_other_inputs=True)
            current_inputs[file["path"]] = record
        # Each item of "scripts" holds the files and the ${VARIABLES} of one command, and the models that use it.
        for command_inputs in entry.get("scripts", ()):
            variables = {
                InputKey("variable", item["path"].strip("${}")): item["digest"] for item in command_inputs["variables"]
            }
            self.unsalted_variables += [key.name for key in variables]
            record = _file_inputs(command_inputs["files"]) | variables
            for model in command_inputs["models"]:
                command = entry["plan"]["commands"].get(model) or entry["plan"]["models"][model]["command"]
                digests_by_short_path = _digests_by_short_path([*command_inputs["files"], *command_inputs["variables"]])
                revisions[model] = self._assign_revision(
                    LegacyRecipe(command["command"], command["options"], digests_by_short_path, record)
                )
                lock_inputs += self._to_lock_inputs(record, revisions[model], drop_other_inputs=True)
                current_inputs[model] = record
        changes = self._find_changes(current_inputs) if entry["kind"] == "amend" else []
        if entry["kind"] != "draft":
            self._previous_inputs = current_inputs
            self._later_reads = defaultdict(dict)
        return entry | {"inputs": lock_inputs, "revisions": revisions, "input_changes": changes}

    def _to_lock_inputs(
        self, record: dict[InputKey, str], revision: str, *, drop_other_inputs: bool = False
    ) -> list[JsonObject]:
        """Return the items of a lock entry's `inputs` for these hashes.

        With `drop_other_inputs`, the revision's earlier inputs that are absent from `record`, such as moved files, are
        given the placeholder hash `DROPPED`, which says that they are no longer inputs.
        """
        dropped: dict[InputKey, str] = {}
        if drop_other_inputs:
            dropped = dict.fromkeys(self._keys_by_revision[revision] - record.keys(), DROPPED)
        self._keys_by_revision[revision] = (self._keys_by_revision[revision] - dropped.keys()) | record.keys()
        pairs = sorted((record | dropped).items())
        # The lock stores the place where a package is installed under the key "origin".
        return [
            {"kind": key.kind, "name": key.name, "origin": key.installed_in, "digest": digest, "revisions": [revision]}
            for key, digest in pairs
        ]

    def _assign_revision(self, recipe: LegacyRecipe) -> str:
        """Return the revision of an identical earlier recipe, or else the next free revision number."""

        def identity(recipe: LegacyRecipe) -> str:
            return json.dumps([recipe.command, recipe.options or {}, recipe.input_digests], sort_keys=True)

        matching = (revision for revision, earlier in self.recipes.items() if identity(earlier) == identity(recipe))
        revision = next(matching, str(len(self.recipes) + 1))
        self.recipes[revision] = recipe
        return revision

    def _find_changes(self, current_inputs: dict[str, dict[InputKey, str]]) -> list[JsonObject]:
        """Return the items of an amendment's `input_changes`, given the inputs of each model and Python file."""
        changes = {}
        for model_or_file in current_inputs.keys() & self._previous_inputs.keys():
            earlier = self._previous_inputs[model_or_file] | self._later_reads[model_or_file]
            for key in earlier | current_inputs[model_or_file]:
                # An input that only one of the two versions has gets the placeholder hash `MISSING` in the other.
                before, after = earlier.get(key, MISSING), current_inputs[model_or_file].get(key, MISSING)
                if before != after and DROPPED not in (before, after):
                    changes[key] = {"kind": key.kind, "name": key.name, "before": before, "after": after}
        return [changes[key] for key in sorted(changes)]


def _file_inputs(reads: Iterable[JsonObject]) -> dict[InputKey, str]:
    return {InputKey("file", read["path"]): read["digest"] for read in reads}


def _digests_by_short_path(reads: Iterable[JsonObject]) -> dict[str, str]:
    """Return the hashes by the last two parts of each path, which is the form that went into the store's keys."""
    digests = defaultdict(list)
    for read in reads:
        digests["/".join(read["path"].split("/")[-2:])].append(read["digest"])
    return {name: "".join(sorted(digests[name])) for name in sorted(digests)}


def combine_digests(digests: Iterable[str]) -> str:
    """Combine the hashes of a Python file and its imports into the single hash that older formats stored."""
    return hashlib.sha256(b"".join(map(bytes.fromhex, digests))).hexdigest()


def hash_with_imports(path: Path) -> str:
    """Return the hash that older formats stored for a Python file together with the files that it imports."""
    return combine_digests(hash_content(content, ".py") for content in read_with_imports(path).values())


def read_with_imports(path: Path) -> dict[Path, bytes]:
    """Return the contents of a Python file and of the local files that it imports, in the order of hashing."""
    path = path.resolve()
    contents: dict[Path, bytes] = {}
    pending = [path]
    while pending:
        file = pending.pop()
        if file not in contents:
            contents[file] = file.read_bytes().replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            pending += _find_imported_files(parse_python(contents[file], file), file, path.parent)
    return contents


def _find_imported_files(tree: ast.Module, file: Path, main_folder: Path) -> Iterator[Path]:
    """Yield the files that the imports in `tree`, the syntax tree of `file`, could load.

    They are looked for under `main_folder`, which holds the Python file that the plan names. An import may also start
    with the name of that folder or of one above it. For example, if `main_folder` is `project/src`, then `src.nets` is
    looked for both at `project/src/src/nets.py` and at `project/src/nets.py`.
    """
    imports = []  # Each item is a folder to search, and a dotted name such as "nets.blocks".
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [(main_folder, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= len(file.parents):
            # `level` is the number of dots in a relative import.
            start = file.parents[node.level - 1] if node.level else main_folder
            imports += [(start, f"{node.module or ''}.{alias.name}") for alias in node.names]
    # Inside src/, "from src.nets import blocks" is resolved from the folder above that package.
    parent_by_folder_name = {folder.name: folder.parent for folder in reversed([main_folder, *main_folder.parents])}
    for search_path, name in list(imports):
        top_level = name.partition(".")[0]
        if search_path == main_folder and top_level and top_level in parent_by_folder_name:
            imports.append((parent_by_folder_name[top_level], name))
    for search_path, name in sorted(imports):
        for part in filter(str.isidentifier, name.split(".")):
            search_path /= part
            yield from filter(_is_file_with_exact_case, (search_path.with_suffix(".py"), search_path / "__init__.py"))


def _is_file_with_exact_case(path: Path) -> bool:
    """Return whether the file exists with exactly this case, so that hashes agree on case-insensitive disks."""
    module = path.parent if path.name == "__init__.py" else path
    return path.is_file() and module.name in (other.name for other in module.parent.iterdir())
