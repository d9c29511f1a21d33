"""What only a real process shows: pipes, signals, locks and kills."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from filelock import FileLock

import streamreg as sr
from benchmarks.kills import survive
from tests.support.common import COMMAND, FORMULA, ROOT, assert_agrees, environment, expected

PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)


def start(*arguments, **streams):
    return subprocess.Popen([*COMMAND, *arguments], env=environment(), text=True, **PIPES | streams)


def test_csv_on_standard_input(rows):
    out, err = start("fit", FORMULA, "-", "--json").communicate(rows.to_csv(index=False))
    assert (json.loads(out)["sse"], err) == (pytest.approx(expected(rows).ssr), "")


def test_a_reader_that_has_gone_causes_no_traceback():
    with start("fit", FORMULA, "data") as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 1)


def test_updates_at_once_lose_nothing(rows):
    with FileLock(".model.state.lock"):
        commands = [
            start("update", "model.state", data, "--formula", FORMULA)
            for data in ("data/part-[01].parquet", "data/part-[12].parquet")
        ]
        notes = [command.stderr.readline() for command in commands]
    assert all(note.startswith("Waiting for another command") for note in notes)
    assert sum("already counted: 1" in command.communicate()[1] for command in commands) == 1
    assert_agrees(sr.Accumulator.load("model.state").finalize(), expected(rows))


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize("request_to_stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_write_leaves_nothing(rows, request_to_stop):
    sr.Accumulator(FORMULA).update("data").save("model.state")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    lines = rows.to_csv(index=False, header=False) * 100
    with start("predict", "model.state", "-", "-o", "out.parquet") as process:
        process.stdin.write(",".join(rows) + "\n")
        while not list(Path().glob(".out.parquet*")):
            process.stdin.write(lines)
        process.send_signal(request_to_stop)
        assert (process.wait(60), process.stderr.read()) == (130, "streamreg: interrupted\n")
        process.communicate()
    assert sorted(os.listdir()) == ["data", "model.state"]


def test_kills_at_random_moments(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    assert survive(tmp_path / "kills", kills=2).total() == 2
