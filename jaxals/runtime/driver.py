"""The one driver of long jobs: progress, a time limit, signals and checkpoints."""

import json
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, TypedDict

import jax

from jaxals import storage
from jaxals.engine.timing import Stopwatch
from jaxals.errors import InputError
from jaxals.runtime.cancellation import Deadline, call_preemptibly, job_deadline, preempt
from jaxals.runtime.checkpoint import Checkpoint
from jaxals.runtime.fingerprint import RunConfig, compute_fingerprint, digest_tree
from jaxals.runtime.hosts import all_gather, all_reduce_max
from jaxals.runtime.migration import OutdatedState, migrate_state

_DEFAULT_CHECKPOINT_INTERVAL = 30.0


@dataclass(frozen=True)
class Progress:
    """How far a job has come. Fields that do not apply to it are None.

    Attributes:
        programs: The runs made so far.
        seconds: The time so far, without compilation.
        phase: The phase in progress.
        ruled_out: No solution has a Kt up to this.
        fraction: An estimate of how much of the phase, or of the whole job, is done.
        note: A short text, such as the epoch or the best reward.
    """

    programs: int
    seconds: float = 0.0
    phase: int | None = None
    ruled_out: int | None = None
    fraction: float | None = None
    note: str = ""


class RunOptions(TypedDict, total=False):
    """The keywords that every search, census and learner takes. None changes an answer.

    Attributes:
        time_limit: Stop after this many seconds, compilation aside.
        progress: A function that gets a `Progress` about 20 times a second.
        checkpoint: A file to save to and resume from.
        checkpoint_interval: Seconds between saves; 30 by default.
    """

    time_limit: float | None
    progress: Callable[[Progress], None] | None
    checkpoint: str | PathLike[str] | None
    checkpoint_interval: float


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped a job.

    Args:
        result: What the job had established by then.
        signal_number: The signal.
    """

    def __init__(self, result: Any, signal_number: int) -> None:
        super().__init__()
        self.result, self.signal_number = result, signal_number


class CheckpointError(InputError):
    """A job has ended, but its last checkpoint could not be written.

    Args:
        message: Why not.
        result: What the job established.
    """

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class Job[Outcome](Protocol):
    """Work that proceeds in short slices, and can be stored between any two."""

    @property
    def is_done(self) -> bool: ...

    def advance(self) -> None: ...

    def get_progress(self) -> Progress: ...

    def get_result(self, stopwatch: Stopwatch) -> Outcome: ...

    def to_json(self) -> Any: ...

    def restore(self, stored: Any) -> None:
        """Any work that can be cancelled must precede the first change to the job."""


def run_job[Outcome](
    job: Job[Outcome], stopwatch: Stopwatch, config: RunConfig, options: RunOptions
) -> Outcome:
    """Run a job to its end, its time limit or a signal."""
    _validate_options(config.command, options)
    with lock_output(options.get("checkpoint")):
        return _run_slices(job, stopwatch, config, options)


def lock_output(path: str | PathLike[str] | None) -> AbstractContextManager[None]:
    """Refuse a file that another run will rewrite. Only process 0 writes files."""
    return storage.lock_file(path) if path and jax.process_index() == 0 else nullcontext()


def _run_slices[Outcome](
    job: Job[Outcome], stopwatch: Stopwatch, config: RunConfig, options: RunOptions
) -> Outcome:
    deadline, progress = Deadline(stopwatch, options.get("time_limit")), options.get("progress")
    interval = options.get("checkpoint_interval", _DEFAULT_CHECKPOINT_INTERVAL)
    checkpoint, stored = _open_checkpoint(config, options.get("checkpoint"))
    if checkpoint and stored is not None:
        # A signal acts at once here: the job has done nothing that the file lacks.
        with storage.prefix_errors(checkpoint.path):
            is_restored, _ = deadline.run(_restore_job, job, config, stored)
        if all_reduce_max(not is_restored)[0]:
            return job.get_result(stopwatch)
    with _defer_signals(deadline, includes_sigterm=checkpoint is not None):
        if checkpoint:
            checkpoint.save(job.to_json())
        saved_time, is_late, signal_number, save_error = time.monotonic(), 0, 0, None
        while not job.is_done and not is_late and not signal_number:
            job.advance()
            if progress:
                progress(replace(job.get_progress(), seconds=stopwatch.seconds))
            is_late, signal_number, is_save_due = all_reduce_max(
                deadline.is_late,
                deadline.signal_number,
                bool(time.monotonic() - saved_time >= interval),
            )
            if checkpoint and (job.is_done or is_late or signal_number or is_save_due):
                # The work goes on if a save fails, since a later one may succeed.
                save_error, saved_time = _try_save(checkpoint, job), time.monotonic()
        result = job.get_result(stopwatch)
    if save_error:
        raise CheckpointError(str(save_error), result) from save_error
    if signal_number or deadline.signal_number:
        raise Interrupted(result, signal_number or deadline.signal_number)
    return result


def _restore_job(job: Job[Any], config: RunConfig, stored: Any) -> None:
    if isinstance(stored, OutdatedState):
        stored = migrate_state(config, stored.state, job.to_json())
    job.restore(stored)


def prepare_input[T](
    create: Callable[[], T], stopwatch: Stopwatch, command: str, options: RunOptions
) -> T | None:
    """What `create` returns, or None if the time limit came first on any host."""
    _validate_options(command, options)
    deadline = Deadline(stopwatch, options.get("time_limit"))
    is_finished, created = deadline.run(call_preemptibly, create)
    return None if all_reduce_max(not is_finished)[0] else created


def _validate_options(command: str, options: RunOptions) -> None:
    for name in options.keys() - RunOptions.__optional_keys__:
        raise InputError(f"{command} has no keyword {name!r}")
    time_limit, interval = options.get("time_limit"), options.get("checkpoint_interval", 0)
    if time_limit is not None and not (isinstance(time_limit, Real) and time_limit > 0):
        raise InputError(f"time_limit must be more than 0 seconds, not {time_limit!r}")
    if not (isinstance(interval, Real) and interval >= 0):
        raise InputError(f"checkpoint_interval must be at least 0 seconds, not {interval!r}")
    progress, path = options.get("progress"), options.get("checkpoint")
    if progress is not None and not callable(progress):
        raise InputError(f"progress must be a function, not {progress!r}")
    if path is not None and not (isinstance(path, str | PathLike) and path):
        raise InputError(f"checkpoint must be a path, not {path!r}")


def _open_checkpoint(
    config: RunConfig, path: str | PathLike[str] | None
) -> tuple[Checkpoint | None, Any]:
    """The file and its state, once all hosts are known to have the same job and the same file."""
    has_other_hosts = jax.process_count() > 1
    fingerprint = compute_fingerprint(config) if path or has_other_hosts else {}
    checkpoint = Checkpoint(Path(path), config, fingerprint) if path else None
    stored = checkpoint and checkpoint.load()
    if has_other_hosts:
        subjects = "task and options", "checkpoint: put it on a shared file system"
        for subject, data in zip(subjects, (fingerprint, stored), strict=True):
            if len(set(all_gather(digest_tree(json.dumps(data))))) > 1:
                raise InputError(f"the hosts do not all have the same {subject}")
    return checkpoint, stored


def _try_save(checkpoint: Checkpoint, job: Job[Any]) -> InputError | None:
    try:
        checkpoint.save(job.to_json())
    except InputError as error:
        return error
    return None


@contextmanager
def _defer_signals(deadline: Deadline, includes_sigterm: bool) -> Iterator[None]:
    """Hold a signal back until the job can stop without a loss. A second one acts at once."""
    numbers = [signal.SIGINT, signal.SIGTERM][: 1 + includes_sigterm]
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in numbers if is_main}
    handlers = {
        n: handler for n, handler in handlers.items() if handler not in (None, signal.SIG_IGN)
    }

    def restore_handlers() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def catch_signal(number: int, frame: object) -> None:
        deadline.signal_number = int(number)
        restore_handlers()
        preempt()

    token = job_deadline.set(deadline)
    for number in handlers:
        signal.signal(number, catch_signal)
    try:
        yield
    finally:
        restore_handlers()
        job_deadline.reset(token)
