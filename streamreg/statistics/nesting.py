"""Whether each level of a fixed effect lies within one cluster."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamreg.kernels.compile import Codes, Integers


class Nesting:
    def __init__(self, levels: int) -> None:
        self.holds = True
        self._clusters = np.zeros(levels, np.int64)
        """By level, the fingerprint of its cluster, or 0 before it has a row."""

    def update(self, levels: Codes | Integers, clusters: Integers) -> None:
        if self.holds:
            before = self._clusters[levels]
            self._clusters[levels] = np.where(before == 0, clusters, before)
            self.holds = bool((self._clusters[levels] == clusters).all())

    def merge(self, later: Nesting) -> None:
        self.holds &= later.holds
        if self.holds:
            seen = np.flatnonzero(later._clusters)
            self.update(seen, later._clusters[seen])

    def snapshot(self) -> dict[str, Any]:
        return {"holds": self.holds, "clusters": self._clusters}

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.holds, self._clusters = saved["holds"], saved["clusters"]
