"""A private copy of a module, with input normalisation inside and its norm layers known."""

import copy
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from hypotest.lab.device import batch_on, has_faulty_pooling, suits_channels_last, tensor_cores
from hypotest.lab.memory import is_out_of_memory
from hypotest.lab.models.feeding import Feeding, Inputs
from hypotest.lab.models.inspection import vetting
from hypotest.lab.models.inspection.altering import Alteration
from hypotest.lab.models.inspection.copying import private_copy, uncompiled
from hypotest.lab.models.inspection.geometry import Geometry
from hypotest.lab.models.inspection.heads import find_head, named_layer
from hypotest.lab.models.inspection.outline import Outline
from hypotest.lab.models.inspection.outputs import Reading
from hypotest.lab.models.inspection.sites import Hook, Instead, Sites
from hypotest.lab.models.inspection.tapping import BUFFERS, around_forward, first_tensor, standing_in
from hypotest.lab.models.inspection.tracing import Trace, agree, differ, norm_layers
from hypotest.lab.randomness import global_stream, stream
from hypotest.lab.user_code import user_code
from hypotest.spec.data import Normalize
from hypotest.spec.errors import InputError
from hypotest.spec.wording import counted, listing

__all__ = ["BUFFERS", "PROBES", "Network", "probe_positions"]

PROBES = 4
"""The number of images on which a network is tried out."""

Buffers = Mapping[str, torch.Tensor]


def probe_positions(images: int, device: torch.device) -> torch.Tensor:
    """Positions from all over a split of so many images, which may be sorted by class."""
    return torch.linspace(0, images - 1, PROBES, dtype=torch.float64).long().to(device)


class Network:
    """Takes images in [0, 1], and gives logits in float32. The module that it was made from is never touched.

    `sites` names the layers that hold running statistics, in the order of their calls. `cautions` are notes for the
    report, and `flaws` what voids verdicts. `channels_last` says whether images are laid out with their channels
    innermost, in which convolutions are fastest; it is set where the module is seen to give the same outputs so.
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
        probes: torch.Tensor | None = None,
        name: str | None = None,
        trusted: bool = False,
        feeding: Feeding | None = None,
    ) -> None:
        """With a `name`, exceptions in the module become input errors. A `trusted` module is spared the checks."""
        self.normalize, self.feeding = normalize, feeding or Feeding()
        self._mean, self._std = (
            torch.tensor(values, device=device).view(-1, *[1] * (len(shape) - 1))
            for values in (normalize.mean, normalize.std)
        )
        self.tf32 = False
        """Whether CUDA may use TF32 for it. The checks of the network, and of fast paths, never do."""
        self.slow_paths: dict[str, None] = {}
        """Sentences on the fast paths that its passes could not take, and why."""
        if probes is None:
            probes = torch.rand((PROBES, *shape), generator=stream(0, "self-check"))
        self._probes, self._classes, self._name, self.is_trusted = probes.to(device), classes, name, trusted
        self._features = features
        self.idle_hooks = 0
        module = private_copy(module)
        with self._as_users_code(self._probes):
            module.eval()  # not chained, as an override of train() often returns nothing
        activations = self._adopt(module, module)
        pixels = math.prod(shape[1:]) if len(shape) > 2 else max(math.prod(shape[1:]), 64)
        tokens = self.probe_length or 1  # in which a batch of sequences is counted
        self.batch = batch_on(device, 64 if self.feeding.is_ragged else pixels, activations // tokens)

    def __call__(self, images: torch.Tensor, buffers: Buffers | None = None) -> torch.Tensor:
        """The logits, with `buffers` standing in for the module's own statistics for this call alone."""
        return self._by_length(functools.partial(self._in_a_layout, self._logits, buffers), images)

    def features(self, images: torch.Tensor, buffers: Buffers | None = None) -> torch.Tensor:
        """The input of the head, or of the layer that the model names, as (images, features)."""
        self.require_features()
        return self._by_length(functools.partial(self._in_a_layout, self._features_of, buffers), images)

    def inputs(self, images: torch.Tensor, channels_last: bool = False) -> Inputs:
        """What the module itself is given."""
        if self.feeding.records:
            return self.feeding.records.batch(images)
        if self.feeding.as_integers:
            return images.long()
        inputs = (images - self._mean) / self._std
        # A clone, since with one channel the two layouts hold the same bytes, and only the strides tell them apart.
        return inputs.clone(memory_format=torch.channels_last) if channels_last else inputs.contiguous()

    def through(self, stand_in: Callable[..., object], images: torch.Tensor) -> torch.Tensor:
        """The logits that something else gives in the module's place."""

        def logits(part: torch.Tensor) -> torch.Tensor:
            return self._reading.logits(self.feeding.call(stand_in, self.inputs(part), self.module), len(part))

        return self._by_length(logits, images)

    def probe(self, copies: int) -> torch.Tensor:
        """The logits of so many copies of one example."""
        with self.exactly():
            return self(self._probes[:1].repeat_interleave(copies, 0))

    def length(self, images: torch.Tensor) -> int | None:
        """The number of tokens in each of these examples, if the data is sequences."""
        records = self.feeding.records
        return int(records.lengths(images[:1])) if records and records.is_ragged else None

    @property
    def probe_length(self) -> int | None:
        return self.length(self._probes)

    def require_swappable(self) -> None:
        """Refuse a network whose statistics cannot all be estimated and replaced. It may still be measured as it is."""
        if self.sites and self.feeding.is_ragged:
            problem = "examples of different lengths never share a batch, so they have no batch statistics."
            raise InputError(problem, "Give the examples one length, as a tensor.")
        self._sites.require_swappable()

    def require_features(self) -> None:
        if isinstance(self._head, str):
            raise _no_features(self._head)

    def stored(self, site: str, statistic: str) -> torch.Tensor:
        """The running `mean` or `variance` that a layer came with. Within a pass, the one that stands in for it."""
        buffer: torch.Tensor = getattr(self._sites.layers[site], BUFFERS[statistic])
        return buffer.detach() if buffer.requires_grad else buffer

    def buffer(self, name: str) -> torch.Tensor:
        """A stored statistic, by a name such as `bn1.running_mean`."""
        site, _, buffer = name.rpartition(".")
        return self.stored(site, "mean" if buffer == BUFFERS["mean"] else "variance")

    def eps(self, site: str) -> float:
        return self._sites.eps(site)

    @contextmanager
    def before_sites(self, hook: Hook) -> Iterator[None]:
        """Call `hook(site, input)` before each norm layer runs. The input has its channels along axis 1."""
        self.require_swappable()
        with self._sites.before(lambda site, x: hook(site, x[: len(x) // 2] if self._doubled else x)):
            yield

    def arithmetic(self) -> AbstractContextManager[None]:
        """The precision of its passes. A backward pass has to be put under it too."""
        return tensor_cores(True) if self.tf32 else nullcontext()

    @contextmanager
    def exactly(self) -> Iterator[None]:
        """Full float32 for the passes inside, whatever the plan allows."""
        tf32, self.tf32 = self.tf32, False
        try:
            with tensor_cores(False) if tf32 else nullcontext():
                yield
        finally:
            self.tf32 = tf32

    @contextmanager
    def laid_out(self) -> Iterator[None]:
        """Keep the kernels in the layout of the images, or each convolution would first rearrange its own.

        Users' code may need the usual layout of weights, so this is for built-in networks, and only for a while.
        """
        is_safe = self.is_trusted and self.channels_last
        kernels = [own for own in self.module.parameters() if is_safe and own.dim() == 4 and own.is_contiguous()]
        for kernel in kernels:
            kernel.data = kernel.data.contiguous(memory_format=torch.channels_last)
        try:
            yield
        finally:
            for kernel in kernels:
                kernel.data = kernel.data.contiguous()

    def use_batch_statistics(self, wanted: bool) -> None:
        """Choose whether the norm layers use batch statistics. All others are put in eval mode, so dropout is off."""
        self.module.eval()
        for layer in norm_layers(self.module).values():
            layer.training = wanted
        # A pass that failed in the fast layout could not be taken again, once it had updated some statistics.
        self.channels_last &= self.is_trusted

    def gradients(self, loss: torch.Tensor) -> dict[torch.Tensor, torch.Tensor]:
        """The gradients of the weights that the loss depends on."""
        if not loss.requires_grad:
            raise InputError("the network's outputs depend on no weight that requires a gradient.", "Unfreeze some.")
        weights: list[torch.Tensor] = [weight for weight in self.module.parameters() if weight.requires_grad]
        with self.arithmetic():
            found = torch.autograd.grad(loss, weights, allow_unused=True)
        return {weight: gradient for weight, gradient in zip(weights, found, strict=True) if gradient is not None}

    def holding(self, buffers: Buffers) -> AbstractContextManager[object]:
        """Keeps stand-ins in place beyond a call. With activation checkpoints, the backward pass runs layers again."""
        return standing_in(self._sites.layers, buffers)

    def instead_of_batch_norm(self, normalise: Instead) -> AbstractContextManager[object]:
        """Let `normalise` stand in for batch norm, in a network whose outline is regular."""
        return self._sites.instead(normalise)

    def copy(self) -> "Network":
        """A copy in eval mode, with weights and statistics of its own."""
        twin, module = copy.copy(self), private_copy(self.module)
        module.eval()
        twin._adopt(module, module.get_submodule(self._core))
        return twin

    def modified(self, change: Callable[[nn.Module], object]) -> "Network":
        """A copy that `change` has altered in place or returned anew, in anything but its weights."""
        altered, twin = Alteration(private_copy(self.module), change), copy.copy(self)
        twin.is_trusted, twin._name = False, "the modified network"
        twin._adopt(altered.module, altered.core)
        altered.require_same_weights()
        with torch.no_grad():
            twin.idle_hooks = altered.idle_hooks(lambda: twin(twin._probes))
        return twin

    def differs_from(self, other: "Network") -> bool:
        """Whether the two give other outputs, beyond round-off, on the few images that they are tried out on."""
        with torch.no_grad(), self.exactly(), other.exactly():
            return differ(self(self._probes).clone(), other(self._probes), 1e-5)

    def _adopt(self, module: nn.Module, core: nn.Module) -> int:
        """Try the module out, and learn how to read it. Layers keep their names in `core`, a part of it.

        Returns the bytes that its layers give for one example.
        """
        name, probes = self._name or "the network", self._probes
        self.module, self._needs_two, self._doubled, self.channels_last = module, False, False, False
        self._gradients_agree: bool | None = None
        self.geometry = Geometry(module, core, self.probe_length)
        self._is_recurrent = any(isinstance(layer, nn.RNNBase) for layer in module.modules())
        self._core = next((path for path, layer in module.named_modules() if layer is core), "")
        layers = norm_layers(core)
        layers |= {f"+{path}": layer for path, layer in norm_layers(module).items() if layer not in layers.values()}
        named = None if self._features is None else named_layer(core, self._features)
        with (
            torch.no_grad(),
            self.exactly(),
            global_stream(0, "self-check", probes.device),
            self._as_users_code(probes),
        ):
            module.float().to(probes.device)
            buffers = {} if self.is_trusted else vetting.float_buffers(module)
            trace = self._first_trace(layers, name)
            self._reading = Reading(trace, len(probes), self._classes, name)
            self._sites = Sites(layers, trace)
            self._head = find_head(trace, named, len(probes), self._reading.width)
            if not self.is_trusted:
                self._vet(trace, buffers, name)
            self.outline = Outline(trace, self._sites)
            self.channels_last = (
                probes.dim() == 4 and suits_channels_last(probes.device) and self._takes_channels_last()
            )
        self.sites = self._sites.names
        self.outputs = self._reading.width
        self.cautions: tuple[str, ...] = ()
        self.flaws = tuple(self._reading.flaws)
        if idle := self._sites.idle:
            self.cautions += (
                f"Swaps leave out {counted(len(idle), 'norm layer')} that {name} does not run in eval mode: "
                f"{listing(idle, 3)}.",
            )
        return trace.activations // len(probes)

    def _first_trace(self, layers: Mapping[str, nn.Module], name: str) -> Trace:
        """Integers reach the module as float32 if it takes them so, and else as they came."""
        inputs = self.inputs(self._probes)
        try:
            with vetting.requiring_whole_tokens(self.module, self._probes, inputs, name):
                return Trace(self.module, layers, inputs, self.feeding.call)
        except (RuntimeError, IndexError, TypeError, ValueError) as error:
            if not self.feeding.may_be_whole or self.feeding.as_integers or is_out_of_memory(error):
                raise
        self.feeding = replace(self.feeding, as_integers=True)
        return self._first_trace(layers, name)

    def _vet(self, trace: Trace, buffers: dict[str, torch.Tensor], name: str) -> None:
        probes = self._probes
        outputs = self._reading.logits(trace.output, len(probes)).clone()
        again = Trace(self.module, self._sites.layers, self.inputs(probes), self.feeding.call)
        vetting.check_own_weights(trace, again, name)
        vetting.check_stored_statistics(trace, len(probes), name)
        vetting.check_unchanged(self.module, buffers, trace, name)
        vetting.check_repeatable(outputs, self._reading.logits(again.output, len(probes)), name)
        vetting.check_independent(self, probes, name, may_dim=self.feeding.has_gradients)
        if not (self._sites.are_plain or self._sites.obstacles):
            self._sites.check_timing(lambda: self(probes))
        try:  # a network that cannot take one image alone is given it twice
            self._needs_two = differ(self(probes[:1]), outputs[:1], 1e-3)
        except Exception:  # mostly a bare squeeze(), which takes the batch's axis too
            self._needs_two = True
        if self._needs_two:
            vetting.check_any_size(self(probes[:1]), outputs[:1], name)

    def _takes_channels_last(self) -> bool:
        if has_faulty_pooling(self._probes.device, lambda: self._logits(self._probes, None, False)):
            told = "Convolutions keep the slower layout, since CUDA's padded pooling has wrong gradients in the other."
            self.slow_paths[told] = None
            return False
        expected = self._logits(self._probes, None, False).clone()
        try:
            found = self._logits(self._probes, None, True)
        except Exception:  # mostly view(), which needs the usual layout
            found = None
        if found is not None and agree(found, expected, 1e-4):
            return True
        told = "fails, as view() does," if found is None else "gives other outputs"
        self.slow_paths[f"Convolutions keep the slower layout, since the network {told} with the channels last."] = None
        return False

    def _layout_keeps_gradients(self) -> bool:
        """Whether channels_last leaves the gradients in the pixels unchanged."""

        def gradient(channels_last: bool) -> torch.Tensor:
            probes = self._probes.clone().requires_grad_()
            return torch.autograd.grad(self._logits(probes, None, channels_last)[:, -1].sum(), probes)[0]

        if self._gradients_agree is None:
            with self.exactly():
                self._gradients_agree = vetting.layout_keeps(gradient)
        return self._gradients_agree

    def _by_length(self, run: Callable[[torch.Tensor], torch.Tensor], images: torch.Tensor) -> torch.Tensor:
        """Examples go through with those of their own length. Only training pads them, where they have a mask."""
        records = self.feeding.records
        if not records or (self.module.training and records.can_pad) or len(groups := records.alike(images)) == 1:
            return run(images)
        return torch.cat([run(images[group]) for group in groups])[torch.cat(groups).argsort()]

    def _in_a_layout(
        self, way: Callable[..., torch.Tensor], buffers: Buffers | None, images: torch.Tensor
    ) -> torch.Tensor:
        """Only some images may lead to code that needs the usual layout. A step of training cannot be taken again."""
        run = functools.partial(way, images, buffers)
        if images.requires_grad and self.channels_last and not (self.is_trusted or self._layout_keeps_gradients()):
            return run(False)
        try:
            return run(self.channels_last)
        except Exception as error:
            if not self.channels_last or self.is_trusted or self.module.training or is_out_of_memory(error):
                raise
        return run(False)

    def _logits(self, images: torch.Tensor, buffers: Buffers | None, channels_last: bool) -> torch.Tensor:
        if self._needs_two and len(images) == 1:
            self._doubled = True
            try:
                return self._logits(torch.cat([images, images]), buffers, channels_last)[:1]
            finally:
                self._doubled = False
        with ExitStack() as stack:
            if buffers:
                self.require_swappable()
                stack.enter_context(standing_in(self._sites.layers, buffers))
                if not self.is_trusted:
                    stack.enter_context(self._sites.each_once())
            if self._is_recurrent and images.is_cuda and torch.is_grad_enabled() and not self.module.training:
                stack.callback(setattr, torch.backends.cudnn, "enabled", torch.backends.cudnn.enabled)
                torch.backends.cudnn.enabled = False  # its recurrent layers have no backward pass in eval mode
            with self.arithmetic(), nullcontext() if self.is_trusted else self._as_users_code(images):
                output = self.feeding.call(self.module, self.inputs(images, channels_last))
        return self._reading.logits(output, len(images), self.module.training)

    def _features_of(self, images: torch.Tensor, buffers: Buffers | None, channels_last: bool) -> torch.Tensor:
        head, seen = self._head, []
        assert not isinstance(head, str)

        def keep(forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            inputs = first_tensor(args, kwargs)
            assert inputs is not None
            seen.append(head.features(inputs, len(images) * (1 + self._doubled))[: len(images)])
            return forward(*args, **kwargs)

        with around_forward(head.layer, keep):
            self._logits(images, buffers, channels_last)
        if len(seen) != 1:
            raise _no_features("how often the layer for the features runs depends on the input.")
        return seen[0]

    @contextmanager
    def _as_users_code(self, images: torch.Tensor) -> Iterator[None]:
        what = f"{self._name}, given inputs of the shape {tuple(images.shape)},"
        remedy = "The network must take one float32 tensor of that shape. Correct its code, its options or the data."
        if records := self.feeding.records:
            what = f"{self._name}, given {records.place(int(images[0]))} and others,"
            remedy = f"The network must take {listing(records.keys)}, by name or as one mapping."
        with uncompiled(), nullcontext() if self._name is None else user_code(what, remedy):
            yield


def _no_features(problem: str) -> InputError:
    remedy = 'Name a layer that runs once under "features:" in the model. Its input is taken as the features.'
    return InputError(problem, remedy, where=("features",))
