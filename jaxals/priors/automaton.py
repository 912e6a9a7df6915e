"""Compiles a set of contexts into an automaton, so that a lane carries one index.

A context is a row of integers: a role, then earlier tokens, the latest first, padded with -1. The
index one past the last token stands for the start of the run. Context 0 has the role -1 and no
tokens, and matches every choice.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Contexts = NDArray[np.int32]


class Automaton(NamedTuple):
    """A history is a sequence of tokens that begins some context. History 0 is empty."""

    successors: NDArray[np.int32]  # [history, token]: the longest history that then matches
    rows: NDArray[np.int32]  # [history, role]: the longest context that matches
    parents: NDArray[np.int32]  # [context]: the next shorter one that matches, or -1

    def find_contexts(
        self, tokens: NDArray[np.int32], roles: NDArray[np.int32]
    ) -> NDArray[np.int32]:
        """The context of each choice of one run."""
        histories = [self.successors[0, -1]]
        for token in tokens[:-1]:
            histories.append(self.successors[histories[-1], token])
        return self.rows[histories[: len(tokens)], roles]


def count_tokens(contexts: Contexts) -> NDArray[np.intp]:
    return (contexts[:, 1:] >= 0).sum(axis=1)


def compile_automaton(contexts: Contexts, token_count: int, role_count: int) -> Automaton:
    """The Aho-Corasick construction, one level of the trie at a time."""
    lengths, width = count_tokens(contexts), token_count + 1
    nodes, levels, history_count = np.zeros(len(contexts), np.int64), [], 1
    for position in range(lengths.max()):
        longer = np.flatnonzero(lengths > position)
        keys = nodes[longer] * width + contexts[longer, lengths[longer] - position]
        edges, indices = np.unique(keys, return_inverse=True)
        nodes[longer] = history_count + indices
        levels.append((*np.divmod(edges, width), history_count + np.arange(len(edges))))
        history_count += len(edges)

    successors = np.zeros((history_count, width), np.int32)
    rows = np.zeros((history_count, role_count), np.int32)
    parents = np.full(len(contexts), -1, np.int32)
    for length in range(len(levels) + 1):
        if length:
            sources, tokens, targets = levels[length - 1]
            suffixes = successors[sources, tokens]
            successors[sources, tokens] = targets
            successors[targets], rows[targets] = successors[suffixes], rows[suffixes]
        ending = np.flatnonzero((lengths == length) & (contexts[:, 0] >= 0))
        entries = nodes[ending], contexts[ending, 0]
        parents[ending], rows[entries] = rows[entries], ending
    return Automaton(successors, rows, parents)


def merge_contexts(
    known: Contexts, added: Contexts, capacity: int
) -> tuple[Contexts, NDArray[np.intp]]:
    """`known`, then the new ones of `added` while there is room, and where each of `added` is.

    The index of one that did not fit is `capacity` or more.
    """
    both = np.full((len(known) + len(added), max(known.shape[1], added.shape[1])), -1, np.int32)
    both[: len(known), : known.shape[1]], both[len(known) :, : added.shape[1]] = known, added
    keys = both.view(f"V{both.shape[1] * 4}").ravel()
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    ranks = np.argsort(np.argsort(firsts))
    return both[np.sort(firsts)[:capacity]], ranks[groups[len(known) :]]
