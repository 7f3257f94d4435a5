"""Define a network study's conditions, measures and models in a few words each, for the report's first page.

The Methods section, which `wording` writes, has the full descriptions.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from hypotest.plan.catalog import Cell
from hypotest.plan.schema import Plan
from hypotest.registration.changes import diff_options
from hypotest.reporting.context import NameDefinitions, ReportContext
from hypotest.reporting.grouping import group_by
from hypotest.spec.conditions import Condition, steps
from hypotest.spec.conditions.base import Step
from hypotest.spec.conditions.like import MatchedControl
from hypotest.spec.formatting import (
    InlineText,
    code_span,
    format_count,
    format_list,
    format_number,
    replace_image_noun,
    strip_sweep_label,
)
from hypotest.spec.measures import BUILT_IN_MEASURES
from hypotest.spec.targets import reword_for_targets
from hypotest.trials.manifest import ModelRecord

UNCHANGED_NETWORK = "The network, unchanged."
LANGUAGE_MODEL_NOUNS = ("prompt", "text")
"""The words for a language model's examples with and without answers. Only language models use these words."""
_MAX_LISTED_DIFFERENCES = 3
_MAX_DEFINED_MEMBERS = 2


def define_network_names(context: ReportContext, cells: Sequence[Cell]) -> NameDefinitions:
    """Return definitions of the conditions of `cells`, and of their measures and models unless those are obvious."""
    plan = context.design.plan
    nouns = {record.example_noun for record in context.measurements.manifest.models.values()}
    # Descriptions are written about images. For other data, that word is replaced by this noun, such as "prompt".
    noun = nouns.pop() if len(nouns) == 1 else "example"
    conditions = _define_conditions(_choose_names_to_define(cell.condition for cell in cells), plan)
    measures_and_models: dict[str, InlineText] = {}
    for name in _choose_names_to_define(cell.measure for cell in cells):
        description = describe_measure(name, cells, plan, context.measurements.manifest.models)
        is_plain_accuracy = (
            name == "accuracy" and name not in plan.measures and description == BUILT_IN_MEASURES[name].describe()
        )
        if not is_plain_accuracy:
            measures_and_models[name] = description
    models = _choose_names_to_define(cell.model for cell in cells)
    # A single model needs no definition, because the summary of the study on the same page describes it.
    if len({cell.model for cell in cells}) > 1:
        for position, name in enumerate(models):
            if name != plan.models[name].architecture:
                measures_and_models[name] = _define_model(name, models[:position], plan)
    target_types = [model.data.targets for model in plan.models.values()]
    # Some phrases, such as "of each class", hold only for classification. Adjust them for regression and segmentation.
    conditions = {name: reword_for_targets(target_types, text) for name, text in conditions.items()}
    # `compared` holds the conditions that the hypotheses compare. If space is short, `others` moves to the next page.
    return NameDefinitions(
        compared={name: replace_image_noun(noun, text) for name, text in conditions.items()},
        others={name: replace_image_noun(noun, text) for name, text in measures_and_models.items()},
    )


def describe_measure(name: str, cells: Iterable[Cell], plan: Plan, records: Mapping[str, ModelRecord]) -> InlineText:
    """Describe what a measure means for the models of those `cells` that use it. Before a run, `records` is empty."""
    measure = (BUILT_IN_MEASURES | plan.measures)[name]
    descriptions = {}
    for model in dict.fromkeys(cell.model for cell in cells if cell.measure == name):
        has_choices = bool(plan.models[model].data.choices)
        is_language_model = has_choices or (model in records and records[model].example_noun in LANGUAGE_MODEL_NOUNS)
        descriptions[model] = measure.describe_for_prompts(has_choices) if is_language_model else measure.describe()
    groups = list(group_by(descriptions, lambda model: repr(descriptions[model])))
    if len(groups) == 1:
        return descriptions[groups[0][0]]
    return [[f"For {format_list(models, max_items=3)}: ", descriptions[models[0]], " "] for models in groups]


def _choose_names_to_define(names: Iterable[str]) -> list[str]:
    """Return the distinct names. Of a sweep with many members, only the first is kept, as an example of the others."""
    sweeps = group_by(dict.fromkeys(names), strip_sweep_label)
    return [name for members in sweeps for name in (members if len(members) <= _MAX_DEFINED_MEMBERS else members[:1])]


def describe_step(step: Step, plan_conditions: Mapping[str, Condition]) -> InlineText:
    """Describe a step. What a matched control does depends on the condition that it matches."""
    if not isinstance(step, MatchedControl):
        return step.describe()
    # `step.like` names the condition that the control matches. If that is a family, its members have the same kinds of
    # step, so the first stands for all.
    matched_names = (name for name in plan_conditions if strip_sweep_label(name) == strip_sweep_label(step.like))
    matched_condition = plan_conditions[next(matched_names)]
    steps_of_matched_condition = steps(matched_condition)
    return step.describe(steps_of_matched_condition)


def _define_conditions(names: Sequence[str], plan: Plan) -> dict[str, InlineText]:
    """Describe the steps of each condition, leaving out a closing sentence that several steps share.

    Such a sentence does not help to tell the conditions apart. Several swaps, for example, may all end by saying how
    their BatchNorm statistics are estimated.
    """
    texts_by_name: dict[str, list[InlineText]] = {}
    for name in names:
        # The plan holds a sweep over layers or heads as a single entry. A member `name[label]` is found under `name`.
        entry_name = name if name in plan.conditions else strip_sweep_label(name)
        if entry_name in plan.conditions:
            texts_by_name[entry_name] = [
                describe_step(step, plan.conditions) for step in steps(plan.conditions[entry_name])
            ]
    plain_texts = {text for texts in texts_by_name.values() for text in texts if isinstance(text, str)}
    last_sentence_counts = Counter(text.rpartition(". ")[2] for text in plain_texts if ". " in text)

    def shorten(text: InlineText) -> InlineText:
        if not isinstance(text, str):
            return text
        opening, _, last_sentence = text.rpartition(". ")
        return f"{opening}." if opening and last_sentence_counts[last_sentence] > 1 else text

    definitions: dict[str, InlineText] = {}
    for name, texts in texts_by_name.items():
        step_descriptions = [[" Then: " if position else "", shorten(text)] for position, text in enumerate(texts)]
        definitions[name] = step_descriptions or UNCHANGED_NETWORK
    return definitions


def _define_model(name: str, earlier_names: Sequence[str], plan: Plan) -> InlineText:
    """Describe a model by its base, by how it differs from an earlier model, or else by its architecture."""
    model = plan.models[name]
    # `from_` names the base model. `derivation` is the unlearning method or function that is applied to it. Without
    # one, the model is a snapshot of its base at an epoch.
    if model.from_ and model.derivation:
        method = model.derivation.describe()
        first_sentence = f"{method.split('. ')[0].removesuffix('.')}." if isinstance(method, str) else method
        return ["From ", code_span(model.from_), ". ", first_sentence]
    if model.from_:
        return [code_span(model.from_), f" after {format_count(model.epoch or 0, 'epoch')}."]
    comparable_names = [other for other in earlier_names if not plan.models[other].from_]
    changes_from = {other: diff_options(plan.models[other], model) for other in comparable_names}
    closest = min(changes_from, key=lambda other: len(changes_from[other]), default="")
    changes = changes_from.get(closest, [])
    if model.train and 0 < len(changes) <= _MAX_LISTED_DIFFERENCES:
        differences = format_list(f"{change.dotted_path}: {change.after or 'none'}" for change in changes)
        return ["Like ", code_span(closest), f", with {differences}."]
    details = [model.architecture]
    if model.width != 1:
        details.append(f"width {format_number(model.width)}")
    if model.is_built_in:
        details.append(f"norm: {model.norm}")
    if model.train:
        training_condition = model.train.condition_name  # For example, the attack of adversarial training.
        training_data = training_condition or model.train.split
        details.append(f"trained for {format_count(model.train.epochs, 'epoch')} on {training_data}")
    return f"{', '.join(details)}."
