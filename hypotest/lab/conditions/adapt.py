"""Test-time adaptation: batch statistics, TENT (Wang et al., 2021), or a function of the user's."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import torch
from torch import nn

from hypotest.lab.conditions.kind import Means, Use, apply, check, draws_once, rehearse
from hypotest.lab.data.splits import View, view
from hypotest.lab.models.inspection.tracing import differ, norm_layers
from hypotest.lab.models.network import Network
from hypotest.lab.passes.edits import editing, layouts_of
from hypotest.lab.passes.grouped import filled
from hypotest.lab.randomness import global_stream, shuffled_order
from hypotest.lab.setting import Findings, Setting
from hypotest.lab.subjects import Subject
from hypotest.lab.user_code import user_code
from hypotest.spec.blocks import batches_of
from hypotest.spec.conditions.adapt import Adapt, Adaptation, OwnAdapt
from hypotest.spec.conditions.kind import Step
from hypotest.spec.errors import InputError
from hypotest.spec.options import arguments
from hypotest.spec.splits import steps_of

Learner = Callable[[torch.Tensor], torch.Tensor]
"""Gives the logits of a batch, and may learn from it."""

_NORMS = (nn.modules.batchnorm._BatchNorm, nn.GroupNorm, nn.LayerNorm)


@apply.register(Adapt)
@apply.register(OwnAdapt)
def _apply(step: Adaptation, subject: Subject, earlier: tuple[Step, ...], means: Means) -> Subject:
    """The stream is all test images, or all training images, whichever part of them is scored."""

    @functools.cache
    def streamed(root: str) -> torch.Tensor:
        images = subject.view(root)
        which = torch.from_numpy(batches_of(len(images), step.batch))
        batches = which.argsort(stable=True).to(images.ids.device).split(which.bincount().tolist())
        order = shuffled_order(len(batches), subject.seed, f"stream/{root}", torch.device("cpu"))
        return _through(step, subject, images, [batches[position] for position in order.tolist()], means)

    def outputs(split: str) -> torch.Tensor:
        return streamed(steps_of(split)[0])[view(subject.data, split).ids]

    return dataclasses.replace(subject, adapted=outputs)


def _through(
    step: Adaptation, subject: Subject, images: View, batches: Sequence[torch.Tensor], means: Means
) -> torch.Tensor:
    network, result = subject.network.copy(), None
    layouts_of(network, [place for edit in subject.edits for place in edit.places])  # before any pass can teach it
    with global_stream(subject.seed, "adapt", subject.data.device), torch.enable_grad(), network.arithmetic():
        learn = _own(step, network, means) if isinstance(step, OwnAdapt) else _built_in(step, network)
        for index in batches:
            with torch.no_grad():
                pixels, edited = images.pixels(index), editing(network, subject.edits, images, index)
            with edited:
                result = filled(result, len(images), index, learn(pixels).detach())
            means.tick(len(index))
    assert result is not None
    return result


def _built_in(step: Adaptation, network: Network) -> Learner:
    assert isinstance(step, Adapt)
    if network.sites or step.adapt == "batch":
        network.require_swappable()
        layers = norm_layers(network.module).values()
        if not layers or not all(isinstance(layer, _NORMS[0]) for layer in layers):
            remedy = "Adapt a network with torch's BatchNorm layers, or write the method as file.py:function."
            raise InputError("the network has no norm layers that can use the statistics of a batch.", remedy)
    network.use_batch_statistics(True)
    if not (step.lr and step.steps):
        return torch.no_grad()(network.__call__)
    network.module.requires_grad_(False)
    weights = [
        own for layer in network.module.modules() if isinstance(layer, _NORMS) for own in layer.parameters(False)
    ]
    if not weights:
        remedy = "TENT trains those of BatchNorm, GroupNorm and LayerNorm. Write another method as file.py:function."
        raise InputError("the network's norm layers have no scales or shifts.", remedy)
    optimizer, steps = torch.optim.Adam([weight.requires_grad_() for weight in weights], step.lr), step.steps

    def tent(pixels: torch.Tensor) -> torch.Tensor:
        for _ in range(steps):
            logits = network(pixels)
            optimizer.zero_grad()
            (-(logits.softmax(1) * logits.log_softmax(1)).sum(1).mean()).backward()
            optimizer.step()
        return logits

    return tent


def _own(step: OwnAdapt, network: Network, means: Means) -> Learner:
    """The function changes the module in place, or returns what stands in for it."""
    returned = means.code.call(step.adapt, network.module, **arguments(step.options))
    if not (returned is None or callable(returned)):
        remedy = "Return nothing, or a module or function that takes a batch of inputs and gives its logits."
        raise InputError(f"{step.adapt} returned a {type(returned).__name__}.", remedy)

    def learn(pixels: torch.Tensor) -> torch.Tensor:
        with user_code(step.adapt):
            return network.through(network.module if returned is None else returned, pixels)

    return learn


@rehearse.register
def _rehearse(step: Adaptation, subject: Subject, means: Means) -> Subject:
    images = subject.view("test")
    few = torch.arange(min(len(images), step.batch, 8), device=images.ids.device)
    _through(step, subject, dataclasses.replace(images, ids=few), [few], means)
    return subject


@draws_once.register
def _draws_once(step: OwnAdapt, subject: Subject, means: Means) -> bool:
    """Another seed gives the function other random numbers, and the batches in another order."""
    images = subject.view("test")
    few = torch.arange(min(len(images), 2 * step.batch, 16), device=images.ids.device)
    images, batches = dataclasses.replace(images, ids=few), few.chunk(2)
    other = dataclasses.replace(subject, seed=subject.seed + 1)
    outputs = _through(step, subject, images, batches, means), _through(step, other, images, batches[::-1], means)
    return differ(*outputs, 1e-5)


@check.register
def _check(step: Adaptation, setting: Setting, use: Use) -> Findings:
    if use.later:
        raise InputError(
            "nothing can follow adaptation, which sees the stream as the other steps leave it.", "Put it last."
        )
    if any(other.changes in ("statistics", "outputs") or other.cluster for other in use.earlier):
        remedy = "Adapt after steps that change the inputs, or after an ablation."
        raise InputError("adaptation would undo an earlier swap, temperature or adaptation.", remedy)
    if (records := setting.data.records) and records.is_ragged and any(o.changes == "activations" for o in use.earlier):
        raise InputError("adaptation on sequences cannot follow an ablation.", "Measure each on its own.")
    return ()
