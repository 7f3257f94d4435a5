"""Run the examples in the docstrings of the public interface."""

import doctest
import inspect

import pytest

import hypotest

PUBLIC = [name for name in hypotest.__all__ if name != "__version__"]

PLAN = """\
format: 1
title: Does the new method beat the baseline?
table: {path: results.csv, model: method, seed: seed}
seeds: 10
hypotheses:
  claim:
    null: The new method is no more accurate than the baseline.
    alternative: The new method is more accurate.
    measure: accuracy
    predict: new > baseline
"""
BASELINE = [0.801, 0.795, 0.812, 0.788, 0.805, 0.799, 0.810, 0.792, 0.803, 0.797]
NEW = [0.832, 0.829, 0.838, 0.821, 0.833, 0.835, 0.839, 0.819, 0.836, 0.826]


def examples_of(name):
    docstring = inspect.getdoc(getattr(hypotest, name))
    return doctest.DocTestParser().get_doctest(docstring, {}, name, None, None)


@pytest.mark.parametrize("name", [name for name in PUBLIC if inspect.isfunction(getattr(hypotest, name))])
def test_each_public_function_has_an_example(name):
    assert examples_of(name).examples


@pytest.mark.parametrize("name", [name for name in PUBLIC if examples_of(name).examples])
def test_the_example_gives_the_output_that_it_shows(name, tmp_path, monkeypatch):
    rows = ["method,seed,accuracy"]
    for method, accuracies in {"baseline": BASELINE, "new": NEW}.items():
        rows += [f"{method},{seed},{accuracy}" for seed, accuracy in enumerate(accuracies)]
    (tmp_path / "results.csv").write_text("\n".join(rows))
    (tmp_path / "plan.yaml").write_text(PLAN)
    monkeypatch.chdir(tmp_path)
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples_of(name)).failed == 0
