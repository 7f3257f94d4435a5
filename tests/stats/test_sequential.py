import numpy as np
import pytest
from scipy import stats

from hypotest.stats.sequential import AlphaSpending

# Jennison and Turnbull (2000), tables 2.1 and 2.3: equally spaced looks, at a two-sided 5%.
PUBLISHED = {
    "pocock": {2: 2.178, 3: 2.289, 4: 2.361, 5: 2.413, 10: 2.555, 20: 2.672},
    "obrien_fleming": {2: 1.977, 3: 2.004, 4: 2.024, 5: 2.040, 10: 2.087, 20: 2.126},
}


@pytest.mark.parametrize(("method", "count", "z"), [(m, *row) for m in PUBLISHED for row in PUBLISHED[m].items()])
def test_the_published_boundaries(method, count, z):
    spending = AlphaSpending(tuple(range(3, 3 * count + 1, 3)), method)
    first = z if method == "pocock" else z * count**0.5
    assert stats.norm.isf(spending.nominal_level(3 * count, 0.025)) == pytest.approx(z, abs=6e-4)
    assert stats.norm.isf(spending.nominal_level(3, 0.025)) == pytest.approx(first, rel=3e-4)


@pytest.mark.parametrize("looks", [(5, 10, 20), (2, 99, 100), (4, 400)])
@pytest.mark.parametrize("p", [0.002, 0.0218, 0.4])
def test_the_sequential_p_is_the_chance_that_some_look_gets_so_small_a_p(looks, p):
    correlations = np.sqrt(np.minimum.outer(looks, looks) / np.maximum.outer(looks, looks))
    chance = 1 - stats.multivariate_normal(cov=correlations, seed=0).cdf([stats.norm.isf(p)] * len(looks))
    spending = AlphaSpending(looks, "pocock")
    assert spending.sequential_p(looks[0], np.array(p)) == pytest.approx(chance, abs=3e-5)
    assert spending.nominal_level(looks[1], float(spending.sequential_p(looks[1], np.array(p)))) == pytest.approx(p)


def test_the_ends_of_p():
    found = AlphaSpending((5, 10, 20), "pocock").sequential_p(10, np.array([0, 1e-200, 1]))
    assert found == pytest.approx([0, 3e-200, 1], rel=1e-3, abs=0)
