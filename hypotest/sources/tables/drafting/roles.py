"""Guessing from their names and values which columns of a sheet play which role."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from hypotest.plan.names import natural
from hypotest.sources.tables.collector.repeats import is_progress
from hypotest.sources.tables.formats import numerals
from hypotest.sources.tables.formats.sheets import LINE, SEED_HEADER, Sheet, is_index

_SEEDS = ("trial_seed", "seed", "random_state", "run", "repeat", "trial", "fold", "version")
_MODELS = (
    "model",
    "method",
    "algorithm",
    "agent",
    "classifier",
    "optimizer",
    "variant",
    "system",
    "arch",
    "model_name",
)
_ITEMS: tuple[str, ...] = (
    "doc_id",
    "example_id",
    "example",
    "question_id",
    "question",
    "item_id",
    "item",
    "sample_id",
    "task_id",
)
_ITEMS += ("qid", "query_id", "prompt_id")
_TASKS = ("dataset", "task", "benchmark", "game", "env", "test_envs")
_CLUSTERS = ("cluster", "passage", "passage_id", "context", "document", "article", "title", "patient", "speaker")
_SCORES = (
    "accuracy|acc|exact_match|correct|solved",
    "f1|auc|top1|bleu|score|scores|reward|return",
    "r?mse|mae|perplexity|ppl",
    "value|loss|error",
)
_NO_SCORES = r"(?i)stderr|std|time|rank|hash|(?<![a-z])(lr|args|hparams|params?|configs?|id)(?![a-z])"
_GRADES = {"C": 1, "I": 0, "P": 0.5, "N": 0}


@dataclass
class Guess:
    """The parts of a plan, as plain values."""

    table: dict[str, Any] = field(default_factory=dict)
    measure: dict[str, Any] = field(default_factory=dict)
    analysis: dict[str, Any] = field(default_factory=dict)
    terms: list[str] = field(default_factory=list)
    """The names that a prediction may compare."""
    others: list[str] = field(default_factory=list)
    """Further columns that may be measures."""


class Columns:
    """`paths` has the columns that come from the files' paths, each with "seed", "step" or "name"."""

    def __init__(self, sheet: Sheet, paths: dict[str, str]) -> None:
        named = ((name or f"Unnamed: {i}", sheet.cells[str(i)]) for i, name in enumerate(sheet.header))
        self._cells = pl.DataFrame({name: column for name, column in named if name != LINE and (column != "").any()})
        self._paths, self._taken = paths, set[str]()

    def guess(self) -> Guess:
        guess = Guess()
        self._filter(guess.table)
        seed = self._pick(self._called(_SEEDS), self._in_paths("seed"), fits=self._holds_seeds)
        is_long = {"condition", "value"} <= {*self._cells.columns}
        settings = [name for name in self._cells.columns if name.startswith("param_")]
        model = self._pick(
            ["params"]
            * ("params" in self._cells and (len(settings) > 1 or any("" in self._cells[n] for n in settings))),
            self._called(_MODELS),
            self._in_paths("name"),
            (name for name in self._cells.columns if name.startswith(("param_", "params."))),
            (name for name in self._cells.columns if self._divides(name) and not is_long),
        )
        self._measure(guess, has_seed=bool(seed))
        shared = (name for name in self._called(("id", "idx", "index")) if model and self._recurs(name, model))
        item = self._pick(self._called(_ITEMS), shared)
        has_tasks = "{example}" in guess.measure.get("column", "")
        tasks = () if has_tasks else (*self._called(_TASKS), *self._in_paths("name"))
        task = self._pick(tasks, fits=lambda name: self._recurs(name, model))
        example = f"{{{task}}}/{{{item}}}" if task and item else item or task
        guess.table |= {key: name for key, name in (("model", model), ("seed", seed), ("example", example)) if name}
        if item and (cluster := self._pick(self._called(_CLUSTERS))):
            guess.table["cluster"] = cluster
        if seed and seed in self._called(["fold"]) and not example:
            folds = len(self._values(seed))
            guess.analysis["folds"] = next((count for count in (10, 5) if folds % count == 0), folds)
        guess.terms = sorted(self._values(model), key=natural) if model else []
        if model and all(map(numerals.is_number, guess.terms)):
            prefix = re.sub(r"\W|^params?[._]", "", model).lstrip("0123456789") or "model"
            guess.table["model"], guess.terms = f"{prefix}[{{{model}}}]", [f"{prefix}[{term}]" for term in guess.terms]
        if is_long:
            conditions = sorted(self._values("condition"))
            guess.terms = [f"{term}\0{conditions[0]}" for term in guess.terms] or conditions
        elif not model:  # the columns of numbers are then what is compared
            guess.terms, guess.measure, guess.others = self._numeric(), {}, []
        keys = [
            name
            for name in (model, seed, task, item, "condition", guess.table.get("measure"))
            if name and name in self._cells
        ]
        self._runs(guess, keys, model, seed)
        return guess

    def _filter(self, table: dict[str, Any]) -> None:
        for name in self._called(("state", "status", "filter")):
            values = self._values(name)
            finished = [value for value in values if value.lower() in ("finished", "success", "completed")]
            if values[1:] and (kept := values[:1] if name == "filter" else finished[:1]):
                table.setdefault("where", {})[name] = kept[0]
                self._cells = self._cells.filter(pl.col(name) == kept[0])
            self._taken.add(name)

    def _measure(self, guess: Guess, *, has_seed: bool) -> None:
        def rank(name: str) -> tuple[int, bool, bool, int]:
            words = re.findall(r"[a-z\d]+", re.sub(r"exact.match", "correct", name.lower()))
            kinds = (i for i, kind in enumerate(_SCORES) if any(re.fullmatch(kind, word) for word in words))
            return next(kinds, len(_SCORES)), "test" not in words, "train" in words, len(words)

        names = sorted(
            (name for name in self._numeric() if not re.search(_NO_SCORES, name) and self._values(name)[1:]), key=rank
        )
        families = Counter(pattern for name in names for pattern in _patterns(name, has_seed))
        shared = [pattern for pattern, count in families.items() if count > 2]
        if not (ordered := sorted([*shared, *names], key=lambda name: (rank(name)[:3], name not in shared))):
            return
        column, guess.others = ordered[0], ordered[1:]
        if SEED_HEADER.fullmatch(column.replace("{seed}", "0")):  # a layout of its own
            guess.others = []
            return
        guess.measure = {"column": column}
        if column in names and {*self._values(column)} <= _GRADES.keys():
            guess.measure["values"] = _GRADES
        if column.startswith("split{seed}"):
            guess.analysis["folds"] = families[column]
        for name in self._called(("measure", "metric") if column == "value" else ()):
            first, *guess.others = sorted(self._values(name), key=rank)
            guess.measure, guess.table["measure"] = {"column": first}, name

    def _runs(self, guess: Guess, keys: list[str], model: str | None, seed: str | None) -> None:
        """How several rows for one trial are merged, and whether the runs pair."""
        column = guess.measure.get("column", "")
        rows = self._cells.filter(pl.col(column) != "") if column in self._cells else self._cells
        has_examples = "example" in guess.table or "{example}" in column
        in_headers = "{seed}" in column or sum(map(bool, map(SEED_HEADER.fullmatch, self._cells.columns))) > 2
        steps = [name for name in rows.columns if is_progress(name) and rows[name].n_unique() > 1]
        if not (seed or has_examples or in_headers):
            guess.analysis["paired"] = False
            for name in steps[:1]:
                guess.table.setdefault("where", {})[name] = max(self._values(name), key=natural)
        elif keys and rows.n_unique(keys) < len(rows) and steps:
            validation = [name for name in guess.others if re.search(r"(?<![a-z])val(id|idation)?_acc", name)]
            is_sweep = validation and rows.n_unique([*keys, *steps]) < len(rows)
            order = validation[0] if is_sweep else steps[-1]
            guess.table |= (
                {"repeats": "mean"} if "example" in guess.table and not seed else {"repeats": "last", "order": order}
            )
        if seed and model and rows.group_by(seed).agg(pl.col(model).n_unique())[model].max() == 1:
            guess.analysis["paired"] = False

    def _pick(self, *choices: Iterable[str], fits: Callable[[str], bool] = lambda name: True) -> str | None:
        for name in (name for own in choices for name in own if name not in self._taken):
            if self._values(name)[1:] and fits(name):
                self._taken.add(name)
                return name
        return None

    def _called(self, names: Iterable[str]) -> Iterator[str]:
        ends = {name: re.split(r"[./]", name.lower())[-1].replace(" ", "_") for name in self._cells.columns}
        return (name for wanted in names for name in sorted(ends, key=len) if ends[name] == wanted)

    def _in_paths(self, role: str) -> Iterator[str]:
        return (name for name, own in self._paths.items() if own == role and name in self._cells)

    def _values(self, name: str) -> list[str]:
        return self._cells[name].filter(self._cells[name] != "").unique(maintain_order=True).to_list()

    def _holds_seeds(self, name: str) -> bool:
        values = [value for value in self._values(name)[:1000] if not numerals.is_summary(value)]
        return len(numerals.read_seeds(values)) == len(values)

    def _divides(self, name: str) -> bool:
        values = self._values(name)
        is_role = name in self._called((*_ITEMS, *_TASKS, "id", "measure", "metric")) or is_index(name)
        return 2 * len(values) <= min(40, len(self._cells)) and not is_role and not any(map(numerals.is_number, values))

    def _recurs(self, name: str, model: str | None) -> bool:
        """Whether several models have the same values in that column."""
        return not model or self._cells.n_unique([name, model]) > self._cells[name].n_unique()

    def _numeric(self) -> list[str]:
        def holds_scores(name: str) -> bool:
            values = [text for text in self._values(name)[:100] if not numerals.is_absent(text)]
            is_graded = name.endswith("value") and {*values} <= _GRADES.keys()
            return bool(values) and (
                is_graded or all(numerals.read_number(text)[:2] != (None, None) for text in values)
            )

        free = (name for name in self._cells.columns if name not in (*self._taken, *self._paths))
        return [name for name in free if not is_index(name) and not is_progress(name) and holds_scores(name)]


def _patterns(header: str, has_seed: bool) -> Iterator[str]:
    """The patterns of which a header may be one member."""
    if not has_seed and (pattern := re.sub(r"(?i)(split|fold|seed|run)([_ ]?)\d+", r"\1\2{seed}", header)) != header:
        yield pattern
    elif len(parts := header.split(".")) > 2 and parts[0] != "scores":
        yield f"{parts[0]}.{{example}}.{parts[-1]}"
