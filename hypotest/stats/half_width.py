"""How far the truth may lie from an estimate, when several parts make up its uncertainty.

    half-width(level) = sqrt(sum over the parts of (critical value at that level * standard error)^2)

A link's p is the level at which this reaches its boundary. With one part, that is the t test.
"""

import functools
import math
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special
from scipy.optimize import elementwise

from hypotest.stats.differences import LARGEST_T, Flags, Floats
from hypotest.stats.frequentist import Tail, critical_t, t_test
from hypotest.stats.samples import Sample
from hypotest.stats.skew import CriticalValues, allowance

_EXACT = (-8.0, 37.0), 1e-9
"""The normal scores between which p is sought, which is from 1 to 10^-299, and their tolerance."""
_ROUGH = (0.0, 10.0), 5e-3
"""The same for a simulation, in which a p above one half is as good as another."""


class _Term(NamedTuple):
    errors: Floats
    df: Floats
    skew: CriticalValues | None
    is_rough: bool

    def width(self, levels: Floats, studies: NDArray[np.intp]) -> Floats:
        t = (_rough_critical_t if self.is_rough else critical_t)(levels, self.df[studies])
        if self.skew:
            t = CriticalValues(*(values[studies] for values in self.skew)).widened(t)
        return t * self.errors[studies]


def _rough_critical_t(levels: Floats, df: Floats | float) -> Floats:
    """Student's critical values to four digits, for one df, at a fraction of their cost."""
    return np.asarray(np.sinh(np.interp(-special.ndtri(levels), *_listed_t(float(np.ravel(df)[0])))))


@functools.lru_cache(256)
def _listed_t(df: float) -> tuple[Floats, Floats]:
    scores = np.linspace(*_ROUGH[0], 201)
    return scores, np.arcsinh(critical_t(special.ndtr(-scores), df))


class HalfWidth:
    """The half-width for the claim that the mean lies above (`side` 1) or below (-1) a boundary.

    With a `skew` other than 0, each part has its allowance, and examples too rare to have shown are one more part.
    """

    def __init__(self, sample: Sample, side: int = 1, skew: Literal["auto"] | float = 0) -> None:
        self._shape, self._rare = sample.means.shape, sample.rare if skew else None
        self._search = _ROUGH if sample.is_simulated else _EXACT
        unit = self._flat(sample.errors + (self._rare.step / self._rare.examples if self._rare else 0))
        self._unit = np.where(unit > 0, unit, 1.0)
        self._terms = [
            _Term(
                self._flat(part.errors) / self._unit,
                self._flat(part.units - 1 if skew else part.df),
                CriticalValues.of(part.units, allowance(part.units, self._flat(-side * part.skewness), skew))
                if skew
                else None,
                sample.is_simulated and np.ndim(part.df) == 0,
            )
            for part in sample.parts
            if part.errors.any()
        ]

    def at(self, level: float) -> Floats:
        studies = np.arange(len(self._unit))
        return np.reshape(self._scaled(np.full(len(studies), level), studies) * self._unit, self._shape)

    def reaching(self, distances: Floats, wanted: Flags) -> Tail:
        """The levels at which the half-width is `distances`. They are of no use in studies that are not `wanted`."""
        with np.errstate(over="ignore"):
            scaled = np.clip(self._flat(distances) / self._unit, -LARGEST_T, LARGEST_T)
        if len(self._terms) == 1 and not self._rare:
            (term,) = self._terms
            p, log10_p = t_test(term.skew.narrowed(scaled) if term.skew else scaled, term.df)
        else:
            scores, studies = np.full(len(scaled), self._search[0][0]), np.flatnonzero(wanted)
            if len(studies):
                scores[studies] = self._normal_scores(np.arcsinh(scaled[studies]), studies)
            p, log10_p = special.ndtr(-scores), special.log_ndtr(-scores) / math.log(10)
        return Tail(p.reshape(self._shape), log10_p.reshape(self._shape))

    def _normal_scores(self, targets: Floats, studies: NDArray[np.intp]) -> Floats:
        def excess(scores: Floats, targets: Floats, studies: NDArray[np.intp]) -> Floats:
            return np.arcsinh(self._scaled(special.ndtr(-scores), studies.astype(np.intp))) - targets

        (low, high), tolerance = self._search
        found = elementwise.find_root(excess, (low, high), args=(targets, studies), tolerances={"xatol": tolerance})
        return np.where(found.success, found.x, np.where(found.f_bracket[1] < 0, high, low))

    def _scaled(self, levels: Floats, studies: NDArray[np.intp]) -> Floats:
        """Above a level of one half, critical values are negative. Their squares then count as negative too."""
        widths = [term.width(levels, studies) for term in self._terms]
        if self._rare:  # examples of a kind that has this share are all absent with the probability `levels`
            widths.append(-np.expm1(np.log(levels) / self._rare.examples) * self._rare.step / self._unit[studies])
        total = sum((width * np.abs(width) for width in widths), np.zeros(len(studies)))
        signed: Floats = np.sign(total) * np.sqrt(np.abs(total))
        return signed

    def _flat(self, values: Floats | float) -> Floats:
        return np.broadcast_to(values, self._shape).astype(np.float64).ravel()
