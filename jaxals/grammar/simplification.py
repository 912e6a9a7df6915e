"""The smaller trees that remain when a subtree is replaced by one of its own descendants."""

from collections.abc import Sequence

from jaxals.grammar.productions import Production

_MAX_TREES = 1024


def list_simplifications(
    productions: Sequence[Production], tree: Sequence[int]
) -> list[tuple[int, ...]]:
    """Smallest first. If there are many, those with the most distant descendants are left out."""
    ends, stack = [0] * len(tree), list[int]()
    for index in reversed(range(len(tree))):
        child_ends = [stack.pop() for _ in productions[tree[index]].arguments]
        ends[index] = child_ends[-1] if child_ends else index + 1
        stack.append(ends[index])
    pairs, ancestors = [], list[int]()
    for index, token in enumerate(tree):
        ancestors = [other for other in ancestors if index < ends[other]]
        nonterminal = productions[token].nonterminal
        matches = [n for n in ancestors if productions[tree[n]].nonterminal == nonterminal]
        pairs += [(distance, other, index) for distance, other in enumerate(reversed(matches))]
        ancestors.append(index)
    trees = {
        (*tree[:outer], *tree[inner : ends[inner]], *tree[ends[outer] :])
        for _, outer, inner in sorted(pairs)[: max(_MAX_TREES, 2 * len(tree))]
    }
    return sorted(trees, key=lambda tokens: (len(tokens), tokens))
