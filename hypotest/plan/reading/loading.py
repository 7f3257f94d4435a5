"""Build a `Plan` from the values of a plan file, expanding shorthands, plan-wide defaults and sweeps.

Throughout, `entry_phrase` is how error messages refer to the entry that is being read, such as 'model "small"'. The
`models` argument of `read_section` names the models over which an entry may sweep, so `models=()` allows no such sweep.
The `keys` argument of `require_mapping` lists the allowed keys, and None allows any.
"""

import dataclasses
from collections.abc import Collection
from typing import Any, TypeVar

from hypotest.plan.formats import (
    apply_format_defaults,
    fill_analysis_defaults,
    fill_unlearning_defaults,
)
from hypotest.plan.predictions import grammar
from hypotest.plan.predictions.default_measure import find_default_measure_candidates
from hypotest.plan.predictions.grammar import prediction_error_context
from hypotest.plan.reading import commands
from hypotest.plan.reading.dependencies import resolve_source_models, resolve_training_conditions
from hypotest.plan.reading.derivation import DerivedEntry, read_derived_model, resolve_derived_models
from hypotest.plan.reading.file import ERROR_IS_IN_KEY_NAME, PlanFile
from hypotest.plan.reading.kinds import read_condition, read_measure, resolve_condition_lists
from hypotest.plan.reading.results import read_command_sections, read_table_sections
from hypotest.plan.reading.sections import check_entry_name, read_data_and_seeds, read_section
from hypotest.plan.reading.tasks import fill_task_defaults, reject_task_scales_without_tasks
from hypotest.plan.reading.validation import describe_value, require_mapping, validate_options
from hypotest.plan.schema import (
    DRAFT_PLACEHOLDER,
    TOP_LEVEL_KEYS,
    AcceptedFlaws,
    Byline,
    Control,
    Hypothesis,
    Plan,
    PlanEntry,
    SharedInputs,
    ShowEntry,
)
from hypotest.spec.analysis import AnalysisOptions
from hypotest.spec.conditions import Condition
from hypotest.spec.data import HUB_PREFIX, DataOptions
from hypotest.spec.errors import InputError, KeyPath, locate_errors_under
from hypotest.spec.format_history import CURRENT_FORMAT
from hypotest.spec.formatting import format_list, strip_sweep_label
from hypotest.spec.models import ARCHITECTURES, ModelOptions
from hypotest.spec.splits import SplitSelection
from hypotest.spec.targets import get_default_measure

E = TypeVar("E", bound=PlanEntry)

_PROSE_KEYS = ("null", "alternative")
_BYLINE_KEYS = tuple(field.name for field in dataclasses.fields(Byline))


def load_plan(file: PlanFile, format: int = CURRENT_FORMAT) -> Plan:
    """Validate a plan file and return its plan.

    Args:
        file: The parsed plan file.
        format: The format of the plan's lock, which determines its defaults. A new plan uses the current format.

    Returns:
        The plan, with defaults filled in and sweeps expanded.

    Raises:
        InputError: For the first mistake in the file, with its line number.
    """
    # `file.locate_errors` adds the file's name and a line number to each error that has a key path. The second context
    # gives an empty key path to the errors that have none, so that they get the file's name too.
    with file.locate_errors(), locate_errors_under():
        values = require_mapping(file.values, keys=None, entry_phrase="the plan")
        _check_format(values)
        _reject_draft_placeholders(values, where=())
        require_mapping(values, (*TOP_LEVEL_KEYS, *_BYLINE_KEYS), "the plan")
        values = fill_task_defaults(values, format)  # A benchmark's `table.task` and `analysis.tasks`.
        with locate_errors_under("analysis"):
            analysis_values = fill_analysis_defaults(
                require_mapping(values.get("analysis"), keys=None, entry_phrase='"analysis"'), format
            )
            analysis = validate_options(AnalysisOptions, analysis_values, '"analysis"')
        source_sections = _read_source_sections(values, analysis, file.quoted_numbers)
        models = source_sections.get("models") or source_sections.get("table_models", ())
        plan = Plan(
            format=1,  # The version of the plan's syntax, which is separate from the format of its lock.
            title=_read_prose(values, "title") or " ".join(file.path.stem.split()),
            known=_read_prose(values, "known") or None,  # What the authors knew about the results beforehand.
            controls=_read_entries(values, "controls", models, Control),
            hypotheses=_read_entries(values, "hypotheses", models, Hypothesis),
            show=_read_entries(values, "show", models, ShowEntry),
            analysis=analysis,
            accept=validate_options(AcceptedFlaws, {"accept": values.get("accept") or ()}, "the plan").accept,
            inputs=validate_options(SharedInputs, {"inputs": values.get("inputs") or ()}, "the plan").inputs,
            **source_sections,
        )
        _check_complete(plan)
        reject_task_scales_without_tasks(plan)
        if plan.models:
            raw_model_entries = read_section(values, "models", models=(), build=lambda entry, entry_phrase: entry)
            plan = _adapt_analysis_to_clusters(fill_unlearning_defaults(plan, raw_model_entries, format))
        return _fill_default_model_and_measure(apply_format_defaults(plan, format))


def load_byline(file: PlanFile) -> Byline:
    """Return the byline of a plan file that `load_plan` has already accepted.

    Raises:
        InputError: If one of the byline's keys has an invalid value.
    """
    with file.locate_errors(), locate_errors_under():
        values = {key: file.values[key] for key in _BYLINE_KEYS if file.values.get(key)}
        if "about" in values:
            values["about"] = _read_prose(values, "about")
        byline = validate_options(Byline, values, "the plan")
        entry_names = [name for section in ("hypotheses", "show") for name in file.values.get(section) or ()]
        if byline.headline and byline.headline not in entry_names:
            raise InputError(
                f'"headline" is "{byline.headline}", which is neither a hypothesis nor a show entry.',
                f"Choose one of these: {format_list(entry_names)}.",
                code="unknown_headline",
                where=("headline",),
            )
        return byline


def _read_network_sections(values: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of `Plan` for a plan in which hypotest measures the networks itself."""
    plan_defaults = read_data_and_seeds(values, "the plan")
    models = resolve_derived_models(
        read_section(
            values,
            "models",
            models=(),
            build=lambda entry, entry_phrase: _read_model(entry, plan_defaults, entry_phrase),
        )
    )
    conditions = _read_conditions(values, models)
    return {
        "splits": read_section(
            values,
            "splits",
            models=(),
            build=lambda entry, entry_phrase: validate_options(SplitSelection, entry, entry_phrase),
        ),
        "models": resolve_training_conditions(models, conditions),
        "conditions": conditions,
        "measures": read_section(values, "measures", models, read_measure),
    }


def _read_conditions(values: dict[str, Any], models: Collection[str]) -> dict[str, Condition]:
    """Read the `conditions` section, in the plan's order.

    A condition that is a list of steps may name other conditions, so those with a single step are read first.
    """
    with locate_errors_under("conditions"):
        entries = require_mapping(values.get("conditions"), keys=None, entry_phrase='"conditions"')
    list_entries = {name: entry for name, entry in entries.items() if isinstance(entry, list)}
    for name in list_entries:
        with locate_errors_under("conditions", name):
            check_entry_name(name, "conditions")
    single_entries = {name: entry for name, entry in entries.items() if name not in list_entries}
    single_conditions = read_section({"conditions": single_entries}, "conditions", models, read_condition)
    conditions = resolve_condition_lists(resolve_source_models(single_conditions, list(models)), list_entries)
    order = {name: position for position, name in enumerate(entries)}
    return dict(sorted(conditions.items(), key=lambda item: order[strip_sweep_label(item[0])]))


def _read_source_sections(
    values: dict[str, Any], analysis: AnalysisOptions, quoted_numbers: Collection[KeyPath]
) -> dict[str, Any]:
    """Decide whether the trials come from a table, commands or networks, and return that source's fields of `Plan`.

    `quoted_numbers` holds the key paths of the values that are numbers written in quotes, such as "1".
    """
    if "table" in values:
        return read_table_sections(values, analysis, quoted_numbers)
    models = values.get("models")
    if isinstance(models, dict) and any(map(_command_writes_results, models.values())):
        return read_command_sections(values, analysis, quoted_numbers)
    return _read_network_sections(values)


def _command_writes_results(entry: Any) -> bool:
    """Return whether a model's raw entry describes a command that writes results, as opposed to a checkpoint."""
    if not isinstance(entry, dict):
        return False
    keys = set(entry)
    if isinstance(entry.get("sweep"), dict):
        keys.update(entry["sweep"])
    return "results" in keys or ("command" in keys and not keys & {"architecture", "checkpoint"})


def _check_format(values: dict[str, Any]) -> None:
    if "format" not in values:
        raise InputError('the plan has no "format" key.', 'Start it with the line "format: 1".', code="missing_format")
    if values["format"] not in (1, "1"):
        problem = f"this release reads plans of format 1, not {describe_value(values['format'])}."
        raise InputError(
            problem,
            'Write "format: 1", or install the release that the plan is for.',
            code="unsupported_plan_format",
            where=("format",),
        )


def _reject_draft_placeholders(value: Any, where: KeyPath) -> None:
    """Raise `InputError` if a plan drafted by `hypotest new --from` still has a placeholder to be filled in."""
    if value == DRAFT_PLACEHOLDER:
        remedy = f'Replace each "{DRAFT_PLACEHOLDER}" in the plan. The comments beside them say how.'
        raise InputError(f'"{where[-1]}" has not been filled in yet.', remedy, code="unfilled_placeholder").at(*where)
    if isinstance(value, dict):
        for key, item in value.items():
            _reject_draft_placeholders(item, (*where, key))


def _read_prose(values: dict[str, Any], key: str) -> str:
    """Return the free text under a top-level key, with its whitespace collapsed."""
    text = values.get(key) or ""
    if not isinstance(text, str):
        raise InputError(
            f'"{key}" must be text, but is {describe_value(text)}.',
            "Put it in quotes.",
            code="invalid_value",
            where=(key,),
        )
    return " ".join(text.split())


def _read_model(entry: dict[str, Any], plan_defaults: dict[str, Any], entry_phrase: str) -> ModelOptions | DerivedEntry:
    """Read one entry of `models`. `plan_defaults` holds the plan-wide `data` and `seeds`."""
    is_earlier_epoch_of_other_model = "epoch" in entry and "architecture" not in entry
    if is_earlier_epoch_of_other_model or entry.keys() & {"from", "unlearn", "apply"}:
        return read_derived_model(entry, read_data_and_seeds(entry, entry_phrase).get("seeds"), entry_phrase)
    if "command" in entry:
        entry = _nest_command_keys(entry, entry_phrase)
    options = plan_defaults | entry | read_data_and_seeds(entry, entry_phrase)
    # Stand-ins for missing data and seeds let the other options be checked first. Both are checked further down.
    model = validate_options(ModelOptions, {"data": DataOptions(name="digits"), "seeds": (0,)} | options, entry_phrase)
    if model.epoch is not None:
        remedy = (
            "To train for N epochs, write train: {epochs: N}. To evaluate a snapshot taken during training, "
            "add another model: {from: base, epoch: 2}."
        )
        raise InputError(
            f'{entry_phrase} has "epoch", which is allowed only together with "from".',
            remedy,
            code="epoch_without_base",
            where=("epoch", ERROR_IS_IN_KEY_NAME),
        )
    if model.train and model.train.optimizer != "sgd" and "lr" not in entry["train"]:
        problem = (
            f"{entry_phrase} uses {model.train.optimizer} without a learning rate, and the default one suits only sgd."
        )
        raise InputError(
            problem, 'Add "lr", such as lr: 0.001.', code="missing_learning_rate", where=("train", "optimizer")
        )
    if "data" not in options:
        raise InputError(
            f"{entry_phrase} has no data.",
            'Add "data: digits" or "data: {path: FOLDER}" to the plan.',
            code="model_without_data",
        )
    # A model with one set of weights for all seeds, such as a single checkpoint, needs no seeds.
    if "seeds" not in options and not model.seeds_share_weights:
        raise InputError(
            f"{entry_phrase} has no seeds.",
            'Add "seeds: 10" to the plan, to train 10 networks.',
            code="model_without_seeds",
        )
    if model.architecture.startswith(HUB_PREFIX):
        # Whether the network comes with a trained classification head, which fixes the order of the labels.
        has_pretrained_head = model.pretrained or bool(model.checkpoint and model.data.text)
        data = model.data.with_hub_model_defaults(
            model.architecture, model.options, has_pretrained_head=has_pretrained_head
        )
        return dataclasses.replace(model, data=data)
    if model.data.text and not model.data.tokenizer:
        problem = f"{entry_phrase} has text data, but no tokenizer."
        raise InputError(
            problem,
            'Add one under "data", such as tokenizer: "hf:google-bert/bert-base-uncased".',
            code="missing_tokenizer",
        )
    return model


def _nest_command_keys(entry: dict[str, Any], entry_phrase: str) -> dict[str, Any]:
    """Return the entry of a model that a command trains, with the command's keys gathered into one object.

    Any `options` that the command line does not use are left for the architecture.
    """
    if not isinstance(entry.get("checkpoint"), str):
        remedy = 'Say where the command saves the network: checkpoint: "{out}/last.pt".'
        raise InputError(
            f'{entry_phrase} has a command and an architecture, but no "checkpoint".',
            remedy,
            code="command_without_checkpoint",
            where=(),
        )
    command, architecture_options = commands.read_command(entry, entry["checkpoint"], entry_phrase)
    if entry.get("architecture") in list(ARCHITECTURES):  # A built-in architecture takes no `options`.
        commands.reject_unused_options(architecture_options, entry_phrase)
    return {key: entry[key] for key in entry if key not in commands.COMMAND_KEYS} | {
        "command": command,
        "options": architecture_options,
    }


def _read_entries(values: dict[str, Any], section: str, models: Collection[str], entry_class: type[E]) -> dict[str, E]:
    """Read the `controls`, `hypotheses` or `show` section, and normalise the spacing of its text and expressions."""

    def build(options: dict[str, Any], entry_phrase: str) -> E:
        prose = {key: " ".join(options[key].split()) for key in _PROSE_KEYS if isinstance(options.get(key), str)}
        entry = validate_options(entry_class, options | prose, entry_phrase)
        expressions: dict[str, Any] = {}
        for key, value in vars(entry).items():
            if key in ("predict", "given", "terms"):
                expressions[key] = tuple(
                    _normalize_expression(text, key, index, entry_phrase) for index, text in enumerate(value)
                )
            elif key == "share_of" and value is not None:  # A `show` entry divides its other terms by this term.
                expressions[key] = _normalize_expression(value, key, 0, entry_phrase)
        return dataclasses.replace(entry, **expressions)

    return read_section(values, section, models, build)


def _normalize_expression(text: str, key: str, index: int, entry_phrase: str) -> str:
    """Check the syntax of a prediction or term, and return it with standard spacing."""
    text = text.strip().replace("\n", " ")
    with prediction_error_context(entry_phrase, key, index):
        if key in ("terms", "share_of"):
            grammar.parse_expression(text)
        else:
            grammar.parse_prediction(text)
    return grammar.normalize_spacing(text)


def _check_complete(plan: Plan) -> None:
    """Raise `InputError` if a required section is empty, or if `folds` is set in a plan that runs networks."""
    if plan.analysis.folds and plan.models:
        problem = '"folds" applies only to cross-validation results, but this plan trains every seed on one split.'
        raise InputError(problem, 'Remove "folds".', code="folds_without_table", where=("analysis", "folds"))
    sample_entries = {
        "models": "bn: {architecture: resnet8, train: {epochs: 8}}",
        "conditions": "global: {}",
        "hypotheses": 'a name with the key "predict" under it',
    }
    for section, sample_entry in sample_entries.items():
        is_required = section == "hypotheses" or not (plan.table or plan.commands)
        if is_required and not getattr(plan, section):
            raise InputError(
                f"the plan has no {section}.",
                f'Under "{section}:", add {sample_entry}.',
                code="missing_section",
                where=(section,),
            )


def _adapt_analysis_to_clusters(plan: Plan) -> Plan:
    """If the plan has `unit: example` and its data has clusters, make the test treat each cluster as a whole.

    This is done by setting `unit: seed` and `examples: sampled`. With these settings, a single network is tested over
    blocks of examples, and a block never splits a cluster.
    """
    if plan.analysis.unit == "seed" or not any(model.data.cluster for model in plan.models.values()):
        return plan
    if plan.analysis.unit == "class":
        raise InputError(
            '"unit: class" cannot be combined with "cluster", because a cluster may contain several classes.',
            'Remove "unit" to test over the clusters, or remove "cluster" to test over the classes.',
            code="incompatible_analysis_options",
            where=("analysis", "unit"),
        )
    return dataclasses.replace(plan, analysis=dataclasses.replace(plan.analysis, unit="seed", examples="sampled"))


def _fill_default_model_and_measure(plan: Plan) -> Plan:
    """Fill in `model:` and `measure:` in the entries that omit them, if the plan has only one model or measure."""
    sections: dict[str, dict[str, Any]] = {name: getattr(plan, name) for name in ("controls", "hypotheses", "show")}
    # `plan.table_measures` is the `measures` section of a plan that reads its results from files.
    if plan.table:  # The table has not been read yet, so it may hold further models and measures.
        candidates = {"measure": find_default_measure_candidates(plan)} if plan.table_measures else {}
    elif plan.commands:
        candidates = {"measure": find_default_measure_candidates(plan)}
    else:
        fallback = get_default_measure(model.data.targets for model in plan.models.values())
        candidates = {"model": set(plan.models), "measure": find_default_measure_candidates(plan, fallback)}
    defaults = {key: tuple(names) for key, names in candidates.items() if len(names) == 1}

    def fill(entry: Any) -> Any:
        return dataclasses.replace(entry, **{key: getattr(entry, key) or default for key, default in defaults.items()})

    new_sections: dict[str, Any] = {}
    for section, entries in sections.items():
        new_sections[section] = {name: fill(entry) for name, entry in entries.items()}
    return dataclasses.replace(plan, **new_sections)
