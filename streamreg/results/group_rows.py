"""Each row's prediction by the model of its own group."""

from __future__ import annotations

import numpy as np

from streamreg.design import UNSEEN, drop_missing, python_levels
from streamreg.errors import DataError
from streamreg.kernels.cell_sums import GROUPING, PLACE, VALUE
from streamreg.kernels.compile import Codes, Floats, Mask
from streamreg.solve import RowBlock
from streamreg.solve.groups import GroupSolver


class FittedByGroup:
    """A result by row, which reads the columns in `ids` besides the model's."""

    def __init__(self, solver: GroupSolver, skips_unseen: bool) -> None:
        self._levels, self._skips_unseen = solver.sums.levels, skips_unseen
        self.ids = self._levels.names
        parts = solver.parts(np.arange(self._levels.count, dtype=np.int32))
        self._directions = np.concatenate(list(map(solver.fitted_directions, parts)))
        self._dense = np.ascontiguousarray(self._directions[:, : len(solver.sums.pooled.origin)])

    def __call__(self, block: RowBlock) -> Floats:
        batch, keep, slots = block.batch, block.keep.copy(), block.model.slots
        labels = [batch.data.column(name) for name in self.ids]
        for column in labels:
            drop_missing(keep, column)
        groups = np.empty(len(keep), np.int32)
        levels = self._levels.lenient() if self._skips_unseen else self._levels.frozen()
        levels.encode(labels, keep, batch.start, groups)
        keep &= groups != UNSEEN

        fitted = block.rows.stored.project_by_group(self._dense, groups)
        columns = np.unique(slots.sparse.entries[:, VALUE]).tolist()
        dense = dict(zip(columns, block.dense(columns).by_column, strict=True)) if columns else {}
        self._require_known(block, keep & np.isnan(fitted), groups)
        for entry in slots.sparse.entries:
            if (grouping := entry[GROUPING]) not in slots.idle:
                own = slots.first_slots[grouping][batch.codes[grouping]] + entry[PLACE]
                fitted += self._directions[groups, own] * dense[entry[VALUE]]
                self._require_known(block, keep & np.isnan(fitted), groups, grouping)
        return np.ma.masked_array(fitted, ~keep | np.isnan(fitted))

    def _require_known(
        self, block: RowBlock, unknown: Mask, groups: Codes, grouping: int | None = None
    ) -> None:
        if self._skips_unseen or not unknown.any():
            return
        row = int(unknown.argmax())
        found = [(self._levels, groups[row])]
        if grouping is not None:
            found.append((block.model.slots.levels[grouping], block.batch.codes[grouping, row]))
        shown = (
            f"{name} = {python_levels(values[code : code + 1])[0]!r}"
            for levels, code in found
            for name, values in zip(levels.names, levels.values, strict=True)
        )
        raise DataError(
            f"The fitted data has no usable row with {' and '.join(shown)}, as "
            f"{block.batch.start.describe(row)} has."
        )
