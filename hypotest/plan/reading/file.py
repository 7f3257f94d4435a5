"""Parse a plan's YAML into plain Python values, and remember the position of each value in the file.

The module converts YAML's node tree itself instead of using a standard loader. This keeps line numbers for error
messages, and lets the key decide whether a value is text or a number.

It also handles the YAML mistakes that people make when they type or paste a plan. Whitespace problems that have only
one possible meaning are repaired. For other mistakes, the error suggests a fix.
"""

import json
import os
import re
import shlex
import subprocess
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, ReusedAnchorWarning, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from hypotest.files import decode_text, read_limited
from hypotest.plan.numbers import parse_number_or_keep_text
from hypotest.spec.errors import InputError, KeyPath, SourceExcerpt
from hypotest.spec.formatting import strip_sweep_label
from hypotest.spec.notes import Note

MAX_PLAN_BYTES = 1_000_000
MAX_PLAN_VALUES = 200_000
MAX_PLAN_DEPTH = 20
_MAX_EXCERPT_WIDTH = 200
"""The maximum number of characters of a line that an error message quotes."""
_TOO_LARGE_MESSAGE = (
    f"the plan is nested over {MAX_PLAN_DEPTH} levels deep, or contains over {MAX_PLAN_VALUES:,} values."
)

# The value of these keys is always text, even if it looks like a number, as in "title: 1.10" or "path: 2024/05".
_TEXT_KEYS = frozenset(
    {"title", "null", "alternative", "predict", "given", "terms", "model", "measure"}
    | {"name", "path", "checkpoint", "image", "label", "layers", "layer", "features", "of", "from", "split", "fit"}
    | {"table", "seed", "condition", "value", "column", "order", "source", "under", "authors", "registration"}
    | {"without", "forget", "retain", "others", "share_of", "text", "like", "among", "tokenizer", "labels_of"}
    | {"rows", "sheet", "example", "cluster", "command", "results", "code", "inputs", "apply"}
    | {"prediction", "positive", "log_likelihood"}
)
_CORE_TAG = re.compile(r"tag:yaml\.org,2002:(str|int|float|bool|null|map|seq|merge|timestamp|value|yaml)")
_HUNDRED_OPENING_BRACKETS = re.compile(r"[\[{](?:\s*[\[{]){99}")

ERROR_IS_IN_KEY_NAME = "<key>"
"""Appended to an error's key path to say that the mistake is in the name of the last key, not in its value."""
PROSE_KEYS = ("title", "null", "alternative")
"""The keys whose values are free text. The key "null" holds the null hypothesis."""
CURLY_QUOTES_REMEDY = (
    'YAML does not treat curly quotes as quotes, but as part of the text. Replace them with straight quotes ("), or '
    "remove them."
)

_CURLY_QUOTE = "[“”„‘’«»]"
_TEXT_WITH_BRACKETS = r"""[^{}\[\],:"'\s][^{}\[\],:"']*(?:\[[^\[\]]*\][^{}\[\],"']*)+"""
"""Matches unquoted text that contains square brackets, such as `a < blend[0.5]`."""


class PlanFile:
    """A parsed plan file that can map a key path, such as ("models", "bn", "train"), back to a line.

    Args:
        path: The path of the file, which messages also use as its name.
        content: The bytes to parse. By default they are read from `path`.

    Attributes:
        path: The path of the file.
        content: The raw bytes.
        values: The document as nested dicts, lists and scalars.
        warnings: Warnings about YAML that is valid but probably not what was meant. The dict serves as an ordered set.
        quoted_numbers: The key paths of the quoted values that would be numbers without their quotes.

    Raises:
        InputError: If the file cannot be read, is not valid YAML, or is too large.
    """

    def __init__(self, path: Path, content: bytes | None = None) -> None:
        self.path = path
        self.content = _read_plan_bytes(path) if content is None else content
        text = normalize_whitespace(decode_text(self.content))
        self._lines = text.split("\n")
        self._nodes: dict[KeyPath, tuple[Node, Node]] = {}  # The key node and the value node at each key path.
        self._value_count = 0
        self.warnings: dict[Note, None] = {}
        self.quoted_numbers: set[KeyPath] = set()
        self.values: Any = self._convert(self._parse_nodes(text), ())

    @contextmanager
    def locate_errors(self) -> Iterator[None]:
        """Add this file's name and a line number to any `InputError` from the block that has a key path but no file.

        If the error's remedy gives the command `hypotest amend PLAN`, the file's path is filled in there too.
        """
        try:
            yield
        except InputError as error:
            lacks_file = error.file is None
            if lacks_file and error.where is not None:  # `where` is the key path.
                self._locate(error, error.where)
            error.remedy = error.remedy.replace("hypotest amend PLAN", f"hypotest amend {quote_for_shell(self.path)}")
            raise

    def line_of(self, where: KeyPath) -> int:
        """Return the line number of a key path, or of its deepest ancestor that the file contains."""
        existing_path = self._nearest_existing_path(where)
        if not existing_path:
            return 1
        key_node, _ = self._nodes[existing_path]
        return int(key_node.start_mark.line) + 1

    def _locate(self, error: InputError, where: KeyPath) -> None:
        """Fill in the error's file and line, and its `quote`, which is the excerpt of that line that it shows."""
        error.file = str(self.path)
        error.line = 1
        existing_path = self._nearest_existing_path(where)
        if not existing_path:
            return
        key, value = self._nodes[existing_path]
        # Underline the value, unless the key itself is wrong or the value is empty or not a scalar.
        is_nonempty_scalar = isinstance(value, ScalarNode) and value.value
        is_key_wrong = where[-1] == ERROR_IS_IN_KEY_NAME
        node = value if is_nonempty_scalar and not is_key_wrong else key
        error.line = node.start_mark.line + 1
        error.quote = error.quote or self._make_excerpt(node.start_mark, node.end_mark)

    def _nearest_existing_path(self, where: KeyPath) -> KeyPath:
        """Follow `where` through the file as far as possible, and return the key path that was reached.

        An error's key path refers to the plan with its sweeps expanded, but the file may have the key elsewhere.
        A member such as `blend[0.5]` is written as `blend`, a swept key is inside `sweep:`, and a model's `data` and
        `seeds` may be at the top level.
        """
        path: KeyPath = ()
        for key in where:
            candidates: list[KeyPath] = [(*path, key), (*path, strip_sweep_label(str(key))), (*path, "sweep", key)]
            is_at_entry = len(path) == 2  # The path is a section and the name of an entry.
            if is_at_entry and key in ("data", "seeds"):
                candidates.append((key,))
            existing = [candidate for candidate in candidates if candidate in self._nodes]
            if not existing:
                break
            path = existing[0]
        return path

    def _make_excerpt(self, start: Any, end: Any) -> SourceExcerpt | None:
        """Return the line at the YAML mark `start`, underlined up to `end` and shortened if it is very long."""
        line = self._lines[min(start.line, len(self._lines) - 1)]
        indent = len(line) - len(line.lstrip())
        end_column = end.column if end.line == start.line else len(line)
        first_column = max(indent, start.column - _MAX_EXCERPT_WIDTH // 2) if len(line) > _MAX_EXCERPT_WIDTH else indent
        excerpt = line[first_column : first_column + _MAX_EXCERPT_WIDTH].rstrip()
        if not excerpt:
            return None
        underline_start = max(0, start.column - first_column)
        underline_end = min(end_column - first_column, _MAX_EXCERPT_WIDTH)
        return SourceExcerpt(excerpt, underline_start, underline_end)

    def _error_at(self, node: Node, problem: str, remedy: str, *, code: str) -> InputError:
        quote = self._make_excerpt(node.start_mark, node.end_mark)
        return InputError(problem, remedy, code=code, file=self.path, line=node.start_mark.line + 1, quote=quote)

    def _parse_nodes(self, text: str) -> Node:
        """Parse the text, which must be a single YAML document, and return its root node."""
        # Estimate the size and nesting first, because the parser would take many seconds on a file that is too large.
        estimated_value_count = text.count(",") + text.count("\n")
        if estimated_value_count > MAX_PLAN_VALUES or _HUNDRED_OPENING_BRACKETS.search(text):
            raise InputError(
                _TOO_LARGE_MESSAGE,
                "Check its brackets, or split the plan.",
                code="plan_too_large",
                file=self.path,
                line=1,
            )
        try:
            with warnings.catch_warnings(action="ignore", category=ReusedAnchorWarning):
                documents = [node for node in YAML(typ="safe", pure=True).compose_all(text) if node.value != ""]
        except MarkedYAMLError as error:
            raise self._syntax_error(error) from None
        except RecursionError:
            raise InputError(
                "the plan is nested too deeply.", "Check its brackets.", code="plan_too_large", file=self.path, line=1
            ) from None
        except (YAMLError, ValueError, OverflowError, AssertionError, KeyError) as error:
            # ruamel.yaml raises the last two for an unsupported directive such as "%YAML 1.3".
            line = text.count("\n", 0, getattr(error, "position", text.find("%YAML") + 1)) + 1
            problem = f"this is not valid YAML: {str(error).splitlines()[0]}."
            raise InputError(
                problem,
                "Remove that character or directive, and save the file as plain text.",
                code="invalid_yaml",
                file=self.path,
                line=line,
            ) from None
        if not documents:
            raise InputError(
                "the plan is empty.",
                'Run "hypotest new NAME" to create an example plan.',
                code="empty_plan",
                file=self.path,
                line=1,
            )
        if len(documents) > 1:
            raise self._error_at(
                documents[1],
                "a second YAML document starts here.",
                "Keep one plan in each file.",
                code="several_yaml_documents",
            )
        node: Node = documents[0]
        return node

    def _syntax_error(self, error: MarkedYAMLError) -> InputError:
        # The parser notices an unclosed bracket or quote only lines later. Its context mark shows where it was opened.
        # In its messages, "flow" refers to {...} or [...], and "simple key" to a key whose colon it has not found.
        is_unclosed = re.search("flow|quoted|simple key", error.context or "")
        opening_mark = error.context_mark if is_unclosed else None
        mark = opening_mark or error.problem_mark or error.context_mark
        line_index = min(mark.line, len(self._lines) - 1)
        remedy = suggest_syntax_fix(self._lines[line_index], f"{error.context} {error.problem}")
        problem = f"this is not valid YAML: {error.problem}."
        return InputError(
            problem,
            remedy,
            code="invalid_yaml",
            file=self.path,
            line=line_index + 1,
            quote=self._make_excerpt(mark, mark),
        )

    def _convert(self, node: Node, where: KeyPath) -> Any:
        """Convert a node to plain values, and record the location of everything inside it."""
        self._value_count += 1
        if len(where) > MAX_PLAN_DEPTH or self._value_count > MAX_PLAN_VALUES:
            raise self._error_at(
                node,
                _TOO_LARGE_MESSAGE,
                "Look for a YAML alias (*name) that contains itself, or that is repeated very many times.",
                code="plan_too_large",
            )
        if not _CORE_TAG.fullmatch(str(node.tag)):
            raise self._error_at(
                node,
                f"a plan cannot use the YAML tag {node.tag}.",
                "Put the value in quotes.",
                code="unsupported_yaml_tag",
            )
        if isinstance(node, MappingNode):
            pairs = self._mapping_entries(node, len(where))
            self._nodes.update({(*where, name): pair for name, pair in pairs.items()})
            return {name: self._convert(value, (*where, name)) for name, (_, value) in pairs.items()}
        if isinstance(node, SequenceNode):
            self._nodes.update({(*where, index): (item, item) for index, item in enumerate(node.value)})
            return [self._convert(item, (*where, index)) for index, item in enumerate(node.value)]
        assert isinstance(node, ScalarNode)
        return self._convert_scalar(node, where)

    def _convert_scalar(self, node: ScalarNode, where: KeyPath) -> Any:
        """Convert a scalar to text, a number, a boolean or None, depending on its quoting and on its key."""
        if node.style:  # The scalar is quoted, or is a block of text.
            # A decimal comma, as in "0,5", counts too.
            is_number = not isinstance(parse_number_or_keep_text(node.value.replace(",", ".")), str)
            if is_number:
                self.quoted_numbers.add(where)
            return self._scalar_text(node)
        if node.value in ("", "~", "null", "Null", "NULL"):
            return None
        key = next((part for part in reversed(where) if isinstance(part, str)), "")
        self._check_unquoted(node, key, where)
        # The values of a row filter stay text until they are compared with the table.
        # Such a filter is written under table.where or under models.NAME.results.where.
        is_row_filter = where[:2] == ("table", "where") or where[2:4] == ("results", "where")
        if is_row_filter:
            return str(node.value)
        # The arguments of a user's function are written under the key "options". Skip the section and the entry's
        # name, so that a model or condition that happens to be called "options" is not mistaken for that key.
        # In a sweep, the key may be part of a dotted name, as in `sweep: {options.noise: [0.1, 0.2]}`.
        keys_in_entry = where[1:] if where[:1] == ("data",) else where[2:]
        is_function_argument = any("options" in str(part).split(".") for part in keys_in_entry)
        if is_function_argument:
            return _parse_argument(node.value)
        return str(node.value) if key in _TEXT_KEYS else parse_number_or_keep_text(node.value)

    def _check_unquoted(self, node: ScalarNode, key: str, where: KeyPath) -> None:
        """Reject a value in curly quotes, and warn if a `#` appears to cut off a sentence."""
        allows_curly_quotes = key in (*PROSE_KEYS, "name", "authors") or "options" in where or "where" in where
        if not allows_curly_quotes and is_in_curly_quotes(node.value):
            raise self._error_at(
                node,
                f'this value of "{key}" is in curly quotes.',
                CURLY_QUOTES_REMEDY,
                code="curly_quotes",
            )
        rest_of_line = self._lines[min(node.end_mark.line, len(self._lines) - 1)][node.end_mark.column :]
        if key in PROSE_KEYS and seems_cut_by_comment(node.value, rest_of_line):
            warning = Note(
                "text_cut_by_comment",
                f'On line {node.end_mark.line + 1}, "#" starts a comment, so the text ends with "{node.value[-30:]}". '
                "If the rest belongs to the text, put it all in quotes. "
                f"{suggest_quoting(key, node.value + rest_of_line)}",
            )
            self.warnings[warning] = None

    def _scalar_text(self, node: ScalarNode) -> str:
        """Return a scalar's text, joining the UTF-16 surrogate pairs with which JSON writers escape some characters."""
        try:
            return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            remedy = "Write the character itself, or use single quotes."
            raise self._error_at(
                node, "this text has a \\u escape that is not a valid character.", remedy, code="invalid_unicode_escape"
            ) from None

    def _mapping_entries(self, node: Node, depth: int) -> dict[str, tuple[Node, Node]]:
        """Return the key node and value node of each entry of a mapping, including entries merged in with `<<:`.

        Keys are always read as text, even the key `null`.
        """
        self._value_count += 1
        if not isinstance(node, MappingNode) or depth > MAX_PLAN_DEPTH or self._value_count > MAX_PLAN_VALUES:
            raise self._error_at(
                node,
                "this value cannot be merged with <<.",
                "Merge a plain mapping, as in <<: *name.",
                code="invalid_yaml_merge",
            )
        entries: dict[str, tuple[Node, Node]] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise self._error_at(
                    key, "a key must be a plain name.", "If this is text, put it in quotes.", code="key_not_a_name"
                )
            name = self._scalar_text(key)
            if name in entries:
                first_key, _ = entries[name]
                problem = f'the key "{name}" appears twice. The first is on line {first_key.start_mark.line + 1}.'
                raise self._error_at(key, problem, "Remove or rename one of them.", code="duplicate_key")
            entries[name] = (key, value)
        if "<<" in entries:
            _, merged = entries.pop("<<")
            parents = merged.value if isinstance(merged, SequenceNode) else [merged]
            for parent in parents:
                entries = self._mapping_entries(parent, depth + 1) | entries
        return entries


def _parse_argument(text: str) -> bool | int | float | str:
    """Parse an unquoted argument of a user-defined function, keeping booleans, floats and integers distinct."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    number = parse_number_or_keep_text(text)
    # 1.0, 2/2 and 1e3 have been parsed as integers, but the function should get them as floats.
    has_point_or_slash = "." in text or "/" in text
    has_exponent = re.match(r"[^x]*[eE]", text)  # An "e" after an "x" is a hexadecimal digit, as in 0x1e.
    return float(number) if isinstance(number, int) and (has_point_or_slash or has_exponent) else number


def _read_plan_bytes(path: Path) -> bytes:
    try:
        return read_limited(path, MAX_PLAN_BYTES, "a plan", "Give the plan's YAML file.")
    except OSError as error:
        remedy = 'Give the path of a plan\'s YAML file, or write one with "hypotest new NAME".'
        raise InputError(
            f"the plan cannot be read: {error.strerror}.",
            remedy,
            code="file_not_found" if isinstance(error, FileNotFoundError) else "file_unreadable",
            file=path,
        ) from None


def quote_for_shell(path: Path) -> str:
    """Return a path as it has to be typed in a command."""
    return subprocess.list2cmdline([str(path)]) if os.name == "nt" else shlex.quote(str(path))


def normalize_whitespace(text: str) -> str:
    """Replace no-break spaces and tabs with ordinary spaces.

    Tabs inside quotes are kept. So are indenting tabs if other lines are indented with spaces, because the intended
    width of a tab is then unknown.
    """
    text = text.replace("\xa0", " ")
    if "\t" not in text:
        return text
    indents_with_spaces = re.search(r"^\t* [ \t]*[^\s#]", text, re.MULTILINE)
    if not indents_with_spaces:
        text = re.sub(r"^\t+", lambda tabs: "  " * len(tabs[0]), text, flags=re.MULTILINE)
    indent_or_quoted = r"""^[ \t]++(?=[^\s#])|(?<!\w)(?:"[^"\n]*"|'[^'\n]*')"""
    # Indentation and quoted text are matched first and put back unchanged, so only the other tabs are replaced.
    return re.sub(rf"({indent_or_quoted})|\t", lambda match: match[1] or " ", text, flags=re.MULTILINE)


def is_in_curly_quotes(value: str) -> bool:
    """Return whether the value starts and ends with typographic quotation marks."""
    return bool(re.fullmatch(f"{_CURLY_QUOTE}.*{_CURLY_QUOTE}", value))


def seems_cut_by_comment(text: str, rest_of_line: str) -> bool:
    """Return whether the comment in `rest_of_line` looks like the continuation of the sentence in `text`."""
    return not text.endswith((".", "?", "!")) and bool(re.match(r" #| +#\S", rest_of_line))


def suggest_quoting(key: str, text: str) -> str:
    """Return advice that shows the key with its text correctly quoted."""
    return f"Write {key}: {json.dumps(text.strip(), ensure_ascii=False)}"


def suggest_syntax_fix(line: str, parser_message: str) -> str:
    """Return the most likely fix for a YAML syntax error, given the offending line and the parser's message."""
    if "\t" in line or "\\t" in parser_message:
        return "Replace the tab with spaces."
    if re.search(rf"[:,\[{{-] *{_CURLY_QUOTE}", line):
        return CURLY_QUOTES_REMEDY
    if "escape" in parser_message:
        return "Inside double quotes, a backslash starts an escape sequence. Use single quotes, or write paths with /."
    if line.lstrip().startswith("```"):
        return "Remove the lines of backticks. They belong to the Markdown that the plan was copied from."
    # "flow" is YAML's word for the inline {...} and [...] syntax.
    if "flow" in parser_message and re.search(r"""command: [^"'\[]*\{\w+\}""", line):
        return 'Inside {...}, the whole command needs quotes, as in command: "python train.py --seed {seed}".'
    if pattern_match := re.search(r"(\w+):\s+(\{\w+\}(?:\{\w+\}|[^\s,}])+)", line):
        advice = suggest_quoting(key=pattern_match[1], text=pattern_match[2])
        return f"A path or pattern that starts with {{ needs quotes. {advice}"
    if "\uff1a" in line and ":" not in line:
        return "This line has a full-width colon. Write an ordinary colon followed by a space."
    prose_match = re.fullmatch(rf"\s*({'|'.join(PROSE_KEYS)}): +([^\w\s].*)", line)
    if prose_match and "quoted" not in parser_message:
        return (
            f"Text that starts with a symbol needs quotes. {suggest_quoting(key=prose_match[1], text=prose_match[2])}"
        )
    if "'`'" in parser_message:
        return 'A value that starts with a backtick needs quotes, as in predict: "`my name` < other".'
    if "alias" in parser_message:
        return "Define the anchor (&name) above its use. If this is text that starts with *, put it in quotes."
    if "flow" in parser_message:
        bracket_match = re.search(rf"[{{\[,](?:\s*[\w.]+: )?\s*({_TEXT_WITH_BRACKETS})", line)
        if bracket_match:
            return f'Inside {{...}} or [...], text with square brackets needs quotes: "{bracket_match[1].strip()}".'
        return "Close every { and [. Inside them, text that contains a bracket, comma or colon needs quotes."
    if "quoted" in parser_message:
        return "Close the quote that opens here."
    if "mapping values" in parser_message:
        colon_match = re.fullmatch(r"\s*(\w+): +([^{\[\"'].*:(?: .*)?)", line)
        if colon_match:
            return f'Text that contains ": " needs quotes. {suggest_quoting(key=colon_match[1], text=colon_match[2])}'
        return 'Text that contains ": " needs quotes. Otherwise, indent this line like the other keys of its level.'
    return 'Write "key: value" with a space after the colon, and indent all keys of one level equally.'
