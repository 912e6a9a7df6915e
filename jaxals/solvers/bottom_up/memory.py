"""The arrays of a bank, which are allocated once at their full size.

Their shapes are compiled into the kernels, so arrays that grew would compile again each time.
On a CPU they are address space: the operating system provides a page when it is first written.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, ShapeDtypeStruct, lax

from jaxals import xla
from jaxals.engine.executors import is_allocation_failure, jit_on
from jaxals.runtime.hosts import all_gather
from jaxals.solvers.bottom_up.kernels import (
    ARGUMENTS,
    EMPTY,
    SLOTS_PER_RECORD,
    SYMBOL,
    Arrays,
    write_rows,
)

_MAX_ROWS = 2**28  # Slots and claims are 32-bit integers.
_MIN_RETRY_BYTES = 2**24
# What must remain free beside a bank. XLA aborts the process if its compiler runs out of memory.
_HEADROOM = ShapeDtypeStruct((2**29,), np.uint8)
_SLOT_WINDOW = 2**10


class BankFullError(Exception):
    """The entries need more memory than `max_memory`, or than can be allocated."""


class Layout(NamedTuple):
    """What one entry consists of."""

    dtype: np.dtype
    row_width: int  # in words
    chunk_count: int
    arity: int

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * self.row_width

    def count_entries(self, memory_bytes: int) -> int:
        record_bytes = 4 * (ARGUMENTS + self.arity + SLOTS_PER_RECORD)
        entry_bytes = self.chunk_count * self.row_bytes + record_bytes
        return min(memory_bytes // entry_bytes, _MAX_ROWS // self.chunk_count)

    def list_shapes(self, memory_bytes: int, is_virtual: bool) -> Arrays:
        """Virtual arrays suit every `chunk_count`, so that all tasks share their kernels."""
        record_count = self.count_entries(memory_bytes)
        row_count = record_count * self.chunk_count
        if is_virtual:
            record_count = self._replace(chunk_count=1).count_entries(memory_bytes)
            row_count = min(memory_bytes // self.row_bytes, _MAX_ROWS)
        return Arrays(
            ShapeDtypeStruct((row_count, self.row_width), self.dtype),
            ShapeDtypeStruct((record_count, ARGUMENTS + self.arity), np.int32),
            ShapeDtypeStruct((SLOTS_PER_RECORD * record_count,), np.int32),
        )


def allocate_replicas(
    devices: Sequence[Any], layout: Layout, max_memory: int
) -> tuple[list[Arrays], int]:
    """Uninitialized arrays on each device, and how many entries they can hold.

    `max_memory` is halved until the allocation succeeds on every host.
    """
    is_virtual = devices[0].platform == "cpu" and xla.can_allocate_lazily()
    while True:
        shapes = layout.list_shapes(max_memory, is_virtual)
        try:
            replicas = [_allocate_arrays(device, shapes) for device in devices]
        except Exception as error:
            if not is_allocation_failure(error):
                raise
            replicas = []
        if all(all_gather(bool(replicas))):
            return replicas, layout.count_entries(max_memory)
        replicas, max_memory = [], max_memory // 2
        if max_memory < _MIN_RETRY_BYTES:
            raise BankFullError


def _allocate_arrays(device: Any, shapes: Arrays) -> Arrays:
    is_cpu = device.platform == "cpu"
    requested = (*shapes, _HEADROOM) if is_cpu else tuple(shapes)
    arrays = jax.block_until_ready(jit_on(device, xla.allocate_uninitialized, requested, is_cpu)())
    return Arrays(*arrays[: len(shapes)])


def write_seeds(arrays: Arrays, rows: Array, start: Array) -> Arrays:
    """Write rows of values from `start` on, and as many records of seeds, which are all equal."""
    columns = lax.broadcasted_iota(np.int32, (len(rows), arrays.records.shape[1]), 1)
    records = write_rows(arrays.records, -(columns == SYMBOL).astype(np.int32), start)
    return Arrays(write_rows(arrays.values, rows, start), records, arrays.slots)


def clear_slots(slots: Array, bounds: Array) -> Array:
    """Empty the slots from `bounds[0]` to at least `bounds[1]`."""
    window = lax.full((min(_SLOT_WINDOW, len(slots)),), EMPTY)
    return lax.while_loop(
        lambda carry: carry[1] < bounds[1],
        lambda carry: (write_rows(carry[0], window, carry[1]), carry[1] + len(window)),
        (slots, bounds[0]),
    )[0]
