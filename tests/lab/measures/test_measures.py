import math

import pytest
import torch
from scipy.special import softmax
from sklearn.metrics import log_loss
from torch import nn

from hypotest.lab.data.splits import select_split
from hypotest.lab.functions import UserCodeLoader
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.measures import get_trial_value, take_measure
from hypotest.lab.measures.probe import select_fit_examples
from hypotest.lab.measures.score import compute_scores
from hypotest.spec.conditions import ComposedCondition
from hypotest.spec.conditions.shuffle import Shuffle
from hypotest.spec.conditions.swap import Swap
from hypotest.spec.measures import BUILT_IN_MEASURES
from hypotest.spec.measures.class_offset import ClassOffset
from hypotest.spec.measures.custom import CustomMeasure
from hypotest.spec.measures.probe import LinearProbe
from hypotest.spec.measures.score import OutputScore
from tests.checks import raises
from tests.lab.toys import CLASS_MEASURES, inputs_of, network_of, toy_data, toy_module, under


@pytest.mark.parametrize("split", ["train", "test"])
def test_accuracy_scores_each_image_of_its_split(split):
    module, data = toy_module().eval(), toy_data()
    expected = module(inputs_of(data.splits[split])).argmax(1) == data.splits[split].labels
    assert 0 < expected.sum() < len(expected)
    actual = compute_scores(IntervenedModel(network_of(module), data, 0), OutputScore(measure="accuracy", split=split))
    assert actual.tolist() == expected.tolist()


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_only_images_with_outputs_that_are_not_finite_score_nan(value):
    data = toy_data()
    # Pixels below the threshold become `value`, and are the outputs.
    network = network_of(nn.Sequential(nn.Flatten(), nn.Threshold(-2.0, value)))
    expected = (inputs_of(data.train) <= -2).flatten(1).any(1)
    assert 0 < expected.sum() < len(expected)
    assert torch.equal(
        compute_scores(IntervenedModel(network, data, 0), OutputScore(measure="accuracy", split="train")).isnan(),
        expected,
    )


def value(intervened_model, measure, code=None):
    return get_trial_value(take_measure(intervened_model, measure, code))


def test_confidence_and_nll_are_about_the_true_class():
    module, data = toy_module().eval(), toy_data()
    intervened_model, test = IntervenedModel(network_of(module), data, 0), data.splits["test"]
    probabilities = softmax(module(inputs_of(test)).detach().double().numpy(), axis=1)
    assert value(intervened_model, BUILT_IN_MEASURES["confidence"]) == pytest.approx(
        probabilities[range(61), test.labels].mean()
    )
    assert value(intervened_model, BUILT_IN_MEASURES["nll"]) == pytest.approx(
        log_loss(test.labels, probabilities, labels=range(6))
    )


@pytest.mark.parametrize("measure", CLASS_MEASURES.values(), ids=CLASS_MEASURES)
def test_a_diverged_network_has_no_value(measure):
    module = toy_module()
    module[0].bias.data[0] = torch.nan
    assert math.isnan(value(IntervenedModel(network_of(module), toy_data(), 0), measure))


def plain_probe(known, labels, new):
    """Minimises the summed cross-entropy plus half the squared weights, on standardised features."""
    spread, mean = torch.std_mean(known, 0, correction=0)
    classes, targets = labels.unique(return_inverse=True)
    linear = nn.Linear(known.shape[1], len(classes)).double()
    optimizer = torch.optim.LBFGS(linear.parameters(), max_iter=500, line_search_fn="strong_wolfe")

    def loss():
        optimizer.zero_grad()
        total = nn.functional.cross_entropy(linear((known - mean) / spread), targets, reduction="sum")
        (total := total + linear.weight.square().sum() / 2).backward()
        return total.detach()

    optimizer.step(loss)
    return classes[linear((new - mean) / spread).argmax(1)]


def test_the_probe_is_a_logistic_regression_on_the_last_layers_input():
    module, data = toy_module().eval(), toy_data()
    known, new = (module[:-1](inputs_of(split)).detach().double() for split in (data.train, data.splits["test"]))
    expected = plain_probe(known, data.train.labels, new) == data.splits["test"].labels
    assert 20 < expected.sum() < 61
    assert (
        take_measure(IntervenedModel(network_of(module), data, 0), BUILT_IN_MEASURES["probe"], None)["scores"].tolist()
        == expected.tolist()
    )


def test_a_probe_reads_the_label_from_a_swap_though_the_images_are_shuffled():
    # Two classes of different brightness. Centred by the label's mean, an image is at 0 if it is of that class, and
    # else on the side that tells its label. So a probe gets half of them right, and guesses the others: 75%.
    data = toy_data(sizes={0: 300, 5: 300})
    network = network_of(nn.Sequential(nn.BatchNorm2d(3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 6)))
    shuffled = Shuffle(shuffle="images")
    leak = ComposedCondition(steps=(shuffled, Swap(swap="same_class", only="mean")))
    assert value(under(shuffled, network, data), BUILT_IN_MEASURES["probe"]) == pytest.approx(0.5, abs=0.06)
    assert value(under(leak, network, data), BUILT_IN_MEASURES["probe"]) == pytest.approx(0.75, abs=0.06)


def test_a_probe_may_learn_from_a_few_images_a_class():
    images, probe = select_split(toy_data(), "train"), LinearProbe(measure="probe", per_class=10)
    assert select_fit_examples(images, probe, 0).labels.bincount().tolist() == [10, 9, 10, 0, 10, 10]
    assert not torch.equal(select_fit_examples(images, probe, 0).ids, select_fit_examples(images, probe, 1).ids)


@pytest.mark.parametrize("layer", [1, 5, 9])
def test_the_class_offset_is_read_off_the_norm_layers_output(layer):
    module, data = toy_module().eval(), toy_data()
    outputs, norm = module[: layer + 1](inputs_of(data.train)).detach(), module[layer]
    levels = (outputs.reshape(61, norm.num_features, -1).mean(2) - norm.bias) / norm.weight
    means = torch.stack([levels[data.train.labels == label].mean(0) for label in data.classes]).detach()
    measure = ClassOffset(measure="class_offset", layer=str(layer), split="train")
    assert value(IntervenedModel(network_of(module), data, 0), measure) == pytest.approx(
        float(means.square().mean().sqrt()), 1e-4
    )


def test_a_classs_own_statistics_centre_it_and_anothers_only_move_it():
    network, data, measure = network_of(toy_module()), toy_data(), ClassOffset(measure="class_offset", split="train")
    assert value(under(Swap(swap="same_class", batch=4), network, data), measure) < 1e-6
    assert value(under(Swap(swap="wrong_class"), network, data), measure) > 0.5


OWN = """
def top(outputs, labels, k):
    return (outputs.topk(k).indices == labels[:, None]).any(1).numpy()
def sizes(images, features):
    return float(images.mean()) + features.shape[1]
def vandal(outputs, labels):
    return outputs.zero_().sum() + labels.zero_().sum()
def by_class(outputs):
    return outputs.mean(0)
def silent(outputs):
    pass
def positional(logits, targets):
    return 0
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    intervened_model = IntervenedModel(network_of(toy_module()), toy_data(), 0)
    return intervened_model, lambda name, **more: take_measure(
        intervened_model, CustomMeasure(measure=f"own.py:{name}", **more), UserCodeLoader(tmp_path.joinpath)
    )


def test_an_own_measure_gets_what_it_names_and_copies_of_it(own):
    intervened_model, measured = own
    before = compute_scores(intervened_model, BUILT_IN_MEASURES["accuracy"])
    assert measured("vandal") == {"value": 0}
    assert measured("top", options={"k": 1})["scores"].tolist() == before.tolist()
    assert get_trial_value(measured("sizes")) == pytest.approx(
        intervened_model.data.splits["test"].stored_inputs.double().mean() / 255 + 7
    )


@pytest.mark.parametrize(
    ("name", "options", "code", "facts"),
    [
        ("by_class", {}, "invalid_measure_result", ["(6,)"]),
        ("silent", {}, "invalid_measure_result", ["NoneType"]),
        ("positional", {}, "function_signature_mismatch", ["outputs, labels, features, images"]),
        ("top", {"options": {"k": 99}}, "user_code_failed", ["own.py:3"]),
        ("sizes", {"range": (0, 1)}, "measure_out_of_range", []),
    ],
)
def test_an_own_measure_that_goes_wrong_is_told_how(own, name, options, code, facts):
    with raises(code, *facts):
        own[1](name, **options)
