import importlib.util
import os
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import jaxals
from jaxals import InputError, MachineError, Status
from jaxals.engine.rules import trace_rules
from jaxals.machines import EnvironmentMachine
from jaxals.tasks import convert_task

PAGE = Path(__file__).parent.parent / "docs/machines/environment.md"
TEST_KEYS = jax.random.split(jax.random.key(1), 1000)


class EchoEnvironment:
    """Shows a random bit in each of three steps, and rewards repeating the previous one."""

    default_params = 3

    def reset(self, key, params):
        bit = jax.random.bernoulli(key).astype(jnp.int32)
        return bit, (jnp.int32(0), bit, 0)

    def step(self, key, state, action, params):
        (previous_bit, current_bit, time), bit = state, jax.random.bernoulli(key).astype(jnp.int32)
        return bit, (current_bit, bit, time + 1), action == previous_bit, time + 1 == params, {}


def replay_policy(machine, program, keys, params, length):
    """Each key's return in the environment itself, with the policy as a plain table."""
    environment, table = machine.environment, jnp.asarray(program).reshape(machine.memory, -1)

    def run_episode(key):
        def run_step(carry, time):
            observation, state, memory, is_running = carry
            token = table[memory, machine.observe(observation)]
            step = jax.random.fold_in(key, time), state, token // machine.memory, params
            observation, state, reward, *done_flags, _ = environment.step(*step)
            step_reward = jnp.where(is_running, jnp.where(token < 0, jnp.nan, reward), 0)
            is_running &= ~jnp.array(done_flags).any()
            return (observation, state, token % machine.memory, is_running), step_reward

        start = *environment.reset(key, params), 0, True
        return jax.lax.scan(run_step, start, jnp.arange(length))[1].sum()

    with jax.numpy_dtype_promotion("standard"):
        return jax.jit(jax.vmap(run_episode))(keys)


@pytest.mark.usefixtures("schedule")
def test_search_and_runs_agree_with_a_replay_of_a_random_environment():
    machine = EnvironmentMachine(("0", "1"), ("0", "1"), 2, EchoEnvironment(), lambda bit: bit)
    keys = jax.random.split(jax.random.PRNGKey(0), 3)
    programs, task = jaxals.all_programs(machine, 4), machine.task(keys, target=2)
    returns = jax.vmap(lambda program: replay_policy(machine, program, keys, 3, 3))(programs)
    solved = jaxals.evaluate(machine, task, programs).solved
    assert 0 < solved.sum() < len(programs)
    assert (solved == (returns >= 2).all(axis=1)).all()

    result = jaxals.search(machine, machine.task(TEST_KEYS[:20], target=3))
    assert result.steps == 60
    assert (replay_policy(machine, result.program, TEST_KEYS, 3, 3) == 3).all()


@pytest.mark.usefixtures("evaluation_schedule")
def test_an_observation_out_of_range_fails_the_run():
    machine = EnvironmentMachine(("0", "1"), ("0", "1"), 2, EchoEnvironment(), lambda bit: 2 * bit)
    outcome = jaxals.evaluate(machine, machine.task(TEST_KEYS[:20], target=0), [0, 0, 0, 0])
    assert outcome.status == Status.FAILED


def test_invalid_arguments_raise_descriptive_errors():
    machine = EnvironmentMachine(("0", "1"), ("0", "1"), 1, EchoEnvironment(), lambda bit: bit / 2)
    with pytest.raises(MachineError, match="observe must return one integer"):
        machine.task(TEST_KEYS[:2], 1)
    with pytest.raises(InputError, match="a row of keys"):
        machine.task(TEST_KEYS[0], 1)


def run_documented_example(block_index):
    if not importlib.util.find_spec("gymnax") and not os.environ.get("JAXALS_REQUIRE_GYMNAX"):
        pytest.skip("gymnax is not installed: see docs/machines/environment.md")
    scope = {}
    exec(re.findall(r"```py\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)[block_index], scope)
    return (scope[name] for name in ("machine", "params", "keys", "result"))


def assert_compiles_natively(machine, keys, params):
    assert not trace_rules(machine, convert_task(machine.task(keys, 1, params))).runtime_operation


def test_cartpole_balances_on_unseen_keys():
    machine, params, keys, result = run_documented_example(0)
    assert (round(result.kt, 3), result.steps) == (19.966, 4000)
    assert_compiles_natively(machine, keys, params)
    assert (replay_policy(machine, result.program, keys, params, 500) == 500).all()
    assert (replay_policy(machine, result.program, TEST_KEYS, params, 500) == 500).all()


def test_memory_chain_needs_memory():
    machine, params, keys, result = run_documented_example(1)
    assert (round(result.kt, 3), result.steps) == (15.585, 48)
    assert_compiles_natively(machine, keys, params)
    assert (
        replay_policy(machine, result.program, jnp.concatenate([keys, TEST_KEYS]), params, 6) == 1
    ).all()
    arguments = machine.actions, machine.observations, 1, machine.environment, machine.observe
    memoryless = EnvironmentMachine(*arguments)
    assert jaxals.search(memoryless, memoryless.task(keys, 1)).status == "exhausted"


def test_ci_runs_the_documented_install_line():
    [line] = re.findall(r"^pip install .*$", PAGE.read_text("utf-8"), re.MULTILINE)
    assert line in (PAGE.parents[2] / ".ci/run").read_text("utf-8").splitlines()
