"""Stops long work on the host, such as `confirm`, at a job's time limit or signal."""

import math
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from jax import Array

from jaxals.engine.timing import Stopwatch

# Work may go on this long after the time limit, so that a job with a tiny one still advances.
_GRACE_SECONDS = 0.25
_ALARM_INTERVAL_SECONDS, _MAX_ALARM_SECONDS = 0.1, 1e8


class Cancelled(BaseException):
    """It is no `Exception`, so that a machine's own handlers let it pass."""


class Deadline:
    """The time limit of one job, and the signal that it has received."""

    def __init__(self, stopwatch: Stopwatch, time_limit: float | None) -> None:
        self._stopwatch, self._time_limit = stopwatch, time_limit
        self.signal_number, self.has_cancelled = 0, False
        self._cutoff_seconds = math.inf

    @property
    def is_late(self) -> bool:
        is_due = self._time_limit is not None and self._stopwatch.seconds >= self._time_limit
        return bool(is_due) or (self.has_cancelled and not self.signal_number)

    def check(self) -> None:
        if self.signal_number or self._stopwatch.seconds >= self._cutoff_seconds:
            self.has_cancelled = True
        if self.has_cancelled:
            raise Cancelled

    def run[T](self, function: Callable[..., T], *arguments: Any) -> tuple[bool, T | None]:
        """Whether `function` finished, and its result. Any thread may call this."""
        if self._time_limit is not None:
            self._cutoff_seconds = max(self._time_limit, self._stopwatch.seconds) + _GRACE_SECONDS
        token = _cancellable.set(self)
        try:
            with self._set_alarm():
                return True, function(*arguments)
        except Cancelled:
            return False, None
        finally:
            _cancellable.reset(token)

    @contextmanager
    def _set_alarm(self) -> Iterator[None]:
        """Only a signal interrupts code that never calls `check_cancelled`."""
        seconds = self._cutoff_seconds - self._stopwatch.seconds
        is_main = threading.current_thread() is threading.main_thread()
        has_alarm = seconds < _MAX_ALARM_SECONDS and is_main and hasattr(signal, "SIGALRM")
        if not has_alarm or signal.getsignal(signal.SIGALRM) != signal.SIG_DFL:
            yield
            return
        signal.signal(signal.SIGALRM, lambda *_: preempt())
        try:
            delay = max(float(seconds), _ALARM_INTERVAL_SECONDS)
            signal.setitimer(signal.ITIMER_REAL, delay, _ALARM_INTERVAL_SECONDS)
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, signal.SIG_DFL)


job_deadline = ContextVar[Deadline]("job_deadline")
"""That of the job that the driver is running in this thread."""
_cancellable = ContextVar[Deadline | None]("cancellable", default=None)
_is_preemptible = ContextVar("is_preemptible", default=False)
_abandoned_arrays = list[Any]()


def check_cancelled() -> None:
    """Inside `Deadline.run`, raise `Cancelled` if the job must stop. Elsewhere, do nothing."""
    if deadline := _cancellable.get():
        deadline.check()


def call_preemptibly[T](function: Callable[..., T], *arguments: Any) -> T:
    """Call a function that changes no state of the job, and so may be cancelled at any point."""
    token = _is_preemptible.set(True)
    try:
        check_cancelled()
        return function(*arguments)
    finally:
        _is_preemptible.reset(token)


def preempt() -> None:
    """For a signal handler: cancel the function of `call_preemptibly` if the job must stop."""
    if _is_preemptible.get() and (deadline := _cancellable.get()):
        try:
            deadline.check()
        except Cancelled:
            _is_preemptible.set(False)  # The exception may skip the reset.
            raise


def wait_for_array(array: Array) -> None:
    """Wait for a device's result. If that is cancelled, the device still finishes its call."""
    try:
        call_preemptibly(array.block_until_ready)
    except Cancelled:
        _abandoned_arrays[:] = [array]
        raise


def is_device_busy() -> bool:
    """Whether a call that nobody waits for is still running. It would delay the process's exit."""
    return not all(array.is_ready() for array in _abandoned_arrays)
