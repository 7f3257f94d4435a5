"""Compiled models and fits that are kept between runs give the draws of fresh ones."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from hypotest.stats import mcmc
from hypotest.stats.fit_cache import load_or_sample_fit, use_fit_cache

VALUES = [-1.2, -0.4, 0.0, 0.3, 0.9, 6.0]
ELSEWHERE = f"""
import sys, numpy
sys.modules["pymc"] = None
from hypotest.stats import mcmc
print(mcmc.sample_student_t(numpy.array({VALUES}))[0].sum().hex())
print(mcmc.sample_hierarchy(numpy.array({VALUES}), numpy.ones(6), numpy.full(6, 5))[0]["mean"].sum().hex())
"""


def test_another_process_loads_the_compiled_models_and_draws_the_same():
    draws = mcmc.sample_student_t(np.array(VALUES))[0]
    means = mcmc.sample_hierarchy(np.array(VALUES), np.ones(6), np.full(6, 5))[0]["mean"]
    done = subprocess.run([sys.executable, "-c", ELSEWHERE], capture_output=True, text=True)
    assert done.stdout.split() == [draws.sum().hex(), means.sum().hex()], done.stderr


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


def test_the_density_without_gamma_functions_is_scipys():
    t, df = np.array([[-40.0], [0], [0.7], [1e6]]), np.geomspace(1, 1e4, 30)
    np.testing.assert_allclose(mcmc.student_t_log_density(t, df, np.log), stats.t.logpdf(t, df), rtol=1e-11, atol=1e-9)
