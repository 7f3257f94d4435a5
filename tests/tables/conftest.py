import pytest

from tests.tables.studies import Study


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)
