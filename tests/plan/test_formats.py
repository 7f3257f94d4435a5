"""A default that has changed leaves the meaning of older plans, and the keys in stores, as they were."""

import pytest

from hypotest.plan.reading.loading import load_plan
from hypotest.plan.schema import Plan, get_type_adapter
from hypotest.spec.options import non_default_fields, to_non_default_dict
from tests.plan.plans import NET, lab, source

SSD = {"method": "ssd", "norm_mode": "train"}
BATCH_SWEEP = {"sweep": {"unlearn.batch": [128, 256]}}


def plan_with_ssd(format, **entry):
    return load_plan(source(lab(models={"bn": NET, "ssd": {"from": "bn", "unlearn": SSD, **entry}})), format)


@pytest.mark.parametrize(("format", "expected"), [(1, (1, "last", 128)), (2, (10_000, "first", 256))])
def test_a_method_has_the_defaults_of_its_format(format, expected):
    method = plan_with_ssd(format).models["ssd"].unlearn
    assert (method.dampen, method.forget_pass, method.batch) == expected


@pytest.mark.parametrize("format", [1, 2, 3])
def test_written_values_are_kept_in_every_format(format):
    models = plan_with_ssd(format, **BATCH_SWEEP).models
    assert [models[f"ssd[{batch}]"].unlearn.batch for batch in (128, 256)] == [128, 256]


def test_store_keys_omit_the_format_1_defaults_and_not_the_current_ones():
    original, current = (non_default_fields(plan_with_ssd(format).models["ssd"].unlearn) for format in (1, 3))
    assert original == SSD
    assert current == SSD | {"batch": 256, "dampen": 10_000, "forget_pass": "first"}


@pytest.mark.parametrize("format", [1, 2, 3])
def test_a_plan_that_is_stored_without_its_defaults_reads_back_the_same(format):
    plan = plan_with_ssd(format, **BATCH_SWEEP)
    assert get_type_adapter(Plan).validate_python(to_non_default_dict(plan)) == plan
