"""Wall time, with the time that JAX spends tracing and compiling kept apart."""

import threading
import time
from functools import cache

import jax

from jaxals import xla


class _CompileClock:
    """The length of the union of all spans of compilation, which nest and overlap."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._spans: list[tuple[float, float]] = []
        self._lock = threading.Lock()
        xla.watch_compilation(self._add_span)

    def _add_span(self, start_time: float, end_time: float) -> None:
        with self._lock:
            # Spans arrive as they end, so only the latest ones can overlap with this one.
            while self._spans and self._spans[-1][1] > start_time:
                earlier_start, earlier_end = self._spans.pop()
                self.seconds -= earlier_end - earlier_start
                start_time, end_time = min(start_time, earlier_start), max(end_time, earlier_end)
            self._spans.append((start_time, end_time))
            self.seconds += end_time - start_time


@cache
def _get_compile_clock() -> _CompileClock:
    jax.devices()  # Starting the back end is start-up, not work.
    return _CompileClock()


class Stopwatch:
    """Wall time since its creation, split into compilation and the rest."""

    def __init__(self) -> None:
        self._compile_clock = _get_compile_clock()
        self._start_time, self._compiled_before = time.perf_counter(), self._compile_clock.seconds

    @property
    def compile_seconds(self) -> float:
        return self._compile_clock.seconds - self._compiled_before

    @property
    def seconds(self) -> float:
        return max(0.0, time.perf_counter() - self._start_time - self.compile_seconds)
