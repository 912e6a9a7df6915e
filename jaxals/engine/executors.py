"""Executors call a compiled schedule on one core or device, and hold its stack between calls."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxals import xla
from jaxals.engine.blocks import BlockShape
from jaxals.engine.depth_first import run_depth_first
from jaxals.engine.frontier import Rows
from jaxals.engine.kernel import (
    FROM_ROOT,
    MAX_PHASE_COUNT,
    RANK_WORDS,
    WIDE_PHASE_COUNT,
    KernelArguments,
    KernelConfig,
    Summary,
)
from jaxals.engine.lockstep import GROUP_SIZE, TileShape, run_lockstep
from jaxals.engine.report import Report
from jaxals.engine.timing import Stopwatch
from jaxals.engine.tuning import get_tuning
from jaxals.errors import InputError

TOO_LARGE = "the batch does not fit in memory: lower batch_size (--batch-size)"
_WINDOW_ROWS = 2**8, 2**14  # Rows travel in windows of fixed sizes, so that nothing recompiles.
_MIN_QUOTA, _CHEAP_LANE_COST, _FIRST_CALL_SECONDS = 16, 2**12, 0.05
_MIN_NATIVE_RATE, _MIN_TELLING_SECONDS = 4e6, 0.01


@dataclass
class _Speed:
    steps_per_second: float = 0.0
    max_spent_quota: int = 0


@lru_cache(maxsize=256)
def _get_speed(*_: Any) -> _Speed:
    """Executors of one kind share what they have measured, also between jobs."""
    return _Speed()


class Executor(ABC):
    """One worker."""

    phase_count: int  # how many phases one call can account for
    max_rows: int  # how many it takes at a time
    first_quota: int  # the most for a pass's first call
    max_quota: int
    has_been_slow = False  # as a loop is that XLA has not compiled natively
    cheap_program_count: int  # a pass of this size costs little more than an empty one

    def __init__(self, config: KernelConfig, device: Any) -> None:
        self.config, self.device = config, device
        self.row_width = config.layout.word_count + RANK_WORDS
        self._speed = _get_speed(config, device, type(self), self.max_rows)

    def choose_first_quota(self, is_deterministic: bool) -> int:
        """The quota for a pass's first call. One instruction may take milliseconds."""
        if self.config.rules.lane_cost <= _CHEAP_LANE_COST:
            return self.first_quota
        quota = _MIN_QUOTA if is_deterministic else self.choose_quota(_FIRST_CALL_SECONDS)
        return min(quota, self.first_quota)

    def choose_quota(self, seconds: float) -> int:
        """The quota for a call that should take this long."""
        speed = self._speed
        timely = speed.steps_per_second * max(seconds, 1e-4)
        return int(max(_MIN_QUOTA, min(timely, 8 * speed.max_spent_quota, self.max_quota)))

    def run(
        self, rows: Rows | None, arguments: KernelArguments, inputs: Any
    ) -> tuple[Report, Rows]:
        """Work on `rows` and on those held, or from the root. Returns the rows that it gives up."""
        stopwatch, speed = Stopwatch(), self._speed
        summary, report, left = self._call(rows, arguments, inputs)
        spent = (arguments.step_quota - summary.step_quota) % 2**32
        rate = spent / (seconds := max(stopwatch.seconds, 1e-6))
        # A call that ends early is mostly overhead, so it shows only a lower bound.
        is_full = spent >= arguments.step_quota
        speed.steps_per_second = rate if is_full else max(rate, speed.steps_per_second)
        speed.max_spent_quota = max(speed.max_spent_quota, spent)
        self.has_been_slow |= rate < _MIN_NATIVE_RATE and seconds > _MIN_TELLING_SECONDS
        return report, left

    @abstractmethod
    def _call(
        self, rows: Rows | None, arguments: KernelArguments, inputs: Any
    ) -> tuple[Summary, Report, Rows]: ...

    @property
    def pending(self) -> int:
        """About how many children it holds."""
        return 0

    def copy_rows(self) -> Rows:
        """All that it holds."""
        return np.zeros((0, self.row_width), np.uint32)

    def release_all(self) -> Rows:
        return self.copy_rows()

    def release_share(self) -> Rows:
        """A bounded part of what it holds, for an idle worker."""
        return self.copy_rows()

    def clear(self) -> None:  # noqa: B027
        """Forget what it holds."""


class DepthFirstExecutor(Executor):
    """Its stack is small, and goes back to the scheduler after every call."""

    phase_count = MAX_PHASE_COUNT
    first_quota, max_quota, cheap_program_count = 2**16, 2**28, 2**14

    def __init__(self, config: KernelConfig, device: Any) -> None:
        shape = BlockShape.choose(config)
        self.max_rows = max(shape.size, 64)
        super().__init__(config, device)
        self._schedule = jit_on(device, run_depth_first, config, shape)
        self._stack = np.zeros((4 * self.max_rows, self.row_width), np.uint32)

    def _call(
        self, rows: Rows | None, arguments: KernelArguments, inputs: Any
    ) -> tuple[Summary, Report, Rows]:
        if rows is not None:
            self._stack[: len(rows)] = rows
        arguments = arguments._replace(row_count=FROM_ROOT if rows is None else len(rows))
        stack = _get_empty_stack(self.device, self._stack.shape) if rows is None else self._stack
        stack, solutions, words = self._schedule(stack, np.array(arguments, np.int32), *inputs)
        summary, report = Report.decode(np.asarray(words).tolist(), self.config.class_count)
        if summary.solution_count:
            report.solutions.append(np.asarray(solutions)[: summary.solution_count].copy())
        if not summary.row_count:
            return summary, report, self._stack[:0]
        left = np.asarray(stack)[: summary.row_count]
        return summary, report, left[left[:, -2] < left[:, -1]]


class LockstepExecutor(Executor):
    """Its stack stays on its device, and only a summary comes back from a call."""

    phase_count, first_quota = WIDE_PHASE_COUNT, 2**9

    def __init__(self, config: KernelConfig, device: Any, shape: TileShape) -> None:
        self.shape, self.max_rows = shape, 4 * shape.tile
        super().__init__(config, device)
        self.cheap_program_count = 8 * shape.tile
        self.max_quota = min(2**28, 2**33 // shape.tile)  # Counts of programs fit in 32 bits.
        self._schedule = jit_on(device, run_lockstep, config, shape, donated=(0,))
        self._stack: Array | None = None
        self.clear()

    def clear(self) -> None:
        self._row_count = self._single_count = 0

    @property
    def pending(self) -> int:
        return self._single_count + GROUP_SIZE * self._row_count

    def _call(
        self, rows: Rows | None, arguments: KernelArguments, inputs: Any
    ) -> tuple[Summary, Report, Rows]:
        shape = self.shape
        if self._stack is None:
            self._stack = jit_on(self.device, _create_stack, shape.capacity, self.row_width)()
        if rows is not None:
            self._write(shape.group_start + self._row_count, rows)
        arguments = arguments._replace(
            row_count=FROM_ROOT if rows is None else self._row_count + len(rows),
            single_count=self._single_count,
        )
        self._stack, words = self._schedule(self._stack, np.array(arguments, np.int32), *inputs)
        summary, report = Report.decode(np.asarray(words).tolist(), self.config.class_count)
        self._row_count, self._single_count = summary.row_count, summary.single_count
        if summary.solution_count:
            report.solutions.append(self._read(0, summary.solution_count))
        is_full = self._row_count > shape.max_row_count
        return summary, report, self.release_all() if is_full else super().copy_rows()

    def copy_rows(self) -> Rows:
        groups = self._read(self.shape.group_start, self._row_count)
        return np.concatenate([groups, self._read(self.shape.single_start, self._single_count)])

    def release_all(self) -> Rows:
        rows = self.copy_rows()
        self.clear()
        return rows

    def release_share(self) -> Rows:
        """Every second one of the shallowest rows. Rows from the top fill the gaps."""
        count, bottom = min(self._row_count // 3, _WINDOW_ROWS[-1] // 2), self.shape.group_start
        self._row_count -= count
        shallowest = self._read(bottom, 2 * count)
        share = shallowest[::2].copy()
        shallowest[::2] = self._read(bottom + self._row_count, count)
        self._write(bottom, shallowest)
        return share

    def _read(self, start: int, count: int) -> Rows:
        if not count:
            return super().copy_rows()
        size = _get_window_size(count)
        read = jit_on(self.device, _read_window, size)
        windows = [read(self._stack, np.int32(start + offset)) for offset in range(0, count, size)]
        return np.concatenate(jax.device_get(windows))[:count]

    def _write(self, start: int, rows: Rows) -> None:
        size, write = _get_window_size(len(rows)), jit_on(self.device, _write_window, donated=(0,))
        for offset in range(0, len(rows), size):
            window = np.zeros((size, self.row_width), np.uint32)
            part = rows[offset : offset + size]
            window[: len(part)] = part
            extent = np.array([start + offset, len(part)], np.int32)
            self._stack = write(self._stack, window, extent)


@lru_cache(maxsize=16)
def _get_empty_stack(device: Any, shape: tuple[int, ...]) -> Any:
    """It saves a small search one copy to the device."""
    return jax.device_put(np.zeros(shape, np.uint32), device)


def _create_stack(capacity: int, row_width: int) -> Array:
    return jnp.zeros((capacity, row_width), jnp.uint32)


def _get_window_size(row_count: int) -> int:
    return _WINDOW_ROWS[row_count > 4 * _WINDOW_ROWS[0]]


def _read_window(size: int, buffer: Array, start: Array) -> Array:
    return buffer.at[start + lax.iota(np.int32, size)].get(mode="clip")


def _write_window(stack: Array, window: Array, extent: Array) -> Array:
    offsets = lax.iota(np.int32, len(window))
    targets = jnp.where(offsets < extent[1], extent[0] + offsets, len(stack))
    return stack.at[targets].set(window, mode="drop")


@lru_cache(maxsize=256)
def jit_on(
    device: Any, function: Callable[..., Any], *statics: Any, donated: tuple[int, ...] = ()
) -> Callable[..., Any]:
    """`function` with its leading arguments bound, jitted for one device."""

    def call(*arguments: Any) -> Any:
        with jax.numpy_dtype_promotion("standard"):  # The engine adds booleans to integers.
            return function(*statics, *arguments)

    call.__name__ = function.__name__
    return xla.jit(call, device, get_tuning(device).compiler_options, donate_argnums=donated)


def map_in_threads[T](function: Callable[[Any], T], items: list[Any]) -> list[T]:
    """XLA runs one call on one core and releases the GIL, so threads fill the other cores."""
    is_x64 = xla.is_x64_enabled()

    def call(item: Any) -> T:
        with jax.enable_x64(is_x64):  # The setting belongs to the caller's thread.
            return function(item)

    futures = [_get_thread_pool().submit(call, item) for item in items[1:]]
    return [function(items[0]), *(future.result() for future in futures)]


@cache
def _get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max_workers=1024, thread_name_prefix="jaxals")


@contextmanager
def guard_device_calls() -> Iterator[None]:
    """Keep the engine compiled under `jax.disable_jit`, and explain a lack of memory."""
    try:
        with jax.disable_jit(False):
            yield
    except Exception as error:
        if is_allocation_failure(error):
            raise InputError(TOO_LARGE) from error
        raise


def is_allocation_failure(error: Exception) -> bool:
    if isinstance(error, jax.errors.JaxRuntimeError):
        return str(error).startswith("RESOURCE_EXHAUSTED")
    return isinstance(error, MemoryError)
