"""A progress bar that appears only when the work turns out to be long."""

import sys
import time
from typing import Any

_DELAY_SECONDS = 1.0
_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
_FORMAT_WITHOUT_TOTAL = "{desc}: {elapsed}{postfix}"


def someone_is_watching() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    """Any thread may add to `rows`. The rest is for the thread that runs the pass."""

    def __init__(self, label: str, total: int | None, wanted: bool | None) -> None:
        self.rows = 0
        self._label, self._total, self._done = label, total, 0
        shown = someone_is_watching() if wanted is None else wanted
        delay = 0.0 if wanted else _DELAY_SECONDS
        self._due = time.monotonic() + delay if shown else float("inf")
        self._bar: Any = None

    def advance(self, size: int = 0) -> None:
        self._done += size
        if self._bar is None:
            if time.monotonic() < self._due:
                return
            from tqdm import tqdm

            self._bar = tqdm(
                desc=self._label,
                total=self._total,
                initial=self._done,
                bar_format=_FORMAT if self._total else _FORMAT_WITHOUT_TOTAL,
                miniters=0,
                leave=False,
            )
        if self.rows:
            self._bar.set_postfix_str(f"{self.rows:,} rows", refresh=False)
        self._bar.update(self._done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
