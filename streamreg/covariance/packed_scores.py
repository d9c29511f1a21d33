"""The pass over the scores of a lineup, in which each row is read once for all that use it."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from streamreg.covariance.base import Covariance, Sandwich
from streamreg.covariance.cluster import Cluster, Nesting, columns_of_effects
from streamreg.covariance.driscoll_kraay import DriscollKraay
from streamreg.covariance.heteroscedastic import Heteroscedastic
from streamreg.covariance.lineup import Lineup, Member, lined_up, packed_slots
from streamreg.covariance.scores import LevelScores, Scores, sandwiches
from streamreg.design import Batch, Levels, columns_of, grown
from streamreg.design.containment import Tree
from streamreg.engine import Pass
from streamreg.kernels import many_scores as kernels
from streamreg.kernels.compile import Floats, Mask
from streamreg.kernels.effect_sums import WIDTH, add_rows
from streamreg.kernels.workspace import aligned_zeros, padded, workspace
from streamreg.solve import Solution, Tally
from streamreg.sources import ArrowBatch, Request
from streamreg.sources.splicing import Leftovers

_CANCELLATION = 1e6  # in a variance, which leaves sums in float64 ten digits


def packed(kind: Covariance) -> type[PackedScores] | None:
    if isinstance(kind, DriscollKraay) or (isinstance(kind, Cluster) and kind.kind == "CR1"):
        return _ByLevel
    return _Squared if isinstance(kind, Heteroscedastic) and kind.number < 2 else None


class _Plan(NamedTuple):
    kind: Covariance
    lineup: Lineup
    ways: list[Sequence[str]]
    """The columns by whose levels scores are summed."""
    in_doubt: set[tuple[int, int]]
    """Pairs of an effect and a way, of which only the data can tell whether they are nested."""
    may_wait: bool


class PackedScores(Pass):
    label = Scores.label

    def __init__(self, plan: _Plan) -> None:
        self._plan, self._packing, self._steps = plan, plan.lineup.packing, plan.lineup.steps
        self._slots = plan.lineup.slots.frozen()
        self._left_out = [Leftovers(plan.may_wait) for _ in self._steps]
        self._rows = np.zeros(len(self._steps), np.int64)
        self._squares = np.zeros(len(self._packing.scales))

    @classmethod
    def of(
        cls, kind: Covariance, tree: Tree, solutions: Sequence[Solution], may_wait: bool
    ) -> tuple[Self, list[Member]]:
        effects = enumerate(columns_of_effects(tree.design))
        cancelled = [index for index, columns in effects if kind.ids and {*kind.ids} <= columns]
        lineup, members = lined_up(tree, solutions, cancelled)
        sums = [kind.empty_sums(member.model) for member in members]
        ways = [each.names for each in sums[0] if isinstance(each, LevelScores)]
        in_doubt = {
            (effect, nesting.column)
            for member, own in zip(members, sums, strict=True)
            for nesting in own
            for effect, found in member.effects.items()
            if isinstance(nesting, Nesting) and nesting.effect == found.place
        }
        return cls(_Plan(kind, lineup, ways, in_doubt, may_wait)), members

    @staticmethod
    def suits(solution: Solution) -> bool:
        return True

    @property
    def request(self) -> Request:
        return self._slots.design.request

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self._left_out)

    def fresh(self) -> Self:
        return type(self)(self._plan)

    def update(self, arrow: ArrowBatch) -> None:
        self._read(0, arrow)
        self._hand_down()

    def merge(self, later: Self) -> None:
        self._rows += later._rows
        self._squares += later._squares
        for mine, theirs in zip(self._left_out, later._left_out, strict=True):
            mine.merge(theirs)
        self._hand_down()

    def finish(self) -> None:
        self._hand_down(is_last=True)

    def sandwich(self, index: int, member: Member) -> Sandwich | None:
        """What the member would have alone, or None if float64 has spoiled its sums."""
        steps = [s for s, step in enumerate(self._steps) if index in step.members]
        squares = self._squares[index] / self._packing.scales[index] ** 2
        tally = Tally(int(self._rows[steps].sum()), float(squares))
        tally.require_fitted(member.solution, member.model)
        sums = self._unpacked(index, member, steps)
        return sandwiches(self._plan.kind, [sums], [member.solution])[0] if sums else None

    @abstractmethod
    def _add(self, step: int, batch: Batch) -> None: ...

    @abstractmethod
    def _unpacked(self, index: int, member: Member, steps: list[int]) -> list[Any]: ...

    def _read(self, step: int, arrow: ArrowBatch) -> None:
        design, self._slots.idle, alive, _, heirs, unwanted = self._steps[step]
        self._slots.encode(batch := design.read(arrow))
        for effect, levels in alive.items():
            batch.keep &= levels[self._slots.of_effects(batch.codes)[effect]]
        if batch.keep.any():
            self._add(step, batch)
        self._rows[step] += (rows := np.count_nonzero(batch.keep))
        if heirs and rows < len(batch):
            self._left_out[step].add(arrow, batch.keep, batch.matches, unwanted)

    def _hand_down(self, is_last: bool = False) -> None:
        for step, left_out in zip(self._steps, self._left_out, strict=True):
            for arrow in left_out.due(is_last):
                for heir in step.heirs:
                    self._read(heir, arrow)

    def _operands(
        self, step: int, batch: Batch, factors: Floats, squares: Floats
    ) -> tuple[kernels.Rows, kernels.Packing, kernels.Buffers]:
        lineup, packing, run = self._plan.lineup, self._packing, kernels.RUN_ROWS
        first, second, third = (t.at(self._slots.of_effects(batch.codes)) for t in lineup.effects)
        given = batch.view(weighted=False), self._slots.sparse, lineup.origin, batch.weights
        buffers = kernels.Buffers(
            aligned_zeros(run, padded(len(packing.places))),
            aligned_zeros(run, len(packing.scales)),
            aligned_zeros(run, padded(packing.starts[-1] + kernels.BLOCK)),
            np.zeros((len(self._slots.sparse.entries), run), np.int64),
            squares,
            workspace.tile(len(lineup.origin)),
        )
        scales, members = np.zeros_like(packing.scales), self._steps[step].members
        scales[members] = packing.scales[members]
        rows = kernels.Rows(*given, factors, first, second, third)
        return rows, packing._replace(scales=scales), buffers


class _ByLevel(PackedScores):
    """A level's row has the packed scores, a count of its rows in each step, then the cells."""

    def __init__(self, plan: _Plan) -> None:
        super().__init__(plan)
        self._levels = list(map(Levels, plan.ways))
        self._first_count, cells = int(self._packing.starts[-1]), int(self._packing.cells.sum())
        width = padded(self._first_count + len(self._steps) + cells)
        # Rows that are never touched take no memory, so an effect's levels get theirs at once.
        known = {tuple(each.names): each.count for each in self._slots.levels}
        self._tables = [aligned_zeros(known.get(tuple(way), 0), width) for way in plan.ways]
        self._nestings: dict[tuple[int, int, int], Nesting] = {}
        """By step, effect and way."""

    @property
    def nbytes(self) -> int:
        pairs = zip(self._levels, self._tables, strict=True)
        return super().nbytes + sum(table[: levels.count].nbytes for levels, table in pairs)

    def __getstate__(self) -> dict[str, Any]:
        pairs = zip(self._levels, self._tables, strict=True)
        return vars(self) | {"_tables": [table[: levels.count] for levels, table in pairs]}

    def _add(self, step: int, batch: Batch) -> None:
        codes = [levels.codes_of(batch) for levels in self._levels]
        for way, levels in enumerate(self._levels):
            self._tables[way] = table = grown(self._tables[way], levels.count)
            squares = self._squares.copy() if way else self._squares
            operands = self._operands(step, batch, batch.weights, squares)
            kernels.add_scores_by_group(*operands, codes[way], self._first_count + step, table)
        for effect, way in self._plan.in_doubt:
            found = self._slots.of_effects(batch.codes)
            self._nesting(step, effect, way).add(found, self._levels[way], codes[way], batch.keep)

    def _nesting(self, step: int, effect: int, way: int) -> Nesting:
        if (key := (step, effect, way)) not in self._nestings:
            size = self._slots.of_effects(self._slots.levels)[effect].count
            self._nestings[key] = Nesting(effect, way, size)
        return self._nestings[key]

    def merge(self, later: Self) -> None:
        for way, levels in enumerate(self._levels):
            codes = levels.merge(later._levels[way])
            self._tables[way] = grown(self._tables[way], levels.count)
            add_rows(self._tables[way], codes, later._tables[way])
        for key, nesting in later._nestings.items():
            self._nesting(*key).merge(nesting)
        super().merge(later)

    @cached_property
    def _seen(self) -> list[Mask]:
        """By way, step and level."""
        columns = self._first_count + np.arange(len(self._steps))
        pairs = zip(self._levels, self._tables, strict=True)
        return [(columns_of(t[: levels.count], columns) > 0).T.copy() for levels, t in pairs]

    def _unpacked(self, index: int, member: Member, steps: list[int]) -> list[Any]:
        packing, sums = self._packing, self._plan.kind.empty_sums(member.model)
        slots, places = packed_slots(member, packing, index)
        start, stop = packing.starts[index : index + 2]
        for way, own in enumerate(sums[: len(self._levels)]):
            levels, table = self._levels[way], self._tables[way]
            first_cell = table.shape[1] - packing.cells[index:].sum()
            columns = np.zeros(len(member.slots), np.int64)  # Its basis ignores the other slots.
            is_cell = start + places >= stop
            columns[slots] = start + places + is_cell * (first_cell - stop)
            own.levels, own.table = levels, columns_of(table[: levels.count], columns)
            if not (seen := self._seen[way][steps].any(axis=0)).all():
                own.levels, own.table = levels.only(np.flatnonzero(seen)), own.table[seen]
        common = {found.place: effect for effect, found in member.effects.items()}
        for nesting in sums[len(self._levels) :]:
            first, *others = (
                self._nesting(s, common[nesting.effect], nesting.column) for s in steps
            )
            pooled = copy.deepcopy(first)
            for other in others:
                pooled.merge(other)
            nesting.holds = pooled.holds
        return sums


class _Squared(PackedScores):
    """The products of each member's scores, in one array."""

    def __init__(self, plan: _Plan) -> None:
        super().__init__(plan)
        self._sizes = np.diff(self._packing.starts) + self._packing.cells
        self._corners = np.cumsum([0, *(self._sizes * (self._sizes + WIDTH))])
        self._sums = aligned_zeros(self._corners[-1])

    @staticmethod
    def suits(solution: Solution) -> bool:
        squares = solution.problem.geometry().sums[0].diagonal()
        return _keeps_digits(solution, np.abs(squares), np.ones(1))

    @property
    def nbytes(self) -> int:
        return super().nbytes + self._sums.nbytes

    def _add(self, step: int, batch: Batch) -> None:
        factors = batch.weights
        if self._slots.design.rules.frequency:
            factors = np.sqrt(np.where(batch.keep, factors, 0.0))
        operands = self._operands(step, batch, factors, self._squares)
        kernels.add_score_products(*operands, self._corners, self._sums)

    def merge(self, later: Self) -> None:
        self._sums += later._sums
        super().merge(later)

    def _unpacked(self, index: int, member: Member, steps: list[int]) -> list[Any]:
        own = self._sums[self._corners[index] : self._corners[index + 1]]
        slots, places = packed_slots(member, self._packing, index)
        rows, columns = np.maximum(places[:, None], places), np.minimum(places[:, None], places)
        sums, solution = self._plan.kind.empty_sums(member.model), member.solution
        matrix, axes = sums[0].matrix[0], solution.row_axes
        matrix[slots[:, None], slots] = own.reshape(self._sizes[index], -1)[rows, columns]
        if not member.effects:
            sums[0].origin[:] = member.model.origin
        if not np.isfinite(matrix).all():
            return []
        variances = np.linalg.eigvalsh(axes @ matrix @ axes.T)
        return sums if _keeps_digits(solution, matrix.diagonal(), variances) else []


def _keeps_digits(solution: Solution, squares: Floats, variances: Floats) -> bool:
    """Whether products of slots with these squares can give these variances of coordinates."""
    terms = np.square(np.abs(solution.row_axes) @ np.sqrt(squares))
    return bool(terms.max(initial=0.0) < _CANCELLATION * variances.min(initial=np.inf))
