"""Planned looks, on tables and on networks."""

import numpy as np
import pytest
from scipy import stats

import hypotest
from tests.checks import find_note
from tests.sources.networks import studies
from tests.sources.networks.studies import seeds_run, staged
from tests.study.results import claim, judged, rows_of, text_of, write_plan, write_table

LOOKS = {"looks": [5, 10, 20], "skew": 0}
NOISE = np.tile([-1.0, 0.5, 1.0, -0.5, 0.0], 4) + np.arange(20) / 1000
CLEAR, SLOW, NONE = NOISE + 5, NOISE + 0.7, NOISE
POCOCK = 0.0218


def chance_of_some_look(p):
    correlations = np.sqrt(np.minimum.outer((5, 10, 20), (5, 10, 20)) / np.maximum.outer((5, 10, 20), (5, 10, 20)))
    return 1 - stats.multivariate_normal(cov=correlations, seed=0).cdf([stats.norm.isf(p)] * 3)


def verdicts(folder, values, analysis=LOOKS, **entries):
    hypotheses = {name: claim(f"{name} > 0") for name in values if name != "health"}
    return judged(folder, rows_of(values), hypotheses, seeds=20, analysis=analysis, **entries)


def test_a_hypothesis_ends_at_the_first_look_that_crosses_pococks_boundary(tmp_path):
    result = verdicts(tmp_path, {"slow": SLOW})["slow"]
    p = [stats.ttest_1samp(SLOW[:n], 0, alternative="greater").pvalue for n in (5, 10)]
    assert p[1] < POCOCK < p[0]
    assert [(look.n, look.verdict) for look in result.looks] == [(5, "inconclusive"), (10, "supported")]
    assert [look.p for look in result.looks] == pytest.approx(p)
    assert result.looks[0].level == pytest.approx(POCOCK, abs=5e-5)
    assert (result.comparisons[0].n, result.p) == (10, pytest.approx(chance_of_some_look(p[1]), abs=3e-5))


def test_a_verdict_is_final_and_its_p_stays_in_the_family(tmp_path):
    turning = np.concatenate([CLEAR[:5], CLEAR[5:] - 50])
    found = verdicts(tmp_path, {"turning": turning, "slow": SLOW, "none": NONE})
    assert [(h.verdict, h.comparisons[0].n) for h in found] == [
        ("supported", 5),
        ("supported", 10),
        ("inconclusive", 20),
    ]
    assert found["turning"].p_adjusted == pytest.approx(3 * found["turning"].p)
    assert found["slow"].p_adjusted == pytest.approx(2 * found["slow"].p)


def test_controls_are_judged_on_the_seeds_that_decided(tmp_path):
    values = {"clear": CLEAR, "none": NONE, "health": np.where(np.arange(20) == 7, 0.1, 0.9)}
    found = verdicts(tmp_path, values, controls={"healthy": {"predict": "health > 0.5"}})
    assert [(h.verdict, h.looks[-1].n) for h in found] == [("supported", 5), ("invalid", 10)]
    find_note(found["clear"].warnings[:1], "control_failed_later", "first 5 seeds")


@pytest.mark.parametrize(
    ("seeds", "verdict", "next_look"),
    [(range(4), "invalid", None), (range(8), "inconclusive", 10), ([*range(6), *range(7, 12)], "invalid", None)],
)
def test_seeds_that_are_still_to_come_are_no_gap(tmp_path, seeds, verdict, next_look):
    rows = [row for row in rows_of({"slow": SLOW}) if row[1] in seeds]
    result = judged(tmp_path, rows, {"h": claim("slow > 0")}, seeds=20, analysis=LOOKS)["h"]
    assert (result.verdict, result.next_look) == (verdict, next_look)


@pytest.mark.parametrize("paired", [True, False])
def test_a_table_that_grows_between_looks_stays_confirmatory(tmp_path, paired):
    plan = write_plan(tmp_path, {"h": claim("a > b")}, seeds=20, analysis=LOOKS | {"paired": paired})
    hypotest.register(plan)  # unpaired runs then arrive with ever lower seeds, above the others
    rows = rows_of({"a": SLOW, "b": NOISE[::-1] / 100})
    for seeds, verdict, words in ((5, "inconclusive", "still to come"), (12, "supported", "tends to be too large")):
        write_table(tmp_path, [(m, s if paired else 999 - 7 * s, c, v) for m, s, c, v in rows[::-1] if s < seeds])
        result = hypotest.run(plan, tmp_path)
        assert (result.verdicts["h"].verdict, result.verdicts["h"].status) == (verdict, "confirmatory")
        assert words in text_of(result.pdf) and "what it must fall below" in text_of(result.pdf)
    assert hypotest.verify(result.pdf).complete


def test_check_gives_the_chance_and_the_expected_seeds_of_a_plain_simulation(tmp_path):
    values = np.random.default_rng(0).normal(0.7, 1, (20000, 20))
    p = np.array([stats.ttest_1samp(values[:, :n], 0, axis=1, alternative="greater").pvalue for n in (5, 10, 20)])
    crossed = p < POCOCK
    seeds = np.where(crossed[0], 5, np.where(crossed[1], 10, 20))
    plan = write_plan(tmp_path, {"h": claim("a > b")}, seeds=20, analysis=LOOKS | {"posterior": 0.5})
    (power,) = hypotest.check(plan, tmp_path, effect=0.7, spread=1).power
    assert power.chances["supported"] == pytest.approx(crossed.any(axis=0).mean(), abs=0.02)
    assert power.expected == pytest.approx(seeds.mean(), abs=0.35)


def test_only_what_undecided_hypotheses_need_is_trained_and_a_killed_run_goes_on(tmp_path, monkeypatch):
    def interrupt(progress):
        if progress.task.startswith("late, seed 3"):
            raise KeyboardInterrupt

    work, plan = studies.count_work(monkeypatch), staged(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        hypotest.run(plan, tmp_path, progress=interrupt)
    result = hypotest.run(plan, tmp_path)
    assert [[look.n for look in h.looks] for h in result.verdicts] == [[2], [2, 3, 4]]
    assert (seeds_run(result), work["train"]) == ({("early", 2), ("late", 4)}, 6)
    assert [check.seeds for check in result.verdicts.controls[0].checks] == [2, 4]
    assert hypotest.verify(result.pdf).complete
    assert hypotest.report(plan, tmp_path).verdicts["open"].looks == result.verdicts["open"].looks


def test_shown_snapshots_follow_their_training_run_to_its_last_look(tmp_path):
    plan = studies.write_plan(
        tmp_path,
        data=studies.digits_file(tmp_path),
        seeds=3,
        models={
            "net": studies.MODEL | {"train": studies.MODEL["train"] | {"epochs": 2}},
            "young": {"from": "net", "epoch": 1},
        },
        conditions={"global": {}, "twin": {}},
        hypotheses={"open": claim("global != twin", model="net", measure="accuracy")},
        show={"early": {"model": "young", "measure": "accuracy", "terms": ["global"]}},
        analysis={"looks": [2], "skew": 0},
    )
    told = []
    assert seeds_run(hypotest.run(plan, tmp_path, progress=told.append)) == {("net", 3), ("young", 3)}
    assert [progress.task for progress in told if "look at" in progress.task] == [
        f"Running the trials for the look at {seeds} of at most 3 seeds" for seeds in (2, 3)
    ]


@pytest.mark.slow
def test_workers_train_no_more(tmp_path):
    result = hypotest.run(staged(tmp_path, seeds=3), tmp_path, workers=2)
    assert seeds_run(result) == {("early", 2), ("late", 3)}
    assert len(list((tmp_path / "trials/study/store/weights").glob("*.safetensors"))) == 5
