"""Check that an example's outputs depend only on that example and on the network's own tensors.

When running statistics are swapped, the examples may be grouped into batches by class. If a network's outputs depended
on the other examples in a batch, that grouping would leak the labels to it.

Each `check_*` function raises an `InputError` if the check fails. Its argument `name` is the network's name in that
message.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from hypotest.lab.models.inspection.tracing import ForwardTrace, tensors_differ
from hypotest.spec.errors import InputError

_RUNNING_STATISTICS_REMEDY = (
    "In eval mode, norm layers must use their running statistics. Keep track_running_stats=True, pass "
    "training=self.training to F.batch_norm, and make sure that eval() applies to every layer. To evaluate with batch "
    "statistics on purpose, use the condition {adapt: batch}."
)


@contextmanager
def reject_scaled_token_ids(module: nn.Module, raw_inputs: torch.Tensor, inputs: object, name: str) -> Iterator[None]:
    """Raise an `InputError` if the enclosed pass feeds token ids to an embedding after they were scaled like pixels.

    A network that casts the scaled ids back to integers would get the wrong tokens, without any error. `inputs` are
    what the network receives, and `raw_inputs` are the same examples before normalisation. Position embeddings do not
    trigger the error, since they receive the same ids for every example.
    """
    if not isinstance(inputs, torch.Tensor) or not inputs.is_floating_point():
        yield
        return

    def check(layer: nn.Module, args: tuple[Any, ...]) -> None:
        if not args or args[0].numel() != inputs.numel():
            return
        embedded_ids = args[0].reshape(len(inputs), -1)
        are_truncated_inputs = (embedded_ids == inputs.flatten(1).long()).all()
        raw_inputs_are_integers = (raw_inputs == raw_inputs.round()).all()
        vary_by_example = (embedded_ids != embedded_ids[0]).any()
        if bool(are_truncated_inputs | (raw_inputs_are_integers & vary_by_example)):
            raise InputError(
                f"{name} expects token ids, but its inputs have been scaled or normalised as if they were pixels.",
                'Add "values: numbers" and "normalize: none" to the data options.',
                code="scaled_token_ids",
            )

    embeddings = [layer for layer in module.modules() if isinstance(layer, nn.Embedding | nn.EmbeddingBag)]
    with ExitStack() as stack:
        if embeddings and bool((inputs != inputs.round()).any()):  # Whole numbers have not been scaled.
            for layer in embeddings:
                stack.enter_context(layer.register_forward_pre_hook(check))
        yield


def check_parameters_registered(first: ForwardTrace, second: ForwardTrace, name: str) -> None:
    """Check that the module uses no parameter that is missing from its `parameters()`.

    Two passes are compared, so that parameters which each pass creates anew are not reported.
    """
    unregistered = first.unregistered_parameters.keys() & second.unregistered_parameters.keys()
    if unregistered:
        parameter_id = next(iter(unregistered))
        parameter = first.unregistered_parameters[parameter_id]
        raise InputError(
            f"{name} uses a parameter of shape {tuple(parameter.shape)} that is not "
            "registered in the module, so it would be neither loaded nor trained.",
            "Make each layer an attribute of the module. Use nn.ModuleList instead of a list, and do not keep layers "
            "in global variables.",
            code="unregistered_parameter",
        )


def check_uses_running_statistics(trace: ForwardTrace, batch_size: int, name: str) -> None:
    """Check that no layer normalises with batch statistics in eval mode.

    Inspecting the calls also finds a layer that does not yet affect the outputs, such as one in a branch whose scale
    starts at zero.
    """
    for batch_norm_call in trace.norm_calls:
        # Weight standardisation also calls batch norm, but passes the weights as a batch of one.
        if batch_norm_call.arguments.get("training") and len(batch_norm_call.arguments["input"]) == batch_size:
            layer_call = batch_norm_call.enclosing_call  # The call of the innermost layer that was running.
            location = f'the layer "{layer_call.name}" of {name}' if layer_call and layer_call.name else name
            raise InputError(
                f"{location} normalises with batch statistics even in eval mode, so the outputs for one example "
                "depend on the other examples in its batch.",
                _RUNNING_STATISTICS_REMEDY,
                code="batch_statistics_in_eval",
            )


def check_buffers_unchanged(module: nn.Module, before: dict[str, torch.Tensor], trace: ForwardTrace, name: str) -> None:
    """Check that passes in eval mode left the buffers as they were `before`."""
    after = copy_float_buffers(module)
    # `modified_statistic_names` lists the running statistics that the traced pass wrote to.
    changed_keys = trace.modified_statistic_names + [
        key for key in before if key in after and tensors_differ(before[key], after[key])
    ]
    if changed_keys:
        key = changed_keys[0]
        raise InputError(
            f'{name} changes its buffer "{key}" even in eval mode, so its outputs depend on the examples that it has '
            "seen before.",
            "Update buffers only if self.training is true. In a quantised network, disable the observers.",
            code="buffers_change_in_eval",
        )


def copy_float_buffers(module: nn.Module) -> dict[str, torch.Tensor]:
    """Return copies of the floating-point buffers in the state dict. Other buffers are mostly caches."""
    saved = module.state_dict()
    return {
        key: buffer.detach().clone()
        for key, buffer in module.named_buffers()
        if key in saved and buffer.is_floating_point()
    }


def check_repeatable(first: torch.Tensor, second: torch.Tensor, name: str) -> None:
    """Check that two passes over the same examples gave the same outputs."""
    if tensors_differ(first, second, tolerance=1e-5):
        raise InputError(
            f"{name} returns different outputs each time that it is given the same examples, even in eval mode.",
            "Draw random numbers only if self.training is true. For example, pass training=self.training to F.dropout.",
            code="outputs_not_repeatable",
        )


def check_batch_independence(
    run: Callable[[torch.Tensor], torch.Tensor], inputs: torch.Tensor, name: str, *, can_scale_inputs: bool
) -> None:
    """Check that one example gets the same outputs among other examples as among copies of itself.

    Both batches have the same shape, so their rounding errors are the same. If `can_scale_inputs` is true, the example
    is halved first, so that its statistics differ from those of the others.
    """
    mixed_batch = torch.cat([inputs[:1], inputs[1:2] / 2, inputs[2:]]) if can_scale_inputs else inputs
    # The example under test is the second one, at index 1.
    among_others = run(mixed_batch)[1].clone()
    among_copies = run(mixed_batch[1:2].expand_as(mixed_batch))[1]
    if tensors_differ(among_others, among_copies, tolerance=1e-4):
        raise InputError(
            f"the outputs of {name} for one example depend on the other examples in its batch.",
            f"Do not compute a mean, softmax or attention along the batch axis (axis 0). {_RUNNING_STATISTICS_REMEDY}",
            code="outputs_depend_on_batch",
        )


def check_batch_size_invariance(alone: torch.Tensor, in_batch: torch.Tensor, name: str) -> None:
    """Check that an example's outputs are the same alone as in a batch."""
    # The tolerance is loose, because kernels round differently for different batch sizes.
    if tensors_differ(alone, in_batch, tolerance=0.05):
        raise InputError(
            f"the outputs of {name} for one example depend on the batch size.",
            "In forward, use the batch size only for the shapes of tensors, and not to compute their values.",
            code="batch_size_dependence",
        )
