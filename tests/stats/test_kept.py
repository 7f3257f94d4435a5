"""Compiled models and fits that are kept between runs give the draws of fresh ones."""

import subprocess
import sys

import numpy as np
import pytest

from hypotest.stats import mcmc
from hypotest.stats.fit_cache import load_or_sample_fit, use_fit_cache

VALUES = [-1.2, -0.4, 0.0, 0.3, 0.9, 6.0]
ELSEWHERE = f"""
import sys, numpy
sys.modules["pymc"] = None
from hypotest.stats import mcmc
print(mcmc.sample_hierarchy(numpy.array({VALUES}), numpy.ones(6), numpy.full(6, 5))[0]["mean"].sum().hex())
"""


def test_another_process_loads_the_compiled_model_and_draws_the_same():
    means = mcmc.sample_hierarchy(np.array(VALUES), np.ones(6), np.full(6, 5))[0]["mean"]
    done = subprocess.run([sys.executable, "-c", ELSEWHERE], capture_output=True, text=True)
    assert done.stdout.split() == [means.sum().hex()], done.stderr


@pytest.mark.parametrize("damage", [None, b"", b"PK\x03\x04 cut short"])
def test_a_fit_is_sampled_again_only_if_its_data_or_its_file_has_changed(tmp_path, damage):
    sampled = []

    def fit(value):
        return load_or_sample_fit(
            "model", [np.array([value])], lambda: sampled.append(value) or ({"x": np.array([value])}, {"a": 1})
        )

    with use_fit_cache(tmp_path):
        fit(1.0), fit(2.0)
    for file in tmp_path.glob("*.npz") if damage is not None else ():
        file.write_bytes(damage)
    with use_fit_cache(tmp_path):
        assert fit(2.0) == ({"x": 2.0}, {"a": 1})
    assert sampled == [1.0, 2.0] + [2.0] * (damage is not None)
    assert len(list(tmp_path.glob("*.npz"))) == 1
