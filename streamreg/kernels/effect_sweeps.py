"""Sweeps over the level codes of rows, for two or more fixed effects.

codes[q, r] is the level of effect q in row r. All effects' levels are numbered in one sequence.
The rows of tables by level are a multiple of WIDTH long.
"""

import numpy as np

from streamreg.kernels import double_double as dd
from streamreg.kernels.compile import Codes, Floats, Integers, Mask, inline, kernel
from streamreg.kernels.effect_sums import WIDTH
from streamreg.kernels.intrinsics import load_block, splat, start_of, store_block


@kernel
def transfer(sources: Codes, targets: Codes, weights: Floats, source: Floats, out: Floats) -> None:
    """out[each target of row r] += weights[r] · Σ source[each source of row r]"""
    given = sources, targets, weights, source, out
    # With their counts as constants, the usual cases compile to loops that are much tighter.
    if len(sources) == len(targets) == 1:
        _transfer(given, 1, 1)
    elif len(sources) == 2 and len(targets) == 1:
        _transfer(given, 2, 1)
    else:
        _transfer(given, len(sources), len(targets))


@inline
def _transfer(
    given: tuple[Codes, Codes, Floats, Floats, Floats], sources: int, targets: int
) -> None:
    reads, writes, rows = start_of(given[0]), start_of(given[1]), given[0].shape[1]
    weights, source, out = given[2:]
    for j in range(0, out.shape[1], WIDTH):
        for r in range(rows):
            value = load_block(source, reads[r], j, 1, WIDTH)
            for q in range(1, sources):
                value = value + load_block(source, reads[q * rows + r], j, 1, WIDTH)
            if len(weights):
                value = value * weights[r]
            for q in range(targets):
                level = writes[q * rows + r]
                store_block(out, level, j, 1, load_block(out, level, j, 1, WIDTH) + value)


@kernel
def renumber(codes: Codes, numbers: Codes) -> None:
    """codes = numbers[codes]"""
    for r in range(len(codes)):
        codes[r] = numbers[np.uint32(codes[r])]


@kernel
def compress(codes: Codes, keep: Mask, out: Codes) -> None:
    """out = codes[:, keep]"""
    for q in range(len(codes)):
        source, target, at = start_of(codes[q]), start_of(out[q]), 0
        for r in range(len(keep)):
            if at == out.shape[1]:
                break
            target[at] = source[r]
            at += keep[r]


@kernel
def subtract_exactly(
    codes: Codes, weights: Floats, are_counts: bool, effects: Floats, sums: Floats
) -> None:
    """sums[:, each level of row r] −= weights[r] · Σ effects[each level of row r], in double-double

    A weight is the square of its rounded root, as it is in the sums, unless it counts rows.
    """
    zero = splat(0.0, WIDTH)
    for j in range(0, effects.shape[1], WIDTH):
        for r in range(codes.shape[1]):
            value = zero, zero
            for q in range(len(codes)):
                value = dd.add(value, (zero - load_block(effects, codes[q, r], j, 1, WIDTH), zero))
            if are_counts:
                value = dd.multiply(value, (splat(weights[r], WIDTH), zero))
            elif len(weights):
                root = splat(np.sqrt(weights[r]), WIDTH), zero
                value = dd.multiply(value, dd.multiply(root, root))
            for q in range(len(codes)):
                level = codes[q, r]
                high = load_block(sums[0], level, j, 1, WIDTH)
                high, low = dd.add((high, load_block(sums[1], level, j, 1, WIDTH)), value)
                store_block(sums[0], level, j, 1, high)
                store_block(sums[1], level, j, 1, low)


@inline
def _root(parents: Codes, level: int) -> int:
    while parents[level] != level:
        parents[level] = parents[parents[level]]
        level = parents[level]
    return level


@kernel
def link(codes: Codes, anchors: Codes, moves: Mask, parents: Codes) -> int:
    """Join the levels of each later effect that share a level of the first.

    anchors[q, g] is the first level of effect q + 1 seen with g, or -1, and moves[q, g] whether
    another has been. Returns how many joins were made.
    """
    joins = 0
    for q in range(len(anchors)):
        for r in range(codes.shape[1]):
            joins += _note(q, codes[0, r], codes[q + 1, r], anchors, moves, parents)
    return joins


@inline
def _note(q: int, first: int, level: int, anchors: Codes, moves: Mask, parents: Codes) -> bool:
    if anchors[q, first] < 0:
        anchors[q, first] = level
    if anchors[q, first] == level:
        return False
    moves[q, first] = True
    return _join(parents, anchors[q, first], level)


@inline
def _join(parents: Codes, one: int, other: int) -> bool:
    a, b = _root(parents, one), _root(parents, other)
    parents[max(a, b)] = min(a, b)
    return a != b


@kernel
def merge_links(
    anchors: Codes, moves: Mask, parents: Codes, their_anchors: Codes, moved: Mask, theirs: Codes
) -> None:
    """Take in what `link` found in other rows."""
    for level in range(len(parents)):
        _join(parents, level, theirs[level])
    for q in range(len(anchors)):
        for first in range(anchors.shape[1]):
            moves[q, first] |= moved[q, first]
            if their_anchors[q, first] >= 0:
                _note(q, first, their_anchors[q, first], anchors, moves, parents)


@kernel
def flatten(parents: Codes) -> None:
    """parents[level] = the root of its tree. One pass does, as no parent follows its child."""
    for level in range(len(parents)):
        parents[level] = parents[parents[level]]


@kernel
def tally_neighbours(codes: Codes, copies: Floats, degrees: Integers, sums: Codes) -> None:
    """degrees[level] += 1 and sums[level] ^= codes[:, r], for each level of each row r.

    With one row left in a level, the XOR is that row's codes. A repeated row counts as two.
    """
    for r in range(codes.shape[1]):
        for q in range(len(codes)):
            degrees[codes[q, r]] += 2 if len(copies) and copies[r] > 1 else 1
            for other in range(len(codes)):
                sums[codes[q, r], other] ^= codes[other, r]


@kernel
def peel(
    degrees: Integers, sums: Codes, stack: Codes, row: Codes, table: Floats, alone: Mask
) -> None:
    """Remove each row that is alone in one of its levels, until none is.

    That level is marked `alone`, and keeps the row's sums in `table`. The row's other levels lose
    them.
    """
    for start in range(len(degrees)):
        stack[0], height = start, 1
        while height:
            height -= 1
            own = stack[height]
            if degrees[own] != 1:
                continue
            alone[own] = True
            for q in range(len(row)):
                row[q] = sums[own, q]
            for level in row:
                degrees[level] -= 1
                for other in range(len(row)):
                    sums[level, other] ^= row[other]
                for s in range(table.shape[2] if level != own else 0):
                    left = dd.add(dd.get(table, level, s), dd.negative(dd.get(table, own, s)))
                    dd.put(table, level, s, left)
                if degrees[level] == 1:
                    stack[height] = level
                    height += 1


@kernel
def count_combinations(codes: Codes, copies: Floats, sizes: Integers, counts: Floats) -> None:
    """counts.reshape(sizes)[codes[:, r]] += copies[r], or 1 if there are none."""
    for r in range(codes.shape[1]):
        key = 0
        for effect in range(len(sizes)):
            key = key * sizes[effect] + codes[effect, r]
        counts[np.uint64(key)] += copies[r] if len(copies) else 1.0
