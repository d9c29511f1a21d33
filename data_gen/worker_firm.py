"""A panel of workers and firms that few movers connect: the hard case for two fixed effects."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from data_gen.spec import BLOCK_ROWS, Spec, split


@dataclass(frozen=True, kw_only=True)
class WorkerFirm(Spec):
    """Columns `wage`, `tenure`, `hours`, `worker`, `firm` and `year`, sorted by worker.

    Firms lie on a ring and workers only move to a nearby one, so paths between firms are long, and
    some firms are cut off. `hours` is correlated with both effects.
    """

    years: int = 10
    firm_size: int = 50
    """The mean number of workers in a firm."""
    movers: float = 0.03
    """The share of workers who change firm, once."""
    reach: int = 100
    """How many firms along the ring a move can go."""

    @property
    def formula(self) -> str:
        return "wage ~ tenure + hours | worker + firm"

    @property
    def coefficients(self) -> dict[str, float]:
        return {"tenure": 0.05, "hours": 0.5}

    def _blocks(self, rng: np.random.Generator) -> Iterator[pa.Table]:
        firms = max(2, self.rows // (self.years * self.firm_size))
        firm_effects = rng.standard_normal(firms)
        per_year, per_hour = self.coefficients.values()
        workers = BLOCK_ROWS // self.years
        for block, size in enumerate(split(self.rows, workers * self.years)):
            worker, year = np.divmod(np.arange(size), self.years)
            first_firm = rng.integers(firms, size=workers)
            step = rng.integers(1, min(self.reach, firms - 1), size=workers, endpoint=True)
            moves = rng.random(workers) < self.movers
            move_year = np.where(moves, rng.integers(1, self.years, size=workers), self.years)
            moved = year >= move_year[worker]
            firm = (first_firm[worker] + moved * step[worker]) % firms
            tenure = (year - moved * move_year[worker]).astype(np.float64)
            effects = rng.standard_normal(workers)[worker] + firm_effects[firm]
            hours = effects / 2 + rng.standard_normal(size)
            wage = per_year * tenure + per_hour * hours + effects + rng.standard_normal(size)
            yield pa.table(
                {
                    "wage": wage,
                    "tenure": tenure,
                    "hours": hours,
                    "worker": block * workers + worker,
                    "firm": firm,
                    "year": 2000 + year,
                }
            )
