"""Probabilistic Levin search: programs drawn from the prior, under random time limits."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import NDArray

from jaxals.engine.kernel import KernelConfig
from jaxals.engine.policies import SamplingPolicy
from jaxals.engine.rules import trace_rules
from jaxals.engine.scheduler import Scheduler
from jaxals.engine.timing import Stopwatch
from jaxals.engine.tracing import code_length
from jaxals.errors import require_between
from jaxals.machine import MAX_STEPS, Machine, Task
from jaxals.priors.context import ContextPrior
from jaxals.priors.interface import AnyPrior, get_prior_for
from jaxals.runtime.confirmation import PendingSolutions
from jaxals.runtime.driver import Progress, RunOptions, run_job
from jaxals.runtime.fingerprint import RunConfig
from jaxals.runtime.hosts import create_scheduler, decode_rows, encode_rows
from jaxals.tasks import convert_task

MAX_SEED = 2**32 - 1
_BLOCK_RUNS = 2**20


class Sample(NamedTuple):
    """One run that solved the task.

    Attributes:
        run: Its index, from 1.
        program: Its tokens, with `OPEN` in the cells that it never read.
        text: Its text.
        steps: The steps that it took.
        probability: The prior's probability of the cells that it read.
        limit: Its time limit, in steps.
        limit_probability: The probability of that limit.
    """

    run: int
    program: NDArray[np.int32]
    text: str
    steps: int
    probability: float
    limit: int
    limit_probability: float


@dataclass(frozen=True)
class Sampling:
    """The outcome of a probabilistic search.

    Attributes:
        runs: The runs made, in whole blocks: fewer than were asked for if a limit came first.
        solutions: How many of them solved the task.
        instructions: The instructions that were executed.
        seconds: Wall time, without compilation.
        compile_seconds: Wall time of tracing and compilation.
        samples: The solutions that `keep` asked for.
        schedule: What ran the programs: "depth-first" or "lockstep".
        schedule_reason: If that is not the fastest way on this device, the reason; else None.
    """

    runs: int
    solutions: int
    instructions: int
    seconds: float
    compile_seconds: float
    samples: list[Sample] = field(repr=False)
    schedule: str | None = field(default=None, repr=False)
    schedule_reason: str | None = field(default=None, repr=False)


class _Settings(NamedTuple):
    runs: int
    seed: int
    min_steps: int
    keep: int


class _SamplingJob:
    """Runs are made in blocks, each with a key of its own, and count when their block ends."""

    def __init__(
        self, machine: Machine, scheduler: Scheduler, prior: AnyPrior, settings: _Settings
    ) -> None:
        self.machine, self.scheduler = machine, scheduler
        self.prior, self.settings = prior, settings
        self.table = prior.create_sampling_table()
        self.counts = {"runs": 0, "solutions": 0, "instructions": 0, "in_block": 0}
        self.kept: list[list[Any]] = []
        self.pending = PendingSolutions(scheduler.layout)
        self._start_block()

    @property
    def is_done(self) -> bool:
        return self.counts["runs"] >= self.settings.runs

    def _start_block(self) -> None:
        settings, run_count = self.settings, self.counts["runs"]
        key = np.array([settings.seed, run_count // _BLOCK_RUNS], np.uint32)
        self.block = min(_BLOCK_RUNS, settings.runs - run_count)
        sizes = np.int32(self.block), np.int32(settings.min_steps)
        self.policy = SamplingPolicy(self.table, key, *sizes)

    def advance(self) -> None:
        counts = self.counts
        if not self.pending:
            report = self.scheduler.advance(self.policy)
            counts["instructions"] += report.instructions
            self.pending.add(report)
        if solutions := self.pending.take_confirmed(self.machine, self.scheduler.task):
            counts["in_block"] += len(solutions.tags)
            first = np.argsort(solutions.tags)[: self.settings.keep]
            runs = solutions.tags.astype(np.int64) + counts["runs"]
            columns = (
                a[first].tolist()
                for a in (runs, solutions.programs, solutions.steps, solutions.limits)
            )
            self.kept = sorted([*self.kept, *map(list, zip(*columns, strict=True))])
            del self.kept[self.settings.keep :]
        if self.scheduler.is_done and not self.pending:
            counts["runs"] += self.block
            counts["solutions"] += counts["in_block"]
            counts["in_block"] = 0
            self.scheduler.restart()
            self._start_block()

    def get_progress(self) -> Progress:
        run_count, note = self.counts["runs"], f"{self.counts['solutions']:,} solutions"
        return Progress(run_count, fraction=run_count / self.settings.runs, note=note)

    def get_result(self, stopwatch: Stopwatch) -> Sampling:
        machine, samples, counts = self.machine, [], self.counts
        kept = [entry for entry in self.kept if entry[0] <= counts["runs"]]
        bits = {
            tokens: code_length(
                machine, self.scheduler.task, np.array(tokens, np.int32), self.prior
            )
            for tokens in {tuple(entry[1]) for entry in kept}
        }
        for run, tokens, steps, limit in kept:
            program, probability = np.array(tokens, np.int32), 2 ** -bits[tuple(tokens)]
            solution = run, program, machine.format(program), steps, probability
            samples.append(Sample(*solution, limit, self._get_limit_probability(limit)))
        totals = counts["runs"], counts["solutions"], counts["instructions"]
        seconds = stopwatch.seconds, stopwatch.compile_seconds
        return Sampling(*totals, *seconds, samples, **self.scheduler.describe_schedule())

    def _get_limit_probability(self, limit: int) -> float:
        doublings = (-(-limit // self.settings.min_steps) - 1).bit_length()
        # Draws above the cap are cut to it, and add up to the probability of the one before.
        return float(2.0 ** -(doublings + (limit < self.scheduler.step_cap)))

    def to_json(self) -> dict[str, Any]:
        work = encode_rows(self.scheduler.copy_frontier())
        return {"counts": self.counts, "kept": self.kept, "work": work} | self.pending.to_json()

    def restore(self, stored: dict[str, Any]) -> None:
        self.counts, self.kept = stored["counts"], stored["kept"]
        self.pending.restore(stored)
        self.scheduler.restart(decode_rows(stored["work"]))
        self._start_block()


def sample(
    machine: Machine,
    task: Task,
    prior: AnyPrior | None = None,
    *,
    runs: int,
    seed: int = 0,
    min_steps: int = 1024,
    max_steps: int = 2**20,
    keep: int = 1000,
    batch_size: int | None = None,
    **options: Unpack[RunOptions],
) -> Sampling:
    """Probabilistic search: independent runs that draw a token whenever they first read a cell.

    Args:
        machine: The language and its rules.
        task: What the programs must solve.
        prior: What tokens are drawn from. By default the uniform one.
        runs: How many runs to make.
        seed: The same seed gives the same result.
        min_steps: A run's time limit is this with probability 1/2, twice this with 1/4, and so on.
        max_steps: The highest time limit.
        keep: Return the first this many solutions.
        batch_size: Run in lockstep, with this many lanes per core or device.
        **options: See `RunOptions`.
    """
    require_between("runs", runs, 1, 2**50)
    require_between("seed", seed, 0, MAX_SEED)
    require_between("min_steps", min_steps, 1, MAX_STEPS)
    require_between("keep", keep, 0, 10**6)
    stopwatch, prior = Stopwatch(), get_prior_for(machine, prior)
    settings = _Settings(runs, seed, min_steps, keep)
    converted = convert_task(task)
    kernel_config = KernelConfig(
        trace_rules(machine, converted), has_context=isinstance(prior, ContextPrior)
    )
    scheduler = create_scheduler(kernel_config, converted, max_steps, batch_size)
    config = RunConfig(
        "sample", machine, [task], {"prior": prior, "set of options": [*settings, max_steps]}
    )
    return run_job(_SamplingJob(machine, scheduler, prior, settings), stopwatch, config, options)
