import pytest

from hypotest.reporting import numbers


@pytest.mark.parametrize(
    ("p", "printed"),
    [
        (0.0499, "0.0499"),
        (0.05001, "0.05001"),
        (0.05, "0.05"),
        (0.2345, "0.23"),
        (1.7716e-20, "1.8 × 10⁻²⁰"),
        (0.9999, "> 0.99"),
    ],
)
def test_a_p_is_never_rounded_across_alpha(p, printed):
    assert numbers.format_p_value(p, 0.05) == printed


@pytest.mark.parametrize(("value", "printed"), [(0.94996, "0.94996"), (0.9999, "> 0.999"), (1e-9, "< 0.001")])
def test_a_probability_is_never_rounded_across_its_threshold(value, printed):
    assert numbers.format_probability(value, 0.95) == printed


@pytest.mark.parametrize(
    ("log10", "printed"), [(613.436092, "2.7 × 10⁶¹³"), (-617.316377, "4.8 × 10⁻⁶¹⁸"), (8.9999, "1.0 × 10⁹"), (1, "10")]
)
def test_numbers_beyond_the_range_of_floats(log10, printed):
    assert numbers.format_from_log10(log10) == printed


@pytest.mark.parametrize(
    ("mean", "ci", "printed"),
    [
        (-0.61824, (-0.65401, -0.58247), "−0.618 [−0.654, −0.582]"),
        (-0.0001, (-0.3, 0.2998), "0.00 [−0.30, 0.30]"),
        (0.3, (0.3, 0.3), "0.3000"),
        (2e-13, (2e-13, 2e-13), "2e−13"),
        (2.00321e9, (2.00111e9, 2.00531e9), "2.0032e+09 [2.0011e+09, 2.0053e+09]"),
    ],
)
def test_an_estimate_has_the_digits_that_its_interval_bears(mean, ci, printed):
    assert numbers.format_with_interval(mean, ci) == printed
