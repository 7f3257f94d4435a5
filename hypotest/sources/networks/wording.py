"""Write the parts of the report that describe a network study: its summary line and its Methods section.

Descriptions are written about images. `replace_image_noun` then puts in the right word for other data, such as
"prompt".

For a derived model, `from_` names its base, and `derivation` is the unlearning method or function that is applied to
it. A model with `from_` and no `derivation` is a snapshot of its base at an epoch.

A `ModelRecord` is what the manifest says about one model after a run, such as the sizes of its splits.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import ClassVar

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design
from hypotest.registration.changes import diff_options, format_flow_style
from hypotest.registration.entries import PlanVersion
from hypotest.reporting.blocks import ReportBlock, definition_list, heading, multiline, paragraph
from hypotest.reporting.context import NameDefinitions, ReportContext, SourceWording
from hypotest.reporting.grouping import group_by
from hypotest.reporting.numbers import format_seeds
from hypotest.reporting.sections.inputs import build_commands_section, list_input_limitations
from hypotest.reporting.shared_sentences import extract_shared_sentences
from hypotest.sources.networks.catalog import get_network_catalog
from hypotest.sources.networks.inspector import find_true_label_notes
from hypotest.sources.networks.name_definitions import (
    LANGUAGE_MODEL_NOUNS,
    UNCHANGED_NETWORK,
    define_network_names,
    describe_measure,
    describe_step,
)
from hypotest.sources.networks.status import build_network_design
from hypotest.spec.conditions import Condition, steps
from hypotest.spec.conditions.base import Step
from hypotest.spec.data import AUGMENTATIONS, DataOptions
from hypotest.spec.formatting import (
    InlineText,
    code_span,
    describe_function,
    describe_split_images,
    format_count,
    format_list,
    format_noun_list,
    format_number,
    replace_image_noun,
    strip_sweep_label,
)
from hypotest.spec.measures import BUILT_IN_MEASURES
from hypotest.spec.models import ModelOptions, TrainOptions
from hypotest.spec.notes import Note
from hypotest.spec.options import to_non_default_dict
from hypotest.spec.splits import SplitSelection
from hypotest.spec.targets import TARGET_TYPES, TargetTypeName, reword_for_targets
from hypotest.trials.manifest import ModelRecord

_MAX_SIMILAR_MODEL_CANDIDATES = 20
"""How many earlier models are searched for a similar one when a model is described by its differences."""
_DATA_OPTIONS_IN_PROSE = ("name", "path", "function", "options", "image", "text", "label")
"""The data options that a description puts into words. Before a run, any others are quoted as in the plan."""
_OPTIMIZERS = {"sgd": "SGD", "adam": "Adam", "adamw": "AdamW", "rmsprop": "RMSprop"}


class NetworkWording(SourceWording):
    """The report's wording for studies whose trials hypotest ran on networks."""

    status_meanings: ClassVar = {
        "confirmatory": "locked before any of its trials ran",
        "exploratory": "written or changed after some of its trials had run",
    }
    run_event = "Trials started"  # The label of a run in the report's history table.
    first_results_event = "the first trials started"  # It completes sentences such as "... was locked after ...".
    scope_of_seeds = "new seeds, but on this test set only"  # What a verdict that rests on seeds generalises to.

    def axis_label(self, key: str) -> str:
        """Return the label of a figure's axis along which the option `key` is swept."""
        return "blend: the weight on the network's own statistics" if key == "blend" else key

    def true_label_notes(self, context: ReportContext, cells: Iterable[Cell]) -> list[Note]:
        return find_true_label_notes(cells, get_network_catalog(context.design))

    def describe_study(self, context: ReportContext) -> str:
        # For each combination of data and way of obtaining the weights, an ordered set of the architectures.
        architectures_by_setup: dict[tuple[str, str], dict[str, None]] = {}
        describe_scored_sizes = functools.cache(lambda data: _describe_scored_sizes(data, context))
        for name, record in context.measurements.manifest.models.items():
            model = context.design.plan.models[name]
            data = model.data.name or f"the data in {PurePosixPath(str(model.data.path or model.data.function)).name}"
            test_set_phrase = f"{record.example_counts['test']:,} test {record.example_noun}s"
            test_set_phrase += " in the chat template" if model.data.chat else ""
            test_set_phrase += f", in clusters by “{model.data.cluster}”" if model.data.cluster else ""
            test_set_phrase += describe_scored_sizes(model.data)
            if model.command:
                weights_phrase = f"trained by the author’s command with {format_count(len(model.seeds), 'seed')}"
            elif model.train:
                weights_phrase = f"trained with {format_count(len(model.seeds), 'seed')}"
            else:
                weights_phrase = "pretrained" if model.pretrained else "loaded from a checkpoint"
            architecture_names = architectures_by_setup.setdefault((f"{data} ({test_set_phrase})", weights_phrase), {})
            architecture_names[f"{model.architecture}{_describe_width(model)}"] = None
        descriptions = [
            f"{format_list(architectures, 4)} on {data}, {weights_phrase}"
            for (data, weights_phrase), architectures in architectures_by_setup.items()
        ]
        models = context.measurements.manifest.models
        options = context.design.plan.models
        n_unlearned = sum(bool(options[name].unlearn) for name in models)
        n_snapshots = sum(options[name].is_snapshot for name in models)
        models_phrase = format_count(len(models), "model")
        models_phrase += f", {n_unlearned} of them derived by unlearning" if n_unlearned else ""
        models_phrase += f", {n_snapshots} of them saved during the training of another" if n_snapshots else ""
        more = "; and more (see Methods)" if len(descriptions) > 3 else ""
        return f"{models_phrase}: {'; '.join(descriptions[:3])}{more}.{_describe_number_trained(context)}"

    def define_names(self, context: ReportContext, cells: Sequence[Cell]) -> NameDefinitions:
        return define_network_names(context, cells)

    def build_methods(self, context: ReportContext) -> Iterator[ReportBlock]:
        return _methods_section(context.version, context.design, context.measurements.manifest.models)

    def build_planned_methods(self, version: PlanVersion) -> Iterator[ReportBlock]:
        return _methods_section(version, build_network_design(version), {})

    def list_limitations(self, context: ReportContext) -> Iterator[str]:
        yield from list_input_limitations(context)


def _describe_number_trained(context: ReportContext) -> str:
    """Return a sentence, with a leading space, on how many networks were trained. Derived models do not count.

    It is empty if the study has a single model, because the number of its seeds then says the same.
    """
    models = context.design.plan.models
    catalog = get_network_catalog(context.design)
    measured = context.measurements.trials.select("model", "seed").unique().rows()
    trained = {
        (name, seed)
        for model, seed in measured
        for name in catalog.model_and_bases(model)
        if not models[name].from_ and (models[name].train or models[name].command)
    }
    if not trained or len(context.measurements.manifest.models) == 1:
        return ""
    return f" That took the training of {format_count(len(trained), 'network')}."


def _describe_scored_sizes(data: DataOptions, context: ReportContext) -> str:
    """Return a clause on how many examples of `data` the hypotheses are tested on.

    An example is "; the claims use 50 to 900". The clause is empty if they use only the whole test split.
    """
    design = context.design
    records = context.measurements.manifest.models
    sizes = {}
    for claim in design.hypotheses:
        for cell in claim.cells:
            if design.plan.models[cell.model].data != data:
                continue
            record = records[cell.model]
            measure = get_network_catalog(design).measure(cell)
            if measure.uses_whole_split:  # Its value depends on every example of its split.
                sizes[measure.split] = record.example_counts[measure.split]
    if sizes.keys() <= {"test"}:
        return ""
    extremes = f"{min(sizes.values()):,}", f"{max(sizes.values()):,}"
    up_to = "at most " if design.looks_count_examples else ""
    return f"; the claims use {up_to}" + " to ".join(dict.fromkeys(extremes))


def _methods_section(version: PlanVersion, design: Design, records: Mapping[str, ModelRecord]) -> Iterator[ReportBlock]:
    """Yield the blocks of the Methods section. Before a run, `records` is empty and no sizes are given."""
    plan = design.plan
    cells = design.cells
    catalog = get_network_catalog(design)
    # A base model may not be measured itself. Its data is then described from the record of a model derived from it.
    measured_descendant = {
        name: measured for measured in reversed(design.models) for name in catalog.model_and_bases(measured)
    }
    models = {name: model for name, model in plan.models.items() if name in measured_descendant}
    data_descriptions = {
        name: _describe_data(model.data, records.get(measured_descendant[name]))
        for name, model in models.items()
        if not model.from_
    }
    models_grouped_by_data = list(group_by(data_descriptions, lambda name: repr(data_descriptions[name])))
    if records:
        nouns = {records[measured_descendant[name]].example_noun for name in models}
    else:
        nouns = {"example" if model.data.text else "image" for model in models.values()}
    noun = nouns.pop() if len(nouns) == 1 else "example"

    def reword(text: InlineText) -> InlineText:
        return replace_image_noun(noun, reword_for_targets((model.data.targets for model in models.values()), text))

    yield heading("Data", 2)
    yield definition_list(
        (
            format_list(dict.fromkeys(map(strip_sweep_label, names)), 6)
            if len(models_grouped_by_data) > 1
            else "All models",
            data_descriptions[names[0]],
        )
        for names in models_grouped_by_data
    )
    yield heading("Models", 2)
    yield _build_entries_table(
        models,
        lambda name: reword(
            _describe_model(models[name], catalog.norm_layers_by_model[name], catalog.training_interventions(name))
        ),
    )
    yield from build_commands_section(version)
    if plan.splits:
        yield heading("Splits", 2)
        # The records count a split's examples under its canonical name.
        yield _build_entries_table(
            plan.splits,
            lambda name: reword(
                describe_split(plan.splits[name]) + _describe_split_sizes(catalog.splits.canonical_names[name], records)
            ),
        )
    used = {
        *catalog.used_condition_names(cells),
        # A model may be trained under a condition, such as the attack of adversarial training.
        *(model.train.condition_name for model in models.values() if model.train),
    }
    conditions = {name: condition for name, condition in plan.conditions.items() if name in used}
    yield heading("Conditions", 2)
    yield _build_entries_table(conditions, lambda name: reword(describe_condition(conditions[name], plan.conditions)))
    # Some kinds of step have a paragraph that explains them. It is printed once, however many conditions use that kind.
    explanations = (step.methods_paragraph for condition in conditions.values() for step in steps(condition))
    yield from (paragraph(reword(explanation)) for explanation in dict.fromkeys(explanations) if explanation)
    if design.source_models:
        yield paragraph("Attacks that name a source model use its network of the same seed, or its only checkpoint.")
    yield heading("Measures", 2)
    measures = {cell.measure: (BUILT_IN_MEASURES | plan.measures)[cell.measure] for cell in cells}
    yield _build_entries_table(measures, lambda name: reword(describe_measure(name, cells, plan, records)))


def _build_entries_table(options: Mapping[str, object], describe: Callable[[str], InlineText]) -> ReportBlock:
    """Return a table that describes each entry of a section of the plan.

    If the members of a sweep differ in only one or two options, the first is described in full and the others by their
    differences. If many descriptions end in the same sentence, it is moved to a row of its own at the end.
    """
    descriptions, shared_sentences = extract_shared_sentences({name: describe(name) for name in options})
    rows: list[tuple[InlineText, InlineText]] = []
    fully_described: list[str] = []
    first_model_by_derivation: dict[object, str] = {}

    def describe_briefly(name: str) -> InlineText:
        """Describe a model by reference to a similar, earlier model if there is one, and otherwise in full."""
        entry = options[name]
        if isinstance(entry, ModelOptions) and entry.from_ and entry.derivation:
            first = first_model_by_derivation.setdefault(entry.derivation, name)
            if first != name:
                seeds = format_seeds(entry.seeds)
                return ["From ", code_span(entry.from_), f"; {seeds}. By the same method as ", code_span(first), "."]
        if not (isinstance(entry, ModelOptions) and entry.train and not entry.from_):
            return descriptions[name]
        changes_from = {
            other: diff_options(options[other], entry) for other in fully_described[-_MAX_SIMILAR_MODEL_CANDIDATES:]
        }
        closest = min(changes_from, key=lambda other: len(changes_from[other]), default="")
        changes = changes_from.get(closest, [])
        if not 0 < len(changes) <= 3:
            fully_described.append(name)
            return descriptions[name]
        summary = ", ".join(f"{change.dotted_path} {change.after or 'none'}" for change in changes)
        return ["The same as ", code_span(closest), ", except: ", code_span(summary)]

    for first, *others in group_by(options, strip_sweep_label):
        changes_by_name = {name: diff_options(options[first], options[name]) for name in others}
        differ_slightly = all(
            0 < len(changes) <= 2 and all(change.after and change.before for change in changes)
            for changes in changes_by_name.values()
        )
        if not others or not differ_slightly:
            rows += [(code_span(name), describe_briefly(name)) for name in (first, *others)]
            continue
        summary = "; ".join(
            f"{name.removeprefix(strip_sweep_label(name))} "
            + ", ".join(f"{change.dotted_path} {change.after}" for change in changes)
            for name, changes in changes_by_name.items()
        )
        rows.append(
            (
                code_span(strip_sweep_label(first)),
                multiline(
                    [code_span(first), ": ", describe_briefly(first)],
                    ["Other members: ", code_span(summary)],
                ),
            )
        )
    for names, sentence in shared_sentences:
        rows.append(("In common", [code_span(format_list(names, 200)), ": ", sentence]))
    return definition_list(rows)


def _describe_split_sizes(split: str, records: Mapping[str, ModelRecord]) -> str:
    models_by_size: dict[int, list[str]] = {}
    for name, record in records.items():
        if split in record.example_counts:
            models_by_size.setdefault(record.example_counts[split], []).append(name)
    sizes = [
        format_count(size, "image") + (f" for {format_list(names, 6)}" if len(models_by_size) > 1 else "")
        for size, names in models_by_size.items()
    ]
    return f" That is {'; '.join(sizes)}." if sizes else ""


def _describe_width(model: ModelOptions) -> str:
    return f" at width {format_number(model.width)}" if model.width != 1 else ""


def _describe_model(
    model: ModelOptions, norm_layers: Sequence[str], training_interventions: Sequence[Step]
) -> InlineText:
    if model.from_ and model.derivation:
        return ["From ", code_span(model.from_), f"; {format_seeds(model.seeds)}. ", model.derivation.describe()]
    if model.from_:
        after = f" as it was after {format_count(model.epoch or 0, 'epoch')} of that same run"
        return [code_span(model.from_), f"{after}; {format_seeds(model.seeds)}."]
    layer_noun = "BatchNorm layer" if model.is_built_in else "norm layer"
    if norm_layers:
        norm_phrase = format_count(len(norm_layers), layer_noun)
    else:
        norm_phrase = (f"norm: {model.norm}, so " if model.is_built_in else "") + "no running statistics"
    weights_sentence: InlineText
    if model.train:
        weights_sentence = _describe_training(model.train, training_interventions, model.data.targets)
    elif model.command:
        weights_sentence = ["Its command writes ", code_span(str(model.checkpoint)), ". "]
    elif model.checkpoint:
        weights_sentence = ["Loaded from ", code_span(model.checkpoint), ". "]
    else:
        weights_sentence = "It keeps its pretrained weights. "
    # A `replica` number makes a model an independent repetition of the same training, even with the same seeds.
    return [
        model.architecture if model.is_built_in else describe_function(model.architecture, model.options),
        f"{_describe_width(model)} ({norm_phrase}{''.join(_describe_variant(model))}); {format_seeds(model.seeds)}. ",
        f"Replica {model.replica}: it has its own initial weights and batch order. " if model.replica else "",
        weights_sentence,
        "On an NVIDIA GPU it computes in TF32. " if model.tf32 else "",
        ["Its features are the input of ", code_span(model.features), ". "] if model.features else "",
    ]


def _describe_variant(model: ModelOptions) -> Iterator[str]:
    """Yield a phrase for each option in which a built-in architecture differs from its default."""
    phrases = {
        "depth": f"{model.depth} times the blocks in each stage",
        "activation": f"{model.activation} activations",
        "shortcuts": "no shortcuts",
        "init": "Fixup initialisation" if model.init == "fixup" else "He initialisation",
    }
    return (f", {phrases[key]}" for key in model.architecture_tweaks)


def _describe_training(
    train: TrainOptions, training_interventions: Sequence[Step], targets: TargetTypeName
) -> InlineText:
    schedule = train.schedule + (f", with a {format_number(train.warmup)}-epoch warm-up" if train.warmup else "")
    clipping = f", gradients clipped to the norm {format_number(train.clip)}" if train.clip else ""
    split_phrase = f" on {describe_split_images(train.split)}" if train.split != "train" else ""
    is_adversarial = any(step.is_white_box for step in training_interventions)
    attack_phrase = ", whose attack is recomputed for each batch, in eval mode" if is_adversarial else ""
    return [
        f"Trained for {format_count(train.epochs, 'epoch')}{split_phrase} by "
        f"{_OPTIMIZERS[train.optimizer]}: batches of {train.batch}, "
        f"learning rate {format_number(train.lr)} ({schedule}), "
        f"momentum {format_number(train.momentum)}, weight decay {format_number(train.weight_decay)}{clipping}, "
        f"{AUGMENTATIONS[train.augment]}. ",
        f"The loss is {TARGET_TYPES[targets].loss_phrase}. " if targets != "classes" else "",
        ["The images and labels are those under ", code_span(train.condition_name), f"{attack_phrase}. "]
        if train.condition_name
        else "",
        # LIGS is the local input gradient similarity: the cosine between the gradients at an image and a noisy copy.
        f"The loss adds {format_number(train.ligs.weight)} × (1 − LIGS), "
        f"with noise of {format_number(train.ligs.noise)}. "
        if train.ligs
        else "",
        "Training used mixed precision (bfloat16), but evaluation did not. " if train.precision == "mixed" else "",
    ]


def _describe_data(data: DataOptions, record: ModelRecord | None) -> InlineText:
    """Describe a dataset. Without a `record` from a run, only the plan's options are known."""
    where_from: InlineText = code_span(" at ".join(part for part in (data.name, data.path) if part))
    if data.function:
        where_from = [f"{data.name} " if data.name else "", "from ", describe_function(data.function, data.options)]
    column_options = ("image", data.image), ("text", " and ".join(data.text or ())), ("label", data.label)
    columns = "".join(f", {content} column {name}" for content, name in column_options if name)
    if record is None:
        other_options = {
            key: value for key, value in to_non_default_dict(data).items() if key not in _DATA_OPTIONS_IN_PROSE
        }
        return [
            where_from,
            columns,
            [", with ", code_span(format_flow_style(other_options))] if other_options else "",
            ".",
        ]
    notes = "".join(f" {note}" for note in record.data_notes)
    n_test = record.example_counts["test"]
    if not record.example_shape:  # Text has no fixed shape.
        has_train_split = data.test_share != 1  # With a share of 1, all examples are test examples.
        sizes = f"{record.example_counts['train']:,} training and {n_test:,} test" if has_train_split else f"{n_test:,}"
        # The data's notes describe a language model's answers.
        targets = "" if record.example_noun in LANGUAGE_MODEL_NOUNS else f", with {_describe_targets(data, record)}"
        tokens: InlineText = [" They are tokenised by ", code_span(data.tokenizer), "."] if data.tokenizer else ""
        return [
            where_from,
            f"{columns}; {sizes} {record.example_noun}s{targets}.",
            tokens,
            " They are evaluated without padding.",
            notes,
        ]
    channels, *extent = record.example_shape
    size = f"examples of the shape ({format_list(record.example_shape)})"
    if len(extent) == 2:
        height, width = extent
        size = f"images of {width} × {height} pixels, {format_count(channels, 'channel')}"
    mean, std = (format_list((format_number(value, 4) for value in values), 6) for values in (record.mean, record.std))
    is_unnormalized = set(record.mean) == {0} and set(record.std) == {1}
    scaling = "not normalised" if is_unnormalized else f"normalised by mean {mean} and standard deviation {std}"
    return [
        where_from,
        f"{columns}; {record.example_counts['train']:,} training and {record.example_counts['test']:,} test {size} and "
        f"{_describe_targets(data, record)}, {scaling}.",
        notes,
    ]


def _describe_targets(data: DataOptions, record: ModelRecord) -> str:
    """Return a phrase for what the networks predict, such as "10 classes"."""
    plural_ending = "" if record.n_classes == 1 else "s"
    return TARGET_TYPES[data.targets].count_template.format(count=record.n_classes, s=plural_ending)


def describe_split(selection: SplitSelection) -> str:
    """Return a sentence that says which images a split holds."""
    text = f"The images of {selection.of}"
    labels = selection.classes or selection.except_
    if labels:
        classes = format_noun_list("class", labels, 200, plural="classes")
        text += f" in {classes}" if selection.classes else f", without {classes}"
    if selection.examples:
        text += f", at the {format_count(len(selection.examples), 'position')} {format_list(selection.examples, 20)}"
    if selection.without:
        text += f", without those of {selection.without}"
    if selection.part:
        start, end = selection.part
        text += (
            f", from {format_number(100 * start)}% to {format_number(100 * end)}% of each class in a "
            "fixed shuffled order"
        )
    return f"{text}."


def describe_condition(condition: Condition, plan_conditions: Mapping[str, Condition]) -> InlineText:
    """Describe a condition, numbering its steps if it has several."""
    texts = [describe_step(step, plan_conditions) for step in steps(condition)]
    if len(texts) > 1:
        return [[f"({number}) ", text, " "] for number, text in enumerate(texts, 1)]
    return texts[0] if texts else UNCHANGED_NETWORK
