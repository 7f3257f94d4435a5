"""The user's own code that a plan names, and digests that tell when it has changed."""

import ast
import dataclasses
import hashlib
import io
import tokenize
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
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


@dataclass(frozen=True, kw_only=True)
class CodeFile:
    """A Python file that the plan names. Its digest and revision together name one state of its inputs."""

    path: str
    """The path as the plan writes it."""
    digest: str
    """What stands for the file in the keys of stored work: the digest that it had when that work was first made."""
    revision: str = ""
    """Tells apart the states of its other inputs. It is empty for the first."""

    @property
    def full_revision(self) -> str:
        return self.digest + self.revision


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


def function_files(plan: Plan, folder: Path) -> dict[str, Path]:
    """Return the Python files that the plan names, by their paths as written. Raises if one is missing or invalid."""
    files: dict[str, Path] = {}
    for where, function, _ in functions_with_options(plan):
        if (written := function_of(function).file) not in files:
            with blame(*where):
                files[written] = path = expand(written, folder)
                if not path.is_file():
                    raise InputError(f"the Python file {path} does not exist.", "Paths start at the plan's folder.")
                parsed(path.read_bytes(), path)
    return dict(sorted(files.items()))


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
