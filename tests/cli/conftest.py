from pathlib import Path

import pytest

from streamreg.cli import main
from tests.support.common import pooled, write_all


@pytest.fixture(autouse=True)
def rows(tmp_path, monkeypatch):
    """The 120 rows of the three files in data/, in the working folder."""
    monkeypatch.chdir(tmp_path)
    return pooled(write_all(Path("data"), 3))


@pytest.fixture
def run(capsys):
    """Runs a command in this process, and returns its `out` and `err`."""

    def run(*arguments, status=0):
        ended = main(arguments)
        printed = capsys.readouterr()
        assert ended == status, printed.err
        return printed

    return run
