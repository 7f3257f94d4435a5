"""`Network`: the wrapper through which hypotest runs any torch module.

Modules differ in what they take, what they return and how they normalise. `Network` inspects a module once, and then
gives all other code the same interface to it.
"""

import copy
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from hypotest.lab.data.records import append_tokens
from hypotest.lab.device import choose_batch_size, supports_channels_last, use_tf32
from hypotest.lab.memory import is_out_of_memory
from hypotest.lab.models.input_format import InputFormat, ModuleInputs
from hypotest.lab.models.inspection import validation
from hypotest.lab.models.inspection.activation_layouts import ActivationInspector
from hypotest.lab.models.inspection.call_order import CallOrder
from hypotest.lab.models.inspection.channels_last import (
    channels_last_preserves_input_gradient,
    find_channels_last_obstacle,
)
from hypotest.lab.models.inspection.copying import copy_module, force_eager
from hypotest.lab.models.inspection.heads import find_feature_layer, get_named_layer
from hypotest.lab.models.inspection.hooks import first_tensor, substitute_tensors, wrap_forward
from hypotest.lab.models.inspection.modification import ModuleModification
from hypotest.lab.models.inspection.norm_layers import NormInputHook, NormLayers
from hypotest.lab.models.inspection.outputs import LogitExtractor
from hypotest.lab.models.inspection.tracing import ForwardTrace, find_norm_layers, tensors_differ
from hypotest.lab.randomness import make_generator, seed_global_generators
from hypotest.lab.targets import CLASS_TARGETS, TargetType
from hypotest.lab.user_errors import report_user_errors
from hypotest.spec.data import Normalize
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_count, format_list
from hypotest.spec.notes import Note

N_PROBES = 4
"""The number of probes, which are the examples on which a network is inspected and validated."""

_EQUIVALENT_PIXELS = 64
"""When the batch size is chosen, a token or a short feature vector is treated like an image with this many pixels."""

Buffers = Mapping[str, torch.Tensor]
"""Running statistics of norm layers, under keys such as `bn1.running_mean`."""


def probe_indices(n_examples: int, device: torch.device) -> torch.Tensor:
    """Return `N_PROBES` evenly spaced indices, so that a split that is sorted by class gives varied probes."""
    return torch.linspace(0, n_examples - 1, N_PROBES, dtype=torch.float64).long().to(device)


class Network:
    """A copy of a torch module that maps a dataset's examples to float32 logits or, for a regression, to predictions.

    Input normalisation happens inside, so images are passed with pixels in [0, 1]. The constructor copies the module,
    runs the copy on a few probe examples to find its logits, features and norm layers, and validates it. The original
    module is never changed.

    Args:
        module: The module to copy.
        normalize: The mean and standard deviation with which inputs are normalised.
        shape: The shape of one example.
        device: The device to run on.
        features: The name of the layer whose input serves as the features. By default, that is the classification head.
        classes: The number of outputs that the data needs, if known. For a regression, it is the number of targets.
        target_type: The data's target type, which says what the outputs must look like and what the loss is.
        probes: The examples to inspect the module with. By default, they are random noise.
        name: The name to use in messages. If it is given, exceptions in the module are raised as `InputError`s.
        is_built_in: Whether the module is one of hypotest's own architectures, which need no validation.
        input_format: How examples are passed to the module. For texts and dicts of tensors, a batch holds only the
            ids of the examples in `input_format.records`. If `input_format.is_ragged`, their lengths may differ.
        shares_weights: Whether the copy's parameters use the same memory as those of `module`. Such a network can be
            measured, but only a `copy` of it may be trained.

    Attributes:
        module: The copy of the module.
        is_built_in: Whether the module is built in, so that checks and fallbacks for unknown code are skipped.
        norm_layers: The layers that have running statistics. Use it to read or substitute those statistics.
        norm_layer_names: The names of those of them that the module runs, in call order.
        n_outputs: The number of outputs per example, or per pixel, that the module returns.
        batch_size: The batch size for evaluation. For sequences, it is counted in tokens.
        channels_last: Whether images are passed in the channels_last memory format, in which convolutions are fastest.
            It is set only if the module gives the same outputs in that format.
        tf32: Whether CUDA may use TF32. Validation, and the checks that an optimisation is exact, never use it.
        warnings: Warnings for the report, such as that some norm layers never run.
        flaws: The flaws of the network, which invalidate verdicts unless accepted.
        slow_path_notes: Notes on which optimisations could not be used, and why. The dict serves as an ordered set.
        n_unused_hooks: After `modified_copy`, the number of layers that were given a hook but are never called.
        activation_inspector: Finds the axes of the activations that ablations edit.
        call_order: The order of the calls in a forward pass, for sharing work between conditions.
    """

    def __init__(
        self,
        module: nn.Module,
        normalize: Normalize,
        shape: tuple[int, ...],
        device: torch.device,
        features: str | None = None,
        *,
        classes: int | None = None,
        target_type: TargetType = CLASS_TARGETS,
        probes: torch.Tensor | None = None,
        name: str | None = None,
        is_built_in: bool = False,
        input_format: InputFormat | None = None,
        shares_weights: bool = False,
    ) -> None:
        self.normalize = normalize
        self.input_format = input_format or InputFormat()
        self._mean, self._std = (
            torch.tensor(values, device=device).view(-1, *[1] * (len(shape) - 1))
            for values in (normalize.mean, normalize.std)
        )
        self.tf32 = False
        self.slow_path_notes: dict[Note, None] = {}
        if probes is None:
            # "self-check" labels the stream of random numbers that is used for inspecting a network.
            probes = torch.rand((N_PROBES, *shape), generator=make_generator(0, "self-check"))
        self._probes = probes.to(device)
        self._n_required_outputs = classes
        self.target_type = target_type
        self._name = name
        self.is_built_in = is_built_in
        self._feature_layer_name = features
        self.n_unused_hooks = 0
        module = copy_module(module, share_weights=shares_weights)
        with self._report_module_errors(self._probes):
            module.eval()  # Its return value is not used, because it is None in many modules that override train().
        activation_bytes = self._inspect(module, inner_module=module)
        if self.input_format.is_ragged:
            n_pixels = _EQUIVALENT_PIXELS
        elif len(shape) > 2:
            n_pixels = math.prod(shape[1:])
        else:
            n_pixels = max(math.prod(shape[1:]), _EQUIVALENT_PIXELS)
        n_tokens = self.probe_length or 1
        # For sequences, the batch size is counted in tokens, so the activations are too.
        self.batch_size = choose_batch_size(device, n_pixels, activation_bytes // n_tokens)

    def __call__(self, raw_inputs: torch.Tensor, buffers: Buffers | None = None) -> torch.Tensor:
        """Return the logits of a batch. For this call only, `buffers` replace the module's running statistics."""
        return self._run_grouped_by_length(
            functools.partial(self._run_in_best_memory_format, self._compute_logits, buffers), raw_inputs
        )

    def features(self, raw_inputs: torch.Tensor, buffers: Buffers | None = None) -> torch.Tensor:
        """Return the input of the classification head, or of the chosen feature layer, as (examples, features)."""
        self.require_features()
        return self._run_grouped_by_length(
            functools.partial(self._run_in_best_memory_format, self._compute_features, buffers), raw_inputs
        )

    def predict_tokens(self, texts: torch.Tensor, appended_tokens: torch.Tensor, n_positions: int) -> torch.Tensor:
        """Return a language model's logits at the last `n_positions` positions, as (examples, positions, vocabulary).

        `texts` are the record ids of equally long texts, each of which is followed by its row of `appended_tokens`.
        """
        assert self.input_format.records
        inputs = append_tokens(self.input_format.records.collate(texts), appended_tokens)
        return self._compute_token_logits(texts, inputs, n_positions)

    def require_causal(self) -> None:
        """Raise an `InputError` unless a language model's logits at a token are the same whatever follows the token.

        A model that could see the following tokens would read the answer that it is to predict.
        """
        assert self.input_format.records
        texts = self._probes[:1].repeat(2)
        first_tokens = {key: values[:, :1] for key, values in self.input_format.records.collate(texts).items()}
        # Follow the same first token by two different ones. Any two ids within the vocabulary would do.
        different_tokens = torch.tensor([[self.n_outputs // 3], [self.n_outputs // 2]], device=texts.device)
        with torch.no_grad(), self.full_precision():
            logits = self._compute_token_logits(texts, append_tokens(first_tokens, different_tokens), n_positions=2)
        if tensors_differ(logits[0, 0], logits[1, 0], tolerance=1e-4):
            raise InputError(
                f"the logits of {self._name or 'the network'} at a token depend on the tokens after it, so it could "
                "read the tokens that it is to predict.",
                "Use a model with causal attention.",
                code="model_not_causal",
            )

    def _compute_token_logits(self, texts: torch.Tensor, inputs: ModuleInputs, n_positions: int) -> torch.Tensor:
        with self.planned_precision(), self._report_module_errors(texts):
            logits = self.input_format.call_module(self.module, inputs, n_positions=n_positions)
        shape = len(texts), n_positions, self.n_outputs
        extractor = self._logit_extractor
        are_logits = isinstance(extractor, LogitExtractor) and extractor.output_form == "logits"  # Not probabilities.
        if not (isinstance(logits, torch.Tensor) and logits.shape == shape and are_logits):
            raise InputError(
                f"{self._name or 'the network'} does not return logits for each token, which are needed for "
                "perplexity, for choices and for answers of several tokens.",
                "Make forward return logits of the shape (examples, tokens, vocabulary).",
                code="no_logits_for_each_token",
            )
        return logits

    def prepare_inputs(self, raw_inputs: torch.Tensor, channels_last: bool = False) -> ModuleInputs:
        """Convert a batch to what the module takes: normalised pixels, integers, or a mapping of tensors."""
        if self.input_format.records:
            return self.input_format.records.collate(raw_inputs)
        if self.input_format.as_integers:
            return raw_inputs.long()
        inputs = (raw_inputs - self._mean) / self._std
        # With one channel, both formats have the same bytes, and only `clone` sets the strides that tell them apart.
        return inputs.clone(memory_format=torch.channels_last) if channels_last else inputs.contiguous()

    def logits_with_module_replaced(self, replacement: Callable[..., object], raw_inputs: torch.Tensor) -> torch.Tensor:
        """Return the logits that `replacement` gives when it is called in place of the module."""

        def logits(batch: torch.Tensor) -> torch.Tensor:
            # The arguments are passed to `replacement` in the way that the module's own `forward` expects them.
            return self._logit_extractor.logits(
                self.input_format.call_module(replacement, self.prepare_inputs(batch), signature_from=self.module),
                len(batch),
            )

        return self._run_grouped_by_length(logits, raw_inputs)

    def run_on_probe_input(self, n_copies: int, probe: torch.Tensor | None = None) -> torch.Tensor:
        """Return the logits of `n_copies` copies of an example, by default the first probe, in full float32."""
        example = self._probes[0] if probe is None else probe.to(self._probes.device)
        with self.full_precision():
            return self(example[None].repeat_interleave(n_copies, 0))

    def count_tokens(self, raw_inputs: torch.Tensor) -> int | None:
        """Return the length in tokens of each of a batch's equally long examples, or None if they are not sequences."""
        records = self.input_format.records
        return int(records.lengths(raw_inputs[:1])) if records and records.is_ragged else None

    @property
    def probe_length(self) -> int | None:
        """The number of tokens in each probe, or None if the examples are not sequences."""
        return self.count_tokens(self._probes)

    def require_swappable(self) -> None:
        """Raise an `InputError` unless all running statistics can be estimated and replaced (swapped).

        A network that fails this check can still be measured under other conditions.
        """
        if self.norm_layer_names and self.input_format.is_ragged:
            raise InputError(
                "statistics cannot be swapped for examples of variable length, because examples with different "
                "lengths are never in the same batch.",
                "Provide the examples as tensors that all have the same length.",
                code="swap_needs_equal_lengths",
            )
        self.norm_layers.require_swappable()

    def require_features(self) -> None:
        """Raise an `InputError` if no layer can provide the features."""
        if isinstance(self._feature_layer_or_problem, str):
            raise _no_features_error(self._feature_layer_or_problem, code="no_feature_layer")

    @contextmanager
    def hook_norm_inputs(self, hook: NormInputHook) -> Iterator[None]:
        """Call `hook(layer_name, input)` before each norm layer runs. The input has its channels along axis 1."""
        self.require_swappable()

        def on_input(layer_name: str, inputs: torch.Tensor) -> None:
            # A single example is passed twice if the module cannot handle a batch of one.
            hook(layer_name, inputs[: len(inputs) // 2] if self._is_batch_doubled else inputs)

        with self.norm_layers.hook_inputs(on_input):
            yield

    def planned_precision(self) -> AbstractContextManager[None]:
        """Return a context that enables TF32 if the plan allows it. Backward passes must be run in it too."""
        return use_tf32(True) if self.tf32 else nullcontext()

    @contextmanager
    def full_precision(self) -> Iterator[None]:
        """Use full float32 within the context, even if the plan allows TF32."""
        tf32 = self.tf32
        self.tf32 = False
        try:
            with use_tf32(False) if tf32 else nullcontext():
                yield
        finally:
            self.tf32 = tf32

    @contextmanager
    def channels_last_weights(self) -> Iterator[None]:
        """Store the convolution kernels in channels_last within the context, so that no call has to convert them.

        This applies only to built-in networks and is undone on exit, since the user's code may need contiguous weights.
        """
        is_safe = self.is_built_in and self.channels_last
        kernels = [
            weight for weight in self.module.parameters() if is_safe and weight.dim() == 4 and weight.is_contiguous()
        ]
        for kernel in kernels:
            kernel.data = kernel.data.contiguous(memory_format=torch.channels_last)
        try:
            yield
        finally:
            for kernel in kernels:
                kernel.data = kernel.data.contiguous()

    def use_batch_statistics(self, enabled: bool) -> None:
        """Set whether the norm layers use batch statistics. Other layers are put in eval mode, so dropout is off."""
        self.module.eval()
        for layer in find_norm_layers(self.module).values():
            layer.training = enabled
        # A user's module that fails in channels_last is normally run again in the default memory format. Here the
        # failed pass may already have updated some running statistics, so channels_last is not tried at all.
        self.channels_last &= self.is_built_in

    def gradients(self, loss: torch.Tensor) -> dict[torch.Tensor, torch.Tensor]:
        """Return the gradient of the loss for each trainable weight that the loss depends on."""
        if not loss.requires_grad:
            raise InputError(
                "the network's outputs do not depend on any parameter that requires a gradient.",
                "Set requires_grad=True on some of the parameters that the network uses.",
                code="no_trainable_weights",
            )
        weights: list[torch.Tensor] = [weight for weight in self.module.parameters() if weight.requires_grad]
        with self.planned_precision():
            gradients = torch.autograd.grad(loss, weights, allow_unused=True)
        return {weight: gradient for weight, gradient in zip(weights, gradients, strict=True) if gradient is not None}

    def copy(self) -> "Network":
        """Return a copy in eval mode that shares no weights or statistics with this network."""
        network_copy = copy.copy(self)
        module = copy_module(self.module)
        module.eval()
        network_copy._inspect(module, inner_module=module.get_submodule(self._inner_module_path))
        return network_copy

    def modified_copy(self, modify: Callable[[nn.Module], object]) -> "Network":
        """Return a copy whose module `modify` has changed in place or replaced. The weights must stay the same."""
        modification = ModuleModification(copy_module(self.module), modify)
        network_copy = copy.copy(self)
        network_copy.is_built_in = False
        network_copy._name = "the modified network"
        network_copy._inspect(modification.module, inner_module=modification.inner_module)
        modification.require_same_weights()
        with torch.no_grad():
            network_copy.n_unused_hooks = modification.count_unused_hooks(lambda: network_copy(network_copy._probes))
        return network_copy

    def differs_from(self, other: "Network") -> bool:
        """Return whether the two networks' outputs on the probes differ by more than rounding error."""
        with torch.no_grad(), self.full_precision(), other.full_precision():
            return tensors_differ(self(self._probes).clone(), other(self._probes), tolerance=1e-5)

    def _inspect(self, module: nn.Module, inner_module: nn.Module) -> int:
        """Make `module` this network's module, run it on the probes, and record what that shows.

        Args:
            module: The module, in eval mode.
            inner_module: The submodule in which layer names are looked up. It is `module` itself, unless a `modify`
                step has wrapped the original module. The names of norm layers outside it get the prefix "+".

        Returns:
            The bytes of activations that a forward pass allocates per example.
        """
        name = self._name or "the network"
        probes = self._probes
        self.module = module
        self.channels_last = False
        self._needs_two_examples = False
        self._is_batch_doubled = False
        self._cached_channels_last_keeps_gradients: bool | None = None
        self.activation_inspector = ActivationInspector(module, inner_module, self.probe_length)
        self._is_recurrent = any(isinstance(layer, nn.RNNBase) for layer in module.modules())
        self._inner_module_path = next((path for path, layer in module.named_modules() if layer is inner_module), "")
        layers = find_norm_layers(inner_module)
        layers |= {
            f"+{path}": layer for path, layer in find_norm_layers(module).items() if layer not in layers.values()
        }
        feature_layer = (
            None if self._feature_layer_name is None else get_named_layer(inner_module, self._feature_layer_name)
        )
        with (
            torch.no_grad(),
            self.full_precision(),
            seed_global_generators(0, "self-check", probes.device),
            self._report_module_errors(probes),
        ):
            module.float().to(probes.device)
            buffers_before = {} if self.is_built_in else validation.copy_float_buffers(module)
            trace = self._trace_first_pass(layers, name)
            self._logit_extractor = self.target_type.build_extractor(
                trace, probes.shape, self._n_required_outputs, name
            )
            self.norm_layers = NormLayers(layers, trace)
            # If no layer can provide the features, this is a message that says why, which `require_features` raises.
            self._feature_layer_or_problem = find_feature_layer(
                trace, feature_layer, len(probes), self._logit_extractor.n_outputs
            )
            if not self.is_built_in:
                self._validate(trace, buffers_before, name)
            self.call_order = CallOrder(trace, self.norm_layers)
            if probes.dim() == 4 and supports_channels_last(probes.device):
                obstacle = find_channels_last_obstacle(functools.partial(self._compute_logits, buffers=None), probes)
                self.channels_last = obstacle is None
                if obstacle is not None:
                    self.slow_path_notes[obstacle] = None
        self.norm_layer_names = self.norm_layers.used_names
        self.n_outputs = self._logit_extractor.n_outputs
        self.warnings = tuple(self._logit_extractor.notes)
        self.flaws = tuple(self._logit_extractor.flaws)
        unused_names = self.norm_layers.unused_names
        if unused_names:
            text = (
                f"Swaps skip {format_count(len(unused_names), 'norm layer')} that {name} does not run in eval mode: "
                f"{format_list(unused_names, max_items=3)}."
            )
            self.warnings += (Note("unused_norm_layers", text),)
        return trace.activation_bytes // len(probes)

    def _trace_first_pass(self, layers: Mapping[str, nn.Module], name: str) -> ForwardTrace:
        """Trace a pass over the probes. If the module rejects integer data given as float32, retry with integers."""
        inputs = self.prepare_inputs(self._probes)
        try:
            # This raises an error if an embedding layer receives token ids that were normalised like pixels.
            with validation.reject_scaled_token_ids(self.module, self._probes, inputs, name):
                return ForwardTrace(self.module, layers, inputs, self.input_format.call_module)
        except (RuntimeError, IndexError, TypeError, ValueError) as error:
            # Integers are allowed if the data is stored as integers and is not normalised, as token ids are.
            can_retry_with_integers = self.input_format.allows_integers and not self.input_format.as_integers
            if not can_retry_with_integers or is_out_of_memory(error):
                raise
        self.input_format = replace(self.input_format, as_integers=True)
        return self._trace_first_pass(layers, name)

    def _validate(self, trace: ForwardTrace, buffers_before: dict[str, torch.Tensor], name: str) -> None:
        """Raise an `InputError` if an example's outputs depend on anything but that example and the weights."""
        probes = self._probes
        outputs = self._logit_extractor.logits(trace.output, len(probes)).clone()
        second_trace = ForwardTrace(
            self.module, self.norm_layers.layers, self.prepare_inputs(probes), self.input_format.call_module
        )
        validation.check_parameters_registered(trace, second_trace, name)
        validation.check_uses_running_statistics(trace, len(probes), name)
        validation.check_buffers_unchanged(self.module, buffers_before, trace, name)
        validation.check_repeatable(outputs, self._logit_extractor.logits(second_trace.output, len(probes)), name)
        has_continuous_inputs = self.input_format.has_input_gradients  # False for records and for integer inputs.
        validation.check_batch_independence(self, probes, name, can_scale_inputs=has_continuous_inputs)
        # A network with custom norm layers might read a layer's statistics before that layer runs, which would break a
        # swap. The check does not raise an error, but adds to `swap_obstacles`, the reasons why swaps are impossible.
        # It is not needed if there is such a reason already.
        if not (self.norm_layers.are_plain_batch_norm or self.norm_layers.swap_obstacles):
            self.norm_layers.check_statistics_not_read_early(run_forward=lambda: self(probes))
        # If the module cannot handle a batch of one, single examples are passed twice from now on.
        try:
            self._needs_two_examples = tensors_differ(self(probes[:1]), outputs[:1], tolerance=1e-3)
        except Exception:  # The usual cause is a squeeze() that also removes the batch axis.
            self._needs_two_examples = True
        if self._needs_two_examples:
            validation.check_batch_size_invariance(self(probes[:1]), outputs[:1], name)

    def _channels_last_keeps_gradients(self) -> bool:
        """Return whether the input gradients are the same in channels_last. The answer is cached."""
        if self._cached_channels_last_keeps_gradients is None:
            with self.full_precision():
                self._cached_channels_last_keeps_gradients = channels_last_preserves_input_gradient(
                    functools.partial(self._compute_logits, buffers=None), self._probes
                )
        return self._cached_channels_last_keeps_gradients

    def _run_grouped_by_length(
        self, run: Callable[[torch.Tensor], torch.Tensor], raw_inputs: torch.Tensor
    ) -> torch.Tensor:
        """Call `run` on each group of equally long examples, and return the results in the original order.

        Examples are padded into one batch only in training, and only if they have an attention mask.
        """
        records = self.input_format.records
        if not records or (self.module.training and records.can_pad):
            return run(raw_inputs)
        groups = records.group_by_shape(raw_inputs)
        if len(groups) == 1:
            return run(raw_inputs)
        grouped_results = torch.cat([run(raw_inputs[group]) for group in groups])
        original_order = torch.cat(groups).argsort()
        return grouped_results[original_order]

    def _run_in_best_memory_format(
        self, compute: Callable[..., torch.Tensor], buffers: Buffers | None, raw_inputs: torch.Tensor
    ) -> torch.Tensor:
        """Run `compute` in channels_last if that is enabled, and retry in the default memory format if it fails.

        The probes worked in channels_last, but other inputs may take a branch of the module that does not. A pass in
        train mode is not retried, since it has side effects.
        """
        run = functools.partial(compute, raw_inputs, buffers)
        needs_gradient_check = raw_inputs.requires_grad and self.channels_last and not self.is_built_in
        if needs_gradient_check and not self._channels_last_keeps_gradients():
            return run(channels_last=False)
        try:
            return run(channels_last=self.channels_last)
        except Exception as error:
            may_be_format_error = self.channels_last and not self.is_built_in and not is_out_of_memory(error)
            if not may_be_format_error or self.module.training:
                raise
        return run(channels_last=False)

    def _compute_logits(self, raw_inputs: torch.Tensor, buffers: Buffers | None, channels_last: bool) -> torch.Tensor:
        if self._needs_two_examples and len(raw_inputs) == 1:
            self._is_batch_doubled = True
            try:
                return self._compute_logits(torch.cat([raw_inputs, raw_inputs]), buffers, channels_last)[:1]
            finally:
                self._is_batch_doubled = False
        with ExitStack() as stack:
            if buffers:
                self.require_swappable()
                stack.enter_context(substitute_tensors(self.norm_layers.layers, buffers))
                if not self.is_built_in:
                    stack.enter_context(self.norm_layers.require_each_runs_once())
            needs_gradients_in_eval = torch.is_grad_enabled() and not self.module.training
            if self._is_recurrent and raw_inputs.is_cuda and needs_gradients_in_eval:
                stack.callback(setattr, torch.backends.cudnn, "enabled", torch.backends.cudnn.enabled)
                torch.backends.cudnn.enabled = False  # cuDNN's recurrent layers have no backward pass in eval mode.
            with (
                self.planned_precision(),
                nullcontext() if self.is_built_in else self._report_module_errors(raw_inputs),
            ):
                output = self.input_format.call_module(self.module, self.prepare_inputs(raw_inputs, channels_last))
        return self._logit_extractor.logits(output, len(raw_inputs), training=self.module.training)

    def _compute_features(self, raw_inputs: torch.Tensor, buffers: Buffers | None, channels_last: bool) -> torch.Tensor:
        feature_layer = self._feature_layer_or_problem
        assert not isinstance(feature_layer, str)
        captured = []

        def capture(forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            inputs = first_tensor(args, kwargs)
            assert inputs is not None
            n_rows = 2 * len(raw_inputs) if self._is_batch_doubled else len(raw_inputs)
            captured.append(feature_layer.features(inputs, n_rows)[: len(raw_inputs)])
            return forward(*args, **kwargs)

        with wrap_forward(feature_layer.layer, capture):
            self._compute_logits(raw_inputs, buffers, channels_last)
        if len(captured) != 1:
            raise _no_features_error(
                "the number of times that the feature layer runs depends on the input.", code="layer_calls_vary"
            )
        return captured[0]

    @contextmanager
    def _report_module_errors(self, raw_inputs: torch.Tensor) -> Iterator[None]:
        """Run the module eagerly and, if the network has a name, report its exceptions as `InputError`s."""
        description = f"{self._name}, given inputs of shape {tuple(raw_inputs.shape)},"
        remedy = "The network must accept one float32 tensor of that shape. Correct its code, its options or the data."
        records = self.input_format.records
        if records:
            description = f"{self._name}, given a batch that starts with {records.get_location(int(raw_inputs[0]))},"
            remedy = f"The network must accept {format_list(records.keys)}, as keyword arguments or as one dict."
        with force_eager(), nullcontext() if self._name is None else report_user_errors(description, remedy):
            yield


def _no_features_error(problem: str, code: str) -> InputError:
    remedy = (
        'Set "features:" in the model to the name of a layer that runs once in each forward pass. '
        "The input of that layer is used as the features."
    )
    return InputError(problem, remedy, code=code, where=("features",))
