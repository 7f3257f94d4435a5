"""The status and the Holm family of a plan that runs its own trials, over the histories that authors make."""

import pytest

from hypotest.plan.catalog import Cell
from tests.plan.plans import CONDITIONS, NET, claim, lab

KEPT = ({"h": "confirmatory"}, [])
ALTERED = ({"h": "exploratory"}, [("h", "altered")])
AFRESH = ({"h": "confirmatory"}, [("h", "altered")])

H = claim("same < wrong", margin=0.05)
TRAINED = {"trained": {"predict": "global > 0.9"}}
GROUP = NET | {"norm": "group"}


def study(hypothesis=H, **sections):
    return lab(hypothesis, **{"controls": TRAINED} | sections)


def loaded(checkpoint, hypothesis=H, **sections):
    return study(hypothesis, models={"bn": {"architecture": "resnet8", "checkpoint": checkpoint}}, **sections)


NO_CHANGE = {
    "prose": study(H | {"null": "Other words.", "alternative": "And more."}, title="Another title"),
    "expectation": study(H | {"expect": {"effect": 0.1, "spread": 0.1}}),
    "mirrored": study(H | {"predict": "wrong > same"}),
    "stated twice": study(H | {"predict": ["same < wrong", "wrong > same"]}),
    "names spelled out": study(H | {"predict": "accuracy(bn.same) < (bn.wrong)"}),
    "condition renamed": study(H | {"predict": "own < wrong"}, conditions=CONDITIONS | {"own": CONDITIONS["same"]}),
    "names exchanged": study(
        H | {"predict": "wrong < same"},
        conditions=CONDITIONS | {"same": CONDITIONS["wrong"], "wrong": CONDITIONS["same"]},
    ),
    "model renamed": study(models={"net": NET}),
    "measure renamed": study(measures={"score": {"measure": "accuracy"}}),
    "control renamed and mirrored": study(controls={"learned": {"predict": "0.90 < global"}}),
    "control made a given": study(H | {"given": "global > 0.9"}, controls=None),
    "control added": study(controls=TRAINED | {"fair": {"predict": "sham ~ global", "margin": 0.03}}),
    "given added": study(H | {"given": "wrong > 0.2"}),
    "defaults written": study(
        seeds=[2, 1, 0],
        analysis={"alpha": 0.05, "test": "t"},
        conditions=CONDITIONS | {"same": {"swap": "same_class", "batch": 256, "layers": "*"}},
    ),
    "show added": study(show={"all": {"terms": ["sham", "same"]}}),
}

CHANGES = {
    "seeds added": study(seeds=5),
    "seed removed": study(seeds=[0, 2]),
    "seed exchanged": study(seeds=[0, 1, 7]),
    "margin loosened": study(H | {"margin": 0.01}),
    "margin tightened": study(H | {"margin": 0.1}),
    "reversed": study(H | {"predict": "same > wrong"}),
    "two-sided": study(H | {"predict": "same != wrong"}),
    "factor": study(H | {"predict": "0.9 * same < wrong"}),
    "constant": study(H | {"predict": "same < wrong + 0.05"}),
    "link added": study(H | {"predict": "same < wrong < sham"}),
    "meanings exchanged": study(conditions=CONDITIONS | {"same": CONDITIONS["wrong"], "wrong": CONDITIONS["same"]}),
    "one side changed": study(conditions=CONDITIONS | {"same": {"swap": "same_class", "only": "mean"}}),
    "model added": study(
        H | {"model": ["bn", "gn"]},
        models={"bn": NET, "gn": GROUP},
        controls={"t": TRAINED["trained"] | {"model": "bn"}},
    ),
    "control removed": study(controls=None),
    "control loosened": study(controls={"trained": {"predict": "global > 0.5"}}),
    "control moved to a twin": study(
        H | {"model": "bn"}, models={"bn": NET, "twin": NET}, controls={"trained": {"predict": "twin.global > 0.9"}}
    ),
    "alpha": study(analysis={"alpha": 0.1}),
    "correction": study(analysis={"correction": "none"}),
    "test": study(analysis={"test": "wilcoxon"}),
    "posterior": study(analysis={"posterior": 0.9}),
    "prior": study(analysis={"prior_scale": 1}),
}


@pytest.mark.parametrize("change", NO_CHANGE)
def test_what_is_no_part_of_the_definition_may_change_after_the_results(ledger, change):
    assert ledger.run(study()).version(NO_CHANGE[change]).outcome == KEPT
    assert ledger.run().outcome == KEPT


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_after_the_results_is_exploratory_until_it_is_undone(ledger, change):
    assert ledger.run(study()).version(CHANGES[change]).outcome == ALTERED
    assert ledger.run().outcome == ALTERED
    assert ledger.run(study()).outcome == KEPT


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_before_any_run_costs_nothing(ledger, change):
    assert ledger.version(study()).run(CHANGES[change]).outcome == KEPT


def test_going_back_to_a_version_that_never_ran_is_a_change(ledger):
    assert ledger.version(study()).run(CHANGES["margin loosened"]).run(study()).outcome == ALTERED


def test_a_renamed_hypothesis_is_the_same_one(ledger):
    assert ledger.run(study()).run(study(hypotheses={"new": H})).outcome == ({"new": "confirmatory"}, [])


def test_a_dropped_hypothesis_stays_in_the_family_as_it_stood(ledger):
    ledger.run(study(hypotheses={"h": H, "failed": claim("sham < global", margin=0.2)})).run(study())
    assert ledger.outcome == ({"h": "confirmatory"}, [("failed", "dropped")])
    assert [(w.predict, w.margin) for w in ledger.standing.withdrawn] == [(("sham < global",), 0.2)]


def test_a_failed_hypothesis_cannot_be_overwritten_with_a_copy_of_a_good_one(ledger):
    ledger.run(study(hypotheses={"h": H, "failed": claim("sham < global")}))
    assert ledger.run(study(hypotheses={"h": H, "failed": H})).outcome[1] == [("failed", "altered")]


def test_a_hypothesis_stated_twice_counts_twice(ledger):
    assert ledger.run(study(hypotheses={"h": H, "again": H})).run(study()).outcome[1] == [("again", "dropped")]


def test_a_member_dropped_from_a_sweep_stays_in_the_family(ledger):
    def swept(*margins):
        return study(claim("same < wrong", sweep={"margin": margins}))

    assert ledger.run(swept(0, 0.1)).run(swept(0)).outcome == ({"h[0]": "confirmatory"}, [("h[0.1]", "dropped")])


def test_a_model_dropped_from_a_list_alters_the_hypothesis(ledger):
    def about(*models):
        return lab(H | {"model": models}, models={"bn": NET, "long": NET | {"train": {"epochs": 9}}})

    assert ledger.run(about("bn", "long")).run(about("long", "bn")).outcome == KEPT
    assert ledger.run(about("bn")).outcome == ALTERED


def test_a_control_on_another_model_may_go(ledger):
    def guarded(*models):
        controls = {"trained": {"model": models, "predict": "global > 0.9"}}
        return study(H | {"model": "bn"}, models={"bn": NET, "gn": GROUP}, controls=controls)

    assert ledger.run(guarded("bn", "gn")).run(guarded("bn")).outcome == KEPT


def test_a_control_added_after_the_results_may_go_again(ledger):
    assert ledger.run(study()).run(NO_CHANGE["control added"]).run(study()).outcome == KEPT


@pytest.mark.parametrize(
    ("predict", "status"),
    [
        ("sham > 0.5", "confirmatory"),
        ("sham < global", "exploratory"),  # the control ran global
        ("wrong > 0.5", "exploratory"),
        ("random > 0.5", "exploratory"),  # shown
        ("stored > 0.5", "exploratory"),  # blend: 1 is the network as it is
        ("upto[layer1.0.bn2] < 0.5", "exploratory"),  # all layers: same
        ("upto[bn1] < 0.5", "confirmatory"),
    ],
)
def test_a_new_hypothesis_is_confirmatory_only_if_none_of_its_trials_has_run(ledger, predict, status):
    conditions = CONDITIONS | {
        "random": {"swap": "random_class"},
        "stored": {"swap": "sham", "blend": 1},
        "upto": {"swap": "same_class", "sweep": "first_layers"},
    }
    ledger.run(study(conditions=conditions, show={"s": {"terms": "random"}}))
    ledger.run(study(conditions=conditions, hypotheses={"h": H, "new": claim(predict)}))
    assert ledger.outcome == ({"h": "confirmatory", "new": status}, [])


@pytest.mark.parametrize(
    ("predict", "runs", "withdrawn"),
    [("sham > 0.5", True, [("new", "dropped")]), ("sham > 0.5", False, []), ("wrong > 0.5", True, [])],
)
def test_a_later_hypothesis_joins_the_family_by_being_confirmatory_in_a_run(ledger, predict, runs, withdrawn):
    ledger.run(study()).version(study(hypotheses={"h": H, "new": claim(predict)}))
    if runs:
        ledger.run()
    assert ledger.run(study()).outcome == ({"h": "confirmatory"}, withdrawn)


@pytest.mark.parametrize(
    "again",
    [
        study(seeds=[3, 4, 5]),
        study(models={"bn": NET | {"train": {"epochs": 3}}}),
        study(measures={"accuracy": {"measure": "accuracy", "split": "train"}}),
        study(data={"path": "digits"}),
    ],
)
def test_a_second_attempt_on_fresh_trials_pays_for_the_first(ledger, again):
    assert ledger.run(study()).run(again).outcome == AFRESH


def test_every_attempt_counts(ledger):
    for first in (0, 10, 20, 30):
        ledger.run(study(seeds=[first, first + 1]))
    assert ledger.outcome == ({"h": "confirmatory"}, [("h", "altered")] * 3)
    assert ledger.run(study(seeds=[10, 11])).outcome == ({"h": "confirmatory"}, [("h", "altered")] * 3)
    assert ledger.run(study(seeds=[10, 11, 20, 21])).outcome == ({"h": "exploratory"}, [("h", "altered")] * 4)


@pytest.mark.parametrize(("hypothesis", "outcome"), [(H, KEPT), (H | {"margin": 0}, ALTERED)])
def test_moved_files_are_the_same_files(ledger, hypothesis, outcome):
    ledger.run(loaded("a{seed}.pt", data={"path": "here"}))
    ledger.files = {"there": "here"} | {f"b{seed}.pt": f"a{seed}.pt" for seed in range(3)}
    ledger.version(loaded("b{seed}.pt", hypothesis, data={"path": "there"}))
    assert ledger.standing.notes[-1].code == "files_not_yet_read"
    assert ledger.run().outcome == outcome
    assert ledger.standing.notes == ()


@pytest.mark.parametrize(("seeds", "outcome"), [([1], ALTERED), ([0, 1, 2], AFRESH)])
def test_replaced_checkpoints_are_other_trials(ledger, seeds, outcome):
    ledger.run(loaded("a{seed}.pt"))
    ledger.files = {f"a{seed}.pt": f"retrained {seed}" for seed in seeds}
    assert ledger.run().outcome == outcome
    assert ledger.standing.notes[-1].code == "contents_differ_between_runs"


def test_other_seeds_do_not_make_one_checkpoint_fresh(ledger):
    assert ledger.run(loaded("a.pt")).run(loaded("a.pt", seeds=[5, 6, 7])).outcome == ALTERED


def test_another_unit_does_not_make_trials_fresh(ledger):
    ledger.run(loaded("a.pt", seeds=None, analysis={"unit": "class"}))
    assert ledger.run(loaded("a.pt", seeds=None, analysis={"unit": "example"})).outcome == ALTERED


def test_trials_left_by_a_deleted_lock_have_been_seen(ledger):
    plan = study(hypotheses={"h": H, "new": claim("sham > 0.5")})
    ledger.run(plan, stored=[(Cell("bn", "same", "accuracy"), 1)])
    assert ledger.run().outcome == ({"h": "exploratory", "new": "confirmatory"}, [])
    assert ledger.standing.notes[0].code == "unrecorded_run"


def test_trials_of_an_earlier_version_are_accounted_for(ledger):
    ledger.run(study()).run(NO_CHANGE["model renamed"], stored=[(Cell("net", "same", "accuracy"), 1)])
    assert (ledger.outcome, ledger.standing.notes) == (KEPT, ())


def test_a_pilot_confirms_nothing_and_locks_nothing(ledger):
    assert ledger.pilot(study()).outcome == ({"h": "exploratory"}, [])
    assert ledger.lock.versions == []


def test_a_plan_may_change_after_its_pilot(ledger):
    ledger.pilot(study(hypotheses={"h": H, "other": claim("sham < global")}))
    assert ledger.run(CHANGES["margin loosened"]).outcome == KEPT


def test_a_pilot_of_a_locked_plan_leaves_it_open(ledger):
    assert ledger.version(study()).pilot(study()).run(CHANGES["seeds added"]).outcome == KEPT


def test_a_pilots_seeds_have_been_seen(ledger):
    plan = study(seeds=[1_000_000, 1_000_001])
    assert ledger.pilot(study()).run(plan).outcome == ({"h": "exploratory"}, [])


SUBSETS = {
    "first": {"of": "test", "part": [0, 0.5]},
    "second": {"of": "test", "part": [0.5, 1]},
    "middle": {"of": "test", "part": [0.4, 0.6]},
    "quarter": {"of": "first", "part": [0, 0.5]},
    "rest": {"of": "test", "without": "first"},
    "low": {"of": "test", "examples": [0, 1, 2]},
    "odd": {"of": "test", "examples": [1, 3]},
    "high": {"of": "test", "examples": [3, 4]},
    "threes": {"of": "test", "classes": [3]},
    "no_threes": {"of": "test", "except": [3]},
    "five_classes": {"of": "test", "classes": [0, 1, 2, 3, 4]},
    "no_threes_in_second": {"of": "second", "except": [3]},
}


@pytest.mark.parametrize(
    ("one", "other", "outcome"),
    [
        ("test", "first", ALTERED),
        ("first", "middle", ALTERED),
        ("first", "quarter", ALTERED),
        ("test", "low", ALTERED),
        ("low", "odd", ALTERED),
        ("test", "no_threes", ALTERED),
        ("test", "five_classes", ALTERED),
        ("middle", "no_threes_in_second", ALTERED),
        ("first", "no_threes_in_second", AFRESH),
        ("first", "second", AFRESH),
        ("quarter", "second", AFRESH),
        ("quarter", "rest", AFRESH),
        ("low", "high", AFRESH),
        ("train", "first", AFRESH),
    ],
)
@pytest.mark.parametrize("step", [1, -1], ids=["forwards", "backwards"])
@pytest.mark.parametrize("unit", ["seed", "example"])
def test_a_trial_was_seen_if_it_ran_on_a_split_that_shares_examples(ledger, one, other, outcome, step, unit):
    sections = {"splits": SUBSETS, "controls": None, "seeds": None, "analysis": {"unit": unit}}
    before, after = (
        loaded("a.pt", measures={"score": {"measure": "accuracy", "split": split}}, **sections)
        for split in (one, other)[::step]
    )
    assert ledger.run(before).run(after).outcome == outcome


@pytest.mark.parametrize("seen", ["test", "no_threes"])
def test_a_mean_over_many_classes_does_not_reveal_one_of_them(ledger, seen):
    before, after = (
        study(measures={"score": {"measure": "accuracy", "split": split}}, splits=SUBSETS, controls=None)
        for split in (seen, "threes")
    )
    assert ledger.run(before).run(after).outcome == AFRESH
