"""Pass a batch to a torch module in the form that its `forward` method expects."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from hypotest.lab.data.records import MASK_KEY, TensorRecords

ModuleInputs = torch.Tensor | Mapping[str, torch.Tensor]


@dataclass(frozen=True)
class InputFormat:
    """Describes how examples are passed to a module.

    Attributes:
        records: The data set's examples, if they are texts or dicts of tensors. Elsewhere in hypotest, a batch then
            holds only the ids of its examples. `records.collate` turns them into the dict that `call_module` takes.
        allows_integers: Whether the examples could be passed as integers, because they are stored as integers and are
            not normalised. Token ids are an example.
        as_integers: Whether the examples are passed as integers, because the module rejects float32.
        is_language_model: Whether the module is a language model. By default, only its logits for the last token are
            used.
    """

    records: TensorRecords | None = None
    allows_integers: bool = False
    as_integers: bool = False
    is_language_model: bool = False

    @property
    def is_ragged(self) -> bool:
        """Whether the examples are sequences that may differ in length."""
        return bool(self.records and self.records.is_ragged)

    @property
    def has_input_gradients(self) -> bool:
        """Whether the outputs can be differentiated with respect to the inputs."""
        return not (self.records or self.as_integers)

    def call_module(
        self, module: Any, inputs: ModuleInputs, signature_from: nn.Module | None = None, n_positions: int = 0
    ) -> object:
        """Call the module on a batch, and return its output.

        A mapping is passed as keyword arguments if `forward` accepts its keys, and as one argument otherwise. If
        `module` is a wrapper, `signature_from` is the module whose `forward` signature is used instead.

        With `n_positions`, a language model's logits for that many of the last tokens are returned, as (examples,
        tokens, vocabulary). The batch must then have no padding.
        """
        if isinstance(inputs, torch.Tensor) and not self.is_language_model:
            return module(inputs)
        parameters = inspect.signature((signature_from or module).forward).parameters
        mask = None if isinstance(inputs, torch.Tensor) else inputs.get(MASK_KEY)  # The attention mask.
        is_padded = mask is not None and not bool(mask.all())
        extra_kwargs = {}
        if self.is_language_model and "logits_to_keep" in parameters and not is_padded:
            extra_kwargs["logits_to_keep"] = n_positions or 1
        if isinstance(inputs, torch.Tensor):
            output = module(inputs, **extra_kwargs)
        else:
            parameter_kinds = {parameter.kind for parameter in parameters.values()}
            has_var_keyword = inspect.Parameter.VAR_KEYWORD in parameter_kinds
            has_only_var_keyword = has_var_keyword and len(parameter_kinds) == 1
            some_key_is_a_parameter = bool(inputs.keys() & parameters.keys())
            # `forward(**kwargs)` and `forward(input_ids, **kwargs)` take all keys as keyword arguments, whereas
            # `forward(batch, **kwargs)` expects one dict.
            accepts_all_keys = has_only_var_keyword or (has_var_keyword and some_key_is_a_parameter)
            kwargs = {key: value for key, value in inputs.items() if accepts_all_keys or key in parameters}
            output = module(**kwargs, **extra_kwargs) if kwargs else module(dict(inputs))
        logits = getattr(output, "logits", output[0] if isinstance(output, tuple) else output)
        # A language model's logits have the shape (examples, tokens, vocabulary).
        if not (self.is_language_model and isinstance(logits, torch.Tensor) and logits.dim() == 3):
            return output
        if n_positions:
            return logits[:, -n_positions:]
        if mask is not None and is_padded:
            last_unpadded_positions = mask.sum(1) - 1
            return logits[torch.arange(len(logits)), last_unpadded_positions]
        return logits[:, -1]
