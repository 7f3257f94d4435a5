"""Membership inference: how well one score tells images that were trained on from others."""

import math
from collections.abc import Callable

import torch

from hypotest.lab.blocks import blocks_in, jackknife
from hypotest.lab.data.dataset import Tick
from hypotest.lab.functions import Code
from hypotest.lab.measures.kind import Outcome, check, measured
from hypotest.lab.setting import Findings, Setting
from hypotest.lab.subjects import Subject
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw
from hypotest.spec.measures.membership import Membership
from hypotest.spec.wording import family_of

Rate = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
"""A function of the scores of the members and of the others."""


@measured.register
def _measured(measure: Membership, subject: Subject, code: Code, tick: Tick) -> Outcome:
    members, others = (member_scores(subject, split, measure.score, tick) for split in measure.splits)
    if members.isnan().any() or others.isnan().any():
        return {"value": torch.tensor(torch.nan, dtype=torch.float64)}
    (members, order), (others, other_order) = members.sort(), others.sort()  # which is then quick to do again
    own, theirs = blocks_in(subject.view(measure.split))[order], blocks_in(subject.view(measure.others))[other_order]
    rate: Rate
    if measure.measure == "membership_auc":
        value, rate = area_under_curve(members, others), area_under_curve
    else:
        value, rate = hit_rate(members, others, measure.fpr), linearised_hit_rate(members, others, measure.fpr)
    blocks = jackknife(value, lambda block: rate(members[own != block], others[theirs != block]), own, theirs)
    return {"value": value, "blocks": blocks}


@check.register
def _check(measure: Membership, setting: Setting, name: str) -> Findings:
    members, others = map(setting.view, measure.splits)
    if shared := others.shared_with(members):
        problem = f'"{name}" takes {shared:,} images both as members and as others.'
        raise InputError(problem, 'Give it "split", of train, and "others", of test.', where=("others",))
    family = family_of(name)
    if set(others.labels.tolist()) != set(members.labels.tolist()):
        yield Flaw(
            f'The members and the others of "{family}" have different classes, which alone can tell them apart.',
            'Give "others" a split of test with the same classes.',
            "unmatched_classes",
        )
    if measure.measure == "membership_tpr" and 0 < measure.fpr * len(others) < 1:
        yield f'"{family}" has {len(others):,} others, so its false-positive rate is 0, not {measure.fpr:g}.'


def member_scores(subject: Subject, split: str, score: str, tick: Tick) -> torch.Tensor:
    """Each image's score, which is larger if it looks more like a member.

    Only their order counts. So each is a monotone function of the named score, in a form that keeps confident images
    apart where their probabilities all round to 1.
    """
    images, logits = subject.view(split), subject.outputs(split, tick).cpu().double()
    if not logits.isfinite().all():
        return torch.full((len(images),), torch.nan)
    labels = images.labels.cpu()[:, None]
    if score in ("loss", "confidence"):
        return _log_odds(logits, labels if score == "loss" else logits.argmax(1, keepdim=True))
    log_p, is_label = logits.log_softmax(1), torch.zeros_like(logits, dtype=torch.bool).scatter_(1, labels, True)
    top = logits.argmax(1, keepdim=True)
    log_rest = (-log_p.exp()).log1p().scatter(1, top, torch.nn.functional.logsigmoid(-_log_odds(logits, top))[:, None])
    if score == "entropy":  # the modified entropy of Song and Mittal (2021)
        log_p = log_p.scatter(1, top, torch.nn.functional.logsigmoid(_log_odds(logits, top))[:, None])
        return torch.where(is_label, log_rest.exp() * log_p, log_p.exp() * log_rest).sum(1)
    # The gradient of the loss in a linear head is the outer product of p - y and the features, with a 1 for the bias.
    error = torch.where(is_label, log_rest, log_p).mul(2).logsumexp(1)
    return -error - subject.features(images, tick).cpu().double().square().sum(1).log1p()


def area_under_curve(members: torch.Tensor, others: torch.Tensor) -> torch.Tensor:
    """The chance that a member scores above another image, with a tie counted as a half."""
    others = others.sort().values
    below, not_above = (torch.searchsorted(others, members, side=side) for side in ("left", "right"))
    return (below + not_above).double().mean() / (2 * len(others))


def hit_rate(members: torch.Tensor, others: torch.Tensor, fpr: float) -> torch.Tensor:
    """The largest share of the members that a threshold admits while it admits at most `fpr` of the others."""
    first_refused = others.sort(descending=True).values[int(fpr * len(others) + 1e-9)]
    return (members > first_refused).double().mean()


def linearised_hit_rate(members: torch.Tensor, others: torch.Tensor, fpr: float) -> Rate:
    """The hit rate of similar sets, up to a constant. The jackknife fails on the rate itself, as on any quantile.

    The threshold stays, and the ROC curve's slope turns a change in the others that pass it into one in the rate.
    That slope is taken over two standard errors of their number to either side (Woodruff, 1952).
    """
    ranked, passed = others.sort(descending=True).values, int(fpr * len(others) + 1e-9)
    reach = math.ceil(2 * math.sqrt(passed + 1))
    first, last = max(0, passed - reach), min(len(others) - 1, passed + reach)
    gain = ((members > ranked[last]) & (members <= ranked[first])).double().mean()
    slope, threshold = gain * len(others) / max(1, last - first), ranked[passed]
    return lambda own, theirs: (own > threshold).double().mean() - slope * (theirs >= threshold).double().mean()


def _log_odds(logits: torch.Tensor, which: torch.Tensor) -> torch.Tensor:
    return logits.gather(1, which)[:, 0] - logits.scatter(1, which, -torch.inf).logsumexp(1)
