import pytest

from tests.sources.tables.studies import Study


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)
