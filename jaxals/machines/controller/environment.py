"""Finite-state policies for any environment with gymnax's interface."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxals.errors import InputError, MachineError
from jaxals.machine import FAILED, RUNNING, SOLVED
from jaxals.machines.controller.machine import Controller


class Episode(NamedTuple):
    inner: Any  # the environment's own state
    cell: Array
    time: Array
    total_reward: Array


class EnvironmentTask(NamedTuple):
    params: Any
    target: Array
    keys: Array  # [episode]
    starts: Episode  # [episode]


class EnvironmentState(NamedTuple):
    episode: Episode
    passed: Array  # how many episodes reached the target


@dataclass(frozen=True)
class EnvironmentMachine(Controller):
    """One policy must earn a target return in the episode of every key. A step costs 1.

    Attributes:
        actions: The names of the actions, in the environment's order.
        observations: The names of the observations.
        memory: The number of memory states.
        environment: `reset(key, params)` gives (observation, state), and `step(key, state, action,
            params)` gives (observation, state, reward, flags that end the episode..., info).
        observe: Maps an observation to an index into `observations`. Any other fails the run.
    """

    environment: Any
    observe: Callable[[Any], ArrayLike]

    def task(self, keys: Array, target: float, params: Any = None) -> EnvironmentTask:
        """Episodes that begin with `reset(key)`. Step t, from 0, gets `fold_in(key, t)`.

        Args:
            keys: One random key for each episode.
            target: The return that every episode must reach.
            params: The environment's parameters. By default its `default_params`.
        """
        if not jax.dtypes.issubdtype(keys.dtype, jax.dtypes.prng_key):
            keys = jax.random.wrap_key_data(keys)
        if keys.ndim != 1 or not len(keys):
            raise InputError("give a row of keys, one for each episode: jax.random.split(key, n)")
        params = self.environment.default_params if params is None else params

        def start(key: Array) -> Episode:
            observation, inner = self.environment.reset(key, params)
            return Episode(inner, self._find_cell(0, observation), jnp.int32(0), jnp.float32(0))

        with jax.numpy_dtype_promotion("standard"):  # gymnax's environments need it.
            return EnvironmentTask(params, jnp.float32(target), keys, jax.vmap(start)(keys))

    def reset(self, task: EnvironmentTask) -> EnvironmentState:
        return EnvironmentState(jax.tree.map(lambda leaf: leaf[0], task.starts), jnp.int32(0))

    def cell(self, state: EnvironmentState) -> Array:
        return state.episode.cell

    def step(
        self, state: EnvironmentState, token: Array, task: EnvironmentTask
    ) -> tuple[EnvironmentState, Array, int]:
        (inner, _, time, total_reward), (action, memory) = state.episode, self._decode(token)
        key = jax.random.fold_in(task.keys[state.passed], time)
        observation, inner, reward, *flags, _ = self.environment.step(
            key, inner, action, task.params
        )
        total_reward += jnp.asarray(reward, jnp.float32)
        episode = Episode(inner, self._find_cell(memory, observation), time + 1, total_reward)

        ends = jnp.stack(flags).any()
        passes = ends & (total_reward >= task.target)
        passed = state.passed + passes.astype(jnp.int32)
        episode = jax.tree.map(
            lambda starts, current: jnp.where(passes, starts[passed], current), task.starts, episode
        )
        status = jnp.select([passed == len(task.keys), ends & ~passes], [SOLVED, FAILED], RUNNING)
        return EnvironmentState(episode, passed), status, 1

    def steps_needed(self, state: EnvironmentState, task: EnvironmentTask) -> Array:
        return len(task.keys) - state.passed

    def _find_cell(self, memory: ArrayLike, observation: Any) -> Array:
        index, count = jnp.asarray(self.observe(observation)), len(self.observations)
        if index.shape or index.dtype.kind not in "iub":
            raise MachineError(
                f"observe must return one integer, not {index.dtype}{list(index.shape)}"
            )
        index = index.astype(jnp.int32)
        return jnp.where((index >= 0) & (index < count), memory * count + index, -1)
