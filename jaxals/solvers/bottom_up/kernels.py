"""The compiled operations on a bank.

An entry's values take one row per chunk of `CHUNK_SIZE` examples. The number of chunks, the
leaves and the prior are data, so only new operators or a new capacity compile.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxals.grammar.values import WordFunction
from jaxals.solvers.bottom_up.tiles import (
    GROUP_SIZE,
    Tile,
    gather_rows,
    locate_tile,
    scatter_rows,
)

CHUNK_SIZE = 4
SYMBOL, COST, SIZE, RULE, ARGUMENTS = range(5)  # the columns of a record
TARGET = 0  # the entry that holds the expected outputs
REINSERT = -1  # the number of the rule that keeps its argument's record
ONE_BITS, ZERO_BITS, ALL_BITS = 1, 2, 3
EMPTY = np.int32(2**31 - 1)
SLOTS_PER_RECORD = 4
# So many probes depend only on the low three quarters of each word, which is all that the inverse
# of a multiplication can tell. Later probes depend on all bits.
_LOW_PROBE_COUNT = 2


class Arrays(NamedTuple):
    values: Any  # [entry * chunk, example * word]
    records: Any  # int32 [entry, column]
    slots: Any  # int32: an open-addressing hash table of entries


@dataclass(frozen=True)
class FunctionSet:
    """Two are equal if their traces are."""

    digests: tuple[str, ...]
    width: int
    functions: Sequence[WordFunction] = field(compare=False)


class Kernels(NamedTuple):
    store: Callable[..., Any]
    match: Callable[..., Any]
    look_up: Callable[..., Any]
    apply: Callable[..., Any]


@lru_cache(maxsize=64)
def get_kernels(functions: FunctionSet, tile: int, compiler_options: Any) -> Kernels:
    def compile_kernel(kernel: Callable[..., Any], **options: Any) -> Callable[..., Any]:
        bound = partial(kernel, functions, tile)
        return jax.jit(bound, compiler_options=dict(compiler_options), **options)

    return Kernels(
        compile_kernel(_store_candidates, donate_argnums=0),
        compile_kernel(partial(_scan_candidates, _match_tile)),
        compile_kernel(partial(_scan_candidates, _look_up_tile)),
        jax.jit(partial(_apply_function, functions)),
    )


@partial(jax.jit, static_argnums=1)
def resize_rows(array: Array, row_count: int) -> Array:
    return lax.pad(array, np.zeros((), array.dtype), [(0, row_count - len(array), 0), (0, 0, 0)])


read_rows = jax.jit(gather_rows)


@partial(jax.jit, static_argnums=0)
def _apply_function(functions: FunctionSet, index: Array, *rows: Array) -> tuple[Array, Array]:
    """For arguments [lane, example * word]: the results, and where they are defined."""
    branches = [jax.vmap(function) for function in functions.functions]
    examples = (each.reshape(-1, functions.width) for each in rows)
    words, is_defined = lax.switch(index, branches, *examples)
    return words.reshape(rows[0].shape), is_defined.reshape(-1, CHUNK_SIZE)


def _evaluate_chunk(
    functions: FunctionSet, values: Array, tile: Tile, chunk: Array, chunk_count: Array
) -> tuple[Array, Array]:
    rows = (gather_rows(values, each * chunk_count + chunk) for each in tile.arguments)
    words, is_defined = _apply_function(functions, tile.function, *rows)
    return words, lax.reduce_and(is_defined, [1])


def _match_row(words: Array, values: Array, row: Array, bits: Any = ALL_BITS) -> Array:
    """Which lanes agree with a row on its `ONE_BITS`, `ZERO_BITS` or `ALL_BITS`."""
    expected = lax.dynamic_index_in_dim(values, row, allow_negative_indices=False)
    ones, zeros = (-jnp.asarray(bits & n > 0, words.dtype) for n in (ONE_BITS, ZERO_BITS))
    return lax.reduce_and((words ^ expected) & (expected & ones | ~expected & zeros) == 0, [1])


def _get_low_mask(dtype: np.dtype) -> Any:
    return dtype.type(2 ** (6 * dtype.itemsize) - 1)


def _mix_hash(previous: Array, words: Array) -> Array:
    """The hash of each lane after one more chunk."""
    dtype, half = words.dtype, words.dtype.type(4 * words.dtype.itemsize)
    factors = np.random.RandomState(0).randint(0, 2**64, (2, 1, words.shape[1]), np.uint64)
    first, second = factors.astype(dtype) | dtype.type(1)
    mixed = (words ^ words >> half) * first
    total = previous * first[0, 0] + lax.reduce_sum((mixed ^ mixed >> half) * second, [1])
    return total ^ total >> half


def _get_slots(hashes: Array, offset: Any, slots: Array) -> Array:
    return lax.rem(hashes.astype(np.uint32) + offset, np.uint32(len(slots))).astype(np.int32)


def _create_records(records: Array, tile: Tile) -> Array:
    """Unused arguments are `TARGET`, whose cost and size are 0."""
    symbol, cost, size, rule = lax.unstack(jnp.repeat(tile.headers, GROUP_SIZE, axis=0), 1)
    children = [gather_rows(records, each) for each in tile.arguments]
    cost += sum(child[:, COST] for child in children)
    size += sum(child[:, SIZE] for child in children)
    created = jnp.stack([symbol, cost, size, rule, *tile.arguments], axis=1)
    return jnp.where(tile.headers[0, RULE] == REINSERT, children[0], created)


def _store_candidates(
    functions: FunctionSet, tile_size: int, arrays: Arrays, table: Array, scalars: Array
) -> tuple[Arrays, Array]:
    """Append each candidate that no earlier one with its values matches in both cost and size.

    Returns:
        The arrays; the number of entries, and the first new one that solves the task or `EMPTY`.
        It stops once there are more than `max_count` entries.
    """
    tile_count, chunk_count, entry_count, max_count, max_size = lax.unstack(scalars)
    lanes, staging = lax.iota(np.int32, tile_size), max_count + tile_size
    low_mask = _get_low_mask(arrays.values.dtype)

    def loop_chunks(body: Callable[[Array, Any], Any], start: Any) -> Any:
        return lax.fori_loop(np.int32(0), chunk_count, body, start)

    def get_staged_row(chunk: Array) -> Array:
        return staging * chunk_count + chunk * tile_size

    def read_staged(values: Array, chunk: Array) -> Array:
        row = get_staged_row(chunk)
        return lax.dynamic_slice_in_dim(values, row, tile_size, allow_negative_indices=False)

    def store_tile(carry: Any) -> Any:
        (values, records, slots), tile_index, entry_count, solution = carry
        tile = locate_tile(table, tile_index, tile_size)
        created = lax.optimization_barrier(_create_records(records, tile))
        records = _write_rows(records, created, staging)

        def stage_chunk(chunk: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            values, low_hash, full_hash, is_valid, solves = carry
            words, is_defined = _evaluate_chunk(functions, values, tile, chunk, chunk_count)
            words, solves = lax.optimization_barrier(
                (words, solves & _match_row(words, values, chunk))
            )
            hashes = _mix_hash(low_hash, words & low_mask), _mix_hash(full_hash, words)
            return (
                _write_rows(values, words, get_staged_row(chunk)),
                *hashes,
                is_valid & is_defined,
                solves,
            )

        seed, is_valid = created[:, SYMBOL].astype(values.dtype), created[:, SIZE] <= max_size
        values, low_hash, full_hash, is_valid, solves = loop_chunks(
            stage_chunk, (values, seed, seed, tile.is_valid & is_valid, created[:, SYMBOL] == 0)
        )

        def probe_slots(carry: Any) -> Any:
            slots, probe, is_pending, owned_slots = carry
            hashes = lax.select(probe < _LOW_PROBE_COUNT, low_hash, full_hash)
            indices = _get_slots(hashes, probe.astype(np.uint32), slots)
            indices = lax.optimization_barrier(jnp.where(is_pending, indices, EMPTY))
            # Stored entries and earlier probes have lower claims, and so keep their slots.
            claims = staging + probe * tile_size + lanes
            slots = scatter_rows(slots, indices, claims, lax.scatter_min)
            winners = lax.optimization_barrier(gather_rows(slots, indices))
            is_staged, lane = winners >= staging, (winners - staging) & tile_size - 1
            owners = gather_rows(records, jnp.where(is_staged, staging + lane, winners))
            is_dominated = (owners[:, SYMBOL] == created[:, SYMBOL]) & (
                (owners[:, COST] <= created[:, COST]) & (owners[:, SIZE] <= created[:, SIZE])
            )

            def compare_chunk(chunk: Array, is_equal: Array) -> Array:
                rows = jnp.where(
                    is_staged, get_staged_row(chunk) + lane, winners * chunk_count + chunk
                )
                matches = gather_rows(values, rows) == read_staged(values, chunk)
                return is_equal & lax.reduce_and(matches, [1])

            owned_slots = jnp.where(is_pending & (winners == claims), indices, owned_slots)
            is_pending &= ~loop_chunks(compare_chunk, is_dominated)
            return slots, probe + 1, is_pending, owned_slots

        start = slots, np.int32(0), is_valid, lax.full((tile_size,), EMPTY)
        slots, *_, owned_slots = lax.while_loop(lambda each: each[2].any(), probe_slots, start)
        is_kept = owned_slots != EMPTY
        entries = lax.optimization_barrier(entry_count - 1 + lax.cumsum(is_kept.astype(np.int32)))

        def append_chunk(chunk: Array, values: Array) -> Array:
            rows = jnp.where(is_kept, entries * chunk_count + chunk, EMPTY)
            return scatter_rows(values, rows, lax.optimization_barrier(read_staged(values, chunk)))

        arrays = Arrays(
            loop_chunks(append_chunk, values),
            scatter_rows(records, jnp.where(is_kept, entries, EMPTY), created),
            scatter_rows(slots, owned_slots, entries),
        )
        solution = lax.min(solution, jnp.where(is_kept & solves, entries, EMPTY).min())
        return arrays, tile_index + 1, entries[-1] + 1, solution

    arrays, _, entry_count, solution = lax.while_loop(
        lambda carry: (carry[1] < tile_count) & (carry[2] <= max_count),
        store_tile,
        (arrays, np.int32(0), entry_count, EMPTY),
    )
    return arrays, jnp.stack([entry_count, solution])


def _write_rows(array: Array, rows: Array, start: Array) -> Array:
    return lax.dynamic_update_slice_in_dim(array, rows, start, 0, allow_negative_indices=False)


def _scan_candidates(
    find_partners: Callable[..., Array],
    functions: FunctionSet,
    tile_size: int,
    arrays: Arrays,
    table: Array,
    scalars: Array,
) -> tuple[Array, Array, Array]:
    """Stop after the first tile in which a candidate has a partner among the entries.

    Returns:
        The next tile's index; and for each lane of the last tile, its record and partner or -1.
    """
    tile_count, chunk_count, first_tile, *query = lax.unstack(scalars)

    def scan_tile(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        tile = locate_tile(table, carry[0], tile_size)
        return carry[0] + 1, find_partners(functions, arrays, tile, chunk_count, *query), tile

    def fill_lanes(value: Any) -> Array:
        return lax.full((tile_size,), value)

    headers = lax.full((tile_size // GROUP_SIZE, ARGUMENTS), np.int32(0))
    arguments = [fill_lanes(np.int32(0))] * (arrays.records.shape[1] - ARGUMENTS)
    next_tile, partners, tile = lax.while_loop(
        lambda carry: (carry[0] < tile_count) & (carry[1].max() < 0),
        scan_tile,
        (
            first_tile,
            fill_lanes(np.int32(-1)),
            Tile(first_tile, headers, arguments, fill_lanes(False)),
        ),
    )
    return next_tile, _create_records(arrays.records, tile), partners


def _match_tile(
    functions: FunctionSet,
    arrays: Arrays,
    tile: Tile,
    chunk_count: Array,
    target: Array,
    bits: Array,
) -> Array:
    """The partner is `target`, if the values agree on those of its bits."""

    def match_chunk(carry: Any) -> Any:
        chunk, is_equal = carry
        words, is_defined = _evaluate_chunk(functions, arrays.values, tile, chunk, chunk_count)
        is_equal &= is_defined & _match_row(
            words, arrays.values, target * chunk_count + chunk, bits
        )
        return chunk + 1, is_equal

    _, is_equal = lax.while_loop(
        lambda carry: (carry[0] < chunk_count) & carry[1].any(),
        match_chunk,
        (np.int32(0), tile.is_valid),
    )
    return jnp.where(is_equal, target, np.int32(-1))


def _look_up_tile(functions: FunctionSet, arrays: Arrays, tile: Tile, chunk_count: Array) -> Array:
    """The partner is an entry of the rule's symbol that is likely to have the same values."""
    values, records, slots = arrays
    low_mask = _get_low_mask(values.dtype)

    def hash_chunk(step: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        words, is_defined = _evaluate_chunk(functions, values, tile, step, chunk_count)
        return _mix_hash(carry[0], words & low_mask), carry[1] & is_defined, words

    symbols = jnp.repeat(tile.headers[:, SYMBOL], GROUP_SIZE)
    words = lax.full((len(symbols), values.shape[1]), 0, values.dtype)
    start = symbols.astype(values.dtype), tile.is_valid, words
    hashes, is_valid, words = lax.fori_loop(np.int32(0), chunk_count, hash_chunk, start)
    partners = lax.full_like(symbols, -1)
    for probe in reversed(range(_LOW_PROBE_COUNT)):
        owners = gather_rows(slots, _get_slots(hashes, np.uint32(probe), slots))
        owners = lax.optimization_barrier(jnp.where(is_valid & (owners != EMPTY), owners, -1))
        last_chunk = gather_rows(values, (owners + 1) * chunk_count - 1)
        is_equal = lax.reduce_and((last_chunk ^ words) & low_mask == 0, [1])
        partners = jnp.where(is_equal & (owners >= 0), owners, partners)
    return jnp.where(gather_rows(records, partners)[:, SYMBOL] == symbols, partners, -1)
