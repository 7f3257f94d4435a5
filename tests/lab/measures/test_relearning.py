"""The speed of relearning and the nearest class centre, against plain implementations."""

import numpy as np
import pytest
import torch
from sklearn.neighbors import NearestCentroid
from torch.nn import functional

import hypotest
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.measures import take_measure
from hypotest.spec.measures.probe import LinearProbe
from hypotest.spec.measures.relearning import Relearning
from tests.checks import raises
from tests.lab import plain
from tests.lab.toys import inputs_of, network_of, toy_data, toy_module
from tests.sources.networks import studies
from tests.study.results import claim

DATA = toy_data()


@pytest.mark.parametrize("mode", ["train", "eval"])
def test_relearning_is_the_area_under_the_curve_of_a_plain_loop(mode):
    module, curve = toy_module().eval(), []
    optimizer = torch.optim.SGD(module.parameters(), 0.2, momentum=0.9)
    inputs, labels = inputs_of(DATA.train), DATA.train.labels
    for _ in range(8):
        curve.append(float((module.eval()(inputs).argmax(1) == labels).float().mean()))
        for layer in plain.norm_layers(module).values():
            layer.train(mode == "train")
        optimizer.zero_grad()
        functional.cross_entropy(module(inputs), labels).backward()
        optimizer.step()
    intervened_model = IntervenedModel(network_of(toy_module()), DATA, 0)
    measure = Relearning(measure="relearning", split="train", images=100, steps=7, every=3, lr=0.2, norm_mode=mode)
    expected = np.trapezoid([curve[step] for step in (0, 3, 6, 7)], [0, 3, 6, 7]) / 7
    assert (
        float(take_measure(intervened_model, measure, None)["scores"].mean()) == pytest.approx(expected)
        and curve[-1] > curve[0]
    )
    torch.testing.assert_close(intervened_model.network.module.state_dict(), toy_module().state_dict())


@pytest.mark.filterwarnings("ignore:self.within_class_std_dev_")
def test_the_nearest_centre_agrees_with_scikit_learn():
    module = toy_module().eval()
    known, new = (module[:-1](inputs_of(split)).detach().numpy() for split in (DATA.train, DATA.splits["test"]))
    expected = NearestCentroid().fit(known, DATA.train.labels).predict(new) == DATA.splits["test"].labels.numpy()
    actual = take_measure(
        IntervenedModel(network_of(module), DATA, 0), LinearProbe(measure="probe", classifier="nearest_centre"), None
    )
    assert actual["scores"].tolist() == expected.tolist()


def test_relearning_starts_from_a_conditions_statistics_and_needs_one_network(tmp_path):
    conditions = {"global": {}, "recal": {"swap": {"from": "train", "images": 20, "augment": "crop"}}}
    measures = {"still": {"measure": "relearning", "steps": 1, "lr": 1e-12, "norm_mode": "eval"}}
    show = {"all": {"measure": ["accuracy", "still"], "terms": ["global", "recal"]}}
    trials = studies.run(tmp_path, conditions=conditions, measures=measures, show=show)
    values = trials.pivot("measure", index=["seed", "condition"], values="value")
    assert values["still"].to_list() == pytest.approx(values["accuracy"].to_list()) and values["still"].n_unique() > 2
    hypotheses = {"h": claim("same < global", measure="still")}
    with raises("measure_needs_one_network", '"still"', '"same"'):
        hypotest.check(studies.write_plan(tmp_path / "other", measures=measures, hypotheses=hypotheses))
