"""The linear probe: how much of the class a linear map can read from a network's penultimate features."""

import warnings

import torch

from hypotest.lab.data.dataset import Tick
from hypotest.lab.data.splits import View
from hypotest.lab.functions import Code
from hypotest.lab.measures.kind import Outcome, check, measured
from hypotest.lab.randomness import stream
from hypotest.lab.setting import DIVIDE, Findings, Setting
from hypotest.lab.subjects import Subject
from hypotest.spec.errors import InputError
from hypotest.spec.measures.probe import Probe

MOST_ITERATIONS = 5000


@measured.register
def _measured(measure: Probe, subject: Subject, code: Code, tick: Tick) -> Outcome:
    return {"scores": probe_scores(subject, measure, tick)}


def fitted_on(images: View, probe: Probe, seed: int) -> View:
    """The images of the `fit` split that the probe learns from."""
    return images.at_most(probe.per_class, stream(seed, "probe")) if probe.per_class else images


def probe_scores(subject: Subject, probe: Probe, tick: Tick) -> torch.Tensor:
    """The score is 1 for each image that the probe gets right, and else 0.

    All are NaN if features are not finite or the fit fails.
    """
    fit, scored = fitted_on(subject.view(probe.fit), probe, subject.seed), subject.view(probe.split)
    known, new = (subject.features(images, tick).cpu().double() for images in (fit, scored))
    classify = _logistic if probe.classifier == "logistic" else _nearest_centre
    if (
        not (known.isfinite().all() and new.isfinite().all())
        or (found := classify(known, fit.labels.cpu(), new)) is None
    ):
        return torch.full((len(scored),), torch.nan)
    return (found == scored.labels.cpu()).float()


def _nearest_centre(known: torch.Tensor, labels: torch.Tensor, new: torch.Tensor) -> torch.Tensor | None:
    classes: torch.Tensor = labels.unique()
    centres = torch.stack([known[labels == label].mean(0) for label in classes])
    return classes[torch.cdist(new, centres).argmin(1)]


def _logistic(known: torch.Tensor, labels: torch.Tensor, new: torch.Tensor) -> torch.Tensor | None:
    """A multinomial logistic regression with an L2 penalty (C = 1). Features are standardised first, so a condition
    that only rescales them does not change how hard the penalty bites.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from threadpoolctl import threadpool_limits

    regression = LogisticRegression(max_iter=MOST_ITERATIONS)
    with warnings.catch_warnings(), threadpool_limits(torch.get_num_threads(), "blas"):  # as sums depend on them
        warnings.simplefilter("ignore", ConvergenceWarning)  # told by n_iter_ below
        warnings.filterwarnings("ignore", "The number of unique classes")  # few images a class are no mistake here
        model = make_pipeline(StandardScaler(), regression).fit(known.numpy(), labels.numpy())
    return torch.from_numpy(model.predict(new.numpy())) if regression.n_iter_.max() < MOST_ITERATIONS else None


@check.register
def _check(measure: Probe, setting: Setting, name: str) -> Findings:
    fit = setting.view(measure.fit)
    if shared := fit.shared_with(setting.view(measure.split)):
        problem = f'the probe "{name}" is fitted on {shared:,} of the images that it is scored on.'
        raise InputError(problem, f"{DIVIDE}, then write fit: tune, split: held.", where=("fit",))
    if len(fit.labels.cpu().unique()) < 2:
        problem = f'the probe "{name}" is fitted on {setting.named(measure.fit)}, which has one class.'
        raise InputError(problem, "Fit it on all classes. It may be scored on one.", where=("fit",))
    return ()
