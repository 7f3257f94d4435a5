"""The linear probe: how accurately a linear classifier can predict the class from the penultimate features.

A probe shows whether the features still hold class information that the network's own head no longer uses. It is a
logistic regression or a nearest-class-centre classifier, fitted on one split and scored on a disjoint split.
"""

import warnings

import torch

from hypotest.lab.data.dataset import ProgressCallback
from hypotest.lab.data.splits import SplitView
from hypotest.lab.functions import UserCodeLoader
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.measures.base import MeasureResult, compute_measure, validate_measure
from hypotest.lab.model_context import SPLIT_TEST_SET_REMEDY, CheckFindings, ModelContext
from hypotest.lab.randomness import make_generator
from hypotest.spec.errors import InputError
from hypotest.spec.measures.probe import LinearProbe

MAX_ITERATIONS = 5000


# This module registers the probe's implementations of the generic `compute_measure` and `validate_measure`.
@compute_measure.register
def _compute_probe(
    measure: LinearProbe, intervened_model: IntervenedModel, user_code: UserCodeLoader, on_progress: ProgressCallback
) -> MeasureResult:
    return {"scores": compute_probe_scores(intervened_model, measure, on_progress)}


def select_fit_examples(split_view: SplitView, probe: LinearProbe, seed: int) -> SplitView:
    """Return the images that the probe is fitted on: all of `split_view`, or `probe.per_class` of each class."""
    return (
        split_view.sample_per_class(probe.per_class, make_generator(seed, "probe")) if probe.per_class else split_view
    )


def compute_probe_scores(
    intervened_model: IntervenedModel, probe: LinearProbe, on_progress: ProgressCallback
) -> torch.Tensor:
    """Return 1 for each image that the probe classifies correctly, and 0 for the others.

    All scores are NaN if any feature is not finite or the fit does not converge.
    """
    # `probe.fit` names the split on which the probe is fitted, and `probe.split` the one on which it is scored.
    fit_view = select_fit_examples(intervened_model.view(probe.fit), probe, intervened_model.seed)
    scored_view = intervened_model.view(probe.split)
    fit_features = intervened_model.features(fit_view, on_progress).cpu().double()
    scored_features = intervened_model.features(scored_view, on_progress).cpu().double()
    classify = _predict_logistic if probe.classifier == "logistic" else _predict_nearest_centre
    predictions = None
    if fit_features.isfinite().all() and scored_features.isfinite().all():
        predictions = classify(fit_features, fit_view.labels.cpu(), scored_features)
    if predictions is None:
        return torch.full((len(scored_view),), torch.nan)
    return (predictions == scored_view.labels.cpu()).float()


def _predict_nearest_centre(
    fit_features: torch.Tensor, labels: torch.Tensor, scored_features: torch.Tensor
) -> torch.Tensor | None:
    classes: torch.Tensor = labels.unique()
    centres = torch.stack([fit_features[labels == label].mean(0) for label in classes])
    return classes[torch.cdist(scored_features, centres).argmin(1)]


def _predict_logistic(
    fit_features: torch.Tensor, labels: torch.Tensor, scored_features: torch.Tensor
) -> torch.Tensor | None:
    """Fit a multinomial logistic regression and return its predictions, or None if it does not converge.

    The regression has an L2 penalty (C = 1). Features are standardised first, so a condition that only rescales them
    does not change the effective strength of the penalty.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from threadpoolctl import threadpool_limits

    regression = LogisticRegression(max_iter=MAX_ITERATIONS)
    # The number of BLAS threads is fixed because it affects how sums are rounded.
    with warnings.catch_warnings(), threadpool_limits(torch.get_num_threads(), "blas"):
        warnings.simplefilter("ignore", ConvergenceWarning)  # Convergence is checked through n_iter_ below.
        warnings.filterwarnings("ignore", "The number of unique classes")  # Few images per class are expected.
        pipeline = make_pipeline(StandardScaler(), regression).fit(fit_features.numpy(), labels.numpy())
    return (
        torch.from_numpy(pipeline.predict(scored_features.numpy()))
        if regression.n_iter_.max() < MAX_ITERATIONS
        else None
    )


@validate_measure.register
def _validate_probe(measure: LinearProbe, model_context: ModelContext, name: str) -> CheckFindings:
    """Check that the probe is fitted on at least two classes, and on none of the scored images."""
    fit_view = model_context.view(measure.fit)
    num_shared = fit_view.count_shared_examples(model_context.view(measure.split))
    if num_shared:
        # The remedy's first sentence shows how to divide the test split into two, called "tune" and "held".
        raise InputError(
            f'the probe "{name}" is fitted on {num_shared:,} of the examples that it is scored on.',
            f'{SPLIT_TEST_SET_REMEDY}. Then give the measure "fit: tune" and "split: held".',
            code="probe_split_overlap",
            where=("fit",),
        )
    if len(fit_view.labels.cpu().unique()) < 2:
        raise InputError(
            f'the probe "{name}" is fitted on {model_context.describe_split(measure.fit)}, which has only one class.',
            'Set "fit" to a split with all classes. The split that the probe is scored on may have just one.',
            code="only_one_class",
            where=("fit",),
        )
    return ()
