"""The user's own code that a plan names, and digests that tell when it has changed."""

import ast
import dataclasses
import hashlib
import io
import itertools
import tokenize
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from hypotest.plan.paths import expand
from hypotest.plan.schema import Plan
from hypotest.spec import conditions, measures, unlearning
from hypotest.spec.conditions import steps
from hypotest.spec.errors import InputError, Where, blame
from hypotest.spec.functions import function_of, is_function
from hypotest.spec.kinds import Kind

T = TypeVar("T")

_LARGEST_TEXT = 2**24

_KINDS: tuple[type[Kind], ...] = *conditions.KINDS, *measures.KINDS, *unlearning.KINDS
FUNCTION_KEYS = ("architecture", "function", "apply", *(kind.key for kind in _KINDS if kind.is_own))
"""The options whose value may be `file.py:function`."""


@dataclass(frozen=True, order=True)
class Read:
    """A file that the user's code opened or imported, beyond those that `covered` finds."""

    path: str
    """The path from the plan's folder."""
    digest: str
    """The digest is empty for a file that the code wrote itself, which is no input."""


@dataclass(frozen=True, kw_only=True)
class CodeFile:
    path: str
    """The path as the plan writes it."""
    digest: str
    """The digest of the file, and of the files beside it that it imports."""
    reads: tuple[Read, ...] = ()
    revision: str = ""
    """Tells apart the contents that the files which it reads have had. Empty for those first locked."""


@dataclass(frozen=True, kw_only=True)
class Scripts:
    """The files that the commands of these models run or read."""

    models: tuple[str, ...]
    files: tuple[Read, ...]
    variables: tuple[Read, ...] = ()
    """The environment variables in the commands, with digests of their values, unless those are paths."""

    @cached_property
    def contents(self) -> dict[str, str]:
        """The digests by `known_as`."""
        return {
            name: "".join(sorted(file.digest for file in files))
            for name, files in itertools.groupby(sorted((*self.files, *self.variables), key=known_as), known_as)
        }


def known_as(file: Read) -> str:
    """A command's file with its folder's name. Where that lies may differ between machines."""
    return "/".join(file.path.split("/")[-2:])


def functions_of(options: Any) -> dict[str, str]:
    """The options of a dataclass that name a function."""
    given = {key: getattr(options, key, None) for key in FUNCTION_KEYS}
    return {key: value for key, value in given.items() if isinstance(value, str) and is_function(value)}


def functions_with_options(plan: Plan) -> Iterator[tuple[Where, str, Any]]:
    """Each `file.py:function` in the plan, with its place and the entry that names it."""
    entries: list[tuple[Where, Any]] = [(("measures", name), measure) for name, measure in plan.measures.items()]
    for name, model in plan.models.items():
        entries += [(("models", name), model), (("models", name, "data"), model.data)]
        entries += [(("models", name, "unlearn"), model.unlearn), (("models", name), model.apply)]
    listed = [(("conditions", name), step) for name, c in plan.conditions.items() for step in steps(c)]
    entries += [*listed, *(((*where, *step.other_data_key), step.other_data) for where, step in listed)]
    for where, options in entries:
        yield from (((*where, key), function, options) for key, function in functions_of(options).items())


def code_files(plan: Plan, folder: Path) -> tuple[CodeFile, ...]:
    found: dict[str, CodeFile] = {}
    for where, function, _ in functions_with_options(plan):
        if (written := function_of(function).file) not in found:
            with blame(*where):
                found[written] = CodeFile(path=written, digest=file_digest(expand(written, folder)))
    return tuple(found[written] for written in sorted(found))


def pinned(options: T, digests: Mapping[str, str]) -> T:
    """`options` with each file's digest in the place of its path: a moved file is the same, an edited one is not."""
    named = {key: function_of(function) for key, function in functions_of(options).items()}
    changed = {key: f"{digests.get(file, file)}.py:{name}" for key, (file, name) in named.items()}
    return dataclasses.replace(options, **changed) if changed else options  # type: ignore[type-var]


def content_digest(path: Path) -> str | None:
    """The digest of a file that the code reads, or None if it is not there.

    Line endings and Python's comments do not count.
    """
    try:
        with path.open("rb") as file:
            if path.stat().st_size > _LARGEST_TEXT:
                return hashlib.file_digest(file, "sha256").hexdigest()
            content = file.read()
    except OSError:
        return None
    return digest_of(content, path.name)


def digest_of(content: bytes, name: str) -> str:
    if b"\0" not in content:
        content = content.replace(b"\r\n", b"\n")
    with suppress(SyntaxError, ValueError, tokenize.TokenError):
        content = _bare(content) if name.endswith(".py") else content
    return hashlib.sha256(content).hexdigest()


def file_digest(path: Path) -> str:
    """The digest of a Python file that a plan names, and of the files beside it that it imports."""
    return joint_digest(digest_of(content, ".py") for content in covered(path).values())


def joint_digest(digests: Iterable[str]) -> str:
    return hashlib.sha256(b"".join(map(bytes.fromhex, digests))).hexdigest()


def covered(path: Path) -> dict[Path, bytes]:
    """The files that go into the digest of this one."""
    if not path.is_file():
        raise InputError(f"the Python file {path} does not exist.", "Paths start at the plan's folder.")
    path = path.resolve()
    contents: dict[Path, bytes] = {}
    waiting = [path]
    while waiting:
        if (file := waiting.pop()) not in contents:
            contents[file] = file.read_bytes().replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            waiting += imported(parsed(contents[file], file), file, path.parent)
    return contents


def _bare(content: bytes) -> bytes:
    """Valid code without its comments and blank lines. The syntax tree would do more, but differs between Pythons."""
    encoding = tokenize.detect_encoding(io.BytesIO(content).readline)[0]
    lines: list[str | None] = list(content.decode(encoding).split("\n"))
    for token in tokenize.generate_tokens(io.StringIO(content.decode(encoding)).readline):
        row, column = token.start
        if token.type in (tokenize.COMMENT, tokenize.NL, tokenize.NEWLINE) and row <= len(lines):
            lines[row - 1] = (lines[row - 1] or "")[:column].rstrip() or None
    return "\n".join(line for line in lines if line is not None).rstrip().encode()


def parsed(content: bytes, file: Path) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(content)
    except (SyntaxError, ValueError) as error:
        problem = f"this is not valid Python: {getattr(error, 'msg', error)}."
        raise InputError(problem, "Correct it.", file=file, line=getattr(error, "lineno", None)) from None


def imported(tree: ast.Module, file: Path, root: Path) -> Iterator[Path]:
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
