"""Whatever is typed ends in a design or in a message that can be printed, never in a traceback."""

import copy
import os
from pathlib import Path
from tempfile import TemporaryDirectory

from hypothesis import given, settings
from hypothesis import strategies as st

from hypotest.plan.flaws import find_comparison_flaws
from hypotest.plan.predictions import grammar
from hypotest.registration.changes import diff_plans
from hypotest.spec.errors import InputError
from tests.plan.plans import CONDITIONS, LAB, NET, claim, design, flaws_of, lab, notes_of, table
from tests.registration.ledger import Ledger

with_many_examples = settings(max_examples=int(os.environ.get("HYPOTEST_TEST_EXAMPLES", 150)))

RICH_LAB = lab(
    data={"path": "images", "normalize": {"mean": [0.5], "std": 0.2}},
    models={"bn": NET, "net": {"architecture": "resnet8", "checkpoint": "a.pt", "sweep": {"norm": ["batch", "group"]}}},
    conditions=CONDITIONS
    | {
        "layer": {"swap": "same_class", "sweep": "each_layer", "layers": ["layer1.*"]},
        "blend": {"swap": "sham", "only": "mean", "sweep": {"blend": [0, 0.5]}},
        "a-b": {},
    },
    measures={"fit": {"measure": "accuracy", "split": "train"}},
    controls={"trained": {"model": "net", "measure": "fit", "predict": "global > 0.9"}},
    hypotheses={
        "h": claim(["same < wrong < global", "sum(layer) > 1"], model="bn", measure="accuracy", given="sham > 0.5"),
        "e": claim(
            "blend ~ global", margin=0.1, measure="fit", sweep={"model": "net"}, expect={"effect": 0, "spread": 1}
        ),
    },
    show={"s": {"model": ["bn"], "measure": ["fit", "accuracy"], "terms": ["blend", "`a-b` - same"]}},
    analysis={"unit": "seed", "test": "t", "alpha": 0.05},
)
RICH_TABLE = table(
    claim("mean(ours - base) > 0", measure="accuracy", margin=0.01, given="loss(ours[a]) < 1"),
    table={"path": "r.csv", "where": {"state": ["done"]}, "model": "{method}[{data}]", "repeats": "last"},
    models={"ours": {"sweep": {"data": ["a", "b"]}, "seeds": 3}, "base": {"sweep": {"data": ["a", "b"]}}},
    measures={"accuracy": {"column": "acc", "scale": 0.01, "range": [0, 1]}, "loss": {}},
    controls={"trained": {"measure": "accuracy", "predict": "base > 0.5"}},
    show={"s": {"measure": "loss", "terms": "ours"}},
)
TABLE = """\
format: 1
table: {path: r.csv, where: {state: done}, model: "{method}[{data}]", seed: {seed}}
seeds: [0, 1]
models:
  base: &both {sweep: {data: [a, b]}}
  ours: {<<: *both}
measures:
  accuracy: {column: acc, scale: 1/100, range: [0, 1]}
hypotheses:
  h: {null: No, alternative: Yes, predict: ours > base}
"""


def key_paths(values, where=()):
    items = values.items() if isinstance(values, dict) else enumerate(values) if isinstance(values, list) else ()
    for key, value in items:
        yield (*where, key)
        yield from key_paths(value, (*where, key))


KEYS = sorted({place[-1] for plan in (RICH_LAB, RICH_TABLE) for place in key_paths(plan) if isinstance(place[-1], str)})
words = st.sampled_from([*KEYS, "", "<<", "train.epochs", "data.path", "sweep.x", "example", "class", "\ud800", "1"])
values = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 4) | st.integers() | st.floats() | words | st.text(max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=6,
)
SYNTAX = [
    *"{}[]:,-?#&*!|>'\"%@`\\\t\n ~.0\x00\x85\u2028\ufeff",
    "\n  ",
    ": ",
    "&both ",
    "*both",
    "<<: ",
    "!!set ",
    "\n---\n",
]
SYNTAX += ["%YAML 1.3\n---\n", "%YAML 1.1\n---\n", '"\\U99999999"', "!!binary ", "1e999", "9" * 5000]
NAMES = [
    "same",
    "global",
    "layer",
    "blend",
    "blend[.5]",
    "`a-b`",
    "a-b",
    "net.same",
    "ours",
    "base[a]",
    "0",
    "2",
    "1e99",
]
expressions = st.recursive(
    st.sampled_from(NAMES),
    lambda inner: (
        st.builds("{} {} {}".format, inner, st.sampled_from("+-*/"), inner)
        | st.builds("{}({})".format, st.sampled_from(["", "-", "sum", "mean", "fit", "loss"]), inner)
    ),
    max_leaves=4,
)
predictions = st.one_of(
    st.builds("{}{}{}".format, expressions, st.sampled_from(grammar.RELATIONS), expressions),
    st.lists(st.sampled_from([*NAMES, *"<>~()[]`.,+-*/ e−\n", "!=", "sum"]), max_size=10).map("".join),
    st.text(max_size=20),
)


def check_accepted_or_cleanly_rejected(plan):
    """Require that the plan can be resolved, locked and read back, or else is rejected with a line and a remedy."""
    try:
        result = design(plan)
    except InputError as error:
        assert (error.file, error.line >= 1, bool(error.remedy)) == ("mine.yaml", True, True)
        str(error).encode()
        return
    list(find_comparison_flaws(result))
    flaws_of(result)
    for each in result.hypotheses:
        notes_of(result, each)
    with TemporaryDirectory() as folder:
        ledger = Ledger(Path(folder, "mine.lock")).version(plan, absent=True)
        assert diff_plans(ledger.lock.versions[0].plan, result.plan) == []
        ledger.version(plan) if result.plan.table else ledger.run()
        if not result.plan.table or result.plan.fixes_sample_size:  # Otherwise the author could choose when to stop.
            assert ledger.outcome == (dict.fromkeys(result.plan.hypotheses, "confirmatory"), [])


@st.composite
def with_other_values(draw):
    plan = copy.deepcopy(draw(st.sampled_from([RICH_LAB, RICH_TABLE])))
    for _ in range(draw(st.integers(1, 2))):
        *parent_keys, last = draw(st.sampled_from(list(key_paths(plan))))
        parent = plan
        for key in parent_keys:
            parent = parent[key]
        action = draw(st.sampled_from(["set", "remove", "add", "sweep"] if isinstance(parent, dict) else ["set"]))
        if action == "remove":
            del parent[last]
        elif action == "sweep":
            parent["sweep"] = {last: {draw(words): parent.pop(last), "other": draw(values)}}
        else:
            parent[last if action == "set" else draw(words)] = draw(values)
    return plan


@st.composite
def mistyped(draw):
    text = draw(st.sampled_from([LAB, TABLE]))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + draw(st.sampled_from(["", *SYNTAX])) + text[start + draw(st.integers(0, 8)) :]
    return text


def test_the_unchanged_plans_are_valid():
    for plan in (RICH_LAB, RICH_TABLE, LAB, TABLE):
        assert design(plan).hypotheses
        check_accepted_or_cleanly_rejected(plan)


@with_many_examples
@given(with_other_values())
def test_a_plan_with_other_values(plan):
    check_accepted_or_cleanly_rejected(plan)


@with_many_examples
@given(mistyped())
def test_a_mistyped_plan(text):
    check_accepted_or_cleanly_rejected(text)


@with_many_examples
@given(st.binary(max_size=60) | st.lists(st.sampled_from(SYNTAX)).map("".join) | values.map(lambda value: [value]))
def test_any_file(content):
    check_accepted_or_cleanly_rejected(content)


@with_many_examples
@given(predictions, st.sampled_from([RICH_LAB, RICH_TABLE, table()]), st.sampled_from([0, 0.1]))
def test_any_prediction(text, plan, margin):
    model_and_measure = {"measure": "accuracy"} | ({} if "table" in plan else {"model": "bn"})
    check_accepted_or_cleanly_rejected(plan | {"hypotheses": {"h": claim(text, margin=margin, **model_and_measure)}})


@with_many_examples
@given(predictions)
def test_standard_spacing_is_stable_and_keeps_the_relations(text):
    try:
        relations = grammar.parse_prediction(text).relations
    except InputError:
        return
    tidy = grammar.normalize_spacing(text)
    assert (grammar.normalize_spacing(tidy), grammar.parse_prediction(tidy).relations) == (tidy, relations)


@with_many_examples
@given(
    st.recursive(
        st.sampled_from(["same", "wrong", "sham", "3"]),
        lambda inner: (
            st.builds("{} {} {}".format, inner, st.sampled_from("+-"), inner)
            | st.builds(str.format, st.sampled_from(["({})", "-{}", "2 * {}", "{} / 4", "({}) * -0.5"]), inner)
        ),
        max_leaves=6,
    )
)
def test_arithmetic_agrees_with_pythons(text):
    numbers = {"same": 1.0, "wrong": 32.0, "sham": 1024.0}
    side = design(lab(f"{text} < global")).hypotheses[0].comparisons[0].left
    value = side.constant + sum(weight * numbers[cell.condition] for cell, weight in side.weights.items())
    assert value == eval(text, {}, numbers)
