"""Variants of known solutions: trees in which one subtree is replaced, wrapped or unwrapped.

A variant is five slices of the corpus: its base before a target node; a donor's subtree up to a
hole; any subtree, which fills the hole; the rest of the donor's subtree; and the rest of the base.
Donors are drawn near the target in a sorted order of all nodes, at a distance of any magnitude.
That acts like a context model with backoff, and needs no fitting.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from jaxals.language import OPEN

Indices = NDArray[np.intp]
_KEY_BITS = 62
_FILTER_BITS = 26
# These were tuned on the OEIS, for new solutions per second.
_SHARES = 0.45, 0.01, 0.5, 0.04  # of the kinds of edit, in the order of `draw_variants`
_ROOT_SHARE = 0.1  # of the targets, beyond the root's share as one of the nodes
_WIDEN_DONOR, _WIDEN_TARGET = 0.25, 0.15
_FREE_REPLACING_NODES, _FREE_WRAPPING_NODES, _SIZE_PENALTY = 7, 5, 1.5
_MIN_RADIUS_BITS = 2
_INNER_OPERATOR_SHARE = 0.08  # of the nodes of a random tree, below its root


class Corpus:
    """The nodes of all known programs, one program after another."""

    def __init__(
        self,
        programs: NDArray[Any],
        weights: NDArray[np.float64],
        arities: Sequence[int],
    ) -> None:
        """`programs` are [program, cell]. `weights` [program] select the bases."""
        self.cell_count, is_node = programs.shape[1], programs != OPEN
        self._sizes, self._weights = is_node.sum(axis=1), weights / weights.sum()
        self._roots = np.cumsum(self._sizes) - self._sizes
        tokens = programs[is_node].astype(np.min_scalar_type(-len(arities)))
        self._ends, self._parents, positions = _link_nodes(np.take(arities, tokens))
        roles = (tokens[self._parents].astype(np.int64) * (max(arities) + 1)) + positions
        # Rows are padded to whole 32-bit words, which the filter of repeats hashes.
        self._width = -(-self.cell_count // 4) * 4
        padded = np.pad(tokens, (0, self._width), constant_values=OPEN)
        self._windows = sliding_window_view(padded, self._width)

        nodes, token_bits = np.arange(len(tokens)), len(arities).bit_length()
        context_keys, content_keys = roles, np.zeros_like(nodes)
        cells, sizes = np.nonzero(is_node)[1], self._ends - nodes
        for distance in range((_KEY_BITS - int(context_keys.max()).bit_length()) // token_bits):
            context_keys <<= token_bits
            context_keys |= (np.roll(tokens, distance + 1) + 1) * (cells > distance)
            content_keys <<= token_bits
            content_keys |= (np.roll(tokens, -distance) + 1) * (sizes > distance)
        self._by_context, self._by_content = _NodeOrder(context_keys), _NodeOrder(content_keys)

    def draw_variants(self, generator: np.random.Generator, count: int) -> NDArray[Any]:
        """Programs [variant, cell] from `count` draws, less those that bring in too many nodes."""
        bases = np.repeat(np.arange(len(self._roots)), generator.multinomial(count, self._weights))
        generator.shuffle(bases)
        roots, ends, parents = self._roots[bases], self._ends, self._parents
        offsets = generator.integers(self._sizes[bases]) * (generator.random(count) > _ROOT_SHARE)
        targets = roots + offsets
        fillers, donors, holes = targets.copy(), np.zeros_like(roots), np.zeros_like(roots)
        bounds = np.round(np.cumsum([0, *_SHARES]) * count).astype(int)
        replaced, called, wrapped, unwrapped = map(slice, bounds[:-1], bounds[1:])
        climb = partial(self._draw_ancestors, generator)

        # A subtree from a similar context, or a whole program, replaces the target.
        fillers[replaced] = self._by_context.draw_neighbors(generator, targets[replaced])
        fillers[called] = generator.choice(self._roots, len(targets[called]))
        # The target gets the surroundings of a similar subtree, or loses some of its own.
        holes[wrapped] = self._by_content.draw_neighbors(generator, targets[wrapped])
        donors[wrapped] = climb(parents[holes[wrapped]], _WIDEN_DONOR)
        targets[wrapped] = climb(targets[wrapped], _WIDEN_TARGET)
        targets[unwrapped] = climb(parents[targets[unwrapped]], _WIDEN_DONOR)

        starts = np.array([roots, donors, fillers, ends[holes], ends[targets]])
        lengths = np.array([targets, holes, ends[fillers], ends[donors], ends[roots]]) - starts
        excess = (lengths[1] + lengths[3]) / _FREE_WRAPPING_NODES
        excess[: called.stop] = lengths[2, : called.stop] / _FREE_REPLACING_NODES
        is_kept = generator.random(count) * excess**_SIZE_PENALTY < 1
        is_kept &= lengths.sum(axis=0) <= self.cell_count
        return self._join_slices(starts[:, is_kept], lengths[:, is_kept])

    def _draw_ancestors(
        self, generator: np.random.Generator, nodes: Indices, probability: float
    ) -> Indices:
        """Move each node to its parent with this probability, again and again."""
        nodes, moving = nodes.copy(), np.arange(len(nodes))
        while len(moving := moving[generator.random(len(moving)) < probability]):
            nodes[moving] = self._parents[nodes[moving]]
        return nodes

    def _join_slices(self, starts: Indices, lengths: Indices) -> NDArray[Any]:
        """Each slice is copied as a whole window, whose excess the next one overwrites."""
        rows = np.empty((starts.shape[1], 2 * self._width), self._windows.dtype)
        if not len(rows):
            return rows[:, : self._width]
        windows = sliding_window_view(rows.ravel(), self._width, writeable=True)
        positions = np.arange(0, rows.size, rows.shape[1])
        for start, length in zip(starts, lengths, strict=True):
            windows[positions] = self._windows[start]
            positions += length
        windows[positions] = OPEN
        return np.ascontiguousarray(rows[:, : self._width])


class _NodeOrder:
    """All nodes, sorted by a key."""

    def __init__(self, keys: NDArray[np.int64]) -> None:
        self._nodes = np.argsort(keys, kind="stable").astype(np.int32)
        self._ranks = np.empty_like(self._nodes)
        self._ranks[self._nodes] = np.arange(len(keys))

    def draw_neighbors(self, generator: np.random.Generator, nodes: Indices) -> NDArray[np.int32]:
        node_count = len(self._nodes)
        most_bits = node_count.bit_length()
        radii = 1 << generator.integers(min(_MIN_RADIUS_BITS, most_bits), most_bits + 1, len(nodes))
        return self._nodes[(self._ranks[nodes] + generator.integers(-radii, radii)) % node_count]


class RepeatFilter:
    """Remembers recent programs by a 58-bit hash. Forgetting one costs time, and nothing else."""

    def __init__(self) -> None:
        self._checks = np.zeros(2**_FILTER_BITS, np.uint32)

    def drop_repeats(self, programs: NDArray[Any]) -> NDArray[Any]:
        """The rows that it has not seen before, which it has seen afterwards."""
        words = programs.view(np.uint32)
        multipliers = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)
        hashes = words @ multipliers
        hashes = (hashes ^ hashes >> 32) * np.uint64(0x9E3779B97F4A7C15)
        hashes, indices = np.unique(hashes, return_index=True)
        slots, checks = hashes >> 64 - _FILTER_BITS, hashes.astype(np.uint32)
        is_new = self._checks[slots] != checks
        self._checks[slots] = checks
        return programs[np.sort(indices[is_new])]


def compute_rarities(programs: NDArray[np.int32]) -> NDArray[np.float64]:
    """[program]: a weight that falls with the number of programs that use its rarest token."""
    uses_token = np.zeros((len(programs), programs.max() + 2), bool)
    np.put_along_axis(uses_token, programs, True, axis=1)  # OPEN sets the extra column.
    counts = np.where(uses_token, uses_token.sum(axis=0), len(programs))[:, :-1]
    return counts.min(axis=1) ** -0.5


def compute_roles(programs: NDArray[np.int32], arities: Sequence[int]) -> NDArray[np.int32]:
    """[program, cell]: the role of each node, numbered as in `list_role_names`."""
    is_node, roles = programs != OPEN, np.zeros_like(programs)
    tokens = programs[is_node]
    _, parents, positions = _link_nodes(np.take(arities, tokens))
    roles[is_node] = np.where(positions, np.cumsum(arities)[tokens[parents]] + 1 - positions, 0)
    return roles


def draw_random_trees(
    generator: np.random.Generator, arities: Sequence[int], count: int, cell_count: int
) -> NDArray[np.int32]:
    """Up to `count` small programs [tree, cell], with every operator equally likely at the root."""
    leaves, operators = np.flatnonzero(np.equal(arities, 0)), np.flatnonzero(arities)
    trees = np.full((count * bool(len(operators)), cell_count), OPEN, np.int32)
    open_counts = np.ones(len(trees), int)
    for cell in range(cell_count):
        rows = np.flatnonzero(open_counts)
        is_operator = generator.random(len(rows)) < (_INNER_OPERATOR_SHARE if cell else 1)
        trees[rows, cell] = generator.choice(leaves, len(rows))
        trees[rows[is_operator], cell] = generator.choice(operators, is_operator.sum())
        open_counts[rows] += np.take(arities, trees[rows, cell]) - 1
    return trees[open_counts == 0]


def _link_nodes(arities: NDArray[Any]) -> tuple[NDArray[np.int32], ...]:
    """For trees in prefix order: each node's subtree end, its parent, and its argument position.

    Positions count from 1 at the last argument. A root is its own parent, with position 0.
    """
    nodes = np.arange(len(arities), dtype=np.int32)
    ends, parents, missing_counts = nodes + 1, nodes.copy(), arities.copy()
    positions = np.zeros_like(nodes)
    # A node adopts the subtree that follows it as soon as that is complete.
    incomplete = np.flatnonzero(missing_counts)
    while len(incomplete):
        ready = incomplete[missing_counts[ends[incomplete]] == 0]
        parents[ends[ready]], positions[ends[ready]] = ready, missing_counts[ready]
        ends[ready] = ends[ends[ready]]
        missing_counts[ready] -= 1
        incomplete = incomplete[missing_counts[incomplete] > 0]
    return ends, parents, positions
