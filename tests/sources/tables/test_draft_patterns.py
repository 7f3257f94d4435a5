"""`hypotest new --from` with a pattern that matches no file."""

import pytest

import hypotest
from tests.checks import raises


@pytest.mark.parametrize("pattern", ["elsewhere/*.csv", "run{seed}.csv"])
def test_a_pattern_that_matches_nothing_drafts_nothing(tmp_path, pattern):
    (tmp_path / "run.csv").write_text("seed,value\n0,1\n")
    with raises("file_not_found"):
        hypotest.new(tmp_path / "mine.yaml", results=tmp_path / pattern)
    assert not (tmp_path / "mine.yaml").exists()
