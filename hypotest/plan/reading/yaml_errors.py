"""Handle the YAML mistakes that people make when they type or paste a plan.

Whitespace problems that have only one possible meaning are repaired. For other mistakes this module suggests a fix.
"""

import json
import re

PROSE_KEYS = ("title", "null", "alternative")
"""The keys whose values are free text."""
CURLY_QUOTES_REMEDY = (
    'Curly quotes are no quotes in YAML, but part of the text. Make them straight ("), or remove them.'
)

_CURLY_QUOTE = "[“”„‘’«»]"
_TEXT_WITH_BRACKETS = r"""[^{}\[\],:"'\s][^{}\[\],:"']*(?:\[[^\[\]]*\][^{}\[\],"']*)+"""
"""Matches unquoted text that contains square brackets, such as `a < blend[0.5]`."""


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
        return "Inside double quotes a backslash starts an escape. Use single quotes, or / in paths."
    if line.lstrip().startswith("```"):
        return "Remove the lines of backticks: they belong to the Markdown that the plan was copied from."
    # "flow" is YAML's word for the inline {...} and [...] syntax.
    if "flow" in parser_message and re.search(r"""command: [^"'\[]*\{\w+\}""", line):
        return 'Inside {...}, a command needs quotes around it all: command: "python train.py --seed {seed}".'
    if re.search(r":\s+\{\w+\}\S", line):
        return 'A pattern that starts with { needs quotes around it all: model: "{method}[{dataset}]".'
    if "\uff1a" in line and ":" not in line:
        return 'The colon here is the full-width one. Write ": ", with a space after it.'
    prose = re.fullmatch(rf"\s*({'|'.join(PROSE_KEYS)}): +([^\w\s].*)", line)
    if prose and "quoted" not in parser_message:
        return (
            f"Text that starts with a sign needs quotes around it all. {suggest_quoting(key=prose[1], text=prose[2])}"
        )
    if "'`'" in parser_message:
        return 'A value that starts with a backtick needs quotes around it all: predict: "`my name` < other".'
    if "alias" in parser_message:
        return "Define the anchor (&name) above its use. If this is text that starts with *, put it in quotes."
    if "flow" in parser_message:
        text = re.search(rf"[{{\[,](?:\s*[\w.]+: )?\s*({_TEXT_WITH_BRACKETS})", line)
        if text:
            return f'Inside {{...}} or [...], text with square brackets needs quotes: "{text[1].strip()}".'
        return "Close every { and [. Inside them, text that holds a bracket, comma or colon needs quotes."
    if "quoted" in parser_message:
        return "Close the quote that opens here."
    if "mapping values" in parser_message:
        pair = re.fullmatch(r"\s*(\w+): +([^{\[\"'].*:(?: .*)?)", line)
        if pair:
            return f'Text that holds ": " needs quotes. {suggest_quoting(key=pair[1], text=pair[2])}'
        return 'Text that holds ": " needs quotes. Otherwise, indent this line like the other keys of its level.'
    return 'Write "key: value" with a space after the colon, and indent the keys of one level alike.'
