"""Displaying or checking another measure never changes what a hypothesis tests."""

import pytest

from hypotest.plan.predictions.resolution import resolve_design
from hypotest.plan.reading.loading import load_plan
from hypotest.sources.tables.catalog import TableCatalog, inventory_from_plan
from hypotest.spec.errors import InputError
from tests.plan.plans import claim, design, lab, load, refusal, source
from tests.sources.tables.studies import Study

CALIBRATION = {"calibration": {"measure": "ece", "bins": 10}}
TABLE = "model,seed,accuracy,loss\na,0,0.9,0.5\na,1,0.8,0.6\nb,0,0.7,0.3\nb,1,0.5,0.1\n"
COMMANDS = {
    "format": 1,
    "seeds": 3,
    "models": {name: {"command": f"train {name} {{seed}} {{out}}", "results": "{out}/r.json"} for name in "ab"},
    "hypotheses": {"h": claim("a > b")},
}


def show(measure, term="same"):
    return {"figure": {"measure": measure, "terms": [term]}}


def measures_of(resolved):
    return {cell.measure for cell in resolved.hypotheses[0].cells}


def test_a_shown_measure_is_not_the_default():
    assert measures_of(design(lab(show=show("ece")))) == {"accuracy"}
    assert measures_of(design(lab(measures=CALIBRATION, show=show("nll")))) == {"calibration"}
    assert load(COMMANDS | {"show": show("loss", "a")}).hypotheses["h"].measure == ("accuracy",)


def test_a_shown_column_of_a_table_is_not_the_default(tmp_path):
    imported = Study(tmp_path).read(TABLE, top="show: {figure: {measure: loss, terms: [a]}}")
    assert measures_of(imported.design) == {"accuracy"}


@pytest.mark.parametrize(
    "sections",
    [
        {"measures": CALIBRATION, "show": show("calibration")},
        {"measures": CALIBRATION, "show": show("accuracy", "calibration(same)")},
        {"controls": {"calibrated": {"measure": "ece", "predict": "global < 0.2"}}},
    ],
)
def test_the_plan_must_say_whether_the_measure_of_a_figure_or_a_control_is_also_tested(sections):
    assert refusal(lab(**sections)).code == "measure_not_given"
    assert measures_of(design(lab(claim("same < wrong", measure="nll"), **sections))) == {"nll"}


def test_the_question_about_the_measure_lists_the_plans_own_measure():
    assert "calibration, accuracy" in refusal(lab(measures=CALIBRATION, show=show("calibration"))).remedy


def test_a_plan_with_commands_must_say_so_too():
    plan = load(COMMANDS | {"measures": {"loss": {"column": "val_loss"}}, "show": show("loss", "a")})
    with pytest.raises(InputError) as caught:
        resolve_design(plan, TableCatalog(plan, inventory_from_plan(plan)))
    assert caught.value.code == "measure_not_given"


def test_the_only_measure_of_the_hypotheses_is_still_the_default():
    assert measures_of(design(lab(measures=CALIBRATION))) == {"calibration"}
    tested_and_shown = lab(claim("same < wrong", measure="ece"), show={"figure": {"terms": ["same"]}})
    assert load(tested_and_shown).show["figure"].measure == ("ece",)


@pytest.mark.parametrize("format", [1, 2])
def test_an_older_plan_keeps_the_measure_with_which_it_was_locked(format):
    assert load_plan(source(lab(show=show("ece"))), format).hypotheses["h"].measure == ("ece",)
