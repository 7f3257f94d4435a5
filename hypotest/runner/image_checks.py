"""What only the data can tell about attacks and corruptions: that there are pixels to change, and that sources fit."""

from collections.abc import Iterable, Iterator

import torch

from hypotest.lab.attacks.gradients import loss_of, slope
from hypotest.lab.blaming import blaming_user
from hypotest.lab.data import Dataset
from hypotest.lab.ligs import instability
from hypotest.lab.network import Network, probe_positions
from hypotest.lab.randomness import stream
from hypotest.plan.lab_catalog import LabCatalog
from hypotest.runner.supplies import Supplies
from hypotest.spec.attacks import AnyAttack, Attack, MatchFeatures
from hypotest.spec.conditions import (
    Corruption,
    Relabel,
    Sample,
    Step,
    Swap,
    Temperature,
    behind_images,
    is_white_box,
    steps,
)
from hypotest.spec.errors import InputError, blame
from hypotest.spec.flaws import Flaw
from hypotest.spec.measures import AnyMeasure, Ligs
from hypotest.spec.splits import steps_of


def check_images(name: str, supplies: Supplies) -> Iterator[str]:
    """For one model. Yields cautions."""
    catalog, data, train = supplies.catalog, supplies.dataset(name), supplies.design.plan.models[name].train
    if train and train.under:
        with blame("conditions", train.under):
            yield from _check_steps(catalog.under(name), (), name, supplies)
        done = (step for cell in supplies.design.cells if cell.model == name for step in steps(catalog.condition(cell)))
        swaps = any(isinstance(step, Swap) for step in done)
        if (swaps or catalog.methods(name)) and not all(map(is_white_box, catalog.under(name))):
            yield f'It is trained under "{train.under}", but swaps and unlearning read the data as it was before that.'
    for cell in (cell for cell in supplies.design.cells if cell.model == name):
        measure = catalog.measure(cell)
        with blame("conditions", catalog.entry(cell)):
            yield from _check_steps(steps(catalog.condition(cell)), measure.splits, name, supplies)
        with blame("measures", cell.measure):
            yield from _check_measure(measure, name, data)


def check_gradient(name: str, network: Network, supplies: Supplies) -> Iterator[Flaw]:
    """Try what the plan needs of a user's network's gradient in the pixels.

    The trials of an attack tell of zero gradients themselves; training data and matched features have no such trials.
    """
    if network.is_trusted:
        return
    design, catalog, train = supplies.design, supplies.design.catalog, supplies.design.plan.models[name].train
    assert isinstance(catalog, LabCatalog)
    measured = [(cell.model, step) for cell in design.cells for step in steps(catalog.condition(cell))]
    unchecked = [(model, step) for model in design.models for step in catalog.under(model)]
    unchecked += [(model, step) for model, step in measured if isinstance(step, MatchFeatures)]

    def is_needed(pairs: list[tuple[str, Step]]) -> bool:
        return any(isinstance(step, AnyAttack) and (step.source or model) == name for model, step in pairs)

    regularised = bool(train and train.ligs)
    has_ligs = any(cell.model == name and isinstance(catalog.measure(cell), Ligs) for cell in design.cells)
    if not (regularised or has_ligs or is_needed(measured + unchecked)):
        return
    data = supplies.dataset(name)
    index = probe_positions(len(data.train), data.device)
    images, labels = data.train.pixels(index), data.train.labels[index]
    if train:  # a layer that starts at zero lets gradients through once it is trained
        network = network.copy()
        for weight in network.module.parameters():
            weight.data += 0.01 * torch.randn(weight.shape, generator=stream(0, "self-check")).to(weight.device)
    if not slope(lambda pixels: loss_of(network(pixels), labels), images).gradient.any():
        if regularised or is_needed(unchecked):
            yield Flaw(
                "No gradient reaches its pixels, so what the plan makes with its gradient, be it training data, "
                "adversarial training or a regulariser, does nothing.",
                "Take rounding, detach() and no_grad() out of its forward pass.",
                "masked_gradients",
            )
    elif regularised:
        with blaming_user("the network's second derivative", 'Remove "ligs" from its training.'):
            instability(network, images, labels, torch.full_like(images, 0.01)).backward()


def described(data: Dataset) -> str:
    kinds = {"unit": "pixels in [0, 1]", "normalized": "normalised values", "other": "numbers of any range"}
    return f"{kinds[data.values]} of the shape {data.shape}"


def _check_measure(measure: AnyMeasure, name: str, data: Dataset) -> Iterator[str]:
    if isinstance(measure, Ligs) and measure.attack:
        _require_pixels(name, data, flat=True)
    elif isinstance(measure, Ligs) and data.values != "unit":
        yield f"The data is not pixels in [0, 1], so LIGS's noise of {measure.noise:g} is in the data's own units."


def _check_steps(listed: tuple[Step, ...], splits: Iterable[str], name: str, supplies: Supplies) -> Iterator[str]:
    data = supplies.dataset(name)
    for position, step in enumerate(listed):
        if isinstance(step, Corruption):
            _require_pixels(name, data, flat=step.corruption.endswith("_noise"))
            if step.path:
                yield from _check_file(step, listed[:position], [*splits, *_drawn(listed[position:])], data, supplies)
        elif isinstance(step, AnyAttack):
            _require_pixels(name, data, flat=not (isinstance(step, Attack) and (step.diversity or step.smoothing != 1)))
            if step.source:
                _check_source(step, name, data, supplies.dataset(step.source))


def _require_pixels(name: str, data: Dataset, *, flat: bool) -> None:
    """With `flat`, examples of any shape will do."""
    if data.values != "unit":
        remedy = 'Give the data as pixels in [0, 1] or as 8-bit levels, and its mean and spread under "normalize".'
        raise InputError(f'this works on pixels in [0, 1], but model "{name}" takes {described(data)}.', remedy)
    if not flat and len(data.shape) != 3:
        problem = f'this works on images (channels, height, width), but model "{name}" takes {described(data)}.'
        raise InputError(problem, "Choose a plain attack, or one of the noises.")


def _check_source(step: AnyAttack, name: str, data: Dataset, theirs: Dataset) -> None:
    if (theirs.shape, theirs.values) != (data.shape, data.values):
        problem = f'the source "{step.source}" takes {described(theirs)}, but model "{name}" takes {described(data)}.'
        raise InputError(problem, 'Give their data the same "size" and "channels".', where=("source",))
    renamed = theirs.names and data.names and theirs.names != data.names
    if isinstance(step, Attack) and (theirs.outputs != data.outputs or renamed):
        problem = f'the source "{step.source}" and model "{name}" have data with different classes.'
        raise InputError(problem, "An attack needs a source that knows the same labels.", where=("source",))


def _drawn(listed: tuple[Step, ...]) -> Iterator[str]:
    """The splits that these steps look at."""
    for step in listed:
        if isinstance(step, Temperature):
            yield step.temperature.from_
        elif isinstance(step, Swap) and isinstance(step.swap, Sample) and not step.swap.data:
            yield step.swap.from_


def _check_file(
    step: Corruption, earlier: tuple[Step, ...], splits: list[str], data: Dataset, supplies: Supplies
) -> Iterator[str]:
    if not all(isinstance(other, Relabel) for other in behind_images(earlier)):
        raise InputError("the file's images would replace those that an earlier step has changed.", "Put it first.")
    if any(steps_of(split)[0] != "test" for split in splits):
        problem = "these files hold only test images, but a measure or a later step asks for training images."
        raise InputError(problem, 'Use splits of test, or remove "path" to have the images corrupted here.')
    if supplies.corrupted(step).order(data) is None:
        return
    if supplies.design.plan.analysis.unit == "example" or any(
        part.examples for split in splits for part in steps_of(split)[1]
    ):
        problem = "the data has its test images in another order than these files, so no image can be paired."
        raise InputError(problem, "Use the data set as it was published.", where=("path",))
    yield (
        "Its test images are in another order than those in the files of corrupted images. They are matched by class "
        "alone, so a part of the test split holds other images there."
    )
