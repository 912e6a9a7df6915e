"""The stored trees and their values, with a copy on each device."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import batched
from threading import Event
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import ShapeDtypeStruct
from numpy.typing import NDArray

from jaxals.engine.executors import jit_on, map_in_threads
from jaxals.engine.tuning import count_cores, get_devices
from jaxals.runtime.hosts import all_gather
from jaxals.solvers.bottom_up import kernels, memory
from jaxals.solvers.bottom_up.dispatch import CostModel, Work, run_tasks
from jaxals.solvers.bottom_up.kernels import (
    ALL_BITS,
    APPLY,
    ARGUMENTS,
    CHUNK_SIZE,
    EMPTY,
    LOOK_UP,
    MATCH,
    REINSERT,
    SLOTS_PER_RECORD,
    Arrays,
    FunctionSet,
    Scalars,
)
from jaxals.solvers.bottom_up.rules import IDENTITY, RuleSet
from jaxals.solvers.bottom_up.tiles import (
    GROUP_SIZE,
    MAX_BLOCK_SIZE,
    Batch,
    Block,
    Rule,
    batch_blocks,
    encode_blocks,
    gather_rows,
    split_blocks,
)

_READ_SIZE = 2**10
_MAX_OPERAND_ROWS = 2**10
_CALLBACK_TILE = 2 * GROUP_SIZE  # Unused lanes of a tile call the host too.
_SLOTS_PER_SLICE = 2**24
_BATCHES_PER_SLICE = 8  # Deduction decides after each slice, so hardware must not change this.


class Sizes(NamedTuple):
    """What depends on the back end."""

    capacities: tuple[int, ...]  # the entries of the hash table as it grows, before its full size
    max_tile: int
    max_tile_bytes: int  # of one chunk's values
    store_batch: int  # candidates between two visits to the driver
    scan_batch: int


CPU = Sizes((2**16, 2**20, 2**22, 2**24, 2**26), 2**11, 2**17, MAX_BLOCK_SIZE, MAX_BLOCK_SIZE)
GPU = Sizes((), 2**18, 2**24, 2**24, 2**24)


class Hits(NamedTuple):
    """Candidates that matched."""

    records: NDArray[np.int32]  # [hit, column]
    partners: NDArray[np.int32]  # [hit]: the entry that each matched
    block_count: int  # that were scanned


class Kernels(NamedTuple):
    """The compiled code for one device."""

    store: Callable[..., Any]
    scan: Callable[..., kernels.ScanOutput]
    operands: list[jax.Array]  # for the modes of `scan` that do not read them
    store_costs: CostModel
    scan_costs: dict[int, CostModel]  # by mode


@lru_cache(maxsize=64)
def compile_kernels(device: Any, functions: FunctionSet, tile: int, shapes: Arrays) -> Kernels:
    arity, function_count = shapes.records.shape[1] - ARGUMENTS, len(functions.digests)
    table = encode_blocks([select_entries(range(1))], tile, arity).table
    arguments = shapes, table, np.array(Scalars(0, 0), np.int32)
    rows = np.zeros((min(tile, _MAX_OPERAND_ROWS), shapes.values.shape[1]), shapes.values.dtype)
    operands = [jax.device_put(rows, device)] * arity
    store: Any = jit_on(device, kernels.store_candidates, functions, tile, donated=(0,))
    scan: Any = jit_on(device, kernels.scan_candidates, functions, tile)
    # XLA compiles each kernel on one core.
    store, scan = map_in_threads(
        lambda lower: lower().compile(),
        [partial(store.lower, *arguments), partial(scan.lower, *arguments, operands)],
    )
    scan_costs = {mode: CostModel(function_count) for mode in (MATCH, LOOK_UP, APPLY)}
    return Kernels(store, scan, operands, CostModel(function_count), scan_costs)


class Bank:
    """Entries in the order of their insertion. The seeds come first, and are not hashed.

    Every device of every host stores the same entries, and they divide each scan among them.
    """

    def __init__(self, rules: RuleSet, seeds: NDArray[Any], max_size: int, max_memory: int) -> None:
        """`seeds` are words [seed, example, word], for a multiple of `CHUNK_SIZE` examples.

        They are the outputs, the leaves, and for outputs with floats the two bounds.
        """
        self._rules, self._max_size, self._devices = rules, max_size, get_devices()
        is_cpu = self._devices[0].platform == "cpu"
        self._sizes = sizes = CPU if is_cpu else GPU
        # A second call is queued on a GPU while the host reads the result of the first.
        device_count = len(self._devices)
        self._worker_count = max(count_cores(), device_count) if is_cpu else 2 * device_count
        self._chunk_count = seeds.shape[1] // CHUNK_SIZE
        self.entry_count = self.seed_count = len(seeds)
        self.solution: int | None = None  # the first entry with the expected outputs
        self.run_count = self.scanned_count = 0
        rows = seeds.reshape(-1, CHUNK_SIZE * seeds.shape[2])
        layout = memory.Layout(rows.dtype, rows.shape[1], self._chunk_count, rules.arity)
        self._replicas, max_capacity = memory.allocate_replicas(self._devices, layout, max_memory)
        tile = min(sizes.max_tile, sizes.max_tile_bytes // layout.row_bytes, max_capacity // 16)
        if rules.functions.has_scalar_callback:
            tile = min(tile, _CALLBACK_TILE)
        self._tile = 1 << max(tile, GROUP_SIZE).bit_length() - 1
        self._capacities = [count for count in sizes.capacities if 2 * count <= max_capacity]
        self._capacities.append(max_capacity)
        self._select_capacity()
        shapes = Arrays(*(ShapeDtypeStruct(a.shape, a.dtype) for a in self._replicas[0]))
        self._kernels = [
            compile_kernels(device, rules.functions, self._tile, shapes) for device in self._devices
        ]
        self._write_seeds(rows)

    def _write_seeds(self, rows: NDArray[Any]) -> None:
        rows = np.pad(rows, [(0, -len(rows) % self._tile), (0, 0)])
        for index, device in enumerate(self._devices):
            write = jit_on(device, memory.write_seeds, donated=(0,))
            for start in range(0, len(rows), self._tile):
                window = rows[start : start + self._tile]
                self._replicas[index] = write(self._replicas[index], window, np.int32(start))

    def _select_capacity(self) -> None:
        while self._capacities:
            capacity = self._capacities.pop(0)
            # Two tiles of entries are reserved: one for overflow, and one for staging.
            if self.entry_count <= (max_count := capacity - 2 * self._tile):
                self._max_count = max_count
                self._scalars = Scalars(
                    self._chunk_count, SLOTS_PER_RECORD * capacity, self.seed_count - 2
                )
                return
        raise memory.BankFullError

    def clear_slots(self) -> Work[None]:
        """Empty the hash table. A new bank needs this before anything else."""
        slot_count = self._scalars.slot_count
        for start in range(0, slot_count, _SLOTS_PER_SLICE):
            if start:
                jax.block_until_ready(self._replicas)
                yield
            bounds = np.array([start, min(start + _SLOTS_PER_SLICE, slot_count)], np.int32)
            for index, device in enumerate(self._devices):
                replica = self._replicas[index]
                slots = jit_on(device, memory.clear_slots, donated=(0,))(replica.slots, bounds)
                self._replicas[index] = replica._replace(slots=slots)

    def store(self, blocks: Iterable[Block]) -> Work[None]:
        """Append the candidates that are not dominated, in order."""
        for group in batch_blocks(split_blocks(blocks), self._sizes.store_batch):
            batch = self._encode_blocks(group)
            while not (yield from self._store_batch(batch)):
                yield from self._grow_hash_table()  # Storing a candidate twice changes nothing.
            self.run_count += sum(block.size for block in group)
            yield

    def _encode_blocks(self, blocks: Sequence[Block]) -> Batch:
        return encode_blocks(blocks, self._tile, self._rules.arity)

    def _store_batch(self, batch: Batch) -> Work[bool]:
        """Whether all of the batch fits the hash table."""
        tasks = [partial(self._store_on_device, n, batch) for n in range(len(self._devices))]
        is_short = self._kernels[0].store_costs.fits_one_call(batch, self._chunk_count)
        self.entry_count, solution = (yield from run_tasks(tasks, self._worker_count, is_short))[0]
        if self.solution is None and solution != EMPTY:
            self.solution = solution
        return self.entry_count <= self._max_count

    def _store_on_device(self, index: int, batch: Batch, cancelled: Event) -> tuple[int, int]:
        """The new number of entries, and the first new one that solves the task or `EMPTY`."""
        compiled, entry_count, first_solution = self._kernels[index], self.entry_count, int(EMPTY)
        base = self._scalars._replace(max_count=self._max_count, max_size=self._max_size)

        def store_tiles(start: int, stop: int) -> int:
            nonlocal entry_count, first_solution
            scalars = base._replace(start_tile=start, stop_tile=stop, entry_count=entry_count)
            arguments = self._replicas[index], batch.table, np.array(scalars, np.int32)
            self._replicas[index], summary = compiled.store(*arguments)
            entry_count, solution = np.asarray(summary).tolist()
            first_solution = min(first_solution, solution)
            return stop if entry_count <= self._max_count else -1

        compiled.store_costs.run_batch(batch, self._chunk_count, cancelled, store_tiles)
        return entry_count, first_solution

    def _grow_hash_table(self) -> Work[None]:
        self._select_capacity()
        yield from self.clear_slots()
        entries, self.entry_count = range(self.seed_count, self.entry_count), self.seed_count
        # Each entry must return to its index, so the blocks keep the order of the entries.
        yield from self.store([select_entries(entries)])

    def match(
        self, blocks: Iterable[Block], target: int, bits: int = ALL_BITS, max_hits: int = 2**31 - 1
    ) -> Iterator[Hits]:
        """Slice by slice: the candidates that agree with these bits of the entry `target`."""
        return self._scan(blocks, self._scalars._replace(target=target, bits=bits), max_hits)

    def look_up(self, blocks: Iterable[Block], max_hits: int) -> Iterator[Hits]:
        """Slice by slice: candidates that probably have the values of an entry of their symbol."""
        return self._scan(blocks, self._scalars._replace(mode=LOOK_UP), max_hits)

    def _scan(self, blocks: Iterable[Block], scalars: Scalars, max_hits: int) -> Iterator[Hits]:
        host, host_count = jax.process_index(), jax.process_count()
        costs = self._kernels[0].scan_costs[scalars.mode]
        all_groups = batch_blocks(split_blocks(blocks), self._sizes.scan_batch)
        for groups in batched(all_groups, _BATCHES_PER_SLICE * host_count):
            batches = [*map(self._encode_blocks, groups[host::host_count])]
            tasks = [
                partial(self._scan_on_device, index % len(self._devices), batch, scalars, max_hits)
                for index, batch in enumerate(batches)
            ]
            is_short = all(costs.fits_one_call(batch, self._chunk_count) for batch in batches)
            work = run_tasks(tasks, self._worker_count, is_short)
            try:
                while True:
                    next(work)
                    yield self._create_hits([], 0)
            except StopIteration as stop:
                rows = _interleave_hosts(stop.value)
            for indices in batched(range(len(groups)), _BATCHES_PER_SLICE):
                sizes = [block.size for index in indices for block in groups[index]]
                self.run_count += sum(sizes)
                self.scanned_count += sum(sizes)
                yield self._create_hits([rows[index] for index in indices], len(sizes))

    def _create_hits(self, parts: Sequence[NDArray[np.int32]], block_count: int) -> Hits:
        width = ARGUMENTS + self._rules.arity + 1
        rows = np.concatenate([np.zeros(0, np.int32), *parts])
        rows = rows.reshape(-1, width)
        return Hits(rows[:, :-1], rows[:, -1], block_count)

    def _scan_on_device(
        self, index: int, batch: Batch, base: Scalars, max_hits: int, cancelled: Event
    ) -> NDArray[np.int32]:
        """The first `max_hits` hits, flattened: each one's record and partner."""
        compiled, parts = self._kernels[index], [np.zeros(0, np.int32)]

        def scan_tiles(start: int, stop: int) -> int:
            nonlocal max_hits
            scalars = base._replace(start_tile=start, stop_tile=stop, max_hits=max_hits)
            arguments = batch.table, np.array(scalars, np.int32), compiled.operands
            output = compiled.scan(self._replicas[index], *arguments)
            next_tile, hit_count = np.asarray(output.summary).tolist()
            if hit_count := min(hit_count, max_hits):
                parts.append(np.asarray(output.hits)[:hit_count].ravel())
                max_hits -= hit_count
            return next_tile if max_hits else -1

        compiled.scan_costs[base.mode].run_batch(batch, self._chunk_count, cancelled, scan_tiles)
        return np.concatenate(parts)

    def read_records(self, entries: Sequence[int] | NDArray[Any]) -> NDArray[np.int32]:
        return self._read_rows(self._replicas[0].records, np.asarray(entries))

    def read_values(self, entries: NDArray[Any]) -> NDArray[Any]:
        """[entry, example, word]"""
        rows = entries[:, None] * self._chunk_count + np.arange(self._chunk_count)
        words = self._read_rows(self._replicas[0].values, rows.ravel())
        return words.reshape(
            len(entries), CHUNK_SIZE * self._chunk_count, self._rules.word_format.width
        )

    def _read_rows(self, array: jax.Array, indices: NDArray[Any]) -> NDArray[Any]:
        padded = np.zeros((len(indices) // _READ_SIZE + 1) * _READ_SIZE, np.int32)
        padded[: len(indices)] = indices
        read = jit_on(self._devices[0], gather_rows)
        parts = [read(array, window) for window in padded.reshape(-1, _READ_SIZE)]
        return np.concatenate(parts)[: len(indices)]

    def apply(self, function: int, arguments: Sequence[NDArray[Any]]) -> Work[tuple[Any, Any]]:
        """A function's results on words [..., word], and whether each is defined."""
        compiled, shape = self._kernels[0], arguments[0].shape
        row_count, width = len(compiled.operands[0]), shape[-1]
        count = arguments[0].size // width
        padded_count = count + -count % (row_count * CHUNK_SIZE)
        padded = np.zeros((self._rules.arity, padded_count, width), arguments[0].dtype)
        padded[: len(arguments), :count] = np.reshape(arguments, (len(arguments), count, width))
        tiles = padded.reshape(len(padded), -1, row_count, CHUNK_SIZE * width).swapaxes(0, 1)
        table = self._encode_blocks([Block(Rule(0, 0, function, 0, 0), (range(1),))]).table
        batch, costs = Batch(table, np.full(len(tiles), function)), compiled.scan_costs[APPLY]
        scalars = np.array(Scalars(1, 1, stop_tile=1, mode=APPLY), np.int32)
        results: list[tuple[Any, Any]] = []

        def apply_tiles(start: int, stop: int) -> int:
            scan = partial(compiled.scan, self._replicas[0], table, scalars)
            outputs = [scan([*operands]) for operands in tiles[start:stop]]
            results.extend((np.asarray(out.words), np.asarray(out.is_defined)) for out in outputs)
            return stop

        task = partial(costs.run_batch, batch, 1, call=apply_tiles)
        yield from run_tasks([task], self._worker_count, costs.fits_one_call(batch, 1))
        words, is_defined = (np.concatenate(parts) for parts in zip(*results, strict=True))
        words, is_defined = words.reshape(-1, width), is_defined.ravel()
        return words[:count].reshape(shape), is_defined[:count].reshape(shape[:-1])


def select_entries(entries: range) -> Block:
    """The block whose candidates are these entries themselves."""
    return Block(Rule(REINSERT, 0, IDENTITY, 0, 0), (entries,))


def _interleave_hosts(own_parts: list[NDArray[np.int32]]) -> list[NDArray[np.int32]]:
    """The parts of all n hosts, where host h has parts h, h + n, h + 2 n and so on."""
    if jax.process_count() == 1:
        return own_parts
    by_host = all_gather([part.tolist() for part in own_parts])
    positions = (divmod(index, len(by_host)) for index in range(sum(map(len, by_host))))
    return [np.array(by_host[host][index], np.int32) for index, host in positions]
