"""Parse predictions into syntax trees. A prediction is never evaluated as Python.

The parser uses recursive descent over this grammar:

prediction = sum (("<" | ">" | "~" | "!=") sum)+
sum        = product (("+" | "-") product)*
product    = factor (("*" | "/") factor)*
factor     = ("-" | "+") factor | NUMBER | "(" sum ")" | name "(" sum ["," sum] ")" | name ["." name]
name       = (WORD | "`" TEXT "`") ["[" LABEL "]"]

The error messages here have no subject, as in "makes no comparison.". `prediction_error_context` adds it.
"""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, cast

from hypotest.plan.names import PLAIN_NAME
from hypotest.spec.analysis import Relation
from hypotest.spec.errors import InputError, SourceExcerpt

RELATIONS = ("<", ">", "~", "!=")
SUM_AND_MEAN = ("sum", "mean")
TASK_STATISTICS = ("iqm", "improvement")
"""The interquartile mean and the probability of improvement.

They are functions only in a plan with tasks. Any other plan may use these words as the names of measures.
"""
MAX_NESTING = 30

# `PLAIN_NAME` is the grammar's WORD: letters, digits and underscores, not starting with a digit.
_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    rf"|(?P<name>(?:{PLAIN_NAME.pattern}|`[^`]+`)(?:\s*\[(?:[^\[\]]|\[[^\[\]]*\])*\])?)"
    r"|(?P<symbol><=|>=|==|!=|\S)"
)
_TYPOGRAPHY = {"−": "-", "–": "-", "×": "*", "·": "*", "≠": "!=", "≈": "~"}
"""Typographic symbols that may be pasted from a paper, and their ASCII equivalents."""
_USE_STRICT_INEQUALITY = (
    "Write < or >, because a statistical test cannot distinguish them from <= and >=. To allow a small loss, write a "
    "> b - 0.01."
)
_USE_EQUIVALENCE = 'A statistical test cannot show exact equality. Write "a ~ b" with a margin to test for equivalence.'
_REMEDIES = {
    **dict.fromkeys(("<=", ">=", "≤", "≥"), _USE_STRICT_INEQUALITY),
    **dict.fromkeys(("=", "=="), _USE_EQUIVALENCE),
    **dict.fromkeys(("and", "&", ";"), "Write the predictions as a YAML list. All of them must then hold."),
    **dict.fromkeys(
        "“”„‘’",
        "Remove the curly quotes, or replace them with straight ones. A name that contains spaces or symbols goes in "
        "backticks.",
    ),
    ",": "Write decimals with a point, and several predictions as a YAML list.",
    "%": "Write percentages as fractions, such as 0.05 for 5%.",
    "[": "Write a member's label in square brackets after the name of its family, as in blend[0.5].",
    "`": "Close the backtick, as in `my name`.",
}
"""Advice for tokens that users commonly write by mistake."""


@dataclass(frozen=True)
class SyntaxNode:
    """A node of the syntax tree. It spans `text[start:end]`, which error messages underline."""

    start: int
    end: int


@dataclass(frozen=True)
class NumberNode(SyntaxNode):
    """A numeric literal, or the factor 1 or -1 that stands for a unary sign."""

    value: float


@dataclass(frozen=True)
class NameNode(SyntaxNode):
    """An identifier with its optional `[label]`, without backticks."""

    text: str


@dataclass(frozen=True)
class TermNode(SyntaxNode):
    """A reference to a condition or a model, written as `name`, or to a model's condition, as `model.name`."""

    model: NameNode | None
    name: NameNode


@dataclass(frozen=True)
class CallNode(SyntaxNode):
    """A function such as `mean(...)`, or a measure applied to a term. Only `improvement` takes two arguments."""

    function: NameNode
    arguments: tuple[SyntaxNode, ...]


@dataclass(frozen=True)
class ArithmeticNode(SyntaxNode):
    """`first`, followed by (operator, operand) pairs that apply from left to right.

    An expression in round brackets is a node with an empty `rest`.
    """

    first: SyntaxNode
    rest: tuple[tuple[str, SyntaxNode], ...]


@dataclass(frozen=True)
class ParsedPrediction:
    """A chain of comparisons such as `a < b < c`. `relations[i]` stands between `sides[i]` and `sides[i + 1]`."""

    sides: tuple[SyntaxNode, ...]
    relations: tuple[Relation, ...]


class _Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int


def is_function(name: str, has_tasks: bool) -> bool:
    """Return whether a name before round brackets is a function such as `mean`, as opposed to a measure."""
    return name in SUM_AND_MEAN or (has_tasks and name in TASK_STATISTICS)


def parse_prediction(text: str) -> ParsedPrediction:
    """Parse a chain of one or more comparisons.

    Raises:
        InputError: If the text has a syntax error or contains no comparison.
    """
    parser = _Parser(text)
    sides, relations = [parser.parse_sum()], []
    while parser.next_token.text in RELATIONS:
        relations.append(cast(Relation, parser.take().text))
        sides.append(parser.parse_sum())
    parser.finish()
    if not relations:
        remedy = 'Use <, >, ~ or != to compare two terms, as in "same < wrong".'
        raise InputError("makes no comparison.", remedy, code="no_comparison", quote=SourceExcerpt(text, 0, len(text)))
    return ParsedPrediction(tuple(sides), tuple(relations))


def parse_expression(text: str) -> SyntaxNode:
    """Parse an arithmetic expression without a comparison, such as a term of a `show` entry.

    Raises:
        InputError: If the text has a syntax error.
    """
    parser = _Parser(text)
    node = parser.parse_sum()
    parser.finish()
    return node


def normalize_spacing(text: str) -> str:
    """Return `text` with standard spacing and symbols, so that reformatting a prediction does not change the plan."""
    result, previous = "", None
    for token in _tokens(text)[:-1]:  # The last token only marks the end.
        follows_operand = previous is not None and (previous.kind != "symbol" or previous.text == ")")
        if token.text in (*RELATIONS, "+", "-", "*", "/") and follows_operand:
            result += f" {token.text} "
        elif token.text == ",":
            result += ", "
        else:
            result += token.text
        previous = token
    return result


def _tokens(text: str) -> list[_Token]:
    """Split the text into tokens, followed by an "end" token. Spaces around a `[label]` are removed."""
    tokens = []
    for match in _TOKEN.finditer(text):
        word = _TYPOGRAPHY.get(match[0], match[0])
        if match.lastgroup == "name" and word.endswith("]"):
            # A name in backticks may itself contain "[", so the search starts at the closing backtick.
            bracket = word.index("[", word.index("`", 1) if word[0] == "`" else 0)
            word = f"{word[:bracket].rstrip()}[{word[bracket + 1 : -1].strip()}]"
        tokens.append(_Token(str(match.lastgroup), word, *match.span()))
    return [*tokens, _Token("end", "", len(text), len(text))]


class _Parser:
    """A recursive-descent parser for the grammar in the module docstring."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = _tokens(text)
        self._position = 0
        self._depth = 0

    @property
    def next_token(self) -> _Token:
        return self._tokens[self._position]

    def take(self) -> _Token:
        """Consume and return the next token."""
        self._position += 1
        return self._tokens[self._position - 1]

    def finish(self) -> None:
        """Raise an `InputError` unless all tokens have been consumed."""
        if self.next_token.kind != "end":
            raise self._unexpected_token(
                "an operator",
                "Join terms with + or -, and multiply with *. A name that contains spaces or symbols goes in "
                "backticks.",
            )

    def parse_sum(self) -> SyntaxNode:
        return self._operator_chain(("+", "-"), self._product)

    def _product(self) -> SyntaxNode:
        return self._operator_chain(("*", "/"), self._factor)

    def _operator_chain(self, operators: tuple[str, str], operand: Callable[[], SyntaxNode]) -> SyntaxNode:
        """Parse one or more operands that are separated by any of `operators`."""
        first, rest = operand(), []
        while self.next_token.text in operators:
            rest.append((self.take().text, operand()))
        if not rest:
            return first
        _, last_operand = rest[-1]
        return ArithmeticNode(first.start, last_operand.end, first, tuple(rest))

    def _factor(self) -> SyntaxNode:
        if self._depth == MAX_NESTING:
            raise self._error(
                f"is nested over {MAX_NESTING} levels deep.", "Write it with fewer brackets.", code="nested_too_deeply"
            )
        self._depth += 1
        node = self._factor_without_depth_check()
        self._depth -= 1
        return node

    def _factor_without_depth_check(self) -> SyntaxNode:
        token = self.next_token
        if token.text in ("-", "+"):
            self.take()
            operand = self._factor()
            sign = NumberNode(token.start, token.end, -1.0 if token.text == "-" else 1.0)
            return ArithmeticNode(token.start, operand.end, sign, (("*", operand),))
        if token.kind == "number":
            if not math.isfinite(float(token.text)):
                raise self._error(
                    "contains a number that is too large.", "Write a finite number.", code="number_too_large"
                )
            return NumberNode(token.start, self.take().end, float(token.text))
        if token.text == "(":
            (inner,), end = self._bracketed()
            return ArithmeticNode(token.start, end, inner, rest=())
        name = self._name()
        if self.next_token.text == "(":
            arguments, end = self._bracketed(allows_two=name.text == "improvement")
            return CallNode(name.start, end, name, arguments)
        if self.next_token.text == ".":
            self.take()
            condition = self._name()
            return TermNode(name.start, condition.end, model=name, name=condition)
        return TermNode(name.start, name.end, model=None, name=name)

    def _bracketed(self, allows_two: bool = False) -> tuple[tuple[SyntaxNode, ...], int]:
        """Parse `( sum )` or `( sum , sum )`. Return the inner nodes and the position after the closing bracket."""
        self.take()
        inner = [self.parse_sum()]
        if allows_two and self.next_token.text == ",":
            self.take()
            inner.append(self.parse_sum())
        if self.next_token.text != ")":
            raise self._unexpected_token('")"', "Close each bracket before the next comparison.")
        return tuple(inner), self.take().end

    def _name(self) -> NameNode:
        if self.next_token.kind != "name":
            raise self._unexpected_token(
                "a name or a number", 'Examples of predictions are "same < wrong" and "global > 0.9".'
            )
        token = self.take()
        return NameNode(token.start, token.end, token.text.replace("`", ""))

    def _unexpected_token(self, expected: str, remedy: str) -> InputError:
        description = "ends" if self.next_token.kind == "end" else f'has "{self.next_token.text}"'
        return self._error(
            f"{description} where {expected} is expected.",
            _REMEDIES.get(self.next_token.text, remedy),
            code="unexpected_token",
        )

    def _error(self, problem: str, remedy: str, *, code: str) -> InputError:
        return InputError(
            problem, remedy, code=code, quote=SourceExcerpt(self._text, self.next_token.start, self.next_token.end)
        )


@contextmanager
def prediction_error_context(entry_phrase: str, key: str, index: int) -> Iterator[None]:
    """Complete any `InputError` that is raised while a prediction is parsed or resolved.

    The parser sees only the prediction's text, so its messages have no subject or location. This prefixes the message
    with `entry_phrase` (such as `hypothesis "asymmetry"`), and locates the error at item `index` of the YAML key
    `key`.
    """
    try:
        yield
    except InputError as error:
        if error.where is None:  # Otherwise the error has been completed already.
            error.problem = f"{entry_phrase} {error.problem}"
            error.where = (key, index)
            if error.quote:
                text, start, end = error.quote
                shift = len(f"{key}: ")
                error.quote = SourceExcerpt(f"{key}: {text}", start + shift, end + shift)
        raise
