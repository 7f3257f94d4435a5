"""The methods of a study that ran its own trials: networks, conditions and measures."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import ClassVar

from hypotest.plan.design import Design
from hypotest.registration.changes import differences, flow
from hypotest.registration.entries import Version
from hypotest.reporting.blocks import Block, facts, heading, lines, paragraph
from hypotest.reporting.context import Context, Wording
from hypotest.reporting.grouping import grouped
from hypotest.reporting.numbers import seed_list
from hypotest.reporting.sections.commands import commands_section
from hypotest.reporting.sections.inputs import input_limits
from hypotest.sources.networks.catalog import catalog_of
from hypotest.sources.networks.status import network_design
from hypotest.spec.conditions import Condition, steps
from hypotest.spec.conditions.kind import Step
from hypotest.spec.data import AUGMENTATIONS, Data
from hypotest.spec.measures import BUILT_IN
from hypotest.spec.models import Model, Train
from hypotest.spec.options import without_defaults
from hypotest.spec.splits import Selection
from hypotest.spec.wording import (
    Inline,
    code,
    counted,
    family_of,
    function_text,
    images_of,
    listing,
    named,
    plain,
    speaking_of,
)
from hypotest.trials.manifest import ModelRecord

MOST_COMPARED = 20
_NAMED = ("name", "path", "function", "options", "image", "text", "label")
_OPTIMIZERS = {"sgd": "SGD", "adam": "Adam", "adamw": "AdamW", "rmsprop": "RMSprop"}


class NetworkWording(Wording):
    statuses: ClassVar = {
        "confirmatory": "locked before any of its trials ran",
        "exploratory": "written or changed after some of its trials had run",
    }
    run_event = "Trials started"
    first_event = "the first trials started"

    def study_line(self, context: Context) -> str:
        alike: dict[tuple[str, str], dict[str, None]] = {}
        measured_on = functools.cache(lambda data: _measured_on(data, context))
        for name, record in context.measurements.manifest.models.items():
            model = context.design.plan.models[name]
            data = model.data.name or f"the data in {PurePosixPath(str(model.data.path or model.data.function)).name}"
            size = f"{record.examples['test']:,} test {record.example}s"
            size += measured_on(model.data)
            origin = "pretrained" if model.pretrained else "loaded from a checkpoint"
            origin = f"trained with {counted(len(model.seeds), 'seed')}" if model.is_made else origin
            origin = origin.replace("trained", "trained by the author’s command") if model.command else origin
            alike.setdefault((f"{data} ({size})", origin), {})[f"{model.architecture}{_width(model)}"] = None
        told = [f"{listing(networks, 4)} on {data}, {origin}" for (data, origin), networks in alike.items()]
        models = context.measurements.manifest.models
        derived = sum(bool(context.design.plan.models[name].unlearn) for name in models)
        count = counted(len(models), "model") + (f", {derived} of them derived by unlearning" if derived else "")
        return f"{count}: {'; '.join(told[:3])}{'; and more (see Methods)' if told[3:] else ''}."

    def methods(self, context: Context) -> Iterator[Block]:
        return _methods(context.version, context.design, context.measurements.manifest.models)

    def planned(self, version: Version) -> Iterator[Block]:
        return _methods(version, network_design(version), {})

    def limits(self, context: Context) -> Iterator[str]:
        yield from input_limits(context)


def _measured_on(data: Data, context: Context) -> str:
    """The sizes of the splits that the hypotheses score on this data, unless that is the whole test split."""
    design, records = context.design, context.measurements.manifest.models
    cells = (cell for claim in design.claims for cell in claim.cells if design.plan.models[cell.model].data == data)
    measures = ((records[cell.model], catalog_of(design).measure(cell)) for cell in cells)
    sizes = {m.split: record.examples[m.split] for record, m in measures if m.scores_split}
    if sizes.keys() <= {"test"}:
        return ""
    return "; claims scored on " + " to ".join(dict.fromkeys(f"{pick(sizes.values()):,}" for pick in (min, max)))


def _methods(version: Version, design: Design, records: Mapping[str, ModelRecord]) -> Iterator[Block]:
    """The methods. Before a run there are no `records`, and so no sizes."""
    plan, cells, catalog = design.plan, design.cells, catalog_of(design)
    users = {name: own for own in reversed(design.models) for name in catalog.lineage(own)}
    models = {name: model for name, model in plan.models.items() if name in users}
    data = {name: _data(model.data, records.get(users[name])) for name, model in models.items() if not model.from_}
    alike = list(grouped(data, lambda name: repr(data[name])))
    nouns = {records[users[n]].example if records else "example" if m.data.text else "image" for n, m in models.items()}
    said = functools.partial(speaking_of, nouns.pop() if len(nouns) == 1 else "example")
    yield heading("Data", 2)
    yield facts(
        (listing(dict.fromkeys(map(family_of, names)), 6) if alike[1:] else "All models", data[names[0]])
        for names in alike
    )
    yield heading("Models", 2)
    yield _entries(models, lambda name: said(_model(models[name], catalog.layers[name], catalog.under(name))))
    yield from commands_section(version)
    if plan.splits:
        yield heading("Splits", 2)
        yield _entries(
            plan.splits,
            lambda name: said(split_text(plan.splits[name]) + _sizes(catalog.splits.meanings[name], records)),
        )
    used = {*catalog.entries(cells), *(model.train.under for model in models.values() if model.train)}
    conditions = {name: condition for name, condition in plan.conditions.items() if name in used}
    yield heading("Conditions", 2)
    yield _entries(conditions, lambda name: said(condition_text(conditions[name])))
    remarks = (step.remark for condition in conditions.values() for step in steps(condition))
    yield from (paragraph(said(remark)) for remark in dict.fromkeys(remarks) if remark)
    if design.sources:
        yield paragraph("Images are made on the source’s network of the same seed, or on its one checkpoint.")
    yield heading("Measures", 2)
    measures = {cell.measure: (BUILT_IN | plan.measures)[cell.measure] for cell in cells}
    yield _entries(measures, lambda name: said(measures[name].sentence()))


def _entries(options: Mapping[str, object], text: Callable[[str], Inline]) -> Block:
    """A family whose members differ in little is described once."""
    rows: list[tuple[Inline, Inline]] = []
    described: list[str] = []
    derived: dict[object, str] = {}

    def briefly(name: str) -> Inline:
        """A model that differs in little from an earlier one is described by that."""
        own = options[name]
        if (
            isinstance(own, Model)
            and own.from_
            and own.derivation
            and (first := derived.setdefault(own.derivation, name)) != name
        ):
            return ["From ", code(own.from_), f"; {seed_list(own.seeds)}. By the same method as ", code(first), "."]
        if not (isinstance(own, Model) and own.train and not own.from_):
            return text(name)
        found = ((other, differences(options[other], own)) for other in described[-MOST_COMPARED:])
        other, changes = min(found, key=lambda pair: len(pair[1]), default=("", []))
        if not 0 < len(changes) <= 3:
            described.append(name)
            return text(name)
        told = ", ".join(f"{change.place} {change.after or 'none'}" for change in changes)
        return ["As ", code(other), ", but for: ", code(told)]

    for first, *others in grouped(options, family_of):
        found = {name: differences(options[first], options[name]) for name in others}
        if not others or not all(
            0 < len(own) <= 2 and all(c.after and c.before for c in own) for own in found.values()
        ):
            rows += [(code(name), briefly(name)) for name in (first, *others)]
            continue
        told = "; ".join(
            f"{name.removeprefix(family_of(name))} " + ", ".join(f"{c.place} {c.after}" for c in own)
            for name, own in found.items()
        )
        rows.append(
            (
                code(family_of(first)),
                lines([code(first), ": ", briefly(first)], ["The others are the same, but for: ", code(told)]),
            )
        )
    return facts(rows)


def _sizes(split: str, records: Mapping[str, ModelRecord]) -> str:
    models: dict[int, list[str]] = {}
    for name, record in records.items():
        if split in record.examples:
            models.setdefault(record.examples[split], []).append(name)
    sizes = [
        counted(size, "image") + (f" for {listing(names, 6)}" if len(models) > 1 else "")
        for size, names in models.items()
    ]
    return f" That is {'; '.join(sizes)}." if sizes else ""


def _width(model: Model) -> str:
    return f" at width {plain(model.width)}" if model.width != 1 else ""


def _model(model: Model, layers: Sequence[str], under: Sequence[Step]) -> Inline:
    if model.from_ and model.derivation:
        return ["From ", code(model.from_), f"; {seed_list(model.seeds)}. ", model.derivation.sentence()]
    if model.from_:
        after = f" as it was after {counted(model.epoch or 0, 'epoch')} of that same run"
        return [code(model.from_), f"{after}; {seed_list(model.seeds)}."]
    kind = "BatchNorm layer" if model.is_built_in else "norm layer"
    norm = (
        counted(len(layers), kind)
        if layers
        else (f"norm: {model.norm}, so " if model.is_built_in else "") + "no running statistics"
    )
    origin: Inline = (
        ["Loaded from ", code(model.checkpoint), ". "] if model.checkpoint else "With the weights that it comes with. "
    )
    origin = ["Its command writes ", code(str(model.checkpoint)), ". "] if model.command else origin
    origin = _training(model.train, under) if model.train else origin
    return [
        model.architecture if model.is_built_in else function_text(model.architecture, model.options),
        f"{_width(model)} ({norm}{''.join(_style(model))}); {seed_list(model.seeds)}. ",
        f"Replica {model.replica}: its initial weights and batches are its own. " if model.replica else "",
        origin,
        "On an NVIDIA GPU it computes in TF32. " if model.tf32 else "",
        ["Its features are the input of ", code(model.features), ". "] if model.features else "",
    ]


def _style(model: Model) -> Iterator[str]:
    words = {
        "depth": f"{model.depth} times the blocks in each stage",
        "activation": f"{model.activation} activations",
        "shortcuts": "no shortcuts",
        "init": "Fixup initialisation" if model.init == "fixup" else "He initialisation",
    }
    return (f", {words[key]}" for key in model.style)


def _training(train: Train, under: Sequence[Step]) -> Inline:
    schedule = train.schedule + (f", with a {plain(train.warmup)}-epoch warm-up" if train.warmup else "")
    clipping = f", gradients clipped to the norm {plain(train.clip)}" if train.clip else ""
    on = f" on {images_of(train.split)}" if train.split != "train" else ""
    is_anew = any(step.is_white_box for step in under)
    anew = ", whose attack is made anew on each batch, in eval mode" if is_anew else ""
    return [
        f"Trained for {counted(train.epochs, 'epoch')}{on} by "
        f"{_OPTIMIZERS[train.optimizer]}: batches of {train.batch}, learning rate {plain(train.lr)} ({schedule}), "
        f"momentum {plain(train.momentum)}, weight decay {plain(train.weight_decay)}{clipping}, "
        f"{AUGMENTATIONS[train.augment]}. ",
        ["The images and labels are those under ", code(train.under), f"{anew}. "] if train.under else "",
        f"The loss adds {plain(train.ligs.weight)} × (1 − LIGS), with noise of {plain(train.ligs.noise)}. "
        if train.ligs
        else "",
        "Training was in mixed precision (bfloat16), and measuring was not. " if train.precision == "mixed" else "",
    ]


def _data(data: Data, record: ModelRecord | None) -> Inline:
    source: Inline = code(" at ".join(part for part in (data.name, data.path) if part))
    if data.function:
        source = [f"{data.name} " if data.name else "", "from ", function_text(data.function, data.options)]
    roles = ("image", data.image), ("text", " and ".join(data.text or ())), ("label", data.label)
    columns = "".join(f", {role} column {name}" for role, name in roles if name)
    if record is None:
        given = {key: value for key, value in without_defaults(data).items() if key not in _NAMED}
        return [source, columns, [", with ", code(flow(given))] if given else "", "."]
    notes, test = "".join(f" {note}" for note in record.notes), record.examples["test"]
    if not record.shape:
        is_divided = "All examples are tested on." not in record.notes
        sizes = f"{record.examples['train']:,} training and {test:,} test" if is_divided else f"{test:,}"
        classes = "answers of one token" if record.example == "prompt" else f"{record.classes} classes"
        tokens: Inline = [" They are tokenised by ", code(data.tokenizer), "."] if data.tokenizer else ""
        return [
            source,
            f"{columns}; {sizes} {record.example}s, with {classes}.",
            tokens,
            " None is padded to be measured.",
            notes,
        ]
    channels, *extent = record.shape
    size = f"examples of the shape ({listing(record.shape)})"
    if len(extent) == 2:
        size = f"images of {extent[1]} × {extent[0]} pixels, {counted(channels, 'channel')}"
    mean, std = (listing((plain(value, 4) for value in values), 6) for values in (record.mean, record.std))
    untouched = set(record.mean) == {0} and set(record.std) == {1}
    scaling = "not normalised" if untouched else f"normalised by mean {mean} and spread {std}"
    return [
        source,
        f"{columns}; {record.examples['train']:,} training and {record.examples['test']:,} test {size} and "
        f"{record.classes} classes, {scaling}.",
        notes,
    ]


def split_text(selection: Selection) -> str:
    text = f"The images of {selection.of}"
    if listed := selection.classes or selection.except_:
        classes = named("class", listed, 200, "classes")
        text += f" in {classes}" if selection.classes else f", without {classes}"
    if selection.examples:
        text += f", at the {counted(len(selection.examples), 'position')} {listing(selection.examples, 20)}"
    if selection.without:
        text += f", without those of {selection.without}"
    if part := selection.part:
        text += f", from {plain(100 * part[0])}% to {plain(100 * part[1])}% of each class in a fixed shuffled order"
    return f"{text}."


def condition_text(condition: Condition) -> Inline:
    texts = [step.sentence() for step in steps(condition)]
    if len(texts) > 1:
        return [[f"({number}) ", text, " "] for number, text in enumerate(texts, 1)]
    return texts[0] if texts else "The network as it is."
