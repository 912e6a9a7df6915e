"""The stored trees and their values, with a copy on each device."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import batched
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxals.engine.tuning import count_cores, get_devices, get_tuning
from jaxals.solvers.bottom_up import kernels
from jaxals.solvers.bottom_up.kernels import (
    ALL_BITS,
    ARGUMENTS,
    CHUNK_SIZE,
    EMPTY,
    REINSERT,
    SLOTS_PER_RECORD,
    SYMBOL,
)
from jaxals.solvers.bottom_up.rules import IDENTITY, RuleSet
from jaxals.solvers.bottom_up.tiles import (
    GROUP_SIZE,
    MAX_BLOCK_SIZE,
    Block,
    Rule,
    batch_blocks,
    encode_blocks,
    split_blocks,
)

# A generator that yields after each slice of work.
type Work[Outcome] = Generator[None, None, Outcome]

_MAX_ROWS = 2**28  # Slots and claims are 32-bit integers.
_MAX_SHARED_BYTES = 2**24
_READ_SIZE = 2**10


class BankFullError(Exception):
    """The entries need more than `max_memory`."""


class Sizes(NamedTuple):
    """What depends on the back end."""

    capacities: tuple[int, ...]  # bytes of values; each compiles anew
    max_tile: int
    store_batch: int  # candidates between two visits to the driver
    scan_batch: int
    calls_per_slice: int


CPU = Sizes((2**20, 2**24, 2**26, 2**28, 2**30, 2**32), 2**12, MAX_BLOCK_SIZE, MAX_BLOCK_SIZE, 8)
GPU = Sizes((2**24, 2**28, 2**32), 2**18, 2**24, 2**24, 8)


class Hits(NamedTuple):
    """Candidates that matched."""

    records: NDArray[np.int32]  # [hit, column]
    partners: NDArray[np.int32]  # [hit]: the entry that each matched
    block_count: int  # that were scanned


class Bank:
    """Entries in the order of their insertion. The seeds come first, and are not hashed."""

    def __init__(self, rules: RuleSet, seeds: NDArray[Any], max_size: int, max_memory: int) -> None:
        """`seeds` are words [seed, example, word], for a multiple of `CHUNK_SIZE` examples."""
        self._rules, self._max_size, self._devices = rules, max_size, get_devices()
        self._sizes = CPU if self._devices[0].platform == "cpu" else GPU
        self._chunk_count = seeds.shape[1] // CHUNK_SIZE
        self.entry_count = self.seed_count = len(seeds)
        self.solution: int | None = None  # the first entry with the expected outputs
        self.run_count = 0
        rows = seeds.reshape(-1, CHUNK_SIZE * seeds.shape[2])
        column_count = ARGUMENTS + rules.arity
        record_bytes = 4 * (column_count + SLOTS_PER_RECORD)
        self._capacities = self._list_capacities(max_memory, rows[0].nbytes, record_bytes)
        row_count, record_count = self._select_capacity()
        values = np.zeros((row_count, rows.shape[1]), rows.dtype)
        values[: len(rows)] = rows
        records = np.zeros((record_count, column_count), np.int32)
        records[: len(seeds), SYMBOL] = -1
        arrays = kernels.Arrays(values, records, np.full(SLOTS_PER_RECORD * record_count, EMPTY))
        self._replicas = [jax.device_put(arrays, device) for device in self._devices]

    def _list_capacities(
        self, max_memory: int, row_bytes: int, record_bytes: int
    ) -> list[tuple[int, int]]:
        """Growing numbers of rows and records. Any two in a row fit in `max_memory` together."""
        capacities, chunk_count, last_bytes = [], self._chunk_count, 0
        for size in self._sizes.capacities:
            row_count = 1 << (size // row_bytes or 1).bit_length() - 1
            # Small banks have the same shapes for any number of examples, and so compile once.
            record_count = row_count if size <= _MAX_SHARED_BYTES else row_count // chunk_count
            if (
                3 * (total_bytes := row_count * row_bytes + record_count * record_bytes)
                > max_memory
            ):
                break
            capacities.append((row_count, record_count))
            last_bytes = total_bytes
        record_count = (max_memory - last_bytes) // (chunk_count * row_bytes + record_bytes)
        record_count = min(record_count, _MAX_ROWS // chunk_count)
        capacities = [each for each in capacities if each[0] < record_count * chunk_count]
        return [*capacities, (record_count * chunk_count, record_count)]

    def _select_capacity(self) -> tuple[int, int]:
        while self._capacities:
            row_count, record_count = self._capacities.pop(0)
            tile = row_count // max(64, 4 * self._chunk_count)
            tile = min(1 << max(tile, GROUP_SIZE).bit_length() - 1, self._sizes.max_tile)
            # Two tiles of entries are reserved: one for overflow, and one for staging.
            if self.entry_count <= (max_count := row_count // self._chunk_count - 2 * tile):
                options = get_tuning(self._devices[0]).compiler_options
                self._kernels = kernels.get_kernels(self._rules.functions, tile, options)
                self._tile, self._max_count = tile, max_count
                return row_count, record_count
        raise BankFullError

    def store(self, blocks: Iterable[Block]) -> Work[None]:
        """Append the candidates that are not dominated, in order."""
        for batch in batch_blocks(split_blocks(blocks), self._sizes.store_batch):
            while not self._store_batch(batch):  # Storing a candidate twice changes nothing.
                yield from self._enlarge()
            yield

    def _store_batch(self, blocks: Sequence[Block]) -> bool:
        table, tile_count = encode_blocks(blocks, self._tile, self._rules.arity)
        scalars = tile_count, self._chunk_count, self.entry_count, self._max_count, self._max_size
        arguments = table, np.array(scalars, np.int32)
        outputs = [self._kernels.store(replica, *arguments) for replica in self._replicas]
        self._replicas = [replica for replica, _ in outputs]
        self.entry_count, solution = np.asarray(outputs[0][1]).tolist()
        if self.solution is None and solution != EMPTY:
            self.solution = solution
        self.run_count += sum(block.size for block in blocks)
        return self.entry_count <= self._max_count

    def _enlarge(self) -> Work[None]:
        row_count, record_count = self._select_capacity()
        # A CPU takes about a second to allocate a gigabyte, so each array is a slice of its own.
        for index, device in enumerate(self._devices):
            for name, length in ("values", row_count), ("records", record_count):
                array = kernels.resize_rows(getattr(self._replicas[index], name), length)
                self._replicas[index] = self._replicas[index]._replace(**{name: array})
                array.block_until_ready()
                yield
            slots = jnp.full(SLOTS_PER_RECORD * record_count, EMPTY, device=device)
            self._replicas[index] = self._replicas[index]._replace(slots=slots.block_until_ready())
            yield
        entries, self.entry_count = range(self.seed_count, self.entry_count), self.seed_count
        # Each entry must return to its index, so the blocks keep the order of the entries.
        yield from self.store([select_entries(entries)])

    def match(
        self, blocks: Iterable[Block], target: int, bits: int = ALL_BITS, max_hits: int = 2**31
    ) -> Iterator[Hits]:
        """Slice by slice: the candidates that agree with these bits of the entry `target`."""
        return self._scan(self._kernels.match, blocks, (target, bits), max_hits)

    def look_up(self, blocks: Iterable[Block], max_hits: int) -> Iterator[Hits]:
        """Slice by slice: candidates that probably have the values of an entry of their symbol."""
        return self._scan(self._kernels.look_up, blocks, (), max_hits)

    def _scan(
        self,
        kernel: Callable[..., Any],
        blocks: Iterable[Block],
        query: tuple[int, ...],
        max_hits: int,
    ) -> Iterator[Hits]:
        scan_batch = partial(self._scan_batch, kernel, query, max_hits)
        batches = batch_blocks(split_blocks(blocks), self._sizes.scan_batch)
        is_cpu = self._devices[0].platform == "cpu"
        pool = _get_thread_pool(max(count_cores() * is_cpu, len(self._devices)))
        # A slice does not depend on the number of cores, so that hosts stay in step.
        for group in batched(batches, self._sizes.calls_per_slice):
            outputs = (pool.map if len(group) > 1 else map)(scan_batch, range(len(group)), group)
            rows = np.vstack([each for output in outputs for each in output])
            self.run_count += sum(block.size for batch in group for block in batch)
            yield Hits(rows[:, :-1], rows[:, -1], sum(map(len, group)))

    def _scan_batch(
        self,
        kernel: Callable[..., Any],
        query: tuple[int, ...],
        max_hits: int,
        index: int,
        blocks: Sequence[Block],
    ) -> list[NDArray[np.int32]]:
        replica = self._replicas[index % len(self._replicas)]
        table, tile_count = encode_blocks(blocks, self._tile, self._rules.arity)
        hits, tile_index = [np.zeros((0, replica.records.shape[1] + 1), np.int32)], 0
        with self._rules.word_format.scope_x64():
            while tile_index < tile_count and max_hits > 0:
                scalars = np.array([tile_count, self._chunk_count, tile_index, *query], np.int32)
                next_tile, records, partners = kernel(replica, table, scalars)
                tile_index, partners = int(next_tile), np.asarray(partners)
                if len(lanes := np.flatnonzero(partners >= 0)[:max_hits]):
                    hits.append(np.column_stack([np.asarray(records)[lanes], partners[lanes]]))
                    max_hits -= len(lanes)
        return hits

    def read_records(self, entries: Sequence[int] | NDArray[Any]) -> NDArray[np.int32]:
        return _read_rows(self._replicas[0].records, np.asarray(entries))

    def read_values(self, entries: NDArray[Any]) -> NDArray[Any]:
        """[entry, example, word]"""
        rows = entries[:, None] * self._chunk_count + np.arange(self._chunk_count)
        words = _read_rows(self._replicas[0].values, rows.ravel())
        return words.reshape(
            len(entries), CHUNK_SIZE * self._chunk_count, self._rules.word_format.width
        )

    def apply(self, function: int, arguments: Sequence[NDArray[Any]]) -> tuple[Any, Any]:
        """A function's results on words [..., word], and whether each is defined."""
        shape, width = arguments[0].shape, arguments[0].shape[-1]
        count, lane_count = arguments[0].size // width, _READ_SIZE * CHUNK_SIZE
        padded = np.zeros(
            (self._rules.arity, count + -count % lane_count, width), arguments[0].dtype
        )
        padded[: len(arguments), :count] = np.reshape(arguments, (len(arguments), count, width))
        tiles = padded.reshape(len(padded), -1, _READ_SIZE, CHUNK_SIZE * width).swapaxes(0, 1)
        outputs = [self._kernels.apply(np.int32(function), *tile) for tile in tiles]
        words, is_defined = (np.concatenate(each) for each in zip(*outputs, strict=True))
        words = words.reshape(-1, width)[:count].reshape(shape)
        return words, is_defined.ravel()[:count].reshape(shape[:-1])


def select_entries(entries: range) -> Block:
    """The block whose candidates are these entries themselves."""
    return Block(Rule(REINSERT, 0, IDENTITY, 0, 0), (entries,))


def _read_rows(array: jax.Array, indices: NDArray[Any]) -> NDArray[Any]:
    padded = np.zeros((len(indices) // _READ_SIZE + 1) * _READ_SIZE, np.int32)
    padded[: len(indices)] = indices
    parts = [kernels.read_rows(array, each) for each in padded.reshape(-1, _READ_SIZE)]
    return np.concatenate(parts)[: len(indices)]


@cache
def _get_thread_pool(worker_count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(worker_count, thread_name_prefix="jaxals")
