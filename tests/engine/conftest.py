import pytest

from tests.support.common import pooled, write_all


@pytest.fixture(autouse=True)
def a_partition_a_file(monkeypatch):
    monkeypatch.setattr("streamreg.sources.files.source._BUNDLE_FILES", 1)


@pytest.fixture(scope="session")
def data_set(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    return folder, pooled(write_all(folder, 11))


@pytest.fixture
def folder(data_set):
    """Eleven files, which tests must leave as they are."""
    return data_set[0]


@pytest.fixture
def rows(data_set):
    return data_set[1]
