import re

import pytest

import hypotest
from tests.checks import raises
from tests.sources.networks.studies import CONDITIONS, MODEL, write_plan

SPLITS = {"tune": {"of": "test", "part": [0, 0.5]}, "zeros": {"of": "train", "classes": [0]}}


@pytest.mark.parametrize(
    ("measure", "condition", "entries", "code", "facts"),
    [
        ({"measure": "probe", "fit": "tune"}, {}, {}, "probe_split_overlap", [re.compile(r"\b29\d\b")]),
        ({"measure": "probe", "fit": "zeros"}, {}, {}, "only_one_class", []),
        ({"measure": "ece"}, {"temperature": {"from": "tune"}}, {}, "temperature_split_overlap", ['"m"', "scored"]),
        ({"measure": "nll"}, {"temperature": {"from": "zeros"}}, {}, "temperature_split_overlap", ["trained"]),
        ({"measure": "accuracy", "class": 10}, {}, {}, "unknown_class", ["class 10"]),
        ({"measure": "accuracy"}, {"swap": {"from": "zeros", "images": 500}}, {}, "too_few_swap_images", ["500"]),
        (
            {"measure": "accuracy", "split": "none"},
            {},
            {"splits": {"none": {"of": "zeros", "except": 0}} | SPLITS},
            "empty_split",
            [],
        ),
        (
            {"measure": "accuracy", "class": 1},
            {},
            {"seeds": 1, "analysis": {"unit": "class"}},
            "too_few_units",
            ["class"],
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_splits_that_cannot_serve_are_refused_before_the_lock(tmp_path, measure, condition, entries, code, facts):
    claim = {"null": "No.", "alternative": "Yes.", "measure": "m", "predict": "same < c"}
    sections = {"splits": SPLITS, "measures": {"m": measure}, "conditions": CONDITIONS | {"c": condition}}
    plan = write_plan(tmp_path, **sections | entries, models={"bn": MODEL}, hypotheses={"h": claim})
    with raises(code, *facts) as caught:
        hypotest.run(plan, tmp_path)
    assert caught.value.line > 1
    assert not (tmp_path / "study.lock").exists()


def test_training_on_scored_test_images_is_refused(tmp_path):
    plan = write_plan(tmp_path, splits=SPLITS, models={"bn": MODEL | {"train": {"epochs": 1, "split": "tune"}}})
    with raises("seen_images", '"accuracy"', "accept: [seen_images]"):
        hypotest.check(plan, tmp_path)
