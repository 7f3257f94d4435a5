"""The JSON Schema, `hypotest list` and the plan reference, which share one source."""

import json
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML
from typer.testing import CliRunner

import hypotest
from hypotest.cli.commands import app
from hypotest.plan.json_schema import build_plan_schema
from hypotest.plan.reference import build_reference_topics

ROOT = Path(__file__).parents[2]
VALIDATOR = jsonschema.Draft7Validator(build_plan_schema())
PLANS = sorted([*ROOT.glob("preregistrations/*.yaml"), *ROOT.glob("hypotest/templates/*.yaml")])


def schema_errors(text):
    """An editor reads a plan as ordinary YAML, and turns its keys into text."""
    return [error.message for error in VALIDATOR.iter_errors(json.loads(json.dumps(YAML(typ="safe").load(text))))]


@pytest.mark.parametrize("plan", PLANS, ids=lambda plan: plan.stem)
def test_the_schema_accepts_every_shipped_plan(plan):
    assert schema_errors(plan.read_text("utf-8")) == []


def test_the_schema_accepts_the_reference_plans(reference_data):
    plans = [*reference_data.glob("plans/*.yaml"), reference_data / "plans/sketches/robustness.yaml"]
    assert [schema_errors(plan.read_text("utf-8")) for plan in plans] == [[]] * 4


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("resnet8", "resnet9"),
        ("epochs: 8", "epoch: 8"),
        ("epochs: 8", "epochs: 0"),
        ("swap: sham", "swap: shame"),
        ("measure: probe, fit", "measure: ece, fit"),
        ("margin: 0.03", "margin: 3%"),
        ("examples: sampled", "examples: new"),
        ("hypotheses:", "hypothesis:"),
    ],
)
def test_the_schema_marks_mistakes(right, wrong):
    assert schema_errors((ROOT / "hypotest/templates/swaps.yaml").read_text("utf-8").replace(right, wrong))


def test_a_new_plan_points_to_a_schema_with_help_for_every_key(tmp_path):
    plan = hypotest.new(tmp_path / "mine.yaml")
    named = plan.read_text("utf-8").splitlines()[0].removeprefix("# yaml-language-server: $schema=")
    described = []
    schema = json.loads(
        (tmp_path / named).read_text(),
        object_hook=lambda part: described.extend(part.get("properties", {}).values()) or part,
    )
    jsonschema.Draft7Validator.check_schema(schema)
    assert len(described) > 200 and all(key["description"] for key in described)
    assert json.loads(CliRunner().invoke(app, ["schema"]).output) == schema


def test_the_list_has_each_name_with_its_options():
    def listed(*arguments):
        result = CliRunner().invoke(app, ["list", *arguments])
        return result.exit_code, " ".join(result.output.split())

    status, everything = listed()
    assert status == 0 and all(f" {name} " in everything for name in ("vgg16", "corruption", "membership_tpr", "salun"))
    assert (
        "fraction: The fraction of the weights that may change. [number (above 0, at most 1); default 0.5]"
        in everything
    )
    assert "perturbation:" in listed("ligs")[1] and "bins:" not in listed("ligs")[1]
    assert "severity:" in listed("contrast")[1] and "train.epochs:" in listed("models")[1]
    assert listed("slaun") == (2, listed("slaun")[1]) and 'Did you mean "salun"?' in listed("slaun")[1]


def test_every_item_is_explained():
    items = [item for topic_items in build_reference_topics().values() for item in topic_items]
    assert all(item.description and "(*" not in item.description for item in items if item.name)
