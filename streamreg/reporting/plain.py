"""Tables as plain text and as JSON."""

import math
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from streamreg.reporting.summary import number, printable


def cell(value: Any) -> str:
    return number(value) if isinstance(value, float) else str(value)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """With the first column to the left, and the others to the right."""
    cells = [list(map(printable, row)) for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    lines = ([name.ljust(first), *map(str.rjust, rest, widths)] for name, *rest in cells)
    return "\n".join(map("  ".join, lines))


def json_rows(table: pa.Table) -> list[dict[str, Any]]:
    """With None for NaN and infinity, and text for times, decimals and bytes."""

    def strict(value: Any) -> Any:
        if isinstance(value, float):
            return value if math.isfinite(value) else None
        return value if isinstance(value, int) else str(value)

    return [{name: strict(value) for name, value in row.items()} for row in table.to_pylist()]
