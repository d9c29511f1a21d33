import subprocess
import sys

from tests.states.common import environment

SCRIPT = """
import streamreg as sr
print(round(sr.ols("y ~ x", {"x": [0, 1, 2, 3], "y": [1.0, 2.0, 2.0, 5.0]})["x"].estimate, 12))
"""


def test_processes_that_start_at_once_share_an_empty_cache(tmp_path):
    def run(count):
        command, variables = [sys.executable, "-c", SCRIPT], {"NUMBA_CACHE_DIR": str(tmp_path)}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started = [
            subprocess.Popen(command, env=environment(**variables), **pipes) for _ in range(count)
        ]
        return [process.communicate() for process in started]

    outputs, notes = zip(*run(2), strict=True)
    assert outputs == ("1.2\n", "1.2\n")
    assert "compiling" in "".join(notes)
    assert run(1) == [("1.2\n", "")]
