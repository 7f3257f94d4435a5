"""The status and the Holm family of a plan whose trials come from an outside table."""

import math

import pytest

from tests.plan.plans import claim, table

KEPT = ({"h": "confirmatory"}, [])
ALTERED = ({"h": "exploratory"}, [("h", "altered")])

H = claim("ours > base", margin=0.01)
TRAINED = {"trained": {"predict": "base > 0.4"}}
FILE = {"path": "results.csv", "where": {"state": ["finished", "done"]}}


def study(hypothesis=H, **sections):
    return table(hypothesis, **{"controls": TRAINED, "table": FILE} | sections)


def families(*datasets, hypothesis=H, **sections):
    return study(hypothesis, models={name: {"sweep": {"data": datasets}} for name in ("ours", "base")}, **sections)


NO_CHANGE = {
    "prose": study(H | {"null": "Other words."}, title="Another title"),
    "mirrored": study(H | {"predict": "base < ours"}),
    "stated twice": study(H | {"predict": ["ours > base", "base < ours"]}),
    "measure spelled out": study(H | {"predict": "accuracy(ours) > (`base`)"}),
    "measure renamed": study(measures={"score": {"column": "acc", "range": [0, 1]}}),
    "control added": study(controls=TRAINED | {"sane": {"predict": "ours < 1"}}),
    "control made a given": study(H | {"given": "0.40 < base"}, controls=None),
    "filter reordered": study(table=FILE | {"where": {"state": ["done", "finished"]}}),
    "seeds listed": study(seeds=[0, 1, 2]),
}

CHANGES = {
    "seeds added": study(seeds=5),
    "seed removed": study(seeds=[0, 2]),
    "one model's seeds": study(models={"ours": {"seeds": 2}, "base": {"seeds": 2}}),
    "margin loosened": study(H | {"margin": 0}),
    "reversed": study(H | {"predict": "ours < base"}),
    "other column": study(measures={"accuracy": {"column": "best_acc"}}),
    "other scale": study(measures={"accuracy": {"column": "acc", "scale": 100}}),
    "other rows": study(table=FILE | {"where": {"state": "finished"}}),
    "other repeats": study(table=FILE | {"repeats": "last"}),
    "other roles": study(table=FILE | {"seed": "{fold}"}),
    "other file": study(table=FILE | {"path": "better.csv"}),
    "control removed": study(controls=None),
    "control loosened": study(controls={"trained": {"predict": "base > 0.1"}}),
    "alpha": study(analysis={"alpha": 0.1}),
}


@pytest.fixture
def blind(ledger):
    """Registered before the table existed."""
    return lambda plan: ledger.version(plan, absent=True)


def test_a_table_that_existed_at_registration_stays_retrospective(ledger):
    retrospective = ({"h": "retrospective"}, [])
    assert ledger.version(study()).outcome == retrospective
    assert ledger.read().version(CHANGES["margin loosened"]).read().outcome == retrospective
    assert ledger.version(CHANGES["other file"], absent=True).read().outcome == retrospective


@pytest.mark.parametrize("change", NO_CHANGE)
def test_what_is_no_part_of_the_definition_may_change_after_the_results(blind, change):
    ledger = blind(study()).read()
    assert ledger.version(NO_CHANGE[change]).outcome == KEPT
    assert ledger.read().outcome == KEPT


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_after_the_results_is_exploratory_until_it_is_undone(blind, change):
    ledger = blind(study()).read()
    assert ledger.version(CHANGES[change]).outcome == ALTERED
    assert ledger.read().outcome == ALTERED
    assert ledger.version(study()).read().outcome == KEPT


@pytest.mark.parametrize("change", CHANGES)
def test_a_table_that_exists_counts_as_seen_without_a_run(blind, change):
    ledger = blind(study()).version(CHANGES[change])
    assert ledger.outcome == ALTERED
    assert ledger.version(CHANGES[change], absent=True).outcome == ALTERED


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_before_the_table_exists_costs_nothing(blind, change):
    assert blind(study()).version(CHANGES[change], absent=True).read().outcome == KEPT


def test_putting_the_table_away_does_not_undo_a_run(blind):
    assert blind(study()).read().version(CHANGES["margin loosened"], absent=True).read().outcome == ALTERED


def test_turning_to_another_absent_table_is_disclosed(blind):
    ledger = blind(study()).version(CHANGES["other file"], absent=True).read()
    assert ledger.standing.notes[0].code == "table_path_changed"


def test_hypotheses_renamed_added_and_dropped(blind):
    ledger = blind(study(hypotheses={"h": H, "failed": claim("ours > 0.9")}))
    ledger.version(study(hypotheses={"renamed": H, "new": claim("third > base")})).read(["ours", "base", "third"])
    assert ledger.outcome == ({"renamed": "confirmatory", "new": "exploratory"}, [("failed", "dropped")])


def test_seeds_no_longer_listed_are_a_change_once_the_table_has_others(blind):
    ledger = blind(study()).read().version(study(seeds=None))
    assert ledger.read().outcome == KEPT
    assert ledger.read(seeds=[0, 1]).outcome == ALTERED


def test_another_name_picks_other_rows(blind):
    ledger = blind(study()).version(study(H | {"predict": "tuned > base"}))
    assert ledger.read(["ours", "base", "tuned"]).outcome == ALTERED


@pytest.mark.parametrize("seeds", [range(5), [0, 2], [0, 1, 7]])
def test_a_plan_that_leaves_its_seeds_open_is_never_confirmatory(blind, seeds):
    ledger, open_ended = blind(study(seeds=None)), ({"h": "exploratory"}, [])
    assert ledger.outcome == open_ended and ledger.standing.notes[0].code == "seeds_not_listed"
    assert ledger.read().outcome == open_ended
    assert ledger.read(seeds=seeds).outcome == ALTERED
    assert ledger.version(study(seeds=None, title="Reworded")).outcome == ALTERED
    assert ledger.read().outcome == open_ended
    assert ledger.version(study(seeds=3)).read().outcome == open_ended


def test_seeds_cannot_grow_while_a_hypothesis_is_set_aside(blind):
    ledger = blind(study(seeds=None)).version(study(H | {"margin": 0}, seeds=None)).read()
    assert ledger.version(study(seeds=None)).read(seeds=range(9)).outcome == ALTERED


def test_declared_seeds_may_arrive_late(blind):
    ledger = blind(study()).read(seeds=[0, 1], values={("ours", 1): math.nan})
    assert ledger.read().outcome == KEPT
    assert ledger.standing.notes[0].code == "table_values_changed"


def test_a_value_that_was_seen_cannot_be_replaced(blind):
    ledger = blind(study()).read()
    assert ledger.read(values={("ours", 1): 0.9}).outcome == ALTERED
    assert ledger.read().outcome == KEPT


def test_a_value_cannot_be_replaced_by_way_of_a_gap_or_another_name(blind):
    ledger = blind(study()).read().read(seeds=[0, 2]).version(NO_CHANGE["measure renamed"])
    assert ledger.read(values={("ours", 1): 0.9}).outcome == ALTERED


def test_a_replaced_value_touches_only_the_hypotheses_that_rest_on_it(blind):
    models = ["ours", "base", "third", "floor"]
    hypotheses = {"h": H, "other": claim("third > base"), "guarded": claim("ours > base", given="ours > floor")}
    ledger = blind(study(hypotheses=hypotheses)).read(models).read(models, values={("floor", 0): 0.1})
    assert ledger.outcome[0] == {"h": "confirmatory", "other": "confirmatory", "guarded": "exploratory"}


def test_a_family_left_open_is_fixed_by_the_first_table(blind):
    ledger = blind(study()).read(["ours[a]", "ours[b]", "base[a]", "base[b]"])
    assert ledger.read(["ours[a]", "base[a]"]).outcome == ALTERED


def test_a_family_of_measures_left_open_is_fixed_by_the_first_table(blind):
    ledger = blind(study(H | {"measure": "acc"}, measures=None, controls=None)).read(measures=["acc[a]", "acc[b]"])
    assert ledger.read(measures=["acc[a]"]).outcome == ALTERED


def test_a_listed_family_cannot_lose_a_member(blind):
    assert blind(families("a", "b")).version(families("b", "a")).read().outcome == KEPT
    assert blind(families("a")).read().outcome == ALTERED


def test_a_hypothesis_about_one_member_is_untouched_by_the_others(blind):
    options = {"hypothesis": claim("ours[a] > base[a]"), "controls": None}
    assert blind(families("a", **options)).version(families("a", "b", **options)).read().outcome == KEPT


def test_a_control_cannot_lose_a_member_of_another_family(blind):
    def guarded(*floors):
        models = {"ours": {}, "base": {}, "floor": {"sweep": {"kind": floors}}}
        return study(models=models, controls={"above": {"predict": "base > floor"}})

    assert blind(guarded("a", "b")).version(guarded("a")).read().outcome == ALTERED


def test_a_column_cannot_change_behind_another_spelling_of_its_label(blind):
    def measured(column):
        measures = {"acc": {"sweep": {"column": {"0.5": column}}}}
        return study(H | {"measure": "acc[.50]"}, measures=measures, controls=None)

    assert blind(measured("test")).version(measured("train")).read().outcome == ALTERED


@pytest.mark.parametrize(
    ("predict", "guarded", "outcome"),
    [
        ("a.same < a.wrong", "ab", KEPT),
        ("same < wrong", "abc", KEPT),
        ("same < wrong", "a", KEPT),
        ("same < wrong", "b", ALTERED),
    ],
)
def test_controls_count_model_by_model(blind, predict, guarded, outcome):
    def about(predict, guarded):
        controls = {"trained": {"model": list(guarded), "predict": "wrong > 0.4"}}
        return study(claim(predict, model="a"), controls=controls)

    ledger = blind(about("same < wrong", "ab")).version(about(predict, guarded))
    assert ledger.read("abc", conditions=("same", "wrong")).outcome == outcome
