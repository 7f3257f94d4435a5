"""Options of unlearning by random relabelling (Golatkar et al., 2020)."""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.options import option
from hypotest.spec.unlearning.base import ForgetAndRetainBatchMethod, SgdMethod


# `ForgetAndRetainBatchMethod` adds the option `retain_share`: the fraction of each batch that is from the retain set.
@dataclass(frozen=True, kw_only=True)
class RandomLabels(ForgetAndRetainBatchMethod, SgdMethod):
    """Trains on the forget set with wrong labels, which are drawn at random for each batch."""

    method: Literal["random_labels"] = option("The name of the unlearning method")

    always_reads_retain_set = False  # The method can also run on the forget set alone.
    description_template = (
        "Random relabelling: {steps} steps of training on {forget} with random wrong labels, at a learning rate of "
        "{lr}."
    )
