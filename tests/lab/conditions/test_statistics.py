import pytest
import torch
from torch import nn
from torch.testing import assert_close

from hypotest.lab.conditions.statistics import draw_training_samples, estimate_sample_statistics
from hypotest.spec.conditions.statistics import StatisticsRequest
from tests.lab import plain
from tests.lab.toys import CLASS_SIZES, inputs_of, network_of, toy_data, toy_module


@pytest.mark.parametrize("batch", [7, 29, 256])
@pytest.mark.parametrize("estimator", ["pooled", "ema"])
def test_estimators_agree_with_train_mode_batch_norm(estimator, batch):
    module, data = toy_module(), toy_data()
    sample = data.train.labels.argsort()  # unequal batches with unlike means, where a mean of variances goes wrong
    row = estimate_sample_statistics(network_of(module), data.train, sample, StatisticsRequest(False, estimator, batch))
    expected = {}
    for name, pair in plain.statistics(module, inputs_of(data.train)[sample], estimator, batch).items():
        expected[f"{name}.running_mean"], expected[f"{name}.running_var"] = pair
    assert_close(row, expected)


@pytest.mark.parametrize(
    ("estimator", "expected"),
    [
        ("pooled", lambda values: (values.mean(0), values.var(0))),
        # One value has no variance, so that batch is left out: one step of 0.1 from 0 and 1.
        ("ema", lambda values: (0.1 * values[:60].mean(0), 0.9 + 0.1 * values[:60].var(0))),
    ],
)
def test_a_last_batch_of_one_value(estimator, expected):
    data, network = toy_data(), network_of(nn.Sequential(nn.Flatten(), nn.BatchNorm1d(108)))
    row = estimate_sample_statistics(network, data.train, torch.arange(61), StatisticsRequest(False, estimator, 60))
    assert_close((row["1.running_mean"], row["1.running_var"]), expected(inputs_of(data.train).flatten(1)))


def test_a_class_sample_is_all_of_its_training_images_shuffled():
    data = toy_data()
    for label, sample, other in zip(
        CLASS_SIZES, draw_training_samples(data, True, 0), draw_training_samples(data, True, 1), strict=True
    ):
        assert sorted(sample.tolist()) == [i for i, own in enumerate(data.train.labels) if own == label]
        assert sorted(sample.tolist()) != sample.tolist() != other.tolist()


def test_the_sham_sample_is_as_large_as_a_class_and_blind_to_labels():
    data = toy_data()
    (sample,) = draw_training_samples(data, False, 0)
    assert len(set(sample.tolist())) == len(sample) == 61 // 5
    assert not torch.equal(sample, draw_training_samples(data, False, 1)[0])
    data.train.labels.copy_(data.train.labels.sort().values)
    assert torch.equal(sample, draw_training_samples(data, False, 0)[0])
