"""An approximate Cholesky factor of a graph's Laplacian, after Kyng and Sachdeva.

Eliminating a node exactly would join all its neighbours. A random tree with the same expected
weights takes the place of that clique, so the graph never gains edges and never comes apart.
"""

import heapq
from typing import NamedTuple

import numpy as np

from streamreg.kernels.compile import Codes, Floats, Integers, allocating_kernel, kernel


class LaplacianFactor(NamedTuple):
    order: Integers
    totals: Floats
    """The weight of the edges of each node, in `order`, when it was eliminated."""
    starts: Integers
    neighbours: Codes
    shares: Floats


@allocating_kernel
def eliminate(ends: Codes, weights: Floats, nodes: int, kept: int) -> LaplacianFactor:
    """Eliminate nodes from `kept` up, then factor the rest. Overwrites `ends` and `weights`.

    Edge e joins ends[2e] and ends[2e + 1]. Half-edge h is listed under ends[h].
    """
    np.random.seed(0)
    heads, following = np.full(nodes, -1), np.empty(len(ends), np.int64)
    degrees = np.zeros(nodes, np.int64)
    for half in range(len(ends)):
        following[half], heads[ends[half]] = heads[ends[half]], half
        degrees[ends[half]] += 1
    queue = [(0, node) for node in range(kept, nodes)] + [(1, node) for node in range(kept)]
    order, totals, starts = np.empty(kept, np.int64), np.zeros(kept), np.zeros(kept + 1, np.int64)
    heapq.heapify(queue)
    neighbours, shares = [np.int32(0)][:0], [0.0][:0]
    half_to, halves, done = np.full(nodes, -1), np.empty(nodes, np.int64), 0
    while queue:
        listed, node = heapq.heappop(queue)
        if node < kept and degrees[node] > listed:
            heapq.heappush(queue, (degrees[node], node))
            continue
        # Gather one half-edge to each neighbour, with the weight of all that lead there.
        count, half = 0, heads[node]
        while half >= 0:
            other = ends[half ^ 1]
            if weights[half >> 1] > 0 and half_to[other] < 0:
                half_to[other] = halves[count] = half
                count += 1
            elif weights[half >> 1] > 0:
                weights[half_to[other] >> 1] += weights[half >> 1]
                weights[half >> 1] = 0.0
                degrees[other] -= 1
            half = following[half]
        own = halves[:count][np.argsort(weights[halves[:count] >> 1])]
        others, spread = ends[own ^ 1], weights[own >> 1]
        running = np.cumsum(spread)
        for i in range(count):
            half_to[others[i]] = -1
            if node < kept:
                neighbours.append(others[i])
                shares.append(spread[i] / running[-1])
            rest = running[-1] - running[i]
            weights[own[i] >> 1] = spread[i] * (rest / running[-1])
            if i == count - 1:
                degrees[others[i]] -= 1
                break
            drawn = np.searchsorted(running, running[i] + np.random.random() * rest)
            partner = others[min(max(drawn, i + 1), count - 1)]
            ends[own[i]], following[own[i]], heads[partner] = partner, heads[partner], own[i]
            degrees[partner] += 1
        if node < kept:
            order[done], totals[done] = node, running[-1] if count else 0.0
            starts[done + 1] = len(neighbours)
            done += 1
    return LaplacianFactor(order, totals, starts, np.array(neighbours), np.array(shares))


@kernel
def substitute(factor: LaplacianFactor, values: Floats) -> None:
    """Solve L·x = values in place, L being the factored Laplacian. A component's last node is 0."""
    order, totals, starts, neighbours, shares = factor
    for i in range(len(order)):
        for k in range(starts[i], starts[i + 1]):
            for j in range(values.shape[1]):
                values[neighbours[k], j] += shares[k] * values[order[i], j]
    for i in range(len(order) - 1, -1, -1):
        for j in range(values.shape[1]):
            values[order[i], j] = values[order[i], j] / totals[i] if totals[i] else 0.0
        for k in range(starts[i], starts[i + 1]):
            for j in range(values.shape[1]):
                values[order[i], j] += shares[k] * values[neighbours[k], j]
