"""A tiny language model and its prompts, on which the self-check scores answers, choices and whole texts.

The tokenizer and the repository stand in for those of the transformers library, so that these cases need only torch.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from hypotest.lab.data.loading import build_dataset
from hypotest.lab.data.raw import ignore_status
from hypotest.lab.data.readers.text import LocatedRow, read_text_rows
from hypotest.lab.data.split_names import NO_SPLIT
from hypotest.lab.hub import HubRepository
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.models.building import wrap_module
from hypotest.lab.randomness import seed_global_generators
from hypotest.spec.data import DataOptions
from hypotest.spec.models import ModelOptions

_LETTERS = "abcdefgh"
_VOCABULARY = {character: token for token, character in enumerate(f"{_LETTERS} ")}
_WIDTH = 8
_NUM_PROMPTS = 48


class _TinyLanguageModel(nn.Module):
    """One causal attention layer between an embedding and the logits."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(len(_VOCABULARY), _WIDTH)
        # This projection mixes each token's channels. It is the layer on which the self-check's conditions act.
        self.mixer = nn.Linear(_WIDTH, _WIDTH)
        self.head = nn.Linear(_WIDTH, len(_VOCABULARY))

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        tokens = self.mixer(self.embedding(input_ids))
        # Any padding follows the text, so causal attention hides it without the mask.
        attended = functional.scaled_dot_product_attention(tokens, tokens, tokens, is_causal=True)
        logits: torch.Tensor = self.head(tokens + attended)
        return logits


class _CharacterTokenizer:
    """A tokenizer with one token for each character, and no special tokens."""

    all_special_ids = ()
    pad_token_id = eos_token_id = unk_token_id = None
    model_max_length = 100

    def get_vocab(self) -> dict[str, int]:
        return _VOCABULARY

    def encode(self, text: str, **options: Any) -> list[int]:
        return [_VOCABULARY[character] for character in text if character in _VOCABULARY]

    def decode(self, tokens: Sequence[int], **options: Any) -> str:
        return "".join(list(_VOCABULARY)[token] for token in tokens)

    def __call__(self, texts: str | list[str], **options: Any) -> dict[str, Any]:
        if isinstance(texts, str):
            return {"input_ids": self.encode(texts), "special_tokens_mask": [0] * len(texts)}
        token_lists = list(map(self.encode, texts))
        return {"input_ids": token_lists, "attention_mask": [[1] * len(tokens) for tokens in token_lists]}


class _TinyRepository(HubRepository):
    """The tokenizer and the configuration of `_TinyLanguageModel`."""

    reference = "the tiny language model"  # What error messages call the model.
    is_causal = True
    config = SimpleNamespace(get_text_config=lambda: SimpleNamespace(vocab_size=len(_VOCABULARY)))

    def __init__(self) -> None:
        """Skip the base class's search for files."""

    def load(self, class_name: str, **options: Any) -> Any:
        return _CharacterTokenizer()

    def read_json(self, file: str) -> dict[str, Any]:
        return {}

    @contextmanager
    def use_transformers(self) -> Iterator[Any]:
        yield None


def _make_row(number: int) -> dict[str, Any]:
    """Return a prompt of four to six tokens, another of the same length, two answers and a token position."""
    # The constants are arbitrary, and serve to make the prompts differ. Each octal digit selects one of the 8 letters.
    octal_digits = f"{number * 7919 + 4096:06o}"
    prompt_length = 4 + number % 3
    prompt = "".join(_LETTERS[int(digit)] for digit in octal_digits[-prompt_length:])
    answer, wrong_answer = f" {prompt[:2]}", f" {prompt[-1]}"
    other_letter = _LETTERS[_LETTERS.index(prompt[1]) - 1]  # It differs from the answer's second letter.
    return {
        "prompt": prompt,
        "reversed": prompt[::-1],
        "answer": answer,
        "foil": wrong_answer,
        "choices": [answer, f" {prompt[0]}{other_letter}", " hhh"],
        "position": number % 4,
    }


def build_language_model(device: torch.device, choices: bool = False) -> IntervenedModel:
    """Return the language model with its prompts. With `choices`, accuracy is taken among three answers."""
    # "prompts" is a placeholder. The rows and the module are passed directly, so no file is read.
    # With `test_share=1`, all rows are test examples.
    options = DataOptions(
        path="prompts", text=("prompt",), label="answer", choices="choices" if choices else None, test_share=1
    )
    rows = [LocatedRow("prompts", number + 1, _make_row(number)) for number in range(_NUM_PROMPTS)]
    repository = _TinyRepository()
    # `NO_SPLIT` marks rows that are not yet assigned to the training or the test split.
    raw = read_text_rows({NO_SPLIT: rows}, "prompts", options, repository, are_prompts=True)
    # `ignore_status` is a callback that discards progress messages.
    data = build_dataset(raw, options, device, ignore_status, repository)
    with seed_global_generators(0, "language model"):
        module = _TinyLanguageModel()
    model = ModelOptions(architecture="language_model.py:model", pretrained=True, data=options, seeds=(0,))
    return IntervenedModel(wrap_module(module, model, data), data, seed=0)
