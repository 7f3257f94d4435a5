"""Present a module and a tokenizer that are in memory as if they had been loaded from the Hugging Face Hub."""

import copy
import sys
from functools import cached_property
from typing import Any

import torch
from torch import nn

from hypotest.lab.hub import HubRepository
from hypotest.lab.models.input_format import InputFormat
from hypotest.lab.user_errors import report_user_errors
from hypotest.spec.errors import InputError


class InMemoryRepository(HubRepository):
    """A model's configuration and tokenizer, for the code that reads texts and matches labels to outputs.

    Args:
        module: A copy of the user's module, in eval mode.
        tokenizer: The user's tokenizer, or None if the examples are not texts. It is never changed.
    """

    def __init__(self, module: nn.Module, tokenizer: Any) -> None:
        self.reference = "the module"  # What error messages call the model.
        self._module = module
        self._tokenizer = tokenizer
        if tokenizer is not None and not _is_instance_in_transformers(tokenizer, "PreTrainedTokenizerBase"):
            raise InputError(
                f"tokenizer is of type {type(tokenizer).__name__}, but must be a tokenizer of transformers.",
                "Pass what AutoTokenizer.from_pretrained returns, or wrap a tokenizers.Tokenizer in "
                "PreTrainedTokenizerFast(tokenizer_object=...).",
                code="not_a_tokenizer",
            )

    @cached_property
    def config(self) -> Any:
        """The module's configuration. For a module that is not from transformers, it is found by a forward pass."""
        if is_transformers_model(self._module):
            config: Any = copy.copy(self._module.config)
            # The configuration names the class that the weights were saved from, which may have had another head.
            config.architectures = [module_class.__name__ for module_class in type(self._module).__mro__]
            return config
        vocabulary_size = self._find_vocabulary_size()
        with self.use_transformers() as transformers:  # This imports the library and silences its logging.
            # A made-up class name is enough, because `is_causal` recognises a language model by "ForCausalLM".
            architectures = ["ModuleForCausalLM"] if vocabulary_size else []
            return transformers.PretrainedConfig(architectures=architectures, vocab_size=vocabulary_size)

    @property
    def defines_labels(self) -> bool:
        """Whether the data's labels are to be matched to the module's own class names or tokens."""
        return is_transformers_model(self._module) or (self._tokenizer is not None and self.is_causal)

    def load(self, class_name: str, **options: Any) -> Any:
        """Return a shallow copy of the tokenizer, with `options` such as `truncation_side` set on it."""
        assert class_name == "AutoTokenizer"
        tokenizer = copy.copy(self._tokenizer)
        for name, value in options.items():
            setattr(tokenizer, name, value)
        return tokenizer

    def read_json(self, file: str) -> dict[str, Any]:
        return dict(self.config.to_dict()) if file == "config.json" else {}

    def _find_vocabulary_size(self) -> int:
        """Return the number of outputs if the module scores the whole vocabulary at each token, and otherwise 0."""
        device = get_module_device(self._module)
        dummy_texts = ["a a"] * 2  # Only the shape of the output matters. Texts of equal length need no padding.
        encoded = self._tokenizer(dummy_texts, return_attention_mask=True, return_tensors="pt")
        batch = {key: tensor.to(device) for key, tensor in encoded.items()}
        remedy = f"Its forward method must accept {' and '.join(batch)}, as keyword arguments or as one dict."
        with torch.no_grad(), report_user_errors("the module, given a batch of tokenised texts,", remedy):
            # This passes the batch as keyword arguments if `forward` accepts its keys, and otherwise as one dict.
            output = InputFormat().call_module(self._module, batch)
        logits: Any = getattr(output, "logits", output[0] if isinstance(output, tuple) else output)
        has_token_axis = isinstance(logits, torch.Tensor) and logits.dim() == 3
        return int(logits.shape[-1]) if has_token_axis and logits.shape[-1] >= self._tokenizer.vocab_size else 0


def is_transformers_model(module: nn.Module) -> bool:
    """Return whether the module is a model of the transformers library."""
    # Looking up the class `PreTrainedModel` takes seconds unless it has been imported, which any such model has done.
    return "transformers.modeling_utils" in sys.modules and _is_instance_in_transformers(module, "PreTrainedModel")


def get_module_device(module: nn.Module) -> torch.device:
    """Return the device of the module's first parameter or buffer, or the CPU if it has none."""
    return next((tensor.device for tensor in (*module.parameters(), *module.buffers())), torch.device("cpu"))


def _is_instance_in_transformers(value: object, class_name: str) -> bool:
    transformers = sys.modules.get("transformers")
    return transformers is not None and isinstance(value, getattr(transformers, class_name))
