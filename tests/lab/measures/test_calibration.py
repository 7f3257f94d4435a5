import math

import numpy as np
import pytest
import torch
from scipy.optimize import minimize_scalar
from sklearn.calibration import calibration_curve

from hypotest.lab.conditions.temperature import MAX_TEMPERATURE, fit_temperature
from hypotest.lab.measures import ece
from hypotest.lab.measures.ece import compute_calibration_error


def reliability(outputs, labels, bins):
    return ece.compute_reliability_bins(outputs, labels, bins, torch.arange(len(labels)) % 7).sum(0)


def sample(sharpening, count=2000):
    """Labels drawn from the softmax of some logits, and those logits times `sharpening`."""
    generator = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(count, 5, generator=generator)
    return sharpening * logits, torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0]


def test_the_temperature_of_a_two_class_closed_form():
    # Right in 3 of 4 cases with a gap of 5: sigmoid(5 / T) = 3/4.
    outputs = torch.tensor([[5.0, 0.0]] * 4)
    assert fit_temperature(outputs, torch.tensor([0, 0, 0, 1])) == pytest.approx(5 / math.log(3))


@pytest.mark.parametrize("sharpening", [0.05, 1, 40])
def test_the_temperature_is_scipys_minimum_and_undoes_a_sharpening(sharpening):
    outputs, labels = sample(sharpening)
    best = minimize_scalar(lambda x: float(torch.nn.functional.cross_entropy(outputs.double() / math.exp(x), labels)))
    assert fit_temperature(outputs, labels) == pytest.approx(math.exp(best.x), rel=1e-5)
    assert fit_temperature(outputs, labels) == pytest.approx(sharpening, rel=0.1)


def test_outputs_worse_than_guessing_become_uniform_and_are_not_turned_round():
    assert fit_temperature(*sample(-1)) == pytest.approx(MAX_TEMPERATURE)


@pytest.mark.parametrize("bins", [1, 4, 15])
def test_the_bins_are_scikit_learns(bins):
    outputs, labels = sample(3)
    confidence, predicted = outputs.double().softmax(1).max(1)
    accuracies, confidences = calibration_curve(
        (predicted == labels).numpy(), confidence.numpy(), n_bins=bins, strategy="uniform"
    )
    counts = np.histogram(confidence, bins, (0, 1))[0]
    expected = np.average(np.abs(accuracies - confidences), weights=counts[counts > 0])
    assert float(compute_calibration_error(reliability(outputs, labels, bins))) == pytest.approx(expected)


def test_a_confidence_on_an_edge_belongs_to_the_lower_bin_and_certainty_to_the_last():
    table = reliability(torch.tensor([[0.0, 0.0], [900.0, 0.0]]), torch.tensor([0, 1]), 2)
    assert table.tolist() == [[1, 0.5, 1], [1, 1, 0]]
    assert compute_calibration_error(table) == 0.75


def test_one_output_that_is_not_finite_voids_the_value():
    outputs, labels = sample(1, 10)
    outputs[3, 1] = torch.inf
    assert math.isnan(fit_temperature(outputs, labels))
    assert compute_calibration_error(reliability(outputs, labels, 15)).isnan()


def test_outputs_without_an_error_have_no_best_temperature():
    outputs, _ = sample(1)
    assert math.isnan(fit_temperature(outputs, outputs.argmax(1)))
