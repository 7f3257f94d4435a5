"""From a batch of examples to a call of the module: what it is given, in which type, and under which names."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from hypotest.lab.data.records import MASK, Records

Inputs = torch.Tensor | Mapping[str, torch.Tensor]


@dataclass(frozen=True)
class Feeding:
    records: Records | None = None
    may_be_whole: bool = False
    """Whether the examples came as integers, and are not normalised."""
    as_integers: bool = False
    """Whether they are given as integers, since the module does not take them as float32."""
    last_token: bool = False
    """Whether the module's outputs are those of a language model, of which the last token's count."""

    @property
    def is_ragged(self) -> bool:
        return bool(self.records and self.records.is_ragged)

    @property
    def has_gradients(self) -> bool:
        return not (self.records or self.as_integers)

    def call(self, module: Any, inputs: Inputs, signed_as: nn.Module | None = None) -> object:
        """A mapping goes in by keywords if `forward` names its keys, and else as one argument.

        `signed_as` is the module whose `forward` tells, where another callable stands in for it.
        """
        if isinstance(inputs, torch.Tensor) and not self.last_token:
            return module(inputs)
        parameters = inspect.signature((signed_as or module).forward).parameters
        mask = None if isinstance(inputs, torch.Tensor) else inputs.get(MASK)
        is_padded = mask is not None and not bool(mask.all())
        more = {"logits_to_keep": 1} if self.last_token and "logits_to_keep" in parameters and not is_padded else {}
        if isinstance(inputs, torch.Tensor):
            output = module(inputs, **more)
        else:
            kinds = {parameter.kind for parameter in parameters.values()}
            is_open = inspect.Parameter.VAR_KEYWORD in kinds and (len(kinds) == 1 or inputs.keys() & parameters.keys())
            named = {key: value for key, value in inputs.items() if is_open or key in parameters}
            output = module(**named, **more) if named else module(dict(inputs))
        logits = getattr(output, "logits", output[0] if isinstance(output, tuple) else output)
        if not (self.last_token and isinstance(logits, torch.Tensor) and logits.dim() == 3):
            return output
        return logits[torch.arange(len(logits)), mask.sum(1) - 1] if mask is not None and is_padded else logits[:, -1]
