"""Reading a plan's YAML into plain values, while remembering the line of each."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, ReusedAnchorWarning, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from hypotest.files import decode, read_at_most
from hypotest.plan.numbers import as_number
from hypotest.plan.reading import yaml_errors
from hypotest.spec.errors import InputError, Quote, Where
from hypotest.spec.wording import family_of

MOST_BYTES = 1_000_000
MOST_VALUES = 200_000
MOST_DEPTH = 20
_WIDEST = 200
"""The most characters of a line that a message quotes."""
_TOO_MUCH = f"the plan is nested over {MOST_DEPTH} levels deep, or holds over {MOST_VALUES:,} values."

# Under these keys a value is text, however much it looks like a number: "title: 1.10", "path: 2024/05".
_TEXT_KEYS = frozenset(
    {"title", "null", "alternative", "predict", "given", "terms", "model", "measure"}
    | {"name", "path", "checkpoint", "image", "label", "layers", "layer", "features", "of", "from", "split", "fit"}
    | {"table", "seed", "condition", "value", "column", "order", "source", "under", "authors", "registration"}
    | {"without", "forget", "retain", "others", "share_of", "text", "like", "among", "tokenizer", "labels_of"}
    | {"rows", "sheet", "example", "cluster", "command", "results", "code", "inputs", "apply"}
)
_CORE_TAG = re.compile(r"tag:yaml\.org,2002:(str|int|float|bool|null|map|seq|merge|timestamp|value|yaml)")


class PlanFile:
    """A plan file: its `values`, and the means to point at any of them in a message."""

    def __init__(self, path: Path, content: bytes | None = None) -> None:
        self.path = path
        self.content = _read(path) if content is None else content
        text = yaml_errors.mended(decode(self.content))
        self._lines = text.split("\n")
        self._marks: dict[Where, tuple[Node, Node]] = {}
        self._count = 0
        self.warnings: dict[str, None] = {}
        self.quoted: set[Where] = set()
        """The places of the values that would be numbers without their quotes."""
        self.values: Any = self._convert(self._compose(text), ())

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Give this file's name and a line to each input error raised inside that names a place in the plan."""
        try:
            yield
        except InputError as error:
            if error.file is None and error.where is not None:
                self._locate(error, error.where)
            raise

    def line_of(self, where: Where) -> int:
        found = self._nearest(where)
        return int(self._marks[found][0].start_mark.line) + 1 if found else 1

    def _locate(self, error: InputError, where: Where) -> None:
        error.file, error.line = str(self.path), 1
        found = self._nearest(where)
        if not found:
            return
        key, value = self._marks[found]
        # An unknown key has its name marked, any other mistake its value.
        node = value if isinstance(value, ScalarNode) and value.value and where[-1] != KEY else key
        error.line = node.start_mark.line + 1
        error.quote = error.quote or self._quote(node.start_mark, node.end_mark)

    def _nearest(self, where: Where) -> Where:
        """The deepest place on the way to `where` that the file has, also by way of a sweep or a plan-wide key."""
        found: Where = ()
        for step in where:
            ways: list[Where] = [(*found, step), (*found, family_of(str(step))), (*found, "sweep", step)]
            if len(found) == 2 and step in ("data", "seeds"):
                ways.append((step,))
            way = next((way for way in ways if way in self._marks), None)
            if way is None:
                break
            found = way
        return found

    def _quote(self, start: Any, end: Any) -> Quote | None:
        line = self._lines[min(start.line, len(self._lines) - 1)]
        indent = len(line) - len(line.lstrip())
        stop = end.column if end.line == start.line else len(line)
        first = max(indent, start.column - _WIDEST // 2) if len(line) > _WIDEST else indent
        shown = line[first : first + _WIDEST].rstrip()
        return Quote(shown, max(0, start.column - first), min(stop - first, _WIDEST)) if shown else None

    def _mistake(self, node: Node, problem: str, remedy: str) -> InputError:
        quote = self._quote(node.start_mark, node.end_mark)
        return InputError(problem, remedy, file=self.path, line=node.start_mark.line + 1, quote=quote)

    def _compose(self, text: str) -> Node:
        # The parser would take many seconds to get as far as the limits.
        if text.count(",") + text.count("\n") > MOST_VALUES or re.search(r"[\[{](?:\s*[\[{]){99}", text):
            raise InputError(_TOO_MUCH, "Check its brackets, or split the plan.", file=self.path, line=1)
        try:
            with warnings.catch_warnings(action="ignore", category=ReusedAnchorWarning):
                nodes = [node for node in YAML(typ="safe", pure=True).compose_all(text) if node.value != ""]
        except MarkedYAMLError as error:
            raise self._syntax_error(error) from None
        except RecursionError:
            raise InputError("the plan is nested too deeply.", "Check its brackets.", file=self.path, line=1) from None
        except (YAMLError, ValueError, OverflowError, AssertionError, KeyError) as error:  # the last two: "%YAML 1.3"
            line = text.count("\n", 0, getattr(error, "position", text.find("%YAML") + 1)) + 1
            problem = f"this is not valid YAML: {str(error).splitlines()[0]}."
            raise InputError(problem, "Remove that, and save as plain text.", file=self.path, line=line) from None
        if not nodes:
            raise InputError("the plan is empty.", 'Run "hypotest new NAME" for one that runs.', file=self.path, line=1)
        if len(nodes) > 1:
            raise self._mistake(nodes[1], "a second YAML document starts here.", "Keep one plan in each file.")
        node: Node = nodes[0]
        return node

    def _syntax_error(self, error: MarkedYAMLError) -> InputError:
        # An unclosed bracket or quote is noticed lines later; the context is where it opened.
        opened = re.search("flow|quoted|simple key", error.context or "") and error.context_mark
        mark = opened or error.problem_mark or error.context_mark
        number = min(mark.line, len(self._lines) - 1)
        remedy = yaml_errors.syntax_remedy(self._lines[number], f"{error.context} {error.problem}")
        problem = f"this is not valid YAML: {error.problem}."
        return InputError(problem, remedy, file=self.path, line=number + 1, quote=self._quote(mark, mark))

    def _convert(self, node: Node, where: Where) -> Any:
        self._count += 1
        if len(where) > MOST_DEPTH or self._count > MOST_VALUES:
            raise self._mistake(node, _TOO_MUCH, "Look for an alias (*name) that contains or multiplies itself.")
        if not _CORE_TAG.fullmatch(str(node.tag)):
            raise self._mistake(node, f"a plan cannot use the YAML tag {node.tag}.", "Put the value in quotes.")
        if isinstance(node, MappingNode):
            pairs = self._pairs(node, len(where))
            self._marks.update({(*where, name): pair for name, pair in pairs.items()})
            return {name: self._convert(value, (*where, name)) for name, (_, value) in pairs.items()}
        if isinstance(node, SequenceNode):
            self._marks.update({(*where, index): (item, item) for index, item in enumerate(node.value)})
            return [self._convert(item, (*where, index)) for index, item in enumerate(node.value)]
        assert isinstance(node, ScalarNode)
        if node.style:
            if not isinstance(as_number(node.value.replace(",", ".")), str):
                self.quoted.add(where)
            return self._text_of(node)
        if node.value in ("", "~", "null", "Null", "NULL"):
            return None
        key = next((step for step in reversed(where) if isinstance(step, str)), "")
        self._check_unquoted(node, key, where)
        if where[:2] == ("table", "where") or where[2:4] == ("results", "where"):
            return str(node.value)
        if any("options" in str(step).split(".") for step in where[1 if where[:1] == ("data",) else 2 :]):
            return _as_argument(node.value)
        return str(node.value) if key in _TEXT_KEYS else as_number(node.value)

    def _check_unquoted(self, node: ScalarNode, key: str, where: Where) -> None:
        """Two ways in which YAML reads valid text otherwise than it was meant."""
        is_free = key in (*yaml_errors.PROSE, "name", "authors") or "options" in where or "where" in where
        if not is_free and yaml_errors.is_in_curly_quotes(node.value):
            raise self._mistake(node, f"this value of {key} stands in curly quotes.", yaml_errors.STRAIGHTEN)
        rest = self._lines[min(node.end_mark.line, len(self._lines) - 1)][node.end_mark.column :]
        if key in yaml_errors.PROSE and yaml_errors.seems_cut(node.value, rest):
            self.warnings[
                f'On line {node.end_mark.line + 1}, "#" starts a comment, so the text ends with "{node.value[-30:]}". '
                f"If it should go on: {yaml_errors.quoting(key, node.value + rest)}"
            ] = None

    def _text_of(self, node: ScalarNode) -> str:
        """A scalar's text. JSON writers escape a rare character as two halves, which are joined here."""
        try:
            return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            remedy = "Write the character itself, or use single quotes."
            raise self._mistake(node, "this text has a \\u escape that is no character.", remedy) from None

    def _pairs(self, node: Node, depth: int) -> dict[str, tuple[Node, Node]]:
        """A mapping's entries by name, with those that `<<:` merges in. A key is always a word, `null` too."""
        self._count += 1
        if not isinstance(node, MappingNode) or depth > MOST_DEPTH or self._count > MOST_VALUES:
            raise self._mistake(node, "this cannot be merged in with <<.", "Merge a plain mapping: <<: *name.")
        own: dict[str, tuple[Node, Node]] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise self._mistake(key, "a key must be a plain name.", "If this is text, put it in quotes.")
            name = self._text_of(key)
            if name in own:
                problem = f'"{name}" stands twice here; the first is on line {own[name][0].start_mark.line + 1}.'
                raise self._mistake(key, problem, "Remove or rename one of them.")
            own[name] = (key, value)
        if "<<" in own:
            merged = own.pop("<<")[1]
            for parent in merged.value if isinstance(merged, SequenceNode) else [merged]:
                own = self._pairs(parent, depth + 1) | own
        return own


KEY = "<key>"
"""As the last step of an error's `where`, this says that the mistake is in the key's name and not in its value."""


def _as_argument(text: str) -> bool | int | float | str:
    """A plain value for a user's function, which can tell true from "true", and 1.0 from 1."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    number = as_number(text)
    return float(number) if isinstance(number, int) and re.search(r"[./]|^[^x]*[eE]", text) else number


def _read(path: Path) -> bytes:
    try:
        return read_at_most(path, MOST_BYTES, "a plan", "Give the plan's YAML file.")
    except OSError as error:
        remedy = 'Give the path of a plan\'s YAML file, or write one with "hypotest new NAME".'
        raise InputError(f"the plan cannot be read: {error.strerror}.", remedy, file=path) from None
