"""Match the lines of a text log against a plan's `line` option, such as `step {step} loss {loss} *`.

The pattern describes a whole line. `{name}` captures a value without spaces, `*` matches any text, and a space matches
any amount of whitespace. Everything else stands for itself, including braces that do not enclose a name.
"""

import re
from dataclasses import dataclass

from hypotest.spec.errors import InputError

_NAME = r"[^\W\d][\w./@-]*"
_TOKEN = re.compile(rf"(\{{{_NAME}\}}|\s*\*[\s*]*|\s+)")
"""Matches a placeholder, a `*` with the spaces around it, or other spaces. The text between tokens is literal."""
_FORMATTED_PLACEHOLDER = re.compile(rf"\{{({_NAME}):[<>^+#\d,.]*[defg%]?\}}")
"""Matches a placeholder that was copied from an f-string, such as `{loss:.4f}`."""
_PRINTED_TENSOR = r"tensor\([^()]*\)"
"""Matches the one kind of value that may contain spaces, as in `tensor(0.5, device='cuda:0')`."""
_NOT_INSIDE_NUMBER = r"(?!(?<=\d)\.\d|(?<=\d[eE])[-+]\d)"
"""Keeps a value from ending at the point of `0.93`, or at the minus sign of `1e-3`."""


@dataclass(frozen=True)
class LinePattern:
    """A parsed `line` option.

    Attributes:
        text: The pattern as the plan writes it.
        names: The names of its placeholders.
        literals: The pieces of text that every matching line contains.
        regex: A regular expression with one group for each name.
    """

    text: str
    names: tuple[str, ...]
    literals: tuple[str, ...]
    regex: re.Pattern[str]

    @classmethod
    def parse(cls, text: str) -> "LinePattern":
        """Parse a pattern, or raise `InputError` if its placeholders are absent, repeated or malformed."""
        literals_and_tokens = _TOKEN.split(text.strip())
        # The list alternates between literals, which may be empty, and tokens. It starts and ends with a literal.
        literals, tokens = literals_and_tokens[::2], literals_and_tokens[1::2]
        names = tuple(token[1:-1] for token in tokens if token.startswith("{"))
        _check_placeholders(text, names)
        regex_parts = [re.escape(literals[0])]
        for position, token in enumerate(tokens):
            following_text = "".join(literals_and_tokens[2 * position + 2 :])
            regex_parts += [_token_to_regex(token, following_text), re.escape(literals[position + 1])]
        return cls(text, names, tuple(filter(None, literals)), re.compile("".join(regex_parts)))

    def match(self, line: str) -> tuple[str, ...] | None:
        """Return the value of each name in a line, or None if the line does not match."""
        for literal in self.literals:  # This rejects most lines much faster than the regular expression does.
            if literal not in line:
                return None
        match = self.regex.fullmatch(line.strip())
        return match.groups() if match else None


def _token_to_regex(token: str, following_text: str) -> str:
    if token.startswith("{"):
        # A value ends where the rest of the pattern first matches. Before a `*`, that would be after one character, so
        # it runs up to the next space instead. It may be padded on the left, as in "[  5/100]".
        value_regex = r"\S++" if following_text.startswith("*") else rf"\S+?{_NOT_INSIDE_NUMBER}"
        return rf"\s*+({_PRINTED_TENSOR}|{value_regex})"
    if token.isspace():
        return r"\s++"
    # A space beside a `*` also matches the start or the end of the line, so "loss {loss} *" matches "loss 0.5".
    at_space_or_line_end = r"(?!\S)" if token[0].isspace() else ""
    after_space_or_line_start = r"(?<!\S)" if token[-1].isspace() else ""
    return f"{at_space_or_line_end}.*?{after_space_or_line_start}"


def _check_placeholders(text: str, names: tuple[str, ...]) -> None:
    repeated_names = [name for name in names if names.count(name) > 1]
    if formatted := _FORMATTED_PLACEHOLDER.search(text):
        problem = f'the placeholder {formatted[0]} in "line" cannot have a format.'
        remedy = f"Write {{{formatted[1]}}}, which matches a number in any format."
    elif not names:
        problem = '"line" has no placeholder, so it would read no value.'
        remedy = 'Copy a line of the log, and replace each value with a name in braces, as in "loss {loss} *".'
    elif repeated_names:
        problem = f'"line" contains {{{repeated_names[0]}}} more than once.'
        remedy = "Give each value its own name, or write * for a value that is not needed."
    else:
        return
    raise InputError(problem, remedy, code="invalid_line_pattern", where=("line",))
