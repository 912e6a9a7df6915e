"""The two operations on a bank that evaluate operators: storing and scanning candidates.

An entry's values take one row per chunk of `CHUNK_SIZE` examples. The number of chunks, the size
of the hash table, the leaves and the prior are data, so each set of operators compiles once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxals import xla
from jaxals.grammar.functions import WordFunction
from jaxals.grammar.matching import OutputMatcher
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
# In place of bits: the values solve the task within its tolerance; or they may, if undecided.
SOLUTIONS, POSSIBLE_SOLUTIONS = 4, 5
MATCH, LOOK_UP, APPLY = range(3)  # the modes of a scan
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
    matcher: OutputMatcher
    functions: Sequence[WordFunction] = field(compare=False)

    @cached_property
    def has_scalar_callback(self) -> bool:
        return any(map(_has_scalar_callback, self.functions))


class Scalars(NamedTuple):
    """The scalar arguments of a kernel, which are passed as one int32 array."""

    chunk_count: Any
    slot_count: Any  # The hash table uses this many of the slots.
    bounds: Any = 0  # the first of the two entries that hold the bounds of float outputs
    start_tile: Any = 0
    stop_tile: Any = 0
    # For `store_candidates`
    entry_count: Any = 0
    max_count: Any = 0
    max_size: Any = 0
    # For `scan_candidates`
    mode: Any = MATCH
    target: Any = TARGET
    bits: Any = ALL_BITS
    max_hits: Any = 1


class ScanOutput(NamedTuple):
    summary: Any  # int32: the index of the next tile, and the number of hits
    hits: Any  # [hit, column + 1]: each one's record, then its partner
    words: Any  # for `APPLY`: [lane, example * word]
    is_defined: Any  # for `APPLY`: [lane, example]


def _has_scalar_callback(function: WordFunction) -> bool:
    """Whether it calls the host once for each example."""
    return xla.has_scalar_callback([*xla.list_equations(function.jaxpr)])


def _vectorize_function(function: WordFunction) -> Callable[..., Any]:
    if _has_scalar_callback(function):  # `vmap` refuses one that has no `vmap_method`.
        return lambda *arrays: lax.map(lambda rows: function(*rows), arrays)
    return jax.vmap(function)


def _apply_function(functions: FunctionSet, index: Array, *rows: Array) -> tuple[Array, Array]:
    """For arguments [lane, example * word]: the results, and where they are defined."""
    branches = [*map(_vectorize_function, functions.functions)]
    examples = (row.reshape(-1, functions.matcher.word_format.width) for row in rows)
    words, is_defined = lax.switch(index, branches, *examples)
    return words.reshape(rows[0].shape), is_defined.reshape(-1, CHUNK_SIZE)


def _gather_arguments(values: Array, tile: Tile, chunk: Array, chunk_count: Array) -> list[Array]:
    return [gather_rows(values, entries * chunk_count + chunk) for entries in tile.arguments]


def _match_row(words: Array, values: Array, row: Array, bits: Any = ALL_BITS) -> Array:
    """Which lanes agree with a row on its `ONE_BITS`, `ZERO_BITS` or `ALL_BITS`."""
    expected = lax.dynamic_index_in_dim(values, row, allow_negative_indices=False)
    ones, zeros = (-jnp.asarray(bits & n > 0, words.dtype) for n in (ONE_BITS, ZERO_BITS))
    return lax.reduce_and((words ^ expected) & (expected & ones | ~expected & zeros) == 0, [1])


def _match_outputs(
    matcher: OutputMatcher, words: Array, values: Array, scalars: Scalars, chunk: Array
) -> Array:
    """Which lanes are `SOLUTIONS` on this chunk, or `POSSIBLE_SOLUTIONS` if `bits` says so."""

    def read_entry(entry: Any) -> Array:
        row = entry * scalars.chunk_count + chunk
        words = lax.dynamic_index_in_dim(values, row, allow_negative_indices=False)
        return words.reshape(1, CHUNK_SIZE, -1)

    bounds = None
    if matcher.float_dtypes:
        bounds = jnp.stack([read_entry(scalars.bounds), read_entry(scalars.bounds + 1)], axis=2)
    rows, accepts_undecided = (
        words.reshape(len(words), CHUNK_SIZE, -1),
        scalars.bits == POSSIBLE_SOLUTIONS,
    )
    return matcher.match_rows(rows, read_entry(TARGET), bounds, accepts_undecided).all(axis=1)


def _match_target(
    matcher: OutputMatcher, words: Array, values: Array, scalars: Scalars, chunk: Array
) -> Array:
    """Which lanes agree with `scalars.target` on this chunk, in the sense of `scalars.bits`."""
    word_format, row = matcher.word_format, scalars.target * scalars.chunk_count + chunk
    if not matcher.float_dtypes and word_format.flag_storage == "none":
        return _match_row(words, values, row, lax.min(scalars.bits, np.int32(ALL_BITS)))

    def match_bits() -> Array:
        # A lazy `and` or `or` may have an operand with flags, which the host then checks.
        rows = words.reshape(len(words), CHUNK_SIZE, -1)
        is_kept = (word_format.read_flags(rows) == 0) | (scalars.bits == ALL_BITS)
        cleared = jnp.where(is_kept[..., None], rows, words.dtype.type(0))
        return _match_row(cleared.reshape(words.shape), values, row, scalars.bits)

    match_outputs = partial(_match_outputs, matcher, words, values, scalars, chunk)
    return lax.cond(scalars.bits > ALL_BITS, match_outputs, match_bits)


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


def _get_slots(hashes: Array, offset: Any, slot_count: Array) -> Array:
    indices = lax.rem(hashes.astype(np.uint32) + offset, slot_count.astype(np.uint32))
    return indices.astype(np.int32)


def _create_records(records: Array, tile: Tile) -> Array:
    """Unused arguments are `TARGET`, whose cost and size are 0."""
    symbol, cost, size, rule = lax.unstack(jnp.repeat(tile.headers, GROUP_SIZE, axis=0), 1)
    children = [gather_rows(records, each) for each in tile.arguments]
    cost += sum(child[:, COST] for child in children)
    size += sum(child[:, SIZE] for child in children)
    created = jnp.stack([symbol, cost, size, rule, *tile.arguments], axis=1)
    return jnp.where(tile.headers[0, RULE] == REINSERT, children[0], created)


def store_candidates(
    functions: FunctionSet, tile_size: int, arrays: Arrays, table: Array, packed: Array
) -> tuple[Arrays, Array]:
    """Append each candidate that no earlier one with its values matches in both cost and size.

    Returns:
        The arrays; the number of entries, and the first new one that solves the task or `EMPTY`.
        It stops once there are more than `max_count` entries.
    """
    scalars = Scalars(*lax.unstack(packed))
    chunk_count, max_count, max_size = scalars.chunk_count, scalars.max_count, scalars.max_size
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
        records = write_rows(records, created, staging)

        def stage_chunk(chunk: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            values, low_hash, full_hash, is_valid, solves = carry
            rows = _gather_arguments(values, tile, chunk, chunk_count)
            words, is_defined = _apply_function(functions, tile.function, *rows)
            if functions.matcher.float_dtypes:
                solves &= _match_outputs(functions.matcher, words, values, scalars, chunk)
            else:
                solves &= _match_row(words, values, chunk)
            words, solves = lax.optimization_barrier((words, solves))
            hashes = _mix_hash(low_hash, words & low_mask), _mix_hash(full_hash, words)
            return (
                write_rows(values, words, get_staged_row(chunk)),
                *hashes,
                is_valid & lax.reduce_and(is_defined, [1]),
                solves,
            )

        seed, is_valid = created[:, SYMBOL].astype(values.dtype), created[:, SIZE] <= max_size
        values, low_hash, full_hash, is_valid, solves = loop_chunks(
            stage_chunk, (values, seed, seed, tile.is_valid & is_valid, created[:, SYMBOL] == 0)
        )

        def probe_slots(carry: Any) -> Any:
            slots, probe, is_pending, owned_slots = carry
            hashes = lax.select(probe < _LOW_PROBE_COUNT, low_hash, full_hash)
            indices = _get_slots(hashes, probe.astype(np.uint32), scalars.slot_count)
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
        lambda carry: (carry[1] < scalars.stop_tile) & (carry[2] <= max_count),
        store_tile,
        (arrays, scalars.start_tile, scalars.entry_count, EMPTY),
    )
    return arrays, jnp.stack([entry_count, solution])


def write_rows(array: Array, rows: Array, start: Array) -> Array:
    return lax.dynamic_update_slice_in_dim(array, rows, start, 0, allow_negative_indices=False)


def scan_candidates(
    functions: FunctionSet,
    tile_size: int,
    arrays: Arrays,
    table: Array,
    packed: Array,
    operands: Sequence[Array],
) -> ScanOutput:
    """Collect the candidates that have a partner among the entries.

    It stops once it has `max_hits`, or before a tile whose hits would make more than `tile_size`.

    The modes share one kernel so that they share the compiled operators:

    - `MATCH`: the partner is `target`, if the values agree on those of its `bits`.
    - `LOOK_UP`: it is an entry of the rule's symbol that is likely to have the same values.
    - `APPLY`: the arguments are `operands`, [lane, example * word] each, and not entries.
    """
    scalars, values = Scalars(*lax.unstack(packed)), arrays.values
    chunk_count, is_look_up = scalars.chunk_count, scalars.mode == LOOK_UP
    operand_count = len(operands[0])

    def pad_operands() -> list[Array]:
        return [jnp.pad(rows, [(0, tile_size - operand_count), (0, 0)]) for rows in operands]

    def scan_tile(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        tile_index, hit_count, _, hits, *results = carry
        tile = locate_tile(table, tile_index, tile_size)
        symbols = jnp.repeat(tile.headers[:, SYMBOL], GROUP_SIZE)

        def scan_chunk(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            chunk, is_valid, hashes, _, _ = carry
            rows = lax.cond(
                scalars.mode == APPLY,
                pad_operands,
                lambda: _gather_arguments(values, tile, chunk, chunk_count),
            )
            words, is_defined = _apply_function(functions, tile.function, *rows)
            is_valid &= lax.reduce_and(is_defined, [1])
            match_target = partial(_match_target, functions.matcher, words, values, scalars, chunk)
            is_valid, hashes = lax.cond(
                is_look_up,
                lambda: (is_valid, _mix_hash(hashes, words & _get_low_mask(values.dtype))),
                lambda: (is_valid & match_target(), hashes),
            )
            return chunk + 1, is_valid, hashes, words, is_defined

        start: Any = np.int32(0), tile.is_valid, symbols.astype(values.dtype), *results
        _, is_valid, hashes, words, is_defined = lax.while_loop(
            lambda carry: (carry[0] < chunk_count) & carry[1].any(), scan_chunk, start
        )
        partners = lax.cond(
            is_look_up,
            lambda: _look_up_partners(arrays, scalars, symbols, is_valid, hashes, words),
            lambda: jnp.where(is_valid, scalars.target, np.int32(-1)),
        )
        total_count = hit_count + lax.reduce_sum((partners >= 0).astype(np.int32), [0])
        fits = total_count <= tile_size

        def append_hits(hits: Array) -> Array:
            ranks = lax.optimization_barrier(lax.cumsum((partners >= 0).astype(np.int32)))
            rows = jnp.column_stack([_create_records(arrays.records, tile), partners])
            return scatter_rows(hits, jnp.where(partners >= 0, hit_count + ranks - 1, EMPTY), rows)

        # This loop runs at most once. XLA can copy the whole array for a write in a conditional.
        _, hits = lax.while_loop(
            lambda carry: carry[0],
            lambda carry: (np.False_, append_hits(carry[1])),
            (fits & (total_count > hit_count), hits),
        )
        counts = tile_index + fits, jnp.where(fits, total_count, hit_count)
        return *counts, fits & (total_count < scalars.max_hits), hits, words, is_defined

    next_tile, hit_count, _, hits, words, is_defined = lax.while_loop(
        lambda carry: (carry[0] < scalars.stop_tile) & carry[2],
        scan_tile,
        (
            scalars.start_tile,
            np.int32(0),
            np.True_,
            lax.full((tile_size, arrays.records.shape[1] + 1), np.int32(0)),
            lax.full((tile_size, values.shape[1]), 0, values.dtype),
            lax.full((tile_size, CHUNK_SIZE), False),
        ),
    )
    summary = jnp.stack([next_tile, hit_count])
    return ScanOutput(summary, hits, words[:operand_count], is_defined[:operand_count])


def _look_up_partners(
    arrays: Arrays, scalars: Scalars, symbols: Array, is_valid: Array, hashes: Array, words: Array
) -> Array:
    """`words` are the values on the last chunk, which is the only one that is compared."""
    values, records, slots = arrays
    partners = lax.full_like(symbols, -1)
    for probe in reversed(range(_LOW_PROBE_COUNT)):
        owners = gather_rows(slots, _get_slots(hashes, np.uint32(probe), scalars.slot_count))
        owners = lax.optimization_barrier(jnp.where(is_valid & (owners != EMPTY), owners, -1))
        last_chunk = gather_rows(values, (owners + 1) * scalars.chunk_count - 1)
        is_equal = lax.reduce_and((last_chunk ^ words) & _get_low_mask(values.dtype) == 0, [1])
        partners = jnp.where(is_equal & (owners >= 0), owners, partners)
    return jnp.where(gather_rows(records, partners)[:, SYMBOL] == symbols, partners, -1)
