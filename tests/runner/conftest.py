import pytest

from tests.runner import mishaps


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    """The trials of the study in `mishaps`, from one run in this process."""
    folder = tmp_path_factory.mktemp("undisturbed")
    trials = mishaps.run(mishaps.study(folder))
    assert mishaps.steps_taken(folder) == mishaps.STEPS and trials["value"].n_unique() > 12
    return trials
