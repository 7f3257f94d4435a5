"""From the values of a plan file to a `Plan`: shorthands, plan-wide defaults and sweeps."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from hypotest.plan.formats import FORMAT, analysis_of, with_defaults
from hypotest.plan.predictions import grammar
from hypotest.plan.predictions.messages import wording
from hypotest.plan.reading import commands, sweeps
from hypotest.plan.reading.dependencies import with_sources, with_training
from hypotest.plan.reading.derivation import Derived, read_derived, with_bases
from hypotest.plan.reading.file import KEY, PlanFile
from hypotest.plan.reading.kinds import read_condition, read_measure, with_lists
from hypotest.plan.reading.tables import check_reading, read_table
from hypotest.plan.reading.validation import mapping, shown, validate
from hypotest.plan.schema import KEYS, NOUNS, Acceptance, Byline, Control, Entry, Hypothesis, Plan, Show
from hypotest.spec.analysis import Analysis
from hypotest.spec.commands import Command
from hypotest.spec.conditions import Condition
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError, Where, blame
from hypotest.spec.models import ARCHITECTURES, Model
from hypotest.spec.splits import Selection
from hypotest.spec.tables import Column, Listed, Table
from hypotest.spec.wording import family_of

T = TypeVar("T")
E = TypeVar("E", bound=Entry)

MOST_SEEDS = 10_000
MOST_ENTRIES = 5_000
_PROSE = ("null", "alternative")
_BYLINE = tuple(field.name for field in dataclasses.fields(Byline))


def load_plan(file: PlanFile, format: int = FORMAT) -> Plan:
    """`format` is that of the plan's lock, whose defaults it keeps."""
    with file.locating(), blame():
        values = mapping(file.values, None, "the plan")
        _check_format(values)
        mapping(values, (*KEYS, *_BYLINE), "the plan")
        with blame("analysis"):
            written = analysis_of(mapping(values.get("analysis"), None, '"analysis"'), format)
            analysis = validate(Analysis, written, '"analysis"')
        trials = _trials(values, analysis, file.quoted)
        models = trials.get("models") or trials.get("listed", ())
        plan = Plan(
            format=1,
            title=_title(values, file.path.stem),
            controls=_entries(values, "controls", models, Control),
            hypotheses=_entries(values, "hypotheses", models, Hypothesis),
            show=_entries(values, "show", models, Show),
            analysis=analysis,
            accept=validate(Acceptance, {"accept": values.get("accept") or ()}, "the plan").accept,
            **trials,
        )
        _check_complete(plan)
    return with_defaults(_with_sole_names(plan), format)


def load_byline(file: PlanFile) -> Byline:
    """The byline for a file that `load_plan` has read."""
    with file.locating(), blame():
        return validate(Byline, {key: file.values[key] for key in _BYLINE if file.values.get(key)}, "the plan")


def _lab_sections(values: dict[str, Any]) -> dict[str, Any]:
    shared = _data_and_seeds(values, "the plan")
    models = with_bases(_section(values, "models", (), lambda entry, owner: _model(entry, shared, owner)))
    conditions = _conditions(values, models)
    return {
        "splits": _section(values, "splits", (), lambda entry, owner: validate(Selection, entry, owner)),
        "models": with_training(models, conditions),
        "conditions": conditions,
        "measures": _section(values, "measures", models, read_measure),
    }


def _conditions(values: dict[str, Any], models: Collection[str]) -> dict[str, Condition]:
    with blame("conditions"):
        entries = mapping(values.get("conditions"), None, '"conditions"')
    lists = {name: entry for name, entry in entries.items() if isinstance(entry, list)}
    for name in lists:
        with blame("conditions", name):
            _check_name(name, "conditions")
    single = {name: entry for name, entry in entries.items() if name not in lists}
    read = _section({"conditions": single}, "conditions", models, read_condition)
    found = with_lists(with_sources(read, list(models)), lists)
    order = {name: position for position, name in enumerate(entries)}
    return dict(sorted(found.items(), key=lambda item: order[family_of(item[0])]))


def _trials(values: dict[str, Any], analysis: Analysis, quoted: Collection[Where]) -> dict[str, Any]:
    """The sections that say where the trials come from."""
    if "table" in values:
        return _table_sections(values, analysis, quoted)
    entries = values["models"].values() if isinstance(values.get("models"), dict) else ()
    keys = [
        {*entry, *(entry["sweep"] if isinstance(entry.get("sweep"), dict) else ())}
        for entry in entries
        if isinstance(entry, dict)
    ]
    if any("results" in own or ("command" in own and not own & {"architecture", "checkpoint"}) for own in keys):
        return _command_sections(values, analysis, quoted)
    return _lab_sections(values)


def _refuse_lab_sections(values: dict[str, Any], origin: str) -> None:
    for key in ("data", "splits", "conditions"):
        if key in values:
            problem = f'a plan with "{origin}" takes its trials from files, so it has no "{key}".'
            raise InputError(problem, "Remove one of the two.", where=(key, KEY))


def _read_sections(values: dict[str, Any], listed: dict[str, Listed]) -> dict[str, Any]:
    """What the plans share that read their results from files."""
    return {
        "seeds": _data_and_seeds(values, "the plan").get("seeds"),
        "listed": listed,
        "columns": _section(values, "measures", listed, lambda entry, owner: validate(Column, entry, owner)),
    }


def _table_sections(values: dict[str, Any], analysis: Analysis, quoted: Collection[Where]) -> dict[str, Any]:
    _refuse_lab_sections(values, "table")
    sections = _read_sections(values, _section(values, "models", (), _listed, keys=("seeds",)))
    with blame("table"):
        table = read_table(values["table"], [where[1:] for where in quoted if where[0] == "table"], '"table"')
        check_reading(table, sections["columns"], analysis)
    return sections | {"table": table}


def _command_sections(values: dict[str, Any], analysis: Analysis, quoted: Collection[Where]) -> dict[str, Any]:
    inner = [where[3:] for where in quoted if where[2:3] == ("results",)]

    def build(entry: dict[str, Any], owner: str) -> tuple[Command, Table, Listed]:
        for key in (key for key in ("command", "results") if not entry.get(key)):
            remedy = 'Where commands write the results, each model has "command" and "results". '
            remedy += 'For hypotest to measure the networks, give each "architecture" and "checkpoint" in its place.'
            raise InputError(f'{owner} lacks "{key}".', remedy, where=())
        mapping(entry, (*commands.KEYS, "results", "seeds"), owner)
        with blame("results"):
            results = read_table(entry["results"], inner, f'"results" of {owner}')
            for role in (role for role in ("model", "seed") if getattr(results, role)):
                raise InputError(f"hypotest knows the {role} of each run.", f'Remove "{role}".', where=(role,))
        command, unused = commands.read_command(entry, results.path, owner)
        commands.refuse_unused(unused, owner)
        if not ({"seeds"} & {*entry, *values} or results.example or "{example}" in str(values.get("measures"))):
            raise InputError(f"{owner} has no seeds.", 'Add "seeds: 10" to the plan: the command runs once for each.')
        seeds = (_data_and_seeds(values, "the plan") | _data_and_seeds(entry, owner)).get("seeds", (0,))
        return command, results, Listed(seeds=seeds)

    models = _section(values, "models", (), build)
    _refuse_lab_sections(values, "results")
    sections = _read_sections(values, {name: own[2] for name, own in models.items()})
    for name, (_, results, _) in models.items():
        with blame("models", family_of(name), "results"):
            check_reading(results, sections["columns"], analysis)
    for name in (name for name, column in sections["columns"].items() if {"model", "seed"} & {*column.captures}):
        remedy = 'Remove it from "column".'
        raise InputError("hypotest knows the model and seed of each run.", remedy).at("measures", family_of(name))
    parts = {key: {name: own[i] for name, own in models.items()} for i, key in enumerate(("commands", "results"))}
    return sections | parts | {"seeds": None}


def _listed(entry: dict[str, Any], owner: str) -> Listed:
    return Listed(**_data_and_seeds(entry, owner))


def _check_format(values: dict[str, Any]) -> None:
    if "format" not in values:
        raise InputError("the plan does not say which format it has.", 'Start it with the line "format: 1".')
    if values["format"] not in (1, "1"):
        problem = f"this release reads plans of format 1, not {shown(values['format'])}."
        raise InputError(problem, 'Write "format: 1", or install the release that the plan is for.', where=("format",))


def _title(values: dict[str, Any], default: str) -> str:
    title = values.get("title") or default
    if not isinstance(title, str):
        raise InputError(f"the title must be text, but is {shown(title)}.", "Put it in quotes.", where=("title",))
    return " ".join(title.split())


def _section(
    values: dict[str, Any],
    section: str,
    models: Collection[str],
    build: Callable[[dict[str, Any], str], T],
    keys: Collection[str] | None = None,
) -> dict[str, T]:
    """The entries of one section by name, with each family's members in the place of its sweep.

    With `keys`, an entry may have only those, and any other key that it sweeps does nothing but label the members.
    """
    built = {}
    with blame(section):
        for name, entry in mapping(values.get(section), None, f'"{section}"').items():
            with blame(name):
                _check_name(name, section)
                entry = mapping(entry, keys and (*keys, "sweep"), f'{NOUNS[section]} "{name}"')
                if keys:
                    with blame("sweep"):
                        mapping(entry.get("sweep"), None, '"sweep"')
                for member, options in sweeps.expand(name, entry, models).items():
                    options = {key: value for key, value in options.items() if keys is None or key in keys}
                    built[member] = build(options, f'{NOUNS[section]} "{member}"')
                if len(built) > MOST_ENTRIES:
                    problem = f'with its sweeps written out, "{section}" has over {MOST_ENTRIES:,} entries.'
                    raise InputError(problem, "Sweep over fewer values, or split the plan.", where=(KEY,))
    return built


def _check_name(name: str, section: str) -> None:
    if not name or name != name.strip() or not name.isprintable() or set(name) & set("[]`"):
        problem = f'"{name}" cannot be the name of a {NOUNS[section]}.'
        remedy = "Use a name without backticks, square brackets or outer spaces. A sweep makes names such as a[1]."
        raise InputError(problem, remedy, where=(KEY,))
    if section == "measures" and name in grammar.REDUCTIONS:
        raise InputError(f"{name}() already has a meaning in predictions.", "Rename this measure.", where=(KEY,))


def _data_and_seeds(values: dict[str, Any], owner: str) -> dict[str, Any]:
    """The two keys that the plan sets for all models, and that a model may override."""
    found: dict[str, Any] = {}
    if "data" in values:
        with blame("data"):
            data = values["data"]
            found["data"] = validate(Data, {"name": data} if isinstance(data, str) else data, f'"data" of {owner}')
    if "seeds" in values:
        with blame("seeds"):
            found["seeds"] = _seeds(values["seeds"])
    return found


def _seeds(given: Any) -> tuple[int, ...]:
    def whole(value: Any) -> Any:
        return int(value) if isinstance(value, str) and value.isdecimal() and len(value) < 20 else value

    given = whole(given)
    if isinstance(given, int) and 1 <= given <= MOST_SEEDS:
        return tuple(range(given))
    seeds = [whole(seed) for seed in given] if isinstance(given, list) else []
    if not 1 <= len(seeds) <= MOST_SEEDS or not all(isinstance(seed, int) and 0 <= seed < 2**63 for seed in seeds):
        raise InputError(
            f"seeds must be a count from 1 to {MOST_SEEDS:,}, or a list of whole numbers from 0 up.",
            'Write "seeds: 10" for 0 to 9, or "seeds: [42, 43, 44]".',
        )
    seed, count = Counter(seeds).most_common(1)[0]
    if count > 1:
        raise InputError(f"seed {seed} is listed {count} times.", "List it once: one network is one observation.")
    return tuple(sorted(seeds))


def _model(entry: dict[str, Any], shared: dict[str, Any], owner: str) -> Model | Derived:
    if entry.keys() & {"from", "unlearn", "apply"} or entry.keys() & {"epoch", "architecture"} == {"epoch"}:
        return read_derived(entry, _data_and_seeds(entry, owner).get("seeds"), owner)
    if "command" in entry:
        entry = _with_command(entry, owner)
    options = shared | entry | _data_and_seeds(entry, owner)
    model = validate(Model, {"data": Data(name="digits"), "seeds": (0,)} | options, owner)
    if model.epoch is not None:
        remedy = "Write train: {epochs: N} to train so long. A snapshot is a model of its own: {from: base, epoch: 2}."
        raise InputError(f'{owner} is derived from no other, so it has no "epoch".', remedy, where=("epoch", KEY))
    if model.train and model.train.optimizer != "sgd" and "lr" not in entry["train"]:
        problem = f"{owner} is trained by {model.train.optimizer}, but the default learning rate is meant for sgd."
        raise InputError(problem, 'Add "lr", such as lr: 0.001.', where=("train", "optimizer"))
    if "data" not in options:
        raise InputError(f"{owner} has no data.", 'Add "data: digits" or "data: {path: FOLDER}" to the plan.')
    if "seeds" not in options and not model.shares_weights:
        raise InputError(f"{owner} has no seeds.", 'Add "seeds: 10" to the plan: each seed gives one network.')
    return model


def _with_command(entry: dict[str, Any], owner: str) -> dict[str, Any]:
    """The entry of a model whose command trains it. Options that the command does not name are the architecture's."""
    if not isinstance(entry.get("checkpoint"), str):
        remedy = 'Say where the command saves the network: checkpoint: "{out}/last.pt".'
        raise InputError(f'{owner} has a command and an architecture, but no "checkpoint".', remedy, where=())
    command, others = commands.read_command(entry, entry["checkpoint"], owner)
    if entry.get("architecture") in list(ARCHITECTURES):
        commands.refuse_unused(others, owner)
    return {key: entry[key] for key in entry if key not in commands.KEYS} | {"command": command, "options": others}


def _entries(values: dict[str, Any], section: str, models: Collection[str], kind: type[E]) -> dict[str, E]:
    def build(options: dict[str, Any], owner: str) -> E:
        prose = {key: " ".join(text.split()) for key in _PROSE if isinstance(text := options.get(key), str)}
        entry = validate(kind, options | prose, owner)
        tidied: dict[str, Any] = {}
        for key, value in vars(entry).items():
            if key in ("predict", "given", "terms"):
                tidied[key] = tuple(_parsed(text, key, index, owner) for index, text in enumerate(value))
            elif key == "share_of" and value is not None:
                tidied[key] = _parsed(value, key, 0, owner)
        return dataclasses.replace(entry, **tidied)

    return _section(values, section, models, build)


def _parsed(text: str, key: str, index: int, owner: str) -> str:
    """A prediction or term whose syntax is sound, in standard spacing."""
    text = text.strip().replace("\n", " ")
    with wording(owner, key, index):
        (grammar.parse_expression if key in ("terms", "share_of") else grammar.parse_prediction)(text)
    return grammar.spaced(text)


def _check_complete(plan: Plan) -> None:
    if plan.analysis.folds and plan.models:
        problem = '"folds" is for a table of cross-validation results. Seeds that are trained here share one split.'
        raise InputError(problem, "Remove it.", where=("analysis", "folds"))
    examples = {
        "models": "bn: {architecture: resnet8, train: {epochs: 8}}",
        "conditions": "global: {}",
        "hypotheses": "a name, and under it null, alternative and predict",
    }
    for section, example in examples.items():
        if not getattr(plan, section) and (section == "hypotheses" or not (plan.table or plan.commands)):
            raise InputError(f"the plan has no {section}.", f'Under "{section}:", add {example}.', where=(section,))


def _with_sole_names(plan: Plan) -> Plan:
    """Fill in `model:` and `measure:` where they were left out because the plan has only one."""
    sections: dict[str, dict[str, Any]] = {name: getattr(plan, name) for name in ("controls", "hypotheses", "show")}
    named = {measure for section in sections.values() for entry in section.values() for measure in entry.measure}
    choices = {"model": set(plan.models), "measure": (set(plan.measures) | named) or {"accuracy"}}
    if plan.table:  # what else the table holds is not known yet
        choices = {"measure": set(plan.columns) | named} if plan.columns else {}
    elif plan.commands:
        choices = {"measure": (set(plan.columns) | named) or {"accuracy"}}
    sole = {key: tuple(names) for key, names in choices.items() if len(names) == 1}
    filled: dict[str, Any] = {
        section: {
            name: dataclasses.replace(entry, **{key: getattr(entry, key) or only for key, only in sole.items()})
            for name, entry in entries.items()
        }
        for section, entries in sections.items()
    }
    return dataclasses.replace(plan, **filled)
