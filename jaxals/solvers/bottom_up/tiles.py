"""Candidates in blocks, and their division into the tiles that a kernel evaluates at once."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

GROUP_SIZE = 16  # Candidates that differ in one argument share the divisions that locate them.
MAX_BLOCK_SIZE = 2**19
MAX_BLOCKS = 32  # in one call of a kernel
_UNUSED_GROUP = 2**31 - 1


class Rule(NamedTuple):
    """A way to make an entry of the bank from others. Symbols are indices."""

    number: int  # the token, for a production
    symbol: int
    function: int
    cost: int  # in units of 2^-20 bits
    size: int  # the nodes that it adds
    weight: int = 0
    arguments: tuple[int, ...] = ()
    is_symmetric: bool = False


class Block(NamedTuple):
    """The candidates of one rule, with each argument from a range of the bank's entries."""

    rule: Rule
    ranges: tuple[range, ...]

    @property
    def size(self) -> int:
        return math.prod(map(len, self.ranges))


def split_blocks(blocks: Iterable[Block]) -> Iterator[Block]:
    """The same candidates, in blocks of at most `MAX_BLOCK_SIZE`."""
    for block in blocks:
        if block.size <= MAX_BLOCK_SIZE:
            yield block
            continue
        ranges = block.ranges
        index = max(range(len(ranges)), key=lambda n: len(ranges[n]))
        middle = len(ranges[index]) // 2
        halves = ranges[index][:middle], ranges[index][middle:]
        yield from split_blocks(
            Block(block.rule, (*ranges[:index], half, *ranges[index + 1 :])) for half in halves
        )


def batch_blocks(blocks: Iterable[Block], batch_size: int) -> Iterator[list[Block]]:
    """Lists of at most `MAX_BLOCKS` blocks, which end once they hold `batch_size` candidates."""
    batch, size = [], 0
    for block in blocks:
        batch.append(block)
        size += block.size
        if size >= batch_size or len(batch) == MAX_BLOCKS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


class Batch(NamedTuple):
    """Blocks as tiles. All candidates of a tile have the same function."""

    table: NDArray[np.int32]  # what `locate_tile` reads
    functions: NDArray[np.intp]  # [tile]


def encode_blocks(blocks: Sequence[Block], tile: int, arity: int) -> Batch:
    rows, group_count, groups_per_tile = [], 0, tile // GROUP_SIZE
    for index, (rule, ranges) in enumerate(blocks):
        if index and rule.function != blocks[index - 1].rule.function:
            group_count += -group_count % groups_per_tile
        ranges += (range(1),) * (arity - len(ranges))
        radices = [len(each) for each in ranges]
        inner = radices.index(max(radices))
        radices[inner] = -(-radices[inner] // GROUP_SIZE)
        row = [group_count, rule.function, rule.symbol, rule.cost, rule.size, rule.number, inner]
        rows.append(
            [*row, *(n for r, k in zip(ranges, radices, strict=True) for n in (r.start, r.stop, k))]
        )
        group_count += math.prod(radices)
    table = np.full((MAX_BLOCKS, len(rows[0])), _UNUSED_GROUP, np.int32)
    table[: len(rows)] = rows
    block_indices = table[:, 0].searchsorted(np.arange(0, group_count, groups_per_tile), "right")
    return Batch(table, table[block_indices - 1, 1].astype(np.intp))


class Tile(NamedTuple):
    function: Array
    headers: Array  # [group, 4]: the rule's symbol, cost, size and number
    arguments: list[Array]  # [lane] each: entries of the bank
    is_valid: Array  # [lane]


def locate_tile(table: Array, tile_index: Array, tile: int) -> Tile:
    groups = tile_index * (tile // GROUP_SIZE) + lax.iota(np.int32, tile // GROUP_SIZE)
    block_indices = (groups[:, None] >= table[None, 1:, 0]).sum(1, dtype=np.int32)
    rows = lax.optimization_barrier(gather_rows(table, block_indices))
    first_group, function, _, _, _, _, inner, *ranges = lax.unstack(rows, 1)
    remainder, bases = groups - first_group, []
    for index, (start, radix) in enumerate(zip(ranges[::3], ranges[2::3], strict=True)):
        stride = (inner == index).astype(np.int32)
        bases.append((start + lax.rem(remainder, radix) * (1 + stride * (GROUP_SIZE - 1)), stride))
        remainder = lax.div(remainder, radix)
    bases, is_valid = lax.optimization_barrier((bases, (remainder == 0)[:, None]))
    arguments, lanes = [], np.arange(GROUP_SIZE, dtype=np.int32)[None]
    for (base, stride), stop in zip(bases, ranges[1::3], strict=True):
        entries = base[:, None] + stride[:, None] * lanes
        is_valid &= entries < stop[:, None]
        arguments.append(jnp.minimum(entries, stop[:, None] - 1).ravel())
    return Tile(function[0], rows[:, 2:6], *lax.optimization_barrier((arguments, is_valid.ravel())))


def gather_rows(array: Array, indices: Array) -> Array:
    """`array[indices]` for indices in range. It traces ten times faster than indexing does."""
    dimensions = lax.GatherDimensionNumbers(tuple(range(1, array.ndim)), (0,), (0,))
    shape = 1, *array.shape[1:]
    return lax.gather(array, lax.expand_dims(indices, [1]), dimensions, shape, mode="clip")


def scatter_rows(array: Array, indices: Array, rows: Array, scatter: Any = lax.scatter) -> Array:
    """`array` with `rows` written at `indices`. Those out of range are skipped."""
    dimensions = lax.ScatterDimensionNumbers(tuple(range(1, array.ndim)), (0,), (0,))
    return scatter(array, lax.expand_dims(indices, [1]), rows, dimensions, mode="drop")
