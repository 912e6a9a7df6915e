from functools import partial

import chex
import jax
import numpy as np
import pytest

import jaxals
from jaxals.engine import scheduler, tuning
from jaxals.engine.evaluation import run_programs
from jaxals.engine.kernel import RANK_WORDS, KernelArguments, KernelConfig
from jaxals.engine.lanes import get_lane_layout
from jaxals.engine.lockstep import run_lockstep
from jaxals.engine.policies import CensusPolicy, LevinPolicy, SamplingPolicy, hash_counter
from jaxals.engine.rules import trace_rules
from jaxals.machines import Maze, MazeMachine
from jaxals.priors.sampling import ThresholdTable
from tests.mazes import random_maze
from tests.processes import run_script
from tests.slices import shorten_slices

SEVEN = Maze.example("seven-goals")


def test_new_phases_priors_and_mazes_compile_nothing(caplog, monkeypatch):
    machine = MazeMachine()
    shorten_slices(monkeypatch)  # The first large search then compiles the wide executor too.
    first = jaxals.learn(machine, [SEVEN.task(7), SEVEN.task(7)], gamma=0.1)
    jaxals.search(machine, SEVEN.task(7))
    jaxals.adapt(first.prior, first.history[0].result.program, 0.1)
    with jax.log_compiles():
        other = jaxals.search(machine, random_maze(1, 23, 23)[1].task(), max_phase=31)
        again = jaxals.learn(machine, SEVEN.tasks(), gamma=0.3, epochs=2, ssa=True)
        jaxals.adapt(again.prior, again.history[0].result.program, 0.5)
        assert not caplog.records
        assert other.compile_seconds == again.compile_seconds == 0
        jaxals.search(machine, random_maze(1, 5, 9)[1].task(), max_phase=5)
        assert caplog.records  # A new shape does compile, and is seen.


def test_adapt_and_evaluate_trace_once_under_the_callers_jit():
    machine = MazeMachine(4)

    @jax.jit
    @chex.assert_max_traces(n=1)
    def reinforce(prior, program, task, gamma):
        return jaxals.adapt(prior, program, gamma), jaxals.evaluate(machine, task, program).solved

    prior, program = jaxals.Prior.uniform(machine), machine.parse("to-left-gap left")
    for goal in 1, 2, 3:
        prior, _ = reinforce(prior, program, SEVEN.task(goal), goal / 10)
    assert prior.rows()[0, 2] == pytest.approx(1 - 8 / 9 * 0.9 * 0.8 * 0.7)


@pytest.mark.parametrize("kind", ["levin", "graded", "census", "sampling"])
def test_the_engine_lowers_for_cuda(kind):
    machine, task = MazeMachine(), SEVEN.task(1)
    rules, table = trace_rules(machine, task), jaxals.Prior.uniform(machine).ranked_tokens
    thresholds = np.zeros((16, 1, machine.language.tokens), np.uint32)
    config, policy = {
        "levin": (KernelConfig(rules, counts_phases=True), LevinPolicy(table)),
        "graded": (KernelConfig(rules, counts_phases=True, is_graded=True), LevinPolicy(table)),
        "census": (KernelConfig(rules, class_count=3), CensusPolicy(table)),
        "sampling": (
            KernelConfig(rules),
            SamplingPolicy(
                ThresholdTable(thresholds), np.zeros(2, np.uint32), np.int32(9), np.int32(9)
            ),
        ),
    }[kind]
    shape = tuning.GPU.get_tile_shape(tuning.GPU.wide_tile)
    row_width = get_lane_layout(rules).word_count + RANK_WORDS
    stack = jax.ShapeDtypeStruct((shape.capacity, row_width), np.uint32)
    arguments = np.zeros(len(KernelArguments._fields), np.int32)
    export = jax.export.export(jax.jit(partial(run_lockstep, config, shape)), platforms=["cuda"])
    with jax.numpy_dtype_promotion("standard"):
        module = export(stack, arguments, task, policy).mlir_module()
    assert f"tensor<{shape.tile}xi32>" in module
    assert "stablehlo.while" in module
    assert "callback" not in module


def test_batch_evaluation_lowers_for_cuda():
    task, programs = SEVEN.task(1), jax.ShapeDtypeStruct((10**6, 16), np.int32)
    evaluate = jax.jit(partial(run_programs, trace_rules(MazeMachine(), task), tuning.GPU))
    with jax.numpy_dtype_promotion("standard"):
        exported = jax.export.export(evaluate, platforms=["cuda"])(task, programs, 100)
    assert exported.out_avals[0].shape == (10**6,)


def test_the_accelerators_sizes_give_the_same_answer(monkeypatch):
    machine, task = MazeMachine(), SEVEN.task(7)
    programs = jaxals.all_programs(machine, 3)
    expected, outcomes = jaxals.search(machine, task), jaxals.evaluate(machine, task, programs, 99)
    sizes = {"narrow_tile": 256, "wide_tile": 2**12, "evaluation_tile": 2**12}
    smaller = tuning.GPU._replace(**sizes, compiler_options=tuning.CPU.compiler_options)
    monkeypatch.setattr(tuning, "CPU", smaller)
    monkeypatch.setattr(scheduler, "_WARM_UP_SECONDS", 0)
    # As on a GPU: a pass starts and ends depth first on the host, and is in lockstep in between.
    monkeypatch.setattr(scheduler.Scheduler, "_is_depth_first_only", lambda self: False)
    result = jaxals.search(machine, task)
    assert (result.text, result.search_steps) == (expected.text, expected.search_steps)
    # Whether a loop is proved before the cap depends on the schedule, so the statuses may differ.
    tiled = jaxals.evaluate(machine, task, programs, 99)
    chex.assert_trees_all_equal((tiled.solved, tiled.steps), (outcomes.solved, outcomes.steps))


@pytest.mark.parametrize("words", [(0, 0), (1, 2**32 - 1), (123_456_789, 987_654_321)])
def test_the_counter_hash_is_threefry(words):
    words, counters = np.array(words, np.uint32), np.array([0, 1, 77, 2**31, 2**32 - 1], np.uint32)
    key = jax.random.wrap_key_data(words, impl="threefry2x32")
    expected = [jax.random.key_data(jax.random.fold_in(key, each))[0] for each in counters]
    assert np.array_equal(hash_counter(words, jax.numpy.asarray(counters)), expected)


def test_importing_starts_no_back_end_and_changes_no_setting():
    script = """
import importlib, pkgutil, jax
before = dict(jax.config.values)
import jaxals
for module in pkgutil.walk_packages(jaxals.__path__, "jaxals."):
    if module.name != "jaxals.__main__":
        importlib.import_module(module.name)
assert all(jax.config.values[name] == value for name, value in before.items())
jax.config.update("jax_num_cpu_devices", 3)  # This fails once a back end has started.
print(jax.device_count("cpu"))
"""
    assert run_script(script).stdout == "3\n"
