"""What an analysis finds. These classes are verdict.json, field for field; docs/outputs.md describes them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from hypotest.plan.schema import adapter
from hypotest.registration.status import Registered, Status, Withdrawn
from hypotest.spec.analysis import Analysis, Relation, Verdict
from hypotest.spec.flaws import Acceptable
from hypotest.stats.bounds import Bounds
from hypotest.stats.differences import Interval
from hypotest.stats.sampling import Diagnostics


@dataclass(frozen=True)
class EvidenceResult:
    """Both analyses of one claim. The posterior is None where all differences are equal, and p decides alone."""

    p: float
    log10_p: float
    posterior: float | None
    p_skew: float | None = None


@dataclass(frozen=True, kw_only=True)
class LinkResult:
    """The mean difference lies above (`side` 1) or below (-1) `boundary`: the evidence for that and the reverse."""

    side: int
    boundary: float
    t: float | None
    forward: EvidenceResult
    reverse: EvidenceResult
    exact: bool = True
    """It is False where a sign-flip test had too many arrangements to count, and sampled them."""


@dataclass(frozen=True, kw_only=True)
class AgainstZero:
    """The familiar two-sided t test of no difference, and the JZS Bayes factors against that null."""

    t: float | None
    df: int | float
    p: float
    log10_p: float
    log10_bf10: float | None = None
    log10_bf_less: float | None = None
    log10_bf_greater: float | None = None


@dataclass(frozen=True, kw_only=True)
class PriorCurve:
    """At each width of the prior: the Bayes factor against zero, and the prediction's posterior probability."""

    scales: tuple[float, ...]
    log10_bf10: tuple[float, ...]
    posterior_probability: tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class Posterior:
    """A posterior's median and central 95% interval, and the probability that it gives to the prediction."""

    median: float
    interval: Interval
    probability: float


@dataclass(frozen=True, kw_only=True)
class RobustFit:
    """The Student-t model of one comparison, or why there is none."""

    skipped: str | None = None
    location: Posterior | None = None
    diagnostics: Diagnostics | None = None
    disagrees: bool = False


@dataclass(frozen=True, kw_only=True)
class HierarchicalFit:
    """One comparison over a list of models: each model's effect, their mean and spread, and a new model's effect."""

    label: str
    comparisons: tuple[int, ...]
    skipped: str | None = None
    models: dict[str, Posterior] = field(default_factory=dict)
    mean: Posterior | None = None
    spread: float | None = None
    new_model: Posterior | None = None
    diagnostics: Diagnostics | None = None
    disagrees: bool = False


@dataclass(frozen=True, kw_only=True)
class Side:
    """One side of a comparison: its mean, and its value at each of the comparison's `points`."""

    label: str
    constant: bool
    mean: float | None = None
    values: tuple[float, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Uncertainty:
    """The estimate's standard error from the seeds, and from the choice of examples. One seed cannot show the first."""

    seeds: float | None
    examples: float
    seeds_share: float | None
    """The seeds' share of the variance."""
    n_examples: int
    """This and the next are those of the term that has the fewest."""
    n_blocks: int


@dataclass(frozen=True, kw_only=True)
class ComparisonResult:
    """The numbers are None where a trial is missing or not finite."""

    label: str
    relation: Relation
    margin: float
    by_construction: bool
    n: int
    left: Side
    right: Side
    points: tuple[int, ...] = ()
    """The seeds; under `unit: example` or `class`, the classes."""
    estimate: float | None = None
    ci: Interval | None = None
    bounds: Bounds | None = None
    """The bounds that decide, at the levels that the hypothesis faced. None stands for an infinite one."""
    uncertainty: Uncertainty | None = None
    """It is None where the choice of examples is no part of it."""
    runs: tuple[int, ...] = ()
    """Where they do not pair, the number of runs in each set. `n` is then the least."""
    dz: float | None = None
    dz_ci: Interval | None = None
    p: float | None = None
    p_skew: float | None = None
    posterior_probability: float | None = None
    links: tuple[LinkResult, ...] = ()
    against_zero: AgainstZero | None = None
    prior_curve: PriorCurve | None = None
    leave_one_out: dict[int, Verdict] | None = None
    """The seeds without which the hypothesis would get another verdict. None where that was not tried."""
    robust: RobustFit | None = None


@dataclass(frozen=True, kw_only=True)
class CheckResult:
    """One comparison of a control, or of a hypothesis's `given`."""

    label: str
    models: tuple[str, ...]
    margin: float
    rule: Literal["every seed", "mean"]
    passed: bool
    by_construction: bool
    observed: Interval | None = None
    """The least and greatest value judged: of the measured side against a constant, else of `left - right`."""
    seeds: int | None = None
    """Under looks, the number of seeds that it was checked on."""
    failed_seeds: tuple[int, ...] = ()
    problem: str | None = None


@dataclass(frozen=True, kw_only=True)
class ControlResult:
    name: str
    passed: bool
    checks: tuple[CheckResult, ...]
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class CleanResult:
    """A network's accuracy on the images of a claim about robustness, neither attacked nor corrupted."""

    label: str
    mean: float


@dataclass(frozen=True, kw_only=True)
class LookResult:
    """A hypothesis at one look. Each p is that look's own, and must be below its `level` to decide."""

    n: int
    verdict: Verdict
    estimates: tuple[float | None, ...]
    """This and the next have an entry for each comparison."""
    bounds: tuple[Bounds | None, ...]
    p: float
    p_skew: float
    level: float
    p_negation: float
    p_negation_skew: float
    level_negation: float


@dataclass(frozen=True, kw_only=True)
class HypothesisResult:
    name: str
    verdict: Verdict
    status: Status
    registered: Registered | None = None
    """Its verdict as it was registered, if it has been altered since, or its runs were made again."""
    null: str
    alternative: str
    predict: tuple[str, ...]
    margin: float
    p: float
    p_adjusted: float
    p_negation: float
    p_negation_adjusted: float
    p_skew: float | None = None
    """This and the next three are the same with the allowance for skew. Reports of format 1 have none."""
    p_skew_adjusted: float | None = None
    p_negation_skew: float | None = None
    p_negation_skew_adjusted: float | None = None
    posterior_probability: float | None
    posterior_negation: float | None
    family_size: int
    """The number of hypotheses that p was corrected over."""
    deciding: int
    """The index of the comparison that refutes the prediction, or else of its weakest."""
    reasons: tuple[str, ...]
    """Why the verdict is invalid or inconclusive."""
    warnings: tuple[str, ...]
    """Notes, which limit what the verdict is about."""
    by_construction: bool
    comparisons: tuple[ComparisonResult, ...]
    given: tuple[CheckResult, ...] = ()
    hierarchical: tuple[HierarchicalFit, ...] = ()
    clean: tuple[CleanResult, ...] = ()
    accepted: tuple[Acceptable, ...] = ()
    """The flaws that the plan lets pass for it."""
    looks: tuple[LookResult, ...] = ()
    """The looks that it has had, if the plan has any. The p above are then sequential."""
    next_look: int | None = None
    """The seeds of the look that it waits for, while it is undecided and their trials are not there."""

    @property
    def deciding_p(self) -> float:
        """The corrected p with the allowance for skew; for a refuted hypothesis, that of its negation."""
        if self.verdict == "refuted":
            return self.p_negation_skew_adjusted or self.p_negation_adjusted
        return self.p_skew_adjusted or self.p_adjusted


@dataclass(frozen=True, kw_only=True)
class ClassResult:
    """A shown term on the images of one class: its mean over the seeds."""

    label: int
    mean: float
    ci: Interval | None


@dataclass(frozen=True, kw_only=True)
class LayerResult:
    """A drift at one norm layer: its mean over the seeds."""

    name: str
    mean: float
    ci: Interval | None


@dataclass(frozen=True, kw_only=True)
class ShareResult:
    """A term's mean over that of another, `of`. There is none where `whole` cannot be told from zero."""

    of: str
    whole: float
    share: float | None
    ci: Interval | None


@dataclass(frozen=True, kw_only=True)
class BinResult:
    """The images, of all seeds together, whose top probability lies in (`low`, `high`]."""

    low: float
    high: float
    images: int
    confidence: float
    accuracy: float


@dataclass(frozen=True, kw_only=True)
class SeriesResult:
    """One term of a `show` entry: measured, never judged."""

    label: str
    model: str | None
    measure: str | None
    term: str
    member: str | None
    seeds: tuple[int, ...]
    values: tuple[float, ...] = ()
    mean: float | None = None
    ci: Interval | None = None
    ci_examples: Interval | None = None
    """For one network, or a sweep of heads, the interval that also takes in the choice of examples."""
    decided: int | None = None
    """For a difference in a sweep of heads, its sign if that stands the plan's rule among all the heads, and else 0."""
    problem: str | None = None
    warnings: tuple[str, ...] = ()
    classes: tuple[ClassResult, ...] = ()
    """The term class by class, under `by: class`."""
    bins: tuple[BinResult, ...] = ()
    """The bins of a calibration error that hold an image."""
    layers: tuple[LayerResult, ...] = ()
    """A drift, layer by layer."""
    share: ShareResult | None = None
    """The term as a share of another, under `share_of`."""

    @property
    def interval(self) -> Interval | None:
        return self.ci_examples or self.ci


@dataclass(frozen=True, kw_only=True)
class Verdicts:
    format: int = 1
    title: str
    analysis: Analysis
    hypotheses: tuple[HypothesisResult, ...]
    withdrawn: tuple[Withdrawn, ...] = ()
    controls: tuple[ControlResult, ...] = ()
    show: dict[str, tuple[SeriesResult, ...]] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    versions: dict[str, str] = field(default_factory=dict)

    def __getitem__(self, name: str) -> HypothesisResult:
        return {hypothesis.name: hypothesis for hypothesis in self.hypotheses}[name]

    def __iter__(self) -> Iterator[HypothesisResult]:
        return iter(self.hypotheses)

    def __contains__(self, name: object) -> bool:
        return any(name in (hypothesis.name, hypothesis) for hypothesis in self.hypotheses)

    def to_json(self) -> str:
        """Strict JSON: never NaN or Infinity."""
        values = adapter(Verdicts).dump_python(self, mode="json")
        return json.dumps(values, indent=1, ensure_ascii=False, allow_nan=False) + "\n"
