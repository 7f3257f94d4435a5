import pytest

import hypotest
from tests.sources.networks.studies import CONDITIONS, MODEL, write_plan

SPLITS = {"tune": {"of": "test", "part": [0, 0.5]}, "zeros": {"of": "train", "classes": [0]}}


@pytest.mark.parametrize(
    ("measure", "condition", "entries", "words"),
    [
        ({"measure": "probe", "fit": "tune"}, {}, {}, "fitted on 29. of the images that it is scored on"),
        ({"measure": "probe", "fit": "zeros"}, {}, {}, "has one class"),
        ({"measure": "ece"}, {"temperature": {"from": "tune"}}, {}, 'that "m" is scored on'),
        ({"measure": "nll"}, {"temperature": {"from": "zeros"}}, {}, "is trained on"),
        ({"measure": "accuracy", "class": 10}, {}, {}, "names class 10"),
        ({"measure": "accuracy"}, {"swap": {"from": "zeros", "images": 500}}, {}, "needs 500 images"),
        (
            {"measure": "accuracy", "split": "none"},
            {},
            {"splits": {"none": {"of": "zeros", "except": 0}} | SPLITS},
            "has no images",
        ),
        ({"measure": "accuracy", "class": 1}, {}, {"seeds": 1, "analysis": {"unit": "class"}}, "scored on one class"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_splits_that_cannot_serve_are_refused_before_the_lock(tmp_path, measure, condition, entries, words):
    claim = {"null": "No.", "alternative": "Yes.", "measure": "m", "predict": "same < c"}
    sections = {"splits": SPLITS, "measures": {"m": measure}, "conditions": CONDITIONS | {"c": condition}}
    plan = write_plan(tmp_path, **sections | entries, models={"bn": MODEL}, hypotheses={"h": claim})
    with pytest.raises(hypotest.InputError, match=words) as caught:
        hypotest.run(plan, tmp_path)
    assert caught.value.line > 1
    assert not (tmp_path / "study.lock").exists()


def test_training_on_scored_test_images_is_refused(tmp_path):
    plan = write_plan(tmp_path, splits=SPLITS, models={"bn": MODEL | {"train": {"epochs": 1, "split": "tune"}}})
    with pytest.raises(hypotest.InputError, match=r'(?s)of the test images that "accuracy" is scored on.*seen_images'):
        hypotest.check(plan, tmp_path)
