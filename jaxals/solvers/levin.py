"""Levin search: phases, their accounts, and the choice of the winner."""

import bisect
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jaxals.engine.kernel import KernelConfig
from jaxals.engine.policies import LevinPolicy
from jaxals.engine.report import Report, SolutionBatch
from jaxals.engine.rules import RulesCache
from jaxals.engine.timing import Stopwatch
from jaxals.errors import InputError, require_between
from jaxals.machine import MAX_STEPS, Machine, Task, Undecided, needs_confirmation
from jaxals.priors.address import Prior
from jaxals.priors.context import ContextPrior
from jaxals.priors.interface import AnyPrior
from jaxals.priors.tables import FRACTION_BITS, MAX_PHASE
from jaxals.runtime.cancellation import call_preemptibly
from jaxals.runtime.confirmation import PendingSolutions
from jaxals.runtime.driver import Progress
from jaxals.runtime.hosts import create_scheduler, decode_rows, encode_rows
from jaxals.solvers.result import Result, Solution

# Without a phase limit from the caller, a search goes on past the machine's until it has done this.
MIN_PROGRAMS, MIN_INSTRUCTIONS = 10**8, 10**9
MAX_TOP_K = 10**5
_TIE_SCALE = 1e9  # Kt values that agree to nine decimals tie.


class Limits(NamedTuple):
    max_phase: int | None = None
    max_steps: int = MAX_STEPS
    batch_size: int | None = None
    top_k: int = 1


class Candidate(NamedTuple):
    """A solution, ordered so that the least one wins."""

    phase: int
    minus_reward: float
    kt: float
    tokens: list[int]
    steps: int
    reward: float
    solves: bool


@dataclass
class PhaseStatistics:
    """Entry i of each list belongs to phase i + 1. Those past `settled` are still growing."""

    settled: int = 0
    steps: list[int] = field(default_factory=list)
    programs: list[int] = field(default_factory=list)
    runs: int = 0
    instructions: int = 0
    exhausted: bool = False
    # What has ended a run in the current pass.
    budget_limited: bool = False
    step_limited: bool = False
    length_limited: bool = False

    def add_report(self, report: Report, phase_count: int) -> None:
        for back, pair in enumerate(zip(report.steps[:phase_count], report.programs, strict=False)):
            self.steps[-1 - back] += pair[0]
            self.programs[-1 - back] += pair[1]
        self.runs += report.runs
        self.instructions += report.instructions
        self.budget_limited |= report.min_unmet_steps <= report.step_cap
        self.step_limited |= report.step_cap < report.min_unmet_steps < MAX_STEPS
        self.length_limited |= report.reached_length

    def list_limits(self, machine: Machine) -> tuple[str, ...]:
        """What ended the runs of an exhausted search."""
        if not machine.has_longer_programs():
            return ("max_steps" if self.step_limited else "language",)
        is_length_limited = self.length_limited or not self.step_limited
        return ("max_steps",) * self.step_limited + ("length",) * is_length_limited

    def to_json(self) -> dict[str, Any]:
        stored = dict(vars(self))
        stored["starved"] = stored.pop("budget_limited")
        return stored

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "PhaseStatistics":
        fields = dict(stored)
        return cls(budget_limited=fields.pop("starved"), **fields)


def list_candidates(
    prior: AnyPrior, solutions: SolutionBatch, is_graded: bool = False
) -> list[Candidate]:
    if isinstance(prior, Prior) and len(prior.language.menus) == 1:
        bits = prior.sum_code_lengths(solutions.programs)
    else:
        bits = solutions.tags / 2**FRACTION_BITS  # Menus and contexts are not recorded.
    columns = bits, solutions.programs, solutions.steps, solutions.rewards, solutions.solves
    candidates = []
    for length, tokens, steps, reward, solves in zip(*(c.tolist() for c in columns), strict=True):
        kt = round((length + math.log2(steps)) * _TIE_SCALE) / _TIE_SCALE
        order = max(math.ceil(kt), 1), -reward if is_graded else 0.0, kt
        candidates.append(Candidate(*order, tokens, steps, reward, bool(solves)))
    return candidates


class LevinSearch:
    """One search, as a job.

    Budgets only grow, so one pass at phase k runs everything that earlier phases would, and the
    engine keeps accounts for several of them at once. A pass therefore skips ahead, and falls back
    to the first phase in which it finds a solution. With `reward_to_beat`, a solution is any run
    that ends with more reward than that.
    """

    top_down_reason: str | None = None  # why a grammar is not searched bottom-up

    def __init__(
        self,
        rules_cache: RulesCache,
        task: Task,
        prior: AnyPrior,
        limits: Limits,
        reward_to_beat: float | None = None,
    ) -> None:
        self.machine, self.is_graded = rules_cache.machine, reward_to_beat is not None
        # In a graded search, an undecided program still has the reward of its other examples.
        self._task, task = task, task if self.is_graded else self.machine.relax_task(task)
        self._is_relaxed = task is not self._task
        config = KernelConfig(
            rules_cache.get(task),
            counts_phases=True,
            is_graded=self.is_graded,
            has_context=isinstance(prior, ContextPrior),
        )
        require_between("top_k", limits.top_k, 1, MAX_TOP_K)
        self._top_k, self.confirmation_count = limits.top_k, 0
        self._needs_confirmation = self._is_relaxed or needs_confirmation(self.machine)
        # The device may lower the target phase itself only if any one solution ends the search.
        is_decisive = limits.top_k == 1 and not self._needs_confirmation
        self.scheduler = create_scheduler(
            config, task, limits.max_steps, limits.batch_size, reward_to_beat or 0.0, is_decisive
        )
        self._has_default_limit, self._step_cap = limits.max_phase is None, limits.max_steps
        self._phase_limit = (
            self.machine.phase_limit(task) if limits.max_phase is None else limits.max_phase
        )
        require_between("max_phase", self._phase_limit, 1, MAX_PHASE)
        self.restart(prior)

    def restart(self, prior: AnyPrior) -> None:
        """Search again from the first phase."""
        self.prior, self.max_phase = prior, self._phase_limit
        self.scheduler.restart()
        self._policy: LevinPolicy | None = None
        self.statistics, self._pending = PhaseStatistics(), PendingSolutions(self.scheduler.layout)
        self.candidates: list[Candidate] = []  # the least `top_k` so far, in order
        self.undecided: tuple[float, str] | None = None  # the least Kt of those, and the reason
        self._update_task()
        self._set_target_phase(self.scheduler.phase_count)

    def _update_task(self) -> None:
        if self._is_relaxed:
            has_undecided = bool(self.undecided and self.undecided[0] <= self.statistics.settled)
            self.scheduler.replace_task(self.machine.relax_task(self._task, has_undecided))

    @property
    def target_phase(self) -> int:
        return len(self.statistics.steps)

    @property
    def best(self) -> Candidate | None:
        return self.candidates[0] if self.candidates else None

    @property
    def last_needed_phase(self) -> int:
        """A phase that is known to hold `top_k` solutions, or else one past every limit."""
        return self.candidates[-1].phase if len(self.candidates) == self._top_k else MAX_PHASE + 1

    @property
    def is_solved(self) -> bool:
        return self.last_needed_phase <= self.statistics.settled

    @property
    def is_done(self) -> bool:
        statistics = self.statistics
        return self.is_solved or statistics.exhausted or statistics.settled >= self.max_phase

    def advance(self) -> None:
        scheduler, statistics = self.scheduler, self.statistics
        self._policy = self._policy or LevinPolicy(self.prior.ranked_tokens)
        phase_count = self.target_phase - statistics.settled
        phase = self.target_phase
        if not self._pending:
            report = scheduler.advance(self._policy, phase, phase_count)
            self._merge_report(report, phase_count)
            phase -= report.phases_dropped  # None are dropped if solutions need confirmation.
        if not self._pending.process(self._add_candidates):
            return
        phase = min(phase, max(self.last_needed_phase, statistics.settled + 1))
        if not scheduler.is_done:
            phase = min(phase, statistics.settled + scheduler.phase_count)
        self._lower_target_phase(phase)
        if scheduler.is_done:
            statistics.settled = self.target_phase
            statistics.exhausted = not statistics.budget_limited and all(
                each.phase <= statistics.settled for each in self.candidates
            )
            self._start_next_pass()

    def suspend(self) -> None:
        self.scheduler.suspend()

    def _merge_report(self, report: Report, phase_count: int) -> None:
        self._step_cap = report.step_cap
        self.statistics.add_report(report, phase_count)
        self._pending.add(report)

    def _start_next_pass(self) -> None:
        statistics = self.statistics
        if self.is_solved or statistics.exhausted:
            return
        while self._has_default_limit and self.max_phase <= min(statistics.settled, MAX_PHASE - 1):
            has_done_enough = sum(statistics.programs[: self.max_phase]) >= MIN_PROGRAMS
            if has_done_enough or statistics.instructions >= MIN_INSTRUCTIONS:
                break
            self.max_phase = min(self.max_phase + 2, MAX_PHASE)
        if not self.is_done:
            last, earlier = statistics.programs[-1], statistics.programs[-3:][0]
            stride = self.scheduler.choose_stride(last, max(1.7, (last / max(1, earlier)) ** 0.5))
            statistics.budget_limited = statistics.step_limited = False
            self._update_task()
            self.scheduler.restart()
            self._set_target_phase(self.target_phase + stride)

    def _lower_target_phase(self, phase: int) -> None:
        if phase < self.target_phase:
            # What ran under the higher budgets proves nothing about exhaustion under these.
            self.statistics.budget_limited = True
            self._set_target_phase(phase)

    def _set_target_phase(self, phase: int) -> None:
        phase, statistics = min(phase, self.max_phase), self.statistics
        padding = [0] * (phase - self.target_phase)
        statistics.steps = statistics.steps[:phase] + padding
        statistics.programs = statistics.programs[:phase] + padding

    def _add_candidates(self, solutions: SolutionBatch) -> None:
        kept = self.candidates
        for candidate in sorted(list_candidates(self.prior, solutions, self.is_graded)):
            index = bisect.bisect_left(kept, candidate)
            if index >= self._top_k:
                break
            # Each pass finds the solutions of the earlier ones again.
            if kept[index : index + 1] != [candidate] and self._is_confirmed(candidate):
                kept.insert(index, candidate)
                del kept[self._top_k :]

    def _is_confirmed(self, candidate: Candidate) -> bool:
        if not (self._needs_confirmation and candidate.solves):
            return True
        program = np.array(candidate.tokens, np.int32)
        verdict = call_preemptibly(self.machine.confirm, program, self._task)
        self.confirmation_count += 1
        if isinstance(verdict, Undecided):
            found = candidate.kt, verdict.reason
            self.undecided = min(self.undecided or found, found)
        return bool(verdict)

    def get_progress(self) -> Progress:
        statistics, fraction = self.statistics, None
        settled, programs = statistics.settled, statistics.programs
        if 2 < settled < self.target_phase:
            # The count of programs grows by about the same factor in every phase.
            last, earlier = max(programs[settled - 1], 1), max(programs[settled - 3], 1)
            expected = last * (last / earlier) ** ((self.target_phase - settled) / 2)
            fraction = programs[-1] / expected if programs[-1] < expected else None
        return Progress(statistics.runs, 0.0, self.target_phase, settled, fraction)

    def get_result(self, stopwatch: Stopwatch) -> Result:
        statistics, best, phase = self.statistics, self.best, self.statistics.settled
        fields: dict[str, Any] = {"status": "feasible" if best else "limit"}
        proved = [each for each in self.candidates if each.phase <= phase]
        if self.is_solved:
            phase = self.last_needed_phase
        elif statistics.exhausted:
            # The phase that tries the last program is fixed; that of the last loop proof is not.
            phase = statistics.programs.index(statistics.programs[-1]) + 1
            phase = max([phase, *(each.phase for each in proved)])
            fields = {"status": "exhausted", "limits": statistics.list_limits(self.machine)}
        else:
            fields["limits"] = ("max_phase" if self.is_done else "time",)
        if proved:
            fields["status"] = "solved"
            fields["runners_up"] = tuple(
                Solution(self.machine, np.array(each.tokens, np.int32), each.kt, each.steps)
                for each in proved[1:]
            )
        if best:
            fields |= {"kt": best.kt, "steps": best.steps, "reward": best.reward}
            fields["program"] = np.array(best.tokens, np.int32)
        else:
            fields["step_cap"] = self._step_cap
            fields["machine_limits"] = self.machine.describe_limits(self.scheduler.task)
        result = Result(
            self.machine,
            phase=phase,
            search_steps=sum(statistics.steps[:phase]),
            programs=sum(statistics.programs[:phase]),
            runs=statistics.runs,
            instructions=statistics.instructions,
            seconds=stopwatch.seconds,
            compile_seconds=stopwatch.compile_seconds,
            **self.scheduler.describe_schedule(self.top_down_reason),
            **fields,
        )
        return result.disclose_undecided(*self.undecided, self._top_k) if self.undecided else result

    def to_json(self) -> dict[str, Any]:
        is_done = self.is_done and not self._pending
        work = None if is_done else encode_rows(self.scheduler.copy_frontier())
        state: dict[str, Any] = {
            "books": self.statistics.to_json(),
            "best": self.best and list(self.best),
        }
        state |= {"undecided": self.undecided} if self.undecided else {}
        state |= {"top_k": self._top_k, "others": self.candidates[1:]}
        return state | {"work": work, "step_cap": self._step_cap} | self._pending.to_json()

    def restore(self, stored: dict[str, Any]) -> None:
        self.statistics = statistics = PhaseStatistics.from_json(stored["books"])
        candidates = filter(None, [stored["best"], *stored.get("others", ())])
        self.candidates = [Candidate(*each) for each in candidates]
        self.undecided = stored.get("undecided") and tuple(stored["undecided"])
        if stored.get("top_k", 1) != self._top_k:
            raise InputError("a checkpoint of another top_k; name another file")
        self._pending.restore(stored)
        self._step_cap = stored.get("step_cap", self._step_cap)
        if self._has_default_limit:
            self.max_phase = max(self.max_phase, self.target_phase)
        if self.target_phase == statistics.settled:  # It had ended, perhaps at a lower phase limit.
            self._start_next_pass()
        elif not self.is_done:
            self.scheduler.restart(decode_rows(stored["work"]))
            last_phase = statistics.settled + self.scheduler.phase_count
            self._lower_target_phase(min(last_phase, self.max_phase))
