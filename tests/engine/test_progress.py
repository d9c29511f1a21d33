import os
import sys

import pytest

import streamreg as sr
from tests.support.common import FORMULA


@pytest.fixture
def long_work(monkeypatch):
    monkeypatch.setattr("streamreg.engine.progress._DELAY_SECONDS", 0)


def on_a_terminal(work):
    """What the work writes to standard error."""
    termios = pytest.importorskip("termios")
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    with open(terminal, "w") as stream, pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stderr", stream)
        work()
        print("END", file=stream, flush=True)
        shown = b""
        while b"END" not in shown:
            shown += os.read(screen, 1 << 16)
    os.close(screen)
    return shown.decode().partition("END")[0]


@pytest.mark.parametrize("threads", [1, 2])
def test_long_work_shows_a_bar_and_then_clears_it(folder, long_work, threads):
    shown = on_a_terminal(lambda: sr.ols(FORMULA, folder, vcov="HC1", threads=threads))
    assert "Fitting:" in shown and "Standard errors:" in shown and "%|" in shown
    assert shown.endswith(" \r") and "\n" not in shown


def test_short_work_shows_nothing(folder, monkeypatch):
    monkeypatch.setattr("streamreg.engine.progress._DELAY_SECONDS", 1e6)
    assert on_a_terminal(lambda: sr.ols(FORMULA, folder)) == ""


def test_it_can_be_turned_off(folder, long_work):
    assert on_a_terminal(lambda: sr.ols(FORMULA, folder, progress=False)) == ""


def test_a_log_gets_a_bar_only_on_request(folder, rows, long_work, capsys):
    sr.ols(FORMULA, folder)
    assert capsys.readouterr() == ("", "")
    sr.ols(FORMULA, iter([rows]), progress=True)
    out, err = capsys.readouterr()
    assert out == "" and "Fitting:" in err
