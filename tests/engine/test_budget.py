"""Large summaries limit how many tasks are under way, whatever the number of threads."""

import threading
import time

import pytest

from streamreg.engine import Pass, Runner, threads
from streamreg.sources import Request, Use, open_source
from tests.sources.reading import partitions


class Census(Pass):
    """Notes each thread that it runs on."""

    request = Request({"x": Use.NUMBER})
    nbytes = 0

    def __init__(self, nbytes):
        self.nbytes, self.threads, self.rows = nbytes, set(), 0

    def fresh(self):
        return Census(self.nbytes)

    def update(self, arrow):
        self.threads.add(threading.get_ident())
        self.rows += arrow.data.num_rows
        time.sleep(0.01)

    def merge(self, later):
        self.threads |= later.threads
        self.rows += later.rows


def test_threads_follow_what_reading_takes(folder, monkeypatch):
    monkeypatch.setattr("streamreg.sources.base.Partition.nbytes", threads.BUDGET_BYTES // 3)
    assert 1 < len(Runner(threads=64).fold(Census(0), open_source(folder)).threads) <= 3


def test_a_task_that_outgrows_the_budget_runs_alone(folder, monkeypatch):
    monkeypatch.setattr("streamreg.sources.base.Partition.nbytes", 2 * threads.BUDGET_BYTES)
    assert len(Runner(threads=64).fold(Census(0), open_source(folder)).threads) == 1


@pytest.mark.parametrize("share", [2, 4])
def test_threads_follow_the_budget(folder, share):
    assert len(partitions(folder, "x")) > 2 * share
    source, nbytes = open_source(folder), threads.BUDGET_BYTES // share
    found = Runner(threads=64).fold(Census(nbytes), source)
    assert 1 < len(found.threads) <= 4
    assert found.rows == Runner(threads=1).fold(Census(0), source).rows
