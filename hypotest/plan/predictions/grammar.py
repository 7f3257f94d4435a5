"""The syntax of predictions. They are parsed into a tree, never evaluated as Python.

prediction = sum (("<" | ">" | "~" | "!=") sum)+
sum        = product (("+" | "-") product)*
product    = factor (("*" | "/") factor)*
factor     = "-" factor | NUMBER | "(" sum ")" | name "(" sum ")" | name ["." name]
name       = (WORD | "`" TEXT "`") ["[" LABEL "]"]
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, cast

from hypotest.plan.names import PLAIN
from hypotest.spec.analysis import Relation
from hypotest.spec.errors import InputError, Quote

RELATIONS = ("<", ">", "~", "!=")
REDUCTIONS = ("sum", "mean")
MOST_NESTING = 30

_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    rf"|(?P<name>(?:{PLAIN.pattern}|`[^`]+`)(?:\s*\[(?:[^\[\]]|\[[^\[\]]*\])*\])?)"
    r"|(?P<symbol><=|>=|==|!=|\S)"
)
_TYPOGRAPHY = {"−": "-", "–": "-", "×": "*", "·": "*", "≠": "!=", "≈": "~"}
_STRICT = "Write < or >. A test cannot tell them from <= and >=; to allow a small loss, write a > b - 0.01."
_EQUAL = 'Exact equality cannot be shown. Write "a ~ b" with a margin.'
_REMEDIES = {
    **dict.fromkeys(("<=", ">=", "≤", "≥"), _STRICT),
    **dict.fromkeys(("=", "=="), _EQUAL),
    **dict.fromkeys(("and", "&", ";"), "Write the predictions as a YAML list; all of them must hold."),
    **dict.fromkeys("“”„‘’", "Remove the curly quotes, or make them straight. Odd names go in backticks."),
    ",": "Write decimals with a point, and several predictions as a YAML list.",
    "%": "Write shares as fractions: 0.05 for 5%.",
    "[": "A label follows its family's name and ends with ]: blend[0.5].",
    "`": "Close the backtick: `my name`.",
}


@dataclass(frozen=True)
class Node:
    start: int
    end: int


@dataclass(frozen=True)
class Number(Node):
    value: float


@dataclass(frozen=True)
class Name(Node):
    text: str


@dataclass(frozen=True)
class Term(Node):
    model: Name | None
    name: Name


@dataclass(frozen=True)
class Call(Node):
    """`sum(...)`, `mean(...)`, or a measure applied to its argument."""

    function: Name
    argument: Node


@dataclass(frozen=True)
class Arithmetic(Node):
    """`first`, then each operator and operand in turn, from left to right."""

    first: Node
    rest: tuple[tuple[str, Node], ...]


@dataclass(frozen=True)
class Prediction:
    sides: tuple[Node, ...]
    relations: tuple[Relation, ...]


class _Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int


def parse_prediction(text: str) -> Prediction:
    parser = _Parser(text)
    sides, relations = [parser.sum()], []
    while parser.ahead.text in RELATIONS:
        relations.append(cast(Relation, parser.take().text))
        sides.append(parser.sum())
    parser.finish()
    if not relations:
        remedy = 'Compare it with something by <, >, ~ or !=, as in "same < wrong".'
        raise InputError("makes no comparison.", remedy, quote=Quote(text, 0, len(text)))
    return Prediction(tuple(sides), tuple(relations))


def parse_expression(text: str) -> Node:
    parser = _Parser(text)
    node = parser.sum()
    parser.finish()
    return node


def spaced(text: str) -> str:
    """`text` with standard spacing and symbols, so that its layout is no change to the plan."""
    result, previous = "", None
    for token in _tokens(text)[:-1]:
        after_value = previous is not None and (previous.kind != "symbol" or previous.text == ")")
        if token.text in (*RELATIONS, "+", "-", "*", "/") and after_value:
            result += f" {token.text} "
        else:
            result += token.text
        previous = token
    return result


def _tokens(text: str) -> list[_Token]:
    tokens = []
    for match in _TOKEN.finditer(text):
        word = _TYPOGRAPHY.get(match[0], match[0])
        if match.lastgroup == "name" and word.endswith("]"):
            bracket = word.index("[", word.index("`", 1) if word[0] == "`" else 0)
            word = f"{word[:bracket].rstrip()}[{word[bracket + 1 : -1].strip()}]"
        tokens.append(_Token(str(match.lastgroup), word, *match.span()))
    return [*tokens, _Token("end", "", len(text), len(text))]


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = _tokens(text)
        self._position = 0
        self._depth = 0

    @property
    def ahead(self) -> _Token:
        return self._tokens[self._position]

    def take(self) -> _Token:
        self._position += 1
        return self._tokens[self._position - 1]

    def finish(self) -> None:
        if self.ahead.kind != "end":
            raise self._unexpected(
                "an operator", "Join terms with + or -, multiply with *, put odd names in backticks."
            )

    def sum(self) -> Node:
        return self._series(("+", "-"), lambda: self._series(("*", "/"), self._factor))

    def _series(self, operators: tuple[str, str], operand: Callable[[], Node]) -> Node:
        first, rest = operand(), []
        while self.ahead.text in operators:
            rest.append((self.take().text, operand()))
        return Arithmetic(first.start, rest[-1][1].end, first, tuple(rest)) if rest else first

    def _factor(self) -> Node:
        if self._depth == MOST_NESTING:
            raise self._error(f"is nested over {MOST_NESTING} levels deep.", "Write it with fewer brackets.")
        self._depth += 1
        node = self._atom()
        self._depth -= 1
        return node

    def _atom(self) -> Node:
        token = self.ahead
        if token.text in ("-", "+"):
            self.take()
            operand = self._factor()
            sign = Number(token.start, token.end, float(f"{token.text}1"))
            return Arithmetic(token.start, operand.end, sign, (("*", operand),))
        if token.kind == "number":
            if not math.isfinite(float(token.text)):
                raise self._error("holds a number that is too large.", "Write a finite number.")
            return Number(token.start, self.take().end, float(token.text))
        if token.text == "(":
            inner, end = self._bracketed()
            return Arithmetic(token.start, end, inner, ())
        name = self._name()
        if self.ahead.text == "(":
            argument, end = self._bracketed()
            return Call(name.start, end, name, argument)
        if self.ahead.text == ".":
            self.take()
            condition = self._name()
            return Term(name.start, condition.end, name, condition)
        return Term(name.start, name.end, None, name)

    def _bracketed(self) -> tuple[Node, int]:
        self.take()
        inner = self.sum()
        if self.ahead.text != ")":
            raise self._unexpected('")"', "Close each bracket before the next comparison.")
        return inner, self.take().end

    def _name(self) -> Name:
        if self.ahead.kind != "name":
            raise self._unexpected("a name or a number", 'A prediction reads like "same < wrong" or "global > 0.9".')
        token = self.take()
        return Name(token.start, token.end, token.text.replace("`", ""))

    def _unexpected(self, expected: str, remedy: str) -> InputError:
        found = "ends" if self.ahead.kind == "end" else f'has "{self.ahead.text}"'
        return self._error(f"{found} where {expected} should follow.", _REMEDIES.get(self.ahead.text, remedy))

    def _error(self, problem: str, remedy: str) -> InputError:
        return InputError(problem, remedy, quote=Quote(self._text, self.ahead.start, self.ahead.end))
