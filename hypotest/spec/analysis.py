"""The options of the decision rule, and the one-sided links to which every comparison comes down."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from hypotest.spec.options import Options, option

Unit = Literal["seed", "example", "class"]
TestName = Literal["t", "wilcoxon", "permutation"]
Relation = Literal["<", ">", "~", "!="]
Verdict = Literal["supported", "refuted", "inconclusive", "invalid"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)


@dataclass(frozen=True, kw_only=True)
class Analysis(Options):
    alpha: float = option("A corrected p must be below this", 0.05, gt=0, lt=0.5)
    correction: Literal["holm", "bonferroni", "none"] = option("How p is corrected over the hypotheses", "holm")
    test: TestName = option("The one-sided paired test of each link", "t")
    posterior: float = option("A posterior probability must reach this", 0.95, ge=0.5, lt=1)
    prior_scale: float = option("Scale of the Cauchy prior on the standardised effect", 0.70710678, ge=1e-3, le=1e3)
    unit: Unit = option("What gives one difference", "seed")
    round_off: float | None = option(
        "Differences within this share of the values are equal; by default what their precision allows",
        None,
        ge=0,
        lt=1,
    )


class Link(NamedTuple):
    """The claim that the mean difference lies above (`side` 1) or below (-1) `boundary`."""

    side: Literal[1, -1]
    boundary: float


def links_of(relation: Relation, margin: float) -> tuple[Link, ...]:
    """All of them must hold, except under `!=`, where one is enough."""
    low, high = 0.0 - margin, margin
    links: dict[Relation, tuple[Link, ...]] = {
        "<": (Link(-1, low),),
        ">": (Link(1, high),),
        "~": (Link(1, low), Link(-1, high)),
        "!=": (Link(-1, low), Link(1, high)),
    }
    return links[relation]


def oriented(left: Hashable, relation: str, right: Hashable) -> Hashable:
    """One form for `a < b` and `b > a`, and for `a ~ b` and `b ~ a`."""
    return {"<": ("<", left, right), ">": ("<", right, left)}.get(relation, (relation, frozenset({left, right})))
