"""Multi-task search: one enumeration, whose runs are matched against all tasks at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple, Unpack

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxals.engine.kernel import KernelConfig
from jaxals.engine.policies import LevinPolicy
from jaxals.engine.report import SolutionBatch
from jaxals.engine.rules import trace_rules
from jaxals.engine.timing import Stopwatch
from jaxals.errors import InputError, require_between
from jaxals.machine import FAILED, MAX_STEPS, RUNNING, SOLVED, Task
from jaxals.output_machine import OutputMachine
from jaxals.priors.context import ContextPrior
from jaxals.priors.interface import AnyPrior, get_prior_for
from jaxals.priors.tables import MAX_PHASE
from jaxals.runtime.cancellation import call_preemptibly, check_cancelled
from jaxals.runtime.confirmation import PendingSolutions
from jaxals.runtime.driver import Progress, RunOptions, prepare_input, run_job
from jaxals.runtime.fingerprint import LegacyRun, RunConfig
from jaxals.runtime.hosts import create_scheduler, decode_rows, encode_rows
from jaxals.runtime.migration import split_exact_outputs
from jaxals.solvers.levin import Candidate, Limits, PhaseStatistics, list_candidates
from jaxals.solvers.matching import OTHER_TASKS, Matcher, MatchState, MatchTask
from jaxals.solvers.output_trie import OutputTrie
from jaxals.solvers.result import Result
from jaxals.solvers.search import create_searches
from jaxals.tasks import convert_task, require_tasks

_STRIDE = 2  # phases from one pass to the next
# A label is 0 if no open task is below its node. Otherwise it is this, less the fewest outputs that
# one of them needs, and has the top bit set if one ends there.
_OPEN_LABEL, _ENDING_BIT = 2**31 - 1, np.uint32(2**31)


@dataclass(frozen=True)
class _ExactMatcher(Matcher):
    """Its steps are the machine's. A run is a solution at each open task that it completes."""

    def cell(self, state: MatchState) -> ArrayLike:
        """The engine resumes a solution only if it has a next cell."""
        return jnp.where(state.status == RUNNING, super().cell(state), -1)

    def step(
        self, state: MatchState, token: Array, task: MatchTask
    ) -> tuple[MatchState, Array, Array]:
        state, has_output, cost = self.follow_output(state, token, task)
        is_match = has_output & (state.label >= _ENDING_BIT)
        has_min_count = self.count_outputs(state) >= _get_min_count(state)
        is_match |= (state.status == SOLVED) & has_min_count
        goes_on = (state.status == RUNNING) & (state.label != 0)
        return state, jnp.where(is_match, SOLVED, jnp.where(goes_on, RUNNING, FAILED)), cost

    def steps_needed(self, state: MatchState, task: MatchTask) -> ArrayLike:
        return self.machine.bound_output_steps(state.inner, task.inputs, _get_min_count(state))

    def max_steps(self, task: MatchTask) -> ArrayLike:
        return self.machine.max_steps(task.inputs)


def _get_min_count(state: MatchState) -> Array:
    return _OPEN_LABEL - (state.label & ~_ENDING_BIT).astype(jnp.int32)


def _compute_labels(trie: OutputTrie, is_open: NDArray[np.bool_]) -> ArrayLike:
    labels = trie.expand_labels(
        trie.reduce_maximum(np.where(is_open, _OPEN_LABEL - trie.min_counts, 0))
    )
    labels[trie.terminal_nodes[is_open]] |= _ENDING_BIT
    return labels


class _TaskIndex(NamedTuple):
    """All that takes time for each task, and so cannot wait until the time limit has passed."""

    tasks: Sequence[Task]
    inputs: Any
    trie: OutputTrie
    machine_limits: list[str | None]

    @classmethod
    def create(cls, machine: OutputMachine, tasks: Sequence[Task]) -> "_TaskIndex":
        expected = machine.split_tasks(tasks)
        machine_limits = [*map(machine.describe_limits, tasks)]
        return cls(tasks, expected.inputs, OutputTrie(expected), machine_limits)


class _MultiTaskSearch:
    """Passes at every second phase. A task is open until a finished pass holds its solution."""

    def __init__(
        self, matcher: _ExactMatcher, index: _TaskIndex, prior: AnyPrior, limits: Limits
    ) -> None:
        machine, (tasks, inputs, self.trie, self._machine_limits) = matcher.machine, index
        self.matcher, self._machine, self._tasks = matcher, machine, tasks
        self._prior, self._max_phase = prior, limits.max_phase or machine.phase_limit(tasks[0])
        self.statistics, self._best = PhaseStatistics(), dict[int, Candidate]()
        self.task = MatchTask(convert_task(inputs), self.trie.tables, self._label_nodes())
        rules = trace_rules(self.matcher, self.task)
        has_context = isinstance(prior, ContextPrior)
        config = KernelConfig(rules, True, has_context=has_context, resumes_solutions=True)
        self._scheduler = create_scheduler(config, self.task, limits.max_steps, limits.batch_size)
        self._policy = LevinPolicy(prior.ranked_tokens)
        self._pending = PendingSolutions(self._scheduler.layout)
        self._start_pass()

    @property
    def is_done(self) -> bool:
        statistics = self.statistics
        is_finished = statistics.exhausted or not self._is_open.any()
        return is_finished or statistics.settled >= self._max_phase

    def _label_nodes(self) -> ArrayLike:
        self._is_open = np.ones(len(self._tasks), bool)
        for index, best in self._best.items():
            self._is_open[index] = best.phase > self.statistics.settled
        return _compute_labels(self.trie, self._is_open)

    def _start_pass(self) -> None:
        statistics = self.statistics
        self._scheduler.replace_task(self.task._replace(labels=self._label_nodes()))
        self._scheduler.restart()
        if not self.is_done and len(statistics.steps) == statistics.settled:
            padding = [0] * min(_STRIDE, self._max_phase - statistics.settled)
            statistics.steps += padding
            statistics.programs += padding
            statistics.budget_limited = statistics.step_limited = False

    def advance(self) -> None:
        statistics, phase = self.statistics, len(self.statistics.steps)
        if not self._pending:
            report = self._scheduler.advance(self._policy, phase, 1)
            statistics.add_report(report, 1)
            self._pending.add(report)
        if self._pending.process(self._add_solutions) and self._scheduler.is_done:
            statistics.settled = phase
            is_proved = all(best.phase <= phase for best in self._best.values())
            statistics.exhausted = is_proved and not statistics.budget_limited
            self._start_pass()

    def _add_solutions(self, solutions: SolutionBatch) -> None:
        trie, states = self.trie, solutions.states
        candidates = list_candidates(self._prior, solutions)
        matches = zip(candidates, states.node.tolist(), states.status.tolist(), strict=True)
        for candidate, node, status in sorted(matches):
            check_cancelled()
            for index in trie.list_matches(node, is_undecided=status == SOLVED):
                is_better = index not in self._best or candidate < self._best[index]
                if is_better and self._confirm(candidate, index):
                    self._best[index] = candidate

    def _confirm(self, candidate: Candidate, index: int) -> bool:
        program = np.array(candidate.tokens, np.int32)
        return bool(call_preemptibly(self._machine.confirm, program, self._tasks[index]))

    def get_progress(self) -> Progress:
        statistics, note = self.statistics, f"{len(self._best):,} of {len(self._tasks):,} solved"
        return Progress(statistics.runs, 0.0, len(statistics.steps), statistics.settled, note=note)

    def get_result(self, stopwatch: Stopwatch) -> list[Result]:
        statistics, task_count = self.statistics, len(self._tasks)
        common: dict[str, Any] = {
            "runs": statistics.runs // task_count,
            "instructions": statistics.instructions // task_count,
            "seconds": stopwatch.seconds / task_count,
            "compile_seconds": stopwatch.compile_seconds / task_count,
        }
        limits = ("max_phase" if self.is_done else "time",)

        schedule = self._scheduler.describe_schedule()

        @cache  # Unsolved tasks share their result.
        def create_result(index: int | None, machine_limits: str | None) -> Result:
            best, phase = None if index is None else self._best[index], statistics.settled
            fields: dict[str, Any] = {"status": "feasible" if best else "limit", "limits": limits}
            if best and not self._is_open[index]:
                fields, phase = {"status": "solved"}, best.phase
            elif statistics.exhausted:
                fields = {"status": "exhausted", "limits": statistics.list_limits(self._machine)}
            if best:
                fields |= {"kt": best.kt, "steps": best.steps, "reward": best.reward}
                fields["program"] = np.array(best.tokens, np.int32)
            else:
                fields["step_cap"] = self._scheduler.step_cap
                fields["machine_limits"] = machine_limits
            end = phase + -phase % _STRIDE
            fields["search_steps"] = sum(statistics.steps[:end])
            fields["programs"] = sum(statistics.programs[:end])
            return Result(self._machine, phase=phase, **common, **schedule, **fields)

        return [
            create_result(index if index in self._best else None, machine_limits)
            for index, machine_limits in enumerate(self._machine_limits)
        ]

    def to_json(self) -> dict[str, Any]:
        work = encode_rows(self._scheduler.copy_frontier())
        return {
            "statistics": self.statistics.to_json(),
            "best": [*self._best.items()],
            "work": work,
        } | self._pending.to_json()

    def restore(self, stored: dict[str, Any]) -> None:
        candidates = {index: Candidate(*best) for index, best in stored["best"]}
        if not all(self._confirm(best, index) for index, best in candidates.items()):
            raise InputError(OTHER_TASKS)
        self.statistics, self._best = PhaseStatistics.from_json(stored["statistics"]), candidates
        self._pending.restore(stored)
        self._start_pass()
        self._scheduler.restart(decode_rows(stored["work"]))


def search_multi_task(
    machine: OutputMachine,
    tasks: Sequence[Task],
    prior: AnyPrior | None = None,
    *,
    max_phase: int | None = None,
    max_steps: int = MAX_STEPS,
    batch_size: int | None = None,
    **options: Unpack[RunOptions],
) -> list[Result]:
    """One enumeration for all tasks. Each gets the program and Kt of its own `search`.

    A result's `search_steps` and `programs` are those of the shared enumeration, which runs every
    second phase, up to the task's own. Its times, runs and instructions are an equal share of all.
    For a `Grammar` whose operators can overflow, it is `search_many`.

    Args:
        machine: The language and its rules.
        tasks: Tasks that differ only in their expected outputs.
        prior: By default the uniform one.
        max_phase: Give up after this phase. By default that is the first task's `phase_limit`.
        max_steps: The most steps that one run may take.
        batch_size: Run in lockstep, with this many lanes per core or device.
        **options: See `RunOptions`.
    """
    require_tasks(tasks)
    if max_phase is not None:
        require_between("max_phase", max_phase, 1, MAX_PHASE)
    stopwatch, prior, matcher = Stopwatch(), get_prior_for(machine, prior), _ExactMatcher(machine)
    limits = Limits(max_phase, max_steps, batch_size)

    def create_config(task: MatchTask, trie: OutputTrie) -> RunConfig:
        settings = {"prior": prior, "step limit": max_steps, "task (order)": trie.get_identity()}
        return RunConfig("search_multi_task", matcher, [task], settings, legacy=legacy)

    def create_legacy_config() -> RunConfig:
        trie = OutputTrie(expected := split_exact_outputs(tasks))
        labels = _compute_labels(trie, np.ones(len(tasks), bool))
        return create_config(MatchTask(convert_task(expected.inputs), trie.tables, labels), trie)

    legacy = LegacyRun(machine, tasks, create_legacy_config)
    first_task = tasks[0]  # A table creates a new object for each access.
    if machine.relax_task(first_task) is not first_task:
        # An undecided output matches any task, which the trie cannot express.
        machine.split_tasks(tasks)
        searches, config = create_searches(machine, tasks, prior, limits)
        return run_job(searches, stopwatch, config._replace(legacy=legacy), options)
    create_index = partial(_TaskIndex.create, machine, tasks)
    if not (index := prepare_input(create_index, stopwatch, "search_multi_task", options)):
        seconds = stopwatch.seconds / len(tasks)
        return [Result(machine, "limit", 0, 0, 0, 0, 0, seconds, 0, limits=("time",))] * len(tasks)
    job = _MultiTaskSearch(matcher, index, prior, limits)
    return run_job(job, stopwatch, create_config(job.task, job.trie), options)
