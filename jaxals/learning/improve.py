"""Improving ALS: search for any better program, adapt to it, and search again."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Unpack

import jax
import numpy as np
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxals.engine import tuning
from jaxals.engine.executors import jit_on
from jaxals.engine.rules import Rules, RulesCache, trace_rules
from jaxals.engine.timing import Stopwatch
from jaxals.learning.adapt import adapt_to_run, require_rates
from jaxals.machine import MAX_STEPS, Machine, Task
from jaxals.priors.interface import AnyPrior, get_prior_for
from jaxals.runtime.driver import Progress, RunOptions, run_job
from jaxals.runtime.fingerprint import RunConfig
from jaxals.solvers.levin import LevinSearch, Limits
from jaxals.tasks import convert_task

# There is one update per gain in reward, and so only about ten in all.
GAMMA = 0.3


class Milestone(NamedTuple):
    """A program with more reward than any before it.

    Attributes:
        tokens: The program.
        reward: Its reward.
        evaluations: The total when it was found.
        solves: Whether it solves the task.
    """

    tokens: list[int]
    reward: float
    evaluations: int
    solves: bool


@dataclass(frozen=True)
class Improvement:
    """The best program that a learner found.

    Attributes:
        reached: Whether it solves the task, or has the target reward.
        text: Its text, or None if nothing beat the reward of doing nothing.
        reward: Its reward.
        evaluations: The programs that the learner tried.
        seconds: Wall time, without compilation.
        compile_seconds: Wall time of tracing and compilation.
        program: Its tokens, or None.
        history: Each program that was the best for a while.
        prior: The prior at the end, for `improve`.
    """

    reached: bool
    text: str | None
    reward: float
    evaluations: int
    seconds: float
    compile_seconds: float
    program: NDArray[np.int32] | None = field(repr=False)
    history: list[Milestone] = field(repr=False)
    prior: AnyPrior | None = field(default=None, repr=False)


@dataclass
class RewardHistory:
    """The record of a learner that only ever improves."""

    machine: Machine
    baseline: float
    target: float
    history: list[Milestone] = field(default_factory=list)
    evaluations: int = 0

    @classmethod
    def create(
        cls, machine: Machine, rules: Rules, task: Task, target: float | None
    ) -> "RewardHistory":
        device = tuning.get_devices()[0]
        baseline = float(jit_on(device, _get_initial_reward, rules)(jax.device_put(task, device)))
        return cls(machine, baseline, math.inf if target is None else target)

    @property
    def reward(self) -> float:
        return self.history[-1].reward if self.history else self.baseline

    @property
    def reached(self) -> bool:
        return bool(self.history) and (self.history[-1].solves or self.reward >= self.target)

    def get_result(self, stopwatch: Stopwatch, prior: AnyPrior | None = None) -> Improvement:
        program = np.array(self.history[-1].tokens, np.int32) if self.history else None
        text = None if program is None else self.machine.format(program)
        best = self.reached, text, self.reward, self.evaluations
        return Improvement(
            *best, stopwatch.seconds, stopwatch.compile_seconds, program, self.history, prior
        )


def _get_initial_reward(rules: Rules, task: Task) -> ArrayLike:
    reward = rules.get_reward(rules.reset(task), task)
    return 0.0 if reward is None else reward


class _ImprovingJob:
    def __init__(
        self,
        record: RewardHistory,
        task: Task,
        prior: AnyPrior,
        rates: tuple[float, float],
        limits: Limits,
    ) -> None:
        self.record, self.task, self.rates, self.limits = record, task, rates, limits
        self.prior, self.rules_cache = prior, RulesCache(record.machine)
        self._start_search()

    @property
    def is_done(self) -> bool:
        return self.record.reached or self.search.is_done

    def _start_search(self) -> None:
        arguments = self.rules_cache, self.task, self.prior, self.limits
        self.search = LevinSearch(*arguments, reward_to_beat=self.record.reward)

    def _accept(self, milestone: Milestone) -> None:
        self.record.history.append(milestone)
        self.record.evaluations = milestone.evaluations
        run = self.record.machine, self.task, np.array(milestone.tokens, np.int32)
        self.prior = adapt_to_run(*run, self.prior, *self.rates)

    def advance(self) -> None:
        self.search.advance()
        if (best := self.search.best) and self.search.is_solved:
            evaluations = self.record.evaluations + self.search.get_result(Stopwatch()).programs
            self._accept(Milestone(best.tokens, best.reward, evaluations, best.solves))
            self._start_search()

    def get_progress(self) -> Progress:
        progress = self.search.get_progress()
        programs = self.record.evaluations + progress.programs
        return replace(progress, programs=programs, note=f"reward {self.record.reward:g}")

    def get_result(self, stopwatch: Stopwatch) -> Improvement:
        evaluations = self.record.evaluations + self.search.get_result(stopwatch).programs
        return replace(self.record, evaluations=evaluations).get_result(stopwatch, self.prior)

    def to_json(self) -> dict[str, Any]:
        return {"history": self.record.history, "search": self.search.to_json()}

    def restore(self, stored: dict[str, Any]) -> None:
        for milestone in stored["history"]:
            self._accept(Milestone(*milestone))
        self._start_search()
        self.search.restore(stored["search"])


def improve(
    machine: Machine,
    task: Task,
    prior: AnyPrior | None = None,
    *,
    gamma: float = GAMMA,
    share: float = 0.0,
    target: float | None = None,
    max_phase: int | None = None,
    max_steps: int = MAX_STEPS,
    batch_size: int | None = None,
    **options: Unpack[RunOptions],
) -> Improvement:
    """Raise the reward until the task is solved, `target` is reached or a search finds nothing.

    Each search ends with the first phase in which a finished run beats the best reward so far, and
    takes that phase's best. A run that reaches the step limit counts as finished. `evaluations`
    counts every program and prefix tried, again in each phase. Nothing is random.

    Args:
        machine: The language and its rules, with a graded reward.
        task: What the programs are run on.
        prior: The prior to start from. By default the uniform one.
        gamma: The learning rate, between 0 and 1.
        share: How much of each change goes to all addresses. See `adapt`.
        target: Stop at this reward.
        max_phase: As for `search`.
        max_steps: The most steps that one run may take.
        batch_size: Run in lockstep, with this many lanes per core or device.
        **options: See `RunOptions`.
    """
    require_rates(gamma, share, prior)
    stopwatch, prior = Stopwatch(), get_prior_for(machine, prior)
    converted = convert_task(task)
    record = RewardHistory.create(machine, trace_rules(machine, converted), converted, target)
    limits = Limits(max_phase, max_steps, batch_size)
    job = _ImprovingJob(record, converted, prior, (gamma, share), limits)
    settings = {"prior": prior, "set of options": [gamma, share, max_steps]}
    return run_job(job, stopwatch, RunConfig("improve", machine, [task], settings), options)
