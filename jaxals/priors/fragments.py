"""Finds the runs of tokens that recur in a corpus, by minimum description length."""

import heapq

import numpy as np
from numpy.typing import NDArray

from jaxals.priors.derivation import Corpus

MAX_FRAGMENT_LENGTH, MAX_FRAGMENTS = 16, 256
_MAX_CANDIDATES_PER_LENGTH = 2048

FragmentCounts = dict[tuple[int, ...], int]


def find_fragments(corpus: Corpus) -> tuple[FragmentCounts, NDArray[np.intp]]:
    """The fragments with their uses, and each choice's offset in the fragment that covers it.

    It greedily takes the fragment that saves the most bits over a code of single tokens, after
    paying for one spelling of it. Uses never overlap.
    """
    tokens, total = corpus.choices.tokens, len(corpus.positions)
    token_bits = np.log2(total / np.bincount(tokens)[tokens])
    bit_sums = np.concatenate([[0], token_bits.cumsum()])

    def compute_saving(start: NDArray, length: int, count: NDArray | int) -> NDArray:
        spelling = bit_sums[start + length] - bit_sums[start]
        return (count - 1) * spelling - count * np.log2(total / count)

    candidates = []
    groups = tokens.astype(np.int64)
    for length in range(2, MAX_FRAGMENT_LENGTH + 1):
        starts = np.flatnonzero(corpus.positions >= length - 1) - (length - 1)
        keys = groups[starts] * (tokens.max(initial=0) + 1) + tokens[starts + length - 1]
        _, groups[starts], counts = np.unique(keys, return_inverse=True, return_counts=True)
        ordered, ends = starts[np.argsort(groups[starts], stable=True)], counts.cumsum()
        savings = compute_saving(ordered[ends - 1], length, counts)
        for group in np.argsort(-savings, stable=True)[:_MAX_CANDIDATES_PER_LENGTH]:
            if savings[group] > 0:
                uses = ordered[ends[group] - counts[group] : ends[group]]
                candidates.append((-savings[group], length, int(group), uses))

    fragments: FragmentCounts = {}
    offsets, is_covered = np.zeros(total, np.intp), np.zeros(total, bool)
    heapq.heapify(candidates)
    while candidates and len(fragments) < MAX_FRAGMENTS:
        _, length, group, uses = heapq.heappop(candidates)
        free = _drop_overlaps(uses[~is_covered[uses[:, None] + np.arange(length)].any(1)], length)
        if len(free) == len(uses):
            windows = uses[:, None] + np.arange(length)
            is_covered[windows], offsets[windows] = True, np.arange(length)
            fragments[tuple(tokens[windows[0]].tolist())] = len(uses)
        elif len(free) and (saving := compute_saving(free[0], length, len(free))) > 0:
            heapq.heappush(candidates, (-saving, length, group, free))
    return fragments, offsets


def _drop_overlaps(starts: NDArray[np.intp], length: int) -> NDArray[np.intp]:
    if (np.diff(starts) >= length).all():
        return starts
    kept = [starts[0]]
    for start in starts.tolist():
        if start >= kept[-1] + length:
            kept.append(start)
    return np.array(kept)
