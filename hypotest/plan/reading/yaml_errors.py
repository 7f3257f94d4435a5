"""Plans as people type and paste them: what can be mended without a guess, and the remedy for the rest."""

import json
import re

PROSE = ("title", "null", "alternative")
STRAIGHTEN = 'Curly quotes are no quotes in YAML, but part of the text. Make them straight ("), or remove them.'

_CURLY = "[“”„‘’«»]"
_BRACKETED = r"""[^{}\[\],:"'\s][^{}\[\],:"']*(?:\[[^\[\]]*\][^{}\[\],"']*)+"""


def mended(text: str) -> str:
    """The text with plain spaces for the no-break ones of pasted text, and for tabs.

    Tabs in quotes stay. So do those that indent, where other lines are indented by spaces: their width is unknown.
    """
    text = text.replace("\xa0", " ")
    if "\t" not in text:
        return text
    if not re.search(r"^\t* [ \t]*[^\s#]", text, re.MULTILINE):
        text = re.sub(r"^\t+", lambda tabs: "  " * len(tabs[0]), text, flags=re.MULTILINE)
    kept = r"""^[ \t]++(?=[^\s#])|(?<!\w)(?:"[^"\n]*"|'[^'\n]*')"""
    return re.sub(rf"({kept})|\t", lambda found: found[1] or " ", text, flags=re.MULTILINE)


def is_in_curly_quotes(value: str) -> bool:
    return bool(re.fullmatch(f"{_CURLY}.*{_CURLY}", value))


def seems_cut(text: str, rest: str) -> bool:
    """Whether the comment after some prose looks like more of that prose."""
    return not text.endswith((".", "?", "!")) and bool(re.match(r" #| +#\S", rest))


def quoting(key: str, text: str) -> str:
    return f"Write {key}: {json.dumps(text.strip(), ensure_ascii=False)}"


def syntax_remedy(line: str, problem: str) -> str:
    if "\t" in line or "\\t" in problem:
        return "Replace the tab with spaces."
    if re.search(rf"[:,\[{{-] *{_CURLY}", line):
        return STRAIGHTEN
    if "escape" in problem:
        return "Inside double quotes a backslash starts an escape. Use single quotes, or / in paths."
    if line.lstrip().startswith("```"):
        return "Remove the lines of backticks: they belong to the Markdown that the plan was copied from."
    if "flow" in problem and re.search(r"""command: [^"'\[]*\{\w+\}""", line):
        return 'Inside {...}, a command needs quotes around it all: command: "python train.py --seed {seed}".'
    if re.search(r":\s+\{\w+\}\S", line):
        return 'A pattern that starts with { needs quotes around it all: model: "{method}[{dataset}]".'
    if "\uff1a" in line and ":" not in line:
        return 'The colon here is the full-width one. Write ": ", with a space after it.'
    prose = re.fullmatch(rf"\s*({'|'.join(PROSE)}): +([^\w\s].*)", line)
    if prose and "quoted" not in problem:
        return f"Text that starts with a sign needs quotes around it all. {quoting(prose[1], prose[2])}"
    if "'`'" in problem:
        return 'A value that starts with a backtick needs quotes around it all: predict: "`my name` < other".'
    if "alias" in problem:
        return "Define the anchor (&name) above its use. If this is text that starts with *, put it in quotes."
    if "flow" in problem:
        if text := re.search(rf"[{{\[,](?:\s*[\w.]+: )?\s*({_BRACKETED})", line):
            return f'Inside {{...}} or [...], text with square brackets needs quotes: "{text[1].strip()}".'
        return "Close every { and [. Inside them, text that holds a bracket, comma or colon needs quotes."
    if "quoted" in problem:
        return "Close the quote that opens here."
    if "mapping values" in problem and (pair := re.fullmatch(r"\s*(\w+): +([^{\[\"'].*:(?: .*)?)", line)):
        return f'Text that holds ": " needs quotes. {quoting(pair[1], pair[2])}'
    if "mapping values" in problem:
        return 'Text that holds ": " needs quotes. Otherwise, indent this line like the other keys of its level.'
    return 'Write "key: value" with a space after the colon, and indent the keys of one level alike.'
