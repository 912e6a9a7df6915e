"""Estimates the weights of contexts from a corpus, with interpolated Kneser-Ney smoothing."""

import numpy as np
from numpy.typing import NDArray

from jaxals.language import Language
from jaxals.priors.address import sum_factors
from jaxals.priors.automaton import Contexts
from jaxals.priors.derivation import Corpus

DISCOUNT = 0.75
# Pseudo-counts for the shorter context, which keep a small corpus from being trusted too far.
CONCENTRATION = 0.5


def list_corpus_contexts(
    corpus: Corpus, lengths: NDArray[np.intp], token_count: int, role_count: int
) -> tuple[Contexts, NDArray[np.intp]]:
    """The contexts of a corpus, most used first, with up to `lengths` tokens at each choice.

    Also returns their indices [level, choice], or -1. Level 0 is the empty context, level 1 the
    role alone, and level n + 1 the role with n tokens.
    """
    roles = corpus.choices.roles
    earlier = [corpus.get_earlier_tokens(n + 1, token_count) for n in range(lengths.max(initial=0))]
    columns = np.array([roles, *earlier])
    indices = np.full((len(columns) + 1, len(roles)), -1)
    indices[0], groups = 0, np.zeros(len(roles), np.int64)
    blocks, uses = [np.full((1, len(columns)), -1, np.int32)], [np.array([len(roles)])]
    for level, column in enumerate(columns, 1):
        if level == 1 and role_count == 1:
            continue  # The only role says no more than the empty context does.
        active = np.flatnonzero((column >= 0) & (lengths >= level - 1))
        keys = groups[active] * max(token_count + 1, role_count) + column[active]
        _, firsts, groups[active], counts = np.unique(keys, True, True, True)
        indices[level, active] = groups[active] + sum(map(len, blocks))
        blocks.append(np.where(np.arange(len(columns)) < level, columns.T[active[firsts]], -1))
        uses.append(counts)
    order = np.argsort(-np.concatenate(uses), stable=True)
    return np.concatenate(blocks)[order], np.where(indices < 0, -1, np.argsort(order)[indices])


def estimate_weights(
    language: Language,
    corpus: Corpus,
    indices: NDArray[np.intp],
    offsets: NDArray[np.intp],
    context_count: int,
) -> NDArray[np.float64]:
    """Weights [context, column], from each choice's contexts [level, choice].

    A choice counts in its longest context. A shorter context counts a value once for each longer
    one that has it. Inside a fragment, contexts shorter than the offset count nothing.
    """
    picked = language.token_columns[corpus.choices.tokens]
    choices, columns = np.nonzero(picked >= 0)[0], picked[picked >= 0]
    indices, offsets = indices[:, choices], offsets[choices]
    counts = np.zeros((context_count, len(language.column_factor)))
    is_waiting = np.ones(len(columns), bool)
    for level in reversed(range(len(indices))):
        counted = np.flatnonzero(is_waiting & (indices[level] >= 0))
        pairs = indices[level, counted] * counts.shape[1] + columns[counted]
        np.add.at(counts.reshape(-1), pairs, 1)
        backs_off = (offsets[counted] == 0) | (offsets[counted] < level - 1)
        is_waiting[counted] = False
        is_waiting[counted[backs_off][np.unique(pairs[backs_off], return_index=True)[1]]] = True
    return np.maximum(counts - DISCOUNT, 0) / (sum_factors(language, counts) + CONCENTRATION)
