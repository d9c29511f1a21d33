"""The states that every release must open: `python -m tests.states.kept_states` makes them.

Run it once for each new format version. It never replaces a file.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import streamreg as sr
from streamreg.statistics.archive import FORMAT_VERSION

FOLDER = Path(__file__).with_name("kept")
FORMULA = "y ~ x + z + C(g) + x:C(g)"
PARTS, WINDOW_SIZE = 5, 3


def part(number):
    """Rows that no library's version can change."""
    i = np.arange(24 * number, 24 * number + 24)
    x, z = i * 7 % 23 / 4, i * i % 17 / 2
    g = np.array(["b", "é", "a"])[i % 3]
    y = 1 + 2 * x - z + i % 3 + i**3 % 13 / 8
    return pd.DataFrame({"y": y, "x": x, "z": np.where(i % 11, z, np.nan), "g": g, "w": 1 + i % 4})


def write_part(folder, number):
    path = Path(folder, f"part-{number}.csv")
    path.write_bytes(part(number).to_csv(index=False, lineterminator="\n").encode())
    return path


def make(target):
    states = {
        "weighted": sr.Accumulator(FORMULA, weights="w", where="x > 0.5"),
        "counted": sr.Accumulator(FORMULA, freq_weights="w"),
        "absorbed": sr.Accumulator("y ~ x + z | g", weights="w"),
        "window": sr.Window(FORMULA, WINDOW_SIZE),
    }
    with tempfile.TemporaryDirectory() as folder:
        for number in range(PARTS):
            path = write_part(folder, number)
            for state in states.values():
                state.update(path)
    target.mkdir(parents=True)
    for name, state in {**states, "empty": sr.Accumulator(FORMULA)}.items():
        state.save(target / f"{name}.state")


if __name__ == "__main__":
    make(FOLDER / f"format-{FORMAT_VERSION}")
