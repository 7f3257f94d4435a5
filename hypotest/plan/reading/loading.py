"""From the values of a plan file to a `Plan`: shorthands, plan-wide defaults and sweeps."""

import dataclasses
from collections.abc import Collection
from typing import Any, TypeVar

from hypotest.plan.formats import FORMAT, analysis_of, with_defaults
from hypotest.plan.predictions import grammar
from hypotest.plan.predictions.messages import wording
from hypotest.plan.reading import commands
from hypotest.plan.reading.dependencies import with_sources, with_training
from hypotest.plan.reading.derivation import Derived, read_derived, with_bases
from hypotest.plan.reading.file import KEY, PlanFile
from hypotest.plan.reading.kinds import read_condition, read_measure, with_lists
from hypotest.plan.reading.results import command_sections, table_sections
from hypotest.plan.reading.sections import check_name, data_and_seeds, read_section
from hypotest.plan.reading.validation import mapping, shown, validate
from hypotest.plan.schema import BLANK, KEYS, Acceptance, Byline, Control, Entry, Hypothesis, Plan, SharedInputs, Show
from hypotest.spec.analysis import Analysis
from hypotest.spec.conditions import Condition
from hypotest.spec.data import HUB, Data
from hypotest.spec.errors import InputError, Where, blame
from hypotest.spec.models import ARCHITECTURES, Model
from hypotest.spec.splits import Selection
from hypotest.spec.wording import family_of

E = TypeVar("E", bound=Entry)

_PROSE = ("null", "alternative")
_BYLINE = tuple(field.name for field in dataclasses.fields(Byline))


def load_plan(file: PlanFile, format: int = FORMAT) -> Plan:
    """`format` is that of the plan's lock, whose defaults it keeps."""
    with file.locating(), blame():
        values = mapping(file.values, None, "the plan")
        _check_format(values)
        _refuse_blanks(values, ())
        mapping(values, (*KEYS, *_BYLINE), "the plan")
        with blame("analysis"):
            written = analysis_of(mapping(values.get("analysis"), None, '"analysis"'), format)
            analysis = validate(Analysis, written, '"analysis"')
        trials = _trials(values, analysis, file.quoted, format)
        models = trials.get("models") or trials.get("listed", ())
        plan = Plan(
            format=1,
            title=_prose(values, "title") or " ".join(file.path.stem.split()),
            known=_prose(values, "known") or None,
            controls=_entries(values, "controls", models, Control),
            hypotheses=_entries(values, "hypotheses", models, Hypothesis),
            show=_entries(values, "show", models, Show),
            analysis=analysis,
            accept=validate(Acceptance, {"accept": values.get("accept") or ()}, "the plan").accept,
            inputs=validate(SharedInputs, {"inputs": values.get("inputs") or ()}, "the plan").inputs,
            **trials,
        )
        _check_complete(plan)
        return with_defaults(_with_sole_names(plan), format)


def load_byline(file: PlanFile) -> Byline:
    """The byline for a file that `load_plan` has read."""
    with file.locating(), blame():
        return validate(Byline, {key: file.values[key] for key in _BYLINE if file.values.get(key)}, "the plan")


def _lab_sections(values: dict[str, Any], format: int) -> dict[str, Any]:
    shared = data_and_seeds(values, "the plan")
    models = with_bases(read_section(values, "models", (), lambda entry, owner: _model(entry, shared, owner, format)))
    conditions = _conditions(values, models)
    return {
        "splits": read_section(values, "splits", (), lambda entry, owner: validate(Selection, entry, owner)),
        "models": with_training(models, conditions),
        "conditions": conditions,
        "measures": read_section(values, "measures", models, read_measure),
    }


def _conditions(values: dict[str, Any], models: Collection[str]) -> dict[str, Condition]:
    with blame("conditions"):
        entries = mapping(values.get("conditions"), None, '"conditions"')
    lists = {name: entry for name, entry in entries.items() if isinstance(entry, list)}
    for name in lists:
        with blame("conditions", name):
            check_name(name, "conditions")
    single = {name: entry for name, entry in entries.items() if name not in lists}
    read = read_section({"conditions": single}, "conditions", models, read_condition)
    found = with_lists(with_sources(read, list(models)), lists)
    order = {name: position for position, name in enumerate(entries)}
    return dict(sorted(found.items(), key=lambda item: order[family_of(item[0])]))


def _trials(values: dict[str, Any], analysis: Analysis, quoted: Collection[Where], format: int) -> dict[str, Any]:
    """The sections that say where the trials come from."""
    if "table" in values:
        return table_sections(values, analysis, quoted)
    entries = values["models"].values() if isinstance(values.get("models"), dict) else ()
    keys = [
        {*entry, *(entry["sweep"] if isinstance(entry.get("sweep"), dict) else ())}
        for entry in entries
        if isinstance(entry, dict)
    ]
    if any("results" in own or ("command" in own and not own & {"architecture", "checkpoint"}) for own in keys):
        return command_sections(values, analysis, quoted)
    return _lab_sections(values, format)


def _check_format(values: dict[str, Any]) -> None:
    if "format" not in values:
        raise InputError("the plan does not say which format it has.", 'Start it with the line "format: 1".')
    if values["format"] not in (1, "1"):
        problem = f"this release reads plans of format 1, not {shown(values['format'])}."
        raise InputError(problem, 'Write "format: 1", or install the release that the plan is for.', where=("format",))


def _refuse_blanks(value: Any, where: Where) -> None:
    """Refuse a plan from `hypotest new --from` in which a blank has not been filled in."""
    if value == BLANK:
        remedy = f'Replace each "{BLANK}" in the plan. The comments beside them say how.'
        raise InputError(f'"{where[-1]}" is still blank.', remedy, where=()).at(*where)
    if isinstance(value, dict):
        for key, item in value.items():
            _refuse_blanks(item, (*where, key))


def _prose(values: dict[str, Any], key: str) -> str:
    text = values.get(key) or ""
    if not isinstance(text, str):
        raise InputError(f'"{key}" must be text, but is {shown(text)}.', "Put it in quotes.", where=(key,))
    return " ".join(text.split())


def _model(entry: dict[str, Any], shared: dict[str, Any], owner: str, format: int) -> Model | Derived:
    if entry.keys() & {"from", "unlearn", "apply"} or entry.keys() & {"epoch", "architecture"} == {"epoch"}:
        return read_derived(entry, data_and_seeds(entry, owner).get("seeds"), owner, format)
    if "command" in entry:
        entry = _with_command(entry, owner)
    options = shared | entry | data_and_seeds(entry, owner)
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
    if model.architecture.startswith(HUB):
        has_its_head = model.pretrained or bool(model.checkpoint and model.data.text)
        return dataclasses.replace(
            model, data=model.data.for_hub_model(model.architecture, model.options, has_its_head=has_its_head)
        )
    if model.data.text and not model.data.tokenizer:
        problem = f"{owner} is given texts, but has no tokenizer of its own."
        raise InputError(problem, 'Give the data one, such as tokenizer: "hf:google-bert/bert-base-uncased".')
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

    return read_section(values, section, models, build)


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
