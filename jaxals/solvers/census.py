"""A census: every program under one step cap, counted exactly."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import mul
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import NDArray

from jaxals.engine.kernel import KernelConfig
from jaxals.engine.policies import CensusPolicy
from jaxals.engine.report import SolutionBatch
from jaxals.engine.rules import trace_rules
from jaxals.engine.timing import Stopwatch
from jaxals.errors import InputError, require_between
from jaxals.machine import Machine, State, Task, needs_confirmation
from jaxals.priors.tables import rank_legal_tokens
from jaxals.runtime.confirmation import PendingSolutions, select_confirmed
from jaxals.runtime.driver import Progress, RunOptions, run_job
from jaxals.runtime.fingerprint import RunConfig
from jaxals.runtime.hosts import create_scheduler, decode_rows, encode_rows
from jaxals.tasks import convert_task

MAX_KEPT = 10**6
_MAX_WITNESSES = 64


class CensusSolution(NamedTuple):
    """One run that solves the task, and how many programs of the census it stands for.

    Attributes:
        program: Its tokens, with `OPEN` in the cells that it never read.
        text: Its text.
        steps: The steps that it takes.
        programs: How many programs of the census it stands for.
    """

    program: NDArray[np.int32]
    text: str
    steps: int
    programs: int


@dataclass(frozen=True)
class Census:
    """The counts of a census.

    Attributes:
        complete: False if a limit stopped the census. The counts are then lower bounds.
        programs: How many programs the census covers.
        solutions: How many of them solve the task.
        longest: The most steps that a solution takes.
        runs: The runs and partial runs that were made.
        instructions: The instructions that were executed.
        seconds: Wall time, without compilation.
        compile_seconds: Wall time of tracing and compilation.
        groups: The number of solutions for each value of `group_by`.
        kept: The solutions that `keep` asked for.
        schedule: What ran the programs: "depth-first" or "lockstep".
        schedule_reason: If that is not the fastest way on this device, the reason; else None.
    """

    complete: bool
    programs: int
    solutions: int
    longest: int
    runs: int
    instructions: int
    seconds: float
    compile_seconds: float
    groups: dict[Any, int] = field(repr=False)
    kept: list[CensusSolution] = field(repr=False)
    schedule: str | None = field(default=None, repr=False)
    schedule_reason: str | None = field(default=None, repr=False)


class _CensusJob:
    def __init__(
        self,
        machine: Machine,
        task: Task,
        limits: tuple[int, int | None],
        keep: int,
        group_by: Callable[[State], NDArray[Any]] | None,
    ) -> None:
        rules = trace_rules(machine, task)
        self.machine, self.keep, self.group_by = machine, keep, group_by
        self.class_weights = list(machine.list_class_weights())
        class_count = (
            0 if keep or group_by or needs_confirmation(machine) else len(self.class_weights)
        )
        self.scheduler = create_scheduler(
            KernelConfig(rules, class_count=class_count), task, *limits
        )
        self.policy = CensusPolicy(rank_legal_tokens(rules.language))
        self.pending = PendingSolutions(self.scheduler.layout)
        self.counts: dict[str, Any] = {"solutions": 0, "longest": 0, "runs": 0, "instructions": 0}
        self.groups = Counter[Any]()
        self.kept: list[list[Any]] = []
        # Some solutions' rows, on which a resumed census checks the functions that run on the host.
        self.witnesses: list[list[int]] = []

    @property
    def is_done(self) -> bool:
        return self.scheduler.is_done and not self.pending

    def advance(self) -> None:
        if not self.pending:
            self._run_slice()
        if solutions := self.pending.take_confirmed(self.machine, self.scheduler.task):
            self._count_solutions(*self._weigh_solutions(solutions))
            sample = solutions.rows[:: max(1, len(solutions.rows) // 16)]
            self.witnesses += sample[: _MAX_WITNESSES - len(self.witnesses)].tolist()

    def _run_slice(self) -> None:
        report = self.scheduler.advance(self.policy)
        self.counts["runs"] += report.runs
        self.counts["instructions"] += report.instructions
        self.counts["solutions"] += sum(map(mul, report.class_counts, self.class_weights))
        self.counts["longest"] = max(self.counts["longest"], report.longest)
        self.pending.add(report)

    def _weigh_solutions(self, solutions: SolutionBatch) -> tuple[SolutionBatch, NDArray[Any]]:
        """The solutions that stand for any programs, and for how many."""
        if self.class_weights:
            dtype = np.int64 if self.machine.count_programs() < 2**63 else object
            weights = np.array(self.class_weights, dtype)[solutions.classes]
        else:
            weights = self.machine.count_alike(solutions.programs, solutions.states)
        if weights.all():
            return solutions, weights
        return solutions.select(weights > 0), weights[weights > 0]

    def _get_group_keys(self, solutions: SolutionBatch) -> NDArray[Any]:
        count = len(solutions.steps)
        keys = np.asarray(self.group_by(solutions.states) if self.group_by and count else ())
        if self.group_by and (keys.shape != (count,) or keys.dtype.kind not in "biufUO"):
            raise InputError(
                f"group_by must return one number or string for each of {count} states, "
                f"not {keys.dtype}{list(keys.shape)}"
            )
        return keys

    def _decode_witnesses(self) -> SolutionBatch:
        return SolutionBatch(self.scheduler.layout, np.array(self.witnesses, np.uint32))

    def _describe_witnesses(self) -> dict[str, list[Any]]:
        if not self.witnesses:
            return {}
        solutions, weights = self._weigh_solutions(self._decode_witnesses())
        keys = self._get_group_keys(solutions)
        return {"count_alike": weights.tolist(), "group_by": keys.tolist()}

    def _count_solutions(self, solutions: SolutionBatch, weights: NDArray[Any]) -> None:
        self.counts["solutions"] += int(weights.sum())
        self.counts["longest"] = int(solutions.steps.max(initial=self.counts["longest"]))
        if self.group_by:
            keys, group = np.unique(self._get_group_keys(solutions), return_inverse=True)
            totals = np.zeros(len(keys), weights.dtype)
            np.add.at(totals, group, weights)
            self.groups.update(dict(zip(keys.tolist(), totals.tolist(), strict=True)))
        if self.keep:
            first = np.lexsort(solutions.programs.T[::-1])[: self.keep]
            columns = (
                array[first].tolist() for array in (solutions.programs, solutions.steps, weights)
            )
            self.kept = sorted([*self.kept, *map(list, zip(*columns, strict=True))])[: self.keep]

    def get_progress(self) -> Progress:
        return Progress(self.counts["runs"], note=f"{self.counts['solutions']:,} solutions")

    def get_result(self, stopwatch: Stopwatch) -> Census:
        kept = [(np.array(tokens, np.int32), steps, alike) for tokens, steps, alike in self.kept]
        return Census(
            complete=self.is_done,
            programs=self.machine.count_programs(),
            seconds=stopwatch.seconds,
            compile_seconds=stopwatch.compile_seconds,
            groups=dict(sorted(self.groups.items())),
            kept=[
                CensusSolution(program, self.machine.format(program), *rest)
                for program, *rest in kept
            ],
            **self.counts,
            **self.scheduler.describe_schedule(),
        )

    def to_json(self) -> dict[str, Any]:
        work, groups = encode_rows(self.scheduler.copy_frontier()), list(self.groups.items())
        state = {"counts": self.counts, "groups": groups, "kept": self.kept, "work": work}
        state |= self.pending.to_json()
        return state | {"witnesses": self.witnesses, "witness_values": self._describe_witnesses()}

    def restore(self, stored: dict[str, Any]) -> None:
        self.witnesses = stored.get("witnesses", [])
        if self.witnesses:  # Release 0.3.0 stored them before their confirmation.
            confirmed = select_confirmed(
                self._decode_witnesses(), self.machine, self.scheduler.task
            )
            self.witnesses = confirmed.rows.tolist()
        for name, values in self._describe_witnesses().items():
            if values != stored["witness_values"][name]:
                raise InputError(f"a checkpoint of another {name}; name another file")
        self.counts, self.kept = stored["counts"], stored["kept"]
        self.groups = Counter(dict(stored["groups"]))
        self.pending.restore(stored)
        self.scheduler.restart(decode_rows(stored["work"]))


def census(
    machine: Machine,
    task: Task,
    *,
    max_steps: int,
    keep: int = 0,
    group_by: Callable[[State], NDArray[Any]] | None = None,
    batch_size: int | None = None,
    **options: Unpack[RunOptions],
) -> Census:
    """Count all the programs of the machine's length that solve a task.

    Args:
        machine: The language and its rules.
        task: What the programs must solve.
        max_steps: The most steps that one run may take.
        keep: Return this many solutions, the first in token order.
        group_by: Maps a batch of final states (NumPy arrays) to an array of integers or strings,
            each of which `groups` then counts.
        batch_size: Run in lockstep, with this many lanes per core or device.
        **options: See `RunOptions`.
    """
    require_between("keep", keep, 0, MAX_KEPT)
    if group_by is not None and not callable(group_by):
        raise InputError(f"group_by must be a function, not {group_by!r:.80}")
    stopwatch = Stopwatch()
    job = _CensusJob(machine, convert_task(task), (max_steps, batch_size), keep, group_by)
    settings = {
        "step limit": max_steps,
        "output": [keep, bool(group_by)],
        "machine (class weights)": job.class_weights,
    }
    functions = {"group_by": group_by, "count_alike": type(machine).count_alike}
    return run_job(
        job, stopwatch, RunConfig("census", machine, [task], settings, functions), options
    )
