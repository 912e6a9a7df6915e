"""Stochastic hill-climbing: mutate the best program, and keep a mutant only if it is better."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxals.engine import tuning
from jaxals.engine.evaluation import DEFAULT_MAX_STEPS, run_programs
from jaxals.engine.executors import guard_device_calls, jit_on
from jaxals.engine.rules import Rules, split_state, trace_rules
from jaxals.engine.timing import Stopwatch
from jaxals.errors import InputError, require_between
from jaxals.language import OPEN, Language
from jaxals.learning.improve import Improvement, Milestone, RewardHistory
from jaxals.learning.mutation import TokenTable, mutate_randomly, mutate_systematically
from jaxals.machine import MAX_STEPS, Machine, State, Status, Task
from jaxals.priors.interface import AnyPrior, get_prior_for
from jaxals.priors.roles import TreeRoles
from jaxals.runtime.cancellation import call_preemptibly, wait_for_array
from jaxals.runtime.confirmation import run_on_all_hosts
from jaxals.runtime.driver import Progress, RunOptions, run_job
from jaxals.runtime.fingerprint import RunConfig
from jaxals.solvers.sampling import MAX_SEED
from jaxals.tasks import convert_task

Mutation = Literal["random", "systematic"]

CLIMBERS, MUTANTS, MAX_FAILURES, MAX_EVALUATIONS = 8, 8, 2000, 2_000_000
_MAX_ROUND_CELLS = 2**26
_MIN_ACCELERATOR_BATCH = 2**10
_FAILURE_LIMIT = 10**9


@dataclass(frozen=True)
class _ReachTracker(Machine):
    """A machine whose state also says how many leading cells the run has read."""

    inner: Machine

    @property
    def language(self) -> Language:
        return self.inner.language

    def reset(self, task: Task) -> State:
        return self.inner.reset(task), 1

    def cell(self, state: State) -> ArrayLike:
        return self.inner.cell(state[0])

    def menu(self, state: State) -> ArrayLike:
        return self.inner.menu(state[0])

    def step(self, state: State, token: Array, task: Task) -> tuple[State, ArrayLike, ArrayLike]:
        after, status, cost = self.inner.step(state[0], token, task)
        reach = jnp.maximum(state[1], jnp.asarray(self.cell(state), jnp.int32) + 1)
        return (after, reach), status, cost

    def reward(self, state: State, task: Task) -> ArrayLike | None:
        return self.inner.reward(state[0], task)

    def max_steps(self, task: Task) -> ArrayLike:
        return self.inner.max_steps(task)


class _Climbers(NamedTuple):
    """Climbers are on the first axis. One with a reward of minus infinity has no program yet."""

    genome: Any
    reach: Any
    reward: Any
    solves: Any
    failures: Any  # mutants tried since the last gain


class _RoundConfig(NamedTuple):
    rules: Rules  # of a `_ReachTracker`
    sizes: tuning.Tuning
    mutation: Mutation
    mutants: int


class _Settings(NamedTuple):
    seed: np.uint32
    max_failures: np.int32
    max_steps: np.int32


def _create_mutant(
    config: _RoundConfig, tokens: TokenTable, climber: _Climbers, key: Array, rank: Array
) -> Array:
    fresh_key, key = jax.random.split(key)
    parent = tokens, climber.genome, climber.reach
    if config.mutation == "random":
        mutant = mutate_randomly(*parent, key, fresh_key)
    else:
        mutant = mutate_systematically(*parent, climber.failures + rank, fresh_key)
    return jnp.where(climber.reward == -np.inf, tokens.draw(fresh_key, climber.genome, 0), mutant)


def _run_round(
    config: _RoundConfig,
    climbers: _Climbers,
    round_index: Array,
    task: Task,
    tokens: TokenTable,
    settings: _Settings,
) -> _Climbers:
    """Every climber runs its mutants, and moves to the first of the best if that is a gain."""
    restarts = climbers.failures >= settings.max_failures
    climbers = climbers._replace(reward=jnp.where(restarts, -np.inf, climbers.reward))
    key = jax.random.wrap_key_data(jnp.stack([settings.seed, round_index]), impl="threefry2x32")
    keys = jax.random.split(key, (len(climbers.reward), config.mutants))
    mutate = jax.vmap(jax.vmap(partial(_create_mutant, config, tokens), (None, 0, 0)), (0, 0, None))
    genomes = mutate(climbers, keys, jnp.arange(config.mutants, dtype=jnp.int32))

    outcomes = run_programs(config.rules, config.sizes, task, genomes, settings.max_steps)
    # The instruction that a run had no steps left for was read too.
    is_out_of_steps, reach = outcomes.status == int(Status.OUT_OF_STEPS), outcomes.state[1]
    get_cells = jax.vmap(jax.vmap(lambda state: config.rules.get_cell(split_state(state))))
    next_cells = get_cells(outcomes.state)
    reach = jnp.where(is_out_of_steps, jnp.maximum(reach, next_cells + 1), reach)
    is_valid = (outcomes.status != int(Status.ILLEGAL)) & ~jnp.isnan(outcomes.reward)
    rewards = jnp.where(is_valid, outcomes.reward, -np.inf)
    mutants = _Climbers(genomes, reach, rewards, outcomes.solved, jnp.zeros_like(reach))

    def select_best(climber: _Climbers, own: _Climbers) -> _Climbers:
        best = jax.tree.map(lambda leaf: leaf[own.reward.argmax()], own)
        stayed = climber._replace(failures=climber.failures + config.mutants)
        return jax.tree.map(partial(jnp.where, best.reward > climber.reward), best, stayed)

    return jax.vmap(select_best)(climbers, mutants)


class _ClimbingJob:
    def __init__(
        self,
        record: RewardHistory,
        config: _RoundConfig,
        climbers: int,
        limit: int,
        device: Any,
        arguments: tuple[Any, ...],
    ) -> None:
        self.record, self.limit, self.arguments = record, limit, jax.device_put(arguments, device)
        self.task, self.run_round = arguments[0], jit_on(device, _run_round, config)
        self.per_round = climbers * config.mutants
        self.climbers = _Climbers(
            genome=np.zeros((climbers, config.rules.language.cells), np.int32),
            reach=np.ones(climbers, np.int32),
            reward=np.full(climbers, -np.inf, np.float32),
            solves=np.zeros(climbers, bool),
            failures=np.zeros(climbers, np.int32),
        )

    @property
    def is_done(self) -> bool:
        return self.record.reached or self.record.evaluations + self.per_round > self.limit

    def advance(self) -> None:
        record, before = self.record, (self.climbers, self.record.evaluations)
        if not run_on_all_hosts(self._run_round):  # A resumed job repeats the round.
            self.climbers, record.evaluations = before
        elif (best := self._get_best()).reward > record.reward:
            record.history.append(best)

    def _run_round(self) -> None:
        round_index = np.uint32(self.record.evaluations // self.per_round)
        with guard_device_calls():
            after = self.run_round(self.climbers, round_index, *self.arguments)
            wait_for_array(after.reward)
        self.climbers = _Climbers(*map(np.asarray, after))
        self.record.evaluations += self.per_round
        self._drop_refuted()

    def _drop_refuted(self) -> None:
        """A climber whose solution `confirm` rejects starts again."""
        confirm = partial(call_preemptibly, self.record.machine.confirm)
        while (best := self._get_best()).reward > self.record.reward and best.solves:
            if confirm(np.array(best.tokens, np.int32), self.task):
                return
            rewards = self.climbers.reward.copy()
            rewards[rewards.argmax()] = -np.inf
            self.climbers = self.climbers._replace(reward=rewards)

    def _get_best(self) -> Milestone:
        best = self.climbers.reward.argmax()
        genome, reach, reward, solves, _ = (leaf[best].tolist() for leaf in self.climbers)
        tokens = genome[:reach] + [OPEN] * (len(genome) - reach)
        return Milestone(tokens, reward, self.record.evaluations, solves)

    def get_progress(self) -> Progress:
        evaluations, note = self.record.evaluations, f"reward {self.record.reward:g}"
        return Progress(evaluations, fraction=evaluations / self.limit, note=note)

    def get_result(self, stopwatch: Stopwatch) -> Improvement:
        return self.record.get_result(stopwatch)

    def to_json(self) -> dict[str, Any]:
        # As bytes, because JSON has no minus infinity.
        climbers = [leaf.tobytes().hex() for leaf in self.climbers]
        record = self.record
        return {"history": record.history, "evaluations": record.evaluations, "climbers": climbers}

    def restore(self, stored: dict[str, Any]) -> None:
        self.record.history = [Milestone(*milestone) for milestone in stored["history"]]
        self.record.evaluations = stored["evaluations"]
        pairs = zip(stored["climbers"], self.climbers, strict=True)
        self.climbers = _Climbers(
            *(np.frombuffer(bytes.fromhex(text), a.dtype).reshape(a.shape) for text, a in pairs)
        )


def hill_climb(
    machine: Machine,
    task: Task,
    prior: AnyPrior | None = None,
    *,
    seed: int = 0,
    mutation: Mutation = "random",
    climbers: int = CLIMBERS,
    mutants: int = MUTANTS,
    patience: int = MAX_FAILURES,
    target: float | None = None,
    max_evaluations: int = MAX_EVALUATIONS,
    max_steps: int = DEFAULT_MAX_STEPS,
    **options: Unpack[RunOptions],
) -> Improvement:
    """Raise the reward until the task is solved, `target` is reached or the evaluations run out.

    In each round every climber runs some mutants of its program, and moves to the best if that is a
    gain. The result is the best program that any climber has held.

    Args:
        machine: The language and its rules, with a graded reward.
        task: What the programs are run on.
        prior: What new tokens are drawn from. By default the uniform one.
        seed: The same seed gives the same result.
        mutation: "random", or "systematic" to enumerate the mutations.
        climbers: The number of independent climbers.
        mutants: The mutants per climber and round.
        patience: A climber restarts from a random program after this many mutants without a gain.
        target: Stop at this reward.
        max_evaluations: Stop after this many runs.
        max_steps: The most steps that one run may take.
        **options: See `RunOptions`.
    """
    prior = get_prior_for(machine, prior)
    if mutation not in ("random", "systematic"):
        raise InputError(f"mutation is random or systematic, not {mutation!r}")
    max_count = _MAX_ROUND_CELLS // max(64, machine.language.cells)
    require_between("climbers", climbers, 1, max_count)
    require_between(
        f"the number of mutants for {climbers:,} climbers", mutants, 1, max_count // climbers
    )
    per_round = climbers * mutants
    require_between("max_evaluations", max_evaluations, per_round, per_round << 32)
    require_between("patience", patience, 1, _FAILURE_LIMIT)
    require_between("seed", seed, 0, MAX_SEED)
    require_between("max_steps", max_steps, 1, MAX_STEPS)
    stopwatch, converted, device = Stopwatch(), convert_task(task), tuning.get_devices()[0]
    rules = trace_rules(_ReachTracker(machine), converted)
    if per_round < _MIN_ACCELERATOR_BATCH:
        device = tuning.get_host_for(rules, device) or device
    settings = _Settings(np.uint32(seed), np.int32(patience), np.int32(max_steps))
    record = RewardHistory.create(machine, rules, converted, target)
    round_config = _RoundConfig(rules, tuning.get_tuning(device), mutation, mutants)
    arguments = converted, TokenTable.create(prior, TreeRoles.create(machine)), settings
    job = _ClimbingJob(record, round_config, climbers, max_evaluations, device, arguments)
    values = [mutation, climbers, mutants, patience, max_steps]
    config = RunConfig(
        "hill-climb", machine, [task], {"prior": prior, "seed": seed, "set of options": values}
    )
    return run_job(job, stopwatch, config, options)
