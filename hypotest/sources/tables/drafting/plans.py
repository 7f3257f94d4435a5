"""The text of a plan for a file or a folder of results."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from hypotest.plan.names import PLAIN
from hypotest.plan.patterns import PathPattern, capture_names
from hypotest.sources.tables.drafting.paths import SEED_WORDS, pattern_in
from hypotest.sources.tables.drafting.roles import Columns, Guess
from hypotest.sources.tables.formats.joining import read_sheet
from hypotest.sources.tables.formats.reading import lists_of, sheets_in
from hypotest.sources.tables.formats.sheets import Wanted
from hypotest.spec.errors import InputError
from hypotest.spec.wording import family_of, listing

_LOOKED_FOR = ("*model", "model_name", "seed", "results.*", "scores.*", "run", "method", "value")
_MEANINGS = {
    "path": "* stands for anything, and {name} makes a column of that part",
    "rows": "the list of rows in each document",
    "where": "which rows count",
    "model": "what is compared",
    "seed": "what tells a model's runs apart",
    "example": "the items or tasks that the verdict should generalise over",
    "cluster": "what groups the items that go together",
    "repeats": "which of several rows for one trial counts",
}


def draft(results: Path, plan: Path) -> str:
    """A plan that is to be saved as `plan`."""
    if not results.exists():
        raise InputError("there is no such file or folder.", "Name the results that the plan is to read.", file=results)
    pattern = (
        PathPattern(results, pattern_in(results)) if results.is_dir() else PathPattern(results.parent, results.name)
    )
    files = pattern.matches(str.isdigit)
    options = _parts_of(files[0].path)
    sheet = read_sheet(pattern.path, files, Wanted(_LOOKED_FOR, **options))
    numbered = capture_names(pattern.tail) if pattern.is_wild else []
    counts = [name for name in reversed(numbered) if all(file.captures[name].isdigit() for file in files)]
    counts.sort(key=lambda name: not re.search(rf"(?i)({SEED_WORDS})[_=-]?\{{{name}\}}", pattern.tail))
    steps = [name for name in counts if f"checkpoint-{{{name}}}" in pattern.tail]
    paths = {name: "step" if name in steps else "name" for name in numbered}
    paths |= dict.fromkeys([name for name in counts if name not in steps][:1], "seed")
    guess = Columns(sheet, paths).guess()
    root = pattern.root.resolve()
    with suppress(ValueError):  # it is on another drive
        root = Path(os.path.relpath(root, plan.parent.resolve()))
    table = {"path": (root / pattern.tail).as_posix(), **options, **guess.table}
    for name in numbered:
        table = _with_capture_named(table, name)
    return _text(table, guess)


def _parts_of(path: Path) -> dict[str, Any]:
    """The sheets of a workbook that has one a model, or the longest list of rows in a document."""
    if len(headers := sheets_in(path)) > 1:
        return {"sheet": "{model}" if len(set(headers.values())) == 1 else next(iter(headers))}
    lists = {name: length for name, length in lists_of(path).items() if length > 1 and "config" not in name}
    return {"rows": max(lists, key=lambda name: (name == "samples", lists[name]))} if lists else {}


def _with_capture_named(table: dict[str, Any], number: str) -> dict[str, Any]:
    """A capture is called by its role, and is a plain * if it has none."""
    role = next((key for key in ("model", "seed", "example") if table.get(key) == number), None)
    field = f"{{{number}}}"
    is_used = any(field in table.get(key, "") for key in ("model", "example"))
    name = f"{{{role}}}" if role else f"{{part{number}}}" if is_used else "*"
    return {key: own.replace(field, name) if isinstance(own, str) else own for key, own in table.items() if key != role}


def _text(table: dict[str, Any], guess: Guess) -> str:
    lines = [
        "# Drafted from results that exist already, so its hypotheses are retrospective. For confirmatory ones, point",
        '# the path to where new results will go, give "seeds" or "examples", and run "hypotest register" first.',
        '# Everything here is a guess from names. Read it, write your hypothesis, and run "hypotest check".',
        "format: 1",
        "table:",
        *(
            f"{f'  {key}: {_flow(value)}':<48}" + (f"  # {_MEANINGS[key]}" if key in _MEANINGS else "")
            for key, value in table.items()
        ),
    ]
    if guess.measure:
        words = re.findall(
            r"[^\W\d]\w*", re.sub(r"\{\w+\}|,none|^(split|scores|results)|\.value$", " ", guess.measure["column"])
        )
        lines += ["measures:", f"  {_flow('_'.join(words).strip('_') or 'score')}: {_flow(guess.measure)}"]
        lines += [f"  # Other columns of numbers: {listing(map(_flow, guess.others), 8)}"] * bool(guess.others)
    if guess.analysis:
        remark = "  # if the folds were repeated, give the number in one round" * ("folds" in guess.analysis)
        lines.append(f"analysis: {_flow(guess.analysis)}{remark}")
    terms = [".".join(map(_term, term.split("\0"))) for term in guess.terms]
    first, second = [*terms, "ours", "baseline"][:2] if terms[1:] else ("ours", "baseline")
    lines += [
        "hypotheses:",
        f"  claim:  # a stand-in, with the first two of: {listing(map(_flow, terms), 8) or 'no names were found'}",
        "    null: The left side is no higher.",
        "    alternative: It is higher.",
        f"    predict: {_flow(f'{first} > {second}')}",
    ]
    return "".join(f"{line.rstrip()}\n" for line in lines)


def _term(name: str) -> str:
    return name if PLAIN.fullmatch(family_of(name)) else f"`{name}`"


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    is_word = isinstance(value, str) and re.fullmatch(r"[A-Za-z_][\w./-]*", value, re.ASCII) and value.lower() != "null"
    return value if is_word else json.dumps(value, ensure_ascii=not str(value).isprintable())
