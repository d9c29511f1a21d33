"""Taxi trips: rounded decimals, nulls, strings and ids, compressed as real files are."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from data_gen.spec import BLOCK_ROWS, Spec, level_names, split

PAYMENTS = ["app", "card", "cash", "dispute", "voucher"]
ZONES = level_names("Z", 260)
NULL_SHARE = 0.02
_SCATTER = 0x2545_F491_4F6C_DD1D  # odd, so no two ids collide


@dataclass(frozen=True, kw_only=True)
class Trips(Spec):
    """Columns `fare`, `dist`, `mins`, `pax`, `pay`, `zone`, `hour`, `driver` and `day`.

    The last five each move the fare but not the other predictors, so the slopes are the same with
    or without them. `dist` and `mins` are positive, and 2% of `pax` is null.
    """

    codec: str = "zstd"
    drivers: int = 100_000
    days: int = 1_000
    scattered: bool = False
    """Whether the ids of drivers and days are spread over 62 bits, as hashed ids are."""

    @property
    def formula(self) -> str:
        return "fare ~ dist + mins + pax"

    @property
    def coefficients(self) -> dict[str, float]:
        return {"Intercept": 8.0, "dist": 2.5, "mins": 0.4, "pax": 0.25}

    def _blocks(self, rng: np.random.Generator) -> Iterator[pa.Table]:
        counts = {
            "pay": len(PAYMENTS),
            "zone": len(ZONES),
            "hour": 24,
            "driver": self.drivers,
            "day": self.days,
        }
        effects = {name: rng.uniform(-0.5, 0.5, count) for name, count in counts.items()}
        intercept, per_mile, per_minute, per_passenger = self.coefficients.values()
        for size in split(self.rows, BLOCK_ROWS):
            dist = np.round(0.1 + rng.lognormal(0.6, 0.7, size), 2)
            mins = np.round(1 + dist * rng.lognormal(1.2, 0.3, size), 1)
            pax = np.minimum(rng.geometric(0.6, size), 6)
            fare = intercept + per_mile * dist + per_minute * mins + per_passenger * pax
            fare += rng.standard_normal(size)
            codes = {name: rng.integers(count, size=size) for name, count in counts.items()}
            for name, effect in effects.items():
                fare += effect[codes[name]] - effect.mean()
            for name in ("driver", "day") if self.scattered else ():
                codes[name] = codes[name] * _SCATTER % 2**62
            yield pa.table(
                {
                    "fare": np.round(fare, 2),
                    "dist": dist,
                    "mins": mins,
                    "pax": pa.array(pax, mask=rng.random(size) < NULL_SHARE),
                    **codes,
                    "pay": pa.array(PAYMENTS).take(codes["pay"]),
                    "zone": pa.array(ZONES).take(codes["zone"]),
                }
            )
