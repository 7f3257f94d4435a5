"""A hypothesis that says `known: true` is retrospective, and stays so."""

import pytest

import hypotest
from tests.checks import find_note
from tests.sources.networks import studies as networks
from tests.study.results import SLEEP, claim, page_texts, rows_of, write_plan, write_table

OTHER = {"other": claim("y > 0")}


def lock_before_the_table(folder, *versions):
    """Register the first set of hypotheses, amend to each later one, and then write the table and run."""
    plan = write_plan(folder, versions[0], seeds=10)
    hypotest.register(plan)
    for hypotheses in versions[1:]:
        hypotest.amend(write_plan(folder, hypotheses, seeds=10), "A change.")
    write_table(folder, rows_of(SLEEP))
    return hypotest.run(plan, folder)


def statuses(result):
    return [hypothesis.status for hypothesis in result.verdicts]


def test_only_the_known_hypothesis_is_retrospective(tmp_path):
    result = lock_before_the_table(tmp_path, {"h": claim("x < y", known=True)} | OTHER)
    assert statuses(result) == ["retrospective", "confirmatory"] and not result.verdicts.withdrawn
    assert "already knew the result of h." in page_texts(result.pdf)[0] and hypotest.verify(result.pdf).complete


@pytest.mark.parametrize(
    "later",
    [
        [{"h": claim("x < y")}],
        [{"renamed": claim("y > x + 0.1", margin=0.2)}],
        [{"renamed": claim("x < y")}, {"renamed": claim("x < 3")}],
    ],
    ids=["removed", "renamed and rewritten", "in two steps"],
)
def test_an_amendment_does_not_make_it_confirmatory_again(tmp_path, later):
    result = lock_before_the_table(
        tmp_path, {"h": claim("x < y", known=True)} | OTHER, *(each | OTHER for each in later)
    )
    assert statuses(result) == ["retrospective", "confirmatory"] and not result.verdicts.withdrawn
    find_note(result.verdicts.warnings, "known_in_locked_version")


def test_declaring_a_result_as_known_after_the_run_does_not_ease_the_others(tmp_path):
    before = lock_before_the_table(tmp_path, {"h": claim("x > y")} | OTHER).verdicts["other"]
    for known in (True, False):
        plan = write_plan(tmp_path, {"h": claim("x > y", known=known)} | OTHER, seeds=10)
        hypotest.amend(plan, "A change.")
        result = hypotest.run(plan, tmp_path)
        assert statuses(result) == ["retrospective", "confirmatory"]
        assert [old.registered.verdict for old in result.verdicts.withdrawn] == ["refuted"]
        assert (result.verdicts["other"].family_size, result.verdicts["other"].p_value) == (2, before.p_value)


def test_a_study_of_networks_keeps_the_status_before_it_runs(tmp_path):
    def write(known):
        return networks.write_plan(tmp_path, hypotheses={"h": claim("same < global", measure="accuracy", known=known)})

    assert hypotest.register(write(known=True)).standing.status == {"h": "retrospective"}
    assert hypotest.amend(write(known=False), "A change.").standing.status == {"h": "retrospective"}
