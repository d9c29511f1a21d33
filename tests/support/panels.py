"""The panels on which fixest's results were taken.

python -m tests.support.panels FOLDER && Rscript tests/effects/fixest.R FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd


def unbalanced():
    """Workers who move among firms, with singletons, chains of them, and two separate markets."""
    rng = np.random.RandomState(8)  # whose stream NumPy never changes
    spells = rng.randint(1, 9, 260)
    worker = np.repeat(np.arange(260), spells)
    n = len(worker)
    year = np.concatenate([rng.permutation(8)[:count] for count in spells]) + 2010
    home = rng.randint(45, size=260)[worker]
    firm = np.where(rng.rand(n) < 0.2, rng.randint(60, size=n), home) + 100 * (worker >= 200)
    ability, premium = rng.randn(260)[worker], rng.randn(160)[firm]
    z1, z2, z3, confounder = rng.randn(4, n)
    frame = pd.DataFrame(
        {"worker": worker, "firm": firm, "year": year, "z1": z1, "z2": z2, "z3": z3}
    )
    frame["team"] = [f"t{each // 7}" for each in worker]
    frame["kind"] = rng.choice(["a", "b", "c"], n)
    frame["x"] = 0.5 * ability + premium + rng.randn(n) + 10
    frame["fixed"] = ability * 3.7
    frame["d"] = z1 + 0.4 * z2 + confounder + 0.3 * frame.x + rng.randn(n)
    frame["e"] = z3 - 0.5 * z2 + confounder + rng.randn(n)
    frame["w"] = rng.uniform(0.2, 3, n)
    noise = confounder + rng.randn(n) * (1 + np.abs(z1))
    frame["y"] = frame.x - 0.7 * frame.d + 0.2 * frame.e + ability + premium + 0.1 * year + noise
    frame.loc[rng.choice(n, 12), "x"] = np.nan
    return frame.sample(frac=1, random_state=rng).reset_index(drop=True)


if __name__ == "__main__":
    unbalanced().to_csv(Path(sys.argv[1]) / "panel.csv", index=False, float_format="%.17g")
