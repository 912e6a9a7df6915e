"""The outputs of many trees on many examples, also under the caller's transformations.

A CPU evaluates one tree at a time, so that a node costs only its own operator. An accelerator, and
any derivative, evaluates blocks of trees in lockstep, in loops of a fixed length.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap
from numpy.typing import NDArray

from jaxals import xla
from jaxals.bits import lookup
from jaxals.engine import tuning
from jaxals.engine.executors import map_in_threads
from jaxals.grammar.declarations import UNDEFINED
from jaxals.grammar.evaluation import Stack, StackMachine
from jaxals.grammar.functions import TypedFunction
from jaxals.grammar.productions import ProductionTable
from jaxals.grammar.values import is_traced
from jaxals.language import OPEN

_CPU_BLOCK_BYTES, _DEVICE_BLOCK_BYTES = 2**21, 2**30  # of the stacks that run in lockstep
_CHUNK_BYTES, _MAX_CHUNK_SIZE = 2**20, 2**12  # of one call on a CPU, whose outputs stay in cache
_ALIGNMENT = 64  # at which JAX adopts a host array without a copy
_VECTOR_LENGTH = 16  # Rows of a multiple of this many examples are aligned.
_MIN_CELLS = 16

Outputs = tuple[Any, Any]  # values and definedness


class _Row(NamedTuple):
    values: list[Any]  # [example, ...] for each distinct type; all but the subtree's own are 0
    flags: Any  # [example], or None if no operator raises any


class BatchEvaluator:
    """Call it within `scope_x64`, with inputs that have the grammar's types.

    With `returns_flags`, it returns the values as they were computed, and their flags.
    """

    def __init__(self, table: ProductionTable, is_cpu: bool, returns_flags: bool = False) -> None:
        self._table, self._is_cpu, self._returns_flags = table, is_cpu, returns_flags
        self._types = list(dict.fromkeys(table.types))
        evaluate = self._evaluate_in_lockstep
        if is_cpu:
            evaluate = jax.custom_jvp(_fold_vmap(self._evaluate_sequentially))
            evaluate.defjvp(partial(jax.jvp, self._evaluate_in_lockstep))
        # Not `jit_on`: its options stop XLA from making the loop over nodes one native function.
        self._evaluate = jax.jit(evaluate)

    def compute_outputs(self, programs: Any, inputs: list[Any]) -> Outputs:
        """For int32 [program, cell]: arrays [program, example, ...]."""
        if is_traced((programs, inputs)):
            return self._evaluate(programs, inputs)
        if self._is_cpu and len(programs):
            return self._evaluate_in_threads(_trim_cells(np.asarray(programs)), inputs)
        is_on_host = isinstance(programs, np.ndarray)
        return self._evaluate(_trim_cells(programs) if is_on_host else programs, inputs)

    def _evaluate_in_threads(self, programs: NDArray[np.int32], inputs: list[Any]) -> Outputs:
        program_count, inputs = len(programs), jax.tree.map(jnp.asarray, inputs)
        example_count, output_type = _count_examples(inputs), self._table.types[0]
        max_size = min(_CHUNK_BYTES // (example_count * output_type.byte_count), _MAX_CHUNK_SIZE)
        chunk_size = 1 if program_count == 1 else 1 << max(max_size, 1).bit_length() - 1
        leaves = [
            *output_type.leaves,
            jax.ShapeDtypeStruct((), np.uint8 if self._returns_flags else bool),
        ]
        arrays = [_allocate((program_count, example_count, *x.shape), x.dtype) for x in leaves]
        starts = range(0, program_count, chunk_size)
        unclaimed = iter(starts)

        def evaluate_chunks(_: int) -> None:
            for start in unclaimed:
                rows = programs[start : start + chunk_size]
                chunk = np.full((chunk_size, programs.shape[1]), OPEN, np.int32)
                chunk[: len(rows)] = rows
                parts = jax.tree.leaves(self._evaluate(chunk, inputs))
                for array, part in zip(arrays, parts, strict=True):
                    array[start : start + chunk_size] = np.asarray(part)[: len(rows)]

        map_in_threads(evaluate_chunks, list(range(min(tuning.count_cores(), len(starts)))))
        *parts, is_defined = jax.device_put(arrays, may_alias=True)
        return jax.tree.unflatten(output_type.structure, parts), is_defined

    def _evaluate_sequentially(self, programs: Array, inputs: list[Any]) -> Outputs:
        example_count = _count_examples(inputs)
        padding = -example_count % _VECTOR_LENGTH if example_count > _VECTOR_LENGTH else 0
        inputs = jax.tree.map(lambda x: jnp.concatenate([x, x[:padding]]), inputs)
        machine = self._create_machine(inputs, is_sequential=True)

        def evaluate_tree(stack: Stack, tree: tuple[Array, Array]) -> tuple[Stack, Outputs]:
            tokens, size = tree
            stack = machine.evaluate_tree(stack, partial(lookup, tokens), size)
            return stack, jax.tree.map(lambda x: x[:example_count], self._read_outputs(stack, size))

        trees = programs, measure_trees(self._table, programs)
        return lax.scan(evaluate_tree, machine.create_stack(programs.shape[1]), trees)[1]

    def _evaluate_in_lockstep(self, programs: Array, inputs: list[Any]) -> Outputs:
        machine, (program_count, cell_count) = self._create_machine(inputs), programs.shape
        leaf_token = next(n for n, p in enumerate(self._table.productions) if not p.arguments)

        @jax.checkpoint  # A gradient then stores the intermediate values of one block only.
        def evaluate_tree(tree: tuple[Array, Array]) -> Outputs:
            def evaluate_cell(stack: Stack, cell: tuple[Array, Array]) -> tuple[Stack, None]:
                token, is_node = cell
                rows, depth = machine.evaluate_node(stack, jnp.where(is_node, token, leaf_token))
                return Stack(rows, jnp.where(is_node, depth, 0)), None

            tokens, size = tree
            cells = tokens, lax.iota(np.int32, cell_count) < size
            stack = machine.create_stack(cell_count)
            return self._read_outputs(lax.scan(evaluate_cell, stack, cells, reverse=True)[0], size)

        stack_types = jax.tree.leaves(jax.eval_shape(lambda: machine.create_stack(cell_count)))
        stack_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in stack_types)
        block_bytes = _CPU_BLOCK_BYTES if self._is_cpu else _DEVICE_BLOCK_BYTES
        block_count = max(1, min(program_count, -(-program_count * stack_bytes // block_bytes)))
        block_size = max(1, -(-program_count // block_count))
        padding = (0, -program_count % block_size), (0, 0)
        padded = jnp.pad(programs, padding, constant_values=OPEN)
        trees = padded, measure_trees(self._table, padded)
        outputs = lax.map(evaluate_tree, trees, batch_size=block_size)
        return jax.tree.map(lambda leaf: leaf[:program_count], outputs)

    def _create_machine(self, inputs: list[Any], is_sequential: bool = False) -> StackMachine:
        table, example_count = self._table, _count_examples(inputs)

        def stack_leaves(constants: NDArray[Any], *columns: Array) -> Array:
            shape = len(constants), example_count, *constants.shape[1:]
            rows = jnp.broadcast_to(constants[:, None], shape)
            return jnp.concatenate([*(column[None] for column in columns), rows])

        leaves = self._create_row(len(inputs) + len(table.constants), example_count)
        for index, value_type in enumerate(self._types):
            zeros = value_type.create_zeros((example_count,))
            columns = [
                column if input_type == value_type else zeros
                for column, input_type in zip(inputs, table.input_types.values(), strict=True)
            ]
            constants = table.word_format.decode_examples(value_type, table.constants)
            leaves.values[index] = jax.tree.map(stack_leaves, constants, *columns)
        functions = [partial(self._apply_function, function) for function in table.functions]
        if is_sequential:
            functions = [partial(_call_inline, function) for function in functions]
        return StackMachine(table, [*map(jax.vmap, functions)], leaves, not is_sequential)

    def _create_row(self, *shape: int) -> _Row:
        flags = jnp.zeros(shape, np.uint8) if self._table.word_format.flag_mask else None
        return _Row([value_type.create_zeros(shape) for value_type in self._types], flags)

    def _apply_function(self, function: TypedFunction, *rows: _Row) -> _Row:
        indices = map(self._types.index, function.argument_types)
        arguments = [row.values[index] for row, index in zip(rows, indices, strict=False)]
        argument_flags = [row.flags for row in rows[: len(arguments)]]
        value, flags = function(arguments, argument_flags)
        if flags is not None:
            # The derivative of an undefined node may be NaN, which a cotangent of 0 would not hide.
            arguments = jax.tree.map(
                lambda x: jnp.where(flags == 0, x, lax.stop_gradient(x)), arguments
            )
            value, _ = function(arguments, argument_flags)
        values = self._create_row().values
        values[self._types.index(function.result_type)] = value
        return _Row(values, flags)

    def _read_outputs(self, stack: Stack, size: Array) -> Outputs:
        """An undefined value is NaN, or 0 in a dtype without one."""
        values, flags = jax.tree.map(lambda leaf: leaf[0], (stack.rows.values[0], stack.rows.flags))
        is_defined = jnp.broadcast_to(size > 0, len(jax.tree.leaves(values)[0]))
        if self._returns_flags:
            flags = np.uint8(0) if flags is None else flags
            return values, jnp.where(is_defined, flags, np.uint8(UNDEFINED))
        if flags is not None:
            is_defined &= flags == 0

        def mask_values(leaf: Array) -> Array:
            filler = lax.full_like(leaf, np.nan if leaf.dtype.kind == "f" else 0)
            return lax.select(lax.broadcast_in_dim(is_defined, leaf.shape, [0]), leaf, filler)

        return jax.tree.map(mask_values, values), is_defined


@lru_cache(maxsize=16)
def get_evaluator(table: ProductionTable, is_cpu: bool, returns_flags: bool) -> BatchEvaluator:
    return BatchEvaluator(table, is_cpu, returns_flags)


def measure_trees(table: ProductionTable, programs: Array) -> Array:
    """The size of the tree that each row starts with, or 0 if the row is malformed."""
    productions, cell_count = table.productions, programs.shape[1]
    is_token = (programs >= 0) & (programs < len(productions))
    arities = np.array([len(production.arguments) for production in productions], np.int32)
    changes = lookup(arities, programs) - 1
    depths = lax.cumsum(changes, axis=1)  # the pending subtrees after each cell, less one
    cells = lax.broadcasted_iota(np.int32, programs.shape, 1)
    sizes = jnp.where(depths < 0, cells, cell_count).min(axis=1) + 1
    is_node = cells < sizes[:, None]
    is_legal = is_token | ~is_node & (programs == OPEN)
    if len(table.nonterminals) > 1:
        owners = np.array([production.nonterminal for production in productions], np.int32)
        expected = _list_expected_nonterminals(table, programs, depths - changes)
        is_legal &= ~is_node | (lookup(owners, programs) == expected)
    return jnp.where(is_legal.all(axis=1) & (sizes <= cell_count), sizes, 0)


def _list_expected_nonterminals(table: ProductionTable, programs: Array, depths: Array) -> Array:
    """[program, cell], given the pending subtrees before each cell, less one.

    A node's parent is the last earlier node whose depth is not greater than its own.
    """
    arguments = np.zeros((len(table.productions), max(table.max_arity, 1)), np.int32)
    for token, production in enumerate(table.productions):
        arguments[token, : len(production.arguments)] = production.arguments[::-1]

    def find_parents(row: Array) -> Array:
        cells = lax.iota(np.int32, len(row))
        is_earlier = (cells[:, None] < cells[None]) & (row[:, None] <= row[None])
        return jnp.where(is_earlier, cells[:, None], 0).max(axis=0)

    parents = lax.map(find_parents, depths, batch_size=max(1, 2**22 // depths.shape[1] ** 2))
    tokens, parent_depths = (jnp.take_along_axis(x, parents, 1) for x in (programs, depths))
    expected = lookup(arguments.ravel(), tokens * arguments.shape[1] + depths - parent_depths)
    return expected.at[:, 0].set(0)


def _fold_vmap(evaluate: Callable[[Array, list[Any]], Outputs]) -> Any:
    """`evaluate`, with a rule for `vmap` that keeps each `switch` on a single token."""
    function = custom_vmap(evaluate)

    @function.def_vmap
    def evaluate_batch(size: int, is_batched: Any, programs: Array, inputs: list[Any]) -> Any:
        if any(jax.tree.leaves(is_batched[1])):
            arguments = jax.tree.map(
                lambda has_axis, x: x if has_axis else lax.broadcast(x, [size]),
                is_batched,
                [programs, inputs],
            )
            outputs = lax.map(lambda pair: function(*pair), arguments)
        else:
            flat = function(programs.reshape(-1, programs.shape[-1]), inputs)
            outputs = jax.tree.map(lambda x: x.reshape(*programs.shape[:2], *x.shape[1:]), flat)
        return outputs, jax.tree.map(lambda _: True, outputs)

    return function


def _call_inline(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` with its small sorts and matrix products as plain arithmetic."""
    jaxpr, result_type = xla.trace(function, *arguments)
    results = xla.evaluate_jaxpr(jaxpr, *jax.tree.leaves(arguments))
    return jax.tree.unflatten(jax.tree.structure(result_type), map(jnp.asarray, results))


def _count_examples(inputs: list[Any]) -> int:
    return len(jax.tree.leaves(inputs)[0]) if inputs else 1


def _trim_cells(programs: NDArray[np.int32]) -> NDArray[np.int32]:
    """Without the columns that no row uses. The width is a power of 2, which limits compilation."""
    last_cell = int(np.flatnonzero((programs != OPEN).any(axis=0)).max(initial=0))
    return programs[:, : max(1 << last_cell.bit_length(), _MIN_CELLS)]


def _allocate(shape: tuple[int, ...], dtype: np.dtype) -> NDArray[Any]:
    byte_count = math.prod(shape) * dtype.itemsize
    buffer = np.empty(byte_count + _ALIGNMENT, np.uint8)
    return buffer[-buffer.ctypes.data % _ALIGNMENT :][:byte_count].view(dtype).reshape(shape)
