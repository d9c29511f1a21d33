"""Kill `streamreg update` at random moments, and check the state: `python -m benchmarks.kills`.

Each round adds a file, starts an update and kills it. The state must then open and be the fit of
exactly the files that it lists: those from before the round, or all. Most of a short command is
start-up, so the kills are timed from the command's note that it has found its new files.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

import streamreg as sr
from data_gen import Linear

PART = Linear(rows=2_000, predictors=3)


class Updates:
    def __init__(self, folder: Path) -> None:
        self.folder, self.state = folder, folder / "model.state"
        self.rows: dict[str, np.ndarray] = {}

    def add_file(self) -> None:
        spec = PART.replace(seed=len(self.rows))
        path = spec.write(self.folder / "data" / f"{spec.seed}.parquet")
        columns = spec.table().select(["x0", "x1", "x2", "y"]).columns
        self.rows[str(path.resolve())] = np.column_stack([np.ones(spec.rows), *columns])

    def run(self, kill_after: float | None = None) -> float:
        """The seconds from the command's first note to its last."""
        command = [sys.executable, "-m", "streamreg", "update", "--formula", PART.formula]
        paths = [str(self.state), str(self.folder / "data")]
        with subprocess.Popen([*command, *paths], stderr=subprocess.PIPE, text=True) as process:
            notes = iter(process.stderr or ())
            next(note for note in notes if note.startswith("New files"))
            start = time.perf_counter()
            if kill_after is None:
                next(note for note in notes if note.startswith("Added"))
            else:
                time.sleep(kill_after)
                process.kill()
            return time.perf_counter() - start

    def counted(self) -> list[str]:
        """The files in the state, after checking it against NumPy's fit of them."""
        state = sr.Accumulator.load(self.state)
        rows = np.concatenate([self.rows[path] for path in state.files])
        np.testing.assert_equal(state.n, len(rows))
        right = np.linalg.lstsq(rows[:, :-1], rows[:, -1], rcond=None)[0]
        np.testing.assert_allclose(state.finalize().coef, right, rtol=1e-10)
        return state.files


def survive(folder: Path, kills: int, seed: int = 0) -> Counter[str]:
    """How many kills fell in each phase. A state that is lost or wrong is an error."""
    updates, rng, phases = Updates(folder), random.Random(seed), Counter[str]()
    updates.add_file()
    span = updates.run()
    for _ in range(kills):
        before, unfinished = updates.counted(), set(folder.glob(".*.tmp"))
        updates.add_file()
        updates.run(kill_after=rng.uniform(0, 1.3 * span))
        if (after := updates.counted()) == sorted(updates.rows):
            phases["after the save"] += 1
        else:
            np.testing.assert_equal(after, before)
            saving = set(folder.glob(".*.tmp")) - unfinished
            phases["during the save" if saving else "before the save"] += 1
    updates.run()
    np.testing.assert_equal(updates.counted(), sorted(updates.rows))
    np.testing.assert_equal(list(folder.glob(".*.tmp")), [])
    return phases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        phases = survive(Path(folder), options.kills, options.seed)
    counts = ", ".join(f"{count} {phase}" for phase, count in phases.most_common())
    print(f"{options.kills} kills ({counts}): no state was lost or wrong.")


if __name__ == "__main__":
    main()
