"""Membership inference: how well a score separates training images (members) from unseen images (non-members).

The attack thresholds one score for each image: the loss, the confidence, the modified entropy (Song and Mittal, 2021)
or the gradient norm. The value is the area under the ROC curve, or the true-positive rate at a fixed false-positive
rate. Neither is a mean over examples, so the uncertainty comes from a jackknife over the blocks of both sets.

In a plan, the measure's option `split` gives the members, and `others` gives the non-members.
"""

import math
from collections.abc import Callable

import torch

from hypotest.lab.blocks import assign_blocks, jackknife
from hypotest.lab.data.dataset import ProgressCallback
from hypotest.lab.functions import UserCodeLoader
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.measures.base import MeasureResult, compute_measure, log_odds, validate_measure
from hypotest.lab.model_context import CheckFindings, ModelContext
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw
from hypotest.spec.formatting import strip_sweep_label
from hypotest.spec.measures.membership import Membership
from hypotest.spec.notes import Note

MIN_FALSE_POSITIVES = 5
"""The fewest non-members that the false-positive rate must allow. With fewer, verdicts are wrong too often."""

RocStatistic = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
"""Computes one number from the scores of the members and the scores of the non-members."""


@compute_measure.register
def _compute_membership(
    measure: Membership, intervened_model: IntervenedModel, user_code: UserCodeLoader, on_progress: ProgressCallback
) -> MeasureResult:
    members, non_members = (
        compute_membership_scores(intervened_model, split, measure.score, on_progress) for split in measure.splits
    )
    if members.isnan().any() or non_members.isnan().any():
        return {"value": torch.tensor(torch.nan, dtype=torch.float64)}
    # Sorting once here makes the repeated sorts in the jackknife fast.
    members, member_order = members.sort()
    non_members, non_member_order = non_members.sort()
    member_blocks = assign_blocks(intervened_model.view(measure.split))[member_order]
    non_member_blocks = assign_blocks(intervened_model.view(measure.others))[non_member_order]
    statistic: RocStatistic
    if measure.measure == "membership_auc":
        value = compute_auc(members, non_members)
        statistic = compute_auc
    else:
        value = compute_tpr_at_fpr(members, non_members, measure.fpr)
        statistic = linearise_tpr_at_fpr(members, non_members, measure.fpr)

    def statistic_without_block(block: int) -> torch.Tensor:
        return statistic(members[member_blocks != block], non_members[non_member_blocks != block])

    # These block sums are constructed so that their mean is `value`, and their standard error is the jackknife's.
    block_sums = jackknife(value, statistic_without_block, member_blocks, non_member_blocks)
    return {"value": value, "blocks": block_sums}


@validate_measure.register
def _validate_membership(measure: Membership, model_context: ModelContext, name: str) -> CheckFindings:
    """Check that members and non-members are disjoint, have the same classes, and are enough for the requested rate."""
    members, non_members = map(model_context.view, measure.splits)
    num_shared = non_members.count_shared_examples(members)
    if num_shared:
        raise InputError(
            f'the measure "{name}" counts {num_shared:,} examples both as members ("split") and as non-members '
            '("others").',
            'Set "split" to a split of the training data, and "others" to a split of the test data.',
            code="membership_split_overlap",
            where=("others",),
        )
    family_name = strip_sweep_label(name)
    if set(non_members.labels.tolist()) != set(members.labels.tolist()):
        yield Flaw(
            f'The members and the non-members of "{family_name}" have different classes, '
            "which alone can tell them apart.",
            'Set "others" to a split of the test data that has the same classes as "split".',
            "unmatched_classes",
        )
    # With too few non-members, the true-positive rate is biased upwards. That is an error, except in plans that were
    # locked under the first version of the decision rule, for which `refuses_biased_samples` is false.
    if measure.measure == "membership_tpr" and model_context.refuses_biased_samples:
        _require_enough_false_positives(measure.fpr, len(non_members), family_name)
    if measure.measure == "membership_tpr" and 0 < measure.fpr * len(non_members) < 1:
        yield Note(
            "too_few_non_members",
            f'The measure "{family_name}" has only {len(non_members):,} non-members, which is too few for a '
            f"false-positive rate of {measure.fpr:g}. It is computed at a false-positive rate of 0 instead.",
        )


def _require_enough_false_positives(fpr: float, num_non_members: int, name: str) -> None:
    """Raise `InputError` if the threshold would be set by only a few non-members, which biases the rate upwards."""
    if _count_allowed_false_positives(fpr, num_non_members) >= MIN_FALSE_POSITIVES:
        return
    smallest_fpr = math.ceil(1e4 * MIN_FALSE_POSITIVES / num_non_members) / 1e4
    remedy_start = f'Set "fpr" to at least {smallest_fpr:g}, use' if smallest_fpr < 1 else "Use"
    raise InputError(
        f'the measure "{name}" has {num_non_members:,} non-members, so a false-positive rate of {fpr:g} allows '
        f"{fpr * num_non_members:.3g} of them. It needs at least {MIN_FALSE_POSITIVES}, or the true-positive rate is "
        "overestimated and verdicts are wrong too often.",
        f'{remedy_start} a larger split for "others", or use membership_auc.',
        code="too_few_false_positives",
        where=("fpr",),
    )


def compute_membership_scores(
    intervened_model: IntervenedModel, split: str, score: str, on_progress: ProgressCallback
) -> torch.Tensor:
    """Return a score for each image that is larger the more the image looks like a member.

    Only the order of the scores matters. The result is therefore a monotone function of the quantity that `score`
    names, chosen so that it still separates confident images whose probabilities all round to 1.
    """
    split_view = intervened_model.view(split)
    logits = intervened_model.outputs(split, on_progress).cpu().double()
    if not logits.isfinite().all():
        return torch.full((len(split_view),), torch.nan)
    labels = split_view.labels.cpu()[:, None]
    if score in ("loss", "confidence"):
        return log_odds(logits, labels if score == "loss" else logits.argmax(1, keepdim=True))
    log_p = logits.log_softmax(1)
    is_label = torch.zeros_like(logits, dtype=torch.bool).scatter_(1, labels, True)
    # The top class's probability may round to 1, so its log(p) and log(1 - p) are computed from its log-odds.
    top_class = logits.argmax(1, keepdim=True)
    top_log_odds = log_odds(logits, top_class)[:, None]
    log_one_minus_p = (-log_p.exp()).log1p().scatter(1, top_class, torch.nn.functional.logsigmoid(-top_log_odds))
    if score == "entropy":  # The negative modified entropy of Song and Mittal (2021).
        log_p = log_p.scatter(1, top_class, torch.nn.functional.logsigmoid(top_log_odds))
        return torch.where(is_label, log_one_minus_p.exp() * log_p, log_p.exp() * log_one_minus_p).sum(1)
    # The remaining score is minus the log of the squared norm of the loss gradient for a linear last layer. That
    # gradient is the outer product of two vectors: the probabilities minus the one-hot label, and the features with a 1
    # appended for the bias.
    log_squared_error = torch.where(is_label, log_one_minus_p, log_p).mul(2).logsumexp(1)
    features = intervened_model.features(split_view, on_progress).cpu().double()
    return -log_squared_error - features.square().sum(1).log1p()


def compute_auc(members: torch.Tensor, non_members: torch.Tensor) -> torch.Tensor:
    """Return the probability that a member scores higher than a non-member, counting a tie as one half."""
    non_members = non_members.sort().values
    below, not_above = (torch.searchsorted(non_members, members, side=side) for side in ("left", "right"))
    return (below + not_above).double().mean() / (2 * len(non_members))


def compute_tpr_at_fpr(members: torch.Tensor, non_members: torch.Tensor, fpr: float) -> torch.Tensor:
    """Return the highest true-positive rate of any threshold whose false-positive rate is at most `fpr`."""
    threshold = non_members.sort(descending=True).values[_count_allowed_false_positives(fpr, len(non_members))]
    return (members > threshold).double().mean()


def linearise_tpr_at_fpr(members: torch.Tensor, non_members: torch.Tensor, fpr: float) -> RocStatistic:
    """Return a linear approximation, up to a constant, of `compute_tpr_at_fpr` for sets close to the given ones.

    The jackknife is inconsistent for the rate itself, as it is for any quantile. The approximation keeps the threshold
    fixed, and uses the slope of the ROC curve to convert a change in the false-positive rate into a change in the
    true-positive rate. The slope is measured between two other thresholds, whose numbers of false positives are two
    standard errors below and above the allowed number (Woodruff, 1952).
    """
    ranked = non_members.sort(descending=True).values
    num_false_positives = _count_allowed_false_positives(fpr, len(non_members))
    half_window = math.ceil(2 * math.sqrt(num_false_positives + 1))
    window_start = max(0, num_false_positives - half_window)
    window_end = min(len(non_members) - 1, num_false_positives + half_window)
    tpr_change = ((members > ranked[window_end]) & (members <= ranked[window_start])).double().mean()
    slope = tpr_change * len(non_members) / max(1, window_end - window_start)
    threshold = ranked[num_false_positives]

    def approximate_tpr(member_subset: torch.Tensor, non_member_subset: torch.Tensor) -> torch.Tensor:
        true_positive_rate = (member_subset > threshold).double().mean()
        false_positive_rate = (non_member_subset >= threshold).double().mean()
        return true_positive_rate - slope * false_positive_rate

    return approximate_tpr


def _count_allowed_false_positives(fpr: float, num_non_members: int) -> int:
    return int(fpr * num_non_members + 1e-9)  # The 1e-9 keeps a product such as 28.999... from rounding down.
