"""A trie of all tasks' expected outputs: built on the host, and walked on the device.

Tasks are sorted by their outputs. Each then owns a chain of consecutive nodes, for the outputs that
follow the prefix that it shares with the task before it. So a node's child is either the next node
or the first of a chain, and only those first nodes need a hash table. Matching is exact.
"""

from bisect import bisect_right
from itertools import pairwise
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxals.bits import lookup
from jaxals.errors import MachineError
from jaxals.output_machine import ExpectedOutputs

NO_NODE, ROOT = 0, 1
_SLOTS_PER_TASK, _MIN_CAPACITY = 4, 2**6


class TrieTables(NamedTuple):
    """The device's part. Sizes are powers of two, so that similar task lists share their code."""

    nodes: ArrayLike  # uint32 [node, 1 + word]: the parent, and the output that leads to the node
    slots: ArrayLike  # uint32 [slot]: first nodes of chains; the second half takes probes' overflow

    def find_child(self, node: Array, words: Array, has_output: ArrayLike = True) -> Array:
        """The node that follows `node` after the output `words`, or `NO_NODE`.

        Without `has_output` it is `NO_NODE`. A `lax.cond` around this call would not do: `vmap`
        gives each lane its own copy of the tables that a conditional reads.
        """
        key = jnp.concatenate([node[None], words])

        def is_mismatch(candidate: Array) -> Array:
            return (candidate != NO_NODE) & (lookup(self.nodes, candidate) != key).any()

        def probe(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            slot = _hash_keys(key, np.size(self.slots) // 2) + carry[1]
            return lookup(self.slots, slot), carry[1] + 1

        start = jnp.where(has_output, node + 1, NO_NODE), jnp.uint32(0)
        return lax.while_loop(lambda carry: is_mismatch(carry[0]), probe, start)[0]


class OutputTrie:
    """A chain's index is the rank of its task in the sorted order."""

    def __init__(self, expected: ExpectedOutputs) -> None:
        words, offsets = np.asarray(expected.words), np.asarray(expected.offsets, np.int64)
        self.output_counts = np.diff(offsets)
        if words.dtype != np.uint32 or words.ndim != 2 or self.output_counts.min() < 1:
            raise MachineError(
                "split_tasks must return uint32 words [output, word] and at least one output per "
                f"task, not {words.dtype}{list(words.shape)} and {self.output_counts.min()}"
            )
        has_minimum = expected.min_counts is not None
        self.min_counts = np.asarray(expected.min_counts if has_minimum else self.output_counts)
        self._order = _sort_tasks(words, offsets)
        starts, lengths = offsets[self._order], self.output_counts[self._order]
        self._shared_counts = shared = _count_shared_outputs(words, starts, lengths)
        self._first_nodes = np.concatenate([[0], np.cumsum(lengths - shared)]) + ROOT + 1
        self._parent_chains = parents = _find_parent_chains(shared)
        parent_nodes = self._first_nodes[parents] + shared - shared[parents] - 1
        self._parent_nodes = np.where(parents < 0, ROOT, parent_nodes)
        self.terminal_nodes = np.empty_like(self._order)  # [task]
        last_nodes = np.where(lengths > shared, self._first_nodes[1:] - 1, self._parent_nodes)
        self.terminal_nodes[self._order] = last_nodes
        self.tables = self._build_tables(words, starts + shared)

        by_depth = np.argsort(-shared, kind="stable")[: np.count_nonzero(shared)]
        self._levels = np.split(by_depth, np.flatnonzero(np.diff(shared[by_depth])) + 1)
        # Only at these nodes does the set of tasks below differ from that of the next node.
        self._junctions, indices = np.unique([last_nodes, self._parent_nodes], return_inverse=True)
        self._junction_indices = indices.ravel()
        self._junction_chains = np.searchsorted(self._first_nodes, self._junctions, "right")

    def _build_tables(self, words: NDArray[np.uint32], starts: NDArray[np.int64]) -> TrieTables:
        first_nodes, lengths = self._first_nodes[:-1], np.diff(self._first_nodes)
        end = self._first_nodes[-1]
        nodes = np.zeros((_round_capacity(end + 1), 1 + words.shape[1]), np.uint32)
        indices = np.arange(ROOT + 1, end)
        nodes[ROOT + 1 : end, 0] = indices - 1
        indices += np.repeat(starts - first_nodes, lengths)
        nodes[ROOT + 1 : end, 1:] = words.take(indices, axis=0)
        heads = first_nodes[lengths > 0]
        nodes[heads, 0] = self._parent_nodes[lengths > 0]

        home_count = _round_capacity(_SLOTS_PER_TASK * len(lengths))
        homes = _hash_keys(nodes[heads], home_count)
        by_home, ranks = np.argsort(homes), np.arange(len(heads))
        slots = np.zeros(2 * home_count, np.uint32)
        slots[np.maximum.accumulate(homes[by_home] - ranks) + ranks] = heads[by_home]
        return TrieTables(nodes, slots)

    def get_identity(self) -> tuple[NDArray[Any], ...]:
        """What tells apart task lists with the same tables, for a fingerprint."""
        return self.terminal_nodes, self.min_counts

    def reduce_maximum(self, values: NDArray[Any]) -> NDArray[np.int64]:
        """[junction]: the maximum over the tasks below of `values` [task], from 0 to 2^31."""
        own = values[self._order].astype(np.int64)
        chain_maxima = own.copy()
        for chains in self._levels:
            np.maximum.at(chain_maxima, self._parent_chains[chains], chain_maxima[chains])
        maxima = np.zeros(len(self._junctions), np.int64)
        np.maximum.at(maxima, self._junction_indices, np.concatenate([own, chain_maxima]))
        # The offsets restart the running maximum at the end of each chain.
        offsets = self._junction_chains << 32
        return np.maximum.accumulate((maxima - offsets)[::-1])[::-1] + offsets

    def count_tasks(self) -> NDArray[np.int64]:
        """[junction]: the number of tasks below."""
        ranks = np.argsort(self._order)
        return self.reduce_maximum(ranks) + 1 - np.maximum(self._junction_chains - 1, 0)

    def expand_labels(self, junction_labels: NDArray[Any]) -> NDArray[np.uint32]:
        """[node]: each node's word, from those of the junctions. `NO_NODE` gets 0."""
        last_node = np.shape(self.tables.nodes)[0] - 1
        counts = np.diff(self._junctions, prepend=[NO_NODE - 1, NO_NODE], append=last_node)
        return np.repeat(np.pad(junction_labels.astype(np.uint32), 1), counts)

    def list_matches(self, node: int, is_undecided: bool) -> list[int]:
        """The tasks that end at `node`. An undecided run adds those below whose minimum it has."""
        (chain, depth), order, tasks = self._locate_node(node), self._order, []
        while is_undecided or self.terminal_nodes[order[chain]] == node:
            tasks.append(int(order[chain]))
            chain += 1
            if chain == len(order) or self._shared_counts[chain] < depth:
                break
        return [task for task in tasks if self.min_counts[task] <= depth]

    def list_earlier_matches(self, node: int) -> list[int]:
        """The tasks that end on the path to `node`, before it."""
        tasks = []
        while (node := int(self._parent_nodes[self._locate_node(node)[0]])) != ROOT:
            tasks += self.list_matches(node, is_undecided=False)
        return tasks

    def _locate_node(self, node: int) -> tuple[int, int]:
        """The chain that owns a node, and the node's depth."""
        if node == ROOT:
            return 0, 0
        # Unlike `searchsorted`, this keeps the GIL, which takes milliseconds to get back.
        chain = bisect_right(self._first_nodes.data, node) - 1
        return chain, int(self._shared_counts[chain] + node - self._first_nodes[chain]) + 1


def _round_capacity(count: int) -> int:
    return max(_MIN_CAPACITY, 1 << int(count - 1).bit_length())


def _hash_keys(keys: Any, slot_count: int) -> Any:
    """A slot for each uint32 key [..., word], in NumPy or in JAX."""
    multipliers = np.cumprod(np.full(keys.shape[-1], 0x9E3779B1, np.uint32), dtype=np.uint32)
    products = keys * multipliers.reshape((1,) * (keys.ndim - 1) + (-1,))
    total = (products ^ products >> 15).sum(axis=-1, dtype=np.uint32)
    return total * np.uint32(0x85EBCA6B) >> 33 - slot_count.bit_length()


def _sort_tasks(words: NDArray[np.uint32], offsets: NDArray[np.int64]) -> NDArray[np.int64]:
    """An order in which tasks with a common prefix are adjacent, and a prefix comes first."""
    data, byte_offsets = words.tobytes(), (offsets * words[0].nbytes).tolist()
    keys = [data[start:end] for start, end in pairwise(byte_offsets)]
    return np.array(sorted(range(len(keys)), key=keys.__getitem__))


def _count_shared_outputs(
    words: NDArray[np.uint32], starts: NDArray[np.int64], lengths: NDArray[np.int64]
) -> NDArray[np.int64]:
    """How many leading outputs each task has in common with the one before it."""
    counts, active, depth = np.zeros_like(lengths), np.arange(1, len(lengths)), 0
    while len(active := active[np.minimum(lengths[active], lengths[active - 1]) > depth]):
        is_equal = words[starts[active] + depth] == words[starts[active - 1] + depth]
        active, depth = active[is_equal.all(axis=1)], depth + 1
        counts[active] = depth
    return counts


def _find_parent_chains(shared_counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each chain, the last earlier one that shares fewer outputs; -1 for the root."""
    counts, parents = shared_counts.tolist(), list[int]()
    for chain, count in enumerate(counts):
        parent = chain - 1 if count else -1
        while parent >= 0 and counts[parent] >= count:
            parent = parents[parent]
        parents.append(parent)
    return np.array(parents)
