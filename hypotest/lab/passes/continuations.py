"""Forward passes in which a language model predicts several tokens of each example, by teacher forcing.

An answer of n tokens is scored in one pass over its prompt followed by the answer's first n - 1 tokens. The logits at
the last n positions then predict the answer. A `ContinuedView` carries the appended tokens through the code that
batches and edits ordinary passes.

An *edit* is a change to a layer's activations during the pass, such as an ablation or a patch. Edits treat the appended
tokens in one of two ways:

- An edit that names token positions sees only the prompt. So `last` is still the last token of the prompt.
- Any other edit acts on all tokens. If it takes activations from another text, that text gets the same appended tokens.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields

import torch

from hypotest.lab.data.splits import SplitView
from hypotest.lab.models.inspection.activation_layouts import ActivationLayout
from hypotest.lab.models.network import Network
from hypotest.lab.substitutions import NormStatistics

MAX_LOGITS_PER_BATCH = 2**24
"""A batch is made smaller until it has at most this many logits, or a single example."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ContinuedView(SplitView):
    """Texts that are each followed by the same number of further tokens. An example may occur more than once.

    Attributes:
        appended_tokens: The tokens that follow each text, with the shape (examples, tokens).
        scores_all_tokens: Whether the text's own tokens are predicted too, as for perplexity. If not, logits are needed
            only at the text's last token and at the appended tokens.
    """

    appended_tokens: torch.Tensor
    scores_all_tokens: bool = False

    @classmethod
    def from_view(
        cls, view: SplitView, appended_tokens: torch.Tensor, scores_all_tokens: bool = False
    ) -> "ContinuedView":
        """Return the view's examples, each followed by its row of `appended_tokens`."""
        view_fields = {field.name: getattr(view, field.name) for field in fields(SplitView)}
        return cls(**view_fields, appended_tokens=appended_tokens, scores_all_tokens=scores_all_tokens)

    def count_predictions(self, text_length: int) -> int:
        """Return at how many of the last positions the logits are wanted, for a text of this many tokens."""
        return (text_length if self.scores_all_tokens else 1) + self.appended_tokens.shape[1]


def prepare_forward_pass(
    network: Network, split_view: SplitView, index: torch.Tensor, swapped_statistics: NormStatistics
) -> Callable[[], torch.Tensor]:
    """Fetch the inputs of the examples at `index`, and return a function that computes their logits.

    `swapped_statistics` are the running statistics that replace those of the norm layers in an ordinary pass.

    For a `ContinuedView`, the logits have the shape (examples, positions, vocabulary).
    """
    inputs = split_view.inputs(index)
    if not isinstance(split_view, ContinuedView):
        return lambda: network(inputs, swapped_statistics)
    text_length = network.count_tokens(inputs) or 1  # The count is None unless the examples are sequences.
    num_predictions = split_view.count_predictions(text_length)
    return lambda: network.predict_tokens(inputs, split_view.appended_tokens[index], num_predictions)


def count_batch_tokens(network: Network, split_view: SplitView, text_length: int) -> int:
    """Return how many tokens one example uses up in a batch. For texts, `network.batch_size` is a number of tokens.

    This is normally the length of the text plus the appended tokens. It is raised where necessary, so that a full batch
    has at most `MAX_LOGITS_PER_BATCH` logits.
    """
    if not isinstance(split_view, ContinuedView):
        return text_length
    share_of_logits = split_view.count_predictions(text_length) * network.n_outputs / MAX_LOGITS_PER_BATCH
    return max(text_length + count_appended_tokens(split_view), math.ceil(share_of_logits * network.batch_size))


def count_appended_tokens(split_view: SplitView) -> int:
    """Return the number of tokens that follow each text of the view, which is 0 for an ordinary view."""
    return split_view.appended_tokens.shape[1] if isinstance(split_view, ContinuedView) else 0


def append_recipient_tokens(donors: SplitView, recipients: SplitView, index: torch.Tensor) -> SplitView:
    """Append to each donor the tokens that are appended to its recipient.

    In activation patching, a donor is the text whose activations are copied, and its recipient is the text that gets
    them. The donors correspond, in order, to the examples of `recipients` at `index`.
    """
    if not isinstance(recipients, ContinuedView):
        return donors
    return ContinuedView.from_view(donors, recipients.appended_tokens[index], recipients.scores_all_tokens)


def edit_prompt_only(
    hook: Callable[[torch.Tensor, ActivationLayout, int], torch.Tensor],
    num_appended: int,
    tensor: torch.Tensor,
    layout: ActivationLayout,
    call_number: int,
) -> torch.Tensor:
    """Apply a hook to the activations of the prompt, and leave those of the appended tokens as they are.

    `call_number` says how often the forward pass has already called this layer. It is passed on to the hook.
    """
    # A site with token positions has three axes: the examples, the channels and the tokens.
    (token_axis,) = {0, 1, 2} - {layout.batch_axis, layout.channel_axis}
    length = tensor.shape[token_axis] - num_appended
    prompt, appended = tensor.narrow(token_axis, 0, length), tensor.narrow(token_axis, length, num_appended)
    return torch.cat([hook(prompt, layout, call_number), appended], token_axis)
