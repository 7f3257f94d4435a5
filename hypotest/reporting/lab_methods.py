"""The methods of a study that ran its own trials: networks, conditions and measures."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from hypotest.plan.lab_catalog import LabCatalog
from hypotest.plan.names import members
from hypotest.reporting.blocks import Block, Inline, code, facts, heading, paragraph
from hypotest.reporting.dossier import Dossier
from hypotest.reporting.numbers import plain, seed_list
from hypotest.spec.conditions import Condition, Swap
from hypotest.spec.errors import counted, listing
from hypotest.spec.models import Model
from hypotest.tables.trials import ModelRecord

_SWAPS = {
    "same_class": "Each image gets the statistics of its own class.",
    "wrong_class": "An image of class c gets the statistics of class (c + C // 2) mod C, of C classes.",
    "random_class": "Each image gets the statistics of a class drawn at random from those other than its own.",
    "sham": "Every image gets the statistics of one class-blind sample, as large as one class.",
}
_SWEEPS = {
    "each_layer": "Each member swaps one layer alone.",
    "first_layers": "Each member swaps the layers up to and including the one that it names.",
    "last_layers": "Each member swaps the layers from the one that it names to the last.",
}
_ESTIMATORS = {
    "pooled": "Mean and unbiased variance, pooled over batches of {}.",
    "ema": "A moving average from 0 and 1, with momentum 0.1, over batches of {}.",
}


def study_line(dossier: Dossier) -> str:
    """The networks and data in one line, for the first page."""
    described = []
    for name, record in dossier.measurements.manifest.models.items():
        model = dossier.design.plan.models[name]
        origin = f"trained with {counted(len(model.seeds), 'seed')}" if model.train else "loaded from a checkpoint"
        data = model.data.name or PurePosixPath(str(model.data.path)).name
        described.append(
            f"{name} is {model.architecture} on {data} ({record.examples['test']:,} test images), {origin}"
        )
    more = f"; and {len(described) - 3} more (see Methods)" if len(described) > 3 else ""
    return f"Model {'; '.join(described[:3])}{more}."


def methods(dossier: Dossier) -> Iterator[Block]:
    plan, cells, catalog = dossier.design.plan, dossier.design.cells, dossier.design.catalog
    assert isinstance(catalog, LabCatalog)
    yield heading("Models", 2)
    records = dossier.measurements.manifest.models
    yield facts((code(name), _model(plan.models[name], r, catalog.layers[name])) for name, r in records.items())
    used = {cell.condition for cell in cells}
    conditions = {name: c for name, c in plan.conditions.items() if name in used or members(name, used)}
    yield heading("Conditions", 2)
    yield facts((code(name), _condition(condition)) for name, condition in conditions.items())
    if any(isinstance(condition, Swap) for condition in conditions.values()):
        yield paragraph(
            "Statistics come from the training split, unaugmented and in a seeded, shuffled order. They are estimated "
            "for all layers at once, in a pass in which only the norm layers use batch statistics. No weight changes, "
            "and every condition sees the same network and the same images."
        )
    yield heading("Measures", 2)
    yield facts(
        (
            code(name),
            f"The share of {catalog.measure_options[name].split} images whose largest output is their label’s.",
        )
        for name in dict.fromkeys(cell.measure for cell in cells)
    )


def _model(model: Model, record: ModelRecord, layers: Sequence[str]) -> Inline:
    norm = f"{counted(len(layers), 'BatchNorm layer')}" if layers else f"norm: {model.norm}, so no running statistics"
    origin: Inline = ["Loaded from ", code(str(model.checkpoint)), ". "]
    if train := model.train:
        origin = (
            f"Trained for {counted(train.epochs, 'epoch')} by SGD: batches of {train.batch}, learning rate "
            f"{plain(train.lr)} ({train.schedule}), momentum {plain(train.momentum)}, weight decay "
            f"{plain(train.weight_decay)}, no augmentation. "
        )
    channels, height, width = record.shape
    mean, std = (", ".join(plain(value, 4) for value in values) for values in (record.mean, record.std))
    columns = "".join(
        f", {role} column {name}" for role, name in (("image", model.data.image), ("label", model.data.label)) if name
    )
    return [
        f"{model.architecture} ({norm}); {seed_list(model.seeds)}. ",
        origin,
        "Data: ",
        code(" at ".join(part for part in (model.data.name, model.data.path) if part)),
        f"{columns}; {record.examples['train']:,} training and {record.examples['test']:,} test images of {width} × "
        f"{height} pixels, {counted(channels, 'channel')} and {record.classes} classes, normalised by mean {mean} and "
        f"spread {std}.",
    ]


def _condition(condition: Condition) -> str:
    if not isinstance(condition, Swap):
        return "The network as it is, with its stored statistics."
    parts = [
        _SWAPS.get(str(condition.swap), ""),
        condition.only and f"Only the {condition.only}s are swapped.",
        condition.layers and f"Only in the layers {listing(condition.layers, 200)}.",
        condition.sweep and _SWEEPS[condition.sweep],
        condition.blend and f"A weight of {plain(condition.blend)} stays on the stored statistics.",
        _ESTIMATORS[condition.estimator].format(condition.batch),
    ]
    return " ".join(part for part in parts if part)
