"""The kernels without wide vectors, where FMA may be emulated."""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parents[1]
CHOSEN = "nist or ten_digits or second_pass or bit_offset or many_columns or residual_columns"


def test_the_kernels_on_a_generic_cpu():
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", HERE, "-k", CHOSEN],
        env={**os.environ, "NUMBA_CPU_NAME": "generic"},
        cwd=HERE.parent,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
