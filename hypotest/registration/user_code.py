"""Find the user-defined functions that a plan names, and hash files to detect when they change."""

import ast
import dataclasses
import hashlib
import io
import tokenize
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from hypotest.plan.paths import resolve_path
from hypotest.plan.schema import Plan
from hypotest.spec import conditions, measures, unlearning
from hypotest.spec.conditions.base import ExtraDataStep
from hypotest.spec.errors import InputError, KeyPath, locate_errors_under
from hypotest.spec.functions import is_function_reference, parse_function_reference
from hypotest.spec.kinds import Kind
from hypotest.spec.options import stored_as

T = TypeVar("T")

_MAX_TEXT_BYTES = 2**24
"""A larger file is hashed byte for byte, without ignoring its line endings or comments."""

_KINDS: tuple[type[Kind], ...] = *conditions.STEP_KINDS, *measures.MEASURE_KINDS, *unlearning.METHOD_KINDS
FUNCTION_KEYS = ("architecture", "function", "apply", *(kind.selector_key for kind in _KINDS if kind.is_custom))
"""The options whose value may be `file.py:function`.

They include the key, such as "transform", of each kind of step, measure or method that calls a user's function.
"""


@dataclass(frozen=True, kw_only=True)
class CodeFile:
    """A Python file that the plan names, with a label for the state of that file and of the files that it reads."""

    path: str
    """The path as the plan writes it."""
    digest: str
    """The hash that the file had when its results were first stored. The store's keys contain this hash."""
    revision_suffix: str = field(default="", metadata=stored_as("revision"))
    """This is empty at first. It becomes "+1", "+2" and so on as other inputs, such as imported files, change.

    The lock stores this field under the key "revision".
    """

    @property
    def revision_label(self) -> str:
        """The file's revision as the lock and the journal name it: the hash, followed by the suffix."""
        return self.digest + self.revision_suffix


def get_function_options(options: Any) -> dict[str, str]:
    """Return the fields of an options object whose value is a `file.py:function`."""
    values = {key: getattr(options, key, None) for key in FUNCTION_KEYS}
    return {key: value for key, value in values.items() if isinstance(value, str) and is_function_reference(value)}


def iter_plan_functions(plan: Plan) -> Iterator[tuple[KeyPath, str, Any]]:
    """Yield each `file.py:function` in the plan as (its keys in the plan, its text, the options that name it)."""
    # The options of each part of the plan that may name a function, with the keys that lead to that part.
    entries: list[tuple[KeyPath, Any]] = [(("measures", name), measure) for name, measure in plan.measures.items()]
    for name, model in plan.models.items():
        entries += [(("models", name), model), (("models", name, "data"), model.data)]
        entries.append((("models", name, "unlearn"), model.unlearn))
        # `model.apply` describes a function that derives the model from its base. The plan writes that function
        # directly under the model, as `apply: file.py:function`, so the key "apply" is only added at the end.
        entries.append((("models", name), model.apply))
    all_steps = [(name, step) for name, condition in plan.conditions.items() for step in conditions.steps(condition)]
    entries += [(("conditions", name), step) for name, step in all_steps]
    for name, step in all_steps:
        if isinstance(step, ExtraDataStep):  # The step has a data set of its own, which a function may load.
            # `extra_data_key_path` leads to it within the step, such as ("swap", "data").
            entries.append((("conditions", name, *step.extra_data_key_path), step.extra_data))
    for where, options in entries:
        for key, function in get_function_options(options).items():
            yield (*where, key), function, options


def find_function_files(plan: Plan, folder: Path) -> dict[str, Path]:
    """Return the Python files that the plan names.

    Args:
        plan: The plan.
        folder: The plan's folder, from which relative paths start.

    Returns:
        The location of each file, by its path as written in the plan.

    Raises:
        InputError: If a file is missing or is not valid Python.
    """
    files: dict[str, Path] = {}
    for where, function, _ in iter_plan_functions(plan):
        path_as_written = parse_function_reference(function).file
        if path_as_written not in files:
            with locate_errors_under(*where):
                files[path_as_written] = path = resolve_path(path_as_written, folder)
                if not path.is_file():
                    raise InputError(
                        f"the Python file {path} does not exist.",
                        "Correct the path, which is relative to the plan's folder.",
                        code="file_not_found",
                    )
                parse_python(path.read_bytes(), path)
    return dict(sorted(files.items()))


def replace_paths_with_digests(options: T, digests: Mapping[str, str]) -> T:
    """Return a copy of the options in which each Python file's path is replaced by its hash.

    A store key that is computed from the copy stays the same when the file is moved, and changes when it is edited.
    `digests` maps each path, as the plan writes it, to the file's hash. A path that it lacks stands in for its hash.
    """
    functions = {key: parse_function_reference(function) for key, function in get_function_options(options).items()}
    replacements = {key: f"{digests.get(file, file)}.py:{name}" for key, (file, name) in functions.items()}
    return dataclasses.replace(options, **replacements) if replacements else options  # type: ignore[type-var]


def hash_file(path: Path) -> str | None:
    """Return the hash of a file, or None if it cannot be read.

    Line endings and Python comments do not affect the hash, except in files too large to be treated as text.
    """
    try:
        with path.open("rb") as file:
            if path.stat().st_size > _MAX_TEXT_BYTES:
                return hashlib.file_digest(file, "sha256").hexdigest()
            content = file.read()
    except OSError:
        return None
    return hash_content(content, path.name)


def hash_content(content: bytes, name: str) -> str:
    """Return the hash of a file's content, ignoring line endings in text and comments in Python files."""
    is_text = b"\0" not in content
    if is_text:
        content = content.replace(b"\r\n", b"\n")
    with suppress(SyntaxError, ValueError, tokenize.TokenError):
        content = _strip_comments(content) if name.endswith(".py") else content
    return hashlib.sha256(content).hexdigest()


def _strip_comments(content: bytes) -> bytes:
    """Return Python source without comments and blank lines.

    Hashing the syntax tree would ignore more formatting, but the tree differs between versions of Python.
    """
    encoding, _ = tokenize.detect_encoding(io.BytesIO(content).readline)
    # A line that is blank without its comment becomes None. Blank lines inside strings have no token, and so are kept.
    lines: list[str | None] = list(content.decode(encoding).split("\n"))
    for token in tokenize.generate_tokens(io.StringIO(content.decode(encoding)).readline):
        row, column = token.start
        if token.type in (tokenize.COMMENT, tokenize.NL, tokenize.NEWLINE) and row <= len(lines):
            lines[row - 1] = (lines[row - 1] or "")[:column].rstrip() or None
    return "\n".join(line for line in lines if line is not None).rstrip().encode()


def parse_python(content: bytes, file: Path) -> ast.Module:
    """Parse Python source, and raise an `InputError` that names the file and line if it is invalid."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(content)
    except (SyntaxError, ValueError) as error:
        problem = f"this file is not valid Python: {getattr(error, 'msg', error)}."
        raise InputError(
            problem, "Fix the syntax error.", code="invalid_python", file=file, line=getattr(error, "lineno", None)
        ) from None
