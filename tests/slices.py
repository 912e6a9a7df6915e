"""Jobs in many short slices, whatever the speed of the computer."""

import signal

from jaxals.engine import scheduler, tuning
from jaxals.engine.executors import DepthFirstExecutor, Executor


def shorten_slices(monkeypatch, quota_factor=32):
    """Make a slice one call with a fixed quota. After a pass's first, the executors are wide."""
    monkeypatch.setattr(tuning, "CPU", tuning.CPU._replace(slice_seconds=0))
    monkeypatch.setattr(scheduler, "_WARM_UP_SECONDS", 0)
    monkeypatch.setattr(DepthFirstExecutor, "first_quota", 2**9)
    monkeypatch.setattr(Executor, "choose_quota", lambda self, _: quota_factor * self.first_quota)


def interrupt_after(slice_count, *, within_pass=False):
    """A `progress` function that sends Ctrl-C to this process, once.

    Where a pass ends depends on the threads, so `within_pass` waits for a slice that ends none.
    """
    reports = []

    def interrupt(progress):
        if within_pass and reports and progress.ruled_out != reports[-1].ruled_out:
            reports[-1] = progress
            return
        reports.append(progress)
        if len(reports) == slice_count:
            signal.raise_signal(signal.SIGINT)

    return interrupt
