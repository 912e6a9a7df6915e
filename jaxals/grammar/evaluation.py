"""The stack machine that evaluates a tree in prefix order, from its last node to its first.

A row holds the value of one subtree. It is any pytree of arrays: words on one example in top-down
search, and typed values on all the examples in batch evaluation.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxals.bits import lookup
from jaxals.grammar.productions import ProductionTable

Row = Any


class Stack(NamedTuple):
    rows: Row  # with the stack's slots on the first axis
    depth: Array


class StackMachine(NamedTuple):
    table: ProductionTable
    functions: Sequence[Callable[..., Row]]  # by source; each takes `max_arity` rows
    leaves: Row  # with the inputs and constants on the first axis
    # Under `vmap` all branches run, and share one read of the arguments. Otherwise each branch
    # reads its own, which XLA fuses with the operator.
    may_run_in_lockstep: bool = True

    def create_stack(self, max_size: int) -> Stack:
        """An empty stack for any tree of at most `max_size` nodes, with one slot to spare."""
        arity = max(self.table.max_arity, 1)
        slot_count = 2 + (max_size - 1) * (arity - 1) // arity
        rows = jax.tree.map(lambda x: lax.full((slot_count, *x.shape[1:]), 0, x.dtype), self.leaves)
        return Stack(rows, jnp.int32(0))

    def evaluate_node(self, stack: Stack, token: Array) -> Stack:
        """Replace the arguments on top of the stack with the node's value."""
        productions = self.table.productions
        arity, source = (
            lookup(np.array(column, np.int32), token)
            for column in zip(*((len(p.arguments), p.source) for p in productions), strict=True)
        )

        def read_arguments() -> list[Row]:
            return [_read_row(stack.rows, stack.depth - 1 - n) for n in range(self.table.max_arity)]

        def apply_function(function: Callable[..., Row], *arguments: Row) -> Row:
            return function(*(arguments or read_arguments()))

        branches = [lambda *_: _read_row(self.leaves, source)]
        branches += [partial(apply_function, function) for function in self.functions]
        operands = read_arguments() if self.may_run_in_lockstep else []
        row = lax.switch(jnp.where(arity > 0, source + 1, 0), branches, *operands)
        depth = stack.depth - arity
        write = partial(
            lax.dynamic_update_index_in_dim, index=depth, axis=0, allow_negative_indices=False
        )
        return Stack(jax.tree.map(write, stack.rows, row), depth + 1)

    def evaluate_tree(
        self, stack: Stack, get_token: Callable[[Array], Array], size: Array
    ) -> Stack:
        """The tree's value ends in slot 0. The contents of `stack` are ignored."""

        def evaluate_previous(carry: tuple[Array, Stack]) -> tuple[Array, Stack]:
            cell = carry[0] - 1
            return cell, self.evaluate_node(carry[1], get_token(cell))

        start = size, stack._replace(depth=jnp.int32(0))
        return lax.while_loop(lambda carry: carry[0] > 0, evaluate_previous, start)[1]


def _read_row(rows: Row, index: Array) -> Row:
    return jax.tree.map(
        lambda x: lax.dynamic_index_in_dim(x, index, keepdims=False, allow_negative_indices=False),
        rows,
    )
